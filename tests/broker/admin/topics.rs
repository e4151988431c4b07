//! Deleting and growing topics.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;

use kafka_protocol::messages::create_partitions_request::{
    CreatePartitionsAssignment, CreatePartitionsTopic,
};
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use uuid::Uuid;

use super::*;
use crate::harness::{Broker, eventually};

/// The error code of each topic answered.
fn delete(client: &mut Client, version: i16, topics: &[(Option<&str>, Uuid)]) -> Vec<i16> {
    let mut request = DeleteTopicsRequest::default();
    for &(name, id) in topics {
        let name = name.map(|name| text(name).into());
        match version {
            6 => request.topics.push(DeleteTopicState::default().with_name(name).with_topic_id(id)),
            _ => request.topic_names.extend(name),
        }
    }
    client.call(version, &request).responses.iter().map(|answer| answer.error_code).collect()
}

fn named(name: &str) -> (Option<&str>, Uuid) {
    (Some(name), Uuid::nil())
}

fn growth(name: &str, count: i32, assignments: Option<&[&[i32]]>) -> CreatePartitionsTopic {
    let assigned = |ids: &&[i32]| {
        CreatePartitionsAssignment::default().with_broker_ids(ids.iter().copied().map(BrokerId).collect())
    };
    let topic = CreatePartitionsTopic::default().with_name(text(name).into()).with_count(count);
    topic.with_assignments(assignments.map(|all| all.iter().map(assigned).collect()))
}

fn grow(client: &mut Client, version: i16, topics: Vec<CreatePartitionsTopic>) -> Vec<i16> {
    let answer = client.call(version, &CreatePartitionsRequest::default().with_topics(topics));
    answer.results.iter().map(|result| result.error_code).collect()
}

/// The partition count of every topic, in order of name.
fn counts(client: &mut Client) -> Vec<usize> {
    let all = client.call(12, &MetadataRequest::default().with_topics(None));
    all.topics.iter().map(|topic| topic.partitions.len()).collect()
}

#[test]
fn every_version_deletes_a_topic_and_frees_its_name_folders_and_share_of_the_limit() {
    let broker = Broker::with(&["weirlog.max.partitions=2"]);
    let mut client = broker.client();
    for version in 1..=6 {
        // The two names collide, so each can be created only once the other is gone.
        let name = ["a.b", "a_b"][version as usize % 2];
        client.create(name, 2, &[]);
        assert_eq!(client.produce(name, 1, batch(&[b"old"])), (0, 0));
        assert_eq!(delete(&mut client, version, &[named(name), named("absent")]), [0, 3]);
        assert!(!broker.path(&format!("{name}-0")).exists() && !broker.path(&format!("{name}-1")).exists());
        assert_eq!(client.produce(name, 1, batch(&[b"late"])).0, 3);
    }
    broker.wait_for_log("deleted topic a.b");
}

#[test]
fn a_topic_must_be_named_exactly_once_to_be_deleted() {
    let broker = Broker::start();
    let mut client = broker.client();
    let id = client.create("a.b", 1, &[]);
    client.create("__consumer_offsets", 1, &[]);
    for (topics, codes) in [
        (&[(None, Uuid::nil())][..], &[42][..]),
        (&[(Some("a.b"), id)], &[42]),
        (&[named("a.b"), named("a.b")], &[42]),
        (&[(None, id), (None, id)], &[42]),
        (&[named("a.b"), (None, id)], &[42, 42]),
        (&[(None, Uuid::max())], &[100]),
        (&[named("a_b"), named("../a.b"), named("")], &[3, 3, 3]),
        (&[named("__consumer_offsets")], &[42]),
    ] {
        assert_eq!(delete(&mut client, 6, topics), codes, "{topics:?}");
    }
    let by_id =
        DeleteTopicsRequest::default().with_topics(vec![DeleteTopicState::default().with_topic_id(id)]);
    let answer = client.call(6, &by_id).responses.remove(0);
    assert_eq!((answer.error_code, answer.name, answer.topic_id), (0, Some(text("a.b").into()), id));
    assert_eq!(counts(&mut client), [1]);
}

