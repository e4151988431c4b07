//! Deletes the folders of logs that this broker no longer holds. A folder is first renamed, durably, so its
//! name is free at once and no half-deleted log is ever taken for a whole one.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use super::folder::{self, Folder, LOG};
use super::{Log, LogSpec};
use crate::platform::Platform;
use crate::types::{Offset, PartitionId, Position};

const DOOMED_PREFIX: &str = "deleted.";
pub const DAMAGED_PREFIX: &str = "damaged.";

impl<P: Platform> Log<P> {
    /// Ends all use of the files. Everything appended must be durable.
    pub(super) async fn retire(&self) {
        self.retired.set(true);
        self.progress().raise();
        let (_reads, _writes) = (self.exclude_reads().await, self.write_turn.charge(1).await);
        self.layout().segments.iter().for_each(|segment| self.shared.files.forget((self.id, segment.base)));
    }
}

/// Frees the folder's name, and returns the path to erase once that is durable. `None` if it is missing.
pub async fn doom<P: Platform>(folder: &Folder) -> io::Result<Option<PathBuf>> {
    folder.rename::<P>(DOOMED_PREFIX).await
}

/// Renames a folder that stands where a new log belongs. It is not ours to delete.
pub(super) async fn set_aside<P: Platform>(folder: &Folder) -> io::Result<()> {
    let Some(aside) = folder.rename::<P>("stray.").await? else { return Ok(()) };
    tracing::warn!("{} belongs to no known partition; renamed to {}", folder.0.display(), aside.display());
    P::sync(aside.parent().expect("a folder has a parent")).await
}

/// Deletes a folder that has been doomed.
///
/// File by file, since removing many large ones in one call would hold up the shard's other file operations.
pub async fn erase<P: Platform>(doomed: &Path) -> io::Result<()> {
    for name in P::list(doomed).await.unwrap_or_default() {
        P::remove(&doomed.join(name)).await?;
    }
    P::remove(doomed).await
}

/// Finishes the deletions that a crash cut short. `forsaken` are the partitions that the last run wrote to and
/// the metadata no longer lists. Any other unknown folder with records is not ours to delete.
pub async fn sweep<P: Platform>(
    data_dir: &Path,
    specs: &[LogSpec],
    forsaken: &BTreeSet<PartitionId>,
) -> io::Result<()> {
    let known: BTreeSet<_> = specs.iter().map(LogSpec::name).collect();
    let forsaken: BTreeSet<_> = forsaken.iter().map(|id| (id.topic.to_string(), id.index)).collect();
    let is_random = |rest: &str| u64::from_str_radix(rest, 16).is_ok();
    let mut doomed = Vec::new();
    for name in P::list(data_dir).await?.iter().filter(|name| !known.contains(*name)) {
        let folder = Folder(data_dir.join(name));
        if name.strip_prefix(DOOMED_PREFIX).is_some_and(is_random) {
            doomed.push(folder.0);
        } else if name.strip_prefix(DAMAGED_PREFIX).is_some_and(is_random) {
            let path = folder.0.display();
            tracing::warn!(
                "{path} is what is left of a damaged replica; delete it once all replicas are in sync"
            );
        } else if let Some(index) = folder::partition_index(name)
            && let Ok(topic) = folder.identity::<P>().await
        {
            // A power cut may have taken the identity of a folder that was new.
            let is_forsaken = topic.clone().is_some_and(|topic| forsaken.contains(&(topic, index)));
            if is_forsaken || is_blank::<P>(&folder).await {
                doomed.extend(doom::<P>(&folder).await?);
            } else if topic.is_some() {
                tracing::warn!("{} belongs to no known partition, and is left alone", folder.0.display());
            }
        }
    }
    if !doomed.is_empty() {
        P::sync(data_dir).await?;
    }
    for folder in doomed {
        erase::<P>(&folder).await?;
    }
    Ok(())
}

async fn is_blank<P: Platform>(folder: &Folder) -> bool {
    let names = P::list(&folder.0).await.unwrap_or_default();
    names.iter().filter_map(|name| folder::parse_name(name)).all(|(base, _)| base == Offset(0))
        && P::length(&folder.file(Offset(0), LOG)).await.is_ok_and(|length| length == Position(0))
}
