//! One seed from start to end: found the cluster, bring trouble, heal, read everything back, and judge.

use std::collections::BTreeMap;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use futures_lite::future::or;

use super::cluster::Cluster;
use super::dice::one_in;
use super::faults::Nemesis;
use super::monitor::Monitor;
use super::scenario::{PLAIN, Scenario, Trouble};
use super::{files, history, operations};
use crate::cluster::is_internal;
use crate::platform::sim::{Disk, Faults, Sim};
use crate::platform::{Bug, Platform, timeout};
use crate::types::{Offset, PartitionId};

/// How long a healed cluster has for each of the things that it must then do.
const DEADLINE: Duration = Duration::from_secs(30);
const GLANCE_INTERVAL: Duration = Duration::from_millis(100);
/// Clients work at least this long on a sound cluster, so that no run passes with nothing written.
const CALM: Duration = Duration::from_millis(300);

/// How a run is rigged, to see that it then fails.
#[derive(Clone, Copy, Debug, Default)]
pub struct Rigging {
    pub bug: Option<Bug>,
    /// Leaves all judging to the history checker and the comparison of files.
    pub unmonitored: bool,
}

#[derive(Debug, PartialEq)]
pub struct Summary {
    pub trace: u64,
    pub acknowledged: usize,
    pub transactions: usize,
    pub struck: Vec<Trouble>,
}

/// Panics with what is wrong, if anything is.
pub fn run(seed: u64, rigging: Rigging) -> Summary {
    Bug::plant(rigging.bug);
    Sim::run(seed, Disk::default(), async move {
        let scenario = Scenario::draw();
        tracing::info!("{scenario:?}");
        Sim::set_hiccups(scenario.hiccup_odds);
        let cluster = Cluster::new(scenario);
        if Bug::SkipSync.is_planted() {
            let is_journal = |path: &Path| path.extension().is_some_and(|it| it == "journal");
            let faults = Faults { skip_sync: Some(is_journal), ..Faults::default() };
            cluster.hosts.iter().for_each(|host| host.machine.set_faults(faults));
        }
        let monitor = Monitor::start(cluster.clone(), !rigging.unmonitored);
        Run { nemesis: Nemesis::new(cluster.clone(), monitor.clone()), cluster, monitor }.live().await
    })
    .0
}

struct Run {
    cluster: Rc<Cluster>,
    monitor: Rc<Monitor>,
    nemesis: Rc<Nemesis>,
}

impl Run {
    async fn live(&self) -> Summary {
        let Self { cluster, nemesis, .. } = self;
        cluster.hosts.iter().filter(|_| !one_in(8)).for_each(|host| host.start());
        or(self.suffer_and_heal(), nemesis.keep_restarting()).await;
        let history = cluster.workload.history.take();
        let anomalies = history::check(&history);
        assert!(anomalies.is_empty(), "history: {:?}", &anomalies[..anomalies.len().min(10)]);
        let (acknowledged, transactions) = (history.acknowledged(), history.committed_transactions());
        assert!(acknowledged > 0, "no write succeeded");
        cluster.workload.history.replace(history);

        // Damage that comes to light during the stop empties its replica, which is then no longer tainted.
        let (ranges, tainted) = (self.committed_ranges(), cluster.tainted.borrow().clone());
        cluster.hosts.iter().for_each(|host| host.terminate());
        let running = || cluster.hosts.iter().find(|host| host.process().is_some());
        until(|| running().map(|host| format!("node {} does not stop", host.id))).await;
        cluster.tainted.borrow_mut().extend(tainted);
        files::compare(cluster, &ranges);
        Summary { trace: Sim::trace(), acknowledged, transactions, struck: nemesis.struck.take() }
    }

    async fn suffer_and_heal(&self) {
        let Self { cluster, nemesis, .. } = self;
        let workload = &cluster.workload;
        let first =
            || cluster.partitions().into_iter().find(|(target, _)| **target.topic == *PLAIN).map(|it| it.0);
        let suffering = async {
            until(|| first().is_none().then(|| "no topic gets created".into())).await;
            workload.start_group("group", first().expect("it was created"));
            if !one_in(8) {
                Sim::sleep(CALM).await;
            }
            timeout::<Sim, _>(cluster.scenario.duration, nemesis.keep_striking()).await;
        };
        or(suffering, operations::keep_creating(cluster)).await;

        nemesis.heal();
        until(|| self.unrest(false)).await;
        Sim::sleep(CALM).await;
        let finishing = async {
            workload.stop().await;
            until(|| self.unrest(true)).await;
            let targets = cluster.partitions().into_iter().map(|(target, _)| target);
            let targets = targets.filter(|target| !is_internal(&target.topic)).collect();
            workload.drain(targets, &first().expect("it is never deleted")).await;
        };
        if timeout::<Sim, _>(2 * DEADLINE, finishing).await.is_none() {
            panic!("after healing, these cannot finish: {}. {:?}", workload.unfinished(), self.unrest(true));
        }
        // Reading everything may have brought damage to light.
        until(|| self.unrest(true)).await;
    }

    /// What is not yet as it should be. If clients are `idle`, every replica must have all and know it.
    fn unrest(&self, idle: bool) -> Option<String> {
        let (cluster, image) = (&self.cluster, self.cluster.quorum.image());
        let is_up = |node| cluster.host(node).process().is_some_and(|process| !process.terminated.get());
        if let Some(node) =
            cluster.scenario.brokers().into_iter().find(|&it| !is_up(it) || !image.is_active(it))
        {
            return Some(format!("broker {node} is not active"));
        }
        cluster.partitions().into_iter().find_map(|(target, state)| {
            let probes = self.monitor.probes(target.id);
            let is_whole = probes.len() == state.replicas.len()
                && probes.iter().all(|(node, probe)| state.isr.contains(node) && !probe.damaged);
            let is_level = probes.iter().all(|(_, it)| [it.high, it.end] == [probes[0].1.end; 2]);
            let is_home = state.leader == Some(state.replicas[0]) && !state.is_moving();
            let name = (&*target.topic, target.id.index);
            (!is_whole || (idle && !(is_level && is_home)))
                .then(|| format!("{name:?}: {state:?}\n{probes:?}"))
        })
    }

    fn committed_ranges(&self) -> BTreeMap<PartitionId, (Offset, Offset)> {
        let range = |id| {
            let probes = self.monitor.probes(id);
            let start = probes.iter().map(|(_, probe)| probe.start).max();
            (id, (start.expect("it has replicas"), probes[0].1.high))
        };
        self.cluster.partitions().iter().map(|(target, _)| range(target.id)).collect()
    }
}

/// Waits until there is no complaint.
async fn until(complaint: impl Fn() -> Option<String>) {
    let deadline = Sim::now() + DEADLINE;
    while let Some(complaint) = complaint() {
        assert!(Sim::now() < deadline, "still, after {DEADLINE:?}: {complaint}");
        Sim::sleep(GLANCE_INTERVAL).await;
    }
}
