//! Takes a decision to its group's coordinator.

use std::rc::Rc;

use futures_channel::oneshot::Receiver;
use kafka_protocol::ResponseError::NotCoordinator;

use super::Outcome;
use crate::broker::shard::Shard;
use crate::broker::view::Place;
use crate::coordinator::{Groups, OFFSETS_TOPIC, Step, partition_for};
use crate::platform::Platform;

/// Until a client has looked for a coordinator there is no offsets topic, and so none.
fn place<P: Platform>(shard: &Shard<P>, group_id: &str) -> Outcome<Place> {
    let view = shard.view();
    let route = view.named(OFFSETS_TOPIC).map_err(|_| NotCoordinator)?;
    route.place(partition_for(group_id, route.topic.partitions.len())).map_err(|_| NotCoordinator)
}

/// `decide` is handed the owner's shard and a copy of the group's id.
pub async fn ask<P: Platform, T: Send + 'static>(
    shard: &Rc<Shard<P>>,
    group_id: &str,
    decide: impl FnOnce(&Shard<P>, &mut Groups, &str, &mut Step<'_>) -> Outcome<T> + Send + 'static,
) -> Outcome<T> {
    let (place, id) = (place(shard, group_id)?, group_id.to_owned());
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
    let (place, id) = (place(shard, group_id)?, group_id.to_owned());
    let asked = shard.on(place.shard, move |owner| {
        let coordinator = owner.groups.get(place.id.index);
        async move { coordinator?.wait(|groups, step| decide(groups, &id, step)).await }
    });
    asked.await
}

/// For the drive that holds the group's offsets. Call it on their owner.
pub fn disk_is_low<P: Platform>(owner: &Shard<P>, group_id: &str) -> bool {
    place(owner, group_id)
        .and_then(|place| owner.partition(place.id))
        .is_ok_and(|it| it.store().disk_is_low())
}
