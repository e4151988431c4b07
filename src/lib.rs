//! weirlog: a Kafka-compatible log broker that is durable by default.
//!
//! The crate's interface is the `weirlog` program; no Rust item is a promise. Each module imports only
//! from those listed before it, and a test holds them to that.
#![deny(unsafe_code)]
// The fuzzer's build leaves out the program.
#![cfg_attr(fuzzing, allow(dead_code, unused_imports))]

mod types;

mod config;

mod platform;

mod metrics;

mod security;

mod record;

mod protocol;

mod peer;

mod storage;

mod partition;

mod client;

mod cluster;

mod coordinator;

mod broker;

mod load;

mod cli;

#[cfg(test)]
mod simulation;

#[cfg(any(test, fuzzing))]
mod fuzzing;

#[cfg(not(fuzzing))]
#[doc(hidden)]
pub use cli::main;
#[cfg(fuzzing)]
pub use fuzzing::{TARGETS, Target};

/// What the benchmarks measure. Only they turn this feature on.
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals {
    pub use crate::broker::plan::{Host, Plan};
    pub use crate::config::{BrokerConfig, TopicConfig};
    pub use crate::partition::{Acks, Assignment, Partition, Producers};
    pub use crate::platform::uring::{Uring, start};
    pub use crate::platform::{Crew, Platform};
    pub use crate::protocol::{Gathered, RawRequest, encode_fetch_response, encode_response};
    pub use crate::record::{BatchBuilder, Codec, Inflater, Rules, ValidBatch, validate};
    pub use crate::storage::{LogSpec, Store, recover};
    pub use crate::types::PartitionId;
}
