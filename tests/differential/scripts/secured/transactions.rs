//! The requests of transactions.

use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::*;

use super::grants::{grant, needs, needs_on_topics};
use super::topics::each;
use crate::probe::Probe;
use crate::scripts::acls::*;
use crate::scripts::transaction_tools::producers_of;
use crate::scripts::transactions::{adding, adding_offsets, transactor, writer};
use crate::transactor::{Transactor, initializing};

fn writes(writer: &Transactor) -> AclCreation {
    acl(TRANSACTIONAL_ID, &writer.id, WRITE)
}

pub fn initialize(p: &mut Probe) {
    let w = transactor(p, "w");
    needs(p, "an id", &initializing(&w.id, 1000), &[writes(&w)]);
}

pub fn produce(p: &mut Probe) {
    let (t, w) = (p.topic("t", 1, &[]), transactor(p, "w"));
    let mut request = w.writing(&t.name, 0, 0, "a");
    request.topic_data[0].topic_id = t.id;
    needs(p, "a write", &request, &[writes(&w), acl(TOPIC, &t.name, WRITE)]);
}

pub fn add_partitions(p: &mut Probe) {
    let w = transactor(p, "w");
    if p.version >= 4 {
        let t = p.topic("t", 1, &[]);
        needs(p, "as a broker", &adding(&w, &t.name, &[0], p.version), &[on_cluster(CLUSTER_ACTION)]);
        return;
    }
    needs_on_topics(p, WRITE, &[writes(&w)], |topics| {
        let topics = each(topics, |it| w.adding(&it.name, &[0]).v3_and_below_topics.remove(0));
        w.adding("", &[]).with_v3_and_below_topics(topics)
    });
}

pub fn add_offsets(p: &mut Probe) {
    let (w, g) = (transactor(p, "w"), p.name("g"));
    needs(p, "a group", &adding_offsets(&w, &g), &[writes(&w), acl(GROUP, &g, READ)]);
}

pub fn commit_offsets(p: &mut Probe) {
    let (w, g) = (transactor(p, "w"), p.name("g"));
    p.client.call(3, &adding_offsets(&w, &g));
    needs_on_topics(p, READ, &[writes(&w), acl(GROUP, &g, READ)], |topics| {
        w.committing(&g, "", 1).with_topics(each(topics, |it| w.committing(&g, &it.name, 1).topics.remove(0)))
    });
}

pub fn end(p: &mut Probe) {
    let t = p.topic("t", 1, &[]);
    let w = writer(p, "w", &t);
    needs(p, "a commit", &w.ending(true), &[writes(&w)]);
}

pub fn write_markers(p: &mut Probe) {
    let t = p.topic("t", 1, &[]);
    let w = writer(p, "w", &t);
    needs(p, "an abort", &w.aborting(&t.name, 0, 0), &[on_cluster(ALTER)]);
}

pub fn describe_producers(p: &mut Probe) {
    needs_on_topics(p, READ, &[], |topics| {
        DescribeProducersRequest::default().with_topics(each(topics, |it| producers_of(&it.name, &[0])))
    });
}

pub fn describe(p: &mut Probe) {
    let t = p.topic("t", 1, &[]);
    let w = writer(p, "w", &t);
    let describes = acl(TRANSACTIONAL_ID, &w.id, DESCRIBE);
    needs(p, "an id", &w.describing(), std::slice::from_ref(&describes));
    grant(p, &[describes, acl(TOPIC, &t.name, DESCRIBE)]);
    p.accept("with its topic", &w.describing());
}

pub fn list(p: &mut Probe) {
    let [seen, _] = ["seen", "hidden"].map(|name| transactor(p, name));
    p.accept("without ACLs", &ListTransactionsRequest::default());
    grant(p, &[writes(&seen)]);
    p.accept("with one id", &ListTransactionsRequest::default());
}
