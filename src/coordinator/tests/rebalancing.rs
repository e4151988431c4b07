use super::*;

#[test]
fn each_arrival_prolongs_the_initial_delay_up_to_the_rebalance_timeout() {
    let mut bench = Bench::new();
    let brief = || Join { rebalance_timeout: Duration::from_secs(8), ..dynamic("") };
    let mut first = bench.join(brief());
    for seconds in [2, 3, 2] {
        bench.pass(seconds);
        drop(bench.join(brief()));
        assert!(waits(&mut first));
    }
    bench.pass(1);
    assert_eq!(answered(first).members.len(), 4);
}

#[test]
fn the_protocol_is_the_favourite_among_those_that_all_support() {
    let offers: [&[&str]; 3] =
        [&["own", "range", "sticky"], &["sticky", "range"], &["other", "sticky", "range"]];
    let (mut bench, members) = Bench::stable(offers.map(|protocols| joining("", protocols)));
    assert_eq!(members[0].protocol.as_deref(), Some("sticky"));
    assert_eq!(answered(bench.join(joining("", &["own"]))).error, Some(InconsistentGroupProtocol));
    assert_eq!(bench.state(), ("Stable", 3));
}

#[test]
fn a_follower_starts_a_rebalance_only_with_new_metadata_as_a_cooperative_one_has() {
    let (mut bench, [leader, follower]) = Bench::stable([dynamic(""), dynamic("")]);
    assert_eq!(answered(bench.join(dynamic(&follower.member_id))), follower);
    assert_eq!(bench.heartbeat(&leader), Ok(()));

    let mut revoked = dynamic(&follower.member_id);
    revoked.protocols[0].metadata = "fewer partitions".into();
    let mut waiting = bench.join(revoked);
    assert!(waits(&mut waiting));
    assert_eq!(bench.heartbeat(&leader), Err(RebalanceInProgress));
    let described = &bench.groups.describe(GROUP).unwrap().members[0];
    assert_eq!((described.metadata.len(), &described.assignment[..]), (0, leader.member_id.as_bytes()));
    let leader = answered(bench.join(dynamic(&leader.member_id)));
    assert_eq!((leader.generation, &leader.members[1].1[..]), (2, &b"fewer partitions"[..]));
}

#[test]
fn a_silent_member_is_removed_when_its_session_ends() {
    let (mut bench, [leader, follower]) = Bench::stable([dynamic(""), dynamic("")]);
    bench.pass_beating(SESSION_S - 1, &follower);
    assert_eq!(bench.state(), ("Stable", 2));
    bench.pass(1);
    assert_eq!(
        (bench.heartbeat(&leader), bench.heartbeat(&follower)),
        (Err(UnknownMemberId), Err(RebalanceInProgress))
    );
    assert_eq!(answered(bench.join(dynamic(&follower.member_id))).leader, follower.member_id);
}

#[test]
fn a_member_that_beats_and_never_rejoins_is_left_out_at_the_rebalance_timeout() {
    let (mut bench, [leader, slow]) = Bench::stable([dynamic(""), dynamic("")]);
    let mut waiting = bench.join(dynamic(&leader.member_id));
    bench.pass_beating(REBALANCE_S - 1, &slow);
    assert!(waits(&mut waiting));
    bench.pass(1);
    assert_eq!(answered(waiting).members.len(), 1);
}

#[test]
fn a_leader_that_never_assigns_is_removed_and_the_others_are_told() {
    let mut bench = Bench::new();
    let replies = [bench.join(dynamic("")), bench.join(dynamic(""))];
    bench.pass(6);
    let [leader, follower] = replies.map(answered);
    let mut waiting = bench.sync(&follower);
    bench.pass_beating(REBALANCE_S - 1, &leader);
    assert!(waits(&mut waiting));
    bench.pass(1);
    assert_eq!((answered(waiting), bench.state()), (Err(RebalanceInProgress), ("PreparingRebalance", 1)));
}

#[test]
fn an_id_that_was_handed_out_holds_a_rebalance_for_one_session() {
    let (mut bench, [leader]) = Bench::stable([dynamic("")]);
    let invited = answered(bench.join(Join { takes_id_first: true, ..dynamic("") }));
    assert_eq!((invited.error, bench.state()), (Some(MemberIdRequired), ("Stable", 1)));
    let mut waiting = bench.join(dynamic(&leader.member_id));
    bench.pass(SESSION_S - 1);
    assert!(waits(&mut waiting));
    bench.pass(1);
    assert_eq!(answered(waiting).generation, 2);
    assert_eq!(answered(bench.join(dynamic(&invited.member_id))).error, Some(UnknownMemberId));
}

#[test]
fn a_repeated_join_answers_the_one_that_it_replaces() {
    let (mut bench, [leader, _]) = Bench::stable([dynamic(""), dynamic("")]);
    let first = bench.join(dynamic(&leader.member_id));
    assert!(waits(&mut bench.join(dynamic(&leader.member_id))));
    assert_eq!(answered(first).error, Some(RebalanceInProgress));
}

