//! The upkeep that nobody asks for. With nothing to do, it only reads.

use serde::{Deserialize, Serialize};

use super::elections::{can_return_to_preferred, return_to_preferred};
use super::names::{INTERNAL_TOPICS, internal_width};
use super::placement::Placer;
use super::{Decision, Draft};
use crate::cluster::image::Topic;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Balance {
    /// Whether preferred replicas get their leadership back.
    pub leaders: bool,
}

impl Decision for Balance {
    type Outcome = ();

    fn decide(&self, draft: &mut Draft<'_>) {
        // This controller's file may say something else than the last one's did.
        draft.image().topics.clone().values().for_each(|topic| draft.enforce_policy(topic));
        if self.leaders {
            draft.revise_where(can_return_to_preferred, return_to_preferred);
        }
        for name in INTERNAL_TOPICS {
            if let Some(topic) = draft.image().topic_named(name).cloned() {
                widen(draft, &topic);
            }
        }
    }
}

/// Starts reassignments that only add replicas.
fn widen(draft: &mut Draft<'_>, topic: &Topic) {
    let width = internal_width(draft, &topic.name);
    let narrow = topic.states().filter(|(_, state)| state.replicas.len() < width);
    let narrow: Vec<_> = narrow.filter(|(_, state)| state.leader.is_some() && !state.is_moving()).collect();
    if narrow.is_empty() {
        return;
    }
    let mut placer = Placer::of_active(draft);
    placer.start_topic(&topic.partitions);
    for (id, state) in narrow {
        let mut replicas = state.replicas.clone();
        placer.add_followers(&mut replicas, width);
        draft.revise(id, |revision| {
            revision.state.adding = replicas[state.replicas.len()..].to_vec();
            revision.state.replicas = replicas;
        });
    }
}
