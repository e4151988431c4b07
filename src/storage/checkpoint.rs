//! Checkpoint files: for each partition a mark, which says how far its files are synced and what they hold.
//!
//! `start.checkpoint` marks every partition as a run began. Each shard's own file marks those that it
//! has changed since, and counts only if it carries the same run id.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use bytes::{Buf, BufMut, Bytes, TryGetError};
use zerocopy::IntoBytes;

use super::aborted::AbortedIndex;
use super::index::{Entry, Index};
use super::layout::{Layout, Segment};
use super::{Damage, Envelope, StorageError, Transaction, Transactions};
use crate::platform::Platform;
use crate::types::{Author, LeaderEpoch, Offset, PartitionId, Position};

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
    /// In `start.checkpoint`, how many shards the run has. Each has a `JournalCount`.
    pub shards: usize,
    pub covered: Covered,
    /// Logs that were removed in this run, whose marks in `start.checkpoint` no longer count.
    pub removed: BTreeSet<PartitionId>,
    /// Logs whose folders may still hold what was cut: anything past the mark, or without a mark everything.
    pub unfinished: BTreeSet<PartitionId>,
    pub marks: BTreeMap<PartitionId, Mark>,
}

/// The part of a shard's journal that recovery passes over.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Covered {
    /// Everything through the commit with this number.
    pub released: u64,
    /// For each log that was cut or removed later, its entries through the commit with this number.
    pub void: BTreeMap<PartitionId, u64>,
}

impl Covered {
    pub fn release(&mut self, number: u64) {
        self.released = number;
        self.void.retain(|_, through| *through > number);
    }
}

impl Checkpoint {
    pub async fn save<P: Platform>(&self, path: &Path) -> io::Result<()> {
        let mut out = Vec::new();
        out.put_u64(self.run);
        out.put_u32(self.shards as u32);
        out.put_u64(self.covered.released);
        out.put_u32(self.covered.void.len() as u32);
        for (id, through) in &self.covered.void {
            id.put(&mut out);
            out.put_u64(*through);
        }
        for ids in [&self.removed, &self.unfinished] {
            out.put_u32(ids.len() as u32);
            ids.iter().for_each(|id| id.put(&mut out));
        }
        out.put_u32(self.marks.len() as u32);
        for (id, mark) in &self.marks {
            id.put(&mut out);
            put_layout(&mut out, &mark.layout);
            out.put_u32(mark.derived.len() as u32);
            out.put_slice(&mark.derived);
            P::share_core().await;
        }
        for (id, mark) in self.marks.iter().filter(|(_, mark)| mark.layout.has_transactions()) {
            id.put(&mut out);
            put_transactions(&mut out, &mark.layout);
        }
        ENVELOPE.save::<P>(path, &out).await
    }

    pub async fn load<P: Platform>(path: &Path) -> Result<Option<Self>, StorageError> {
        let Some(payload) = ENVELOPE.load::<P>(path).await? else { return Ok(None) };
        Ok(Some(Self::decode(&mut &payload[..]).map_err(|_| Damage::whole(path, "it ends too soon"))?))
    }

    /// Brings a start checkpoint up to date with those of its run's shards. Returns what each of them covers.
    pub async fn add_shards<P: Platform>(
        &mut self,
        data_dir: &Path,
        shards: impl Iterator<Item = usize>,
    ) -> Result<BTreeMap<usize, Covered>, StorageError> {
        let mut loaded = BTreeMap::new();
        for shard in shards {
            loaded.insert(shard, Self::load::<P>(&shard_path(data_dir, shard)).await?);
        }
        Ok(self.add(loaded))
    }

    /// As `add_shards`, with the checkpoint of each shard that has one.
    pub fn add(&mut self, shards: BTreeMap<usize, Option<Self>>) -> BTreeMap<usize, Covered> {
        let (mut covered, mut newer) = (BTreeMap::new(), BTreeMap::new());
        for (shard, own) in shards {
            let own = own.filter(|own| own.run == self.run).unwrap_or_default();
            covered.insert(shard, own.covered);
            self.marks.retain(|id, _| !own.removed.contains(id));
            self.unfinished.extend(own.unfinished);
            // A shard gives up its mark before the partition can come back on another, so at most one has any.
            newer.extend(own.marks);
        }
        self.marks.extend(newer);
        covered
    }

