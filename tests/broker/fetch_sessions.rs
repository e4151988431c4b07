//! Incremental fetches.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use kafka_protocol::messages::fetch_request::ForgottenTopic;
use kafka_protocol::messages::{FetchRequest, FetchResponse};

use crate::harness::Broker;
use crate::wire::*;

fn in_session(id: i32, epoch: i32, changes: &[(i32, i64)]) -> FetchRequest {
    fetch_request("t", changes).with_session_id(id).with_session_epoch(epoch).with_max_wait_ms(0)
}

/// Each listed partition, with how many records it brought.
fn listed(response: &FetchResponse) -> Vec<(i32, usize)> {
    let partitions = response.responses.iter().flat_map(|topic| &topic.partitions);
    partitions.map(|data| (data.partition_index, records_in(data).len())).collect()
}

fn opened(partitions: i32) -> (Broker, Client, i32) {
    let broker = Broker::start();
    let mut client = broker.client();
    client.create("t", partitions, &[]);
    let all: Vec<_> = (0..partitions).map(|index| (index, 0)).collect();
    let response = client.call(12, &in_session(0, 0, &all));
    assert!(response.session_id > 0 && listed(&response).len() == all.len());
    (broker, client, response.session_id)
}

#[test]
fn an_incremental_answer_lists_only_what_has_changed() {
    let (_broker, mut client, id) = opened(3);
    assert_eq!(listed(&client.call(12, &in_session(id, 1, &[]))), []);
    client.produce("t", 1, batch(&[b"a", b"b"]));
    assert_eq!(listed(&client.call(12, &in_session(id, 2, &[]))), [(1, 2)]);
    assert_eq!(listed(&client.call(12, &in_session(id, 3, &[(1, 2)]))), []);

    client.produce("t", 2, batch(&[b"unwanted"]));
    let forgotten = ForgottenTopic::default().with_topic(text("t").into()).with_partitions(vec![2]);
    let response = client.call(12, &in_session(id, 4, &[(7, 0)]).with_forgotten_topics_data(vec![forgotten]));
    assert_eq!((listed(&response), response.responses[0].partitions[0].error_code), (vec![(7, 0)], 3));
}

#[test]
fn a_wrong_epoch_and_a_closed_session_get_kafkas_codes() {
    let (_broker, mut client, id) = opened(1);
    assert_eq!(client.call(12, &in_session(id, 5, &[])).error_code, 71);
    assert_eq!(client.call(13, &in_session(id, 1, &[]).with_topics(Vec::new())).error_code, 106);
    assert_eq!(client.call(12, &in_session(id, -1, &[(0, 0)])).session_id, 0);
    assert_eq!(client.call(12, &in_session(id, 1, &[])).error_code, 70);
}

#[test]
fn an_empty_incremental_fetch_waits_and_a_produce_ends_the_wait() {
    let (broker, mut client, id) = opened(2);
    let began = Instant::now();
    client.call(12, &in_session(id, 1, &[]).with_max_wait_ms(200).with_min_bytes(1));
    assert!(began.elapsed() >= Duration::from_millis(200));
    let sent = client.send(12, &in_session(id, 2, &[]).with_max_wait_ms(300_000).with_min_bytes(1));
    broker.client().produce("t", 1, batch(&[b"wake"]));
    assert_eq!(listed(&client.receive(12, sent)), [(1, 1)]);
}

#[test]
fn every_backlogged_partition_gets_its_turn_in_small_answers() {
    let (_broker, mut client, id) = opened(5);
    for partition in 0..5 {
        client.produce("t", partition, batch(&[&[0; 1000]]));
    }
    let answers =
        (1..=5).flat_map(|epoch| listed(&client.call(12, &in_session(id, epoch, &[]).with_max_bytes(10))));
    let served: BTreeSet<_> = answers.filter(|(_, records)| *records > 0).collect();
    assert_eq!(served.len(), 5);
}
