//! Cases that broke other brokers, and bad input that Kafka gives no answer worth comparing with.

use std::collections::BTreeSet;
use std::io::Write;

use bytes::Bytes;
use kafka_protocol::messages::*;
use kafka_protocol::records::{Compression, Record};

use crate::harness::{Broker, eventually};
use crate::transactor::Transactor;
use crate::wire::*;

const ATTRIBUTES: usize = 21;
const MAX_TIMESTAMP: usize = 35;
const BODY: usize = 61;

/// Edits a batch, and then mends its length and checksum.
fn edited(batch: &[u8], edit: impl FnOnce(&mut Vec<u8>)) -> Bytes {
    let mut batch = batch.to_vec();
    edit(&mut batch);
    let (length, crc) = (batch.len() as u32 - 12, crc32c::crc32c(&batch[ATTRIBUTES..]));
    batch[8..12].copy_from_slice(&length.to_be_bytes());
    batch[17..ATTRIBUTES].copy_from_slice(&crc.to_be_bytes());
    batch.into()
}

fn broker_with_topic(overrides: &[&str]) -> (Broker, Client) {
    let broker = Broker::with(overrides);
    let mut client = broker.client();
    client.create("t", 1, &[]);
    (broker, client)
}

#[test]
fn the_manual_lists_exactly_the_advertised_requests_and_versions() {
    let manual = std::fs::read_to_string("docs/compatibility.md").unwrap();
    let section = manual.split("\n## ").find(|section| section.starts_with("Requests")).unwrap();
    let cells = section.lines().filter_map(|row| row.strip_suffix(" |")?.split(" | ").nth(1)).skip(1);
    let listed: BTreeSet<_> = cells.flat_map(|cell| cell.split(", ")).map(String::from).collect();
    let broker = Broker::start();
    let advertised =
        broker.client().call(0, &ApiVersionsRequest::default()).api_keys.into_iter().map(|api| {
            let name = format!("{:?}", ApiKey::try_from(api.api_key).unwrap());
            match (api.min_version, api.max_version) {
                (min, max) if min == max => format!("{name} {min}"),
                (min, max) => format!("{name} {min}-{max}"),
            }
        });
    assert_eq!(listed, advertised.collect());
}

#[test]
fn the_probe_of_old_python_clients_is_answered_in_order_and_lists_every_topic() {
    let (broker, _) = broker_with_topic(&[]);
    let mut client = broker.client();
    let ids = [client.send(0, &ApiVersionsRequest::default()), client.send(0, &metadata_request(&[]))];
    assert_eq!(client.receive::<ApiVersionsResponse>(0, ids[0]).error_code, 0);
    assert_eq!(client.receive::<MetadataResponse>(0, ids[1]).topics[0].name, Some(text("t").into()));
}

#[test]
fn records_are_found_by_time_when_their_batch_has_no_max_timestamp() {
    let (_broker, mut client) = broker_with_topic(&[]);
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
    let (mut broker, mut client) = broker_with_topic(&[]);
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
    let (_broker, mut client) = broker_with_topic(&["log.retention.check.interval.ms=20"]);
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
    let (_broker, mut client) = broker_with_topic(&["fetch.max.bytes=250000"]);
    for _ in 0..4 {
        client.produce("t", 0, batch(&[&[0; 100_000]]));
    }
    let mut request = fetch_request("t", &[(0, 0)]).with_max_bytes(i32::MAX).with_min_bytes(i32::MAX);
    request.topics[0].partitions[0].partition_max_bytes = i32::MAX;
    assert_eq!(records_in(&client.fetch(&request.with_max_wait_ms(300_000))[0]).len(), 2);
}

