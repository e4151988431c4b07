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
use crate::types::{NodeId, PartitionId, TopicId};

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
    /// How many partitions each shard owns.
    loads: Vec<usize>,
}

/// What the shards must do to follow a view to its next image.
#[derive(Default)]
pub struct Changes {
    pub opened: Vec<(ShardId, LogSpec)>,
    pub reconfigured: Vec<(Place, Arc<TopicConfig>)>,
    pub removed: Vec<Arc<Topic>>,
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

    /// Moves on to `image`, as the broker `node` that started with `config` sees it.
    pub fn advance(&mut self, image: Image, config: &BrokerConfig, node: NodeId, shards: usize) -> Changes {
        self.loads.resize(shards, 0);
        let before = std::mem::replace(&mut self.image, image.clone());
        let (mut changes, mut touched) = (Changes::default(), Vec::new());
        for change in before.topics.diff(&image.topics) {
            match change {
                DiffItem::Add(_, topic) | DiffItem::Update { new: (_, topic), .. } => touched.push(topic),
                DiffItem::Remove(id, topic) => {
                    let route = self.by_id.remove(id).expect("every topic has a route");
                    self.by_name.remove(&topic.name);
                    route.shards.iter().for_each(|&shard| self.loads[shard] -= 1);
                    changes.removed.push(topic.clone());
                }
            }
        }
        let (old, settings) = (before.settings(config, node), image.settings(config, node));
        if (old.broker, old.cluster) != (settings.broker, settings.cluster) {
            touched = image.topics.values().collect();
        }
        for topic in touched {
            self.route(topic, Arc::new(settings.topic_config(&topic.configs)), &mut changes);
        }
        changes
    }

    /// Routes a new or changed topic. A partition that has an owner keeps it.
    fn route(&mut self, topic: &Arc<Topic>, config: Arc<TopicConfig>, changes: &mut Changes) {
        let id = |index: usize| PartitionId { topic: topic.id, index: index as i32 };
        let old = self.by_id.get(&topic.id);
        let mut shards = old.map_or_else(Vec::new, |route| route.shards.clone());
        if old.is_some_and(|route| route.config != config) {
            let places = shards.iter().enumerate().map(|(index, &shard)| Place { id: id(index), shard });
            changes.reconfigured.extend(places.map(|place| (place, config.clone())));
        }
        let mut own = vec![0_usize; self.loads.len()];
        shards.iter().for_each(|&shard| own[shard] += 1);
        for (index, state) in topic.partitions.iter().enumerate().skip(shards.len()) {
            // Traffic comes by topic, so spreading this one counts for more than evening out the totals.
            let shard = (0..own.len()).min_by_key(|&shard| (own[shard], self.loads[shard]));
            let shard = shard.expect("there is a shard");
            own[shard] += 1;
            self.loads[shard] += 1;
            shards.push(shard);
            let (topic, config) = (topic.name.clone(), config.clone());
            changes.opened.push((shard, LogSpec { id: id(index), topic, epoch: state.leader_epoch, config }));
        }
        let route = Arc::new(Route { topic: topic.clone(), config, shards });
        self.by_name.insert(topic.name.clone(), route.clone());
        self.by_id.insert(topic.id, route);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Advances to topics with these numbers and partition counts. Returns the owners of the new partitions.
    fn advance(view: &mut View, topics: &[(u128, usize)]) -> Vec<ShardId> {
        let mut image = Image::default();
        for &(number, count) in topics {
            let (id, name) = (TopicId(Uuid::from_u128(number)), number.to_string().into());
            let topic = Topic { id, name, configs: [].into(), partitions: vec![Default::default(); count] };
            image.topics.insert(id, Arc::new(topic));
        }
        let changes = view.advance(image, &BrokerConfig::default(), NodeId(0), 3);
        changes.opened.iter().map(|(shard, _)| *shard).collect()
    }

    #[test]
    fn new_partitions_spread_their_topic_and_fill_the_gaps_that_deletion_leaves() {
        let mut view = View::default();
        assert_eq!(advance(&mut view, &[(1, 1), (2, 1), (3, 1), (4, 1)]), [0, 1, 2, 0]);
        assert_eq!(advance(&mut view, &[(1, 1), (2, 1), (4, 1), (5, 1)]), [2]);
        assert!(view.named("3").is_err());
        assert_eq!(advance(&mut view, &[(1, 1), (2, 3), (4, 1), (5, 1)]), [2, 0]);
        assert_eq!(view.named("2").unwrap().shards, [1, 2, 0]);
        assert_eq!(view.loads, [3, 1, 2]);
    }
}
