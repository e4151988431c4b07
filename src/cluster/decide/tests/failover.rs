//! Brokers that fail, restart and report.

use super::*;
use crate::cluster::announce::partition_lines;

fn end(epoch: i32, offset: i64) -> Option<LogEnd> {
    Some((Some(LeaderEpoch(epoch)), Offset(offset)))
}

/// All three have crashed at once, and are back.
fn after_power_cut() -> Cluster {
    let mut cluster = Cluster::with(3, &[0, 1, 2]);
    cluster.fence(&[0, 1, 2]);
    (0..3).for_each(|node| cluster.start(node, Start::Crashed));
    assert_eq!(cluster.sets(), "- [] [] [0, 1, 2]");
    cluster
}

#[test]
fn a_lone_brokers_restart_is_one_entry_and_one_epoch() {
    let mut cluster = Cluster::with(1, &[0]);
    for (count, how) in (1..).zip([Start::Clean, Start::Crashed]) {
        let version = cluster.image.version;
        cluster.decide(Leave { node: NodeId(0), epoch: cluster.epoch(0) });
        cluster.start(0, how);
        assert_eq!((&*cluster.sets(), cluster.epochs()), ("0 [0] [] []", (count, count)));
        assert_eq!((cluster.image.version, cluster.risk()), (version + 1, None));
    }
    let registration = cluster.image.brokers[&NodeId(0)].registration.clone();
    cluster.decide(Register { registration, clean_from: None, lost: [].into() });
    assert_eq!(cluster.records, []);
}

#[test]
fn those_that_leave_a_set_below_its_minimum_stay_eligible() {
    let mut cluster = Cluster::with(3, &[0, 1, 2]);
    for (node, sets) in [(0, "1 [1, 2] [] []"), (2, "1 [1] [2] []"), (1, "- [] [1, 2] []")] {
        cluster.fence(&[node]);
        assert_eq!(cluster.sets(), sets);
    }
    assert_eq!(cluster.epochs(), (2, 3));
    cluster.unfence(&[0]);
    cluster.start(1, Start::Crashed);
    assert_eq!(cluster.sets(), "- [] [2] [1]");
    cluster.start(2, Start::Clean);
    assert_eq!(cluster.sets(), "2 [2] [] [1]");
    cluster.propose(&[2, 0]);
    assert_eq!(cluster.sets(), "2 [0, 2] [] []");
}

#[test]
fn a_clean_stop_counts_only_for_the_incarnation_that_is_replaced() {
    let mut cluster = Cluster::with(2, &[0, 1]);
    cluster.fence(&[0, 1]);
    let directory = cluster.image.brokers[&NodeId(0)].registration.directory;
    let registration = Registration { directory, ..cluster.registration(0) };
    cluster.decide(Register { registration, clean_from: Some(Uuid::max()), lost: [].into() });
    assert_eq!(cluster.sets(), "- [] [1] [0]");
}

#[test]
fn a_broker_that_left_or_has_another_epoch_is_neither_fenced_nor_unfenced() {
    let mut cluster = Cluster::with(3, &[0, 1, 2]);
    cluster.decide(Leave { node: NodeId(0), epoch: cluster.epoch(0) });
    cluster.fence(&[0]);
    cluster.unfence(&[0]);
    cluster.decide(Fence { brokers: vec![(NodeId(1), cluster.epoch(2))] });
    assert_eq!((&*cluster.sets(), cluster.image.is_active(NodeId(0))), ("1 [1, 2] [] []", false));
}

#[test]
fn recovery_waits_for_all_last_known_and_takes_the_latest_epoch_before_the_longest_log() {
    let mut cluster = after_power_cut();
    cluster.tell_end(0, None);
    cluster.tell_end(1, end(0, 90));
    cluster.fence(&[1]);
    cluster.unfence(&[1]);
    cluster.tell_end(2, end(1, 50));
    cluster.start(0, Start::Crashed);
    assert_eq!([0, 1, 2].map(|node| cluster.state().awaits_report(NodeId(node))), [true, true, false]);
    cluster.tell_end(0, None);
    cluster.tell_end(1, end(0, 90));
    assert_eq!((&*cluster.sets(), cluster.risk()), ("2 [2] [] [0, 1]", None));

    cluster.tell_damage(0, 0);
    cluster.tell_damage(2, cluster.epochs().0);
    assert_eq!(cluster.sets(), "1 [1] [] []");
}

#[test]
fn recovery_prefers_a_log_that_retention_emptied_to_one_that_ends_before_it() {
    for (third, sets) in [(end(1, 181), "1 [1] [] [0, 2]"), (end(1, 182), "2 [2] [] [0, 1]")] {
        let mut cluster = after_power_cut();
        cluster.tell_end(0, end(1, 98));
        cluster.tell_end(1, Some((None, Offset(182))));
        cluster.tell_end(2, third);
        assert_eq!(cluster.sets(), sets);
    }
}

#[test]
fn a_wiped_last_replica_does_not_lead_those_that_have_data() {
    let mut cluster = Cluster::with(2, &[0, 1]);
    cluster.propose(&[0]);
    cluster.start(0, Start::Wiped);
    cluster.tell_end(0, Some((None, Offset(0))));
    assert_eq!(cluster.sets(), "- [] [] []");
    cluster.tell_end(1, end(0, 5));
    assert_eq!((&*cluster.sets(), cluster.risk()), ("1 [1] [] []", Some(Risk::NoCompleteReplica)));
}

