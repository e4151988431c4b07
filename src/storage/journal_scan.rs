//! Reads back one shard's journal after a stop.
//!
//! Only the commits in flight can be torn, and none counts before those ahead of it. An unreadable commit that a
//! later one anywhere behind it calls durable was acknowledged, and is damage.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use uuid::Uuid;
use zerocopy::FromBytes;

use super::checkpoint::Covered;
use super::journal::{CommitHeader, EntryHeader, MAGIC, VERSION, commit_bytes};
use super::{Damage, StorageError};
use crate::platform::{BLOCK_BYTES, Platform};
use crate::types::{Offset, PartitionId, Position, TopicId};

/// Whole batches of one partition, from one commit.
pub struct Entry {
    /// The log's end before them.
    pub after: Offset,
    pub batches: Bytes,
}

/// For each partition, its entries in the order that they were committed.
pub type Entries = BTreeMap<PartitionId, Vec<Entry>>;

/// The entries of `run` that are not `covered`. `read` gives so many bytes from a file's start.
pub async fn scan<P: Platform>(
    files: &[PathBuf],
    run: u64,
    covered: &Covered,
    read: impl AsyncFn(&Path, usize) -> std::io::Result<Bytes>,
) -> Result<Entries, StorageError> {
    let read_whole = async |path: &Path| read(path, P::length(path).await?.0 as usize).await;
    let (mut used, mut headless) = (Vec::new(), Vec::new());
    for path in files {
        match header_at(&read(path, BLOCK_BYTES).await?) {
            Some(header) if header.run == run => used.push((header.number.get(), header.durable.get(), path)),
            Some(_) => {}
            None => headless.push(path),
        }
    }
    used.sort();
    let mut scan = Scan { run, covered, next: covered.released + 1, entries: Entries::new() };
    let needed = &used[used.partition_point(|(first, ..)| *first <= scan.next).saturating_sub(1)..];
    for (index, &(first, _, path)) in needed.iter().enumerate() {
        let file = read_whole(path).await?;
        let end = scan.take_commits(path, &file, first)?;
        scan.refuse_later_commits(path, &file, end)?;
        if needed.get(index + 1).is_some_and(|(_, durable, _)| *durable >= scan.next) {
            return Err(scan.lost(path, end));
        }
    }
    for path in headless {
        scan.refuse_later_commits(path, &read_whole(path).await?, 0)?;
    }
    Ok(scan.entries)
}

/// As `scan`, with every commit that can still be read. If the run is not known, any that begins a file counts.
pub async fn salvage<P: Platform>(
    files: &[PathBuf],
    run: Option<u64>,
    covered: &Covered,
) -> std::io::Result<Entries> {
    let mut scan = Scan { run: 0, covered, next: 0, entries: Entries::new() };
    for path in files {
        let file = Bytes::from(P::read(path, Position(0), usize::MAX).await?);
        let Some(run) = run.or(header_at(&file).map(|header| header.run.get())) else { continue };
        scan.run = run;
        for at in (0..file.len()).step_by(BLOCK_BYTES) {
            if let Some(header) =
                scan.ours_at(&file, at).filter(|header| header.number.get() > covered.released)
                && let Some(body) = body_at(&file, at, &header)
            {
                scan.next = header.number.get();
                scan.take_entries(body);
            }
        }
    }
    Ok(scan.entries)
}

/// The entries of the commit at `at`, if they match their checksum.
fn body_at(file: &Bytes, at: usize, header: &CommitHeader) -> Option<Bytes> {
    let body = file.get(at + size_of::<CommitHeader>()..)?.get(..header.body_bytes.get() as usize)?;
    (header.body_crc == crc32c::crc32c(body)).then(|| file.slice_ref(body))
}

fn header_at(bytes: &[u8]) -> Option<CommitHeader> {
    let (header, _) = CommitHeader::read_from_prefix(bytes).ok()?;
    // The checkpoint is read first, and refuses a directory of another version by name.
    (header.magic == MAGIC && header.version == VERSION && header.header_crc == header.checksum())
        .then_some(header)
}

struct Scan<'a> {
    run: u64,
    covered: &'a Covered,
    /// The number of the first commit that has not been taken.
    next: u64,
    entries: Entries,
}

impl Scan<'_> {
    fn ours_at(&self, file: &[u8], at: usize) -> Option<CommitHeader> {
        header_at(file.get(at..)?).filter(|header| header.run == self.run)
    }

    /// Takes the commits that count up from `number`. Returns where they end.
    fn take_commits(&mut self, path: &Path, file: &Bytes, mut number: u64) -> Result<usize, StorageError> {
        if number > self.next {
            return Ok(0);
        }
        let mut at = 0;
        while let Some(header) = self.ours_at(file, at).filter(|header| header.number == number) {
            if number == self.next {
                let Some(body) = body_at(file, at, &header) else {
                    tracing::warn!(
                        "{} has an unfinished commit at byte {at}; it is left out",
                        path.display()
                    );
                    break;
                };
                let taken = self.take_entries(body);
                taken.ok_or_else(|| {
                    Damage::new(path, Position(at as u64), "a commit's entries are malformed")
                })?;
                self.next += 1;
            }
            at += commit_bytes(header.body_bytes.get() as usize);
            number += 1;
        }
        Ok(at)
    }

    fn take_entries(&mut self, body: Bytes) -> Option<()> {
        let mut rest = &body[..];
        while !rest.is_empty() {
            let (header, after) = EntryHeader::ref_from_prefix(rest).ok()?;
            let (batches, after) = after.split_at_checked(header.bytes.get() as usize)?;
            let id =
                PartitionId { topic: TopicId(Uuid::from_bytes(header.topic)), index: header.partition.get() };
            if self.covered.void.get(&id).is_none_or(|through| self.next > *through) {
                let entry = Entry { after: Offset(header.after.get()), batches: body.slice_ref(batches) };
                self.entries.entry(id).or_default().push(entry);
            }
            rest = after;
        }
        Some(())
    }

    /// Searching forward is safe here, because a client cannot put the run id into a record.
    fn refuse_later_commits(&self, path: &Path, file: &[u8], from: usize) -> Result<(), StorageError> {
        let mut headers = (from..file.len()).step_by(BLOCK_BYTES).filter_map(|at| self.ours_at(file, at));
        if headers.any(|header| header.durable.get() >= self.next) {
            Err(self.lost(path, from))
        } else {
            Ok(())
        }
    }

    fn lost(&self, path: &Path, at: usize) -> StorageError {
        let problem =
            format!("commit {} was acknowledged and cannot be read from any journal file", self.next);
        Damage::new(path, Position(at as u64), problem).into()
    }
}
