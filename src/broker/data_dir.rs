//! Claims the data directory for this process, or says why that cannot be done and what to do.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{anyhow, bail};

/// Names that only Kafka leaves in a log directory.
const KAFKAS_FILES: [&str; 3] =
    ["meta.properties", "__cluster_metadata-0", "recovery-point-offset-checkpoint"];

/// The locks are held until the process ends, because after a failure the shards may write until then.
pub fn claim_all<'a>(paths: impl Iterator<Item = &'a PathBuf>) -> anyhow::Result<()> {
    let mut claimed: Vec<PathBuf> = Vec::new();
    for path in paths {
        let real = || fs::canonicalize(path).or_else(|_| std::path::absolute(path));
        let own = real()?;
        if let Some(other) = claimed.iter().find(|other| other.starts_with(&own) || own.starts_with(other)) {
            bail!(
                "log.dirs has {} and {}, which are the same or lie one in the other",
                other.display(),
                path.display()
            );
        }
        std::mem::forget(claim(path)?);
        claimed.push(real()?);
    }
    Ok(())
}

/// Creates the directory if need be, and locks it for as long as the returned file is open.
fn claim(path: &Path) -> anyhow::Result<File> {
    let shown = path.display();
    if let Some(name) = KAFKAS_FILES.iter().find(|name| path.join(name).exists()) {
        bail!(
            "{shown} belongs to Apache Kafka (it holds {name}), and weirlog does not take over Kafka's data: \
             choose another directory with --data-dir"
        );
    }
    let unwritable = |error: io::Error| {
        anyhow!(
            "cannot write to {shown}: {error}; make it a directory that this user may write, or choose another with --data-dir"
        )
    };
    create_durably(path).map_err(unwritable)?;
    let lock_path = path.join(".lock");
    let mut lock = File::options().append(true).create(true).open(&lock_path).map_err(unwritable)?;
    match lock.try_lock() {
        Ok(()) => {}
        Err(TryLockError::Error(error)) => bail!("cannot lock {shown}: {error}; use a local file system"),
        Err(TryLockError::WouldBlock) => {
            let pid = fs::read_to_string(&lock_path).ok().and_then(|text| text.trim().parse::<u32>().ok());
            let pid = pid.map_or_else(String::new, |pid| format!(" (pid {pid})"));
            bail!(
                "cannot lock {shown}: another weirlog{pid} is using it; stop it, or choose another directory with --data-dir"
            );
        }
    }
    // The pid is only for messages, and a full disk must not stop the start.
    lock.set_len(0).and_then(|()| writeln!(lock, "{}", std::process::id())).ok();
    Ok(lock)
}

fn create_durably(path: &Path) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let missing = path.ancestors().take_while(|ancestor| !ancestor.exists()).count();
    fs::create_dir_all(&path)?;
    path.ancestors().skip(1).take(missing).try_for_each(|parent| File::open(parent)?.sync_all())
}
