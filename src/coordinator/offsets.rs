//! A group's committed offsets: who may commit and delete them, and when they expire.
//!
//! An offset in a transaction is pending until its marker. As in compaction, the record that is later in the log
//! wins, whichever is committed first.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kafka_protocol::ResponseError::{self, *};

use super::group::{Group, Phase};
use super::records::Entry;
use super::{Caller, Commit, Step};
use crate::types::TopicId;

/// What an offset costs in memory beyond its strings.
const OFFSET_OVERHEAD_BYTES: usize = 192;
/// What its record takes beyond them, at most.
const RECORD_OVERHEAD_BYTES: usize = 80;

pub type TopicPartition = (Arc<str>, i32);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Committed {
    pub offset: i64,
    pub leader_epoch: i32,
    pub metadata: Arc<str>,
    /// Tells the topic from a later one of the same name.
    pub topic: TopicId,
    pub committed_ms: i64,
    /// An old client may choose this itself.
    pub expires_ms: Option<i64>,
}

#[derive(Default)]
pub struct Offsets {
    by_partition: BTreeMap<TopicPartition, Committed>,
    /// Each with its producer's id, in the order of the log. No list is empty.
    pending: BTreeMap<TopicPartition, Vec<(i64, Committed)>>,
    bytes: usize,
}

impl Offsets {
    pub const NONE: Self = Self { by_partition: BTreeMap::new(), pending: BTreeMap::new(), bytes: 0 };

    pub fn get(&self, partition: &TopicPartition) -> Option<&Committed> {
        self.by_partition.get(partition)
    }

    /// In order of topic and partition.
    pub fn iter(&self) -> impl Iterator<Item = (&TopicPartition, &Committed)> {
        self.by_partition.iter()
    }

    pub fn is_empty(&self) -> bool {
        self.by_partition.is_empty() && self.pending.is_empty()
    }

    /// In order, those that have an offset, and if `with_pending` those that may get their first.
    pub fn partitions(&self, with_pending: bool) -> BTreeSet<&TopicPartition> {
        self.by_partition.keys().chain(self.pending.keys().filter(|_| with_pending)).collect()
    }

