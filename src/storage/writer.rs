//! Brings a log's files up to its layout: writes batches, seals segments and stores indexes.
//!
//! Only the holder of the log's write turn does so, so no block ever has two writes in flight. A segment
//! is synced and trimmed before the next one exists, so only the last can have a torn tail.

use std::io;
use std::path::PathBuf;
use std::rc::Rc;

use super::checkpoint::Mark;
use super::folder::{ABORTED_INDEX, LOG, OFFSET_INDEX, TIME_INDEX};
use super::layout::{Layout, Segment};
use super::{Damage, Log};
use crate::platform::{BLOCK_BYTES, Charge, DirectFile, Platform, block_start};
use crate::types::{LeaderEpoch, Offset, Position};

/// Fills the rest of an open segment's last block. Kafka's dump tool throws on zeroes, and passes over this.
pub const PADDING: u8 = 0x7F;
/// One write takes batches until it has this much.
const PIECE_BYTES: usize = 4 << 20;
/// Space is reserved once a segment has this much, in steps as large as the segment, up to the maximum.
const RESERVE_MIN_BYTES: u64 = 1 << 20;
const RESERVE_MAX_BYTES: u64 = 64 << 20;
/// A busy log's checkpoint carries at most about this many index entries.
const PENDING_ENTRIES_MAX: usize = 1024;

/// Which pending index entries go to their files, at the cost of two syncs. The others stay in the mark.
#[derive(Clone, Copy, PartialEq)]
pub enum Entries {
    All,
    IfMany,
}

/// How far the files have got.
pub struct Frontier {
    pub segment: Offset,
    pub position: Position,
    /// The bytes before `position` in its block, which the next write repeats. Read when first needed.
    partial_block: Vec<u8>,
    reserved: Position,
    /// The file may be longer than `position`.
    pub padded: bool,
    unsynced: bool,
    /// The folder and its names are durable.
    pub settled: bool,
    /// The latest epoch in the folder's copy of the epoch table.
    listed_epoch: Option<LeaderEpoch>,
}

impl Frontier {
    pub fn at_end_of(layout: &Layout) -> Self {
        // After `kill -9`, what we see of the file, its length included, may not be durable.
        let (unsynced, settled) = (true, layout.end > Offset(0));
        Self { unsynced, settled, ..Self::at(layout.active().base, layout.active().size) }
    }

    fn at(segment: Offset, position: Position) -> Self {
        Self {
            segment,
            position,
            partial_block: Vec::new(),
            reserved: Position(0),
            padded: false,
            unsynced: false,
            settled: true,
            listed_epoch: None,
        }
    }
}

/// Writes a segment's pending entries to the files that `path` gives for each extension.
pub async fn store_indexes<P: Platform>(segment: &Segment, path: impl Fn(&str) -> PathBuf) -> io::Result<()> {
    segment.offsets.store::<P>(&path(OFFSET_INDEX)).await?;
    segment.times.store::<P>(&path(TIME_INDEX)).await?;
    segment.aborted.store::<P>(&path(ABORTED_INDEX)).await
}

/// The right to change a log's files.
pub struct Writer<'a, P: Platform> {
    log: &'a Rc<Log<P>>,
    _turn: Charge,
}

