//! One decision's circumstances, and the records that it leaves.

use std::time::Instant;

use super::records::Entry;
use crate::config::GroupConfig;

/// An amount of group state.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Usage {
    pub groups: usize,
    pub bytes: usize,
}

pub struct Step<'a> {
    pub(super) config: &'a GroupConfig,
    pub(super) now: Instant,
    pub(super) wall_ms: i64,
    /// How much the state may grow.
    pub(super) room: Usage,
    /// Something was refused for want of room.
    pub(super) crowded: bool,
    pub(super) records: Vec<Entry>,
}

impl<'a> Step<'a> {
    pub(super) fn new(config: &'a GroupConfig, now: Instant, wall_ms: i64, room: Usage) -> Self {
        Self { config, now, wall_ms, room, crowded: false, records: Vec::new() }
    }

    pub(super) fn has_room(&mut self, growth: Usage) -> bool {
        let fits = growth.groups <= self.room.groups && growth.bytes <= self.room.bytes;
        self.crowded |= !fits;
        fits
    }

    /// Whether something of `old_bytes` may be replaced with something of `new_bytes`.
    pub(super) fn may_replace(&mut self, old_bytes: usize, new_bytes: usize) -> bool {
        self.has_room(Usage { groups: 0, bytes: new_bytes.saturating_sub(old_bytes) })
    }
}

/// A client's text for a log line: quoted, escaped and short.
pub fn quoted(text: &str) -> String {
    format!("{:?}", &text[..text.floor_char_boundary(255)])
}
