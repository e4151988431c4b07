//! Fetches some partitions of a topic from their leaders. Each leader has its own request under way, so one with
//! nothing new holds up no other.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::{FetchRequest, FetchResponse};

use super::aborted::Aborted;
use super::offsets::Positions;
use super::{Cluster, Connection, Edge, Error, Patience, REQUEST_LIMIT, Refusal, Topic};
use crate::config::Endpoint;
use crate::platform::Network;
use crate::record::batches;
use crate::types::Offset;

const FETCH_MAX_BYTES: i32 = 8 << 20;
const PARTITION_MAX_BYTES: i32 = 1 << 20;
const FETCH_WAIT: Duration = Duration::from_millis(500);

/// A stretch of one partition. It may hold no record, if all have been compacted away or deleted.
pub struct Stretch {
    pub partition: i32,
    /// The first batch may begin before this.
    pub from: Offset,
    /// Where the partition's next stretch begins.
    pub next: Offset,
    pub batches: Bytes,
    pub aborted: Aborted,
}

/// A leader, the partitions that it was asked for, and what came of it.
type Answer<P> = (Endpoint, Vec<i32>, Result<(FetchResponse, Connection<P>), Error>);

pub struct Fetcher<P: Network> {
    cluster: Cluster<P>,
    topic: Topic,
    reads_committed: bool,
    /// Where each partition's next fetch begins.
    positions: Positions,
    under_way: FuturesUnordered<LocalBoxFuture<'static, Answer<P>>>,
    /// The partitions of each request under way.
    asked: BTreeMap<Endpoint, Vec<i32>>,
    ready: VecDeque<Stretch>,
    /// Partitions whose last fetch failed. The spell of trouble lasts until there are none.
    troubled: BTreeSet<i32>,
    patience: Patience,
    turn: usize,
}

impl<P: Network> Fetcher<P> {
    pub fn new(cluster: Cluster<P>, topic: Topic, reads_committed: bool) -> Self {
        Self {
            patience: cluster.patience,
            cluster,
            topic,
            reads_committed,
            positions: Positions::new(),
            under_way: FuturesUnordered::new(),
            asked: BTreeMap::new(),
            ready: VecDeque::new(),
            troubled: BTreeSet::new(),
            turn: 0,
        }
    }

    /// Starts afresh. It must follow any call of [`next`](Self::next) that was dropped unfinished.
    pub fn assign(&mut self, positions: Positions) {
        *self =
            Self { positions, ..Self::new(self.cluster.fork(), self.topic.clone(), self.reads_committed) };
    }

    /// Fetches no more of a partition.
    pub fn finish(&mut self, partition: i32) {
        self.positions.remove(&partition);
        self.troubled.remove(&partition);
    }

    pub fn is_finished(&self) -> bool {
        self.positions.is_empty()
    }

    /// Waits until a partition's position moves.
    pub async fn next(&mut self) -> Result<Stretch, Error> {
        loop {
            if let Some(stretch) = self.ready.pop_front() {
                return Ok(stretch);
            }
            if self.is_finished() {
                return std::future::pending().await;
            }
            let mut errors = self.ask_idle_leaders();
            if let Some(answer) = self.under_way.next().await {
                errors.extend(self.take_answer(answer).await?);
            }
            if self.troubled.is_empty() {
                self.patience.restore();
            }
            // A lasting error sorts first, and wins.
            if let Some(error) = errors.into_iter().min_by_key(Error::is_passing) {
                self.patience.bear::<P>(error).await?;
                self.cluster.refresh(&mut self.topic).await?;
            }
        }
    }

    /// Returns an error for each partition that has no leader.
    fn ask_idle_leaders(&mut self) -> Vec<Error> {
        let busy: BTreeSet<_> = self.asked.values().flatten().collect();
        let (mut errors, mut by_leader) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        for &partition in self.positions.keys().filter(|partition| !busy.contains(partition)) {
            match self.topic.leader(partition) {
                Ok(leader) if self.asked.contains_key(leader) => {}
                Ok(leader) => by_leader.entry(leader.clone()).or_default().push(partition),
                Err(error) => {
                    self.troubled.insert(partition);
                    errors.push(error);
                }
            }
        }
        for (leader, mut partitions) in by_leader {
            // A broker fills a response in the request's order, which would starve the last partitions.
            self.turn += 1;
            let first = self.turn % partitions.len();
            partitions.rotate_left(first);
            let (request, connection) = (self.request(&partitions), self.cluster.take(&leader));
            self.asked.insert(leader.clone(), partitions.clone());
            let call = async move {
                let mut connection = connection.await?;
                Ok((connection.call(&request, REQUEST_LIMIT).await?, connection))
            };
            let lookout = self.cluster.lookout.clone();
            let answer = async move {
                let outcome = lookout.guard::<P, _>(&leader, FETCH_WAIT, call).await;
                (leader, partitions, outcome)
            };
            self.under_way.push(answer.boxed_local());
        }
        errors
    }

