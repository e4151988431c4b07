use bytes::Bytes;
use kafka_protocol::messages::*;
use kafka_protocol::records::{Compression, Record, TimestampType};

use crate::harness::{Broker, eventually};
use crate::wire::*;

#[test]
fn every_version_and_codec_keeps_keys_headers_and_times() {
    let broker = Broker::start();
    let mut client = broker.client();
    let id = client.create("cities", 1, &[]);
    let mut sent = records(&[b"Lisbon", b"", b"gone"]);
    (sent[0].key, sent[1].key, sent[2].value) = (Some("pt".into()), Some(Bytes::new()), None);
    sent[0].headers.extend([(text("null"), None), (text("empty"), Some(Bytes::new()))]);
    sent[1].timestamp = 1234;
    let essence = |record: &Record| {
        (record.key.clone(), record.value.clone(), record.headers.clone(), record.timestamp)
    };
    let codecs =
        [Compression::None, Compression::Gzip, Compression::Snappy, Compression::Lz4, Compression::Zstd];
    let mut end = 0;
    for (version, codec) in (3..=13).flat_map(|version| codecs.map(|codec| (version, codec))) {
        let mut request = produce_request("cities", vec![(0, encode(&sent, codec))]);
        request.topic_data[0].topic_id = id;
        let answer = client.call(version, &request).responses.remove(0).partition_responses.remove(0);
        if codec == Compression::Zstd && version < 7 {
            assert_eq!((answer.error_code, answer.base_offset), (76, -1));
            continue;
        }
        assert_eq!((answer.error_code, answer.base_offset), (0, end));
        assert!(client.read("cities", 0, end).iter().map(essence).eq(sent.iter().map(essence)));
        end += 3;
    }
}

#[test]
fn pipelined_requests_across_shards_are_appended_and_answered_in_order() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.create("t", 4, &[]);
    let value = |n: usize| vec![n as u8; if n % 50 == 7 { 300_000 } else { 20 }];
    let request =
        |n| produce_request("t", (0..4).map(|partition| (partition, batch(&[&value(n)]))).collect());
    let ids: Vec<_> = (0..200).map(|n| client.send(9, &request(n))).collect();
    let end = client.send(10, &offsets_request("t", 3, -1));
    for (offset, id) in (0..).zip(ids) {
        let answers = client.receive::<ProduceResponse>(9, id).responses.remove(0).partition_responses;
        assert!(
            answers
                .iter()
                .map(|answer| (answer.index, answer.base_offset))
                .eq((0..4).map(|index| (index, offset)))
        );
    }
    assert_eq!(client.receive::<ListOffsetsResponse>(10, end).topics[0].partitions[0].offset, 200);
    for partition in 0..4 {
        assert!(values(&client.read("t", partition, 0)).into_iter().eq((0..200).map(value)));
    }
}

#[test]
fn acks_zero_gets_no_answer_and_its_error_closes_the_connection() {
    let (_broker, mut client) = Broker::with_topic(&[]);
    client.send(9, &produce_request("t", vec![(0, batch(&[b"quiet"]))]).with_acks(0));
    eventually("it can be read", || (client.offset("t", 0, -1) == (0, 1)).then_some(()));
    client.send(9, &produce_request("t", vec![(1, batch(&[b"nowhere"]))]).with_acks(0));
    assert!(client.is_closed());
}

#[test]
fn a_request_for_the_wrong_place_or_with_odd_acks_is_refused() {
    let (_broker, mut client) = Broker::with_topic(&[]);
    client.create("__consumer_offsets", 1, &[]);
    for (topic, partition, code) in
        [("t", 1, 3), ("t", -1, 3), ("absent", 0, 3), ("__consumer_offsets", 0, 17)]
    {
        assert_eq!(client.produce(topic, partition, batch(&[b"x"])), (code, -1));
    }
    let request = produce_request("t", vec![(0, batch(&[b"x"]))]);
    assert_eq!(client.call(13, &request).responses[0].partition_responses[0].error_code, 100);
    assert_eq!(client.call(9, &request.with_acks(2)).responses[0].partition_responses[0].error_code, 21);
    assert_eq!(client.offset("t", 0, -1), (0, 0));
}

#[test]
fn retries_of_the_last_five_batches_keep_their_offsets_through_kill_and_clean_stop() {
    let (mut broker, mut client) = Broker::with_topic(&[]);
    let init = InitProducerIdRequest::default().with_transactional_id(None);
    let id = client.call(4, &init).producer_id.0;
    for sequence in (0..12).step_by(2) {
        assert_eq!(client.produce("t", 0, sequenced(id, 0, sequence)), (0, sequence.into()));
    }
    let mut ids = vec![id];
    for signal in ["KILL", "TERM", "KILL"] {
        broker.end(signal);
        broker.restart();
        let mut client = broker.client();
        for sequence in (2..12).step_by(2) {
            assert_eq!(client.produce("t", 0, sequenced(id, 0, sequence)), (0, sequence.into()));
        }
        assert_eq!(client.produce("t", 0, sequenced(id, 0, 14)), (45, -1));
        assert_eq!(client.offset("t", 0, -1), (0, 12));
        ids.push(client.call(4, &init).producer_id.0);
    }
    assert!(ids.is_sorted_by(|earlier, later| earlier < later), "{ids:?}");
}

#[test]
fn a_nearly_full_disk_refuses_produce_and_new_topics_with_a_retriable_error() {
    let mut broker = Broker::start();
    broker.client().create("t", 1, &[]);
    broker.overrides.push("weirlog.disk.reserve.bytes=1000TiB".into());
    broker.kill_and_restart(2);
    let mut client = broker.client();
    assert_eq!(client.call(12, &metadata_request(&["new"])).topics[0].error_code, 56);
    assert_eq!(client.produce("t", 0, batch(&[b"x"])), (56, -1));
    assert_eq!(client.offset("t", 0, -1), (0, 0));
    broker.wait_for_log("produce is refused until space is freed");
}

#[test]
fn append_time_replaces_a_future_client_time_so_retention_still_works() {
    let broker = Broker::with(&["log.retention.check.interval.ms=50"]);
    let mut client = broker.client();
    client.create("kept", 1, &[("message.timestamp.type", "LogAppendTime")]);
    client.create("brief", 1, &[("message.timestamp.type", "LogAppendTime"), ("retention.ms", "1")]);
    let mut sent = records(&[b"x"]);
    sent[0].timestamp += 365 * 86_400_000;
    let request = |topic| produce_request(topic, vec![(0, encode(&sent, Compression::None))]);
    let stamped = client.call(9, &request("kept")).responses[0].partition_responses[0].log_append_time_ms;
    assert!((now_ms() - 60_000..=now_ms()).contains(&stamped));
    assert_eq!(client.read("kept", 0, 0)[0].timestamp_type, TimestampType::LogAppend);
    assert_eq!((client.offset("kept", 0, stamped), client.offset("kept", 0, stamped + 1)), ((0, 0), (0, -1)));

    client.call(9, &request("brief"));
    eventually("the start moves", || (client.offset("brief", 0, -2) == (0, 1)).then_some(()));
    eventually("the file goes", || (!broker.path("brief-0/00000000000000000000.log").exists()).then_some(()));
    assert_eq!(client.fetch(&fetch_request("brief", &[(0, 0)]))[0].error_code, 1);
}
