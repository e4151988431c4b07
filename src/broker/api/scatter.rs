//! Sorts a request's partitions by their owners, so that each shard gets one message.

use std::rc::Rc;

use futures_util::future::join_all;
use kafka_protocol::ResponseError;
use smallvec::SmallVec;

use crate::broker::shard::Shard;
use crate::broker::view::{Place, ShardId};
use crate::partition::Partition;
use crate::platform::Platform;
use crate::types::PartitionId;

/// A partition's place in a response: its topic's index, and its own in that topic.
pub type Slot = (usize, usize);

#[derive(Clone)]
pub struct Item<T> {
    pub slot: Slot,
    pub id: PartitionId,
    pub value: T,
}

/// Each shard's items stay in the order of the request.
pub struct Scatter<T>(SmallVec<[(ShardId, Vec<Item<T>>); 2]>);

impl<T> Default for Scatter<T> {
    fn default() -> Self {
        Self(SmallVec::new())
    }
}

impl<T> Scatter<T> {
    pub fn add(&mut self, place: Place, slot: Slot, value: T) {
        let item = Item { slot, id: place.id, value };
        match self.0.iter_mut().find(|(shard, _)| *shard == place.shard) {
            Some((_, items)) => items.push(item),
            None => self.0.push((place.shard, vec![item])),
        }
    }

    pub fn into_shards(self) -> impl ExactSizeIterator<Item = (ShardId, Vec<Item<T>>)> {
        self.0.into_iter()
    }

    /// Asks each partition something, one after another on each owner.
    pub async fn ask_each<P: Platform, A: Send + 'static>(
        self,
        shard: &Rc<Shard<P>>,
        ask: impl AsyncFn(&Shard<P>, &Partition<P>, T) -> Result<A, ResponseError> + Copy + Send + 'static,
    ) -> impl Iterator<Item = (Slot, Result<A, ResponseError>)>
    where
        T: Send + 'static,
    {
        let asked = self.into_shards().map(|(owner, items)| {
            shard.on(owner, move |owner| {
                let owner = owner.clone();
                async move {
                    let mut answers = Vec::with_capacity(items.len());
                    for Item { slot, id, value } in items {
                        let answer = async { ask(&owner, &*owner.partition(id)?, value).await };
                        answers.push((slot, answer.await));
                        P::share_core().await;
                    }
                    answers
                }
            })
        });
        join_all(asked).await.into_iter().flatten()
    }
}
