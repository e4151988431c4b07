//! One measure over the time of a run, in a bounded number of equal intervals. When they run out, each two
//! neighbours become one.

use std::ops::Range;
use std::time::Duration;

use super::control::NEVER;
use super::latency::Latencies;

const INTERVALS_MAX: usize = 240;
const SHORTEST_MS: u64 = 125;

#[derive(Default)]
pub struct Series {
    /// How often the shortest interval has been doubled.
    pub level: u32,
    pub intervals: Vec<Interval>,
}

/// What completed in one interval.
pub struct Interval {
    pub count: u64,
    pub latency: Latencies,
}

impl Default for Interval {
    /// With a third digit the histograms would take eight times the memory.
    fn default() -> Self {
        Self { count: 0, latency: Latencies::with_digits(2) }
    }
}

impl Interval {
    fn merge(&mut self, other: &Self) {
        self.count += other.count;
        self.latency.merge(&other.latency);
    }
}

impl Series {
    pub fn interval_length(&self) -> Duration {
        Duration::from_millis(SHORTEST_MS << self.level)
    }

    /// `time` must be in the window.
    #[inline]
    pub fn at(&mut self, window: &Range<Duration>, time: Duration) -> &mut Interval {
        let since = time - window.start;
        if self.index(since) >= self.intervals.len() {
            self.extend(window, since);
        }
        let index = self.index(since);
        &mut self.intervals[index]
    }

    fn index(&self, since: Duration) -> usize {
        ((since.as_millis() as u64 / SHORTEST_MS) >> self.level) as usize
    }

    /// Fits the whole window at once if its end is known, which spares the run the pauses for merging.
    #[cold]
    fn extend(&mut self, window: &Range<Duration>, since: Duration) {
        let last =
            if window.end == NEVER { since } else { window.end - window.start - Duration::from_nanos(1) };
        while self.index(last) >= INTERVALS_MAX {
            self.coarsen_to(self.level + 1);
        }
        self.lengthen(self.index(since) + 1);
    }

    fn lengthen(&mut self, count: usize) {
        self.intervals.resize_with(count.max(self.intervals.len()), Interval::default);
    }

    pub fn coarsen_to(&mut self, level: u32) {
        while self.level < level {
            let mut finer = std::mem::take(&mut self.intervals).into_iter();
            while let Some(mut first) = finer.next() {
                finer.next().inspect(|second| first.merge(second));
                self.intervals.push(first);
            }
            self.level += 1;
        }
    }

    pub fn merge(&mut self, mut other: Self) {
        self.coarsen_to(other.level);
        other.coarsen_to(self.level);
        self.lengthen(other.intervals.len());
        self.intervals.iter_mut().zip(&other.intervals).for_each(|(ours, theirs)| ours.merge(theirs));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_of_any_length_fits_and_keeps_each_count_at_its_time() {
        let every_second = |seconds| {
            let (window, mut series) = (Duration::ZERO..NEVER, Series::default());
            (0..seconds).for_each(|second| series.at(&window, Duration::from_secs(second)).count += 1);
            series
        };
        let mut series = every_second(8);
        series.merge(every_second(1600));
        assert_eq!((series.interval_length().as_secs(), series.intervals.len()), (8, 200));
        assert_eq!(series.intervals[0].count, 16);
        assert!(series.intervals[1..].iter().all(|interval| interval.count == 8));
    }
}
