//! What a cluster looks like at one moment, which is where every subcommand starts.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow};

use super::plan::{Layout, Placed};
use crate::cli::output::listed;
use crate::cli::remote::Cluster;
use crate::client::{Broker, BrokerState, Brokers, Move, Partition, PartitionName, Topic};
use crate::types::NodeId;

pub struct Survey {
    pub cluster_id: String,
    pub brokers: BTreeMap<NodeId, Broker>,
    pub topics: Vec<Topic>,
}

impl Survey {
    pub async fn take(cluster: &mut Cluster) -> Result<Self> {
        let brokers = cluster.describe_brokers().await?;
        Self::with(brokers, cluster).await
    }

    pub async fn with(brokers: Brokers, cluster: &mut Cluster) -> Result<Self> {
        Ok(Self { cluster_id: brokers.cluster_id, brokers: brokers.by_id, topics: cluster.topics().await? })
    }

    pub fn broker(&self, id: NodeId) -> Result<&Broker> {
        let unknown = || anyhow!("there is no broker {id}; the brokers are {}", listed(self.brokers.keys()));
        self.brokers.get(&id).ok_or_else(unknown)
    }

    /// In order of name.
    pub fn partitions(&self) -> impl Iterator<Item = (PartitionName, &Partition)> {
        self.topics.iter().flat_map(partitions_of)
    }

    pub fn count(&self, chosen: impl Fn(&Partition) -> bool) -> usize {
        self.topics.iter().flat_map(|topic| &topic.partitions).filter(|partition| chosen(partition)).count()
    }

    /// Where the replicas will be once the moves that are `under_way` are done.
    pub fn layout(&self, under_way: &[Move]) -> Layout {
        let targets: BTreeMap<_, _> = under_way.iter().map(|found| (&found.name, &found.to)).collect();
        let partitions = self.topics.iter().flat_map(|topic| {
            partitions_of(topic).map(|(name, partition)| {
                let replicas = targets.get(&name).copied().unwrap_or(&partition.replicas).clone();
                Placed { name, is_internal: topic.is_internal, replicas }
            })
        });
        let open = self.brokers.iter().filter(|(_, broker)| broker.state == BrokerState::Active);
        Layout {
            open: open.map(|(id, _)| *id).collect(),
            racks: self.brokers.iter().filter_map(|(id, broker)| Some((*id, broker.rack.clone()?))).collect(),
            partitions: partitions.filter(|placed| !placed.replicas.is_empty()).collect(),
        }
    }
}

fn partitions_of(topic: &Topic) -> impl Iterator<Item = (PartitionName, &Partition)> {
    (0..).zip(&topic.partitions).map(|(index, partition)| (PartitionName::new(&topic.name, index), partition))
}
