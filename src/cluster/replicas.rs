//! Decides where new partitions go, and whether there is room for them.

use kafka_protocol::ResponseError::*;

use super::draft::{Draft, Refusal, refuse, repeated};
use super::image::{Image, PartitionState};
use crate::config::{BrokerConfig, PARTITIONS_PER_REQUEST_MAX};
use crate::types::NodeId;

/// The disk space that an empty partition's folder and files take.
const PARTITION_DISK_BYTES: u64 = 16 << 10;

/// How many more partitions the disk can take.
#[derive(Clone, Copy)]
pub struct Room(usize);

impl Room {
    pub fn new(config: &BrokerConfig, free_bytes: u64) -> Self {
        Self((free_bytes.saturating_sub(config.disk_reserve_bytes) / PARTITION_DISK_BYTES) as usize)
    }

    /// The first states of partitions with these replicas, if both the cluster and the disk have room.
    pub fn take(
        &mut self,
        draft: &Draft<'_>,
        replicas: Vec<Vec<NodeId>>,
    ) -> Result<Vec<PartitionState>, Refusal> {
        let most = draft.config.max_partitions;
        if draft.image().partition_count() + replicas.len() > most {
            let message = format!("The cluster may hold {most} partitions (weirlog.max.partitions).");
            return refuse(PolicyViolation, message);
        }
        let Some(left) = self.0.checked_sub(replicas.len()) else {
            return refuse(
                KafkaStorageError,
                "The broker's disk is nearly full (weirlog.disk.reserve.bytes).",
            );
        };
        self.0 = left;
        Ok(replicas.into_iter().map(first_state).collect())
    }
}

fn first_state(replicas: Vec<NodeId>) -> PartitionState {
    PartitionState { leader: Some(replicas[0]), isr: replicas.clone(), replicas, ..PartitionState::default() }
}

/// Comes before anything is allocated for that many partitions.
pub fn check_request_size(partitions: usize) -> Result<(), Refusal> {
    if partitions > PARTITIONS_PER_REQUEST_MAX {
        let message = format!("One request may create at most {PARTITIONS_PER_REQUEST_MAX} partitions.");
        return refuse(PolicyViolation, message);
    }
    Ok(())
}

/// Deals replicas round the brokers, going on from where the cluster's other partitions end.
pub fn place(image: &Image, partitions: usize, factor: usize) -> Result<Vec<Vec<NodeId>>, Refusal> {
    let brokers: Vec<NodeId> = image.brokers.keys().copied().collect();
    if factor > brokers.len() {
        let message =
            format!("Replication factor {factor} is more than the number of brokers, {}.", brokers.len());
        return refuse(InvalidReplicationFactor, message);
    }
    let replicas = |first: usize| (first..first + factor).map(|turn| brokers[turn % brokers.len()]).collect();
    Ok((image.partition_count()..).take(partitions).map(replicas).collect())
}

/// Checks the replicas that a client chose for a partition.
pub fn check_assignment(
    image: &Image,
    index: usize,
    replicas: &[NodeId],
    factor: usize,
) -> Result<(), Refusal> {
    let problem = if !repeated(replicas).is_empty() {
        "it names a broker twice"
    } else if replicas.is_empty() || replicas.len() != factor {
        "every partition needs the same number of replicas, at least one"
    } else if !replicas.iter().all(|id| image.brokers.contains_key(id)) {
        "it names a broker that is not registered"
    } else {
        return Ok(());
    };
    refuse(InvalidReplicaAssignment, format!("The assignment of partition {index} is invalid: {problem}."))
}
