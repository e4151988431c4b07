//! Cuts one log short, or empties it: first in memory, and in its files once a checkpoint says so.
//!
//! `revision` takes the steps in order, and recovery repeats the last.

use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use zerocopy::big_endian::U32;

use super::checkpoint::Mark;
use super::folder::{self, ABORTED_INDEX, Folder, LOG, OFFSET_INDEX, TIME_INDEX};
use super::index::{INTERVAL_BYTES, OffsetEntry};
use super::layout::{Layout, Segment};
use super::removal::DAMAGED_PREFIX;
use super::walk::Walk;
use super::writer::Entries;
use super::{Damage, Log, StorageError, Transactions};
use crate::platform::{DirectFile, Platform, Writes};
use crate::record::{BatchHeader, NO_TIMESTAMP};
use crate::types::{Offset, Position, TopicId};

const WINDOW_BYTES: usize = 2 * INTERVAL_BYTES;
const SCAN_BYTES: usize = 2 << 20;

impl<P: Platform> Log<P> {
    /// Forgets every batch that is not wholly below `end`. All that stays is then synced in its segment.
    /// `None` if the log is damaged, and then nothing is cut.
    pub(super) async fn cut_at(self: &Rc<Self>, end: Offset) -> io::Result<Option<Mark>> {
        let _reads = self.exclude_reads().await;
        self.with_writer(async |writer| {
            if self.is_damaged() {
                return Ok(None);
            }
            if end < self.start() {
                return Ok(Some(self.start_over(end)));
            }
            let mut whole = self.layout().clone();
            writer.catch_up(&mut whole, Entries::IfMany).await?;
            let shortened = async {
                let (last, end) = shorten::<P>(&self.folder, whole.segment_at(end), end).await?;
                let is_forgotten = end < whole.transactions.forgotten_below;
                let found = if is_forgotten {
                    Some(find_open::<P>(&self.folder, &whole, &last, end).await?)
                } else {
                    None
                };
                Ok((last, end, found))
            };
            let (last, end, found) = match shortened.await {
                Ok(shortened) => shortened,
                Err(StorageError::Damaged(damage)) => {
                    self.fence(damage);
                    return Ok(None);
                }
                Err(error) => return Err(io::Error::other(error)),
            };
            // The start may lie inside the first batch that goes, or retention may have moved it meanwhile.
            if end < self.start() {
                return Ok(Some(self.start_over(end)));
            }
            let mut layout = self.layout().clone();
            layout.transactions = found.unwrap_or(layout.transactions);
            layout.cut(last, end);
            self.replace_layout(layout);
            self.derived.borrow_mut().truncate(end);
            Ok(Some(self.mark()))
        })
        .await
    }

    /// Forgets every batch. A damaged log's folder is renamed, and its new path returned.
    pub(super) async fn empty_at(self: &Rc<Self>, start: Offset) -> io::Result<(Mark, Option<PathBuf>)> {
        let _reads = self.exclude_reads().await;
        self.with_writer(async |_| {
            let mut aside = None;
            // Before the checkpoint, after which recovery would empty the folder. Until then it stays damaged.
            if self.is_damaged() {
                aside = self.folder.rename::<P>(DAMAGED_PREFIX).await?;
                P::sync(&self.shared.data_dir).await?;
            }
            Ok((self.start_over(start), aside))
        })
        .await
    }

    fn start_over(&self, start: Offset) -> Mark {
        self.replace_layout(Layout::new(start));
        self.derived.borrow_mut().clear();
        self.mark()
    }
}

/// The segment with only its batches that lie wholly below `end`, and the offset after them.
async fn shorten<P: Platform>(
    folder: &Folder,
    whole: &Segment,
    end: Offset,
) -> Result<(Segment, Offset), StorageError> {
    let path = folder.file(whole.base, LOG);
    let length = P::length(&path).await?;
    if length < whole.size {
        return Err(Damage::short(&path, length, whole.size).into());
    }
    let empty = Segment { generation: whole.generation, skips: whole.skips, ..Segment::new(whole.base) };
    let (mut kept, mut next) = indexed_part::<P>(folder, whole, end).await.unwrap_or((empty, whole.base));
    let mut walk = Walk::<P>::new(&path, kept.size..whole.size, WINDOW_BYTES);
    while next < end {
        let follows = |header: &BatchHeader| {
            header.first_offset() == next || (header.first_offset() > next && whole.may_have_gaps())
        };
        let (header, _) = walk.expect(follows).await?;
        if header.next_offset() > end {
            break;
        }
        kept.push(&header, whole.appended_ms);
        next = header.next_offset();
    }
    kept.aborted = whole.aborted.below::<P>(&folder.file(whole.base, ABORTED_INDEX), next).await?;
    Ok((kept, next))
}

