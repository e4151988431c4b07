//! Recovers a data directory before any shard starts, whatever the number of shards was before.
//!
//! Every old journal is replayed into the segments. Then one atomic write of `start.checkpoint` begins a
//! new run, and all older journals and checkpoints stop counting.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use bytes::Bytes;
use futures_util::{StreamExt, stream};

use super::checkpoint::{self, Checkpoint, Mark, journal_dir};
use super::folder::Folder;
use super::journal_count::JournalCount;
use super::log_recovery::recover_log;
use super::shared::Shared;
use super::{Damage, Derived, Envelope, Limits, LogSpec, StorageError, journal, journal_scan, removal};
use crate::platform::{DirectFile, Platform, Writes};
use crate::types::{PartitionId, Position};

const CONCURRENT_LOGS: usize = 16;
/// Journal entries that a damaged log could not take. They wait here until its files are restored.
const HELD: Envelope = Envelope { magic: b"WEIRHELD", version: 1 };

pub struct Recovered {
    pub logs: BTreeMap<PartitionId, RecoveredLog>,
    /// One for each shard of the new run.
    pub journals: Vec<JournalStart>,
}

#[derive(Default)]
pub struct RecoveredLog {
    pub(super) mark: Option<Mark>,
    pub(super) damage: Option<Damage>,
}

#[derive(Clone, Copy)]
pub struct JournalStart {
    pub(super) run: u64,
    pub(super) shard: usize,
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
    let journals = journal::files_by_shard(&dir, &names);
    let start = load_start::<P>(data_dir, !journals.is_empty(), !specs.is_empty()).await?;

    let mut replay = Replay::<P> {
        shared: Shared::new(data_dir.to_owned(), Limits { cache_bytes: 0, ..limits.clone() }),
        held: names.iter().filter(|name| name.ends_with(".held")).map(|name| dir.join(name)).collect(),
        marks: start.marks,
        waiting: specs.iter().map(|spec| (spec.id, spec)).collect(),
        logs: BTreeMap::new(),
        forsaken: BTreeSet::new(),
    };
    let (mut released, mut counts) = (BTreeMap::new(), BTreeMap::new());
    for &shard in journals.keys() {
        counts.insert(shard, JournalCount::verified::<P>(data_dir, shard).await?);
        let own = Checkpoint::of_run::<P>(data_dir, shard, start.run).await?;
        released.insert(shard, own.released);
        replay.marks.extend(own.marks);
    }
    // Directly, since pages in the cache would slow the writes that reuse these files.
    let read = async |path: &Path, bytes| P::open(path, Writes::Plain).await?.read(Position(0), bytes).await;
    for (shard, files) in &journals {
        replay.recover::<D>(journal_scan::scan::<P>(files, start.run, released[shard], read).await?).await?;
    }
    replay.recover::<D>(replay.waiting.keys().map(|id| (*id, Vec::new())).collect()).await?;

    replay.forsaken.extend(replay.marks.keys().filter(|id| !replay.logs.contains_key(id)));
    removal::sweep::<P>(data_dir, specs, &replay.forsaken).await?;

    let marks = replay.logs.iter().filter_map(|(id, log)| Some((*id, log.mark.clone()?))).collect();
    let run = P::random();
    Checkpoint { run, released: 0, marks }.save::<P>(&checkpoint::start_path(data_dir)).await?;
    for (id, _) in replay.logs.iter().filter(|(_, log)| log.damage.is_some()) {
        replay.held.remove(&held_path(data_dir, *id));
    }
    for path in &replay.held {
        P::remove(path).await?;
    }
    let files = keep_reusable::<P>(data_dir, &names, &counts, shards, limits).await?;
    let journals = files.into_iter().enumerate().map(|(shard, files)| JournalStart { run, shard, files });
    Ok(Recovered { logs: replay.logs, journals: journals.collect() })
}

async fn load_start<P: Platform>(
    data_dir: &Path,
    has_journals: bool,
    has_logs: bool,
) -> Result<Checkpoint, StorageError> {
    let path = checkpoint::start_path(data_dir);
    match Checkpoint::load::<P>(&path).await? {
        Some(start) => Ok(start),
        None if has_journals => {
            let problem = "the file is missing; restore it, or move its folder away to give up what only the journal holds";
            Err(Damage::whole(&path, problem).into())
        }
        None => {
            if has_logs {
                let dir = journal_dir(data_dir);
                let dir = dir.display();
                tracing::warn!(
                    "{dir} is empty: reading every segment. Records that only the journal held are lost"
                );
            }
            Ok(Checkpoint::default())
        }
    }
}

fn held_path(data_dir: &Path, id: PartitionId) -> PathBuf {
    journal_dir(data_dir).join(format!("{}-{}.held", id.topic.0, id.index))
}

struct Replay<'a, P: Platform> {
    shared: Rc<Shared<P>>,
    held: BTreeSet<PathBuf>,
    marks: BTreeMap<PartitionId, Mark>,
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
        mut runs: Vec<Bytes>,
    ) -> Result<RecoveredLog, StorageError> {
        let held = held_path(&self.shared.data_dir, spec.id);
        if self.held.contains(&held) {
            runs.splice(..0, HELD.load::<P>(&held).await?);
        }
        let mark = self.marks.get(&spec.id);
        match recover_log::<P, D>(&self.shared, spec, mark, &runs).await {
            Err(StorageError::Damaged(damage)) => {
                if !runs.is_empty() {
                    HELD.save::<P>(&held, &runs.concat()).await?;
                }
                Ok(RecoveredLog { mark: mark.cloned(), damage: Some(damage) })
            }
            outcome => Ok(RecoveredLog { mark: outcome?, damage: None }),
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
    let aside = folder.0.with_file_name(format!("stray.{:016x}", P::random()));
    match P::rename(&folder.0, &aside).await {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        renamed => renamed?,
    }
    tracing::warn!("{} belongs to no known partition; renamed to {}", folder.0.display(), aside.display());
    P::sync(aside.parent().expect("a folder has a parent")).await
}
