//! Reads a log: from its tail in memory if it can, and else from its segments, verifying every batch.
//!
//! Cold reads never enter the tail cache. A cursor remembers where each recent one ended, so a consumer
//! that goes on from there needs no index and finds the next bytes already on their way.

use std::io;
use std::rc::Rc;
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes};
use futures_channel::oneshot;

use super::folder::{LOG, OFFSET_INDEX};
use super::index::INTERVAL_BYTES;
use super::{Damage, Fetched, Log};
use crate::platform::{Charge, DirectFile, Platform, Priority, timeout};
use crate::record::{Batch, BatchHeader, HEADER_BYTES};
use crate::types::{Offset, Position};

const CURSORS_MAX: usize = 8;
/// Read-ahead doubles up to this, and no one read takes more unless a single batch is larger.
const WINDOW_MAX_BYTES: usize = 4 << 20;
const READ_AHEAD_IDLE_LIMIT: Duration = Duration::from_secs(2);
/// Fetches hold memory on one shard while they read on another, so an endless wait could deadlock.
const MEMORY_WAIT_LIMIT: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug)]
pub struct ReadLimits {
    /// Only batches below this are read. It is durable, and no batch lies across it.
    pub below: Offset,
    pub max_bytes: usize,
    /// The first batch is read even if it is larger than `max_bytes`, and may wait for memory.
    pub at_least_one: bool,
}

