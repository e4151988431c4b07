use super::harness::{Host, cluster, eventually, leader, list, voters};

#[test]
fn nothing_is_founded_until_every_voter_has_answered() {
    let mut hosts = voters(3);
    hosts[2].start();
    hosts[0].start();
    eventually("the founder asks again", || {
        (hosts[2].with(async |it| it.0.state.promises.get()) > 2).then_some(())
    });
    assert_eq!((hosts[0].cluster_id(), hosts[2].cluster_id()), (None, None));
    hosts[1].start();
    let version = hosts[leader(&hosts)].write().unwrap();
    for host in &hosts {
        host.reaches(version);
        host.sees(&[0, 1, 2], &[]);
        assert_eq!(host.cluster_id().unwrap(), hosts[0].cluster_id().unwrap());
    }
}

#[test]
fn a_founder_that_is_wiped_half_way_leads_to_one_cluster() {
    for copies in 0..2 {
        let mut hosts = voters(3);
        hosts.iter_mut().for_each(Host::start);
        eventually("the charter is stored", || hosts[copies].cluster_id());
        hosts[0].wipe();
        hosts[0].start();
        hosts[leader(&hosts)].sees(&[0, 1, 2], &[]);
        assert!(hosts.iter().all(|host| host.cluster_id() == hosts[0].cluster_id()));
    }
}

#[test]
fn a_crash_between_the_charter_and_the_identity_keeps_the_cluster() {
    let mut hosts = voters(2);
    hosts[0].start();
    hosts[0].roster();
    let before = std::fs::read(hosts[0].path("identity")).unwrap();
    hosts[1].start();
    leader(&hosts);
    hosts[0].kill();
    std::fs::write(hosts[0].path("identity"), before).unwrap();
    hosts[0].start();
    leader(&hosts);
    assert_eq!(hosts[0].cluster_id(), hosts[1].cluster_id());
}

#[test]
fn a_node_whose_bootstrap_server_is_itself_founds() {
    let mut host = Host::new(4);
    host.bootstrap_servers = vec![host.address.clone()];
    host.start();
    assert_eq!(leader([&host]), 4);
}

#[test]
fn a_lone_node_grows_into_three_and_keeps_its_log() {
    let mut hosts = vec![Host::new(0), Host::new(1), Host::alone(2)];
    let (version, cluster_id) = (hosts[2].write().unwrap(), hosts[2].cluster_id());
    hosts[2].kill();
    hosts[2].address = super::harness::free_address();
    list(&mut hosts);
    hosts.iter_mut().for_each(Host::start);
    for host in &hosts {
        host.sees(&[0, 1, 2], &[]);
        host.reaches(version);
        assert_eq!(host.cluster_id(), cluster_id);
        assert_eq!(host.roster().members[2].address.as_ref(), Some(&hosts[2].address));
    }
}

#[test]
fn the_later_of_two_lone_nodes_that_are_listed_together_is_told_so() {
    let mut hosts = vec![Host::alone(0), Host::alone(1)];
    hosts.iter_mut().for_each(Host::kill);
    list(&mut hosts);
    hosts[1].start();
    leader([&hosts[1]]);
    hosts[0].start();
    let refusal = hosts[0].refusal();
    assert!(refusal.contains("node 1 at") && refusal.contains("cannot be merged"), "{refusal}");
}

#[test]
fn a_node_of_another_cluster_is_refused_and_the_rest_go_on() {
    let (mut hosts, _) = cluster(3);
    let mut foreign = Host::alone(2);
    let (ours, theirs) = (hosts[0].cluster_id().unwrap(), foreign.cluster_id().unwrap());
    hosts[2].swap_disk(foreign.wipe());
    hosts[2].start();
    let refusal = hosts[2].refusal();
    assert!(refusal.starts_with(&format!("node 2 belongs to cluster {theirs}, and node 0 at")), "{refusal}");
    assert!(refusal.contains(&ours), "{refusal}");
    eventually("the rest commit", || hosts[leader(&hosts[..2])].write());
}
