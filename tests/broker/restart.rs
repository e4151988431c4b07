use std::{fs, thread};

use kafka_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use kafka_protocol::messages::*;

use crate::harness::{Broker, eventually};
use crate::wire::*;

#[test]
fn records_survive_kills_and_changes_in_the_number_of_shards() {
    let mut broker = Broker::start();
    broker.client().create("t", 5, &[("segment.bytes", "1048576")]);
    let value = |n: usize| vec![n as u8; if n.is_multiple_of(3) { 400_000 } else { 100 }];
    for (round, shards) in [3, 1, 4, 2].into_iter().enumerate() {
        let mut client = broker.client();
        for n in 5 * round..5 * round + 5 {
            client.call(
                9,
                &produce_request("t", (0..5).map(|partition| (partition, batch(&[&value(n)]))).collect()),
            );
        }
        broker.kill_and_restart(shards);
    }
    for partition in 0..5 {
        assert!(values(&broker.client().read("t", partition, 0)).into_iter().eq((0..20).map(value)));
    }
}

/// By the field that follows the magic in a commit's header.
fn has_overlapped_commits(broker: &Broker) -> bool {
    let overlaps = |block: &[u8]| block.strip_prefix(b"WEIRJRNL").is_some_and(|rest| rest[..2] != [0, 0]);
    // A file that is being made may be renamed meanwhile.
    let mut files = fs::read_dir(broker.path("journal")).unwrap().flat_map(|it| fs::read(it.unwrap().path()));
    files.any(|file| file.chunks_exact(4096).any(overlaps))
}

#[test]
fn acknowledged_records_survive_a_kill_while_journal_commits_overlap() {
    // Enough to start a second commit, and too little to skip the journal.
    let value = |partition: i32, offset: usize| [partition as u8, offset as u8].repeat(75_000);
    let mut broker = Broker::start();
    broker.client().create("t", 16, &[]);
    let producers = (0..16).map(|partition| {
        let mut client = broker.client();
        thread::spawn(move || {
            let is_acknowledged = |offset: &usize| {
                let request = produce_request("t", vec![(partition, batch(&[&value(partition, *offset)]))]);
                let answer = client.try_call(9, &request);
                answer.is_ok_and(|it| it.responses[0].partition_responses[0].error_code == 0)
            };
            (0..200).take_while(is_acknowledged).count()
        })
    });
    let producers: Vec<_> = producers.collect();
    eventually("two commits have overlapped", || has_overlapped_commits(&broker).then_some(()));
    broker.kill_and_restart(2);
    for (partition, producer) in (0..).zip(producers) {
        let (acknowledged, records) = (producer.join().unwrap(), broker.client().read("t", partition, 0));
        assert!((acknowledged..=acknowledged + 1).contains(&records.len()), "partition {partition}");
        assert!(values(&records).into_iter().eq((0..records.len()).map(|offset| value(partition, offset))));
    }
}

#[test]
fn topics_keep_their_ids_and_settings_through_snapshots_of_the_metadata() {
    let mut broker = Broker::start();
    let mut client = broker.client();
    let ids: Vec<_> =
        (0..150).map(|n| client.create(&format!("t{n:03}"), 1, &[("max.message.bytes", "100")])).collect();
    let cluster = client.call(12, &metadata_request(&[])).cluster_id;
    assert!(broker.path("metadata/snapshot").exists());
    broker.kill_and_restart(1);
    let mut client = broker.client();
    let all = client.call(12, &MetadataRequest::default().with_topics(None));
    assert_eq!((all.topics.iter().map(|topic| topic.topic_id).collect(), all.cluster_id), (ids, cluster));
    assert_eq!(client.produce("t000", 0, batch(&[&[0; 100]])).0, 10);
}

#[test]
fn each_start_has_a_new_leader_epoch_and_old_ones_keep_their_ends() {
    let mut broker = Broker::start();
    broker.client().create("t", 1, &[]);
    for _ in 0..2 {
        broker.client().produce("t", 0, batch(&[b"a", b"b"]));
        broker.kill_and_restart(2);
    }
    let mut client = broker.client();
    assert_eq!(client.call(12, &metadata_request(&["t"])).topics[0].partitions[0].leader_epoch, 2);
    assert!(client.read("t", 0, 0).iter().map(|record| record.partition_leader_epoch).eq([0, 0, 1, 1]));
    let mut end_of = |current, epoch| {
        let asked =
            OffsetForLeaderPartition::default().with_current_leader_epoch(current).with_leader_epoch(epoch);
        let topic = OffsetForLeaderTopic::default().with_topic(text("t").into()).with_partitions(vec![asked]);
        let answer = client
            .call(4, &OffsetForLeaderEpochRequest::default().with_topics(vec![topic]))
            .topics
            .remove(0)
            .partitions
            .remove(0);
        (answer.error_code, answer.leader_epoch, answer.end_offset)
    };
    assert_eq!([0, 1, 2, 3].map(|epoch| end_of(2, epoch)), [(0, 0, 2), (0, 1, 4), (0, 2, 4), (0, -1, -1)]);
    assert_eq!([1, 3].map(|current| end_of(current, 0).0), [74, 75]);
    assert_eq!(fs::read_to_string(broker.path("t-0/leader-epoch-checkpoint")).unwrap(), "0\n2\n0 0\n1 2\n");
}

#[test]
fn a_message_reaches_its_segment_unasked_and_both_signals_stop_cleanly() {
    let mut broker = Broker::start();
    broker.client().create("t", 1, &[]);
    let segment = broker.path("t-0/00000000000000000000.log");
    let sent = batch(&[b"needle"]);
    for (batches, signal) in [(1, "INT"), (2, "TERM")] {
        let mut client = broker.client();
        client.produce("t", 0, sent.clone());
        let needles = || fs::read(&segment).unwrap().windows(6).filter(|window| window == b"needle").count();
        eventually("the segment holds it", || (needles() == batches).then_some(()));
        client.send(12, &fetch_request("t", &[(0, batches as i64)]).with_max_wait_ms(300_000));
        assert!(broker.end(signal).success());
        assert_eq!(fs::read(&segment).unwrap().len(), batches * sent.len());
        broker.restart();
    }
}

#[test]
fn a_damaged_partition_is_named_and_refused_while_the_others_serve() {
    let mut broker = Broker::start();
    broker.client().create("t", 2, &[]);
    for partition in [0, 0, 1] {
        broker.client().produce("t", partition, batch(&[b"value"]));
    }
    broker.end("TERM");
    let segment = broker.path("t-0/00000000000000000000.log");
    crate::damage::flip_a_bit(&segment, 68);
    let bytes = fs::read(&segment).unwrap();
    broker.restart();
    let mut client = broker.client();
    let partitions = client.fetch(&fetch_request("t", &[(0, 0), (1, 0)]));
    assert_eq!((partitions[0].error_code, records_in(&partitions[1]).len()), (56, 1));
    broker.wait_for_log("t-0/00000000000000000000.log is damaged at byte 0");
    assert_eq!(client.produce("t", 0, batch(&[b"more"])).0, 56);
    assert_eq!(fs::read(&segment).unwrap(), bytes);
}
