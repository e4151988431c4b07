//! Decides when a log is compacted, how far, and which segments merge. It does no I/O.

use std::ops::Range;

use crate::config::TopicConfig;
use crate::storage::aborted::ABORTED_MAX;
use crate::storage::layout::{Layout, Segment};
use crate::types::{Offset, Position};

#[derive(Clone, Copy, PartialEq)]
pub enum Tombstones {
    Expire,
    /// Some replica may have the records that they delete, and not them.
    Stay,
}

impl Tombstones {
    pub(super) fn go(self, horizon_ms: Option<i64>, now_ms: i64) -> bool {
        self == Self::Expire && horizon_ms.is_some_and(|horizon| horizon <= now_ms)
    }
}

/// Neighbouring segments that are rewritten as one.
#[derive(Debug, PartialEq)]
pub struct Group {
    pub offsets: Range<Offset>,
    pub bytes: u64,
    aborted: usize,
    /// The new segment's.
    pub generation: u32,
    pub appended_ms: i64,
}

fn is_overdue(segment: &Segment, config: &TopicConfig, now_ms: i64) -> bool {
    segment.size > Position(0) && now_ms.saturating_sub(segment.first_ms) > config.compaction_lag_max_ms
}

/// The active segment is never compacted, so the maximum lag has to end it.
pub fn must_roll(layout: &Layout, config: &TopicConfig, now_ms: i64) -> bool {
    is_overdue(layout.active(), config, now_ms)
}

/// The readable segments that have a successor, each with its end.
fn sealed(layout: &Layout) -> impl Iterator<Item = (&Segment, Offset)> {
    layout.live().windows(2).map(|pair| (&pair[0], pair[1].base))
}

/// The offset to compact up to, if it is time. It is a segment's end, and not above `limit`.
pub fn due(
    layout: &Layout,
    config: &TopicConfig,
    limit: Offset,
    now_ms: i64,
    tombstones: Tombstones,
) -> Option<Offset> {
    let (mut end, mut all_bytes, mut new_bytes, mut urgent) = (None, 0, 0, false);
    for (segment, segment_end) in sealed(layout).take_while(|(_, end)| *end <= limit) {
        if segment_end > layout.clean_end {
            let age_ms = now_ms.saturating_sub(segment.latest_ms());
            if config.compaction_lag_min_ms > 0 && age_ms < config.compaction_lag_min_ms {
                break;
            }
            new_bytes += segment.size.0;
            urgent |= is_overdue(segment, config, now_ms);
        }
        urgent |= tombstones.go(segment.delete_horizon_ms, now_ms);
        (end, all_bytes) = (Some(segment_end), all_bytes + segment.size.0);
    }
    end.filter(|_| urgent || (new_bytes > 0 && new_bytes as f64 >= config.dirty_ratio_min * all_bytes as f64))
}

/// The segments that hold offsets below `reach`, merged as far as they fit in one.
pub fn groups(layout: &Layout, reach: Offset, segment_bytes: u64) -> Vec<Group> {
    let mut groups: Vec<Group> = Vec::new();
    for (segment, end) in sealed(layout).take_while(|(segment, _)| segment.base < reach) {
        let (bytes, aborted, appended_ms) = (segment.size.0, segment.aborted.count(), segment.appended_ms);
        match groups.last_mut() {
            Some(group)
                if group.bytes + bytes <= segment_bytes
                    && group.aborted + aborted <= ABORTED_MAX
                    && end - group.offsets.start <= i32::MAX.into() =>
            {
                (group.offsets.end, group.bytes, group.appended_ms) = (end, group.bytes + bytes, appended_ms);
                group.aborted += aborted;
            }
            _ => {
                let generation = segment.generation.checked_add(1).unwrap_or(1);
                groups.push(Group { offsets: segment.base..end, bytes, aborted, generation, appended_ms });
            }
        }
    }
    groups
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Segments of ten offsets and 100 bytes, written at 1000, 2000, 3000 and 4000 ms. The last is active.
    fn layout(clean_end: i64) -> Layout {
        let segment = |n: i64| Segment {
            size: Position(100),
            first_ms: 1000 * (n + 1),
            max_timestamp: 1000 * (n + 1),
            ..Segment::new(Offset(10 * n))
        };
        let segments = (0..4).map(segment).collect();
        Layout { end: Offset(40), clean_end: Offset(clean_end), segments, ..Layout::new(Offset(0)) }
    }

    fn due_at(layout: &Layout, now_ms: i64, edit: fn(&mut TopicConfig)) -> Option<i64> {
        let mut config = TopicConfig::default();
        edit(&mut config);
        due(layout, &config, Offset(40), now_ms, Tombstones::Expire).map(|end| end.0)
    }

    #[test]
    fn a_log_is_due_when_enough_of_its_sealed_part_is_new() {
        assert_eq!(
            [0, 10, 20, 30].map(|clean| due_at(&layout(clean), 5000, |_| {})),
            [Some(30), Some(30), None, None]
        );
        assert_eq!(due_at(&layout(30), 5000, |config| config.dirty_ratio_min = 0.0), None);
        assert_eq!(
            due(&layout(0), &TopicConfig::default(), Offset(29), 5000, Tombstones::Expire),
            Some(Offset(20))
        );
    }

    #[test]
    fn the_lags_hold_back_young_records_and_hurry_old_ones() {
        assert_eq!(due_at(&layout(0), 5000, |config| config.compaction_lag_min_ms = 2500), Some(20));
        assert_eq!(due_at(&layout(0), 5000, |config| config.compaction_lag_min_ms = 9000), None);
        assert_eq!(due_at(&layout(20), 5000, |config| config.compaction_lag_max_ms = 1999), Some(30));
        assert_eq!(due_at(&layout(20), 5000, |config| config.compaction_lag_max_ms = 2000), None);
    }

    #[test]
    fn a_clean_log_is_due_when_its_tombstones_are() {
        let mut layout = layout(30);
        layout.segments[1].delete_horizon_ms = Some(7000);
        assert_eq!([6999, 7000].map(|now_ms| due_at(&layout, now_ms, |_| {})), [None, Some(30)]);
    }

    #[test]
    fn segments_merge_within_the_segment_size() {
        let bounds = |reach, bytes| -> Vec<_> {
            groups(&layout(0), Offset(reach), bytes)
                .iter()
                .map(|group| (group.offsets.start.0, group.offsets.end.0))
                .collect()
        };
        assert_eq!(bounds(30, 250), [(0, 20), (20, 30)]);
        assert_eq!(bounds(11, 50), [(0, 10), (10, 20)]);
    }
}
