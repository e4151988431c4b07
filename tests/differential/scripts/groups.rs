//! Membership: FindCoordinator, JoinGroup, SyncGroup, Heartbeat and LeaveGroup.

use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;

use super::members::{Member, await_group, compare_group, protocols};
use crate::probe::Intent::{Accept, Refuse};
use crate::probe::Probe;
use crate::wire::text;

pub fn find_coordinator(p: &mut Probe) {
    let version = p.version;
    let finding = |kind, key: StrBytes| match version {
        ..4 => FindCoordinatorRequest::default().with_key_type(kind).with_key(key),
        _ => FindCoordinatorRequest::default().with_key_type(kind).with_coordinator_keys(vec![key]),
    };
    p.accept("group", &finding(0, p.name("g")));
    p.either("empty group id", &finding(0, text("")));
    if version >= 1 {
        p.refuse("unknown kind", &finding(9, p.name("g")));
        p.refuse("share group", &finding(2, p.name("g:AAAAAAAAAAAAAAAAAAAAAg:0")));
    }
    if version >= 4 {
        let keys = ["a", "b", "a"].map(|key| p.name(key));
        p.accept("several", &FindCoordinatorRequest::default().with_coordinator_keys(keys.into()));
        p.accept("none", &FindCoordinatorRequest::default());
    }
}

/// From version 4 a new member is first given its id, and then joins with it.
fn enrol(p: &mut Probe, member: &mut Member, alias: &str) {
    if p.version >= 4 {
        let answer = p.refuse(&format!("{alias} needs an id"), &member.join());
        member.adopt(p, alias, &answer);
    }
}

pub fn join(p: &mut Probe) {
    let mut a = Member::new(p, "g");
    p.refuse("empty group id", &a.join().with_group_id(GroupId::default()));
    p.refuse("short session", &a.join().with_session_timeout_ms(1));
    p.refuse("long session", &a.join().with_session_timeout_ms(1_800_001));
    p.refuse("member of an unknown group", &a.called("stranger").join());
    compare_group(p, "after refusals", &a.group);
    let other = Member::new(p, "other");
    p.refuse("no protocols", &other.join().with_protocols(Vec::new()));
    p.refuse("no protocol type", &other.join().with_protocol_type(text("")));
    compare_group(p, "after bad protocols", &other.group);

    enrol(p, &mut a, "a");
    if p.version >= 4 {
        await_group(p, &a.group, "Empty", 0);
    }
    compare_group(p, "before the first join", &a.group);
    let answer = p.accept("first", &a.join());
    a.adopt(p, "a", &answer);
    p.accept("again before the sync", &a.join());
    p.observe("sync", 3, &a.sync(&[(&a, "all")]));
    p.refuse("unknown member", &a.called("stranger").join());
    p.refuse("another protocol type", &a.called("").join().with_protocol_type(text("connect")));
    p.refuse("no common protocol", &a.called("").join().with_protocols(protocols(&["odd"], "topic")));
    p.accept("the leader again", &a.join());
    p.accept("new metadata", &a.join().with_protocols(protocols(&["sticky"], "other")));
    p.either("a new protocol", &a.join().with_protocols(protocols(&["odd"], "other")));
    p.observe("leave", 0, &a.leave(0));
    let mut b = a.called("");
    enrol(p, &mut b, "b");
    p.accept("an empty group takes any type", &b.join().with_protocol_type(text("connect")));
}

pub fn rebalance(p: &mut Probe) {
    let mut a = Member::stable(p, "g", None);
    let mut b = a.called("");
    enrol(p, &mut b, "b");
    let b_join = |b: &Member| b.join().with_protocols(protocols(&["odd", "range"], "other"));
    let waiting = p.begin(p.version, &b_join(&b));
    await_group(p, &a.group, "PreparingRebalance", 2);
    a.generation = p.accept("the leader rejoins", &a.join()).generation_id;
    let answer = p.finish("the second joins", Accept, waiting);
    b.adopt(p, "b", &answer);
    p.accept("the second again before the sync", &b_join(&b));
    let waiting = p.begin(3, &b.sync(&[]));
    p.observe("the leader syncs", 3, &a.sync(&[(&a, "left"), (&b, "right")]));
    p.finish("the second syncs", Accept, waiting);
    p.accept("the second again, unchanged", &b_join(&b));
    compare_group(p, "still stable", &a.group);

    let waiting = p.begin(p.version, &b.join());
    await_group(p, &a.group, "PreparingRebalance", 2);
    p.observe("the leader leaves", 0, &a.leave(0));
    p.finish("the second leads", Accept, waiting);
    p.refuse("the first is forgotten", &a.join());
}

