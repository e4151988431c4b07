//! Where new replicas go.

use super::*;

/// The difference between the brokers with the most and the fewest partitions that `has` counts.
fn spread(cluster: &Cluster, states: &[PartitionState], has: fn(&PartitionState, NodeId) -> bool) -> usize {
    let counts =
        cluster.image.brokers.keys().map(|&node| states.iter().filter(|state| has(state, node)).count());
    let counts: BTreeSet<_> = counts.collect();
    counts.last().unwrap() - counts.first().unwrap()
}

fn leads(state: &PartitionState, node: NodeId) -> bool {
    state.leader == Some(node) && state.replicas[0] == node
}

fn holds(state: &PartitionState, node: NodeId) -> bool {
    state.replicas.contains(&node)
}

#[test]
fn each_topic_and_the_whole_are_spread_evenly() {
    for seed in 0..60 {
        let mut random = fastrand::Rng::with_seed(seed);
        let brokers = random.i16(1..8);
        let (mut cluster, mut all) = (Cluster::new(brokers.into()), Vec::new());
        for name in (0..8).map(|number| number.to_string()) {
            let (count, factor) = (random.i32(1..14), random.i16(1..=brokers.min(4)));
            cluster.place(&name, count, Some(factor)).unwrap();
            let growth = Growth { name: name.clone(), count: count + 2, assignments: None };
            cluster
                .decide(GrowTopics { wanted: vec![growth], validate_only: random.bool() })
                .remove(0)
                .unwrap();
            let states = cluster.partitions(&name);
            assert!(states.iter().all(|state| state.isr.len() == factor as usize));
            assert!(
                spread(&cluster, states, leads) <= 1 && spread(&cluster, states, holds) <= 2,
                "seed {seed}"
            );
            all.extend_from_slice(states);
        }
        assert!(spread(&cluster, &all, leads) <= 1 && spread(&cluster, &all, holds) <= 3, "seed {seed}");
    }
}

#[test]
fn replicas_go_to_different_racks_and_a_leader_has_varied_followers() {
    let mut cluster = Cluster::default();
    for node in 0..6 {
        let registration = Registration { rack: Some((node / 2).to_string()), ..cluster.registration(node) };
        cluster.decide(Register { registration, clean_from: None, lost: [].into() });
    }
    for factor in [2, 3] {
        let name = factor.to_string();
        cluster.place(&name, 48, Some(factor)).unwrap();
        let states = cluster.partitions(&name);
        assert!(states.iter().all(|state| repeated(state.replicas.iter().map(|node| node.0 / 2)).is_empty()));
        assert!(spread(&cluster, states, leads) == 0 && spread(&cluster, states, holds) <= 2);
        let pairs =
            states.iter().flat_map(|state| state.replicas[1..].iter().map(|node| (state.replicas[0], node)));
        assert_eq!(pairs.collect::<BTreeSet<_>>().len(), 6 * 4);
    }
}

#[test]
fn a_stopped_broker_gets_only_what_it_must_and_a_cordoned_one_nothing() {
    let mut cluster = Cluster::new(4);
    cluster.fence(&[0]);
    cluster.cordon(1);
    cluster.place("two", 4, Some(2)).unwrap();
    assert!(cluster.partitions("two").iter().all(|state| state.isr.len() == 2 && !holds(state, NodeId(1))));
    cluster.place("t", 1, Some(3)).unwrap();
    assert_eq!((numbers(&cluster.state().replicas), &*cluster.sets()), (vec![2, 3, 0], "2 [2, 3] [] []"));

    let refusal = cluster.place("four", 1, Some(4)).unwrap_err();
    assert!(refusal.message.ends_with("only 3 broker(s) are registered and not cordoned."));
    for chosen in [&[0][..], &[2, 1], &[2, 9], &[2, 2], &[]] {
        let topic =
            NewTopic { name: "u".into(), assignments: vec![(0, nodes(chosen))], ..NewTopic::default() };
        assert_eq!(error(cluster.create(topic)), Some(ResponseError::InvalidReplicaAssignment), "{chosen:?}");
    }
    cluster.fence(&[2, 3]);
    assert_eq!(error(cluster.place("one", 1, Some(1))), Some(ResponseError::InvalidReplicationFactor));
}
