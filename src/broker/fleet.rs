//! The shards as the control thread sees them: it hands them partitions and views, and stops them.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use futures_util::future::{join_all, select_all};

use super::metadata_floor;
use super::shard::{Mailbox, Node};
use super::view::{Changes, ShardId, View};
use crate::cluster::Image;
use crate::platform::Platform;
use crate::storage::RecoveredLog;
use crate::types::PartitionId;

pub struct Fleet<P: Platform>(pub Arc<Node<P>>);

impl<P: Platform> Fleet<P> {
    /// Brings the view, and then every shard, up to `image`.
    pub async fn follow(&self, view: &mut View, image: Image) -> io::Result<()> {
        let node = &self.0;
        let changes = view.advance(image, &node.config, node.identity.node_id, node.mailboxes.len());
        if !changes.opened.is_empty() || !changes.removed.is_empty() {
            metadata_floor::raise::<P>(&node.config.data_dir, &view.image).await?;
        }
        self.publish(view, changes, BTreeMap::new()).await
    }

    /// Owners open their new partitions before any shard gets the view that routes requests to them, and
    /// remove old ones only once no shard's view does. The metadata floor must have been raised.
    pub async fn publish(
        &self,
        view: &View,
        Changes { opened, reconfigured, removed }: Changes,
        mut recovered: BTreeMap<PartitionId, RecoveredLog>,
    ) -> io::Result<()> {
        let logs = opened.into_iter().map(|(shard, spec)| {
            let recovered = recovered.remove(&spec.id);
            (shard, (spec, recovered))
        });
        join_all(self.deal(logs).map(|(shard, logs)| shard.ask(|shard| shard.clone().open(logs)))).await;

        let configs = reconfigured.into_iter().map(|(place, config)| (place.shard, (place.id, config)));
        let updates = self.deal(configs).map(|(shard, configs)| {
            let view = view.clone();
            shard.ask(|shard| {
                configs.into_iter().for_each(|(id, config)| shard.reconfigure(id, config));
                shard.set_view(view);
                async {}
            })
        });
        join_all(updates).await;

        for topic in removed {
            let removals = self.0.mailboxes.iter().map(|shard| {
                let topic = topic.clone();
                shard.ask(|shard| shard.clone().remove(topic))
            });
            join_all(removals).await.into_iter().collect::<io::Result<()>>()?;
        }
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
                let store = shard.store.clone();
                async move { store.failure().await }
            }))
        });
        select_all(failures).await.0
    }

    /// Ends every connection. A connection appends on other shards too, so this comes before any `close`.
    pub async fn drain(&self) {
        join_all(self.0.mailboxes.iter().map(|shard| shard.ask(|shard| shard.clone().drain()))).await;
    }

    pub async fn close(&self) -> io::Result<()> {
        let closing = self.0.mailboxes.iter().map(|shard| {
            shard.ask(|shard| {
                let store = shard.store.clone();
                async move { store.close().await }
            })
        });
        join_all(closing).await.into_iter().collect()
    }
}
