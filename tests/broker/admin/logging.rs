//! Where the log goes, and what happens when it cannot.

use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::process::{Child, Stdio};

use super::*;
use crate::harness::{eventually, mortal_weirlog, scratch, signal};

/// A broker whose stderr is the test's to read, or not.
struct Served(Child);

impl Served {
    fn start(dir: &Path, arguments: &[&str]) -> Self {
        let mut command = mortal_weirlog(&[]);
        command.args(["serve", "--listen", "127.0.0.1:0", "--shards", "1"]).args(arguments);
        Self(command.current_dir(dir).stderr(Stdio::piped()).spawn().unwrap())
    }

    fn exit_code(&mut self) -> Option<i32> {
        eventually("the broker has ended", || self.0.try_wait().unwrap()).code()
    }

    fn stderr(&mut self) -> String {
        let mut said = String::new();
        self.0.stderr.take().unwrap().read_to_string(&mut said).unwrap();
        said
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}

fn client_for(log: &str) -> Option<Client> {
    Some(Client::connect(log.rsplit_once("ready on ")?.1.split_once(',')?.0))
}

#[test]
fn the_log_file_has_every_line_to_the_last_and_only_its_own_old_hours_are_pruned() {
    let dir = scratch();
    let path = |name: &str| dir.path().join("logs").join(name);
    fs::create_dir(path("")).unwrap();
    let hours = (0..200).map(|hour| format!("w.log.2001-01-{:02}-{:02}", 1 + hour / 24, hour % 24));
    let (hours, others): (Vec<_>, _) = (hours.collect(), ["w.log.bak", "w.log2.2000-01-01-00"]);
    hours.iter().map(String::as_str).chain(others).for_each(|name| fs::write(path(name), "").unwrap());

    let mut broker = Served::start(dir.path(), &["--log-file", "logs/w.log"]);
    let log = || fs::read_to_string(path("w.log")).unwrap_or_default();
    eventually("the broker is ready", || client_for(&log())).create("t", 2, &[("retention.ms", "5")]);
    eventually("the topic is logged", || {
        log().contains("topic t with 2 partitions, retention.ms=5").then_some(())
    });
    signal(&broker.0, "TERM");
    assert_eq!((broker.exit_code(), &*broker.stderr()), (Some(0), ""));
    assert!(log().ends_with("stopped\n"), "{}", log());
    assert_eq!(path("").read_dir().unwrap().count(), 168 + others.len() + 1);
    assert!(!path(&hours[0]).exists() && path(&hours[199]).exists());
    assert!(others.iter().all(|name| path(name).exists()));

    let mut failed =
        Served::start(dir.path(), &["--log-file", "logs/w.log", "--override", "num.partitions=x"]);
    assert_eq!(failed.exit_code(), Some(1));
    assert!(failed.stderr().contains("num.partitions=x") && log().contains("num.partitions=x"));
}

#[test]
fn a_bad_log_path_stops_the_start_and_harms_nothing() {
    let dir = scratch();
    fs::write(dir.path().join("file"), "kept").unwrap();
    std::os::unix::fs::symlink("file", dir.path().join("link")).unwrap();
    for path in ["file", "link", "file/w.log", "logs/", "."] {
        let mut broker = Served::start(dir.path(), &["--log-file", path]);
        assert_eq!(broker.exit_code(), Some(1), "{path}");
        assert!(
            broker.stderr().starts_with(&format!("error: cannot log to {path} (--log-file): ")),
            "{path}"
        );
    }
    assert_eq!(fs::read_to_string(dir.path().join("link")).unwrap(), "kept");
    assert_eq!(dir.path().read_dir().unwrap().count(), 2);
}

#[test]
fn a_stalled_stderr_holds_up_neither_requests_nor_the_stop() {
    let dir = scratch();
    let mut broker = Served::start(dir.path(), &[]);
    let mut lines = BufReader::new(broker.0.stderr.take().unwrap()).lines();
    let mut client = lines.find_map(|line| client_for(&line.unwrap())).unwrap();
    client.create("t", 1, &[]);
    // Each change logs about 3 KiB, and a pipe holds 64.
    for broker_id in 0..60 {
        let replicas: Vec<_> = (0..450).map(|partition| format!("{partition}:{broker_id}")).collect();
        set(&mut client, T, "leader.replication.throttled.replicas", Some(&replicas.join(",")));
    }
    assert_eq!(client.produce("t", 0, batch(&[b"served"])), (0, 0));
    signal(&broker.0, "TERM");
    assert_eq!(broker.exit_code(), Some(0));
    assert!(!lines.any(|line| line.unwrap().ends_with("stopped")), "the pipe never filled");
}

#[test]
fn lines_dropped_during_a_stall_are_owned_up_to() {
    let dir = scratch();
    let mut broker = Served::start(dir.path(), &[]);
    let mut lines = BufReader::new(broker.0.stderr.take().unwrap()).lines().map(Result::unwrap);
    let mut client = lines.find_map(|line| client_for(&line)).unwrap();
    let topics: Vec<_> = (0..50).map(|number| number.to_string()).collect();
    client.call(12, &metadata_request(&topics.iter().map(String::as_str).collect::<Vec<_>>()));
    // None of these has an effect, so each costs a line: 20,000 in all, with the line for each change.
    let keys = ["flush.ms", "flush.messages", "segment.jitter.ms", "local.retention.ms"];
    for value in (1..=80).map(|number| number.to_string()) {
        let changes = keys.map(|key| (key, SET, Some(&*value)));
        let resources = topics.iter().map(|topic| edits((2, topic), &changes));
        client.call(1, &IncrementalAlterConfigsRequest::default().with_resources(resources.collect()));
    }
    let reader = std::thread::spawn(move || lines.any(|line| line.contains("lines are missing")));
    eventually("the log tells of the gap", || reader.is_finished().then_some(()));
    assert!(reader.join().unwrap());
}
