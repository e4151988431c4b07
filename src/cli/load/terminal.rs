//! The report as text for people. All its bars share one logarithmic scale, so they can be compared.

use std::fmt::{self, Display, Formatter};

use super::summary::{self, Finding, Grid, TRAFFIC};
use crate::cli::output::{Table, printable};
use crate::load::units::{megabytes, seconds, time, whole};
use crate::load::{Percentiles, Report};

/// A bar grows by this many columns for each tenfold rise above 10 µs.
const COLUMNS_PER_DECADE: f64 = 9.0;
const EIGHTHS: [&str; 8] = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"];

pub struct Text<'a>(pub &'a Report);

impl Display for Text<'_> {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let report = self.0;
        for (label, line) in summary::settings(report) {
            writeln!(out, "{label:<10}{}", printable(&line))?;
        }
        write_throughput(out, report)?;
        write_latencies(out, report)?;
        if let Some(sweep) = &report.sweep {
            write!(out, "\n{}", table(&summary::sweep_steps(sweep)))?;
        }
        writeln!(out)?;
        if let Some(cost) = summary::generator_cost(report) {
            writeln!(out, "The generator used {cost}.")?;
        }
        write!(out, "{}", findings(&summary::findings(report)))
    }
}

pub fn table(grid: &Grid) -> Table {
    let headings: Vec<_> = grid.headings.iter().map(|heading| printable(heading)).collect();
    let mut table = Table::new(&headings.iter().map(AsRef::as_ref).collect::<Vec<_>>());
    for row in &grid.rows {
        table.row(&row.iter().map(|cell| cell as &dyn Display).collect::<Vec<_>>());
    }
    table
}

pub fn findings(findings: &[Finding]) -> String {
    findings
        .iter()
        .flat_map(|(_, text)| text.lines())
        .map(|line| printable(line).into_owned() + "\n")
        .collect()
}

fn write_throughput(out: &mut Formatter<'_>, report: &Report) -> fmt::Result {
    writeln!(out, "\nThroughput over {}", seconds(report.measured_seconds))?;
    for kind in &TRAFFIC {
        let Some(traffic) = (kind.traffic)(report) else { continue };
        let (name, rate) = (kind.name.to_lowercase(), whole(traffic.records_per_second));
        let (bytes, records) = (megabytes(traffic.bytes_per_second), whole(traffic.records as f64));
        writeln!(out, "  {name} {rate:>11} records/s {bytes:>13} {records:>14} records")?;
    }
    Ok(())
}

fn write_latencies(out: &mut Formatter<'_>, report: &Report) -> fmt::Result {
    let (Report { settings, produce, consume, end_to_end, .. }, basis) = (report, summary::basis(report));
    let Some(requests) = &settings.requests else {
        return write_bars(out, "Fetch round trip", &consume.latency_us);
    };
    let event = if requests.acks == "0" { "socket write" } else { "acknowledgement" };
    write_bars(out, &format!("Produce to {event} ({basis})"), &produce.traffic.latency_us)?;
    if report.paced {
        write_summary(out, "sent late by", &produce.send_delay_us)?;
        write_summary(out, "from the send", &produce.latency_from_send_us)?;
    }
    if settings.consumers > 0 {
        write_bars(out, "Fetch round trip (with the wait for records)", &consume.latency_us)?;
        write_bars(out, &format!("End to end ({basis})"), &end_to_end.latency_us)?;
    }
    Ok(())
}

fn write_bars(out: &mut Formatter<'_>, title: &str, latencies: &Percentiles) -> fmt::Result {
    writeln!(out, "\n{title}")?;
    for (name, micros) in latencies.named() {
        let Some(micros) = micros else { return writeln!(out, "  nothing was measured") };
        writeln!(out, "  {name:<7}{:>8}  {}", time(micros), bar(micros))?;
    }
    Ok(())
}

fn write_summary(out: &mut Formatter<'_>, name: &str, latencies: &Percentiles) -> fmt::Result {
    match [latencies.p50, latencies.p99, latencies.max].map(|micros| micros.map(time)) {
        [Some(p50), Some(p99), Some(max)] => writeln!(out, "  {name:<14} p50 {p50}, p99 {p99}, max {max}"),
        _ => Ok(()),
    }
}

fn bar(micros: u64) -> String {
    let decades = (micros as f64 / 10.0).log10();
    let eighths = (decades * COLUMNS_PER_DECADE * 8.0).max(1.0) as usize;
    "█".repeat(eighths / 8) + EIGHTHS[eighths % 8]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bars_grow_by_decades_and_never_vanish() {
        assert_eq!([0, 100, 1_000_000].map(|micros| bar(micros).chars().count()), [1, 9, 45]);
    }
}
