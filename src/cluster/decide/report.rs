//! Decides on what a broker says of its replicas. It learns the answers from the image.

use kafka_protocol::ResponseError::IneligibleReplica;
use serde::{Deserialize, Serialize};

use super::revision::Revision;
use super::{Decision, Draft, Refusal, refuse};

use crate::partition::News;
use crate::platform::Bug;
use crate::types::{LeaderEpoch, NodeId, PartitionId};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub node: NodeId,
    pub epoch: u64,
    pub news: Vec<(PartitionId, News)>,
}

impl Decision for Report {
    type Outcome = Result<(), Refusal>;

    fn decide(&self, draft: &mut Draft<'_>) -> Self::Outcome {
        let Self { node, epoch, .. } = *self;
        if draft.image().broker_at(node, epoch).is_none() {
            return refuse(IneligibleReplica, format!("Broker {node} is not registered with epoch {epoch}."));
        }
        for (id, news) in &self.news {
            if draft.image().partition(*id).is_some_and(|state| state.replicas.contains(&node)) {
                draft.revise(*id, |revision| hear(revision, node, news));
            }
        }
        Ok(())
    }
}

fn hear(revision: &mut Revision<'_>, node: NodeId, news: &News) {
    let state = &mut revision.state;
    match *news {
        News::Isr { leader_epoch, partition_epoch, ref members } => {
            let assumed = (Some(node), leader_epoch, partition_epoch);
            if assumed == (state.leader, state.leader_epoch, state.partition_epoch) {
                change_isr(revision, members);
            }
        }
        News::Damaged { leader_epoch } => drop_damaged(revision, node, leader_epoch),
        News::End { leader_epoch, end } => {
            if leader_epoch == state.leader_epoch && state.awaits_report(node) {
                state.reported.push((node, end));
            }
        }
    }
}

/// The new partition epoch is the leader's answer, also when nothing that it asked for is allowed.
fn change_isr(revision: &mut Revision<'_>, members: &[(NodeId, u64)]) {
    revision.ends_partition_epoch = true;
    for node in revision.state.replicas.clone() {
        match members.iter().find(|(member, _)| *member == node) {
            None => revision.demote(node),
            Some(&(_, epoch)) => {
                let is_current = revision.image.broker_at(node, epoch).is_some();
                if revision.image.is_active(node) && (is_current || Bug::AdmitStaleBroker.is_planted()) {
                    revision.admit(node);
                }
            }
        }
    }
}

fn drop_damaged(revision: &mut Revision<'_>, node: NodeId, last_epoch: LeaderEpoch) {
    let state = &mut revision.state;
    if state.replicas.len() == 1 {
        return;
    }
    state.reported.iter_mut().filter(|(reporter, _)| *reporter == node).for_each(|(_, end)| *end = None);
    // A damaged leader can refill nobody, so it also gives way to those last known, as it would after a crash.
    let can_stand_in = |other: NodeId| match state.is_complete(node) {
        true => state.relies_on(other),
        false => state.is_complete(other),
    };
    let dropped =
        state.relies_on(node) && state.replicas.iter().any(|&other| other != node && can_stand_in(other));
    // The leader may be about to propose it on the strength of earlier fetches.
    revision.ends_leader_epoch = dropped || state.leader_epoch <= last_epoch;
    if dropped {
        revision.distrust(node);
    }
}
