//! Reassignment, the widening of internal topics, and the removal of brokers.

use super::*;

/// The replicas, and those being added and removed.
fn lists(cluster: &Cluster) -> String {
    let PartitionState { replicas, adding, removing, .. } = cluster.state();
    format!("{:?} +{:?} -{:?}", numbers(replicas), numbers(adding), numbers(removing))
}

#[test]
fn a_move_grows_catches_up_and_shrinks_but_never_below_the_minimum() {
    let mut cluster = Cluster::with(4, &[0, 1, 2]);
    cluster.reassign(Some(&[3, 1, 2])).unwrap();
    cluster.propose(&[0, 3]);
    assert_eq!((&*lists(&cluster), cluster.epochs()), ("[3, 1, 2, 0] +[3] -[0]", (0, 2)));
    cluster.propose(&[0, 1, 3]);
    assert_eq!((&*lists(&cluster), &*cluster.sets()), ("[3, 1, 2] +[] -[]", "3 [3, 1] [] []"));
    assert_eq!(cluster.epochs(), (1, 3));
}

#[test]
fn growing_raises_the_minimum_only_once_the_copies_are_there() {
    let mut cluster = Cluster::with(3, &[0]);
    let wanted = vec![("t".into(), vec![Move { index: 0, target: Some(nodes(&[0, 1])) }])];
    let fixed = cluster.decide(Reassign { wanted, allow_factor_change: false }).remove(0).remove(0);
    assert_eq!(error(fixed), Some(ResponseError::InvalidReplicationFactor));
    cluster.reassign(Some(&[0, 1, 2])).unwrap();
    cluster.propose(&[0, 1]);
    assert_eq!(cluster.state().min_isr, 1);
    cluster.propose(&[0, 1, 2]);
    assert_eq!((cluster.state().min_isr, cluster.epochs().0), (2, 0));
    cluster.reassign(Some(&[2])).unwrap();
    assert_eq!(
        (&*lists(&cluster), &*cluster.sets(), cluster.state().min_isr),
        ("[2] +[] -[]", "2 [2] [] []", 1)
    );
}

#[test]
fn a_move_can_be_redirected_or_cancelled_unless_that_drops_the_last_complete_replica() {
    let mut cluster = Cluster::with(4, &[0]);
    assert_eq!(error(cluster.reassign(None)), Some(ResponseError::NoReassignmentInProgress));
    cluster.reassign(Some(&[1, 2])).unwrap();
    cluster.reassign(Some(&[1, 3])).unwrap();
    assert_eq!(lists(&cluster), "[1, 3, 0] +[1, 3] -[0]");
    cluster.propose(&[0, 1]);
    cluster.fence(&[0]);
    assert_eq!(error(cluster.reassign(None)), Some(ResponseError::InvalidReplicaAssignment));
    cluster.unfence(&[0]);
    cluster.propose(&[0, 1]);
    cluster.reassign(None).unwrap();
    assert_eq!((&*lists(&cluster), &*cluster.sets()), ("[0] +[] -[]", "0 [0] [] []"));
}

#[test]
fn internal_topics_widen_with_the_cluster_and_never_narrow() {
    const NAME: &str = "__consumer_offsets";
    let mut cluster = Cluster::new(1);
    cluster.place(NAME, 6, None).unwrap();
    (1..5).for_each(|node| cluster.start(node, Start::Wiped));
    cluster.cordon(1);
    cluster.decide(Balance { leaders: false });
    let held_by =
        |node| cluster.partitions(NAME).iter().filter(|state| state.adding.contains(&NodeId(node))).count();
    assert_eq!([0, 1, 2, 3, 4].map(held_by), [0, 0, 4, 4, 4]);
    assert!(
        cluster.partitions(NAME).iter().all(|state| state.min_isr == 1 && state.replicas[0] == NodeId(0))
    );
    cluster.fence(&[2, 3]);
    cluster.decide(Balance { leaders: false });
    assert_eq!(cluster.records, []);
    cluster.place("__transaction_state", 1, None).unwrap();
    assert_eq!(numbers(&cluster.partitions("__transaction_state")[0].replicas), [4, 0]);
}

#[test]
fn only_a_stopped_and_empty_broker_is_forgotten_and_its_cordon_with_it() {
    let mut cluster = Cluster::with(2, &[0, 1]);
    let unregister =
        |cluster: &mut Cluster| cluster.decide(Unregister { node: NodeId(1) }).map_err(|no| no.message);
    cluster.cordon(1);
    assert!(unregister(&mut cluster).unwrap_err().contains("running"));
    cluster.fence(&[1]);
    assert!(unregister(&mut cluster).unwrap_err().contains("t-0"));
    cluster.reassign(Some(&[0])).unwrap();
    assert!(cluster.reassign(Some(&[0, 1])).unwrap_err().message.contains("cordoned"));
    unregister(&mut cluster).unwrap();
    assert!(unregister(&mut cluster).unwrap_err().contains("not currently registered"));
    cluster.start(1, Start::Wiped);
    cluster.reassign(Some(&[0, 1])).unwrap();
}
