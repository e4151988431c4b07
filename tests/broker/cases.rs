//! Cases that broke other brokers.

use kafka_protocol::messages::*;
use kafka_protocol::records::{Compression, Record};

use crate::harness::{Broker, eventually};
use crate::wire::*;

const MAX_TIMESTAMP: usize = 35;

#[test]
fn the_probe_of_old_python_clients_is_answered_in_order_and_lists_every_topic() {
    let (broker, _) = Broker::with_topic(&[]);
    let mut client = broker.client();
    let ids = [client.send(0, &ApiVersionsRequest::default()), client.send(0, &metadata_request(&[]))];
    assert_eq!(client.receive::<ApiVersionsResponse>(0, ids[0]).error_code, 0);
    assert_eq!(client.receive::<MetadataResponse>(0, ids[1]).topics[0].name, Some(text("t").into()));
}

#[test]
fn records_are_found_by_time_when_their_batch_has_no_max_timestamp() {
    let (_broker, mut client) = Broker::with_topic(&[]);
    let start = now_ms() - 1000;
    for (first, codec) in [(0, Compression::None), (2, Compression::Zstd)] {
        let mut sent = records(&[b"a", b"b"]);
        sent.iter_mut().for_each(|record| record.timestamp = start + first + record.offset);
        let unset = edited(&encode(&sent, codec), |batch| batch[MAX_TIMESTAMP..][..8].fill(0xff));
        assert_eq!(client.produce("t", 0, unset), (0, first));
    }
    assert_eq!([0, 1, 2, 3, 4].map(|ms| client.offset("t", 0, start + ms).1), [0, 1, 2, 3, -1]);
}

#[test]
fn only_records_take_offsets_however_often_the_leader_epoch_changes() {
    let (mut broker, mut client) = Broker::with_topic(&[]);
    for count in 0..3 {
        assert_eq!([-2, -1].map(|end| client.offset("t", 0, end)), [(0, 0), (0, count)]);
        client.produce("t", 0, batch(&[b"x"]));
        broker.kill_and_restart(2);
        client = broker.client();
    }
    assert!(client.read("t", 0, 0).iter().map(|record| record.offset).eq(0..3));
}

#[test]
fn a_batch_without_timestamps_is_still_known_as_a_retry_after_housekeeping() {
    let (_broker, mut client) = Broker::with_topic(&["log.retention.check.interval.ms=20"]);
    let undated = |record| Record { producer_id: 7, producer_epoch: 0, sequence: 0, timestamp: -1, ..record };
    let sent = encode(&[undated(records(&[b"x"]).remove(0))], Compression::None);
    assert_eq!(client.produce("t", 0, sent.clone()), (0, 0));
    // Each expiry here shows that a round of housekeeping has run.
    client.create("clock", 1, &[("retention.ms", "1")]);
    for round in 1..=3 {
        client.produce("clock", 0, batch(&[b"tick"]));
        eventually("a record expires", || (client.offset("clock", 0, -2).1 == round).then_some(()));
    }
    assert_eq!(client.produce("t", 0, sent), (0, 0));
    assert_eq!(client.offset("t", 0, -1), (0, 1));
}

#[test]
fn new_topics_take_records_at_once_on_any_connection() {
    let broker = Broker::start();
    let mut clients = [broker.client(), broker.client()];
    let names: Vec<_> = (0..20).map(|n| format!("t{n}")).collect();
    let topics = names.iter().map(|name| new_topic(name, 1, &[])).collect();
    clients[0].call(7, &CreateTopicsRequest::default().with_topics(topics));
    for name in names.iter().rev() {
        assert_eq!(
            clients.each_mut().map(|client| client.produce(name, 0, batch(&[b"x"]))),
            [(0, 0), (0, 1)]
        );
    }
}

#[test]
fn a_compacted_topic_reports_exactly_compact_after_a_restart() {
    let mut broker = Broker::start();
    broker.client().create("_schemas", 1, &[("cleanup.policy", "compact")]);
    broker.kill_and_restart(2);
    let topic = describe_configs_request::DescribeConfigsResource::default().with_resource_type(2);
    let request =
        DescribeConfigsRequest::default().with_resources(vec![topic.with_resource_name(text("_schemas"))]);
    let settings = broker.client().call(1, &request).results.remove(0).configs;
    let policy = settings.into_iter().find(|setting| &*setting.name == "cleanup.policy").unwrap();
    assert_eq!(policy.value.as_deref(), Some("compact"));
}

#[test]
fn a_topic_may_have_ten_thousand_partitions_and_no_more() {
    let broker = Broker::start();
    let codes = [10_000, 10_001].map(|count| {
        let request = CreateTopicsRequest::default().with_topics(vec![new_topic("t", count, &[])]);
        broker.client().call(7, &request.with_validate_only(true)).topics[0].error_code
    });
    assert_eq!(codes, [0, 44]);
}

#[test]
fn a_fetch_without_limits_of_its_own_gets_the_brokers() {
    let (_broker, mut client) = Broker::with_topic(&["fetch.max.bytes=250000"]);
    for _ in 0..4 {
        client.produce("t", 0, batch(&[&[0; 100_000]]));
    }
    let mut request = fetch_request("t", &[(0, 0)]).with_max_bytes(i32::MAX).with_min_bytes(i32::MAX);
    request.topics[0].partitions[0].partition_max_bytes = i32::MAX;
    assert_eq!(records_in(&client.fetch(&request.with_max_wait_ms(300_000))[0]).len(), 2);
}
