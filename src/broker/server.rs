//! A node on a real host: it claims the directory and the ports, and gives each shard a pinned thread.
//!
//! The control thread runs the quorum and the controller, on an executor of its own.

use std::cell::Cell;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::anyhow;
use futures_util::FutureExt;
use sd_notify::NotifyState;

use super::accept::{self, Bound};
use super::data_dir;
use super::drives::{self, Drives};
use super::life::{self, Runner};
use super::monitor::Monitor;
use super::node::Node;
use super::plan::{Host, Plan};
use crate::cluster::{Control, Identity, Quorum};
use crate::config::{BrokerConfig, Listener};
use crate::peer::Me;
use crate::platform::uring::{self, Uring, host};
use crate::platform::{Platform, Priority};
use crate::security::Security;
use crate::storage::{Damage, StorageError};
use crate::types::NodeId;

/// A ballast file has this fraction of `weirlog.disk.reserve.bytes`.
const RESERVE_PER_BALLAST: u64 = 8;
const FULL_DISK_STOP_LIMIT: Duration = Duration::from_secs(5);

/// Serves until `stop` completes, and then stops cleanly. The process must end when this returns.
pub fn serve(
    mut config: BrokerConfig,
    stop: impl Future<Output = ()> + Send + 'static,
) -> anyhow::Result<()> {
    drives::put_home_first(&mut config.data_dir, &mut config.more_dirs, |path| {
        Identity::path(path).exists()
    })?;
    let host = Host::measure();
    config.limit_partitions_to(host.partitions());
    let plan = Plan::new(&config, &host)?;
    // Every other thread inherits this, so the whole broker stays on the shards' CPUs.
    host::confine_thread(&plan.cpus)?;
    if plan.cpus.iter().any(|cpu| *cpu != plan.cpus[0])
        && let Err(error) = uring::skip_sleep_barriers()
    {
        tracing::warn!(
            "cannot install a seccomp filter: {error}. Without it, each shard that sleeps slows the others"
        );
    }
    let served = uring::start("control", None, async move || run(Arc::new(config), plan, stop).await)?.join();
    served.map_err(|error| {
        let is_damage = |cause: &(dyn std::error::Error + 'static)| {
            cause.is::<Damage>() || matches!(cause.downcast_ref(), Some(StorageError::Damaged(_)))
        };
        match error.chain().any(is_damage) {
            true => {
                anyhow!("{error:#}. `weirlog repair` salvages what it can, whereas an older copy of this one file can lose records unnoticed. A node of a cluster can instead start on empty directories.")
            }
            false => error,
        }
    })
}

/// Until `stop`, writes outlast a full disk. After it they fail, so that the process ends.
fn ride_out_full_disks(config: &BrokerConfig, stop: impl Future<Output = ()> + 'static) {
    uring::wait_for_room_in(config.data_dirs().cloned().collect());
    Uring::spawn(Priority::Foreground, async {
        stop.await;
        Uring::sleep(FULL_DISK_STOP_LIMIT).await;
        uring::wait_for_room_in(Vec::new());
    });
    for dir in config.data_dirs().filter(|_| config.disk_reserve_bytes >= RESERVE_PER_BALLAST) {
        let ballast = uring::keep_ballast(dir.clone(), config.disk_reserve_bytes / RESERVE_PER_BALLAST);
        Uring::spawn(Priority::Housekeeping, ballast);
    }
}

