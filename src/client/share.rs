//! What a consumer's reader and its group member tell each other: the partitions that are ours, and how far
//! each has been delivered. They run side by side, so that slow output holds up no heartbeat or rebalance.

use std::cell::{Cell, RefCell};

use super::offsets::Positions;
use crate::platform::Signal;
use crate::types::Offset;

#[derive(Default)]
pub struct Share {
    /// The offset after the last that was delivered, for each partition of the latest grant.
    delivered: RefCell<Positions>,
    /// Counts grants and revocations, so it is odd while the partitions are ours.
    term: Cell<u64>,
    is_delivering: Cell<bool>,
    changed: Signal,
}

impl Share {
    /// A partition that was ours before goes on from where we got to, if that is beyond its start.
    pub fn grant(&self, mut starts: Positions) {
        for (partition, start) in &mut starts {
            *start = self.delivered.borrow().get(partition).map_or(*start, |reached| *reached.max(start));
        }
        self.delivered.replace(starts);
        self.term.update(|term| (term + 1) | 1);
        self.changed.raise();
    }

    pub fn revoke(&self) {
        self.term.update(|term| term.next_multiple_of(2));
        self.changed.raise();
    }

    /// For a member that was put out of its group, whose offsets anyone may since have moved.
    pub fn forget(&self) {
        self.delivered.take();
    }

    pub fn delivered(&self) -> Positions {
        self.delivered.borrow().clone()
    }

    /// Waits for partitions to be ours. Returns the term, and where to read from.
    pub async fn granted(&self) -> (u64, Positions) {
        self.changed.until(|| self.term.get() % 2 == 1).await;
        (self.term.get(), self.delivered())
    }

    pub fn is_current(&self, term: u64) -> bool {
        self.term.get() == term
    }

    pub async fn ended(&self, term: u64) {
        self.changed.until(|| !self.is_current(term)).await;
    }

    pub fn begin_delivery(&self) {
        self.is_delivering.set(true);
    }

    /// A delivery that outlasted its term counts only if the partition is still ours, and takes nothing back.
    pub fn end_delivery(&self, term: u64, partition: i32, next: Offset) {
        if let Some(delivered) = self.delivered.borrow_mut().get_mut(&partition) {
            *delivered = if self.is_current(term) { next } else { next.max(*delivered) };
        }
        self.is_delivering.set(false);
        self.changed.raise();
    }

    pub async fn at_rest(&self) {
        self.changed.until(|| !self.is_delivering.get()).await;
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    fn positions<const N: usize>(pairs: [(i32, i64); N]) -> Positions {
        pairs.into_iter().map(|(partition, offset)| (partition, Offset(offset))).collect()
    }

    #[test]
    fn a_delivery_that_outlasts_a_rebalance_is_neither_repeated_nor_claimed_for_another() {
        let share = Share::default();
        share.grant(positions([(0, 0), (1, 0), (2, 0)]));
        let (term, _) = share.granted().now_or_never().unwrap();
        share.end_delivery(term, 0, Offset(5));
        share.revoke();
        assert!(share.granted().now_or_never().is_none() && !share.is_current(term));

        share.grant(positions([(0, 3), (1, 9)]));
        assert_eq!(share.delivered(), positions([(0, 5), (1, 9)]));
        [0, 1, 2].into_iter().for_each(|partition| share.end_delivery(term, partition, Offset(7)));
        assert_eq!(share.granted().now_or_never().unwrap().1, positions([(0, 7), (1, 9)]));
    }
}
