//! Properties of plans for seeded layouts. A failure names its seed.

use fastrand::Rng;

use super::*;

fn layout(brokers: i32, topics: &[(&str, &[&[i32]])]) -> Layout {
    let partitions = topics.iter().flat_map(|&(topic, partitions)| {
        (0..).zip(partitions).map(move |(partition, replicas)| Placed {
            name: PartitionName { topic: topic.into(), partition },
            is_internal: topic.starts_with("__"),
            replicas: replicas.iter().copied().map(NodeId).collect(),
        })
    });
    Layout {
        open: (0..brokers).map(NodeId).collect(),
        racks: BTreeMap::new(),
        partitions: partitions.collect(),
    }
}

/// Each topic is on some of the brokers only, as after a cluster has grown.
fn random(rng: &mut Rng, brokers: usize, topics: usize, partitions_max: i32, replicas_max: usize) -> Layout {
    let mut layout = layout(brokers as i32, &[]);
    for topic in 0..topics {
        let factor = rng.usize(1..=replicas_max.min(brokers));
        let mut used: Vec<_> = layout.open.iter().copied().take(rng.usize(factor..=brokers)).collect();
        for partition in 0..rng.i32(1..=partitions_max) {
            rng.shuffle(&mut used);
            let name = PartitionName { topic: format!("t{topic}"), partition };
            layout.partitions.push(Placed { name, is_internal: false, replicas: used[..factor].to_vec() });
        }
    }
    layout
}

fn seeded(seeds: u64) -> impl Iterator<Item = (u64, Rng)> {
    (0..seeds).map(|seed| (seed, Rng::with_seed(seed)))
}

/// Also checks what holds of every move.
fn after(layout: &Layout, moves: &[Move]) -> Layout {
    let mut layout = layout.clone();
    for found in moves {
        let placed = layout.partitions.iter_mut().find(|placed| placed.name == found.name).unwrap();
        assert_eq!(placed.replicas, found.from);
        assert_eq!(found.to.iter().collect::<BTreeSet<_>>().len(), found.from.len(), "{found:?}");
        assert!(found.added().all(|id| layout.open.contains(&id)), "{found:?}");
        placed.replicas.clone_from(&found.to);
    }
    layout
}

/// The most that one broker has, less the least, counting the first `depth` replicas of the chosen partitions.
fn gap(layout: &Layout, depth: usize, chosen: impl Fn(&Placed) -> bool) -> usize {
    let count = |id| {
        let holds = |placed: &&Placed| placed.replicas.iter().take(depth).any(|replica| replica == id);
        layout.partitions.iter().filter(|placed| chosen(placed)).filter(holds).count()
    };
    layout.open.iter().map(count).max().unwrap() - layout.open.iter().map(count).min().unwrap()
}

fn is_even(layout: &Layout) -> bool {
    let topics: BTreeSet<_> = layout.partitions.iter().map(|placed| &placed.name.topic).collect();
    gap(layout, usize::MAX, |_| true) <= 1
        && gap(layout, usize::MAX, |placed| placed.replicas.len() == 1) <= 1
        && topics.iter().all(|topic| gap(layout, usize::MAX, |placed| placed.name.topic == **topic) <= 1)
}

fn copies(moves: &[Move]) -> usize {
    moves.iter().map(|found| found.added().count()).sum()
}

#[test]
fn a_rebalance_evens_out_replicas_and_leaders_and_a_second_moves_nothing() {
    for (seed, mut rng) in seeded(100) {
        let (brokers, topics) = (rng.usize(1..=6), rng.usize(0..=5));
        let before = random(&mut rng, brokers, topics, 10, 3);
        let even = after(&before, &before.rebalance().unwrap());
        assert!(is_even(&even), "seed {seed}: {even:?}");
        assert!(gap(&even, 1, |_| true) <= 1, "seed {seed}: {even:?}");
        assert_eq!(even.rebalance().unwrap(), [], "seed {seed}");
    }
}

