//! Who may join a cluster, and as what.

use super::{Addresses, start};
use crate::harness::Broker;
use crate::wire::*;

fn without(mut settings: Vec<String>, key: &str, others: &[String]) -> Vec<String> {
    settings.retain(|pair| !pair.starts_with(key));
    [&settings, others].concat()
}

#[test]
fn a_second_node_with_an_id_and_a_node_of_another_cluster_are_refused_by_name() {
    let (net, brokers) = start(2, 1);
    let elsewhere = [format!("listeners=PLAINTEXT://{}", net.clients[2])];
    let mut twin = Broker::launch(without(net.settings(1, 0..1), "listeners", &elsewhere));
    assert!(!twin.until_ended().success());
    twin.wait_for_log("node.id");

    let mut stranger = Broker::with(&["node.id=3"]);
    let ids =
        [&stranger, &brokers[0]].map(|it| it.client().call(12, &metadata_request(&[])).cluster_id.unwrap());
    stranger.end("TERM");
    stranger.overrides = net.settings(3, 0..1);
    stranger.relaunch();
    assert!(!stranger.until_ended().success());
    ids.iter().for_each(|id| stranger.wait_for_log(id));
    assert_eq!(brokers[1].client().call(12, &metadata_request(&[])).brokers.len(), 2);
}

#[test]
fn bootstrap_servers_lead_brokers_to_a_node_that_is_only_a_controller() {
    let net = Addresses::new();
    let bootstrap = [format!("controller.quorum.bootstrap.servers={}", net.peers[0])];
    let settings = |node| without(net.settings(node, 0..1), "controller.quorum.voters", &bootstrap);
    let role = ["process.roles=controller".into(), format!("listeners=CONTROLLER://{}", net.peers[0])];
    // It must keep up with the voter's shorter session.
    let slow = [
        "broker.heartbeat.interval.ms=2000".into(),
        "broker.session.timeout.ms=9000".into(),
        "min.insync.replicas=2".into(),
    ];
    let mut nodes =
        [[&settings(2)[..], &slow].concat(), settings(1), without(settings(0), "listeners", &role)]
            .map(Broker::launch);
    nodes.iter_mut().for_each(Broker::until_ready);
    net.create(new_topic("t", 2, &[]).with_replication_factor(2));
    assert!(net.until_settled("t", 2).iter().all(|it| it.replica_nodes.iter().all(|node| node.0 > 0)));
    assert_eq!(net.produce("t", 1, batch(&[b"x"])), 0);
    assert_eq!(net.quorum(), Some((0, vec![0])));
    assert!(nodes[1].end("TERM").success());
    net.until("one replica is left", "t", |it| it.isr_nodes.len() == 1);
    assert_eq!(nodes[0].client().produce("t", 1, batch(&[b"y"])), (19, -1));
    nodes[1].restart();
    assert!(nodes.iter_mut().all(|node| node.end("TERM").success()));
}
