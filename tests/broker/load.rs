//! The load generator, run as a user runs it.

use std::path::Path;
use std::process::{Child, Output, Stdio};

use serde_json::Value;

use crate::harness::{Broker, eventually, scratch, signal, weirlog};

#[path = "load_kinds.rs"]
mod kinds;
#[path = "load_reports.rs"]
mod reports;

/// `line` is split at spaces.
fn load_in(dir: &Path, line: &str) -> Output {
    weirlog().current_dir(dir).arg("load").args(line.split(' ')).output().unwrap()
}

/// Runs on topic `t`, and returns the exit status, the JSON and the text.
fn measure(broker: &Broker, flags: &str) -> (Option<i32>, Value, String) {
    let output =
        load_in(Path::new("."), &format!("--bootstrap {} --topic t --json - {flags}", broker.address));
    let json = serde_json::from_slice(&output.stdout).unwrap_or_default();
    (output.status.code(), json, String::from_utf8(output.stderr).unwrap())
}

#[track_caller]
fn succeed(broker: &Broker, flags: &str) -> (Value, String) {
    let (status, json, text) = measure(broker, flags);
    assert_eq!(status, Some(0), "{flags}: {text}");
    (json, text)
}

fn start_load(broker: &Broker, flags: &str) -> Child {
    let mut command = weirlog();
    command.args(["load", "--bootstrap", &broker.address, "--topic", "t", "--warmup", "0s", "--json", "-"]);
    command.args(flags.split(' ')).stdout(Stdio::piped()).spawn().unwrap()
}

fn report(load: Child) -> (bool, Value) {
    let output = load.wait_with_output().unwrap();
    (output.status.success(), serde_json::from_slice(&output.stdout).unwrap())
}

fn wait_for_records(broker: &Broker, more: i64) {
    let mut client = broker.client();
    let wanted = client.offset("t", 0, -1).1.max(0) + more;
    eventually("the load is flowing", || (client.offset("t", 0, -1).1 >= wanted).then_some(()));
}

#[test]
fn on_its_own_it_starts_a_broker_reports_and_cleans_up() {
    let dir = scratch();
    let mut command = weirlog();
    command
        .current_dir(dir.path())
        .env("WEIRLOG_LOG", "warn")
        .args("load --duration 1s --warmup 0s --rate 5000 --json report.json".split(' '));
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert!(String::from_utf8(output.stdout).unwrap().contains("p99.9"));
    let report: Value =
        serde_json::from_slice(&std::fs::read(dir.path().join("report.json")).unwrap()).unwrap();
    assert_eq!(report["consume"]["records"], report["produce"]["records"]);
    for field in ["/produce/bytes_per_second", "/consume/latency_us/p50", "/end_to_end/latency_us/p999"] {
        assert!(report.pointer(field).unwrap().as_u64() > Some(0), "{field}");
    }
    assert_eq!(dir.path().read_dir().unwrap().count(), 1);
}

#[test]
fn nothing_acknowledged_is_lost_to_kills_under_load_with_other_shard_counts() {
    let mut broker = Broker::start();
    let load =
        start_load(&broker, "--duration 10m --partitions 5 --batch-size 40 --in-flight 32 --rate 50000");
    for shards in [3, 1, 2] {
        wait_for_records(&broker, 3000);
        broker.kill_and_restart(shards);
    }
    wait_for_records(&broker, 3000);
    signal(&load, "INT");
    let (succeeded, report) = report(load);
    assert!(succeeded && report["verified"] == true && report["errors"].as_u64() > Some(0), "{report}");
    assert_eq!([&report["lost"], &report["duplicated"], &report["reordered"]], [0, 0, 0]);
}

#[test]
fn a_frozen_broker_shows_in_the_tail_although_few_requests_were_in_flight() {
    let broker = Broker::start();
    let load = start_load(&broker, "--duration 4s --rate 500 --batch-size 1 --producers 1 --in-flight 1");
    wait_for_records(&broker, 10);
    signal(&broker.process, "STOP");
    std::thread::sleep(std::time::Duration::from_secs(1));
    signal(&broker.process, "CONT");
    let (_, report) = report(load);
    // A slow machine can only add to this.
    assert!(report["produce"]["latency_us"]["p99"].as_u64() > Some(800_000), "{report}");
}
