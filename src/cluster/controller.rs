//! The controller: takes one command at a time, decides on the current image, and commits the outcome.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures_channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded};
use futures_channel::oneshot;
use futures_lite::StreamExt;
use uuid::Uuid;

use super::announce::announce;
use super::decide::{Command, CreateTopics, Decision, Draft, NewTopic, Outcomes, ProducerIds, Register};
use super::image::{Change, Image, Registration, Topic};
use crate::config::BrokerConfig;
use crate::platform::{Platform, random_uuid};
use crate::types::NodeId;

/// The controller's whole view of the quorum.
pub trait MetadataLog {
    /// Commits a change. Returns whether it took effect, which it does not on an image it was not based on.
    async fn propose(&self, change: Change) -> anyhow::Result<bool>;
    /// The image of what is committed and applied.
    fn image(&self) -> Image;
}

enum Order {
    Decide(Command, oneshot::Sender<Bytes>),
    ProducerId(oneshot::Sender<i64>),
}

/// Reaches the controller from any thread. A connection has one command waiting at most, which bounds the queue.
/// A change is answered once it is durable and every shard follows it, or with `None` if the broker is stopping.
#[derive(Clone)]
pub struct ControllerHandle(UnboundedSender<Order>);

impl ControllerHandle {
    pub async fn decide<D: Decision>(&self, decision: D) -> Option<D::Outcome> {
        serde_json::from_slice(&self.ask(|reply| Order::Decide(decision.into(), reply)).await?).ok()
    }

    pub async fn create_topics(
        &self,
        wanted: Vec<NewTopic>,
        validate_only: bool,
    ) -> Option<Outcomes<Arc<Topic>>> {
        self.decide(CreateTopics { wanted, validate_only }).await
    }

    /// An id that no producer has ever had.
    pub async fn producer_id(&self) -> Option<i64> {
        self.ask(Order::ProducerId).await
    }

    async fn ask<T>(&self, order: impl FnOnce(oneshot::Sender<T>) -> Order) -> Option<T> {
        let (reply, answer) = oneshot::channel();
        self.0.unbounded_send(order(reply)).ok()?;
        answer.await.ok()
    }
}

pub struct Controller<L> {
    log: L,
    config: Arc<BrokerConfig>,
    node: NodeId,
    orders: UnboundedReceiver<Order>,
    producer_ids: Range<i64>,
}

impl<L: MetadataLog> Controller<L> {
    pub fn new(log: L, config: Arc<BrokerConfig>, node: NodeId) -> (Self, ControllerHandle) {
        let (handle, orders) = unbounded();
        (Self { log, config, node, orders, producer_ids: 0..0 }, ControllerHandle(handle))
    }

    /// Records that a broker has started. Returns the image after that.
    pub async fn register(&self, broker: &Registration) -> anyhow::Result<Image> {
        let register = Register { registration: broker.clone(), clean_from: None };
        self.commit(0, Uuid::nil, |draft| register.decide(draft)).await?;
        Ok(self.log.image())
    }

    /// Serves commands until every handle is dropped. `publish` must bring the shards up to an image.
    /// It ends before the next command starts, so a deleted topic is gone before its name is used again.
    pub async fn run<P: Platform>(
        mut self,
        mut publish: impl AsyncFnMut(Image) -> std::io::Result<()>,
    ) -> anyhow::Result<()> {
        while let Some(order) = self.orders.next().await {
            match order {
                Order::Decide(command, reply) => {
                    let version = self.log.image().version;
                    let free_bytes = P::free_bytes(&self.config.data_dir).await?;
                    let outcome =
                        self.commit(free_bytes, random_uuid::<P>, |draft| command.decide(draft)).await?;
                    if self.log.image().version != version {
                        publish(self.log.image()).await?;
                    }
                    reply.send(outcome).ok();
                }
                Order::ProducerId(reply) => drop(reply.send(self.producer_id().await?)),
            }
        }
        Ok(())
    }

    /// Decides, and decides again if the image moved before the decision was committed.
    async fn commit<T>(
        &self,
        free_bytes: u64,
        new_id: fn() -> Uuid,
        decide: impl Fn(&mut Draft<'_>) -> T,
    ) -> anyhow::Result<T> {
        loop {
            let image = self.log.image();
            let mut draft = Draft::new(image.clone(), &self.config, self.node, free_bytes, new_id);
            let outcome = decide(&mut draft);
            let records = draft.into_records();
            let change = Change { based_on: image.version, records: records.clone() };
            if records.is_empty() || self.log.propose(change).await? {
                announce(&image, &records);
                return Ok(outcome);
            }
        }
    }

    async fn producer_id(&mut self) -> anyhow::Result<i64> {
        if self.producer_ids.is_empty() {
            self.producer_ids = self.commit(0, Uuid::nil, |draft| ProducerIds {}.decide(draft)).await?;
        }
        Ok(self.producer_ids.next().expect("the block is not empty"))
    }
}
