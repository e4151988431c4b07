//! CreateTopics, DeleteTopics and CreatePartitions.

use kafka_protocol::messages::create_partitions_request::{
    CreatePartitionsAssignment, CreatePartitionsTopic,
};
use kafka_protocol::messages::create_topics_request::{CreatableReplicaAssignment, CreatableTopic};
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::*;
use uuid::Uuid;

use super::configs::{BAD_TOPIC_SETTINGS, settle};
use super::group_offsets::{commit_request, committed};
use crate::batches::plain;
use crate::harness::eventually;
use crate::probe::{Probe, UNKNOWN_ID};
use crate::wire::{fetch_request, metadata_request, new_topic, produce_request, text};

fn brokers(ids: &[i32]) -> Vec<BrokerId> {
    ids.iter().copied().map(BrokerId).collect()
}

fn compare_topics(p: &mut Probe, label: &str) {
    p.observe(label, 12, &MetadataRequest::default().with_topics(None));
}

pub fn create(p: &mut Probe) {
    let creating = |topics: Vec<CreatableTopic>| CreateTopicsRequest::default().with_topics(topics);
    let prefix: TopicName = p.name("");
    let topic = |short: &str, count, configs: &[_]| new_topic(&format!("{}{short}", *prefix), count, configs);
    let placed = |short, assignments: &[(i32, &[i32])]| {
        let assignments = assignments.iter().map(|(index, ids)| {
            CreatableReplicaAssignment::default().with_partition_index(*index).with_broker_ids(brokers(ids))
        });
        topic(short, -1, &[]).with_assignments(assignments.collect())
    };
    p.accept("defaults", &creating(vec![topic("a_b", -1, &[])]));
    let settings = [("retention.ms", " 5000000"), ("cleanup.policy", "compact, delete")];
    p.accept("settings", &creating(vec![topic("set", 2, &settings).with_replication_factor(1)]));
    p.accept("placed", &creating(vec![placed("placed", &[(1, &[0]), (0, &[0])])]));
    p.accept("only validated", &creating(vec![topic("validated", 2, &[])]).with_validate_only(true));
    p.accept("no topics", &creating(Vec::new()));
    let mut null_setting = topic("t", 1, &[("retention.ms", "")]);
    null_setting.configs[0].value = None;
    let cases = [
        ("exists", topic("a_b", 1, &[])),
        ("collides", topic("a.b", 1, &[])),
        ("no partitions", topic("t", 0, &[])),
        ("negative partitions", topic("t", -2, &[])),
        ("two billion partitions", topic("t", i32::MAX, &[])),
        ("no replicas", topic("t", 1, &[]).with_replication_factor(0)),
        ("negative replicas", topic("t", 1, &[]).with_replication_factor(-2)),
        ("more replicas than brokers", topic("t", 1, &[]).with_replication_factor(2)),
        ("placed and counted", placed("t", &[(0, &[0])]).with_num_partitions(1)),
        ("placed and replicated", placed("t", &[(0, &[0])]).with_replication_factor(1)),
        ("placed with a gap", placed("t", &[(1, &[0])])),
        ("placed twice", placed("t", &[(0, &[0]), (0, &[0])])),
        ("placed nowhere", placed("t", &[(0, &[])])),
        ("placed on a stranger", placed("t", &[(0, &[9])])),
        ("placed twice on a broker", placed("t", &[(0, &[0, 0])])),
        ("null setting", null_setting),
        ("the metadata topic", new_topic("__cluster_metadata", 1, &[])),
    ];
    for (label, topic) in cases {
        p.refuse(label, &creating(vec![topic]));
    }
    for (key, value) in BAD_TOPIC_SETTINGS {
        p.refuse(&format!("{key}={value}"), &creating(vec![topic("t", 1, &[(key, value)])]));
    }
    let names = ["", ".", "..", "a/b", "a\0", "é", &"x".repeat(250)];
    p.refuse("bad names", &creating(names.map(|name| new_topic(name, 1, &[])).into()));
    p.refuse("exists, only validated", &creating(vec![topic("a_b", 1, &[])]).with_validate_only(true));
    p.refuse("twice", &creating(vec![topic("t", 1, &[]), topic("last", 1, &[]), topic("t", 2, &[])]));
    p.await_partitions(&p.name::<TopicName>("last"), 1);
    compare_topics(p, "what exists");
}

