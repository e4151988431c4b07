//! What all shards share: io_uring, this process's limits, the CPUs and memory.

use std::collections::BTreeSet;
use std::path::Path;

use indicatif::HumanBytes;

use super::finding::Finding;
use super::{chosen, read};
use crate::broker::plan::{Host, Plan};
use crate::cli::output::{counted, some_of};
use crate::config::BrokerConfig;
use crate::platform::uring;

/// Enough for 8,000 connections, and for the segments of as many busy partitions.
const OPEN_FILES_ADVISED: usize = 16_384;
const MEMLOCK_MIN_BYTES: u64 = 512 << 10;
const MEMLOCK_ADVISED_BYTES: u64 = 8 << 20;

pub fn check(root: &Path) -> Vec<Finding> {
    let host = Host::measure();
    vec![
        io_uring(root),
        locked_memory(root),
        open_files(&host),
        cpus(&host),
        governor(root, &host.allowed_cpus),
        huge_pages(root),
        page_reporting(root),
    ]
}

/// Starts an executor as a shard does, so that whatever would stop a shard shows.
fn io_uring(root: &Path) -> Finding {
    let kernel = read(root.join("proc/sys/kernel/osrelease")).unwrap_or_default();
    match uring::start("doctor", None, async || ()).map(uring::Executor::join) {
        Ok(()) => Finding::ok("io_uring", format!("works, on Linux {kernel}")),
        Err(error) => Finding::problem("io_uring", error.to_string(), io_uring_fix(root)),
    }
}

fn io_uring_fix(root: &Path) -> &'static str {
    let disabled = read(root.join("proc/sys/kernel/io_uring_disabled"));
    let status = read(root.join("proc/self/status")).unwrap_or_default();
    if disabled.is_some_and(|value| value != "0") {
        "sysctl kernel.io_uring_disabled=0, and keep it in /etc/sysctl.d"
    } else if status.lines().any(|line| line.split_whitespace().eq(["Seccomp:", "2"])) {
        "a seccomp filter is in force: allow io_uring_setup, io_uring_enter and io_uring_register in it"
    } else {
        "mend the limits below, or use Linux 5.8 or later, built with CONFIG_IO_URING"
    }
}

/// The hard limit counts, since weirlog raises the soft one to it.
fn locked_memory(root: &Path) -> Finding {
    const CHECK: &str = "locked memory";
    const FIX: &str = "ulimit -l 8192, or LimitMEMLOCK=8M in a systemd unit";
    let limits = read(root.join("proc/self/limits")).unwrap_or_default();
    let hard =
        limits.lines().find_map(|line| line.strip_prefix("Max locked memory")?.split_whitespace().nth(1));
    let Some(hard) = hard else { return Finding::unknown(CHECK, "/proc/self/limits does not tell") };
    let Ok(bytes) = hard.parse() else { return Finding::ok(CHECK, hard) };
    let limit = HumanBytes(bytes);
    match bytes {
        ..MEMLOCK_MIN_BYTES => Finding::problem(CHECK, format!("{limit}, and io_uring needs 512 KiB"), FIX),
        MEMLOCK_MIN_BYTES..MEMLOCK_ADVISED_BYTES => {
            Finding::warning(CHECK, format!("{limit}, which is enough for a few shards only"), FIX)
        }
        _ => Finding::ok(CHECK, limit.to_string()),
    }
}

fn open_files(host: &Host) -> Finding {
    const CHECK: &str = "open files";
    const FIX: &str = "ulimit -n 65536, or LimitNOFILE=65536 in a systemd unit";
    let plan = match Plan::new(&BrokerConfig::default(), host) {
        Ok(plan) => plan,
        Err(error) => return Finding::problem(CHECK, error.to_string(), FIX),
    };
    let found = format!("{}, which allows {}", host.descriptors, counted(plan.connections, "connection"));
    if host.descriptors < OPEN_FILES_ADVISED {
        return Finding::warning(CHECK, found, FIX);
    }
    Finding::ok(CHECK, found)
}

fn cpus(host: &Host) -> Finding {
    let (allowed, usable) = (host.allowed_cpus.len(), host.usable_cpus.len());
    if usable < allowed {
        let found = format!("a quota allows {usable} of {allowed}, and stops every shard when it is spent");
        return Finding::warning(
            "CPUs",
            found,
            "give whole CPUs instead: --cpuset-cpus, or AllowedCPUs= in a unit",
        );
    }
    Finding::ok(
        "CPUs",
        format!("{}, with {} of memory", counted(usable, "shard"), HumanBytes(host.memory_bytes)),
    )
}

fn governor(root: &Path, cpus: &[usize]) -> Finding {
    let of = |cpu| read(root.join(format!("sys/devices/system/cpu/cpu{cpu}/cpufreq/scaling_governor")));
    let governors: BTreeSet<_> = cpus.iter().filter_map(of).collect();
    if governors.is_empty() {
        Finding::unknown("governor", "this kernel does not set the CPUs' frequency")
    } else if governors.iter().all(|governor| governor == "performance") {
        Finding::ok("governor", "performance")
    } else {
        let found = format!("{}: a shard wakes on a slow CPU", some_of(governors));
        Finding::warning("governor", found, "cpupower frequency-set -g performance")
    }
}

