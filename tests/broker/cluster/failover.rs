//! What clients see when brokers die, freeze or lose their files.

use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::*;
use kafka_protocol::records::{Compression, Record};

use super::ledger::Ledger;
use super::{Addresses, assert_same_bytes, start, topic_on};
use crate::harness::{Broker, eventually, signal};
use crate::wire::*;

#[test]
fn leadership_leaves_a_killed_or_frozen_broker_and_returns_with_nothing_lost() {
    let (net, mut brokers) = start(3, 3);
    net.create(new_topic("months", 7, &[]).with_replication_factor(3));
    let leaders: Vec<_> = net.until_settled("months", 3).iter().map(|it| it.leader_id.0).collect();
    assert!(
        (0..3).all(|node| (2..=3).contains(&leaders.iter().filter(|it| **it == node).count())),
        "{leaders:?}"
    );
    let ledger = Ledger::start(&net, "months", 7);
    for fault in ["KILL", "STOP"] {
        let (controller, _) = eventually("there is a controller", || net.quorum());
        signal(&brokers[controller].process, fault);
        let gone = BrokerId(controller as i32);
        net.until("the others have taken over", "months", |it| {
            it.leader_id.0 >= 0 && !it.isr_nodes.contains(&gone)
        });
        ledger.goes_on();
        match fault {
            "KILL" => brokers[controller].kill_and_restart(1),
            _ => signal(&brokers[controller].process, "CONT"),
        }
        net.until_settled("months", 3);
    }
    ledger.verify();
    net.until_settled("months", 3);
    assert_same_bytes(&mut brokers, (0..7).map(|index| format!("months-{index}")));
}

#[test]
fn only_the_leader_serves_and_only_with_enough_replicas_in_sync() {
    let (net, mut brokers) = start(3, 1);
    net.create(topic_on("t", &[0, 1, 2], &[]));
    assert_eq!(net.produce("t", 0, batch(&[b"first"])), 0);
    let misled = eventually("a follower names the leader", || {
        let answer = net.call(1, 12, &produce_request("t", vec![(0, batch(&[b"astray"]))]))?;
        (!answer.node_endpoints.is_empty()).then_some(answer)
    });
    let answer = &misled.responses[0].partition_responses[0];
    assert_eq!((answer.error_code, answer.base_offset, answer.current_leader.leader_id.0), (6, -1, 0));
    assert_eq!(
        format!("{}:{}", misled.node_endpoints[0].host, misled.node_endpoints[0].port),
        brokers[0].address
    );
    let (fetch, mut leader) = (fetch_request("t", &[(0, 0)]), brokers[0].client());
    assert_eq!(brokers[1].client().fetch(&fetch)[0].error_code, 6);
    assert_eq!(leader.fetch(&fetch.clone().with_replica_id(BrokerId(1)))[0].error_code, 31);

    assert!(brokers[1].end("TERM").success() && brokers[2].end("TERM").success());
    net.until("the leader is alone", "t", |it| it.isr_nodes.len() == 1);
    assert_eq!(leader.produce("t", 0, batch(&[b"refused"])), (19, -1));
    let alone = leader.call(9, &produce_request("t", vec![(0, batch(&[b"second"]))]).with_acks(1));
    assert_eq!(alone.responses[0].partition_responses[0].base_offset, 1);
    assert_eq!(values(&leader.read("t", 0, 0)), [b"first"]);
    brokers[2].restart();
    assert_eq!(values(&net.read("t", 0, 2)), [&b"first"[..], b"second"]);
}

fn coordinator(net: &Addresses) -> Option<i32> {
    let found = net.call_any(3, &FindCoordinatorRequest::default().with_key(text("g")))?;
    (found.error_code == 0).then_some(found.node_id.0)
}

pub fn commit(net: &Addresses, topic: &str, offset: i64) {
    let offset = OffsetCommitRequestPartition::default().with_committed_offset(offset);
    let topic =
        OffsetCommitRequestTopic::default().with_name(text(topic).into()).with_partitions(vec![offset]);
    let request = OffsetCommitRequest::default().with_group_id(text("g").into()).with_topics(vec![topic]);
    eventually("the offset is committed", || {
        net.call(coordinator(net)?, 8, &request).filter(|it| it.topics[0].partitions[0].error_code == 0)
    });
}

pub fn committed(net: &Addresses) -> i64 {
    let request = OffsetFetchRequest::default().with_group_id(text("g").into()).with_topics(None);
    let fetched = eventually("the coordinator answers", || {
        net.call(coordinator(net)?, 7, &request).filter(|it| it.error_code == 0)
    });
    fetched.topics[0].partitions[0].committed_offset
}

