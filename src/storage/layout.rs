//! Where a log's batches belong: its segments, their indexes and its leader epochs. It does no I/O.
//!
//! The layout covers everything appended, whether or not it has reached a file.

use super::aborted::{ABORTED_MAX, AbortedIndex};
use super::index::{INTERVAL_BYTES, Index, OffsetEntry, TimeEntry};
use super::transactions::Transactions;
use crate::config::TopicConfig;
use crate::record::{BatchHeader, Marker, NO_TIMESTAMP};
use crate::types::{LeaderEpoch, Offset, Position};

#[derive(Clone, Debug, PartialEq)]
pub struct Segment {
    pub base: Offset,
    pub size: Position,
    /// The first batch's time, from which the segment's age is counted.
    pub first_ms: i64,
    /// Our own clock at the last append, which stands in for records without timestamps.
    pub appended_ms: i64,
    pub max_timestamp: i64,
    /// The last offset of the first batch that holds `max_timestamp`.
    pub offset_of_max: Offset,
    /// The position and the timestamp of the newest index entries.
    pub indexed: Position,
    pub indexed_timestamp: i64,
    pub offsets: Index<OffsetEntry>,
    pub times: Index<TimeEntry>,
    pub aborted: AbortedIndex,
    /// How often compaction has rewritten it.
    pub generation: u32,
    /// It took a batch that skipped offsets.
    pub skips: bool,
    /// The earliest time from which compaction may remove any of its tombstones.
    pub delete_horizon_ms: Option<i64>,
}

impl Segment {
    pub fn new(base: Offset) -> Self {
        Self {
            base,
            size: Position(0),
            first_ms: NO_TIMESTAMP,
            appended_ms: NO_TIMESTAMP,
            max_timestamp: NO_TIMESTAMP,
            offset_of_max: base,
            indexed: Position(0),
            indexed_timestamp: NO_TIMESTAMP,
            offsets: Index::default(),
            times: Index::default(),
            aborted: AbortedIndex::default(),
            generation: 0,
            skips: false,
            delete_horizon_ms: None,
        }
    }

    /// Accounts for a batch at the segment's end.
    pub fn push(&mut self, header: &BatchHeader, now_ms: i64) {
        if self.size == Position(0) {
            self.first_ms = time_of(header, now_ms);
        }
        self.appended_ms = now_ms;
        self.delete_horizon_ms = self.delete_horizon_ms.into_iter().chain(header.delete_horizon_ms()).min();
        if header.max_timestamp.get() > self.max_timestamp {
            (self.max_timestamp, self.offset_of_max) = (header.max_timestamp.get(), header.last_offset());
        }
        if self.size - self.indexed >= INTERVAL_BYTES {
            let relative_offset = ((header.last_offset() - self.base) as u32).into();
            self.offsets.pending.push(OffsetEntry { relative_offset, position: (self.size.0 as u32).into() });
            self.indexed = self.size;
            self.index_time();
        }
        self.size = self.size + header.size();
    }

    /// Ends the time index with the segment's latest timestamp, as Kafka's tools expect of a closed one.
    pub fn index_time(&mut self) {
        if self.max_timestamp > self.indexed_timestamp {
            let relative_offset = ((self.offset_of_max - self.base) as u32).into();
            self.times.pending.push(TimeEntry { timestamp: self.max_timestamp.into(), relative_offset });
            self.indexed_timestamp = self.max_timestamp;
        }
    }

    pub fn may_have_gaps(&self) -> bool {
        self.generation > 0 || self.skips
    }

    pub fn pending_entries(&self) -> usize {
        self.offsets.pending.len() + self.times.pending.len() + self.aborted.index.pending.len()
    }

    /// Notes that the files hold the entries that are pending in `copy`, which is this segment as it once was.
    pub fn mark_stored(&mut self, copy: &Self) {
        self.offsets.mark_stored(copy.offsets.pending.len());
        self.times.mark_stored(copy.times.pending.len());
        self.aborted.index.mark_stored(copy.aborted.index.pending.len());
    }

