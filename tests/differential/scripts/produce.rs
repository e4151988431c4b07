//! Produce and InitProducerId. Each script ends by comparing what reached the log.

use bytes::Bytes;
use kafka_protocol::messages::*;
use kafka_protocol::records::Compression;

use crate::batches::*;
use crate::harness::eventually;
use crate::probe::{Intent, Probe, Topic};
use crate::wire::{fetch_request, metadata_request, produce_request, text};

const YEAR_MS: i64 = 365 * 86_400_000;

fn to(topic: &Topic, batches: Vec<(i32, Bytes)>) -> ProduceRequest {
    let mut request = produce_request(&topic.name, batches);
    request.topic_data[0].topic_id = topic.id;
    request
}

fn one(topic: &Topic, batch: Bytes) -> ProduceRequest {
    to(topic, vec![(0, batch)])
}

fn compare_log(p: &mut Probe, label: &str, topic: &Topic) {
    p.observe(label, 12, &fetch_request(&topic.name, &[(0, 0)]));
}

pub fn produce(p: &mut Probe) {
    // With one replica, Kafka asks for no more than one in sync.
    let t = p.topic("t", 2, &[("min.insync.replicas", "2")]);
    for codec in CODECS {
        let batch = changed(codec, |records| {
            (records[0].key, records[1].value) = (Some(Bytes::new()), None);
            records[0].headers.extend([(text("null"), None), (text("empty"), Some(Bytes::new()))]);
        });
        p.either(&format!("codec {codec:?}"), &one(&t, batch));
    }
    p.accept("acks 1", &one(&t, plain()).with_acks(1));
    p.accept("two partitions", &to(&t, vec![(1, plain()), (0, plain())]));
    p.accept(
        "no timestamps",
        &one(&t, changed(Compression::None, |all| all.iter_mut().for_each(|it| it.timestamp = -1))),
    );
    p.accept("no max timestamp", &one(&t, patched(&plain(), MAX_TIMESTAMP, &[0xff; 8])));
    let gzip = changed(Compression::Gzip, |_| ());
    p.accept("no max timestamp, compressed", &one(&t, patched(&gzip, MAX_TIMESTAMP, &[0xff; 8])));
    p.accept("append time flag", &one(&t, patched(&plain(), ATTRIBUTES, &[0, 8])));
    p.either("no partitions", &to(&t, Vec::new()));
    p.either("no topics", &ProduceRequest::default().with_acks(1));
    p.refuse("acks 2", &one(&t, plain()).with_acks(2));
    p.refuse("acks -2", &one(&t, plain()).with_acks(-2));
    p.refuse("unknown partitions", &to(&t, vec![(2, plain()), (0, plain()), (-1, plain())]));
    p.refuse("unknown topic", &one(&p.absent_topic(), plain()));
    p.refuse("unknown topic and acks 2", &one(&p.absent_topic(), plain()).with_acks(2));
    let internal = p.client.call(12, &metadata_request(&["__consumer_offsets"])).topics.remove(0);
    p.refuse("internal topic", &one(&Topic { name: internal.name.unwrap(), id: internal.topic_id }, plain()));

    for (label, intent, partition) in [("acks 0", Intent::Accept, 1), ("acks 0 astray", Intent::Refuse, 9)] {
        let mut client = p.connect();
        client.send(p.version, &to(&t, vec![(partition, plain())]).with_acks(0));
        if intent == Intent::Accept {
            let next = client.call(p.version, &to(&t, vec![(partition, plain())]));
            p.note(label, next.responses[0].partition_responses[0].base_offset);
        } else {
            p.outcome(label, intent, None, &client);
        }
    }
    compare_log(p, "the log", &t);
}

