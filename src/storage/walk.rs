//! Passes through the batches of a segment's file, verifying each.

use std::io;
use std::ops::Range;
use std::path::Path;

use bytes::{Buf, Bytes};

use super::{Damage, StorageError};
use crate::platform::{DirectFile, Platform, Writes};
use crate::record::{Batch, BatchHeader, HEADER_BYTES, Marker};
use crate::types::Position;

pub struct Walk<'a, P: Platform> {
    path: &'a Path,
    file: Option<P::File>,
    left: Range<Position>,
    /// The start of what is left, as far as it has been read.
    bytes: Bytes,
    window_bytes: usize,
}

impl<'a, P: Platform> Walk<'a, P> {
    pub fn new(path: &'a Path, span: Range<Position>, window_bytes: usize) -> Self {
        Self { path, file: None, left: span.start.min(span.end)..span.end, bytes: Bytes::new(), window_bytes }
    }

    pub fn position(&self) -> Position {
        self.left.start
    }

    /// The open file, if it has read from it.
    pub fn into_file(self) -> Option<P::File> {
        self.file
    }

    /// As `next`, where anything but such a batch is damage.
    pub async fn expect(
        &mut self,
        follows: impl Fn(&BatchHeader) -> bool,
    ) -> Result<(BatchHeader, Option<Marker>), StorageError> {
        let found = self.next(follows).await?;
        found.ok_or_else(|| Damage::new(self.path, self.position(), "no valid batch starts there").into())
    }

    /// The next batch's header, and the marker that it may be, if the batch is valid and `follows`. It never looks beyond one that is not,
    /// because a record can hold a batch.
    pub async fn next(
        &mut self,
        follows: impl Fn(&BatchHeader) -> bool,
    ) -> io::Result<Option<(BatchHeader, Option<Marker>)>> {
        loop {
            let header = BatchHeader::at(&self.bytes).copied();
            let needed = header.map_or(HEADER_BYTES, |header| header.size());
            let left = self.left.end - self.left.start;
            if needed > left || header.is_some_and(|header| !header.is_plausible() || !follows(&header)) {
                return Ok(None);
            }
            if let Some(batch) = Batch::at(&self.bytes) {
                if !batch.checksum_holds() {
                    return Ok(None);
                }
                let found = (*batch.header, Marker::of(batch.header, batch.body()));
                self.bytes.advance(needed);
                self.left.start = self.left.start + needed;
                return Ok(Some(found));
            }
            self.read(needed).await?;
        }
    }

    /// Whether what is left is nothing but `byte`, and no more than a window of it.
    pub async fn has_only(&mut self, byte: u8) -> io::Result<bool> {
        let left = self.left.end - self.left.start;
        if left > self.window_bytes {
            return Ok(false);
        }
        if self.bytes.len() < left {
            self.read(left).await?;
        }
        Ok(self.bytes.iter().all(|found| *found == byte))
    }

    /// Reads the start of what is left, `needed` bytes at least.
    async fn read(&mut self, needed: usize) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            unopened => unopened.insert(P::open(self.path, Writes::Plain).await?),
        };
        let left = self.left.end - self.left.start;
        // Let go first, so that a walk holds one window at a time.
        self.bytes = Bytes::new();
        self.bytes = file.read(self.left.start, self.window_bytes.clamp(needed, left)).await?;
        if self.bytes.len() < needed {
            return Err(io::Error::other(format!("{} shrank while it was read", self.path.display())));
        }
        Ok(())
    }
}
