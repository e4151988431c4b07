//! What a shard knows of the cluster: the metadata image, and which shard owns each partition.
//!
//! Placement is decided anew at each start and never stored, so the number of shards may change.

use std::sync::Arc;

use imbl::OrdMap;
use imbl::ordmap::DiffItem;
use kafka_protocol::ResponseError;
use uuid::Uuid;

use crate::cluster::{Image, Topic};
use crate::config::{BrokerConfig, TopicConfig};
use crate::storage::LogSpec;
use crate::types::{PartitionId, TopicId};

pub type ShardId = usize;

pub struct Route {
    pub topic: Arc<Topic>,
    pub config: Arc<TopicConfig>,
    /// The owner of each partition.
    shards: Vec<ShardId>,
}

/// A partition and its owner.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    pub id: PartitionId,
    pub shard: ShardId,
}

impl Route {
    pub fn place(&self, index: i32) -> Result<Place, ResponseError> {
        let shard = usize::try_from(index).ok().and_then(|index| self.shards.get(index));
        let id = PartitionId { topic: self.topic.id, index };
        shard.map(|&shard| Place { id, shard }).ok_or(ResponseError::UnknownTopicOrPartition)
    }
}

#[derive(Clone, Default)]
pub struct View {
    pub image: Image,
    by_name: OrdMap<Arc<str>, Arc<Route>>,
    by_id: OrdMap<TopicId, Arc<Route>>,
    /// Partitions are dealt round the shards, and this many have been dealt.
    dealt: usize,
}

impl View {
    pub fn named(&self, name: &str) -> Result<&Route, ResponseError> {
        self.by_name.get(name).map(Arc::as_ref).ok_or(ResponseError::UnknownTopicOrPartition)
    }

    pub fn with_id(&self, id: Uuid) -> Result<&Route, ResponseError> {
        self.by_id.get(&TopicId(id)).map(Arc::as_ref).ok_or(ResponseError::UnknownTopicId)
    }

    /// In order of name.
    pub fn routes(&self) -> impl Iterator<Item = &Route> {
        self.by_name.values().map(Arc::as_ref)
    }

    /// Moves on to `image`. Returns the partitions that are new, each with the shard that must open it.
    pub fn advance(&mut self, image: Image, config: &BrokerConfig, shards: usize) -> Vec<(ShardId, LogSpec)> {
        let mut opened = Vec::new();
        let before = std::mem::replace(&mut self.image, image);
        for change in before.topics.diff(&self.image.topics) {
            let DiffItem::Add(_, topic) = change else { continue };
            let route = Arc::new(Route {
                topic: topic.clone(),
                config: Arc::new(config.topic_config(&topic.configs)),
                shards: (self.dealt..).take(topic.partitions.len()).map(|turn| turn % shards).collect(),
            });
            self.dealt += topic.partitions.len();
            for ((index, state), &shard) in (0..).zip(&topic.partitions).zip(&route.shards) {
                let (id, config) = (PartitionId { topic: topic.id, index }, route.config.clone());
                opened.push((
                    shard,
                    LogSpec { id, topic: topic.name.clone(), epoch: state.leader_epoch, config },
                ));
            }
            self.by_name.insert(topic.name.clone(), route.clone());
            self.by_id.insert(topic.id, route);
        }
        opened
    }
}
