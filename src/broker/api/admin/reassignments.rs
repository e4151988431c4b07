//! AlterPartitionReassignments, which starts or cancels moves of replicas, and the request that lists them.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::messages::alter_partition_reassignments_request::ReassignableTopic;
use kafka_protocol::messages::alter_partition_reassignments_response::{
    ReassignablePartitionResponse, ReassignableTopicResponse,
};
use kafka_protocol::messages::list_partition_reassignments_response::{
    OngoingPartitionReassignment, OngoingTopicReassignment,
};
use kafka_protocol::messages::{
    AlterPartitionReassignmentsRequest, AlterPartitionReassignmentsResponse, BrokerId,
    ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse,
};

use crate::broker::api::Call;
use crate::broker::api::decisions::{code_and_message, no_controller, nodes};
use crate::cluster::{Move, Reassign, Topic};
use crate::platform::Platform;
use crate::protocol::text;
use crate::types::NodeId;

pub async fn alter<P: Platform>(
    call: &Call<P>,
    request: AlterPartitionReassignmentsRequest,
) -> AlterPartitionReassignmentsResponse {
    let allow_factor_change = request.allow_replication_factor_change;
    let decision = Reassign { wanted: request.topics.iter().map(moves).collect(), allow_factor_change };
    let response = AlterPartitionReassignmentsResponse::default()
        .with_allow_replication_factor_change(allow_factor_change);
    let decided = async {
        call.permit_cluster()?;
        call.shard.node.controller.decide(decision).await.ok_or_else(no_controller)
    };
    let decided = decided.await;
    let (code, message) = code_and_message(decided.as_ref().map_err(Clone::clone));
    // A refusal of the whole request is repeated for each partition.
    let outcomes = decided.unwrap_or_else(|refusal| {
        request.topics.iter().map(|topic| vec![Err(refusal.clone()); topic.partitions.len()]).collect()
    });
    let topics = request.topics.into_iter().zip(outcomes).map(|(topic, outcomes)| {
        let partitions = topic.partitions.iter().zip(outcomes).map(|(asked, outcome)| {
            let (code, message) = code_and_message(outcome);
            let answer = ReassignablePartitionResponse::default().with_partition_index(asked.partition_index);
            answer.with_error_code(code).with_error_message(message)
        });
        ReassignableTopicResponse::default().with_name(topic.name).with_partitions(partitions.collect())
    });
    response.with_error_code(code).with_error_message(message).with_responses(topics.collect())
}

fn moves(topic: &ReassignableTopic) -> (String, Vec<Move>) {
    let asked = topic.partitions.iter();
    let moves = asked
        .map(|asked| Move { index: asked.partition_index, target: asked.replicas.as_deref().map(nodes) });
    (topic.name.to_string(), moves.collect())
}

/// A partition that does not exist is left out, like one that is not moving.
pub async fn list<P: Platform>(
    call: &Call<P>,
    request: ListPartitionReassignmentsRequest,
) -> ListPartitionReassignmentsResponse {
    if let (code @ 1.., message) = code_and_message(call.permit_cluster()) {
        return ListPartitionReassignmentsResponse::default()
            .with_error_code(code)
            .with_error_message(message);
    }
    let view = call.shard.view();
    let topics = match &request.topics {
        None => view.image.topics.values().filter_map(|topic| ongoing(topic, |_| true)).collect(),
        Some(topics) => {
            let mut asked = BTreeMap::<&str, BTreeSet<i32>>::new();
            for topic in topics {
                asked.entry(&topic.name).or_default().extend(&topic.partition_indexes);
            }
            let found = asked.into_iter().filter_map(|(name, indexes)| {
                ongoing(view.image.topic_named(name)?, |index| indexes.contains(&index))
            });
            found.collect()
        }
    };
    ListPartitionReassignmentsResponse::default().with_error_message(None).with_topics(topics)
}

fn ongoing(topic: &Topic, is_asked: impl Fn(i32) -> bool) -> Option<OngoingTopicReassignment> {
    let ids = |nodes: &[NodeId]| nodes.iter().map(|node| BrokerId(node.0)).collect();
    let moving = topic.states().filter(|(id, state)| state.is_moving() && is_asked(id.index));
    let partitions = moving.map(|(id, state)| {
        OngoingPartitionReassignment::default()
            .with_partition_index(id.index)
            .with_replicas(ids(&state.replicas))
            .with_adding_replicas(ids(&state.adding))
            .with_removing_replicas(ids(&state.removing))
    });
    let partitions: Vec<_> = partitions.collect();
    (!partitions.is_empty()).then(|| {
        OngoingTopicReassignment::default().with_name(text(&topic.name).into()).with_partitions(partitions)
    })
}
