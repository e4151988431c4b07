//! Where a log starts and ends: ListOffsets, OffsetForLeaderEpoch and DeleteRecords.

use kafka_protocol::messages::delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic};
use kafka_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use kafka_protocol::messages::*;
use kafka_protocol::records::Compression;

use crate::batches::{MAX_TIMESTAMP, dated, patched, plain, time};
use crate::probe::Probe;
use crate::wire::{encode, fetch_request, offsets_request, produce_request, text};

pub fn list(p: &mut Probe) {
    let t = p.topic("t", 2, &[]).name;
    p.client.produce(&t, 0, encode(&dated(&[100, 300, 200]), Compression::Gzip));
    p.client.produce(
        &t,
        0,
        patched(&encode(&dated(&[400, 900, 900]), Compression::None), MAX_TIMESTAMP, &[0xff; 8]),
    );
    p.client.produce(&t, 0, encode(&dated(&[500]), Compression::None));
    for (log, partition) in [("full", 0), ("empty", 1)] {
        for special in [0, -1, -2, -3, -4, -5, -6, -99] {
            p.either(&format!("{special} of the {log} log"), &offsets_request(&t, partition, special));
        }
    }
    for ms in [100, 101, 250, 301, 450, 900, 901] {
        p.accept(&format!("time {ms}"), &offsets_request(&t, 0, time(ms)));
    }
    p.refuse("unknown partition", &offsets_request(&t, 2, -1));
    p.refuse("negative partition", &offsets_request(&t, -1, -1));
    p.refuse("unknown topic", &offsets_request(&p.absent_topic().name, 0, -1));
    p.accept("no topics", &ListOffsetsRequest::default());
    let end = || offsets_request(&t, 0, -1);
    p.accept("as a replica", &end().with_replica_id(BrokerId(5)));
    let mut twice = end();
    twice.topics[0].partitions.extend(end().topics.remove(0).partitions);
    p.refuse("a partition twice", &twice);
    if p.version >= 2 {
        p.accept("read committed", &end().with_isolation_level(1));
    }
    if p.version >= 4 {
        for epoch in [-2, 0, 1] {
            let mut request = end();
            request.topics[0].partitions[0].current_leader_epoch = epoch;
            p.either(&format!("leader epoch {epoch}"), &request);
        }
    }

    let stamped = p.topic("stamped", 1, &[("message.timestamp.type", "LogAppendTime")]).name;
    p.client.produce(&stamped, 0, plain());
    p.accept("append time", &offsets_request(&stamped, 0, time(5000)));
    p.either("latest append time", &offsets_request(&stamped, 0, -3));
}

pub fn epoch_request(
    topic: &TopicName,
    partition: i32,
    current: i32,
    epoch: i32,
) -> OffsetForLeaderEpochRequest {
    let asked = OffsetForLeaderPartition::default().with_partition(partition).with_leader_epoch(epoch);
    let topic = OffsetForLeaderTopic::default().with_topic(topic.clone());
    let topic = topic.with_partitions(vec![asked.with_current_leader_epoch(current)]);
    OffsetForLeaderEpochRequest::default().with_topics(vec![topic])
}

pub fn epochs(p: &mut Probe) {
    let t = p.topic("t", 2, &[]).name;
    p.client.produce(&t, 0, plain());
    for (log, partition) in [("full", 0), ("empty", 1)] {
        for epoch in [-1, 0, 1] {
            p.accept(&format!("epoch {epoch} of the {log} log"), &epoch_request(&t, partition, -1, epoch));
        }
    }
    p.accept("current leader epoch", &epoch_request(&t, 0, 0, 0));
    p.refuse("future leader epoch", &epoch_request(&t, 0, 1, 0));
    p.refuse("leader epoch -2", &epoch_request(&t, 0, -2, 0));
    p.refuse("unknown partition", &epoch_request(&t, 2, -1, 0));
    p.refuse("unknown topic", &epoch_request(&p.absent_topic().name, 0, -1, 0));
    p.accept("no topics", &OffsetForLeaderEpochRequest::default());
}

pub fn delete_records(p: &mut Probe) {
    let before = |topic: &TopicName, offsets: &[(i32, i64)]| {
        let partitions = offsets.iter().map(|&(index, offset)| {
            DeleteRecordsPartition::default().with_partition_index(index).with_offset(offset)
        });
        let topic =
            DeleteRecordsTopic::default().with_name(topic.clone()).with_partitions(partitions.collect());
        DeleteRecordsRequest::default().with_timeout_ms(30_000).with_topics(vec![topic])
    };
    let t = p.topic("t", 2, &[]).name;
    for _ in 0..3 {
        p.client.produce(&t, 0, plain());
    }
    p.accept("nothing", &before(&t, &[(0, 0), (1, -1)]));
    p.accept("into a batch", &before(&t, &[(0, 3)]));
    p.accept("backwards", &before(&t, &[(0, 1)]));
    for (label, timestamp) in [("start", -2), ("first time", 0), ("latest time", -3)] {
        p.observe(label, 10, &offsets_request(&t, 0, timestamp));
    }
    p.observe("fetch below the start", 12, &fetch_request(&t, &[(0, 2)]));
    p.observe("fetch at the start", 12, &fetch_request(&t, &[(0, 3)]));
    p.refuse("out of range", &before(&t, &[(0, 7), (1, -2)]));
    p.refuse("unknown partition", &before(&t, &[(2, 0), (0, 4)]));
    p.refuse("unknown topic", &before(&p.absent_topic().name, &[(0, 0)]));
    p.refuse("internal topic", &before(&text("__consumer_offsets").into(), &[(0, 0)]));
    p.accept("no topics", &DeleteRecordsRequest::default());
    p.accept("everything", &before(&t, &[(0, -1)]));
    p.observe("time in an emptied log", 10, &offsets_request(&t, 0, 0));
    p.observe("epoch of an emptied log", 4, &epoch_request(&t, 0, -1, 0));
    p.observe("produce to an emptied log", 9, &produce_request(&t, vec![(0, plain())]));

    let compacted = p.topic("compacted", 1, &[("cleanup.policy", "compact")]).name;
    p.refuse("compacted", &before(&compacted, &[(0, 0)]));
    let both = p.topic("both", 1, &[("cleanup.policy", "compact,delete")]).name;
    p.accept("compacted and deleted", &before(&both, &[(0, 0)]));
}
