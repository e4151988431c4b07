//! What kafka-transactions sends: ListTransactions, DescribeTransactions, DescribeProducers and WriteTxnMarkers.
//! What a request names twice is answered once, so that it cannot multiply stored state.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::describe_producers_response::{
    PartitionResponse, ProducerState, TopicResponse,
};
use kafka_protocol::messages::describe_transactions_response::{TopicData, TransactionState};
use kafka_protocol::messages::write_txn_markers_response::{
    WritableTxnMarkerPartitionResult, WritableTxnMarkerResult, WritableTxnMarkerTopicResult,
};
use kafka_protocol::messages::{
    DescribeProducersRequest, DescribeProducersResponse, DescribeTransactionsRequest,
    DescribeTransactionsResponse, ListTransactionsRequest, ListTransactionsResponse, WriteTxnMarkersRequest,
    WriteTxnMarkersResponse, list_transactions_response,
};
use regex_lite::RegexBuilder;

use super::{Call, Outcome};
use crate::broker::api::code;
use crate::broker::api::scatter::Scatter;
use crate::broker::shard::Shard;
use crate::broker::transactions::{decide, mark};
use crate::cluster::check_topic_name;
use crate::coordinator::Status;
use crate::partition::Verdict;
use crate::platform::Platform;
use crate::protocol::{shared_text, text};
use crate::record::Marker;
use crate::security::{CLUSTER_NAME, Kind, Operation};
use crate::types::{Author, LeaderEpoch};

/// Kafka has these states too, and never shows them.
const FLEETING_STATES: [&str; 2] = ["Dead", "PrepareEpochFence"];
/// Compiled. Matching takes time in proportion to it.
const PATTERN_MAX_BYTES: usize = 64 << 10;

/// A transactional id, its producer id, its status, and when its transaction started.
type Listed = (Arc<str>, i64, Status, i64);

pub async fn list_transactions<P: Platform>(
    call: &Call<P>,
    request: ListTransactionsRequest,
) -> ListTransactionsResponse {
    let mut response = ListTransactionsResponse::default();
    let compile = |pattern: &str| RegexBuilder::new(pattern).size_limit(PATTERN_MAX_BYTES).build();
    let pattern = request.transactional_id_pattern.filter(|pattern| !pattern.is_empty());
    // By itself first, because `a)(b` is valid in brackets.
    let pattern = pattern.map(|pattern| compile(&pattern).and_then(|_| compile(&format!("^(?:{pattern})$"))));
    let Ok(pattern) = pattern.transpose() else {
        return response.with_error_code(InvalidRegularExpression.code());
    };
    let lists = call.shard.on_each(|owner| list(owner.clone())).await;
    let lists = match lists.into_iter().collect::<Outcome<Vec<_>>>() {
        Ok(lists) => lists,
        Err(error) => return response.with_error_code(error.code()),
    };
    let states: BTreeSet<_> = request.state_filters.iter().map(|name| &**name).collect();
    let producers: BTreeSet<_> = request.producer_id_filters.iter().map(|id| id.0).collect();
    let is_known =
        |name: &str| FLEETING_STATES.contains(&name) || Status::ALL.iter().any(|(_, known)| *known == name);
    response.unknown_state_filters =
        states.iter().filter(|name| !is_known(name)).map(|name| text(name)).collect();
    for (id, producer, status, started_ms) in lists.into_iter().flatten() {
        if (states.is_empty() || states.contains(status.name()))
            && (producers.is_empty() || producers.contains(&producer))
            && (request.duration_filter < 0
                || P::wall_ms().saturating_sub(started_ms) > request.duration_filter)
            && call.is_permitted(Kind::TransactionalId, &id)
            && pattern.as_ref().is_none_or(|pattern| pattern.is_match(&id))
        {
            let listed = list_transactions_response::TransactionState::default()
                .with_transactional_id(shared_text(id).into());
            response
                .transaction_states
                .push(listed.with_producer_id(producer.into()).with_transaction_state(status.name().into()));
        }
        P::share_core().await;
    }
    response
}

async fn list<P: Platform>(owner: Rc<Shard<P>>) -> Outcome<Vec<Listed>> {
    owner
        .transactions
        .gather(|transactions, listed| {
            listed.extend(
                transactions.iter().map(|(id, it)| (id.clone(), it.author.id, it.status, it.started_ms)),
            );
        })
        .await
}

