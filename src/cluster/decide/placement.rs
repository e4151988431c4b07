//! Chooses brokers for new replicas. Traffic comes by topic, so spreading each topic counts for more than
//! evening out the totals. A cordoned broker gets nothing, and a stopped one only what no other can take.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError::InvalidReplicationFactor;

use super::{Draft, Refusal, refuse};
use crate::cluster::image::PartitionState;
use crate::types::NodeId;

#[derive(Default)]
struct Tally {
    leaders: BTreeMap<NodeId, usize>,
    replicas: BTreeMap<NodeId, usize>,
    /// By leader and follower. Varying these spreads a failed broker's load.
    pairs: BTreeMap<(NodeId, NodeId), usize>,
}

impl Tally {
    fn of<'a>(states: impl IntoIterator<Item = &'a PartitionState>) -> Self {
        let mut tally = Self::default();
        for state in states {
            let mut staying = state.replicas.iter().copied().filter(|node| !state.removing.contains(node));
            let leader = staying.next().expect("a partition keeps a replica");
            tally.add(leader, leader);
            staying.for_each(|follower| tally.add(leader, follower));
        }
        tally
    }

    fn add(&mut self, leader: NodeId, replica: NodeId) {
        *self.replicas.entry(replica).or_default() += 1;
        match replica == leader {
            true => *self.leaders.entry(leader).or_default() += 1,
            false => *self.pairs.entry((leader, replica)).or_default() += 1,
        }
    }
}

pub struct Placer {
    /// The brokers that may get replicas, and whether each is active.
    open: Vec<(NodeId, bool)>,
    /// Every broker's rack, as a number. Those without one share a number.
    racks: BTreeMap<NodeId, usize>,
    cluster: Tally,
    topic: Tally,
}

impl Placer {
    pub fn new(draft: &Draft<'_>) -> Self {
        let image = draft.image();
        let open = image.brokers.keys().filter(|node| !draft.is_cordoned(**node));
        let mut numbers = BTreeMap::new();
        let racks = image.brokers.iter().map(|(node, broker)| {
            let next = numbers.len();
            (*node, *numbers.entry(&broker.registration.rack).or_insert(next))
        });
        Self {
            open: open.map(|&node| (node, image.is_active(node))).collect(),
            racks: racks.collect(),
            cluster: Tally::of(image.topics.values().flat_map(|topic| &topic.partitions)),
            topic: Tally::default(),
        }
    }

    pub fn of_active(draft: &Draft<'_>) -> Self {
        let mut placer = Self::new(draft);
        placer.open.retain(|(_, active)| *active);
        placer
    }

    pub fn start_topic(&mut self, present: &[PartitionState]) {
        self.topic = Tally::of(present);
    }

    /// The replicas of `count` more partitions, for a topic that has those `present`.
    pub fn place(
        &mut self,
        present: &[PartitionState],
        count: usize,
        factor: usize,
    ) -> Result<Vec<Vec<NodeId>>, Refusal> {
        self.check(factor)?;
        self.start_topic(present);
        // Leaders first, so that followers can fill in around all of them.
        let mut partitions: Vec<_> = (0..count).map(|_| vec![self.next_leader()]).collect();
        partitions.iter_mut().for_each(|replicas| self.add_followers(replicas, factor));
        Ok(partitions)
    }

    /// There must be `factor` open brokers.
    pub fn add_followers(&mut self, replicas: &mut Vec<NodeId>, factor: usize) {
        let leader = replicas[0];
        let mut in_rack = vec![0_usize; self.racks.len()];
        replicas.iter().for_each(|node| in_rack[self.racks[node]] += 1);
        while replicas.len() < factor {
            let burden = |&&(node, active): &&(NodeId, bool)| {
                let loads = [&self.topic, &self.cluster]
                    .map(|tally| (tally.replicas.get(&node), tally.pairs.get(&(leader, node))));
                (in_rack[self.racks[&node]], !active, loads, node < leader)
            };
            let free = self.open.iter().filter(|(node, _)| !replicas.contains(node));
            let (follower, _) = *free.min_by_key(burden).expect("there are enough brokers");
            in_rack[self.racks[&follower]] += 1;
            replicas.push(follower);
            self.count(leader, follower);
        }
    }

    fn next_leader(&mut self) -> NodeId {
        let mut in_rack = vec![0_usize; self.racks.len()];
        self.topic.leaders.iter().for_each(|(node, led)| in_rack[self.racks[node]] += led);
        let burden = |node: &NodeId| {
            let [topic, cluster] = [&self.topic, &self.cluster].map(|tally| tally.leaders.get(node));
            (topic, cluster, in_rack[self.racks[node]], self.cluster.replicas.get(node))
        };
        let active = self.open.iter().filter(|(_, active)| *active).map(|(node, _)| *node);
        let leader = active.min_by_key(burden).expect("a broker is active");
        self.count(leader, leader);
        leader
    }

    fn count(&mut self, leader: NodeId, replica: NodeId) {
        self.cluster.add(leader, replica);
        self.topic.add(leader, replica);
    }

    /// In Kafka's words, which people search for.
    fn check(&self, factor: usize) -> Result<(), Refusal> {
        let (open, cordoned) = (self.open.len(), self.racks.len() - self.open.len());
        let problem = if !self.open.iter().any(|(_, active)| *active) {
            let or_cordoned = if cordoned > 0 { " or cordoned" } else { "" };
            format!("All brokers are currently fenced{or_cordoned}.")
        } else if factor > open {
            let and_open = if cordoned > 0 { " and not cordoned" } else { "" };
            format!(
                "The target replication factor of {factor} cannot be reached because only {open} broker(s) \
                 are registered{and_open}."
            )
        } else {
            return Ok(());
        };
        refuse(
            InvalidReplicationFactor,
            format!("Unable to replicate the partition {factor} time(s): {problem}"),
        )
    }
}
