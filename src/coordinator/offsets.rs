//! A group's committed offsets: who may commit and delete them, and when they expire.

use std::collections::BTreeMap;
use std::sync::Arc;

use kafka_protocol::ResponseError::{self, *};

use super::group::{Group, Phase};
use super::records::Entry;
use super::{Commit, Step};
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
    pub metadata: String,
    /// Tells the topic from a later one of the same name.
    pub topic: TopicId,
    pub committed_ms: i64,
    /// An old client may choose this itself.
    pub expires_ms: Option<i64>,
}

#[derive(Default)]
pub struct Offsets {
    by_partition: BTreeMap<TopicPartition, Committed>,
    bytes: usize,
}

impl Offsets {
    pub const NONE: Self = Self { by_partition: BTreeMap::new(), bytes: 0 };

    pub fn get(&self, partition: &TopicPartition) -> Option<&Committed> {
        self.by_partition.get(partition)
    }

    /// In order of topic and partition.
    pub fn iter(&self) -> impl Iterator<Item = (&TopicPartition, &Committed)> {
        self.by_partition.iter()
    }

    pub fn is_empty(&self) -> bool {
        self.by_partition.is_empty()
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
    pub fn apply_offset(&mut self, partition: TopicPartition, committed: Option<Committed>) {
        self.offsets.bytes += self.offset_bytes(&partition, committed.as_ref());
        self.offsets.bytes -= self.offset_bytes(&partition, self.offsets.get(&partition));
        match committed {
            Some(committed) => self.offsets.by_partition.insert(partition, committed),
            None => self.offsets.by_partition.remove(&partition),
        };
    }

    fn write_offset(&mut self, partition: TopicPartition, committed: Option<Committed>, step: &mut Step<'_>) {
        step.records.push(Entry::Offset(self.id.clone(), partition.clone(), committed.clone()));
        self.apply_offset(partition, committed);
    }

    /// Stores all of the offsets or none.
    pub fn commit(&mut self, commit: Commit, step: &mut Step<'_>) -> Result<(), ResponseError> {
        if commit.generation >= 0 || self.phase != Phase::Empty {
            let is_syncing = self.phase == Phase::Syncing;
            let member = self.current(&commit.caller, commit.generation)?;
            if is_syncing {
                return Err(RebalanceInProgress);
            }
            member.heard_from(step.now);
        }
        let (mut record_bytes, mut growth_bytes) = (0, 0);
        for (partition, committed) in &commit.offsets {
            let old_bytes = self.offset_bytes(partition, self.offsets.get(partition));
            growth_bytes += self.offset_bytes(partition, Some(committed)).saturating_sub(old_bytes);
            record_bytes += RECORD_OVERHEAD_BYTES + self.text_bytes(partition, committed);
        }
        if record_bytes > commit.batch_max_bytes {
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
            if self.offsets.get(&partition).is_some() {
                self.write_offset(partition, None, step);
            }
            Ok(())
        };
        Ok(partitions.into_iter().map(delete).collect())
    }

    pub fn drop_offsets(&mut self, step: &mut Step<'_>, is_gone: impl Fn(&str, &Committed) -> bool) {
        let gone = self.offsets.iter().filter(|(partition, committed)| is_gone(&partition.0, committed));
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
