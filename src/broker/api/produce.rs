//! Produce. Batches are validated on the connection's shard, and appended by their partitions' owners.
//!
//! A transaction's first batch in a partition needs its coordinator's leave. The connection reads nothing more
//! until that has come, so the producer's next batch cannot overtake it.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::produce_request::PartitionProduceData;
use kafka_protocol::messages::produce_response::{
    BatchIndexAndErrorMessage, NodeEndpoint, PartitionProduceResponse, TopicProduceResponse,
};
use kafka_protocol::messages::{ProduceRequest, ProduceResponse};
use smallvec::SmallVec;

use super::redirects::Redirects;
use super::scatter::{Item, Scatter, Slot};
use super::{Call, Reply, wait_limit};
use crate::broker::shard::Shard;
use crate::broker::view::{Place, Route, View};
use crate::cluster::is_internal;
use crate::partition::{Acks, Appended, Leave, Partition};
use crate::platform::{Network, Platform, timeout};
use crate::protocol::text;
use crate::record::{BatchHeader, Rejection, Rules, ValidBatch, validate};
use crate::security::Kind;
use crate::types::{Offset, PartitionId};

/// The most that all of one request's batches may expand to.
const EXPANSION_MAX_BYTES: usize = 1 << 30;

/// What holds for every partition of a request.
struct Terms {
    acks: i16,
    /// It has a transactional id that the client may use.
    transactional: bool,
    now_ms: i64,
    expansion_left_bytes: Cell<usize>,
}

/// Where a batch went, and the log's start.
type Outcome = Result<(Appended, Offset), Rejection>;

/// Hands the batches to their owners, and returns the future of the reply.
pub async fn start<P: Network>(call: Call<P>, request: ProduceRequest) -> impl Future<Output = Reply> {
    let view = call.shard.view();
    let (acks, now_ms) = (request.acks, P::wall_ms());
    let transactional_id =
        request.transactional_id.filter(|id| call.permit(Kind::TransactionalId, id).is_ok());
    let transactional = transactional_id.is_some();
    let terms = Terms { acks, transactional, now_ms, expansion_left_bytes: Cell::new(EXPANSION_MAX_BYTES) };
    let (mut scatter, mut held) = (Scatter::default(), Vec::new());
    let mut topics = Vec::with_capacity(request.topic_data.len());
    for topic in request.topic_data.into_iter().filter(|topic| !topic.partition_data.is_empty()) {
        let answer = TopicProduceResponse::default().with_name(topic.name).with_topic_id(topic.topic_id);
        let route = route(&call, &view, &answer);
        let mut partitions = Vec::with_capacity(topic.partition_data.len());
        for data in topic.partition_data {
            if !(topics.is_empty() && partitions.is_empty()) {
                P::share_core().await;
            }
            let mut answer = PartitionProduceResponse::default().with_index(data.index).with_base_offset(-1);
            let header = data.records.as_deref().and_then(BatchHeader::at).copied();
            match accept(&call, &terms, route, data)
                .await
                .inspect_err(|it| note_refusal(&call.shard, header, it))
            {
                Ok((place, batch)) if batch.header.is_transactional() => {
                    held.push((place, (topics.len(), partitions.len()), batch))
                }
                Ok((place, batch)) => scatter.add(place, (topics.len(), partitions.len()), batch),
                Err(rejection) => fill(&mut answer, Err(rejection)),
            }
            partitions.push(answer);
        }
        topics.push(answer.with_partition_responses(partitions));
    }

    let mut leaves = BTreeMap::new();
    if let Some(id) = transactional_id.filter(|_| !held.is_empty()) {
        // Boxed, so that no other produce carries it in its future.
        let granted = Box::pin(get_leaves(&call, &id, &held)).await;
        for ((place, slot, batch), leave) in held.into_iter().zip(granted) {
            match leave
                .map_err(Rejection::from)
                .inspect_err(|it| note_refusal(&call.shard, Some(batch.header), it))
            {
                Ok(leave) => {
                    leaves.extend(leave.map(|leave| (place.id, leave)));
                    scatter.add(place, slot, batch);
                }
                Err(rejection) => fill(&mut topics[slot.0].partition_responses[slot.1], Err(rejection)),
            }
        }
    }

    let (owners, patience) = (scatter.into_shards(), wait_limit(request.timeout_ms));
    let appends = owners.map(|(owner, batches)| {
        let leaves = leaves.clone();
        // Boxed, or the reply's future would have room for it three times over, and be copied whole.
        Box::pin(call.shard.on(owner, move |owner| append(owner, batches, &leaves, acks, now_ms, patience)))
    });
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
            _ => call.reply(&respond(&call, topics)),
        }
    }
}

