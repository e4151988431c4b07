//! What clients sent and were told, written down outside the brokers, and the checker that judges it.

mod checker;
mod tests;
mod transactions;

use std::collections::BTreeMap;

pub use checker::check;

use crate::types::{Offset, PartitionId};

/// A record, by its place among its partition's `sends`. No two have the same bytes.
pub type Value = usize;

#[derive(Debug, Default)]
pub struct History {
    pub logs: BTreeMap<PartitionId, LogHistory>,
    pub groups: BTreeMap<String, GroupHistory>,
    /// By transactional id.
    pub transactors: BTreeMap<String, TransactorHistory>,
}

#[derive(Clone, Debug, Default)]
pub struct LogHistory {
    pub name: String,
    pub compacted: bool,
    /// Its readers read what is committed, so markers and aborted records are gaps to them.
    pub transacted: bool,
    /// Records that were read before anybody had asked for their transaction to be committed.
    pub read_early: Vec<Offset>,
    /// Retention or DeleteRecords may have removed what lies below this.
    pub floor: Offset,
    /// More copies were destroyed than replication can make up for, so anything may have been lost.
    pub forfeited: bool,
    pub sends: Vec<Send>,
    /// Each consumer's records in the order that it got them. `None` has bytes that nobody sent.
    pub consumers: Vec<Vec<(Offset, Option<Value>)>>,
    /// The consumer that read the whole log after healing. A deleted topic has none.
    pub drain: Option<usize>,
    /// Offsets that a consumer had reached, and was then told do not exist.
    pub out_of_range: Vec<Offset>,
    /// Batches that were refused as out of sequence although all before them were acknowledged.
    pub out_of_sequence: Vec<Value>,
    /// Answers to ListOffsets(latest) in order, from leader epochs that never went back.
    pub ends: Vec<Offset>,
    /// The end of all that a client has read, or has been promised with `acks=all`.
    pub confirmed: Offset,
}

#[derive(Clone, Copy, Debug)]
pub struct Send {
    /// The id of an idempotent producer, which promises order.
    pub producer: Option<i64>,
    pub acks_all: bool,
    pub key: u8,
    /// It is in a transaction whose commit has not been sent.
    pub is_open: bool,
    pub outcome: Outcome<Offset>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome<T> {
    Ok(T),
    /// It has surely not happened.
    Failed,
    /// It may happen at any later time.
    Unknown,
}

/// One client's commits of one offset, one after the other. Each commits its own index.
#[derive(Clone, Debug, Default)]
pub struct GroupHistory {
    pub commits: Vec<Outcome<()>>,
    /// Answers to OffsetFetch at any time, which may be stale.
    pub fetched: Vec<i64>,
    /// The answer after healing, where -1 is no offset.
    pub last: Option<i64>,
}

/// One transactional id's transactions, one after the other.
#[derive(Clone, Debug, Default)]
pub struct TransactorHistory {
    pub transactions: Vec<Transaction>,
    /// Stable answers to OffsetFetch for its group at any time, which may be stale.
    pub fetched: Vec<i64>,
    /// The answer after healing, where -1 is no offset.
    pub last: Option<i64>,
}

#[derive(Clone, Debug)]
pub struct Transaction {
    pub writes: Vec<(PartitionId, Value)>,
    /// It commits its own index as its group's offset.
    pub has_offset: bool,
    /// A commit is sent only once every write has been acknowledged.
    pub commit: Outcome<()>,
}

impl History {
    pub fn committed_transactions(&self) -> usize {
        let all = self.transactors.values().flat_map(|transactor| &transactor.transactions);
        all.filter(|transaction| transaction.commit == Outcome::Ok(())).count()
    }

    pub fn acknowledged(&self) -> usize {
        let sends = self.logs.values().flat_map(|log| &log.sends);
        sends.filter(|send| send.acks_all && matches!(send.outcome, Outcome::Ok(_))).count()
    }
}
