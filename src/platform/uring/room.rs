//! What a broker's writes do on a disk that is full to its last block.
//!
//! They take the space of a ballast file, and after that they wait. A write that was refused for want of space
//! can be repeated, unlike a failed sync.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::{Uring, blocking, host};
use crate::platform::{Platform, Seldom};

const BALLAST: &str = ".ballast";
/// A ballast file is made only while this many times its size is free.
const HEADROOM: u64 = 4;
const RETRY_DELAY: Duration = Duration::from_millis(100);
const REFILL_INTERVAL: Duration = Duration::from_secs(1);

static DIRECTORIES: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

thread_local! {
    static WARNING: Seldom = Seldom::every(Duration::from_secs(30));
}

/// From now on, writes wait for room in these directories and in no others.
pub fn wait_for_room_in(directories: Vec<PathBuf>) {
    *DIRECTORIES.lock().expect("a panic ends the process") = directories;
}

/// Makes the directory's ballast file, and again whenever it has been used up and there is room.
pub async fn keep_ballast(directory: PathBuf, bytes: u64) {
    let refill = move |directory: &Path| {
        let (path, disk) = (directory.join(BALLAST), host::file_system(directory)?);
        let is_whole = path.metadata().is_ok_and(|it| it.len() == bytes);
        if !is_whole && !disk.in_memory && disk.free_bytes / HEADROOM > bytes {
            let file = File::create(path)?;
            // SAFETY: the descriptor is open, and the call touches no memory of ours.
            if unsafe { libc::fallocate(file.as_raw_fd(), 0, 0, bytes as i64) } != 0 {
                return Err(io::Error::last_os_error());
            }
        }
        Ok(())
    };
    loop {
        match blocking("make a ballast file in", &directory, refill).await {
            Err(error) if !is_want_of_room(&error) => return tracing::warn!("{error}"),
            _ => Uring::sleep(REFILL_INTERVAL).await,
        }
    }
}

fn is_want_of_room(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
}

/// Completes when the write to `path` that failed is worth repeating, or gives its error back.
pub(super) async fn after_failure(path: &Path, error: io::Error) -> io::Result<()> {
    let directories = DIRECTORIES.lock().expect("a panic ends the process").clone();
    let directory = directories.iter().find(|directory| path.starts_with(directory));
    let Some(directory) = directory.filter(|_| is_want_of_room(&error)) else { return Err(error) };
    if blocking("remove", &directory.join(BALLAST), |path| fs::remove_file(path)).await.is_ok() {
        tracing::warn!("{error}; taking the space that {BALLAST} kept for this");
    } else if WARNING.with(|warning| warning.is_due(Instant::now())) {
        tracing::warn!("{error}; waiting for space to be freed");
    }
    Uring::sleep(RETRY_DELAY).await;
    Ok(())
}

/// As `blocking`, for a call that may need space.
pub(super) async fn with_room(
    verb: &str,
    path: &Path,
    call: impl FnOnce(&Path) -> io::Result<()> + Clone + Send + 'static,
) -> io::Result<()> {
    while let Err(error) = blocking(verb, path, call.clone()).await {
        after_failure(path, error).await?;
    }
    Ok(())
}
