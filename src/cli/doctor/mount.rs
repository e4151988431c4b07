//! The file system that holds a directory, and how it is mounted.

use std::path::{Path, PathBuf};

use super::finding::Finding;
use super::read;

pub struct Mount {
    /// `MAJOR:MINOR`.
    pub device: String,
    pub source: String,
    point: PathBuf,
    kind: String,
    options: Vec<String>,
}

impl Mount {
    /// `path` has no symbolic link in it.
    pub fn holding(root: &Path, path: &Path) -> Option<Self> {
        let table = read(root.join("proc/self/mountinfo"))?;
        let above = table.lines().filter_map(Self::parse).filter(|mount| path.starts_with(&mount.point));
        // Of equals this takes the last, which is mounted over the others.
        above.max_by_key(|mount| mount.point.as_os_str().len())
    }

    fn parse(line: &str) -> Option<Self> {
        let (mount, file_system) = line.split_once(" - ")?;
        let [_, _, device, _, point, options, ..] = mount.split(' ').collect::<Vec<_>>()[..] else {
            return None;
        };
        let [kind, source, more, ..] = file_system.split(' ').collect::<Vec<_>>()[..] else { return None };
        Some(Self {
            device: device.to_owned(),
            source: unescape(source),
            point: unescape(point).into(),
            kind: kind.to_owned(),
            options: options.split(',').chain(more.split(',')).map(str::to_owned).collect(),
        })
    }

    pub fn is_in_memory(&self) -> bool {
        matches!(&*self.kind, "tmpfs" | "ramfs" | "devtmpfs" | "rootfs")
    }

    pub fn file_system(&self) -> Finding {
        const CHECK: &str = "file system";
        const FIX: &str = "use a directory on a local drive with XFS or ext4";
        let found = format!("{} on {}, mounted at {}", self.kind, self.source, self.point.display());
        match &*self.kind {
            "xfs" | "ext4" => Finding::ok(CHECK, found),
            _ if self.is_in_memory() => {
                Finding::problem(CHECK, format!("{found}: nothing survives a reboot"), FIX)
            }
            "overlay" => {
                let found = format!("{found}: the data goes when the container does");
                Finding::warning(CHECK, found, "mount a volume on XFS or ext4 here")
            }
            _ => Finding::warning(CHECK, format!("{found}: it may emulate direct I/O, and is untested"), FIX),
        }
    }

    pub fn options(&self) -> Vec<Finding> {
        const CHECK: &str = "mount options";
        let remount = |option| {
            format!("mount -o remount,{option} {}, and the same in /etc/fstab", self.point.display())
        };
        let mut findings = Vec::new();
        for option in &self.options {
            findings.push(match &**option {
                "nobarrier" | "barrier=0" => Finding::problem(
                    CHECK,
                    format!("{option}: a sync does not flush the drive"),
                    remount("barrier"),
                ),
                "volatile" | "fsync=volatile" => {
                    Finding::problem(CHECK, format!("{option}: a sync does nothing"), "mount a volume here")
                }
                "data=journal" => Finding::warning(
                    CHECK,
                    "data=journal: writes go through the page cache and are made twice",
                    "take it out of /etc/fstab, and mount again",
                ),
                "discard" => Finding::warning(
                    CHECK,
                    "discard: commits queue behind the trimming of deleted segments",
                    "take it out of /etc/fstab, mount again, and systemctl enable --now fstrim.timer",
                ),
                _ => continue,
            });
        }
        if !self.options.iter().any(|option| option == "noatime") {
            findings.push(Finding::warning(
                CHECK,
                "no noatime: a read may cause a write",
                remount("noatime"),
            ));
        }
        if findings.is_empty() {
            findings.push(Finding::ok(CHECK, "noatime"));
        }
        findings
    }
}

/// The backslash comes last, so that what it leaves is not taken for another escape.
fn unescape(field: &str) -> String {
    field.replace(r"\040", " ").replace(r"\011", "\t").replace(r"\012", "\n").replace(r"\134", r"\")
}

#[cfg(test)]
mod tests {
    use super::super::finding::Level;
    use super::super::tree;
    use super::*;

    const TABLE: &str = r"30 1 254:0 / / rw,relatime shared:1 - ext4 /dev/vda rw,discard,nobarrier
31 30 259:1 / /mnt/fast\040disk rw,noatime - xfs /dev/nvme0n1p1 rw,attr2
32 30 8:0 / /srv rw,noatime - xfs /dev/sda rw
33 32 0:31 / /srv rw - tmpfs tmpfs rw,size=4k
34 30 0:32 / /nfs rw,noatime - nfs4 filer:/x rw
a line of another form";

    fn mount(path: &str) -> Mount {
        Mount::holding(tree(&[("proc/self/mountinfo", TABLE)]).path(), Path::new(path)).unwrap()
    }

    #[test]
    fn a_directory_belongs_to_the_deepest_and_latest_mount_above_it() {
        let devices = ["/mnt/fast disk/data", "/srv/data", "/srvx"].map(|path| mount(path).device);
        assert_eq!(devices, ["259:1", "0:31", "254:0"]);
    }

    #[test]
    fn memory_is_a_problem_and_an_untested_file_system_a_warning() {
        let levels = ["/", "/srv", "/nfs"].map(|path| mount(path).file_system().level);
        assert_eq!(levels, [Level::Ok, Level::Problem, Level::Warning]);
    }

    #[test]
    fn only_an_option_that_loses_data_is_a_problem() {
        let levels = |path| mount(path).options().iter().map(|finding| finding.level).collect::<Vec<_>>();
        assert_eq!(levels("/"), [Level::Warning, Level::Problem, Level::Warning]);
        assert_eq!(levels("/mnt/fast disk"), [Level::Ok]);
    }
}
