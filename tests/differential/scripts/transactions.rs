//! Transactions, as their producers see them.

use std::sync::{Mutex, PoisonError};

use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTransaction;
use kafka_protocol::messages::*;

use super::group_offsets::{commit_request, committed};
use super::members::Member;
use crate::probe::{Intent, Probe, Topic};
use crate::transactor::{Transactor, initializing};
use crate::wire::{Client, fetch_request, offsets_request, produce_request, sequenced, text};

/// Has the transactions topic created, and waits until all of its partitions have loaded.
pub fn await_transaction_coordinators(client: &mut Client) {
    for letter in 'A'..='z' {
        Transactor::new(client, &format!("{}warm-{letter}", crate::probe::NAME_MARK));
    }
}

pub fn transactor(p: &mut Probe, name: &str) -> Transactor {
    let id: TransactionalId = p.name(name);
    Transactor::new(&mut p.client, &id)
}

/// One that has written to partition 0, and has its transaction open.
pub fn writer(p: &mut Probe, name: &str, topic: &Topic) -> Transactor {
    let writer = transactor(p, name);
    writer.write(&mut p.client, &topic.name, 0, 0, "a");
    writer
}

/// The writer, wrong in each way that it can be. Scripts take turns, because they share the empty id, and Kafka
/// fails the older of two writes of one id that wait for their coordinator together.
fn impostors(p: &Probe, writer: &Transactor) -> impl Iterator<Item = (&'static str, Transactor)> + use<> {
    static TURN: Mutex<()> = Mutex::new(());
    let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    let all = [
        ("unknown id", Transactor { id: p.name("absent"), ..writer.clone() }),
        ("empty id", Transactor { id: TransactionalId::default(), ..writer.clone() }),
        ("another producer", Transactor { producer: ProducerId(1 << 40), ..writer.clone() }),
        ("future epoch", writer.at(writer.epoch + 5)),
    ];
    all.into_iter().inspect(move |_| {
        let _held = &turn;
    })
}

pub fn compare_transaction(p: &mut Probe, label: &str, writer: &Transactor) {
    p.observe(label, 0, &writer.describing());
}

pub fn compare_committed(p: &mut Probe, label: &str, topic: &Topic) {
    p.observe(label, 12, &fetch_request(&topic.name, &[(0, 0)]).with_isolation_level(1));
}

pub fn adding(
    writer: &Transactor,
    topic: &str,
    partitions: &[i32],
    version: i16,
) -> AddPartitionsToTxnRequest {
    let older = writer.adding(topic, partitions);
    let transaction = AddPartitionsToTxnTransaction::default()
        .with_transactional_id(writer.id.clone())
        .with_producer_id(writer.producer)
        .with_producer_epoch(writer.epoch)
        .with_topics(older.v3_and_below_topics.clone());
    if version < 4 {
        older
    } else {
        AddPartitionsToTxnRequest::default().with_transactions(vec![transaction])
    }
}

pub fn adding_offsets(writer: &Transactor, group: &GroupId) -> AddOffsetsToTxnRequest {
    let request = AddOffsetsToTxnRequest::default().with_transactional_id(writer.id.clone());
    request.with_producer_id(writer.producer).with_producer_epoch(writer.epoch).with_group_id(group.clone())
}

pub fn initialize(p: &mut Probe) {
    let (t, id): (_, TransactionalId) = (p.topic("t", 1, &[]), p.name("w"));
    let request = initializing(&id, 60_000);
    p.refuse("no timeout", &initializing(&id, 0));
    p.refuse("over 15 minutes", &initializing(&id, 900_001));
    let producer = p.accept("new", &request).producer_id;
    let again = p.accept("again", &request);
    p.note("it keeps its producer id", again.producer_id == producer);
    if p.version >= 3 {
        let claiming = |epoch| request.clone().with_producer_id(producer).with_producer_epoch(epoch);
        p.refuse("a fenced instance", &claiming(0));
        p.accept("a new epoch", &claiming(1));
        p.accept("a retry of that", &claiming(1));
        p.refuse("another producer", &claiming(2).with_producer_id(ProducerId(1 << 40)));
    }
    let old = writer(p, "fenced", &t);
    compare_transaction(p, "open", &old);
    let new = transactor(p, "fenced");
    compare_transaction(p, "taken over", &new);
    compare_committed(p, "the log", &t);
    p.observe("a write of the old", 12, &old.writing(&t.name, 0, 1, "b"));
    p.observe("a commit of the old", 5, &old.ending(true));
}

