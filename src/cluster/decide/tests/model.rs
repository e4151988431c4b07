//! Random decisions on one partition, beside a model of its logs. Besides the rules that every change is
//! checked against: whoever is in sync or eligible holds all that is committed, unless a risk was announced.

use fastrand::Rng;

use super::*;

const BROKERS: i32 = 5;

/// A log is its length, because a follower only ever gets the leader's records.
struct Model {
    cluster: Cluster,
    random: Rng,
    logs: [i64; BROKERS as usize],
    committed: i64,
    /// Reports that arrive late, and perhaps more than once.
    delayed: Vec<Report>,
}

impl Model {
    fn some_brokers(&mut self, most: usize) -> Vec<i32> {
        let mut all: Vec<_> = (0..BROKERS).collect();
        self.random.shuffle(&mut all);
        all.truncate(self.random.usize(1..=most));
        all
    }

    fn step(&mut self) {
        let node = self.random.i32(0..BROKERS);
        let some = self.some_brokers(4);
        let cluster = &mut self.cluster;
        match self.random.u32(..40) {
            0..3 => cluster.fence(&some),
            3..8 => cluster.unfence(&some),
            8 => cluster.decide(Leave { node: NodeId(node), epoch: cluster.epoch(node) }),
            9..12 => cluster.start(node, Start::Clean),
            12..16 => cluster.start(node, Start::Crashed),
            16 => {
                self.logs[node as usize] = 0;
                cluster.start(node, Start::Wiped);
            }
            17 => self.damage(node),
            18..20 => drop(cluster.reassign(Some(&some))),
            20 => drop(cluster.reassign(None)),
            21 => cluster.set_for_topic("min.insync.replicas", &some.len().to_string()),
            22 => cluster.set_for_topic("unclean.leader.election.enable", &(node == 0).to_string()),
            23 => drop(cluster.elect(node == 0)),
            24 => cluster.decide(Balance { leaders: true }),
            25..28 => {
                if let Some(late) = self.random.choice(&self.delayed) {
                    cluster.decide(late.clone()).ok();
                }
            }
            _ if cluster.state().leader.is_some() => return self.lead(&some),
            _ => cluster.tell_end(node, Some((None, Offset(self.logs[node as usize])))),
        }
        self.check();
    }

    /// It starts over only when the rest can do without it.
    fn damage(&mut self, node: i32) {
        let report =
            self.cluster.report(node, News::Damaged { leader_epoch: self.cluster.state().leader_epoch });
        self.cluster.decide(report.clone()).unwrap();
        self.delayed.push(report);
        self.check();
        let state = self.cluster.state();
        if state.leader.is_some() && !state.relies_on(NodeId(node)) && state.replicas.contains(&NodeId(node))
        {
            self.logs[node as usize] = 0;
        }
    }

    /// The leader commits what it may, and proposes to keep only the followers that are `prompt`.
    fn lead(&mut self, prompt: &[i32]) {
        let state = self.cluster.state().clone();
        let leader = state.leader.unwrap().0;
        let mut wanted = numbers(&state.replicas);
        wanted.retain(|node| *node == leader || prompt.contains(node));
        if state.isr.len() >= state.min_isr {
            self.committed += 1;
            // It waits for the in-sync set, and for whoever a proposal in flight would add.
            let proposed = self.delayed.iter().flat_map(|report| match &report.news[0].1 {
                News::Isr { partition_epoch, members, .. } if *partition_epoch == state.partition_epoch => {
                    &members[..]
                }
                _ => &[],
            });
            let proposed = proposed.filter(|(node, epoch)| self.cluster.epoch(node.0) == *epoch);
            for node in state.isr.iter().chain(proposed.map(|(node, _)| node)) {
                self.logs[node.0 as usize] = self.committed;
            }
        }
        wanted.iter().for_each(|&node| self.logs[node as usize] = self.logs[leader as usize]);
        let proposal = self.cluster.proposal(self.cluster.with_epochs(&wanted));
        if self.random.u8(..4) == 0 {
            self.delayed.push(proposal);
        } else {
            self.cluster.decide(proposal).unwrap();
            self.check();
        }
    }

    fn check(&mut self) {
        let state = self.cluster.state().clone();
        if self.cluster.risk().is_some() {
            self.committed = self.logs[state.leader.unwrap().0 as usize];
            self.logs.iter_mut().for_each(|log| *log = self.committed.min(*log));
            self.cluster.records.clear();
        }
        for node in (0..BROKERS).map(NodeId) {
            if !state.replicas.contains(&node) {
                self.logs[node.0 as usize] = 0;
            }
            assert!(
                !state.relies_on(node) || self.logs[node.0 as usize] == self.committed,
                "{node}: {state:?}"
            );
        }
    }

    /// With every broker back and answering, the partition needs no operator.
    fn heal(&mut self) {
        for node in 0..BROKERS {
            self.cluster.start(node, Start::Clean);
            self.check();
        }
        for node in 0..BROKERS {
            self.cluster.tell_end(node, Some((None, Offset(self.logs[node as usize]))));
            self.check();
        }
        self.cluster.propose(&numbers(&self.cluster.state().replicas));
        let state = self.cluster.state();
        assert!(state.isr == state.replicas && !state.is_moving(), "{state:?}");
    }
}

#[test]
fn whatever_happens_no_committed_record_is_lost_unannounced() {
    let mut commits = 0;
    for seed in 0..200 {
        println!("seed {seed}");
        let cluster = Cluster::with(BROKERS, &[0, 1, 2, 3][..=seed as usize % 4]);
        let random = Rng::with_seed(seed);
        let mut model = Model { cluster, random, logs: [0; _], committed: 0, delayed: Vec::new() };
        (0..150).for_each(|_| model.step());
        model.heal();
        commits += model.committed;
    }
    assert!(commits > 1000, "{commits}");
}