fn route<'a, P: Platform>(
    call: &Call<P>,
    view: &'a View,
    topic: &TopicProduceResponse,
) -> Result<&'a Route, ResponseError> {
    if call.version >= 13 { call.topic_with_id(view, topic.topic_id) } else { call.topic(view, &topic.name) }
}

fn respond<P: Platform>(call: &Call<P>, mut topics: Vec<TopicProduceResponse>) -> ProduceResponse {
    let (view, mut redirects) = (call.shard.view(), Redirects::default());
    let misled = ResponseError::NotLeaderOrFollower;
    let is_misled =
        |answer: &PartitionProduceResponse| call.version >= 10 && answer.error_code == misled.code();
    for topic in topics.iter_mut().filter(|topic| topic.partition_responses.iter().any(is_misled)) {
        let route = route(call, &view, topic);
        for answer in topic.partition_responses.iter_mut().filter(|answer| is_misled(answer)) {
            if let Some(leader) = redirects.add(&view, &call.client.listener, route, answer.index, misled) {
                (answer.current_leader.leader_id, answer.current_leader.leader_epoch) = leader;
            }
        }
    }
    let endpoints = redirects.brokers().map(|broker| {
        NodeEndpoint::default()
            .with_node_id(broker.node_id)
            .with_host(broker.host)
            .with_port(broker.port)
            .with_rack(broker.rack)
    });
    ProduceResponse::default().with_responses(topics).with_node_endpoints(endpoints.collect())
}

fn note_refusal<P: Platform>(shard: &Shard<P>, header: Option<BatchHeader>, rejection: &Rejection) {
    if let Some(header) = header.filter(|it| it.producer_id.get() >= 0 && rejection.error.is_retriable()) {
        shard.node.turned_away.note(header.producer_id.get(), P::now());
    }
}

async fn accept<P: Platform>(
    call: &Call<P>,
    terms: &Terms,
    route: Result<&Route, ResponseError>,
    data: PartitionProduceData,
) -> Result<(Place, ValidBatch), Rejection> {
    let header = data.records.as_deref().and_then(BatchHeader::at);
    if !terms.transactional && header.is_some_and(|it| it.is_plausible() && it.is_transactional()) {
        return Err(ResponseError::TransactionalIdAuthorizationFailed.into());
    }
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
    Ok((place, batch))
}

/// One outcome for each batch. It needs no leave if its transaction is open in its partition.
async fn get_leaves<P: Network>(
    call: &Call<P>,
    id: &str,
    held: &[(Place, Slot, ValidBatch)],
) -> Vec<Result<Option<Leave>, ResponseError>> {
    let (author, renews, mut scatter) = (held[0].2.header.author(), call.renews_epochs(), Scatter::default());
    for (index, (place, _, batch)) in
        held.iter().enumerate().filter(|(_, (.., it))| it.header.author() == author)
    {
        scatter.add(*place, (index, 0), batch.header);
    }
    let asked = scatter.ask_each(&call.shard, async move |owner, partition, header| {
        let wanted = check_start(owner, partition, &header).and_then(|()| partition.wants_leave(author));
        match wanted.map_err(|rejection| rejection.error)? {
            Some(_) if renews && header.base_sequence != 0 && !partition.knows_producer(author.id) => {
                Err(ResponseError::OutOfOrderSequenceNumber)
            }
            wanted => Ok(wanted),
        }
    });
    let mut wanted = vec![Err(ResponseError::InvalidProducerIdMapping); held.len()];
    asked.await.for_each(|((index, _), epoch)| wanted[index] = epoch);
    let wanting = held.iter().zip(&wanted).filter(|(_, wanted)| matches!(wanted, Ok(Some(_))));
    let partitions: Vec<_> = wanting.map(|((place, ..), _)| place.id).collect();
    let stamp = match partitions.is_empty() {
        true => Ok(Default::default()),
        false => call.ask_leave(id, author, partitions, ResponseError::NotEnoughReplicas).await,
    };
    let leave = |leader_epoch| stamp.map(|stamp| Leave { leader_epoch, stamp });
    wanted.into_iter().map(|wanted| wanted?.map(leave).transpose()).collect()
}

