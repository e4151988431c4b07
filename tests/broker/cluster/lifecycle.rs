//! One broker's data through all that an operator may do to its cluster, under load.

use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use kafka_protocol::messages::*;

use super::failover::{commit, committed};
use super::ledger::Ledger;
use super::{Addresses, assert_same_bytes};
use crate::harness::{Broker, eventually, scratch, signal};
use crate::wire::*;

const PARTITIONS: i32 = 3;

/// Gives each partition these replicas, starting with another of them each.
fn reassign(net: &Addresses, brokers: &[i32]) {
    let partitions = (0..PARTITIONS).map(|index| {
        let replicas =
            brokers.iter().cycle().skip(index as usize).take(brokers.len()).map(|id| BrokerId(*id));
        ReassignablePartition::default().with_partition_index(index).with_replicas(Some(replicas.collect()))
    });
    let topic =
        ReassignableTopic::default().with_name(text("t").into()).with_partitions(partitions.collect());
    let request = AlterPartitionReassignmentsRequest::default().with_topics(vec![topic]);
    let answer =
        eventually("the move has begun", || net.call_any(0, &request).filter(|it| it.error_code == 0));
    assert!(answer.responses[0].partitions.iter().all(|it| it.error_code == 0), "{answer:?}");
    net.until("the move is done", "t", |it| {
        it.replica_nodes.len() == brokers.len() && it.replica_nodes.iter().all(|id| brokers.contains(&id.0))
    });
    net.until_settled("t", brokers.len());
}

fn until_three_vote(net: &Addresses) {
    eventually("three nodes vote", || net.quorum().filter(|(_, voters)| *voters == [0, 1, 2]));
}

#[test]
fn one_broker_grows_to_three_and_survives_moves_a_wipe_a_roll_and_a_crash_of_all() {
    let net = Addresses::new();
    let lone = [&format!("listeners=PLAINTEXT://{}", net.clients[0]), "offsets.topic.num.partitions=3"];
    let mut brokers = vec![Broker::with(&lone)];
    net.create(new_topic("t", PARTITIONS, &[]));
    commit(&net, "t", 1);
    let ledger = Ledger::start(&net, "t", PARTITIONS);
    ledger.goes_on();

    brokers[0].end("TERM");
    brokers[0].overrides = net.settings(0, 0..3);
    brokers[0].restart();
    brokers.extend([1, 2].map(|node| Broker::launch(net.settings(node, 0..3))));
    brokers.iter_mut().for_each(Broker::until_ready);
    until_three_vote(&net);
    net.until_settled("__consumer_offsets", 3);

    reassign(&net, &[1, 2]);
    eventually("the first broker has let go", || (!brokers[0].path("t-0").exists()).then_some(()));
    ledger.goes_on();
    reassign(&net, &[0, 1, 2]);

    brokers[0].end("KILL");
    brokers[0].dir = scratch();
    brokers[0].restart();
    net.until_settled("t", 3);
    until_three_vote(&net);

    for broker in &mut brokers {
        assert!(broker.end("TERM").success());
        ledger.goes_on();
        broker.restart();
        net.until_settled("t", 3);
    }

    brokers.iter().for_each(|broker| signal(&broker.process, "KILL"));
    for broker in &mut brokers {
        broker.until_ended();
        broker.relaunch();
    }
    brokers.iter_mut().for_each(Broker::until_ready);
    ledger.verify();
    assert_eq!(committed(&net), 1);
    net.until_settled("t", 3);
    assert_same_bytes(&mut brokers, (0..PARTITIONS).map(|index| format!("t-{index}")));
}
