//! One shard's logs in one data directory, and the tasks that commit, checkpoint and tidy them.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::{Duration, Instant};

use futures_channel::oneshot;
use futures_lite::future::or;
use futures_util::{StreamExt, stream};

use super::checkpoint::{self, Checkpoint, Mark};
use super::compaction::swap::{self, Swap};
use super::journal::Journal;
use super::layout::Layout;
use super::log::CHORE_INTERVAL_BYTES;
use super::pace::SYNC_COST_BYTES;
use super::recovery::JournalStart;
use super::removal::set_aside;
use super::revision::Revisions;
use super::shared::Shared;
use super::{Derived, Limits, Log, LogSpec, RecoveredLog, commit};
use crate::platform::{Budget, Platform, Priority, timeout};
use crate::types::{Offset, PartitionId};

const TICK: Duration = Duration::from_millis(250);
/// A checkpoint syncs every changed log, so the more there are, the longer it waits.
const CHECKPOINT_DELAY_MIN: Duration = Duration::from_millis(750);
const CHECKPOINT_DELAY_PER_LOG: Duration = Duration::from_millis(20);
const CHECKPOINT_DELAY_MAX: Duration = Duration::from_secs(30);
/// About the most that recovery has to read from a shard's segments.
const UNMARKED_BYTES_MAX: u64 = 256 << 20;
/// Logs that a checkpoint writes out and syncs at once.
const MARKING_LOGS_MAX: usize = 8;

/// A routine checkpoint makes way for commits, until somebody waits for its turn.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Urgency {
    Routine,
    Awaited,
}

pub struct Store<P: Platform> {
    pub(super) shared: Rc<Shared<P>>,
    shard: usize,
    pub(super) journal: Journal<P>,
    pub(super) logs: RefCell<BTreeMap<PartitionId, Rc<Log<P>>>>,
    /// The marks of the logs that have changed in this run. Only the holder of the turn uses it.
    checkpoint: Cell<Checkpoint>,
    pub(super) checkpoint_turn: Budget,
    pub(super) revisions: Revisions<P>,
}

impl<P: Platform> Store<P> {
    pub async fn start(data_dir: PathBuf, start: JournalStart, limits: Limits) -> io::Result<Rc<Self>> {
        let store = Rc::new(Self {
            journal: Journal::new(&data_dir, start.shard, start.run, start.files, &limits),
            shared: Shared::new(data_dir, limits),
            shard: start.shard,
            logs: RefCell::default(),
            checkpoint: Cell::new(Checkpoint { run: start.run, ..Checkpoint::default() }),
            checkpoint_turn: Budget::new(1),
            revisions: Revisions::new(),
        });
        store.measure_free_space().await?;
        store.spawn(async |store| commit::run(&store.shared, &store.journal).await);
        // A shard sees only its own commits, so among several its lull is not the drive's.
        if start.shards == 1 {
            store.spawn(async |store| commit::flush_in_lulls(&store.shared, &store.journal).await);
        }
        store.spawn(Self::keep_checkpoints);
        store.spawn(Self::keep_revising);
        store.spawn(Self::keep_journal_files);
        store.spawn(Self::keep_house);
        Ok(store)
    }

    fn spawn(self: &Rc<Self>, task: impl AsyncFnOnce(&Self) -> io::Result<()> + 'static) {
        let store = self.clone();
        P::spawn(Priority::Foreground, async move {
            task(&store).await.unwrap_or_else(|error| store.shared.fail(&error));
        });
    }

    /// Opens a log as recovery left it, or else creates it. Returns it with the state derived from it.
    pub async fn open<D: Derived>(
        &self,
        spec: &LogSpec,
        recovered: Option<RecoveredLog>,
    ) -> io::Result<(Rc<Log<P>>, Rc<RefCell<D>>)> {
        if recovered.is_none() {
            let folder = spec.folder(&self.shared.data_dir);
            let created = async {
                set_aside::<P>(&folder).await?;
                folder.create::<P>(spec.id.topic, spec.epoch).await
            };
            created.await.inspect_err(|error| self.shared.fail(error))?;
        }
        let RecoveredLog { mark, damage, padded, .. } = recovered.unwrap_or_default();
        let marked_at_start = mark.is_some();
        let Mark { layout, derived } =
            mark.unwrap_or_else(|| Mark { layout: Layout::new(Offset(0)), derived: Default::default() });
        // What recovery could not read is among the damage, for which the log is fenced.
        let derived = D::decode(&derived).or_else(|| damage.as_ref().and(D::decode(&[])));
        let derived = Rc::new(RefCell::new(derived.expect("recovery has read this state")));
        let log = Log::new(&self.shared, spec, layout, derived.clone());
        log.marked_at_start.set(marked_at_start);
        log.state.borrow_mut().frontier.padded = padded;
        damage.into_iter().for_each(|damage| log.fence(damage));
        self.logs.borrow_mut().insert(spec.id, log.clone());
        Ok((log, derived))
    }

