//! What a shard knows of the cluster: the metadata image, and which shard owns each partition.
//!
//! Placement is decided anew at each start and never stored, so the number of shards may change.

use std::sync::Arc;

use imbl::OrdMap;
use imbl::ordmap::DiffItem;
use kafka_protocol::ResponseError;
use uuid::Uuid;

use crate::cluster::{Image, PartitionState, Topic};
use crate::config::{BrokerConfig, Endpoint, TopicConfig};
use crate::coordinator::partition_for;
use crate::partition::Assignment;
use crate::storage::LogSpec;
use crate::types::{NodeId, PartitionId, TopicId};

pub type ShardId = usize;

pub struct Route {
    pub topic: Arc<Topic>,
    pub config: Arc<TopicConfig>,
    /// The owner of each partition that has a replica on this broker.
    shards: Vec<Option<ShardId>>,
}

/// A partition and its owner.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    pub id: PartitionId,
    pub shard: ShardId,
}

impl Route {
    /// Whether the partition exists, here or on other brokers.
    pub fn id(&self, index: i32) -> Result<PartitionId, ResponseError> {
        let exists = usize::try_from(index).is_ok_and(|index| index < self.shards.len());
        exists
            .then_some(PartitionId { topic: self.topic.id, index })
            .ok_or(ResponseError::UnknownTopicOrPartition)
    }

    /// Where this broker's replica is, if it has one.
    pub fn place(&self, index: i32) -> Result<Place, ResponseError> {
        let id = self.id(index)?;
        Ok(Place { id, shard: self.shards[index as usize].ok_or(ResponseError::NotLeaderOrFollower)? })
    }

    fn places(&self) -> impl Iterator<Item = Place> {
        (0..self.shards.len() as i32).filter_map(|index| self.place(index).ok())
    }
}

#[derive(Clone, Default)]
pub struct View {
    pub image: Image,
    /// The node that leads the quorum.
    pub controller: Option<NodeId>,
    /// None until the image has this process's registration.
    pub broker_epoch: Option<u64>,
    /// In bytes a second.
    pub leader_throttle: Option<u64>,
    pub follower_throttle: Option<u64>,
    pub me: NodeId,
    incarnation: Uuid,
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
    pub assigned: Vec<(Place, Assignment)>,
    pub removed: Vec<Place>,
    /// How many replicas that were here already have come to lead, and how many have ceased to.
    pub leaderships: (usize, usize),
}

impl View {
    pub fn new(me: NodeId, incarnation: Uuid, shards: usize) -> Self {
        Self { me, incarnation, loads: vec![0; shards], ..Self::default() }
    }

    /// Whether this life of a broker may lead and be in sync.
    pub fn is_active(&self, node: NodeId, broker_epoch: u64) -> bool {
        self.image.is_active(node) && self.image.brokers[&node].epoch == broker_epoch
    }
    pub fn named(&self, name: &str) -> Result<&Route, ResponseError> {
        self.by_name.get(name).map(Arc::as_ref).ok_or(ResponseError::UnknownTopicOrPartition)
    }

    pub fn with_id(&self, id: Uuid) -> Result<&Route, ResponseError> {
        self.by_id.get(&TopicId(id)).map(Arc::as_ref).ok_or(ResponseError::UnknownTopicId)
    }

    /// The partition of an internal topic that holds a group or a transactional id. Until a client has looked for
    /// a coordinator there is no such topic.
    pub fn holding(&self, topic: &str, key: &str) -> Option<PartitionId> {
        let topic = &self.named(topic).ok()?.topic;
        Some(PartitionId { topic: topic.id, index: partition_for(key, topic.partitions.len()) })
    }

    /// As `holding`, if this broker has a replica of it.
    pub fn coordinating(&self, topic: &str, key: &str) -> Result<Place, ResponseError> {
        self.holding(topic, key).and_then(|id| self.place(id).ok()).ok_or(ResponseError::NotCoordinator)
    }

    pub fn place(&self, id: PartitionId) -> Result<Place, ResponseError> {
        self.with_id(id.topic.0)?.place(id.index)
    }

