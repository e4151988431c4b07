//! OffsetFetch. What a request names twice is answered once, so that it cannot multiply stored metadata.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kafka_protocol::ResponseError::UnstableOffsetCommit;
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions,
    OffsetFetchResponseTopic, OffsetFetchResponseTopics,
};
use kafka_protocol::messages::{OffsetFetchRequest, OffsetFetchResponse, TopicName};

use super::{Call, Outcome, code, route};
use crate::coordinator::{Committed, Offsets};
use crate::platform::Platform;
use crate::protocol::{shared_text, text};
use crate::security::Kind;

/// Topics, each with some of its partitions.
type Topics<T> = Vec<(Arc<str>, Vec<T>)>;

/// Tools ask for all of a group's offsets. A consumer names its partitions, which bounds the answer.
pub fn wants_all(request: &OffsetFetchRequest, version: i16) -> bool {
    match version {
        ..8 => request.topics.is_none(),
        _ => request.groups.iter().any(|group| group.topics.is_none()),
    }
}

pub async fn offset_fetch<P: Platform>(call: &Call<P>, request: OffsetFetchRequest) -> OffsetFetchResponse {
    if call.version < 8 { of_one_group(call, request).await } else { of_groups(call, request).await }
}

async fn of_groups<P: Platform>(call: &Call<P>, request: OffsetFetchRequest) -> OffsetFetchResponse {
    let (mut seen, mut groups) = (BTreeSet::new(), Vec::new());
    for group in request.groups.into_iter().filter(|group| seen.insert(group.group_id.clone())) {
        let asked =
            group.topics.map(|all| distinct(all.into_iter().map(|it| (it.name, it.partition_indexes))));
        let found = fetch(call, &group.group_id, asked, request.require_stable).await;
        let answer =
            OffsetFetchResponseGroup::default().with_group_id(group.group_id).with_error_code(code(&found));
        let topics = found.unwrap_or_default().into_iter().map(|(name, partitions)| {
            let partitions = partitions.into_iter().map(|(index, found)| {
                let (code, committed) = told(found);
                OffsetFetchResponsePartitions::default()
                    .with_error_code(code)
                    .with_partition_index(index)
                    .with_committed_offset(committed.offset)
                    .with_committed_leader_epoch(committed.leader_epoch)
                    .with_metadata(Some(shared_text(committed.metadata)))
            });
            OffsetFetchResponseTopics::default()
                .with_name(text(&name).into())
                .with_partitions(partitions.collect())
        });
        groups.push(answer.with_topics(topics.collect()));
        P::share_core().await;
    }
    OffsetFetchResponse::default().with_groups(groups)
}

async fn of_one_group<P: Platform>(call: &Call<P>, request: OffsetFetchRequest) -> OffsetFetchResponse {
    let asked = request.topics.map(|all| distinct(all.into_iter().map(|it| (it.name, it.partition_indexes))));
    let found = fetch(call, &request.group_id, asked.clone(), request.require_stable).await;
    let found = match found {
        Ok(found) => found,
        // Version 1 has no error for the whole group. Without one, a consumer would believe that it has no offsets.
        Err(error) if call.version < 2 => {
            let refused = |indexes: Vec<i32>| indexes.into_iter().map(|index| (index, Err(error))).collect();
            asked.into_iter().flatten().map(|(name, indexes)| (name, refused(indexes))).collect()
        }
        Err(error) => return OffsetFetchResponse::default().with_error_code(error.code()),
    };
    let topics = found.into_iter().map(|(name, partitions)| {
        let partitions = partitions.into_iter().map(|(index, found)| {
            let (error_code, committed) = told(found);
            OffsetFetchResponsePartition::default()
                .with_partition_index(index)
                .with_committed_offset(committed.offset)
                .with_committed_leader_epoch(if call.version < 5 { -1 } else { committed.leader_epoch })
                .with_metadata(Some(shared_text(committed.metadata)))
                .with_error_code(error_code)
        });
        OffsetFetchResponseTopic::default()
            .with_name(text(&name).into())
            .with_partitions(partitions.collect())
    });
    OffsetFetchResponse::default().with_topics(topics.collect())
}

fn distinct(topics: impl Iterator<Item = (TopicName, Vec<i32>)>) -> Topics<i32> {
    let mut seen = BTreeMap::<_, BTreeSet<_>>::new();
    let once = topics.map(|(name, mut indexes)| {
        let name: Arc<str> = name.as_str().into();
        let seen = seen.entry(name.clone()).or_default();
        indexes.retain(|index| seen.insert(*index));
        (name, indexes)
    });
    once.collect()
}

/// `None` asks for all.
async fn fetch<P: Platform>(
    call: &Call<P>,
    group_id: &str,
    asked: Option<Topics<i32>>,
    requires_stable: bool,
) -> Outcome<Topics<(i32, Outcome<Committed>)>> {
    call.permit(Kind::Group, group_id)?;
    let wants_all = asked.is_none();
    let found = route::ask(&call.shard, group_id, move |_, groups, id, _| {
        Ok(look_up(groups.offsets(id), asked, requires_stable))
    })
    .await?;
    let visible = found.into_iter().filter(|(name, _)| !wants_all || call.is_permitted(Kind::Topic, name));
    let answers = visible.map(|(name, partitions)| {
        let permitted = call.permit(Kind::Topic, &name);
        (name, partitions.into_iter().map(|(index, committed)| (index, permitted.and(committed))).collect())
    });
    Ok(answers.collect())
}

/// An offset, and the code that goes with it.
fn told(found: Outcome<Committed>) -> (i16, Committed) {
    (code(&found), found.unwrap_or_else(|_| absent()))
}

fn absent() -> Committed {
    Committed { offset: -1, leader_epoch: -1, ..Committed::default() }
}

fn look_up(
    offsets: &Offsets,
    asked: Option<Topics<i32>>,
    requires_stable: bool,
) -> Topics<(i32, Outcome<Committed>)> {
    let all = || {
        let mut topics: Topics<_> = Vec::new();
        for (topic, index) in offsets.partitions(requires_stable) {
            match topics.last_mut().filter(|(last, _)| last == topic) {
                Some((_, indexes)) => indexes.push(*index),
                None => topics.push((topic.clone(), vec![*index])),
            }
        }
        topics
    };
    let topics = asked.unwrap_or_else(all).into_iter().map(|(topic, indexes)| {
        let find = |index| match (topic.clone(), index) {
            partition if requires_stable && offsets.is_pending(&partition) => {
                (index, Err(UnstableOffsetCommit))
            }
            partition => (index, Ok(offsets.get(&partition).cloned().unwrap_or_else(absent))),
        };
        (topic.clone(), indexes.into_iter().map(find).collect())
    });
    topics.collect()
}
