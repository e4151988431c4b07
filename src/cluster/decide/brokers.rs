//! Decides which brokers are registered and active, and what that means for their partitions.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError::{BrokerIdNotRegistered, InvalidRequest};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Decision, Draft, Refusal, refuse};
use crate::cluster::image::{Record, Registration, Standing};
use crate::types::{NodeId, PartitionId};

/// A broker process has started. It takes the place of the one before it, and is active.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Register {
    pub registration: Registration,
    /// The incarnation that stopped cleanly on this directory, if the last one did.
    pub clean_from: Option<Uuid>,
    /// The replicas that were on a drive which the broker no longer has.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub lost: BTreeSet<PartitionId>,
}

impl Decision for Register {
    type Outcome = ();

    fn decide(&self, draft: &mut Draft<'_>) {
        let Registration { id: node, directory, incarnation, .. } = self.registration;
        let old = draft.image().brokers.get(&node).map(|broker| &broker.registration);
        if old.is_some_and(|old| old.incarnation == incarnation) {
            return;
        }
        let same_disk = old.is_some_and(|old| old.directory == directory);
        let clean = old.is_some_and(|old| Some(old.incarnation) == self.clean_from);
        draft.add(Record::Broker(self.registration.clone()));
        let own: Vec<_> = draft.image().replicas_on(node).map(|(id, _)| id).collect();
        for id in own {
            draft.revise(id, |revision| {
                // Even if it leads again, so that an epoch and an offset never name two different records.
                revision.ends_leader_epoch = revision.state.leader == Some(node);
                revision.state.reported.retain(|(reporter, _)| *reporter != node);
                match (same_disk && !self.lost.contains(&id), clean) {
                    (true, true) => revision.demote(node),
                    (true, false) => revision.doubt(node),
                    (false, _) => revision.distrust(node),
                }
            });
        }
    }
}

/// A broker is about to stop, and hands over its partitions.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Leave {
    pub node: NodeId,
    pub epoch: u64,
}

impl Decision for Leave {
    type Outcome = ();

    fn decide(&self, draft: &mut Draft<'_>) {
        // The only broker has nobody to hand over to.
        if draft.image().brokers.len() > 1 {
            let from = [Standing::Active, Standing::Fenced];
            change_standing(draft, &[(self.node, self.epoch)], &from, Standing::Left);
        }
    }
}

/// Brokers have gone silent. Each comes with the epoch that did, and a stale one is ignored.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Fence {
    pub brokers: Vec<(NodeId, u64)>,
}

impl Decision for Fence {
    type Outcome = ();

    fn decide(&self, draft: &mut Draft<'_>) {
        change_standing(draft, &self.brokers, &[Standing::Active], Standing::Fenced);
    }
}

/// Fenced brokers have been heard from again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Unfence {
    pub brokers: Vec<(NodeId, u64)>,
}

impl Decision for Unfence {
    type Outcome = ();

    fn decide(&self, draft: &mut Draft<'_>) {
        change_standing(draft, &self.brokers, &[Standing::Fenced], Standing::Active);
    }
}

/// Every standing changes before any partition does, so no broker is elected only to be fenced next.
fn change_standing(draft: &mut Draft<'_>, brokers: &[(NodeId, u64)], from: &[Standing], standing: Standing) {
    let mut changed = Vec::new();
    for &(node, epoch) in brokers {
        if draft.image().broker_at(node, epoch).is_some_and(|broker| from.contains(&broker.standing)) {
            draft.add(Record::Standing { node, standing });
            changed.push(node);
        }
    }
    if !changed.is_empty() {
        draft.revise_where(|state| state.replicas.iter().any(|node| changed.contains(node)), |_| {});
    }
}

/// Forgets a broker that has stopped and holds nothing, with its settings.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Unregister {
    pub node: NodeId,
}

impl Decision for Unregister {
    type Outcome = Result<(), Refusal>;

    fn decide(&self, draft: &mut Draft<'_>) -> Self::Outcome {
        let (node, image) = (self.node, draft.image());
        if !image.brokers.contains_key(&node) {
            return refuse(BrokerIdNotRegistered, format!("Broker ID {node} is not currently registered"));
        }
        if image.is_active(node) {
            return refuse(InvalidRequest, format!("Broker {node} is running. Stop it first."));
        }
        if let Some((id, topic)) = image.replicas_on(node).next() {
            let (name, index) = (&topic.name, id.index);
            let message =
                format!("Broker {node} still holds replicas, such as {name}-{index}. Drain it first.");
            return refuse(InvalidRequest, message);
        }
        draft.add(Record::BrokerRemoved { node });
        Ok(())
    }
}
