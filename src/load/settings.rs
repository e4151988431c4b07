//! What the user asked for, and the checks that involve more than one flag.

use std::time::Duration;

use anyhow::{Result, ensure};
use indicatif::HumanBytes;

use super::keys::KEY_BYTES;
use crate::config::Endpoint;
use crate::record::{Codec, HEADER_BYTES};
use crate::security::Access;

pub const RATE_MAX: u64 = 1_000_000_000;
/// The most that one fetch asks for, over all its partitions.
pub const ANSWER_MAX_BYTES: usize = 64 << 20;
const DEFAULT_PARTITIONS: usize = 8;
/// Kafka's `socket.request.max.bytes` is 100 MiB, and consumers expand a batch to at most this.
const REQUEST_MAX_BYTES: usize = 64 << 20;
/// Verification keeps a few numbers for each pair of producer and partition.
const STREAMS_MAX: usize = 2_000_000;
/// The most that a record without key or headers adds to its value.
const RECORD_OVERHEAD_BYTES: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Acks {
    #[value(name = "0")]
    None = 0,
    #[value(name = "1")]
    Leader = 1,
    #[value(alias = "-1")]
    All = -1,
}

#[derive(Clone, Debug)]
pub struct Settings {
    /// The name of the workload that the rest started from.
    pub workload: Option<&'static str>,
    /// Empty means a broker of our own.
    pub bootstrap: Vec<Endpoint>,
    pub access: Access,
    pub topic: Option<String>,
    pub partitions: Option<usize>,
    pub replication_factor: Option<usize>,
    pub producers: usize,
    pub consumers: usize,
    pub record_bytes: usize,
    pub batch_records: usize,
    pub batches_per_request: usize,
    pub in_flight: usize,
    pub acks: Acks,
    pub compression: Codec,
    pub keys: Option<usize>,
    /// For each partition in a fetch.
    pub fetch_bytes: usize,
    /// Records a second, over all producers, or over all consumers if there is no producer.
    pub rate: Option<u64>,
    /// Bytes of values to write before the consumers and the measured time begin.
    pub backlog_bytes: Option<u64>,
    /// Bytes of values after which the producers stop.
    pub limit_bytes: Option<u64>,
    /// Makes the run a sweep, which starts at `rate`.
    pub sweep_p99: Option<Duration>,
    /// `None` for a run that ends only at its limit, or at the end of the topic.
    pub duration: Option<Duration>,
    pub warmup: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            workload: None,
            bootstrap: Vec::new(),
            access: Access::default(),
            topic: None,
            partitions: None,
            replication_factor: None,
            producers: 4,
            consumers: 1,
            record_bytes: 100,
            batch_records: 10,
            batches_per_request: 1,
            in_flight: 5,
            acks: Acks::All,
            compression: Codec::None,
            keys: None,
            fetch_bytes: 1 << 20,
            rate: None,
            backlog_bytes: None,
            limit_bytes: None,
            sweep_p99: None,
            duration: Some(Duration::from_secs(10)),
            warmup: Duration::from_secs(1),
        }
    }
}

impl Settings {
    /// How many partitions a topic gets if we create it.
    pub(super) fn partitions_to_create(&self) -> usize {
        self.partitions.unwrap_or(DEFAULT_PARTITIONS.max(self.batches_per_request).max(self.consumers))
    }

    pub(super) fn request_records(&self) -> u64 {
        (self.batch_records * self.batches_per_request) as u64
    }

    /// One producer's part of the backlog or the limit, in records. The parts are whole requests.
    pub(super) fn quota(&self, producer: usize) -> Option<u64> {
        let bytes = self.backlog_bytes.or(self.limit_bytes)?;
        let requests = bytes.div_ceil(self.request_records() * self.record_bytes as u64);
        Some(
            requests.saturating_sub(producer as u64).div_ceil(self.producers as u64) * self.request_records(),
        )
    }

