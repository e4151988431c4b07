//! The flags that shape a run: each checked on its own, laid over the workload, and then checked together.

use std::ops::RangeInclusive;
use std::time::Duration;

use anyhow::{Result, bail, ensure};

use super::workloads::Workload;
use crate::cli::access::AccessFlags;
use crate::cli::values::{time, topic_name};
use crate::client::parse_address;
use crate::config::{Endpoint, parse_size};
use crate::load::{ANSWER_MAX_BYTES, Acks, KEYS_MAX, RATE_MAX, STAMP_BYTES, Settings};
use crate::record::Codec;

const RECORD_MAX_BYTES: u64 = 32 << 20;
const VOLUME_MAX_BYTES: u64 = 100 << 40;
const SWEEP_STEP: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
#[command(allow_negative_numbers = true)]
pub struct Flags {
    /// Start from a named shape, which other flags override
    #[arg(long, value_name = "NAME")]
    workload: Option<Workload>,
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
    /// Producing connections. With 0, --topic is read from its start to its present end [default: 4]
    #[arg(long, value_name = "N", value_parser = count(0..=10_000))]
    producers: Option<usize>,
    /// Consumers, which split the partitions. With 0 nothing is verified [default: 1]
    #[arg(long, value_name = "N", value_parser = count(0..=1000))]
    consumers: Option<usize>,
    /// Bytes in each record's value, such as 100 or 1KiB [default: 100]
    #[arg(long, value_name = "SIZE", value_parser = record_size)]
    record_size: Option<usize>,
    /// Distinct keys, each on the partition where Kafka's Java producer puts it [default: no keys]
    #[arg(long, value_name = "N", value_parser = count(1..=KEYS_MAX))]
    keys: Option<usize>,
    /// Records in a batch [default: 10]
    #[arg(long, value_name = "N", value_parser = count(1..=1_000_000))]
    batch_size: Option<usize>,
    /// Batches in a request, each for another partition [default: 1]
    #[arg(long, value_name = "N", value_parser = count(1..=100_000))]
    batches_per_request: Option<usize>,
    /// Unanswered requests allowed on each connection [default: 5]
    #[arg(long, value_name = "N", value_parser = count(1..=1024))]
    in_flight: Option<usize>,
    /// Replicas that must have a record before it is acknowledged [default: all]
    #[arg(long)]
    acks: Option<Acks>,
    /// The codec of each batch. Values are random, so they hardly shrink [default: none]
    #[arg(long, value_name = "CODEC")]
    compression: Option<Codec>,
    /// The most that a fetch takes from each partition [default: 1MiB]
    #[arg(long, value_name = "SIZE", value_parser = size(ANSWER_MAX_BYTES as u64))]
    fetch_bytes: Option<u64>,
    /// Records a second to write, or without producers to read, such as 5000, 50k or 1.5M [default: unpaced]
    #[arg(long, value_name = "N", value_parser = rate)]
    rate: Option<u64>,
    /// How long to measure, such as 30s or 5m [default: 10s; 5s a step in a sweep; to the end with --limit or
    /// --producers 0]
    #[arg(long, value_name = "TIME", value_parser = time(Duration::from_millis(100)))]
    duration: Option<Duration>,
    /// How long to run before measuring [default: 1s; none with --limit or --producers 0]
    #[arg(long, value_name = "TIME", value_parser = time(Duration::ZERO))]
    warmup: Option<Duration>,
    /// Stop producing after this many bytes of values, such as 10GB
    #[arg(long, value_name = "SIZE", value_parser = size(VOLUME_MAX_BYTES))]
    limit: Option<u64>,
    /// Write this many bytes of values first, then time the consumers' catching up while --rate goes on
    #[arg(long, value_name = "SIZE", value_parser = size(VOLUME_MAX_BYTES), conflicts_with_all = ["limit", "warmup"])]
    backlog: Option<u64>,
    /// Find the highest rate that keeps this p99, such as 5ms, starting from --rate
    #[arg(long, value_name = "TIME", value_parser = time(Duration::from_micros(1)))]
    #[arg(conflicts_with_all = ["limit", "backlog"])]
    sweep_p99: Option<Duration>,
    #[command(flatten)]
    access: AccessFlags,
}

impl Flags {
    pub fn into_settings(self) -> Result<Settings> {
        let base = self.workload.map(|workload| workload.settings()).unwrap_or_default();
        let producers = self.producers.unwrap_or(base.producers);
        let ends_by_itself = producers == 0 || self.limit.is_some();
        let duration = if self.sweep_p99.is_some() { Some(SWEEP_STEP) } else { base.duration };
        let warmup = if ends_by_itself || self.backlog.is_some() { Duration::ZERO } else { base.warmup };
        let settings = Settings {
            workload: base.workload,
            bootstrap: self.bootstrap.clone(),
            access: if self.bootstrap.is_empty() { base.access.clone() } else { self.access.resolve()? },
            topic: self.topic.clone(),
            partitions: self.partitions.or(base.partitions),
            replication_factor: self.replication_factor,
            producers,
            consumers: self.consumers.unwrap_or(base.consumers),
            record_bytes: self.record_size.unwrap_or(base.record_bytes),
            batch_records: self.batch_size.unwrap_or(base.batch_records),
            batches_per_request: self.batches_per_request.unwrap_or(base.batches_per_request),
            in_flight: self.in_flight.unwrap_or(base.in_flight),
            acks: self.acks.unwrap_or(base.acks),
            compression: self.compression.unwrap_or(base.compression),
            keys: self.keys,
            fetch_bytes: self.fetch_bytes.map_or(base.fetch_bytes, |bytes| bytes as usize),
            rate: self.rate.or(base.rate),
            backlog_bytes: self.backlog,
            limit_bytes: self.limit,
            sweep_p99: self.sweep_p99,
            duration: self.duration.or(duration.filter(|_| !ends_by_itself)),
            warmup: self.warmup.unwrap_or(warmup),
        };
        self.check(&settings).map(|()| settings)
    }

