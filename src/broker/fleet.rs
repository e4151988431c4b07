//! The shards as the control thread sees them: it hands them partitions and views, and stops them.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use futures_util::future::{join_all, select_all};

use super::metadata_floor;
use super::shard::Node;
use super::view::{ShardId, View};
use crate::platform::Platform;
use crate::storage::{LogSpec, RecoveredLog};
use crate::types::PartitionId;

pub struct Fleet<P: Platform>(pub Arc<Node<P>>);

impl<P: Platform> Fleet<P> {
    /// Owners open their new partitions before any shard gets the view that routes requests to them.
    pub async fn publish(
        &self,
        view: &View,
        new: Vec<(ShardId, LogSpec)>,
        mut recovered: BTreeMap<PartitionId, RecoveredLog>,
    ) -> io::Result<()> {
        if !new.is_empty() {
            metadata_floor::raise::<P>(&self.0.config.data_dir, &view.image).await?;
        }
        let mailboxes = &self.0.mailboxes;
        let mut lists: Vec<_> = mailboxes.iter().map(|_| Vec::new()).collect();
        for (shard, spec) in new {
            let recovered = recovered.remove(&spec.id);
            lists[shard].push((spec, recovered));
        }
        join_all(
            mailboxes.iter().zip(lists).map(|(shard, logs)| shard.ask(|shard| shard.clone().open(logs))),
        )
        .await;
        let updates = mailboxes.iter().map(|shard| {
            let view = view.clone();
            shard.ask(|shard| {
                shard.set_view(view);
                async {}
            })
        });
        join_all(updates).await;
        Ok(())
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
