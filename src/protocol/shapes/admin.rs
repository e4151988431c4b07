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
    DeleteTopics 1..=6 => { topics[6..]: array!(name: Text, id: UUID), names[0..=5]: Array(&Text), timeout_ms: I32 }
    DeleteRecords 0..=2 => {
        topics: array!(name: Text, partitions: array!(index: I32, offset: I64)), timeout_ms: I32,
    }
    DescribeConfigs 1..=4 => {
        resources: array!(kind: I8, name: Text, keys: Array(&Text)), synonyms: BOOL, documentation[3..]: BOOL,
    }
    AlterConfigs 0..=2 => {
        resources: array!(kind: I8, name: Text, configs: array!(name: Text, value: Text)), validate_only: BOOL,
    }
    AlterReplicaLogDirs 1..=2 => {
        dirs: array!(path: Text, topics: array!(name: Text, partitions: Array(&I32))),
    }
    DescribeLogDirs 1..=4 => { topics: array!(name: Text, partitions: Array(&I32)) }
    CreatePartitions 0..=3 => {
        topics: array!(name: Text, count: I32, assignments: array!(brokers: Array(&I32))),
        timeout_ms: I32, validate_only: BOOL,
    }
    ElectLeaders 0..=2 => { kind[1..]: I8, topics: array!(name: Text, partitions: Array(&I32)), timeout_ms: I32 }
    IncrementalAlterConfigs 0..=1 => {
        resources: array!(kind: I8, name: Text, configs: array!(name: Text, operation: I8, value: Text)),
        validate_only: BOOL,
    }
    AlterPartitionReassignments 0..=1 => {
        timeout_ms: I32, allow_factor_change[1..]: BOOL,
        topics: array!(name: Text, partitions: array!(index: I32, replicas: Array(&I32))),
    }
    ListPartitionReassignments 0..=0 => { timeout_ms: I32, topics: array!(name: Text, partitions: Array(&I32)) }
    DescribeQuorum 0..=2 => { topics: array!(name: Text, partitions: array!(index: I32)) }
    DescribeCluster 0..=2 => { operations: BOOL, endpoint_type[1..]: I8, fenced_brokers[2..]: BOOL }
    UnregisterBroker 0..=0 => { node: I32 }
    AddRaftVoter 0..=0 => {
        cluster_id: Text, timeout_ms: I32, node: I32, directory: UUID,
        listeners: array!(name: Text, host: Text, port: I16),
    }
    RemoveRaftVoter 0..=0 => { cluster_id: Text, node: I32, directory: UUID }
}
