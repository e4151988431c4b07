//! A segment's sparse indexes, in Kafka's formats.
//!
//! An index is a synced prefix in its file plus newer entries that travel in the checkpoint, so a busy
//! partition does not sync two more files every time. Its answers are hints: readers check them against
//! the log.

use std::io;
use std::path::Path;

use zerocopy::big_endian::{I64, U32};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::platform::Platform;
use crate::types::Position;

/// Log bytes between entries. A direct read of this size costs little more than one of a single block.
pub const INTERVAL_BYTES: usize = 32 << 10;

pub trait Entry: Copy + FromBytes + IntoBytes + Immutable + KnownLayout + Unaligned {}
impl Entry for OffsetEntry {}
impl Entry for TimeEntry {}

/// The batch at `position` ends with this offset.
#[derive(Clone, Copy, Debug, PartialEq, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct OffsetEntry {
    pub relative_offset: U32,
    pub position: U32,
}

/// The batch that ends with this offset holds `timestamp`, and no earlier batch holds one as late.
#[derive(Clone, Copy, Debug, PartialEq, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct TimeEntry {
    pub timestamp: I64,
    pub relative_offset: U32,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Index<E> {
    /// How many entries are synced in the file.
    pub stored: u32,
    pub pending: Vec<E>,
}

impl<E> Default for Index<E> {
    fn default() -> Self {
        Self { stored: 0, pending: Vec::new() }
    }
}

impl<E: Entry> Index<E> {
    /// Makes the file hold exactly this index, durably.
    pub async fn store<P: Platform>(&self, path: &Path) -> io::Result<()> {
        let at = Position(0) + self.stored as usize * size_of::<E>();
        P::write(path, at, self.pending.as_bytes().to_vec()).await?;
        P::sync(path).await
    }

    /// Notes that the first `count` pending entries are now in the file.
    pub fn mark_stored(&mut self, count: usize) {
        self.stored += count as u32;
        self.pending = self.pending.split_off(count);
    }

    /// Every entry. It fails if the file does not hold its share.
    pub async fn entries<P: Platform>(&self, path: &Path) -> io::Result<Vec<E>> {
        if self.stored == 0 {
            return Ok(self.pending.clone());
        }
        let file = P::read(path, Position(0), self.stored as usize * size_of::<E>()).await?;
        let stored = <[E]>::ref_from_bytes_with_elems(&file, self.stored as usize);
        Ok([stored.map_err(|_| io::ErrorKind::UnexpectedEof)?, &self.pending].concat())
    }

    /// The index of the first `count` entries.
    pub fn prefix(&self, count: usize) -> Self {
        let stored = count.min(self.stored as usize);
        Self { stored: stored as u32, pending: self.pending[..count - stored].to_vec() }
    }

    /// The last entry of those that are `early_enough`. A file that cannot be read gives no hint.
    pub async fn floor<P: Platform>(&self, path: &Path, early_enough: impl Fn(&E) -> bool) -> Option<E> {
        let search = |entries: &[E]| entries[..entries.partition_point(&early_enough)].last().copied();
        let recent = search(&self.pending);
        if recent.is_some() || self.stored == 0 {
            return recent;
        }
        let file = P::read(path, Position(0), self.stored as usize * size_of::<E>()).await.ok()?;
        search(<[E]>::ref_from_prefix(&file).ok()?.0)
    }
}
