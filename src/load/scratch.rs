//! Finds a place for the data of a broker that is started for a while.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Result, bail};
use indicatif::HumanBytes;
use tempfile::TempDir;

use crate::platform::uring::host;

const SCRATCH_MIN_BYTES: u64 = 2 << 30;

/// A new directory on a real disk. One in memory would make every durable write look free.
/// `otherwise` names the flag that makes one needless.
pub fn scratch_directory(prefix: &str, otherwise: &str) -> Result<TempDir> {
    let places =
        [env::current_dir().ok(), Some(PathBuf::from("/var/tmp")), Some(env::temp_dir()), env::home_dir()];
    let mut reasons = String::new();
    for place in places.into_iter().flatten() {
        match scratch_in(&place, prefix) {
            Ok(scratch) => return Ok(scratch),
            Err(reason) => reasons += &format!("\n  {}: {reason}", place.display()),
        }
    }
    bail!("found no place for a broker's data. Run from a directory on a disk, or give {otherwise}:{reasons}")
}

fn scratch_in(place: &Path, prefix: &str) -> Result<TempDir> {
    let found = host::file_system(place)?;
    if found.in_memory {
        bail!("it is in memory, not on a disk");
    }
    if found.free_bytes < SCRATCH_MIN_BYTES {
        bail!(
            "it has {} free, and a run needs {}",
            HumanBytes(found.free_bytes),
            HumanBytes(SCRATCH_MIN_BYTES)
        );
    }
    Ok(tempfile::Builder::new().prefix(prefix).tempdir_in(fs::canonicalize(place)?)?)
}
