//! What commands do when their terminal closes.

use std::io::{self, BufRead, BufReader};
use std::path::Path;
use std::process::Child;
use std::time::Duration;
use std::{fs, thread};

use serde_json::Value;

use crate::harness::{Broker, eventually, mortal_weirlog, scratch, signal};
use crate::wire::{Client, batch};

const CAUGHT: &str = "--default-signal=HUP";
const AS_BY_NOHUP: &str = "--ignore-signal=HUP";
const LOAD: &str = "load --duration 10m --warmup 0s --rate 5000 --json report.json";
const SERVE: &str = "serve --shards 1 --listen 127.0.0.1:0";

/// Returns once a line of its output has `mark`, with the rest of that line. After that, its output is closed.
fn start(dir: &Path, hangups: &str, line: &str, mark: &str) -> (Child, String) {
    let (output, writer) = io::pipe().unwrap();
    let child = mortal_weirlog(&["env", hangups])
        .args(line.split(' '))
        .current_dir(dir)
        .stdout(writer.try_clone().unwrap())
        .stderr(writer)
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(output).lines().map_while(Result::ok);
    let rest = lines.find_map(|line| Some(line.split_once(mark)?.1.to_owned()));
    (child, rest.expect("it starts"))
}

#[track_caller]
fn ends_well_on(name: &str, mut child: Child) {
    signal(&child, name);
    assert_eq!(eventually("it has ended", || child.try_wait().unwrap()).code(), Some(0));
}

fn is_verified(dir: &Path) -> bool {
    let report: Value = serde_json::from_slice(&fs::read(dir.join("report.json")).unwrap()).unwrap();
    report["verified"] == true
}

#[test]
fn a_load_reports_and_leaves_no_data() {
    let dir = scratch();
    ends_well_on("HUP", start(dir.path(), CAUGHT, LOAD, "consume ").0);
    assert!(is_verified(dir.path()));
    assert_eq!(dir.path().read_dir().unwrap().count(), 1);
}

#[test]
fn a_load_that_awaits_its_last_answers_still_verifies_them() {
    let (dir, (broker, mut client)) = (scratch(), Broker::with_topic(&[]));
    let line = format!("{} --topic t --bootstrap {}", LOAD.replace("10m", "4s"), broker.address);
    let process = &broker.process;
    let (mut load, _) = thread::scope(|scope| {
        scope.spawn(move || {
            eventually("the load is flowing", || (client.offset("t", 0, -1).1 > 0).then_some(()));
            signal(process, "STOP");
        });
        start(dir.path(), CAUGHT, &line, "(draining)")
    });
    signal(&load, "HUP");
    // Time in which to give up, wrongly.
    thread::sleep(Duration::from_millis(300));
    signal(process, "CONT");
    assert!(load.wait().unwrap().success());
    assert!(is_verified(dir.path()));
}

#[test]
fn a_broker_stops_cleanly() {
    let (dir, sent) = (scratch(), batch(&[b"value"]));
    let (broker, ready) = start(dir.path(), CAUGHT, SERVE, "ready on ");
    let mut client = Client::connect(ready.split([',', ' ']).next().unwrap());
    client.create("t", 1, &[]);
    client.produce("t", 0, sent.clone());
    ends_well_on("HUP", broker);
    assert_eq!(fs::read(dir.path().join("data/t-0/00000000000000000000.log")).unwrap().len(), sent.len());
}

#[test]
fn under_nohup_none_of_them_notices() {
    for (line, mark) in [(LOAD, "consume "), (SERVE, "ready on "), ("cluster local -n 1 -p 0", "Ctrl-C")] {
        let dir = scratch();
        let (child, _) = start(dir.path(), AS_BY_NOHUP, line, mark);
        let status = fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap();
        let ignored = status.lines().find_map(|line| line.strip_prefix("SigIgn:")).unwrap().trim();
        assert_eq!(u64::from_str_radix(ignored, 16).unwrap() & 1, 1, "{line}");
        ends_well_on("TERM", child);
    }
}
