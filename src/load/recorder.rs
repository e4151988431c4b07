//! One thread's measurements. Recorders are merged as histograms, and percentiles are taken only after.
//!
//! Counts and latencies cover the records that fell due after the warm-up, however late they complete.
//! Throughput covers what completed between the warm-up and the end, whenever it fell due.

use std::fmt::Display;
use std::ops::Range;
use std::time::Duration;

use hdrhistogram::Histogram;

use super::verify::Faults;

const CAUSES_MAX: usize = 5;

/// Microseconds, to three significant digits.
pub struct Latencies(Histogram<u64>);

impl Default for Latencies {
    fn default() -> Self {
        Self(Histogram::new(3).expect("three digits are within the library's range"))
    }
}

impl Latencies {
    pub fn record(&mut self, from: Duration, to: Duration, count: u64) {
        let micros = to.saturating_sub(from).as_micros() as u64;
        self.0.record_n(micros, count).expect("the histogram grows to fit");
    }

    /// `None` if nothing was recorded.
    pub fn quantile_us(&self, quantile: f64) -> Option<u64> {
        (!self.0.is_empty()).then(|| self.0.value_at_quantile(quantile))
    }

    fn merge(&mut self, other: &Self) {
        self.0.add(&other.0).expect("the histogram grows to fit");
    }
}

/// Records that were acknowledged, or that were consumed.
#[derive(Default)]
pub struct Flow {
    /// In the whole run.
    pub total: u64,
    pub due_in_window: u64,
    pub done_in_window: u64,
    /// From the due time.
    pub latency: Latencies,
}

impl Flow {
    pub fn record(&mut self, window: &Range<Duration>, due: Duration, done: Duration, records: u64) {
        self.total += records;
        if window.contains(&done) {
            self.done_in_window += records;
        }
        if due >= window.start {
            self.due_in_window += records;
            self.latency.record(due, done, records);
        }
    }

    fn merge(&mut self, other: &Self) {
        self.total += other.total;
        self.due_in_window += other.due_in_window;
        self.done_in_window += other.done_in_window;
        self.latency.merge(&other.latency);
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
    pub fetch: Latencies,
    pub faults: Faults,
    /// Failed requests and unreadable batches.
    pub errors: u64,
    /// The first few distinct things that went wrong.
    pub causes: Vec<String>,
    pub unsent: u64,
    pub unanswered: u64,
}

impl Recorder {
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
        self.produced.merge(&other.produced);
        self.consumed.merge(&other.consumed);
        self.send_delay.merge(&other.send_delay);
        self.from_send.merge(&other.from_send);
        self.fetch.merge(&other.fetch);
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
            recorder.fetch.record(Duration::ZERO, Duration::from_micros(micros), count);
            recorder
        };
        let merged = recorder(10, 995).merge(recorder(2000, 5));
        assert_eq!([0.99, 0.999].map(|quantile| merged.fetch.quantile_us(quantile)), [Some(10), Some(2000)]);
    }
}
