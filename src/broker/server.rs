//! A node on a real host: it claims the directory and the ports, and gives each shard a pinned thread.
//!
//! The control thread runs the quorum and the controller, on an executor of its own.

use std::cell::Cell;
use std::io;
use std::sync::Arc;

use anyhow::anyhow;

use super::accept::{self, Bound};
use super::data_dir;
use super::life::{self, Runner};
use super::node::Node;
use super::plan::{Host, Plan};
use crate::cluster::{Control, Identity, Quorum};
use crate::config::{BrokerConfig, Listener};
use crate::peer::Me;
use crate::platform::uring::{self, Uring, host};
use crate::types::NodeId;

/// Serves until `stop` completes, and then stops cleanly. The process must end when this returns.
pub fn serve(config: BrokerConfig, stop: impl Future<Output = ()> + Send + 'static) -> anyhow::Result<()> {
    let plan = Plan::new(&config, &Host::measure())?;
    // Every other thread inherits this, so the whole broker stays on the shards' CPUs.
    host::confine_thread(&plan.cpus)?;
    uring::start("control", None, async move || run(Arc::new(config), plan, stop).await)?.join()
}

async fn run(config: Arc<BrokerConfig>, plan: Plan, stop: impl Future<Output = ()>) -> anyhow::Result<()> {
    let dir = &config.data_dir;
    let bind = |listener: &Listener| accept::bind(listener, config.listen_backlog);
    let listeners = config.listeners.iter().map(bind).collect::<anyhow::Result<Vec<_>>>()?;
    let for_peers = config.cluster.controller_listener.as_ref().map(bind).transpose()?;
    // Held until the process ends, because after a failure the shards may write until then.
    std::mem::forget(data_dir::claim(dir)?);
    let direct_io = check_file_system(&config).await?;

    let identity = Identity::establish::<Uring>(dir, config.node_id.map(NodeId)).await?;
    let (node, directory) = (identity.node_id, identity.directory);
    let me =
        Arc::new(Me { node, cluster_id: identity.cluster_id.clone().map(Into::into).unwrap_or_default() });
    let inter_broker =
        listeners.iter().find(|listener| *listener.name == config.cluster.inter_broker_listener);
    let address = for_peers.as_ref().or(inter_broker.filter(|_| config.cluster.has_peers()));
    let address = address.map(|listener| listener.advertised.clone());
    let quorum = Quorum::open(config.clone(), identity, me.clone(), address).await?;
    let control = Control::new(quorum, config.clone(), me);

    let (shards, dir) = (plan.cpus.len(), std::path::absolute(dir)?);
    let addresses: Vec<_> = listeners.iter().map(|listener| listener.address.to_string()).collect();
    let ready = match &for_peers {
        Some(listener) if !config.cluster.is_broker => {
            format!(
                "node {node} ready on {}, as a controller only, data in {}",
                listener.address,
                dir.display()
            )
        }
        _ => format!(
            "node {node} ready on {}, {shards} shard{}, data in {}, direct I/O {direct_io}",
            addresses.join(" and "),
            if shards == 1 { "" } else { "s" },
            dir.display()
        ),
    };
    if let Some(listener) = for_peers {
        accept::start_for_peers(listener, control.clone(), plan.connections / 2)?;
    }
    let advertised =
        listeners.iter().map(|listener| (listener.name.to_string(), listener.advertised.clone())).collect();
    let threads = Threads { cpus: plan.cpus.clone(), listeners: Cell::new(listeners), ready };
    life::run(control, directory, plan, advertised, &threads, stop).await
}

struct Threads {
    cpus: Vec<usize>,
    listeners: Cell<Vec<Bound>>,
    /// The line for the log.
    ready: String,
}

impl Runner<Uring> for Threads {
    fn start_shard(&self, id: usize, main: impl AsyncFnOnce() + Send + 'static) -> io::Result<()> {
        uring::start(&format!("shard-{id}"), Some(self.cpus[id]), main).map(drop)
    }

    fn accept_clients(&self, node: &Arc<Node<Uring>>) -> io::Result<()> {
        accept::start(self.listeners.take(), node)
    }

    fn ready(&self) {
        tracing::info!("{}", self.ready);
    }
}

/// Returns whether direct I/O is on, as a word for the log.
async fn check_file_system(config: &BrokerConfig) -> anyhow::Result<&'static str> {
    let dir = &config.data_dir;
    let fix = "choose a writable directory on ext4 or XFS with --data-dir";
    uring::self_test(dir).await.map_err(|error| match error.kind() {
        std::io::ErrorKind::StorageFull => anyhow!("{error}; free some space on that disk"),
        _ => anyhow!("{error}; {fix}"),
    })?;
    if !host::file_system(dir)?.in_memory {
        return Ok("on");
    }
    tracing::warn!("{} is in memory (tmpfs), so nothing in it survives a reboot; {fix}", dir.display());
    Ok("off")
}
