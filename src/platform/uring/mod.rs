//! The real platform: glommio executors on io_uring. All of the crate's `unsafe` lives under this module.
#![allow(unsafe_code)]

mod barrier;
mod copy;
mod executor;
mod file;
pub mod host;
mod lent;
pub mod process;
mod readiness;
mod room;
pub mod signals;
mod stream;
mod turns;

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

pub use barrier::skip_sleep_barriers;
pub use executor::{Executor, start};
pub use file::self_test;
use room::with_room;
pub use room::{keep_ballast, wait_for_room_in};
pub use stream::{UringStream, listen};

use super::{Network, Platform, Priority, Writes};
use crate::types::Position;

pub struct Uring;

/// Puts the operation and its path into an error's text, and keeps its kind.
fn failed(verb: &str, path: &Path, error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot {verb} {}: {error}", path.display()))
}

/// Runs a system call that may block on the executor's helper thread.
async fn blocking<T: Send + 'static>(
    verb: &str,
    path: &Path,
    call: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let owned = path.to_owned();
    let result = glommio::executor().spawn_blocking(move || call(&owned)).await;
    result.map_err(|error| failed(verb, path, error))
}

fn ignoring(kind: io::ErrorKind, result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| if error.kind() == kind { Ok(()) } else { Err(error) })
}

impl Platform for Uring {
    type Buffer = file::AlignedBuffer;
    type File = file::UringFile;

    fn now() -> Instant {
        Instant::now()
    }

    fn wall_ms() -> i64 {
        SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_millis() as i64)
    }

    fn random() -> u64 {
        rand::random()
    }

    fn spawn(priority: Priority, task: impl Future<Output = ()> + 'static) {
        executor::spawn(priority, task);
    }

    fn sleep(time: Duration) -> impl Future<Output = ()> {
        executor::sleep(time)
    }

    fn share_core() -> impl Future<Output = ()> {
        turns::share_core()
    }

    fn make_way() -> impl Future<Output = ()> {
        turns::make_way()
    }

    fn submit_writes() -> impl Future<Output = ()> {
        turns::after_poll()
    }

    fn copy(to: &mut [u8], from: &[u8]) {
        copy::copy(to, from);
    }

    fn buffer(bytes: usize) -> Self::Buffer {
        file::AlignedBuffer::new(bytes)
    }

    async fn open(path: &Path, writes: Writes) -> io::Result<Self::File> {
        file::UringFile::open(path, writes).await
    }

    async fn read(path: &Path, at: Position, bytes: usize) -> io::Result<Vec<u8>> {
        blocking("read", path, move |path| {
            let mut file = File::open(path)?;
            file.seek(SeekFrom::Start(at.0))?;
            let mut contents = Vec::new();
            file.take(bytes as u64).read_to_end(&mut contents)?;
            Ok(contents)
        })
        .await
    }

    async fn write(path: &Path, at: Position, contents: Vec<u8>) -> io::Result<()> {
        let contents = bytes::Bytes::from(contents);
        with_room("write", path, move |path| {
            let file = File::options().write(true).create(true).truncate(false).open(path)?;
            file.write_all_at(&contents, at.0)?;
            let end = (at + contents.len()).0;
            if file.metadata()?.len() == end { Ok(()) } else { file.set_len(end) }
        })
        .await
    }

    async fn sync(path: &Path) -> io::Result<()> {
        // Through the ring, so that syncs overlap and leave the helper thread free.
        let synced = async {
            let file = glommio::io::BufferedFile::open(path).await?;
            file.fdatasync().await?;
            file.close().await
        };
        synced.await.map_err(|error| failed("sync", path, file::cause(error)))
    }

    async fn length(path: &Path) -> io::Result<Position> {
        blocking("examine", path, |path| Ok(Position(fs::metadata(path)?.len()))).await
    }

    async fn list(path: &Path) -> io::Result<Vec<String>> {
        blocking("list", path, |path| {
            let names =
                fs::read_dir(path)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
            let mut names = names.collect::<io::Result<Vec<_>>>()?;
            names.sort();
            Ok(names)
        })
        .await
    }

    async fn create_dir(path: &Path) -> io::Result<()> {
        with_room("create", path, |path| ignoring(io::ErrorKind::AlreadyExists, fs::create_dir(path))).await
    }

    async fn rename(from: &Path, to: &Path) -> io::Result<()> {
        let to = to.to_owned();
        with_room("rename", from, move |from| fs::rename(from, to)).await
    }

    async fn remove(path: &Path) -> io::Result<()> {
        blocking("remove", path, |path| {
            let removed = if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) };
            ignoring(io::ErrorKind::NotFound, removed)
        })
        .await
    }

    async fn total_bytes(path: &Path) -> io::Result<u64> {
        blocking("measure", path, |path| Ok(host::file_system(path)?.total_bytes)).await
    }

    async fn free_bytes(path: &Path) -> io::Result<u64> {
        blocking("measure free space in", path, |path| Ok(host::file_system(path)?.free_bytes)).await
    }
}

impl Network for Uring {
    type Stream = UringStream;

    async fn connect(host: &str, port: u16) -> io::Result<UringStream> {
        UringStream::connect(host, port).await
    }
}
