//! What the host allows this process: CPUs, memory, descriptors, io_uring, and each directory's file system.

use std::ffi::{CStr, CString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;
use std::{fs, io, mem, thread};

/// glommio refuses to start with less.
const MEMLOCK_MIN_BYTES: u64 = 512 << 10;
const MEMLOCK_FIX: &str = "raise it with `ulimit -l 8192`, or LimitMEMLOCK=8M in a systemd unit";

pub(super) fn checked(result: libc::c_int) -> io::Result<()> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// The CPUs that this thread may run on.
pub fn allowed_cpus() -> Vec<usize> {
    // SAFETY: an all-zero set is valid, the kernel is told its size, and indexes stay below that size.
    unsafe {
        let mut set: libc::cpu_set_t = mem::zeroed();
        libc::sched_getaffinity(0, size_of_val(&set), &raw mut set);
        (0..libc::CPU_SETSIZE as usize).filter(|&cpu| libc::CPU_ISSET(cpu, &set)).collect()
    }
}

/// As many of the allowed CPUs as the cgroup's quota can keep busy.
pub fn usable_cpus() -> Vec<usize> {
    let mut cpus = allowed_cpus();
    cpus.truncate(thread::available_parallelism().map_or(1, usize::from));
    cpus
}

pub(super) fn pin_thread(cpu: usize) -> io::Result<()> {
    confine_thread(&[cpu])
}

/// Keeps this thread, and those it starts, on `cpus`.
pub fn confine_thread(cpus: &[usize]) -> io::Result<()> {
    // SAFETY: as in `allowed_cpus`.
    let result = unsafe {
        let mut set: libc::cpu_set_t = mem::zeroed();
        for &cpu in cpus.iter().filter(|&&cpu| cpu < libc::CPU_SETSIZE as usize) {
            libc::CPU_SET(cpu, &mut set);
        }
        libc::sched_setaffinity(0, size_of_val(&set), &raw const set)
    };
    checked(result).map_err(|error| io::Error::other(format!("cannot run on CPUs {cpus:?}: {error}")))
}

/// The machine's memory, or the lowest limit of this process's cgroups if that is less.
pub fn memory_bytes() -> u64 {
    // SAFETY: `sysconf` takes no pointer.
    let machine = unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) * libc::sysconf(libc::_SC_PAGESIZE) } as u64;
    let memberships = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    cgroup_memory_limit(&memberships, Path::new("/sys/fs/cgroup")).map_or(machine, |limit| limit.min(machine))
}

fn cgroup_memory_limit(memberships: &str, mount: &Path) -> Option<u64> {
    let limits = memberships.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
        let (root, file) = match controllers {
            "" => (mount.to_owned(), "memory.max"),
            "memory" => (mount.join("memory"), "memory.limit_in_bytes"),
            _ => return None,
        };
        let limit = |group| fs::read_to_string(root.join(group).join(file)).ok()?.trim().parse().ok();
        Path::new(group).ancestors().filter_map(limit).min()
    });
    limits.min()
}

/// Raises a soft limit to the hard one, and returns it.
fn raise_limit(resource: libc::__rlimit_resource_t) -> u64 {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: each call gets a pointer to a live `rlimit`.
    unsafe {
        libc::getrlimit(resource, &raw mut limit);
        let raised = libc::rlimit { rlim_cur: limit.rlim_max, ..limit };
        if libc::setrlimit(resource, &raw const raised) == 0 { raised.rlim_cur } else { limit.rlim_cur }
    }
}

/// How many descriptors this process may hold, after taking all it is allowed.
pub fn open_file_limit() -> usize {
    raise_limit(libc::RLIMIT_NOFILE).min(1 << 20) as usize
}

/// Finds the real reason why io_uring cannot be used. glommio would panic about an old kernel.
pub(super) fn check_io_uring() -> io::Result<()> {
    let memlock = raise_limit(libc::RLIMIT_MEMLOCK);
    if memlock < MEMLOCK_MIN_BYTES {
        let kib = memlock >> 10;
        let text =
            format!("io_uring needs 512 KiB of locked memory, and the limit is {kib} KiB: {MEMLOCK_FIX}");
        return Err(io::Error::other(text));
    }
    let mut parameters = [0_u64; 15];
    // SAFETY: `struct io_uring_params` is 120 bytes, and all zeroes asks for the defaults.
    let ring = unsafe { libc::syscall(libc::SYS_io_uring_setup, 2, parameters.as_mut_ptr()) } as libc::c_int;
    if let Err(error) = checked(ring) {
        return Err(match error.raw_os_error() {
            Some(libc::EPERM | libc::EACCES | libc::ENOSYS) => io::Error::other(format!(
                "io_uring is denied: {error}. It needs Linux 5.8 or later, `sysctl kernel.io_uring_disabled=0`, \
                 and in a container a seccomp profile that allows io_uring_setup, io_uring_enter and \
                 io_uring_register"
            )),
            _ => explain_ring_failure(&error.to_string()),
        });
    }
    // SAFETY: the descriptor was opened just above and is used nowhere else.
    checked(unsafe { libc::close(ring) })
}

pub(super) fn explain_ring_failure(cause: &str) -> io::Error {
    io::Error::other(format!(
        "cannot set up io_uring: {cause}. Each shard needs open files and locked memory: use fewer shards, \
         or check `ulimit -n` and the locked-memory limit ({MEMLOCK_FIX})"
    ))
}

pub struct FileSystem {
    pub free_bytes: u64,
    pub total_bytes: u64,
    /// It lives in RAM: there is no direct I/O, and nothing survives a power cut.
    pub in_memory: bool,
}

pub fn file_system(path: &Path) -> io::Result<FileSystem> {
    let path = CString::new(path.as_os_str().as_bytes())?;
    // SAFETY: an all-zero `statfs` is valid, and both pointers are live for the call.
    let found = unsafe {
        let mut found: libc::statfs = mem::zeroed();
        checked(libc::statfs(path.as_ptr(), &raw mut found))?;
        found
    };
    Ok(FileSystem {
        free_bytes: found.f_bavail * found.f_bsize as u64,
        total_bytes: found.f_blocks * found.f_bsize as u64,
        in_memory: found.f_type == libc::TMPFS_MAGIC,
    })
}

pub fn thread_cpu_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to one live `timespec`.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &raw mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

pub fn host_name() -> String {
    let mut name = [0_u8; 256];
    // SAFETY: the kernel is told a size one short of the buffer's, so a terminator remains.
    unsafe { libc::gethostname(name.as_mut_ptr().cast(), name.len() - 1) };
    CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_limit_on_the_way_up_a_cgroup_tree_counts() {
        let mount = tempfile::tempdir().unwrap();
        let set = |file: &str, value| {
            let path = mount.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, value).unwrap();
        };
        set("a/b/memory.max", "max\n");
        set("a/memory.max", "2000\n");
        set("memory/old/memory.limit_in_bytes", "1000\n");
        assert_eq!(cgroup_memory_limit("0::/a/b\n", mount.path()), Some(2000));
        assert_eq!(cgroup_memory_limit("4:memory:/old\n1:cpu:/\n0::/", mount.path()), Some(1000));
        assert_eq!(cgroup_memory_limit("0::/elsewhere\n", mount.path()), None);
    }
}
