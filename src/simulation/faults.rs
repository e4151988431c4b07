//! Brings trouble to the cluster, often just when something else is going on, and in the end heals it all.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use super::cluster::Cluster;
use super::dice::{any_time, millis, one_in, pick, shuffled, within};
use super::files::names_topic;
use super::host::Host;
use super::monitor::Monitor;
use super::operations;
use super::scenario::Trouble;
use crate::cluster::is_internal;
use crate::platform::sim::{self, Machine, Sim};
use crate::platform::{Platform, Priority, timeout};
use crate::types::NodeId;

/// The longest that most troubles last.
const SPELL_MAX_MS: usize = 6000;

pub struct Nemesis {
    cluster: Rc<Cluster>,
    monitor: Rc<Monitor>,
    /// Every trouble that took hold.
    pub struck: RefCell<Vec<Trouble>>,
    healed: Cell<bool>,
}

impl Nemesis {
    pub fn new(cluster: Rc<Cluster>, monitor: Rc<Monitor>) -> Rc<Self> {
        Rc::new(Self { cluster, monitor, struck: RefCell::default(), healed: Cell::new(false) })
    }

    /// Starts each node that is down, sooner or later, as a service manager would.
    pub async fn keep_restarting(&self) {
        let restart = async |host: &Rc<Host>| loop {
            match host.process() {
                Some(_) => Sim::sleep(millis(20..300)).await,
                None => {
                    Sim::sleep(any_time(if self.healed.get() { 100 } else { SPELL_MAX_MS })).await;
                    host.start();
                }
            }
        };
        futures_util::future::join_all(self.cluster.hosts.iter().map(restart)).await;
    }

    pub async fn keep_striking(self: &Rc<Self>) {
        loop {
            let (trouble, host) = (pick(&self.cluster.scenario.troubles), self.choose_moment().await);
            let nemesis = self.clone();
            Sim::spawn(Priority::Foreground, async move {
                if !nemesis.healed.get() {
                    tracing::info!("{trouble:?}, about node {}", host.id);
                    if nemesis.strike(trouble, &host).await.is_some() {
                        nemesis.struck.borrow_mut().push(trouble);
                    }
                }
            });
        }
    }

    /// Waits for some time or some event, and returns the node that is most at stake then.
    async fn choose_moment(&self) -> Rc<Host> {
        let (cluster, monitor) = (&self.cluster, &self.monitor);
        let event = async {
            match within(0..5) {
                0 => Some(monitor.cutting.next().await),
                1 => Some(pick(&<[_; 2]>::from(monitor.joining.next().await))),
                2 => {
                    cluster.quorum.stirred().next().await;
                    None
                }
                _ => std::future::pending().await,
            }
        };
        let at_stake = timeout::<Sim, _>(millis(0..cluster.scenario.calm_max_ms), event).await.flatten();
        Sim::sleep(any_time(60)).await;
        let leaders = cluster.partitions().into_iter().filter_map(|(_, state)| state.leader);
        let anyone = cluster.hosts.iter().map(|host| host.id);
        let choices: Vec<_> = leaders.chain(cluster.quorum.leader()).chain(anyone).collect();
        cluster.host(at_stake.unwrap_or_else(|| pick(&choices))).clone()
    }

    /// Brings one trouble, and ends it if it does not end by itself. `None` if there was no way to bring it.
    async fn strike(&self, trouble: Trouble, host: &Rc<Host>) -> Option<()> {
        let (cluster, machine) = (&self.cluster, host.machine);
        let spell = Sim::sleep(if one_in(2) { any_time(SPELL_MAX_MS) } else { millis(500..SPELL_MAX_MS) });
        match trouble {
            Trouble::Kill => host.process().map(|_| host.kill())?,
            Trouble::PowerCut => host.cut_power(),
            Trouble::Blackout => cluster.hosts.iter().for_each(|host| host.cut_power()),
            Trouble::Sigterm => host.process().map(|_| host.terminate())?,
            Trouble::Depose => cluster.quorum.leader().map(|_| cluster.quorum.depose())?,
            Trouble::Freeze => {
                host.process().map(|_| during(spell, machine, Machine::freeze, Machine::thaw))?.await
            }
            Trouble::Isolate | Trouble::CutRoute => {
                let routes = self.routes(machine, trouble == Trouble::Isolate);
                let each = |act: fn(Machine, Machine)| routes.iter().for_each(|&(from, to)| act(from, to));
                during(spell, (), |()| each(Sim::cut_route), |()| each(Sim::heal_route)).await;
            }
            Trouble::SlowNetwork => {
                during(spell, any_time(300), Sim::slow_network, |_| Sim::slow_network(Duration::ZERO)).await;
            }
            Trouble::SlowDisk => {
                during(
                    spell,
                    any_time(3000),
                    |lag| machine.slow_disk(lag),
                    |_| machine.slow_disk(Duration::ZERO),
                )
                .await;
            }
            Trouble::FillDisk => {
                during(spell, machine, |it| it.set_free_bytes(Some(0)), |it| it.set_free_bytes(None)).await;
            }
            Trouble::FailDisk => {
                host.process().filter(|_| !machine.disk_has_failed())?;
                machine.fail_disk_after(Some(within(0..30) as u64));
            }
            Trouble::Wipe => self.wipe(host)?,
            Trouble::WipeJoiner => self.wipe_joiner().await?,
            Trouble::Tamper => self.tamper(host)?,
            _ => operations::perform(cluster, trouble).await?,
        }
        Some(())
    }