impl<P: Platform> Log<P> {
    /// Does `work` in the log's write turn. Its failure ends all writing on the shard before the turn passes.
    pub(super) async fn with_writer<T>(
        self: &Rc<Self>,
        work: impl AsyncFnOnce(&Writer<'_, P>) -> io::Result<T>,
    ) -> io::Result<T> {
        let writer = Writer { log: self, _turn: self.write_turn.charge(1).await };
        self.shared.check()?;
        if self.is_retired() {
            return Err(io::Error::other("the log has been deleted"));
        }
        work(&writer).await.inspect_err(|error| self.shared.fail(error))
    }

    /// Marks the log as it is now, once its files are synced that far. `quiet` also stores its index.
    pub(super) async fn sync_and_mark(self: &Rc<Self>, quiet: bool) -> io::Result<Mark> {
        self.dirty.set(false);
        let mut mark = self.mark();
        self.until_durable(mark.layout.end).await?;
        let entries = if quiet { Entries::All } else { Entries::IfMany };
        self.with_writer(async |writer| writer.catch_up(&mut mark.layout, entries).await).await?;
        Ok(mark)
    }

    /// Fences the log if the file being written is missing or has been cut short. Returns whether the log is sound.
    pub(super) async fn check_last_segment(&self) -> io::Result<bool> {
        let Frontier { segment, position, .. } = self.state.borrow().frontier;
        let path = self.folder.file(segment, LOG);
        match P::length(&path).await {
            Ok(length) if length < position => self.fence(Damage::short(&path, length, position)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                self.fence(Damage::whole(&path, "the file is missing"));
            }
            Ok(_) => {}
            Err(error) => return Err(error),
        }
        Ok(!self.is_damaged())
    }

    /// Leaves the files exactly as Kafka's would be after a clean stop. Nothing may be appended meanwhile.
    pub(super) async fn close_files(self: &Rc<Self>) -> io::Result<()> {
        self.with_writer(async |writer| {
            self.state.borrow_mut().layout.active_mut().index_time();
            let mut layout = self.layout().clone();
            // Trimmed first, so that one sync covers the batches and the length.
            writer.write_all(&layout).await?;
            writer.trim().await?;
            writer.catch_up(&mut layout, Entries::All).await
        })
        .await
    }
}

impl<P: Platform> Writer<'_, P> {
    fn frontier<T>(&self, look: impl FnOnce(&mut Frontier) -> T) -> T {
        look(&mut self.log.state.borrow_mut().frontier)
    }

    /// Writes every batch below `end` to its segment.
    pub async fn write_through(&self, end: Offset) -> io::Result<()> {
        loop {
            let first = self.log.state.borrow().tail.first_unwritten();
            let Some(first) = first.filter(|first| *first < end) else { return Ok(()) };
            let base = self.log.layout().segment_at(first).base;
            self.advance_to(base).await?;
            let segment_end = self.log.layout().end_of_segment(first);
            self.write_piece(end.min(segment_end)).await?;
        }
    }

    /// Makes what has been written durable.
    pub async fn sync(&self) -> io::Result<()> {
        let (segment, unsynced) = self.frontier(|at| (at.segment, at.unsynced));
        if unsynced {
            self.log.segment_file(segment).await?.sync().await?;
            self.frontier(|at| at.unsynced = false);
        }
        self.settle().await
    }

    async fn settle(&self) -> io::Result<()> {
        if !self.frontier(|at| at.settled) {
            self.log.folder.settle::<P>().await?;
            self.frontier(|at| at.settled = true);
        }
        Ok(())
    }

    async fn write_piece(&self, end: Offset) -> io::Result<()> {
        // If a power cut kept records and lost their topic id, a later topic of the same name would adopt them.
        self.settle().await?;
        let (segment, position) = self.frontier(|at| (at.segment, at.position));
        let file = self.log.segment_file(segment).await?;
        let start = block_start(position);
        let repeated = position - start;
        if self.frontier(|at| at.partial_block.len()) != repeated {
            let block = file.read(start, repeated).await?;
            if block.len() != repeated {
                let path = self.log.folder.file(segment, LOG);
                return Err(io::Error::other(format!("{} has been cut short", path.display())));
            }
            self.frontier(|at| at.partial_block = block.to_vec());
        }
        let run = self.log.state.borrow().tail.unwritten(end, PIECE_BYTES);
        let filled = repeated + run.bytes;
        self.reserve(&file, start + filled).await;

        let mut buffer = P::buffer(filled.next_multiple_of(BLOCK_BYTES));
        let (batches, padding) = buffer.as_mut().split_at_mut(filled);
        self.frontier(|at| batches[..repeated].copy_from_slice(&at.partial_block));
        self.log.state.borrow().tail.copy::<P>(&run, &mut batches[repeated..]);
        padding.fill(PADDING);
        let charge = self.log.shared.cache.force(buffer.as_ref().len());
        let written = charge.attach(file.write(start, buffer).await?);

        self.frontier(|at| {
            at.position = start + filled;
            at.partial_block.clear();
            at.partial_block.extend_from_slice(&written[filled - filled % BLOCK_BYTES..filled]);
            (at.padded, at.unsynced) = (true, true);
        });
        self.log.state.borrow_mut().tail.now_written(&run, written.slice(repeated..filled));
        drop(written);
        self.log.shared.note_cached(self.log);
        Ok(())
    }

