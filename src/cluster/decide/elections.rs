//! Decides the elections that an operator asks for.

use kafka_protocol::ResponseError::*;
use serde::{Deserialize, Serialize};

use super::names::find_partition;
use super::revision::Revision;
use super::{Decision, Draft, Refusal, refuse};
use crate::cluster::image::PartitionState;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ElectLeaders {
    /// Whether to give leaderless partitions any leader, and not others their preferred one.
    pub unclean: bool,
    /// Topics and their partitions. `None` is every partition that needs it.
    pub wanted: Option<Vec<(String, Vec<i32>)>>,
}

impl Decision for ElectLeaders {
    type Outcome = Vec<(String, Vec<(i32, Result<(), Refusal>)>)>;

    fn decide(&self, draft: &mut Draft<'_>) -> Self::Outcome {
        let wanted = self.wanted.clone().unwrap_or_else(|| {
            let needy = draft.image().topics.values().map(|topic| {
                let states = topic.states().filter(|(_, state)| self.is_needed(state));
                (topic.name.to_string(), states.map(|(id, _)| id.index).collect())
            });
            needy.collect()
        });
        let elect_all = |(name, indexes): (String, Vec<i32>)| {
            let outcomes = indexes.into_iter().map(|index| {
                let id = find_partition(draft.image(), &name, index);
                (index, id.and_then(|id| draft.revise(id, |revision| self.elect(revision))))
            });
            let outcomes = outcomes.collect();
            (name, outcomes)
        };
        wanted.into_iter().map(elect_all).collect()
    }
}

impl ElectLeaders {
    fn is_needed(&self, state: &PartitionState) -> bool {
        if self.unclean { state.leader.is_none() } else { state.leader != Some(state.replicas[0]) }
    }

    fn elect(&self, revision: &mut Revision<'_>) -> Result<(), Refusal> {
        if !self.is_needed(&revision.state) {
            return refuse(ElectionNotNeeded, "Leader election not needed for topic partition.");
        }
        if self.unclean {
            if !revision.elect_unclean() {
                return refuse(EligibleLeadersNotAvailable, "No broker that holds a replica is running.");
            }
        } else if can_return_to_preferred(&revision.state) {
            return_to_preferred(revision);
        } else {
            return refuse(PreferredLeaderNotAvailable, "The preferred leader is not in sync.");
        }
        Ok(())
    }
}

pub fn can_return_to_preferred(state: &PartitionState) -> bool {
    state.leader != Some(state.replicas[0]) && state.isr.contains(&state.replicas[0])
}

pub fn return_to_preferred(revision: &mut Revision<'_>) {
    revision.state.leader = Some(revision.state.replicas[0]);
}
