//! How far moves have come, on stderr: a bar on a terminal, and otherwise a plain line for each change.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, IsTerminal};

use indicatif::{HumanBytes, ProgressBar, ProgressFinish, ProgressStyle};

use crate::cli::output::{counted, listed, note};
use crate::cli::remote::Cluster;
use crate::client::{Move, PartitionName};
use crate::types::NodeId;

const BAR_STEPS: u64 = 1000;

/// The bytes that each copy of a partition takes, as far as its brokers say.
pub struct Sizes(BTreeMap<PartitionName, u64>);

impl Sizes {
    pub async fn of(cluster: &mut Cluster, moves: &[Move]) -> Self {
        let copied = moves.iter().filter(|found| found.added().next().is_some());
        let replicas = copied.flat_map(|found| found.from.iter().map(|node| (*node, &found.name)));
        let mut sizes = BTreeMap::<_, u64>::new();
        for (name, bytes) in measure(cluster, replicas).await {
            let largest = sizes.entry(name).or_default();
            *largest = bytes.max(*largest);
        }
        Self(sizes)
    }

    pub fn to_copy(&self, moves: &[Move]) -> u64 {
        moves.iter().map(|found| self.get(&found.name) * found.added().count() as u64).sum()
    }

    fn get(&self, name: &PartitionName) -> u64 {
        self.0.get(name).copied().unwrap_or(0)
    }
}

/// Sizes only inform, so a broker that does not answer is left out.
async fn measure(
    cluster: &mut Cluster,
    replicas: impl Iterator<Item = (NodeId, &PartitionName)>,
) -> Vec<(PartitionName, u64)> {
    let mut by_broker = BTreeMap::<_, Vec<_>>::new();
    replicas.for_each(|(node, name)| by_broker.entry(node).or_default().push(name));
    let mut sizes = Vec::new();
    for (node, names) in by_broker {
        sizes.extend(cluster.replica_sizes(node, &names).await.unwrap_or_default());
    }
    sizes
}

pub struct Progress<'a> {
    sizes: &'a Sizes,
    partitions: usize,
    bytes: u64,
    /// Hidden unless stderr is a terminal.
    bar: ProgressBar,
    last_line: String,
}

impl<'a> Progress<'a> {
    pub fn new(sizes: &'a Sizes, moves: &[Move]) -> Self {
        let bar =
            if io::stderr().is_terminal() { ProgressBar::new(BAR_STEPS) } else { ProgressBar::hidden() };
        let style = ProgressStyle::with_template("{bar:24} {wide_msg}").expect("the template is well formed");
        let bar = bar.with_style(style).with_finish(ProgressFinish::AndClear);
        Self { sizes, partitions: moves.len(), bytes: sizes.to_copy(moves), bar, last_line: String::new() }
    }

    pub async fn update(&mut self, cluster: &mut Cluster, under_way: &[Move], waiting: &[Move]) {
        let filling = under_way.iter().flat_map(|found| found.added().map(|node| (node, &found.name)));
        let filled = measure(cluster, filling).await;
        let filled: u64 = filled.iter().map(|(name, bytes)| self.sizes.get(name).min(*bytes)).sum();
        let left = self.sizes.to_copy(under_way) + self.sizes.to_copy(waiting);
        let copied = (self.bytes + filled).saturating_sub(left);
        let done = self.partitions.saturating_sub(under_way.len() + waiting.len());

        let mut line = format!("{done} of {} moved", counted(self.partitions, "partition"));
        let mut share = done as f64 / self.partitions as f64;
        if self.bytes > 0 {
            line += &format!(", {} of {} copied", HumanBytes(copied), HumanBytes(self.bytes));
            share = copied as f64 / self.bytes as f64;
        }
        let down: BTreeSet<_> =
            under_way.iter().flat_map(Move::added).filter(|id| !cluster.brokers().contains_key(id)).collect();
        if !down.is_empty() {
            line += &format!("; waiting for broker {} to run", listed(down));
        }
        self.bar.set_position((share * BAR_STEPS as f64) as u64);
        if !self.bar.is_hidden() {
            self.bar.set_message(line.clone());
        } else if line != self.last_line {
            note(&line);
        }
        self.last_line = line;
    }
}
