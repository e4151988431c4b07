//! The broker: shards, their connections, the routing between them, and the handlers of requests.

mod accept;
mod api;
mod connection;
mod data_dir;
mod fetch_sessions;
mod fleet;
pub mod metadata_floor;
pub mod plan;
mod server;
mod shard;
mod view;

pub use server::serve;
