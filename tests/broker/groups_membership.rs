//! Joining, syncing, heartbeats and leaving.

use kafka_protocol::messages::leave_group_request::MemberIdentity;

use super::*;

#[test]
fn a_member_joins_syncs_beats_and_leaves_in_every_version() {
    let (_broker, mut client) = start(&[]);
    for version in 0..=9 {
        let group = &format!("g{version}");
        let mut joined = client.call(version, &join_request(group, ""));
        if version >= 4 {
            assert_eq!((joined.error_code, joined.generation_id), (79, -1));
            joined = client.call(version, &join_request(group, &joined.member_id));
        }
        assert_eq!((joined.error_code, joined.generation_id, &joined.leader), (0, 1, &joined.member_id));
        assert_eq!(
            (joined.protocol_name.as_deref(), &joined.members[0].metadata),
            (Some("range"), &SUBSCRIPTION)
        );

        let mut sync = sync_request(group, &joined, &[(&joined.member_id, "all")]);
        if version >= 5 {
            sync = sync.with_protocol_type(Some(text("consumer"))).with_protocol_name(Some(text("range")));
        }
        assert_eq!(client.call(version.min(5), &sync).assignment, "all");
        assert_eq!(client.call(version.min(4), &heartbeat_request(group, &joined)).error_code, 0);

        let leave = LeaveGroupRequest::default().with_group_id(text(group).into());
        let leave = match version {
            ..3 => leave.with_member_id(joined.member_id.clone()),
            _ => leave.with_members(vec![MemberIdentity::default().with_member_id(joined.member_id.clone())]),
        };
        for expected in [0, 25] {
            let left = client.call(version.min(5), &leave);
            assert_eq!(left.members.first().map_or(left.error_code, |member| member.error_code), expected);
        }
        assert_eq!(describe(&mut client, group).group_state, *"Empty");
    }
}

#[test]
fn a_second_member_shares_the_work_until_its_session_ends() {
    let (broker, mut first) = start(&[]);
    let alone = settle(&mut first, "g");
    let mut second = broker.client();
    let waiting = second.send(3, &join_request("g", ""));
    await_state(&mut first, "g", "PreparingRebalance");
    assert_eq!(first.call(4, &heartbeat_request("g", &alone)).error_code, 27);
    let leader = first.call(3, &join_request("g", &alone.member_id));
    let follower: JoinGroupResponse = second.receive(3, waiting);
    assert_eq!((leader.generation_id, leader.members.len(), follower.members.len()), (2, 2, 0));

    let waiting = second.send(3, &sync_request("g", &follower, &[]));
    let shares = [(&*leader.member_id, "left"), (&*follower.member_id, "right")];
    assert_eq!(first.call(3, &sync_request("g", &leader, &shares)).assignment, "left");
    assert_eq!(second.receive::<SyncGroupResponse>(3, waiting).assignment, "right");

    // The leader comes back with a short session, and then falls silent.
    let waiting = first.send(3, &join_request("g", &leader.member_id).with_session_timeout_ms(20));
    await_state(&mut second, "g", "PreparingRebalance");
    let follower = second.call(3, &join_request("g", &follower.member_id));
    assert_eq!(first.receive::<JoinGroupResponse>(3, waiting).generation_id, 3);
    assert_eq!(second.call(3, &sync_request("g", &follower, &[])).error_code, 27);
    let heir = second.call(3, &join_request("g", &follower.member_id));
    assert_eq!((heir.generation_id, &heir.leader, heir.members.len()), (4, &follower.member_id, 1));
}

#[test]
fn a_static_member_that_restarts_before_the_leaders_sync_starts_another_rebalance() {
    let (broker, mut first) = start(&[]);
    let of =
        |instance: &str, member: &str| join_request("g", member).with_group_instance_id(Some(text(instance)));
    let leader = first.call(9, &of("one", ""));
    let mut second = broker.client();
    let waiting = second.send(9, &of("two", ""));
    await_state(&mut first, "g", "PreparingRebalance");
    let leader = first.call(9, &of("one", &leader.member_id));
    let old: JoinGroupResponse = second.receive(9, waiting);

    let waiting = second.send(9, &of("two", ""));
    await_state(&mut first, "g", "PreparingRebalance");
    assert_eq!(first.call(3, &sync_request("g", &leader, &[(&old.member_id, "lost")])).error_code, 27);
    let leader = first.call(9, &of("one", &leader.member_id));
    let new: JoinGroupResponse = second.receive(9, waiting);
    assert_eq!(first.call(3, &sync_request("g", &leader, &[(&new.member_id, "kept")])).error_code, 0);
    assert_eq!(second.call(3, &sync_request("g", &new, &[])).assignment, "kept");
    let zombie = heartbeat_request("g", &old).with_group_instance_id(Some(text("two")));
    assert_eq!(second.call(4, &zombie).error_code, 82);
}

#[test]
fn bad_requests_get_kafkas_errors_and_leave_no_group() {
    let (_broker, mut client) = start(&[]);
    let joins = [
        (join_request("", ""), 24),
        (join_request("g", "").with_session_timeout_ms(9), 26),
        (join_request("g", "").with_session_timeout_ms(-1), 26),
        (join_request("g", "").with_session_timeout_ms(1_800_001), 26),
        (join_request("g", "stranger"), 25),
        (join_request("g", "").with_protocols(vec![]), 23),
        (join_request("g", "").with_protocols(vec![Default::default(); 65]), 23),
        (join_request("g", "").with_protocol_type(text(&"x".repeat(256))), 23),
        (join_request("g", "").with_protocol_type(text("")), 23),
    ];
    for (request, expected) in joins {
        assert_eq!(
            [0, 9].map(|version| client.call(version, &request).error_code),
            [expected; 2],
            "{request:?}"
        );
    }
    assert_eq!(client.call(5, &ListGroupsRequest::default()).groups, []);

    let joined = settle(&mut client, "g");
    let (old, stranger) =
        (joined.clone().with_generation_id(0), joined.clone().with_member_id(text("stranger")));
    for (group, member, expected) in
        [("", &joined, 24), ("none", &joined, 25), ("g", &stranger, 25), ("g", &old, 22)]
    {
        assert_eq!(client.call(4, &heartbeat_request(group, member)).error_code, expected);
        assert_eq!(client.call(4, &sync_request(group, member, &[])).error_code, expected);
    }
    assert_eq!(client.call(5, &sync_request("g", &joined, &[])).error_code, 23);
    assert_eq!(client.call(3, &join_request("g", "").with_protocol_type(text("connect"))).error_code, 23);
}

#[test]
fn a_rebalance_is_logged_with_its_names_escaped() {
    let (broker, mut client) = start(&[]);
    settle(&mut client, "../a\n\x1b[31m");
    broker.wait_for_log(r#"rebalanced group "../a\n\u{1b}[31m": generation 1 has 1 member;"#);
}

#[test]
fn a_stop_tells_waiting_members_to_look_elsewhere() {
    let (mut broker, mut client) = start(&[]);
    settle(&mut client, "g");
    let mut second = broker.client();
    let waiting = second.send(3, &join_request("g", ""));
    await_state(&mut client, "g", "PreparingRebalance");
    assert!(broker.end("TERM").success());
    assert_eq!(second.receive::<JoinGroupResponse>(3, waiting).error_code, 16);
}
