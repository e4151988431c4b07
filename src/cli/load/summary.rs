//! A report in words and tables, whatever shows it. Nothing here is escaped: a report may come from any file.

use indicatif::{DecimalBytes, HumanBytes};

use crate::cli::output::counted;
use crate::load::units::{megabytes, seconds, time, whole};
use crate::load::{Host, Moment, Percentiles, Report, Spread, Sweep, Traffic};

pub struct LatencyKind {
    pub name: &'static str,
    pub percentiles: fn(&Report) -> &Percentiles,
    pub at: fn(&Moment) -> Option<Spread>,
}

pub const LATENCIES: [LatencyKind; 3] = [
    LatencyKind {
        name: "Produce",
        percentiles: |run| &run.produce.traffic.latency_us,
        at: |at| at.produce_us,
    },
    LatencyKind { name: "Fetch", percentiles: |run| &run.consume.latency_us, at: |at| at.fetch_us },
    LatencyKind {
        name: "End to end",
        percentiles: |run| &run.end_to_end.latency_us,
        at: |at| at.end_to_end_us,
    },
];

pub struct TrafficKind {
    pub name: &'static str,
    /// `None` if the run had no such clients.
    pub traffic: fn(&Report) -> Option<&Traffic>,
    pub at: fn(&Moment) -> u64,
}

pub const TRAFFIC: [TrafficKind; 2] = [
    TrafficKind {
        name: "Produce",
        traffic: |run| (run.settings.producers > 0).then_some(&run.produce.traffic),
        at: |at| at.produced_per_second,
    },
    TrafficKind {
        name: "Consume",
        traffic: |run| (run.settings.consumers > 0).then_some(&run.consume),
        at: |at| at.consumed_per_second,
    },
];

pub struct Grid {
    pub headings: Vec<String>,
    pub rows: Vec<Vec<String>>,
}

