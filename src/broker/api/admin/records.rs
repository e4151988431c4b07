//! DeleteRecords: moves the start of partitions up, and answers once that is durable on the leader and known
//! to every replica in sync.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join_all;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_records_response::{
    DeleteRecordsPartitionResult, DeleteRecordsTopicResult,
};
use kafka_protocol::messages::{DeleteRecordsRequest, DeleteRecordsResponse};

use crate::broker::api::scatter::{Item, Scatter, Slot};
use crate::broker::api::{Call, code, wait_limit};
use crate::broker::shard::Shard;
use crate::broker::view::{Place, Route};
use crate::cluster::is_internal;
use crate::platform::{Platform, Priority, timeout};
use crate::types::Offset;

/// The offset that stands for the high watermark.
const ALL_RECORDS: i64 = -1;

pub async fn delete_records<P: Platform>(
    call: &Call<P>,
    request: DeleteRecordsRequest,
) -> DeleteRecordsResponse {
    // As in Kafka, the last mention of a partition counts.
    let mut asked = BTreeMap::<_, BTreeMap<_, _>>::new();
    for topic in request.topics.into_iter().filter(|topic| !topic.partitions.is_empty()) {
        let offsets = topic.partitions.iter().map(|partition| (partition.partition_index, partition.offset));
        asked.entry(topic.name).or_default().extend(offsets);
    }

    let view = call.shard.view();
    let mut scatter = Scatter::default();
    let mut topics = Vec::new();
    for (name, offsets) in asked {
        let route = call.topic(&view, &name);
        let answers = offsets.into_iter().enumerate().map(|(slot, (index, offset))| {
            let before = (offset != ALL_RECORDS).then_some(Offset(offset));
            let routed = route
                .and_then(|route| admit(route, index))
                .map(|place| scatter.add(place, (topics.len(), slot), before));
            DeleteRecordsPartitionResult::default()
                .with_partition_index(index)
                .with_low_watermark(-1)
                .with_error_code(code(&routed))
        });
        let answers = answers.collect();
        topics.push(DeleteRecordsTopicResult::default().with_name(name).with_partitions(answers));
    }

    let patience = wait_limit(request.timeout_ms);
    let moves = scatter
        .into_shards()
        .map(|(owner, items)| call.shard.on(owner, move |owner| delete(owner.clone(), items, patience)));
    for ((topic, partition), start) in join_all(moves).await.into_iter().flatten() {
        let answer = &mut topics[topic].partitions[partition];
        match start {
            Ok(start) => answer.low_watermark = start.0,
            Err(error) => answer.error_code = error.code(),
        }
    }
    DeleteRecordsResponse::default().with_topics(topics)
}

fn admit(route: &Route, index: i32) -> Result<Place, ResponseError> {
    let place = route.place(index)?;
    if is_internal(&route.topic.name) {
        Err(ResponseError::InvalidTopicException)
    } else if route.config.compact && !route.config.delete {
        Err(ResponseError::PolicyViolation)
    } else {
        Ok(place)
    }
}

async fn delete<P: Platform>(
    owner: Rc<Shard<P>>,
    items: Vec<Item<Option<Offset>>>,
    patience: Duration,
) -> Vec<(Slot, Result<Offset, ResponseError>)> {
    let (mut starts, deadline) = (Vec::with_capacity(items.len()), P::now() + patience);
    for Item { slot, id, value } in items {
        let moved =
            owner.partition(id).and_then(|partition| Ok((partition.delete_records(value)?, partition)));
        starts.push((slot, moved));
        P::share_core().await;
    }
    // A checkpoint must not be dropped half done, so it has a task that outlives a client who leaves.
    let (report, outcome) = futures_channel::oneshot::channel();
    P::spawn(Priority::Foreground, async move {
        let checkpoints = join_all(owner.stores.iter().map(|store| store.checkpoint())).await;
        report.send(checkpoints.iter().all(Result::is_ok)).ok();
    });
    let is_durable = outcome.await == Ok(true);
    let mut answers = Vec::with_capacity(starts.len());
    for (slot, moved) in starts {
        let answer = async {
            let (start, partition) = moved?;
            if !is_durable {
                return Err(ResponseError::KafkaStorageError);
            }
            let left = deadline.saturating_duration_since(P::now());
            let spread = timeout::<P, _>(left, partition.deleted_everywhere(start)).await;
            spread.ok_or(ResponseError::RequestTimedOut)?.map(|()| start)
        };
        answers.push((slot, answer.await));
    }
    answers
}
