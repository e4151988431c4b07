//! Carries transactions between their coordinators and their partitions' leaders, on this broker or another.
//! The rules are the coordinator's and the partition's.

mod courier;
mod deciding;
mod ending;
mod marking;

pub use courier::{Couriers, answer, ask_leave};
pub use deciding::{Enlistment, decide, enlist};
pub use ending::keep_ending;
pub use marking::mark;
