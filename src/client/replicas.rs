//! Moving replicas between brokers, and leadership between replicas.

use std::collections::BTreeMap;
use std::fmt;

use kafka_protocol::ResponseError::{
    ElectionNotNeeded, PreferredLeaderNotAvailable, UnknownTopicOrPartition,
};
use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use kafka_protocol::messages::describe_log_dirs_request::DescribableLogDirTopic;
use kafka_protocol::messages::{
    AlterPartitionReassignmentsRequest, BrokerId, DescribeLogDirsRequest, ElectLeadersRequest,
    ListPartitionReassignmentsRequest, TopicName,
};

use super::change::BROKER_LIMIT_MS;
use super::topic::topic_name;
use super::{Cluster, Error, Refusal};
use crate::platform::Network;
use crate::types::NodeId;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
pub struct PartitionName {
    pub topic: String,
    pub partition: i32,
}

impl PartitionName {
    pub fn new(topic: &TopicName, partition: i32) -> Self {
        Self { topic: topic.to_string(), partition }
    }
}

impl fmt::Display for PartitionName {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}-{}", self.topic, self.partition)
    }
}

/// A change of a partition's replicas. The first of `to` is its preferred leader.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
pub struct Move {
    #[serde(flatten)]
    pub name: PartitionName,
    pub from: Vec<NodeId>,
    pub to: Vec<NodeId>,
}

impl Move {
    /// The brokers that must copy the partition.
    pub fn added(&self) -> impl Iterator<Item = NodeId> {
        self.to.iter().copied().filter(|node| !self.from.contains(node))
    }
}

impl<P: Network> Cluster<P> {
    /// The moves that are under way, in order of name.
    pub async fn moves(&mut self) -> Result<Vec<Move>, Error> {
        let request =
            ListPartitionReassignmentsRequest::default().with_timeout_ms(BROKER_LIMIT_MS).with_topics(None);
        let ask = async |cluster: &mut Self| {
            let address = cluster.controller().await?;
            let response = cluster.call(&address, &request).await?;
            Refusal::check(response.error_code, response.error_message.as_ref())
                .map_err(|refusal| refusal.about(&address, "list", "the moves under way".into()))?;
            Ok(response.topics)
        };
        let mut moves = Vec::new();
        for topic in self.retry(ask).await? {
            for found in &topic.partitions {
                let without = |left_out: &[BrokerId]| {
                    found.replicas.iter().filter(|id| !left_out.contains(id)).map(|id| NodeId(id.0)).collect()
                };
                let name = PartitionName::new(&topic.name, found.partition_index);
                moves.push(Move {
                    name,
                    from: without(&found.adding_replicas),
                    to: without(&found.removing_replicas),
                });
            }
        }
        moves.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(moves)
    }

    /// Asking again for the same replicas changes nothing. A topic that has been deleted is passed over.
    pub async fn start_moves(&mut self, moves: &[Move]) -> Result<(), Error> {
        let topics = moves.chunk_by(|a, b| a.name.topic == b.name.topic).map(|moves| {
            let partitions = moves.iter().map(|Move { name, to, .. }| {
                let replicas = to.iter().map(|id| BrokerId(id.0)).collect();
                ReassignablePartition::default()
                    .with_partition_index(name.partition)
                    .with_replicas(Some(replicas))
            });
            ReassignableTopic::default()
                .with_name(topic_name(&moves[0].name.topic))
                .with_partitions(partitions.collect())
        });
        let request = AlterPartitionReassignmentsRequest::default()
            .with_timeout_ms(BROKER_LIMIT_MS)
            .with_topics(topics.collect());
        self.retry(async |cluster| {
            let address = cluster.controller().await?;
            let response = cluster.call(&address, &request).await?;
            Refusal::check(response.error_code, response.error_message.as_ref())
                .map_err(|refusal| refusal.about(&address, "move", "replicas".into()))?;
            for topic in &response.responses {
                for answer in
                    topic.partitions.iter().filter(|it| it.error_code != UnknownTopicOrPartition.code())
                {
                    let name = PartitionName::new(&topic.name, answer.partition_index);
                    Refusal::check(answer.error_code, answer.error_message.as_ref())
                        .map_err(|refusal| refusal.about(&address, "move", format!("partition {name}")))?;
                }
            }
            Ok(())
        })
        .await
    }

    /// Hands every partition to its first replica, and returns those whose first replica is not in sync.
    pub async fn elect_preferred_leaders(&mut self) -> Result<Vec<PartitionName>, Error> {
        let request =
            ElectLeadersRequest::default().with_timeout_ms(BROKER_LIMIT_MS).with_topic_partitions(None);
        self.retry(async |cluster| {
            let address = cluster.controller().await?;
            let response = cluster.call(&address, &request).await?;
            let refused = |refusal: Refusal| refusal.about(&address, "elect", "preferred leaders".into());
            Refusal::check(response.error_code, None).map_err(refused)?;
            let mut waiting = Vec::new();
            for topic in &response.replica_election_results {
                for answer in &topic.partition_result {
                    let Err(refusal) = Refusal::check(answer.error_code, answer.error_message.as_ref())
                    else {
                        continue;
                    };
                    match refusal.code {
                        ElectionNotNeeded | UnknownTopicOrPartition => {}
                        PreferredLeaderNotAvailable => {
                            waiting.push(PartitionName::new(&topic.topic, answer.partition_id))
                        }
                        _ => return Err(refused(refusal)),
                    }
                }
            }
            Ok(waiting)
        })
        .await
    }

    /// The bytes that one broker holds of each of `names`, in one attempt. Those of a topic must be adjacent.
    pub async fn replica_sizes(
        &mut self,
        broker: NodeId,
        names: &[&PartitionName],
    ) -> Result<BTreeMap<PartitionName, u64>, Error> {
        let topics = names.chunk_by(|a, b| a.topic == b.topic).map(|names| {
            let topic = DescribableLogDirTopic::default().with_topic(topic_name(&names[0].topic));
            topic.with_partitions(names.iter().map(|name| name.partition).collect())
        });
        let request = DescribeLogDirsRequest::default().with_topics(Some(topics.collect()));
        let address = self.brokers().get(&broker).cloned().ok_or(Error::NotRunning(broker))?;
        let mut sizes = BTreeMap::new();
        for topic in self.call(&address, &request).await?.results.iter().flat_map(|dir| &dir.topics) {
            for found in &topic.partitions {
                let name = PartitionName::new(&topic.name, found.partition_index);
                sizes.insert(name, found.partition_size.try_into().unwrap_or(0));
            }
        }
        Ok(sizes)
    }
}
