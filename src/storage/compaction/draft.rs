//! Writes a new segment under names that nothing reads. A failure here costs only the draft.

use std::io;

use super::plan::Group;
use super::{Halt, swap};
use crate::platform::{BLOCK_BYTES, DirectFile, Platform, Writes};
use crate::record::BatchHeader;
use crate::storage::folder::LOG;
use crate::storage::layout::Segment;
use crate::storage::writer::store_indexes;
use crate::storage::{AbortedEntry, Log};
use crate::types::Position;

const WRITE_BYTES: usize = 1 << 20;

pub struct Draft<'a, P: Platform> {
    log: &'a Log<P>,
    segment: Segment,
    file: P::File,
    /// How much is in the file. It is whole blocks until the end.
    written: Position,
    unwritten: Vec<u8>,
    /// The free space that it leaves on the disk.
    floor_bytes: u64,
}

impl<'a, P: Platform> Draft<'a, P> {
    pub async fn begin(log: &'a Log<P>, group: &Group) -> Result<Self, Halt> {
        // A draft stays out of the reserve, so as not to stop producers. If they are stopped anyway it may take
        // half, because compacting is how a nearly full disk gets room again.
        let floor_bytes = log.shared.limits.disk_reserve_bytes / if log.shared.disk_is_low() { 2 } else { 1 };
        let _files = log.hold_files().await.ok_or(Halt::Unread)?;
        let (generation, appended_ms) = (group.generation, group.appended_ms);
        let segment = Segment { generation, appended_ms, ..Segment::new(group.offsets.start) };
        let path = swap::path(&log.folder, segment.base, generation, LOG);
        P::write(&path, Position(0), Vec::new()).await?;
        let file = P::open(&path, Writes::Plain).await?;
        Ok(Self { log, segment, file, written: Position(0), unwritten: Vec::new(), floor_bytes })
    }

    /// `aborted` is the transaction that the batch is the abort marker of.
    pub async fn push(&mut self, batch: &[u8], aborted: Option<AbortedEntry>) -> Result<(), Halt> {
        if u32::try_from((self.segment.size + batch.len()).0).is_err() {
            return Err(io::Error::other("a segment would grow past 4 GiB").into());
        }
        self.segment.push(BatchHeader::at(batch).expect("a whole batch"), self.segment.appended_ms);
        aborted.into_iter().for_each(|entry| self.segment.aborted.push(entry));
        self.unwritten.extend_from_slice(batch);
        if self.unwritten.len() >= WRITE_BYTES {
            self.write(self.unwritten.len() / BLOCK_BYTES * BLOCK_BYTES).await?;
        }
        Ok(())
    }

    async fn write(&mut self, bytes: usize) -> Result<(), Halt> {
        if P::free_bytes(&self.log.shared.data_dir).await? < self.floor_bytes + bytes as u64 {
            return Err(Halt::NoRoom);
        }
        let mut buffer = P::buffer(bytes);
        buffer.as_mut().copy_from_slice(self.unwritten.drain(..bytes).as_slice());
        self.file.write(self.written, buffer).await?;
        self.written = self.written + bytes;
        Ok(())
    }

    /// Makes the segment, its indexes and their names durable.
    pub async fn finish(mut self) -> Result<Segment, Halt> {
        if !self.unwritten.is_empty() {
            self.unwritten.resize(self.unwritten.len().next_multiple_of(BLOCK_BYTES), 0);
            self.write(self.unwritten.len()).await?;
        }
        let Self { log, mut segment, file, .. } = self;
        file.truncate(segment.size).await?;
        file.sync().await?;
        segment.index_time();
        let _files = log.hold_files().await.ok_or(Halt::Unread)?;
        store_indexes::<P>(&segment, |extension| {
            swap::path(&log.folder, segment.base, segment.generation, extension)
        })
        .await?;
        segment.mark_stored(&segment.clone());
        P::sync(&log.folder.0).await?;
        Ok(segment)
    }
}
