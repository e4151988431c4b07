//! Metadata records, and the image that applying them builds. These types are the stored format, as JSON.
//!
//! A record holds a decided outcome. Applying it uses no clock, randomness or hash order, so every node
//! builds the same image. A field or record that this version does not know is an error, never skipped.

use std::collections::BTreeMap;
use std::sync::Arc;

use imbl::OrdMap;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::config::{BrokerConfig, Endpoint, Level, NO_OVERRIDES, Overrides, Settings};
use crate::security::{Acl, Acls, Credentials, Filter, Users};
use crate::types::{LeaderEpoch, NodeId, Offset, PartitionId, TopicId};

/// One entry of the metadata log. Its records apply together or not at all.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Change {
    /// The version of the image that the decision was made on. On any other the change is void.
    pub based_on: u64,
    pub records: Vec<Record>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "snake_case")]
pub enum Record {
    /// A broker process has started.
    Broker(Registration),
    /// A registered broker has fallen silent, come back, or stopped.
    Standing {
        node: NodeId,
        standing: Standing,
    },
    /// A broker is gone for good, with its settings.
    BrokerRemoved {
        node: NodeId,
    },
    /// A new topic.
    Topic(Arc<Topic>),
    /// New states for some of a topic's partitions.
    Partitions {
        topic: TopicId,
        states: Vec<(i32, PartitionState)>,
    },
    /// Every producer id below this has been handed to some broker.
    ProducerIds {
        next: i64,
    },
    /// A topic is gone, with its partitions and settings.
    TopicDeleted {
        topic: TopicId,
    },
    /// New partitions, numbered on from a topic's last.
    PartitionsAdded {
        topic: TopicId,
        states: Vec<PartitionState>,
    },
    /// All the overrides that a scope now has.
    Configs {
        scope: Scope,
        values: Overrides,
    },
    /// All the credentials that a user now has. With none, the user is gone.
    User {
        name: String,
        credentials: Credentials,
    },
    AclsAdded(Vec<Acl>),
    AclsRemoved(Vec<Acl>),
    /// These partitions got leaders that may lack committed records. It changes nothing, and is for the operator.
    Risked {
        risk: Risk,
        partitions: Vec<PartitionId>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Risk {
    /// An operator or a topic's setting chose not to wait for the replicas that are known to be complete.
    UncleanElection,
    /// All of those lost their disks.
    NoCompleteReplica,
}

/// Where overrides apply.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    Topic(TopicId),
    Broker(NodeId),
    Cluster,
}

impl Scope {
    pub fn level(self) -> Level {
        match self {
            Self::Topic(_) => Level::Topic,
            Self::Broker(_) => Level::Broker,
            Self::Cluster => Level::Cluster,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Registration {
    pub id: NodeId,
    pub directory: Uuid,
    /// Drawn anew by each process.
    pub incarnation: Uuid,
    pub rack: Option<String>,
    /// The advertised address of each listener, by its name.
    pub listeners: BTreeMap<String, Endpoint>,
    /// The name of the listener that followers connect to.
    pub inter_broker_listener: String,
    /// `min.insync.replicas`, if its file has that. A controller that is no broker often has not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub min_isr: Option<usize>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Broker {
    /// The log index of its registration, so each start has a higher one.
    pub epoch: u64,
    pub registration: Registration,
    pub standing: Standing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Standing {
    /// Only such a broker leads, or is in sync.
    Active,
    Fenced,
    /// It stopped on purpose, and is active again only by registering.
    Left,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Topic {
    pub id: TopicId,
    pub name: Arc<str>,
    /// The settings that it overrides.
    pub configs: Overrides,
    pub partitions: Vec<PartitionState>,
}

impl Topic {
    pub fn states(&self) -> impl Iterator<Item = (PartitionId, &PartitionState)> {
        (0..).zip(&self.partitions).map(|(index, state)| (PartitionId { topic: self.id, index }, state))
    }
}

/// The epoch of a log's last batch, and the offset after it. The greater of two is the more complete log.
pub type LogEnd = (Option<LeaderEpoch>, Offset);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PartitionState {
    /// The first is the preferred leader.
    pub replicas: Vec<NodeId>,
    pub leader: Option<NodeId>,
    pub leader_epoch: LeaderEpoch,
    /// Rises with every change to this state.
    pub partition_epoch: i32,
    pub isr: Vec<NodeId>,
    /// With fewer in sync, nothing is committed. It is decided here so that leader and controller agree.
    pub min_isr: usize,
    /// Replicas outside the in-sync set that hold all that is committed, and those that did when last seen.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub elr: Vec<NodeId>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub last_known_elr: Vec<NodeId>,
    /// A reassignment in progress.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub adding: Vec<NodeId>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub removing: Vec<NodeId>,
    /// The answers that a recovery has so far. `None` is a damaged log.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reported: Vec<(NodeId, Option<LogEnd>)>,
}

impl PartitionState {
    /// Whether this replica is known to hold all that is committed.
    pub fn is_complete(&self, node: NodeId) -> bool {
        self.isr.contains(&node) || self.elr.contains(&node)
    }

    /// Whether an election may depend on this replica's log.
    pub fn relies_on(&self, node: NodeId) -> bool {
        self.is_complete(node) || self.last_known_elr.contains(&node)
    }

    /// The replicas whose logs must be compared to find a leader. None, while any is known to be complete.
    pub fn recovers_from(&self) -> &[NodeId] {
        if !self.isr.is_empty() || !self.elr.is_empty() {
            &[]
        } else if self.last_known_elr.is_empty() {
            &self.replicas
        } else {
            &self.last_known_elr
        }
    }

    /// Whether recovery wants this replica's log end, and has not got it.
    pub fn awaits_report(&self, node: NodeId) -> bool {
        let asked = self.recovers_from();
        asked.len() > 1
            && asked.contains(&node)
            && self.reported.iter().all(|(reporter, _)| *reporter != node)
    }

    pub fn is_moving(&self) -> bool {
        !self.adding.is_empty() || !self.removing.is_empty()
    }

    /// As it will be once any reassignment has finished.
    pub fn replication_factor(&self) -> usize {
        self.replicas.len() - self.removing.len()
    }
}

/// The metadata after some entry. A clone shares its structure, so it is cheap at any size.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Image {
    /// The log index of the last change that took effect.
    pub version: u64,
    pub brokers: OrdMap<NodeId, Broker>,
    pub topics: OrdMap<TopicId, Arc<Topic>>,
    pub next_producer_id: i64,
    pub users: Users,
    pub acls: Acls,
    broker_configs: OrdMap<NodeId, Overrides>,
    cluster_configs: Arc<Overrides>,
    /// Keyed by `collision_key`.
    names: OrdMap<String, TopicId>,
    partition_count: usize,
    text_bytes: usize,
}

/// About how long these are in JSON.
fn text_bytes<'a>(texts: impl IntoIterator<Item = &'a String>) -> usize {
    let width = |byte| if byte < b' ' { 6 } else { 1 + usize::from(b"\"\\".contains(&byte)) };
    texts.into_iter().flat_map(|text| text.bytes()).map(width).sum()
}

pub fn text_bytes_of(overrides: &Overrides) -> usize {
    text_bytes(overrides.iter().flat_map(|(key, value)| [key, value]))
}

pub fn text_bytes_in(acl: &Acl) -> usize {
    text_bytes([&acl.name, &acl.rule.principal, &acl.rule.host])
}

/// Kafka treats `a.b` and `a_b` as one name when creating, because their metric names would clash.
pub fn collision_key(name: &str) -> String {
    name.replace('.', "_")
}

impl Image {
    pub fn is_active(&self, node: NodeId) -> bool {
        self.brokers.get(&node).is_some_and(|broker| broker.standing == Standing::Active)
    }

    /// The broker, unless it has another epoch than this.
    pub fn broker_at(&self, node: NodeId, epoch: u64) -> Option<&Broker> {
        self.brokers.get(&node).filter(|broker| broker.epoch == epoch)
    }

    pub fn epoch_of(&self, node: NodeId, incarnation: Uuid) -> Option<u64> {
        self.brokers.get(&node).filter(|it| it.registration.incarnation == incarnation).map(|it| it.epoch)
    }

    pub fn partition(&self, id: PartitionId) -> Option<&PartitionState> {
        self.topics.get(&id.topic)?.partitions.get(usize::try_from(id.index).ok()?)
    }

    /// The partitions that have a replica on this node, each with its topic.
    pub fn replicas_on(&self, node: NodeId) -> impl Iterator<Item = (PartitionId, &Topic)> {
        self.topics.values().flat_map(move |topic| {
            let own = topic.states().filter(move |(_, state)| state.replicas.contains(&node));
            own.map(move |(id, _)| (id, &**topic))
        })
    }

    /// The topic that has this name, or one that collides with it.
    pub fn topic_like(&self, name: &str) -> Option<&Arc<Topic>> {
        self.topics.get(self.names.get(&collision_key(name))?)
    }

    pub fn topic_named(&self, name: &str) -> Option<&Arc<Topic>> {
        self.topic_like(name).filter(|topic| *topic.name == *name)
    }

    pub fn overrides(&self, scope: Scope) -> &Overrides {
        match scope {
            Scope::Topic(id) => &self.topics[&id].configs,
            Scope::Broker(id) => self.broker_configs.get(&id).unwrap_or(&NO_OVERRIDES),
            Scope::Cluster => &self.cluster_configs,
        }
    }

    /// What topics inherit on the broker `node`, which started with `fixed`.
    pub fn settings<'a>(&'a self, fixed: &'a BrokerConfig, node: NodeId) -> Settings<'a> {
        Settings { broker: self.overrides(Scope::Broker(node)), cluster: &self.cluster_configs, fixed }
    }

    pub fn partition_count(&self) -> usize {
        self.partition_count
    }

    /// Of its settings and ACLs.
    pub fn text_bytes(&self) -> usize {
        self.text_bytes
    }

    /// Returns whether the change took effect.
    pub fn apply(&mut self, index: u64, change: Change) -> bool {
        if change.based_on != self.version {
            return false;
        }
        self.version = index;
        change.records.into_iter().for_each(|record| self.apply_record(record));
        true
    }

    pub(super) fn apply_record(&mut self, record: Record) {
        match record {
            Record::Broker(registration) => {
                let broker = Broker { epoch: self.version, registration, standing: Standing::Active };
                self.brokers.insert(broker.registration.id, broker);
            }
            Record::Standing { node, standing } => {
                self.brokers.get_mut(&node).expect("decided on this image").standing = standing;
            }
            Record::BrokerRemoved { node } => {
                self.brokers.remove(&node);
                self.text_bytes -= self.broker_configs.remove(&node).as_ref().map_or(0, text_bytes_of);
            }
            Record::User { name, credentials } if credentials.is_empty() => drop(self.users.remove(&name)),
            Record::User { name, credentials } => drop(self.users.insert(name, credentials)),
            Record::AclsAdded(acls) => {
                for acl in acls {
                    self.text_bytes += if self.acls.contains(&acl) { 0 } else { text_bytes_in(&acl) };
                    self.acls.add(acl);
                }
            }
            Record::AclsRemoved(acls) => {
                for acl in &acls {
                    self.text_bytes -= if self.acls.contains(acl) { text_bytes_in(acl) } else { 0 };
                    self.acls.remove(acl);
                }
            }
            Record::Risked { .. } => {}
            Record::Topic(topic) => self.add_topic(topic),
            Record::Partitions { topic, states } => {
                let topic = self.topic_mut(topic);
                states.into_iter().for_each(|(index, state)| topic.partitions[index as usize] = state);
            }
            Record::ProducerIds { next } => self.next_producer_id = next,
            Record::TopicDeleted { topic } => {
                let topic = self.topics.remove(&topic).expect("decided on this image");
                self.names.remove(&collision_key(&topic.name));
                self.partition_count -= topic.partitions.len();
                self.text_bytes -= text_bytes_of(&topic.configs);
            }
            Record::PartitionsAdded { topic, states } => {
                self.partition_count += states.len();
                self.topic_mut(topic).partitions.extend(states);
            }
            Record::Configs { scope, values } => {
                self.text_bytes =
                    self.text_bytes + text_bytes_of(&values) - text_bytes_of(self.overrides(scope));
                match scope {
                    Scope::Topic(id) => self.topic_mut(id).configs = values,
                    Scope::Broker(id) => drop(self.broker_configs.insert(id, values)),
                    Scope::Cluster => self.cluster_configs = Arc::new(values),
                }
            }
        }
    }

    fn topic_mut(&mut self, id: TopicId) -> &mut Topic {
        Arc::make_mut(self.topics.get_mut(&id).expect("decided on this image"))
    }

    fn add_topic(&mut self, topic: Arc<Topic>) {
        self.partition_count += topic.partitions.len();
        self.text_bytes += text_bytes_of(&topic.configs);
        self.names.insert(collision_key(&topic.name), topic.id);
        self.topics.insert(topic.id, topic);
    }
}

/// An image as a snapshot stores it.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StoredImage {
    version: u64,
    brokers: Vec<Broker>,
    topics: Vec<Arc<Topic>>,
    next_producer_id: i64,
    #[serde(default, skip_serializing_if = "OrdMap::is_empty")]
    broker_configs: OrdMap<NodeId, Overrides>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    cluster_configs: Arc<Overrides>,
    #[serde(default, skip_serializing_if = "OrdMap::is_empty")]
    users: Users,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    acls: Vec<Acl>,
}

impl From<&Image> for StoredImage {
    fn from(image: &Image) -> Self {
        Self {
            version: image.version,
            brokers: image.brokers.values().cloned().collect(),
            topics: image.topics.values().cloned().collect(),
            next_producer_id: image.next_producer_id,
            broker_configs: image.broker_configs.clone(),
            cluster_configs: image.cluster_configs.clone(),
            users: image.users.clone(),
            acls: image.acls.matching(&Filter::default()),
        }
    }
}

impl From<StoredImage> for Image {
    fn from(stored: StoredImage) -> Self {
        let StoredImage {
            version,
            brokers,
            topics,
            next_producer_id,
            broker_configs,
            cluster_configs,
            users,
            acls,
        } = stored;
        let brokers = brokers.into_iter().map(|broker| (broker.registration.id, broker)).collect();
        let text_bytes = broker_configs.values().chain([&*cluster_configs]).map(text_bytes_of).sum();
        let mut image = Self {
            version,
            text_bytes,
            brokers,
            next_producer_id,
            broker_configs,
            cluster_configs,
            users,
            ..Self::default()
        };
        image.apply_record(Record::AclsAdded(acls));
        topics.into_iter().for_each(|topic| image.add_topic(topic));
        image
    }
}
