//! Prometheus's text format.

use prometheus::TextEncoder;
use prometheus::proto::{self, Bucket, LabelPair, Metric, MetricFamily, MetricType};

use super::{BOUNDS_US, Histogram};

/// The series of one metric must be added one after another.
#[derive(Default)]
pub struct Exposition(Vec<MetricFamily>);

/// The metric that was begun last.
pub struct Family<'a>(&'a mut MetricFamily, MetricType);

type Labels<'a> = &'a [(&'a str, &'a str)];

impl Exposition {
    fn begin(&mut self, kind: MetricType, name: &str, help: &str) -> Family<'_> {
        let mut family = MetricFamily::default();
        family.set_name(name.into());
        family.set_help(help.into());
        family.set_field_type(kind);
        self.0.push(family);
        Family(self.0.last_mut().expect("it has just been added"), kind)
    }

    pub fn counter(&mut self, name: &str, help: &str) -> Family<'_> {
        self.begin(MetricType::COUNTER, name, help)
    }

    pub fn gauge(&mut self, name: &str, help: &str) -> Family<'_> {
        self.begin(MetricType::GAUGE, name, help)
    }

    pub fn histogram(&mut self, name: &str, help: &str) -> Family<'_> {
        self.begin(MetricType::HISTOGRAM, name, help)
    }

    pub fn into_text(mut self) -> String {
        self.0.retain(|family| !family.get_metric().is_empty());
        TextEncoder::new().encode_to_string(&self.0).expect("every metric has a name and a series")
    }
}

impl Family<'_> {
    fn series(&mut self, labels: Labels<'_>) -> &mut Metric {
        let pairs = labels.iter().map(|&(name, value)| {
            let mut pair = LabelPair::default();
            pair.set_name(name.into());
            pair.set_value(value.into());
            pair
        });
        self.0.mut_metric().push(Metric::from_label(pairs.collect()));
        self.0.mut_metric().last_mut().expect("it has just been added")
    }

    pub fn put(&mut self, labels: Labels<'_>, value: f64) {
        if self.1 == MetricType::COUNTER {
            let mut counter = proto::Counter::default();
            counter.set_value(value);
            self.series(labels).set_counter(counter);
        } else {
            let mut gauge = proto::Gauge::default();
            gauge.set_value(value);
            self.series(labels).set_gauge(gauge);
        }
    }

    pub fn put_times(&mut self, labels: Labels<'_>, times: &Histogram) {
        let (mut histogram, mut below) = (proto::Histogram::default(), 0);
        let buckets = BOUNDS_US.iter().zip(times.counts).map(|(bound_us, count)| {
            below += count;
            let mut bucket = Bucket::default();
            bucket.set_upper_bound(*bound_us as f64 / 1e6);
            bucket.set_cumulative_count(below);
            bucket
        });
        histogram.set_bucket(buckets.collect());
        histogram.set_sample_count(times.count());
        histogram.set_sample_sum(times.sum.as_secs_f64());
        self.series(labels).set_histogram(histogram);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn buckets_include_their_bounds_and_labels_stay_text() {
        let (mut times, mut out) = (Histogram::default(), Exposition::default());
        [50, 51, 31_000_000].into_iter().for_each(|us| times.record(Duration::from_micros(us)));
        out.histogram("t", "Times.").put_times(&[], &times);
        out.gauge("none", "Left out.");
        out.gauge("g", "Lag.").put(&[("group", "a\"} 1\nb\\")], 2.0);
        let text = out.into_text();
        for line in [
            r#"t_bucket{le="0.00005"} 1"#,
            r#"t_bucket{le="30"} 2"#,
            r#"t_bucket{le="+Inf"} 3"#,
            r#"g{group="a\"} 1\nb\\"} 2"#,
        ] {
            assert!(text.lines().any(|it| it == line), "{line} in {text}");
        }
        assert!(!text.contains("none"));
    }
}
