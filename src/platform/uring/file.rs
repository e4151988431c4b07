//! Direct I/O through glommio, with its sharp edges covered.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use bytes::Bytes;
use glommio::GlommioError;
use glommio::io::{DmaBuffer, DmaFile, OpenOptions};

use super::{Uring, blocking, failed, lent, room, turns};
use crate::platform::{BLOCK_BYTES, DirectFile, Platform, Writes, block_start};
use crate::types::Position;

thread_local! {
    /// The devices on which this executor has turned polled I/O off.
    static UNPOLLED: RefCell<BTreeSet<u64>> = const { RefCell::new(BTreeSet::new()) };
}

pub struct AlignedBuffer(DmaBuffer);

// SAFETY: the only constructor takes the memory from the global allocator, so the buffer owns it outright
// and refers to nothing of the thread that made it.
unsafe impl Send for AlignedBuffer {}

impl AlignedBuffer {
    pub(super) fn new(bytes: usize) -> Self {
        assert!(bytes > 0 && bytes.is_multiple_of(BLOCK_BYTES));
        Self(glommio::allocate_dma_buffer_global(bytes))
    }
}

impl AsRef<[u8]> for AlignedBuffer {
    fn as_ref(&self) -> &[u8] {
        self.0.as_bytes()
    }
}

impl AsMut<[u8]> for AlignedBuffer {
    fn as_mut(&mut self) -> &mut [u8] {
        self.0.as_bytes_mut()
    }
}

/// The operating system's error, without glommio's account of descriptors and paths.
pub(super) fn cause(error: GlommioError<()>) -> io::Error {
    match error {
        GlommioError::IoError(source) | GlommioError::EnhancedIoError { source, .. } => source,
        other => io::Error::other(other.to_string()),
    }
}

pub struct UringFile {
    file: DmaFile,
    path: PathBuf,
}

impl UringFile {
    pub(super) async fn open(path: &Path, writes: Writes) -> io::Result<Self> {
        let (anchor, device) = blocking("open", path, |path| {
            let file = File::open(path)?;
            let device = file.metadata()?.dev();
            Ok((file, device))
        })
        .await?;
        // glommio looks the path up again after opening it, and panics if it has gone. This one cannot go.
        let stable = format!("/proc/self/fd/{}", anchor.as_raw_fd());
        let refused = |error| failed("open for direct I/O", path, cause(error));
        if !UNPOLLED.with_borrow(|devices| devices.contains(&device)) {
            // glommio tries a polled read on the first file it opens on a device. Past the end of a file
            // that succeeds even where polling does not work. On a write-only file it always fails.
            OpenOptions::new().write(true).dma_open(&stable).await.map_err(refused)?;
            UNPOLLED.with_borrow_mut(|devices| devices.insert(device));
        }
        let flags = if writes == Writes::Synced { libc::O_DSYNC } else { 0 };
        let opened = OpenOptions::new().read(true).write(true).custom_flags(flags).dma_open(&stable).await;
        Ok(Self { file: opened.map_err(refused)?, path: path.to_owned() })
    }

    async fn write_whole(&self, at: Position, buffer: &Rc<DmaBuffer>) -> io::Result<()> {
        // A short write is no failure of the device. Writing again completes it, or shows that the disk is full.
        for _ in 0..3 {
            if self.named("write", self.file.write_rc_at(buffer.clone(), at.0).await)? == buffer.len() {
                return Ok(());
            }
        }
        Err(failed("write", &self.path, io::Error::new(io::ErrorKind::StorageFull, "only part was written")))
    }

    fn named<T>(&self, verb: &str, result: Result<T, GlommioError<()>>) -> io::Result<T> {
        result.map_err(|error| failed(verb, &self.path, cause(error)))
    }
}

impl DirectFile for UringFile {
    type Buffer = AlignedBuffer;

    async fn write(&self, at: Position, buffer: AlignedBuffer) -> io::Result<AlignedBuffer> {
        assert_eq!(at, block_start(at));
        turns::note_write();
        let buffer = Rc::new(buffer.0);
        while let Err(error) = self.write_whole(at, &buffer).await {
            // Boxed, so that no write carries this rare path in its future.
            Box::pin(room::after_failure(&self.path, error)).await?;
        }
        Ok(AlignedBuffer(Rc::into_inner(buffer).expect("a completed write lets go")))
    }

    async fn read(&self, at: Position, bytes: usize) -> io::Result<Bytes> {
        if bytes == 0 {
            return Ok(Bytes::new());
        }
        // glommio's unaligned read returns stale bytes past the end of a file, so align here.
        let start = block_start(at);
        let end = at - start + bytes;
        let read = self.file.read_at_aligned(start.0, end.next_multiple_of(BLOCK_BYTES)).await;
        let blocks = lent::lend(self.named("read", read)?);
        Ok(blocks.slice((at - start).min(blocks.len())..end.min(blocks.len())))
    }

    async fn sync(&self) -> io::Result<()> {
        self.named("sync", self.file.fdatasync().await)
    }

    async fn truncate(&self, length: Position) -> io::Result<()> {
        self.named("truncate", self.file.truncate(length.0).await)
    }

    async fn reserve(&self, end: Position) -> io::Result<()> {
        self.named("reserve space for", self.file.pre_allocate(end.0, true).await)
    }
}

/// Writes, overwrites and reads back a scratch file, so that a file system we cannot use fails the start.
pub async fn self_test(directory: &Path) -> io::Result<()> {
    let path = directory.join(".self-test");
    Uring::write(&path, Position(0), Vec::new()).await?;
    let outcome = async {
        let file = Uring::open(&path, Writes::Plain).await?;
        for fill in [1, 2] {
            let mut buffer = Uring::buffer(BLOCK_BYTES);
            buffer.as_mut().fill(fill);
            let written = file.write(Position(0), buffer).await?;
            if file.read(Position(0), BLOCK_BYTES).await? != written.as_ref() {
                return Err(failed("trust", &path, io::Error::other("it does not hold what was written")));
            }
        }
        Ok(())
    };
    outcome.await.and(Uring::remove(&path).await)
}
