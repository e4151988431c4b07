//! Makes a broker's lists of drives again, for a repair.

use std::collections::BTreeSet;

use uuid::Uuid;

use super::{Drive, Drives, LISTS_NAME, TAG, TAG_NAME};
use crate::config::BrokerConfig;
use crate::platform::{Platform, random_uuid};
use crate::storage::StorageError;
use crate::storage::repair::Trace;
use crate::types::PartitionId;

impl Drives {
    /// Makes the lists and tags anew from where the folders are. `None`, with nothing written, unless each of the
    /// `replicas` has exactly one folder and no directory is another node's.
    pub async fn relist<P: Platform>(
        config: &BrokerConfig,
        home_id: Uuid,
        replicas: BTreeSet<PartitionId>,
        traces: &[Vec<Trace>],
    ) -> anyhow::Result<Option<Self>> {
        let mut all = Self { keeps_lists: true, ..Self::single(config.data_dir.clone(), home_id) };
        for path in &config.more_dirs {
            let tag = StorageError::noting(TAG.load::<P>(&path.join(TAG_NAME)).await, &mut Vec::new())?;
            if tag.flatten().is_some_and(|tag| !tag.starts_with(home_id.as_bytes())) {
                return Ok(None);
            }
            all.drives.push(Drive {
                path: path.clone(),
                id: random_uuid::<P>(),
                is_listed: false,
                replicas: 0,
            });
        }
        let mut folders = 0;
        for (drive, traces) in traces.iter().enumerate() {
            for id in traces.iter().filter_map(Trace::id).filter(|id| replicas.contains(id)) {
                all.put(id, drive);
                folders += 1;
            }
        }
        if (folders, all.placed.len()) != (replicas.len(), replicas.len()) {
            return Ok(None);
        }
        P::remove(&config.data_dir.join(LISTS_NAME)).await?;
        all.drives[0].is_listed = true;
        all.changed.insert(0);
        all.settle::<P>(&replicas).await?;
        all.drives.iter_mut().for_each(|drive| drive.is_listed = true);
        Ok(Some(all))
    }
}
