//! weirlog: a Kafka-compatible log broker that is durable by default.
//!
//! The crate's interface is the `weirlog` program; no Rust item is a promise. Each module imports only
//! from those listed before it, and a test holds them to that.
#![deny(unsafe_code)]

mod types;

mod config;

mod platform;

mod record;

mod protocol;

mod storage;

mod partition;

mod client;

mod cluster;

mod broker;

mod load;

mod cli;

#[doc(hidden)]
pub use cli::main;
