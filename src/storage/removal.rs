//! Deletes the logs of deleted topics. A folder is first renamed, durably, so its name is free at once and
//! no half-deleted log is ever taken for a whole one.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use super::folder::{self, Folder, LOG};
use super::{Log, LogSpec};
use crate::platform::Platform;
use crate::types::{Offset, PartitionId, Position};

const DOOMED_PREFIX: &str = "deleted.";

impl<P: Platform> Log<P> {
    /// Ends all use of the files, and renames the folder. Appends must have ended.
    pub(super) async fn retire(&self) -> io::Result<PathBuf> {
        self.until_durable(self.end()).await?;
        self.retired.set(true);
        self.progress().raise();
        let (_reads, _writes) = (self.exclude_reads().await, self.write_turn.charge(1).await);
        self.layout().segments.iter().for_each(|segment| self.shared.files.forget((self.id, segment.base)));
        doom::<P>(&self.folder).await
    }
}

async fn doom<P: Platform>(folder: &Folder) -> io::Result<PathBuf> {
    let doomed = folder.0.with_file_name(format!("{DOOMED_PREFIX}{:016x}", P::random()));
    match P::rename(&folder.0, &doomed).await {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
        _ => Ok(doomed),
    }
}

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
    let forsaken: BTreeSet<_> = forsaken.iter().map(|id| id.topic.to_string()).collect();
    let mut doomed = Vec::new();
    for name in P::list(data_dir).await?.iter().filter(|name| !known.contains(*name)) {
        let folder = Folder(data_dir.join(name));
        if name.strip_prefix(DOOMED_PREFIX).is_some_and(|rest| u64::from_str_radix(rest, 16).is_ok()) {
            doomed.push(folder.0);
        } else if name.rsplit_once('-').is_some_and(|(_, index)| index.parse::<u32>().is_ok())
            && let Ok(Some(topic)) = folder.identity::<P>().await
        {
            if forsaken.contains(&topic) || is_blank::<P>(&folder).await {
                doomed.push(doom::<P>(&folder).await?);
            } else {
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
