//! A start that cannot work ends with a short message that names the fix.

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::{fs, thread};

use crate::harness::{Broker, mortal_weirlog, scratch, weirlog};

fn serve_in(mut command: Command, dir: &Path) -> Command {
    command.args(["serve", "--listen", "127.0.0.1:0", "--data-dir"]).arg(dir);
    command
}

#[track_caller]
fn assert_refused(command: &mut Command, words: &[&str]) {
    let output = command.output().unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    let message = said.lines().last().unwrap_or_default();
    assert_eq!(output.status.code(), Some(1), "{said}");
    assert!(message.starts_with("error: ") && words.iter().all(|word| message.contains(word)), "{said}");
}

#[test]
fn it_says_where_it_serves_and_holds_little_memory_when_idle() {
    let broker = Broker::start();
    broker.wait_for_log(&format!(
        "ready on {}, 2 shards, data in {}, direct I/O on",
        broker.address,
        broker.dir.path().display()
    ));
    assert!(broker.peak_resident_bytes() < 50 << 20, "{} bytes", broker.peak_resident_bytes());
}

#[test]
fn a_port_or_a_directory_in_use_is_refused() {
    let (broker, other) = (Broker::start(), scratch());
    let mut same_port = weirlog();
    same_port.args(["serve", "--listen", &broker.address, "--data-dir"]).arg(other.path());
    assert_refused(&mut same_port, &["cannot listen on", &broker.address, "--listen"]);
    let pid = format!("(pid {})", broker.process.id());
    assert_refused(&mut serve_in(weirlog(), broker.dir.path()), &["cannot lock", &pid, "--data-dir"]);
}

#[test]
fn metadata_that_is_older_than_the_data_is_refused_every_time_and_costs_no_record() {
    let mut broker = Broker::start();
    let log = broker.path("metadata/log");
    let old = fs::read(&log).unwrap();
    broker.client().create("t", 1, &[]);
    broker.client().produce("t", 0, crate::wire::batch(&[b"kept"]));
    broker.end("KILL");
    let whole = fs::read(&log).unwrap();
    fs::write(&log, old).unwrap();
    for _ in 0..3 {
        assert_refused(&mut serve_in(weirlog(), broker.dir.path()), &["restore the newer metadata"]);
    }
    fs::write(&log, whole).unwrap();
    broker.restart();
    assert_eq!(broker.client().read("t", 0, 0).len(), 1);
}

#[test]
fn kafkas_directory_is_refused_and_left_untouched() {
    let dir = scratch();
    fs::write(dir.path().join("meta.properties"), "version=1\n").unwrap();
    assert_refused(&mut serve_in(weirlog(), dir.path()), &["belongs to Apache Kafka", "--data-dir"]);
    assert_eq!(dir.path().read_dir().unwrap().count(), 1);
}

#[test]
fn an_unwritable_directory_is_refused() {
    let dir = scratch();
    fs::write(dir.path().join("file"), "").unwrap();
    assert_refused(&mut serve_in(weirlog(), &dir.path().join("file")), &["cannot write to", "--data-dir"]);
    fs::set_permissions(dir.path(), fs::Permissions::from_mode(0o555)).unwrap();
    // Root ignores permissions unless it gives up this capability.
    let mut command = weirlog();
    if fs::write(dir.path().join("probe"), "").is_ok() {
        command = Command::new("setpriv");
        command.args(["--bounding-set", "-dac_override", env!("CARGO_BIN_EXE_weirlog")]);
    }
    assert_refused(
        &mut serve_in(command, dir.path()),
        &["cannot write to", "Permission denied", "--data-dir"],
    );
    fs::set_permissions(dir.path(), fs::Permissions::from_mode(0o755)).unwrap();
}

#[test]
fn too_little_locked_memory_is_refused() {
    let (dir, mut limited) = (scratch(), Command::new("prlimit"));
    limited.args(["--memlock=65536:65536", env!("CARGO_BIN_EXE_weirlog")]);
    assert_refused(&mut serve_in(limited, dir.path()), &["64 KiB", "ulimit -l"]);
}

const FAIL: u32 = libc::SECCOMP_RET_ERRNO | libc::EPERM as u32;

/// Under a seccomp filter like a container's: `call` gets the `verdict`, and all else is allowed.
fn denying(call: libc::c_long, verdict: u32, mut command: Command) -> Command {
    let deny = move || {
        let step = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
        let mut filter = [
            step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
            step(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, 1, call as u32),
            step(libc::BPF_RET | libc::BPF_K, 0, verdict),
            step(libc::BPF_RET | libc::BPF_K, 0, libc::SECCOMP_RET_ALLOW),
        ];
        let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
        // SAFETY: the program and its filter outlive the call, which copies them.
        let failed = unsafe {
            libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0
                || libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &raw const program) != 0
        };
        if failed { Err(std::io::Error::last_os_error()) } else { Ok(()) }
    };
    // SAFETY: the closure makes only system calls, which is allowed between fork and exec.
    unsafe { command.pre_exec(deny) };
    command
}