    fn decode(bytes: &mut &[u8]) -> Result<Self, TryGetError> {
        let (run, shards, released) =
            (bytes.try_get_u64()?, bytes.try_get_u32()? as usize, bytes.try_get_u64()?);
        let void = take_list(bytes, |bytes| Ok((PartitionId::take(bytes)?, bytes.try_get_u64()?)))?;
        let (removed, unfinished) =
            (take_list(bytes, |it| PartitionId::take(it))?, take_list(bytes, |it| PartitionId::take(it))?);
        let mut marks: BTreeMap<_, _> = take_list(bytes, |bytes| {
            let (id, layout) = (PartitionId::take(bytes)?, take_layout(bytes)?);
            let derived = take_list::<_, Vec<_>>(bytes, |bytes| bytes.try_get_u8())?.into();
            Ok((id, Mark { layout, derived }))
        })?;
        while !bytes.is_empty() {
            let unknown = TryGetError { requested: bytes.len(), available: 0 };
            let mark: &mut Mark = marks.get_mut(&PartitionId::take(bytes)?).ok_or(unknown)?;
            take_transactions(bytes, &mut mark.layout)?;
        }
        Ok(Self { run, shards, covered: Covered { released, void }, removed, unfinished, marks })
    }
}

fn put_layout(out: &mut Vec<u8>, layout: &Layout) {
    out.put_i64(layout.start.0);
    out.put_i64(layout.end.0);
    out.put_i64(layout.clean_end.0);
    out.put_i64(layout.committed.0);
    out.put_i64(layout.gaps_below.0);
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
        out.put_u8(segment.skips.into());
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
        committed: Offset(bytes.try_get_i64()?),
        gaps_below: Offset(bytes.try_get_i64()?),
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
                aborted: AbortedIndex::default(),
                generation: bytes.try_get_u32()?,
                skips: bytes.try_get_u8()? != 0,
                delete_horizon_ms: Some(bytes.try_get_i64()?).filter(|time| *time >= 0),
            })
        })?,
        epochs: take_list(bytes, |bytes| {
            Ok((LeaderEpoch(bytes.try_get_i32()?), Offset(bytes.try_get_i64()?)))
        })?,
        transactions: Transactions::default(),
    })
}

fn put_transactions(out: &mut Vec<u8>, layout: &Layout) {
    let put = |out: &mut Vec<u8>, transaction: &Transaction| {
        out.put_i64(transaction.author.id);
        out.put_i16(transaction.author.epoch);
        out.put_i64(transaction.first.0);
        out.put_i64(transaction.began_ms);
    };
    let transactions = &layout.transactions;
    out.put_i64(transactions.forgotten_below.0);
    out.put_u32(transactions.open().len() as u32);
    transactions.open().for_each(|transaction| put(out, transaction));
    out.put_u32(transactions.ended.len() as u32);
    for (transaction, marker) in &transactions.ended {
        put(out, transaction);
        out.put_i64(marker.0);
    }
    for Segment { aborted, .. } in &layout.segments {
        put_index(out, &aborted.index);
        out.put_u32(aborted.checksum);
        out.put_i64(aborted.span.start.0);
        out.put_i64(aborted.span.end.0);
    }
}

fn take_transactions(bytes: &mut &[u8], layout: &mut Layout) -> Result<(), TryGetError> {
    let take = |bytes: &mut &[u8]| {
        let author = Author { id: bytes.try_get_i64()?, epoch: bytes.try_get_i16()? };
        Ok(Transaction { author, first: Offset(bytes.try_get_i64()?), began_ms: bytes.try_get_i64()? })
    };
    let transactions = &mut layout.transactions;
    transactions.forgotten_below = Offset(bytes.try_get_i64()?);
    take_list::<_, Vec<_>>(bytes, take)?.into_iter().for_each(|open| transactions.begin(open));
    transactions.ended = take_list(bytes, |bytes| Ok((take(bytes)?, Offset(bytes.try_get_i64()?))))?;
    for segment in &mut layout.segments {
        segment.aborted = AbortedIndex {
            index: take_index(bytes)?,
            checksum: bytes.try_get_u32()?,
            span: Offset(bytes.try_get_i64()?)..Offset(bytes.try_get_i64()?),
        };
    }
    Ok(())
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

fn take_list<T, L: FromIterator<T>>(
    bytes: &mut &[u8],
    mut take: impl FnMut(&mut &[u8]) -> Result<T, TryGetError>,
) -> Result<L, TryGetError> {
    (0..bytes.try_get_u32()?).map(|_| take(bytes)).collect()
}
