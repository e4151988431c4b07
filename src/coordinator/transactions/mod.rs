//! The transactional ids of one partition of `__transaction_state`: stores each change, and keeps count of
//! deadlines and sizes. The broker delivers the markers of what is decided here.

mod records;
#[cfg(test)]
mod tests;
mod transaction;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError::*;

use super::step::{Usage, quoted};
use super::{Machine, TopicPartition};
use crate::cluster::TRANSACTIONS_TOPIC;
use crate::config::TransactionConfig;
use crate::metrics::Ending;
use crate::types::Author;
use records::Entry;
pub use transaction::{End, Enlisting, Setback, Status, Transaction};

/// What an id and a partition cost in memory beyond their names.
const ID_OVERHEAD_BYTES: usize = 384;
const PARTITION_OVERHEAD_BYTES: usize = 48;

type Step<'a> = super::Step<'a, Transactions>;

#[derive(Default)]
pub struct Transactions {
    /// Each with the time at which it times out, if it is ongoing.
    by_id: BTreeMap<Arc<str>, (Transaction, Option<Instant>)>,
    alarms: BTreeSet<(Instant, Arc<str>)>,
    /// When ids are next checked for expiry. There is no such time while there is no id.
    sweep: Option<Instant>,
    /// Decided, and nobody has been told to deliver their markers yet.
    decided: Vec<Arc<str>>,
    bytes: usize,
}

fn bytes_of(id: &str, transaction: &Transaction) -> usize {
    let partitions = transaction.partitions.iter().map(|(topic, _)| PARTITION_OVERHEAD_BYTES + topic.len());
    ID_OVERHEAD_BYTES + id.len() + partitions.sum::<usize>()
}

impl Transactions {
    pub fn initialize(
        &mut self,
        id: &str,
        claims: Option<Author>,
        timeout_ms: i32,
        spare: Option<i64>,
        step: &mut Step<'_>,
    ) -> Result<Author, Setback> {
        if self.get(id).is_some() {
            return self.change(id, step, |it| it.initialize(claims, timeout_ms, spare));
        }
        let mut new = Transaction { timeout_ms, started_ms: -1, previous: claims, ..Transaction::default() };
        if !step.has_room(Usage { count: 1, bytes: bytes_of(id, &new) }) {
            return Err(CoordinatorNotAvailable.into());
        }
        let author = transaction::fresh(spare)?;
        new.author = author;
        self.store(id.into(), Some(new), step);
        Ok(author)
    }

    /// Sees to it that all these partitions are in the producer's transaction.
    pub fn enlist(
        &mut self,
        id: &str,
        author: Author,
        partitions: Vec<TopicPartition>,
        enlisting: Enlisting,
        step: &mut Step<'_>,
    ) -> Result<(), Setback> {
        let now_ms = step.wall_ms;
        self.change(id, step, |it| it.enlist(author, partitions, enlisting, now_ms))
    }

    pub fn end(
        &mut self,
        id: &str,
        end: End,
        spare: Option<i64>,
        step: &mut Step<'_>,
    ) -> Result<Author, Setback> {
        let now_ms = step.wall_ms;
        self.change(id, step, |it| it.end(end, spare, now_ms))
    }

    /// Each is returned once, and must be completed.
    pub fn take_decided(&mut self) -> Option<Vec<Arc<str>>> {
        Some(std::mem::take(&mut self.decided)).filter(|ids| !ids.is_empty())
    }

    /// Every marker of the decision is committed.
    pub fn complete(&mut self, id: &str, step: &mut Step<'_>) {
        let mut completed = self.get(id).cloned();
        completed.iter_mut().for_each(Transaction::complete);
        self.store(id.into(), completed, step);
    }

    pub fn get(&self, id: &str) -> Option<&Transaction> {
        self.by_id.get(id).map(|(transaction, _)| transaction)
    }

    pub fn is_ending(&self, id: &str) -> bool {
        self.get(id).is_some_and(|it| matches!(it.status, Status::Ending { .. }))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Arc<str>, &Transaction)> {
        self.by_id.iter().map(|(id, (transaction, _))| (id, transaction))
    }

