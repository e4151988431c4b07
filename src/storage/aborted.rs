//! A segment's `.txnindex`: the transactions that its markers abort, in Kafka's format.
//!
//! Unlike the other indexes it is no hint, since a missing entry would let aborted records through. So the mark
//! holds its checksum, and a file that does not match is damage.

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::Path;

use zerocopy::big_endian::{I16, I64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::folder::ABORTED_INDEX;
use super::index::{Entry, Index};
use super::{Damage, Log, ReadError, StorageError};
use crate::platform::Platform;
use crate::types::Offset;

/// A segment ends at this many, which bounds what a fetch reads to about 1 MiB a segment.
pub const ABORTED_MAX: usize = 32 << 10;

#[derive(Clone, Copy, Debug, PartialEq, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct AbortedEntry {
    version: I16,
    producer: I64,
    first: I64,
    marker: I64,
    /// The last stable offset after the marker. Only Kafka's tools read it.
    stable: I64,
}

impl Entry for AbortedEntry {}

impl AbortedEntry {
    pub(super) fn new(producer: i64, first: Offset, marker: Offset, stable: Offset) -> Self {
        let [producer, first, marker, stable] = [producer, first.0, marker.0, stable.0].map(I64::new);
        Self { version: I16::ZERO, producer, first, marker, stable }
    }

    pub fn producer(&self) -> i64 {
        self.producer.get()
    }

    /// From its first batch to just after its marker.
    pub fn span(&self) -> Range<Offset> {
        Offset(self.first.get())..Offset(self.marker.get()) + 1
    }
}

fn overlap(one: &Range<Offset>, other: &Range<Offset>) -> bool {
    one.start < other.end && other.start < one.end
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct AbortedIndex {
    pub index: Index<AbortedEntry>,
    /// Of all its entries, stored or not.
    pub checksum: u32,
    /// Covers the spans of them all.
    pub span: Range<Offset>,
}

impl AbortedIndex {
    pub fn count(&self) -> usize {
        self.index.stored as usize + self.index.pending.len()
    }

    pub fn push(&mut self, entry: AbortedEntry) {
        let Range { start, end } = entry.span();
        self.span = if self.count() == 0 { start } else { start.min(self.span.start) }..end;
        self.checksum = crc32c::crc32c_append(self.checksum, entry.as_bytes());
        self.index.pending.push(entry);
    }

    pub async fn entries<P: Platform>(&self, path: &Path) -> Result<Vec<AbortedEntry>, StorageError> {
        match self.index.entries::<P>(path).await {
            Ok(entries) if crc32c::crc32c(entries.as_bytes()) == self.checksum => Ok(entries),
            Ok(_) => Err(Damage::whole(path, "it does not match its checksum").into()),
            Err(error) => Err(match error.kind() {
                ErrorKind::NotFound => Damage::whole(path, "the file is missing").into(),
                ErrorKind::UnexpectedEof => Damage::whole(path, "it ends too soon").into(),
                _ => error.into(),
            }),
        }
    }

    /// The index of the markers below `end`.
    pub async fn below<P: Platform>(&self, path: &Path, end: Offset) -> Result<Self, StorageError> {
        let mut kept = Self::default();
        let entries = self.entries::<P>(path).await?;
        entries.into_iter().take_while(|entry| entry.span().end <= end).for_each(|entry| kept.push(entry));
        Ok(Self { index: self.index.prefix(kept.count()), ..kept })
    }

    /// Adds the pending entries to the file, durably. A segment without any has no such file.
    pub async fn store<P: Platform>(&self, path: &Path) -> io::Result<()> {
        if self.index.pending.is_empty() {
            return Ok(());
        }
        self.index.store::<P>(path).await?;
        match path.parent() {
            Some(folder) if self.index.stored == 0 => P::sync(folder).await,
            _ => Ok(()),
        }
    }
}

impl<P: Platform> Log<P> {
    /// The aborted transactions with a batch or their marker in `offsets`, in order of their first offsets.
    pub async fn aborted_within(&self, offsets: Range<Offset>) -> Result<Vec<AbortedEntry>, ReadError> {
        let concerned = || -> Vec<_> {
            let layout = self.layout();
            let segments = layout.segments[layout.index_of(offsets.start)..].iter();
            let segments =
                segments.filter(|it| it.aborted.count() > 0 && overlap(&it.aborted.span, &offsets));
            segments.map(|it| (self.folder.file(it.base, ABORTED_INDEX), it.aborted.clone())).collect()
        };
        let (mut found, mut indexes, mut files) = (Vec::new(), concerned(), None);
        if indexes.iter().any(|(_, it)| it.index.stored > 0) {
            // Compaction may replace them during this wait.
            files = Some(self.hold_files().await.ok_or(ReadError::Gone)?);
            indexes = concerned();
        }
        let has_gone = || offsets.start < self.start();
        for (path, index) in indexes {
            match index.entries::<P>(&path).await {
                Ok(entries) => found.extend(entries.iter().filter(|entry| overlap(&entry.span(), &offsets))),
                Err(_) if has_gone() => break,
                Err(error) => {
                    match error {
                        StorageError::Damaged(damage) => self.fence(damage),
                        error => tracing::error!("{error}"),
                    }
                    return Err(ReadError::Unreadable);
                }
            }
        }
        drop(files);
        found.sort_by_key(|entry: &AbortedEntry| entry.span().start);
        if has_gone() { Err(ReadError::Gone) } else { Ok(found) }
    }
}
