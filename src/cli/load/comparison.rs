//! Several reports in words and tables, a column for each. Ratios are to the first.

use std::collections::BTreeSet;
use std::iter::once;

use serde_json::Value;

use super::summary::{self, Finding, Grid, LATENCIES, TRAFFIC, Tone};
use crate::load::units::{megabytes, seconds, time, whole};
use crate::load::{Percentiles, Report};

/// Settings that differ between brokers or runs without changing the work.
const INCIDENTAL: [&str; 2] = ["bootstrap", "topic"];

pub struct Run {
    pub name: String,
    pub report: Report,
}

fn grid(corner: &str, runs: &[Run], rows: impl Iterator<Item = Vec<String>>) -> Grid {
    Grid::new(once(corner).chain(runs.iter().map(|run| run.name.as_str())), rows)
}

pub fn figures(runs: &[Run]) -> Grid {
    let mut rows = Vec::new();
    let mut add = |label: &str, show: fn(f64) -> String, value: &dyn Fn(&Report) -> Option<f64>| {
        rows.extend(row(label, runs.iter().map(|run| value(&run.report)).collect(), show));
    };
    add("Best rate of the sweep", whole, &|run| Some(run.sweep.as_ref()?.best_rate? as f64));
    add("Catching up", seconds, &|run| run.catch_up.as_ref()?.seconds);
    for kind in &TRAFFIC {
        add(&format!("{} records/s", kind.name), whole, &|run| Some((kind.traffic)(run)?.records_per_second));
        let bytes = |run: &Report| Some((kind.traffic)(run)?.bytes_per_second as f64);
        add(&format!("{} bytes", kind.name), |bytes| megabytes(bytes as u64), &bytes);
    }
    for kind in &LATENCIES {
        for (index, (name, _)) in Percentiles::default().named().into_iter().enumerate() {
            let micros = |run: &Report| Some((kind.percentiles)(run).named()[index].1? as f64);
            add(&format!("{} {name}", kind.name), |micros| time(micros as u64), &micros);
        }
    }
    add("Errors", whole, &|run| Some(run.errors as f64));
    grid("Figure", runs, rows.into_iter())
}

/// `None` if no run has the figure.
fn row(label: &str, values: Vec<Option<f64>>, show: fn(f64) -> String) -> Option<Vec<String>> {
    let cell = |(index, value): (usize, &Option<f64>)| match (*value, values[0]) {
        (Some(value), Some(first)) if index > 0 && first > 0.0 => {
            let ratio = value / first;
            // Two significant digits at least.
            let decimals = if ratio > 0.0 { (1.0 - ratio.log10().floor()).max(2.0) as usize } else { 2 };
            format!("{} ({ratio:.decimals$}×)", show(value))
        }
        (value, _) => value.map(show).unwrap_or_default(),
    };
    let cells = once(label.to_owned()).chain(values.iter().enumerate().map(cell));
    values.iter().any(Option::is_some).then(|| cells.collect())
}

/// `None` if the runs did the same work from the same kind of machine.
pub fn differences(runs: &[Run]) -> Option<Grid> {
    let settings = |Run { report, .. }: &Run| {
        let mut settings = serde_json::to_value(&report.settings).expect("settings are plain data");
        settings["sweep_p99"] = report.sweep.as_ref().map(|sweep| time(sweep.target_p99_us)).into();
        settings["generator_host"] = report.host.as_ref().map(summary::host).into();
        settings
    };
    let all: Vec<_> = runs.iter().map(settings).collect();
    let names: BTreeSet<_> = all.iter().filter_map(Value::as_object).flat_map(|one| one.keys()).collect();
    // A sweep's rate is its result.
    let all_swept = runs.iter().all(|run| run.report.sweep.is_some());
    let matters = |name: &str| !(INCIDENTAL.contains(&name) || (all_swept && name == "rate"));
    let differing =
        names.into_iter().filter(|&name| matters(name) && all.iter().any(|one| one[name] != all[0][name]));
    let rows = differing.map(|name| {
        let cells = all.iter().map(|one| match &one[name] {
            Value::Null => String::new(),
            Value::String(text) => text.clone(),
            other => other.to_string(),
        });
        once(name.clone()).chain(cells).collect()
    });
    Some(grid("Setting", runs, rows)).filter(|grid| !grid.rows.is_empty())
}

/// Whether the runs are alike, and then what each must be judged by.
pub fn findings(runs: &[Run]) -> Vec<Finding> {
    let likeness = match differences(runs) {
        Some(grid) => {
            let names: Vec<_> = grid.rows.iter().map(|row| row[0].as_str()).collect();
            (Tone::Warning, format!("THE SETTINGS DIFFER: {}.", names.join(", ")))
        }
        None => (Tone::Plain, "The settings are the same, leaving aside brokers and topics.".to_owned()),
    };
    let each = runs.iter().flat_map(|Run { name, report }| {
        summary::findings(report).into_iter().map(move |(tone, text)| (tone, format!("{name}: {text}")))
    });
    once(likeness).chain(each).collect()
}
