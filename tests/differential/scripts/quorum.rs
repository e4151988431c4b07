//! The metadata quorum and its members. Nothing here may succeed in changing them.

use kafka_protocol::messages::add_raft_voter_request::Listener;
use kafka_protocol::messages::describe_quorum_request::{PartitionData, TopicData};
use kafka_protocol::messages::*;

use crate::probe::{Probe, UNKNOWN_ID};
use crate::wire::text;

const ABSENT_NODE: i32 = 77;

pub fn describe(p: &mut Probe) {
    let asking = |name: &str, partitions: &[i32]| {
        let partitions = partitions.iter().map(|&index| PartitionData::default().with_partition_index(index));
        let topic =
            TopicData::default().with_topic_name(text(name).into()).with_partitions(partitions.collect());
        DescribeQuorumRequest::default().with_topics(vec![topic])
    };
    p.refuse("another topic", &asking("t", &[0]));
    p.refuse("another partition", &asking("__cluster_metadata", &[1]));
    p.refuse("two partitions", &asking("__cluster_metadata", &[0, 1]));
    p.accept("nothing", &DescribeQuorumRequest::default());

    // The two logs hold different records, so their lengths are compared only with themselves.
    let answer = p.client.call(p.version, &asking("__cluster_metadata", &[0]));
    let log = &answer.topics[0].partitions[0];
    p.note("codes", (answer.error_code, log.error_code));
    p.note("leader", (log.leader_id, log.leader_epoch > 0, log.high_watermark > 0));
    let voters = log.current_voters.iter().map(|voter| {
        let times = [voter.last_fetch_timestamp, voter.last_caught_up_timestamp].map(i64::signum);
        (voter.replica_id, voter.log_end_offset >= log.high_watermark, times)
    });
    p.note("voters and observers", (voters.collect::<Vec<_>>(), log.observers.len()));
    p.note("nodes", answer.nodes.iter().map(|node| node.node_id).collect::<Vec<_>>());
}

pub fn add_voter(p: &mut Probe) {
    let listener = Listener::default().with_name(text("CONTROLLER")).with_host(text("127.0.0.1"));
    let port = p.client.stream.peer_addr().unwrap().port();
    let request = AddRaftVoterRequest::default()
        .with_cluster_id(None)
        .with_timeout_ms(1000)
        .with_voter_id(ABSENT_NODE)
        .with_voter_directory_id(UNKNOWN_ID)
        .with_listeners(vec![listener.with_port(port)]);
    p.refuse("of another cluster", &request.clone().with_cluster_id(Some(text("another"))));
    p.refuse("absent", &request);
}

pub fn remove_voter(p: &mut Probe) {
    let request = RemoveRaftVoterRequest::default().with_cluster_id(None).with_voter_directory_id(UNKNOWN_ID);
    p.refuse("of another cluster", &request.clone().with_cluster_id(Some(text("another"))));
    p.refuse("absent", &request.clone().with_voter_id(ABSENT_NODE));
    p.refuse("another directory", &request);
}

pub fn unregister(p: &mut Probe) {
    p.refuse("absent", &UnregisterBrokerRequest::default().with_broker_id(BrokerId(ABSENT_NODE)));
}