pub fn bad_batches(p: &mut Probe) {
    let t = p.topic("t", 2, &[]);
    let (good, gzip) = (plain(), changed(Compression::Gzip, |_| ()));
    let single = patched(&patched(&good, COUNT, &[0, 0, 0, 1]), LAST_OFFSET_DELTA, &[0; 4]);
    let counted = |batch, count: i32| {
        patched(&patched(batch, COUNT, &count.to_be_bytes()), LAST_OFFSET_DELTA, &(count - 1).to_be_bytes())
    };
    // A record is its length, attributes, time and offset deltas, key, value and headers, in zigzag varints.
    p.accept("a handmade record", &one(&t, with_body(&single, &[12, 0, 0, 0, 1, 1, 0])));
    let cases = [
        ("no bytes", Bytes::new()),
        ("a few bytes", good.slice(..5)),
        ("cut short", good.slice(..good.len() - 1)),
        ("two batches", [&good[..], &good[..]].concat().into()),
        ("bad checksum", overwritten(&good, CRC, &[0; 4])),
        ("length below any format's", overwritten(&good, LENGTH, &[0, 0, 0, 5])),
        ("length below a header's", overwritten(&good[..42], LENGTH, &[0, 0, 0, 30])),
        ("negative length", overwritten(&good, LENGTH, &[0xff; 4])),
        ("magic 0", overwritten(&good, MAGIC, &[0])),
        ("magic 1", overwritten(&good, MAGIC, &[1])),
        ("magic 3", overwritten(&good, MAGIC, &[3])),
        ("base offset 5", overwritten(&good, 0, &5_i64.to_be_bytes())),
        ("count 0", with_body(&counted(&good, 0), &[])),
        ("negative count", counted(&good, -1)),
        ("count against the range", patched(&good, COUNT, &[0, 0, 0, 3])),
        ("fewer records than counted", counted(&good, 3)),
        ("more records than counted", counted(&good, 1)),
        ("fewer records than counted, compressed", counted(&gzip, 3)),
        ("more records than counted, compressed", counted(&gzip, 1)),
        ("record too long", with_body(&single, &[14, 0, 0, 0, 1, 1, 0])),
        ("record too short", with_body(&single, &[10, 0, 0, 0, 1, 1, 0])),
        ("bytes left in a record", with_body(&single, &[14, 0, 0, 0, 1, 1, 0, 0])),
        ("negative header count", with_body(&single, &[12, 0, 0, 0, 1, 1, 1])),
        ("negative header key length", with_body(&single, &[16, 0, 0, 0, 1, 1, 2, 1, 1])),
        ("control batch", patched(&good, ATTRIBUTES, &[0, 0x20])),
        ("negative sequence", idempotent(7, 0, -1)),
        ("unknown codec", patched(&good, ATTRIBUTES, &[0, 6])),
        ("broken stream, cut", with_body(&gzip, &gzip[BODY..gzip.len() - 12])),
        ("transactional without an id", patched(&idempotent(7, 0, 0), ATTRIBUTES, &[0, 0x10])),
    ];
    for (label, batch) in cases {
        p.refuse(label, &one(&t, batch));
    }
    for codec in 1..=4 {
        p.refuse(&format!("broken stream, codec {codec}"), &one(&t, patched(&good, ATTRIBUTES, &[0, codec])));
    }
    p.refuse("one bad of two", &to(&t, vec![(1, overwritten(&good, CRC, &[0; 4])), (0, plain())]));
    compare_log(p, "the log", &t);

    p.either("offset delta out of turn", &to(&t, vec![(1, with_body(&single, &[12, 0, 0, 6, 1, 1, 0]))]));
    p.either("bytes after the batch", &to(&t, vec![(1, [&good[..], &[0; 3]].concat().into())]));
}