pub fn static_members(p: &mut Probe) {
    let mut a = Member { instance: Some(text("a")), ..Member::new(p, "g") };
    let answer = p.accept("needs no id", &a.join());
    a.adopt(p, "a", &answer);
    p.observe("sync", 3, &a.sync(&[(&a, "all")]));
    let old = a.clone();
    let answer = p.accept("the leader restarts", &a.called("").join());
    a.adopt(p, "a2", &answer);
    p.observe("it keeps its share", 3, &a.sync(&[]));
    p.refuse("the old one is fenced", &old.join());
    p.refuse("unknown instance", &Member { instance: Some(text("stranger")), ..a.clone() }.join());

    let mut b = Member { instance: Some(text("b")), ..a.called("") };
    let replaced = p.begin(p.version, &b.join());
    await_group(p, &a.group, "PreparingRebalance", 2);
    let waiting = p.begin(p.version, &b.join());
    p.finish("replaced while joining", Refuse, replaced);
    a.generation = p.accept("the leader rejoins", &a.join()).generation_id;
    let answer = p.finish("the second joins", Accept, waiting);
    b.adopt(p, "b", &answer);

    let waiting = p.begin(p.version, &b.called("").join());
    await_group(p, &a.group, "PreparingRebalance", 2);
    p.observe("a restart before the sync voids it", 3, &a.sync(&[(&a, "left"), (&b, "right")]));
    a.generation = p.accept("the leader rejoins once more", &a.join()).generation_id;
    let answer = p.finish("the restarted one joins", Accept, waiting);
    b.adopt(p, "b2", &answer);
    p.observe("the leader syncs", 3, &a.sync(&[(&a, "left"), (&b, "right")]));
    let answer = p.accept("the second restarts", &b.called("").join());
    b.adopt(p, "b3", &answer);
    p.observe("the second keeps its share", 3, &b.sync(&[]));
    compare_group(p, "the group", &a.group);
}

pub fn timeouts(p: &mut Probe) {
    let silent = Member::new(p, "silent");
    p.observe("a short session", 3, &silent.join().with_session_timeout_ms(200));
    await_group(p, &silent.group, "Empty", 0);
    compare_group(p, "after the session", &silent.group);

    let slow = Member::new(p, "slow");
    let hasty = slow.join().with_rebalance_timeout_ms(200);
    p.observe("a short rebalance", 3, &hasty);
    await_group(p, &slow.group, "Empty", 0);
    p.observe("after a leader that never synced", 3, &hasty);
}

/// Static where the version can say so.
fn instance(p: &Probe, since: i16) -> Option<&'static str> {
    (p.version >= since).then_some("instance")
}

pub fn sync(p: &mut Probe) {
    let mut a = Member::joined(p, "g", instance(p, 3));
    for (label, impostor) in a.impostors(p, p.version >= 3) {
        p.refuse(label, &impostor.sync(&[]));
    }
    if p.version >= 5 {
        p.refuse("another type", &a.sync(&[]).with_protocol_type(Some(text("connect"))));
        p.refuse("another protocol", &a.sync(&[]).with_protocol_name(Some(text("sticky"))));
        p.refuse("no protocol", &a.sync(&[]).with_protocol_name(None).with_protocol_type(None));
    }
    p.accept("the leader", &a.sync(&[(&a, "all"), (&a.called("stranger"), "none")]));
    p.accept("again", &a.sync(&[(&a, "other")]));
    let joining = a.disturb(p);
    p.refuse("during a rebalance", &a.sync(&[]));
    a.generation = p.client.call(5, &a.join()).generation_id;
    let mut b = Member::new(p, "g");
    let answer = p.finish("a second joins", Accept, joining);
    b.adopt(p, "b", &answer);
    let waiting = p.begin(p.version, &b.sync(&[(&b, "grabbed")]));
    p.accept("the leader leaves one out", &a.sync(&[(&a, "all")]));
    p.finish("the one left out", Accept, waiting);
    compare_group(p, "the group", &a.group);
}

pub fn heartbeat(p: &mut Probe) {
    let a = Member::joined(p, "g", instance(p, 3));
    p.accept("before the sync", &a.heartbeat());
    p.client.call(3, &a.sync(&[]));
    p.accept("stable", &a.heartbeat());
    for (label, impostor) in a.impostors(p, p.version >= 3) {
        p.refuse(label, &impostor.heartbeat());
    }
    let _joining = a.disturb(p);
    p.refuse("during a rebalance", &a.heartbeat());
    p.refuse("past generation during a rebalance", &a.at(0).heartbeat());
    let gone = Member::stable(p, "empty", None);
    p.client.call(0, &gone.leave(0));
    p.refuse("empty group", &gone.heartbeat());
}

pub fn leave(p: &mut Probe) {
    let version = p.version;
    let a = Member::stable(p, "g", instance(p, 3));
    for (label, impostor) in a.impostors(p, version >= 3) {
        if impostor.generation == a.generation {
            p.refuse(label, &impostor.leave(version));
        }
    }
    let mut pending = Member::new(p, "g");
    let answer = p.client.call(4, &pending.join());
    pending.adopt(p, "pending", &answer);
    p.accept("one that only has an id", &pending.leave(version));
    compare_group(p, "undisturbed", &a.group);
    p.accept("the last", &a.leave(version));
    p.refuse("again", &a.leave(version));
    compare_group(p, "emptied", &a.group);
    if version >= 3 {
        let b = Member::stable(p, "static", Some("b"));
        p.either("nobody", &b.leave(version).with_members(Vec::new()));
        let mut request = b.called("").leave(version);
        request.members.extend(Member { instance: None, ..b.called("stranger") }.leave(version).members);
        p.refuse("by instance, with a stranger", &request);
        compare_group(p, "removed", &b.group);
    }
}
