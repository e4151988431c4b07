//! OffsetCommit, OffsetFetch and OffsetDelete.

use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_delete_request::{
    OffsetDeleteRequestPartition, OffsetDeleteRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopic, OffsetFetchRequestTopics,
};
use kafka_protocol::messages::*;

use super::members::{Member, compare_group, protocols};
use crate::probe::Probe;
use crate::wire::text;

/// From outside the group.
pub fn commit_request(group: &GroupId, topic: &TopicName, offsets: &[(i32, i64)]) -> OffsetCommitRequest {
    let partitions = offsets.iter().map(|&(index, offset)| {
        let partition = OffsetCommitRequestPartition::default().with_partition_index(index);
        partition
            .with_committed_offset(offset)
            .with_committed_leader_epoch(4)
            .with_committed_metadata(Some(text("note")))
    });
    let topic =
        OffsetCommitRequestTopic::default().with_name(topic.clone()).with_partitions(partitions.collect());
    OffsetCommitRequest::default().with_group_id(group.clone()).with_topics(vec![topic])
}

/// All of a group's offsets, for versions 2 to 7.
pub fn committed(group: &GroupId) -> OffsetFetchRequest {
    OffsetFetchRequest::default().with_group_id(group.clone()).with_topics(None)
}

pub fn commit(p: &mut Probe) {
    let t = p.topic("t", 4, &[]).name;
    let lone: GroupId = p.name("lone");
    let noted = |index, note: Option<&str>| {
        let mut request = commit_request(&lone, &t, &[(index, 9)]);
        request.topics[0].partitions[0].committed_metadata = note.map(text);
        request
    };
    p.refuse("only an unknown topic", &commit_request(&lone, &p.absent_topic().name, &[(0, 1)]));
    p.accept("no topics", &OffsetCommitRequest::default().with_group_id(lone.clone()));
    compare_group(p, "before any commit", &lone);
    p.accept("without a member", &commit_request(&lone, &t, &[(0, 5), (1, -7)]));
    p.accept("a partition twice", &commit_request(&lone, &t, &[(0, 7), (0, 6)]));
    p.accept("null metadata", &noted(2, None));
    p.accept("longest metadata", &noted(3, Some(&"m".repeat(4096))));
    p.refuse("overlong metadata", &noted(0, Some(&"m".repeat(4097))));
    p.refuse("unknown partitions", &commit_request(&lone, &t, &[(4, 1), (1, -1), (-1, 1)]));
    p.either("no group id", &commit_request(&GroupId::default(), &t, &[(0, 1)]));
    if p.version <= 4 {
        p.accept("with a retention", &commit_request(&lone, &t, &[(0, 8)]).with_retention_time_ms(9_000_000));
    }
    p.observe("what is kept", 7, &committed(&lone));
    compare_group(p, "a group without members", &lone);

    let by = |member: &Member, offset| {
        commit_request(&member.group, &t, &[(0, offset)])
            .with_member_id(member.id.clone())
            .with_group_instance_id(member.instance.clone())
            .with_generation_id_or_member_epoch(member.generation)
    };
    let a = Member::joined(p, "g", (p.version >= 7).then_some("instance"));
    p.refuse("before the sync", &by(&a, 1));
    p.client.call(3, &a.sync(&[]));
    p.accept("stable", &by(&a, 2));
    for (label, impostor) in a.impostors(p, p.version >= 7) {
        p.refuse(label, &by(&impostor, 3));
    }
    p.refuse("from outside a live group", &commit_request(&a.group, &t, &[(0, 4)]));
    p.refuse("no generation", &by(&a.at(-1), 5));
    let _joining = a.disturb(p);
    p.accept("during a rebalance", &by(&a, 6));
    p.observe("what the group kept", 7, &committed(&a.group));
    let gone = Member::stable(p, "empty", None);
    p.client.call(0, &gone.leave(0));
    p.refuse("after leaving", &by(&gone, 1));
    p.accept("from outside an empty group", &commit_request(&gone.group, &t, &[(0, 2)]));
}

