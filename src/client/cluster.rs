//! A cluster reached through any of its brokers: its metadata, a connection to each broker in use, and retries.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use kafka_protocol::messages::{MetadataRequest, MetadataResponse};
use kafka_protocol::protocol::Request;

use super::login::explain_closing;
use super::lookout::Lookout;
use super::topic::topic_name;
use super::{Connection, Error, Patience, REQUEST_LIMIT, Refusal, Topic};
use crate::config::Endpoint;
use crate::platform::Network;
use crate::security::Access;
use crate::types::NodeId;

/// The head start that each bootstrap address has on the next.
const STAGGER: Duration = Duration::from_millis(50);
/// A broker answers alike for a topic that it is creating and one that it will not create, so only time tells.
const CREATION_LIMIT: Duration = Duration::from_secs(3);
const CREATION_POLL: Duration = Duration::from_millis(50);

/// Reads one address of a bootstrap list. Without a host it means this machine.
pub fn parse_address(text: &str) -> Result<Endpoint, String> {
    let mut address: Endpoint =
        text.trim().split_once("://").map_or(text.trim(), |(_, rest)| rest).parse()?;
    if address.port == 0 {
        return Err("the port must be a number from 1 to 65535".to_owned());
    }
    if address.host.is_empty() {
        address.host = "127.0.0.1".to_owned();
    }
    Ok(address)
}

/// Any call may be dropped unfinished: a connection is out of the pool while it is in use.
pub struct Cluster<P: Network> {
    bootstrap: Vec<Endpoint>,
    access: Access,
    /// The broker that answers what any broker can.
    home: Endpoint,
    idle: BTreeMap<Endpoint, Connection<P>>,
    brokers: BTreeMap<NodeId, Endpoint>,
    pub(super) lookout: Lookout,
    /// As the latest metadata gave it.
    pub(super) id: Option<String>,
    /// The group whose coordinator was last found, and its address.
    pub(super) coordinator: Option<(String, Endpoint)>,
    pub(super) patience: Patience,
}

impl<P: Network> Cluster<P> {
    /// Connects to whichever address answers first. Each is tried once.
    pub async fn connect(bootstrap: &[Endpoint], access: &Access) -> Result<Self, Error> {
        let connection = first_to_answer::<P>(bootstrap, access).await?;
        let home = connection.address().clone();
        Ok(Self {
            bootstrap: bootstrap.to_vec(),
            access: access.clone(),
            idle: BTreeMap::from([(home.clone(), connection)]),
            home,
            brokers: BTreeMap::new(),
            lookout: Lookout::default(),
            id: None,
            coordinator: None,
            patience: Patience::new(REQUEST_LIMIT, |_| {}),
        })
    }

    pub fn with_patience(self, patience: Patience) -> Self {
        Self { patience, ..self }
    }

    /// The same cluster, over connections of its own.
    pub(super) fn fork(&self) -> Self {
        Self {
            bootstrap: self.bootstrap.clone(),
            access: self.access.clone(),
            home: self.home.clone(),
            idle: BTreeMap::new(),
            brokers: self.brokers.clone(),
            lookout: self.lookout.clone(),
            id: self.id.clone(),
            coordinator: None,
            patience: self.patience,
        }
    }

    /// The brokers that the latest metadata listed.
    pub fn brokers(&self) -> &BTreeMap<NodeId, Endpoint> {
        &self.brokers
    }

    /// Asks which brokers run, in one attempt.
    pub async fn list_brokers(&mut self) -> Result<&BTreeMap<NodeId, Endpoint>, Error> {
        self.metadata(Some(Vec::new()), false).await?;
        Ok(&self.brokers)
    }

    /// Lets the next broker answer what any can. One that is cut off from the others answers, and is out of date.
    pub fn move_home(&mut self) {
        if self.brokers.len() > 1 {
            let mut later = self.brokers.values().skip_while(|broker| **broker != self.home).skip(1);
            self.home = later.next().or(self.brokers.values().next()).unwrap_or(&self.home).clone();
        }
    }