    /// Keeps a growing segment in few extents. Writes work without it, so a refusal is no failure.
    async fn reserve(&self, file: &P::File, needed: Position) {
        let shared = &self.log.shared;
        let plenty = shared.free_bytes.get() / 16 > shared.limits.disk_reserve_bytes.max(RESERVE_MAX_BYTES);
        if plenty && needed.0 >= RESERVE_MIN_BYTES && needed > self.frontier(|at| at.reserved) {
            let most = self.log.state.borrow().config.segment_bytes.max(needed.0);
            let end = Position((needed.0 + needed.0.min(RESERVE_MAX_BYTES)).min(most));
            self.frontier(|at| at.reserved = end);
            file.reserve(end).await.ok();
        }
    }

    /// Seals segments and creates their successors until the one at `base` is the one being written.
    async fn advance_to(&self, base: Offset) -> io::Result<()> {
        while let Some(current) = Some(self.frontier(|at| at.segment)).filter(|current| *current < base) {
            let mut sealed = self.log.layout().segment_at(current).clone();
            assert_eq!(sealed.size, self.frontier(|at| at.position));
            self.trim().await?;
            self.store_index(&mut sealed).await?;
            let next = self.log.layout().end_of_segment(current);
            self.log.folder.create_segment::<P>(next).await?;
            P::sync(&self.log.folder.0).await?;
            self.frontier(|at| {
                *at = Frontier { listed_epoch: at.listed_epoch, ..Frontier::at(next, Position(0)) }
            });
        }
        Ok(())
    }

    /// Cuts the padding and the reserved space off the segment being written, and syncs it.
    async fn trim(&self) -> io::Result<()> {
        let (segment, position, padded) = self.frontier(|at| (at.segment, at.position, at.padded));
        if padded {
            // To lengthen a file that has been cut short would hide the damage from the next start.
            let length = P::length(&self.log.folder.file(segment, LOG)).await?;
            self.log.segment_file(segment).await?.truncate(position.min(length)).await?;
            self.frontier(|at| (at.padded, at.unsynced, at.reserved) = (false, true, Position(0)));
        }
        self.sync().await
    }

    /// Stores the pending index entries of `copy`, a segment as it was at some time since they were last stored.
    pub async fn store_index(&self, copy: &mut Segment) -> io::Result<()> {
        store_indexes::<P>(copy, |extension| self.log.folder.file(copy.base, extension)).await?;
        let layout = &mut self.log.state.borrow_mut().layout;
        let index = layout.index_of(copy.base);
        layout.segments[index].mark_stored(copy);
        copy.mark_stored(&copy.clone());
        Ok(())
    }

    /// Makes the files hold every batch and segment of `marked`. The last segment is left to be synced.
    async fn write_all(&self, marked: &Layout) -> io::Result<()> {
        self.write_through(marked.end).await?;
        self.advance_to(marked.active().base).await
    }

    /// Makes the files hold, durably, all that `marked` describes.
    pub async fn catch_up(&self, marked: &mut Layout, entries: Entries) -> io::Result<()> {
        self.write_all(marked).await?;
        self.sync().await?;

        let writing = self.frontier(|at| at.segment);
        for segment in marked.segments.iter_mut().filter(|segment| segment.pending_entries() > 0) {
            if segment.base < writing {
                // It has been sealed since it was marked, so the file holds these entries and more.
                segment.mark_stored(&segment.clone());
            } else if entries == Entries::All || segment.pending_entries() >= PENDING_ENTRIES_MAX {
                self.store_index(segment).await?;
            }
        }
        let latest = marked.epochs.last().map(|(epoch, _)| *epoch);
        if self.frontier(|at| std::mem::replace(&mut at.listed_epoch, latest)) != latest {
            self.log.folder.write_epochs::<P>(&marked.epochs).await?;
        }
        Ok(())
    }
}
