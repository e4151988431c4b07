//! Consumer groups over the wire.

#[path = "groups_membership.rs"]
mod membership;
#[path = "groups_offsets.rs"]
mod offsets;

use bytes::Bytes;
use kafka_protocol::messages::describe_groups_response::DescribedGroup;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::*;

use crate::harness::{Broker, eventually};
use crate::wire::{Client, metadata_request, text};

/// A consumer's metadata, subscribing to `t`.
const SUBSCRIPTION: Bytes = Bytes::from_static(b"\0\0\0\0\0\x01\0\x01t\xff\xff\xff\xff");

/// A broker with the offsets topic, and a topic `t` of three partitions.
fn start(overrides: &[&str]) -> (Broker, Client) {
    let quick = [
        "group.initial.rebalance.delay.ms=0",
        "group.min.session.timeout.ms=10",
        "offsets.topic.num.partitions=4",
    ];
    let broker = Broker::with(&[&quick, overrides].concat());
    let mut client = broker.client();
    client.create("t", 3, &[]);
    assert_eq!(client.call(3, &FindCoordinatorRequest::default()).error_code, 0);
    (broker, client)
}

fn join_request(group: &str, member: &str) -> JoinGroupRequest {
    let protocol = JoinGroupRequestProtocol::default().with_name(text("range")).with_metadata(SUBSCRIPTION);
    JoinGroupRequest::default()
        .with_group_id(text(group).into())
        .with_member_id(text(member))
        .with_session_timeout_ms(600_000)
        .with_protocol_type(text("consumer"))
        .with_protocols(vec![protocol])
}

