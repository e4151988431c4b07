//! Rewrites a log's damaged segments. Empty batches take the place of what is lost, so no offset is used twice.
//!
//! A transaction whose marker may be among the losses is taken out too. Left in, the producer's next commit would
//! make its records visible, though it may have been aborted.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;

use bytes::{Bytes, BytesMut};

use super::Finding;
use super::pieces::{Piece, Sorter, Source, header_of};
use crate::platform::{Platform, read_if_present, replace_file};
use crate::record::{BatchBuilder, HEADER_BYTES, Marker, batches};
use crate::storage::folder::{self, Folder, LOG, POSSIBLE_FILES};
use crate::storage::journal_scan::Entry;
use crate::storage::layout::Layout;
use crate::storage::{LogSpec, Transactions};
use crate::types::{LeaderEpoch, Offset};

/// The extension of the file that gets what is taken out of a segment.
const LOST: &str = "lost";

/// By producer id, the spans of its transactions that have no known end.
type Undecided = BTreeMap<i64, Vec<Range<Offset>>>;

pub struct Salvage<'a> {
    spec: &'a LogSpec,
    folder: &'a Folder,
    known: Option<&'a Layout>,
    bases: Vec<Offset>,
    journaled: BTreeMap<Offset, Bytes>,
}

impl<'a> Salvage<'a> {
    /// Leaves the folder with its name and its segments' logs. `start` is where the log starts, if that is known.
    pub async fn begin<P: Platform>(
        spec: &'a LogSpec,
        folder: &'a Folder,
        known: Option<&'a Layout>,
        start: Option<Offset>,
        entries: &[Entry],
    ) -> io::Result<Self> {
        folder.write_identity::<P>(spec.id.topic).await?;
        let (names, mut bases) = (P::list(&folder.0).await?, Vec::new());
        for (base, extension) in names.iter().filter_map(|name| folder::parse_name(name)) {
            if extension == LOG && known.is_none_or(|layout| layout.holds_file(base)) {
                bases.push(base);
            } else if POSSIBLE_FILES.contains(&extension) {
                P::remove(&folder.file(base, extension)).await?;
            }
        }
        folder.settle::<P>().await?;
        let start = start.or(bases.first().copied()).unwrap_or_default();
        if bases.first().is_none_or(|first| *first > start) {
            bases.insert(0, start);
        }
        let journaled = entries.iter().flat_map(|Entry { batches: all, .. }| {
            batches(all).map(|batch| (batch.header.first_offset(), all.slice_ref(batch.bytes)))
        });
        Ok(Self { spec, folder, known, bases, journaled: journaled.collect() })
    }

    /// `end_is_lost` means that the log may have gone on beyond all that is known of it.
    pub async fn carry_out<P: Platform>(
        &self,
        end_is_lost: bool,
        report: &dyn Fn(Finding),
    ) -> io::Result<()> {
        let (undecided, name) = (self.undecided::<P>(end_is_lost).await?, self.spec.name());
        for (producer, spans) in &undecided {
            spans.iter().for_each(|span| report(Finding::Withdrawn(name.clone(), *producer, span.clone())));
        }
        let mut sorter = self.sorter();
        for (index, &base) in self.bases.iter().enumerate() {
            let source = self.source::<P>(index).await?;
            let pieces = sorter.sort(&source);
            if matches!(pieces.last(), Some(Piece::Unreadable(_))) && source.limit.is_none() {
                report(Finding::Cut(name.clone(), sorter.next));
            }
            let (mut kept, mut removed) = (BytesMut::new(), Vec::new());
            for piece in pieces {
                match piece {
                    Piece::Batch(batch) => {
                        let header = header_of(&batch);
                        let spans = undecided.get(&header.author().id).filter(|_| header.is_transactional());
                        if spans.into_iter().flatten().any(|span| span.contains(&header.first_offset())) {
                            BatchBuilder::blank(
                                &mut kept,
                                header.first_offset()..header.next_offset(),
                                header.epoch(),
                            );
                            removed.extend_from_slice(&batch);
                        } else {
                            kept.extend_from_slice(&batch);
                        }
                    }
                    Piece::Unreadable(bytes) => removed.extend_from_slice(&bytes),
                    Piece::Lost { offsets, epoch, .. } => {
                        BatchBuilder::blank(&mut kept, offsets.clone(), epoch);
                        report(Finding::Lost(name.clone(), offsets));
                    }
                }
            }
            if !removed.is_empty() {
                let path = self.folder.file(base, LOST);
                let earlier = read_if_present::<P>(&path).await?.unwrap_or_default();
                replace_file::<P>(&path, [earlier, removed].concat()).await?;
            }
            if kept != source.file || kept.is_empty() {
                replace_file::<P>(&self.folder.file(base, LOG), kept.into()).await?;
            }
        }
        Ok(())
    }

    async fn undecided<P: Platform>(&self, end_is_lost: bool) -> io::Result<Undecided> {
        let (mut sorter, mut transactions, mut undecided) =
            (self.sorter(), Transactions::default(), Undecided::new());
        let mut doubt = |transactions: &mut Transactions, end: Offset| {
            for open in std::mem::take(transactions).open() {
                undecided.entry(open.author.id).or_default().push(open.first..end);
            }
        };
        for index in 0..self.bases.len() {
            for piece in sorter.sort(&self.source::<P>(index).await?) {
                match piece {
                    Piece::Batch(batch) => {
                        let header = header_of(&batch);
                        transactions.observe(header, Marker::of(header, &batch[HEADER_BYTES..]), 0);
                        transactions.settle(header.next_offset());
                    }
                    Piece::Lost { offsets, may_hide_marker: true, .. } => {
                        doubt(&mut transactions, offsets.start)
                    }
                    _ => {}
                }
            }
        }
        if end_is_lost {
            doubt(&mut transactions, sorter.next);
        }
        Ok(undecided)
    }

    fn sorter(&self) -> Sorter<'_> {
        let epochs = (LeaderEpoch(0), self.spec.epoch);
        Sorter { known: self.known, journaled: &self.journaled, epochs, next: self.bases[0] }
    }

    async fn source<P: Platform>(&self, index: usize) -> io::Result<Source> {
        let (base, limit) = (self.bases[index], self.bases.get(index + 1).copied());
        let file = read_if_present::<P>(&self.folder.file(base, LOG)).await?.unwrap_or_default().into();
        let is_marked_so = self.known.is_some_and(|layout| layout.segment_at(base).may_have_gaps());
        let may_be_compacted = limit.is_some() && (self.spec.config.compact || self.known.is_none());
        Ok(Source { file, base, limit, may_have_gaps: is_marked_so || may_be_compacted })
    }
}
