//! The controller: takes one command at a time, decides on the current image, and commits the outcome.

use std::ops::Range;
use std::sync::Arc;

use futures_channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded};
use futures_channel::oneshot;
use futures_lite::StreamExt;

use super::announce::announce;
use super::configs::{self, Alteration};
use super::deletion::{self, TopicRef};
use super::draft::{Draft, Outcomes};
use super::growth::{self, Growth};
use super::image::{Change, Image, PartitionState, Record, Registration, Topic};
use super::replicas::Room;
use super::topics::{self, NewTopic};
use crate::config::BrokerConfig;
use crate::platform::{Platform, random_uuid};
use crate::types::{LeaderEpoch, NodeId, TopicId};

/// Producer ids are committed this many at a time. What a broker has not used when it stops is never used.
const PRODUCER_ID_BLOCK: i64 = 1000;

/// The controller's whole view of the quorum.
pub trait MetadataLog {
    /// Commits a change. Returns whether it took effect, which it does not on an image it was not based on.
    async fn propose(&self, change: Change) -> anyhow::Result<bool>;
    /// The image of what is committed and applied.
    fn image(&self) -> Image;
}

/// The items of a request, and where their outcomes go.
struct Order<W, T> {
    wanted: Vec<W>,
    validate_only: bool,
    reply: oneshot::Sender<Outcomes<T>>,
}

enum Command {
    CreateTopics(Order<NewTopic, Arc<Topic>>),
    DeleteTopics(Order<TopicRef, Arc<Topic>>),
    GrowTopics(Order<Growth, ()>),
    AlterConfigs(Order<Alteration, ()>),
    ProducerId { reply: oneshot::Sender<i64> },
}

/// Reaches the controller from any thread. A connection has one command waiting at most, which bounds the queue.
/// A change is answered once it is durable and every shard follows it, or with `None` if the broker is stopping.
#[derive(Clone)]
pub struct ControllerHandle(UnboundedSender<Command>);

impl ControllerHandle {
    pub async fn create_topics(
        &self,
        wanted: Vec<NewTopic>,
        validate_only: bool,
    ) -> Option<Outcomes<Arc<Topic>>> {
        self.ask(|reply| Command::CreateTopics(Order { wanted, validate_only, reply })).await
    }

    pub async fn delete_topics(&self, wanted: Vec<TopicRef>) -> Option<Outcomes<Arc<Topic>>> {
        self.ask(|reply| Command::DeleteTopics(Order { wanted, validate_only: false, reply })).await
    }

    pub async fn grow_topics(&self, wanted: Vec<Growth>, validate_only: bool) -> Option<Outcomes<()>> {
        self.ask(|reply| Command::GrowTopics(Order { wanted, validate_only, reply })).await
    }

    pub async fn alter_configs(&self, wanted: Vec<Alteration>, validate_only: bool) -> Option<Outcomes<()>> {
        self.ask(|reply| Command::AlterConfigs(Order { wanted, validate_only, reply })).await
    }

    /// An id that no producer has ever had.
    pub async fn producer_id(&self) -> Option<i64> {
        self.ask(|reply| Command::ProducerId { reply }).await
    }

    async fn ask<T>(&self, command: impl FnOnce(oneshot::Sender<T>) -> Command) -> Option<T> {
        let (reply, answer) = oneshot::channel();
        self.0.unbounded_send(command(reply)).ok()?;
        answer.await.ok()
    }
}

pub struct Controller<L> {
    log: L,
    config: Arc<BrokerConfig>,
    node: NodeId,
    commands: UnboundedReceiver<Command>,
    producer_ids: Range<i64>,
}

impl<L: MetadataLog> Controller<L> {
    pub fn new(log: L, config: Arc<BrokerConfig>, node: NodeId) -> (Self, ControllerHandle) {
        let (handle, commands) = unbounded();
        (Self { log, config, node, commands, producer_ids: 0..0 }, ControllerHandle(handle))
    }

    /// Records that a broker has started. Returns the image after that.
    pub async fn register(&self, broker: &Registration) -> anyhow::Result<Image> {
        self.commit(|image| (register(image, broker), ())).await?;
        Ok(self.log.image())
    }

