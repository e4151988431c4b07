//! How far the groups that this broker coordinates are behind, wherever their partitions are led.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use futures_util::future::join_all;

use super::sample::Sample;
use crate::broker::replication::watermarks_of;
use crate::broker::shard::Shard;
use crate::platform::uring::Uring;
use crate::types::{NodeId, Offset, PartitionId, TopicId};

pub type Lags<'a> = BTreeMap<(&'a str, TopicId), i64>;

/// The leaders of the partitions that groups here read and no shard here leads.
pub fn leaders_elsewhere(samples: &[Sample]) -> BTreeSet<NodeId> {
    let here: BTreeSet<_> = samples.iter().flat_map(|it| &it.watermarks).map(|(id, _)| *id).collect();
    let read = samples.iter().flat_map(|it| &it.groups).flat_map(|(_, offsets)| offsets);
    read.filter(|(id, _)| !here.contains(id))
        .filter_map(|(id, _)| samples[0].image.partition(*id)?.leader)
        .collect()
}

pub async fn ask(shard: Rc<Shard<Uring>>, leaders: BTreeSet<NodeId>) -> Vec<(PartitionId, Offset)> {
    let others = leaders.into_iter().filter(|node| *node != shard.node.me.node);
    join_all(others.map(|node| watermarks_of(&shard, node))).await.concat()
}

/// A topic is left out if the end of any partition that the group reads is unknown.
pub fn by_group_and_topic(
    samples: &[Sample],
    elsewhere: impl Iterator<Item = (PartitionId, Offset)>,
) -> Lags<'_> {
    let ends: BTreeMap<_, _> =
        elsewhere.chain(samples.iter().flat_map(|it| it.watermarks.iter().copied())).collect();
    let mut lags = BTreeMap::new();
    for (group, offsets) in samples.iter().flat_map(|it| &it.groups) {
        for (id, committed) in offsets {
            let sum = lags.entry((group.as_str(), id.topic)).or_insert(Some(0_i64));
            *sum = sum.zip(ends.get(id)).map(|(sum, end)| sum.saturating_add((*end - *committed).max(0)));
        }
    }
    lags.into_iter().filter_map(|(key, lag)| Some((key, lag?))).collect()
}
