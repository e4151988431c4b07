//! The rules for one partition's leader and sets, which follow Kafka's KIP-966.
//!
//! The high watermark stands still while the in-sync set is below its minimum. So a replica that leaves the set
//! then still holds all that is committed, and stays *eligible*. If it restarts uncleanly it may have lost its
//! tail, and is only *last known*. Whatever a decision edits, `settle` makes this true again:
//!
//! - The three sets are disjoint, in the order of the replicas, and only active brokers are in sync.
//! - There is a leader exactly if some replica is in sync, and it is one of those.
//! - With enough replicas in sync, the other two sets are empty.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::cluster::image::{Image, PartitionState, Risk};
use crate::config::TopicConfig;
use crate::platform::Bug;
use crate::types::NodeId;

/// The settings of a topic that the controller acts on.
#[derive(Clone, Copy)]
pub struct Policy {
    min_isr: Option<usize>,
    pub unclean: bool,
}

impl From<&TopicConfig> for Policy {
    fn from(config: &TopicConfig) -> Self {
        Self { min_isr: config.min_isr, unclean: config.unclean_election || Bug::ElectAnyone.is_planted() }
    }
}

impl Policy {
    pub fn min_isr(self, replicas: usize) -> usize {
        self.min_isr.unwrap_or(replicas.div_ceil(2)).min(replicas)
    }

    /// Replicas that are being added do not count, or writes would be refused while they copy.
    pub fn min_isr_of(self, state: &PartitionState) -> usize {
        self.min_isr(state.replicas.len() - state.adding.len())
    }
}

pub struct Revision<'a> {
    pub state: PartitionState,
    pub image: &'a Image,
    pub policy: Policy,
    /// These two raise an epoch even where the state shows no reason to.
    pub ends_leader_epoch: bool,
    pub ends_partition_epoch: bool,
    pub risk: Option<Risk>,
    wins: &'a mut BTreeMap<NodeId, usize>,
}

impl<'a> Revision<'a> {
    pub fn new(
        state: PartitionState,
        image: &'a Image,
        policy: Policy,
        wins: &'a mut BTreeMap<NodeId, usize>,
    ) -> Self {
        Self { state, image, policy, ends_leader_epoch: false, ends_partition_epoch: false, risk: None, wins }
    }

    /// Puts a replica in sync.
    pub fn admit(&mut self, node: NodeId) {
        if !self.state.isr.contains(&node) {
            self.distrust(node);
            self.state.isr.push(node);
        }
    }

    /// Takes a replica out of sync, with its log intact.
    pub fn demote(&mut self, node: NodeId) {
        if self.state.isr.contains(&node) {
            self.distrust(node);
            self.state.elr.push(node);
        }
    }

    /// A replica may have lost the end of its log.
    pub fn doubt(&mut self, node: NodeId) {
        if self.state.is_complete(node) {
            self.distrust(node);
            self.state.last_known_elr.push(node);
        }
    }

    /// Takes a replica out of all three sets.
    pub fn distrust(&mut self, node: NodeId) {
        let PartitionState { leader, isr, elr, last_known_elr, .. } = &mut self.state;
        leader.take_if(|leader| *leader == node);
        [isr, elr, last_known_elr].into_iter().for_each(|set| set.retain(|member| *member != node));
    }

    /// Ends a replica. The new leader epoch keeps it from fetching on.
    pub fn remove(&mut self, node: NodeId) {
        self.distrust(node);
        let PartitionState { replicas, adding, removing, .. } = &mut self.state;
        [replicas, adding, removing].into_iter().for_each(|list| list.retain(|member| *member != node));
        self.ends_leader_epoch = true;
    }

    /// Elects the active replica that probably has the most, whatever is lost by that. Returns whether any is.
    pub fn elect_unclean(&mut self) -> bool {
        let Some(leader) = self.most_promising() else { return false };
        self.state.elr.clear();
        self.state.last_known_elr.clear();
        self.risk = Some(Risk::UncleanElection);
        self.crown(leader);
        true
    }

