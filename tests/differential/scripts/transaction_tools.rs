//! The requests of kafka-transactions.

use kafka_protocol::messages::describe_producers_request::TopicRequest;
use kafka_protocol::messages::*;

use super::transactions::{compare_committed, transactor, writer};
use crate::probe::Probe;
use crate::wire::text;

pub fn producers_of(topic: &TopicName, partitions: &[i32]) -> TopicRequest {
    TopicRequest::default().with_name(topic.clone()).with_partition_indexes(partitions.into())
}

pub fn describe_producers(p: &mut Probe) {
    let t = p.topic("t", 2, &[]);
    let asking = |topic, partitions| {
        DescribeProducersRequest::default().with_topics(vec![producers_of(topic, partitions)])
    };
    let mut w = writer(p, "w", &t);
    w.write(&mut p.client, &t.name, 0, 1, "b");
    p.accept("open", &asking(&t.name, &[0, 1]));
    w.end(&mut p.client, true);
    p.accept("committed", &asking(&t.name, &[0]));
    p.refuse("an absent partition", &asking(&t.name, &[5]));
    let (absent, invalid) = (p.absent_topic().name, text("a/b").into());
    p.refuse("an absent topic", &asking(&absent, &[0]));
    p.refuse("an invalid topic", &asking(&invalid, &[0]));
}

pub fn describe(p: &mut Probe) {
    let t = p.topic("t", 1, &[]);
    let ids = vec![
        transactor(p, "idle").id,
        writer(p, "open", &t).id,
        p.name("absent"),
        TransactionalId::default(),
    ];
    p.refuse("each kind", &DescribeTransactionsRequest::default().with_transactional_ids(ids));
}

pub fn list(p: &mut Probe) {
    let t = p.topic("t", 1, &[]);
    let (idle, open) = (transactor(p, "idle"), writer(p, "open", &t));
    writer(p, "done", &t).end(&mut p.client, true);
    let all = ListTransactionsRequest::default;
    p.accept("all", &all());
    p.accept("by state", &all().with_state_filters(["Ongoing", "Dead", "ongoing"].map(text).into()));
    p.accept("by producer", &all().with_producer_id_filters(vec![idle.producer, open.producer]));
    if p.version >= 1 {
        p.accept("by duration", &all().with_duration_filter(3_600_000));
    }
    if p.version >= 2 {
        for pattern in [".*(open|idle)", "open", "", "("] {
            p.either(
                &format!("by pattern {pattern}"),
                &all().with_transactional_id_pattern(Some(text(pattern))),
            );
        }
    }
}

pub fn write_markers(p: &mut Probe) {
    let t = p.topic("t", 1, &[]);
    let mut w = writer(p, "w", &t);
    w.end(&mut p.client, true);
    w.write(&mut p.client, &t.name, 0, 0, "b");
    p.refuse("an old epoch", &w.at(0).aborting(&t.name, 0, 0));
    p.refuse("an old coordinator", &w.aborting(&t.name, 0, -1));
    p.refuse("an absent partition", &w.aborting(&t.name, 5, 0));
    p.accept("an abort", &w.aborting(&t.name, 0, 0));
    compare_committed(p, "the log", &t);
}
