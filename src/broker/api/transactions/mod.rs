//! The requests of transactional producers, and of the tools that look after them.

mod partitions;
mod producers;
mod tools;

use futures_lite::future::BoxedLocal;
use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::ApiKey;

use super::{Call, Outcome, Reply, groups};
use crate::broker::transactions::{self, Enlistment};
use crate::coordinator::Enlisting;
use crate::partition::Stamp;
use crate::platform::{Network, Platform};
use crate::protocol::{BadRequest, RawRequest};
use crate::types::{Author, PartitionId};

pub fn start<P: Network>(call: Call<P>, raw: &RawRequest) -> Result<BoxedLocal<Reply>, BadRequest> {
    match raw.key {
        ApiKey::InitProducerId => call.answer(raw, producers::init_producer_id),
        ApiKey::AddPartitionsToTxn => call.answer(raw, partitions::add_partitions),
        ApiKey::AddOffsetsToTxn => call.answer(raw, partitions::add_offsets),
        ApiKey::TxnOffsetCommit => call.answer(raw, groups::txn_offset_commit),
        ApiKey::EndTxn => call.answer(raw, producers::end_txn),
        ApiKey::WriteTxnMarkers => call.answer(raw, tools::write_markers),
        ApiKey::DescribeProducers => call.answer_alone(raw, tools::describe_producers),
        ApiKey::DescribeTransactions => call.answer_alone(raw, tools::describe_transactions),
        ApiKey::ListTransactions => call.answer_alone(raw, tools::list_transactions),
        key => Err(BadRequest::Unsupported { key: key as i16, version: call.version }),
    }
}

impl<P: Platform> Call<P> {
    /// Whether the request is of a client that takes a new epoch for each transaction, and adds no partitions.
    pub(super) fn renews_epochs(&self) -> bool {
        self.version >= if self.key == ApiKey::Produce { 12 } else { 5 }
    }

    /// A coordinator's error, as this version of the request knows it.
    fn translate(&self, error: ResponseError) -> ResponseError {
        use ApiKey::{InitProducerId, Produce, TxnOffsetCommit};
        match (error, self.key, self.version) {
            (ProducerFenced, Produce | TxnOffsetCommit, _)
            | (ProducerFenced, InitProducerId, ..4)
            | (ProducerFenced, _, ..2) => InvalidProducerEpoch,
            (TransactionAbortable, Produce, ..11) | (TransactionAbortable, _, ..4) => InvalidTxnState,
            _ => error,
        }
    }
}

impl<P: Network> Call<P> {
    /// Gets leave to write to these partitions. `again` is the error that makes this request's client try again.
    pub(super) async fn ask_leave(
        &self,
        id: &str,
        author: Author,
        partitions: Vec<PartitionId>,
        again: ResponseError,
    ) -> Outcome<Stamp> {
        let enlisting = if self.renews_epochs() { Enlisting::Add } else { Enlisting::Refuse };
        let enlistment = Enlistment { id: id.into(), author, partitions, enlisting };
        transactions::ask_leave(&self.shard, enlistment).await.map_err(|error| match error {
            ConcurrentTransactions => again,
            _ if error.is_retriable() => again,
            _ => self.translate(error),
        })
    }
}
