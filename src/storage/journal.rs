//! A shard's journal: one synced write makes the small appends of many partitions durable.
//!
//! Its files are filled with zeroes once and then overwritten in turn, so a commit changes no file-system
//! metadata. Each commit carries the run id and its own number, so old contents never pass for new.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use zerocopy::big_endian::{I32, I64, U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::Limits;
use super::checkpoint::{self, journal_dir};
use super::journal_count::{self, JournalCount};
use super::pace::Pace;
use crate::platform::{BLOCK_BYTES, DirectFile, Platform, Writes};
use crate::record::checksum;
use crate::types::Position;

pub const MAGIC: [u8; 8] = *b"WEIRJRNL";
pub const VERSION: u16 = 1;
const ZEROING_STEP_BYTES: usize = 128 << 10;
/// The most empty files that are made ahead of need.
const SPARES_MAX: usize = 4;

/// Starts each commit, at a block boundary. Entries follow.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct CommitHeader {
    pub magic: [u8; 8],
    /// How many commits were in flight when this one began. All before those were durable.
    pub overlapped: U16,
    pub version: U16,
    pub run: U64,
    /// Counts from 1 in each run and shard.
    pub number: U64,
    pub body_bytes: U32,
    pub body_crc: U32,
    pub header_crc: U32,
}

impl CommitHeader {
    /// The first commit that may not have been acknowledged when this one began.
    pub fn first_in_flight(&self) -> u64 {
        self.number.get().saturating_sub(self.overlapped.get().into())
    }

    pub fn checksum(&self) -> u32 {
        crc32c::crc32c(&self.as_bytes()[..std::mem::offset_of!(Self, header_crc)])
    }
}

/// Starts each entry. Whole batches of one partition follow.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct EntryHeader {
    pub topic: [u8; 16],
    pub partition: I32,
    /// The log's end before these batches. It tells offsets that they skip from offsets that have been lost.
    pub after: I64,
    pub bytes: U32,
}

/// The size of a commit with so many bytes of entries.
pub fn commit_bytes(body_bytes: usize) -> usize {
    (size_of::<CommitHeader>() + body_bytes).next_multiple_of(BLOCK_BYTES)
}

pub fn file_path(data_dir: &Path, shard: usize, file: usize) -> PathBuf {
    journal_dir(data_dir).join(format!("shard-{shard}-{file}.journal"))
}

/// The shard and the file number in a journal file's name.
pub fn parse_name(name: &str) -> Option<(usize, usize)> {
    let (shard, file) = name.strip_prefix("shard-")?.strip_suffix(".journal")?.split_once('-')?;
    Some((shard.parse().ok()?, file.parse().ok()?))
}

/// The last run's `shards`, and any other that has left something among the `names` in `dir`, with their journal files.
pub fn files_by_shard(dir: &Path, names: &[String], shards: usize) -> BTreeMap<usize, Vec<PathBuf>> {
    let mut journals: BTreeMap<_, _> = (0..shards).map(|shard| (shard, Vec::new())).collect();
    for name in names {
        if let Some((shard, _)) = parse_name(name) {
            journals.entry(shard).or_default().push(dir.join(name));
        } else if let Some(shard) = checkpoint::shard_of(name).or_else(|| journal_count::shard_of(name)) {
            journals.entry(shard).or_default();
        }
    }
    journals
}

pub struct Journal<P: Platform> {
    data_dir: PathBuf,
    shard: usize,
    run: u64,
    file_bytes: usize,
    files_max: usize,
    state: RefCell<State<P>>,
}

struct State<P: Platform> {
    /// For each file, the number of the last commit begun in it.
    last_commits: Vec<u64>,
    /// The file being filled, and where the next commit goes.
    current: Option<(usize, Position)>,
    open: Option<(usize, Rc<P::File>)>,
    begun: u64,
    durable: u64,
    released: u64,
}

impl<P: Platform> State<P> {
    fn free_files(&self) -> impl Iterator<Item = usize> {
        let in_use = self.current.map(|(file, _)| file);
        let free = move |file: &usize| self.last_commits[*file] <= self.released && Some(*file) != in_use;
        (0..self.last_commits.len()).filter(free)
    }
}

impl<P: Platform> Journal<P> {
    /// `existing` files are left from an earlier run, whose commits are no longer needed.
    pub fn new(data_dir: &Path, shard: usize, run: u64, existing: usize, limits: &Limits) -> Self {
        let state = State {
            last_commits: vec![0; existing],
            current: None,
            open: None,
            begun: 0,
            durable: 0,
            released: 0,
        };
        Self {
            data_dir: data_dir.to_owned(),
            shard,
            run,
            file_bytes: limits.journal_file_bytes,
            files_max: limits.journal_files,
            state: RefCell::new(state),
        }
    }

