//! One thread's measurements. Recorders are merged as histograms, and percentiles are taken only after.
//!
//! Counts and latencies cover the records that fell due after the warm-up, however late they complete.
//! Throughput covers what completed between the warm-up and the end, whenever it fell due.

use std::fmt::Display;
use std::ops::Range;
use std::time::Duration;

use super::latency::Latencies;
use super::series::Series;
use super::verify::Faults;
use crate::types::Offset;

const CAUSES_MAX: usize = 5;

fn micros(from: Duration, to: Duration) -> u64 {
    to.saturating_sub(from).as_micros() as u64
}

/// Records that were acknowledged, records that were consumed, or fetches.
#[derive(Default)]
pub struct Flow {
    /// In the whole run.
    pub total: u64,
    pub due_in_window: u64,
    pub done_in_window: u64,
    /// From the due time.
    pub latency: Latencies,
    pub series: Series,
}

impl Flow {
    pub fn record(&mut self, window: &Range<Duration>, due: Duration, done: Duration, records: u64) {
        self.total += records;
        let latency_us = (due >= window.start).then(|| micros(due, done));
        if let Some(latency_us) = latency_us {
            self.due_in_window += records;
            self.latency.record(latency_us, records);
        }
        if window.contains(&done) {
            self.done_in_window += records;
            let interval = self.series.at(window, done);
            interval.count += records;
            latency_us.inspect(|&latency_us| interval.latency.record(latency_us, records));
        }
    }

    fn merge(&mut self, other: Self) {
        self.total += other.total;
        self.due_in_window += other.due_in_window;
        self.done_in_window += other.done_in_window;
        self.latency.merge(&other.latency);
        self.series.merge(other.series);
    }
}

#[derive(Default)]
pub struct Recorder {
    pub produced: Flow,
    pub consumed: Flow,
    /// From the due time to the send.
    pub send_delay: Latencies,
    /// From the send to the acknowledgement.
    pub from_send: Latencies,
    pub fetched: Flow,
    /// The bytes of the values that scanners read in the window. Other records are all of one size.
    pub scanned_bytes: u64,
    /// Partitions that scanners did not read to their end.
    pub unread: usize,
    /// The furthest that a scanner ended behind its schedule.
    pub behind: Duration,
    /// For each consumer that caught up with a backlog: when, and how many records it had read.
    pub caught_up: Vec<(Duration, u64)>,
    /// The share of a CPU that the busiest thread used.
    pub busiest_thread: Option<f64>,
    pub damaged_batches: u64,
    pub faults: Faults,
    /// Failed requests and unreadable batches.
    pub errors: u64,
    /// The first few distinct things that went wrong.
    pub causes: Vec<String>,
    pub unsent: u64,
    pub unanswered: u64,
}

impl Recorder {
    pub fn record_answer(&mut self, window: &Range<Duration>, [due, sent, now]: [Duration; 3], records: u64) {
        self.produced.record(window, due, now, records);
        if due >= window.start {
            self.send_delay.record(micros(due, sent), records);
            self.from_send.record(micros(sent, now), records);
        }
    }

    pub fn record_fetch(&mut self, window: &Range<Duration>, sent: Duration, received: Duration) {
        if window.contains(&received) {
            self.fetched.record(window, sent, received, 1);
        }
    }

    /// Such records have no due time, so they count when they are read and have no latency.
    pub fn record_scan(&mut self, window: &Range<Duration>, now: Duration, records: u64, bytes: u64) {
        self.consumed.total += records;
        if window.contains(&now) {
            self.consumed.due_in_window += records;
            self.consumed.done_in_window += records;
            self.consumed.series.at(window, now).count += records;
            self.scanned_bytes += bytes;
        }
    }

    pub fn note_damage(&mut self, partition: i32, offset: Offset, cause: impl Display) {
        self.damaged_batches += 1;
        self.fail(
            1,
            format_args!("the batch at offset {offset} of partition {partition} is damaged: {cause}"),
        );
    }

    /// `count` is zero for trouble that cost no request, such as a refused connection.
    pub fn fail(&mut self, count: u64, cause: impl Display) {
        self.errors += count;
        if self.causes.len() < CAUSES_MAX {
            let cause = cause.to_string();
            if !self.causes.contains(&cause) {
                self.causes.push(cause);
            }
        }
    }

    pub fn merge(mut self, other: Self) -> Self {
        self.produced.merge(other.produced);
        self.consumed.merge(other.consumed);
        self.send_delay.merge(&other.send_delay);
        self.from_send.merge(&other.from_send);
        self.fetched.merge(other.fetched);
        self.scanned_bytes += other.scanned_bytes;
        self.unread += other.unread;
        self.behind = self.behind.max(other.behind);
        self.caught_up.extend(other.caught_up);
        self.busiest_thread = self.busiest_thread.into_iter().chain(other.busiest_thread).reduce(f64::max);
        self.damaged_batches += other.damaged_batches;
        self.faults += other.faults;
        self.errors += other.errors;
        self.unsent += other.unsent;
        self.unanswered += other.unanswered;
        other.causes.iter().for_each(|cause| self.fail(0, cause));
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_warm_up_is_left_out_and_a_late_answer_counts_for_latency_but_not_throughput() {
        let ms = Duration::from_millis;
        let (window, mut flow) = (ms(100)..ms(200), Flow::default());
        flow.record(&window, ms(0), ms(90), 1);
        flow.record(&window, ms(90), ms(110), 10);
        flow.record(&window, ms(150), ms(151), 100);
        flow.record(&window, ms(199), ms(201), 1000);
        assert_eq!((flow.total, flow.due_in_window, flow.done_in_window), (1111, 1100, 110));
        assert_eq!([0.0, 1.0].map(|quantile| flow.latency.quantile_us(quantile)), [Some(1000), Some(2000)]);
    }

    #[test]
    fn merging_weighs_each_thread_by_its_records() {
        let recorder = |micros, count| {
            let mut recorder = Recorder::default();
            recorder.from_send.record(micros, count);
            recorder
        };
        let merged = recorder(10, 995).merge(recorder(2000, 5));
        assert_eq!(
            [0.99, 0.999].map(|quantile| merged.from_send.quantile_us(quantile)),
            [Some(10), Some(2000)]
        );
    }
}