    /// Stores what `change` does, whatever it returns.
    fn change<T>(
        &mut self,
        id: &str,
        step: &mut Step<'_>,
        change: impl FnOnce(&mut Transaction) -> Result<T, Setback>,
    ) -> Result<T, Setback> {
        let (id, (old, _)) = self.by_id.get_key_value(id).ok_or(InvalidProducerIdMapping)?;
        let mut new = old.clone();
        let outcome = change(&mut new);
        if !step.may_replace(bytes_of(id, old), bytes_of(id, &new)) {
            return Err(CoordinatorNotAvailable.into());
        }
        if new != *old {
            self.store(id.clone(), Some(new), step);
        }
        outcome
    }

    fn store(&mut self, id: Arc<str>, transaction: Option<Transaction>, step: &mut Step<'_>) {
        let transaction = transaction.map(|it| Transaction { updated_ms: step.wall_ms, ..it });
        let entry = Entry(id.clone(), transaction);
        step.records.push(entry.clone());
        // An addition must not put the deadline off, which the wall clock could if it has been set back.
        let alarm = self.by_id.get(&id).and_then(|(_, alarm)| *alarm);
        self.replay(entry, None, step.now);
        self.watch(id, alarm, step);
    }

    /// Sets going whatever the id's status calls for.
    fn watch(&mut self, id: Arc<str>, known_alarm: Option<Instant>, step: &Step<'_>) {
        let Some((transaction, alarm)) = self.by_id.get_mut(&id) else { return };
        self.sweep.get_or_insert(step.now + step.config.expiration_check_interval);
        match transaction.status {
            Status::Ongoing => {
                let timeout_ms = i64::from(transaction.timeout_ms.max(0));
                let left_ms =
                    timeout_ms - step.wall_ms.saturating_sub(transaction.started_ms).clamp(0, timeout_ms);
                let at = known_alarm.unwrap_or(step.now + Duration::from_millis(left_ms as u64));
                self.alarms.insert((*alarm.insert(at), id));
            }
            Status::Ending { .. } => self.decided.push(id),
            _ => {}
        }
    }
}

impl Machine for Transactions {
    const TOPIC: &str = TRANSACTIONS_TOPIC;
    const HOLDS: &str = "transactional ids";
    const LIMIT_KEY: &str = "weirlog.max.transactional.ids";
    const ADVICE: &str =
        "have producers keep their ids across restarts, or lower transactional.id.expiration.ms";

    type Config = TransactionConfig;
    type Entry = Entry;

    fn usage(&self) -> Usage {
        Usage { count: self.by_id.len(), bytes: self.bytes }
    }

    fn deadline(&self) -> Option<Instant> {
        self.alarms.first().map(|(at, _)| *at).into_iter().chain(self.sweep).min()
    }

    fn tick(&mut self, step: &mut Step<'_>) {
        while let Some((_, id)) = self.alarms.first().filter(|(at, _)| *at <= step.now).cloned() {
            let mut late = self.by_id[&id].0.clone();
            tracing::info!(
                "aborting the transaction of {}, after its timeout of {} ms",
                quoted(&id),
                late.timeout_ms
            );
            late.decide(Ending::TimedOut, true);
            self.store(id, Some(late), step);
        }
        if self.sweep.is_some_and(|at| at <= step.now) {
            self.sweep = Some(step.now + step.config.expiration_check_interval);
            let cutoff_ms = step.wall_ms.saturating_sub(step.config.id_expiration_ms);
            let unused = self.iter().filter(|(_, it)| !it.status.is_open() && it.updated_ms <= cutoff_ms);
            for id in unused.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
                self.store(id, None, step);
            }
            self.sweep.take_if(|_| self.by_id.is_empty());
        }
    }

    fn replay(&mut self, Entry(id, transaction): Entry, _: Option<i64>, _: Instant) {
        if let Some((old, alarm)) = self.by_id.remove(&id) {
            self.bytes -= bytes_of(&id, &old);
            alarm.into_iter().for_each(|at| _ = self.alarms.remove(&(at, id.clone())));
        }
        if let Some(new) = transaction {
            self.bytes += bytes_of(&id, &new);
            self.by_id.insert(id, (new, None));
        }
    }

    fn resume(&mut self, step: &mut Step<'_>) {
        for id in self.by_id.keys().cloned().collect::<Vec<_>>() {
            self.watch(id, None, step);
        }
    }
}