#[test]
fn an_operator_may_end_a_wait_and_gets_the_best_log_known() {
    let mut cluster = after_power_cut();
    cluster.tell_end(0, end(0, 5));
    cluster.tell_end(1, end(0, 6));
    cluster.fence(&[2]);
    assert_eq!(error(cluster.elect(false)), Some(ResponseError::PreferredLeaderNotAvailable));
    cluster.elect(true).unwrap();
    assert_eq!((&*cluster.sets(), cluster.risk()), ("1 [1] [] []", Some(Risk::UncleanElection)));
    assert_eq!(error(cluster.elect(true)), Some(ResponseError::ElectionNotNeeded));
    cluster.fence(&[0, 1]);
    assert_eq!(error(cluster.elect(true)), Some(ResponseError::EligibleLeadersNotAvailable));
}

#[test]
fn the_unclean_setting_waits_only_for_brokers_that_are_there() {
    let mut cluster = after_power_cut();
    cluster.set_for_topic("unclean.leader.election.enable", "true");
    assert_eq!(cluster.state().leader, None);
    cluster.fence(&[0]);
    assert_eq!((&*cluster.sets(), cluster.risk()), ("1 [1] [] []", Some(Risk::UncleanElection)));
    cluster.set_for_topic("unclean.leader.election.enable", "false");
    cluster.fence(&[1]);
    assert_eq!(cluster.state().leader, None);
    cluster.set_for_topic("unclean.leader.election.enable", "true");
    assert_eq!(cluster.sets(), "2 [2] [] []");
}

#[test]
fn a_proposal_is_always_answered_and_admits_only_brokers_as_the_leader_saw_them() {
    let mut cluster = Cluster::with(4, &[0, 1, 2]);
    cluster.propose(&[0]);
    let seen = cluster.with_epochs(&[0, 1, 2, 3]);
    cluster.start(1, Start::Wiped);
    cluster.fence(&[2]);
    let (before, proposal) = (cluster.epochs(), cluster.proposal(seen));
    for _ in 0..2 {
        cluster.decide(proposal.clone()).unwrap();
        assert_eq!((&*cluster.sets(), cluster.epochs()), ("0 [0] [2] []", (before.0, before.1 + 1)));
    }
    let from_follower =
        Report { node: NodeId(1), epoch: cluster.epoch(1), ..cluster.proposal(cluster.with_epochs(&[1])) };
    cluster.decide(from_follower).unwrap();
    assert_eq!(cluster.records, []);
}

#[test]
fn damage_voids_proposals_in_flight_and_never_drops_the_last_replica() {
    let mut cluster = Cluster::with(3, &[0, 1, 2]);
    cluster.propose(&[0, 1]);
    let late = cluster.proposal(cluster.with_epochs(&[0, 1, 2]));
    cluster.tell_damage(2, 0);
    cluster.decide(late).unwrap();
    assert_eq!((&*cluster.sets(), cluster.epochs()), ("0 [0, 1] [] []", (1, 2)));
    for (node, epoch) in [(0, 1), (1, 2)] {
        cluster.tell_damage(node, epoch);
        assert_eq!((&*cluster.sets(), cluster.epochs().0), ("1 [1] [] []", epoch + 1));
        cluster.tell_damage(node, epoch);
        assert_eq!(cluster.records, []);
    }
    let mut lone = Cluster::with(3, &[0]);
    lone.tell_damage(0, 0);
    assert_eq!(lone.records, []);
}

#[test]
fn the_minimum_follows_the_settings_and_a_lower_one_ends_eligibility() {
    let mut cluster = Cluster::with(3, &[0, 1, 2]);
    cluster.set(Resource::Cluster, "min.insync.replicas", "5").unwrap();
    cluster.fence(&[2]);
    assert_eq!((&*cluster.sets(), cluster.state().min_isr), ("0 [0, 1] [2] []", 3));
    cluster.set_for_topic("min.insync.replicas", "2");
    assert_eq!((&*cluster.sets(), cluster.state().min_isr), ("0 [0, 1] [] []", 2));
    let for_one = cluster.set(Resource::Broker(NodeId(0)), "min.insync.replicas", "1");
    assert_eq!(error(for_one), Some(ResponseError::InvalidConfig));
}

#[test]
fn a_failed_brokers_partitions_spread_are_told_briefly_and_return_once_it_is_in_sync() {
    let mut cluster = Cluster::new(3);
    let assignments = (0..10).map(|index| (index, nodes(&[0, 1, 2]))).collect();
    cluster.create(NewTopic { name: "t".into(), assignments, ..NewTopic::default() }).unwrap();
    let before = cluster.image.clone();
    cluster.fence(&[0]);
    let led_by =
        |node| cluster.partitions("t").iter().filter(|state| state.leader == Some(NodeId(node))).count();
    assert_eq!([0, 1, 2].map(led_by), [0, 5, 5]);
    let lines: Vec<_> =
        partition_lines(&before, &cluster.records).into_iter().map(|(_, line)| line).collect();
    let shrank =
        "shrank the in-sync replicas of 10 partitions: t-0 to [1, 2], t-1 to [1, 2], t-2 to [1, 2], ...";
    assert_eq!(lines, ["elected leaders of 10 partitions: t-0 on [1], t-1 on [2], t-2 on [1], ...", shrank]);

    cluster.unfence(&[0]);
    cluster.decide(Balance { leaders: true });
    assert_eq!(cluster.records, []);
    cluster.propose(&[0, 1, 2]);
    cluster.decide(Balance { leaders: false });
    assert_eq!(cluster.records, []);
    cluster.decide(Balance { leaders: true });
    assert_eq!(cluster.sets(), "0 [0, 1, 2] [] []");
}
