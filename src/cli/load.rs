//! `weirlog load`: the flags, each checked on its own, and where the reports go.

use std::fs::{self, File};
use std::io::{self, Write};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail};

use super::values::{time, topic_name};
use crate::client::parse_address;
use crate::config::{Endpoint, parse_size};
use crate::load::{self, Acks, STAMP_BYTES, Settings};
use crate::record::Codec;

const RECORD_MAX_BYTES: u64 = 32 << 20;
const RATE_MAX: u64 = 1_000_000_000;

const EXAMPLES: &str = "\
Examples:
  Start a broker on a scratch directory, measure it, and clean up:
    weirlog load
  Latency of any Kafka-compatible broker at a steady rate:
    weirlog load --bootstrap localhost:9092 --rate 10k --record-size 1KiB --duration 30s
  Bulk throughput, with the report as JSON:
    weirlog load --bootstrap localhost:9092 --consumers 0 --record-size 1KiB --batch-size 500 --json -

The exit status is 1 if a record was lost, duplicated or reordered, or if none was acknowledged.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES, allow_negative_numbers = true)]
pub struct Args {
    /// Brokers to measure, separated by commas [default: start one for this run]
    #[arg(long, visible_alias = "bootstrap-server", value_name = "HOST:PORT")]
    #[arg(value_delimiter = ',', value_parser = parse_address)]
    bootstrap: Vec<Endpoint>,
    /// Created if missing, and kept [default: a new topic, deleted afterwards]
    #[arg(long, value_name = "NAME", value_parser = topic_name)]
    topic: Option<String>,
    /// Partitions of a new topic [default: 8, or as many as other flags need]
    #[arg(long, value_name = "N", value_parser = count(1..=100_000))]
    partitions: Option<usize>,
    /// Replicas of a new topic [default: 1]
    #[arg(long, value_name = "N", value_parser = count(1..=100))]
    replication_factor: Option<usize>,
    /// Producing connections, spread over the partitions' leaders
    #[arg(long, value_name = "N", default_value = "4", value_parser = count(1..=10_000))]
    producers: usize,
    /// Consumers, which split the partitions. With 0 nothing is verified
    #[arg(long, value_name = "N", default_value = "1", value_parser = count(0..=1000))]
    consumers: usize,
    /// Bytes in each record's value, such as 100 or 1KiB
    #[arg(long, value_name = "SIZE", default_value = "100", value_parser = record_size)]
    record_size: usize,
    /// Records in a batch
    #[arg(long, value_name = "N", default_value = "10", value_parser = count(1..=1_000_000))]
    batch_size: usize,
    /// Batches in a request, each for another partition
    #[arg(long, value_name = "N", default_value = "1", value_parser = count(1..=100_000))]
    batches_per_request: usize,
    /// Unanswered requests allowed on each connection
    #[arg(long, value_name = "N", default_value = "5", value_parser = count(1..=1024))]
    in_flight: usize,
    /// Replicas that must have a record before it is acknowledged
    #[arg(long, default_value = "all")]
    acks: Acks,
    /// The codec of each batch. Values are random, so they hardly shrink
    #[arg(long, value_name = "CODEC", default_value = "none")]
    compression: Codec,
    /// Records a second over all producers, such as 5000, 50k or 1.5M [default: unpaced]
    #[arg(long, value_name = "N", value_parser = rate)]
    rate: Option<u64>,
    /// How long to measure, such as 30s or 5m
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = time(Duration::from_millis(100)))]
    duration: Duration,
    /// How long to run before measuring
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = time(Duration::ZERO))]
    warmup: Duration,
    /// Also write the report as JSON. With -, JSON goes to stdout and the text to stderr
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let json_to_stdout = args.json.as_deref() == Some(Path::new("-"));
    let json_file = args.json.clone().filter(|_| !json_to_stdout);
    let unwritable = |path: &Path| format!("cannot write {}", path.display());
    if let Some(path) = &json_file {
        check_writable(path).with_context(|| unwritable(path))?;
    }
    let report = load::run(args.into_settings())?;

    let (text, json) = (report.to_string(), serde_json::to_string_pretty(&report)? + "\n");
    let printed = if json_to_stdout {
        print(io::stderr(), &text).and(print(io::stdout(), &json))
    } else {
        print(io::stdout(), &text)
    };
    if let Some(path) = &json_file {
        fs::write(path, json).with_context(|| unwritable(path))?;
    }
    printed.context("cannot print the report")?;
    match report.failure() {
        Some(failure) => bail!(failure),
        None => Ok(ExitCode::SUCCESS),
    }
}

