//! One data directory. If it does not exist yet, the nearest directory above it stands in.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use indicatif::HumanBytes;

use super::drive;
use super::finding::Finding;
use super::mount::Mount;
use super::speed::{self, Speed};
use crate::config::BrokerConfig;
use crate::platform::uring::host::{self, FileSystem};

const ACCESS_FIX: &str = "make it a directory that the broker's user may write, and run this as that user";

/// `path` is absolute.
pub fn check(root: &Path, path: &Path) -> (Vec<Finding>, Option<Speed>) {
    let examined = nearest(path).and_then(|place| Ok((host::file_system(&place)?, place)));
    let (space, place) = match examined {
        Ok(examined) => examined,
        Err(error) => {
            return (
                vec![Finding::problem("directory", format!("cannot use it: {error}"), ACCESS_FIX)],
                None,
            );
        }
    };
    // It has no name, so nothing is left however this process ends.
    let scratch = tempfile::tempfile_in(&place);
    let mut findings = vec![match &scratch {
        Ok(_) if path.exists() => Finding::ok("directory", "writable"),
        Ok(_) => {
            Finding::ok("directory", format!("absent, and the broker can create it in {}", place.display()))
        }
        Err(error) => {
            Finding::problem("directory", format!("cannot write in {}: {error}", place.display()), ACCESS_FIX)
        }
    }];
    match Mount::holding(root, &place) {
        None => findings.push(Finding::unknown("file system", "/proc/self/mountinfo does not list it")),
        Some(mount) if mount.is_in_memory() => {
            // Its speed would only mislead.
            findings.push(mount.file_system());
            return (findings, None);
        }
        Some(mount) => {
            findings.push(mount.file_system());
            findings.extend(mount.options());
            findings.extend(drive::check(root, &mount.device, &mount.source));
        }
    }
    let reserve_bytes = BrokerConfig::default().disk_reserve_bytes;
    findings.push(free_space(&space, reserve_bytes));

    let Ok(scratch) = scratch else { return (findings, None) };
    let Some(room_bytes) = speed::room_bytes(space.free_bytes.saturating_sub(reserve_bytes)) else {
        findings.push(Finding::unknown("direct I/O", "not tried or measured, with so little space free"));
        return (findings, None);
    };
    let measured = speed::reopen_direct(&scratch).and_then(|file| Speed::measure(&file, room_bytes));
    match &measured {
        Ok(speed) => {
            findings.push(Finding::ok("direct I/O", "works"));
            findings.extend(speed.findings());
        }
        Err(error) => {
            let fix = "use a directory on a sound drive with XFS or ext4, and have /proc mounted";
            findings.push(Finding::problem("direct I/O", format!("a write failed: {error}"), fix));
        }
    }
    (findings, measured.ok())
}

fn nearest(path: &Path) -> io::Result<PathBuf> {
    let is_absent =
        |place: &&Path| place.symlink_metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound);
    let place = path.ancestors().find(|place| !is_absent(place)).unwrap_or(path).canonicalize()?;
    if place.is_dir() { Ok(place) } else { Err(ErrorKind::NotADirectory.into()) }
}

fn free_space(space: &FileSystem, reserve_bytes: u64) -> Finding {
    const CHECK: &str = "free space";
    const FIX: &str = "free some space, grow the file system, or lower the topics' retention";
    let found = format!("{} of {}", HumanBytes(space.free_bytes), HumanBytes(space.total_bytes));
    if space.free_bytes < reserve_bytes {
        Finding::problem(
            CHECK,
            format!("{found}, and produce is refused below {}", HumanBytes(reserve_bytes)),
            FIX,
        )
    } else if space.free_bytes < (space.total_bytes / 10).max(4 * reserve_bytes) {
        Finding::warning(CHECK, found, FIX)
    } else {
        Finding::ok(CHECK, found)
    }
}

#[cfg(test)]
mod tests {
    use super::super::finding::Level;
    use super::super::tree;
    use super::*;

    #[test]
    fn an_absent_directory_is_judged_by_its_parent_and_a_file_or_broken_link_is_refused() {
        let root = tree(&[("file", "")]);
        std::os::unix::fs::symlink("unmounted", root.path().join("link")).unwrap();
        assert_eq!(nearest(&root.path().join("a/b")).unwrap(), root.path().canonicalize().unwrap());
        for name in ["file", "file/below", "link", "link/below"] {
            assert!(nearest(&root.path().join(name)).is_err(), "{name}");
        }
    }

    #[test]
    fn space_is_a_problem_only_below_the_reserve() {
        let level = |free_bytes| {
            free_space(&FileSystem { free_bytes, total_bytes: 100 << 30, in_memory: false }, 256 << 20).level
        };
        assert_eq!([255 << 20, 9 << 30, 11 << 30].map(level), [Level::Problem, Level::Warning, Level::Ok]);
    }
}