#[test]
fn a_restarted_static_member_keeps_its_assignment_and_fences_its_old_self() {
    let (mut bench, [_, old]) = Bench::stable([fixed("a"), fixed("b")]);
    let new = answered(bench.join(fixed("b")));
    bench.restart(true);
    assert_eq!((new.generation, bench.state()), (1, ("Stable", 2)));
    assert_eq!(answered(bench.sync(&new)).unwrap().assignment, old.member_id);
    let zombie = Caller { member_id: old.member_id, instance_id: Some("b".into()) };
    assert_eq!(bench.leave(zombie), Err(FencedInstanceId));
    assert_eq!((bench.leave(fixed("b").caller), bench.state()), (Ok(()), ("PreparingRebalance", 1)));
}

#[test]
fn a_restarted_static_leader_does_not_assign_again() {
    let (mut bench, [first]) = Bench::stable([fixed("a")]);
    let older = answered(bench.join(fixed("a")));
    assert_eq!((older.leader, older.members.len()), (first.member_id, 0));
    let newer = answered(bench.join(Join { can_skip_assignment: true, ..fixed("a") }));
    assert_eq!((newer.leader, newer.skip_assignment, newer.members.len()), (newer.member_id, true, 1));
}

#[test]
fn an_absent_static_member_stays_in_the_next_generation_but_does_not_lead_it() {
    let patient = Join { session_timeout: Duration::from_secs(600), ..fixed("a") };
    let (mut bench, _) = Bench::stable([patient]);
    let waiting = bench.join(dynamic(""));
    bench.pass(REBALANCE_S);
    let joined = answered(waiting);
    assert_eq!((joined.leader, joined.members.len()), (joined.member_id, 2));
}

#[test]
fn restored_members_get_one_session_and_generations_go_on() {
    let (mut bench, [member]) = Bench::stable([dynamic("")]);
    bench.pass(SESSION_S - 1);
    bench.restart(false);
    bench.pass(SESSION_S - 1);
    assert_eq!(bench.state(), ("Stable", 1));
    bench.pass(1);
    bench.restart(true);
    assert_eq!((bench.state(), bench.heartbeat(&member)), (("Empty", 0), Err(UnknownMemberId)));
    let waiting = bench.join(dynamic(""));
    bench.pass(3);
    assert_eq!(answered(waiting).generation, 3);
}

#[test]
fn a_full_group_refuses_newcomers_and_shrinks_to_a_lowered_limit() {
    let (mut bench, [first, second]) = Bench::stable([dynamic(""), dynamic("")]);
    bench.config.members_max = 2;
    assert_eq!(answered(bench.join(dynamic(""))).error, Some(GroupMaxSizeReached));
    bench.config.members_max = 1;
    bench.restart(false);
    let waiting = bench.join(dynamic(&second.member_id));
    assert_eq!(answered(bench.join(dynamic(&first.member_id))).error, Some(GroupMaxSizeReached));
    assert_eq!(answered(waiting).members.len(), 1);
}

#[test]
fn metadata_and_assignments_must_fit_the_groups_record() {
    let (mut bench, [leader]) = Bench::stable([dynamic("")]);
    let huge = Bytes::from(vec![0; group::MEMBERS_MAX_BYTES]);
    let join =
        Join { protocols: vec![Protocol { name: "range".into(), metadata: huge.clone() }], ..dynamic("") };
    assert_eq!((answered(bench.join(join)).error, bench.state()), (Some(GroupMaxSizeReached), ("Stable", 1)));
    let generation = answered(bench.join(dynamic(&leader.member_id))).generation;
    let (caller, assignments) = (caller(&leader.member_id), vec![(leader.member_id, huge)]);
    let sync = Sync { caller, generation, assignments, ..Sync::default() };
    assert_eq!(answered(bench.step(|groups, step| groups.sync(GROUP, sync, step))), Err(UnknownServerError));
    assert_eq!(bench.state(), ("PreparingRebalance", 1));
}

#[test]
fn whatever_members_do_every_wait_is_answered_and_nothing_is_left() {
    for seed in 0..200 {
        let (mut bench, mut random) = (Bench::new(), fastrand::Rng::with_seed(seed));
        bench.config.members_max = 4;
        let (mut joins, mut syncs, mut known) = (Vec::new(), Vec::new(), vec![Joined::default()]);
        for _ in 0..100 {
            let member = &known[known.len().saturating_sub(random.usize(1..5))];
            let protocols = [&["x"][..], &["x", "y"], &["y", "x"], &["y"]][random.usize(..4)];
            let (takes_id_first, instance) = (random.bool(), ["a", "b"][random.usize(..2)]);
            match random.u8(..40) {
                0..5 => joins.push(bench.join(Join { takes_id_first, ..joining("", protocols) })),
                5..9 => {
                    joins.push(bench.join(Join { caller: fixed(instance).caller, ..joining("", protocols) }))
                }
                9..19 => joins.push(bench.join(joining(&member.member_id, protocols))),
                19..29 => syncs.push(bench.sync(member)),
                29..31 => _ = bench.leave(caller(&member.member_id)),
                31..39 => bench.pass(random.u64(..8)),
                _ => {
                    (joins, syncs) = (Vec::new(), Vec::new());
                    bench.restart(random.bool());
                }
            }
            joins.retain_mut(|reply| reply.try_recv().unwrap().map(|joined| known.push(joined)).is_none());
        }
        bench.pass(3600);
        assert!(!joins.iter_mut().any(waits) && !syncs.iter_mut().any(waits), "seed {seed}");
        assert_eq!((bench.groups.usage(), bench.groups.deadline()), (Usage::default(), None), "seed {seed}");
    }
}