pub fn delete(p: &mut Probe) {
    let version = p.version;
    let state =
        |name: Option<&TopicName>, id| DeleteTopicState::default().with_name(name.cloned()).with_topic_id(id);
    let deleting = |topics| DeleteTopicsRequest::default().with_timeout_ms(30_000).with_topics(topics);
    let named = |names: &[&TopicName]| match version {
        6.. => deleting(names.iter().map(|name| state(Some(name), Uuid::nil())).collect()),
        _ => deleting(Vec::new()).with_topic_names(names.iter().copied().cloned().collect()),
    };
    let (t, kept) = (p.topic("t", 2, &[("retention.ms", "5000000")]), p.topic("kept", 1, &[]));
    p.client.produce(&t.name, 0, plain());
    let group: GroupId = p.name("g");
    p.client.call(8, &commit_request(&group, &t.name, &[(0, 1)]));
    p.client.call(8, &commit_request(&group, &kept.name, &[(0, 1)]));
    p.refuse("one of two exists", &named(&[&t.name, &p.absent_topic().name]));
    p.refuse("again", &named(&[&t.name]));
    p.refuse("twice", &named(&[&kept.name, &kept.name]));
    p.refuse("bad names", &named(&[&text("").into(), &text("a/b").into()]));
    p.accept("no topics", &named(&[]));
    if version >= 6 {
        let other = p.topic("other", 1, &[]);
        p.refuse("unknown id", &deleting(vec![state(None, UNKNOWN_ID)]));
        p.refuse("neither name nor id", &deleting(vec![state(None, Uuid::nil())]));
        p.refuse("both name and id", &deleting(vec![state(Some(&kept.name), kept.id)]));
        p.refuse("an id twice", &deleting(vec![state(None, kept.id), state(None, kept.id)]));
        p.refuse(
            "by name and by id",
            &deleting(vec![state(Some(&kept.name), Uuid::nil()), state(None, kept.id)]),
        );
        p.accept("by id", &deleting(vec![state(None, other.id)]));
    }
    settle(p);
    compare_topics(p, "what is left");
    p.observe("produce to it", 9, &produce_request(&t.name, vec![(0, plain())]));
    eventually("its offsets go", || (p.client.call(7, &committed(&group)).topics.len() == 1).then_some(()));
    p.observe("offsets left", 7, &committed(&group));

    let name = t.name;
    let id = p.client.create(&name, 1, &[]);
    p.await_partitions(&name, 1);
    p.note("its successor has a new id", id != t.id);
    p.observe("its successor is empty", 12, &fetch_request(&name, &[(0, 0)]));
    let mut stale = fetch_request(&name, &[(0, 0)]);
    stale.topics[0].topic_id = t.id;
    p.observe("fetch by the old id", 13, &stale);
}

pub fn grow(p: &mut Probe) {
    let growing = |topics| CreatePartitionsRequest::default().with_timeout_ms(30_000).with_topics(topics);
    let t = p.topic("t", 1, &[]).name;
    let to = |count| {
        CreatePartitionsTopic::default().with_name(t.clone()).with_count(count).with_assignments(None)
    };
    let placed = |count, lists: &[&[i32]]| {
        let lists =
            lists.iter().map(|ids| CreatePartitionsAssignment::default().with_broker_ids(brokers(ids)));
        to(count).with_assignments(Some(lists.collect()))
    };
    p.accept("to two", &growing(vec![to(2)]));
    p.accept("placed", &growing(vec![placed(3, &[&[0]])]));
    p.accept("only validated", &growing(vec![to(9)]).with_validate_only(true));
    p.accept("no topics", &growing(Vec::new()));
    let cases = [
        ("the same", to(3)),
        ("fewer", to(2)),
        ("negative", to(-1)),
        ("unknown topic", to(4).with_name(p.absent_topic().name)),
        ("bad name", to(4).with_name(text("a/b").into())),
        ("an empty list of places", placed(4, &[])),
        ("too few places", placed(5, &[&[0]])),
        ("too many places", placed(4, &[&[0], &[0]])),
        ("placed nowhere", placed(4, &[&[]])),
        ("placed on a stranger", placed(4, &[&[9]])),
        ("placed twice on a broker", placed(4, &[&[0, 0]])),
    ];
    for (label, topic) in cases {
        p.refuse(label, &growing(vec![topic]));
    }
    p.refuse("twice", &growing(vec![to(4), to(5)]));
    let internal = to(60).with_name(text("__consumer_offsets").into());
    p.either("internal topic", &growing(vec![internal]).with_validate_only(true));
    p.await_partitions(&t, 3);
    p.observe("the topic", 12, &metadata_request(&[&t]));
    p.observe("produce to the newest", 9, &produce_request(&t, vec![(2, plain())]));
}
