//! Latencies in HdrHistogram's percentile distribution format, in milliseconds, as its plotter expects them.

use std::path::{Path, PathBuf};

use hdrhistogram::Histogram;

use super::summary::LATENCIES;
use crate::load::Report;

/// The Java library's default.
const TICKS_PER_HALF_DISTANCE: u32 = 5;

pub fn paths(directory: &Path) -> impl Iterator<Item = PathBuf> {
    LATENCIES.iter().map(|kind| directory.join(kind.name.to_lowercase().replace(' ', "-") + ".hgrm"))
}

/// In the order of [`paths`]. A latency without samples has none.
pub fn texts(report: &Report) -> impl Iterator<Item = Option<String>> {
    let histograms = LATENCIES.iter().map(|kind| (kind.percentiles)(report).source.histogram());
    histograms.map(|histogram| (!histogram.is_empty()).then(|| distribution(histogram)))
}

fn distribution(histogram: &Histogram<u64>) -> String {
    let mut text =
        format!("{:>12} {:>14} {:>10} {:>14}\n\n", "Value", "Percentile", "TotalCount", "1/(1-Percentile)");
    let mut count = 0;
    for step in histogram.iter_quantiles(TICKS_PER_HALF_DISTANCE) {
        count += step.count_since_last_iteration();
        let (ms, quantile) = (step.value_iterated_to() as f64 / 1e3, step.quantile_iterated_to());
        text += &format!("{ms:12.3} {quantile:2.12} {count:10}");
        if quantile < 1.0 {
            text += &format!(" {:14.2}", 1.0 / (1.0 - quantile));
        }
        text.push('\n');
    }
    let [mean, deviation, max] =
        [histogram.mean(), histogram.stdev(), histogram.max() as f64].map(|us| us / 1e3);
    let buckets = usize::from(histogram.buckets());
    let sub_buckets = 2 * histogram.distinct_values() / (buckets + 1);
    text + &format!(
        "#[Mean    = {mean:12.3}, StdDeviation   = {deviation:12.3}]\n\
         #[Max     = {max:12.3}, Total count    = {count:12}]\n\
         #[Buckets = {buckets:12}, SubBuckets     = {sub_buckets:12}]\n"
    )
}
