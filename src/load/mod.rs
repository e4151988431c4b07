//! The load generator: drives any Kafka-compatible broker, measures it, and verifies what comes back.
//!
//! `run` prepares a topic and starts a `worker` on each CPU. Producers send the `workload` by the
//! `schedule`; consumers hand what they read to `verify`. Both feed their worker's `recorder`, and the
//! merged recorders become the `report`. Threads share nothing but the `plan` and the `control`.

mod consumer;
mod control;
mod leaders;
mod own_broker;
mod plan;
mod producer;
mod progress;
mod ranges;
mod reader;
mod recorder;
mod report;
mod run;
mod schedule;
mod settings;
mod terminal;
mod verify;
mod worker;
mod workload;

pub use own_broker::scratch_directory;
pub use run::run;
pub use settings::{Acks, Settings};
pub use workload::STAMP_BYTES;

/// Tells the user something on stderr. Unlike `eprintln!`, it does not panic on a closed pipe.
fn note(text: impl std::fmt::Display) {
    use std::io::Write;
    writeln!(std::io::stderr(), "{text}").ok();
}
