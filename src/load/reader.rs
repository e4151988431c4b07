//! A consumer's place in one partition.
//!
//! After a failure or a change of leader it reads its last batch again. A log that was cut and has grown back
//! holds another batch there, so records that vanish after they were read still count as lost.

use std::cell::{Cell, RefCell};

use super::ranges::Ranges;
use super::verify::{Faults, Verifier};
use crate::record::BatchHeader;
use crate::types::Offset;

pub struct Reader {
    /// The first offset that has not been read.
    pub next: Cell<Offset>,
    pub verifier: RefCell<Verifier>,
    last: Cell<Option<Print>>,
    check: Cell<Check>,
}

/// What tells one batch from another.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Print {
    first: Offset,
    next: Offset,
    crc: u32,
}

impl Print {
    fn of(header: &BatchHeader) -> Self {
        Self { first: header.first_offset(), next: header.next_offset(), crc: header.crc.get() }
    }

    fn records(self) -> u64 {
        (self.next - self.first) as u64
    }
}

/// How far the second reading of the last batch has come.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Check {
    Done,
    Due,
    /// A leader has answered without it. A new one does that until its high watermark has caught up.
    Missing,
}

impl Reader {
    pub fn new(first: Offset, producers: usize) -> Self {
        let verifier = RefCell::new(Verifier::new(producers));
        Self { next: Cell::new(first), verifier, last: Cell::new(None), check: Cell::new(Check::Done) }
    }

    pub fn step_back(&self) {
        if self.last.get().is_some() && self.check.get() == Check::Done {
            self.check.set(Check::Due);
        }
    }

    fn unchecked(&self) -> Option<Print> {
        self.last.get().filter(|_| self.check.get() != Check::Done)
    }

    /// The offset to fetch from.
    pub fn wanted(&self) -> Offset {
        self.unchecked().map_or(self.next.get(), |last| last.first)
    }

    pub fn is_at(&self, end: Offset) -> bool {
        self.unchecked().is_none() && self.next.get() >= end
    }

    /// Call it for each answer without an error, before its batches.
    pub fn note_answer(&self) {
        if self.check.get() == Check::Due {
            self.check.set(Check::Missing);
        }
    }

    /// Call it before reading a batch. Returns the offset of the last batch, if this one has replaced it.
    pub fn compare(&self, header: &BatchHeader) -> Option<Offset> {
        let last = self.unchecked()?;
        self.check.set(Check::Done);
        (last != Print::of(header)).then(|| {
            self.verifier.borrow_mut().withdraw(last.records());
            self.next.set(last.first);
            last.first
        })
    }

    /// Call it after reading a batch.
    pub fn pass(&self, header: &BatchHeader) {
        self.next.update(|next| next.max(header.next_offset()));
        self.last.set(Some(Print::of(header)));
    }

    /// For when the log does not reach the last batch. Says whether that was being read again.
    pub fn forget_last(&self) -> bool {
        self.last.set(None);
        self.check.replace(Check::Done) != Check::Done
    }

    pub fn faults<'a>(&self, acknowledged: impl IntoIterator<Item = &'a Ranges>) -> Faults {
        let mut faults = self.verifier.borrow().faults(acknowledged);
        faults.lost +=
            self.last.get().filter(|_| self.check.get() == Check::Missing).map_or(0, Print::records);
        faults
    }
}

#[cfg(test)]
mod tests {
    use bytes::BytesMut;

    use super::*;
    use crate::record::{BatchBuilder, Codec};

    fn batch(key: &[u8]) -> BytesMut {
        let mut bytes = BytesMut::new();
        let mut builder = BatchBuilder::new(&mut bytes);
        (0..3).for_each(|_| builder.record(0, Some(key), None));
        builder.finish(Codec::None);
        bytes
    }

    /// How many records count as lost when a new leader answers with `again` in the place of the last batch.
    fn lost(again: Option<&[u8]>) -> u64 {
        let reader = Reader::new(Offset(0), 0);
        reader.pass(BatchHeader::at(&batch(b"read")).unwrap());
        assert_eq!(reader.wanted(), Offset(3));
        reader.step_back();
        assert_eq!((reader.wanted(), reader.is_at(Offset(0))), (Offset(0), false));
        reader.note_answer();
        again.map(|key| reader.compare(BatchHeader::at(&batch(key)).unwrap()));
        reader.faults([]).lost
    }

    #[test]
    fn a_batch_that_was_read_and_then_replaced_or_cut_is_lost() {
        assert_eq!([lost(Some(b"read")), lost(Some(b"other")), lost(None)], [0, 3, 3]);
    }
}
