//! Starts, redirects and cancels moves of replicas. A move first grows the list, and `Revision::settle`
//! shrinks it once the new replicas are in sync.

use kafka_protocol::ResponseError::*;
use serde::{Deserialize, Serialize};

use super::names::find_partition;
use super::replicas::check_brokers;
use super::revision::Revision;
use super::{Decision, Draft, Outcomes, Refusal, refuse};
use crate::cluster::image::PartitionState;
use crate::types::NodeId;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reassign {
    /// By the name of the topic.
    pub wanted: Vec<(String, Vec<Move>)>,
    pub allow_factor_change: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Move {
    pub index: i32,
    /// `None` cancels the move in progress.
    pub target: Option<Vec<NodeId>>,
}

impl Decision for Reassign {
    type Outcome = Vec<Outcomes<()>>;

    fn decide(&self, draft: &mut Draft<'_>) -> Self::Outcome {
        let move_all = |(name, moves): &(String, Vec<Move>)| {
            moves.iter().map(|wanted| self.reassign(draft, name, wanted)).collect()
        };
        self.wanted.iter().map(move_all).collect()
    }
}

impl Reassign {
    fn reassign(&self, draft: &mut Draft<'_>, name: &str, wanted: &Move) -> Result<(), Refusal> {
        let id = find_partition(draft.image(), name, wanted.index)?;
        let state = draft.image().partition(id).expect("it was just found");
        let target = match &wanted.target {
            None if state.is_moving() => without(&state.replicas, &state.adding),
            None => return refuse(NoReassignmentInProgress, "No partition reassignment is in progress."),
            Some(target) => {
                check_brokers(draft, wanted.index as usize, target, &state.replicas)?;
                let (old, new) = (state.replication_factor(), target.len());
                if old != new && !self.allow_factor_change {
                    let message = format!("The replication factor is changed from {old} to {new}");
                    return refuse(InvalidReplicationFactor, message);
                }
                target.clone()
            }
        };
        draft.revise(id, |revision| aim_at(revision, &target))
    }
}

/// Replicas that an earlier move was adding, and that this one does not want, go at once.
fn aim_at(revision: &mut Revision<'_>, target: &[NodeId]) -> Result<(), Refusal> {
    let original = without(&revision.state.replicas, &revision.state.adding);
    let abandoned = without(&revision.state.adding, target);
    if !can_spare(&revision.state, &abandoned) && !revision.policy.unclean {
        let message = "Only replicas that were being added are known to hold all the data, so dropping them \
                       would take an unclean leader election.";
        return refuse(InvalidReplicaAssignment, message);
    }
    abandoned.into_iter().for_each(|node| revision.remove(node));
    let state = &mut revision.state;
    state.adding = without(target, &original);
    state.removing = without(&original, target);
    state.replicas = [target, &state.removing].concat();
    Ok(())
}

fn can_spare(state: &PartitionState, nodes: &[NodeId]) -> bool {
    match [&state.isr, &state.elr].into_iter().find(|set| !set.is_empty()) {
        Some(complete) => !without(complete, nodes).is_empty(),
        // Any of them may have the longest log.
        None => !nodes.iter().any(|node| state.last_known_elr.contains(node)),
    }
}

fn without(list: &[NodeId], unwanted: &[NodeId]) -> Vec<NodeId> {
    list.iter().copied().filter(|node| !unwanted.contains(node)).collect()
}
