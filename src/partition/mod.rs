//! One replica of a partition: its log, its producer state, its role, and what clients may see of them.

mod assignment;
mod follower;
mod leader;
mod leadership;
mod messages;
#[cfg(test)]
mod probe;
mod producers;
mod queries;
mod replica;
#[cfg(test)]
mod tests;
mod traffic;
mod transactions;

pub use assignment::{Assignment, News};
pub use follower::CopyError;
pub use leader::Asker;
pub use messages::{Ask, Delivery};
#[cfg(test)]
pub use probe::Probe;
pub use producers::Producers;
pub use queries::{Isolation, OffsetQuery};
pub use replica::{Acks, Appended, Partition, Reign, Watermarks};
pub use traffic::Traffic;
pub use transactions::{Leave, Stamp, Verdict};