pub async fn describe_transactions<P: Platform>(
    call: &Call<P>,
    request: DescribeTransactionsRequest,
) -> DescribeTransactionsResponse {
    let (mut seen, mut states) = (BTreeSet::new(), Vec::new());
    for id in request.transactional_ids.into_iter().filter(|id| seen.insert(id.clone())) {
        let found = async {
            call.permit(Kind::TransactionalId, &id)?;
            let found =
                decide(&call.shard, &id, |asked, transactions, _| Ok(transactions.get(asked.id).cloned()));
            found.await?.0.ok_or(TransactionalIdNotFound)
        };
        let found = found.await;
        let mut state = TransactionState::default().with_transactional_id(id).with_error_code(code(&found));
        if let Ok(found) = found {
            let visible =
                found.by_topic().into_iter().filter(|(topic, _)| call.is_permitted(Kind::Topic, topic));
            let topics = visible.map(|(topic, indexes)| {
                TopicData::default().with_topic(text(topic).into()).with_partitions(indexes)
            });
            state = state
                .with_transaction_state(found.status.name().into())
                .with_transaction_timeout_ms(found.timeout_ms)
                .with_transaction_start_time_ms(found.started_ms)
                .with_producer_id(found.author.id.into())
                .with_producer_epoch(found.author.epoch)
                .with_topics(topics.collect());
        }
        states.push(state);
        P::share_core().await;
    }
    DescribeTransactionsResponse::default().with_transaction_states(states)
}

pub async fn describe_producers<P: Platform>(
    call: &Call<P>,
    request: DescribeProducersRequest,
) -> DescribeProducersResponse {
    let (view, mut seen) = (call.shard.view(), BTreeSet::new());
    let (mut scatter, mut topics) = (Scatter::default(), Vec::new());
    for mut topic in request.topics {
        let route = check_topic_name(&topic.name)
            .map_err(|it| it.error)
            .and_then(|()| call.topic(&view, &topic.name));
        topic.partition_indexes.retain(|index| seen.insert((topic.name.clone(), *index)));
        let answers = topic.partition_indexes.iter().enumerate().map(|(at, index)| {
            let routed = route
                .and_then(|route| route.place(*index))
                .map(|place| scatter.add(place, (topics.len(), at), ()));
            PartitionResponse::default().with_partition_index(*index).with_error_code(code(&routed))
        });
        let answers = answers.collect();
        topics.push(TopicResponse::default().with_name(topic.name).with_partitions(answers));
    }
    let found = scatter.ask_each(&call.shard, async |_, partition, ()| partition.describe_producers());
    for ((topic, partition), found) in found.await {
        let answer = &mut topics[topic].partitions[partition];
        answer.error_code = code(&found);
        answer.active_producers.extend(found.into_iter().flatten().map(|producer| {
            ProducerState::default()
                .with_producer_id(producer.author.id.into())
                .with_producer_epoch(producer.author.epoch.into())
                .with_last_sequence(producer.last_sequence)
                .with_last_timestamp(producer.seen_ms)
                .with_coordinator_epoch(producer.coordinator.0)
                .with_current_txn_start_offset(producer.open_from.map_or(-1, |offset| offset.0))
        }));
    }
    DescribeProducersResponse::default().with_topics(topics)
}

/// An operator ends a transaction in its partitions, without its coordinator.
pub async fn write_markers<P: Platform>(
    call: &Call<P>,
    request: WriteTxnMarkersRequest,
) -> WriteTxnMarkersResponse {
    let is_node = call.may(Operation::ClusterAction, Kind::Cluster, CLUSTER_NAME);
    let permitted = if is_node { Ok(()) } else { call.permit(Kind::Cluster, CLUSTER_NAME) };
    let mut response = WriteTxnMarkersResponse::default();
    for asked in request.markers {
        let author = Author { id: asked.producer_id.0, epoch: asked.producer_epoch };
        let marker =
            Marker { commits: asked.transaction_result, coordinator: LeaderEpoch(asked.coordinator_epoch) };
        let valid = if author.id < 0 || author.epoch < 0 { Err(InvalidRequest) } else { Ok(()) };
        let mut result = WritableTxnMarkerResult::default().with_producer_id(asked.producer_id);
        for topic in asked.topics {
            let mut answers = Vec::new();
            for index in topic.partition_indexes {
                let marked = async {
                    let id = permitted
                        .and(valid)
                        .and_then(|()| call.shard.view().named(&topic.name)?.id(index))?;
                    mark(
                        &call.shard,
                        Verdict { author, marker, decided: None },
                        vec![(id, LeaderEpoch(-1))],
                    )
                    .await[0]?;
                    let ending = if marker.commits { "committed" } else { "aborted" };
                    tracing::info!(
                        "{} has {ending} the transaction of producer {} in {}-{index}",
                        call.client.host,
                        author.id,
                        &**topic.name
                    );
                    Ok(())
                };
                let answer = WritableTxnMarkerPartitionResult::default().with_partition_index(index);
                answers.push(answer.with_error_code(code(&marked.await)));
                P::share_core().await;
            }
            result
                .topics
                .push(WritableTxnMarkerTopicResult::default().with_name(topic.name).with_partitions(answers));
        }
        response.markers.push(result);
    }
    response
}