impl Args {
    fn into_settings(self) -> Settings {
        Settings {
            bootstrap: self.bootstrap,
            topic: self.topic,
            partitions: self.partitions,
            replication_factor: self.replication_factor,
            producers: self.producers,
            consumers: self.consumers,
            record_bytes: self.record_size,
            batch_records: self.batch_size,
            batches_per_request: self.batches_per_request,
            in_flight: self.in_flight,
            acks: self.acks,
            compression: self.compression,
            rate: self.rate,
            duration: self.duration,
            warmup: self.warmup,
        }
    }
}

/// Leaves things as they are, so that a run that fails neither empties an old report nor makes an empty one.
fn check_writable(path: &Path) -> io::Result<()> {
    match File::create_new(path) {
        Ok(_) => fs::remove_file(path),
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
            File::options().append(true).open(path).map(drop)
        }
        Err(error) => Err(error),
    }
}

fn print(mut out: impl Write, text: &str) -> io::Result<()> {
    match out.write_all(text.as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        other => other,
    }
}

fn count(range: RangeInclusive<usize>) -> impl Fn(&str) -> Result<usize, String> + Clone {
    move |text| {
        let count = text.parse().ok().filter(|count| range.contains(count));
        count.ok_or_else(|| format!("expected a whole number from {} to {}", range.start(), range.end()))
    }
}

fn record_size(text: &str) -> Result<usize, String> {
    match parse_size(text)? {
        bytes if bytes < STAMP_BYTES as u64 => Err(format!(
            "a record needs at least {STAMP_BYTES} bytes, for the stamp that times and verifies it"
        )),
        bytes if bytes > RECORD_MAX_BYTES => Err(format!("the limit is {}MiB", RECORD_MAX_BYTES >> 20)),
        bytes => Ok(bytes as usize),
    }
}

fn rate(text: &str) -> Result<u64, String> {
    let scaled = |suffixes, scale| text.strip_suffix::<[char; 2]>(suffixes).map(|number| (number, scale));
    let (number, scale) = scaled(['k', 'K'], 1e3).or(scaled(['m', 'M'], 1e6)).unwrap_or((text, 1.0));
    let rate = number.parse::<f64>().ok().map(|number| number * scale);
    let rate = rate.filter(|rate| (1.0..=RATE_MAX as f64).contains(rate)).map(|rate| rate.round() as u64);
    rate.ok_or_else(|| {
        format!("expected 1 to {RATE_MAX} records a second; leave --rate out for an unpaced run")
    })
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Line {
        #[command(flatten)]
        args: Args,
    }

    fn parse(line: &str) -> Result<Settings, clap::Error> {
        Line::try_parse_from(["load"].into_iter().chain(line.split(' ')))
            .map(|line| line.args.into_settings())
    }

    #[test]
    fn flags_take_units_lists_and_the_spellings_of_kafka() {
        let line =
            "--bootstrap-server a:1,:2 --record-size 1KiB --rate 1.5k --duration 2m --warmup 0 --acks -1";
        let settings = parse(line).unwrap();
        assert_eq!(settings.bootstrap, ["a:1", "127.0.0.1:2"].map(|text| text.parse().unwrap()));
        assert_eq!((settings.record_bytes, settings.rate, settings.acks), (1024, Some(1500), Acks::All));
        assert_eq!((settings.duration.as_secs(), settings.warmup), (120, Duration::ZERO));
    }

    #[test]
    fn a_value_out_of_range_is_refused_by_the_name_of_its_flag() {
        for line in [
            "--producers 0",
            "--partitions -1",
            "--batch-size 0",
            "--in-flight 0",
            "--record-size 23",
            "--record-size 1GiB",
            "--rate 0",
            "--rate nan",
            "--duration 0s",
            "--warmup 1000years",
            "--topic a/b",
            "--bootstrap localhost",
            "--bootstrap localhost:0",
        ] {
            let error = parse(line).unwrap_err().to_string();
            assert!(error.contains(line.split(' ').next().unwrap()), "{error}");
        }
    }

    #[test]
    fn checking_the_json_file_changes_nothing() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("report.json");
        check_writable(&path).unwrap();
        assert!(!path.exists());
        fs::write(&path, "old").unwrap();
        check_writable(&path).unwrap();
        assert_eq!(fs::read_to_string(&path).unwrap(), "old");
        assert!(check_writable(directory.path()).is_err());
    }
}
