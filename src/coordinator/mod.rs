//! Consumer groups. The owner of a partition of `__consumer_offsets` coordinates the groups that hash to it.
//!
//! [`Groups`] decides: it is handed a request and the time, changes its state, and leaves records to write.
//! A coordinator appends those, and holds each answer back until all that came before it is committed.

mod group;
mod groups;
mod join;
mod log;
mod member;
mod messages;
mod offsets;
mod rebalance;
mod records;
mod runtime;
mod step;
#[cfg(test)]
mod tests;

pub use groups::Groups;
pub use messages::{Assigned, Caller, Commit, Description, Join, Joined, Listed, Protocol, Sync};
pub use offsets::{Committed, Offsets, TopicPartition};
pub use records::partition_for;
pub use runtime::Coordinators;
pub use step::Step;

pub const OFFSETS_TOPIC: &str = "__consumer_offsets";
