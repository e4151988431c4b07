//! A run's settings as they applied, under the names of their flags.

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use super::Settings;
use crate::client::Topic;

#[derive(Serialize, Deserialize)]
pub struct Conditions {
    pub workload: Option<String>,
    pub bootstrap: Vec<String>,
    pub topic: String,
    pub partitions: usize,
    pub replication_factor: usize,
    pub producers: usize,
    pub consumers: usize,
    /// `None` without producers.
    #[serde(flatten)]
    pub requests: Option<Requests>,
    pub fetch_bytes: Option<usize>,
    pub rate: Option<u64>,
    pub backlog_bytes: Option<u64>,
    pub limit_bytes: Option<u64>,
    pub duration_seconds: Option<f64>,
    pub warmup_seconds: f64,
}

#[derive(Serialize, Deserialize)]
pub struct Requests {
    pub record_size: usize,
    pub keys: Option<usize>,
    pub batch_size: usize,
    pub batches_per_request: usize,
    pub in_flight: usize,
    pub acks: String,
    pub compression: String,
}

impl Conditions {
    pub(super) fn new(settings: &Settings, topic: &Topic) -> Self {
        let requests = Requests {
            record_size: settings.record_bytes,
            keys: settings.keys,
            batch_size: settings.batch_records,
            batches_per_request: settings.batches_per_request,
            in_flight: settings.in_flight,
            acks: flag_value(&settings.acks),
            compression: flag_value(&settings.compression),
        };
        Self {
            workload: settings.workload.map(str::to_owned),
            bootstrap: settings.bootstrap.iter().map(ToString::to_string).collect(),
            topic: topic.name.to_string(),
            partitions: topic.partitions.len(),
            replication_factor: topic.replication_factor(),
            producers: settings.producers,
            consumers: settings.consumers,
            requests: (settings.producers > 0).then_some(requests),
            fetch_bytes: (settings.consumers > 0).then_some(settings.fetch_bytes),
            rate: settings.rate,
            backlog_bytes: settings.backlog_bytes,
            limit_bytes: settings.limit_bytes,
            duration_seconds: settings.duration.map(|duration| duration.as_secs_f64()),
            warmup_seconds: settings.warmup.as_secs_f64(),
        }
    }
}

fn flag_value(value: &impl ValueEnum) -> String {
    value.to_possible_value().expect("no value is hidden").get_name().to_owned()
}
