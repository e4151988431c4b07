//! An idempotent producer for one topic. It works in rounds: one request to each leader at once, with all that
//! has gathered since the last round. So a lone record leaves at once, and a stream makes large batches.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use kafka_protocol::ResponseError::{DuplicateSequenceNumber, MessageTooLarge, RecordListTooLarge};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{ApiKey, InitProducerIdRequest, ProduceRequest, ProduceResponse};

use super::change::BROKER_LIMIT_MS;
use super::lanes::{Lanes, Outgoing, Shrunk};
use super::{Cluster, Error, REQUEST_LIMIT, Refusal, Topic};
use crate::config::Endpoint;
use crate::platform::Network;
use crate::record::Codec;

/// A round is full at this size.
const ROUND_BYTES: usize = 2 << 20;
/// Metadata older than this is read again before it places a record, in case the topic has grown.
const METADATA_MAX_AGE: Duration = Duration::from_secs(5);

pub struct Producer<P: Network> {
    cluster: Cluster<P>,
    topic: Topic,
    described: Instant,
    partition: Option<i32>,
    lanes: Lanes,
    acknowledged: u64,
    too_large: Vec<u64>,
}

impl<P: Network> Producer<P> {
    /// Every record goes to `partition`, if one is given.
    pub async fn open(
        mut cluster: Cluster<P>,
        name: &str,
        partition: Option<i32>,
        codec: Codec,
    ) -> Result<Self, Error> {
        let topic = match cluster.find_topic(name).await {
            Err(Error::NoTopic(_)) => {
                let topic = cluster.find_or_create_topic(name).await?;
                (cluster.patience.warn)(&format!(
                    "topic {name} did not exist, and the broker has created it"
                ));
                topic
            }
            found => found?,
        };
        partition.map_or(Ok(()), |partition| topic.check_partition(partition))?;
        let request = InitProducerIdRequest::default().with_transactional_id(None);
        let register = async |cluster: &mut Cluster<P>| {
            let address = cluster.any_broker().await?;
            let response = cluster.call(&address, &request).await?;
            Refusal::check(response.error_code, None)
                .map_err(|refusal| refusal.by(&address, "register a producer for", name))?;
            Ok(response)
        };
        let identity = cluster.retry(register).await?;
        let turn = P::random() as usize % topic.partitions.len();
        let lanes = Lanes::new(identity.producer_id.0, identity.producer_epoch, codec, turn);
        Ok(Self {
            cluster,
            topic,
            described: P::now(),
            partition,
            lanes,
            acknowledged: 0,
            too_large: Vec::new(),
        })
    }

    /// Queues records for the next [`flush`](Self::flush).
    pub async fn push(&mut self, records: Vec<Outgoing>) -> Result<(), Error> {
        let is_stale = P::now() > self.described + METADATA_MAX_AGE;
        let refreshed = if is_stale { self.refresh().await } else { Ok(()) };
        for record in records {
            let partitions = self.topic.partitions.len();
            let partition =
                self.partition.unwrap_or_else(|| self.lanes.place(record.key.as_deref(), partitions));
            self.lanes.push(partition, record);
        }
        refreshed
    }

    pub fn is_full(&self) -> bool {
        self.lanes.waiting_bytes() >= ROUND_BYTES
    }

    pub fn acknowledged(&self) -> u64 {
        self.acknowledged
    }

    /// The number of the first record whose fate is still open.
    pub fn oldest_waiting(&self) -> Option<u64> {
        self.lanes.oldest_waiting()
    }

    /// The numbers of the records given up since the last call, each too large for the topic by itself.
    pub fn take_too_large(&mut self) -> Vec<u64> {
        std::mem::take(&mut self.too_large)
    }

    /// Returns once every queued record is acknowledged by all in-sync replicas, or given up as too large.
    pub async fn flush(&mut self) -> Result<(), Error> {
        let mut patience = self.cluster.patience;
        while self.lanes.waiting_bytes() > 0 {
            // A lasting error sorts first, and wins.
            match self.round().await.into_iter().min_by_key(Error::is_passing) {
                None => patience.restore(),
                Some(error) => {
                    patience.bear::<P>(error).await?;
                    self.refresh().await?;
                }
            }
        }
        Ok(())
    }

    async fn refresh(&mut self) -> Result<(), Error> {
        self.described = P::now();
        self.cluster.refresh(&mut self.topic).await
    }

    async fn round(&mut self) -> Vec<Error> {
        let (mut errors, mut by_leader) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        for (partition, batch) in self.lanes.batches(P::wall_ms()) {
            let data = PartitionProduceData::default().with_index(partition).with_records(Some(batch));
            match self.topic.leader(partition) {
                Ok(leader) => by_leader.entry(leader.clone()).or_default().push(data),
                Err(error) => errors.push(error),
            }
        }
        let calls = by_leader.into_iter().map(|(leader, batches)| {
            let partitions: Vec<_> = batches.iter().map(|data| data.index).collect();
            let topic =
                TopicProduceData::default().with_name(self.topic.name.clone()).with_topic_id(self.topic.id.0);
            let request = ProduceRequest::default()
                .with_acks(-1)
                .with_timeout_ms(BROKER_LIMIT_MS)
                .with_topic_data(vec![topic.with_partition_data(batches)]);
            let (connection, lookout) = (self.cluster.take(&leader), self.cluster.lookout.clone());
            async move {
                let call = async {
                    let mut connection = connection.await?;
                    Ok((connection.call(&request, REQUEST_LIMIT).await?, connection))
                };
                (partitions, lookout.guard::<P, _>(&leader, Duration::ZERO, call).await)
            }
        });
        for (partitions, outcome) in join_all(calls).await {
            match outcome {
                Ok((response, connection)) => {
                    errors.extend(self.settle(&partitions, &response, connection.address()));
                    self.cluster.put_back(connection);
                }
                Err(error) => {
                    partitions.into_iter().for_each(|partition| self.lanes.doubt(partition));
                    errors.push(error);
                }
            }
        }
        errors
    }

    fn settle(&mut self, partitions: &[i32], response: &ProduceResponse, address: &Endpoint) -> Vec<Error> {
        let answers = response.responses.iter().flat_map(|topic| &topic.partition_responses);
        let answers: BTreeMap<_, _> = answers.map(|answer| (answer.index, answer)).collect();
        let settle = |&partition: &i32| {
            let Some(answer) = answers.get(&partition) else {
                return Some(Error::omission(address, ApiKey::Produce));
            };
            let reason =
                answer.record_errors.first().and_then(|error| error.batch_index_error_message.as_ref());
            let refusal = Refusal::check(answer.error_code, reason.or(answer.error_message.as_ref())).err();
            let Some(refusal) = refusal.filter(|refusal| refusal.code != DuplicateSequenceNumber) else {
                self.acknowledged += self.lanes.acknowledge(partition) as u64;
                return None;
            };
            if matches!(refusal.code, MessageTooLarge | RecordListTooLarge) {
                match self.lanes.shrink(partition) {
                    Shrunk::Split => return None,
                    Shrunk::Dropped(number) => {
                        self.too_large.push(number);
                        return None;
                    }
                    Shrunk::InDoubt => {}
                }
            }
            self.lanes.doubt(partition);
            Some(refusal.by(address, "write to", &self.topic.name))
        };
        partitions.iter().filter_map(settle).collect()
    }
}
