//! A cluster's nodes: its brokers, running or not, and the quorum that keeps its metadata.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::future::try_join_all;
use kafka_protocol::ResponseError::{BrokerIdNotRegistered, DuplicateVoter, VoterNotFound};
use kafka_protocol::messages::describe_quorum_request::{PartitionData, TopicData};
use kafka_protocol::messages::{
    AddRaftVoterRequest, ApiKey, DescribeClusterRequest, DescribeQuorumRequest, RemoveRaftVoterRequest,
    UnregisterBrokerRequest, add_raft_voter_request,
};
use uuid::Uuid;

use super::change::{BROKER_LIMIT_MS, Change};
use super::topic::topic_name;
use super::{Cluster, Connection, Error, REQUEST_LIMIT, Refusal};
use crate::config::Endpoint;
use crate::platform::{Network, timeout};
use crate::protocol::METADATA_TOPIC;
use crate::protocol::text;
use crate::types::NodeId;

const GLANCE_LIMIT: Duration = Duration::from_secs(3);

pub struct Brokers {
    pub cluster_id: String,
    pub by_id: BTreeMap<NodeId, Broker>,
}

pub struct Broker {
    pub address: Endpoint,
    pub rack: Option<String>,
    pub state: BrokerState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BrokerState {
    Active,
    /// It runs, and gets no new replicas.
    Cordoned,
    /// The cluster lists it, and it does not answer us.
    Silent,
    /// Stopped, or out of the controller's reach.
    Down,
}

pub struct Quorum {
    pub leader: Option<NodeId>,
    pub voters: BTreeSet<NodeId>,
    /// The data directory's id of each voter and observer.
    directories: BTreeMap<NodeId, Uuid>,
    listeners: BTreeMap<NodeId, Vec<add_raft_voter_request::Listener>>,
}

impl Quorum {
    /// Voters and observers.
    pub fn members(&self) -> impl Iterator<Item = NodeId> {
        self.directories.keys().copied()
    }

    pub fn address(&self, id: NodeId) -> Option<Endpoint> {
        let listener = self.listeners.get(&id)?.first()?;
        Some(Endpoint { host: listener.host.to_string(), port: listener.port })
    }

    fn directory(&self, id: NodeId) -> Uuid {
        self.directories.get(&id).copied().unwrap_or_default()
    }
}

impl<P: Network> Cluster<P> {
    /// Every registered broker, with its state known. One older than Kafka 4.0 lists only those that run.
    pub async fn describe_brokers(&mut self) -> Result<Brokers, Error> {
        self.retry(async |cluster| {
            let mut brokers = cluster.registered_brokers().await?;
            for (&id, broker) in brokers.by_id.iter_mut().filter(|(_, it)| it.state == BrokerState::Active) {
                broker.state = cluster.state_of(id, &broker.address).await?;
            }
            Ok(brokers)
        })
        .await
    }

    /// As [`describe_brokers`](Self::describe_brokers), but one that does not answer soon is `Silent`. Without a
    /// controller, a dead broker stays listed.
    pub async fn glance_at_brokers(&mut self) -> Result<Brokers, Error> {
        let mut brokers = self.retry(async |cluster| cluster.registered_brokers().await).await?;
        let listed = brokers.by_id.iter_mut().filter(|(_, broker)| broker.state == BrokerState::Active);
        let asked = listed.map(async |(&id, broker)| {
            broker.state =
                match timeout::<P, _>(GLANCE_LIMIT, self.fork().state_of(id, &broker.address)).await {
                    Some(Err(error)) if !error.is_passing() => return Err(error),
                    Some(Ok(state)) => state,
                    _ => BrokerState::Silent,
                };
            Ok(())
        });
        try_join_all(asked).await?;
        Ok(brokers)
    }

    async fn registered_brokers(&mut self) -> Result<Brokers, Error> {
        self.list_brokers().await?;
        let address = self.any_broker().await?;
        self.using(&address, async |broker| broker.brokers().await).await
    }

    async fn state_of(&mut self, id: NodeId, address: &Endpoint) -> Result<BrokerState, Error> {
        Ok(if self.is_cordoned(id, address).await? { BrokerState::Cordoned } else { BrokerState::Active })
    }

    /// Only a quorum with a leader answers.
    pub async fn describe_quorum(&mut self) -> Result<Quorum, Error> {
        self.retry(async |cluster| {
            let address = cluster.any_broker().await?;
            cluster.using(&address, async |broker| broker.quorum().await).await
        })
        .await
    }

