//! A cluster reached through any of its brokers: where topics are, where their logs begin and end, and
//! creating and deleting them.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{
    CreateTopicsRequest, DeleteTopicsRequest, ListOffsetsRequest, MetadataRequest, MetadataResponse,
    TopicName,
};

use super::{Connection, Error, REQUEST_LIMIT, Refusal, Topic};
use crate::config::Endpoint;
use crate::platform::Network;
use crate::protocol::text;
use crate::types::{NodeId, Offset};

/// The head start that each bootstrap address has on the next.
const STAGGER: Duration = Duration::from_millis(50);
const RETRY_PAUSE: Duration = Duration::from_millis(50);
/// How long a broker may work on a request. Under our own limit, so that its answer arrives first.
const BROKER_LIMIT_MS: i32 = REQUEST_LIMIT.as_millis() as i32 - 5000;

/// Reads one address of a bootstrap list. Without a host it means this machine.
pub fn parse_address(text: &str) -> Result<Endpoint, String> {
    let mut address: Endpoint = text.trim().trim_start_matches("PLAINTEXT://").parse()?;
    if address.port == 0 {
        return Err("the port must be a number from 1 to 65535".to_owned());
    }
    if address.host.is_empty() {
        address.host = "127.0.0.1".to_owned();
    }
    Ok(address)
}

/// An end of a partition's log. The values are the timestamps that ListOffsets takes for them.
#[derive(Clone, Copy, Debug)]
pub enum Edge {
    Earliest = -2,
    Latest = -1,
}

pub struct Cluster<P: Network> {
    connection: Connection<P>,
    brokers: BTreeMap<NodeId, Endpoint>,
}

impl<P: Network> Cluster<P> {
    /// Connects to whichever address answers first.
    pub async fn connect(bootstrap: &[Endpoint]) -> Result<Self, Error> {
        let attempts = (0..).zip(bootstrap).map(async |(turn, address)| {
            P::sleep(STAGGER * turn).await;
            Connection::open(address).await
        });
        let mut attempts: FuturesUnordered<_> = attempts.collect();
        let mut errors = Vec::new();
        while let Some(attempt) = attempts.next().await {
            match attempt {
                Ok(connection) => return Ok(Self { connection, brokers: BTreeMap::new() }),
                Err(error) => errors.push(error),
            }
        }
        Err(if errors.len() == 1 { errors.remove(0) } else { Error::NoBroker(errors) })
    }

    /// The brokers that the latest metadata listed.
    pub fn brokers(&self) -> &BTreeMap<NodeId, Endpoint> {
        &self.brokers
    }

    /// Describes a topic as it is now. Asking never creates it.
    pub async fn topic(&mut self, name: &str) -> Result<Topic, Error> {
        let wanted = MetadataRequestTopic::default().with_name(Some(topic_name(name)));
        let response = self.metadata(vec![wanted]).await?;
        let missing = || Error::NoTopic(name.to_owned());
        let found = response.topics.first().ok_or_else(missing)?;
        match Refusal::check(found.error_code, None) {
            Ok(()) if found.partitions.is_empty() => Err(missing()),
            Ok(()) => Ok(Topic::new(topic_name(name), found, &self.brokers)),
            Err(refusal) if refusal.code == ResponseError::UnknownTopicOrPartition => Err(missing()),
            Err(refusal) => Err(refusal.by(self.connection.address(), "describe", name)),
        }
    }

    /// Waits until every partition has a leader that answers for it. Returns the topic and where each log ends.
    ///
    /// Metadata names a new leader before that broker has opened the log, so only asking it settles this.
    pub async fn wait_for_leaders(&mut self, name: &str) -> Result<(Topic, Vec<Offset>), Error> {
        let deadline = P::now() + REQUEST_LIMIT;
        loop {
            match self.topic_and_ends(name).await {
                Err(error) if error.is_passing() && P::now() < deadline => P::sleep(RETRY_PAUSE).await,
                outcome => return outcome,
            }
        }
    }