#[test]
fn oversized_frames_floods_of_elements_and_requests_meant_for_brokers_close_the_connection() {
    let (broker, mut bystander) = broker_with_topic(&[]);
    let mut client = broker.client();
    client.stream.write_all(&((100_i32 << 20) + 1).to_be_bytes()).unwrap();
    assert!(client.is_closed());
    let empty_names = [&2_000_000_i32.to_be_bytes()[..], &vec![0; 4_000_000]].concat();
    let requests: [(ApiKey, i16, i16, &[u8]); 4] = [
        (ApiKey::Metadata, 1, 1, &empty_names),
        (ApiKey::Metadata, 12, 2, &[1, 0, 0, 0xff, 0xff, 0xff, 0xff, 0x07]),
        (ApiKey::AllocateProducerIds, 0, 2, &[0; 13]),
        (ApiKey::AlterPartition, 2, 2, &[0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0]),
    ];
    for (key, version, header_version, body) in requests {
        let mut client = broker.client();
        client.send_raw(key as i16, version, header_version, body);
        assert!(client.is_closed(), "{key:?} v{version}");
    }
    assert!(broker.peak_resident_bytes() < 150 << 20);
    assert_eq!(bystander.produce("t", 0, batch(&[b"x"])), (0, 0));
}

#[test]
fn null_records_and_a_write_outside_a_transaction_are_refused() {
    let (_broker, mut client) = broker_with_topic(&[]);
    let mut request = Transactor::new(&mut client, "id").writing("t", 0, 0, "x");
    assert_eq!(client.call(9, &request).responses[0].partition_responses[0].error_code, 48);
    request.topic_data[0].partition_data[0].records = None;
    assert_eq!(client.call(9, &request).responses[0].partition_responses[0].error_code, 87);
    assert_eq!(client.offset("t", 0, -1), (0, 0));
}

#[test]
fn streams_that_claim_or_expand_to_gigabytes_are_refused_in_little_memory() {
    let (broker, mut client) = broker_with_topic(&[]);
    // Each block is four bytes that stand for 128 KiB of zeros.
    let bomb = [&b"\x28\xb5\x2f\xfd\x00\x58"[..], &b"\x02\x00\x10\x00".repeat(16_384), b"\x01\0\0"].concat();
    let streams: [(&str, u8, &[u8]); 5] = [
        ("snappy length", 2, b"\xff\xff\xff\xff\x07\0x"),
        ("snappy chunk", 2, b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01\x7f\xff\xff\xffx"),
        ("lz4 block", 3, b"\x04\x22\x4d\x18\x60\x40\x82\xff\xff\xff\x7fx"),
        ("zstd window", 4, b"\x28\xb5\x2f\xfd\x00\xa8\x09\0\0x"),
        ("zstd bomb", 4, &bomb),
    ];
    let mut refusal_of_last = |codec, stream: &[u8], copies| {
        let sent = edited(&batch(&[b"x"]), |batch| {
            batch[ATTRIBUTES + 1] = codec;
            batch.splice(BODY.., stream.iter().copied());
        });
        let request = produce_request("t", vec![(0, sent); copies]);
        let answer = client.call(9, &request).responses.remove(0).partition_responses.remove(copies - 1);
        (answer.error_code, answer.error_message.unwrap_or_default())
    };
    for (name, codec, stream) in streams {
        assert_eq!(refusal_of_last(codec, stream, 1).0, 87, "{name}");
    }
    assert!(refusal_of_last(4, &bomb, 1).1.contains("64 MiB"));
    assert!(refusal_of_last(4, &bomb, 17).1.contains("too much in all"));
    assert!(broker.peak_resident_bytes() < 300 << 20);
    assert_eq!(broker.client().produce("t", 0, batch(&[b"x"])), (0, 0));
}

#[test]
fn a_group_id_that_looks_like_a_path_is_only_a_name() {
    let (broker, mut client) = broker_with_topic(&["offsets.topic.num.partitions=1"]);
    let group = text(broker.path("escaped").to_str().unwrap());
    client.call(3, &FindCoordinatorRequest::default().with_key(group.clone()));
    let partition = offset_commit_request::OffsetCommitRequestPartition::default().with_committed_offset(5);
    let topic = offset_commit_request::OffsetCommitRequestTopic::default().with_name(text("t").into());
    let request = OffsetCommitRequest::default().with_group_id(group.clone().into());
    let answer = client.call(8, &request.with_topics(vec![topic.with_partitions(vec![partition])]));
    assert_eq!(answer.topics[0].partitions[0].error_code, 0);
    assert_eq!(client.call(4, &ListGroupsRequest::default()).groups[0].group_id.0, group);
    assert!(!broker.path("escaped").exists());
}
