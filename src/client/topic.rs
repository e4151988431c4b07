//! A topic as a Metadata response describes it.

use std::collections::BTreeMap;

use kafka_protocol::messages::TopicName;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;

use super::Error;
use crate::config::Endpoint;
use crate::protocol::text;
use crate::types::{NodeId, TopicId};

#[derive(Clone, Debug)]
pub struct Topic {
    pub name: TopicName,
    /// All zeroes from a broker older than topic ids.
    pub id: TopicId,
    pub is_internal: bool,
    /// In order, from partition 0.
    pub partitions: Vec<Partition>,
}

#[derive(Clone, Debug, Default)]
pub struct Partition {
    pub leader: Option<Endpoint>,
    pub leader_id: Option<NodeId>,
    pub replicas: Vec<NodeId>,
    pub in_sync: Vec<NodeId>,
}

impl Topic {
    pub(super) fn new(
        name: TopicName,
        found: &MetadataResponseTopic,
        brokers: &BTreeMap<NodeId, Endpoint>,
    ) -> Self {
        let mut partitions = vec![Partition::default(); found.partitions.len()];
        for listed in &found.partitions {
            if let Some(partition) = partitions.get_mut(listed.partition_index as usize) {
                partition.leader = brokers.get(&NodeId(listed.leader_id.0)).cloned();
                partition.replicas = listed.replica_nodes.iter().map(|id| NodeId(id.0)).collect();
                partition.in_sync = listed.isr_nodes.iter().map(|id| NodeId(id.0)).collect();
                partition.leader_id = partition.leader.is_some().then_some(NodeId(listed.leader_id.0));
            }
        }
        Self { name, id: TopicId(found.topic_id), is_internal: found.is_internal, partitions }
    }

    /// Each leader with the partitions it leads. Partitions without a leader are left out.
    pub fn by_leader(&self) -> BTreeMap<&Endpoint, Vec<i32>> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for (index, partition) in (0..).zip(&self.partitions) {
            if let Some(leader) = &partition.leader {
                groups.entry(leader).or_default().push(index);
            }
        }
        groups
    }

    pub fn indexes(&self) -> Vec<i32> {
        (0..self.partitions.len() as i32).collect()
    }

    pub fn replication_factor(&self) -> usize {
        self.partitions.first().map_or(0, |partition| partition.replicas.len())
    }

    pub fn check_partition(&self, partition: i32) -> Result<(), Error> {
        let count = self.partitions.len();
        if (0..count as i32).contains(&partition) {
            return Ok(());
        }
        Err(Error::NoPartition { topic: self.name.to_string(), partition, count })
    }

    pub fn leader(&self, partition: i32) -> Result<&Endpoint, Error> {
        let leader = self.partitions.get(partition as usize).and_then(|found| found.leader.as_ref());
        leader.ok_or_else(|| Error::NoLeader { topic: self.name.to_string(), partition })
    }
}

pub(super) fn topic_name(name: &str) -> TopicName {
    TopicName(text(name))
}