    /// Routes to and from a machine, one way or both. The clients' side is sometimes spared.
    fn routes(&self, machine: Machine, all: bool) -> Vec<(Machine, Machine)> {
        let others = self.cluster.hosts.iter().map(|host| host.machine).filter(|other| *other != machine);
        let others = shuffled(others.chain(one_in(2).then(Machine::default)).collect());
        let (outward, inward) = pick(&[(true, true), (true, true), (true, false), (false, true)]);
        let both = |other| [outward.then_some((machine, other)), inward.then_some((other, machine))];
        others
            .into_iter()
            .take(if all { usize::MAX } else { within(1..3) })
            .flat_map(both)
            .flatten()
            .collect()
    }

    /// Only if the quorum and every replicated partition can spare the node. A sole copy is written off.
    fn wipe(&self, host: &Host) -> Option<()> {
        let (cluster, voters) = (&self.cluster, self.cluster.scenario.voters as i32);
        let others_are_seated =
            (0..voters).map(NodeId).all(|it| it == host.id || cluster.quorum.is_seated(it));
        if host.id.0 < voters && !(voters > 1 && others_are_seated && cluster.quorum.committed() > 0) {
            return None;
        }
        let mut at_risk = cluster.partitions();
        at_risk.retain(|(it, state)| {
            state.replicas.contains(&host.id) && !cluster.can_spare(host.id, it.id, state)
        });
        if at_risk.iter().any(|(it, state)| {
            !cluster.is_forfeited(it.id) && (is_internal(&it.topic) || state.replicas.len() > 1)
        }) {
            return None;
        }
        at_risk.iter().for_each(|(target, _)| target.log().forfeited = true);
        tracing::info!("wiping node {}", host.id);
        host.wipe();
        cluster.tainted.borrow_mut().retain(|(node, _)| *node != host.id);
        Some(())
    }

    /// Holds up a leader's proposal while the follower that it names comes back empty.
    async fn wipe_joiner(&self) -> Option<()> {
        let (leader, follower) = self.monitor.joining.next().await;
        let (leader, follower) = (self.cluster.host(leader), self.cluster.host(follower));
        (!self.healed.get()).then(|| self.wipe(follower))??;
        follower.start();
        during(Sim::sleep(millis(200..600)), leader.machine, Machine::freeze, Machine::thaw).await;
        Some(())
    }

    /// Damages one replica of a partition that never commits to fewer than two, while the others are sound.
    fn tamper(&self, host: &Host) -> Option<()> {
        let (cluster, image, node) = (&self.cluster, self.cluster.quorum.image(), host.id);
        let (target, _) = shuffled(cluster.partitions()).into_iter().find(|(target, state)| {
            let mut others = state.replicas.iter().filter(|other| **other != node);
            state.replicas.contains(&node)
                && state.min_isr > 1
                && !cluster.is_forfeited(target.id)
                && cluster.can_spare(node, target.id, state)
                && others.all(|&other| cluster.is_intact(&image, other, target.id))
        })?;
        if one_in(3) {
            host.cut_power();
        }
        let folder = format!("/{}-{}", *target.topic, target.id.index);
        host.machine.with_disk(|disk| {
            // A node that has been down may still hold a deleted namesake there.
            names_topic(disk, &folder, target.id.topic)
                .then(|| damage(disk, &folder, host.process().is_none()))?
        })?;
        cluster.tainted.borrow_mut().insert((node, target.id));
        Some(())
    }

    pub fn heal(&self) {
        tracing::info!("healing");
        self.healed.set(true);
        let machines: Vec<_> =
            self.cluster.hosts.iter().map(|host| host.machine).chain([Machine::default()]).collect();
        for &machine in &machines {
            machines.iter().for_each(|&other| Sim::heal_route(machine, other));
            machine.thaw();
            machine.slow_disk(Duration::ZERO);
            machine.set_free_bytes(None);
            if !machine.disk_has_failed() {
                machine.fail_disk_after(None);
            }
        }
        Sim::slow_network(Duration::ZERO);
    }
}

/// The trouble begins at once, whenever the future is polled.
fn during<T: Copy>(
    spell: impl Future<Output = ()>,
    subject: T,
    begin: impl FnOnce(T),
    end: impl FnOnce(T),
) -> impl Future<Output = ()> {
    begin(subject);
    async move {
        spell.await;
        end(subject);
    }
}

/// Flips a bit in one of a folder's files. Without a process, it may shorten or delete one instead, or all.
fn damage(disk: &mut sim::Disk, folder: &str, is_idle: bool) -> Option<()> {
    let paths = shuffled(disk.names(folder)).into_iter().map(|name| format!("{folder}/{name}"));
    let (path, length) = paths
        .filter(|path| {
            path.ends_with(".log") || path.ends_with(".txnindex") || (path.ends_with(".index") && one_in(4))
        })
        .find_map(|path| Some((path.clone(), disk.file(&path)?.iter().rposition(|byte| *byte != 0)? + 1)))?;
    let (at, kind) = (within(0..length), if is_idle { within(0..5) } else { 0 });
    tracing::info!("damage of kind {kind} to {path}, at {at} of {length}");
    match kind {
        0 | 1 => disk.flip(&path, at, 1 << within(0..8)),
        2 => disk.tamper(&path, |bytes| bytes.truncate(at)),
        3 => disk.delete(&path),
        _ => disk.delete(folder),
    }
    Some(())
}
