//! The requests of producers and consumers.

use super::*;

apis! {
    Produce 3..=13 => {
        transactional_id: Text, acks: I16, timeout_ms: I32,
        topics: array!(name[0..=12]: Text, id[13..]: UUID, partitions: array!(index: I32, records: Bytes)),
    }
    Fetch 4..=18 => {
        replica_id[0..=14]: I32, max_wait_ms: I32, min_bytes: I32, max_bytes: I32, isolation: I8,
        session_id[7..]: I32, session_epoch[7..]: I32,
        topics: array!(
            name[0..=12]: Text, id[13..]: UUID,
            partitions: array!(
                index: I32, leader_epoch[9..]: I32, offset: I64, last_fetched_epoch[12..]: I32,
                log_start_offset[5..]: I64, max_bytes: I32,
                directory_id[17..] #0: UUID, high_watermark[18..] #1: I64,
            ),
        ),
        forgotten[7..]: array!(name[0..=12]: Text, id[13..]: UUID, partitions: Array(&I32)),
        rack[11..]: Text,
        cluster_id[12..] #0: Text, replica[15..] #1: fields!(id: I32, epoch: I64),
    }
    ListOffsets 1..=10 => {
        replica_id: I32, isolation[2..]: I8,
        topics: array!(name: Text, partitions: array!(index: I32, leader_epoch[4..]: I32, timestamp: I64)),
        timeout_ms[10..]: I32,
    }
    Metadata 0..=13 => {
        topics: array!(id[10..]: UUID, name: Text),
        auto_create[4..]: BOOL, cluster_operations[8..=10]: BOOL, topic_operations[8..]: BOOL,
    }
    ApiVersions 0..=4 => { software[3..]: Text, software_version[3..]: Text }
    OffsetForLeaderEpoch 2..=4 => {
        replica_id[3..]: I32,
        topics: array!(name: Text, partitions: array!(index: I32, current_epoch: I32, epoch: I32)),
    }
}
