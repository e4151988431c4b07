//! The charts that pages draw from reports. Each is `None` if it would be empty.

use super::chart::{Line, Scale, chart, decimal};
use crate::load::{Moment, Percentiles, Report, Sweep};

/// A line's colour follows from its place in the list, so that it stays the same from chart to chart.
fn lines<'a>(named: impl Iterator<Item = (&'a str, Points)>) -> impl Iterator<Item = Line> {
    named.enumerate().map(|(colour, (name, points))| Line { name: name.to_owned(), colour, points })
}

pub type Points = Vec<(f64, Option<f64>)>;

pub fn by_percentile<'a>(
    title: &str,
    curves: impl Iterator<Item = (&'a str, &'a Percentiles)>,
) -> Option<String> {
    let points =
        |latency: &Percentiles| latency.curve.iter().map(|&(at, us)| (at, Some(us as f64))).collect();
    let curves = curves.map(|(name, latency)| (name, points(latency)));
    chart(title, [Scale::Percentile, Scale::Logarithmic(micros)], lines(curves))
}

/// One value of each of a run's intervals.
pub fn over_time(report: &Report, value: impl Fn(&Moment) -> Option<u64>) -> Points {
    report.timeline.iter().map(|moment| (moment.seconds, value(moment).map(|value| value as f64))).collect()
}

pub fn throughput<'a>(title: &str, named: impl Iterator<Item = (&'a str, Points)>) -> Option<String> {
    chart(title, [Scale::Linear(seconds), Scale::Linear(count)], lines(named))
}

pub fn latency<'a>(title: &str, named: impl Iterator<Item = (&'a str, Points)>) -> Option<String> {
    chart(title, [Scale::Linear(seconds), Scale::Logarithmic(micros)], lines(named))
}

/// Each step's p99, in the order of the rates.
pub fn steps(sweep: &Sweep) -> Points {
    let mut points: Points =
        sweep.steps.iter().map(|step| (step.rate as f64, step.p99_us.map(|us| us as f64))).collect();
    points.sort_by(|low, high| low.0.total_cmp(&high.0));
    points
}

pub fn sweep<'a>(named: impl Iterator<Item = (&'a str, Points)>) -> Option<String> {
    chart("p99 by records a second", [Scale::Logarithmic(count), Scale::Logarithmic(micros)], lines(named))
}

fn scaled(value: f64, units: [&str; 3]) -> String {
    let thousands = usize::from(value >= 1e3) + usize::from(value >= 1e6);
    decimal(value / 1e3_f64.powi(thousands as i32)) + units[thousands]
}

fn micros(value: f64) -> String {
    scaled(value, [" µs", " ms", " s"])
}

fn count(value: f64) -> String {
    scaled(value, ["", "k", "M"])
}

fn seconds(value: f64) -> String {
    decimal(value) + " s"
}