    async fn topic_and_ends(&mut self, name: &str) -> Result<(Topic, Vec<Offset>), Error> {
        let topic = self.topic(name).await?;
        let mut ends = vec![None; topic.partitions.len()];
        for (leader, partitions) in topic.by_leader() {
            let offsets =
                Connection::<P>::open(leader).await?.offsets(&topic, &partitions, Edge::Latest).await?;
            for (partition, offset) in partitions.into_iter().zip(offsets) {
                ends[partition as usize] = Some(offset);
            }
        }
        let leaderless = |partition| Error::NoLeader { topic: name.to_owned(), partition };
        let ends = (0..).zip(ends).map(|(partition, end)| end.ok_or_else(|| leaderless(partition)));
        Ok((topic, ends.collect::<Result<_, _>>()?))
    }

    pub async fn create_topic(&mut self, name: &str, partitions: i32, replicas: i16) -> Result<(), Error> {
        let topic = CreatableTopic::default()
            .with_name(topic_name(name))
            .with_num_partitions(partitions)
            .with_replication_factor(replicas);
        let request =
            CreateTopicsRequest::default().with_topics(vec![topic]).with_timeout_ms(BROKER_LIMIT_MS);
        let mut controller = self.controller().await?;
        let results = controller.call(&request, REQUEST_LIMIT).await?.topics;
        let outcome = results
            .iter()
            .try_for_each(|result| Refusal::check(result.error_code, result.error_message.as_ref()));
        outcome.map_err(|refusal| refusal.by(controller.address(), "create", name))
    }

    pub async fn delete_topic(&mut self, name: &str) -> Result<(), Error> {
        let mut controller = self.controller().await?;
        let request = DeleteTopicsRequest::default().with_timeout_ms(BROKER_LIMIT_MS);
        let request = if controller.version::<DeleteTopicsRequest>()? >= 6 {
            request.with_topics(vec![DeleteTopicState::default().with_name(Some(topic_name(name)))])
        } else {
            request.with_topic_names(vec![topic_name(name)])
        };
        let results = controller.call(&request, REQUEST_LIMIT).await?.responses;
        let outcome = results
            .iter()
            .try_for_each(|result| Refusal::check(result.error_code, result.error_message.as_ref()));
        outcome.map_err(|refusal| refusal.by(controller.address(), "delete", name))
    }

    /// Brokers that keep their metadata in ZooKeeper do not forward administration to the controller.
    async fn controller(&mut self) -> Result<Connection<P>, Error> {
        let id = NodeId(self.metadata(Vec::new()).await?.controller_id.0);
        Connection::open(self.brokers.get(&id).unwrap_or(self.connection.address())).await
    }

    async fn metadata(&mut self, topics: Vec<MetadataRequestTopic>) -> Result<MetadataResponse, Error> {
        let request =
            MetadataRequest::default().with_topics(Some(topics)).with_allow_auto_topic_creation(false);
        let response = self.connection.call(&request, REQUEST_LIMIT).await?;
        let brokers = response.brokers.iter().filter_map(|broker| {
            let address = Endpoint { host: broker.host.to_string(), port: broker.port.try_into().ok()? };
            Some((NodeId(broker.node_id.0), address))
        });
        self.brokers = brokers.collect();
        Ok(response)
    }
}

impl<P: Network> Connection<P> {
    /// One edge of each of `partitions`, in their order. This broker must lead them.
    pub async fn offsets(
        &mut self,
        topic: &Topic,
        partitions: &[i32],
        edge: Edge,
    ) -> Result<Vec<Offset>, Error> {
        let wanted = partitions.iter().map(|&index| {
            ListOffsetsPartition::default().with_partition_index(index).with_timestamp(edge as i64)
        });
        let wanted =
            ListOffsetsTopic::default().with_name(topic.name.clone()).with_partitions(wanted.collect());
        let request = ListOffsetsRequest::default().with_replica_id((-1).into()).with_topics(vec![wanted]);
        let response = self.call(&request, REQUEST_LIMIT).await?;
        let mut offsets = BTreeMap::new();
        for found in response.topics.iter().flat_map(|topic| &topic.partitions) {
            Refusal::check(found.error_code, None)
                .map_err(|refusal| refusal.by(self.address(), "list the offsets of", &topic.name))?;
            offsets.insert(found.partition_index, Offset(found.offset));
        }
        let unanswered = |partition| Error::NoLeader { topic: topic.name.to_string(), partition };
        partitions.iter().map(|index| offsets.get(index).copied().ok_or_else(|| unanswered(*index))).collect()
    }
}

fn topic_name(name: &str) -> TopicName {
    TopicName(text(name))
}