pub fn topic_rules(p: &mut Probe) {
    let day = "86400000";
    let rules = [
        ("cleanup.policy", "compact"),
        ("max.message.bytes", "1000"),
        ("message.timestamp.before.max.ms", day),
    ];
    let strict = p.topic("strict", 1, &rules);
    let fitting = (800..).map(sized).find(|batch| batch.len() == 1000).unwrap();
    p.accept("at the size limit", &one(&strict, fitting));
    p.refuse("too large", &one(&strict, sized(1000)));
    for codec in [Compression::None, Compression::Lz4] {
        let mut refuse = |label, batch| p.refuse(&format!("{label}, {codec:?}"), &one(&strict, batch));
        refuse("no key", changed(codec, |records| records[1].key = None));
        refuse("no keys", changed(codec, |records| records.iter_mut().for_each(|it| it.key = None)));
        refuse("too late", changed(codec, |records| records[1].timestamp += 7_200_000));
        refuse("too early", changed(codec, |records| records[0].timestamp -= 2 * 86_400_000));
    }
    compare_log(p, "the strict log", &strict);

    let rules = [
        ("message.timestamp.type", "LogAppendTime"),
        ("segment.bytes", "1048576"),
        ("max.message.bytes", "2000000"),
    ];
    let stamped = p.topic("stamped", 1, &rules);
    for codec in [Compression::None, Compression::Gzip] {
        let future = changed(codec, |records| records.iter_mut().for_each(|it| it.timestamp += YEAR_MS));
        p.accept(&format!("append time, {codec:?}"), &one(&stamped, future));
    }
    p.accept("append time, idempotent", &one(&stamped, idempotent(7, 0, 0)));
    p.accept("append time, retried", &one(&stamped, idempotent(7, 0, 0)));
    p.refuse("larger than a segment", &one(&stamped, sized(1 << 20)));
    compare_log(p, "the stamped log", &stamped);

    let gzip = p.topic("gzip", 1, &[("compression.type", "gzip")]);
    p.accept("uncompressed to a gzip topic", &one(&gzip, plain()));
    compare_log(p, "the gzip log", &gzip);
}

pub fn idempotence(p: &mut Probe) {
    let t = p.topic("t", 2, &[]);
    let from = |producer, epoch, sequence| one(&t, idempotent(producer, epoch, sequence));
    for sequence in (0..12).step_by(2) {
        p.accept(&format!("sequence {sequence}"), &from(7, 1, sequence));
    }
    p.accept("retry of the last", &from(7, 1, 10));
    p.accept("retry of the fifth last", &from(7, 1, 2));
    p.refuse("retry of the sixth last", &from(7, 1, 0));
    p.refuse("overlap", &from(7, 1, 11));
    p.refuse("gap", &from(7, 1, 13));
    p.refuse("old epoch", &from(7, 0, 12));
    p.refuse("new epoch not from 0", &from(7, 2, 12));
    p.accept("new epoch", &from(7, 2, 0));
    p.refuse("retry from the old epoch", &from(7, 1, 10));
    p.accept("unknown producer midway", &from(8, 0, 40));
    p.accept("up to the last sequence", &from(9, 0, i32::MAX - 1));
    p.accept("wrapped", &from(9, 0, 0));
    p.either("unknown producer midway in an empty log", &to(&t, vec![(1, idempotent(8, 0, 40))]));
    compare_log(p, "the log", &t);
}

pub fn producer_ids(p: &mut Probe) {
    let request = || InitProducerIdRequest::default().with_transactional_id(None);
    // Kafka has no ids to give until its controller has granted a block.
    let first = eventually("ids are given out", || {
        Some(p.client.call(0, &request())).filter(|answer| answer.error_code == 0)
    });
    let second = p.accept("new", &request()).producer_id;
    p.note("ids are distinct", first.producer_id != second);
    p.refuse("empty transactional id", &request().with_transactional_id(Some(text("").into())));
    let transactional = request().with_transactional_id(Some(p.name("txn")));
    p.refuse("transactional id", &transactional.with_transaction_timeout_ms(i32::MAX));
    if p.version >= 3 {
        let again = p.accept("known id", &request().with_producer_id(second).with_producer_epoch(0));
        p.note("a known id is replaced", again.producer_id != second);
        p.refuse("id without an epoch", &request().with_producer_id(second));
        p.refuse("epoch without an id", &request().with_producer_epoch(3));
    }
}
