//! One partition's log: its state, and the decisions that need no I/O.
//!
//! The files that write, read and trim it add the rest of its methods.

use std::cell::{Cell, Ref, RefCell};
use std::io;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;

use super::checkpoint::Mark;
use super::folder::{self, Folder};
use super::layout::Layout;
use super::read_ahead::Cursor;
use super::shared::Shared;
use super::tail::{Run, Tail};
use super::writer::Frontier;
use super::{Damage, Transactions};
use crate::config::TopicConfig;
use crate::platform::{Budget, Charge, Platform, Signal};
use crate::record::{BatchHeader, Marker, ValidBatch};
use crate::types::{LeaderEpoch, Offset, PartitionId};

/// How often a busy shard looks at the disk's free space, in appended bytes.
pub(super) const CHORE_INTERVAL_BYTES: u64 = 16 << 20;

/// State that a partition derives from its batches. Checkpoints keep it, and recovery brings it up to date.
pub trait Derived: 'static {
    fn observe(&mut self, header: &BatchHeader, marker: Option<Marker>, now_ms: i64);
    /// The batches from `end` on have been cut off.
    fn truncate(&mut self, end: Offset);
    /// The log starts over, empty.
    fn clear(&mut self);
    /// Whether a replica that copies the log needs this batch's header to derive the same state, whatever
    /// becomes of the batches from `committed` on. Compaction then keeps it.
    fn rests_on(&self, header: &BatchHeader, committed: Offset) -> bool;
    fn encode(&self) -> Bytes;
    /// Empty bytes give the state of an empty log.
    fn decode(bytes: &[u8]) -> Option<Self>
    where
        Self: Sized;
}

/// What the metadata says about a log.
#[derive(Clone, Debug)]
pub struct LogSpec {
    pub id: PartitionId,
    pub topic: Arc<str>,
    pub epoch: LeaderEpoch,
    pub config: Arc<TopicConfig>,
}

impl LogSpec {
    /// As in `cities-0`, which is also its folder's name.
    pub fn name(&self) -> String {
        super::folder_name(&self.topic, self.id.index)
    }

    pub(super) fn folder(&self, data_dir: &Path) -> Folder {
        Folder(data_dir.join(self.name()))
    }
}

pub struct Log<P: Platform> {
    pub(super) id: PartitionId,
    pub(super) folder: Folder,
    pub(super) shared: Rc<Shared<P>>,
    pub(super) state: RefCell<State>,
    pub(super) derived: Rc<RefCell<dyn Derived>>,
    /// Held by the one task that may change the log's files.
    pub(super) write_turn: Budget,
    /// Each read from disk holds a little of it, and whoever replaces or removes files holds it all.
    pub(super) read_turns: Budget,
    /// It has been removed from its store.
    pub(super) retired: Cell<bool>,
    /// `start.checkpoint` holds a mark of it.
    pub(super) marked_at_start: Cell<bool>,
    /// Since when it waits for a commit or is in one.
    pub(super) committing: Cell<Option<Instant>>,
    /// It is in the shard's `uncommitted`, or in a direct commit. That has no other beside it, so what is durable has no gap.
    pub(super) in_line: Cell<bool>,
    pub(super) writing_behind: Cell<bool>,
    /// It has changed since its last mark.
    pub(super) dirty: Cell<bool>,
    /// Its high watermark has moved since its last mark.
    pub(super) committed_moved: Cell<bool>,
    /// How often it has been truncated or reset. What was learnt before a change of this is void.
    pub(super) cuts: Cell<u64>,
    /// How often compaction has replaced segments.
    pub(super) swaps: Cell<u64>,
    /// The latest high watermark that it was told of, which no file keeps.
    pub(super) settled: Cell<Offset>,
    damage: RefCell<Option<Damage>>,
    progress: Signal,
}

pub(super) struct State {
    pub config: Arc<TopicConfig>,
    pub layout: Layout,
    pub tail: Tail,
    pub durable: Offset,
    pub durable_bytes: u64,
    pub frontier: Frontier,
    pub cursors: Vec<Cursor>,
}

impl<P: Platform> Log<P> {
    /// A log whose files hold exactly what `layout` says.
    pub(super) fn new(
        shared: &Rc<Shared<P>>,
        spec: &LogSpec,
        layout: Layout,
        derived: Rc<RefCell<dyn Derived>>,
    ) -> Rc<Self> {
        Rc::new(Self {
            id: spec.id,
            folder: spec.folder(&shared.data_dir),
            shared: shared.clone(),
            state: RefCell::new(State {
                config: spec.config.clone(),
                tail: Tail::default(),
                durable: layout.end,
                durable_bytes: 0,
                frontier: Frontier::at_end_of(&layout),
                cursors: Vec::new(),
                layout,
            }),
            derived,
            write_turn: Budget::new(1),
            read_turns: Budget::new(usize::MAX / 2),
            retired: Cell::new(false),
            marked_at_start: Cell::new(false),
            committing: Cell::new(None),
            in_line: Cell::new(false),
            writing_behind: Cell::new(false),
            dirty: Cell::new(false),
            committed_moved: Cell::new(false),
            cuts: Cell::new(0),
            swaps: Cell::new(0),
            settled: Cell::default(),
            damage: RefCell::new(None),
            progress: Signal::default(),
        })
    }

