//! What a directory's partition folders say of themselves, for when the metadata does not.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::Path;

use super::remains::Remains;
use crate::platform::Platform;
use crate::storage::StorageError;
use crate::storage::folder::{self, Folder};
use crate::types::{LeaderEpoch, PartitionId, TopicId};

pub struct Trace {
    pub topic: String,
    pub topic_id: Option<TopicId>,
    pub index: i32,
    pub epoch: LeaderEpoch,
}

impl Trace {
    pub fn id(&self) -> Option<PartitionId> {
        self.topic_id.map(|topic| PartitionId { topic, index: self.index })
    }
}

pub async fn traces<P: Platform>(data_dir: &Path) -> io::Result<Vec<Trace>> {
    let mut traces = Vec::new();
    for name in P::list(data_dir).await? {
        let Some(((topic, _), index)) = name.rsplit_once('-').zip(folder::partition_index(&name)) else {
            continue;
        };
        let folder = Folder(data_dir.join(&name));
        let names = match P::list(&folder.0).await {
            Err(error) if error.kind() == io::ErrorKind::NotADirectory => continue,
            listed => listed?,
        };
        let topic_id = folder.identity::<P>().await?.and_then(|text| TopicId::from_text(&text));
        if topic_id.is_some() || folder::segment_bases(&names).next().is_some() {
            let epoch = folder.latest_epoch::<P>().await?.unwrap_or_default();
            traces.push(Trace { topic: topic.into(), topic_id, index, epoch });
        }
    }
    Ok(traces)
}

/// Adds the partitions of these topics that have a mark here and no folder. Without them a topic would shrink unnoticed.
pub async fn add_folderless<P: Platform>(
    data_dir: &Path,
    traces: &mut Vec<Trace>,
) -> Result<(), StorageError> {
    let found: BTreeSet<_> = traces.iter().filter_map(Trace::id).collect();
    let names: BTreeMap<_, _> =
        traces.iter().filter_map(|it| Some((it.topic_id?, it.topic.clone()))).collect();
    for id in Remains::marked::<P>(data_dir).await?.into_iter().filter(|id| !found.contains(id)) {
        if let Some(topic) = names.get(&id.topic).cloned() {
            traces.push(Trace {
                topic,
                topic_id: Some(id.topic),
                index: id.index,
                epoch: LeaderEpoch::default(),
            });
        }
    }
    Ok(())
}
