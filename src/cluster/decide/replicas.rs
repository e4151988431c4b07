//! Checks that there is room for new partitions and that chosen replicas will do, and makes first states.

use kafka_protocol::ResponseError::*;

use super::{Draft, Refusal, refuse, repeated};
use crate::cluster::image::PartitionState;
use crate::config::{Overrides, PARTITIONS_PER_REQUEST_MAX};
use crate::types::NodeId;

/// The disk space that an empty partition's folder and files take.
const PARTITION_DISK_BYTES: u64 = 16 << 10;

/// The states of new partitions with these replicas, if both the cluster and the disk have room.
pub fn first_states(
    draft: &mut Draft<'_>,
    overrides: &Overrides,
    replicas: Vec<Vec<NodeId>>,
) -> Result<Vec<PartitionState>, Refusal> {
    let most = draft.config.max_partitions;
    if draft.image().partition_count() + replicas.len() > most {
        let message = format!("The cluster may hold {most} partitions (weirlog.max.partitions).");
        return refuse(PolicyViolation, message);
    }
    let needed_bytes = replicas.len() as u64 * PARTITION_DISK_BYTES;
    if draft.free_bytes.saturating_sub(draft.config.disk_reserve_bytes) < needed_bytes {
        return refuse(KafkaStorageError, "The broker's disk is nearly full (weirlog.disk.reserve.bytes).");
    }
    draft.free_bytes -= needed_bytes;
    let policy = draft.policy(overrides);
    let first_state = |replicas: Vec<NodeId>| {
        let isr: Vec<_> = replicas.iter().copied().filter(|node| draft.image().is_active(*node)).collect();
        let min_isr = policy.min_isr(replicas.len());
        PartitionState { leader: Some(isr[0]), isr, replicas, min_isr, ..PartitionState::default() }
    };
    Ok(replicas.into_iter().map(first_state).collect())
}

/// Comes before anything is allocated for that many partitions.
pub fn check_request_size(partitions: usize) -> Result<(), Refusal> {
    if partitions > PARTITIONS_PER_REQUEST_MAX {
        let message = format!("One request may create at most {PARTITIONS_PER_REQUEST_MAX} partitions.");
        return refuse(PolicyViolation, message);
    }
    Ok(())
}

/// Checks the replicas that a client chose for a new partition.
pub fn check_assignment(
    draft: &Draft<'_>,
    index: usize,
    replicas: &[NodeId],
    factor: usize,
) -> Result<(), Refusal> {
    check_brokers(draft, index, replicas, &[])?;
    if replicas.len() != factor {
        return invalid(index, "every partition needs the same number of replicas");
    }
    if !replicas.iter().any(|node| draft.image().is_active(*node)) {
        return invalid(index, "all its brokers are fenced or stopped");
    }
    Ok(())
}

/// Checks the brokers that a client chose for a partition that has the `present` ones.
pub fn check_brokers(
    draft: &Draft<'_>,
    index: usize,
    replicas: &[NodeId],
    present: &[NodeId],
) -> Result<(), Refusal> {
    if replicas.is_empty() {
        return invalid(index, "it names no broker");
    }
    if let Some(node) = repeated(replicas).first() {
        return invalid(index, &format!("it names broker {node} twice"));
    }
    for &node in replicas.iter().filter(|node| !present.contains(node)) {
        if !draft.image().brokers.contains_key(&node) {
            return invalid(index, &format!("broker {node} is not registered"));
        }
        if draft.is_cordoned(node) {
            return invalid(index, &format!("broker {node} is cordoned (cordoned.log.dirs)"));
        }
    }
    Ok(())
}

fn invalid(index: usize, problem: &str) -> Result<(), Refusal> {
    refuse(InvalidReplicaAssignment, format!("The assignment of partition {index} is invalid: {problem}."))
}
