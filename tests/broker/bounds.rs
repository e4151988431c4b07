//! Requests that try to take more memory or reach than they may.

use std::io::Write;

use kafka_protocol::messages::*;

use crate::harness::Broker;
use crate::wire::*;

const BODY: usize = 61;

#[test]
fn oversized_frames_floods_of_elements_and_requests_meant_for_brokers_close_the_connection() {
    let (broker, mut bystander) = Broker::with_topic(&[]);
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
fn streams_that_claim_or_expand_to_gigabytes_are_refused_in_little_memory() {
    let (broker, mut client) = Broker::with_topic(&[]);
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
    let (broker, mut client) = Broker::with_topic(&["offsets.topic.num.partitions=1"]);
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
