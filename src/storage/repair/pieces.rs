//! Sorts a damaged segment's bytes into what can be trusted and what cannot. It does no I/O.
//!
//! A batch's checksum leaves out its offset, which must fit what is around it, and its epoch, which is made to.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;
use zerocopy::IntoBytes;

use crate::record::{Batch, BatchHeader, HEADER_BYTES, MARKER_BYTES};
use crate::storage::layout::Layout;
use crate::storage::writer::PADDING;
use crate::types::{LeaderEpoch, Offset};

pub enum Piece {
    Batch(Bytes),
    Unreadable(Bytes),
    Lost { offsets: Range<Offset>, epoch: LeaderEpoch, may_hide_marker: bool },
}

/// Takes a log's segments in order.
pub struct Sorter<'a> {
    pub known: Option<&'a Layout>,
    /// The journal's batches, by their first offsets.
    pub journaled: &'a BTreeMap<Offset, Bytes>,
    /// From the last batch's epoch to the partition's.
    pub epochs: (LeaderEpoch, LeaderEpoch),
    /// The offset after the last piece.
    pub next: Offset,
}

/// A segment's file, and where it stands in its log.
pub struct Source {
    pub file: Bytes,
    pub base: Offset,
    /// The next segment's base.
    pub limit: Option<Offset>,
    pub may_have_gaps: bool,
}

fn is_padding(bytes: &[u8]) -> bool {
    bytes.iter().all(|byte| *byte == PADDING)
}

impl Sorter<'_> {
    /// The pieces cover the segment's offsets, apart from the gaps that compaction left.
    pub fn sort(&mut self, source: &Source) -> Vec<Piece> {
        let (file, mut pieces, mut at) = (&source.file, Vec::new(), 0);
        self.next = source.base;
        while !is_padding(&file[at..]) {
            let is_next = |header: &BatchHeader| header.first_offset() == self.next;
            let found = self.batch_at(source, at, is_next).or_else(|| {
                let from = if source.may_have_gaps { at } else { at + 1 };
                // What lies before it took at least one offset.
                let fits =
                    |at, it: &BatchHeader| it.first_offset() > self.next && self.is_borne_out(source, at, it);
                (from..file.len()).find_map(|at| self.batch_at(source, at, |it| fits(at, it)))
            });
            let Some(span) = found else {
                pieces.push(Piece::Unreadable(file.slice(at..)));
                break;
            };
            let batch = file.slice(span.clone());
            if span.start > at {
                pieces.push(Piece::Unreadable(file.slice(at..span.start)));
                self.fill(header_of(&batch).first_offset(), &file[at..], &mut pieces);
            }
            self.take(batch, &mut pieces);
            at = span.end;
        }
        let journaled_end = self.journaled.values().next_back().map(|batch| header_of(batch).next_offset());
        let end = source.limit.or(journaled_end.max(self.known.map(|layout| layout.end)));
        self.fill(end.unwrap_or(self.next), &file[at..], &mut pieces);
        pieces
    }

    /// The span of the batch at `at`, if it may come next and `fits`.
    fn batch_at(
        &self,
        source: &Source,
        at: usize,
        fits: impl Fn(&BatchHeader) -> bool,
    ) -> Option<Range<usize>> {
        let batch = Batch::at(&source.file[at..])?;
        let (first, next) = (batch.header.first_offset(), batch.header.next_offset());
        let limit = source.limit.unwrap_or(self.next + i64::from(u32::MAX));
        let is_in_place = self.next <= first && first < next && next <= limit;
        (is_in_place && fits(batch.header) && batch.checksum_holds()).then(|| at..at + batch.bytes.len())
    }

    /// Whether what comes after a batch agrees with its offsets. After a batch within a record, nothing does.
    fn is_borne_out(&self, source: &Source, at: usize, header: &BatchHeader) -> bool {
        let (rest, end) = (&source.file[at + header.size()..], header.next_offset());
        match BatchHeader::at(rest).filter(|after| after.is_plausible()) {
            Some(after) => {
                after.first_offset() == end || (source.may_have_gaps && after.first_offset() > end)
            }
            None => {
                is_padding(rest) && source.limit.or(self.known.map(|it| it.end)).is_none_or(|it| it == end)
            }
        }
    }

    /// Moves on to the epoch of the piece at `first`. The mark knows best, and epochs never fall.
    fn epoch_at(&mut self, first: Offset, claimed: Option<LeaderEpoch>) -> LeaderEpoch {
        let known = self.known.filter(|layout| first < layout.end).and_then(|layout| layout.epoch_at(first));
        let epoch = known.or(claimed.filter(|epoch| *epoch <= self.epochs.1));
        self.epochs.0 = self.epochs.0.max(epoch.unwrap_or_default());
        self.epochs.0
    }

    fn take(&mut self, batch: Bytes, pieces: &mut Vec<Piece>) {
        let mut header = *header_of(&batch);
        let (claimed, epoch) = (header.epoch(), self.epoch_at(header.first_offset(), Some(header.epoch())));
        header.leader_epoch.set(epoch.0);
        self.next = header.next_offset();
        let corrected = || [header.as_bytes(), &batch[HEADER_BYTES..]].concat().into();
        pieces.push(Piece::Batch(if epoch == claimed { batch.clone() } else { corrected() }));
    }

    /// Covers the offsets up to `end`, from the journal where it has them. `unreadable` stood in their place.
    fn fill(&mut self, end: Offset, unreadable: &[u8], pieces: &mut Vec<Piece>) {
        let is_one_plain_batch = BatchHeader::at(unreadable).is_some_and(|header| {
            (header.first_offset(), header.next_offset()) == (self.next, end)
                && !header.is_control()
                && header.size() != MARKER_BYTES
        });
        while self.next < end {
            let mut journaled = self.journaled.range(self.next..end);
            match journaled.find(|(_, batch)| header_of(batch).next_offset() <= end) {
                Some((first, batch)) if *first == self.next => self.take(batch.clone(), pieces),
                later => {
                    let offsets = self.next..later.map_or(end, |(first, _)| *first);
                    let epoch = self.epoch_at(self.next, None);
                    self.next = offsets.end;
                    pieces.push(Piece::Lost { offsets, epoch, may_hide_marker: !is_one_plain_batch });
                }
            }
        }
    }
}

pub fn header_of(batch: &[u8]) -> &BatchHeader {
    BatchHeader::at(batch).expect("the batch is whole")
}
