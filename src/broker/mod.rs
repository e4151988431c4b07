//! The broker: shards, their connections, the routing between them, and the handlers of requests.

mod accept;
mod api;
mod connection;
mod data_dir;
mod fetch_sessions;
mod fleet;
pub mod life;
mod mailbox;
pub mod metadata_floor;
mod node;
pub mod plan;
mod replicas;
mod replication;
mod server;
mod shard;
mod view;

pub use server::serve;
#[cfg(test)]
pub use {connection::serve as serve_connection, node::Node, shard::Shard};
