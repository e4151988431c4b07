//! Opens a shard's replicas, gives them their roles, and takes them away.

use std::io;
use std::rc::Rc;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};

use super::drives::DriveId;
use super::shard::Shard;
use super::{replication, transactions};
use crate::cluster::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use crate::partition::{Assignment, Partition};
use crate::platform::{Network, Priority};
use crate::storage::{self, LogSpec, RecoveredLog};
use crate::types::PartitionId;

impl<P: Network> Shard<P> {
    /// A partition that cannot be opened has failed the store, which stops the broker.
    pub async fn open(self: Rc<Self>, logs: Vec<(LogSpec, DriveId, Option<RecoveredLog>)>) {
        let open = async |(spec, drive, recovered): (LogSpec, DriveId, _)| {
            if let Ok(partition) = Partition::open(&self.stores[drive], &spec, recovered).await {
                self.partitions.borrow_mut().insert(spec.id, Rc::new(partition));
            }
            P::share_core().await;
        };
        stream::iter(logs).for_each_concurrent(4, open).await;
    }

    /// The view must have the image that the assignment comes from.
    pub fn assign(self: &Rc<Self>, id: PartitionId, assignment: Option<Assignment>) {
        let Ok(partition) = self.partition(id) else { return };
        let (after, before) = (assignment.clone().unwrap_or_default(), partition.assume(assignment));
        let before = before.as_ref();
        if let Some(leader) = after.source()
            && before.is_none_or(|before| before.leader_epoch != after.leader_epoch)
        {
            P::spawn(
                Priority::Foreground,
                replication::follow(self.clone(), partition.clone(), leader, after.leader_epoch),
            );
        }
        if before.is_some_and(Assignment::leads) != after.leads() {
            match (self.view().with_id(id.topic.0).map(|route| &*route.topic.name), after.leads()) {
                (Ok(OFFSETS_TOPIC), true) => drop(self.groups.open(id.index, partition)),
                (Ok(OFFSETS_TOPIC), false) => self.groups.close(id.index),
                (Ok(TRANSACTIONS_TOPIC), true) => {
                    let coordinator = self.transactions.open(id.index, partition);
                    P::spawn(Priority::Foreground, transactions::keep_ending(self.clone(), coordinator));
                }
                (Ok(TRANSACTIONS_TOPIC), false) => self.transactions.close(id.index),
                _ => {}
            }
        }
        if after.in_sync
            && let Some(folder) = self.replication.set_aside.borrow_mut().remove(&id)
        {
            P::spawn(Priority::Housekeeping, async move {
                storage::erase::<P>(&folder).await.unwrap_or_else(|error| tracing::warn!("{error}"));
            });
        }
    }

    /// Deletes replicas that the metadata no longer gives this broker.
    pub async fn remove(self: Rc<Self>, ids: Vec<PartitionId>) -> io::Result<()> {
        let partitions: Vec<_> = ids.iter().filter_map(|id| self.partition(*id).ok()).collect();
        let whole = self.end_roles(&partitions);
        ids.iter().for_each(|id| drop(self.partitions.borrow_mut().remove(id)));
        self.remember_traffic(&partitions);
        whole.await;
        for (drive, store) in self.stores.iter().enumerate() {
            let own: Vec<_> =
                partitions.iter().filter(|it| self.drive_of(it) == drive).map(|it| it.id()).collect();
            if !own.is_empty() {
                store.remove(&own).await?;
            }
        }
        Ok(())
    }

    /// Ends them at once. The result completes when no log has a cut under way.
    fn end_roles(self: &Rc<Self>, partitions: &[Rc<Partition<P>>]) -> impl Future {
        partitions.iter().for_each(|partition| self.assign(partition.id(), None));
        join_all(partitions.iter().map(|partition| partition.until_whole()))
    }

    fn remember_traffic(&self, leaving: &[Rc<Partition<P>>]) {
        let (mut past, view) = (self.past_traffic.borrow_mut(), self.view());
        past.retain(|topic, _| view.image.topics.contains_key(topic));
        leaving
            .iter()
            .for_each(|partition| *past.entry(partition.id().topic).or_default() += partition.traffic());
    }

    /// Leaves the files as a clean stop does. The connections must have ended.
    pub async fn close(self: Rc<Self>) -> io::Result<()> {
        self.end_roles(&self.partitions()).await;
        join_all(self.stores.iter().map(|store| store.close())).await.into_iter().collect()
    }
}