pub fn fetch(p: &mut Probe) {
    let version = p.version;
    let asking = |group: &GroupId, wanted: Option<(&TopicName, &[i32])>| {
        let wanted = wanted.map(|(name, indexes)| (name.clone(), indexes.to_vec()));
        if version < 8 {
            let topic = |(name, indexes)| {
                vec![OffsetFetchRequestTopic::default().with_name(name).with_partition_indexes(indexes)]
            };
            return committed(group).with_topics(wanted.map(topic));
        }
        let topic = |(name, indexes)| {
            vec![OffsetFetchRequestTopics::default().with_name(name).with_partition_indexes(indexes)]
        };
        let group =
            OffsetFetchRequestGroup::default().with_group_id(group.clone()).with_topics(wanted.map(topic));
        OffsetFetchRequest::default().with_groups(vec![group])
    };
    let t = p.topic("t", 3, &[]).name;
    let (g, absent): (GroupId, GroupId) = (p.name("g"), p.name("absent"));
    p.client.call(8, &commit_request(&g, &t, &[(0, 5), (2, 7)]));
    p.accept("some", &asking(&g, Some((&t, &[0, 1, 9, -1]))));
    p.accept("a partition twice", &asking(&g, Some((&t, &[0, 0]))));
    p.accept("no partitions", &asking(&g, Some((&t, &[]))));
    p.accept("unknown topic", &asking(&g, Some((&p.absent_topic().name, &[0]))));
    p.accept("unknown group", &asking(&absent, Some((&t, &[0]))));
    p.either("empty group id", &asking(&GroupId::default(), Some((&t, &[0]))));
    if version >= 2 {
        p.accept("all", &asking(&g, None));
        p.accept("all of an unknown group", &asking(&absent, None));
    }
    if version >= 7 {
        p.accept("stable", &asking(&g, None).with_require_stable(true));
    }
    if version >= 8 {
        let groups = [&g, &absent, &g].into_iter().flat_map(|group| asking(group, None).groups);
        p.accept("several groups", &OffsetFetchRequest::default().with_groups(groups.collect()));
        p.accept("no groups", &OffsetFetchRequest::default());
    }
    if version >= 9 {
        let mut request = asking(&g, None);
        (request.groups[0].member_id, request.groups[0].member_epoch) = (Some(text("stranger")), 3);
        p.either("as a member", &request);
    }
}

pub fn delete(p: &mut Probe) {
    let deleting = |group: &GroupId, topic: &TopicName, indexes: &[i32]| {
        let partitions =
            indexes.iter().map(|at| OffsetDeleteRequestPartition::default().with_partition_index(*at));
        let topic = OffsetDeleteRequestTopic::default()
            .with_name(topic.clone())
            .with_partitions(partitions.collect());
        OffsetDeleteRequest::default().with_group_id(group.clone()).with_topics(vec![topic])
    };
    let (t, read) = (p.topic("t", 3, &[]).name, p.topic("read", 1, &[]).name);
    let g = Member::new(p, "g");
    p.client.call(8, &commit_request(&g.group, &t, &[(0, 5), (1, 6)]));
    p.client.call(8, &commit_request(&g.group, &read, &[(0, 5)]));
    p.accept("committed and not", &deleting(&g.group, &t, &[0, 2]));
    p.refuse("unknown partition", &deleting(&g.group, &t, &[3, 0]));
    p.refuse("unknown topic", &deleting(&g.group, &p.absent_topic().name, &[0]));
    p.refuse("unknown group", &deleting(&p.name("absent"), &t, &[0]));
    p.refuse("empty group id", &deleting(&GroupId::default(), &t, &[0]));
    p.observe("what is left", 7, &committed(&g.group));

    p.client.call(3, &g.join().with_protocols(protocols(&["range"], &read)));
    p.refuse("subscribed", &deleting(&g.group, &read, &[0]));
    p.accept("not subscribed", &deleting(&g.group, &t, &[1]));
    p.observe("what is left to the member", 7, &committed(&g.group));
    let worker = Member::new(p, "workers");
    p.client.call(3, &worker.join().with_protocol_type(text("connect")));
    p.refuse("not consumers", &deleting(&worker.group, &t, &[0]));
}
