//! Committing, fetching and deleting offsets.

use kafka_protocol::messages::offset_delete_request::{
    OffsetDeleteRequestPartition, OffsetDeleteRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;

use super::*;

#[test]
fn offsets_and_their_metadata_round_trip_in_every_version() {
    let (_broker, mut client) = start(&[]);
    for version in 2..=9 {
        let mut request = commit_request("g", "t", &[(0, version.into()), (1, 1)]);
        let partitions = &mut request.topics[0].partitions;
        (partitions[0].committed_metadata, partitions[1].committed_metadata) = (Some(text("né")), None);
        partitions[0].committed_leader_epoch = if version >= 6 { 4 } else { -1 };
        assert_eq!(commit(&mut client, version, &request), [0, 0]);
        assert_eq!(committed(&mut client, "g"), [version.into(), 1, -1]);
    }
    for version in 1..=7 {
        let partitions = client.call(version, &fetch_request("g")).topics.remove(0).partitions;
        let found = partitions
            .iter()
            .map(|it| (it.committed_offset, it.committed_leader_epoch, it.metadata.as_deref()));
        let epoch = if version >= 5 { 4 } else { -1 };
        assert_eq!(
            found.collect::<Vec<_>>(),
            [(9, epoch, Some("né")), (1, -1, Some("")), (-1, -1, Some(""))]
        );
    }
    assert_eq!(client.call(2, &fetch_request("g").with_topics(None)).topics[0].partitions.len(), 2);
    for version in 8..=9 {
        let all =
            |group| OffsetFetchRequestGroup::default().with_group_id(text(group).into()).with_topics(None);
        let request = OffsetFetchRequest::default().with_groups(vec![all("g"), all("none")]);
        let groups = client.call(version, &request.with_require_stable(true)).groups;
        let first = &groups[0].topics[0].partitions[0];
        assert_eq!(
            (first.committed_offset, first.committed_leader_epoch, first.metadata.as_deref()),
            (9, 4, Some("né"))
        );
        assert_eq!((groups[1].error_code, groups[1].topics.len()), (0, 0));
    }
}

#[test]
fn a_broker_that_is_not_the_coordinator_says_so_on_every_partition_of_version_1() {
    let broker = Broker::start();
    let mut client = broker.client();
    let partitions = client.call(1, &fetch_request("g")).topics.remove(0).partitions;
    assert_eq!(
        partitions.iter().map(|it| (it.error_code, it.committed_offset)).collect::<Vec<_>>(),
        [(16, -1); 3]
    );
    assert_eq!(client.call(2, &fetch_request("g")).error_code, 16);
}

#[test]
fn a_commit_is_refused_partition_by_partition_or_as_a_whole() {
    let (_broker, mut client) = start(&[]);
    let mut request = commit_request("g", "t", &[(0, 1), (1, 1), (3, 1), (-1, 1)]);
    request.topics[0].partitions[0].committed_metadata = Some(text(&"x".repeat(4096)));
    request.topics[0].partitions[1].committed_metadata = Some(text(&"x".repeat(4097)));
    assert_eq!(commit(&mut client, 9, &request), [0, 12, 3, 3]);
    assert_eq!(commit(&mut client, 9, &commit_request("g", "none", &[(0, 1)])), [3]);
    request.topics[0].partitions =
        vec![request.topics[0].partitions[0].clone().with_committed_offset(2); 300];
    assert_eq!(commit(&mut client, 9, &request), [28; 300]);
    assert_eq!(committed(&mut client, "g"), [1, -1, -1]);

    let of_member = commit_request("h", "t", &[(0, 1)]).with_generation_id_or_member_epoch(1);
    assert_eq!([8, 9].map(|version| commit(&mut client, version, &of_member)[0]), [22, 69]);
    let of_member = of_member.with_member_id(settle(&mut client, "h").member_id);
    assert_eq!(commit(&mut client, 9, &of_member), [0]);
    assert_eq!(commit(&mut client, 9, &of_member.with_generation_id_or_member_epoch(0)), [22]);
    assert_eq!(commit(&mut client, 9, &commit_request("h", "t", &[(0, 2)])), [25]);
}

#[test]
fn offsets_are_deleted_unless_a_member_reads_their_topic() {
    let (_broker, mut client) = start(&[]);
    let delete = |client: &mut Client, group: &str| {
        let partitions =
            [0, 7].map(|index| OffsetDeleteRequestPartition::default().with_partition_index(index));
        let topic = OffsetDeleteRequestTopic::default()
            .with_name(text("t").into())
            .with_partitions(partitions.into());
        let answer = client.call(
            0,
            &OffsetDeleteRequest::default().with_group_id(text(group).into()).with_topics(vec![topic]),
        );
        let partitions = answer.topics.iter().flat_map(|topic| &topic.partitions);
        (answer.error_code, partitions.map(|it| it.error_code).collect::<Vec<_>>())
    };
    assert_eq!((delete(&mut client, "g"), delete(&mut client, "")), ((69, vec![]), (24, vec![])));
    commit(&mut client, 9, &commit_request("g", "t", &[(0, 1), (1, 2)]));
    assert_eq!(delete(&mut client, "g"), (0, vec![0, 3]));
    assert_eq!(committed(&mut client, "g"), [-1, 2, -1]);
    settle(&mut client, "g");
    assert_eq!(delete(&mut client, "g"), (0, vec![86, 3]));
}

#[test]
fn an_offset_expires_at_the_time_that_an_old_client_chose_even_across_a_restart() {
    let (mut broker, mut client) = start(&[]);
    commit(&mut client, 2, &commit_request("g", "t", &[(0, 1)]).with_retention_time_ms(1));
    commit(&mut client, 2, &commit_request("g", "t", &[(1, 2)]));
    broker.overrides.push("offsets.retention.check.interval.ms=10".into());
    broker.kill_and_restart(2);
    let mut client = broker.client();
    eventually("the offset has expired", || (committed(&mut client, "g") == [-1, 2, -1]).then_some(()));
}

#[test]
fn a_nearly_full_disk_refuses_commits_and_lets_groups_go_on() {
    let (mut broker, mut client) = start(&[]);
    commit(&mut client, 9, &commit_request("g", "t", &[(0, 1)]));
    broker.overrides.push("weirlog.disk.reserve.bytes=1000000GiB".into());
    broker.kill_and_restart(2);
    let mut client = broker.client();
    assert_eq!(committed(&mut client, "g"), [1, -1, -1]);
    assert_eq!(commit(&mut client, 9, &commit_request("g", "t", &[(0, 2)])), [15]);
    settle(&mut client, "g");
    assert_eq!(committed(&mut client, "g"), [1, -1, -1]);
}

#[test]
fn groups_load_from_a_compacted_log() {
    let (mut broker, mut client) = start(&[
        "offsets.topic.num.partitions=1",
        "offsets.topic.segment.bytes=1048576",
        "log.cleaner.backoff.ms=10",
    ]);
    commit(&mut client, 9, &commit_request("g", "t", &[(0, 0), (1, 1)]));
    let joined = settle(&mut client, "live");
    for offset in 1..=4 {
        let mut request = commit_request("g", "t", &[(0, offset); 200]);
        request.topics[0]
            .partitions
            .iter_mut()
            .for_each(|it| it.committed_metadata = Some(text(&"x".repeat(4096))));
        assert_eq!(commit(&mut client, 9, &request), [0; 200]);
    }
    eventually("the log is compacted", || {
        (client.read("__consumer_offsets", 0, 0)[0].offset == 1).then_some(())
    });
    broker.kill_and_restart(2);
    let mut client = broker.client();
    assert_eq!(committed(&mut client, "g"), [4, 1, -1]);
    assert_eq!(client.call(3, &sync_request("live", &joined, &[])).assignment, "all");
}

fn create_again(client: &mut Client) {
    let request = DeleteTopicsRequest::default().with_topic_names(vec![text("t").into()]);
    assert_eq!(client.call(5, &request).responses[0].error_code, 0);
    client.create("t", 3, &[]);
}

#[test]
fn a_topic_that_is_created_again_has_no_offsets() {
    let (mut broker, mut client) = start(&[]);
    for group in ["a", "b"] {
        assert_eq!(commit(&mut client, 9, &commit_request(group, "t", &[(0, 1), (1, 1)])), [0, 0]);
    }
    create_again(&mut client);
    commit(&mut client, 9, &commit_request("a", "t", &[(1, 2)]));
    let both = |client: &mut Client| ["a", "b"].map(|group| committed(client, group));
    assert_eq!(both(&mut client), [[-1, 2, -1], [-1; 3]]);
    broker.kill_and_restart(2);
    assert_eq!(both(&mut broker.client()), [[-1, 2, -1], [-1; 3]]);
}

#[test]
fn a_damaged_partition_answers_no_offsets_and_once_restored_drops_those_of_topics_deleted_meanwhile() {
    let (mut broker, mut client) = start(&["offsets.topic.num.partitions=1"]);
    client.create("u", 1, &[]);
    for topic in ["t", "u"] {
        assert_eq!(commit(&mut client, 9, &commit_request("g", topic, &[(0, 1)])), [0]);
    }
    assert!(broker.end("TERM").success());
    let segment = broker.path("__consumer_offsets-0/00000000000000000000.log");
    let saved = std::fs::read(&segment).unwrap();
    std::fs::remove_file(&segment).unwrap();
    broker.restart();
    broker.wait_for_log("the groups of __consumer_offsets-0 are unavailable");
    let mut client = broker.client();
    assert_eq!(client.call(7, &fetch_request("g")).error_code, 15);
    create_again(&mut client);

    assert!(broker.end("TERM").success());
    std::fs::write(&segment, saved).unwrap();
    broker.restart();
    let mut client = broker.client();
    assert_eq!(committed(&mut client, "g"), [-1; 3]);
    assert_eq!(client.call(7, &fetch_request("g").with_topics(None)).topics[0].name.0, *"u");
}