pub fn add_partitions(p: &mut Probe) {
    let (t, w, version) = (p.topic("t", 3, &[]), transactor(p, "w"), p.version);
    for (label, impostor) in impostors(p, &w) {
        p.refuse(label, &adding(&impostor, &t.name, &[0], version));
    }
    p.refuse("an absent partition", &adding(&w, &t.name, &[0, 7], version));
    p.refuse("an absent topic", &adding(&w, &p.absent_topic().name, &[0], version));
    compare_transaction(p, "after refusals", &w);
    p.accept("two", &adding(&w, &t.name, &[0, 1], version));
    p.accept("one of them again", &adding(&w, &t.name, &[1], version));
    if version >= 4 {
        let mut request = adding(&w, &t.name, &[1, 2], version);
        request.transactions[0].verify_only = true;
        p.refuse("verified", &request);
    } else {
        p.refuse("an internal topic", &adding(&w, "__consumer_offsets", &[0], version));
    }
    compare_transaction(p, "afterwards", &w);
}

pub fn add_offsets(p: &mut Probe) {
    let (w, group) = (transactor(p, "w"), GroupId(text("the same for both")));
    for (label, impostor) in impostors(p, &w) {
        p.refuse(label, &adding_offsets(&impostor, &group));
    }
    p.accept("a group", &adding_offsets(&w, &group));
    compare_transaction(p, "afterwards", &w);
}

pub fn produce(p: &mut Probe) {
    let (t, mut w) = (p.topic("t", 2, &[]), transactor(p, "w"));
    let send = |p: &mut Probe, label, intent, mut request: ProduceRequest| {
        request.topic_data[0].topic_id = t.id;
        p.ask(label, intent, p.version, &request);
    };
    for (label, impostor) in impostors(p, &w) {
        send(p, label, Intent::Refuse, impostor.writing(&t.name, 0, 0, "x"));
    }
    send(p, "not added", Intent::Either, w.writing(&t.name, 1, 0, "x"));
    p.client.call(3, &w.adding(&t.name, &[0]));
    for (label, sequence) in [("first", 0), ("second", 1), ("a retry", 0)] {
        send(p, label, Intent::Accept, w.writing(&t.name, 0, sequence, "a"));
    }
    send(p, "a gap", Intent::Refuse, w.writing(&t.name, 0, 5, "x"));
    let outside = produce_request(&t.name, vec![(0, sequenced(w.producer.0, w.epoch, 2))]);
    send(p, "outside its transaction", Intent::Refuse, outside);
    compare_transaction(p, "open", &w);
    p.client.call(4, &w.ending(false));
    w.until_complete(&mut p.client);
    send(p, "late in the same epoch", Intent::Either, w.writing(&t.name, 0, 2, "b"));
    let old = w.clone();
    p.client.call(3, &w.adding(&t.name, &[0]));
    w.end(&mut p.client, true);
    send(p, "late in the epoch before", Intent::Refuse, old.writing(&t.name, 0, 3, "x"));
    compare_committed(p, "the log", &t);
}

pub fn end(p: &mut Probe) {
    let t = p.topic("t", 1, &[]);
    for (commits, what) in [(true, "commit"), (false, "abort")] {
        let idle = transactor(p, &format!("idle {what}"));
        p.either(&format!("{what} of nothing"), &idle.ending(commits));
        let w = writer(p, what, &t);
        for (label, impostor) in impostors(p, &w) {
            p.refuse(&format!("{what} with {label}"), &impostor.ending(commits));
        }
        let next = w.at(p.accept(what, &w.ending(commits)).producer_epoch.max(w.epoch));
        w.until_complete(&mut p.client);
        p.accept(&format!("{what} again"), &w.ending(commits));
        p.refuse(&format!("{what} reversed"), &w.ending(!commits));
        compare_transaction(p, &format!("after {what}"), &w);
        p.either(&format!("commit of nothing after {what}"), &next.ending(true));
        p.client.call(3, &next.adding(&t.name, &[0]));
        p.either(&format!("late {what}"), &w.ending(commits));
        p.client.call(4, &next.ending(false));
        w.until_complete(&mut p.client);
    }
    compare_committed(p, "the log", &t);
}

