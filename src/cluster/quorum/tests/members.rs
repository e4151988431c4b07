use bytes::Bytes;
use kafka_protocol::ResponseError;

use super::harness::{Host, cluster, eventually, except, leader, write};
use crate::cluster::log::MetadataLog;
use crate::cluster::log::SeatChange::{AddVoter, Forget, RemoveVoter};
use crate::cluster::quorum::messages::Question;
use crate::cluster::quorum::stored::Entry;
use crate::cluster::quorum::{ENTRIES_BETWEEN_SNAPSHOTS, ENTRIES_KEPT_FOR_PEERS};
use crate::types::NodeId;

#[test]
fn a_learner_is_led_to_the_leader_and_can_be_made_a_voter() {
    let (hosts, first) = cluster(2);
    let learner = Host::joining(7, &hosts[1 - first]);
    learner.sees(&[0, 1], &[7]);
    learner.reaches(hosts[first].write().unwrap());
    assert_eq!(leader(hosts.iter().chain([&learner])), first);
    assert!(learner.with(async |quorum| quorum.report().is_err()));
    hosts[first].change_seat(AddVoter(NodeId(7))).unwrap();
    learner.sees(&[0, 1, 7], &[]);
    eventually("the report shows every member level", || {
        let report = hosts[first].with(async |quorum| quorum.report().unwrap());
        let held: Vec<_> = report.members.iter().map(|(seat, held)| (seat.node.0, *held)).collect();
        (held == [0, 1, 7].map(|node| (node, report.committed))).then_some(())
    });
}

#[test]
fn a_late_node_gets_a_snapshot_and_starts_from_it() {
    let first = Host::alone(0);
    let version = first.with(async |quorum| {
        for _ in 0..ENTRIES_KEPT_FOR_PEERS + 2 * ENTRIES_BETWEEN_SNAPSHOTS {
            write(quorum.clone()).await.unwrap();
        }
        quorum.image().version
    });
    eventually("the log is purged", || first.with(async |it| it.0.log.charter().is_none()).then_some(()));
    let mut late = Host::joining(1, &first);
    late.reaches(version);
    drop(first);
    late.restart();
    assert_eq!(late.with(async |quorum| quorum.image().version), version);
}

#[test]
fn a_wiped_voter_gets_its_vote_back_and_its_old_disk_is_refused() {
    let (mut hosts, first) = cluster(3);
    let (version, before) = (hosts[first].write().unwrap(), hosts[first].roster().members[first].directory);
    let old_disk = hosts[first].wipe();
    hosts[first].bootstrap_servers = hosts[first].voters.drain(..).map(|(_, address)| address).collect();
    hosts[first].start();
    hosts[first].reaches(version);
    eventually("it is seated", || (hosts[first].roster().members[first].directory != before).then_some(()));
    hosts[first].sees(&[0, 1, 2], &[]);
    assert_eq!(hosts[first].with(async |quorum| quorum.0.membership().nodes().count()), 3);
    hosts[first].swap_disk(old_disk);
    hosts[first].start();
    let refusal = hosts[first].refusal();
    assert!(refusal.contains(&format!("has replaced this one as node {first}")), "{refusal}");
}

#[test]
fn a_second_node_with_a_running_members_id_is_refused() {
    let (mut hosts, first) = cluster(3);
    for taken in [first, (first + 1) % 3] {
        let expected = format!("node {taken} is running already, at {}", hosts[taken].address);
        let refusal = Host::joining(taken as i32, &hosts[0]).refusal();
        assert!(refusal.starts_with(&expected), "{refusal}");
    }
    let copied = (first + 1) % 3;
    let mut twin = Host::new(copied as i32);
    twin.swap_disk(hosts[copied].backup());
    hosts[copied].start();
    hosts[copied].reaches(hosts[first].write().unwrap());
    twin.start();
    assert!(twin.refusal().contains("is running already"), "{}", twin.refusal());
}

#[test]
fn a_leader_can_be_removed_stays_removed_and_can_be_forgotten() {
    let (mut hosts, old) = cluster(3);
    let (node, rest) = (hosts[old].node, except(&hosts, old).map(|host| host.node.0).collect::<Vec<_>>());
    hosts[old].change_seat(RemoveVoter(node)).unwrap();
    let new = leader(except(&hosts, old));
    assert_eq!(leader(&hosts), new);
    hosts[old].restart();
    hosts[old].reaches(hosts[new].write().unwrap());
    hosts[new].sees(&rest, &[node.0]);
    hosts[new].change_seat(Forget(node)).unwrap();
    hosts[new].sees(&rest, &[]);
    assert!(hosts[old].refusal().starts_with(&format!("node {node} has been removed from cluster")));
}

#[test]
fn a_voter_that_has_just_died_does_not_count_towards_the_next_majority() {
    let (mut hosts, first) = cluster(3);
    let (dead, live) = ((first + 1) % 3, (first + 2) % 3);
    hosts[dead].kill();
    let refusal = hosts[first].change_seat(RemoveVoter(hosts[live].node)).unwrap_err();
    assert_eq!(refusal.error, ResponseError::RequestTimedOut);
    assert!(refusal.message.ends_with(&format!("without node {dead}")), "{}", refusal.message);
    hosts[first].change_seat(RemoveVoter(hosts[dead].node)).unwrap();
}

#[test]
fn calls_that_are_malformed_or_from_strangers_reach_no_log() {
    let host = Host::alone(0);
    let (term, address) = (host.term(), host.address.clone());
    let (garbage, unordered, foreign, misdirected) = host.with(async move |quorum| {
        let node = &quorum.0;
        let member =
            crate::peer::Dialer::new(node.me.clone(), None, address.clone(), crate::peer::Purpose::Quorum);
        let stranger = node.peers.dial_as_stranger(None, address);
        let append = |to, count| {
            let entries = vec![Entry::charter(node.log.charter().unwrap()); count];
            let vote = openraft::Vote::new_committed(99, 1).into();
            node.peers.encode(Some(to), Question::Append { vote, previous: None, entries, committed: None })
        };
        let ask = async |dialer, call| {
            crate::cluster::quorum::peers::exchange::<()>(dialer, call).await.unwrap_err()
        };
        (
            ask(&member, Bytes::from_static(b"{")).await,
            ask(&member, append(node.id, 2)).await,
            ask(&stranger, append(node.id, 1)).await,
            ask(&member, append(node.id ^ 1, 1)).await,
        )
    });
    assert_eq!(garbage, unordered);
    assert_eq!(foreign, "node 0 has not joined the caller's cluster");
    assert_eq!(misdirected, "node 0 has another data directory now");
    assert_eq!(host.term(), term);
}