#[test]
fn deletion_can_be_turned_off() {
    let (_broker, mut client) = Broker::with_topic(&["delete.topic.enable=false"]);
    let codes: Vec<_> = (1..=6).flat_map(|version| delete(&mut client, version, &[named("t")])).collect();
    assert_eq!((codes, counts(&mut client)), (vec![42, 42, 73, 73, 73, 73], vec![1]));
}

#[test]
fn deletion_ends_a_waiting_fetch() {
    let broker = Broker::start();
    let (mut client, mut consumer) = (broker.client(), broker.client());
    client.create("t", 1, &[]);
    let waiting = consumer.send(12, &fetch_request("t", &[(0, 0)]).with_max_wait_ms(600_000));
    assert_eq!(client.offset("t", 0, -1), (0, 0));
    assert_eq!(delete(&mut client, 6, &[named("t")]), [0]);
    assert_eq!(consumer.receive::<FetchResponse>(12, waiting).responses[0].partitions[0].error_code, 3);
}

#[test]
fn deletion_recreation_and_growth_outlive_a_kill() {
    let mut broker = Broker::start();
    let mut client = broker.client();
    let old = client.create("t", 3, &[("max.message.bytes", "200")]);
    client.create("gone", 1, &[]);
    for (topic, partition) in [("t", 0), ("t", 1), ("t", 2), ("gone", 0)] {
        assert_eq!(client.produce(topic, partition, batch(&[b"old"])), (0, 0));
    }
    assert_eq!(delete(&mut client, 6, &[named("t"), named("gone")]), [0, 0]);
    assert_ne!(client.create("t", 1, &[]), old);
    assert_eq!(grow(&mut client, 3, vec![growth("t", 2, None)]), [0]);
    assert_eq!(client.produce("t", 1, batch(&[&[7; 300]])), (0, 0));

    broker.kill_and_restart(3);
    let mut client = broker.client();
    assert_eq!(counts(&mut client), [2]);
    assert!(client.read("t", 0, 0).is_empty());
    assert_eq!(values(&client.read("t", 1, 0)), [[7; 300]]);
    let names = broker.dir.path().read_dir().unwrap().map(|entry| entry.unwrap().file_name());
    let mut left: Vec<_> = names
        .filter(|name| name.to_str().is_some_and(|name| name.contains('-') || name.starts_with("deleted")))
        .collect();
    left.sort();
    assert_eq!(left, ["t-0", "t-1"]);
}

#[test]
fn a_deletion_cut_short_by_a_kill_is_finished_at_the_next_start() {
    const PARTITIONS: i32 = 100;
    let mut broker = Broker::start();
    let mut client = broker.client();
    client.create("t", PARTITIONS, &[]);
    client.call(9, &produce_request("t", (0..PARTITIONS).map(|index| (index, batch(&[b"old"]))).collect()));
    client.send(5, &DeleteTopicsRequest::default().with_topic_names(vec![text("t").into()]));
    eventually("the first folder has gone", || (!broker.path("t-0").exists()).then(|| broker.process.kill()))
        .unwrap();
    broker.process.wait().unwrap();
    broker.restart();
    assert!((0..PARTITIONS).all(|index| !broker.path(&format!("t-{index}")).exists()));
    let mut client = broker.client();
    client.create("t", PARTITIONS, &[]);
    assert!((0..PARTITIONS).all(|index| client.offset("t", index, -1) == (0, 0)));
}

