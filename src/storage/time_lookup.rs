//! Finds records by timestamp.

use std::rc::Rc;

use super::folder::TIME_INDEX;
use super::{Log, ReadError, ReadLimits};
use crate::platform::Platform;
use crate::record::{Batch, Inflater, Records, batches};
use crate::types::Offset;

const SCAN_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Found {
    pub offset: Offset,
    pub timestamp: i64,
}

impl<P: Platform> Log<P> {
    /// The latest timestamp of any retained segment, if a record has one.
    pub fn max_timestamp(&self) -> Option<i64> {
        let layout = self.layout();
        let live = layout.live().iter();
        live.map(|segment| segment.max_timestamp).max().filter(|latest| *latest >= 0)
    }

    /// The first record below `below` whose timestamp is `target` or later.
    pub async fn find_by_time(
        self: &Rc<Self>,
        target: i64,
        below: Offset,
        inflater: &Inflater,
    ) -> Result<Option<Found>, ReadError> {
        let mut from = self.start();
        while let Some((start, end)) =
            self.next_stretch(from, target).await.filter(|(start, _)| *start < below)
        {
            from = start;
            while from < end.min(below) {
                let limits = ReadLimits { below, max_bytes: SCAN_BYTES, at_least_one: true };
                let read = match self.read(from, limits).await {
                    Err(ReadError::Gone) if !self.is_retired() => break,
                    // A gap reaches to `below`, or the log has been cut.
                    Ok(read) if read.slices.is_empty() && !read.more => return Ok(None),
                    read => read?.joined(),
                };
                for batch in batches(&read) {
                    if let Some(found) = first_in::<P>(batch, from, target, inflater).await? {
                        return Ok(Some(found));
                    }
                    from = batch.header.next_offset();
                }
                P::share_core().await;
            }
            from = from.max(self.start());
        }
        Ok(None)
    }

    /// The next offsets from `from` on that may hold `target`: the end of the first segment late enough.
    async fn next_stretch(self: &Rc<Self>, from: Offset, target: i64) -> Option<(Offset, Offset)> {
        let (base, end, index) = {
            let layout = self.layout();
            let mut later = layout.segments[layout.index_of(from)..].iter();
            let segment = later.find(|segment| segment.max_timestamp >= target && from < layout.end)?;
            (segment.base, layout.end_of_segment(segment.base), segment.times.clone())
        };
        let mut start = from.max(base);
        let path = self.folder.file(base, TIME_INDEX);
        if let Some(entry) = index.floor::<P>(&path, |entry| entry.timestamp.get() < target).await {
            let hint = base + i64::from(entry.relative_offset.get());
            if start < hint && hint < end && self.max_timestamp_at(hint).await == Some(entry.timestamp.get())
            {
                start = hint;
            }
        }
        Some((start, end))
    }

    async fn max_timestamp_at(self: &Rc<Self>, offset: Offset) -> Option<i64> {
        let limits = ReadLimits { below: self.durable(), max_bytes: 0, at_least_one: true };
        let fetched = self.read(offset, limits).await.ok()?;
        Some(Batch::at(&fetched.joined())?.header.max_timestamp.get())
    }
}

async fn first_in<P: Platform>(
    batch: Batch<'_>,
    from: Offset,
    target: i64,
    inflater: &Inflater,
) -> Result<Option<Found>, ReadError> {
    let header = batch.header;
    if header.max_timestamp.get() < target {
        return Ok(None);
    }
    let expanded = inflater.expand::<P>(header, batch.body()).await.map_err(|_| ReadError::Unreadable)?;
    let records = Records::new(&expanded.body).map_while(Result::ok);
    let mut records =
        records.map(|record| Found { offset: record.offset(header), timestamp: record.timestamp(header) });
    Ok(records.find(|found| found.offset >= from && found.timestamp >= target))
}