    /// Whether an open transaction may yet change the offset.
    pub fn is_pending(&self, partition: &TopicPartition) -> bool {
        self.pending.contains_key(partition)
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

impl Group {
    /// The group's id counts, because it is in every record's key.
    fn text_bytes(&self, partition: &TopicPartition, committed: &Committed) -> usize {
        self.id.len() + partition.0.len() + committed.metadata.len()
    }

    fn offset_bytes(&self, partition: &TopicPartition, committed: Option<&Committed>) -> usize {
        committed.map_or(0, |committed| OFFSET_OVERHEAD_BYTES + self.text_bytes(partition, committed))
    }

    /// Both a decision and its replay from the log come through here.
    pub fn apply_offset(
        &mut self,
        partition: TopicPartition,
        committed: Option<Committed>,
        producer: Option<i64>,
    ) {
        match (producer, committed) {
            (Some(producer), Some(committed)) => self.edit_pending(partition, |pending| {
                pending.retain(|(other, _)| *other != producer);
                pending.push((producer, committed));
            }),
            (_, committed) => {
                if self.offsets.is_pending(&partition) {
                    self.edit_pending(partition.clone(), Vec::clear);
                }
                self.set_offset(partition, committed);
            }
        }
    }

    pub fn end_transaction(&mut self, producer: i64, commits: bool) {
        let place_in = |pending: &[(i64, _)]| pending.iter().position(|(other, _)| *other == producer);
        let all = self.offsets.pending.iter();
        let own: Vec<_> =
            all.filter_map(|(partition, pending)| Some((partition.clone(), place_in(pending)?))).collect();
        for (partition, place) in own {
            let overridden = if commits { 0 } else { place }..=place;
            let ended = self.edit_pending(partition.clone(), |pending| pending.drain(overridden).next_back());
            if commits {
                self.set_offset(partition, ended.map(|(_, committed)| committed));
            }
        }
    }

    fn edit_pending<T>(
        &mut self,
        partition: TopicPartition,
        edit: impl FnOnce(&mut Vec<(i64, Committed)>) -> T,
    ) -> T {
        let mut pending = self.offsets.pending.remove(&partition).unwrap_or_default();
        let bytes = |pending: &[(i64, Committed)]| -> usize {
            pending.iter().map(|(_, committed)| self.offset_bytes(&partition, Some(committed))).sum()
        };
        let (before, outcome) = (bytes(&pending), edit(&mut pending));
        self.offsets.bytes = self.offsets.bytes + bytes(&pending) - before;
        if !pending.is_empty() {
            self.offsets.pending.insert(partition, pending);
        }
        outcome
    }

    fn set_offset(&mut self, partition: TopicPartition, committed: Option<Committed>) {
        self.offsets.bytes += self.offset_bytes(&partition, committed.as_ref());
        self.offsets.bytes -= self.offset_bytes(&partition, self.offsets.get(&partition));
        match committed {
            Some(committed) => self.offsets.by_partition.insert(partition, committed),
            None => self.offsets.by_partition.remove(&partition),
        };
    }

    fn write_offset(&mut self, partition: TopicPartition, committed: Option<Committed>, step: &mut Step<'_>) {
        step.records.push(Entry::Offset(self.id.clone(), partition.clone(), committed.clone()));
        self.apply_offset(partition, committed, step.within.map(|(author, _)| author.id));
    }

    /// Stores all of the offsets or none. They must fit in one batch.
    pub fn commit(
        &mut self,
        commit: Commit,
        batch_max_bytes: usize,
        step: &mut Step<'_>,
    ) -> Result<(), ResponseError> {
        let is_transactional = step.within.is_some();
        // A producer that is not told of its consumer's membership names nobody.
        let is_unchecked =
            self.phase == Phase::Empty || (is_transactional && commit.caller == Caller::default());
        if commit.generation >= 0 || !is_unchecked {
            let is_syncing = self.phase == Phase::Syncing && !is_transactional;
            let member = self.current(&commit.caller, commit.generation)?;
            if is_syncing {
                return Err(RebalanceInProgress);
            }
            member.heard_from(step.now);
        }
        let (mut record_bytes, mut growth_bytes) = (0, 0);
        for (partition, committed) in &commit.offsets {
            let old_bytes =
                self.offset_bytes(partition, self.offsets.get(partition).filter(|_| !is_transactional));
            growth_bytes += self.offset_bytes(partition, Some(committed)).saturating_sub(old_bytes);
            record_bytes += RECORD_OVERHEAD_BYTES + self.text_bytes(partition, committed);
        }
        if record_bytes > batch_max_bytes {
            return Err(InvalidCommitOffsetSize);
        }
        if !step.may_replace(0, growth_bytes) {
            return Err(CoordinatorNotAvailable);
        }
        for (partition, committed) in commit.offsets {
            self.write_offset(partition, Some(committed), step);
        }
        Ok(())
    }

    /// One outcome for each partition.
    pub fn delete_offsets(
        &mut self,
        partitions: Vec<TopicPartition>,
        step: &mut Step<'_>,
    ) -> Result<Vec<Result<(), ResponseError>>, ResponseError> {
        let is_consumer = self.protocol_type == "consumer";
        if self.phase != Phase::Empty && !is_consumer {
            return Err(NonEmptyGroup);
        }
        let subscriptions = self.subscriptions();
        let delete = |partition: TopicPartition| {
            if subscriptions.as_ref().map_or(is_consumer, |topics| topics.contains(&*partition.0)) {
                return Err(GroupSubscribedToTopic);
            }
            if self.offsets.get(&partition).is_some() || self.offsets.is_pending(&partition) {
                self.write_offset(partition, None, step);
            }
            Ok(())
        };
        Ok(partitions.into_iter().map(delete).collect())
    }

    /// Where offsets are pending, the latest of them is judged.
    pub fn drop_offsets(&mut self, step: &mut Step<'_>, is_gone: impl Fn(&str, &Committed) -> bool) {
        let pending =
            self.offsets.pending.iter().filter_map(|(partition, all)| Some((partition, &all.last()?.1)));
        let settled = self.offsets.iter().filter(|(partition, _)| !self.offsets.is_pending(partition));
        let gone = settled.chain(pending).filter(|(partition, committed)| is_gone(&partition.0, committed));
        for partition in gone.map(|(partition, _)| partition.clone()).collect::<Vec<_>>() {
            self.write_offset(partition, None, step);
        }
    }

    /// An offset's time runs from when the group emptied, or from its commit if no member reads its topic.
    /// Nothing expires during a rebalance, when it is not known who reads what.
    pub fn expire_offsets(&mut self, step: &mut Step<'_>) {
        let (emptied_ms, in_use) = match self.phase {
            Phase::Empty => (self.since_ms.filter(|_| !self.protocol_type.is_empty()), Some([].into())),
            Phase::Stable => (None, self.subscriptions()),
            _ => (None, None),
        };
        let Some(in_use) = in_use else { return };
        let (now_ms, retention_ms) = (step.wall_ms, step.config.offsets_retention.as_millis() as i64);
        self.drop_offsets(step, |topic, committed| {
            // An offset that a tool set in a long-empty group gets its full time too.
            let idle_since_ms = committed.committed_ms.max(emptied_ms.unwrap_or(i64::MIN));
            let expires_ms = committed.expires_ms.unwrap_or(idle_since_ms.saturating_add(retention_ms));
            !in_use.contains(topic) && now_ms >= expires_ms
        });
    }
}
