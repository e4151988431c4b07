//! One partition's log: its state, and the decisions that need no I/O.
//!
//! `writer`, `reader` and `retention` add the rest of its methods.

use std::cell::{Cell, OnceCell, Ref, RefCell};
use std::io;
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;

use super::Damage;
use super::checkpoint::Mark;
use super::folder::{self, Folder};
use super::layout::Layout;
use super::reader::Cursor;
use super::shared::Shared;
use super::tail::Tail;
use super::writer::Frontier;
use crate::config::TopicConfig;
use crate::platform::{Budget, Charge, Platform, Signal};
use crate::record::{BatchHeader, ValidBatch};
use crate::types::{LeaderEpoch, Offset, PartitionId};

/// How often a busy shard looks at the disk's free space, in appended bytes.
pub(super) const CHORE_INTERVAL_BYTES: u64 = 16 << 20;

/// State that a partition derives from its batches. Checkpoints keep it, and recovery brings it up to date.
pub trait Derived: 'static {
    fn observe(&mut self, header: &BatchHeader, now_ms: i64);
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
        format!("{}-{}", self.topic, self.id.index)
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
    /// Its topic has been deleted.
    pub(super) retired: Cell<bool>,
    /// It waits for a commit or is in one. It is never in two, so what is durable has no gap.
    pub(super) committing: Cell<bool>,
    pub(super) writing_behind: Cell<bool>,
    /// It has changed since its last mark.
    pub(super) dirty: Cell<bool>,
    damage: OnceCell<Damage>,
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
            folder: Folder(shared.data_dir.join(spec.name())),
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
            committing: Cell::new(false),
            writing_behind: Cell::new(false),
            dirty: Cell::new(false),
            damage: OnceCell::new(),
            progress: Signal::default(),
        })
    }

    pub(super) fn layout(&self) -> Ref<'_, Layout> {
        Ref::map(self.state.borrow(), |state| &state.layout)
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
    pub(super) async fn until_durable(&self, end: Offset) -> io::Result<()> {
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
        let all = self.read_turns.charge(self.read_turns.limit()).await;
        self.state.borrow_mut().cursors.clear();
        all
    }

    /// Raised when more is durable, and when the log is fenced or retired.
    pub fn progress(&self) -> &Signal {
        &self.progress
    }

    pub fn epoch_at(&self, offset: Offset) -> Option<LeaderEpoch> {
        self.layout().epoch_at(offset)
    }

    pub fn end_of_epoch(&self, epoch: LeaderEpoch) -> Option<(LeaderEpoch, Offset)> {
        self.layout().end_of_epoch(epoch)
    }

    /// Why the log is fenced, if it is. A fenced log must be neither read nor appended to.
    pub fn damage(&self) -> Option<&Damage> {
        self.damage.get()
    }

    pub(super) fn fence(&self, damage: Damage) {
        if self.damage.get().is_none() {
            tracing::error!("{damage}. The partition is offline; restore the file and restart the broker");
            self.damage.get_or_init(|| damage);
            self.progress.raise();
        }
    }

    /// Gives the batch its offsets, and returns the first. It is durable once `durable` has passed it.
    pub fn append(self: &Rc<Self>, mut batch: ValidBatch, epoch: LeaderEpoch, now_ms: i64) -> Offset {
        let first = self.end();
        batch.header.base_offset.set(first.0);
        batch.header.leader_epoch.set(epoch.0);

        let before = self.shared.appended_bytes.get();
        let after = before + batch.header.size() as u64;
        self.shared.appended_bytes.set(after);
        if before / CHORE_INTERVAL_BYTES != after / CHORE_INTERVAL_BYTES {
            self.shared.chores.raise();
        }
        self.enqueue(batch, now_ms);
        self.ask_for_commit();
        first
    }

    /// Adds a batch that has its offsets.
    pub(super) fn enqueue(&self, batch: ValidBatch, now_ms: i64) {
        let state = &mut *self.state.borrow_mut();
        if state.layout.must_roll_for(&batch.header, &state.config, now_ms) {
            state.layout.roll();
        }
        state.layout.push(&batch.header, now_ms);
        self.derived.borrow_mut().observe(&batch.header, now_ms);
        state.tail.enqueue(batch);
        self.dirty.set(true);
    }

    /// Ends the active segment. The next checkpoint seals it, if no append does.
    pub(super) fn roll(&self) {
        self.state.borrow_mut().layout.roll();
        self.dirty.set(true);
    }

    fn ask_for_commit(self: &Rc<Self>) {
        if !self.committing.replace(true) {
            self.shared.uncommitted.borrow_mut().push_back(Rc::downgrade(self));
            self.shared.commit_wanted.raise();
        }
    }

    /// A commit has made `bytes` more durable, up to `end`.
    pub(super) fn committed(self: &Rc<Self>, end: Offset, bytes: usize) {
        {
            let mut state = self.state.borrow_mut();
            assert!(state.durable < end && end <= state.layout.end);
            state.durable = end;
            state.durable_bytes += bytes as u64;
        }
        self.committing.set(false);
        if end < self.end() {
            self.ask_for_commit();
        }
        self.progress.raise();
    }

    /// The log as appended. It may be saved once the files have caught up with it.
    pub(super) fn mark(&self) -> Mark {
        Mark { layout: self.layout().clone(), derived: self.derived.borrow().encode() }
    }

    pub(super) async fn segment_file(&self, base: Offset) -> io::Result<Rc<P::File>> {
        self.shared.files.get((self.id, base), || self.folder.file(base, folder::LOG)).await
    }
}