    /// The number of the latest commit.
    pub fn begun(&self) -> u64 {
        self.state.borrow().begun
    }

    /// This commit and all before it are on stable storage.
    pub fn durable(&self) -> u64 {
        self.state.borrow().durable
    }

    /// The commit after `durable` has been written.
    pub fn note_durable(&self) {
        self.state.borrow_mut().durable += 1;
    }

    pub fn released(&self) -> u64 {
        self.state.borrow().released
    }

    /// Commits through this one are covered by a durable checkpoint, so their space may be used again.
    pub fn release(&self, number: u64) {
        self.state.borrow_mut().released = number;
    }

    /// How much of its greatest size waits for a checkpoint.
    pub fn used_percent(&self) -> usize {
        let state = self.state.borrow();
        100 * state.last_commits.iter().filter(|&&last| last > state.released).count() / self.files_max
    }

    /// Finds room for the next commit, moving on to a free file if need be.
    pub fn make_room(&self, bytes: usize) -> bool {
        let mut state = self.state.borrow_mut();
        if state.current.is_some_and(|(_, at)| (at + bytes).0 <= self.file_bytes as u64) {
            return true;
        }
        let Some(file) = state.free_files().next().filter(|_| bytes <= self.file_bytes) else { return false };
        state.current = Some((file, Position(0)));
        true
    }

    /// Writes a commit, straight after `make_room`, and returns its number with the buffer, which holds its entries
    /// after room for the header.
    pub async fn commit(&self, mut buffer: P::Buffer, body_bytes: usize) -> io::Result<(u64, P::Buffer)> {
        let (number, file, at, open) = {
            let mut state = self.state.borrow_mut();
            let (file, at) = state.current.expect("room was made");
            state.begun += 1;
            state.last_commits[file] = state.begun;
            state.current = Some((file, at + buffer.as_ref().len()));
            (state.begun, file, at, state.open.clone().filter(|(open, _)| *open == file))
        };
        let (head, rest) = buffer.as_mut().split_at_mut(size_of::<CommitHeader>());
        let (body, padding) = rest.split_at_mut(body_bytes);
        padding.fill(0);
        let mut header = CommitHeader {
            magic: MAGIC,
            overlapped: ((number - 1 - self.durable()) as u16).into(),
            version: VERSION.into(),
            run: self.run.into(),
            number: number.into(),
            body_bytes: (body_bytes as u32).into(),
            body_crc: checksum(body).into(),
            header_crc: 0.into(),
        };
        header.header_crc.set(header.checksum());
        head.copy_from_slice(header.as_bytes());

        let open = match open {
            Some((_, open)) => open,
            None => {
                let path = file_path(&self.data_dir, self.shard, file);
                let opened = Rc::new(P::open(&path, Writes::Synced).await?);
                self.state.borrow_mut().open = Some((file, opened.clone()));
                opened
            }
        };
        Ok((number, open.write(at, buffer).await?))
    }

    /// Empties the drive's cache. Nothing may rely on that, as a file system need not do it for a clean file.
    pub async fn flush_drive(&self) -> io::Result<()> {
        let Some((_, file)) = self.state.borrow().open.clone() else { return Ok(()) };
        file.sync().await
    }

    /// Whether another file should be made. An idle shard has one; a busy one keeps spares in step with its use.
    pub fn wants_file(&self) -> bool {
        let state = self.state.borrow();
        let (files, free) = (state.last_commits.len(), state.free_files().count());
        let barely_used = files == 1 && state.current.is_none_or(|(_, at)| at.0 < self.file_bytes as u64 / 4);
        files < self.files_max && !barely_used && free < (files - free).clamp(1, SPARES_MAX)
    }

    /// Adds a file. It gets its name only when it is whole.
    pub async fn add_file(&self, pace: &Pace) -> io::Result<()> {
        let number = self.state.borrow().last_commits.len();
        let path = file_path(&self.data_dir, self.shard, number);
        let draft = path.with_extension("journal.new");
        P::write(&draft, Position(0), Vec::new()).await?;
        let file = P::open(&draft, Writes::Plain).await?;
        let step = self.file_bytes.min(ZEROING_STEP_BYTES);
        let mut zeroes = P::buffer(step);
        zeroes.as_mut().fill(0);
        for at in (0..self.file_bytes).step_by(step) {
            pace.turn::<P>(step).await;
            zeroes = file.write(Position(at as u64), zeroes).await?;
        }
        file.sync().await?;
        P::rename(&draft, &path).await?;
        P::sync(&journal_dir(&self.data_dir)).await?;
        JournalCount { files: number + 1, file_bytes: self.file_bytes }
            .save::<P>(&self.data_dir, self.shard)
            .await?;
        self.state.borrow_mut().last_commits.push(0);
        Ok(())
    }
}
