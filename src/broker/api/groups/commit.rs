//! OffsetCommit and OffsetDelete.

use std::sync::Arc;

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use kafka_protocol::messages::offset_delete_response::{
    OffsetDeleteResponsePartition, OffsetDeleteResponseTopic,
};
use kafka_protocol::messages::{
    OffsetCommitRequest, OffsetCommitResponse, OffsetDeleteRequest, OffsetDeleteResponse,
};

use super::{Call, Outcome, caller, code, copied, named, route};
use crate::broker::view::Route;
use crate::coordinator::{Commit, Committed, OFFSETS_TOPIC, TopicPartition};
use crate::platform::Platform;
use crate::security::Kind;
use crate::types::TopicId;

/// The name is the metadata's own, so offsets share it.
fn existing(route: Outcome<&Route>, index: i32) -> Outcome<(TopicPartition, TopicId)> {
    let route = route?;
    Ok(((Arc::clone(&route.topic.name), index), route.id(index)?.topic))
}

pub async fn offset_commit<P: Platform>(
    call: &Call<P>,
    request: OffsetCommitRequest,
) -> OffsetCommitResponse {
    let (view, now_ms) = (call.shard.view(), P::wall_ms());
    let metadata_max_bytes = call.shard.node.config.groups.offset_metadata_max_bytes;
    let expires_ms =
        (request.retention_time_ms != -1).then(|| now_ms.saturating_add(request.retention_time_ms));
    let mut offsets = Vec::new();
    // For each partition: an error if it does not exist, and else whether its metadata is acceptable.
    let mut checks: Vec<Outcome<Outcome>> = Vec::new();
    let permitted = call.permit(Kind::Group, &request.group_id);
    for topic in &request.topics {
        let route = permitted.and_then(|()| call.topic(&view, &topic.name));
        checks.extend(topic.partitions.iter().map(|asked| {
            let (partition, topic) = existing(route, asked.partition_index)?;
            let metadata = copied(&asked.committed_metadata).unwrap_or_default();
            if metadata.len() > metadata_max_bytes {
                return Ok(Err(OffsetMetadataTooLarge));
            }
            let (offset, leader_epoch) = (asked.committed_offset, asked.committed_leader_epoch);
            offsets.push((
                partition,
                Committed { offset, leader_epoch, metadata, topic, committed_ms: now_ms, expires_ms },
            ));
            Ok(Ok(()))
        }));
    }
    let outcome = match checks.iter().any(Result::is_ok) {
        true => store(call, &request, offsets).await,
        false => Ok(()),
    };
    let mut codes = checks.into_iter().map(|check| code(&check.and_then(|metadata| outcome.and(metadata))));
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut codes).map(|(asked, code)| {
            OffsetCommitResponsePartition::default()
                .with_partition_index(asked.partition_index)
                .with_error_code(code)
        });
        OffsetCommitResponseTopic::default().with_partitions(partitions.collect()).with_name(topic.name)
    });
    OffsetCommitResponse::default().with_topics(topics.collect())
}

async fn store<P: Platform>(
    call: &Call<P>,
    request: &OffsetCommitRequest,
    offsets: Vec<(TopicPartition, Committed)>,
) -> Outcome {
    let caller = caller(&request.member_id, &request.group_instance_id);
    let generation = request.generation_id_or_member_epoch;
    let stored = route::ask(&call.shard, &request.group_id, move |owner, groups, id, step| {
        if route::disk_is_low(owner, id) {
            return Err(CoordinatorNotAvailable);
        }
        let view = owner.view();
        let batch_max_bytes = view.named(OFFSETS_TOPIC).map_err(|_| NotCoordinator)?.config.max_message_bytes;
        // The owner may have seen a deletion that the connection's shard had not, or have yet to see a creation.
        if offsets.iter().any(|(_, committed)| view.with_id(committed.topic.0).is_err()) {
            return Err(CoordinatorLoadInProgress);
        }
        groups.commit(id, Commit { caller, generation, offsets, batch_max_bytes }, step)
    });
    match stored.await {
        Err(GroupIdNotFound) if call.version < 9 => Err(IllegalGeneration),
        outcome => outcome,
    }
}

pub async fn offset_delete<P: Platform>(
    call: &Call<P>,
    request: OffsetDeleteRequest,
) -> OffsetDeleteResponse {
    let view = call.shard.view();
    let asked = request.topics.iter().flat_map(|topic| {
        let route = call.topic(&view, &topic.name);
        topic.partitions.iter().map(move |asked| existing(route, asked.partition_index))
    });
    let asked: Vec<_> = asked.collect();
    let partitions = asked.iter().flatten().map(|(partition, _)| partition.clone()).collect();
    let deleted = async {
        let id = named(call, &request.group_id)?;
        route::ask(&call.shard, id, |_, groups, id, step| groups.delete_offsets(id, partitions, step)).await
    };
    let mut deleted = match deleted.await {
        Ok(outcomes) => outcomes.into_iter(),
        Err(error) => return OffsetDeleteResponse::default().with_error_code(error.code()),
    };
    let mut codes = asked
        .into_iter()
        .map(|found| code(&found.and_then(|_| deleted.next().expect("one for each that exists"))));
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut codes).map(|(asked, code)| {
            OffsetDeleteResponsePartition::default()
                .with_partition_index(asked.partition_index)
                .with_error_code(code)
        });
        OffsetDeleteResponseTopic::default().with_partitions(partitions.collect()).with_name(topic.name)
    });
    OffsetDeleteResponse::default().with_topics(topics.collect())
}
