//! The report as text for people. All its bars share one logarithmic scale, so they can be compared.

use std::fmt::{self, Formatter};

use indicatif::HumanCount;

use super::recorder::Latencies;
use super::report::{Report, Traffic};
use super::verify::Faults;

const PERCENTILES: [(&str, f64); 6] =
    [("p50", 0.5), ("p90", 0.9), ("p99", 0.99), ("p99.9", 0.999), ("p99.99", 0.9999), ("max", 1.0)];
/// A bar grows by this many columns for each tenfold rise above 10 µs.
const COLUMNS_PER_DECADE: f64 = 9.0;
const EIGHTHS: [&str; 8] = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"];

impl fmt::Display for Report {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        self.write_settings(out)?;
        writeln!(out, "\nThroughput over {:.1} s", self.measured_seconds)?;
        write_traffic(out, "produce", &self.produce.traffic)?;
        if self.settings.consumers > 0 {
            write_traffic(out, "consume", &self.consume)?;
        }
        self.write_latencies(out)?;
        writeln!(out)?;
        self.write_verdict(out)
    }
}

impl Report {
    fn write_settings(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let settings = &self.settings;
        let pace =
            settings.rate.map_or("unpaced".to_owned(), |rate| format!("{} records/s", HumanCount(rate)));
        writeln!(
            out,
            "Topic     {} on {}: {}, {}",
            settings.topic,
            settings.bootstrap.join(","),
            counted(settings.partitions, "partition", "partitions"),
            counted(settings.replication_factor, "replica", "replicas"),
        )?;
        writeln!(
            out,
            "Clients   {} with {} in flight, {}, {pace}",
            counted(settings.producers, "producer", "producers"),
            settings.in_flight,
            counted(settings.consumers, "consumer", "consumers"),
        )?;
        writeln!(
            out,
            "Requests  {} of {} of {} bytes, acks {}, compression {}",
            counted(settings.batches_per_request, "batch", "batches"),
            counted(settings.batch_size, "record", "records"),
            HumanCount(settings.record_size as u64),
            settings.acks,
            settings.compression,
        )
    }

    fn write_latencies(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let basis = if self.paced { "from the due time" } else { "unpaced, so mostly queueing" };
        let produce = &self.produce;
        let event = if self.settings.acks == "0" { "socket write" } else { "acknowledgement" };
        write_bars(out, &format!("Produce to {event} ({basis})"), &produce.traffic.latency_us)?;
        if self.paced {
            write_summary(out, "sent late by", &produce.send_delay_us)?;
            write_summary(out, "from the send", &produce.latency_from_send_us)?;
        }
        if self.settings.consumers > 0 {
            write_bars(out, "Fetch round trip (with the wait for records)", &self.consume.latency_us)?;
            write_bars(out, &format!("End to end ({basis})"), &self.end_to_end.latency_us)?;
        }
        Ok(())
    }

    fn write_verdict(&self, out: &mut Formatter<'_>) -> fmt::Result {
        if self.saturated {
            writeln!(out, "SATURATED: the run did not keep its rate, so its latency includes the backlog.")?;
        }
        let (unsent, unanswered) = (HumanCount(self.produce.unsent), HumanCount(self.produce.unanswered));
        if unsent.0 + unanswered.0 > 0 {
            writeln!(
                out,
                "Unfinished, and in no figure above: {unsent} records unsent, {unanswered} unanswered."
            )?;
        }
        writeln!(out, "Errors: {}", HumanCount(self.errors))?;
        self.causes.iter().try_for_each(|cause| writeln!(out, "  {cause}"))?;
        if !self.verified {
            let reason = if self.settings.consumers == 0 {
                "there was no consumer"
            } else {
                "the drain was cut short"
            };
            return writeln!(out, "Not verified: {reason}.");
        }
        let Faults { lost, duplicated, reordered } = self.faults;
        writeln!(
            out,
            "{} {} acknowledged records: {} lost, {} duplicated, {} reordered.",
            if self.failure().is_some() { "FAILED to verify" } else { "Verified all" },
            HumanCount(self.acknowledged),
            HumanCount(lost),
            HumanCount(duplicated),
            HumanCount(reordered),
        )
    }
}

fn write_traffic(out: &mut Formatter<'_>, name: &str, traffic: &Traffic) -> fmt::Result {
    let rate = HumanCount(traffic.records_per_second.round() as u64).to_string();
    let (bytes, records) = (megabytes(traffic.bytes_per_second), HumanCount(traffic.records).to_string());
    writeln!(out, "  {name} {rate:>11} records/s {bytes:>13} {records:>14} records")
}

fn write_bars(out: &mut Formatter<'_>, title: &str, latencies: &Latencies) -> fmt::Result {
    writeln!(out, "\n{title}")?;
    for (name, quantile) in PERCENTILES {
        let Some(micros) = latencies.quantile_us(quantile) else {
            return writeln!(out, "  nothing was measured");
        };
        writeln!(out, "  {name:<7}{:>8}  {}", time(micros), bar(micros))?;
    }
    Ok(())
}

fn write_summary(out: &mut Formatter<'_>, name: &str, latencies: &Latencies) -> fmt::Result {
    match [0.5, 0.99, 1.0].map(|quantile| latencies.quantile_us(quantile).map(time)) {
        [Some(p50), Some(p99), Some(max)] => writeln!(out, "  {name:<14} p50 {p50}, p99 {p99}, max {max}"),
        _ => Ok(()),
    }
}

fn bar(micros: u64) -> String {
    let decades = (micros as f64 / 10.0).log10();
    let eighths = (decades * COLUMNS_PER_DECADE * 8.0).max(1.0) as usize;
    "█".repeat(eighths / 8) + EIGHTHS[eighths % 8]
}

/// Three significant digits, as the histograms hold.
fn time(micros: u64) -> String {
    let (value, unit) = match micros {
        ..1000 => return format!("{micros} µs"),
        1000..999_500 => (micros as f64 / 1e3, "ms"),
        _ => (micros as f64 / 1e6, "s"),
    };
    let decimals = usize::from(value < 99.95) + usize::from(value < 9.995);
    format!("{value:.decimals$} {unit}")
}

pub fn megabytes(bytes_per_second: u64) -> String {
    let decimals = if bytes_per_second < 1_000_000 { 3 } else { 1 };
    format!("{:.decimals$} MB/s", bytes_per_second as f64 / 1e6)
}

fn counted(count: usize, one: &str, many: &str) -> String {
    format!("{} {}", HumanCount(count as u64), if count == 1 { one } else { many })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_keep_three_digits_across_units() {
        let times = [0, 999, 1000, 9996, 123_456, 999_700, 61_000_000].map(time);
        assert_eq!(times, ["0 µs", "999 µs", "1.00 ms", "10.0 ms", "123 ms", "1.00 s", "61.0 s"]);
    }

    #[test]
    fn bars_grow_by_decades_and_never_vanish() {
        assert_eq!([0, 100, 1_000_000].map(|micros| bar(micros).chars().count()), [1, 9, 45]);
    }
}