    pub(super) fn layout(&self) -> Ref<'_, Layout> {
        Ref::map(self.state.borrow(), |state| &state.layout)
    }

    /// As in `cities-0`.
    pub fn name(&self) -> String {
        self.folder.0.file_name().unwrap_or_default().to_string_lossy().into()
    }

    pub fn start(&self) -> Offset {
        self.layout().start
    }

    /// The offset that the next record gets.
    pub fn end(&self) -> Offset {
        self.layout().end
    }

    /// Everything below this is on stable storage.
    pub fn durable(&self) -> Offset {
        self.state.borrow().durable
    }

    /// How many bytes have become durable since the log was opened.
    pub fn durable_bytes(&self) -> u64 {
        self.state.borrow().durable_bytes
    }

    /// How much is durable in the journal alone.
    pub(super) fn journaled_bytes(&self) -> usize {
        self.state.borrow().tail.journaled_bytes()
    }

    /// The size of the segments that hold readable offsets.
    pub fn size_bytes(&self) -> u64 {
        self.layout().live().iter().map(|segment| segment.size.0).sum()
    }

    pub fn set_config(&self, config: Arc<TopicConfig>) {
        self.state.borrow_mut().config = config;
    }

    pub fn is_retired(&self) -> bool {
        self.retired.get()
    }

    /// Fails if the shard's disk does.
    pub async fn until_durable(&self, end: Offset) -> io::Result<()> {
        let durable = async {
            self.progress.until(|| self.durable() >= end).await;
            Ok(())
        };
        futures_lite::future::or(durable, async { Err(self.shared.failure().await) }).await
    }

    /// Keeps the files where they are until the charge is dropped. `None` if the log has been deleted, and its
    /// folder's name may be another's.
    pub(super) async fn hold_files(&self) -> Option<Charge> {
        Some(self.read_turns.charge(1).await).filter(|_| !self.is_retired())
    }

    /// Waits for the reads from disk to end, and holds back new ones until the charge is dropped.
    pub(super) async fn exclude_reads(&self) -> Charge {
        // First too, so that their read-ahead is not waited for.
        self.state.borrow_mut().cursors.clear();
        let all = self.read_turns.charge(self.read_turns.limit()).await;
        self.state.borrow_mut().cursors.clear();
        all
    }

    /// Raised soon after more is durable, and when the log is cut, fenced or retired.
    pub fn progress(&self) -> &Signal {
        &self.progress
    }

    pub fn epoch_at(&self, offset: Offset) -> Option<LeaderEpoch> {
        self.layout().epoch_at(offset)
    }

    pub fn end_of_epoch(&self, epoch: LeaderEpoch) -> Option<(LeaderEpoch, Offset)> {
        self.layout().end_of_epoch(epoch)
    }

    /// The epoch of the last batch, unless the log is empty and does not know it.
    pub fn last_epoch(&self) -> Option<LeaderEpoch> {
        self.layout().last_epoch()
    }

    /// Records that this replica leads from the log's end on.
    pub fn begin_epoch(&self, epoch: LeaderEpoch) {
        self.state.borrow_mut().layout.begin_epoch(epoch);
    }

    /// Raises the high watermark that the log keeps for the next start. A later checkpoint stores it.
    pub fn note_committed(&self, high: Offset) {
        let layout = &mut self.state.borrow_mut().layout;
        if high.min(layout.end) > layout.committed {
            layout.committed = high.min(layout.end);
            self.committed_moved.set(true);
        }
    }

    /// The highest noted watermark, within the log. After a crash it may be an earlier one.
    pub fn noted_committed(&self) -> Offset {
        self.layout().committed.max(self.start())
    }

    pub fn transactions(&self) -> Ref<'_, Transactions> {
        Ref::map(self.layout(), |layout| &layout.transactions)
    }

    /// Lets go of what is kept in case the batches below `high` are cut.
    pub fn settle(&self, high: Offset) {
        self.settled.set(high);
        self.state.borrow_mut().layout.transactions.settle(high);
    }

    /// A damaged log must not be appended to until it has been reset. What a read returns has been verified.
    pub fn is_damaged(&self) -> bool {
        self.damage.borrow().is_some()
    }

    pub(super) fn damage(&self) -> Option<Damage> {
        self.damage.borrow().clone()
    }

    pub(super) fn fence(&self, damage: Damage) {
        if !self.is_damaged() {
            tracing::error!(
                "{damage}. This replica of the partition is offline. If it is the only one, stop the broker and run `weirlog repair`"
            );
            self.damage.replace(Some(damage));
            self.progress.raise();
        }
    }

    /// Puts `layout` in the place of the log's own, and drops all that memory holds of the old one. The caller
    /// has the write turn and excludes reads.
    pub(super) fn replace_layout(&self, layout: Layout) {
        let state = &mut *self.state.borrow_mut();
        state.layout.segments.iter().for_each(|segment| self.shared.files.forget((self.id, segment.base)));
        state.tail.clear();
        (state.durable, state.frontier) = (layout.end, Frontier::at_end_of(&layout));
        self.settled.update(|high| high.min(layout.end));
        state.layout = layout;
        self.cuts.update(|cuts| cuts + 1);
        self.damage.take();
        self.progress.raise();
    }

    /// Gives the batch its offsets, and returns the first. It is durable once `durable` has passed it.
    pub fn append(self: &Rc<Self>, mut batch: ValidBatch, epoch: LeaderEpoch, now_ms: i64) -> Offset {
        let first = self.end();
        batch.header.base_offset.set(first.0);
        batch.header.leader_epoch.set(epoch.0);
        self.submit(batch, now_ms);
        first
    }

    /// Whether a leader's batch that starts at `first` may come next.
    pub fn may_copy_at(&self, first: Offset) -> bool {
        self.layout().may_follow(self.end(), first)
    }

    /// Appends a leader's batch as it is. `may_copy_at` must hold, and its epoch must not be below the last.
    pub fn append_copy(self: &Rc<Self>, batch: ValidBatch, now_ms: i64) {
        assert!(self.may_copy_at(batch.header.first_offset()));
        assert!(Some(batch.header.epoch()) >= self.last_epoch());
        self.submit(batch, now_ms);
    }

    fn submit(self: &Rc<Self>, batch: ValidBatch, now_ms: i64) {
        let before = self.shared.appended_bytes.get();
        let after = before + batch.header.size() as u64;
        self.shared.appended_bytes.set(after);
        if before / CHORE_INTERVAL_BYTES != after / CHORE_INTERVAL_BYTES {
            self.shared.chores.raise();
        }
        self.enqueue(batch, now_ms);
        self.ask_for_commit();
    }

    /// Adds a batch that has its offsets.
    pub(super) fn enqueue(&self, batch: ValidBatch, now_ms: i64) {
        let state = &mut *self.state.borrow_mut();
        if state.layout.must_roll_for(&batch.header, &state.config, now_ms) {
            state.layout.roll();
        }
        let first = state.layout.end;
        let marker = Marker::of(&batch.header, &batch.body);
        state.layout.push(&batch.header, marker, now_ms);
        self.derived.borrow_mut().observe(&batch.header, marker, now_ms);
        state.tail.enqueue(first, batch);
        self.dirty.set(true);
    }

    /// Ends the active segment. The next checkpoint seals it, if no append does.
    pub(super) fn roll(&self) {
        self.state.borrow_mut().layout.roll();
        self.dirty.set(true);
    }

    fn ask_for_commit(self: &Rc<Self>) {
        self.committing.update(|since| since.or_else(|| Some(P::now())));
        if !self.in_line.replace(true) {
            self.shared.uncommitted.borrow_mut().push_back(Rc::downgrade(self));
        }
        self.shared.commit_wanted.raise();
    }

    /// A journal commit takes `run`, and what comes after it may join the next.
    pub(super) fn enter_journal(&self, run: &Run) {
        self.state.borrow_mut().tail.now_entering_journal(run);
        self.in_line.set(false);
    }

    /// A commit has made `bytes` more durable, up to `end`. The caller raises `progress`.
    pub(super) fn committed(self: &Rc<Self>, end: Offset, bytes: usize) {
        {
            let mut state = self.state.borrow_mut();
            assert!(state.durable < end && end <= state.layout.end);
            state.durable = end;
            state.durable_bytes += bytes as u64;
        }
        self.committing.set((end < self.end()).then(P::now));
        if self.state.borrow().tail.queued().is_some() {
            self.ask_for_commit();
        }
    }

    /// The log as appended. It may be saved once the files have caught up with it.
    pub(super) fn mark(&self) -> Mark {
        self.committed_moved.set(false);
        Mark { layout: self.layout().clone(), derived: self.derived.borrow().encode() }
    }

    pub(super) async fn segment_file(&self, base: Offset) -> io::Result<Rc<P::File>> {
        self.shared.files.get((self.id, base), || self.folder.file(base, folder::LOG)).await
    }
}