    /// The time by which retention judges the segment.
    pub fn latest_ms(&self) -> i64 {
        if self.max_timestamp >= 0 { self.max_timestamp } else { self.appended_ms }
    }
}

fn time_of(header: &BatchHeader, now_ms: i64) -> i64 {
    Some(header.max_timestamp.get()).filter(|time| *time >= 0).unwrap_or(now_ms)
}

#[derive(Clone, Debug, PartialEq)]
pub struct Layout {
    /// The first offset that may be read. Segments wholly below it go at the next checkpoint.
    pub start: Offset,
    /// The offset that the next record gets.
    pub end: Offset,
    /// Compaction has left no key twice below this.
    pub clean_end: Offset,
    /// The partition's high watermark, as far as it is known. It is never above `end`.
    pub committed: Offset,
    /// A new batch may skip offsets below this.
    pub gaps_below: Offset,
    /// Ascending and never empty. The last is the active one. A gap belongs to the segment of the batch after it.
    pub segments: Vec<Segment>,
    /// Each leader epoch with its first offset, ascending in both. A gap belongs to the epoch after it, since
    /// a follower that is told too early an end only copies again, and one told too late an end diverges.
    pub epochs: Vec<(LeaderEpoch, Offset)>,
    pub transactions: Transactions,
}

impl Layout {
    pub fn new(start: Offset) -> Self {
        Self {
            start,
            end: start,
            clean_end: start,
            committed: start,
            gaps_below: start,
            segments: vec![Segment::new(start)],
            epochs: Vec::new(),
            transactions: Transactions::default(),
        }
    }

    pub fn active(&self) -> &Segment {
        self.segments.last().expect("a log has a segment")
    }

    pub fn active_mut(&mut self) -> &mut Segment {
        self.segments.last_mut().expect("a log has a segment")
    }

    pub fn has_transactions(&self) -> bool {
        self.transactions != Transactions::default() || self.segments.iter().any(|it| it.aborted.count() > 0)
    }

    /// Where the next compaction starts to note keys.
    pub fn first_unclean(&self) -> Offset {
        self.clean_end.max(self.start)
    }

    /// The segments that hold readable offsets, the active one last.
    pub fn live(&self) -> &[Segment] {
        &self.segments[self.index_of(self.start)..]
    }

    /// Which segment holds `offset`, or would.
    pub fn index_of(&self, offset: Offset) -> usize {
        self.segments.partition_point(|segment| segment.base <= offset).saturating_sub(1)
    }

    pub fn segment_at(&self, offset: Offset) -> &Segment {
        &self.segments[self.index_of(offset)]
    }

    /// Whether a file with this base may be part of the log, and is not left over from retention or a merge.
    pub fn holds_file(&self, base: Offset) -> bool {
        let holder = self.segment_at(base);
        base == holder.base || (base > holder.base && (holder.generation == 0 || base >= self.end))
    }

    /// The offset after the last one of the segment that holds `offset`.
    pub fn end_of_segment(&self, offset: Offset) -> Offset {
        self.segments.get(self.index_of(offset) + 1).map_or(self.end, |next| next.base)
    }

    pub fn must_roll_for(&self, header: &BatchHeader, config: &TopicConfig, now_ms: i64) -> bool {
        let active = self.active();
        active.size > Position(0)
            && ((active.size + header.size()).0 > config.segment_bytes
                || time_of(header, now_ms).saturating_sub(active.first_ms) > config.segment_ms
                || active.aborted.count() >= ABORTED_MAX
                || header.last_offset() - active.base > i64::from(i32::MAX))
    }

    pub fn roll(&mut self) {
        self.active_mut().index_time();
        self.segments.push(Segment::new(self.end));
    }

    /// Whether a batch may start at `first` when the one before it ends at `end`.
    pub fn may_follow(&self, end: Offset, first: Offset) -> bool {
        first == end || (end < first && first <= self.gaps_below)
    }

