//! After each of these the log is unchanged and another client is still served.

use std::io::Write;

use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::{ApiKey, DescribeConfigsRequest};

use crate::harness::{Broker, eventually};
use crate::transactor::Transactor;
use crate::wire::*;

fn broker_with_one_record(overrides: &[&str]) -> (Broker, Client) {
    let (broker, mut bystander) = Broker::with_topic(overrides);
    bystander.produce("t", 0, batch(&[b"first"]));
    (broker, bystander)
}

#[test]
fn a_frame_that_is_no_request_closes_its_connection_alone() {
    let (broker, mut bystander) = broker_with_one_record(&[]);
    let frames: [&[u8]; 5] = [
        b"GET / HTTP/1.1\r\n\r\n",
        b"\x16\x03\x01\x02\x00\x01",
        b"\xff\xff\xff\xff",
        b"\0\0\0\0",
        b"\0\0\0\x02\0\x03",
    ];
    for frame in frames {
        let mut client = broker.client();
        client.stream.write_all(frame).unwrap();
        assert!(client.is_closed(), "{frame:?}");
    }
    let huge = i32::MAX.to_be_bytes();
    let requests: [(i16, i16, i16, &[u8]); 6] = [
        (3, 1, 1, &huge),
        (3, 12, 2, &[0xff, 0xff, 0xff, 0xff, 0x07]),
        (3, 1, 1, &[0, 0, 0, 1, 0, 2, 0xff, 0xfe]),
        (3, 14, 2, &[0; 4]),
        (1, 3, 1, &[0; 40]),
        (999, 0, 1, &[]),
    ];
    for (key, version, header_version, body) in requests {
        let mut client = broker.client();
        client.send_raw(key, version, header_version, body);
        assert!(client.is_closed(), "request {key} v{version}");
    }
    broker.wait_for_log("malformed Metadata request");
    assert_eq!(values(&bystander.read("t", 0, 0)), [b"first"]);
}

#[test]
fn a_bad_checksum_and_an_oversized_batch_get_kafkas_codes_and_spare_their_neighbours() {
    let (broker, mut bystander) = broker_with_one_record(&[]);
    bystander.create("three", 3, &[]);
    let mut corrupt = batch(&[b"value"]).to_vec();
    *corrupt.last_mut().unwrap() ^= 1;
    let request = produce_request(
        "three",
        vec![(0, corrupt.into()), (1, batch(&[&[0; 1 << 20]])), (2, batch(&[b"fine"]))],
    );
    let answers = broker.client().call(9, &request).responses.remove(0).partition_responses;
    assert!(answers.iter().map(|answer| (answer.error_code, answer.base_offset)).eq([
        (2, -1),
        (10, -1),
        (0, 0)
    ]));
    assert_eq!([0, 1, 2].map(|partition| bystander.offset("three", partition, -1).1), [0, 0, 1]);
}

#[test]
fn senders_that_announce_huge_frames_and_stall_hold_no_memory_and_block_nobody() {
    let (broker, mut bystander) = broker_with_one_record(&[]);
    let stall = |_| {
        let mut client = broker.client();
        client.stream.write_all(&[&(90_i32 << 20).to_be_bytes()[..], &[0; 5000]].concat()).unwrap();
        client
    };
    let _stalled: Vec<_> = (0..200).map(stall).collect();
    assert_eq!(bystander.produce("t", 0, batch(&[&[1; 500_000]])), (0, 1));
    assert!(broker.peak_resident_bytes() < 150 << 20);
}

#[test]
fn readers_that_stop_reading_do_not_stop_producers() {
    let (broker, mut bystander) = broker_with_one_record(&["weirlog.memory.bytes=16MiB"]);
    let mut stopped = Vec::new();
    for round in 0..20 {
        for _ in 0..10 {
            assert_eq!(bystander.produce("t", 0, batch(&[&[round; 100_000]])).0, 0);
        }
        let mut reader = broker.client();
        for _ in 0..20 {
            reader.send(12, &fetch_request("t", &[(0, 1 + 10 * i64::from(round))]));
        }
        stopped.push(reader);
    }
    drop(stopped);
    assert_eq!(bystander.read("t", 0, 0).len(), 201);
}

#[test]
fn long_polls_give_way_when_their_memory_is_needed() {
    let (broker, mut bystander) = broker_with_one_record(&["weirlog.memory.bytes=16MiB"]);
    bystander.create("wide", 500, &[]);
    let from: Vec<_> = (0..500).map(|partition| (partition, 0)).collect();
    let poll = |_| {
        let mut poller = broker.client();
        poller.send(12, &fetch_request("wide", &from).with_max_wait_ms(300_000));
        poller
    };
    let _pollers: Vec<_> = (0..40).map(poll).collect();
    assert_eq!(bystander.produce("t", 0, batch(&[b"second"])), (0, 1));
    assert_eq!(bystander.read("t", 0, 0).len(), 2);
}