async fn run(
    config: Arc<BrokerConfig>,
    plan: Plan,
    stop: impl Future<Output = ()> + 'static,
) -> anyhow::Result<()> {
    let dir = &config.data_dir;
    let security = Arc::new(Security::load(&config, &host::host_name())?);
    let bind = |listener: &Listener| accept::bind(listener, config.listen_backlog);
    let listeners = config.listeners.iter().map(bind).collect::<anyhow::Result<Vec<_>>>()?;
    let for_peers = config.cluster.controller_listener.as_ref().map(bind).transpose()?;
    data_dir::claim_all(config.data_dirs())?;
    let stop = stop.shared();
    ride_out_full_disks(&config, stop.clone());
    let mut direct_io = "on";
    for dir in config.data_dirs() {
        if !has_direct_io(dir).await? {
            direct_io = "off";
        }
    }
    let monitor = Monitor::start(config.admin_listen.as_ref(), security.clone())?;
    security.keep_reloading()?;

    let identity = Identity::establish::<Uring>(dir, config.node_id.map(NodeId)).await?;
    let (node, directory) = (identity.node_id, identity.directory);
    let drives = Drives::open::<Uring>(dir, directory, &config.more_dirs).await?;
    let cluster_id = identity.cluster_id.clone().map(Into::into).unwrap_or_default();
    let me = Arc::new(Me { node, cluster_id, security });
    let inter_broker =
        listeners.iter().find(|listener| *listener.name == config.cluster.inter_broker_listener);
    let address = for_peers.as_ref().or(inter_broker.filter(|_| config.cluster.has_peers()));
    let address = address.map(|listener| listener.advertised.clone());
    let quorum = Quorum::open(config.clone(), identity, me.clone(), address).await?;
    let control = Control::new(quorum, config.clone(), me);

    let dirs = config.data_dirs().map(|dir| Ok(std::path::absolute(dir)?.display().to_string()));
    let (shards, dirs) = (plan.cpus.len(), dirs.collect::<io::Result<Vec<_>>>()?.join(" and "));
    let addresses: Vec<_> = listeners.iter().map(|listener| listener.address.to_string()).collect();
    let ready = match &for_peers {
        Some(listener) if !config.cluster.is_broker => {
            format!("node {node} ready on {}, as a controller only, data in {dirs}", listener.address)
        }
        _ => format!(
            "node {node} ready on {}, {shards} shard{}, data in {dirs}, direct I/O {direct_io}",
            addresses.join(" and "),
            if shards == 1 { "" } else { "s" },
        ),
    };
    if let Some(listener) = for_peers {
        accept::start_for_peers(listener, control.clone(), plan.controller_connections)?;
    }
    let advertised =
        listeners.iter().map(|listener| (listener.name.to_string(), listener.advertised.clone())).collect();
    let threads = Threads { cpus: plan.cpus.clone(), listeners: Cell::new(listeners), ready, monitor };
    let stop = stop.inspect(|()| {
        threads.monitor.is_serving.store(false, Relaxed);
        tell_systemd(NotifyState::Stopping);
    });
    life::run(control, directory, drives, plan, advertised, &threads, stop).await
}

struct Threads {
    cpus: Vec<usize>,
    listeners: Cell<Vec<Bound>>,
    /// The line for the log.
    ready: String,
    monitor: Arc<Monitor>,
}

/// It does nothing unless systemd has started the process and waits to hear.
fn tell_systemd(state: NotifyState<'_>) {
    sd_notify::notify(&[state]).unwrap_or_else(|error| tracing::warn!("cannot notify systemd: {error}"));
}

impl Runner<Uring> for Threads {
    fn start_shard(&self, id: usize, main: impl AsyncFnOnce() + Send + 'static) -> io::Result<()> {
        uring::start(&format!("shard-{id}"), Some(self.cpus[id]), main).map(drop)
    }

    fn accept_clients(&self, node: &Arc<Node<Uring>>) -> io::Result<()> {
        self.monitor.node.get_or_init(|| node.clone());
        accept::start(self.listeners.take(), node)
    }

    fn ready(&self) {
        self.monitor.is_serving.store(true, Relaxed);
        tracing::info!("{}", self.ready);
        tell_systemd(NotifyState::Ready);
    }
}

async fn has_direct_io(dir: &Path) -> anyhow::Result<bool> {
    let fix = "choose a writable directory on ext4 or XFS with --data-dir";
    uring::self_test(dir).await.map_err(|error| match error.kind() {
        std::io::ErrorKind::StorageFull => anyhow!("{error}; free some space on that disk"),
        _ => anyhow!("{error}; {fix}"),
    })?;
    if !host::file_system(dir)?.in_memory {
        return Ok(true);
    }
    tracing::warn!("{} is in memory (tmpfs), so nothing in it survives a reboot; {fix}", dir.display());
    Ok(false)
}