    pub fn settle(&mut self) {
        let image = self.image;
        for node in self.state.isr.clone().into_iter().filter(|node| !image.is_active(*node)) {
            self.demote(node);
        }
        let mut reported = std::mem::take(&mut self.state.reported);
        reported.retain(|(node, _)| image.is_active(*node) && self.state.recovers_from().contains(node));
        self.state.reported = reported;

        self.elect();
        if self.finish_reassignment() {
            self.elect();
        }
        self.state.min_isr = self.policy.min_isr_of(&self.state);
        let PartitionState { replicas, isr, elr, last_known_elr, min_isr, .. } = &mut self.state;
        if isr.len() >= *min_isr {
            elr.clear();
            last_known_elr.clear();
        }
        for set in [isr, elr, last_known_elr] {
            set.sort_by_key(|node| replicas.iter().position(|replica| replica == node));
        }
    }

    fn elect(&mut self) {
        if self.state.leader.is_some() {
            return;
        }
        if let Some(leader) = self.least_burdened(&self.state.isr).or(self.least_burdened(&self.state.elr)) {
            return self.crown(leader);
        }
        // Where every replica that recovery asks is there to answer, even an impatient topic waits for that.
        let asked = self.state.recovers_from();
        if !asked.is_empty() && asked.iter().all(|node| self.image.is_active(*node)) {
            if !asked.iter().any(|node| self.state.awaits_report(*node)) {
                self.recover();
            }
        } else if self.policy.unclean {
            self.elect_unclean();
        }
    }

    /// The losers stay last known, in case the winner fails before they have caught up.
    fn recover(&mut self) {
        let leader = self.most_promising().expect("those asked are active");
        if self.state.last_known_elr.is_empty() {
            self.risk = Some(Risk::NoCompleteReplica);
        }
        self.crown(leader);
    }

    /// The preferred replica if it can be, and else one that spreads this draft's elections.
    fn least_burdened(&self, set: &[NodeId]) -> Option<NodeId> {
        let replicas = &self.state.replicas;
        let able = replicas.iter().filter(|node| set.contains(node) && self.image.is_active(**node));
        able.min_by_key(|node| (**node != replicas[0], self.wins.get(node))).copied()
    }

    fn most_promising(&self) -> Option<NodeId> {
        let state = &self.state;
        // A log that retention has emptied knows no epoch, but all below its end was committed.
        let ends = state.reported.iter().filter_map(|(_, end)| *end);
        let committed = ends.filter_map(|(epoch, end)| epoch.is_none().then_some(end)).max();
        let promise = |node: &NodeId| {
            let report = state.reported.iter().find(|(reporter, _)| reporter == node).map(|(_, end)| *end);
            // Only an election that skips a report may prefer an unknown log to a damaged one.
            let shunned =
                report == Some(None) && state.recovers_from().iter().any(|node| state.awaits_report(*node));
            let is_behind = report.flatten().map(|(_, end)| end) < committed;
            Reverse((!shunned, state.relies_on(*node), !is_behind, report))
        };
        state.replicas.iter().copied().filter(|node| self.image.is_active(*node)).min_by_key(promise)
    }

    fn crown(&mut self, leader: NodeId) {
        self.admit(leader);
        self.state.leader = Some(leader);
        self.state.reported.clear();
        *self.wins.entry(leader).or_default() += 1;
    }

    /// Drops the old replicas once the new ones have caught up, and enough of those that stay are in sync.
    fn finish_reassignment(&mut self) -> bool {
        let PartitionState { replicas, isr, adding, removing, .. } = &self.state;
        let staying = isr.iter().filter(|node| !removing.contains(node)).count();
        if !self.state.is_moving()
            || !adding.iter().all(|node| isr.contains(node))
            || staying < self.policy.min_isr(replicas.len() - removing.len())
        {
            return false;
        }
        removing.clone().into_iter().for_each(|node| self.remove(node));
        self.state.adding.clear();
        true
    }
}
