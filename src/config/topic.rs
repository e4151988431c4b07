//! A topic's settings as typed fields.

use std::collections::BTreeSet;

use super::layers::Layers;
use super::table;
use super::value::{items, replica};
use crate::types::NodeId;

#[derive(Clone, Debug, PartialEq)]
pub struct TopicConfig {
    pub segment_bytes: u64,
    pub segment_ms: i64,
    /// `None` is no limit.
    pub retention_ms: Option<i64>,
    /// `None` is no limit.
    pub retention_bytes: Option<u64>,
    pub max_message_bytes: usize,
    pub log_append_time: bool,
    pub timestamp_before_max_ms: i64,
    pub timestamp_after_max_ms: i64,
    /// Whether `cleanup.policy` includes `delete`.
    pub delete: bool,
    /// Whether `cleanup.policy` includes `compact`.
    pub compact: bool,
    pub delete_retention_ms: i64,
    pub compaction_lag_min_ms: i64,
    pub compaction_lag_max_ms: i64,
    pub dirty_ratio_min: f64,
    /// `None` is half the replicas, rounded up.
    pub min_isr: Option<usize>,
    pub unclean_election: bool,
    pub leader_throttled: ThrottledReplicas,
    pub follower_throttled: ThrottledReplicas,
}

/// The replicas of a topic that keep to their broker's rate. It slows only copying to a replica out of sync.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ThrottledReplicas {
    All,
    Listed(BTreeSet<(i32, NodeId)>),
}

impl ThrottledReplicas {
    fn parse(text: String) -> Self {
        if text == "*" {
            return Self::All;
        }
        Self::Listed(items(&text).filter_map(replica).map(|(index, node)| (index, NodeId(node))).collect())
    }

    pub fn covers(&self, partition: i32, node: NodeId) -> bool {
        match self {
            Self::All => true,
            Self::Listed(replicas) => replicas.contains(&(partition, node)),
        }
    }
}

impl TopicConfig {
    pub(super) fn resolve(layers: &Layers<'_>) -> Self {
        let policy: String = layers.get(&table::CLEANUP_POLICY);
        Self {
            segment_bytes: layers.get(&table::SEGMENT_BYTES),
            segment_ms: layers.get(&table::SEGMENT_MS),
            retention_ms: layers.optional(&table::RETENTION_MS).filter(|ms| *ms >= 0),
            retention_bytes: layers.optional(&table::RETENTION_BYTES),
            max_message_bytes: layers.get(&table::MAX_MESSAGE_BYTES),
            log_append_time: layers.get::<String>(&table::TIMESTAMP_TYPE) == "LogAppendTime",
            timestamp_before_max_ms: layers.get(&table::TIMESTAMP_BEFORE_MAX_MS),
            timestamp_after_max_ms: layers.get(&table::TIMESTAMP_AFTER_MAX_MS),
            delete: items(&policy).any(|item| item == "delete"),
            compact: items(&policy).any(|item| item == "compact"),
            delete_retention_ms: layers.get(&table::DELETE_RETENTION_MS),
            compaction_lag_min_ms: layers.get(&table::COMPACTION_LAG_MIN_MS),
            compaction_lag_max_ms: layers.get(&table::COMPACTION_LAG_MAX_MS),
            dirty_ratio_min: layers.get(&table::DIRTY_RATIO_MIN),
            min_isr: layers.optional(&table::MIN_ISR),
            unclean_election: layers.get(&table::UNCLEAN_ELECTION),
            leader_throttled: ThrottledReplicas::parse(layers.get(&table::LEADER_THROTTLED)),
            follower_throttled: ThrottledReplicas::parse(layers.get(&table::FOLLOWER_THROTTLED)),
        }
    }
}

impl Default for TopicConfig {
    fn default() -> Self {
        Self::resolve(&Layers(&[]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn defaults_are_kafkas() {
        let config = TopicConfig::default();
        assert_eq!((config.segment_bytes, config.max_message_bytes), (1 << 30, 1_048_588));
        assert_eq!((config.retention_ms, config.retention_bytes), (Some(604_800_000), None));
        assert_eq!((config.delete, config.compact), (true, false));
    }

    #[test]
    fn a_throttle_covers_what_it_lists() {
        let covered = |list: &str| {
            let throttled = ThrottledReplicas::parse(list.into());
            [(0, 1), (1, 0), (1, 2)].map(|(partition, node)| throttled.covers(partition, NodeId(node)))
        };
        assert_eq!([covered(""), covered("*")], [[false; 3], [true; 3]]);
        assert_eq!(covered("0:1,1:2"), [true, false, true]);
    }
}
