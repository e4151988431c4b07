//! One decision's circumstances, and the records that it leaves.

use std::time::Instant;

use super::{Groups, Machine};
use crate::partition::Stamp;
use crate::types::Author;

/// An amount of state: how many groups or transactional ids, and their size.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Usage {
    pub count: usize,
    pub bytes: usize,
}

pub struct Step<'a, M: Machine = Groups> {
    pub(super) config: &'a M::Config,
    pub(super) now: Instant,
    pub(super) wall_ms: i64,
    /// How much the state may grow.
    pub(super) room: Usage,
    /// Something was refused for want of room.
    pub(super) crowded: bool,
    pub(super) records: Vec<M::Entry>,
    /// The transaction that the records belong to, and the word of its coordinator if that was needed.
    pub within: Option<(Author, Option<Stamp>)>,
}

impl<'a, M: Machine> Step<'a, M> {
    pub(super) fn new(config: &'a M::Config, now: Instant, wall_ms: i64, room: Usage) -> Self {
        Self { config, now, wall_ms, room, crowded: false, records: Vec::new(), within: None }
    }

    pub(super) fn has_room(&mut self, growth: Usage) -> bool {
        let fits = growth.count <= self.room.count && growth.bytes <= self.room.bytes;
        self.crowded |= !fits;
        fits
    }

    /// Whether something of `old_bytes` may be replaced with something of `new_bytes`.
    pub(super) fn may_replace(&mut self, old_bytes: usize, new_bytes: usize) -> bool {
        self.has_room(Usage { count: 0, bytes: new_bytes.saturating_sub(old_bytes) })
    }
}

/// A client's text for a log line: quoted, escaped and short.
pub fn quoted(text: &str) -> String {
    format!("{:?}", &text[..text.floor_char_boundary(255)])
}