#[test]
fn a_new_leader_knows_the_committed_offsets_and_the_producers() {
    let (net, mut brokers) = start(3, 3);
    let doomed = eventually("there is a coordinator", || coordinator(&net));
    net.until_settled("__consumer_offsets", 3);
    net.create(topic_on("elsewhere", &[(doomed + 1) % 3], &[]));
    commit(&net, "elsewhere", 3);
    net.create(topic_on("t", &[doomed, (doomed + 1) % 3], &[]));
    let producer = net.producer_id();
    assert_eq!([0, 2].map(|sequence| net.produce("t", 0, sequenced(producer, 0, sequence))), [0, 2]);
    net.until_settled("t", 2);
    brokers[doomed as usize].end("KILL");
    assert_eq!(committed(&net), 3);
    assert_eq!([0, 2, 4].map(|sequence| net.produce("t", 0, sequenced(producer, 0, sequence))), [0, 2, 4]);
    assert_eq!(net.read("t", 0, 6).len(), 6);
}

/// In the first batch of `t-0`.
fn flip_a_bit(broker: &Broker) {
    crate::damage::flip_a_bit(&broker.path("t-0/00000000000000000000.log"), 70);
}

#[test]
fn a_corrupt_segment_and_a_lost_folder_are_refilled_from_the_third_replica() {
    let (net, mut brokers) = start(3, 3);
    net.create(topic_on("t", &[0, 1, 2], &[]));
    let ledger = Ledger::start(&net, "t", 1);
    ledger.goes_on();
    net.until_settled("t", 3);

    brokers[1].end("TERM");
    std::fs::remove_dir_all(brokers[1].path("t-0")).unwrap();
    brokers[1].restart();
    net.until_settled("t", 3);

    brokers[0].end("TERM");
    flip_a_bit(&brokers[0]);
    brokers[0].restart();
    net.until_settled("t", 3);
    // Damage below the mark is found by the read that meets it.
    net.read("t", 0, 2);
    brokers[0].wait_for_log("is being copied again from its leader");
    ledger.verify();
    net.until_settled("t", 3);
    assert_same_bytes(&mut brokers, ["t-0".into()]);
}

#[test]
fn a_damaged_leader_that_is_alone_in_sync_lets_its_follower_catch_up_and_relieve_it() {
    let (net, mut brokers) = start(3, 1);
    net.create(topic_on("t", &[1, 2], &[]));
    net.produce("t", 0, batch(&[b"on both"]));
    // The index then lets a read start after the damage.
    net.produce("t", 0, batch(&[&[0; 40_000]]));
    net.until_settled("t", 2);
    brokers[2].end("TERM");
    net.produce("t", 0, batch(&[b"on one"]));
    brokers[1].end("TERM");
    flip_a_bit(&brokers[1]);
    brokers[1].restart();
    let fetch = fetch_request("t", &[(0, 0)]);
    eventually("the damage is found", || {
        (brokers[1].client().fetch(&fetch)[0].error_code == 56).then_some(())
    });
    brokers[2].restart();
    assert_eq!(values(&net.read("t", 0, 3)), [&b"on both"[..], &[0; 40_000], b"on one"]);
    net.until_settled("t", 2);
}

#[test]
fn a_tombstone_waits_for_a_replica_that_is_away() {
    let (net, mut brokers) = start(3, 1);
    let soon = [("cleanup.policy", "compact"), ("delete.retention.ms", "0"), ("max.compaction.lag.ms", "1")];
    net.create(topic_on("t", &[1, 2], &soon));
    let write = |key: &'static str, value: Option<&'static str>| {
        let record =
            Record { key: Some(key.into()), value: value.map(Into::into), ..records(&[b""]).remove(0) };
        net.produce("t", 0, encode(&[record], Compression::None))
    };
    let has_key = |key: &str| {
        let data = net
            .call_leader("t", 0, 12, &fetch_request("t", &[(0, 0)]))?
            .responses
            .remove(0)
            .partitions
            .remove(0);
        let first = records_in(&data).into_iter().next()?;
        Some((first.key? == key, first.value.is_some()))
    };
    write("gone", Some("secret"));
    net.until_settled("t", 2);
    brokers[2].end("TERM");
    write("gone", None);
    for _ in 0..3 {
        let end = write("kept", Some("v")) + 1;
        brokers[1].wait_for_log(&format!("below offset {end},"));
    }
    assert_eq!(eventually("the leader answers", || has_key("gone")), (true, false));
    brokers[2].restart();
    net.until_settled("t", 2);
    brokers[1].end("TERM");
    eventually("the key is deleted on the other replica too", || {
        has_key("gone").filter(|found| *found != (true, true))
    });
}
