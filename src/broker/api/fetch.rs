//! Fetch. Owners answer with slices of their buffers, and the connection's shard sends them as they lie.

use std::rc::Rc;
use std::time::Duration;

use futures_lite::future::or;
use futures_util::future::{join_all, select_all};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_response::{
    AbortedTransaction, EpochEndOffset, FetchableTopicResponse, NodeEndpoint, PartitionData,
};
use kafka_protocol::messages::{FetchRequest, FetchResponse};

use super::redirects::Redirects;
use super::scatter::{Item, Scatter, Slot};
use super::{Call, Reply, wait_limit};
use crate::broker::request_memory::ELEMENT_OVERHEAD_BYTES;
use crate::broker::shard::Shard;
use crate::broker::view::ShardId;
use crate::partition::{Isolation, Watermarks};
use crate::platform::{Budget, Platform, timeout};
use crate::protocol::{Gathered, encode_fetch_response};
use crate::storage::{AbortedEntry, Fetched};
use crate::types::{LeaderEpoch, Offset, PartitionId};

/// How much longer a fetch waits once others need its memory. Any less, and its client would spin.
const CROWDED_WAIT: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
struct Wanted {
    epoch: LeaderEpoch,
    /// The epoch of the record before `from`, as the client has it. Negative if it does not say.
    last_epoch: LeaderEpoch,
    from: Offset,
    max_bytes: usize,
    isolation: Isolation,
}

struct Found {
    marks: Watermarks,
    fetched: Fetched,
    aborted: Vec<AbortedEntry>,
    /// Where the client's copy of the log parts from ours.
    diverging: Option<(LeaderEpoch, Offset)>,
}

type Read = Result<Found, ResponseError>;
type ByShard = Vec<(ShardId, Vec<Item<Wanted>>)>;

pub async fn fetch<P: Platform>(
    call: Call<P>,
    mut request: FetchRequest,
    frame_bytes: usize,
    elements: usize,
) -> Reply {
    let sessions = &call.shard.fetch_sessions;
    let begun = sessions.borrow_mut().begin(&mut request, call.version >= 13, P::now(), P::random);
    let session = match begun {
        Ok(session) => session,
        Err(error) => return call.reply(&FetchResponse::default().with_error_code(error.code())),
    };
    let mut reads = Vec::new();
    let wanted = route(&call, &request, &mut reads);
    let budget = call.shard.requests.for_frame(true, frame_bytes);
    let wide = call.shard.requests.for_elements(true, elements);
    // The connection has charged only for the partitions that the request itself names.
    let partitions: usize = reads.iter().map(Vec::len).sum();
    let _charge = session.is_incremental.then(|| budget.force(partitions * ELEMENT_OVERHEAD_BYTES));
    poll(&call, &request, &wanted, [budget, wide.unwrap_or(budget)], &mut reads).await;

    let mut response = FetchResponse::default().with_session_id(session.id);
    let mut records = Vec::new();
    let mut left_bytes = max_bytes(&call, &request);
    let mut first = true;
    let (view, mut redirects) = (call.shard.view(), Redirects::default());
    for (topic, reads) in request.topics.iter().zip(reads) {
        let mut answer =
            FetchableTopicResponse::default().with_topic(topic.topic.clone()).with_topic_id(topic.topic_id);
        for (asked, read) in topic.partitions.iter().zip(reads) {
            let mut data =
                PartitionData::default().with_partition_index(asked.partition).with_high_watermark(-1);
            let (mut slices, mut left_out) = (Vec::new(), Vec::new());
            match read {
                Err(error) => {
                    data.error_code = error.code();
                    if call.version >= 16
                        && let Some((leader, epoch)) = redirects.add(
                            &view,
                            &call.client.listener,
                            view.with_id(topic.topic_id),
                            asked.partition,
                            error,
                        )
                    {
                        (data.current_leader.leader_id, data.current_leader.leader_epoch) = (leader, epoch);
                    }
                }
                Ok(Found { marks, fetched, aborted, diverging }) => {
                    if let Some((epoch, end)) = diverging {
                        data.diverging_epoch =
                            EpochEndOffset::default().with_epoch(epoch.0).with_end_offset(end.0);
                    }
                    (data.high_watermark, data.last_stable_offset) = (marks.high.0, marks.stable.0);
                    data.log_start_offset = marks.start.0;
                    // Each shard may exceed the limits with its first batch, and only one of them may stand.
                    if first || fetched.bytes <= left_bytes.min(asked.partition_max_bytes.max(0) as usize) {
                        left_bytes = left_bytes.saturating_sub(fetched.bytes);
                        first &= fetched.bytes == 0;
                        (slices, left_out) = (fetched.slices, aborted);
                    }
                }
            }
            let has_news = !slices.is_empty() || data.diverging_epoch.epoch >= 0;
            if !sessions.borrow_mut().must_tell(session, topic, &data, has_news) {
                continue;
            }
            let lists_aborted = match ResponseError::try_from_code(data.error_code) {
                None => Isolation::from_level(request.isolation_level) == Isolation::Committed,
                Some(error) => matches!(
                    error,
                    ResponseError::UnknownTopicOrPartition
                        | ResponseError::UnknownTopicId
                        | ResponseError::TopicAuthorizationFailed
                ),
            };
            let left_out = left_out.iter().map(|entry| {
                AbortedTransaction::default()
                    .with_producer_id(entry.producer().into())
                    .with_first_offset(entry.span().start.0)
            });
            answer.partitions.push(data.with_aborted_transactions(lists_aborted.then(|| left_out.collect())));
            records.push(slices);
        }
        if !answer.partitions.is_empty() {
            response.responses.push(answer);
        }
    }
    response.node_endpoints.extend(redirects.brokers().map(|broker| {
        NodeEndpoint::default()
            .with_node_id(broker.node_id)
            .with_host(broker.host)
            .with_port(broker.port)
            .with_rack(broker.rack)
    }));
    let mut frame = Gathered::default();
    encode_fetch_response(call.correlation_id, call.version, &response, records, &mut frame);
    Reply::Gathered(frame)
}

