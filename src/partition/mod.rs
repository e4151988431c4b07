//! One replica of a partition: its log, its producer state, and what clients may see of them.

mod producers;
mod replica;

pub use producers::Producers;
pub use replica::{Appended, OffsetQuery, Partition, Watermarks};
