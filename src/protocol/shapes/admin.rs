//! The requests of administrators.

use super::*;

apis! {
    CreateTopics 2..=7 => {
        topics: array!(
            name: Text, partitions: I32, replication_factor: I16,
            assignments: array!(index: I32, brokers: Array(&I32)),
            configs: array!(name: Text, value: Text),
        ),
        timeout_ms: I32, validate_only: BOOL,
    }
}