/// A producer that the partition does not know may not start past a batch that was just turned away.
fn check_start<P: Platform>(
    owner: &Shard<P>,
    partition: &Partition<P>,
    header: &BatchHeader,
) -> Result<(), Rejection> {
    let producer = header.producer_id.get();
    if producer >= 0
        && header.base_sequence != 0
        && !partition.knows_producer(producer)
        && owner.node.turned_away.has(producer, P::now())
    {
        return Err(Rejection::new(
            ResponseError::NotLeaderOrFollower,
            "an earlier batch must be sent again first",
        ));
    }
    Ok(())
}

/// Appends at once, so that batches keep their order. The future waits until they are synced as `acks` asks.
fn append<P: Platform>(
    owner: &Rc<Shard<P>>,
    batches: Vec<Item<ValidBatch>>,
    leaves: &BTreeMap<PartitionId, Leave>,
    acks: i16,
    now_ms: i64,
    patience: Duration,
) -> impl Future<Output = SmallVec<[(Slot, Outcome); 1]>> + use<P> {
    let deadline = P::now() + patience;
    let acks = match acks {
        0 => None,
        1 => Some(Acks::Leader),
        _ => Some(Acks::InSync),
    };
    let admit = |id| {
        let partition = owner.partition(id)?;
        partition.check_leading()?;
        if partition.store().disk_is_low() {
            return Err(Rejection::new(ResponseError::KafkaStorageError, "the broker's disk is nearly full"));
        }
        if acks == Some(Acks::InSync) && partition.is_short_of_replicas() {
            let problem = "fewer replicas are in sync than min.insync.replicas asks for";
            return Err(Rejection::new(ResponseError::NotEnoughReplicas, problem));
        }
        Ok(partition)
    };
    let append_one = |id, batch: ValidBatch| {
        let header = batch.header;
        let note = |rejection: &Rejection| note_refusal(owner, Some(header), rejection);
        let partition = admit(id).inspect_err(note)?;
        check_start(owner, &partition, &header)?;
        Ok::<_, Rejection>((
            partition.append(batch, leaves.get(&id).copied(), now_ms).inspect_err(note)?,
            partition,
        ))
    };
    let appended: SmallVec<[_; 1]> =
        batches.into_iter().map(|item| (item.slot, append_one(item.id, item.value))).collect();
    async move {
        let mut outcomes = SmallVec::with_capacity(appended.len());
        for (slot, appended) in appended {
            let outcome = async {
                let (batch, partition) = appended?;
                let synced = |acks| partition.synced(batch.end, batch.reign, acks);
                match acks {
                    // As in Kafka, the request's timeout is for the other replicas.
                    Some(Acks::InSync) if partition.has_followers() => {
                        let left = deadline.saturating_duration_since(P::now());
                        let in_time = Box::pin(timeout::<P, _>(left, synced(Acks::InSync))).await;
                        in_time.ok_or(ResponseError::RequestTimedOut)??;
                    }
                    Some(acks) => synced(acks).await?,
                    None => {}
                }
                Ok((batch, partition.watermarks().start))
            };
            outcomes.push((slot, outcome.await));
        }
        outcomes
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
