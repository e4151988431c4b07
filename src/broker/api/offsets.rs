//! ListOffsets and OffsetForLeaderEpoch: where a partition's log starts, ends, or reaches a time or an epoch.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use kafka_protocol::messages::offset_for_leader_epoch_response::{
    EpochEndOffset, OffsetForLeaderTopicResult,
};
use kafka_protocol::messages::{
    ListOffsetsRequest, ListOffsetsResponse, OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse,
};

use super::scatter::Scatter;
use super::{Call, code};
use crate::partition::{Isolation, OffsetQuery};
use crate::platform::Platform;
use crate::security::{CLUSTER_NAME, Kind};
use crate::types::LeaderEpoch;

/// What a timestamp asks for. `None` is the end of tiered storage, of which we have none.
fn query(timestamp: i64, version: i16) -> Result<Option<OffsetQuery>, ResponseError> {
    match (timestamp, version) {
        (0.., _) => Ok(Some(OffsetQuery::AtOrAfter(timestamp))),
        (-1, _) => Ok(Some(OffsetQuery::Latest)),
        (-2, _) | (-4, 8..) => Ok(Some(OffsetQuery::Earliest)),
        (-3, 7..) => Ok(Some(OffsetQuery::MaxTimestamp)),
        (-5, 9..) => Ok(None),
        _ => Err(ResponseError::UnsupportedVersion),
    }
}

pub async fn list_offsets<P: Platform>(call: &Call<P>, request: ListOffsetsRequest) -> ListOffsetsResponse {
    let view = call.shard.view();
    let (isolation, mut seen) = (Isolation::from_level(request.isolation_level), BTreeSet::new());
    let all = request
        .topics
        .iter()
        .flat_map(|topic| topic.partitions.iter().map(|asked| (&topic.name, asked.partition_index)));
    let repeated: BTreeSet<_> = all.filter(|partition| !seen.insert(*partition)).collect();

    let mut scatter = Scatter::default();
    let mut topics = Vec::new();
    for topic in &request.topics {
        let permitted = call.permit(Kind::Topic, &topic.name);
        let answers = topic.partitions.iter().enumerate().map(|(index, asked)| {
            let routed = match repeated.contains(&(&topic.name, asked.partition_index)) {
                true => Err(ResponseError::InvalidRequest),
                false => query(asked.timestamp, call.version),
            };
            let routed = permitted.and(routed).and_then(|query| {
                let place = view.named(&topic.name)?.place(asked.partition_index)?;
                scatter.add(place, (topics.len(), index), (LeaderEpoch(asked.current_leader_epoch), query));
                Ok(())
            });
            let answer = ListOffsetsPartitionResponse::default().with_partition_index(asked.partition_index);
            answer.with_error_code(code(&routed))
        });
        topics.push(
            ListOffsetsTopicResponse::default()
                .with_name(topic.name.clone())
                .with_partitions(answers.collect()),
        );
    }

    let found = scatter.ask_each(&call.shard, async move |owner, partition, (epoch, query)| {
        partition.admit(epoch)?;
        match query {
            Some(query) => partition.find(query, isolation, &owner.inflater).await,
            None => Ok(None),
        }
    });
    for ((topic, partition), found) in found.await {
        let answer = &mut topics[topic].partitions[partition];
        match found {
            // Older clients know neither this code, nor to try again after it.
            Err(ResponseError::OffsetNotAvailable) if call.version < 5 => {
                answer.error_code = ResponseError::LeaderNotAvailable.code();
            }
            Err(error) => answer.error_code = error.code(),
            Ok(None) => {}
            Ok(Some((found, epoch))) => {
                (answer.offset, answer.timestamp) = (found.offset.0, found.timestamp);
                answer.leader_epoch = if call.version >= 4 { epoch.0 } else { -1 };
            }
        }
    }
    for topic in topics.iter_mut().filter(|_| !repeated.is_empty()) {
        let mut answered = BTreeSet::new();
        topic.partitions.retain(|answer| answered.insert(answer.partition_index));
    }
    ListOffsetsResponse::default().with_topics(topics)
}

pub async fn offset_for_leader_epoch<P: Platform>(
    call: &Call<P>,
    request: OffsetForLeaderEpochRequest,
) -> OffsetForLeaderEpochResponse {
    let view = call.shard.view();
    let mut scatter = Scatter::default();
    let mut topics = Vec::new();
    let is_node = call.is_permitted(Kind::Cluster, CLUSTER_NAME);
    for topic in request.topics {
        let route = if is_node { view.named(&topic.topic) } else { call.topic(&view, &topic.topic) };
        let answers = topic.partitions.iter().enumerate().map(|(index, asked)| {
            let epochs = (LeaderEpoch(asked.current_leader_epoch), LeaderEpoch(asked.leader_epoch));
            let place = route.and_then(|route| route.place(asked.partition));
            let routed = place.map(|place| scatter.add(place, (topics.len(), index), epochs));
            EpochEndOffset::default().with_partition(asked.partition).with_error_code(code(&routed))
        });
        let answers = answers.collect();
        topics.push(OffsetForLeaderTopicResult::default().with_topic(topic.topic).with_partitions(answers));
    }

    let ends = scatter.ask_each(&call.shard, async |_, partition, (current, asked)| {
        partition.admit(current).map(|()| partition.end_of_epoch(asked))
    });
    for ((topic, partition), end) in ends.await {
        let answer = &mut topics[topic].partitions[partition];
        match end {
            Err(error) => answer.error_code = error.code(),
            Ok(None) => {}
            Ok(Some((epoch, end))) => (answer.leader_epoch, answer.end_offset) = (epoch.0, end.0),
        }
    }
    OffsetForLeaderEpochResponse::default().with_topics(topics)
}
