//! A Kafka client for any broker: a [`Connection`] makes typed calls or pipelines them, and a [`Cluster`]
//! finds and administers topics. Nothing here sends a record twice; retrying is the caller's decision.

mod cluster;
mod connection;
mod error;
mod topic;

pub use cluster::{Cluster, Edge, parse_address};
pub use connection::{Connection, REQUEST_LIMIT, Receiver, Sender, Ticket};
pub use error::{Error, Refusal};
pub use topic::Topic;
