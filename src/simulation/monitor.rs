//! What must be true after every step. A step changes one machine, so only that one is looked at, and a
//! partition is checked only when one of its replicas or its metadata has changed.
//!
//! - P1: every running member of the in-sync or the eligible set holds the whole committed log, unless it has
//!   found itself damaged.
//! - P2: a leader whose watermark can move waits for every replica that the controller could elect.
//! - P3: any two replicas agree below their watermarks, since each agrees with the committed log.
//! - P4: what a client has read or been promised is committed, and every later leader has it.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use super::cluster::Cluster;
use super::host::Host;
use super::ledger::Ledger;
use super::scenario::{is_compacted, is_trimmed};
use crate::cluster::{Image, PartitionState, is_internal};
use crate::partition::{Partition, Probe};
use crate::platform::Signal;
use crate::platform::sim::{Machine, Sim};
use crate::types::{NodeId, Offset, PartitionId};

pub struct Monitor {
    cluster: Rc<Cluster>,
    /// Off, it leaves the history checker to find what it can alone.
    asserts: bool,
    image: RefCell<(usize, Image)>,
    /// By node id.
    seen: Vec<RefCell<Seen>>,
    ledgers: RefCell<BTreeMap<PartitionId, Ledger>>,
    /// A leader has just proposed that a follower join.
    pub joining: Event<(NodeId, NodeId)>,
    /// A replica has just begun to cut or empty its log.
    pub cutting: Event<NodeId>,
}

#[derive(Default)]
pub struct Event<T> {
    latest: Cell<T>,
    happened: Signal,
}

impl<T: Copy> Event<T> {
    fn raise(&self, what: T) {
        self.latest.set(what);
        self.happened.raise();
    }

    pub async fn next(&self) -> T {
        self.happened.next().await;
        self.latest.get()
    }
}

/// A node's replicas when it last ran, and the broker epoch under which all its shards then served.
#[derive(Default)]
struct Seen {
    broker_epoch: Option<u64>,
    replicas: Vec<Replica>,
}

struct Replica {
    partition: Rc<Partition<Sim>>,
    probe: Probe,
    /// Its watermark may move in the very step in which it stops leading.
    has_led: bool,
}

impl Monitor {
    pub fn start(cluster: Rc<Cluster>, asserts: bool) -> Rc<Self> {
        let monitor = Rc::new(Self {
            seen: cluster.hosts.iter().map(|_| RefCell::default()).collect(),
            cluster,
            asserts,
            image: RefCell::default(),
            ledgers: RefCell::default(),
            joining: Event::default(),
            cutting: Event::default(),
        });
        let stepping = monitor.clone();
        Sim::after_each_poll(move || stepping.step());
        monitor
    }

    fn step(&self) {
        let (machine, cluster) = (Machine::current(), &self.cluster);
        let mut changed = Vec::new();
        for host in &cluster.hosts {
            // Faults strike from the clients' machine, so any process may be gone.
            let is_gone =
                || self.seen[host.id.0 as usize].borrow().broker_epoch.is_some() && host.process().is_none();
            if host.machine == machine || is_gone() {
                self.look_at(host, &mut changed);
            }
        }
        if cluster.quorum.committed() != self.image.borrow().0 {
            let image = cluster.quorum.image();
            self.tell_clients(&image);
            changed = image.topics.values().flat_map(|topic| topic.states().map(|(id, _)| id)).collect();
            self.image.replace((cluster.quorum.committed(), image));
        }
        changed.into_iter().for_each(|id| self.check(id));
        if machine == Machine::default() && self.asserts {
            self.check_promises();
        }
    }

    fn tell_clients(&self, image: &Image) {
        let (before, workload) = (&self.image.borrow().1, &self.cluster.workload);
        before
            .topics
            .keys()
            .filter(|id| !image.topics.contains_key(*id))
            .for_each(|id| workload.note_deletion(*id));
        for topic in image.topics.values().filter(|topic| !is_internal(&topic.name)) {
            for (id, _) in topic.states().filter(|(id, _)| before.partition(*id).is_none()) {
                workload.start_on(id, &topic.name);
            }
        }
    }

    /// Brings what is known of a node up to date, and adds the partitions for which that is news.
    fn look_at(&self, host: &Host, changed: &mut Vec<PartitionId>) {
        let (process, mut seen) = (host.process(), self.seen[host.id.0 as usize].borrow_mut());
        let shards = process.as_ref().and_then(|process| process.shards.get()).map_or(&[][..], Vec::as_slice);
        let epochs = shards.iter().map(|shard| shard.view().broker_epoch.filter(|_| !shard.stopping.get()));
        let broker_epoch = epochs.min().flatten();
        let mut count = 0;
        for shard in shards {
            shard.visit_partitions(|partition| {
                let (probe, old) = (partition.probe(), seen.replicas.get(count));
                let old = old.filter(|old| Rc::ptr_eq(&old.partition, partition)).map(|old| &old.probe);
                if old != Some(&probe) {
                    self.notice(host.id, partition.id(), old, &probe);
                    changed.push(partition.id());
                    let has_led = old.into_iter().chain([&probe]).any(|it| it.leads_in.is_some());
                    let stale = count..seen.replicas.len().min(count + 1);
                    seen.replicas.splice(stale, [Replica { partition: partition.clone(), probe, has_led }]);
                }
                count += 1;
            });
        }
        changed.extend(seen.replicas.drain(count..).map(|replica| replica.partition.id()));
        if std::mem::replace(&mut seen.broker_epoch, broker_epoch) != broker_epoch {
            let image = &self.image.borrow().1;
            changed.extend(image.topics.values().flat_map(|topic| topic.states().map(|(id, _)| id)));
        }
    }

