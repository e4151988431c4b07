//! Recovers a data directory before any shard starts, whatever the number of shards was before.
//!
//! Every old journal is replayed into the segments. Then one atomic write of `start.checkpoint` begins a
//! new run, and all older journals and checkpoints stop counting.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use futures_util::future::try_join_all;
use futures_util::{StreamExt, stream};
use uuid::Uuid;

use super::checkpoint::{self, Checkpoint, Mark, journal_dir};
use super::folder::Folder;
use super::journal_count::JournalCount;
use super::journal_scan::Entry;
use super::log_recovery::{Marks, Outcome, recover_log};
use super::shared::Shared;
use super::{
    Damage, Derived, Limits, LogSpec, StorageError, clean_stop, cut, held, journal, journal_scan, removal,
};
use crate::platform::{DirectFile, Platform, Writes};
use crate::types::{PartitionId, Position};

/// So many syncs at once share the file system's commits.
const CONCURRENT_LOGS: usize = 64;

pub struct Recovered {
    /// Each must be opened, even if only to be removed, because its mark counts until then.
    pub logs: BTreeMap<PartitionId, RecoveredLog>,
    /// One for each shard of the new run.
    pub journals: Vec<JournalStart>,
    /// The incarnation that stopped cleanly, if the last one did and all that it left is there.
    pub clean_from: Option<Uuid>,
}

#[derive(Default)]
pub struct RecoveredLog {
    pub(super) mark: Option<Mark>,
    pub(super) damage: Option<Damage>,
    pub(super) padded: bool,
    torn: bool,
}

#[derive(Clone, Copy)]
pub struct JournalStart {
    pub(super) run: u64,
    pub(super) shard: usize,
    /// How many shards the run has.
    pub(super) shards: usize,
    /// How many of the shard's journal files exist.
    pub(super) files: usize,
}

/// Recovers the logs in `specs`. Damage to one of them fences it; damage to a journal or checkpoint is an error.
pub async fn recover<P: Platform, D: Derived>(
    data_dir: &Path,
    specs: &[LogSpec],
    shards: usize,
    limits: &Limits,
) -> Result<Recovered, StorageError> {
    let dir = journal_dir(data_dir);
    P::create_dir(&dir).await?;
    // After `kill -9` a name that we see may not be durable, and we are about to act on it.
    P::sync(data_dir).await?;
    P::sync(&dir).await?;
    let names = P::list(&dir).await?;
    let start = load_start::<P>(data_dir, &names, !specs.is_empty()).await?;
    let (marks_lost, mut start) = (start.is_none(), start.unwrap_or_default());
    let journals = journal::files_by_shard(&dir, &names, start.shards);
    let mut counts = BTreeMap::new();
    for &shard in journals.keys() {
        counts
            .extend(JournalCount::verified::<P>(data_dir, shard, start.shards).await?.map(|it| (shard, it)));
    }
    let clean_from = clean_stop::take::<P>(data_dir).await?;
    let covered = start.add_shards::<P>(data_dir, journals.keys().copied()).await?;
    finish_revisions::<P>(data_dir, specs, &start).await?;

    let mut replay = Replay::<P> {
        shared: Shared::new(data_dir.to_owned(), Limits { cache_bytes: 0, ..limits.clone() }),
        held: names.iter().filter(|name| held::is_name(name)).map(|name| dir.join(name)).collect(),
        marks: start.marks,
        marks_lost,
        waiting: specs.iter().map(|spec| (spec.id, spec)).collect(),
        logs: BTreeMap::new(),
        forsaken: start.unfinished,
    };
    // Directly, since pages in the cache would slow the writes that reuse these files.
    let read = async |path: &Path, bytes| P::open(path, Writes::Plain).await?.read(Position(0), bytes).await;
    for (shard, files) in &journals {
        replay.recover::<D>(journal_scan::scan::<P>(files, start.run, &covered[shard], read).await?).await?;
    }
    replay.recover::<D>(replay.waiting.keys().map(|id| (*id, Vec::new())).collect()).await?;

    replay.forsaken.extend(replay.marks.keys());
    replay.forsaken.retain(|id| !replay.logs.contains_key(id));
    removal::sweep::<P>(data_dir, specs, &replay.forsaken).await?;

    let marks = replay.logs.iter().filter_map(|(id, log)| Some((*id, log.mark.clone()?))).collect();
    let run = P::random();
    let uncounted = (0..shards).filter(|shard| !counts.contains_key(shard));
    try_join_all(uncounted.map(|shard| JournalCount::default().save::<P>(data_dir, shard))).await?;
    Checkpoint { run, shards, marks, ..Checkpoint::default() }
        .save::<P>(&checkpoint::start_path(data_dir))
        .await?;
    for (id, _) in replay.logs.iter().filter(|(_, log)| log.damage.is_some()) {
        replay.held.remove(&held::path(data_dir, *id));
    }
    for path in &replay.held {
        held::discard::<P>(path).await?;
    }
    let files = keep_reusable::<P>(data_dir, &names, &counts, shards, limits).await?;
    let journals =
        files.into_iter().enumerate().map(|(shard, files)| JournalStart { run, shard, shards, files });
    let whole = !marks_lost && replay.logs.values().all(|log| log.damage.is_none() && !log.torn);
    Ok(Recovered {
        logs: replay.logs,
        journals: journals.collect(),
        clean_from: clean_from.filter(|_| whole),
    })
}