fn huge_pages(root: &Path) -> Finding {
    const FILE: &str = "sys/kernel/mm/transparent_hugepage/enabled";
    match read(root.join(FILE)).as_deref().map(chosen) {
        None => Finding::unknown("huge pages", "this kernel shows no transparent huge pages"),
        Some("never") => Finding::warning(
            "huge pages",
            "never, which slows large writes",
            format!("echo madvise > /{FILE}"),
        ),
        Some(mode) => Finding::ok("huge pages", mode),
    }
}

fn page_reporting(root: &Path) -> Finding {
    const CHECK: &str = "page reports";
    /// `VIRTIO_BALLOON_F_REPORTING`. A device's `features` has one digit for each bit, lowest first.
    const FEATURE: usize = 5;
    let buses = root.join("sys/bus");
    if !buses.is_dir() {
        return Finding::unknown(CHECK, "/sys/bus is hidden");
    }
    let balloons = buses.join("virtio/drivers/virtio_balloon").read_dir().into_iter().flatten().flatten();
    let mut features = balloons.filter_map(|balloon| read(balloon.path().join("features")));
    if features.any(|bits| bits.chars().nth(FEATURE) == Some('1')) {
        return Finding::warning(
            CHECK,
            "a virtio balloon hands free pages to the host, which may stall the disk meanwhile",
            "turn free page reporting off on the host, or keep programs that fill the page cache off this machine",
        );
    }
    Finding::ok(CHECK, "no virtio balloon reports free pages")
}

#[cfg(test)]
mod tests {
    use super::super::finding::Level;
    use super::super::tree;
    use super::*;

    fn host(descriptors: usize, usable_cpus: Vec<usize>) -> Host {
        Host { allowed_cpus: vec![0, 1], usable_cpus, memory_bytes: 1 << 30, descriptors }
    }

    #[test]
    fn what_the_host_hides_is_no_fault() {
        let root = tree(&[]);
        let root = root.path();
        let findings = [locked_memory(root), governor(root, &[0]), huge_pages(root), page_reporting(root)];
        assert_eq!(findings.map(|finding| finding.level), [Level::Unknown; 4]);
    }

    #[test]
    fn only_the_hard_limit_on_locked_memory_counts() {
        let level = |hard| {
            let line = format!("Max locked memory         65536                {hard}              bytes");
            locked_memory(tree(&[("proc/self/limits", &line)]).path()).level
        };
        let levels = ["65536", "524288", "8388608", "unlimited"].map(level);
        assert_eq!(levels, [Level::Problem, Level::Warning, Level::Ok, Level::Ok]);
    }

    #[test]
    fn open_files_are_a_problem_only_where_the_broker_would_not_start() {
        let levels = [200, 1024, 65_536].map(|limit| open_files(&host(limit, vec![0, 1])).level);
        assert_eq!(levels, [Level::Problem, Level::Warning, Level::Ok]);
    }

    #[test]
    fn a_cpu_quota_gets_a_warning() {
        assert_eq!(cpus(&host(1024, vec![0])).level, Level::Warning);
        assert_eq!(cpus(&host(1024, vec![0, 1])).level, Level::Ok);
    }

    #[test]
    fn only_the_governors_of_our_own_cpus_count() {
        let root = tree(&[
            ("sys/devices/system/cpu/cpu0/cpufreq/scaling_governor", "powersave"),
            ("sys/devices/system/cpu/cpu1/cpufreq/scaling_governor", "performance"),
        ]);
        assert_eq!(governor(root.path(), &[1]).level, Level::Ok);
        assert!(governor(root.path(), &[0, 1]).fix.unwrap().starts_with("cpupower"));
    }

    #[test]
    fn huge_pages_may_be_anything_but_off() {
        let level =
            |modes| huge_pages(tree(&[("sys/kernel/mm/transparent_hugepage/enabled", modes)]).path()).level;
        assert_eq!(
            ["always [madvise] never", "always madvise [never]"].map(level),
            [Level::Ok, Level::Warning]
        );
    }

    #[test]
    fn only_a_balloon_that_reports_free_pages_gets_a_warning() {
        let level = |driver, bits| {
            let file = format!("sys/bus/virtio/drivers/{driver}/virtio0/features");
            page_reporting(tree(&[(&file, bits)]).path()).level
        };
        assert_eq!(level("virtio_balloon", "01100101"), Level::Warning);
        assert_eq!(level("virtio_balloon", "01111011"), Level::Ok);
        assert_eq!(level("virtio_blk", "01100101"), Level::Ok);
    }

    #[test]
    fn the_fix_for_io_uring_names_what_denies_it() {
        let fix = |file, contents| io_uring_fix(tree(&[(file, contents)]).path());
        assert!(fix("proc/sys/kernel/io_uring_disabled", "2").starts_with("sysctl"));
        assert!(fix("proc/self/status", "Name:\tweirlog\nSeccomp:\t2").contains("seccomp"));
        assert!(fix("proc/self/status", "Seccomp:\t0").contains("CONFIG_IO_URING"));
    }
}
