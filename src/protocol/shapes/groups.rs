//! The requests of consumer groups.

use super::*;

apis! {
    FindCoordinator 0..=6 => { key[0..=3]: Text, key_type[1..]: I8, keys[4..]: Array(&Text) }
    JoinGroup 0..=9 => {
        group: Text, session_timeout_ms: I32, rebalance_timeout_ms[1..]: I32, member: Text, instance[5..]: Text,
        protocol_type: Text, protocols: array!(name: Text, metadata: Bytes), reason[8..]: Text,
    }
    SyncGroup 0..=5 => {
        group: Text, generation: I32, member: Text, instance[3..]: Text,
        protocol_type[5..]: Text, protocol[5..]: Text, assignments: array!(member: Text, assignment: Bytes),
    }
    Heartbeat 0..=4 => { group: Text, generation: I32, member: Text, instance[3..]: Text }
    LeaveGroup 0..=5 => {
        group: Text, member[0..=2]: Text, members[3..]: array!(member: Text, instance: Text, reason[5..]: Text),
    }
    OffsetCommit 2..=9 => {
        group: Text, generation: I32, member: Text, instance[7..]: Text, retention_ms[0..=4]: I64,
        topics: array!(
            name: Text, partitions: array!(index: I32, offset: I64, leader_epoch[6..]: I32, metadata: Text),
        ),
    }
    OffsetFetch 1..=9 => {
        group[0..=7]: Text, topics[0..=7]: array!(name: Text, partitions: Array(&I32)),
        groups[8..]: array!(
            group: Text, member[9..]: Text, member_epoch[9..]: I32,
            topics: array!(name: Text, partitions: Array(&I32)),
        ),
        require_stable[7..]: BOOL,
    }
    OffsetDelete 0..=0 => { group: Text, topics: array!(name: Text, partitions: array!(index: I32)) }
    ListGroups 0..=5 => { states[4..]: Array(&Text), types[5..]: Array(&Text) }
    DescribeGroups 0..=6 => { groups: Array(&Text), operations[3..]: BOOL }
    DeleteGroups 0..=2 => { groups: Array(&Text) }
}
