//! Whichever file of a node is damaged, its replicas come to be whole again.

use std::fs;

use super::*;
use crate::damage::{Harm, repair_command};
use crate::harness::stdout_of;

#[test]
fn a_replica_heals_after_any_harm_to_any_kind_of_file() {
    let (net, mut brokers) = start(3, 3);
    net.create(topic_on("t", &[0, 1, 2], &[]));
    let written: Vec<_> = (0..4).map(|n| vec![n; 40_000]).collect();
    written.iter().for_each(|value| _ = net.produce("t", 0, batch(&[value])));
    let segment = ["log", "index", "timeindex"].map(|kind| format!("t-0/00000000000000000000.{kind}"));
    let others = ["t-0/partition.metadata", "t-0/leader-epoch-checkpoint", "journal/start.checkpoint"];
    let shared = ["journal/shard-0-0.journal", "metadata.floor", "metadata/log", "identity"];
    let files = segment.iter().map(String::as_str).chain(others).chain(shared);
    // Each harm to the segment, and one to each other kind.
    let cases = Harm::ALL.into_iter().cycle().zip([&*segment[0]; 2].into_iter().chain(files));
    for (harm, file) in cases {
        eprintln!("==== {harm:?} {file}");
        net.until_settled("t", 3);
        let broker = &mut brokers[0];
        broker.end("TERM");
        harm.strike(&broker.path(file));
        if broker.try_restart().is_err() {
            assert!(!file.starts_with("t-0"));
            let repair = repair_command(broker).output().unwrap();
            assert_eq!(repair.status.success(), file != "metadata/log" && file != "identity", "{repair:?}");
            if !repair.status.success() {
                assert!(String::from_utf8_lossy(&repair.stderr).contains("start it on empty ones"));
                fs::remove_dir_all(broker.dir.path()).unwrap();
            }
            broker.restart();
        }
        // The first read may meet the damage. The second comes from the copy that replaces it.
        for _ in 0..2 {
            net.until_settled("t", 3);
            assert!(values(&net.read("t", 0, 4)) == written);
        }
    }
    assert_same_bytes(&mut brokers, ["t-0".into()]);
}

fn three_records_on_nodes_1_and_2() -> (Addresses, Vec<Broker>) {
    let (net, brokers) = start(3, 1);
    net.create(topic_on("t", &[1, 2], &[]));
    (0..3).for_each(|n| _ = net.produce("t", 0, batch(&[&[n; 1000]])));
    net.until_settled("t", 2);
    (net, brokers)
}

#[test]
fn a_replica_that_a_repair_leaves_is_copied_although_nobody_reads_it() {
    let (net, mut brokers) = three_records_on_nodes_1_and_2();
    brokers[2].end("TERM");
    Harm::Flip.strike(&brokers[2].path("t-0/00000000000000000000.log"));
    assert!(stdout_of(&mut repair_command(&brokers[2])).contains("left: t-0"));
    brokers[2].restart();
    brokers[2].wait_for_log("a repair has found damage");
    net.until_settled("t", 2);
    assert_same_bytes(&mut brokers[1..], ["t-0".into()]);
}

#[test]
fn when_every_replica_is_damaged_the_last_can_be_repaired_and_the_others_copy_it() {
    let (net, mut brokers) = three_records_on_nodes_1_and_2();
    for node in [2, 1] {
        brokers[node].end("TERM");
        Harm::Flip.strike(&brokers[node].path("t-0/00000000000000000000.log"));
    }
    let repair = |flags: &[&str]| {
        let output = repair_command(&brokers[1]).args(flags).output();
        String::from_utf8(output.unwrap().stdout).unwrap()
    };
    assert!(repair(&[]).contains("left: t-0"));
    assert!(repair(&["--last-replica", "t-0"]).contains("lost: t-0, offset 1\n"));
    fs::remove_dir_all(brokers[2].path("t-0")).unwrap();
    brokers[1..].iter_mut().for_each(Broker::restart);
    net.until_settled("t", 2);
    assert_eq!(net.produce("t", 0, batch(&[b"new"])), 3);
    assert_eq!(values(&brokers[1].client().read("t", 0, 0)), [&[0; 1000][..], &[2; 1000], b"new"]);
    assert_same_bytes(&mut brokers[1..], ["t-0".into()]);
}
