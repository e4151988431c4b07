//! Decides which replicas move, and which replica of each partition is its preferred leader.
//!
//! A partition keeps to as many racks as it can. Given that, brokers are as even as they can be, over all topics and
//! within each, and given that, the fewest replicas are copied. Leaders are then evened out among those replicas.

mod flow;
mod spread;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail, ensure};

use self::spread::{Need, spread};
use crate::cli::output::{counted, some_of};
use crate::client::{Move, PartitionName};
use crate::types::NodeId;

/// Partitions times brokers. The plan takes about 200 bytes for each pair.
const PAIRS_MAX: usize = 5_000_000;

#[derive(Clone, Debug, Default)]
pub struct Layout {
    /// The brokers that may be given replicas. Those on any other stay, unless it is drained.
    pub open: BTreeSet<NodeId>,
    pub racks: BTreeMap<NodeId, String>,
    pub partitions: Vec<Placed>,
}

#[derive(Clone, Debug)]
pub struct Placed {
    pub name: PartitionName,
    pub is_internal: bool,
    pub replicas: Vec<NodeId>,
}

impl Layout {
    pub fn rebalance(&self) -> Result<Vec<Move>> {
        self.plan(&self.open, &self.open)
    }

    /// Moves only what is on `node`.
    pub fn drain(&self, node: NodeId) -> Result<Vec<Move>> {
        let open: BTreeSet<_> = self.open.iter().copied().filter(|id| *id != node).collect();
        let is_stuck = |placed: &&Placed| {
            let may_narrow = placed.is_internal && placed.replicas.len() > 1;
            placed.replicas.contains(&node)
                && open.iter().all(|id| placed.replicas.contains(id))
                && !may_narrow
        };
        let stuck: BTreeSet<_> =
            self.partitions.iter().filter(is_stuck).map(|placed| &placed.name.topic).collect();
        if !stuck.is_empty() {
            bail!(
                "cannot drain broker {node}: with {} left to take replicas, these topics cannot keep their \
                 replication factor: {}. Start or uncordon another broker, or give them fewer replicas",
                counted(open.len(), "broker"),
                some_of(stuck)
            );
        }
        self.plan(&[node].into(), &open)
    }

    /// Places anew what is on the `loose` brokers, on the `open` ones.
    fn plan(&self, loose: &BTreeSet<NodeId>, open: &BTreeSet<NodeId>) -> Result<Vec<Move>> {
        ensure!(
            self.partitions.len() * open.len() <= PAIRS_MAX,
            "cannot plan for {} partitions on {} brokers: their product may be at most {PAIRS_MAX}",
            self.partitions.len(),
            open.len()
        );
        let replicas = self.place_replicas(loose, open);
        let leaders = self.place_leaders(&replicas, loose, open);
        let moves =
            self.partitions.iter().zip(replicas).zip(leaders).filter_map(|((placed, mut to), leader)| {
                to.sort_by_key(|id| *id != leader);
                (to != placed.replicas).then(|| Move {
                    name: placed.name.clone(),
                    from: placed.replicas.clone(),
                    to,
                })
            });
        Ok(moves.collect())
    }

    fn place_replicas(&self, loose: &BTreeSet<NodeId>, open: &BTreeSet<NodeId>) -> Vec<Vec<NodeId>> {
        let needs = self.partitions.iter().map(|placed| {
            let fixed: Vec<_> = placed.replicas.iter().copied().filter(|id| !loose.contains(id)).collect();
            let wanted = placed.replicas.len() - fixed.len();
            let candidates: Vec<_> =
                open.iter().copied().filter(|id| wanted > 0 && !fixed.contains(id)).collect();
            Need {
                topic: &placed.name.topic,
                is_single: placed.replicas.len() == 1,
                count: wanted.min(candidates.len()),
                fixed,
                candidates,
                present: &placed.replicas,
            }
        });
        let racks = self.racks.iter().map(|(id, rack)| (*id, rack.as_str())).collect();
        let chosen = spread(&needs.collect::<Vec<_>>(), &racks);
        let merge = |(placed, chosen): (&Placed, Vec<NodeId>)| {
            let mut added = chosen.iter().copied().filter(|id| !placed.replicas.contains(id));
            let stays = |id: &NodeId| !loose.contains(id) || chosen.contains(id);
            placed.replicas.iter().filter_map(|id| if stays(id) { Some(*id) } else { added.next() }).collect()
        };
        self.partitions.iter().zip(chosen).map(merge).collect()
    }

    fn place_leaders(
        &self,
        replicas: &[Vec<NodeId>],
        loose: &BTreeSet<NodeId>,
        open: &BTreeSet<NodeId>,
    ) -> Vec<NodeId> {
        let needs = self.partitions.iter().zip(replicas).map(|(placed, replicas)| {
            let is_loose = loose.contains(&placed.replicas[0]);
            let candidates: Vec<_> =
                replicas.iter().copied().filter(|id| is_loose && open.contains(id)).collect();
            Need {
                topic: &placed.name.topic,
                is_single: false,
                count: candidates.len().min(1),
                fixed: if candidates.is_empty() { vec![replicas[0]] } else { Vec::new() },
                candidates,
                present: &placed.replicas[..1],
            }
        });
        let chosen = spread(&needs.collect::<Vec<_>>(), &BTreeMap::new());
        chosen
            .iter()
            .zip(replicas)
            .map(|(chosen, replicas)| *chosen.first().unwrap_or(&replicas[0]))
            .collect()
    }
}
