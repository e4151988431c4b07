//! When a paced producer's requests fall due. The times follow from the rate alone, never from the
//! broker's answers, so a stall delays the sending and not the schedule.

use std::time::Duration;

const NANOS_PER_SECOND: u128 = 1_000_000_000;

/// One producer's turns in a sequence of records that all producers share.
pub struct Schedule {
    rate: u64,
    producers: u64,
    /// The place in that sequence of this producer's next request.
    next_record: u64,
    origin: Duration,
}

impl Schedule {
    pub fn new(rate: u64, producer: usize, producers: usize, request_records: u64) -> Self {
        let next_record = producer as u64 * request_records;
        Self { rate, producers: producers as u64, next_record, origin: Duration::ZERO }
    }

    /// For a schedule that begins later than the run.
    pub fn starting_at(self, origin: Duration) -> Self {
        Self { origin, ..self }
    }

    /// When the next request is due, counted from the start of the run.
    pub fn due(&self) -> Duration {
        let nanos = u128::from(self.next_record) * NANOS_PER_SECOND / u128::from(self.rate);
        self.origin + Duration::from_nanos(nanos.try_into().unwrap_or(u64::MAX))
    }

    pub fn advance(&mut self, request_records: u64) {
        self.next_record += request_records * self.producers;
    }

    /// The records still to be sent that are due before `end`.
    pub fn backlog(&self, end: Duration, request_records: u64) -> u64 {
        let nanos = end.saturating_sub(self.origin).as_nanos();
        let due_in_all = (nanos * u128::from(self.rate)).div_ceil(NANOS_PER_SECOND) as u64;
        due_in_all.saturating_sub(self.next_record).div_ceil(request_records * self.producers)
            * request_records
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn producers_take_evenly_spaced_turns() {
        let mut schedules = [0, 1, 2].map(|producer| Schedule::new(1000, producer, 3, 10));
        for request in 0..30 {
            let schedule = &mut schedules[request % 3];
            assert_eq!(schedule.due(), Duration::from_millis(10 * request as u64));
            schedule.advance(10);
        }
    }

    #[test]
    fn the_backlog_is_what_would_be_sent_before_the_end() {
        for (rate, end_ms) in [(1000, 1000), (777, 1234), (3, 10), (1_000_003, 50)] {
            let end = Duration::from_millis(end_ms);
            let mut schedule = Schedule::new(rate, 1, 4, 10);
            let (backlog, mut sent) = (schedule.backlog(end, 10), 0);
            while schedule.due() < end {
                schedule.advance(10);
                sent += 10;
            }
            assert_eq!((backlog, schedule.backlog(end, 10)), (sent, 0));
        }
    }
}
