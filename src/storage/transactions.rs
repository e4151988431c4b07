//! The transactions that hold a log's last stable offset back. It does no I/O.
//!
//! A transaction is open from its first batch to its marker. It is remembered until that marker is committed,
//! because a cut would open it again.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::aborted::AbortedEntry;
use crate::record::{BatchHeader, Marker};
use crate::types::{Author, Offset};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Transaction {
    pub author: Author,
    pub first: Offset,
    /// By our clock.
    pub began_ms: i64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Transactions {
    /// By producer id.
    open: BTreeMap<i64, Transaction>,
    /// The first offsets of those.
    firsts: BTreeSet<Offset>,
    /// Each with its marker's offset, in that order.
    pub ended: VecDeque<(Transaction, Offset)>,
    /// What a cut below this would open again is no longer known.
    pub forgotten_below: Offset,
}

impl Transactions {
    pub fn open(&self) -> impl ExactSizeIterator<Item = &Transaction> {
        self.open.values()
    }

    pub fn open_by(&self, producer: i64) -> Option<Transaction> {
        self.open.get(&producer).copied()
    }

    /// Takes the place of the producer's open transaction.
    pub fn begin(&mut self, transaction: Transaction) {
        self.close(transaction.author.id);
        self.open.insert(transaction.author.id, transaction);
        self.firsts.insert(transaction.first);
    }

    fn close(&mut self, producer: i64) -> Option<Transaction> {
        self.open.remove(&producer).inspect(|closed| _ = self.firsts.remove(&closed.first))
    }

    /// Accounts for the log's next batch. Returns the entry for the index if it aborts a transaction.
    pub fn observe(
        &mut self,
        header: &BatchHeader,
        marker: Option<Marker>,
        now_ms: i64,
    ) -> Option<AbortedEntry> {
        let (author, offset) = (header.author(), header.first_offset());
        let Some(marker) = marker else {
            if header.is_transactional() && !header.is_control() && !self.open.contains_key(&author.id) {
                self.begin(Transaction { author, first: offset, began_ms: now_ms });
            }
            return None;
        };
        let closed = self.close(author.id)?;
        self.ended.push_back((closed, offset));
        let stable = self.firsts.first().copied().unwrap_or(offset + 1);
        (!marker.commits).then(|| AbortedEntry::new(author.id, closed.first, offset, stable))
    }

    /// Every transaction with a batch below the result has its marker below `high`.
    pub fn stable_below(&self, high: Offset) -> Offset {
        let unsure = self.ended.iter().rev().take_while(|(_, marker)| *marker >= high);
        unsure.map(|(it, _)| it.first).chain(self.firsts.first().copied()).fold(high, Offset::min)
    }

    /// Forgets those whose markers lie below `high`.
    pub fn settle(&mut self, high: Offset) {
        while let Some((_, marker)) = self.ended.pop_front_if(|(_, marker)| *marker < high) {
            self.forgotten_below = marker + 1;
        }
    }

    /// Undoes the batches from `end` on, which must not be below `forgotten_below`.
    pub fn cut(&mut self, end: Offset) {
        while let Some((transaction, _)) = self.ended.pop_back_if(|(_, marker)| *marker >= end) {
            self.begin(transaction);
        }
        self.open.retain(|_, transaction| transaction.first < end);
        self.firsts.split_off(&end);
    }
}