fn max_bytes<P: Platform>(call: &Call<P>, request: &FetchRequest) -> usize {
    (request.max_bytes.max(0) as usize).min(call.shard.node.config.fetch_max_bytes)
}

/// Sorts the partitions by owner, and gives `reads` an entry for each, which stands unless its owner answers.
fn route<P: Platform>(call: &Call<P>, request: &FetchRequest, reads: &mut Vec<Vec<Read>>) -> ByShard {
    let view = call.shard.view();
    let claims_replica = request.replica_id.0 >= 0 || request.replica_state.replica_id.0 >= 0;
    let (isolation, mut scatter) = (Isolation::from_level(request.isolation_level), Scatter::default());
    for topic in &request.topics {
        let route = match call.version {
            _ if claims_replica => Err(ResponseError::ClusterAuthorizationFailed),
            13.. => call.topic_with_id(&view, topic.topic_id),
            _ => call.topic(&view, &topic.topic),
        };
        let entries = topic.partitions.iter().enumerate().map(|(index, asked)| {
            let (epoch, from) = (LeaderEpoch(asked.current_leader_epoch), Offset(asked.fetch_offset));
            let last_epoch = LeaderEpoch(asked.last_fetched_epoch);
            let max_bytes = asked.partition_max_bytes.max(0) as usize;
            let wanted = Wanted { epoch, last_epoch, from, max_bytes, isolation };
            scatter.add(route?.place(asked.partition)?, (reads.len(), index), wanted);
            Err(ResponseError::UnknownServerError)
        });
        reads.push(entries.collect());
    }
    scatter.into_shards().collect()
}

