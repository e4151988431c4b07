//! Consumers with an assigned partition and no automatic reset, which also ask where the log ends.

use kafka_protocol::ResponseError::OffsetOutOfRange;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::{BrokerId, FetchRequest, ListOffsetsRequest};

use super::Target;
use super::client::LeaderClient;
use crate::client::Aborted;
use crate::platform::Platform;
use crate::platform::sim::Sim;
use crate::record::{Records, batches};
use crate::simulation::dice::{one_in, pick, within};
use crate::simulation::scenario::{PHOENIX, TRANSACTED};
use crate::types::Offset;

const LATEST: i64 = -1;
const EARLIEST: i64 = -2;

struct Consumer {
    client: LeaderClient,
    number: usize,
    position: Offset,
    isolation: i8,
}

/// Reads along, and now and then from the start again, which takes it to the disk.
pub async fn follow(target: Target) {
    let mut consumer = Consumer::new(LeaderClient::new(target.clone()));
    while target.wants_more() {
        let epoch = consumer.client.epoch;
        consumer.poll().await;
        // Just after a failover is when the end could seem to go back. The request names the topic, so a broker
        // that is behind might answer for another of that name. A stable offset is never below the log's
        // start, which a new leader may have lower.
        if (consumer.client.epoch != epoch || one_in(6))
            && ![PHOENIX, TRANSACTED[2]].contains(&&**target.topic)
        {
            consumer.note_end(consumer.isolation).await;
        }
        if one_in(100) {
            consumer = Consumer::new(consumer.client);
        }
        if one_in(2) {
            Sim::sleep(target.rest()).await;
        }
    }
}

pub async fn drain(target: Target) {
    let mut consumer = Consumer::new(LeaderClient::new(target.clone()));
    let mut end = None;
    while target.exists() {
        match end {
            None => end = consumer.note_end(0).await,
            Some(end) if consumer.position < end => drop(consumer.poll().await),
            Some(_) => return target.log().drain = Some(consumer.number),
        }
    }
}

impl Consumer {
    fn new(client: LeaderClient) -> Self {
        let number = client.target.log().consumers.len();
        client.target.log().consumers.push(Vec::new());
        let isolation = client.target.log().transacted.into();
        Self { client, number, position: Offset(0), isolation }
    }

    async fn poll(&mut self) -> Option<()> {
        let (target, from, isolation) = (self.client.target.clone(), self.position, self.isolation);
        let request = |epoch| {
            let partition = FetchPartition::default()
                .with_partition(target.id.index)
                .with_current_leader_epoch(epoch)
                .with_fetch_offset(from.0)
                .with_partition_max_bytes(pick(&[3000, 20_000, 1 << 20]));
            let topic =
                FetchTopic::default().with_topic_id(target.id.topic.0).with_partitions(vec![partition]);
            FetchRequest::default()
                .with_max_wait_ms(within(0..500) as i32)
                .with_min_bytes(1)
                .with_isolation_level(isolation)
                .with_topics(vec![topic])
        };
        let response = self.client.call(request).await?;
        let answer = &response.responses[0].partitions[0];
        if answer.error_code == OffsetOutOfRange.code() {
            target.log().out_of_range.push(from);
            let start = self.list_offset(EARLIEST, 0).await?;
            self.position = from.max(start);
            Sim::sleep(target.rest()).await;
        } else if self.client.accepts(answer.error_code) {
            self.take(answer.records.as_deref().unwrap_or_default(), Aborted::listed_in(answer));
            assert!(
                self.position == from || self.position.0 <= answer.high_watermark,
                "read past the watermark"
            );
        }
        Some(())
    }

    fn take(&mut self, bytes: &[u8], mut aborted: Aborted) {
        let (target, from) = (&self.client.target, self.position);
        for (index, batch) in batches(bytes).enumerate() {
            // Only the first batch may begin before the offset that was asked for.
            let straddles = index == 0 && batch.header.next_offset() > from;
            let admitted = if aborted.admits(batch) { batch.body() } else { &[] };
            for record in Records::new(admitted) {
                let offset = record.map_or(from, |record| record.offset(batch.header));
                let record = record.ok().filter(|_| batch.checksum_holds());
                let value = record.and_then(|record| target.value_of(record.key, record.value));
                if offset >= from || !straddles {
                    let mut log = target.log();
                    log.consumers[self.number].push((offset, value));
                    if value.is_some_and(|value| log.sends[value].is_open) {
                        log.read_early.push(offset);
                    }
                }
            }
            self.position = batch.header.next_offset();
            target.confirm(self.position);
        }
    }

    async fn note_end(&mut self, isolation: i8) -> Option<Offset> {
        let end = self.list_offset(LATEST, isolation).await?;
        self.client.target.log().ends.push(end);
        self.client.target.confirm(end);
        Some(end)
    }

    async fn list_offset(&mut self, timestamp: i64, isolation: i8) -> Option<Offset> {
        let target = self.client.target.clone();
        let request = |epoch| {
            let partition = ListOffsetsPartition::default()
                .with_partition_index(target.id.index)
                .with_current_leader_epoch(epoch)
                .with_timestamp(timestamp);
            let topic = ListOffsetsTopic::default().with_name(target.topic).with_partitions(vec![partition]);
            ListOffsetsRequest::default()
                .with_replica_id(BrokerId(-1))
                .with_isolation_level(isolation)
                .with_topics(vec![topic])
        };
        let answer = self.client.call(request).await?.topics.pop()?.partitions.pop()?;
        self.client.accepts(answer.error_code).then_some(Offset(answer.offset))
    }
}
