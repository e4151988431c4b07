//! What the logs of one shard share: limits, budgets, open files, and the queues of the shard's tasks.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::VecDeque;
use std::io;
use std::path::PathBuf;
use std::rc::{Rc, Weak};
use std::time::{Duration, Instant};

use super::Log;
use super::open_files::OpenFiles;
use super::pace::Pace;
use crate::platform::{Budget, Platform, Signal};

/// Logs that write and sync their own segment at once. Each may have a piece of about 4 MiB in flight.
const DIRECT_COMMITS_MAX: usize = 32;
/// A consumer this far behind is not following the tail, so the memory is better given back.
const CACHE_AGE_LIMIT: Duration = Duration::from_secs(30);

/// One shard's share of everything.
#[derive(Clone, Debug)]
pub struct Limits {
    pub journal_file_bytes: usize,
    pub journal_files: usize,
    /// A log with this much in one commit skips the journal.
    pub journal_threshold_bytes: usize,
    /// A second journal commit starts beside the first once so much more has been appended.
    pub journal_overlap_bytes: u64,
    /// Memory for what is in the journal and not yet in segments.
    pub unwritten_bytes: usize,
    pub cache_bytes: usize,
    pub cold_read_bytes: usize,
    pub open_files: usize,
    /// Appends are refused when less than this is free.
    pub disk_reserve_bytes: u64,
}

#[cfg(any(test, fuzzing))]
impl Limits {
    /// So small that every path is taken within a few batches.
    pub fn tiny() -> Self {
        Self {
            journal_file_bytes: 16 << 10,
            journal_files: 4,
            journal_threshold_bytes: 3000,
            journal_overlap_bytes: 200,
            unwritten_bytes: 64 << 10,
            cache_bytes: 32 << 10,
            cold_read_bytes: 512 << 10,
            open_files: 2,
            disk_reserve_bytes: 1000,
        }
    }
}

pub struct Shared<P: Platform> {
    pub data_dir: PathBuf,
    pub limits: Limits,
    pub files: OpenFiles<P>,

    pub unwritten: Budget,
    pub cache: Budget,
    pub cold_reads: Budget,
    pub direct_commits: Budget,
    /// Held by the one log that is copying journaled bytes to its segment.
    pub write_behind_turn: Budget,
    pub pace: Pace,
    /// One entry for each cached chunk, oldest first.
    cached: RefCell<VecDeque<(Weak<Log<P>>, Instant)>>,

    /// Logs that wait for a commit, in order of arrival.
    pub uncommitted: RefCell<VecDeque<Weak<Log<P>>>>,
    /// Raised by each append, and when a journal commit ends.
    pub commit_wanted: Signal,
    pub checkpoint_wanted: Cell<bool>,
    /// Raised when housekeeping should not wait for its next tick.
    pub chores: Signal,

    pub appended_bytes: Cell<u64>,
    pub free_bytes: Cell<u64>,
    failure: OnceCell<String>,
    failed: Signal,
}

impl<P: Platform> Shared<P> {
    pub fn new(data_dir: PathBuf, limits: Limits) -> Rc<Self> {
        Rc::new(Self {
            data_dir,
            files: OpenFiles::new(limits.open_files),
            unwritten: Budget::new(limits.unwritten_bytes),
            cache: Budget::new(limits.cache_bytes),
            cold_reads: Budget::new(limits.cold_read_bytes),
            direct_commits: Budget::new(DIRECT_COMMITS_MAX),
            write_behind_turn: Budget::new(1),
            pace: Pace::default(),
            limits,
            cached: RefCell::default(),
            uncommitted: RefCell::default(),
            commit_wanted: Signal::default(),
            checkpoint_wanted: Cell::new(false),
            chores: Signal::default(),
            appended_bytes: Cell::new(0),
            free_bytes: Cell::new(u64::MAX),
            failure: OnceCell::new(),
            failed: Signal::default(),
        })
    }

    pub fn request_checkpoint(&self) {
        if !self.checkpoint_wanted.replace(true) {
            self.chores.raise();
        }
    }

    pub fn disk_is_low(&self) -> bool {
        self.free_bytes.get() < self.limits.disk_reserve_bytes
    }

    /// Notes that `log` has cached one more chunk.
    pub fn note_cached(&self, log: &Rc<Log<P>>) {
        let now = P::now();
        self.cached.borrow_mut().push_back((Rc::downgrade(log), now));
        self.evict(now);
    }

    pub fn evict(&self, now: Instant) {
        let mut cached = self.cached.borrow_mut();
        let must_go =
            |since: Instant| self.cache.used() > self.cache.limit() || now - since > CACHE_AGE_LIMIT;
        while let Some((log, _)) = cached.pop_front_if(|(_, since)| must_go(*since)) {
            if let Some(log) = log.upgrade() {
                log.state.borrow_mut().tail.evict_oldest();
            }
        }
    }

    /// Stops all writing for good. After a failed write or sync only recovery can tell what the disk holds.
    pub fn fail(&self, error: &io::Error) {
        self.failure.get_or_init(|| error.to_string());
        self.failed.raise();
    }

    pub fn check(&self) -> io::Result<()> {
        self.failure.get().map_or(Ok(()), |failure| Err(io::Error::other(failure.clone())))
    }

    pub async fn failure(&self) -> io::Error {
        self.failed.until(|| self.failure.get().is_some()).await;
        self.check().expect_err("the failure is set")
    }
}