    /// Where other brokers reach this one.
    pub fn peer_address(&self, node: NodeId) -> Option<&Endpoint> {
        let broker = &self.image.brokers.get(&node)?.registration;
        broker.listeners.get(&broker.inter_broker_listener)
    }

    /// In order of name.
    pub fn routes(&self) -> impl Iterator<Item = &Route> {
        self.by_name.values().map(Arc::as_ref)
    }

    /// Moves on to `image`, as a broker that started with `config` sees it.
    pub fn advance(&mut self, image: Image, config: &BrokerConfig) -> Changes {
        let before = std::mem::replace(&mut self.image, image.clone());
        let (mut changes, mut touched) = (Changes::default(), Vec::new());
        for change in before.topics.diff(&image.topics) {
            match change {
                DiffItem::Add(_, topic) | DiffItem::Update { new: (_, topic), .. } => touched.push(topic),
                DiffItem::Remove(id, topic) => {
                    let route = self.by_id.remove(id).expect("every topic has a route");
                    self.by_name.remove(&topic.name);
                    route.places().for_each(|place| self.vacate(place, &mut changes));
                }
            }
        }
        let epoch = image.epoch_of(self.me, self.incarnation);
        let has_registered = std::mem::replace(&mut self.broker_epoch, epoch) != epoch;
        let (old, settings) = (before.settings(config, self.me), image.settings(config, self.me));
        (self.leader_throttle, self.follower_throttle) =
            (settings.leader_throttle(), settings.follower_throttle());
        if has_registered || (old.broker, old.cluster) != (settings.broker, settings.cluster) {
            touched = image.topics.values().collect();
        }
        for topic in touched {
            let (old, config) =
                (self.by_id.get(&topic.id).cloned(), Arc::new(settings.topic_config(&topic.configs)));
            let route = self.route(topic, config, old.as_deref(), &mut changes);
            for place in route.places() {
                let index = place.id.index as usize;
                let (state, old) =
                    (&topic.partitions[index], old.as_ref().filter(|old| old.place(place.id.index).is_ok()));
                if old.is_some_and(|old| old.config != route.config) {
                    changes.reconfigured.push((place, route.config.clone()));
                }
                let is_new = has_registered || old.is_none_or(|old| old.topic.partitions[index] != *state);
                if is_new && epoch.is_some() {
                    changes.assigned.push((place, assignment(state, self.me)));
                    let leads = state.leader == Some(self.me);
                    match old
                        .map(|old| !has_registered && old.topic.partitions[index].leader == Some(self.me))
                    {
                        Some(false) if leads => changes.leaderships.0 += 1,
                        Some(true) if !leads => changes.leaderships.1 += 1,
                        _ => {}
                    }
                }
            }
            self.by_name.insert(topic.name.clone(), route.clone());
            self.by_id.insert(topic.id, route);
        }
        changes
    }

    fn vacate(&mut self, place: Place, changes: &mut Changes) {
        self.loads[place.shard] -= 1;
        changes.removed.push(place);
    }

    /// Finds owners for a topic's replicas on this broker. One that has an owner keeps it.
    fn route(
        &mut self,
        topic: &Arc<Topic>,
        config: Arc<TopicConfig>,
        old: Option<&Route>,
        changes: &mut Changes,
    ) -> Arc<Route> {
        let me = self.me;
        let mut shards = vec![None; topic.partitions.len()];
        // A leader does more work than a follower, so each kind is spread by itself.
        let kind = |state: &PartitionState| usize::from(state.replicas.first() == Some(&me));
        let mut own = [(); 2].map(|()| vec![0_usize; self.loads.len()]);
        for place in old.into_iter().flat_map(Route::places) {
            let state = &topic.partitions[place.id.index as usize];
            if state.replicas.contains(&me) {
                shards[place.id.index as usize] = Some(place.shard);
                own[kind(state)][place.shard] += 1;
            } else {
                self.vacate(place, changes);
            }
        }
        for (index, (state, owner)) in (0..).zip(topic.partitions.iter().zip(&mut shards)) {
            if owner.is_some() || !state.replicas.contains(&me) {
                continue;
            }
            // Traffic comes by topic, so spreading this one counts for more than evening out the totals.
            let own = &mut own[kind(state)];
            let shard = (0..own.len()).min_by_key(|&shard| (own[shard], self.loads[shard]));
            let shard = *owner.insert(shard.expect("there is a shard"));
            own[shard] += 1;
            self.loads[shard] += 1;
            let (id, config) = (PartitionId { topic: topic.id, index }, config.clone());
            changes
                .opened
                .push((shard, LogSpec { id, topic: topic.name.clone(), epoch: state.leader_epoch, config }));
        }
        Arc::new(Route { topic: topic.clone(), config, shards })
    }
}

