//! The requests of transactional producers, and of the tools that look after them.

use super::*;

const TOPICS: Kind = array!(name: Text, partitions: Array(&I32));

apis! {
    InitProducerId 0..=5 => { transactional_id: Text, timeout_ms: I32, id[3..]: I64, epoch[3..]: I16 }
    AddPartitionsToTxn 0..=5 => {
        transactions[4..]: array!(transactional_id: Text, id: I64, epoch: I16, verify_only: BOOL, topics: TOPICS),
        transactional_id[0..=3]: Text, id[0..=3]: I64, epoch[0..=3]: I16, topics[0..=3]: TOPICS,
    }
    AddOffsetsToTxn 0..=4 => { transactional_id: Text, id: I64, epoch: I16, group: Text }
    EndTxn 0..=5 => { transactional_id: Text, id: I64, epoch: I16, commits: BOOL }
    TxnOffsetCommit 0..=5 => {
        transactional_id: Text, group: Text, id: I64, epoch: I16,
        generation[3..]: I32, member[3..]: Text, instance[3..]: Text,
        topics: array!(
            name: Text, partitions: array!(index: I32, offset: I64, leader_epoch[2..]: I32, metadata: Text),
        ),
    }
    WriteTxnMarkers 1..=1 => {
        markers: array!(id: I64, epoch: I16, commits: BOOL, topics: TOPICS, coordinator_epoch: I32),
    }
    DescribeProducers 0..=0 => { topics: TOPICS }
    DescribeTransactions 0..=0 => { transactional_ids: Array(&Text) }
    ListTransactions 0..=2 => {
        states: Array(&Text), producers: Array(&I64), duration_ms[1..]: I64, pattern[2..]: Text,
    }
}
