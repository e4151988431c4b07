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
use crate::record::checksum;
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
            Some(header) if header.run == run => used.push((header.number.get(), path)),
            Some(_) => {}
            None => headless.push(path),
        }
    }
    used.sort();
    let mut scan = Scan { run, covered, next: covered.released + 1, entries: Entries::new() };
    let needed = &used[used.partition_point(|(first, _)| *first <= scan.next).saturating_sub(1)..];
    // Where the commits that follow each other end, and the latest header in what is left of each file.
    let (mut stop, mut beyond) = (None, Vec::new());
    for &(first, path) in needed {
        let (file, follows) = (read_whole(path).await?, first <= scan.next);
        let end = if follows { scan.take_commits(path, &file, first)? } else { 0 };
        let stop = if follows { stop.insert((path, end)) } else { stop.get_or_insert((path, 0)) };
        beyond.extend(scan.latest(&file, end).map(|header| (header, *stop)));
    }
    for path in headless {
        // First, since a file that has lost its start accounts for a gap between two others.
        beyond.splice(..0, scan.latest(&read_whole(path).await?, 0).map(|header| (header, (path, 0))));
    }
    judge_end(scan.next, &beyond)?;
    Ok(scan.entries)
}

/// Decides whether commit `missing` was unfinished or is damaged, from the headers that lie `beyond` the last whole
/// commit. Each comes with the place to blame.
fn judge_end(missing: u64, beyond: &[(CommitHeader, (&PathBuf, usize))]) -> Result<(), Damage> {
    if let Some((_, (path, at))) = beyond.iter().find(|(header, _)| header.first_in_flight() > missing) {
        let problem = format!("commit {missing} was acknowledged and cannot be read from any journal file");
        return Err(Damage::new(path, Position(*at as u64), problem));
    }
    let unfinished = beyond.iter().filter(|(header, _)| header.number.get() >= missing);
    if let Some((last, (path, at))) = unfinished.max_by_key(|(header, _)| header.number.get()) {
        let also = if last.number == missing { "" } else { ", with the one that began beside it" };
        tracing::warn!("{} has an unfinished commit at byte {at}; it is left out{also}", path.display());
    }
    Ok(())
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
    (header.body_crc == checksum(body)).then(|| file.slice_ref(body))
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
        let mut at = 0;
        while let Some(header) = self.ours_at(file, at).filter(|header| header.number == number) {
            if number == self.next {
                let Some(body) = body_at(file, at, &header) else { break };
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
    fn latest(&self, file: &[u8], from: usize) -> Option<CommitHeader> {
        let headers = (from..file.len()).step_by(BLOCK_BYTES).filter_map(|at| self.ours_at(file, at));
        headers.max_by_key(|header| header.number.get())
    }
}
