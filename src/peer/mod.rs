//! Connections between nodes. One opens with a handshake, and then carries any number of calls at once,
//! answered in any order. What the calls mean is the business of the modules that make them.

mod dialer;
mod greeting;
mod hello;
mod link;
mod serve;
#[cfg(test)]
mod tests;
mod wire;

pub use dialer::Dialer;
pub use greeting::{Arrival, welcome};
pub use hello::{Hello, Me, Purpose, is_cluster_id, is_hello};
pub use link::{Link, LinkError};
pub use serve::serve;
pub use wire::{from_json, printable, to_json};
