//! OffsetCommit, TxnOffsetCommit and OffsetDelete.

use std::future::ready;
use std::sync::Arc;

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use kafka_protocol::messages::offset_delete_response::{
    OffsetDeleteResponsePartition, OffsetDeleteResponseTopic,
};
use kafka_protocol::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use kafka_protocol::messages::{
    OffsetCommitRequest, OffsetCommitResponse, OffsetDeleteRequest, OffsetDeleteResponse,
    TxnOffsetCommitRequest, TxnOffsetCommitResponse,
};
use kafka_protocol::protocol::StrBytes;

use super::{Call, Outcome, caller, code, named, route};
use crate::broker::view::Route;
use crate::cluster::OFFSETS_TOPIC;
use crate::coordinator::{Commit, Committed, TopicPartition};
use crate::partition::Leave;
use crate::platform::{Network, Platform};
use crate::security::Kind;
use crate::types::{Author, TopicId};

/// The name is the metadata's own, so offsets share it.
fn existing(route: Outcome<&Route>, index: i32) -> Outcome<(TopicPartition, TopicId)> {
    let route = route?;
    Ok(((Arc::clone(&route.topic.name), index), route.id(index)?.topic))
}

/// A request's offsets, as they are checked one by one.
struct Offered<'a, P: Platform> {
    call: &'a Call<P>,
    permitted: Outcome,
    /// What all of them share.
    blank: Committed,
    offsets: Vec<(TopicPartition, Committed)>,
    /// For each partition: an error if it does not exist, and else whether its metadata is acceptable.
    checks: Vec<Outcome<Outcome>>,
}

impl<'a, P: Platform> Offered<'a, P> {
    fn new(call: &'a Call<P>, permitted: Outcome, retention_ms: i64) -> Self {
        let committed_ms = P::wall_ms();
        let expires_ms = (retention_ms != -1).then(|| committed_ms.saturating_add(retention_ms));
        let blank = Committed { committed_ms, expires_ms, ..Committed::default() };
        Self { call, permitted, blank, offsets: Vec::new(), checks: Vec::new() }
    }

    /// Each partition is its index, its offset, that offset's leader epoch, and its metadata.
    fn add<'r>(
        &mut self,
        topic: &str,
        partitions: impl Iterator<Item = (i32, i64, i32, &'r Option<StrBytes>)>,
    ) {
        let (view, config) = (self.call.shard.view(), &self.call.shard.node.config.groups);
        let route = self.permitted.and_then(|()| self.call.topic(&view, topic));
        self.checks.extend(partitions.map(|(index, offset, leader_epoch, metadata)| {
            let (partition, topic) = existing(route, index)?;
            let metadata: Arc<str> =
                metadata.as_deref().filter(|it| !it.is_empty()).map(Into::into).unwrap_or_default();
            if metadata.len() > config.offset_metadata_max_bytes {
                return Ok(Err(OffsetMetadataTooLarge));
            }
            self.offsets.push((partition, Committed { offset, leader_epoch, metadata, topic, ..self.blank }));
            Ok(Ok(()))
        }));
    }

    /// Calls `store` unless every partition has failed already. Returns each partition's code.
    async fn finish(
        self,
        store: impl AsyncFnOnce(Vec<(TopicPartition, Committed)>) -> Outcome,
    ) -> impl Iterator<Item = i16> {
        let outcome = if self.checks.iter().any(Result::is_ok) { store(self.offsets).await } else { Ok(()) };
        self.checks.into_iter().map(move |check| code(&check.and_then(|metadata| outcome.and(metadata))))
    }
}

