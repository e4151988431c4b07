//! The requests of a transactional producer. It sends nothing by itself but what prepares a test.

use bytes::Bytes;
use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::write_txn_markers_request::{WritableTxnMarker, WritableTxnMarkerTopic};
use kafka_protocol::messages::*;
use kafka_protocol::records::{Compression, Record};

use crate::harness::eventually;
use crate::wire::{Client, encode, produce_request, records, text};

#[derive(Clone)]
pub struct Transactor {
    pub id: TransactionalId,
    pub producer: ProducerId,
    pub epoch: i16,
}

pub fn initializing(id: &str, timeout_ms: i32) -> InitProducerIdRequest {
    InitProducerIdRequest::default()
        .with_transactional_id(Some(text(id).into()))
        .with_transaction_timeout_ms(timeout_ms)
}

impl Transactor {
    /// Its transactions last longer than any test.
    pub fn new(client: &mut Client, id: &str) -> Self {
        Self::with_timeout(client, id, 600_000)
    }

    pub fn with_timeout(client: &mut Client, id: &str, timeout_ms: i32) -> Self {
        let answer = eventually("a transactional id is given out", || {
            client.call(3, &FindCoordinatorRequest::default().with_key_type(1).with_key(text(id)));
            Some(client.call(4, &initializing(id, timeout_ms))).filter(|answer| answer.error_code == 0)
        });
        Self { id: text(id).into(), producer: answer.producer_id, epoch: answer.producer_epoch }
    }

    pub fn at(&self, epoch: i16) -> Self {
        Self { epoch, ..self.clone() }
    }

    /// One record, whose key is its value's first byte.
    pub fn batch(&self, sequence: i32, value: &'static str) -> Bytes {
        let (producer_id, producer_epoch, key) = (self.producer.0, self.epoch, Some(value[..1].into()));
        let plain = records(&[value.as_bytes()]).remove(0);
        encode(
            &[Record { transactional: true, producer_id, producer_epoch, sequence, key, ..plain }],
            Compression::None,
        )
    }

    pub fn writing(&self, topic: &str, partition: i32, sequence: i32, value: &'static str) -> ProduceRequest {
        produce_request(topic, vec![(partition, self.batch(sequence, value))])
            .with_transactional_id(Some(self.id.clone()))
    }

    /// For versions up to 3.
    pub fn adding(&self, topic: &str, partitions: &[i32]) -> AddPartitionsToTxnRequest {
        let topic = AddPartitionsToTxnTopic::default().with_name(text(topic).into());
        AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(self.id.clone())
            .with_v3_and_below_producer_id(self.producer)
            .with_v3_and_below_producer_epoch(self.epoch)
            .with_v3_and_below_topics(vec![topic.with_partitions(partitions.into())])
    }

    pub fn committing(&self, group: &str, topic: &str, offset: i64) -> TxnOffsetCommitRequest {
        let partition = TxnOffsetCommitRequestPartition::default().with_committed_offset(offset);
        let topic = TxnOffsetCommitRequestTopic::default().with_name(text(topic).into());
        TxnOffsetCommitRequest::default()
            .with_transactional_id(self.id.clone())
            .with_group_id(text(group).into())
            .with_producer_id(self.producer)
            .with_producer_epoch(self.epoch)
            .with_topics(vec![topic.with_partitions(vec![partition])])
    }

    pub fn ending(&self, commits: bool) -> EndTxnRequest {
        let request = EndTxnRequest::default().with_transactional_id(self.id.clone()).with_committed(commits);
        request.with_producer_id(self.producer).with_producer_epoch(self.epoch)
    }

    /// What an operator sends.
    pub fn aborting(&self, topic: &str, partition: i32, coordinator_epoch: i32) -> WriteTxnMarkersRequest {
        let topic = WritableTxnMarkerTopic::default().with_name(text(topic).into());
        let marker =
            WritableTxnMarker::default().with_producer_id(self.producer).with_producer_epoch(self.epoch);
        let marker = marker.with_topics(vec![topic.with_partition_indexes(vec![partition])]);
        WriteTxnMarkersRequest::default().with_markers(vec![marker.with_coordinator_epoch(coordinator_epoch)])
    }

    pub fn describing(&self) -> DescribeTransactionsRequest {
        DescribeTransactionsRequest::default().with_transactional_ids(vec![self.id.clone()])
    }

    /// In a version that adds the partition by itself.
    #[track_caller]
    pub fn write(
        &self,
        client: &mut Client,
        topic: &str,
        partition: i32,
        sequence: i32,
        value: &'static str,
    ) {
        let answer = client.call(12, &self.writing(topic, partition, sequence, value));
        assert_eq!(answer.responses[0].partition_responses[0].error_code, 0);
    }

    /// Takes the next epoch, and waits for the markers.
    #[track_caller]
    pub fn end(&mut self, client: &mut Client, commits: bool) {
        let answer = client.call(5, &self.ending(commits));
        assert_eq!(answer.error_code, 0);
        (self.producer, self.epoch) = (answer.producer_id, answer.producer_epoch);
        self.until_complete(client);
    }

    pub fn until_complete(&self, client: &mut Client) {
        eventually("the transaction is complete", || {
            let found = client.call(0, &self.describing()).transaction_states.remove(0);
            found.transaction_state.starts_with("Complete").then_some(())
        });
    }
}
