//! A topic as a Metadata response describes it.

use std::collections::BTreeMap;

use kafka_protocol::messages::TopicName;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;

use super::Error;
use crate::config::Endpoint;
use crate::types::{NodeId, TopicId};

#[derive(Clone, Debug)]
pub struct Topic {
    pub name: TopicName,
    /// All zeroes from a broker older than topic ids.
    pub id: TopicId,
    /// In order, from partition 0.
    pub partitions: Vec<Partition>,
}

#[derive(Clone, Debug, Default)]
pub struct Partition {
    pub leader: Option<Endpoint>,
    pub replicas: Vec<NodeId>,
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
            }
        }
        Self { name, id: TopicId(found.topic_id), partitions }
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

    pub fn leader(&self, partition: i32) -> Result<&Endpoint, Error> {
        let leader = self.partitions.get(partition as usize).and_then(|found| found.leader.as_ref());
        leader.ok_or_else(|| Error::NoLeader { topic: self.name.to_string(), partition })
    }
}