    /// Below this rate so few requests are sent that rounding to whole ones distorts the measured rate.
    pub(super) fn least_fair_rate(&self) -> u64 {
        let records = 10 * self.request_records() * self.producers as u64;
        self.duration.map_or(0, |duration| (records as f64 / duration.as_secs_f64()).ceil() as u64)
    }

    /// What a fetch asks for over all its partitions.
    pub(super) fn answer_max_bytes(&self) -> usize {
        (16 * self.fetch_bytes).clamp(16 << 20, ANSWER_MAX_BYTES)
    }

    /// An upper bound on a batch before compression.
    pub(super) fn batch_bytes(&self) -> usize {
        let key_bytes = self.keys.map_or(0, |_| KEY_BYTES);
        HEADER_BYTES + self.batch_records * (key_bytes + self.record_bytes + RECORD_OVERHEAD_BYTES)
    }

    /// Checks the run against the memory and descriptors that this process may use.
    pub(super) fn check_resources(&self, memory_bytes: u64, open_files: usize) -> Result<()> {
        let request_bytes = self.batch_bytes().saturating_mul(self.batches_per_request);
        ensure!(
            request_bytes <= REQUEST_MAX_BYTES,
            "a request would hold {}, and the limit is {}: lower --record-size, --batch-size or \
             --batches-per-request",
            HumanBytes(request_bytes as u64),
            HumanBytes(REQUEST_MAX_BYTES as u64),
        );
        // A producer holds a request twice: as batches, and encoded.
        let needed = (self.producers * 2 * request_bytes + self.consumers * self.answer_max_bytes()) as u64;
        ensure!(
            needed <= memory_bytes / 2,
            "the connections would need {} of buffers, more than half of the {} of memory: use fewer \
             --producers or --consumers, or smaller requests",
            HumanBytes(needed),
            HumanBytes(memory_bytes),
        );
        let connections = self.producers + self.consumers;
        ensure!(
            connections + 64 <= open_files,
            "{connections} connections do not fit in the limit of {open_files} open files: use fewer \
             --producers or --consumers, or raise `ulimit -n`"
        );
        Ok(())
    }

    /// Checks the run against the topic's partition count.
    pub(super) fn check_partitions(&self, partitions: usize) -> Result<()> {
        let Self { batches_per_request, consumers, producers, .. } = *self;
        ensure!(
            batches_per_request <= partitions,
            "--batches-per-request {batches_per_request} needs as many partitions, and the topic has {partitions}"
        );
        ensure!(
            consumers <= partitions,
            "--consumers {consumers} needs as many partitions to share out, and the topic has {partitions}"
        );
        ensure!(
            producers * partitions <= STREAMS_MAX,
            "{producers} producers on {partitions} partitions are too many to verify: keep their product \
             under {STREAMS_MAX}"
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_limit_is_shared_out_in_whole_requests() {
        let settings = Settings { limit_bytes: Some(5001), ..Settings::default() };
        assert_eq!([0, 1, 2, 3].map(|producer| settings.quota(producer).unwrap()), [20, 20, 10, 10]);
    }

    #[test]
    fn a_run_that_cannot_fit_is_refused_with_the_flag_to_change() {
        let refusal = |change: fn(&mut Settings)| {
            let mut settings = Settings::default();
            change(&mut settings);
            let checked = settings.check_resources(1 << 30, 1024).and_then(|()| settings.check_partitions(8));
            checked.err().map(|error| error.to_string()).unwrap_or_default()
        };
        assert_eq!(refusal(|_| {}), "");
        assert!(refusal(|settings| settings.record_bytes = 10 << 20).contains("--record-size"));
        assert!(refusal(|settings| settings.consumers = 500).contains("memory"));
        assert!(refusal(|settings| settings.producers = 1000).contains("ulimit -n"));
        assert!(refusal(|settings| settings.batches_per_request = 9).contains("--batches-per-request 9"));
        assert!(refusal(|settings| settings.consumers = 9).contains("--consumers 9"));
    }
}
