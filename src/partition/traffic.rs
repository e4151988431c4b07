//! What clients have written to a replica and read from it.

use std::ops::{Add, AddAssign};

#[derive(Clone, Copy, Debug, Default)]
pub struct Traffic {
    pub produced_bytes: u64,
    pub produced_records: u64,
    pub fetched_bytes: u64,
}

impl Add for Traffic {
    type Output = Self;

    fn add(self, more: Self) -> Self {
        Self {
            produced_bytes: self.produced_bytes + more.produced_bytes,
            produced_records: self.produced_records + more.produced_records,
            fetched_bytes: self.fetched_bytes + more.fetched_bytes,
        }
    }
}

impl AddAssign for Traffic {
    fn add_assign(&mut self, more: Self) {
        *self = *self + more;
    }
}
