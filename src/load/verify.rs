//! Compares what was consumed with what was acknowledged, for each pair of producer and partition.
//!
//! A record whose request failed is of unknown outcome. It may be absent, or appear once at any place:
//! a broker can still append it after the producer has moved to a new connection.

use std::ops::{AddAssign, Range};

use serde::{Deserialize, Serialize};

use super::ranges::Ranges;

/// Counts of records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Faults {
    pub lost: u64,
    pub duplicated: u64,
    pub reordered: u64,
}

impl AddAssign for Faults {
    fn add_assign(&mut self, other: Self) {
        self.lost += other.lost;
        self.duplicated += other.duplicated;
        self.reordered += other.reordered;
    }
}

/// What was consumed from one partition.
pub struct Verifier {
    /// By producer.
    streams: Vec<Stream>,
    duplicated: u64,
    withdrawn: u64,
}

#[derive(Clone, Default)]
struct Stream {
    seen: Ranges,
    /// Those first seen after a later one.
    late: Ranges,
}

impl Verifier {
    pub fn new(producers: usize) -> Self {
        Self { streams: vec![Stream::default(); producers], duplicated: 0, withdrawn: 0 }
    }

    /// Takes the next records in the log's order, and returns how many of them are new.
    pub fn observe(&mut self, producer: usize, sequences: Range<u64>) -> u64 {
        let Stream { seen, late } = &mut self.streams[producer];
        let mut new = 0;
        for part in seen.absent(sequences.clone()) {
            new += part.end - part.start;
            if part.start < seen.end() {
                late.insert(part);
            }
        }
        self.duplicated += sequences.end - sequences.start - new;
        seen.insert(sequences);
        new
    }

    /// Notes that the log no longer holds `records` that it had already served.
    pub fn withdraw(&mut self, records: u64) {
        self.withdrawn += records;
    }

    /// Whether every acknowledged record has been seen. `acknowledged` goes by producer.
    pub fn has_seen<'a>(&self, acknowledged: impl IntoIterator<Item = &'a Ranges>) -> bool {
        self.streams.iter().zip(acknowledged).all(|(stream, acked)| acked.count_outside(&stream.seen) == 0)
    }

    pub fn faults<'a>(&self, acknowledged: impl IntoIterator<Item = &'a Ranges>) -> Faults {
        let mut faults = Faults { lost: self.withdrawn, duplicated: self.duplicated, reordered: 0 };
        for (stream, acked) in self.streams.iter().zip(acknowledged) {
            faults.lost += acked.count_outside(&stream.seen);
            faults.reordered += stream.late.count() - stream.late.count_outside(acked);
        }
        faults
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Lost, duplicated and reordered, from ranges given by their ends.
    fn faults(acknowledged: &[(u64, u64)], consumed: &[(u64, u64)]) -> [u64; 3] {
        let (mut acked, mut verifier) = (Ranges::default(), Verifier::new(1));
        acknowledged.iter().for_each(|&(start, end)| acked.insert(start..end));
        for &(start, end) in consumed {
            verifier.observe(0, start..end);
        }
        let Faults { lost, duplicated, reordered } = verifier.faults([&acked]);
        assert_eq!(verifier.has_seen([&acked]), lost == 0);
        [lost, duplicated, reordered]
    }

    #[test]
    fn an_intact_log_has_no_faults() {
        assert_eq!(faults(&[(0, 30)], &[(0, 10), (10, 30)]), [0, 0, 0]);
    }

    #[test]
    fn loss_is_caught_at_the_start_in_the_middle_and_at_the_end() {
        assert_eq!(faults(&[(0, 30)], &[(1, 30)]), [1, 0, 0]);
        assert_eq!(faults(&[(0, 30)], &[(0, 10), (12, 30)]), [2, 0, 0]);
        assert_eq!(faults(&[(0, 30)], &[(0, 27)]), [3, 0, 0]);
        assert_eq!(faults(&[(0, 30)], &[]), [30, 0, 0]);
    }

    #[test]
    fn duplicates_are_caught_and_do_not_make_up_for_loss() {
        assert_eq!(faults(&[(0, 30)], &[(0, 20), (15, 30)]), [0, 5, 0]);
        assert_eq!(faults(&[(0, 30)], &[(0, 10), (0, 10), (20, 30)]), [10, 10, 0]);
    }

    #[test]
    fn reordering_is_caught_and_is_not_loss() {
        assert_eq!(faults(&[(0, 30)], &[(0, 10), (20, 30), (10, 20)]), [0, 0, 10]);
    }

    #[test]
    fn a_record_of_unknown_outcome_may_be_absent_present_or_late_but_not_repeated() {
        let acknowledged = [(0, 10), (20, 30)];
        assert_eq!(faults(&acknowledged, &[(0, 10), (20, 30)]), [0, 0, 0]);
        assert_eq!(faults(&acknowledged, &[(0, 30)]), [0, 0, 0]);
        assert_eq!(faults(&acknowledged, &[(0, 10), (20, 30), (10, 20)]), [0, 0, 0]);
        assert_eq!(faults(&acknowledged, &[(0, 30), (10, 20)]), [0, 10, 0]);
    }

    #[test]
    fn records_that_were_served_and_then_cut_from_the_log_are_lost() {
        let (mut acked, mut verifier) = (Ranges::default(), Verifier::new(1));
        acked.insert(0..10);
        verifier.observe(0, 0..10);
        verifier.withdraw(4);
        assert_eq!(verifier.faults([&acked]).lost, 4);
    }

    #[test]
    fn interleaved_producers_are_in_order_and_take_no_more_memory_as_they_go() {
        let mut verifier = Verifier::new(2);
        for batch in 0..10_000 {
            assert_eq!(verifier.observe(batch as usize % 2, batch / 2 * 5..batch / 2 * 5 + 5), 5);
        }
        assert!(verifier.streams.iter().all(|stream| (stream.seen.pieces(), stream.late.pieces()) == (1, 0)));
    }
}