pub async fn offset_commit<P: Platform>(
    call: &Call<P>,
    request: OffsetCommitRequest,
) -> OffsetCommitResponse {
    let mut offered =
        Offered::new(call, call.permit(Kind::Group, &request.group_id), request.retention_time_ms);
    for topic in &request.topics {
        let partitions = topic.partitions.iter();
        offered.add(
            &topic.name,
            partitions.map(|it| {
                (it.partition_index, it.committed_offset, it.committed_leader_epoch, &it.committed_metadata)
            }),
        );
    }
    let (group_id, generation) = (request.group_id, request.generation_id_or_member_epoch);
    let caller = caller(&request.member_id, &request.group_instance_id);
    let stored = offered.finish(async |offsets| {
        match store(call, &group_id, Commit { caller, generation, offsets }, None).await {
            Err(GroupIdNotFound) if call.version < 9 => Err(IllegalGeneration),
            outcome => outcome,
        }
    });
    let mut codes = stored.await;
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

pub async fn txn_offset_commit<P: Network>(
    call: &Call<P>,
    request: TxnOffsetCommitRequest,
) -> TxnOffsetCommitResponse {
    let (id, group_id, generation) = (request.transactional_id, request.group_id, request.generation_id);
    let permitted =
        call.permit(Kind::TransactionalId, &id).and_then(|()| call.permit(Kind::Group, &group_id));
    let mut offered = Offered::new(call, permitted, -1);
    for topic in &request.topics {
        let partitions = topic.partitions.iter();
        offered.add(
            &topic.name,
            partitions.map(|it| {
                (it.partition_index, it.committed_offset, it.committed_leader_epoch, &it.committed_metadata)
            }),
        );
    }
    let author = Author { id: request.producer_id.0, epoch: request.producer_epoch };
    let caller = caller(&request.member_id, &request.group_instance_id);
    let stored = offered.finish(async |offsets| {
        let place = call.shard.view().coordinating(OFFSETS_TOPIC, &group_id)?;
        let wanted = call.shard.on(place.shard, move |owner| {
            ready(owner.partition(place.id).and_then(|it| it.wants_leave(author).map_err(|it| it.error)))
        });
        let mut leave = None;
        if let Some(leader_epoch) = wanted.await.map_err(for_a_group)? {
            let stamp = call.ask_leave(&id, author, vec![place.id], CoordinatorLoadInProgress).await?;
            leave = Some(Leave { leader_epoch, stamp });
        }
        match store(call, &group_id, Commit { caller, generation, offsets }, Some((author, leave))).await {
            Err(GroupIdNotFound) => Err(IllegalGeneration),
            outcome => outcome,
        }
    });
    let mut codes = stored.await;
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut codes).map(|(asked, code)| {
            TxnOffsetCommitResponsePartition::default()
                .with_partition_index(asked.partition_index)
                .with_error_code(code)
        });
        TxnOffsetCommitResponseTopic::default().with_partitions(partitions.collect()).with_name(topic.name)
    });
    TxnOffsetCommitResponse::default().with_topics(topics.collect())
}

/// A partition's error, as a client of its coordinator understands it.
fn for_a_group(error: ResponseError) -> ResponseError {
    match error {
        InvalidProducerEpoch | InvalidTxnState => error,
        NotEnoughReplicas => CoordinatorLoadInProgress,
        _ => NotCoordinator,
    }
}

async fn store<P: Platform>(
    call: &Call<P>,
    group_id: &str,
    commit: Commit,
    transaction: Option<(Author, Option<Leave>)>,
) -> Outcome {
    let stored = route::ask(&call.shard, group_id, move |owner, groups, id, step| {
        if owner.disk_is_low_for(OFFSETS_TOPIC, id) {
            return Err(CoordinatorNotAvailable);
        }
        let view = owner.view();
        let batch_max_bytes = view.named(OFFSETS_TOPIC).map_err(|_| NotCoordinator)?.config.max_message_bytes;
        // The owner may have seen a deletion that the connection's shard had not, or have yet to see a creation.
        if commit.offsets.iter().any(|(_, committed)| view.with_id(committed.topic.0).is_err()) {
            return Err(CoordinatorLoadInProgress);
        }
        if let Some((author, leave)) = transaction {
            let partition = owner.partition(view.coordinating(OFFSETS_TOPIC, id)?.id).map_err(for_a_group)?;
            partition.check_leave(author, leave).map_err(|rejection| for_a_group(rejection.error))?;
            step.within = Some((author, leave.map(|leave| leave.stamp)));
        }
        groups.commit(id, commit, batch_max_bytes, step)
    });
    stored.await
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
