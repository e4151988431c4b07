//! A coordinator's tasks that bring each decision to its partitions, however long that takes.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_lite::future::or;
use futures_util::future::join_all;
use kafka_protocol::ResponseError::InvalidProducerEpoch;

use super::courier::send_markers;
use crate::broker::shard::Shard;
use crate::coordinator::{Coordinator, Status, TopicPartition, Transactions, quoted};
use crate::partition::{Stamp, Verdict};
use crate::platform::{Network, Priority, timeout};
use crate::record::Marker;
use crate::types::{LeaderEpoch, NodeId, PartitionId};

const RETRY_DELAY_MIN: Duration = Duration::from_millis(5);
const RETRY_DELAY_MAX: Duration = Duration::from_millis(500);
const WARNING_DELAY: Duration = Duration::from_secs(30);

pub async fn keep_ending<P: Network>(shard: Rc<Shard<P>>, coordinator: Rc<Coordinator<P, Transactions>>) {
    while let Some(decided) = coordinator.until(Transactions::take_decided).await {
        for id in decided {
            let ending =
                Ending { shard: shard.clone(), coordinator: coordinator.clone(), id, delay: RETRY_DELAY_MIN };
            P::spawn(Priority::Foreground, async move { _ = ending.run().await });
        }
    }
}

struct Ending<P: Network> {
    shard: Rc<Shard<P>>,
    coordinator: Rc<Coordinator<P, Transactions>>,
    id: Arc<str>,
    delay: Duration,
}

impl<P: Network> Ending<P> {
    /// `None` if the coordinator has moved, and the next one starts over.
    async fn run(mut self) -> Option<()> {
        let (transaction, Stamp(coordinator, end)) = loop {
            match self.coordinator.ask_stamped(|transactions, _| transactions.get(&self.id).cloned()).await {
                Ok((transaction, stamp)) => break (transaction?, stamp),
                Err(_) => self.pause().await?,
            }
        };
        let marker = Marker { commits: transaction.status == Status::Ending { commits: true }, coordinator };
        let verdict = Verdict { author: transaction.author, marker, decided: Some(end) };
        let (mut left, mut warn_at) =
            (Vec::from_iter(transaction.partitions), Some(P::now() + WARNING_DELAY));
        loop {
            left = self.round(verdict, left).await;
            let Some((topic, index)) = left.first() else { break };
            if warn_at.take_if(|at| *at <= P::now()).is_some() {
                let id = quoted(&self.id);
                tracing::warn!("the transaction of {id} cannot end until {topic}-{index} takes its marker");
            }
            self.pause().await?;
        }
        // Exactly once, since the next transaction may be decided by the time that an answer fails.
        let mut is_complete = false;
        loop {
            let completing = self.coordinator.ask(|transactions, step| {
                transactions.complete(&self.id, step);
                is_complete = true;
            });
            completing.await.ok();
            if is_complete {
                return Some(());
            }
            self.pause().await?;
        }
    }

    async fn pause(&mut self) -> Option<()> {
        timeout::<P, _>(self.delay, self.shard.view_changed.next()).await;
        self.delay = (2 * self.delay).min(RETRY_DELAY_MAX);
        self.coordinator.is_running().then_some(())
    }

    /// `None` if the topic has been deleted.
    fn locate(
        &self,
        (topic, index): &TopicPartition,
    ) -> Option<(Option<NodeId>, (PartitionId, LeaderEpoch))> {
        let view = self.shard.view();
        let id = view.named(topic).ok()?.id(*index).ok()?;
        view.image.partition(id).map(|state| (state.leader, (id, state.leader_epoch)))
    }

    /// Asks each leader once. Returns the partitions that may still lack the marker.
    async fn round(&self, verdict: Verdict, partitions: Vec<TopicPartition>) -> Vec<TopicPartition> {
        let mut by_leader = BTreeMap::<_, (Vec<_>, Vec<_>)>::new();
        for partition in partitions {
            if let Some((leader, target)) = self.locate(&partition) {
                by_leader.entry(leader).or_default().extend([(partition, target)]);
            }
        }
        let calls = by_leader.into_iter().map(async |(leader, (mut partitions, targets))| {
            let Some(node) = leader else { return partitions };
            let first = self.locate(&partitions[0]);
            let moved = async {
                self.shard.view_changed.until(|| self.locate(&partitions[0]) != first).await;
                Vec::new()
            };
            let mut outcomes = or(send_markers(&self.shard, node, verdict, targets), moved).await.into_iter();
            // A partition that knows a later epoch of the producer has nothing of this transaction open.
            partitions.retain(|_| !matches!(outcomes.next(), Some(Ok(()) | Err(InvalidProducerEpoch))));
            partitions
        });
        join_all(calls).await.concat()
    }
}