fn assignment(state: &PartitionState, me: NodeId) -> Assignment {
    let others = state.replicas.iter().filter(|node| **node != me);
    Assignment {
        me,
        leader: state.leader,
        leader_epoch: state.leader_epoch,
        partition_epoch: state.partition_epoch,
        min_isr: state.min_isr,
        others: others.map(|node| (*node, state.isr.contains(node))).collect(),
        in_sync: state.isr.contains(&me),
        relied_on: state.relies_on(me),
        awaits_report: state.awaits_report(me),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ME: NodeId = NodeId(0);
    const OTHER: NodeId = NodeId(1);

    /// Advances to topics with these numbers and replicas. Returns the owners of the new partitions.
    fn advance_to(view: &mut View, topics: impl Iterator<Item = (u128, Vec<Vec<NodeId>>)>) -> Vec<ShardId> {
        let mut image = Image::default();
        for (number, replicas) in topics {
            let (id, name) = (TopicId(Uuid::from_u128(number)), number.to_string().into());
            let states =
                replicas.into_iter().map(|replicas| PartitionState { replicas, ..Default::default() });
            image
                .topics
                .insert(id, Arc::new(Topic { id, name, configs: [].into(), partitions: states.collect() }));
        }
        let changes = view.advance(image, &BrokerConfig::default());
        changes.opened.iter().map(|(shard, _)| *shard).collect()
    }

    fn advance(view: &mut View, topics: &[(u128, usize)]) -> Vec<ShardId> {
        advance_to(view, topics.iter().map(|&(number, count)| (number, vec![vec![ME]; count])))
    }

    #[test]
    fn new_partitions_spread_their_topic_and_fill_the_gaps_that_deletion_leaves() {
        let mut view = View::new(ME, Uuid::nil(), 3);
        assert_eq!(advance(&mut view, &[(1, 1), (2, 1), (3, 1), (4, 1)]), [0, 1, 2, 0]);
        assert_eq!(advance(&mut view, &[(1, 1), (2, 1), (4, 1), (5, 1)]), [2]);
        assert!(view.named("3").is_err());
        assert_eq!(advance(&mut view, &[(1, 1), (2, 3), (4, 1), (5, 1)]), [2, 0]);
        assert_eq!(view.named("2").unwrap().shards, [1, 2, 0].map(Some));
        assert_eq!(view.loads, [3, 1, 2]);
    }

    #[test]
    fn leaders_spread_over_the_shards_and_a_replica_that_moves_away_frees_its_place() {
        let mut view = View::new(ME, Uuid::nil(), 2);
        let alternating = [[ME, OTHER], [OTHER, ME], [ME, OTHER], [OTHER, ME]].map(Vec::from).to_vec();
        assert_eq!(advance_to(&mut view, [(1, alternating.clone())].into_iter()), [0, 1, 1, 0]);
        let moved = [vec![vec![OTHER]], alternating[1..].to_vec()].concat();
        assert_eq!(advance_to(&mut view, [(1, moved)].into_iter()), [0_usize; 0]);
        assert_eq!(view.named("1").unwrap().place(0).unwrap_err(), ResponseError::NotLeaderOrFollower);
        assert_eq!(view.loads, [1, 2]);
    }
}