impl ReadLimits {
    pub(super) fn admit(&self, taken_bytes: usize, batch_bytes: usize) -> bool {
        taken_bytes + batch_bytes <= self.max_bytes || (taken_bytes == 0 && self.at_least_one)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReadError {
    /// Retention has taken the offset, or the log has been deleted.
    Gone,
    /// The disk failed or is damaged, and the broker's log says how.
    Unreadable,
}

pub struct Cursor {
    segment: Offset,
    position: Position,
    /// The first offset of the batch at `position`, or of the gap before it.
    next: Offset,
    window_bytes: usize,
    /// The bytes from `position` on, as far as they have been read.
    bytes: Bytes,
    ahead: Option<oneshot::Receiver<io::Result<Bytes>>>,
    used: Instant,
}

impl Cursor {
    fn pass(&mut self, header: &BatchHeader) {
        self.position = self.position + header.size();
        self.next = header.next_offset();
        self.bytes.advance(header.size());
    }
}

enum Trouble {
    Io(io::Error),
    Damaged(&'static str),
}

impl<P: Platform> Log<P> {
    /// Whole batches, starting with the one that holds `from`. Empty if memory is short, or if the log is cut meanwhile.
    pub async fn read(self: &Rc<Self>, from: Offset, limits: ReadLimits) -> Result<Fetched, ReadError> {
        // The caller may have chosen its bound before a cut.
        let limits = ReadLimits { below: limits.below.min(self.durable()), ..limits };
        if from >= limits.below {
            return Ok(Fetched::default());
        }
        if let Some(fetched) = self.state.borrow().tail.read(from, limits) {
            return Ok(fetched);
        }
        // A task of its own has the cold reads' share of the core, and finishes even if the caller leaves.
        let (log, cuts, (done, result)) = (self.clone(), self.cuts.get(), oneshot::channel());
        P::spawn(Priority::ColdRead, async move {
            done.send(log.read_cold(from, limits, cuts).await).ok();
        });
        result.await.unwrap_or(Err(ReadError::Unreadable))
    }

    async fn read_cold(
        self: &Rc<Self>,
        from: Offset,
        limits: ReadLimits,
        cuts: u64,
    ) -> Result<Fetched, ReadError> {
        let _files = self.hold_files().await.ok_or(ReadError::Gone)?;
        if cuts != self.cuts.get() {
            return Ok(Fetched { more: true, ..Fetched::default() });
        }
        let mut cursor = match self.take_cursor(from) {
            Some(cursor) => cursor,
            None => self.seek(from).await,
        };
        let least = (limits.max_bytes + INTERVAL_BYTES).min(self.window_max_bytes());
        cursor.window_bytes = cursor.window_bytes.max(least);
        let outcome = self.read_at(&mut cursor, from, limits).await;
        if from < self.start() {
            return Err(ReadError::Gone);
        }
        match outcome {
            Ok(fetched) => {
                self.keep_cursor(cursor, !fetched.slices.is_empty());
                Ok(fetched)
            }
            Err(Trouble::Damaged(problem)) => {
                self.fence(Damage::new(&self.folder.file(cursor.segment, LOG), cursor.position, problem));
                Err(ReadError::Unreadable)
            }
            Err(Trouble::Io(error)) => {
                tracing::error!("{error}");
                Err(ReadError::Unreadable)
            }
        }
    }

    async fn read_at(
        &self,
        cursor: &mut Cursor,
        from: Offset,
        limits: ReadLimits,
    ) -> Result<Fetched, Trouble> {
        if let Some(ahead) = cursor.ahead.take() {
            // If it failed, the read below meets the same failure and reports it.
            cursor.bytes = ahead.await.ok().and_then(Result::ok).unwrap_or_default();
        }
        let mut fetched = Fetched { more: true, ..Fetched::default() };
        loop {
            match self.verified_header(cursor)? {
                Some(header) if header.next_offset() <= from => cursor.pass(&header),
                Some(_) => break,
                None if self.fill(cursor, limits.at_least_one).await? => P::share_core().await,
                None => return Ok(fetched),
            }
        }
        let (available, start) = (cursor.bytes.clone(), cursor.position);
        // The first batch was verified above. Damage further on is left for the read that starts there.
        let mut next = BatchHeader::at(&cursor.bytes).copied();
        while let Some(header) = next.filter(|header| header.first_offset() < limits.below) {
            if !limits.admit(cursor.position - start, header.size()) {
                break;
            }
            cursor.pass(&header);
            next = self.verified_header(cursor).ok().flatten();
        }
        fetched.push(available.slice(..cursor.position - start));
        fetched.more = next.map_or(cursor.next, |header| header.first_offset()) < limits.below;
        Ok(fetched)
    }

    /// The header of the batch at the cursor, if the whole batch has been read.
    fn verified_header(&self, cursor: &Cursor) -> Result<Option<BatchHeader>, Trouble> {
        let Some(header) = BatchHeader::at(&cursor.bytes) else { return Ok(None) };
        // The checksum leaves out the offset and the epoch, so those are held against what we know.
        if !header.is_plausible() || !self.may_come_next(cursor, header) {
            return Err(Trouble::Damaged("the next batch does not start there"));
        }
        if Some(header.epoch()) != self.epoch_at(header.first_offset()) {
            return Err(Trouble::Damaged("the batch has the wrong leader epoch"));
        }
        match Batch::at(&cursor.bytes) {
            Some(batch) if !batch.checksum_holds() => {
                Err(Trouble::Damaged("the batch does not match its checksum"))
            }
            batch => Ok(batch.map(|batch| *batch.header)),
        }
    }

    fn may_come_next(&self, cursor: &Cursor, header: &BatchHeader) -> bool {
        header.first_offset() == cursor.next || {
            let layout = self.layout();
            let within = cursor.next..layout.end_of_segment(cursor.segment);
            layout.segment_at(cursor.segment).may_have_gaps()
                && within.contains(&header.first_offset())
                && within.contains(&header.last_offset())
        }
    }

    /// Reads a window that holds at least the batch at the cursor. `false` if there is no memory for it.
    async fn fill(&self, cursor: &mut Cursor, may_wait: bool) -> Result<bool, Trouble> {
        let needed = BatchHeader::at(&cursor.bytes).map_or(HEADER_BYTES, BatchHeader::size);
        let left = self.written_after(cursor);
        if needed > left {
            return Err(Trouble::Damaged("the batch runs past the end of the segment"));
        }
        cursor.bytes = Bytes::new();
        let bytes = cursor.window_bytes.clamp(needed, left);
        let budget = &self.shared.cold_reads;
        let charge = match may_wait {
            true => timeout::<P, _>(MEMORY_WAIT_LIMIT, budget.charge(bytes)).await,
            false => budget.try_charge(bytes),
        };
        let Some(charge) = charge else { return Ok(false) };
        cursor.bytes =
            self.load(cursor.segment, cursor.position, bytes, charge).await.map_err(Trouble::Io)?;
        if cursor.bytes.len() < needed { Err(Trouble::Damaged("the file ends too soon")) } else { Ok(true) }
    }

    async fn load(&self, segment: Offset, at: Position, bytes: usize, charge: Charge) -> io::Result<Bytes> {
        Ok(charge.attach(self.segment_file(segment).await?.read(at, bytes).await?))
    }

    /// How much of the cursor's segment is in its file, from the cursor on.
    fn written_after(&self, cursor: &Cursor) -> usize {
        let state = self.state.borrow();
        let segment = state.layout.segment_at(cursor.segment);
        let end = if segment.base == state.frontier.segment { state.frontier.position } else { segment.size };
        if segment.base == cursor.segment { end.0.saturating_sub(cursor.position.0) as usize } else { 0 }
    }

    fn window_max_bytes(&self) -> usize {
        WINDOW_MAX_BYTES.min(self.shared.cold_reads.limit() / 8)
    }

    /// A cursor at the batch that holds `from`, or a little before it.
    async fn seek(&self, from: Offset) -> Cursor {
        let (base, index) = {
            let layout = self.layout();
            let segment = layout.segment_at(from);
            (segment.base, segment.offsets.clone())
        };
        let mut cursor = self.cursor_at(base, 0);
        let path = self.folder.file(base, OFFSET_INDEX);
        let last_offset = |relative: u32| base + i64::from(relative);
        if let Some(entry) =
            index.floor::<P>(&path, |entry| last_offset(entry.relative_offset.get()) <= from).await
        {
            let position = Position(entry.position.get().into());
            let found = async { self.segment_file(base).await.ok()?.read(position, HEADER_BYTES).await.ok() };
            let header = found.await.and_then(|bytes| BatchHeader::at(&bytes).copied());
            match header.filter(|header| header.last_offset() == last_offset(entry.relative_offset.get())) {
                Some(header) => (cursor.position, cursor.next) = (position, header.first_offset()),
                None => tracing::warn!(
                    "{} does not match its log; reading from the segment's start",
                    path.display()
                ),
            }
        }
        cursor
    }

    fn cursor_at(&self, segment: Offset, window_bytes: usize) -> Cursor {
        let (position, bytes) = (Position(0), Bytes::new());
        Cursor { segment, position, next: segment, window_bytes, bytes, ahead: None, used: P::now() }
    }

    fn take_cursor(&self, from: Offset) -> Option<Cursor> {
        let state = &mut *self.state.borrow_mut();
        let segment = state.layout.segment_at(from).base;
        let index =
            state.cursors.iter().position(|cursor| (cursor.segment, cursor.next) == (segment, from))?;
        let mut cursor = state.cursors.remove(index);
        cursor.window_bytes = (cursor.window_bytes * 2).min(self.window_max_bytes());
        Some(cursor)
    }

    fn keep_cursor(self: &Rc<Self>, mut cursor: Cursor, moved: bool) {
        let segment = self.layout().segment_at(cursor.next).base;
        if segment != cursor.segment {
            cursor = self.cursor_at(segment, cursor.window_bytes);
        }
        cursor.used = P::now();
        // Read-ahead leaves half of the budget to reads that somebody is waiting for.
        let budget = &self.shared.cold_reads;
        let spare = budget.used() < budget.limit() / 2;
        if !spare || Batch::at(&cursor.bytes).is_none() {
            cursor.bytes = Bytes::new();
            let bytes = cursor.window_bytes.min(self.written_after(&cursor));
            let in_file = segment <= self.state.borrow().frontier.segment;
            if spare && moved && in_file && bytes > 0 {
                let (log, (done, ahead)) = (self.clone(), oneshot::channel());
                let (position, charge) = (cursor.position, budget.force(bytes));
                cursor.ahead = Some(ahead);
                let turn = self.read_turns.force(1);
                P::spawn(Priority::ColdRead, async move {
                    done.send(log.load(segment, position, bytes, charge).await).ok();
                    drop(turn);
                });
            }
        }
        let cursors = &mut self.state.borrow_mut().cursors;
        if cursors.len() == CURSORS_MAX {
            cursors.remove(0);
        }
        cursors.push(cursor);
    }

    pub(super) fn drop_idle_read_ahead(&self, now: Instant) {
        let cursors = &mut self.state.borrow_mut().cursors;
        for cursor in cursors.iter_mut().filter(|cursor| now - cursor.used > READ_AHEAD_IDLE_LIMIT) {
            (cursor.bytes, cursor.ahead, cursor.window_bytes) = (Bytes::new(), None, 0);
        }
    }
}