/// Tries every way to place the partitions from `index` on.
fn fewest_copies(before: &Layout, trial: &mut Layout, index: usize) -> Option<usize> {
    let Some(placed) = before.partitions.get(index) else { return is_even(trial).then_some(0) };
    let sets =
        (0..1u32 << before.open.len()).filter(|set| set.count_ones() as usize == placed.replicas.len());
    sets.filter_map(|set| {
        let replicas: Vec<_> = before.open.iter().copied().filter(|id| set >> id.0 & 1 == 1).collect();
        let added = replicas.iter().filter(|id| !placed.replicas.contains(id)).count();
        trial.partitions[index].replicas = replicas;
        Some(added + fewest_copies(before, trial, index + 1)?)
    })
    .min()
}

#[test]
fn no_even_layout_takes_fewer_copies() {
    for (seed, mut rng) in seeded(40) {
        let before = random(&mut rng, 3, 3, 2, 2);
        let fewest = fewest_copies(&before, &mut before.clone(), 0);
        assert_eq!(Some(copies(&before.rebalance().unwrap())), fewest, "seed {seed}");
    }
}

#[test]
fn a_partition_takes_as_many_racks_as_it_can_and_equal_racks_are_even() {
    for (seed, mut rng) in seeded(60) {
        let (brokers, racks) = (rng.usize(2..=7), rng.usize(1..=3));
        let mut before = random(&mut rng, brokers, 3, 8, 4);
        before.racks = before.open.iter().map(|id| (*id, (id.0 as usize % racks).to_string())).collect();
        let even = after(&before, &before.rebalance().unwrap());
        for Placed { replicas, .. } in &even.partitions {
            let used: BTreeSet<_> = replicas.iter().map(|id| &even.racks[id]).collect();
            assert_eq!(used.len(), replicas.len().min(racks), "seed {seed}: {replicas:?}");
        }
        assert!(brokers % racks != 0 || gap(&even, usize::MAX, |_| true) <= 1, "seed {seed}: {even:?}");
        assert_eq!(even.rebalance().unwrap(), [], "seed {seed}");
    }
}

#[test]
fn a_rebalance_leaves_a_closed_broker_as_it_is() {
    for (seed, mut rng) in seeded(30) {
        let mut before = random(&mut rng, 4, 3, 8, 4);
        before.open.remove(&NodeId(0));
        let moves = before.rebalance().unwrap();
        after(&before, &moves);
        let role = |replicas: &[NodeId]| (replicas.contains(&NodeId(0)), replicas[0] == NodeId(0));
        assert!(moves.iter().all(|found| role(&found.from) == role(&found.to)), "seed {seed}: {moves:?}");
    }
}

#[test]
fn a_drain_copies_what_the_broker_holds_and_touches_nothing_else() {
    for (seed, mut rng) in seeded(60) {
        let (before, node) = (random(&mut rng, 5, 4, 8, 4), NodeId(rng.i32(0..5)));
        let held = before.partitions.iter().filter(|placed| placed.replicas.contains(&node)).count();
        let moves = before.drain(node).unwrap();
        assert_eq!((moves.len(), copies(&moves)), (held, held), "seed {seed}");
        assert!(
            moves.iter().all(|found| found.from[0] == node || found.from[0] == found.to[0]),
            "seed {seed}"
        );
        assert_eq!(after(&before, &moves).drain(node).unwrap(), [], "seed {seed}");
    }
}

#[test]
fn a_drain_fills_the_emptiest_broker_unless_that_crowds_a_rack() {
    let mut before = layout(4, &[("t", &[&[1, 0], &[1, 2]])]);
    let target = |layout: &Layout| layout.drain(NodeId(0)).unwrap()[0].added().collect::<Vec<_>>();
    assert_eq!(target(&before), [NodeId(3)]);
    before.racks = [(1, "a"), (2, "b"), (3, "a")].map(|(id, rack)| (NodeId(id), rack.into())).into();
    assert_eq!(target(&before), [NodeId(2)]);
}

#[test]
fn only_an_internal_topic_narrows_and_never_to_nothing() {
    let moves = layout(3, &[("__offsets", &[&[0, 1, 2]])]).drain(NodeId(1)).unwrap();
    assert_eq!(moves[0].to, [NodeId(0), NodeId(2)]);
    let error = layout(2, &[("a", &[&[0]]), ("wide", &[&[0, 1]])]).drain(NodeId(0)).unwrap_err();
    assert!(error.to_string().contains("replication factor: wide."), "{error}");
    assert!(layout(1, &[("__offsets", &[&[0]])]).drain(NodeId(0)).is_err());
}
