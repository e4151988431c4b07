//! A Kafka client for any broker.
//!
//! A [`Connection`] makes typed calls or pipelines them, and never sends anything twice. A [`Cluster`] finds
//! leaders and coordinators, and retries while trouble may pass. The [`Producer`] and the consumer build on it.

mod aborted;
mod acls;
mod assignment;
mod change;
mod cluster;
mod connection;
mod consumer;
mod error;
mod fetcher;
mod group_admin;
mod group_offsets;
mod lanes;
mod login;
mod lookout;
mod member;
mod nodes;
mod offsets;
mod patience;
mod producer;
mod replicas;
mod settings;
mod share;
mod topic;
mod topic_admin;
mod users;

#[cfg(test)]
pub use aborted::Aborted;
pub use cluster::{Cluster, parse_address};
pub use connection::{Connection, REQUEST_LIMIT, Receiver, Sender, Ticket};
pub use consumer::{Ending, Message, Reading, Sink, Source, consume};
pub use error::{Error, Refusal};
pub use group_admin::GroupMember;
pub use group_offsets::GroupOffsets;
pub use lanes::{Outgoing, partition_of};
pub use lookout::SUSPICION;
pub use nodes::{Broker, BrokerState, Brokers, Quorum};
pub use offsets::Edge;
pub use patience::Patience;
pub use producer::Producer;
pub use replicas::{Move, PartitionName};
pub use settings::Edits;
pub use topic::{Partition, Topic};
pub use topic_admin::{NewTopic, TopicSetting};
