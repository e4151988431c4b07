//! Recovers every log of a data directory, on as many threads as a crew has.
//!
//! A thread reads one old journal at a time, and recovers the logs that have entries in it. The others are shared out last.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::{Arc, Mutex, MutexGuard};

use futures_util::{StreamExt, stream};

use super::checkpoint::{Covered, Mark};
use super::journal_scan::{self, Entries, Entry};
use super::log_recovery::{Marks, Outcome, READ_BYTES, recover_log};
use super::shared::Shared;
use super::{Damage, Derived, Limits, LogSpec, StorageError, held};
use crate::platform::{Crew, DirectFile, Platform, Writes};
use crate::types::{PartitionId, Position};

/// So many syncs at once share the file system's commits. The threads divide them.
const CONCURRENT_LOGS: usize = 64;
/// Each thread may have this many all the same. A shard's descriptors are enough for them.
const CONCURRENT_LOGS_MIN: usize = 16;
/// The most that a thread holds of segments that it reads, unless batches are larger than a read.
pub const RECOVERY_READ_BYTES: usize = CONCURRENT_LOGS * READ_BYTES;

#[derive(Default)]
pub struct RecoveredLog {
    pub(super) mark: Option<Mark>,
    pub(super) damage: Option<Damage>,
    pub(super) padded: bool,
    pub(super) torn: bool,
}

/// What the last run left.
pub struct Replay {
    pub data_dir: PathBuf,
    pub limits: Limits,
    pub run: u64,
    /// The files of entries that are held for damaged logs.
    pub held: BTreeSet<PathBuf>,
    pub marks: BTreeMap<PartitionId, Mark>,
    pub marks_lost: bool,
}

/// One shard's journal files, and how much of them no longer counts.
pub type OldJournal = (Vec<PathBuf>, Covered);

#[derive(Default)]
pub struct Replayed {
    pub logs: BTreeMap<PartitionId, RecoveredLog>,
    /// The partitions with journal entries or a mark, whether or not the metadata still lists them.
    pub written: BTreeSet<PartitionId>,
}

/// What the threads share.
struct Work {
    replay: Replay,
    /// A thread takes a log out before it touches its files. Only one journal has a log's entries, since a
    /// removal voids them before another shard can open it.
    waiting: Mutex<BTreeMap<PartitionId, LogSpec>>,
    done: Mutex<Replayed>,
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("a panic ends the process")
}

impl Replay {
    /// No thread is still at work when this returns, even with an error.
    pub async fn recover<P: Platform, D: Derived>(
        self,
        journals: Vec<OldJournal>,
        specs: &[LogSpec],
        crew: &Crew,
    ) -> Result<Replayed, StorageError> {
        let work = Arc::new(Work {
            waiting: Mutex::new(specs.iter().map(|spec| (spec.id, spec.clone())).collect()),
            done: Mutex::new(Replayed {
                written: self.marks.keys().copied().collect(),
                ..Replayed::default()
            }),
            replay: self,
        });
        let (ours, threads) = (work.clone(), crew.shares(journals.len()));
        let journaled = crew.share_out(journals, async move |journals| {
            for journal in journals {
                let entries = ours.scan::<P>(&journal).await?;
                locked(&ours.done).written.extend(entries.keys());
                ours.recover::<P, D>(entries, threads).await?;
            }
            Ok(())
        });
        journaled.await.into_iter().collect::<Result<(), StorageError>>()?;

        let rest: Vec<_> = locked(&work.waiting).keys().map(|id| (*id, Vec::new())).collect();
        let (ours, threads) = (work.clone(), crew.shares(rest.len()));
        let unjournaled = crew
            .share_out(rest, async move |logs| ours.recover::<P, D>(Entries::from_iter(logs), threads).await);
        unjournaled.await.into_iter().collect::<Result<(), StorageError>>()?;
        Ok(std::mem::take(&mut locked(&work.done)))
    }
}

impl Work {
    async fn scan<P: Platform>(&self, (files, covered): &OldJournal) -> Result<Entries, StorageError> {
        // Directly, since pages in the cache would slow the writes that reuse these files.
        let read =
            async |path: &Path, bytes| P::open(path, Writes::Plain).await?.read(Position(0), bytes).await;
        journal_scan::scan::<P>(files, self.replay.run, covered, read).await
    }

    /// Entries of a partition that the metadata no longer lists are dropped.
    async fn recover<P: Platform, D: Derived>(
        &self,
        entries: Entries,
        threads: usize,
    ) -> Result<(), StorageError> {
        let Replay { data_dir, limits, .. } = &self.replay;
        let shared = Shared::<P>::new(data_dir.clone(), Limits { cache_bytes: 0, ..limits.clone() });
        let jobs =
            entries.into_iter().filter_map(|(id, runs)| Some((locked(&self.waiting).remove(&id)?, runs)));
        let work = stream::iter(jobs)
            .map(async |(spec, runs)| (spec.id, self.recover_one::<P, D>(&shared, &spec, runs).await));
        let at_once = (CONCURRENT_LOGS / threads).max(CONCURRENT_LOGS_MIN);
        for (id, outcome) in work.buffer_unordered(at_once).collect::<Vec<_>>().await {
            locked(&self.done).logs.insert(id, outcome?);
        }
        Ok(())
    }

    async fn recover_one<P: Platform, D: Derived>(
        &self,
        shared: &Rc<Shared<P>>,
        spec: &LogSpec,
        mut entries: Vec<Entry>,
    ) -> Result<RecoveredLog, StorageError> {
        let replay = &self.replay;
        let held = held::path(&replay.data_dir, spec.id);
        if replay.held.contains(&held) {
            entries.splice(..0, held::load::<P>(&held).await?);
        }
        let mark = replay.marks.get(&spec.id);
        match recover_log::<P, D>(shared, spec, mark, &entries, Marks::lost_if(replay.marks_lost)).await {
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