pub fn time_out(p: &mut Probe) {
    let (t, id): (_, TransactionalId) = (p.topic("t", 1, &[]), p.name("w"));
    let w = Transactor::with_timeout(&mut p.client, &id, 3000);
    p.client.call(3, &w.adding(&t.name, &[0]));
    p.client.call(if p.version < 5 { 11 } else { 12 }, &w.writing(&t.name, 0, 0, "a"));
    w.until_complete(&mut p.client);
    compare_transaction(p, "afterwards", &w);
    compare_committed(p, "the log", &t);
    p.refuse("commit", &w.ending(true));
    p.either("abort", &w.ending(false));
}

pub fn commit_offsets(p: &mut Probe) {
    let (t, mut w, group): (_, _, GroupId) = (p.topic("t", 1, &[]), transactor(p, "w"), p.name("g"));
    let compare = |p: &mut Probe, label: &str| {
        p.observe(&format!("{label}, stable"), 7, &committed(&group).with_require_stable(true));
        p.observe(label, 7, &committed(&group));
    };
    p.client.call(8, &commit_request(&group, &t.name, &[(0, 1)]));
    for (label, impostor) in impostors(p, &w) {
        p.refuse(label, &impostor.committing(&group, &t.name, 2));
    }
    p.either("not added", &w.committing(&group, &t.name, 3));
    for (commits, label) in [(false, "aborted"), (true, "committed")] {
        p.client.call(3, &adding_offsets(&w, &group));
        p.refuse("an absent topic", &w.committing(&group, &p.absent_topic().name, 4));
        p.accept(label, &w.committing(&group, &t.name, 5));
        compare(p, "pending");
        w.end(&mut p.client, commits);
        compare(p, label);
    }
    p.client.call(3, &adding_offsets(&w, &group));
    p.accept("overtaken", &w.committing(&group, &t.name, 6));
    p.client.call(8, &commit_request(&group, &t.name, &[(0, 7)]));
    w.end(&mut p.client, true);
    compare(p, "overtaken");

    let member = Member::stable(p, "members", Some("instance"));
    p.client.call(3, &adding_offsets(&w, &member.group));
    p.accept("naming no member", &w.committing(&member.group, &t.name, 8));
    let named = member.impostors(p, true).into_iter().filter(|(_, it)| it.group == member.group);
    for (label, it) in
        named.chain([("a member", member.clone())]).filter(|_| p.version >= 3).collect::<Vec<_>>()
    {
        let request = w.committing(&it.group, &t.name, 9).with_generation_id(it.generation);
        p.either(label, &request.with_member_id(it.id).with_group_instance_id(it.instance));
    }
}

/// Three producers interleave. One aborts twice, one commits, and one stays open.
fn mixed_log(p: &mut Probe) -> Topic {
    let t = p.topic("t", 1, &[]);
    let [mut aborts, mut commits] = ["aborts", "commits"].map(|name| writer(p, name, &t));
    aborts.end(&mut p.client, false);
    aborts.write(&mut p.client, &t.name, 0, 0, "b");
    commits.end(&mut p.client, true);
    aborts.end(&mut p.client, false);
    writer(p, "open", &t);
    commits.write(&mut p.client, &t.name, 0, 0, "c");
    commits.end(&mut p.client, true);
    t
}

pub fn fetch(p: &mut Probe) {
    let t = mixed_log(p);
    for (isolation, from) in [(0, 0), (1, 0), (1, 2), (1, 3), (1, 6), (1, 8)] {
        let mut request = fetch_request(&t.name, &[(0, from)]).with_isolation_level(isolation);
        request.topics[0].topic_id = t.id;
        p.accept(&format!("level {isolation} from {from}"), &request);
    }
}

pub fn list_offsets(p: &mut Probe) {
    let t = mixed_log(p);
    let open = p.topic("open", 1, &[]);
    writer(p, "first", &open);
    for (isolation, timestamp) in [(0, -1), (1, -1), (1, -2), (0, 0), (1, 0)] {
        for (label, topic) in [("mixed", &t), ("open", &open)] {
            let request = offsets_request(&topic.name, 0, timestamp).with_isolation_level(isolation);
            p.accept(&format!("{label}, level {isolation}, time {timestamp}"), &request);
        }
    }
}
