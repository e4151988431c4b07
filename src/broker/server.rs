//! A broker's life: claim the directory and the ports, recover, start the shards, serve, and stop.
//!
//! The control thread runs the quorum and the controller, on an executor of its own.

use std::sync::Arc;

use anyhow::{Context, anyhow};
use futures_lite::future::or;

use super::accept::{self, Bound};
use super::fleet::Fleet;
use super::plan::{Host, Plan};
use super::shard::{Inbox, Mailbox, Node, Shard};
use super::view::View;
use super::{data_dir, metadata_floor};
use crate::cluster::{Controller, Identity, MetadataLog, Quorum, Registration};
use crate::config::BrokerConfig;
use crate::partition::Producers;
use crate::platform::Platform;
use crate::platform::uring::{self, Uring, host};
use crate::storage::{self, JournalStart};
use crate::types::NodeId;

/// Serves until `stop` completes, and then stops cleanly. The process must end when this returns.
pub fn serve(config: BrokerConfig, stop: impl Future<Output = ()> + Send + 'static) -> anyhow::Result<()> {
    let plan = Plan::new(&config, &Host::measure())?;
    // Every other thread inherits this, so the whole broker stays on the shards' CPUs.
    host::confine_thread(&plan.cpus)?;
    uring::start("control", None, async move || run(Arc::new(config), plan, stop).await)?.join()
}

async fn run(config: Arc<BrokerConfig>, plan: Plan, stop: impl Future<Output = ()>) -> anyhow::Result<()> {
    let started = Uring::now();
    let dir = &config.data_dir;
    let listeners = config.listeners.iter().map(|listener| accept::bind(listener, config.listen_backlog));
    let listeners = listeners.collect::<anyhow::Result<Vec<_>>>()?;
    // Held until the process ends, because after a failure the shards may write until then.
    std::mem::forget(data_dir::claim(dir)?);
    let direct_io = check_file_system(&config).await?;

    let identity = Identity::establish::<Uring>(dir, config.node_id.map(NodeId)).await?;
    let me = Arc::new(crate::peer::Me { node: identity.node_id, cluster_id: Default::default() });
    identity.cluster_id.clone().map(|id| me.cluster_id.set(id));
    let quorum = Quorum::open(config.clone(), identity.clone(), me.clone(), None).await?;
    let identity = Identity { cluster_id: me.cluster_id.get().cloned(), ..identity };
    metadata_floor::check::<Uring>(dir, &quorum.image()).await?;
    let (controller, handle) = Controller::new(quorum.clone(), config.clone(), identity.node_id);
    let image = controller.register(&registration(&config, &identity, &listeners)).await?;

    let shards = plan.cpus.len();
    let mut view = View::default();
    // Recovery finishes deletions, which older metadata must not undo.
    metadata_floor::raise::<Uring>(dir, &image).await?;
    let changes = view.advance(image, &config, identity.node_id, shards);
    let specs: Vec<_> = changes.opened.iter().map(|(_, spec)| spec.clone()).collect();
    let recovered = storage::recover::<Uring, Producers>(dir, &specs, shards, &plan.storage).await;
    let recovered = recovered.with_context(|| format!("cannot recover {}", dir.display()))?;
    if !specs.is_empty() {
        tracing::info!("recovered {} partitions in {} ms", specs.len(), (Uring::now() - started).as_millis());
    }

    let (mailboxes, inboxes): (Vec<_>, Vec<_>) = (0..shards).map(|_| Mailbox::new()).unzip();
    let node = Arc::new(Node { config: config.clone(), identity, plan, controller: handle, mailboxes });
    for (id, (inbox, journal)) in inboxes.into_iter().zip(recovered.journals).enumerate() {
        start_shard(id, node.clone(), inbox, journal).await?;
    }
    let fleet = Fleet(node.clone());
    fleet.publish(&view, changes, recovered.logs).await?;
    let addresses =
        listeners.iter().map(|listener| listener.address.to_string()).collect::<Vec<_>>().join(" and ");
    accept::start(listeners, &node)?;
    let (plural, dir) = (if shards == 1 { "" } else { "s" }, std::path::absolute(dir)?);
    let node_id = node.identity.node_id;
    tracing::info!(
        "node {node_id} ready on {addresses}, {shards} shard{plural}, data in {}, direct I/O {direct_io}",
        dir.display()
    );

    let control = controller.run::<Uring>(async |image| fleet.follow(&mut view, image).await);
    let failure =
        async { Err(anyhow!("stopping, so that nothing unsafe is acknowledged: {}", fleet.failure().await)) };
    let clean_stop = async {
        stop.await;
        tracing::info!("stopping");
        fleet.drain().await;
        Ok(fleet.close().await?)
    };
    or(or(failure, control), clean_stop).await?;
    crate::cluster::log::MetadataLog::close(&quorum).await;
    tracing::info!("stopped");
    Ok(())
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

fn registration(config: &BrokerConfig, identity: &Identity, listeners: &[Bound]) -> Registration {
    let listeners =
        listeners.iter().map(|listener| (listener.name.to_string(), listener.advertised.clone())).collect();
    Registration {
        id: identity.node_id,
        directory: identity.directory,
        incarnation: crate::platform::random_uuid::<Uring>(),
        rack: config.rack.clone(),
        listeners,
        inter_broker_listener: config.cluster.inter_broker_listener.clone(),
    }
}

/// The shard runs until the process ends.
async fn start_shard(
    id: usize,
    node: Arc<Node<Uring>>,
    inbox: Inbox<Uring>,
    journal: JournalStart,
) -> anyhow::Result<()> {
    let (report, outcome) = futures_channel::oneshot::channel();
    uring::start(&format!("shard-{id}"), Some(node.plan.cpus[id]), async move || {
        match Shard::start(id, node, journal).await {
            Ok(shard) => {
                report.send(Ok(())).ok();
                shard.serve(inbox).await;
            }
            Err(error) => drop(report.send(Err(error))),
        }
    })?;
    Ok(outcome.await??)
}