impl Grid {
    pub fn new<'a>(
        headings: impl IntoIterator<Item = &'a str>,
        rows: impl Iterator<Item = Vec<String>>,
    ) -> Self {
        Self { headings: headings.into_iter().map(str::to_owned).collect(), rows: rows.collect() }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tone {
    Good,
    Plain,
    Warning,
    Bad,
}

/// Something that a reader must know to judge the figures.
pub type Finding = (Tone, String);

/// Labelled lines on what was run.
pub fn settings(report: &Report) -> Vec<(&'static str, String)> {
    let settings = &report.settings;
    let size = |bytes: Option<u64>| bytes.map(|bytes| format!("{} of values", DecimalBytes(bytes)));
    let (partitions, replicas) =
        (counted(settings.partitions, "partition"), counted(settings.replication_factor, "replica"));
    let producers = settings.requests.as_ref().map_or("no producer".to_owned(), |requests| {
        format!("{} with {} in flight", counted(settings.producers, "producer"), requests.in_flight)
    });
    let pace = settings.rate.map_or("unpaced".to_owned(), |rate| format!("{} records/s", whole(rate as f64)));
    let requests = settings.requests.as_ref().map(|requests| {
        format!(
            "{} {} of {} of {} bytes, {}acks {}, compression {}",
            requests.batches_per_request,
            if requests.batches_per_request == 1 { "batch" } else { "batches" },
            counted(requests.batch_size, "record"),
            whole(requests.record_size as f64),
            requests.keys.map(|keys| counted(keys, "key") + ", ").unwrap_or_default(),
            requests.acks,
            requests.compression,
        )
    });
    let lines = [
        ("Workload", settings.workload.clone()),
        (
            "Topic",
            Some(format!("{} on {}: {partitions}, {replicas}", settings.topic, settings.bootstrap.join(","))),
        ),
        ("Clients", Some(format!("{producers}, {}, {pace}", counted(settings.consumers, "consumer")))),
        ("Requests", requests),
        (
            "Fetches",
            settings.fetch_bytes.map(|bytes| format!("up to {} a partition", HumanBytes(bytes as u64))),
        ),
        ("Backlog", size(settings.backlog_bytes)),
        ("Limit", size(settings.limit_bytes)),
    ];
    lines.into_iter().filter_map(|(label, line)| Some((label, line?))).collect()
}

pub fn host(Host { cpu_model, cpus, memory_bytes, kernel, .. }: &Host) -> String {
    format!("{cpu_model}, {}, {} of memory, {kernel}", counted(*cpus, "CPU"), HumanBytes(*memory_bytes))
}

pub fn generator_cost(report: &Report) -> Option<String> {
    let generator = &report.generator;
    Some(format!(
        "{:.2} s of CPU on {}, {} records a CPU-second",
        generator.cpu_seconds?,
        counted(generator.threads, "thread"),
        whole(generator.records_per_cpu_second? as f64),
    ))
}

pub fn sweep_steps(sweep: &Sweep) -> Grid {
    let rows = sweep.steps.iter().zip(1..).map(|(step, number): (_, u32)| {
        let (rate, p99) = (whole(step.rate as f64), step.p99_us.map(time).unwrap_or_default());
        vec![number.to_string(), rate, whole(step.records_per_second), p99, step.outcome().to_owned()]
    });
    Grid::new(["Step", "Rate", "Reached", "p99", "Target"], rows)
}

pub fn findings(report: &Report) -> Vec<Finding> {
    let mut findings: Vec<_> = sweep_result(report).into_iter().chain(catch_up(report)).collect();
    findings.extend(warnings(report).into_iter().flatten().map(|text| (Tone::Warning, text)));
    if report.errors > 0 || !report.causes.is_empty() {
        let causes: String = report.causes.iter().flat_map(|cause| ["\n  ", cause]).collect();
        findings.push((Tone::Warning, format!("Errors: {}{causes}", whole(report.errors as f64))));
    }
    findings.push(if report.settings.producers == 0 { scan_verdict(report) } else { verdict(report) });
    findings
}

fn sweep_result(report: &Report) -> Option<Finding> {
    let sweep = report.sweep.as_ref()?;
    let latency = if report.settings.consumers > 0 { "an end-to-end" } else { "a produce" };
    let goal = format!("{latency} p99 of {}", time(sweep.target_p99_us));
    let shown = format!(
        "The other figures are those of the step at {} records/s.",
        whole(report.settings.rate? as f64)
    );
    Some(match sweep.best_rate.map(|rate| whole(rate as f64)) {
        Some(best) if sweep.converged => {
            (Tone::Good, format!("The highest rate that kept {goal} is {best} records/s. {shown}"))
        }
        Some(best) => (
            Tone::Warning,
            format!(
                "{best} records/s kept {goal}, but the sweep ended early and a higher rate may too. {shown}"
            ),
        ),
        None => (Tone::Bad, format!("NO RATE that was tried kept {goal}. {shown}")),
    })
}

fn catch_up(report: &Report) -> Option<Finding> {
    let catch_up = report.catch_up.as_ref().filter(|_| report.measured_seconds > 0.0)?;
    let pace =
        format!("{} records/s, {}", whole(catch_up.records_per_second), megabytes(catch_up.bytes_per_second));
    Some(match catch_up.seconds {
        Some(taken) => (Tone::Good, format!("Caught up with the backlog in {}, at {pace}.", seconds(taken))),
        None => {
            let measured = seconds(report.measured_seconds);
            (
                Tone::Warning,
                format!("NEVER CAUGHT UP in {measured}, reading {pace}. A longer --duration may tell more."),
            )
        }
    })
}

fn warnings(report: &Report) -> [Option<String>; 5] {
    let (unsent, unanswered) = (report.produce.unsent, report.produce.unanswered);
    let effect = if report.settings.producers > 0 { ", so its latency includes the queue" } else { "" };
    let busy = report.generator.busiest_thread.filter(|_| report.generator.nearly_saturated);
    [
        (report.measured_seconds == 0.0).then(|| "The run ended before its measured time began.".to_owned()),
        report.saturated.then(|| format!("SATURATED: the run did not keep its rate{effect}.")),
        busy.map(|share| {
            format!(
                "GENERATOR AT ITS LIMIT: one of its threads used {:.0}% of a CPU, so these figures may be its own \
                 limit and not the broker's. Give it more CPUs and connections, or larger batches.",
                share * 100.0
            )
        }),
        (unsent > 0 || unanswered > 0).then(|| {
            let [unsent, unanswered] = [unsent, unanswered].map(|records| whole(records as f64));
            format!("Unfinished, and in no figure: {unsent} records unsent, {unanswered} unanswered.")
        }),
        (report.reached_end == Some(false)).then(|| "The run ended before the topic did.".to_owned()),
    ]
}

fn scan_verdict(report: &Report) -> Finding {
    let (tone, result) = match report.damaged_batches {
        0 => (Tone::Plain, "Every batch read has a good CRC".to_owned()),
        damaged => (Tone::Bad, format!("DAMAGED batches: {}", whole(damaged as f64))),
    };
    (
        tone,
        format!(
            "{result}. Not verified: loss, duplicates and order, since this run did not write the records."
        ),
    )
}

fn verdict(report: &Report) -> Finding {
    if !report.verified {
        return match report.settings.consumers {
            _ if report.acknowledged == Some(0) => {
                (Tone::Bad, "FAILED: no record was acknowledged.".to_owned())
            }
            0 => (Tone::Plain, "Not verified: there was no consumer.".to_owned()),
            _ => (Tone::Warning, "Not verified: the drain was cut short.".to_owned()),
        };
    }
    let (faults, acknowledged) =
        (report.faults, report.acknowledged.unwrap_or(report.produce.traffic.records));
    let is_sound = faults == Default::default() && acknowledged > 0;
    let (tone, result) =
        if is_sound { (Tone::Good, "Verified all") } else { (Tone::Bad, "FAILED to verify") };
    let [acknowledged, lost, duplicated, reordered] =
        [acknowledged, faults.lost, faults.duplicated, faults.reordered].map(|records| whole(records as f64));
    (
        tone,
        format!(
            "{result} {acknowledged} acknowledged records: {lost} lost, {duplicated} duplicated, {reordered} reordered."
        ),
    )
}

/// What a run's produce and end-to-end latencies count from.
pub fn basis(report: &Report) -> &'static str {
    if report.paced { "from the due time" } else { "unpaced, so mostly queueing" }
}
