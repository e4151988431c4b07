//! Which names a topic may have, and what holds for the internal ones.

use kafka_protocol::ResponseError::*;

use super::{Draft, Refusal, refuse};
use crate::cluster::image::Image;
use crate::config::Overrides;
use crate::types::PartitionId;

/// Kafka's words, which its tools print.
pub const UNKNOWN_TOPIC: &str = "This server does not host this topic-partition.";
pub const OFFSETS_TOPIC: &str = "__consumer_offsets";
pub const TRANSACTIONS_TOPIC: &str = "__transaction_state";
pub const INTERNAL_TOPICS: [&str; 2] = [OFFSETS_TOPIC, TRANSACTIONS_TOPIC];
/// With `-99999`, a longer name would not fit a folder's 255 bytes.
const NAME_MAX_BYTES: usize = 249;
pub const TOPIC_PARTITIONS_MAX: i32 = 100_000;

pub fn is_internal(name: &str) -> bool {
    INTERNAL_TOPICS.contains(&name)
}

/// How many replicas an internal topic should have in the cluster as it is.
pub(super) fn internal_width(draft: &Draft<'_>, name: &str) -> usize {
    let image = draft.image();
    let able = image.brokers.keys().filter(|node| image.is_active(**node) && !draft.is_cordoned(**node));
    let wanted = match name {
        OFFSETS_TOPIC => draft.config.groups.topic_replication_factor,
        _ => draft.config.transactions.topic_replication_factor,
    };
    able.count().min(wanted as usize)
}

/// An internal topic is always compacted, and never expires: its records are the broker's own state.
pub(super) fn keep_compacted(name: &str, configs: &mut Overrides) -> Result<(), Refusal> {
    if is_internal(name)
        && configs.entry("cleanup.policy".into()).or_insert_with(|| "compact".into()).trim() != "compact"
    {
        return refuse(InvalidConfig, format!("The cleanup.policy of {name} must be compact."));
    }
    Ok(())
}

/// A name that passes is safe in a path and in a log line.
pub fn check_topic_name(name: &str) -> Result<(), Refusal> {
    let problem = if name.is_empty() || name == "." || name == ".." {
        "it cannot be empty, '.' or '..'"
    } else if name.len() > NAME_MAX_BYTES {
        "it is longer than 249 characters"
    } else if !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte)) {
        "it may hold only ASCII letters, digits, '.', '_' and '-'"
    } else {
        return Ok(());
    };
    refuse(InvalidTopicException, format!("Topic name is invalid: {problem}"))
}

pub(super) fn find_partition(image: &Image, name: &str, index: i32) -> Result<PartitionId, Refusal> {
    let Some(topic) = image.topic_named(name) else {
        return refuse(UnknownTopicOrPartition, "The topic does not exist.");
    };
    let id = PartitionId { topic: topic.id, index };
    match image.partition(id) {
        Some(_) => Ok(id),
        None => refuse(UnknownTopicOrPartition, format!("The topic has no partition {index}.")),
    }
}
