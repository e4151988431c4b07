//! Verifies one segment: every batch and record, and its two indexes.

use std::io;
use std::path::Path;

use bytes::{Buf, Bytes};
use zerocopy::FromBytes;

use super::{Contents, Finding, Inspector, name_of};
use crate::platform::{Platform, read_if_present};
use crate::record::{Batch, BatchHeader, HEADER_BYTES, Records};
use crate::storage::Damage;
use crate::storage::folder::{ABORTED_INDEX, OFFSET_INDEX, TIME_INDEX};
use crate::storage::index::{Entry, OffsetEntry, TimeEntry};
use crate::storage::layout::{Layout, Segment};
use crate::storage::writer::PADDING;
use crate::types::{Offset, Position};

const READ_BYTES: usize = 2 << 20;
/// A larger length is taken for damage, so that a flipped bit cannot ask for gigabytes.
const BATCH_MAX_BYTES: usize = 256 << 20;

/// The index entries that no batch has matched yet, last first.
#[derive(Default)]
struct Indexes {
    offsets: Vec<OffsetEntry>,
    times: Vec<TimeEntry>,
}

impl Indexes {
    async fn load<P: Platform>(log: &Path) -> io::Result<Self> {
        Ok(Self {
            offsets: entries::<P, _>(log, OFFSET_INDEX).await?,
            times: entries::<P, _>(log, TIME_INDEX).await?,
        })
    }

    fn pass(&mut self, base: Offset, at: Position, header: &BatchHeader) {
        let last = header.last_offset() - base;
        self.offsets.pop_if(|entry| {
            u64::from(entry.position.get()) == at.0
                && last >= entry.relative_offset.get().into()
                && header.first_offset() - base <= entry.relative_offset.get().into()
        });
        self.times.pop_if(|entry| {
            last >= entry.relative_offset.get().into() && entry.timestamp == header.max_timestamp
        });
    }
}

async fn entries<P: Platform, E: Entry>(log: &Path, extension: &str) -> io::Result<Vec<E>> {
    let file = read_if_present::<P>(&log.with_extension(extension)).await?.unwrap_or_default();
    let all = <[E]>::ref_from_prefix(&file).map_or(&[][..], |(entries, _)| entries);
    // Kafka fills the rest of an open index with zeroes.
    Ok(all.iter().rev().skip_while(|entry| entry.as_bytes().iter().all(|byte| *byte == 0)).copied().collect())
}