    /// Describes a topic as it is now, in one attempt. Asking never creates it.
    pub async fn topic(&mut self, name: &str) -> Result<Topic, Error> {
        self.describe(name, false).await
    }

    /// As [`topic`](Self::topic), with retries.
    pub async fn find_topic(&mut self, name: &str) -> Result<Topic, Error> {
        self.retry(async |cluster| cluster.topic(name).await).await
    }

    /// Lets the broker create the topic, if it does that for producers.
    pub(super) async fn find_or_create_topic(&mut self, name: &str) -> Result<Topic, Error> {
        let deadline = P::now() + CREATION_LIMIT;
        loop {
            match self.retry(async |cluster| cluster.describe(name, true).await).await {
                Err(Error::NoTopic(_)) if P::now() < deadline => P::sleep(CREATION_POLL).await,
                outcome => return outcome,
            }
        }
    }

    /// Every topic, by name.
    pub async fn topics(&mut self) -> Result<Vec<Topic>, Error> {
        let response = self.retry(async |cluster| cluster.metadata(None, false).await).await?;
        let named = response.topics.iter().filter_map(|found| Some((found.name.clone()?, found)));
        let mut topics: Vec<_> = named.map(|(name, found)| Topic::new(name, found, &self.brokers)).collect();
        topics.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(topics)
    }

    /// How many partitions each topic has. Those that do not exist, or are hidden from us, are left out.
    pub(super) async fn partition_counts(
        &mut self,
        names: &BTreeSet<String>,
    ) -> Result<BTreeMap<String, usize>, Error> {
        let response = self.metadata(Some(names.iter().map(String::as_str).collect()), false).await?;
        let found = response.topics.iter().filter(|found| !found.partitions.is_empty());
        let count =
            |found: &MetadataResponseTopic| Some((found.name.as_ref()?.to_string(), found.partitions.len()));
        Ok(found.filter_map(count).collect())
    }

