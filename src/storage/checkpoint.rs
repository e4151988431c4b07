//! Checkpoint files: for each partition a mark, which says how far its files are synced and what they hold.
//!
//! `start.checkpoint` marks every partition as a run began. Each shard's own file marks those that it
//! has changed since, and counts only if it carries the same run id.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use bytes::{Buf, BufMut, Bytes, TryGetError};
use uuid::Uuid;
use zerocopy::IntoBytes;

use super::index::{Entry, Index};
use super::layout::{Layout, Segment};
use super::{Damage, Envelope, StorageError};
use crate::platform::Platform;
use crate::types::{LeaderEpoch, Offset, PartitionId, Position, TopicId};

const ENVELOPE: Envelope = Envelope { magic: b"WEIRCKPT", version: 1 };

/// Where a data directory keeps its journals and checkpoints.
pub fn journal_dir(data_dir: &Path) -> PathBuf {
    data_dir.join("journal")
}

pub fn start_path(data_dir: &Path) -> PathBuf {
    journal_dir(data_dir).join("start.checkpoint")
}

pub fn shard_path(data_dir: &Path, shard: usize) -> PathBuf {
    journal_dir(data_dir).join(format!("shard-{shard}.checkpoint"))
}

/// The shard whose checkpoint has this name.
pub fn shard_of(name: &str) -> Option<usize> {
    name.strip_prefix("shard-")?.strip_suffix(".checkpoint")?.parse().ok()
}

#[derive(Clone, Debug, PartialEq)]
pub struct Mark {
    pub layout: Layout,
    /// The state that the partition derives from its batches, as of `layout.end`.
    pub derived: Bytes,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Checkpoint {
    /// Drawn at random at each start, and unknown to clients.
    pub run: u64,
    /// The marks cover the shard's journal through the commit with this number.
    pub released: u64,
    pub marks: BTreeMap<PartitionId, Mark>,
}

impl Checkpoint {
    pub async fn save<P: Platform>(&self, path: &Path) -> io::Result<()> {
        let mut out = Vec::new();
        out.put_u64(self.run);
        out.put_u64(self.released);
        out.put_u32(self.marks.len() as u32);
        for (id, mark) in &self.marks {
            out.put_u128(id.topic.0.as_u128());
            out.put_i32(id.index);
            put_layout(&mut out, &mark.layout);
            out.put_u32(mark.derived.len() as u32);
            out.put_slice(&mark.derived);
            P::share_core().await;
        }
        ENVELOPE.save::<P>(path, &out).await
    }

    pub async fn load<P: Platform>(path: &Path) -> Result<Option<Self>, StorageError> {
        let Some(payload) = ENVELOPE.load::<P>(path).await? else { return Ok(None) };
        Ok(Some(Self::decode(&mut &payload[..]).map_err(|_| Damage::whole(path, "it ends too soon"))?))
    }

    /// A shard's checkpoint if it belongs to `run`, and else an empty one.
    pub async fn of_run<P: Platform>(data_dir: &Path, shard: usize, run: u64) -> Result<Self, StorageError> {
        Ok(Self::load::<P>(&shard_path(data_dir, shard))
            .await?
            .filter(|own| own.run == run)
            .unwrap_or_default())
    }

    fn decode(bytes: &mut &[u8]) -> Result<Self, TryGetError> {
        let (run, released) = (bytes.try_get_u64()?, bytes.try_get_u64()?);
        let marks = take_list(bytes, |bytes| {
            let topic = TopicId(Uuid::from_u128(bytes.try_get_u128()?));
            let id = PartitionId { topic, index: bytes.try_get_i32()? };
            let layout = take_layout(bytes)?;
            let derived = take_list(bytes, |bytes| bytes.try_get_u8())?.into();
            Ok((id, Mark { layout, derived }))
        })?;
        Ok(Self { run, released, marks: marks.into_iter().collect() })
    }
}

fn put_layout(out: &mut Vec<u8>, layout: &Layout) {
    out.put_i64(layout.start.0);
    out.put_i64(layout.end.0);
    out.put_i64(layout.clean_end.0);
    out.put_u32(layout.segments.len() as u32);
    for segment in &layout.segments {
        out.put_i64(segment.base.0);
        out.put_u64(segment.size.0);
        out.put_i64(segment.first_ms);
        out.put_i64(segment.appended_ms);
        out.put_i64(segment.max_timestamp);
        out.put_i64(segment.offset_of_max.0);
        out.put_u64(segment.indexed.0);
        out.put_i64(segment.indexed_timestamp);
        put_index(out, &segment.offsets);
        put_index(out, &segment.times);
        out.put_u32(segment.generation);
        out.put_i64(segment.delete_horizon_ms.unwrap_or(-1));
    }
    out.put_u32(layout.epochs.len() as u32);
    for (epoch, start) in &layout.epochs {
        out.put_i32(epoch.0);
        out.put_i64(start.0);
    }
}

fn take_layout(bytes: &mut &[u8]) -> Result<Layout, TryGetError> {
    Ok(Layout {
        start: Offset(bytes.try_get_i64()?),
        end: Offset(bytes.try_get_i64()?),
        clean_end: Offset(bytes.try_get_i64()?),
        segments: take_list(bytes, |bytes| {
            Ok(Segment {
                base: Offset(bytes.try_get_i64()?),
                size: Position(bytes.try_get_u64()?),
                first_ms: bytes.try_get_i64()?,
                appended_ms: bytes.try_get_i64()?,
                max_timestamp: bytes.try_get_i64()?,
                offset_of_max: Offset(bytes.try_get_i64()?),
                indexed: Position(bytes.try_get_u64()?),
                indexed_timestamp: bytes.try_get_i64()?,
                offsets: take_index(bytes)?,
                times: take_index(bytes)?,
                generation: bytes.try_get_u32()?,
                delete_horizon_ms: Some(bytes.try_get_i64()?).filter(|time| *time >= 0),
            })
        })?,
        epochs: take_list(bytes, |bytes| {
            Ok((LeaderEpoch(bytes.try_get_i32()?), Offset(bytes.try_get_i64()?)))
        })?,
    })
}

fn put_index<E: Entry>(out: &mut Vec<u8>, index: &Index<E>) {
    out.put_u32(index.stored);
    out.put_u32(index.pending.len() as u32);
    out.put_slice(index.pending.as_bytes());
}

fn take_index<E: Entry>(bytes: &mut &[u8]) -> Result<Index<E>, TryGetError> {
    let stored = bytes.try_get_u32()?;
    let pending = take_list(bytes, |bytes| {
        let mut entry = E::new_zeroed();
        bytes.try_copy_to_slice(entry.as_mut_bytes()).map(|()| entry)
    })?;
    Ok(Index { stored, pending })
}

fn take_list<T>(
    bytes: &mut &[u8],
    mut take: impl FnMut(&mut &[u8]) -> Result<T, TryGetError>,
) -> Result<Vec<T>, TryGetError> {
    (0..bytes.try_get_u32()?).map(|_| take(bytes)).collect()
}
