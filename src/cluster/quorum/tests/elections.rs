use std::process::Command;

use super::harness::{Host, cluster, eventually, except, free_address, leader, list, write};
use crate::cluster::log::MetadataLog;
use crate::platform::Platform;
use crate::platform::uring::Uring;
use crate::types::Position;

#[test]
fn a_killed_leader_is_replaced_and_its_return_causes_no_election() {
    let (mut hosts, mut old) = cluster(3);
    for _ in 0..3 {
        let version = hosts[old].write().unwrap();
        hosts[old].kill();
        let new = leader(except(&hosts, old));
        assert_eq!(hosts[new].with(async |quorum| quorum.image().version), version);
        let (version, term) = (hosts[new].write().unwrap(), hosts[new].term());
        hosts[old].start();
        hosts[old].reaches(version);
        assert_eq!((leader(&hosts), hosts[old].term()), (new, term));
        old = new;
    }
}

#[test]
fn a_frozen_leader_is_replaced_and_commits_nothing_when_it_wakes() {
    let (hosts, old) = cluster(3);
    let frozen = hosts[old].freeze();
    let stale = hosts[old].begin(write);
    let new = leader(except(&hosts, old));
    let (version, term) = (hosts[new].write().unwrap(), hosts[new].term());
    drop(frozen);
    assert_eq!(stale.recv().unwrap(), None);
    hosts[old].reaches(version);
    assert_eq!((leader(&hosts), hosts[old].term()), (new, term));
}

#[test]
fn a_leader_without_a_majority_stops_naming_itself_and_needs_no_election_to_go_on() {
    let (mut hosts, first) = cluster(2);
    let term = hosts[first].term();
    hosts[1 - first].kill();
    assert_eq!(hosts[first].write(), None);
    assert_eq!(hosts[first].roster().leader, None);
    hosts[1 - first].start();
    assert_eq!((leader(&hosts), hosts[first].term()), (first, term));
}

#[test]
fn disks_that_stall_for_longer_than_the_timeout_cause_no_election() {
    let (hosts, first) = cluster(3);
    let term = hosts[first].term();
    // Opening a pipe holds up the thread that writes the log, until the other end is opened.
    for host in &hosts {
        let pipe = host.path("pipe");
        assert!(Command::new("mkfifo").arg(&pipe).status().unwrap().success());
        host.begin(async move |_| Uring::read(&pipe, Position(0), 1).await.is_ok());
    }
    let writing = hosts[first].begin(write);
    hosts[first].with(async |quorum| Uring::sleep(quorum.0.config.cluster.session_timeout * 2).await);
    let was_stalled = writing.try_recv().is_err();
    hosts.iter().for_each(|host| drop(std::fs::File::create(host.path("pipe")).unwrap()));
    assert!(was_stalled && writing.recv().unwrap().is_some());
    assert_eq!((leader(&hosts), hosts[first].term()), (first, term));
}

#[test]
fn voters_that_all_restart_at_new_addresses_find_each_other() {
    let (mut hosts, first) = cluster(3);
    let version = hosts[first].write().unwrap();
    for host in &mut hosts {
        host.kill();
        host.address = free_address();
    }
    list(&mut hosts);
    hosts.iter_mut().for_each(Host::start);
    for host in &hosts {
        host.reaches(version);
        let recorded = || host.roster().members.into_iter().filter_map(|seat| seat.address);
        eventually("the moves are recorded", || {
            recorded().eq(hosts.iter().map(|it| it.address.clone())).then_some(())
        });
    }
}

#[test]
fn a_member_restored_from_a_backup_catches_up_even_if_it_led() {
    let (mut hosts, first) = cluster(3);
    let follower = (first + 1) % 3;
    let backup = hosts[follower].backup();
    hosts[follower].start();
    let version = (0..5).map(|_| hosts[first].write().unwrap()).max().unwrap();
    hosts[follower].reaches(version);
    hosts[follower].swap_disk(backup);
    hosts[follower].start();
    hosts[follower].reaches(version);

    let log = std::fs::read(hosts[first].path("metadata/log")).unwrap();
    let version = hosts[first].write().unwrap();
    hosts.iter().for_each(|host| host.reaches(version));
    hosts.iter_mut().for_each(Host::kill);
    std::fs::write(hosts[first].path("metadata/log"), log).unwrap();
    hosts.iter_mut().for_each(Host::start);
    assert_ne!(leader(&hosts), first);
    hosts[first].reaches(version);
}