    pub fn push(&mut self, header: &BatchHeader, marker: Option<Marker>, now_ms: i64) {
        assert!(header.first_offset() >= self.end);
        self.begin_epoch(header.epoch());
        self.active_mut().skips |= header.first_offset() > self.end;
        self.active_mut().push(header, now_ms);
        if let Some(entry) = self.transactions.observe(header, marker, now_ms) {
            self.active_mut().aborted.push(entry);
        }
        self.end = header.next_offset();
    }

    /// Ends the log at `end`, with `last` in the place of the segment that it is the beginning of.
    pub fn cut(&mut self, last: Segment, end: Offset) {
        self.segments.truncate(self.index_of(last.base));
        self.segments.push(last);
        self.end = end;
        self.transactions.cut(end);
        for offset in [&mut self.clean_end, &mut self.committed, &mut self.gaps_below] {
            *offset = end.min(*offset);
        }
        self.forget_epochs_without_batches();
    }

    /// Records that `epoch` starts at the log's end, unless it has started already.
    pub fn begin_epoch(&mut self, epoch: LeaderEpoch) {
        self.forget_epochs_without_batches();
        if self.epochs.last().is_none_or(|(latest, _)| *latest != epoch) {
            self.epochs.push((epoch, self.end));
        }
    }

    pub fn forget_epochs_without_batches(&mut self) {
        while self.epochs.pop_if(|(_, start)| *start >= self.end).is_some() {}
    }

    /// The epoch of the last batch.
    pub fn last_epoch(&self) -> Option<LeaderEpoch> {
        self.epoch_at(Offset(self.end.0 - 1))
    }

    /// The epoch that appended `offset`, or that will.
    pub fn epoch_at(&self, offset: Offset) -> Option<LeaderEpoch> {
        let begun = self.epochs.partition_point(|(_, start)| *start <= offset);
        self.epochs[..begun].last().map(|(epoch, _)| *epoch)
    }

    /// The latest epoch not above `epoch`, and where it ended. `None` for an epoch yet to come.
    pub fn end_of_epoch(&self, epoch: LeaderEpoch) -> Option<(LeaderEpoch, Offset)> {
        let (through, later) =
            self.epochs.split_at(self.epochs.partition_point(|(known, _)| *known <= epoch));
        let found = through.last().map_or(epoch, |(known, _)| *known);
        match later.first() {
            Some((_, next_start)) => Some((found, self.start.max(*next_start))),
            None => (found == epoch).then_some((epoch, self.end)),
        }
    }

    /// Forgets the segments and epochs that lie wholly below `offset`. Returns the segments' bases.
    pub fn forget_below(&mut self, offset: Offset) -> Vec<Offset> {
        let dead = self.index_of(offset);
        let bases = self.segments.drain(..dead).map(|segment| segment.base).collect();
        let first = self.segments[0].base;
        self.epochs.drain(..self.epochs.partition_point(|(_, start)| *start <= first).saturating_sub(1));
        bases
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_epoch_ends_where_the_next_one_that_we_know_begins() {
        let mut layout = Layout::new(Offset(0));
        for (epoch, end) in [(1, 10), (2, 10), (4, 25), (7, 30)] {
            layout.begin_epoch(LeaderEpoch(epoch));
            layout.end = Offset(end);
        }
        let end_of = |epoch| layout.end_of_epoch(LeaderEpoch(epoch)).map(|(epoch, end)| (epoch.0, end.0));
        let expected = [Some((0, 0)), Some((1, 10)), Some((1, 10)), Some((4, 25)), Some((7, 30)), None];
        assert_eq!([0, 1, 2, 5, 7, 8].map(end_of), expected);
        assert_eq!([9, 10, 30].map(|offset| layout.epoch_at(Offset(offset)).unwrap().0), [1, 4, 7]);
    }
}
