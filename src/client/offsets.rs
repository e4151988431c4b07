//! Where partitions' logs begin and end, and where they reach a time. Only a leader knows.

use std::collections::BTreeMap;
use std::time::Duration;

use kafka_protocol::messages::ListOffsetsRequest;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};

use super::{Cluster, Connection, Error, REQUEST_LIMIT, Refusal, Topic};
use crate::platform::Network;
use crate::types::Offset;

const LEADER_POLL: Duration = Duration::from_millis(50);

/// Offsets by partition, within one topic.
pub type Positions = BTreeMap<i32, Offset>;

/// A place in a partition's log.
#[derive(Clone, Copy, Debug)]
pub enum Edge {
    Earliest,
    Latest,
    /// Where the first open transaction begins, or else the latest.
    Stable,
    /// The first record at or after a time in milliseconds since 1970. Its offset is -1 if there is none.
    Time(i64),
}

impl Edge {
    fn timestamp(self) -> i64 {
        match self {
            Self::Earliest => -2,
            Self::Latest | Self::Stable => -1,
            Self::Time(ms) => ms,
        }
    }
}

impl<P: Network> Cluster<P> {
    /// Waits until every partition has a leader that answers for it. Returns the topic and where each log ends.
    ///
    /// Metadata names a new leader before that broker has opened the log, so only asking it settles this.
    pub async fn wait_for_leaders(&mut self, name: &str) -> Result<(Topic, Vec<Offset>), Error> {
        let deadline = P::now() + REQUEST_LIMIT;
        // With no other broker to take over, one that cannot be reached is not worth waiting for.
        let is_usual = |error: &Error, brokers: usize| {
            matches!(error, Error::NoTopic(_) | Error::NoLeader { .. })
                || (error.is_passing() && (brokers > 1 || error.code().is_some()))
        };
        loop {
            let attempt = async {
                let topic = self.topic(name).await?;
                let ends = self.ask_leaders(&topic, Some(&topic.indexes()), Edge::Latest).await?;
                Ok((topic, ends.into_values().collect()))
            };
            match attempt.await {
                Err(error) if is_usual(&error, self.brokers().len()) && P::now() < deadline => {
                    self.move_home();
                    P::sleep(LEADER_POLL).await;
                }
                outcome => return outcome,
            }
        }
    }

    /// One edge of each of `partitions`, or of all that have a leader. Follows leaders that move.
    pub async fn offsets(
        &mut self,
        topic: &mut Topic,
        partitions: Option<&[i32]>,
        edge: Edge,
    ) -> Result<Positions, Error> {
        let mut patience = self.patience;
        loop {
            match self.ask_leaders(topic, partitions, edge).await {
                Ok(offsets) => return Ok(offsets),
                Err(error) => patience.bear::<P>(error).await?,
            }
            self.refresh(topic).await?;
        }
    }

    async fn ask_leaders(
        &mut self,
        topic: &Topic,
        partitions: Option<&[i32]>,
        edge: Edge,
    ) -> Result<Positions, Error> {
        let mut by_leader = if partitions.is_none() { topic.by_leader() } else { BTreeMap::new() };
        for &partition in partitions.unwrap_or_default() {
            by_leader.entry(topic.leader(partition)?).or_default().push(partition);
        }
        let mut offsets = Positions::new();
        for (leader, led) in by_leader {
            let found =
                self.using(leader, async |connection| connection.offsets(topic, &led, edge).await).await?;
            offsets.extend(led.into_iter().zip(found));
        }
        Ok(offsets)
    }
}

impl<P: Network> Connection<P> {
    /// One edge of each of `partitions`, in their order. This broker must lead them.
    pub async fn offsets(
        &mut self,
        topic: &Topic,
        partitions: &[i32],
        edge: Edge,
    ) -> Result<Vec<Offset>, Error> {
        let wanted = partitions.iter().map(|&index| {
            ListOffsetsPartition::default().with_partition_index(index).with_timestamp(edge.timestamp())
        });
        let wanted =
            ListOffsetsTopic::default().with_name(topic.name.clone()).with_partitions(wanted.collect());
        let request = ListOffsetsRequest::default()
            .with_replica_id((-1).into())
            .with_topics(vec![wanted])
            .with_isolation_level(matches!(edge, Edge::Stable).into());
        let response = self.call(&request, REQUEST_LIMIT).await?;
        let mut offsets = BTreeMap::new();
        for found in response.topics.iter().flat_map(|topic| &topic.partitions) {
            Refusal::check(found.error_code, None)
                .map_err(|refusal| refusal.by(self.address(), "list the offsets of", &topic.name))?;
            offsets.insert(found.partition_index, Offset(found.offset));
        }
        let unanswered = |partition| Error::NoLeader { topic: topic.name.to_string(), partition };
        partitions.iter().map(|index| offsets.get(index).copied().ok_or_else(|| unanswered(*index))).collect()
    }
}