/// Makes the folders follow the cuts and removals that were under way. The sweep takes those of unlisted logs.
pub(super) async fn finish_revisions<P: Platform>(
    data_dir: &Path,
    specs: &[LogSpec],
    last: &Checkpoint,
) -> io::Result<()> {
    for spec in specs.iter().filter(|spec| last.unfinished.contains(&spec.id)) {
        let folder = spec.folder(data_dir);
        match last.marks.get(&spec.id) {
            Some(mark) => cut::cut_files::<P>(&folder, spec.id.topic, &mark.layout).await?,
            None => {
                removal::doom::<P>(&folder).await?;
                P::sync(data_dir).await?;
            }
        }
        held::discard::<P>(&held::path(data_dir, spec.id)).await?;
    }
    Ok(())
}

async fn load_start<P: Platform>(
    data_dir: &Path,
    names: &[String],
    has_logs: bool,
) -> Result<Option<Checkpoint>, StorageError> {
    let path = checkpoint::start_path(data_dir);
    let has_run = |name: &String| journal::parse_name(name).is_some() || checkpoint::shard_of(name).is_some();
    match Checkpoint::load::<P>(&path).await? {
        Some(start) => Ok(Some(start)),
        None if names.iter().any(has_run) => Err(Damage::whole(&path, "the file is missing").into()),
        None => {
            if has_logs {
                let dir = journal_dir(data_dir);
                let dir = dir.display();
                tracing::warn!(
                    "{dir} is empty: reading every segment. Records that only the journal held are lost, and a \
                     partition whose folder is gone begins again empty"
                );
            }
            Ok(None)
        }
    }
}

struct Replay<'a, P: Platform> {
    shared: Rc<Shared<P>>,
    held: BTreeSet<PathBuf>,
    marks: BTreeMap<PartitionId, Mark>,
    marks_lost: bool,
    waiting: BTreeMap<PartitionId, &'a LogSpec>,
    logs: BTreeMap<PartitionId, RecoveredLog>,
    /// Partitions with journal entries or marks that the metadata no longer lists.
    forsaken: BTreeSet<PartitionId>,
}

impl<P: Platform> Replay<'_, P> {
    /// Entries of a partition that the metadata no longer lists are dropped.
    async fn recover<D: Derived>(&mut self, entries: journal_scan::Entries) -> Result<(), StorageError> {
        self.forsaken.extend(entries.keys().filter(|id| !self.waiting.contains_key(id)));
        let jobs: Vec<_> =
            entries.into_iter().filter_map(|(id, runs)| Some((self.waiting.remove(&id)?, runs))).collect();
        let work =
            stream::iter(jobs).map(async |(spec, runs)| (spec.id, self.recover_one::<D>(spec, runs).await));
        let outcomes: Vec<_> = work.buffer_unordered(CONCURRENT_LOGS).collect().await;
        for (id, outcome) in outcomes {
            self.logs.insert(id, outcome?);
        }
        Ok(())
    }

    async fn recover_one<D: Derived>(
        &self,
        spec: &LogSpec,
        mut entries: Vec<Entry>,
    ) -> Result<RecoveredLog, StorageError> {
        let held = held::path(&self.shared.data_dir, spec.id);
        if self.held.contains(&held) {
            entries.splice(..0, held::load::<P>(&held).await?);
        }
        let mark = self.marks.get(&spec.id);
        match recover_log::<P, D>(&self.shared, spec, mark, &entries, Marks::lost_if(self.marks_lost)).await {
            Ok(Outcome { mark, torn, padded }) => Ok(RecoveredLog { mark, damage: None, padded, torn }),
            Err(StorageError::Damaged(damage)) => {
                if !entries.is_empty() {
                    held::save::<P>(&held, &entries).await?;
                }
                Ok(RecoveredLog { mark: mark.cloned(), damage: Some(damage), ..RecoveredLog::default() })
            }
            Err(error) => Err(error),
        }
    }
}

/// Keeps the journal files that the new run can fill again, and returns how many each shard has.
async fn keep_reusable<P: Platform>(
    data_dir: &Path,
    names: &[String],
    counts: &BTreeMap<usize, JournalCount>,
    shards: usize,
    limits: &Limits,
) -> io::Result<Vec<usize>> {
    let dir = journal_dir(data_dir);
    let mut kept = vec![0; shards];
    for (&shard, &count) in counts {
        let reusable = shard < shards && count.file_bytes == limits.journal_file_bytes;
        let files = if reusable { count.files.min(limits.journal_files) } else { 0 };
        if files < count.files {
            JournalCount { files, ..count }.save::<P>(data_dir, shard).await?;
        }
        if reusable {
            kept[shard] = files;
        }
    }
    for (shard, file) in names.iter().filter_map(|name| journal::parse_name(name)) {
        if kept.get(shard).is_none_or(|kept| file >= *kept) {
            P::remove(&journal::file_path(data_dir, shard, file)).await?;
        }
    }
    for name in names.iter().filter(|name| checkpoint::shard_of(name).is_some() || name.ends_with(".new")) {
        P::remove(&dir.join(name)).await?;
    }
    Ok(kept)
}

/// Renames a folder that stands where a new log belongs. It is not ours to delete.
pub(super) async fn set_aside<P: Platform>(folder: &Folder) -> io::Result<()> {
    let Some(aside) = folder.rename::<P>("stray.").await? else { return Ok(()) };
    tracing::warn!("{} belongs to no known partition; renamed to {}", folder.0.display(), aside.display());
    P::sync(aside.parent().expect("a folder has a parent")).await
}
