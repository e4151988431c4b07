//! The requests that need an ACL on a group.

use kafka_protocol::messages::offset_delete_request::{
    OffsetDeleteRequestPartition, OffsetDeleteRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopic, OffsetFetchRequestTopics,
};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;

use super::grants::{grant, needs, needs_on_topics};
use super::topics::each;
use crate::probe::{Intent, Probe, Topic};
use crate::scripts::acls::{DELETE, DESCRIBE, GROUP, READ, TOPIC, acl, on_cluster};
use crate::scripts::group_offsets::{commit_request, committed};
use crate::scripts::members::{Member, compare_group, describing};

/// Three groups that have an offset and no member.
fn idle_groups(p: &mut Probe) -> [GroupId; 3] {
    let topic = p.topic("read", 1, &[]).name;
    ["allowed", "described", "hidden"].map(|name| {
        let group = p.name(name);
        p.client.call(8, &commit_request(&group, &topic, &[(0, 1)]));
        group
    })
}

pub fn find_coordinator(p: &mut Probe) {
    let version = p.version;
    let finding = |kind, keys: &[&StrBytes]| match version {
        ..4 => FindCoordinatorRequest::default().with_key_type(kind).with_key(keys[0].clone()),
        _ => FindCoordinatorRequest::default()
            .with_key_type(kind)
            .with_coordinator_keys(keys.iter().copied().cloned().collect()),
    };
    let (g, hidden) = (p.name("g"), p.name("hidden"));
    needs(p, "a group", &finding(0, &[&g]), &[acl(GROUP, &g, DESCRIBE)]);
    p.ask("one of two", Intent::Deny, version, &finding(0, &[&hidden, &g]));
    if version >= 1 {
        p.ask("a transactional id", Intent::Deny, version, &finding(1, &[&g]));
    }
}

pub fn join(p: &mut Probe) {
    let member = Member::new(p, "g");
    needs(p, "a new member", &member.join(), &[acl(GROUP, &member.group, READ)]);
}

pub fn sync(p: &mut Probe) {
    let member = Member::joined(p, "g", None);
    needs(p, "the leader", &member.sync(&[(&member, "all")]), &[acl(GROUP, &member.group, READ)]);
}

pub fn heartbeat(p: &mut Probe) {
    let member = Member::stable(p, "g", None);
    needs(p, "a member", &member.heartbeat(), &[acl(GROUP, &member.group, READ)]);
}

pub fn leave(p: &mut Probe) {
    let member = Member::stable(p, "g", None);
    needs(p, "a member", &member.leave(p.version), &[acl(GROUP, &member.group, READ)]);
    compare_group(p, "afterwards", &member.group);
}

pub fn commit(p: &mut Probe) {
    let g: GroupId = p.name("g");
    needs_on_topics(p, READ, &[acl(GROUP, &g, READ)], |topics| {
        let topics = each(topics, |it| commit_request(&g, &it.name, &[(0, 1)]).topics.remove(0));
        OffsetCommitRequest::default().with_group_id(g.clone()).with_topics(topics)
    });
    p.observe("what is kept", 7, &committed(&g));
}

pub fn fetch_offsets(p: &mut Probe) {
    let version = p.version;
    let asking = |group: &GroupId, topics: Option<&[&Topic]>| {
        if version < 8 {
            let topic = OffsetFetchRequestTopic::default().with_partition_indexes(vec![0]);
            let topics = topics.map(|topics| each(topics, |it| topic.clone().with_name(it.name.clone())));
            return committed(group).with_topics(topics);
        }
        let topic = OffsetFetchRequestTopics::default().with_partition_indexes(vec![0]);
        let topics = topics.map(|topics| each(topics, |it| topic.clone().with_name(it.name.clone())));
        let group = OffsetFetchRequestGroup::default().with_group_id(group.clone()).with_topics(topics);
        OffsetFetchRequest::default().with_groups(vec![group])
    };
    let g: GroupId = p.name("g");
    let describes = acl(GROUP, &g, DESCRIBE);
    let [allowed, _, hidden] =
        needs_on_topics(p, DESCRIBE, std::slice::from_ref(&describes), |topics| asking(&g, Some(topics)));
    for topic in [&allowed, &hidden] {
        p.client.call(8, &commit_request(&g, &topic.name, &[(0, 5)]));
    }
    grant(p, &[describes, acl(TOPIC, &allowed.name, DESCRIBE)]);
    p.refuse("offsets of one of two", &asking(&g, Some(&[&allowed, &hidden])));
    if version >= 2 {
        p.accept("all", &asking(&g, None));
    }
    if version >= 8 {
        let groups = [asking(&p.name("other"), None).groups, asking(&g, None).groups].concat();
        p.refuse("one of two groups", &OffsetFetchRequest::default().with_groups(groups));
    }
}

pub fn delete_offsets(p: &mut Probe) {
    let [g, ..] = idle_groups(p);
    needs_on_topics(p, READ, &[acl(GROUP, &g, DELETE)], |topics| {
        let topic = OffsetDeleteRequestTopic::default()
            .with_partitions(vec![OffsetDeleteRequestPartition::default()]);
        let topics = each(topics, |it| topic.clone().with_name(it.name.clone()));
        OffsetDeleteRequest::default().with_group_id(g.clone()).with_topics(topics)
    });
}

pub fn describe(p: &mut Probe) {
    let [allowed, _, hidden] = idle_groups(p);
    let request = describing(&[&allowed]).with_include_authorized_operations(p.version >= 3);
    needs(p, "a group", &request, &[acl(GROUP, &allowed, DESCRIBE)]);
    p.refuse("some of its groups", &request.with_groups(vec![hidden, allowed, p.name("absent")]));
}

pub fn list(p: &mut Probe) {
    let [allowed, described, _] = idle_groups(p);
    let listed = p.accept("without ACLs", &ListGroupsRequest::default()).groups.len();
    p.note("listed without ACLs", listed);
    grant(p, &[acl(GROUP, &allowed, READ), acl(GROUP, &described, DESCRIBE)]);
    p.accept("two of three", &ListGroupsRequest::default());
    grant(p, &[on_cluster(DESCRIBE)]);
    p.accept("by an ACL on the cluster", &ListGroupsRequest::default());
}

pub fn delete(p: &mut Probe) {
    let [allowed, described, hidden] = idle_groups(p);
    let request = |groups| DeleteGroupsRequest::default().with_groups_names(groups);
    needs(p, "a group", &request(vec![allowed.clone()]), &[acl(GROUP, &allowed, DELETE)]);
    p.client.call(8, &commit_request(&allowed, &p.name("read"), &[(0, 1)]));
    grant(p, &[acl(GROUP, &allowed, DELETE), acl(GROUP, &described, DESCRIBE)]);
    p.refuse("some of its groups", &request(vec![hidden, allowed, described, p.name("absent")]));
    p.observe("what is left", 4, &ListGroupsRequest::default());
}
