use std::time::{Duration, Instant};

use kafka_protocol::messages::*;
use kafka_protocol::records::Compression;

use crate::harness::Broker;
use crate::wire::*;

#[test]
fn every_version_reads_from_the_batch_that_holds_the_offset() {
    let broker = Broker::start();
    let mut client = broker.client();
    let id = client.create("t", 2, &[]);
    for partition in [0, 0, 1] {
        client.produce("t", partition, batch(&[b"a", b"b"]));
    }
    for version in 4..=18 {
        let mut request = fetch_request("t", &[(0, 3), (1, 0)]);
        request.topics[0].topic_id = id;
        let partitions = client.call(version, &request).responses.remove(0).partitions;
        let offsets =
            |index| records_in(&partitions[index]).iter().map(|record| record.offset).collect::<Vec<_>>();
        assert_eq!(
            (offsets(0), offsets(1), partitions[0].high_watermark),
            (vec![2, 3], vec![0, 1], 4),
            "v{version}"
        );
    }
}

#[test]
fn empty_and_failed_partitions_have_empty_records_never_null() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.create("t", 3, &[]);
    let partitions =
        client.fetch(&fetch_request("t", &[(0, 0), (1, 5), (2, -1), (9, 0)]).with_max_wait_ms(300_000));
    let summary: Vec<_> = partitions
        .iter()
        .map(|data| (data.error_code, data.high_watermark, records_in(data).len()))
        .collect();
    assert_eq!(summary, [(0, 0, 0), (1, -1, 0), (1, -1, 0), (3, -1, 0)]);
    assert_eq!(client.fetch(&fetch_request("t", &[(0, 0)]).with_replica_id(BrokerId(1)))[0].error_code, 31);
    assert_eq!(
        client.call(12, &fetch_request("t", &[]).with_session_id(5).with_session_epoch(1)).error_code,
        70
    );
}

#[test]
fn byte_limits_hold_across_shards_but_the_first_batch_always_comes() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.create("t", 4, &[]);
    let one = batch(&[&[7; 1000]]);
    for partition in [1, 2, 3, 1, 2, 3] {
        client.produce("t", partition, one.clone());
    }
    let mut batches = |max_bytes: usize, partition_max_bytes: usize| {
        let mut request =
            fetch_request("t", &[(0, 0), (1, 0), (2, 0), (3, 0)]).with_max_bytes(max_bytes as i32);
        request.topics[0]
            .partitions
            .iter_mut()
            .for_each(|asked| asked.partition_max_bytes = partition_max_bytes as i32);
        client.fetch(&request).iter().map(|data| records_in(data).len()).collect::<Vec<_>>()
    };
    assert_eq!(batches(1, 1 << 20), [0, 1, 0, 0]);
    assert_eq!(batches(1 << 20, 1), [0, 1, 0, 0]);
    assert_eq!(batches(1 << 20, 2 * one.len() - 1), [0, 1, 1, 1]);
    assert!((2..=3).contains(&batches(3 * one.len(), 1 << 20).iter().sum::<usize>()));
    assert_eq!(batches(i32::MAX as usize, 1 << 20), [0, 2, 2, 2]);
}

#[test]
fn a_long_poll_waits_its_time_and_wakes_when_enough_has_come() {
    let broker = Broker::start();
    let (mut consumer, mut producer) = (broker.client(), broker.client());
    producer.create("t", 2, &[]);
    let request = fetch_request("t", &[(0, 0), (1, 0)]);
    let start = Instant::now();
    assert!(records_in(&consumer.fetch(&request.clone().with_max_wait_ms(200))[0]).is_empty());
    assert!(start.elapsed() >= Duration::from_millis(200));

    // The wait is longer than the client's patience, so only a wake can answer it.
    let id = consumer.send(12, &request.with_max_wait_ms(300_000).with_min_bytes(2500));
    for partition in [0, 1, 1] {
        producer.produce("t", partition, batch(&[&[0; 1000]]));
    }
    let partitions = consumer.receive::<FetchResponse>(12, id).responses.remove(0).partitions;
    assert_eq!((records_in(&partitions[0]).len(), records_in(&partitions[1]).len()), (1, 2));
}

#[test]
fn offsets_are_listed_by_time_inside_compressed_batches_and_from_disk() {
    let mut broker = Broker::start();
    let mut client = broker.client();
    client.create("t", 2, &[]);
    for (times, codec) in [([100, 300, 200], Compression::Gzip), ([900, 400, 900], Compression::None)] {
        let mut sent = records(&[b"a", b"b", b"c"]);
        sent.iter_mut().zip(times).for_each(|(record, time)| record.timestamp = time);
        client.produce("t", 1, encode(&sent, codec));
    }
    for _in_memory_then_on_disk in 0..2 {
        let mut client = broker.client();
        let found = [-2, -1, -3, -4, -5, 0, 101, 301, 901].map(|time| client.offset("t", 1, time));
        assert_eq!(found, [0, 6, 3, 0, -1, 0, 1, 3, -1].map(|offset| (0, offset)));
        for version in 1..=10 {
            let answer =
                client.call(version, &offsets_request("t", 1, 250)).topics.remove(0).partitions.remove(0);
            assert_eq!((answer.offset, answer.timestamp), (1, 300));
        }
        assert_eq!((client.offset("t", 0, -3), client.offset("t", 2, -1)), ((0, -1), (3, -1)));
        broker.kill_and_restart(1);
    }
}
