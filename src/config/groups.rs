//! The settings of consumer groups.

use std::time::Duration;

use super::layers::Layers;
use super::table;

/// `table.rs` explains each field.
#[derive(Clone, Debug, PartialEq)]
pub struct GroupConfig {
    pub initial_rebalance_delay: Duration,
    pub session_timeout_min: Duration,
    pub session_timeout_max: Duration,
    pub members_max: usize,
    pub groups_max: usize,
    pub offset_metadata_max_bytes: usize,
    pub offsets_retention: Duration,
    pub offsets_retention_check_interval: Duration,
    pub topic_partitions: i32,
    pub topic_replication_factor: i16,
    pub topic_segment_bytes: u64,
}

impl GroupConfig {
    pub(super) fn resolve(layers: &Layers<'_>) -> Self {
        let millis = |setting| Duration::from_millis(layers.get(setting));
        Self {
            initial_rebalance_delay: millis(&table::INITIAL_REBALANCE_DELAY_MS),
            session_timeout_min: millis(&table::SESSION_TIMEOUT_MIN_MS),
            session_timeout_max: millis(&table::SESSION_TIMEOUT_MAX_MS),
            members_max: layers.get(&table::GROUP_MAX_SIZE),
            groups_max: layers.get(&table::MAX_GROUPS),
            offset_metadata_max_bytes: layers.get(&table::OFFSET_METADATA_MAX_BYTES),
            offsets_retention: Duration::from_secs(60 * layers.get::<u64>(&table::OFFSETS_RETENTION_MINUTES)),
            offsets_retention_check_interval: millis(&table::OFFSETS_RETENTION_CHECK_MS),
            topic_partitions: layers.get(&table::OFFSETS_PARTITIONS),
            topic_replication_factor: layers.get(&table::OFFSETS_REPLICATION_FACTOR),
            topic_segment_bytes: layers.get(&table::OFFSETS_SEGMENT_BYTES),
        }
    }
}
