//! One shard's figures, copied a little at a time between its other work.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use futures_lite::future::poll_once;

use crate::broker::shard::Shard;
use crate::cluster::Image;
use crate::metrics::{self, Counts};
use crate::partition::Traffic;
use crate::platform::uring::{Uring, host};
use crate::platform::{Platform, timeout};
use crate::types::{Offset, PartitionId, TopicId};

/// For all of a shard's coordinators. One that is loading, or waits for its replicas, is left out.
const GROUPS_LIMIT: Duration = Duration::from_secs(1);

pub struct Sample {
    pub image: Image,
    pub counts: Counts,
    pub cpu: Duration,
    pub connections: usize,
    pub replicas: usize,
    pub damaged: usize,
    /// Of the transactions that are open in the partitions that it leads: when the oldest first wrote.
    pub open_since_ms: Option<i64>,
    /// Those that it coordinates.
    pub open_transactions: usize,
    /// What is used of each budget, and its limit.
    pub budgets: BTreeMap<&'static str, (usize, usize)>,
    pub traffic: BTreeMap<TopicId, Traffic>,
    pub sizes: BTreeMap<TopicId, u64>,
    /// Of the partitions that it leads.
    pub watermarks: Vec<(PartitionId, Offset)>,
    /// The groups that it coordinates, with their offsets.
    pub groups: Vec<(String, Vec<(PartitionId, Offset)>)>,
}

pub async fn take(shard: Rc<Shard<Uring>>) -> Sample {
    // Taken together, so that a replica that goes meanwhile is counted once.
    let (partitions, traffic) = (shard.partitions(), shard.past_traffic.borrow().clone());
    let mut sample = Sample {
        image: shard.view().image.clone(),
        counts: metrics::of_this_thread(),
        cpu: host::thread_cpu_time(),
        connections: shard.connections.get(),
        replicas: partitions.len(),
        damaged: 0,
        open_since_ms: None,
        open_transactions: 0,
        budgets: BTreeMap::new(),
        traffic,
        sizes: BTreeMap::new(),
        watermarks: Vec::new(),
        groups: Vec::new(),
    };
    for (name, budget) in shard.budgets() {
        let (used, limit) = sample.budgets.entry(name).or_default();
        (*used, *limit) = (*used + budget.used(), *limit + budget.limit());
    }
    for partition in partitions {
        let id = partition.id();
        *sample.traffic.entry(id.topic).or_default() += partition.traffic();
        *sample.sizes.entry(id.topic).or_default() += partition.size_bytes();
        sample.damaged += usize::from(partition.is_damaged());
        sample.watermarks.extend(partition.check_leading().map(|()| (id, partition.watermarks().high)));
        let open_since_ms = partition.open_since_ms().filter(|_| partition.check_leading().is_ok());
        sample.open_since_ms = sample.open_since_ms.into_iter().chain(open_since_ms).min();
        Uring::make_way().await;
    }
    for coordinator in shard.transactions.all() {
        let count = coordinator
            .until(|transactions| Some(transactions.iter().filter(|(_, it)| it.status.is_open()).count()));
        sample.open_transactions += poll_once(count).await.flatten().unwrap_or(0);
        Uring::make_way().await;
    }
    let deadline = Uring::now() + GROUPS_LIMIT;
    for coordinator in shard.groups.all() {
        let copy = coordinator.ask(|groups, _| {
            let offsets = |id: &str| {
                let committed = groups.offsets(id).iter().filter(|(_, committed)| committed.offset >= 0);
                committed
                    .map(|((_, index), it)| {
                        (PartitionId { topic: it.topic, index: *index }, Offset(it.offset))
                    })
                    .collect()
            };
            groups.list().map(|group| (group.id.clone(), offsets(&group.id))).collect::<Vec<_>>()
        });
        let copied = timeout::<Uring, _>(deadline.saturating_duration_since(Uring::now()), copy).await;
        sample.groups.extend(copied.and_then(Result::ok).into_iter().flatten());
        Uring::make_way().await;
    }
    sample
}
