//! The settings of transactions.

use std::time::Duration;

use super::layers::Layers;
use super::table;

/// `table.rs` explains each field.
#[derive(Clone, Debug, PartialEq)]
pub struct TransactionConfig {
    pub timeout_max_ms: i32,
    pub ids_max: usize,
    pub id_expiration_ms: i64,
    pub expiration_check_interval: Duration,
    pub topic_partitions: i32,
    pub topic_replication_factor: i16,
    pub topic_min_isr: Option<i32>,
    pub topic_segment_bytes: u64,
}

impl TransactionConfig {
    pub(super) fn resolve(layers: &Layers<'_>) -> Self {
        Self {
            timeout_max_ms: layers.get(&table::TRANSACTION_TIMEOUT_MAX_MS),
            ids_max: layers.get(&table::MAX_TRANSACTIONAL_IDS),
            id_expiration_ms: layers.get(&table::TRANSACTIONAL_ID_EXPIRATION_MS),
            expiration_check_interval: Duration::from_millis(layers.get(&table::TRANSACTIONAL_ID_CHECK_MS)),
            topic_partitions: layers.get(&table::TRANSACTIONS_PARTITIONS),
            topic_replication_factor: layers.get(&table::TRANSACTIONS_REPLICATION_FACTOR),
            topic_min_isr: layers.optional(&table::TRANSACTIONS_MIN_ISR),
            topic_segment_bytes: layers.get(&table::TRANSACTIONS_SEGMENT_BYTES),
        }
    }
}