#[test]
fn denied_io_uring_is_refused() {
    let (dir, command) = (scratch(), denying(libc::SYS_io_uring_setup, FAIL, weirlog()));
    assert_refused(&mut serve_in(command, dir.path()), &["io_uring is denied", "seccomp"]);
}

fn seccomp_filters(pid: u32) -> Option<usize> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    status.lines().find_map(|line| line.strip_prefix("Seccomp_filters:")?.trim().parse().ok())
}

/// Runs a broker until it is ready. Returns its log so far, and how many seccomp filters it has.
#[track_caller]
fn until_ready(command: Command, dir: &Path, shards: &str) -> (String, Option<usize>) {
    let mut broker =
        serve_in(command, dir).args(["--shards", shards]).stderr(Stdio::piped()).spawn().unwrap();
    let (mut lines, mut log) = (BufReader::new(broker.stderr.take().unwrap()), String::new());
    while !log.contains("ready on") && lines.read_line(&mut log).is_ok_and(|bytes| bytes > 0) {}
    let filters = seccomp_filters(broker.id());
    broker.kill().unwrap();
    let status = broker.wait().unwrap();
    assert!(log.contains("ready on"), "{status}: {log}");
    (log, filters)
}

#[test]
fn shards_on_several_cpus_skip_the_sleep_barrier_and_serve_even_if_they_may_not() {
    let mitigation = fs::read_to_string("/sys/devices/system/cpu/vulnerabilities/spec_store_bypass");
    let can_show = cfg!(target_arch = "x86_64")
        && thread::available_parallelism().unwrap().get() > 1
        && !mitigation.is_ok_and(|text| text.contains("seccomp"));
    let Some(ours) = seccomp_filters(std::process::id()).filter(|_| can_show) else {
        return writeln!(
            io::stderr(),
            "SKIPPED: the sleep barrier's test takes two x86-64 CPUs and Linux 5.16"
        )
        .unwrap();
    };
    let added_and_warned = |command, shards| {
        let (log, filters) = until_ready(command, scratch().path(), shards);
        (filters.unwrap() - ours, log.contains("seccomp"))
    };
    assert_eq!(added_and_warned(weirlog(), "1"), (0, false));
    assert_eq!(added_and_warned(weirlog(), "2"), (1, false));
    let as_by_systemd = denying(libc::SYS_seccomp, libc::SECCOMP_RET_KILL_PROCESS, weirlog());
    assert_eq!(added_and_warned(as_by_systemd, "2"), (2, false));
    assert_eq!(added_and_warned(denying(libc::SYS_prctl, FAIL, weirlog()), "2"), (1, true));
}

#[test]
fn the_fewest_descriptors_that_it_accepts_are_enough_to_cut_a_torn_tail_off_every_partition() {
    for (shards, descriptors) in [("1", "--nofile=156"), ("2", "--nofile=248")] {
        let mut broker = Broker::start();
        broker.client().create("t", 400, &[]);
        broker.end("TERM");
        for partition in 0..400 {
            fs::write(broker.path(&format!("t-{partition}/{:020}.log", 0)), [1; 100]).unwrap();
        }
        let (log, _) = until_ready(mortal_weirlog(&["prlimit", descriptors]), broker.dir.path(), shards);
        assert_eq!(log.matches("ends with an unfinished write").count(), 400);
    }
}

#[test]
fn recovery_takes_a_thread_for_each_cpu_if_there_is_memory_for_them() {
    let cpus = thread::available_parallelism().unwrap().get().min(2);
    for (memory, threads) in [("weirlog.memory.bytes=1GiB", cpus), ("weirlog.memory.bytes=512MiB", 1)] {
        let (mut broker, _) = Broker::with_topic(&[memory]);
        broker.kill_and_restart(2);
        broker.wait_for_log(&format!("with {threads} of 2 shards' CPUs"));
    }
}

#[test]
fn a_bad_setting_is_named() {
    let dir = scratch();
    assert_refused(
        serve_in(weirlog(), dir.path()).args(["--override", "num.partitions=many"]),
        &["num.partitions"],
    );
    assert_refused(serve_in(weirlog(), dir.path()).args(["--cpus", "1000"]), &["--cpus", "1000"]);
}

#[test]
fn a_used_directory_keeps_its_node_id_and_misses_each_of_its_own_files() {
    let mut broker = Broker::with(&["node.id=4"]);
    broker.client().create("t", 1, &[]);
    broker.end("TERM");
    let again = || serve_in(weirlog(), broker.dir.path());
    assert_refused(again().args(["--override", "node.id=5"]), &["belongs to node 4", "node.id=4"]);
    for name in ["identity", "metadata/log", "journal/start.checkpoint"] {
        let (path, away) = (broker.path(name), broker.path("away"));
        fs::rename(&path, &away).unwrap();
        assert_refused(&mut again(), &[name, "missing"]);
        fs::rename(&away, &path).unwrap();
    }
}
