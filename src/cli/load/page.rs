//! The page of a run, and the page of a comparison. Each is one file that loads nothing else.

use std::iter::once;

use super::comparison::{self, Run};
use super::html::{definitions, document, element, findings, section, table, tiles};
use super::plots::{self, over_time};
use super::summary::{self, Grid, LATENCIES, LatencyKind, TRAFFIC, TrafficKind};
use crate::load::units::{megabytes, seconds, time, whole};
use crate::load::{Percentiles, Report, Spread, Sweep};

const OVER_TIME: &str = "What completed in each interval of the measured time.";
const HOST: &str =
    "The hardware is the generator's. The broker's is the same only if it ran on that machine.";

pub fn of_run(report: &Report) -> String {
    let settings = &report.settings;
    let workload = settings.workload.as_ref().map(|name| format!(": {name}")).unwrap_or_default();
    let title = format!("weirlog load on {}{workload}", settings.bootstrap.join(", "));
    let curves = LATENCIES.iter().map(|kind| (kind.name, (kind.percentiles)(report)));
    let rates = TRAFFIC.iter().map(|kind| (kind.name, rates(report, kind)));
    let note = match settings.producers {
        0 => "The round trip of each fetch.".to_owned(),
        _ => format!(
            "Produce and end to end: {}. A fetch includes its wait for records.",
            summary::basis(report)
        ),
    };
    let over_time = once(plots::throughput("Records a second", rates))
        .chain(LATENCIES.iter().map(|kind| spread_over_time(report, kind)));
    let body = [
        findings(&summary::findings(report)),
        tiles(headlines(report)),
        report.sweep.as_ref().map(sweep).unwrap_or_default(),
        section(
            "Latency",
            &note,
            plots::by_percentile("By percentile", curves).into_iter().chain(percentiles(report)),
        ),
        section("Over time", OVER_TIME, over_time.flatten()),
        section("The run", HOST, [conditions(report)]),
    ];
    document(&title, &body)
}

pub fn of_comparison(runs: &[Run]) -> String {
    let each = || runs.iter().map(|run| (run.name.as_str(), &run.report));
    let curves = LATENCIES.iter().filter_map(|kind| {
        plots::by_percentile(kind.name, each().map(|(name, report)| (name, (kind.percentiles)(report))))
    });
    let throughput = TRAFFIC.iter().filter_map(|kind| {
        let lines = each().map(|(name, report)| (name, rates(report, kind)));
        plots::throughput(&format!("{}, records a second", kind.name), lines)
    });
    let tails = LATENCIES.iter().filter_map(|kind| {
        let lines = each().map(|(name, report)| (name, over_time(report, |at| Some((kind.at)(at)?.p99))));
        plots::latency(&format!("{} p99", kind.name), lines)
    });
    let sweeps =
        each().map(|(name, report)| (name, report.sweep.as_ref().map(plots::steps).unwrap_or_default()));
    let described =
        each().map(|(name, report)| format!("<div>{}{}</div>", element("h3", name), conditions(report)));
    let ratios = format!("Ratios are to {}. More throughput is better, and less latency.", runs[0].name);
    let body = [
        findings(&comparison::findings(runs)),
        section("Settings that differ", "", comparison::differences(runs).as_ref().map(table)),
        section("Sweeps", "", plots::sweep(sweeps)),
        section("Latency by percentile", "", curves),
        section("Figures", &ratios, [table(&comparison::figures(runs))]),
        section("Over time", OVER_TIME, throughput.chain(tails)),
        section("The runs", HOST, described),
    ];
    document(&format!("weirlog load: {}", each().map(|(name, _)| name).collect::<Vec<_>>().join(", ")), &body)
}

fn headlines(report: &Report) -> impl Iterator<Item = [String; 3]> {
    let traffic = TRAFFIC.iter().filter_map(|kind| {
        let traffic = (kind.traffic)(report)?;
        let detail = format!("records/s, {}", megabytes(traffic.bytes_per_second).replace(' ', "\u{a0}"));
        Some([kind.name.to_owned(), whole(traffic.records_per_second), detail])
    });
    traffic.chain(LATENCIES.iter().filter_map(|kind| {
        let latency = (kind.percentiles)(report);
        Some([format!("{} p99", kind.name), time(latency.p99?), format!("p50 {}", time(latency.p50?))])
    }))
}

fn rates(report: &Report, kind: &TrafficKind) -> plots::Points {
    over_time(report, |at| (kind.traffic)(report).map(|_| (kind.at)(at)))
}

fn spread_over_time(report: &Report, kind: &LatencyKind) -> Option<String> {
    let line = |pick: fn(Spread) -> u64| over_time(report, |at| (kind.at)(at).map(pick));
    let lines = [("p50", line(|at| at.p50)), ("p99", line(|at| at.p99)), ("max", line(|at| at.max))];
    plots::latency(&format!("{} latency", kind.name), lines.into_iter())
}

/// A column for each latency that has samples.
fn percentiles(report: &Report) -> Option<String> {
    let kinds: Vec<_> = LATENCIES.iter().filter(|kind| (kind.percentiles)(report).max.is_some()).collect();
    let rows = Percentiles::default().named().into_iter().enumerate().map(|(index, (name, _))| {
        let cells = kinds.iter().filter_map(|kind| (kind.percentiles)(report).named()[index].1.map(time));
        once(name.to_owned()).chain(cells).collect()
    });
    let grid = Grid::new(once("Percentile").chain(kinds.iter().map(|kind| kind.name)), rows);
    (!kinds.is_empty()).then(|| table(&grid))
}

fn sweep(sweep: &Sweep) -> String {
    let steps = plots::steps(sweep);
    let target = steps.iter().map(|&(rate, _)| (rate, Some(sweep.target_p99_us as f64))).collect();
    let chart = plots::sweep([("Steps", steps), ("Target", target)].into_iter());
    section("Sweep", "", chart.into_iter().chain([table(&summary::sweep_steps(sweep))]))
}

fn conditions(report: &Report) -> String {
    let mut lines = summary::settings(report);
    let (measured, warmup) = (seconds(report.measured_seconds), report.settings.warmup_seconds);
    let warmup =
        if warmup > 0.0 { format!("a warm-up of {}", seconds(warmup)) } else { "no warm-up".to_owned() };
    lines.push(("Measured", format!("{measured}, after {warmup}")));
    lines.extend(report.host.as_ref().map(|host| ("Hardware", summary::host(host))));
    lines.extend(summary::generator_cost(report).map(|cost| ("Generator", cost)));
    lines.extend((!report.command.is_empty()).then(|| ("Command", report.command.clone())));
    definitions(&lines)
}
