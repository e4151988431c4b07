//! Latencies: as a histogram while they are measured, and as the percentiles that a report keeps.

use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

/// A curve has this many points for each nine of its percentiles, up to 99.9999.
const POINTS_PER_NINE: u32 = 10;
const NINES_MAX: u32 = 6;

/// Microseconds.
#[derive(Clone)]
pub struct Latencies(Histogram<u64>);

impl Default for Latencies {
    fn default() -> Self {
        Self::with_digits(3)
    }
}

impl Latencies {
    pub(super) fn with_digits(significant: u8) -> Self {
        Self(Histogram::new(significant).expect("the digits are within the library's range"))
    }

    pub(super) fn record(&mut self, micros: u64, count: u64) {
        self.0.record_n(micros, count).expect("the histogram grows to fit");
    }

    /// `None` if nothing was recorded.
    pub(super) fn quantile_us(&self, quantile: f64) -> Option<u64> {
        (!self.0.is_empty()).then(|| self.0.value_at_quantile(quantile))
    }

    pub(super) fn merge(&mut self, other: &Self) {
        self.0.add(&other.0).expect("the histogram grows to fit");
    }

    pub fn histogram(&self) -> &Histogram<u64> {
        &self.0
    }
}

/// Microseconds, or `None` without samples.
#[derive(Default, Serialize, Deserialize)]
pub struct Percentiles {
    pub p50: Option<u64>,
    pub p90: Option<u64>,
    pub p99: Option<u64>,
    pub p999: Option<u64>,
    pub p9999: Option<u64>,
    pub max: Option<u64>,
    /// Percentiles with their latencies, as far into the tail as there are samples.
    pub curve: Vec<(f64, u64)>,
    /// Empty in a report that was read from a file.
    #[serde(skip)]
    pub source: Latencies,
}

impl From<Latencies> for Percentiles {
    fn from(source: Latencies) -> Self {
        let [p50, p90, p99, p999, p9999, max] =
            [0.5, 0.9, 0.99, 0.999, 0.9999, 1.0].map(|quantile| source.quantile_us(quantile));
        Self { p50, p90, p99, p999, p9999, max, curve: curve(&source.0), source }
    }
}

/// A point's place is the number of samples of which one is slower. The slowest stands for one in all of them.
fn curve(histogram: &Histogram<u64>) -> Vec<(f64, u64)> {
    let (samples, mut curve) = (histogram.len() as f64, Vec::new());
    let percentile = |one_in: f64| (1e8 - 1e8 / one_in).round() / 1e6;
    for point in 0..=POINTS_PER_NINE * NINES_MAX {
        let one_in = 10_f64.powf(f64::from(point) / f64::from(POINTS_PER_NINE));
        if one_in >= samples {
            curve.extend((!histogram.is_empty()).then(|| (percentile(samples), histogram.max())));
            break;
        }
        curve.push((percentile(one_in), histogram.value_at_percentile(percentile(one_in))));
    }
    curve
}

impl Percentiles {
    pub fn named(&self) -> [(&'static str, Option<u64>); 6] {
        let Self { p50, p90, p99, p999, p9999, max, .. } = *self;
        [("p50", p50), ("p90", p90), ("p99", p99), ("p99.9", p999), ("p99.99", p9999), ("max", max)]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_curve_ends_at_its_slowest_sample() {
        let mut latencies = Latencies::default();
        latencies.record(10, 499);
        latencies.record(2000, 1);
        let curve = Percentiles::from(latencies).curve;
        assert_eq!((curve[0], curve[10], &curve[27..]), ((0.0, 10), (90.0, 10), &[(99.8, 2000)][..]));
        assert_eq!(Percentiles::from(Latencies::default()).curve, []);
    }
}