#[test]
fn a_client_that_does_not_read_a_huge_answer_is_closed_when_there_is_no_room_for_it() {
    let (broker, mut bystander) = broker_with_one_record(&["weirlog.memory.bytes=16MiB"]);
    let names: Vec<_> = (0..200_000).map(|n| format!("?{n:060}")).collect();
    let request = metadata_request(&names.iter().map(String::as_str).collect::<Vec<_>>());
    let stall = |_| {
        let mut client = broker.client();
        client.send(12, &request.clone().with_allow_auto_topic_creation(false));
        client
    };
    let _stalled: Vec<_> = (0..3).map(stall).collect();
    let began = std::time::Instant::now();
    broker.wait_for_log("it does not read its responses");
    assert!(began.elapsed().as_secs() < 55, "it was closed only by the limit for any transfer");
    assert_eq!(bystander.read("t", 0, 0).len(), 1);
}

#[test]
fn a_long_setting_asked_for_many_times_over_makes_no_endless_answer() {
    let (_broker, mut client) = broker_with_one_record(&[]);
    let key = "leader.replication.throttled.replicas";
    let list = (0..4000).map(|partition| format!("{partition}:0")).collect::<Vec<_>>().join(",");
    client.create("long", 1, &[(key, &list)]);
    let resources = (0..3000).map(|n| {
        let topic =
            DescribeConfigsResource::default().with_resource_type(2).with_resource_name("long".into());
        topic.with_configuration_keys(Some(vec![key.into(), n.to_string().into()]))
    });
    let results =
        client.call(4, &DescribeConfigsRequest::default().with_resources(resources.collect())).results;
    let (told, refused): (Vec<_>, Vec<_>) = results.iter().partition(|result| result.error_code == 0);
    assert_eq!((told.len() * list.len()).div_ceil(4 << 20), 8);
    assert!(refused.iter().all(|result| result.error_code == 44));
}

#[test]
fn connections_beyond_the_limit_are_refused_and_an_abandoned_long_poll_frees_its_place() {
    let (broker, _bystander) = broker_with_one_record(&["max.connections=2"]);
    let mut poller = broker.client();
    poller.offset("t", 0, -1);
    poller.send(12, &fetch_request("t", &[(0, 1)]).with_max_wait_ms(300_000));
    assert!(broker.client().is_closed());
    drop(poller);
    eventually("a new client is served", || {
        let mut client = broker.client();
        client.send(12, &metadata_request(&[]));
        (!client.is_closed()).then_some(())
    });
}

#[test]
fn a_silent_connection_is_closed_but_not_while_its_fetch_waits() {
    let (_broker, mut client) = Broker::with_topic(&["connections.max.idle.ms=1000"]);
    let longer_than_the_limit = fetch_request("t", &[(0, 0)]).with_min_bytes(1).with_max_wait_ms(2500);
    assert_eq!(client.fetch(&longer_than_the_limit)[0].error_code, 0);
    assert!(client.is_closed());
}

#[test]
fn large_listings_that_nobody_reads_take_memory_one_at_a_time() {
    const IDS: usize = 600;
    const ID_BYTES: usize = 30_000;
    let (broker, mut bystander) =
        broker_with_one_record(&["weirlog.memory.bytes=256MiB", "transaction.state.log.num.partitions=2"]);
    (0..IDS).for_each(|n| drop(Transactor::new(&mut bystander, &format!("{n:0ID_BYTES$}"))));
    let before = broker.peak_resident_bytes();
    let mut deaf = [(); 16].map(|()| broker.client());
    // Two empty filters, and no tags.
    deaf.iter_mut().for_each(|client| _ = client.send_raw(ApiKey::ListTransactions as i16, 0, 2, &[1, 1, 0]));
    eventually("all that cannot be kept are closed", || {
        (broker.log().matches("does not read").count() >= deaf.len() - broker.shards).then_some(())
    });
    let answers = (broker.peak_resident_bytes() - before) as f64 / (IDS * ID_BYTES) as f64;
    // Each shard has one that is being sent, and the allocator may keep one that was.
    assert!(answers < 2.0 * broker.shards as f64 + 1.0, "memory for {answers} answers");
    assert_eq!(values(&bystander.read("t", 0, 0)), [b"first"]);
}

#[test]
fn null_records_and_a_write_outside_a_transaction_are_refused() {
    let (_broker, mut client) = Broker::with_topic(&[]);
    let mut request = Transactor::new(&mut client, "id").writing("t", 0, 0, "x");
    assert_eq!(client.call(9, &request).responses[0].partition_responses[0].error_code, 48);
    request.topic_data[0].partition_data[0].records = None;
    assert_eq!(client.call(9, &request).responses[0].partition_responses[0].error_code, 87);
    assert_eq!(client.offset("t", 0, -1), (0, 0));
}
