//! The drives under a file system, as /sys describes them.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::finding::Finding;
use super::{chosen, read};

/// A partition, in a RAID, encrypted, under LVM is four.
const LAYERS_MAX: usize = 8;

/// `device` is `MAJOR:MINOR`. Btrfs makes that number up, so the mount's `source` is tried too.
pub fn check(root: &Path, device: &str, source: &str) -> Vec<Finding> {
    let by_name = || {
        let node = fs::canonicalize(root.join(source.strip_prefix('/')?)).ok()?;
        Some(root.join("sys/class/block").join(node.file_name()?))
    };
    let by_number = Some(root.join("sys/dev/block").join(device)).filter(|path| path.exists());
    let drives = by_number.or_else(by_name).map(|top| drives_under(&top, LAYERS_MAX)).unwrap_or_default();
    if drives.is_empty() {
        return vec![Finding::unknown("drive", format!("/sys shows no drive for {source}"))];
    }
    drives.iter().flat_map(|drive| check_drive(drive)).collect()
}

/// Goes down through partitions, RAID and the device mapper, because only whole drives have a scheduler.
fn drives_under(device: &Path, layers: usize) -> BTreeSet<PathBuf> {
    let Ok(mut device) = fs::canonicalize(device) else { return BTreeSet::new() };
    if device.join("partition").exists() {
        device.pop();
    }
    let lower: Vec<_> = fs::read_dir(device.join("slaves")).into_iter().flatten().flatten().collect();
    if lower.is_empty() || layers == 0 {
        return [device].into();
    }
    lower.iter().flat_map(|entry| drives_under(&entry.path(), layers - 1)).collect()
}

fn check_drive(drive: &Path) -> Vec<Finding> {
    let name = drive.file_name().unwrap_or_default().to_string_lossy();
    let queue = |file| read(drive.join("queue").join(file));
    if name.starts_with("zram") || name.starts_with("ram") {
        let found = format!("{name} is in memory: nothing survives a reboot");
        return vec![Finding::problem("drive", found, "use a directory on a real drive")];
    }
    let scheduler = match queue("scheduler").as_deref().map(chosen) {
        None => Finding::unknown("scheduler", format!("{name} shows none")),
        Some("none") => Finding::ok("scheduler", format!("{name}: none")),
        Some(other) => Finding::warning(
            "scheduler",
            format!("{name}: {other}, though weirlog orders its own I/O"),
            format!("echo none > /sys/block/{name}/queue/scheduler"),
        ),
    };
    // A SCSI drive states its cache apart from the kernel's setting, which an administrator can overwrite.
    let mut stated = fs::read_dir(drive.join("device/scsi_disk")).into_iter().flatten().flatten();
    let caches = stated
        .any(|disk| read(disk.path().join("cache_type")).is_some_and(|is| is.starts_with("write back")));
    let cache = match queue("write_cache").as_deref() {
        Some("write back") => {
            Finding::ok("write cache", format!("{name}: write back, flushed by every sync"))
        }
        Some("write through") if caches => Finding::problem(
            "write cache",
            format!("{name} caches writes, and the kernel is set never to flush it"),
            format!("echo 'write back' > /sys/block/{name}/queue/write_cache"),
        ),
        Some("write through") => Finding::ok(
            "write cache",
            format!("{name}: write through, so it gets no flush and must keep its writes in a power cut"),
        ),
        _ => Finding::unknown("write cache", format!("{name} does not tell")),
    };
    vec![scheduler, cache]
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::super::finding::Level;
    use super::super::tree;
    use super::*;

    /// A mirror of a partition of nvme0n1 and the whole of sda.
    fn machine() -> tempfile::TempDir {
        let root = tree(&[
            ("sys/devices/nvme0n1/queue/scheduler", "[none] mq-deadline"),
            ("sys/devices/nvme0n1/queue/write_cache", "write through"),
            ("sys/devices/nvme0n1/nvme0n1p1/partition", "1"),
            ("sys/devices/sda/queue/scheduler", "none [bfq]"),
            ("sys/devices/sda/queue/write_cache", "write through"),
            ("sys/devices/sda/device/scsi_disk/0:0:0:0/cache_type", "write back"),
            ("sys/devices/md0/queue/scheduler", "none"),
            ("sys/devices/zram0/queue/scheduler", "none"),
            ("dev/nvme0n1p1", ""),
        ]);
        for (link, target) in [
            ("dev/block/9:0", "md0"),
            ("dev/block/253:0", "zram0"),
            ("class/block/nvme0n1p1", "nvme0n1/nvme0n1p1"),
            ("devices/md0/slaves/nvme0n1p1", "nvme0n1/nvme0n1p1"),
            ("devices/md0/slaves/sda", "sda"),
        ] {
            let link = root.path().join("sys").join(link);
            fs::create_dir_all(link.parent().unwrap()).unwrap();
            symlink(root.path().join("sys/devices").join(target), link).unwrap();
        }
        root
    }

    fn levels(device: &str, source: &str) -> Vec<Level> {
        check(machine().path(), device, source).iter().map(|finding| finding.level).collect()
    }

    #[test]
    fn each_drive_of_a_mirror_is_checked_and_named_in_its_fix() {
        assert_eq!(levels("9:0", "/dev/md0"), [Level::Ok, Level::Ok, Level::Warning, Level::Problem]);
        let scheduler = check(machine().path(), "9:0", "/dev/md0").remove(2);
        assert_eq!(scheduler.fix.unwrap(), "echo none > /sys/block/sda/queue/scheduler");
    }

    #[test]
    fn a_made_up_device_number_falls_back_on_the_source() {
        assert_eq!(levels("0:40", "/dev/nvme0n1p1"), [Level::Ok, Level::Ok]);
        assert_eq!(levels("0:40", "overlay"), [Level::Unknown]);
    }

    #[test]
    fn a_drive_made_of_memory_is_a_problem() {
        assert_eq!(levels("253:0", "/dev/zram0"), [Level::Problem]);
    }
}
