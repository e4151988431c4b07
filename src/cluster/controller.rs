//! The controller: takes one command at a time, decides on the current image, and commits the outcome.

use std::ops::Range;
use std::sync::Arc;

use futures_channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded};
use futures_channel::oneshot;
use futures_lite::StreamExt;

use super::image::{Change, Image, PartitionState, Record, Registration, Topic};
use super::topics::{self, NewTopic, Refusal};
use crate::config::{BrokerConfig, Effect, check_topic_setting};
use crate::platform::{Platform, random_uuid};
use crate::types::{LeaderEpoch, TopicId};

/// Producer ids are committed this many at a time. What a broker has not used when it stops is never used.
const PRODUCER_ID_BLOCK: i64 = 1000;

/// The controller's whole view of the quorum.
pub trait MetadataLog {
    /// Commits a change. Returns whether it took effect, which it does not on an image it was not based on.
    async fn propose(&self, change: Change) -> anyhow::Result<bool>;
    /// The image of what is committed and applied.
    fn image(&self) -> Image;
}

type Created = Vec<Result<Arc<Topic>, Refusal>>;

enum Command {
    CreateTopics { topics: Vec<NewTopic>, validate_only: bool, reply: oneshot::Sender<Created> },
    ProducerId { reply: oneshot::Sender<i64> },
}

/// Reaches the controller from any thread. A connection has one command waiting at most, which bounds the queue.
/// Each answer is `None` if the broker is stopping.
#[derive(Clone)]
pub struct ControllerHandle(UnboundedSender<Command>);

impl ControllerHandle {
    /// Answers once every shard knows the new topics.
    pub async fn create_topics(&self, topics: Vec<NewTopic>, validate_only: bool) -> Option<Created> {
        self.ask(|reply| Command::CreateTopics { topics, validate_only, reply }).await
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
    commands: UnboundedReceiver<Command>,
    producer_ids: Range<i64>,
}

impl<L: MetadataLog> Controller<L> {
    pub fn new(log: L, config: Arc<BrokerConfig>) -> (Self, ControllerHandle) {
        let (handle, commands) = unbounded();
        (Self { log, config, commands, producer_ids: 0..0 }, ControllerHandle(handle))
    }

    /// Records that a broker has started. Returns the image after that.
    pub async fn register(&self, broker: &Registration) -> anyhow::Result<Image> {
        self.commit(|image| (register(image, broker), ())).await?;
        Ok(self.log.image())
    }

    /// Serves commands until every handle is dropped. `publish` must bring the shards up to an image.
    pub async fn run<P: Platform>(
        mut self,
        mut publish: impl AsyncFnMut(Image) -> std::io::Result<()>,
    ) -> anyhow::Result<()> {
        while let Some(command) = self.commands.next().await {
            match command {
                Command::CreateTopics { topics, validate_only, reply } => {
                    let created = self.create_topics::<P>(&topics, validate_only).await?;
                    publish(self.log.image()).await?;
                    reply.send(created).ok();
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
            if records.is_empty() || self.log.propose(Change { based_on: image.version, records }).await? {
                return Ok(outcome);
            }
        }
    }

    async fn create_topics<P: Platform>(
        &self,
        wanted: &[NewTopic],
        validate_only: bool,
    ) -> anyhow::Result<Created> {
        let free_bytes = P::free_bytes(&self.config.data_dir).await?;
        let decide = |image: &Image| {
            topics::create_topics(image, &self.config, free_bytes, wanted, || TopicId(random_uuid::<P>()))
        };
        if validate_only {
            return Ok(decide(&self.log.image()));
        }
        let commit = self.commit(|image| {
            let created = decide(image);
            (created.iter().flatten().cloned().map(Record::Topic).collect(), created)
        });
        let created = commit.await?;
        created.iter().flatten().for_each(|topic| log_creation(topic));
        Ok(created)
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

fn log_creation(topic: &Topic) {
    let (name, partitions) = (&topic.name, topic.partitions.len());
    tracing::info!(
        "created topic {name} with {partitions} partition{}",
        if partitions == 1 { "" } else { "s" }
    );
    for (key, value) in &topic.configs {
        if let Ok(Effect::None(reason)) = check_topic_setting(key, value) {
            tracing::info!("{key} of topic {name} has no effect: {reason}");
        }
    }
}