fn sync_request(
    group: &str,
    joined: &JoinGroupResponse,
    shares: &[(&str, &'static str)],
) -> SyncGroupRequest {
    let shares = shares.iter().map(|(member, share)| {
        SyncGroupRequestAssignment::default().with_member_id(text(member)).with_assignment((*share).into())
    });
    SyncGroupRequest::default()
        .with_group_id(text(group).into())
        .with_generation_id(joined.generation_id)
        .with_member_id(joined.member_id.clone())
        .with_assignments(shares.collect())
}

fn heartbeat_request(group: &str, joined: &JoinGroupResponse) -> HeartbeatRequest {
    let request = HeartbeatRequest::default().with_group_id(text(group).into());
    request.with_generation_id(joined.generation_id).with_member_id(joined.member_id.clone())
}

/// Makes a stable group of one, whose assignment is `all`.
fn settle(client: &mut Client, group: &str) -> JoinGroupResponse {
    let joined = client.call(3, &join_request(group, ""));
    assert_eq!(client.call(3, &sync_request(group, &joined, &[(&joined.member_id, "all")])).error_code, 0);
    joined
}

fn describe(client: &mut Client, group: &str) -> DescribedGroup {
    client.call(5, &DescribeGroupsRequest::default().with_groups(vec![text(group).into()])).groups.remove(0)
}

fn await_state(client: &mut Client, group: &str, state: &str) {
    eventually(state, || (describe(client, group).group_state == *state).then_some(()));
}

fn commit_request(group: &str, topic: &str, offsets: &[(i32, i64)]) -> OffsetCommitRequest {
    let partitions = offsets.iter().map(|&(index, offset)| {
        OffsetCommitRequestPartition::default().with_partition_index(index).with_committed_offset(offset)
    });
    let topic = OffsetCommitRequestTopic::default()
        .with_name(text(topic).into())
        .with_partitions(partitions.collect());
    OffsetCommitRequest::default().with_group_id(text(group).into()).with_topics(vec![topic])
}

/// Each partition's error code.
fn commit(client: &mut Client, version: i16, request: &OffsetCommitRequest) -> Vec<i16> {
    client
        .call(version, request)
        .topics
        .iter()
        .flat_map(|topic| &topic.partitions)
        .map(|it| it.error_code)
        .collect()
}

fn fetch_request(group: &str) -> OffsetFetchRequest {
    let topic =
        OffsetFetchRequestTopic::default().with_name(text("t").into()).with_partition_indexes(vec![0, 1, 2]);
    OffsetFetchRequest::default().with_group_id(text(group).into()).with_topics(Some(vec![topic]))
}

/// The group's offset in each partition of `t`, once its coordinator has loaded.
fn committed(client: &mut Client, group: &str) -> Vec<i64> {
    let loaded = || Some(client.call(7, &fetch_request(group))).filter(|answer| answer.error_code != 14);
    let answer = eventually("the coordinator has loaded", loaded);
    answer.topics[0].partitions.iter().map(|partition| partition.committed_offset).collect()
}

#[test]
fn the_first_search_for_a_coordinator_creates_the_offsets_topic() {
    let broker = Broker::start();
    let mut client = broker.client();
    let find = FindCoordinatorRequest::default().with_key(text("g"));
    assert_eq!(client.call(3, &find.clone().with_key_type(1)).error_code, 0);
    assert_eq!(client.call(3, &find.clone().with_key_type(9)).error_code, 42);
    assert!(!broker.path("__consumer_offsets-0").exists());
    for version in 0..=3 {
        let found = client.call(version, &find);
        assert_eq!((found.error_code, format!("{}:{}", found.host, found.port)), (0, broker.address.clone()));
    }
    for version in 4..=6 {
        let find = FindCoordinatorRequest::default().with_coordinator_keys(vec![text("g"), text("")]);
        let found = client.call(version, &find).coordinators;
        assert_eq!(found.iter().map(|it| (&*it.key, it.error_code)).collect::<Vec<_>>(), [("g", 0), ("", 0)]);
        assert_eq!(format!("{}:{}", found[1].host, found[1].port), broker.address);
    }
    let topic = client.call(12, &metadata_request(&["__consumer_offsets"])).topics.remove(0);
    assert_eq!((topic.is_internal, topic.partitions.len()), (true, 50));
    assert!(broker.path("__consumer_offsets-49").exists());

    // Java's hash of "g" is 103.
    client.create("t", 1, &[]);
    assert_eq!(commit(&mut client, 9, &commit_request("g", "t", &[(0, 5)])), [0]);
    let records = client.read("__consumer_offsets", 3, 0);
    assert_eq!(records[0].key.as_deref().unwrap(), b"\0\x01\0\x01g\0\x01t\0\0\0\0");
}

#[test]
fn groups_are_listed_described_and_deleted_in_every_version() {
    let (_broker, mut client) = start(&[]);
    let joined = settle(&mut client, "busy");
    commit(&mut client, 9, &commit_request("idle", "t", &[(0, 1)]));
    let mut list = |version, request: &ListGroupsRequest| {
        let groups = client.call(version, request).groups.into_iter();
        let mut lines: Vec<_> = groups
            .map(|it| format!("{}/{}/{}/{}", it.group_id.0, it.protocol_type, it.group_state, it.group_type))
            .collect();
        lines.sort();
        lines
    };
    let all = ListGroupsRequest::default();
    (0..=3).for_each(|version| assert_eq!(list(version, &all), ["busy/consumer//", "idle///"]));
    assert_eq!(list(4, &all.clone().with_states_filter(vec![text("EMPTY")])), ["idle//Empty/"]);
    assert_eq!(list(5, &all), ["busy/consumer/Stable/classic", "idle//Empty/classic"]);
    assert!(list(5, &all.with_types_filter(vec![text("consumer")])).is_empty());

    let ids = |names: &[&str]| names.iter().map(|name| GroupId(text(name))).collect();
    for version in 0..=6 {
        let request = DescribeGroupsRequest::default().with_groups(ids(&["busy", "none", "busy"]));
        let groups = client.call(version, &request.with_include_authorized_operations(version >= 3)).groups;
        let [busy, none] = &groups[..] else { panic!("{groups:?}") };
        assert_eq!((&*busy.group_state, &*busy.protocol_data), ("Stable", "range"));
        let member = &busy.members[0];
        assert_eq!((&member.member_id, &*member.client_host), (&joined.member_id, "/127.0.0.1"));
        assert_eq!((&member.member_metadata, &member.member_assignment[..]), (&SUBSCRIPTION, &b"all"[..]));
        assert_eq!((&*none.group_state, none.error_code), ("Dead", if version == 6 { 69 } else { 0 }));
    }
    for version in 0..=2 {
        commit(&mut client, 9, &commit_request("idle", "t", &[(0, 1)]));
        let request = DeleteGroupsRequest::default().with_groups_names(ids(&["busy", "idle", "none"]));
        let results = client.call(version, &request).results;
        assert_eq!(results.iter().map(|result| result.error_code).collect::<Vec<_>>(), [68, 0, 69]);
        assert_eq!(committed(&mut client, "idle"), [-1; 3]);
    }
}

#[test]
fn members_offsets_and_deletions_survive_a_kill_and_another_shard_count() {
    let (mut broker, mut client) = start(&[]);
    let joined = settle(&mut client, "live");
    for (offset, group) in (0..).zip(["a", "b", "c", "d", "gone"]) {
        assert_eq!(commit(&mut client, 9, &commit_request(group, "t", &[(0, 99), (2, 7)])), [0, 0]);
        assert_eq!(commit(&mut client, 9, &commit_request(group, "t", &[(0, offset)])), [0]);
    }
    client.call(2, &DeleteGroupsRequest::default().with_groups_names(vec![text("gone").into()]));
    for shards in [1, 2] {
        broker.kill_and_restart(shards);
        let mut client = broker.client();
        for (offset, group) in (0..).zip(["a", "b", "c", "d"]) {
            assert_eq!(committed(&mut client, group), [offset, -1, 7]);
        }
        assert_eq!(describe(&mut client, "gone").group_state, *"Dead");
        assert_eq!(client.call(4, &heartbeat_request("live", &joined)).error_code, 0);
        assert_eq!(client.call(3, &sync_request("live", &joined, &[])).assignment, "all");
    }
}

#[test]
fn groups_beyond_the_limit_are_refused_until_one_is_deleted() {
    // One for each shard, and these two hash to the same partition.
    let (broker, mut client) = start(&["weirlog.max.groups=2"]);
    assert_eq!(commit(&mut client, 9, &commit_request("a", "t", &[(0, 1)])), [0]);
    assert_eq!(commit(&mut client, 9, &commit_request("e", "t", &[(0, 1)])), [15]);
    assert_eq!(client.call(3, &join_request("e", "")).error_code, 15);
    broker.wait_for_log("weirlog.max.groups");
    assert_eq!(commit(&mut client, 9, &commit_request("a", "t", &[(0, 2)])), [0]);
    client.call(2, &DeleteGroupsRequest::default().with_groups_names(vec![text("a").into()]));
    assert_eq!(commit(&mut client, 9, &commit_request("e", "t", &[(0, 1)])), [0]);
}
