//! The broker: shards, their connections, the routing between them, and the handlers of requests.

mod accept;
mod api;
mod connection;
mod data_dir;
pub mod drives;
mod fetch_sessions;
mod first_user;
mod fleet;
pub mod life;
mod login;
mod mailbox;
pub mod metadata_floor;
mod monitor;
mod node;
pub mod plan;
pub mod repair;
mod replicas;
mod replication;
mod request_memory;
mod server;
mod shard;
mod startup;
mod transactions;
mod turned_away;
mod turns;
mod view;

pub use server::serve;
#[cfg(any(test, fuzzing))]
pub use {connection::serve as serve_connection, node::Node, shard::Shard};
