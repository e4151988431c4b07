//! `weirlog inspect`, on what a real broker leaves behind.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::harness::{Broker, weirlog};
use crate::wire::*;

const FIRST: &str = "t-0/00000000000000000000.log";

/// Three segments of two large records each in `t-0`, and two small records in `t-1`.
fn stopped_by(signal: &str) -> Broker {
    let mut broker = Broker::start();
    let mut client = broker.client();
    client.create("t", 2, &[("segment.bytes", "1048576")]);
    for n in 0..6 {
        client.produce("t", 0, batch(&[&[n; 400_000]]));
    }
    client.produce("t", 1, batch(&[b"Lisbon", b"\x1b[2J\xff"]));
    broker.end(signal);
    broker
}

/// The exit code, stdout and stderr.
fn inspect(path: &Path, flags: &[&str]) -> (i32, String, String) {
    let output = weirlog().arg("inspect").arg(path).args(flags).output().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    (output.status.code().unwrap(), out, err)
}

fn objects(path: &Path) -> Vec<Value> {
    inspect(path, &["--json"]).1.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn files(path: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    match path.read_dir() {
        Ok(entries) => entries.flat_map(|entry| files(&entry.unwrap().path())).collect(),
        Err(_) => BTreeMap::from([(path.to_owned(), fs::read(path).unwrap())]),
    }
}

#[test]
fn it_lists_partitions_segments_batches_and_records() {
    let broker = stopped_by("TERM");
    let column = |path: &Path, field: &str| -> Vec<Value> {
        objects(path)
            .iter()
            .filter(|object| object["type"] != "summary")
            .map(|object| object[field].clone())
            .collect()
    };
    assert_eq!(column(broker.dir.path(), "end_offset"), [6, 2]);
    assert_eq!(column(&broker.path("t-0"), "start_offset"), [0, 2, 4]);
    assert_eq!(column(&broker.path(FIRST).with_extension("index"), "first_offset"), [0, 1]);
    let (code, out, err) = inspect(&broker.path("t-1"), &["--records"]);
    assert!(out.lines().map(|line| line.rsplit('\t').next().unwrap()).eq(["Lisbon", r"\u{1b}[2J\xff"]));
    assert_eq!((code, err.as_str()), (0, "2 records in 1 segment: no damage\n"));
}

#[test]
fn after_a_kill_it_counts_every_record_and_changes_nothing() {
    let broker = stopped_by("KILL");
    let before = files(broker.dir.path());
    let summary = objects(broker.dir.path()).pop().unwrap();
    let [records, journaled] = ["records", "journaled_records"].map(|field| summary[field].as_u64().unwrap());
    assert_eq!((records + journaled, &summary["problems"]), (8, &Value::from(0)));
    assert!(files(broker.dir.path()) == before);
}

#[test]
fn damage_to_any_kind_of_file_is_named() {
    let broker = stopped_by("TERM");
    let flipped = [
        (FIRST, 500_000),
        (FIRST, 7),
        ("t-0/00000000000000000002.index", 6),
        ("t-0/00000000000000000002.timeindex", 6),
        ("journal/start.checkpoint", 14),
        ("identity", 20),
        ("metadata.floor", 14),
        ("metadata/log", 50),
    ];
    let named = |name: &str| {
        let (code, _, err) = inspect(broker.dir.path(), &[]);
        assert!(code == 1 && err.contains(&format!("{name} is damaged")), "{name}: {err}");
    };
    for (name, at) in flipped {
        let whole = fs::read(broker.path(name)).unwrap();
        let mut bytes = whole.clone();
        bytes[at] ^= 1;
        fs::write(broker.path(name), bytes).unwrap();
        named(name);
        fs::write(broker.path(name), whole).unwrap();
    }
    assert_eq!(inspect(broker.dir.path(), &[]).0, 0);
    fs::write(broker.path(FIRST), b"").unwrap();
    named(FIRST);
    fs::remove_file(broker.path(FIRST)).unwrap();
    named(FIRST);
}

#[test]
fn a_path_that_holds_no_log_is_refused() {
    for path in ["/nonexistent", "/dev/null", "src", "Cargo.toml"] {
        let (code, _, err) = inspect(Path::new(path), &[]);
        assert!(code == 1 && err.contains(path), "{err}");
    }
}