    pub async fn add_voter(&mut self, quorum: &Quorum, id: NodeId) -> Result<(), Error> {
        let request = AddRaftVoterRequest::default()
            .with_cluster_id(self.id.as_deref().map(text))
            .with_timeout_ms(BROKER_LIMIT_MS)
            .with_voter_id(id.0)
            .with_voter_directory_id(quorum.directory(id))
            .with_listeners(quorum.listeners.get(&id).cloned().unwrap_or_default());
        let (api, subject) = (ApiKey::AddRaftVoter, format!("node {id}"));
        let change = Change { api, action: "give a vote to", subject, repeat: Some(DuplicateVoter) };
        self.change(change, async |controller| {
            let response = controller.call(&request, REQUEST_LIMIT).await?;
            Ok(Some((response.error_code, response.error_message)))
        })
        .await
    }

    pub async fn remove_voter(&mut self, quorum: &Quorum, id: NodeId) -> Result<(), Error> {
        let request = RemoveRaftVoterRequest::default()
            .with_cluster_id(self.id.as_deref().map(text))
            .with_voter_id(id.0)
            .with_voter_directory_id(quorum.directory(id));
        let (api, subject) = (ApiKey::RemoveRaftVoter, format!("node {id}"));
        let change = Change { api, action: "take the vote from", subject, repeat: Some(VoterNotFound) };
        self.change(change, async |controller| {
            let response = controller.call(&request, REQUEST_LIMIT).await?;
            Ok(Some((response.error_code, response.error_message)))
        })
        .await
    }

    pub async fn unregister(&mut self, id: NodeId) -> Result<(), Error> {
        let request = UnregisterBrokerRequest::default().with_broker_id(id.0.into());
        let (api, subject) = (ApiKey::UnregisterBroker, format!("node {id}"));
        let change = Change { api, action: "forget", subject, repeat: Some(BrokerIdNotRegistered) };
        self.change(change, async |controller| {
            let response = controller.call(&request, REQUEST_LIMIT).await?;
            Ok(Some((response.error_code, response.error_message)))
        })
        .await
    }
}

impl<P: Network> Connection<P> {
    async fn brokers(&mut self) -> Result<Brokers, Error> {
        let lists_fenced = self.version::<DescribeClusterRequest>()? >= 2;
        let request = DescribeClusterRequest::default().with_include_fenced_brokers(lists_fenced);
        let response = self.call(&request, REQUEST_LIMIT).await?;
        Refusal::check(response.error_code, response.error_message.as_ref())
            .map_err(|refusal| refusal.about(self.address(), "describe", "the cluster".into()))?;
        let by_id = response.brokers.iter().map(|found| {
            let broker = Broker {
                address: Endpoint { host: found.host.to_string(), port: found.port.try_into().unwrap_or(0) },
                rack: found.rack.as_ref().map(ToString::to_string),
                state: if found.is_fenced { BrokerState::Down } else { BrokerState::Active },
            };
            (NodeId(found.broker_id.0), broker)
        });
        Ok(Brokers { cluster_id: response.cluster_id.to_string(), by_id: by_id.collect() })
    }

    async fn quorum(&mut self) -> Result<Quorum, Error> {
        let log = TopicData::default().with_topic_name(topic_name(METADATA_TOPIC));
        let log = log.with_partitions(vec![PartitionData::default()]);
        let response =
            self.call(&DescribeQuorumRequest::default().with_topics(vec![log]), REQUEST_LIMIT).await?;
        let refused = |refusal: Refusal| refusal.about(self.address(), "describe", "the quorum".into());
        Refusal::check(response.error_code, response.error_message.as_ref()).map_err(refused)?;
        let log = response.topics.first().and_then(|topic| topic.partitions.first());
        let log = log.ok_or_else(|| Error::omission(self.address(), ApiKey::DescribeQuorum))?;
        Refusal::check(log.error_code, log.error_message.as_ref()).map_err(refused)?;
        let listeners = response.nodes.iter().map(|node| {
            let listeners = node.listeners.iter().map(|found| {
                let listener = add_raft_voter_request::Listener::default().with_name(found.name.clone());
                listener.with_host(found.host.clone()).with_port(found.port)
            });
            (NodeId(node.node_id.0), listeners.collect())
        });
        // A voter comes last, so that it wins over an observer under the same id.
        let members = log.observers.iter().chain(&log.current_voters);
        Ok(Quorum {
            leader: (log.leader_id.0 >= 0).then_some(NodeId(log.leader_id.0)),
            voters: log.current_voters.iter().map(|voter| NodeId(voter.replica_id.0)).collect(),
            directories: members.map(|it| (NodeId(it.replica_id.0), it.replica_directory_id)).collect(),
            listeners: listeners.collect(),
        })
    }
}
