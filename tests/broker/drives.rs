//! Several data directories.

use std::fs;
use std::path::Path;

use kafka_protocol::messages::DescribeLogDirsRequest;
use tempfile::TempDir;

use crate::cluster::Addresses;
use crate::harness::{Broker, eventually, scratch};
use crate::wire::{batch, values};

fn log_dirs(dirs: &[&TempDir]) -> String {
    format!("log.dirs={}", dirs.iter().map(|dir| dir.path().to_str().unwrap()).collect::<Vec<_>>().join(","))
}

/// The partitions of a topic that have a folder there.
fn held(dir: &TempDir, topic: &str) -> Vec<i32> {
    (0..8).filter(|index| dir.path().join(format!("{topic}-{index}")).exists()).collect()
}

fn fill(broker: &Broker, topic: &str, partitions: i32) {
    let mut client = broker.client();
    client.create(topic, partitions, &[]);
    (0..partitions).for_each(|index| assert_eq!(client.produce(topic, index, batch(&[b"a"])), (0, 0)));
}

#[track_caller]
fn assert_whole(broker: &Broker, topic: &str, partitions: impl IntoIterator<Item = i32>) {
    partitions
        .into_iter()
        .for_each(|index| assert_eq!(values(&broker.client().read(topic, index, 0)), [b"a"]));
}

fn list_named_in(refusal: &str) -> &Path {
    Path::new(refusal.split_once("delete ").unwrap().1.split_once(" to start").unwrap().0)
}

#[test]
fn a_drive_can_be_added_and_each_topic_is_spread_in_any_order_of_them() {
    let [a, b] = [(); 2].map(|()| scratch());
    let mut broker = Broker::with(&[&log_dirs(&[&a])]);
    fill(&broker, "old", 2);
    broker.overrides = vec![log_dirs(&[&b, &a])];
    broker.kill_and_restart(2);
    fill(&broker, "new", 6);
    let described = broker.client().call(4, &DescribeLogDirsRequest::default().with_topics(None)).results;
    let mut counts: Vec<usize> =
        described.iter().map(|dir| dir.topics.iter().map(|it| it.partitions.len()).sum()).collect();
    counts.sort_unstable();
    assert_eq!(counts, [3, 5]);

    broker.overrides = vec![log_dirs(&[&a, &b])];
    broker.kill_and_restart(1);
    assert_whole(&broker, "old", 0..2);
    assert_whole(&broker, "new", 0..6);
    assert_eq!([held(&a, "old").len(), held(&a, "new").len(), held(&b, "new").len()], [2, 3, 3]);
}

#[test]
fn a_missing_drive_stops_the_start_until_it_is_back_or_given_up() {
    let [a, b, unmounted] = [(); 3].map(|()| scratch());
    let mut broker = Broker::with(&[&log_dirs(&[&a, &b])]);
    fill(&broker, "t", 4);
    broker.end("KILL");
    for (dirs, complaint) in [
        (&[&a][..], "had 2 replicas"),
        (&[&a, &unmounted], "had 2 replicas"),
        (&[&unmounted, &b], "mount the drive"),
    ] {
        broker.overrides = vec![log_dirs(dirs)];
        let said = broker.try_restart().unwrap_err();
        assert!(said.contains(complaint), "{said}");
    }
    broker.overrides = vec![log_dirs(&[&a, &b])];
    broker.restart();
    assert_whole(&broker, "t", 0..4);
    broker.end("TERM");

    let kept = held(&a, "t");
    broker.overrides = vec![log_dirs(&[&a, &unmounted])];
    fs::remove_file(list_named_in(&broker.try_restart().unwrap_err())).unwrap();
    broker.restart();
    assert_whole(&broker, "t", kept);
    for lost in held(&b, "t") {
        let produced =
            || Some(broker.client().produce("t", lost, batch(&[b"b"]))).filter(|answer| answer.0 == 0);
        assert_eq!(eventually("it takes records", produced), (0, 0));
    }
    broker.end("TERM");
    broker.overrides = vec![log_dirs(&[&a, &unmounted, &b])];
    assert!(broker.try_restart().unwrap_err().contains("has been given up"));
}

#[test]
fn the_replicas_of_a_lost_drive_are_copied_again() {
    let (addresses, [a, b, new]) = (Addresses::new(), [(); 3].map(|()| scratch()));
    let settings = |dirs: &[&TempDir]| [addresses.settings(2, 0..3), vec![log_dirs(dirs)]].concat();
    let common = |id| [addresses.settings(id, 0..3), vec!["default.replication.factor=3".into()]].concat();
    let mut nodes = [common(0), common(1), settings(&[&a, &b])].map(Broker::launch);
    nodes.iter_mut().for_each(Broker::until_ready);
    let run = |broker: &Broker, line: &str| {
        let output = crate::harness::weirlog()
            .args(line.split(' '))
            .args(["--bootstrap", &broker.address])
            .output()
            .unwrap();
        assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
        output.stdout
    };
    run(&nodes[0], "load --topic t --partitions 6 --replication-factor 3 --producers 3 --limit 600kB");
    nodes[2].end("TERM");
    nodes[2].overrides = settings(&[&a, &new]);
    fs::remove_file(list_named_in(&nodes[2].try_restart().unwrap_err())).unwrap();
    nodes[2].restart();
    addresses
        .until("it leads again", "t", |it| it.isr_nodes.len() == 3 && it.leader_id == it.replica_nodes[0]);
    nodes[0].end("TERM");
    let read = run(&nodes[2], "consume t --from-beginning --exit-at-end --json");
    assert_eq!(read.split(|byte| *byte == b'\n').count() - 1, 6000);
    assert_eq!(held(&new, "t").len(), 3);
}