#[test]
fn a_topic_recreated_under_load_holds_nothing_of_its_forerunners() {
    let mut broker = Broker::start();
    let mut client = broker.client();
    let (done, acknowledged) = (AtomicBool::new(false), AtomicUsize::new(0));
    // Each record holds the id of the topic that it was sent to.
    let load = |partition: i32| {
        let mut client = broker.client();
        while !done.load(SeqCst) {
            let lookup = metadata_request(&["t"]).with_allow_auto_topic_creation(false);
            let id = client.call(12, &lookup).topics[0].topic_id;
            let mut request = produce_request("", vec![(partition, batch(&[id.as_bytes()]))]);
            request.topic_data[0].topic_id = id;
            let sent: Vec<_> = (0..8).map(|_| client.send(13, &request)).collect();
            for sent in sent {
                match client.receive::<ProduceResponse>(13, sent).responses[0].partition_responses[0]
                    .error_code
                {
                    0 => drop(acknowledged.fetch_add(1, SeqCst)),
                    code => assert!([3, 6, 100].contains(&code), "produce got {code}"),
                }
            }
            let code = client.fetch(&fetch_request("t", &[(partition, 0)]))[0].error_code;
            assert!([0, 3, 6].contains(&code), "fetch got {code}");
        }
    };
    let check = |client: &mut Client, id: Uuid| {
        let records: Vec<_> = (0..2).flat_map(|partition| client.read("t", partition, 0)).collect();
        assert!(values(&records).iter().all(|value| value == id.as_bytes()));
        records.len()
    };
    let mut id = client.create("t", 2, &[]);
    thread::scope(|scope| {
        let _loads = [0, 1].map(|partition| scope.spawn(move || load(partition)));
        let cycles = scope.spawn(|| {
            for _ in 0..15 {
                assert_eq!(delete(&mut client, 6, &[named("t")]), [0]);
                id = client.create("t", 2, &[]);
                eventually("the new topic has records", || (check(&mut client, id) > 0).then_some(()));
            }
        });
        let outcome = cycles.join();
        done.store(true, SeqCst);
        outcome.unwrap();
    });
    let kept = check(&mut client, id);
    assert!(kept < acknowledged.into_inner());
    broker.kill_and_restart(1);
    assert_eq!(check(&mut broker.client(), id), kept);
}

#[test]
fn every_version_adds_partitions_that_work_at_once_and_keeps_the_old_ones() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.create("t", 1, &[("max.message.bytes", "200")]);
    client.produce("t", 0, batch(&[b"kept"]));
    for (version, count) in (0..=3).zip(2..) {
        let assignments: Option<&[&[i32]]> = if version % 2 == 1 { Some(&[&[0]]) } else { None };
        assert_eq!(grow(&mut client, version, vec![growth("t", count, assignments)]), [0]);
        assert_eq!(broker.client().produce("t", count - 1, batch(&[b"new"])), (0, 0));
        assert_eq!(client.produce("t", count - 1, batch(&[&[0; 300]])).0, 10);
    }
    assert_eq!(values(&client.read("t", 0, 0)), [b"kept"]);
    broker.wait_for_log("grew topic t from 4 to 5 partitions");
}

#[test]
fn each_bad_growth_gets_kafkas_code_and_adds_nothing() {
    let broker = Broker::with(&["weirlog.max.partitions=50"]);
    let mut client = broker.client();
    client.create("t", 2, &[]);
    client.create("__consumer_offsets", 1, &[]);
    let cases = [
        (growth("absent", 3, None), 3),
        (growth("t", 2, None), 37),
        (growth("t", 1, None), 37),
        (growth("t", i32::MIN, None), 37),
        (growth("t", 4, Some(&[&[0]])), 39),
        (growth("t", 3, Some(&[])), 39),
        (growth("t", 3, Some(&[&[]])), 39),
        (growth("t", 3, Some(&[&[5]])), 39),
        (growth("t", 3, Some(&[&[0, 0]])), 39),
        (growth("__consumer_offsets", 2, None), 42),
        (growth("t", 50, None), 44),
        (growth("t", i32::MAX, None), 44),
    ];
    for (version, (topic, code)) in (0..=3).cycle().zip(cases) {
        assert_eq!(grow(&mut client, version, vec![topic.clone()]), [code], "{topic:?}");
    }
    assert_eq!(grow(&mut client, 3, vec![growth("t", 3, None), growth("t", 4, None)]), [42]);
    let trial = CreatePartitionsRequest::default().with_topics(vec![growth("t", 49, None)]);
    assert_eq!(client.call(3, &trial.with_validate_only(true)).results[0].error_code, 0);
    assert_eq!(counts(&mut client), [1, 2]);
}
