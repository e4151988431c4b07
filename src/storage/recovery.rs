//! Recovers a data directory before any shard serves, whatever the number of shards was before.
//!
//! Every old journal is replayed into the segments. Then one atomic write of `start.checkpoint` begins a
//! new run, and all older journals and checkpoints stop counting.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::Path;

use futures_util::future::try_join_all;
use uuid::Uuid;

use super::checkpoint::{self, Checkpoint, journal_dir};
use super::journal_count::JournalCount;
use super::replay::{RecoveredLog, Replay, Replayed};
use super::{Damage, Derived, Limits, LogSpec, StorageError, clean_stop, cut, held, journal, removal};
use crate::platform::{Crew, Platform};
use crate::types::PartitionId;

pub struct Recovered {
    /// Each must be opened, even if only to be removed, because its mark counts until then.
    pub logs: BTreeMap<PartitionId, RecoveredLog>,
    /// One for each shard of the new run.
    pub journals: Vec<JournalStart>,
    /// The incarnation that stopped cleanly, if the last one did and all that it left is there.
    pub clean_from: Option<Uuid>,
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
    crew: &Crew,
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

    let mut held: BTreeSet<_> =
        names.iter().filter(|name| held::is_name(name)).map(|name| dir.join(name)).collect();
    let replay = Replay {
        data_dir: data_dir.to_owned(),
        limits: limits.clone(),
        run: start.run,
        held: held.clone(),
        marks: start.marks,
        marks_lost,
    };
    let journals = journals.into_iter().map(|(shard, files)| (files, covered[&shard].clone())).collect();
    let Replayed { logs, written } = replay.recover::<P, D>(journals, specs, crew).await?;
    let forsaken = written.into_iter().chain(start.unfinished).filter(|id| !logs.contains_key(id)).collect();
    removal::sweep::<P>(data_dir, specs, &forsaken).await?;

    let marks = logs.iter().filter_map(|(id, log)| Some((*id, log.mark.clone()?))).collect();
    let run = P::random();
    let uncounted = (0..shards).filter(|shard| !counts.contains_key(shard));
    try_join_all(uncounted.map(|shard| JournalCount::default().save::<P>(data_dir, shard))).await?;
    Checkpoint { run, shards, marks, ..Checkpoint::default() }
        .save::<P>(&checkpoint::start_path(data_dir))
        .await?;
    for (id, _) in logs.iter().filter(|(_, log)| log.damage.is_some()) {
        held.remove(&held::path(data_dir, *id));
    }
    for path in &held {
        held::discard::<P>(path).await?;
    }
    let files = keep_reusable::<P>(data_dir, &names, &counts, shards, limits).await?;
    let journals =
        files.into_iter().enumerate().map(|(shard, files)| JournalStart { run, shard, shards, files });
    let whole = !marks_lost && logs.values().all(|log| log.damage.is_none() && !log.torn);
    Ok(Recovered { logs, journals: journals.collect(), clean_from: clean_from.filter(|_| whole) })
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
