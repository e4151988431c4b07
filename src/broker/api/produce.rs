//! Produce. Batches are validated on the connection's shard, and appended by their partitions' owners.

use std::cell::Cell;
use std::rc::Rc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::produce_request::PartitionProduceData;
use kafka_protocol::messages::produce_response::{
    BatchIndexAndErrorMessage, PartitionProduceResponse, TopicProduceResponse,
};
use kafka_protocol::messages::{ProduceRequest, ProduceResponse};
use smallvec::SmallVec;

use super::scatter::{Item, Scatter, Slot};
use super::{Call, Reply};
use crate::broker::shard::Shard;
use crate::broker::view::{Place, Route};
use crate::cluster::is_internal;
use crate::partition::{Appended, Partition};
use crate::platform::Platform;
use crate::protocol::text;
use crate::record::{Rejection, Rules, ValidBatch, validate};
use crate::types::Offset;

/// The most that all of one request's batches may expand to.
const EXPANSION_MAX_BYTES: usize = 1 << 30;

/// What holds for every partition of a request.
struct Terms {
    acks: i16,
    transactional: bool,
    now_ms: i64,
    expansion_left_bytes: Cell<usize>,
}

/// Where a batch went, and the log's start.
type Outcome = Result<(Appended, Offset), Rejection>;

/// Hands the batches to their owners, and returns the future of the reply.
pub async fn start<P: Platform>(call: Call<P>, request: ProduceRequest) -> impl Future<Output = Reply> {
    let view = call.shard.view();
    let acks = request.acks;
    let transactional = request.transactional_id.is_some();
    let terms = Terms {
        acks,
        transactional,
        now_ms: P::wall_ms(),
        expansion_left_bytes: Cell::new(EXPANSION_MAX_BYTES),
    };
    let mut scatter = Scatter::default();
    let mut topics = Vec::with_capacity(request.topic_data.len());
    for topic in request.topic_data.into_iter().filter(|topic| !topic.partition_data.is_empty()) {
        let route = if call.version >= 13 { view.with_id(topic.topic_id) } else { view.named(&topic.name) };
        let mut partitions = Vec::with_capacity(topic.partition_data.len());
        for data in topic.partition_data {
            let mut answer = PartitionProduceResponse::default().with_index(data.index).with_base_offset(-1);
            match accept(&call, &terms, route, data).await {
                Ok((place, batch)) => scatter.add(place, (topics.len(), partitions.len()), batch),
                Err(rejection) => fill(&mut answer, Err(rejection)),
            }
            partitions.push(answer);
            P::share_core().await;
        }
        let answer = TopicProduceResponse::default().with_name(topic.name).with_topic_id(topic.topic_id);
        topics.push(answer.with_partition_responses(partitions));
    }

    let owners = scatter.into_shards();
    let appends =
        owners.map(|(owner, batches)| call.shard.on(owner, move |owner| append(owner, batches, acks != 0)));
    let appends: SmallVec<[_; 1]> = appends.collect();
    async move {
        for append in appends {
            for ((topic, partition), outcome) in append.await {
                fill(&mut topics[topic].partition_responses[partition], outcome);
            }
        }
        let mut answers = topics.iter().flat_map(|topic| &topic.partition_responses);
        match acks {
            // Closing is the only way to tell this producer that something went wrong.
            0 if answers.any(|answer| answer.error_code != 0) => Reply::Close,
            0 => Reply::Nothing,
            _ => call.reply(&ProduceResponse::default().with_responses(topics)),
        }
    }
}

async fn accept<P: Platform>(
    call: &Call<P>,
    terms: &Terms,
    route: Result<&Route, ResponseError>,
    data: PartitionProduceData,
) -> Result<(Place, ValidBatch), Rejection> {
    let route = route?;
    let place = route.place(data.index)?;
    if !(-1..=1).contains(&terms.acks) {
        return Err(ResponseError::InvalidRequiredAcks.into());
    }
    if is_internal(&route.topic.name) {
        return Err(Rejection::new(
            ResponseError::InvalidTopicException,
            "clients may not write to an internal topic",
        ));
    }
    let rules = Rules {
        topic: &route.config,
        now_ms: terms.now_ms,
        zstd_allowed: call.version >= 7,
        expansion_left_bytes: &terms.expansion_left_bytes,
    };
    let batch = validate::<P>(data.records.unwrap_or_default(), &rules, &call.shard.inflater).await?;
    match (batch.header.is_transactional(), terms.transactional) {
        (false, _) => Ok((place, batch)),
        (true, false) => Err(ResponseError::TransactionalIdAuthorizationFailed.into()),
        (true, true) => {
            Err(Rejection::new(ResponseError::InvalidTxnState, "this broker has no transactions"))
        }
    }
}

/// Appends at once, so that batches keep their order. The future waits until they are committed, if asked to.
fn append<P: Platform>(
    owner: &Rc<Shard<P>>,
    batches: Vec<Item<ValidBatch>>,
    wait: bool,
) -> impl Future<Output = Vec<(Slot, Outcome)>> + use<P> {
    let now_ms = P::wall_ms();
    let append_one = |id, batch| {
        if owner.store.disk_is_low() {
            return Err(Rejection::new(ResponseError::KafkaStorageError, "the broker's disk is nearly full"));
        }
        let partition = owner.partition(id)?;
        Ok((partition.append(batch, now_ms)?, partition))
    };
    let appended: Vec<_> =
        batches.into_iter().map(|item| (item.slot, append_one(item.id, item.value))).collect();
    async move {
        for (batch, partition) in appended.iter().flat_map(|(_, outcome)| outcome).filter(|_| wait) {
            partition.committed(batch.end).await;
        }
        let with_start = |(batch, partition): (_, Rc<Partition<P>>)| (batch, partition.watermarks().start);
        appended.into_iter().map(|(slot, outcome)| (slot, outcome.map(with_start))).collect()
    }
}

fn fill(answer: &mut PartitionProduceResponse, outcome: Outcome) {
    match outcome {
        Ok((appended, log_start)) => {
            answer.base_offset = appended.first.0;
            answer.log_append_time_ms = appended.append_time_ms.unwrap_or(-1);
            answer.log_start_offset = log_start.0;
        }
        Err(Rejection { error, message, record }) => {
            answer.error_code = error.code();
            answer.error_message = message.as_deref().map(text);
            let at_fault = |index| {
                let fault = BatchIndexAndErrorMessage::default().with_batch_index(index);
                fault.with_batch_index_error_message(answer.error_message.clone())
            };
            answer.record_errors = record.map(at_fault).into_iter().collect();
        }
    }
}