/// Reads until there is enough, something is wrong, or the time is up, or `budget` is needed.
async fn poll<P: Platform>(
    call: &Call<P>,
    request: &FetchRequest,
    wanted: &ByShard,
    held: [&Budget; 2],
    reads: &mut [Vec<Read>],
) {
    let mut deadline = P::now() + wait_limit(request.max_wait_ms);
    let max_bytes = max_bytes(call, request);
    let min_bytes = (request.min_bytes.max(0) as usize).min(max_bytes.max(1));
    let partitions: usize = wanted.iter().map(|(_, items)| items.len()).sum();
    loop {
        let rounds = wanted.iter().map(|(owner, items)| {
            let (items, share) = (items.clone(), max_bytes * items.len() / partitions);
            call.shard.on(*owner, move |owner| read_owned(owner.clone(), items, share))
        });
        for ((topic, partition), read) in join_all(rounds).await.into_iter().flatten() {
            reads[topic][partition] = read;
        }
        let all = || reads.iter().flatten();
        let bytes: usize = all().flatten().map(|found| found.fetched.bytes).sum();
        let failed_or_behind = all()
            .any(|read| read.as_ref().map_or(true, |found| found.fetched.more || found.diverging.is_some()));
        let left = deadline.saturating_duration_since(P::now());
        if bytes >= min_bytes || failed_or_behind || partitions == 0 || left.is_zero() {
            return;
        }
        // Whenever the missing bytes have come, some shard has had at least its share of them.
        let share = (min_bytes - bytes).div_ceil(wanted.len()) as u64;
        let waits = wanted.iter().map(|(owner, items)| {
            let seen = |item: &Item<_>| Some((item.id, reads[item.slot.0][item.slot.1].as_ref().ok()?.marks));
            let seen = items.iter().filter_map(seen).collect();
            Box::pin(call.shard.on(*owner, move |owner| until_grown(owner.clone(), seen, share)))
        });
        let crowded = async {
            or(held[0].until_wanted(), held[1].until_wanted()).await;
            P::sleep(CROWDED_WAIT).await;
            None
        };
        if or(timeout::<P, _>(left, select_all(waits)), crowded).await.is_none() {
            if min_bytes == 1 {
                return;
            }
            deadline = P::now();
        }
    }
}

async fn read_owned<P: Platform>(
    owner: Rc<Shard<P>>,
    items: Vec<Item<Wanted>>,
    max_bytes: usize,
) -> Vec<(Slot, Read)> {
    let mut reads = Vec::with_capacity(items.len());
    let mut taken_bytes = 0;
    for Item { slot, id, value: wanted } in items {
        let read = async {
            let partition = owner.partition(id)?;
            partition.admit(wanted.epoch)?;
            if let diverging @ Some(_) = partition.divergence(wanted.last_epoch, wanted.from)? {
                let (marks, fetched) = (partition.watermarks(), Fetched::default());
                return Ok(Found { marks, fetched, aborted: Vec::new(), diverging });
            }
            let room = wanted.max_bytes.min(max_bytes.saturating_sub(taken_bytes));
            let (marks, fetched, aborted) =
                partition.read(wanted.from, room, taken_bytes == 0, wanted.isolation).await?;
            Ok(Found { marks, fetched, aborted, diverging: None })
        };
        let read = read.await;
        taken_bytes += read.as_ref().map_or(0, |found| found.fetched.bytes);
        reads.push((slot, read));
        P::share_core().await;
    }
    reads
}

/// Waits until the partitions have committed `bytes` more between them than was `seen`, or until a
/// transaction ends that held back any amount.
async fn until_grown<P: Platform>(owner: Rc<Shard<P>>, seen: Vec<(PartitionId, Watermarks)>, bytes: u64) {
    let watched = seen.into_iter().map(|(id, seen)| Ok((owner.partition(id)?, seen)));
    let Ok(watched) = watched.collect::<Result<Vec<_>, ResponseError>>() else { return };
    let growth = |now: Watermarks, seen: &Watermarks| match seen.stable < seen.high.min(now.stable) {
        true => bytes,
        false => now.committed_bytes - seen.committed_bytes,
    };
    let grown = || watched.iter().map(|(partition, seen)| growth(partition.watermarks(), seen)).sum::<u64>();
    while grown() < bytes && watched.iter().all(|(partition, _)| partition.check_leading().is_ok()) {
        select_all(watched.iter().map(|(partition, _)| partition.progress().next())).await;
    }
}
