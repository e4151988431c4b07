//! AddPartitionsToTxn and AddOffsetsToTxn, with which older clients announce where they are about to write.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnResult, AddPartitionsToTxnTopicResult,
};
use kafka_protocol::messages::{
    AddOffsetsToTxnRequest, AddOffsetsToTxnResponse, AddPartitionsToTxnRequest, AddPartitionsToTxnResponse,
};

use super::{Call, Outcome};
use crate::broker::api::code;
use crate::broker::api::coordinators::create_internal_topic;
use crate::broker::transactions::{Enlistment, enlist};
use crate::cluster::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC, is_internal};
use crate::coordinator::Enlisting;
use crate::platform::Platform;
use crate::security::{CLUSTER_NAME, Kind};
use crate::types::{Author, PartitionId};

/// From this version on the request is one that only Kafka's brokers send.
const FIRST_FOR_BROKERS: i16 = 4;

impl<P: Platform> Call<P> {
    async fn enlist(
        &self,
        id: &str,
        author: Author,
        partitions: Vec<PartitionId>,
        enlisting: Enlisting,
    ) -> Outcome {
        let enlisted = enlist(&self.shard, Enlistment { id: id.into(), author, partitions, enlisting }).await;
        enlisted.map(drop).map_err(|error| self.translate(error))
    }
}

pub async fn add_partitions<P: Platform>(
    call: &Call<P>,
    request: AddPartitionsToTxnRequest,
) -> AddPartitionsToTxnResponse {
    let mut response = AddPartitionsToTxnResponse::default();
    if call.version < FIRST_FOR_BROKERS {
        let author =
            Author { id: request.v3_and_below_producer_id.0, epoch: request.v3_and_below_producer_epoch };
        let (id, topics) = (request.v3_and_below_transactional_id, request.v3_and_below_topics);
        return response
            .with_results_by_topic_v3_and_below(add(call, &id, author, topics, Enlisting::Add).await);
    }
    if let Err(error) = call.permit(Kind::Cluster, CLUSTER_NAME) {
        return response.with_error_code(error.code());
    }
    for asked in request.transactions {
        let author = Author { id: asked.producer_id.0, epoch: asked.producer_epoch };
        let enlisting = if asked.verify_only { Enlisting::Refuse } else { Enlisting::Add };
        let topics = add(call, &asked.transactional_id, author, asked.topics, enlisting).await;
        let result = AddPartitionsToTxnResult::default().with_transactional_id(asked.transactional_id);
        response.results_by_transaction.push(result.with_topic_results(topics));
    }
    response
}

/// Adds all of them or none.
async fn add<P: Platform>(
    call: &Call<P>,
    id: &str,
    author: Author,
    topics: Vec<AddPartitionsToTxnTopic>,
    enlisting: Enlisting,
) -> Vec<AddPartitionsToTxnTopicResult> {
    let (view, is_broker) = (call.shard.view(), call.version >= FIRST_FOR_BROKERS);
    let permitted = if is_broker { Ok(()) } else { call.permit(Kind::TransactionalId, id) };
    let found = topics.iter().flat_map(|topic| {
        let route = permitted.and_then(|()| match &**topic.name {
            TRANSACTIONS_TOPIC => Err(TopicAuthorizationFailed),
            name if is_broker => view.named(name),
            name if is_internal(name) => Err(TopicAuthorizationFailed),
            name => call.topic(&view, name),
        });
        topic.partitions.iter().map(move |index| route?.id(*index))
    });
    let found: Vec<_> = found.collect();
    let mut outcomes = Vec::with_capacity(found.len());
    match found.iter().copied().collect::<Outcome<Vec<_>>>() {
        Err(_) => outcomes.extend(found.iter().map(|one| one.and(Err(OperationNotAttempted)))),
        Ok(ids) if enlisting == Enlisting::Add => {
            outcomes.resize(ids.len(), call.enlist(id, author, ids, enlisting).await)
        }
        Ok(ids) => {
            for one in ids {
                outcomes.push(call.enlist(id, author, vec![one], enlisting).await);
                P::share_core().await;
            }
        }
    }
    let mut codes = outcomes.iter().map(code);
    let results = topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut codes).map(|(index, code)| {
            AddPartitionsToTxnPartitionResult::default()
                .with_partition_index(*index)
                .with_partition_error_code(code)
        });
        AddPartitionsToTxnTopicResult::default()
            .with_results_by_partition(partitions.collect())
            .with_name(topic.name)
    });
    results.collect()
}

pub async fn add_offsets<P: Platform>(
    call: &Call<P>,
    request: AddOffsetsToTxnRequest,
) -> AddOffsetsToTxnResponse {
    let added = async {
        call.permit(Kind::TransactionalId, &request.transactional_id)?;
        call.permit(Kind::Group, &request.group_id)?;
        // A producer looks for the group's coordinator only after this.
        create_internal_topic(&call.shard, OFFSETS_TOPIC).await.map_err(|_| CoordinatorNotAvailable)?;
        let partition =
            call.shard.view().holding(OFFSETS_TOPIC, &request.group_id).ok_or(CoordinatorLoadInProgress)?;
        let author = Author { id: request.producer_id.0, epoch: request.producer_epoch };
        call.enlist(&request.transactional_id, author, vec![partition], Enlisting::Add).await
    };
    AddOffsetsToTxnResponse::default().with_error_code(code(&added.await))
}