    fn notice(&self, node: NodeId, id: PartitionId, old: Option<&Probe>, new: &Probe) {
        let cluster = &self.cluster;
        assert!(
            !(self.asserts && new.damaged) || cluster.is_tainted(node, id),
            "node {node} finds {id:?} damaged, and it is not"
        );
        let Some(old) = old else { return };
        let is_emptied = old.repairing && !new.repairing && !new.damaged && new.start == new.end;
        if is_emptied && !cluster.host(node).machine.disk_has_failed() {
            cluster.tainted.borrow_mut().remove(&(node, id));
        }
        if new.repairing && !old.repairing {
            self.cutting.raise(node);
        }
        if let Some(follower) = new.joining.filter(|_| old.joining.is_none()) {
            self.joining.raise((node, follower));
        }
    }

    fn check(&self, id: PartitionId) {
        let (image, mut ledgers) = (&self.image.borrow().1, self.ledgers.borrow_mut());
        let seen: Vec<_> = self.seen.iter().map(RefCell::borrow).collect();
        let replica_on =
            |node: usize| seen[node].replicas.iter().find(|replica| replica.partition.id() == id);
        let ledger = ledgers.entry(id).or_default();
        for Replica { partition, probe, has_led } in (0..seen.len()).filter_map(replica_on) {
            if probe.high > ledger.end && *has_led {
                ledger.extend(probe.high, |offset| partition.epoch_at(offset));
            }
        }
        let Some((topic, state)) = image.topics.get(&id.topic).zip(image.partition(id)) else { return };
        if is_trimmed(&topic.name) {
            let start = (0..seen.len()).filter_map(replica_on).map(|replica| replica.probe.start).max();
            let mut history = self.cluster.workload.history.borrow_mut();
            history.logs.entry(id).and_modify(|log| log.floor = log.floor.max(start.unwrap_or_default()));
        }
        if !self.asserts || self.cluster.is_forfeited(id) {
            return;
        }
        let rules = Rules {
            state,
            ledger,
            with_gaps: is_compacted(&topic.name),
            is_trimmed: is_trimmed(&topic.name),
        };
        for (node, seen_there) in (0..).map(NodeId).zip(&seen) {
            let is_running =
                seen_there.broker_epoch.is_some_and(|epoch| image.broker_at(node, epoch).is_some());
            let replica = replica_on(node.0 as usize);
            if let Err(broken) = rules.check(node, is_running, replica) {
                let (name, probe) = (&topic.name, replica.map(|replica| &replica.probe));
                panic!("{broken}: {name}-{} on node {node}\n{probe:?}\n{state:?}\n{ledger:?}", id.index);
            }
        }
    }

    fn check_promises(&self) {
        let (history, ledgers) = (self.cluster.workload.history.borrow(), self.ledgers.borrow());
        for (id, log) in history.logs.iter().filter(|(_, log)| !log.forfeited) {
            let (end, name) = (ledgers.get(id).map_or(Offset(0), |ledger| ledger.end), &log.name);
            assert!(
                log.confirmed <= end,
                "P4: a client was told of {name} up to {}, and {end} is committed",
                log.confirmed
            );
        }
    }

    /// Where each replica of a partition stands.
    pub fn probes(&self, id: PartitionId) -> Vec<(NodeId, Probe)> {
        let probe = |(node, seen): (i32, &RefCell<Seen>)| {
            let seen = seen.borrow();
            Some((
                NodeId(node),
                seen.replicas.iter().find(|replica| replica.partition.id() == id)?.probe.clone(),
            ))
        };
        (0..).zip(&self.seen).filter_map(probe).collect()
    }
}

struct Rules<'a> {
    state: &'a PartitionState,
    ledger: &'a Ledger,
    with_gaps: bool,
    is_trimmed: bool,
}

impl Rules<'_> {
    fn check(&self, node: NodeId, is_running: bool, replica: Option<&Replica>) -> Result<(), String> {
        let Self { state, ledger, .. } = self;
        let must_be_complete = is_running && state.is_complete(node);
        let property = if state.leader == Some(node) { "P4: a leader" } else { "P1: a trusted replica" };
        let Some(Replica { partition, probe, .. }) = replica else {
            let is_missed = must_be_complete && ledger.end > Offset(0);
            return if is_missed { Err(format!("{property} has no log")) } else { Ok(()) };
        };
        if probe.damaged {
            return Ok(());
        }
        if probe.leads_in == Some(state.leader_epoch)
            && let Some(awaited) = &probe.awaited
            && let Some(other) =
                state.isr.iter().chain(&state.elr).find(|it| **it != node && !awaited.contains(it))
        {
            return Err(format!("P2: a leader does not wait for node {other}"));
        }
        let differs_below =
            |end| ledger.disagreement((probe.start, end), self.with_gaps, |at| partition.epoch_at(at));
        // A log that is being emptied has yet to lower its watermark.
        let high = probe.high.min(probe.end);
        if let Some(offset) = differs_below(high).or((high > ledger.end).then_some(ledger.end)) {
            return Err(format!("P3: offset {offset} is below a watermark, and is not what was committed"));
        }
        if probe.start > Offset(0) && must_be_complete && !self.is_trimmed && !self.with_gaps {
            return Err(format!("{property} has dropped records that nobody deleted"));
        }
        match differs_below(probe.durable).or((probe.durable < ledger.end).then_some(probe.durable)) {
            Some(offset) if must_be_complete => Err(format!("{property} lacks committed offset {offset}")),
            _ => Ok(()),
        }
    }
}
