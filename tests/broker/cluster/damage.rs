//! Whichever file of a node is damaged, its replicas come to be whole again.

use std::fs;

use super::*;
use crate::damage::Harm;
use crate::harness::weirlog;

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
            let repair = weirlog().args(["repair", "--data-dir"]).arg(broker.dir.path()).output().unwrap();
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
