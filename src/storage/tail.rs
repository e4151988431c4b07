//! The newest batches of a log, in memory. It does no I/O.
//!
//! Three runs follow each other: `cached` is in the segment file and may be evicted, `journaled` is durable
//! in the journal alone, and `queued` is not durable yet. Offsets that a batch skips count as its own, so
//! each `first` here is the `next` of what came before.

use std::collections::VecDeque;
use std::ops::Range;

use bytes::Bytes;
use zerocopy::IntoBytes;

use super::ReadLimits;
use crate::platform::Platform;
use crate::record::{ValidBatch, batches};
use crate::types::Offset;

/// Whole batches of one segment, end to end, in a buffer that fetches share.
pub struct Chunk {
    pub first: Offset,
    pub next: Offset,
    pub bytes: Bytes,
}

/// The result of a read: whole batches, as slices of the buffers that they lie in. A batch may span slices.
#[derive(Debug, Default)]
pub struct Fetched {
    pub slices: Vec<Bytes>,
    pub bytes: usize,
    /// The offset after them, if there are any.
    pub next: Offset,
    /// Readable batches remain after these.
    pub more: bool,
}

/// Consecutive batches that are not in the segment file, chosen for one write.
#[derive(Default)]
pub struct Run {
    journaled: usize,
    /// Its places among the queued batches, when it was chosen.
    queued: Range<usize>,
    pub first: Offset,
    pub next: Offset,
    pub bytes: usize,
}

#[derive(Default)]
pub struct Tail {
    cached: VecDeque<Chunk>,
    journaled: VecDeque<Chunk>,
    queued: VecDeque<(Offset, ValidBatch)>,
    journaled_bytes: usize,
    queued_bytes: usize,
    /// How many of the first queued batches are in journal commits under way, and their size.
    entering: usize,
    entering_bytes: usize,
    /// Chunks that left the cache before their turn, which is yet to come.
    evicted_early: usize,
}

impl Tail {
    pub fn enqueue(&mut self, first: Offset, batch: ValidBatch) {
        self.queued_bytes += batch.header.size();
        self.queued.push_back((first, batch));
    }

    pub fn journaled_bytes(&self) -> usize {
        self.journaled_bytes
    }

    /// Everything queued that is in no journal commit.
    pub fn queued(&self) -> Option<Run> {
        let (first, next) = (self.queued.get(self.entering)?.0, self.queued.back()?.1.header.next_offset());
        let (queued, bytes) = (self.entering..self.queued.len(), self.queued_bytes - self.entering_bytes);
        Some(Run { journaled: 0, queued, first, next, bytes })
    }

    pub fn is_entering_journal(&self) -> bool {
        self.entering > 0
    }

    /// The first offset that is not in a segment file.
    pub fn first_unwritten(&self) -> Option<Offset> {
        self.journaled.front().map(|chunk| chunk.first).or_else(|| Some(self.queued.front()?.0))
    }

    /// What is unwritten below `end`, until it comes to `enough_bytes`.
    pub fn unwritten(&self, end: Offset, enough_bytes: usize) -> Run {
        let journaled = self.journaled.iter().map(|chunk| (chunk.first, chunk.next, chunk.bytes.len()));
        let queued = self
            .queued
            .iter()
            .map(|(first, ValidBatch { header, .. })| (*first, header.next_offset(), header.size()));
        let mut run = Run { first: self.first_unwritten().unwrap_or(end), ..Run::default() };
        for (first, next, bytes) in journaled.chain(queued) {
            if first >= end || run.bytes >= enough_bytes {
                break;
            }
            *if run.journaled < self.journaled.len() { &mut run.journaled } else { &mut run.queued.end } += 1;
            (run.next, run.bytes) = (next, run.bytes + bytes);
        }
        run
    }

    /// Fills `out`, which has the run's size. This is the one copy that a write makes.
    pub fn copy<P: Platform>(&self, run: &Run, mut out: &mut [u8]) {
        let mut put = |bytes: &[u8]| P::copy(out.split_off_mut(..bytes.len()).expect("room"), bytes);
        self.journaled.range(..run.journaled).for_each(|chunk| put(&chunk.bytes));
        for (_, batch) in self.queued.range(run.queued.clone()) {
            put(batch.header.as_bytes());
            put(&batch.body);
        }
    }

