//! The shards as the control thread sees them: it hands them partitions and views, and stops them.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join_all, select_all};

use super::drives::Drives;
use super::mailbox::Mailbox;
use super::metadata_floor;
use super::node::Node;
use super::view::{Changes, ShardId, View};
use crate::cluster::Image;
use crate::platform::Network;
use crate::storage::RecoveredLog;
use crate::types::PartitionId;

pub struct Fleet<P: Network>(pub Arc<Node<P>>);

impl<P: Network> Fleet<P> {
    /// Brings the view, and then every shard, up to `image`.
    pub async fn follow(&self, view: &mut View, drives: &mut Drives, image: Image) -> io::Result<()> {
        let node = &self.0;
        let access_differs = (&image.users, &image.acls) != (&view.image.users, &view.image.acls);
        let changes = view.advance(image, &node.config);
        if access_differs || changes.opened.len() + changes.removed.len() + changes.reconfigured.len() > 0 {
            metadata_floor::raise::<P>(&node.config.data_dir, &view.image).await?;
        }
        changes.removed.iter().for_each(|place| drives.forget(place.id));
        drives.place(changes.opened.iter().map(|(_, spec)| spec.id));
        drives.save::<P>().await?;
        let (gained, lost) = changes.leaderships;
        if view.image.brokers.len() > 1 && gained + lost > 0 {
            tracing::info!(
                "leadership changed: this broker takes over {gained} and gives up {lost} partitions"
            );
        }
        self.publish(view, drives, changes, BTreeMap::new()).await
    }

    /// Old replicas go first, since a new one may need the same folder. Owners open their new partitions before
    /// any shard gets the view that routes requests to them. The metadata floor must have been raised.
    pub async fn publish(
        &self,
        view: &View,
        drives: &Drives,
        Changes { opened, reconfigured, assigned, removed, .. }: Changes,
        mut recovered: BTreeMap<PartitionId, RecoveredLog>,
    ) -> io::Result<()> {
        let ids = self.deal(removed.into_iter().map(|place| (place.shard, place.id)));
        let removals = ids
            .filter(|(_, ids)| !ids.is_empty())
            .map(|(shard, ids)| shard.ask(|shard| shard.clone().remove(ids)));
        join_all(removals).await.into_iter().collect::<io::Result<()>>()?;

        let logs = self.deal(opened.into_iter().map(|(shard, spec)| {
            let (drive, recovered) =
                (drives.of(spec.id).expect("it has been placed"), recovered.remove(&spec.id));
            (shard, (spec, drive, recovered))
        }));
        join_all(
            logs.filter(|(_, logs)| !logs.is_empty())
                .map(|(shard, logs)| shard.ask(|shard| shard.clone().open(logs))),
        )
        .await;

        let configs =
            self.deal(reconfigured.into_iter().map(|(place, config)| (place.shard, (place.id, config))));
        let roles = self.deal(assigned.into_iter().map(|(place, role)| (place.shard, (place.id, role))));
        let updates = configs.zip(roles).map(|((shard, configs), (_, roles))| {
            let view = view.clone();
            shard.ask(|shard| {
                shard.set_view(view);
                for (id, config) in configs {
                    shard
                        .partition(id)
                        .into_iter()
                        .for_each(|partition| partition.set_config(config.clone()));
                }
                roles.into_iter().for_each(|(id, role)| shard.assign(id, Some(role)));
                async {}
            })
        });
        join_all(updates).await;
        Ok(())
    }

    /// Every shard, with the items that are for it.
    fn deal<T>(
        &self,
        items: impl Iterator<Item = (ShardId, T)>,
    ) -> impl Iterator<Item = (&Mailbox<P>, Vec<T>)> {
        let mut lists: Vec<_> = self.0.mailboxes.iter().map(|_| Vec::new()).collect();
        items.for_each(|(shard, item)| lists[shard].push(item));
        self.0.mailboxes.iter().zip(lists)
    }

    /// Completes if any shard's disk fails.
    pub async fn failure(&self) -> io::Error {
        let failures = self.0.mailboxes.iter().map(|shard| {
            Box::pin(shard.ask(|shard| {
                let stores = shard.stores.clone();
                async move { select_all(stores.iter().map(|store| Box::pin(store.failure()))).await.0 }
            }))
        });
        select_all(failures).await.0
    }

    /// How long the slowest disk write under way has taken. It completes once every shard has answered.
    pub async fn longest_stall(&self) -> Duration {
        let stalls =
            self.0.mailboxes.iter().map(|shard| shard.ask(|shard| std::future::ready(shard.stalled_for())));
        join_all(stalls).await.into_iter().max().unwrap_or_default()
    }

    /// Ends every connection. A connection appends on other shards too, so this comes before any `close`.
    pub async fn drain(&self) {
        join_all(self.0.mailboxes.iter().map(|shard| shard.ask(|shard| shard.clone().drain()))).await;
    }

    pub async fn close(&self) -> io::Result<()> {
        let closing = self.0.mailboxes.iter().map(|shard| shard.ask(|shard| shard.clone().close()));
        join_all(closing).await.into_iter().collect()
    }
}
