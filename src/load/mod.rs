//! The load generator: drives any Kafka-compatible broker, measures it, and verifies what comes back.
//!
//! `run` prepares a topic and starts a `worker` on each CPU. Producers send the `workload` by the
//! `schedule`; consumers hand what they read to `verify`, or in a run without producers are each a `scanner`.
//! All feed their worker's `recorder`, and the merged recorders become the `report`. Threads share nothing
//! but the `plan` and the `control`. A `sweep` is one run after another.

mod answer;
mod batch_maker;
mod conditions;
mod consumer;
mod control;
mod host;
mod keys;
mod latency;
mod leaders;
mod own_broker;
mod plan;
mod producer;
mod progress;
mod ranges;
mod reader;
mod recorder;
mod report;
mod routes;
mod run;
mod scanner;
mod schedule;
mod scratch;
mod series;
mod settings;
mod sweep;
mod timeline;
pub mod units;
mod verify;
mod worker;
mod workload;

pub use host::Host;
pub use keys::KEYS_MAX;
pub use latency::Percentiles;
pub use report::{Report, Traffic};
pub use run::run;
pub use scratch::scratch_directory;
pub use settings::{ANSWER_MAX_BYTES, Acks, RATE_MAX, Settings};
pub use sweep::Sweep;
pub use timeline::{Moment, Spread};
pub use workload::STAMP_BYTES;

/// Tells the user something on stderr. Unlike `eprintln!`, it does not panic on a closed pipe.
fn note(text: impl std::fmt::Display) {
    use std::io::Write;
    // It may quote a broker, which must not steer the terminal.
    writeln!(std::io::stderr(), "{}", text.to_string().replace(char::is_control, " ")).ok();
}