impl Inspector<'_> {
    /// With its log's `layout` it also knows how long the file must be, and whether it may have gaps.
    pub(super) async fn check_segment<P: Platform>(
        &mut self,
        path: &Path,
        base: Option<Offset>,
        layout: Option<&Layout>,
    ) -> Contents {
        let first = base.unwrap_or_default();
        let mut contents = Contents { first, end: first, segments: 1, ..Contents::default() };
        if let Err(error) = self.walk::<P>(path, base, layout, &mut contents).await {
            self.problem(error);
        }
        (self.report)(Finding::Segment(name_of(path), contents));
        contents
    }

    async fn walk<P: Platform>(
        &mut self,
        path: &Path,
        base: Option<Offset>,
        layout: Option<&Layout>,
        contents: &mut Contents,
    ) -> io::Result<()> {
        let layout = layout.zip(base).filter(|(layout, base)| layout.holds_file(*base));
        let marked = layout
            .and_then(|(layout, base)| Some(layout.segment_at(base)).filter(|segment| segment.base == base));
        let synced = layout.map(|_| marked.map_or(Position(0), |segment| segment.size));
        let may_follow = |end, first| {
            marked.is_some_and(Segment::may_have_gaps)
                || layout.is_none_or(|(layout, _)| layout.may_follow(end, first))
        };
        let has_its_epoch = |header: &BatchHeader, before| match layout {
            Some((layout, _)) if header.first_offset() < layout.end => {
                Some(header.epoch()) == layout.epoch_at(header.first_offset())
            }
            _ => base.is_none() || Some(header.epoch()) >= before,
        };
        let mut indexes = if base.is_some() { Indexes::load::<P>(path).await? } else { Indexes::default() };
        if let Some(segment) = marked
            && let Err(error) = segment.aborted.entries::<P>(&path.with_extension(ABORTED_INDEX)).await
        {
            self.problem(error);
        }
        let stored = |it: &Segment| {
            [
                (OFFSET_INDEX, it.offsets.stored as usize * size_of::<OffsetEntry>()),
                (TIME_INDEX, it.times.stored as usize * size_of::<TimeEntry>()),
            ]
        };
        for (extension, bytes) in marked.into_iter().flat_map(stored) {
            let index = path.with_extension(extension);
            if P::length(&index).await.unwrap_or_default() < Position(0) + bytes {
                self.problem(Damage::whole(&index, "it is missing, or ends too soon"));
            }
        }
        let length = P::length(path).await?;

        let (mut at, mut bytes, mut epoch) = (Position(0), Bytes::new(), None);
        // Recovery reads on from the marked size, so a batch must end there, at the marked offset.
        let mut end_at_mark = (synced == Some(at)).then_some(contents.end);
        while at < length {
            let fault = match next_batch::<P>(path, at, length, &mut bytes).await? {
                Ok(batch) if batch.header.first_offset() < contents.end => "the batch's offset goes back",
                Ok(batch) if !may_follow(contents.end, batch.header.first_offset()) => {
                    "offsets are missing before the batch"
                }
                Ok(batch) if !has_its_epoch(batch.header, epoch) => "the batch has the wrong leader epoch",
                Ok(batch) => {
                    epoch = Some(batch.header.epoch());
                    indexes.pass(contents.first, at, batch.header);
                    if let Err(problem) = self.check_batch::<P>(at, batch, contents).await {
                        self.problem(Damage::new(path, at, problem));
                    }
                    let size = batch.bytes.len();
                    at = at + size;
                    bytes.advance(size);
                    if synced == Some(at) {
                        end_at_mark = Some(contents.end);
                    }
                    continue;
                }
                Err(fault) => fault,
            };
            let is_padding = bytes.len() == length - at && bytes.iter().all(|byte| *byte == PADDING);
            match synced {
                Some(synced) if at >= synced && !is_padding => {
                    let path = path.display();
                    (self.report)(Finding::Note(format!(
                        "{path} ends with an unfinished write at byte {at}, which a start cuts"
                    )));
                }
                _ if is_padding && synced.is_none_or(|synced| at >= synced) => {}
                _ => {
                    self.problem(Damage::new(path, at, fault));
                    return Ok(());
                }
            }
            break;
        }
        if let Some(synced) = synced.filter(|synced| at < *synced) {
            self.problem(Damage::short(path, at, synced));
            return Ok(());
        }
        if let Some((segment, end)) = marked.zip(layout.map(|(layout, base)| layout.end_of_segment(base)))
            && end_at_mark != Some(end)
        {
            self.problem(Damage::new(
                path,
                segment.size,
                format!("its batches should reach offset {end} there, as its checkpoint says"),
            ));
        }
        for (extension, unmatched) in
            [(OFFSET_INDEX, indexes.offsets.len()), (TIME_INDEX, indexes.times.len())]
        {
            if unmatched > 0 {
                self.problem(Damage::whole(
                    &path.with_extension(extension),
                    "an entry does not match the log",
                ));
            }
        }
        Ok(())
    }

    /// Counts and reports a batch and its records.
    async fn check_batch<P: Platform>(
        &mut self,
        at: Position,
        batch: Batch<'_>,
        contents: &mut Contents,
    ) -> Result<(), &'static str> {
        let header = batch.header;
        (contents.end, contents.batches) = (header.next_offset(), contents.batches + 1);
        contents.bytes += batch.bytes.len() as u64;
        (self.report)(Finding::Batch(at, batch));
        let expanded =
            self.inflater.expand::<P>(header, batch.body()).await.map_err(|malformed| malformed.0)?;
        let (mut count, mut next_delta) = (0, 0);
        for record in Records::new(&expanded.body) {
            let record = record.map_err(|malformed| malformed.0)?;
            if !(next_delta..=header.last_offset_delta.get()).contains(&record.offset_delta) {
                return Err("a record's offset is out of order");
            }
            (count, next_delta) = (count + 1, record.offset_delta.saturating_add(1));
            contents.records += 1;
            (self.report)(Finding::Record(header, &record));
        }
        if count == header.record_count.get() {
            Ok(())
        } else {
            Err("the batch does not hold as many records as it says")
        }
    }
}

/// The batch at `at`, or what is wrong there. `bytes` holds the file from `at` on, as far as it has been read.
async fn next_batch<'a, P: Platform>(
    path: &Path,
    at: Position,
    length: Position,
    bytes: &'a mut Bytes,
) -> io::Result<Result<Batch<'a>, &'static str>> {
    let left = length - at;
    if bytes.len() < HEADER_BYTES {
        *bytes = P::read(path, at, READ_BYTES.min(left)).await?.into();
    }
    // No log comes near these offsets, and sums of them could overflow.
    let is_sane = |header: &&BatchHeader| {
        header.is_plausible() && header.base_offset.get() < i64::MAX / 2 && header.last_offset_delta >= 0
    };
    let Some(size) =
        BatchHeader::at(bytes).filter(is_sane).map(BatchHeader::size).filter(|size| *size <= BATCH_MAX_BYTES)
    else {
        return Ok(Err("no batch starts there"));
    };
    if bytes.len() < size && size <= left {
        *bytes = P::read(path, at, READ_BYTES.clamp(size, left)).await?.into();
    }
    Ok(match Batch::at(bytes) {
        None => Err("the batch runs past the end of the file"),
        Some(batch) if !batch.checksum_holds() => Err("the batch does not match its checksum"),
        Some(batch) => Ok(batch),
    })
}
