//! The cheapest flow through a network whose arcs may cost more with each unit that they carry.
//!
//! This is Goldberg and Tarjan's cost scaling. Each node has a price, and an arc's reduced cost is its next
//! unit's cost plus the price where it starts, less the price where it ends. Each round finds a flow in which no
//! reduced cost is below minus the slack. Costs are scaled so that a slack of 1 leaves no cheaper flow.

use std::collections::VecDeque;

const SLACK_DIVISOR: i128 = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Node(usize);

#[derive(Clone, Copy)]
pub struct Arc(usize);

/// What the first unit costs, and how much more each further one does.
#[derive(Clone, Copy)]
pub struct Cost {
    pub first: i128,
    pub step: i128,
}

/// An arc is two of these, side by side: along it, and back.
struct Way {
    to: usize,
    room: usize,
    next_cost: i128,
    step: i128,
}

#[derive(Default)]
pub struct Network {
    ways: Vec<Way>,
    /// By node.
    exits: Vec<Vec<usize>>,
    excess: Vec<isize>,
    prices: Vec<i128>,
}

impl Network {
    /// A negative supply is a demand.
    pub fn node(&mut self, supply: isize) -> Node {
        self.exits.push(Vec::new());
        self.excess.push(supply);
        self.prices.push(0);
        Node(self.exits.len() - 1)
    }

    pub fn arc(&mut self, from: Node, to: Node, capacity: usize, Cost { first, step }: Cost) -> Arc {
        let along = self.ways.len();
        self.ways.push(Way { to: to.0, room: capacity, next_cost: first, step });
        self.ways.push(Way { to: from.0, room: 0, next_cost: step - first, step });
        self.exits[from.0].push(along);
        self.exits[to.0].push(along + 1);
        Arc(along)
    }

    pub fn flow(&self, arc: Arc) -> usize {
        self.ways[arc.0 + 1].room
    }

    /// Some flow must be able to meet every demand.
    pub fn solve(&mut self) {
        assert_eq!(self.excess.iter().sum::<isize>(), 0, "supply equals demand");
        let scale = self.exits.len() as i128 + 1;
        let mut slack = 1;
        for way in &mut self.ways {
            (way.next_cost, way.step) = (way.next_cost * scale, way.step * scale);
            slack = slack.max(way.next_cost.abs() + way.step * way.room as i128);
        }
        loop {
            slack = (slack / SLACK_DIVISOR).max(1);
            self.refine(slack);
            if slack == 1 {
                return;
            }
        }
    }

    fn refine(&mut self, slack: i128) {
        for way in 0..self.ways.len() {
            while self.reduced_cost(way).is_some_and(|cost| cost < -slack) {
                self.push(way);
            }
        }
        let mut waiting: VecDeque<_> = (0..self.exits.len()).filter(|&node| self.excess[node] > 0).collect();
        // The exits before a node's cursor stay too dear until its price falls.
        let mut cursors = vec![0; self.exits.len()];
        while let Some(node) = waiting.pop_front() {
            while self.excess[node] > 0 {
                let Some(&way) = self.exits[node].get(cursors[node]) else {
                    let cheapest = self.exits[node].iter().filter_map(|&way| self.reduced_cost(way)).min();
                    self.prices[node] -= cheapest.expect("an excess has a way out") + slack;
                    cursors[node] = 0;
                    continue;
                };
                if self.reduced_cost(way).is_some_and(|cost| cost < 0) {
                    self.push(way);
                    let to = self.ways[way].to;
                    waiting.extend((self.excess[to] == 1).then_some(to));
                } else {
                    cursors[node] += 1;
                }
            }
        }
    }

    /// `None` if the way is full.
    fn reduced_cost(&self, way: usize) -> Option<i128> {
        let Way { to, room, next_cost, .. } = self.ways[way];
        (room > 0).then(|| next_cost + self.prices[self.ways[way ^ 1].to] - self.prices[to])
    }

    fn push(&mut self, way: usize) {
        let [along, back] = self.ways.get_disjoint_mut([way, way ^ 1]).expect("they are two");
        (along.room, back.room) = (along.room - 1, back.room + 1);
        along.next_cost += along.step;
        back.next_cost -= back.step;
        self.excess[along.to] += 1;
        self.excess[back.to] -= 1;
    }
}