    /// Refuses a flag that would do nothing in this run, and a run that lacks what a flag needs.
    fn check(&self, settings: &Settings) -> Result<()> {
        ensure!(
            !settings.bootstrap.is_empty() || !self.access.any_given(),
            "TLS and logins need --bootstrap: a broker started for the run has neither"
        );
        if settings.producers == 0 {
            ensure!(settings.consumers > 0, "a run without producers needs --consumers 1 or more");
            ensure!(
                settings.topic.is_some() && !settings.bootstrap.is_empty(),
                "a run without producers reads an existing topic: give --bootstrap and --topic"
            );
            if let Some(flag) = self.for_producers() {
                bail!("{flag} is for producers, and this run has none");
            }
        }
        for (flag, is_given) in
            [("--fetch-bytes", self.fetch_bytes.is_some()), ("--backlog", self.backlog.is_some())]
        {
            ensure!(
                !is_given || settings.consumers > 0,
                "{flag} needs --consumers 1 or more, and this run has none"
            );
        }
        ensure!(
            self.backlog.is_none() || settings.rate.is_some(),
            "--backlog needs --rate, at which the producers go on while the consumers catch up"
        );
        Ok(())
    }

    /// The first flag given that only a run with producers can use.
    fn for_producers(&self) -> Option<&'static str> {
        let flags = [
            ("--record-size", self.record_size.is_some()),
            ("--keys", self.keys.is_some()),
            ("--batch-size", self.batch_size.is_some()),
            ("--batches-per-request", self.batches_per_request.is_some()),
            ("--in-flight", self.in_flight.is_some()),
            ("--acks", self.acks.is_some()),
            ("--compression", self.compression.is_some()),
            ("--limit", self.limit.is_some()),
            ("--backlog", self.backlog.is_some()),
            ("--sweep-p99", self.sweep_p99.is_some()),
        ];
        flags.into_iter().find_map(|(flag, is_given)| is_given.then_some(flag))
    }
}

fn size(max_bytes: u64) -> impl Fn(&str) -> Result<u64, String> + Clone {
    move |text| match parse_size(text)? {
        bytes if (1..=max_bytes).contains(&bytes) => Ok(bytes),
        _ => Err(format!("expected a size from 1 byte to {}", indicatif::HumanBytes(max_bytes))),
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
        flags: Flags,
    }

    fn parse(line: &str) -> Result<Settings> {
        Line::try_parse_from(["load"].into_iter().chain(line.split(' ')))?.flags.into_settings()
    }

    #[test]
    fn flags_take_units_lists_and_the_spellings_of_kafka() {
        let line =
            "--bootstrap-server a:1,:2 --record-size 1KiB --rate 1.5k --duration 2m --warmup 0 --acks -1";
        let settings = parse(line).unwrap();
        assert_eq!(settings.bootstrap, ["a:1", "127.0.0.1:2"].map(|text| text.parse().unwrap()));
        assert_eq!((settings.record_bytes, settings.rate, settings.acks), (1024, Some(1500), Acks::All));
        assert_eq!((settings.duration.unwrap().as_secs(), settings.warmup), (120, Duration::ZERO));
    }

    #[test]
    fn a_value_out_of_range_is_refused_by_the_name_of_its_flag() {
        for line in [
            "--producers 10001",
            "--keys 0",
            "--fetch-bytes 65MiB",
            "--limit 0",
            "--backlog 101TiB",
            "--sweep-p99 0",
            "--workload huge",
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
    fn flags_override_a_workload_and_leave_the_rest_of_it() {
        let heavy = parse("--rate 7 --workload heavy --consumers 2").unwrap();
        assert_eq!(
            (heavy.rate, heavy.consumers, heavy.batch_records, heavy.partitions),
            (Some(7), 2, 50, Some(16))
        );
    }

    #[test]
    fn a_run_that_ends_by_itself_has_no_time_limit_or_warm_up_unless_asked() {
        for line in ["--workload bulk --limit 10GB", "--workload cold --bootstrap a:1 --topic t"] {
            let settings = parse(line).unwrap();
            assert_eq!((settings.duration, settings.warmup), (None, Duration::ZERO));
            assert_eq!(
                parse(&format!("{line} --duration 3")).unwrap().duration,
                Some(Duration::from_secs(3))
            );
        }
    }

    #[test]
    fn a_senseless_combination_is_refused_with_the_flag_to_change() {
        for (line, flag) in [
            ("--workload cold", "--topic"),
            ("--workload cold --bootstrap a:1 --topic t --acks 1", "--acks"),
            ("--producers 0 --consumers 0", "--consumers"),
            ("--workload bulk --fetch-bytes 1k", "--fetch-bytes"),
            ("--backlog 1GB", "--rate"),
            ("--backlog 1GB --rate 1k --consumers 0", "--consumers"),
            ("--backlog 1GB --rate 1k --warmup 1s", "--warmup"),
            ("--sweep-p99 5ms --limit 1GB", "--limit"),
        ] {
            let error = parse(line).unwrap_err().to_string();
            assert!(error.contains(flag), "{line}: {error}");
        }
    }
}
