//! The world as the rest of the crate sees it: clock, randomness, tasks, disk and network.
//!
//! `uring` is the real one, and the only user of glommio. `sim` is seeded and faulty. Each is bound to
//! the thread that runs it, so the functions here take no handle.

mod budget;
mod bug;
mod crew;
mod reply;
mod seldom;
mod signal;
#[cfg(any(test, fuzzing))]
pub mod sim;
pub mod uring;

#[cfg(test)]
mod contract;

use std::io::{self, IoSlice};
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::time::{Duration, Instant};

use bytes::{Bytes, BytesMut};
use futures_util::FutureExt;
use uuid::Uuid;

pub use budget::{Budget, Charge};
pub use bug::Bug;
pub use crew::{Crew, Hand};
pub use reply::reply_with;
pub use seldom::Seldom;
pub use signal::Signal;

use crate::types::{Position, uuid_text};

/// Direct I/O moves whole blocks of this size, at multiples of it.
pub const BLOCK_BYTES: usize = 4096;

/// For so long after a write, bulk work makes way for the next. Much longer, and a trickle of writes would slow
/// readers all the time.
pub const WRITES_EXPECTED: Duration = Duration::from_millis(20);

/// The start of the block that holds `position`.
pub fn block_start(position: Position) -> Position {
    Position(position.0 - position.0 % BLOCK_BYTES as u64)
}

/// A task's claim on its core.
#[derive(Clone, Copy, Debug)]
pub enum Priority {
    Foreground,
    ColdRead,
    Housekeeping,
}

/// How a file is opened for direct I/O. It must exist.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Writes {
    /// Durable only after [`DirectFile::sync`].
    Plain,
    /// Durable on completion (`O_DSYNC`).
    Synced,
}

/// Clock, randomness, tasks and disk. Every error names the operation and its path.
///
/// Nothing here is durable until synced: a file's contents by syncing the file, and its name by syncing
/// its directory. Never drop a disk operation before it completes; it may still take effect.
pub trait Platform: Sized + 'static {
    type Buffer: AsRef<[u8]> + AsMut<[u8]> + Send + 'static;
    type File: DirectFile<Buffer = Self::Buffer>;

    fn now() -> Instant;
    /// Milliseconds since 1970. It may jump.
    fn wall_ms() -> i64;
    fn random() -> u64;
    fn spawn(priority: Priority, task: impl Future<Output = ()> + 'static);
    fn sleep(time: Duration) -> impl Future<Output = ()>;
    /// Lets other tasks run if this one has had its turn.
    fn share_core() -> impl Future<Output = ()>;

    /// As `share_core` with a much shorter turn, for bulk work that small requests should not wait behind.
    fn make_way() -> impl Future<Output = ()> {
        Self::share_core()
    }

    /// Waits until the drive has been given the writes that have begun. They are otherwise held until no task is ready.
    fn submit_writes() -> impl Future<Output = ()> {
        Self::share_core()
    }

    /// Fills part of a buffer that is on its way to the disk.
    fn copy(to: &mut [u8], from: &[u8]) {
        to.copy_from_slice(from);
    }
    /// An aligned buffer of whole blocks. Its contents are arbitrary.
    fn buffer(bytes: usize) -> Self::Buffer;
    fn open(path: &Path, writes: Writes) -> impl Future<Output = io::Result<Self::File>>;

    /// Reads up to `bytes` through the page cache, which suits small files.
    fn read(path: &Path, at: Position, bytes: usize) -> impl Future<Output = io::Result<Vec<u8>>>;
    /// Writes through the page cache, creating the file if need be. The file then ends with `contents`.
    fn write(path: &Path, at: Position, contents: Vec<u8>) -> impl Future<Output = io::Result<()>>;
    /// Syncs a file or a directory.
    fn sync(path: &Path) -> impl Future<Output = io::Result<()>>;
    fn length(path: &Path) -> impl Future<Output = io::Result<Position>>;
    /// The names in a directory, sorted.
    fn list(path: &Path) -> impl Future<Output = io::Result<Vec<String>>>;
    /// Succeeds if the directory exists already.
    fn create_dir(path: &Path) -> impl Future<Output = io::Result<()>>;
    /// Renames within one directory.
    fn rename(from: &Path, to: &Path) -> impl Future<Output = io::Result<()>>;
    /// Removes a file, or a directory with its contents. Succeeds if there is none.
    fn remove(path: &Path) -> impl Future<Output = io::Result<()>>;
    fn free_bytes(path: &Path) -> impl Future<Output = io::Result<u64>>;
    /// The size of the file system that holds `path`.
    fn total_bytes(path: &Path) -> impl Future<Output = io::Result<u64>>;
}

