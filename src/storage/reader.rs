//! Reads a log: from its tail in memory if it can, and else from its segments, verifying every batch.
//!
//! Cold reads never enter the tail cache.

use std::io;
use std::rc::Rc;

use futures_channel::oneshot;

use super::folder::{LOG, OFFSET_INDEX};
use super::index::INTERVAL_BYTES;
use super::read_ahead::Cursor;
use super::{AbortedEntry, Damage, Fetched, Log};
use crate::metrics;
use crate::platform::{DirectFile, Platform, Priority};
use crate::record::{BatchHeader, HEADER_BYTES};
use crate::types::{Offset, Position};

/// Checksums are worked out for about this much before other tasks get a look in.
const STRETCH_BYTES: u64 = 128 << 10;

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
        let cached = self.state.borrow().tail.read(from, limits);
        metrics::note_read(cached.is_some());
        if let Some(fetched) = cached {
            return Ok(fetched);
        }
        // A task of its own has the cold reads' share of the core, and finishes even if the caller leaves.
        let (log, cuts, (done, result)) = (self.clone(), self.cuts.get(), oneshot::channel());
        P::spawn(Priority::ColdRead, async move {
            done.send(log.read_cold(from, limits, cuts).await).ok();
        });
        result.await.unwrap_or(Err(ReadError::Unreadable))
    }

    /// As `read`, with the aborted transactions that the batches may belong to.
    pub async fn read_with_aborted(
        self: &Rc<Self>,
        from: Offset,
        limits: ReadLimits,
    ) -> Result<(Fetched, Vec<AbortedEntry>), ReadError> {
        loop {
            let swaps = self.swaps.get();
            let fetched = self.read(from, limits).await?;
            if fetched.bytes == 0 {
                return Ok((fetched, Vec::new()));
            }
            let aborted = self.aborted_within(from..fetched.next).await?;
            // A marker and its entry go together, and a reader that had one without the other would go wrong.
            if swaps == self.swaps.get() {
                return Ok((fetched, aborted));
            }
        }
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
        self.widen(&mut cursor, limits.max_bytes + INTERVAL_BYTES);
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
        self: &Rc<Self>,
        cursor: &mut Cursor,
        from: Offset,
        limits: ReadLimits,
    ) -> Result<Fetched, Trouble> {
        let mut next = loop {
            match self.first_batch(cursor, limits.at_least_one).await? {
                Some(header) if header.next_offset() <= from => pass::<P>(cursor, &header).await,
                Some(header) => break Some(header),
                None => return Ok(Fetched { more: true, ..Fetched::default() }),
            }
            cursor.window.take_passed();
        };
        let start = cursor.position;
        while let Some(header) = next {
            let is_wanted =
                header.first_offset() < limits.below && limits.admit(cursor.position - start, header.size());
            let bytes = self.bytes_to_verify(cursor, &header);
            // Damage after the first batch is left for the read that starts there.
            if !is_wanted || (cursor.position > start && verify(cursor, &header, bytes).await.is_err()) {
                break;
            }
            pass::<P>(cursor, &header).await;
            next = self.header(cursor).await.ok();
        }
        let mut fetched = Fetched { next: cursor.next, ..Fetched::default() };
        cursor.window.take_passed().into_iter().for_each(|slice| fetched.push(slice));
        fetched.more = next.map_or(cursor.next, |header| header.first_offset()) < limits.below;
        Ok(fetched)
    }

    /// The header of the batch at the cursor, once all of it is read and verified. `None` if memory is short.
    async fn first_batch(
        self: &Rc<Self>,
        cursor: &mut Cursor,
        may_wait: bool,
    ) -> Result<Option<BatchHeader>, Trouble> {
        if !self.cover(cursor, HEADER_BYTES, may_wait).await? {
            return Ok(None);
        }
        let header = self.header(cursor).await?;
        let bytes = self.bytes_to_verify(cursor, &header);
        if !self.cover(cursor, bytes, may_wait).await? {
            return Ok(None);
        }
        verify(cursor, &header, bytes).await.map(|()| Some(header))
    }

    /// Sees to it that the cursor's next `bytes` have been asked for. `false` if memory is short.
    async fn cover(
        self: &Rc<Self>,
        cursor: &mut Cursor,
        bytes: usize,
        may_wait: bool,
    ) -> Result<bool, Trouble> {
        if bytes <= cursor.window.asked_bytes() {
            Ok(true)
        } else if bytes > self.written_after(cursor) {
            Err(Trouble::Damaged("the batch runs past the end of the segment"))
        } else {
            Ok(self.ask_for(cursor, bytes, may_wait).await)
        }
    }

    /// The checksum leaves out the offset and the epoch, so those are held against what we know.
    async fn header(&self, cursor: &mut Cursor) -> Result<BatchHeader, Trouble> {
        receive(cursor, HEADER_BYTES).await?;
        let header = cursor.window.header(0).expect("it has arrived");
        if !header.is_plausible() || !self.may_come_next(cursor, &header) {
            return Err(Trouble::Damaged("the next batch does not start there"));
        }
        if Some(header.epoch()) != self.epoch_at(header.first_offset()) {
            return Err(Trouble::Damaged("the batch has the wrong leader epoch"));
        }
        Ok(header)
    }

    /// Nothing before a gap vouches for the offset of the batch after it, so the next header has to.
    fn bytes_to_verify(&self, cursor: &Cursor, header: &BatchHeader) -> usize {
        let with_next = header.size() + HEADER_BYTES;
        let needs_next = header.first_offset() != cursor.next && with_next <= self.written_after(cursor);
        if needs_next { with_next } else { header.size() }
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

    /// A cursor at the batch that holds `from`, or a little before it.
    async fn seek(&self, from: Offset) -> Cursor {
        let (base, index) = {
            let layout = self.layout();
            let segment = layout.segment_at(from);
            (segment.base, segment.offsets.clone())
        };
        let mut cursor = Cursor::at_start_of(base, P::now());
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
}

async fn receive(cursor: &mut Cursor, bytes: usize) -> Result<(), Trouble> {
    let has_come = cursor.window.receive(bytes).await.map_err(Trouble::Io)?;
    has_come.then_some(()).ok_or(Trouble::Damaged("the file ends too soon"))
}

/// Checks the batch at the cursor, also against the next header if `bytes` take that in.
async fn verify(cursor: &mut Cursor, header: &BatchHeader, bytes: usize) -> Result<(), Trouble> {
    receive(cursor, bytes).await?;
    if !cursor.window.checksum_holds(header) {
        return Err(Trouble::Damaged("the batch does not match its checksum"));
    }
    let next = if bytes > header.size() { cursor.window.header(header.size()) } else { None };
    match next.is_some_and(|next| next.is_plausible() && next.first_offset() < header.next_offset()) {
        true => Err(Trouble::Damaged("the batch's offsets overlap those of the next")),
        false => Ok(()),
    }
}

async fn pass<P: Platform>(cursor: &mut Cursor, header: &BatchHeader) {
    let stretch = cursor.position.0 / STRETCH_BYTES;
    cursor.pass(header);
    if cursor.position.0 / STRETCH_BYTES != stretch {
        P::make_way().await;
    }
}