    fn request(&self, partitions: &[i32]) -> FetchRequest {
        let wanted = partitions.iter().map(|partition| {
            FetchPartition::default()
                .with_partition(*partition)
                .with_fetch_offset(self.positions[partition].0)
                .with_partition_max_bytes(PARTITION_MAX_BYTES)
        });
        let topic = FetchTopic::default().with_topic(self.topic.name.clone()).with_topic_id(self.topic.id.0);
        FetchRequest::default()
            .with_max_wait_ms(FETCH_WAIT.as_millis() as i32)
            .with_min_bytes(1)
            .with_isolation_level(self.reads_committed.into())
            .with_max_bytes(FETCH_MAX_BYTES)
            .with_topics(vec![topic.with_partitions(wanted.collect())])
    }

    /// Returns the errors that another fetch might not meet.
    async fn take_answer(&mut self, (leader, partitions, outcome): Answer<P>) -> Result<Vec<Error>, Error> {
        self.asked.remove(&leader);
        self.troubled.extend(partitions.iter().filter(|partition| self.positions.contains_key(partition)));
        let name = self.topic.name.clone();
        let response = outcome.and_then(|(response, connection)| {
            self.cluster.put_back(connection);
            Refusal::check(response.error_code, None)
                .map_err(|refusal| refusal.by(&leader, "read", &name))?;
            Ok(response)
        });
        let response = match response {
            Ok(response) => response,
            Err(error) => return Ok(vec![error]),
        };
        let mut errors = Vec::new();
        for data in response.responses.into_iter().flat_map(|topic| topic.partitions) {
            let aborted = Aborted::listed_in(&data);
            let (partition, records) = (data.partition_index, data.records.unwrap_or_default());
            let Some(&from) = self.positions.get(&partition) else { continue };
            let next = match Refusal::check(data.error_code, None) {
                Ok(()) => self.end_of(partition, from, &records)?,
                Err(refusal) if refusal.code == ResponseError::OffsetOutOfRange => {
                    self.return_to_log(partition, from).await?
                }
                Err(refusal) => {
                    errors.push(refusal.by(&leader, "read", &name));
                    continue;
                }
            };
            self.troubled.remove(&partition);
            if next != from {
                self.positions.insert(partition, next);
                self.ready.push_back(Stretch { partition, from, next, batches: records, aborted });
            }
        }
        Ok(errors)
    }

    /// Compaction keeps a batch's range of offsets when it removes its records, so the headers tell the way on.
    fn end_of(&self, partition: i32, from: Offset, records: &[u8]) -> Result<Offset, Error> {
        /// Where every format of batch has its version.
        const MAGIC_AT: usize = 16;
        match batches(records).last() {
            Some(last) => Ok(last.header.next_offset().max(from)),
            None if records.get(MAGIC_AT).is_some_and(|&magic| magic != 2) => Err(Error::Damaged {
                topic: self.topic.name.to_string(),
                partition,
                offset: from,
                cause: "it is not in the format that Kafka has used since 0.11".into(),
            }),
            None => Ok(from),
        }
    }

    /// The end of the log that is nearer to an offset outside it.
    async fn return_to_log(&mut self, partition: i32, from: Offset) -> Result<Offset, Error> {
        let start =
            self.cluster.offsets(&mut self.topic, Some(&[partition]), Edge::Earliest).await?[&partition];
        let end = self.cluster.offsets(&mut self.topic, Some(&[partition]), Edge::Latest).await?[&partition];
        let next = from.min(end).max(start);
        if next != from {
            let error =
                Error::NoOffset { topic: self.topic.name.to_string(), partition, offset: from, start, end };
            (self.patience.warn)(&format!("{error}. Going on from {next}"));
        }
        Ok(next)
    }
}