    /// Brings leaders up to date. Passing trouble leaves them as they were, for the next attempt to meet.
    pub(super) async fn refresh(&mut self, topic: &mut Topic) -> Result<(), Error> {
        self.move_home();
        match self.topic(&topic.name).await {
            Ok(new) if new.id != topic.id => return Err(Error::Recreated(topic.name.to_string())),
            Ok(new) => *topic = new,
            Err(error) if error.is_passing() => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    async fn describe(&mut self, name: &str, may_create: bool) -> Result<Topic, Error> {
        let response = self.metadata(Some(vec![name]), may_create).await?;
        let missing = || Error::NoTopic(name.to_owned());
        let found = response.topics.first().ok_or_else(missing)?;
        match Refusal::check(found.error_code, None) {
            Ok(()) if found.partitions.is_empty() => Err(missing()),
            Ok(()) => Ok(Topic::new(topic_name(name), found, &self.brokers)),
            Err(refusal) if refusal.code == ResponseError::UnknownTopicOrPartition => Err(missing()),
            Err(refusal) => Err(refusal.by(&self.home, "describe", name)),
        }
    }

    /// Brokers that keep their metadata in ZooKeeper do not forward administration to the controller.
    pub(super) async fn controller(&mut self) -> Result<Endpoint, Error> {
        let id = NodeId(self.metadata(Some(Vec::new()), false).await?.controller_id.0);
        Ok(self.brokers.get(&id).unwrap_or(&self.home).clone())
    }

    pub(super) async fn metadata(
        &mut self,
        names: Option<Vec<&str>>,
        may_create: bool,
    ) -> Result<MetadataResponse, Error> {
        let wanted = |name| MetadataRequestTopic::default().with_name(Some(topic_name(name)));
        let request = MetadataRequest::default()
            .with_topics(names.map(|names| names.into_iter().map(wanted).collect()))
            .with_allow_auto_topic_creation(may_create);
        let home = self.any_broker().await?;
        let response = self.call(&home, &request).await?;
        self.brokers = listed_brokers(&response);
        self.lookout = Lookout::new(self.brokers.values().cloned(), self.access.clone());
        self.id = response.cluster_id.as_ref().map(ToString::to_string);
        Ok(response)
    }

    /// The broker that answered last time, or else any that is known.
    pub(super) async fn any_broker(&mut self) -> Result<Endpoint, Error> {
        if !self.idle.contains_key(&self.home) {
            // A home that has lost its connection may have frozen, which costs only its head start.
            let mut known = vec![self.home.clone()];
            for address in self.brokers.values().chain(&self.bootstrap) {
                if !known.contains(address) {
                    known.push(address.clone());
                }
            }
            let connection = first_to_answer(&known, &self.access).await?;
            self.home = connection.address().clone();
            self.put_back(connection);
        }
        Ok(self.home.clone())
    }

    /// Takes the connection to `address` out of the pool, or opens one. The future does not borrow the pool.
    pub(super) fn take(
        &mut self,
        address: &Endpoint,
    ) -> impl Future<Output = Result<Connection<P>, Error>> + use<P> {
        let (idle, address, access) = (self.idle.remove(address), address.clone(), self.access.clone());
        async move {
            match idle {
                Some(connection) => Ok(connection),
                None => Connection::open(&address, &access).await,
            }
        }
    }

    pub(super) fn put_back(&mut self, connection: Connection<P>) {
        self.idle.insert(connection.address().clone(), connection);
    }

    /// Lends the connection to `address`, and keeps it unless `work` fails.
    pub(super) async fn using<T>(
        &mut self,
        address: &Endpoint,
        work: impl AsyncFnOnce(&mut Connection<P>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let connection = self.take(address);
        let exchange = async {
            let mut connection = connection.await?;
            Ok((work(&mut connection).await?, connection))
        };
        let outcome = self.lookout.clone().guard::<P, _>(address, Duration::ZERO, exchange).await;
        if matches!(outcome, Err(Error::Broken { .. }))
            && self.brokers.is_empty()
            && self.access.applicant.is_none()
            && let Some(reason) = Box::pin(explain_closing::<P>(address, &self.access)).await
        {
            return Err(reason);
        }
        let (result, connection) = outcome?;
        self.put_back(connection);
        Ok(result)
    }

    pub(super) async fn call<R: Request>(
        &mut self,
        address: &Endpoint,
        request: &R,
    ) -> Result<R::Response, Error> {
        self.using(address, async |connection| connection.call(request, REQUEST_LIMIT).await).await
    }

    /// Repeats `attempt` while its trouble may pass and patience lasts.
    pub(super) async fn retry<T>(
        &mut self,
        mut attempt: impl AsyncFnMut(&mut Self) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut patience = self.patience;
        loop {
            match attempt(self).await {
                Ok(result) => return Ok(result),
                Err(error) => {
                    self.coordinator = None;
                    patience.bear::<P>(error).await?;
                    self.move_home();
                }
            }
        }
    }
}

pub(super) fn listed_brokers(response: &MetadataResponse) -> BTreeMap<NodeId, Endpoint> {
    let brokers = response.brokers.iter().filter_map(|broker| {
        let address = Endpoint { host: broker.host.to_string(), port: broker.port.try_into().ok()? };
        Some((NodeId(broker.node_id.0), address))
    });
    brokers.collect()
}

pub(super) async fn first_to_answer<P: Network>(
    addresses: &[Endpoint],
    access: &Access,
) -> Result<Connection<P>, Error> {
    let attempts = (0..).zip(addresses).map(async |(turn, address)| {
        P::sleep(STAGGER * turn).await;
        Connection::open(address, access).await
    });
    let mut attempts: FuturesUnordered<_> = attempts.collect();
    let mut errors = Vec::new();
    while let Some(attempt) = attempts.next().await {
        match attempt {
            Ok(connection) => return Ok(connection),
            Err(error) => errors.push(error),
        }
    }
    if let Some(place) = errors.iter().position(Error::is_distrust) {
        return Err(errors.remove(place));
    }
    Err(if errors.len() == 1 { errors.remove(0) } else { Error::NoBroker(errors) })
}