/// Reads the whole log up to `end`, where `last` ends, for the transactions that are open there. Only a cut of
/// committed markers needs this, and so only an unclean election.
async fn find_open<P: Platform>(
    folder: &Folder,
    whole: &Layout,
    last: &Segment,
    end: Offset,
) -> Result<Transactions, StorageError> {
    let mut found = Transactions::default();
    for segment in whole.live().iter().take_while(|segment| segment.base < last.base).chain([last]) {
        let path = folder.file(segment.base, LOG);
        let mut walk = Walk::<P>::new(&path, Position(0)..segment.size, SCAN_BYTES);
        while walk.position() < segment.size {
            let (header, marker) = walk.expect(|_| true).await?;
            found.observe(&header, marker, segment.appended_ms);
            found.settle(end);
            P::share_core().await;
        }
    }
    Ok(found)
}

/// The segment as it was after its last indexed batch below `end`, which saves reading it from its start.
/// `None` if there is no such batch, or if an index does not match the log.
async fn indexed_part<P: Platform>(
    folder: &Folder,
    whole: &Segment,
    end: Offset,
) -> Option<(Segment, Offset)> {
    let absolute = |relative: U32| whole.base + i64::from(relative.get());
    let mut offsets = whole.offsets.entries::<P>(&folder.file(whole.base, OFFSET_INDEX)).await.ok()?;
    offsets.truncate(offsets.partition_point(|entry| absolute(entry.relative_offset) < end));
    let last = Some(absolute(offsets.last()?.relative_offset)).filter(|last| *last < end)?;
    let mut times = whole.times.entries::<P>(&folder.file(whole.base, TIME_INDEX)).await.ok()?;
    times.truncate(times.partition_point(|entry| absolute(entry.relative_offset) <= last));
    let (max_timestamp, offset_of_max) = times
        .last()
        .map_or((NO_TIMESTAMP, whole.base), |entry| (entry.timestamp.get(), absolute(entry.relative_offset)));

    let path = folder.file(whole.base, LOG);
    let (indexed, header) = batch_ending_with::<P>(&path, whole, &offsets, last).await?;
    let latest = match times.is_empty() || offset_of_max == last {
        true => header,
        false => batch_ending_with::<P>(&path, whole, &offsets, offset_of_max).await?.1,
    };
    let kept = Segment {
        size: indexed + header.size(),
        max_timestamp,
        offset_of_max,
        indexed,
        indexed_timestamp: max_timestamp,
        offsets: whole.offsets.prefix(offsets.len()),
        times: whole.times.prefix(times.len()),
        aborted: Default::default(),
        ..*whole
    };
    let matches = latest.max_timestamp == max_timestamp && header.max_timestamp <= max_timestamp;
    matches.then_some((kept, header.next_offset()))
}

async fn batch_ending_with<P: Platform>(
    path: &Path,
    segment: &Segment,
    index: &[OffsetEntry],
    last: Offset,
) -> Option<(Position, BatchHeader)> {
    let entry = index.iter().rfind(|entry| i64::from(entry.relative_offset.get()) <= last - segment.base);
    let from = Position(entry.map_or(0, |entry| entry.position.get().into()));
    let mut walk = Walk::<P>::new(path, from..segment.size, WINDOW_BYTES);
    loop {
        let at = walk.position();
        let (header, _) = walk.next(|header| header.last_offset() <= last).await.ok()??;
        if header.last_offset() == last {
            return Some((at, header));
        }
    }
}

/// Makes the folder hold nothing past `layout`, durably. A file that is missing or short is left for recovery
/// to report, unless the layout has no batch in it.
pub async fn cut_files<P: Platform>(folder: &Folder, topic: TopicId, layout: &Layout) -> io::Result<()> {
    let last = layout.active();
    if last.size == Position(0) && layout.segments.len() == 1 {
        P::create_dir(&folder.0).await?;
        folder.write_identity::<P>(topic).await?;
        folder.create_segment::<P>(last.base).await?;
        folder.settle::<P>().await?;
    }
    let Some(names) = folder.list::<P>().await? else { return Ok(()) };
    folder.remove_unlisted::<P>(layout, &names).await?;
    if folder::segment_bases(&names).any(|base| base == last.base) {
        let path = folder.file(last.base, LOG);
        let file = P::open(&path, Writes::Plain).await?;
        file.truncate(last.size.min(P::length(&path).await?)).await?;
        file.sync().await?;
        last.offsets.store::<P>(&folder.file(last.base, OFFSET_INDEX)).await?;
        last.times.store::<P>(&folder.file(last.base, TIME_INDEX)).await?;
        let path = folder.file(last.base, ABORTED_INDEX);
        match last.aborted.count() {
            0 => P::remove(&path).await?,
            _ => last.aborted.index.store::<P>(&path).await?,
        }
    }
    folder.write_epochs::<P>(&layout.epochs).await?;
    P::sync(&folder.0).await
}