    /// How long the oldest unfinished commit has waited.
    pub fn stalled_for(&self) -> Duration {
        let oldest = self.logs.borrow().values().filter_map(|log| log.committing.get()).min();
        oldest.map_or(Duration::ZERO, |since| P::now() - since)
    }

    pub fn budgets(&self) -> [(&'static str, &Budget); 3] {
        [
            ("unwritten", &self.shared.unwritten),
            ("cache", &self.shared.cache),
            ("cold_reads", &self.shared.cold_reads),
        ]
    }

    /// Whether appends should be refused until space is freed.
    pub fn disk_is_low(&self) -> bool {
        self.shared.disk_is_low()
    }

    /// Completes if a write or sync fails. Nothing is acknowledged after that, and the broker must stop.
    pub async fn failure(&self) -> io::Error {
        self.shared.failure().await
    }

    /// Leaves every log trimmed, indexed and marked, so the next start reads none. Appends must have ended.
    pub async fn close(&self) -> io::Result<()> {
        // Never given back, so that no checkpoint is half written when the process ends.
        std::mem::forget(self.checkpoint_turn.charge(1).await);
        let checkpoint = self.checkpoint.take();
        let changed =
            self.select(|log| checkpoint.marks.contains_key(&log.id) || log.needs_mark() || log.needs_trim());
        self.checkpoint.set(checkpoint);
        let close = async |log: &Rc<Log<P>>| {
            log.until_durable(log.end()).await?;
            if !log.dirty.get() && !log.check_last_segment().await? {
                return Ok(());
            }
            // The checkpoint then marks it, and finds nothing left to sync.
            log.dirty.set(true);
            log.close_files().await
        };
        mark_each(changed, close).await?;
        self.checkpoint_with(None, Urgency::Awaited).await
    }

    fn select(&self, wanted: impl Fn(&Log<P>) -> bool) -> Vec<Rc<Log<P>>> {
        self.logs.borrow().values().filter(|log| wanted(log)).cloned().collect()
    }

    /// Syncs and marks every changed log, which frees the journal and lets dead segments go.
    pub async fn checkpoint(&self) -> io::Result<()> {
        let _turn = self.checkpoint_turn.charge(1).await;
        self.checkpoint_with(None, Urgency::Awaited).await
    }

    /// Changes the shard's checkpoint, durably. The caller holds the turn.
    pub(super) async fn amend_checkpoint(&self, change: impl FnOnce(&mut Checkpoint)) -> io::Result<()> {
        let mut checkpoint = self.checkpoint.take();
        change(&mut checkpoint);
        let saved = checkpoint.save::<P>(&checkpoint::shard_path(&self.shared.data_dir, self.shard)).await;
        self.checkpoint.set(checkpoint);
        saved.inspect_err(|error| self.shared.fail(error))
    }

    /// Makes a rewritten segment part of its log, or drops it and returns `false` if retention, a cut or
    /// deletion came first.
    pub(super) async fn install(self: &Rc<Self>, log: &Rc<Log<P>>, swap: Swap) -> io::Result<bool> {
        let (store, log, (done, outcome)) = (self.clone(), log.clone(), oneshot::channel());
        // In the foreground queue, because a starved task here would keep the journal from being freed.
        P::spawn(Priority::Foreground, async move {
            let _turn = store.checkpoint_turn.charge(1).await;
            let installed = if log.is_retired() || !swap.fits(&log) {
                swap::discard(&log, swap.segment.base, swap.segment.generation).await.map(|()| false)
            } else {
                log.dirty.set(true);
                store.checkpoint_with(Some((&log, &swap)), Urgency::Routine).await.map(|()| true)
            };
            done.send(installed).ok();
        });
        outcome.await.map_err(io::Error::other)?
    }

    /// The caller holds the turn.
    async fn checkpoint_with(&self, swap: Option<(&Rc<Log<P>>, &Swap)>, urgency: Urgency) -> io::Result<()> {
        self.shared.check()?;
        // Every commit so far belongs to a log that is dirty now or was marked before.
        let released = self.journal.begun();
        // A log's index entries leave the checkpoint for their files once it has been quiet for one round.
        let logs = self.select(Log::needs_mark);
        // The files of these have not changed, so they need no sync.
        let idle = self.select(|log| log.has_new_watermark() && !log.needs_mark());
        if logs.is_empty() && idle.is_empty() && released == self.journal.released() {
            return Ok(());
        }
        let mut marked: Vec<_> = idle.iter().map(|log| (log.clone(), log.mark())).collect();
        let sync_and_mark = async |log: &Rc<Log<P>>| {
            if urgency == Urgency::Routine {
                let turn = self.shared.pace.turn::<P>(log.journaled_bytes() + SYNC_COST_BYTES);
                or(self.checkpoint_turn.until_wanted(), turn).await;
            }
            log.sync_and_mark(!log.dirty.get()).await
        };
        marked.extend(mark_each(logs, sync_and_mark).await?);

        let mut shortened = Vec::new();
        for (log, mark) in &mut marked {
            if let Some((_, swap)) = swap.filter(|(swapped, _)| swapped.id == log.id) {
                swap.apply(&mut mark.layout);
            }
            if !mark.layout.forget_below(mark.layout.start).is_empty() {
                shortened.push((log.clone(), mark.layout.start));
            }
        }
        self.amend_checkpoint(|checkpoint| {
            checkpoint.covered.release(released);
            checkpoint.marks.extend(marked.into_iter().map(|(log, mark)| (log.id, mark)));
        })
        .await?;
        self.journal.release(released);
        if let Some((log, swap)) = swap {
            swap.carry_out(log).await.inspect_err(|error| self.shared.fail(error))?;
        }
        for (log, start) in shortened {
            log.remove_segments_below(start).await?;
        }
        Ok(())
    }

    async fn keep_checkpoints(&self) -> io::Result<()> {
        let shared = &self.shared;
        let mut marked_bytes = 0;
        let mut waiting_since: Option<Instant> = None;
        loop {
            let urgent = || {
                shared.checkpoint_wanted.get()
                    || shared.appended_bytes.get() - marked_bytes >= UNMARKED_BYTES_MAX
            };
            if timeout::<P, _>(TICK, shared.chores.until(urgent)).await.is_none() {
                let changed = self.logs.borrow().values().filter(|log| log.needs_mark()).count() as u32;
                let delay =
                    (CHECKPOINT_DELAY_MIN + CHECKPOINT_DELAY_PER_LOG * changed).min(CHECKPOINT_DELAY_MAX);
                let idle = changed == 0 && !self.logs.borrow().values().any(|log| log.has_new_watermark());
                if idle || P::now() - *waiting_since.get_or_insert_with(P::now) + TICK < delay {
                    continue;
                }
            }
            (marked_bytes, waiting_since) = (shared.appended_bytes.get(), None);
            let _turn = self.checkpoint_turn.charge(1).await;
            self.checkpoint_with(None, Urgency::Routine).await?;
            shared.checkpoint_wanted.set(false);
        }
    }

    async fn keep_journal_files(&self) -> io::Result<()> {
        loop {
            self.shared.chores.until(|| self.journal.wants_file() && !self.disk_is_low()).await;
            self.journal.add_file(&self.shared.pace).await?;
        }
    }

    async fn keep_house(&self) -> io::Result<()> {
        let shared = &self.shared;
        let mut tidied = P::now();
        loop {
            let due =
                shared.appended_bytes.get().next_multiple_of(CHORE_INTERVAL_BYTES).max(CHORE_INTERVAL_BYTES);
            or(P::sleep(TICK), shared.chores.until(|| shared.appended_bytes.get() > due)).await;
            self.measure_free_space().await?;
            let now = P::now();
            if now - tidied >= 4 * TICK {
                tidied = now;
                shared.evict(now);
                shared.files.close_idle(now);
                self.logs.borrow().values().for_each(|log| log.drop_idle_read_ahead(now));
            }
        }
    }

    async fn measure_free_space(&self) -> io::Result<()> {
        let was_low = self.disk_is_low();
        self.shared.free_bytes.set(P::free_bytes(&self.shared.data_dir).await?);
        let (path, reserve) = (self.shared.data_dir.display(), self.shared.limits.disk_reserve_bytes);
        match (was_low, self.disk_is_low(), self.shard) {
            (false, true, 0) => tracing::warn!(
                "{path} has less free than weirlog.disk.reserve.bytes ({reserve}); produce is refused until space is freed"
            ),
            (true, false, 0) => tracing::info!("{path} has free space again; produce is accepted"),
            _ => {}
        }
        Ok(())
    }
}

impl<P: Platform> Log<P> {
    fn needs_mark(&self) -> bool {
        self.dirty.get() || (!self.is_damaged() && self.layout().active().pending_entries() > 0)
    }

    fn needs_trim(&self) -> bool {
        self.state.borrow().frontier.padded
    }

    fn has_new_watermark(&self) -> bool {
        self.committed_moved.get() && !self.is_damaged()
    }
}

/// Marks a few logs at a time, and lets every one finish even if another fails.
async fn mark_each<P: Platform, T>(
    logs: Vec<Rc<Log<P>>>,
    mark: impl AsyncFn(&Rc<Log<P>>) -> io::Result<T>,
) -> io::Result<Vec<(Rc<Log<P>>, T)>> {
    let marking = stream::iter(logs).map(async |log| mark(&log).await.map(|mark| (log, mark)));
    let marked: Vec<_> = marking.buffer_unordered(MARKING_LOGS_MAX).collect().await;
    marked.into_iter().collect()
}