    pub fn now_entering_journal(&mut self, run: &Run) {
        (self.entering, self.entering_bytes) = (run.queued.end, self.entering_bytes + run.bytes);
    }

    /// The oldest run that was entering the journal is in it, and `copy` is the journal's copy of it.
    pub fn now_journaled(&mut self, run: &Run, copy: Bytes) {
        assert_eq!(self.queued.front().map(|(first, _)| *first), Some(run.first));
        self.entering -= run.queued.len();
        self.entering_bytes -= run.bytes;
        let chunk = self.replace(run, copy);
        self.journaled_bytes += run.bytes;
        self.journaled.push_back(chunk);
    }

    /// The run is in its segment file, and `copy` is what was written.
    pub fn now_written(&mut self, run: &Run, copy: Bytes) {
        let chunk = self.replace(run, copy);
        self.cached.push_back(chunk);
    }

    fn replace(&mut self, run: &Run, bytes: Bytes) -> Chunk {
        assert_eq!(bytes.len(), run.bytes);
        self.journaled_bytes -=
            self.journaled.drain(..run.journaled).map(|chunk| chunk.bytes.len()).sum::<usize>();
        self.queued_bytes -=
            self.queued.drain(..run.queued.len()).map(|(_, batch)| batch.header.size()).sum::<usize>();
        Chunk { first: run.first, next: run.next, bytes }
    }

    /// Drops the cached chunks that hold offsets below `end`.
    pub fn evict_below(&mut self, end: Offset) {
        let count = self.cached.partition_point(|chunk| chunk.first < end);
        self.evicted_early += self.cached.drain(..count).len();
    }

    pub fn clear(&mut self) {
        *self = Self { evicted_early: self.evicted_early + self.cached.len(), ..Self::default() };
    }

    pub fn evict_oldest(&mut self) {
        if self.evicted_early > 0 {
            self.evicted_early -= 1;
            return;
        }
        self.cached.pop_front();
        if self.cached.is_empty() {
            self.cached.shrink_to(4);
            self.journaled.shrink_to(4);
            self.queued.shrink_to(4);
        }
    }

    /// `None` if `from` is no longer in memory.
    pub fn read(&self, from: Offset, limits: ReadLimits) -> Option<Fetched> {
        if from < self.cached.front().or(self.journaled.front())?.first {
            return None;
        }
        let runs = [&self.cached, &self.journaled];
        let chunks =
            runs.into_iter().flat_map(|run| run.range(run.partition_point(|chunk| chunk.next <= from)..));
        let mut fetched = Fetched::default();
        for chunk in chunks {
            let whole = from <= chunk.first && chunk.next <= limits.below;
            if whole && fetched.bytes + chunk.bytes.len() <= limits.max_bytes {
                fetched.push(chunk.bytes.clone());
                fetched.next = chunk.next;
            } else if !fetched.push_part(chunk, from, limits) {
                break;
            }
        }
        Some(fetched)
    }
}

impl Fetched {
    /// The batches in one buffer, for a reader that looks inside them.
    pub fn joined(mut self) -> Bytes {
        if self.slices.len() > 1 {
            self.slices.concat().into()
        } else {
            self.slices.pop().unwrap_or_default()
        }
    }
    pub(super) fn push(&mut self, slice: Bytes) {
        if !slice.is_empty() {
            self.bytes += slice.len();
            self.slices.push(slice);
        }
    }

    /// Adds the batches of `chunk` that are wanted and fit. Returns whether they reached its end.
    fn push_part(&mut self, chunk: &Chunk, from: Offset, limits: ReadLimits) -> bool {
        let (mut start, mut end) = (0, 0);
        for batch in batches(&chunk.bytes).take_while(|batch| batch.header.first_offset() < limits.below) {
            if batch.header.next_offset() <= from {
                start += batch.bytes.len();
            } else if !limits.admit(self.bytes + end - start, batch.bytes.len()) {
                self.more = true;
                break;
            }
            (end, self.next) = (end + batch.bytes.len(), batch.header.next_offset());
        }
        self.push(chunk.bytes.slice(start..end));
        end == chunk.bytes.len()
    }
}
