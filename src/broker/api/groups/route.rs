//! Takes a decision to its group's coordinator.

use std::rc::Rc;

use futures_channel::oneshot::Receiver;

use super::Outcome;
use crate::broker::shard::Shard;
use crate::cluster::OFFSETS_TOPIC;
use crate::coordinator::{Groups, Step};
use crate::platform::Platform;

/// `decide` is handed the owner's shard and a copy of the group's id.
pub async fn ask<P: Platform, T: Send + 'static>(
    shard: &Rc<Shard<P>>,
    group_id: &str,
    decide: impl FnOnce(&Shard<P>, &mut Groups, &str, &mut Step<'_>) -> Outcome<T> + Send + 'static,
) -> Outcome<T> {
    let (place, id) = (shard.view().coordinating(OFFSETS_TOPIC, group_id)?, group_id.to_owned());
    let asked = shard.on(place.shard, move |owner| {
        let owner = owner.clone();
        async move {
            owner.groups.get(place.id.index)?.ask(|groups, step| decide(&owner, groups, &id, step)).await?
        }
    });
    asked.await
}

/// For an answer that waits for other members.
pub async fn wait<P: Platform, T: Send + 'static>(
    shard: &Rc<Shard<P>>,
    group_id: &str,
    decide: impl FnOnce(&mut Groups, &str, &mut Step<'_>) -> Receiver<T> + Send + 'static,
) -> Outcome<T> {
    let (place, id) = (shard.view().coordinating(OFFSETS_TOPIC, group_id)?, group_id.to_owned());
    let asked = shard.on(place.shard, move |owner| {
        let coordinator = owner.groups.get(place.id.index);
        async move { coordinator?.wait(|groups, step| decide(groups, &id, step)).await }
    });
    asked.await
}
