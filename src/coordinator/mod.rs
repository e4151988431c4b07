//! Consumer groups and transactions. The leader of a partition of `__consumer_offsets` coordinates the groups
//! that hash to it, and likewise for `__transaction_state` and transactional ids.
//!
//! A [`Machine`] decides: it is handed a request and the time, changes its state, and leaves records to write.
//! A coordinator appends those, and holds each answer back until all that came before it is committed.

mod fields;
mod group;
mod groups;
mod join;
mod log;
mod machine;
mod member;
mod messages;
mod offsets;
mod rebalance;
mod records;
mod runtime;
mod step;
#[cfg(test)]
mod tests;
mod transactions;

pub use fields::partition_for;
pub use groups::Groups;
pub use machine::Machine;
pub use messages::{Assigned, Caller, Commit, Description, Join, Joined, Listed, Protocol, Sync};
pub use offsets::{Committed, Offsets, TopicPartition};
pub use runtime::{Coordinator, Coordinators};
pub use step::{Step, quoted};
pub use transactions::{End, Enlisting, Setback, Status, Transactions};
