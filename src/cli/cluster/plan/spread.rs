//! Chooses brokers for many partitions at once, as a cheapest flow from partitions to brokers.
//!
//! Each further replica of a partition in one rack costs more, and so does each further one on a broker, of its
//! topic and of all topics. Those costs dwarf that of a change, which therefore only chooses among even results.

use std::collections::BTreeMap;

use super::flow::{Arc, Cost, Network, Node};
use crate::types::NodeId;

const CHANGE_COST: i128 = 1;

/// One partition's need of brokers.
pub struct Need<'a> {
    pub topic: &'a str,
    /// It has one replica, which must lead it. Such partitions are evened out apart too, or leaders could not be.
    pub is_single: bool,
    /// Where it stays, whatever else is chosen.
    pub fixed: Vec<NodeId>,
    /// Where it may go. None is in `fixed`.
    pub candidates: Vec<NodeId>,
    /// The brokers that it takes no change to choose.
    pub present: &'a [NodeId],
    /// How many of the candidates to choose.
    pub count: usize,
}

/// Something that is evened out, by making each further unit in it dearer.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Tally<'a> {
    Topic { topic: &'a str, is_single: bool, broker: NodeId },
    Singles(NodeId),
    Broker(NodeId),
}

impl<'a> Tally<'a> {
    fn of(need: &Need<'a>, broker: NodeId) -> Self {
        Self::Topic { topic: need.topic, is_single: need.is_single, broker }
    }

    /// The wider tally that this one is part of.
    fn within(&self) -> Option<Self> {
        match *self {
            Self::Topic { is_single: true, broker, .. } => Some(Self::Singles(broker)),
            Self::Topic { broker, .. } | Self::Singles(broker) => Some(Self::Broker(broker)),
            Self::Broker(_) => None,
        }
    }

    fn and_wider(self) -> impl Iterator<Item = Self> {
        std::iter::successors(Some(self), Self::within)
    }
}

/// The brokers chosen for each of `needs`. `racks` has those brokers that are in one.
pub fn spread(needs: &[Need<'_>], racks: &BTreeMap<NodeId, &str>) -> Vec<Vec<NodeId>> {
    let total: usize = needs.iter().map(|need| need.count).sum();
    // Each outweighs all that the costs below it can add up to.
    let uneven_cost = CHANGE_COST * (total as i128 + 1);
    let most: usize = needs.iter().map(|need| need.count + need.fixed.len()).sum();
    let rack_cost = uneven_cost * 3 * (most as i128 + 1);

    let mut network = Network::default();
    let tallies = add_tallies(&mut network, needs, total, uneven_cost);
    let arcs: Vec<_> =
        needs.iter().map(|need| add_need(&mut network, need, &tallies, racks, rack_cost)).collect();
    network.solve();
    let chosen = |arcs: Vec<(NodeId, Arc)>| {
        arcs.into_iter().filter(|(_, arc)| network.flow(*arc) > 0).map(|(broker, _)| broker).collect()
    };
    arcs.into_iter().map(chosen).collect()
}

fn add_tallies<'a>(
    network: &mut Network,
    needs: &[Need<'a>],
    total: usize,
    step: i128,
) -> BTreeMap<Tally<'a>, Node> {
    #[derive(Default)]
    struct Size {
        fixed: usize,
        room: usize,
    }
    let mut sizes = BTreeMap::<_, Size>::new();
    for need in needs {
        let tallies = |broker: &NodeId| Tally::of(need, *broker).and_wider();
        need.fixed.iter().flat_map(tallies).for_each(|tally| sizes.entry(tally).or_default().fixed += 1);
        need.candidates.iter().flat_map(tallies).for_each(|tally| sizes.entry(tally).or_default().room += 1);
    }
    let sink = network.node(-(total as isize));
    let nodes: BTreeMap<_, _> = sizes.keys().map(|tally| (*tally, network.node(0))).collect();
    for (tally, size) in sizes {
        let wider = tally.within().map_or(sink, |wider| nodes[&wider]);
        network.arc(nodes[&tally], wider, size.room, Cost { first: step * size.fixed as i128, step });
    }
    nodes
}

/// Returns the arc that stands for each candidate.
fn add_need<'a>(
    network: &mut Network,
    need: &Need<'a>,
    tallies: &BTreeMap<Tally<'a>, Node>,
    racks: &BTreeMap<NodeId, &str>,
    step: i128,
) -> Vec<(NodeId, Arc)> {
    let source = network.node(need.count as isize);
    let mut by_rack = BTreeMap::new();
    let add = |&broker: &NodeId| {
        let from = racks.get(&broker).map_or(source, |rack| {
            *by_rack.entry(rack).or_insert_with(|| {
                let fixed = need.fixed.iter().filter(|other| racks.get(other) == Some(rack)).count();
                let node = network.node(0);
                network.arc(source, node, need.count, Cost { first: step * fixed as i128, step });
                node
            })
        });
        let first = if need.present.contains(&broker) { 0 } else { CHANGE_COST };
        (broker, network.arc(from, tallies[&Tally::of(need, broker)], 1, Cost { first, step: 0 }))
    };
    need.candidates.iter().map(add).collect()
}