    /// Serves commands until every handle is dropped. `publish` must bring the shards up to an image.
    /// It ends before the next command starts, so a deleted topic is gone before its name is used again.
    pub async fn run<P: Platform>(
        mut self,
        mut publish: impl AsyncFnMut(Image) -> std::io::Result<()>,
    ) -> anyhow::Result<()> {
        while let Some(command) = self.commands.next().await {
            match command {
                Command::CreateTopics(order) => {
                    let (room, new_id) = (self.room::<P>().await?, || TopicId(random_uuid::<P>()));
                    self.settle(order, &mut publish, |draft, wanted| {
                        topics::create_topics(draft, room, wanted, new_id)
                    })
                    .await?;
                }
                Command::GrowTopics(order) => {
                    let room = self.room::<P>().await?;
                    self.settle(order, &mut publish, |draft, wanted| {
                        growth::grow_topics(draft, room, wanted)
                    })
                    .await?;
                }
                Command::DeleteTopics(order) => {
                    self.settle(order, &mut publish, deletion::delete_topics).await?
                }
                Command::AlterConfigs(order) => {
                    self.settle(order, &mut publish, configs::alter_configs).await?
                }
                Command::ProducerId { reply } => drop(reply.send(self.producer_id().await?)),
            }
        }
        Ok(())
    }

    /// Decides, and decides again if the image moved before the decision was committed.
    async fn commit<T>(&self, decide: impl Fn(&Image) -> (Vec<Record>, T)) -> anyhow::Result<T> {
        loop {
            let image = self.log.image();
            let (records, outcome) = decide(&image);
            let change = Change { based_on: image.version, records: records.clone() };
            if records.is_empty() || self.log.propose(change).await? {
                records.iter().for_each(|record| announce(&image, record));
                return Ok(outcome);
            }
        }
    }

    async fn room<P: Platform>(&self) -> std::io::Result<Room> {
        Ok(Room::new(&self.config, P::free_bytes(&self.config.data_dir).await?))
    }

    /// Decides an order, commits and publishes what it changes, and answers it.
    async fn settle<W, T>(
        &self,
        order: Order<W, T>,
        publish: &mut impl AsyncFnMut(Image) -> std::io::Result<()>,
        decide: impl Fn(&mut Draft<'_>, &[W]) -> Outcomes<T>,
    ) -> anyhow::Result<()> {
        let version = self.log.image().version;
        let commit = self.commit(|image| {
            let mut draft = Draft::new(image.clone(), &self.config, self.node);
            let outcomes = decide(&mut draft, &order.wanted);
            (if order.validate_only { Vec::new() } else { draft.into_records() }, outcomes)
        });
        let outcomes = commit.await?;
        if self.log.image().version != version {
            publish(self.log.image()).await?;
        }
        order.reply.send(outcomes).ok();
        Ok(())
    }

    async fn producer_id(&mut self) -> anyhow::Result<i64> {
        if self.producer_ids.is_empty() {
            let block = self.commit(|image| {
                let next = image.next_producer_id + PRODUCER_ID_BLOCK;
                (vec![Record::ProducerIds { next }], image.next_producer_id..next)
            });
            self.producer_ids = block.await?;
        }
        Ok(self.producer_ids.next().expect("the block is not empty"))
    }
}

/// Each start of a leader gets a new epoch, so an epoch and an offset never name two different records.
fn register(image: &Image, broker: &Registration) -> Vec<Record> {
    let renewed = |state: &PartitionState| PartitionState {
        leader_epoch: LeaderEpoch(state.leader_epoch.0 + 1),
        partition_epoch: state.partition_epoch + 1,
        ..state.clone()
    };
    let changes = image.topics.values().filter_map(|topic| {
        let led = (0..).zip(&topic.partitions).filter(|(_, state)| state.leader == Some(broker.id));
        let states: Vec<_> = led.map(|(index, state)| (index, renewed(state))).collect();
        (!states.is_empty()).then_some(Record::Partitions { topic: topic.id, states })
    });
    changes.chain([Record::Broker(broker.clone())]).collect()
}
