//! Decides whether and how a topic is created. Refusals carry Kafka's codes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::ResponseError::*;

use super::image::{Image, PartitionState, Topic};
use crate::config::{BrokerConfig, PARTITIONS_PER_REQUEST_MAX, check_topic_setting};
use crate::types::{NodeId, TopicId};

/// The disk space that an empty partition's folder and files take.
const PARTITION_DISK_BYTES: u64 = 16 << 10;
/// With `-99999`, a longer name would not fit a folder's 255 bytes.
const NAME_MAX_BYTES: usize = 249;

#[derive(Clone, Debug, Default)]
pub struct NewTopic {
    pub name: String,
    /// `None` takes the broker's default.
    pub partitions: Option<i32>,
    pub replication_factor: Option<i16>,
    /// Each partition's index and replicas, if the client places them itself.
    pub assignments: Vec<(i32, Vec<NodeId>)>,
    pub configs: Vec<(String, Option<String>)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub error: ResponseError,
    pub message: String,
}

fn refuse<T>(error: ResponseError, message: impl Into<String>) -> Result<T, Refusal> {
    Err(Refusal { error, message: message.into() })
}

pub fn is_internal(name: &str) -> bool {
    matches!(name, "__consumer_offsets" | "__transaction_state")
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

/// One outcome for each wanted topic, in order.
pub fn create_topics(
    image: &Image,
    config: &BrokerConfig,
    free_bytes: u64,
    wanted: &[NewTopic],
    mut new_id: impl FnMut() -> TopicId,
) -> Vec<Result<Arc<Topic>, Refusal>> {
    let count = |topic: &NewTopic| match topic.assignments.len() {
        0 => topic.partitions.unwrap_or(config.num_partitions).max(0) as usize,
        assigned => assigned,
    };
    if wanted.iter().map(count).sum::<usize>() > PARTITIONS_PER_REQUEST_MAX {
        let message = format!("One request may create at most {PARTITIONS_PER_REQUEST_MAX} partitions.");
        return vec![refuse(PolicyViolation, message); wanted.len()];
    }
    let mut seen = BTreeSet::new();
    let repeated: BTreeSet<_> =
        wanted.iter().map(|topic| &topic.name).filter(|name| !seen.insert(*name)).collect();
    // Each topic is judged beside those before it.
    let mut image = image.clone();
    let mut disk_room =
        (free_bytes.saturating_sub(config.disk_reserve_bytes) / PARTITION_DISK_BYTES) as usize;
    let create = |topic: &NewTopic| {
        if repeated.contains(&topic.name) {
            return refuse(InvalidRequest, "Duplicate topic name.");
        }
        check_name_is_free(&image, &topic.name)?;
        let configs = checked_configs(&topic.configs)?;
        let replicas = match topic.assignments.is_empty() {
            true => place(&image, config, topic)?,
            false => checked_assignments(&image, topic)?,
        };
        if image.partition_count() + replicas.len() > config.max_partitions {
            let message = format!(
                "The cluster may hold {} partitions (weirlog.max.partitions).",
                config.max_partitions
            );
            return refuse(PolicyViolation, message);
        }
        let Some(room_left) = disk_room.checked_sub(replicas.len()) else {
            return refuse(
                KafkaStorageError,
                "The broker's disk is nearly full (weirlog.disk.reserve.bytes).",
            );
        };
        disk_room = room_left;
        let partitions = replicas.into_iter().map(first_state).collect();
        let created = Arc::new(Topic { id: new_id(), name: topic.name.as_str().into(), configs, partitions });
        image.add_topic(created.clone());
        Ok(created)
    };
    wanted.iter().map(create).collect()
}

fn first_state(replicas: Vec<NodeId>) -> PartitionState {
    PartitionState { leader: Some(replicas[0]), isr: replicas.clone(), replicas, ..PartitionState::default() }
}

fn check_name_is_free(image: &Image, name: &str) -> Result<(), Refusal> {
    check_topic_name(name)?;
    match image.topic_like(name) {
        _ if name == "__cluster_metadata" => {
            refuse(InvalidRequest, format!("Creation of internal topic {name} is prohibited."))
        }
        Some(topic) if *topic.name == *name => {
            refuse(TopicAlreadyExists, format!("Topic '{name}' already exists."))
        }
        Some(topic) => refuse(
            InvalidTopicException,
            format!("Topic '{name}' collides with existing topic: {}", topic.name),
        ),
        None => Ok(()),
    }
}

fn checked_configs(configs: &[(String, Option<String>)]) -> Result<BTreeMap<String, String>, Refusal> {
    let check = |(name, value): &(String, Option<String>)| {
        let Some(value) = value else {
            return refuse(InvalidConfig, "Null value not supported for topic configs.");
        };
        check_topic_setting(name, value).or_else(|message| refuse(InvalidConfig, message))?;
        Ok((name.clone(), value.clone()))
    };
    configs.iter().map(check).collect()
}

/// Deals replicas round the brokers, going on from where the cluster's other partitions end.
fn place(image: &Image, config: &BrokerConfig, topic: &NewTopic) -> Result<Vec<Vec<NodeId>>, Refusal> {
    let brokers: Vec<NodeId> = image.brokers.keys().copied().collect();
    let factor = topic.replication_factor.unwrap_or(config.default_replication_factor);
    let partitions = topic.partitions.unwrap_or(config.num_partitions);
    if factor < 1 {
        return refuse(
            InvalidReplicationFactor,
            "Replication factor must be larger than 0, or -1 to use the default value.",
        );
    }
    if partitions < 1 {
        return refuse(InvalidPartitions, "Number of partitions was set to an invalid non-positive value.");
    }
    if factor as usize > brokers.len() {
        let message =
            format!("Replication factor {factor} is more than the number of brokers, {}.", brokers.len());
        return refuse(InvalidReplicationFactor, message);
    }
    let replicas =
        |first: usize| (first..first + factor as usize).map(|turn| brokers[turn % brokers.len()]).collect();
    Ok((image.partition_count()..).take(partitions as usize).map(replicas).collect())
}

fn checked_assignments(image: &Image, topic: &NewTopic) -> Result<Vec<Vec<NodeId>>, Refusal> {
    if topic.partitions.is_some() || topic.replication_factor.is_some() {
        return refuse(
            InvalidRequest,
            "With a replica assignment, partitions and replication factor must be -1.",
        );
    }
    let mut assignments = topic.assignments.clone();
    assignments.sort();
    for (expected, (index, replicas)) in (0..).zip(&assignments) {
        let problem = if *index != expected {
            "partitions must be numbered from 0, each once"
        } else if replicas.is_empty() || replicas.len() != assignments[0].1.len() {
            "every partition needs the same number of replicas, at least one"
        } else if replicas.iter().collect::<BTreeSet<_>>().len() != replicas.len() {
            "it names a broker twice"
        } else if !replicas.iter().all(|id| image.brokers.contains_key(id)) {
            "it names a broker that is not registered"
        } else {
            continue;
        };
        return refuse(
            InvalidReplicaAssignment,
            format!("The assignment of partition {index} is invalid: {problem}."),
        );
    }
    Ok(assignments.into_iter().map(|(_, replicas)| replicas).collect())
}
