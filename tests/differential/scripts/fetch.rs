//! Fetch, without and with a session.

use kafka_protocol::messages::fetch_request::{FetchPartition, ForgottenTopic, ReplicaState};
use kafka_protocol::messages::*;
use kafka_protocol::records::Compression;

use crate::batches::{changed, plain, sized};
use crate::probe::{Intent, Probe, Topic};
use crate::wire::{fetch_request, text};

/// Longer than the client's patience, so that only an early answer passes.
const FOR_EVER_MS: i32 = 200_000;

fn from(topic: &Topic, offsets: &[(i32, i64)]) -> FetchRequest {
    let mut request = fetch_request(&topic.name, offsets);
    request.topics[0].topic_id = topic.id;
    request
}

fn each(mut request: FetchRequest, change: impl Fn(&mut FetchPartition)) -> FetchRequest {
    request.topics[0].partitions.iter_mut().for_each(change);
    request
}

pub fn fetch(p: &mut Probe) {
    let t = p.topic("t", 4, &[]);
    for partition in [0, 0, 0, 1] {
        p.client.produce(&t.name, partition, sized(100));
    }
    p.client.produce(&t.name, 3, changed(Compression::Zstd, |_| ()));
    let start = || from(&t, &[(0, 0)]);
    p.accept("from the start", &from(&t, &[(0, 0), (1, 0), (2, 0)]));
    p.accept("from inside a batch", &from(&t, &[(0, 3)]));
    p.accept("at the end", &from(&t, &[(0, 6)]).with_max_wait_ms(20));
    p.accept("read committed", &from(&t, &[(0, 0), (1, 2), (2, 0)]).with_isolation_level(1));
    p.accept("no minimum", &from(&t, &[(2, 0)]).with_min_bytes(0).with_max_wait_ms(FOR_EVER_MS));
    p.accept("minimum not reached", &start().with_min_bytes(100_000).with_max_wait_ms(20));
    p.accept("negative wait", &from(&t, &[(2, 0)]).with_max_wait_ms(-1));
    p.accept("no partitions", &from(&t, &[]).with_max_wait_ms(FOR_EVER_MS));
    p.accept("no topics", &FetchRequest::default());
    p.either("zstd", &from(&t, &[(3, 0)]));
    p.either("a partition twice", &from(&t, &[(0, 0), (0, 4)]));

    let size = sized(100).len() as i32;
    for (label, bytes) in
        [("0", 0), ("1", 1), ("two batches", 2 * size), ("a batch and a half", size * 3 / 2)]
    {
        p.accept(&format!("limit of {label}"), &start().with_max_bytes(bytes));
        p.accept(&format!("partition limit of {label}"), &each(start(), |it| it.partition_max_bytes = bytes));
    }
    let three = from(&t, &[(2, 0), (1, 0), (0, 0)]);
    p.accept("only the first batch passes the limit", &three.clone().with_max_bytes(1));
    p.accept("only the first batch passes its limit", &each(three, |it| it.partition_max_bytes = 1));

    p.refuse("out of range", &from(&t, &[(0, 7), (1, -1), (2, 0)]).with_max_wait_ms(FOR_EVER_MS));
    p.refuse("out of range, read committed", &from(&t, &[(0, 7), (9, 0)]).with_isolation_level(1));
    p.refuse("unknown partitions", &from(&t, &[(4, 0), (-1, 0), (1, 0)]));
    p.refuse("unknown topic", &from(&p.absent_topic(), &[(0, 0)]).with_max_wait_ms(FOR_EVER_MS));
    p.either("unknown isolation level", &start().with_isolation_level(2));
    let replica = match p.version {
        ..15 => start().with_replica_id(BrokerId(5)),
        _ => start().with_replica_state(ReplicaState::default().with_replica_id(BrokerId(5))),
    };
    p.refuse("as a replica", &replica);
    if p.version >= 9 {
        p.accept("current epoch", &each(start(), |it| it.current_leader_epoch = 0));
        p.refuse("future epoch", &each(start(), |it| it.current_leader_epoch = 1));
        p.accept("negative epoch", &each(start(), |it| it.current_leader_epoch = -2));
    }
    if p.version >= 11 {
        p.accept("from a rack", &start().with_rack_id(text("east")));
    }
    if p.version >= 12 {
        let after = |epoch, offset| each(from(&t, &[(0, offset)]), |it| it.last_fetched_epoch = epoch);
        p.accept("last epoch agrees", &after(0, 2));
        p.either("last epoch ended earlier", &after(0, 9));
        p.either("last epoch unknown", &after(3, 2));
    }

    let waiting = p.begin(p.version, &from(&t, &[(1, 2), (2, 0)]).with_max_wait_ms(FOR_EVER_MS));
    p.client.produce(&t.name, 2, plain());
    p.finish("woken by a produce", Intent::Accept, waiting);
}

pub fn sessions(p: &mut Probe) {
    let t = p.topic("t", 3, &[]);
    p.client.produce(&t.name, 0, plain());
    let id = p.accept("open", &from(&t, &[(0, 0), (1, 0)]).with_session_epoch(0)).session_id;
    let next = |epoch, moved: &[(i32, i64)]| {
        let mut request = from(&t, moved).with_session_id(id).with_session_epoch(epoch);
        request.topics.retain(|topic| !topic.partitions.is_empty());
        request
    };
    p.accept("unread records come again", &next(1, &[]));
    p.accept("nothing new", &next(2, &[(0, 2)]).with_max_wait_ms(20));
    p.client.produce(&t.name, 1, plain());
    p.accept("only what changed", &next(3, &[]));
    p.accept("a partition is added", &next(4, &[(1, 2), (2, 0)]));
    p.client.produce(&t.name, 0, plain());
    let forgotten = ForgottenTopic::default().with_topic(t.name.clone()).with_topic_id(t.id);
    p.accept(
        "one is forgotten",
        &next(5, &[]).with_forgotten_topics_data(vec![forgotten.clone().with_partitions(vec![0])]),
    );
    p.refuse("a repeated epoch", &next(5, &[]));
    p.refuse("a skipped epoch", &next(7, &[]));
    p.refuse("errors", &next(6, &[(2, 5), (9, 0)]));
    p.refuse("errors come again", &next(7, &[]));
    p.accept(
        "an error is mended",
        &next(8, &[(2, 0)]).with_forgotten_topics_data(vec![forgotten.clone().with_partitions(vec![9])]),
    );
    let (mut producer, name) = (p.connect(), t.name.clone());
    let producing = std::thread::spawn(move || producer.produce(&name, 2, plain()));
    p.accept("woken by a produce", &next(9, &[]).with_max_wait_ms(FOR_EVER_MS));
    producing.join().unwrap();
    let other_naming = if p.version >= 13 { 12 } else { 13 };
    p.observe("names and ids are mixed", other_naming, &next(10, &[]));
    p.accept("close", &next(-1, &[(1, 0)]));
    p.refuse("after closing", &next(10, &[]));
    p.refuse("no session but an epoch", &next(1, &[(0, 0)]).with_session_id(0));

    let id = p.accept("open another", &from(&t, &[(0, 4)]).with_session_epoch(0)).session_id;
    let renewed = p.accept("renew", &next(0, &[(0, 4)]).with_session_id(id)).session_id;
    p.refuse("the renewed one is gone", &next(1, &[]).with_session_id(id));
    let emptied = next(1, &[]).with_forgotten_topics_data(vec![forgotten.with_partitions(vec![0])]);
    p.accept("all are forgotten", &emptied.with_session_id(renewed));
    p.refuse("an emptied one is gone", &next(2, &[]).with_session_id(renewed));
}
