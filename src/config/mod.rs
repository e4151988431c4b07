//! Settings: from a Kafka `server.properties`, overrides and flags to typed broker and topic values.
//!
//! One table (`table.rs`) drives parsing, describing and `docs/configuration.md`. To add a setting, add its
//! row there and its field to [`BrokerConfig`] or [`TopicConfig`]. Nothing here logs or knows the rest of
//! the crate: what the operator should hear comes back in [`Loaded`].

mod broker;
mod client;
mod cluster;
mod describe;
#[cfg(test)]
mod docs;
mod doubts;
mod edit;
mod endpoint;
mod entries;
mod error;
mod groups;
mod jaas;
mod keys;
mod layers;
mod listeners;
mod live;
mod load;
mod membership;
mod properties;
mod protection;
mod refusals;
mod security;
mod setting;
mod table;
#[cfg(test)]
mod tests;
mod topic;
mod transactions;
mod units;
mod value;

pub use broker::{BrokerConfig, PARTITIONS_PER_REQUEST_MAX};
pub use client::{ClientConfig, Replaced};
pub use cluster::VOTERS_MAX;
pub use describe::Described;
pub use edit::{BadEdit, Edit, Level};
pub use endpoint::Endpoint;
pub use groups::GroupConfig;
pub use listeners::Listener;
pub use live::{NO_OVERRIDES, Overrides, Settings};
pub use load::{Sources, load};
pub use protection::{ClientAuth, Login, Mechanism, Pem, SaslConfig, Secret, TlsConfig};
pub use security::{ANONYMOUS, AclPolicy, SecurityConfig};
pub use topic::TopicConfig;
pub use transactions::TransactionConfig;
pub use units::{parse_cpu_list, parse_size};