/// A file that bypasses the page cache.
pub trait DirectFile: 'static {
    type Buffer;

    /// Writes the whole buffer at a block boundary, and hands it back.
    fn write(&self, at: Position, buffer: Self::Buffer) -> impl Future<Output = io::Result<Self::Buffer>>;
    /// Reads from any position. The result is short at the end of the file, and may go to any thread.
    fn read(&self, at: Position, bytes: usize) -> impl Future<Output = io::Result<Bytes>>;
    fn sync(&self) -> impl Future<Output = io::Result<()>>;
    fn truncate(&self, length: Position) -> impl Future<Output = io::Result<()>>;
    /// Allocates disk space up to `end` without changing the file's length.
    fn reserve(&self, end: Position) -> impl Future<Output = io::Result<()>>;
}

/// A platform with TCP.
pub trait Network: Platform {
    type Stream: Stream;

    fn connect(host: &str, port: u16) -> impl Future<Output = io::Result<Self::Stream>>;
}

/// A TCP connection. One read and one write may wait at a time, and either may be dropped unfinished.
pub trait Stream: 'static {
    /// Appends to `buffer`, within its spare capacity. Zero means that the peer has closed.
    fn read(&self, buffer: &mut BytesMut) -> impl Future<Output = io::Result<usize>>;
    /// Sends some of the bytes. After a write that was dropped, the next must start with the same bytes.
    fn write(&self, slices: &[IoSlice<'_>]) -> impl Future<Output = io::Result<usize>>;
    /// Closes both directions, which ends a waiting read or write.
    fn close(&self);
}

/// `None` if `work` takes longer than `limit`, in which case it is dropped.
pub async fn timeout<P: Platform, T>(limit: Duration, work: impl Future<Output = T>) -> Option<T> {
    // Pinned where they lie, since each future that owned `work` would hold a copy of it.
    let (work, expired) = (pin!(work), pin!(async { P::sleep(limit).await }));
    futures_lite::future::or(work.map(Some), expired.map(|()| None)).await
}

/// A random id. As in Kafka, its text never starts with a dash, which tools would take for a flag.
pub fn random_uuid<P: Platform>() -> Uuid {
    loop {
        let bits = u128::from(P::random()) << 64 | u128::from(P::random());
        let id = uuid::Builder::from_random_bytes(bits.to_be_bytes()).into_uuid();
        if !uuid_text(id).starts_with('-') {
            return id;
        }
    }
}

/// A whole small file, or `None` if there is none.
pub async fn read_if_present<P: Platform>(path: &Path) -> io::Result<Option<Vec<u8>>> {
    match P::read(path, Position(0), usize::MAX).await {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// Replaces a file durably. After a crash it holds the old contents or the new, whole.
pub async fn replace_file<P: Platform>(path: &Path, contents: Vec<u8>) -> io::Result<()> {
    let mut draft = path.as_os_str().to_owned();
    draft.push(".new");
    let draft = PathBuf::from(draft);
    P::write(&draft, Position(0), contents).await?;
    P::sync(&draft).await?;
    P::rename(&draft, path).await?;
    P::sync(path.parent().expect("a file has a directory")).await
}
