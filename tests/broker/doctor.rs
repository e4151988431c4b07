//! `weirlog doctor` on the real host. What it makes of other hosts is tested beside its code.

use std::fs;
use std::process::Command;

use serde_json::Value;

use crate::harness::{scratch, weirlog};

/// The exit status, and the report.
fn examine(command: &mut Command) -> (i32, Value) {
    let output = command.arg("--json").output().unwrap();
    let report = serde_json::from_slice(&output.stdout);
    (output.status.code().unwrap(), report.unwrap_or_else(|_| panic!("{output:?}")))
}

fn finding<'a>(findings: &'a Value, check: &str) -> &'a Value {
    let found = findings.as_array().unwrap().iter().find(|finding| finding["check"] == check);
    found.unwrap_or_else(|| panic!("no {check} in {findings:#}"))
}

#[test]
fn a_disk_is_measured_and_nothing_is_created_or_left() {
    let dir = scratch();
    let (status, report) = examine(weirlog().args(["doctor", "--data-dir"]).arg(dir.path().join("a/b")));
    // The machine that runs the tests may be mounted without barriers.
    assert_eq!(status, i32::from(report["problems"] != 0), "{report:#}");
    assert_eq!(finding(&report["host"], "io_uring")["level"], "ok");
    let directory = &report["directories"][0];
    for check in ["directory", "direct I/O"] {
        assert_eq!(finding(&directory["findings"], check)["level"], "ok", "{report:#}");
    }
    for figure in ["syncs", "write_bytes_per_second"] {
        assert!(directory["speed"][figure].as_u64().unwrap() > 0, "{report:#}");
    }
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 0);
}

#[test]
fn limits_that_stop_a_broker_are_problems_with_a_fix() {
    let mut command = Command::new("prlimit");
    command.args(["--memlock=65536", "--nofile=100", env!("CARGO_BIN_EXE_weirlog")]);
    let (status, report) = examine(command.args(["doctor", "--data-dir", "/dev/null"]));
    assert_eq!(status, 1);
    for (check, fix) in [("locked memory", "ulimit -l"), ("open files", "ulimit -n")] {
        let finding = finding(&report["host"], check);
        assert!(finding["level"] == "problem" && finding["fix"].as_str().unwrap().contains(fix), "{finding}");
    }
}

#[test]
fn each_directory_that_cannot_keep_data_is_named_with_its_fix() {
    let dir = scratch();
    let file = dir.path().join("a\x1b[2Jfile");
    fs::write(&file, "").unwrap();
    let output =
        weirlog().args(["doctor", "--data-dir", "/dev/shm/weirlog", "--data-dir"]).arg(file).output();
    let output = output.unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    assert_eq!(output.status.code(), Some(1));
    for expected in ["nothing survives a reboot", "fix: use a directory on", "not a directory", "2 problems"]
    {
        assert!(text.contains(expected), "no {expected} in {text}");
    }
    assert!(!text.contains('\x1b'));
}
