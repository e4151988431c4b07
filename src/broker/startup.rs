//! Recovers a broker's directories, and starts its shards on what they hold.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;

use anyhow::Context;
use futures_channel::oneshot;
use futures_util::future::join_all;
use uuid::Uuid;

use super::drives::Drives;
use super::fleet::Fleet;
use super::mailbox::{Inbox, Mailbox};
use super::metadata_floor;
use super::node::Node;
use super::plan::Plan;
use super::shard::Shard;
use super::view::View;
use crate::cluster::{Control, MetadataLog};
use crate::partition::Producers;
use crate::platform::{Crew, Hand, Network};
use crate::storage::{self, JournalStart};
use crate::types::PartitionId;

/// What differs between a real host and a simulated one.
pub trait Runner<P: Network> {
    /// Runs `main` on the shard's own executor.
    fn start_shard(&self, id: usize, main: impl AsyncFnOnce() + Send + 'static) -> io::Result<()>;
    fn accept_clients(&self, node: &Arc<Node<P>>) -> io::Result<()>;
    /// The node has joined its cluster, and serves.
    fn ready(&self);
}

/// What the controller must hear of this broker's last life.
pub struct Past {
    /// The incarnation that stopped cleanly, if the last one did.
    pub clean_from: Option<Uuid>,
    /// The replicas whose drive is gone.
    pub lost: BTreeSet<PartitionId>,
}

/// What a shard needs to serve: its node, its inbox, and a journal in each directory.
type Orders<P> = (Arc<Node<P>>, Inbox<P>, Vec<JournalStart>);

/// A shard's thread, which may help with recovery until the crew is dropped. It ends if this is dropped unused.
struct Launched<P: Network> {
    orders: oneshot::Sender<Orders<P>>,
    outcome: oneshot::Receiver<io::Result<()>>,
}

impl<P: Network> Launched<P> {
    fn new(runner: &impl Runner<P>, id: usize, hand: Option<Hand>) -> io::Result<Self> {
        let ((orders, ordered), (report, outcome)) = (oneshot::channel(), oneshot::channel());
        let launched = Self { orders, outcome };
        runner.start_shard(id, async move || {
            if let Some(hand) = hand {
                hand.work().await;
            }
            let Ok((node, inbox, journals)) = ordered.await else { return };
            match Shard::start(id, node, journals).await {
                Ok(shard) => {
                    report.send(Ok(())).ok();
                    inbox.serve(&shard).await;
                }
                Err(error) => drop(report.send(Err(error))),
            }
        })?;
        Ok(launched)
    }

    async fn serve(self, orders: Orders<P>) -> anyhow::Result<()> {
        self.orders.send(orders).ok();
        Ok(self.outcome.await??)
    }
}

pub async fn start<P: Network, L: MetadataLog>(
    control: &Control<L>,
    plan: Plan,
    drives: &mut Drives,
    incarnation: Uuid,
    runner: &impl Runner<P>,
) -> anyhow::Result<(Fleet<P>, View, Past)> {
    let (started, config, image) = (P::now(), &control.config, control.log.image());
    let shards = plan.cpus.len();
    metadata_floor::check::<P>(&config.data_dir, &image).await?;
    // Recovery finishes deletions, which older metadata must not undo.
    metadata_floor::raise::<P>(&config.data_dir, &image).await?;
    let mut view = View::new(control.me.node, incarnation, shards);
    let changes = view.advance(image, config);
    let specs = || changes.opened.iter().map(|(_, spec)| spec);
    drives.settle::<P>(&specs().map(|spec| spec.id).collect()).await?;
    let lost: BTreeSet<_> = specs().map(|spec| spec.id).filter(|id| drives.of(*id).is_none()).collect();

    let mut crew = Crew::default();
    let launch = |id| Launched::new(runner, id, (id < plan.recovering_shards).then(|| crew.hire()));
    let launched = (0..shards).map(launch).collect::<io::Result<Vec<_>>>()?;
    let recoveries = config.data_dirs().enumerate().map(async |(drive, dir)| {
        let specs: Vec<_> = specs().filter(|spec| drives.of(spec.id) == Some(drive)).cloned().collect();
        let recovered = storage::recover::<P, Producers>(dir, &specs, shards, &plan.storage, &crew).await;
        recovered.with_context(|| format!("cannot recover {}", dir.display()))
    });
    let recovered = join_all(recoveries).await.into_iter().collect::<anyhow::Result<Vec<_>>>()?;
    let threads = crew.shares(shards);
    drop(crew);
    let agree = |first: &Uuid| recovered.iter().all(|it| it.logs.is_empty() || it.clean_from == Some(*first));
    let clean_from = recovered[0].clean_from.filter(agree);
    let (mut logs, mut journals) = (BTreeMap::new(), vec![Vec::new(); shards]);
    for drive in recovered {
        logs.extend(drive.logs);
        journals.iter_mut().zip(drive.journals).for_each(|(own, journal)| own.push(journal));
    }
    if !logs.is_empty() {
        let (count, ms) = (logs.len(), (P::now() - started).as_millis());
        tracing::info!("recovered {count} partitions in {ms} ms, with {threads} of {shards} shards' CPUs");
    }
    if !lost.is_empty() {
        tracing::warn!("{} replicas are on no drive, and start empty", lost.len());
    }
    // The lists get these only once the controller knows of the loss, when the first view is followed.
    drives.place(lost.iter().copied());

    let (mailboxes, inboxes): (Vec<_>, Vec<_>) = (0..shards).map(|_| Mailbox::new()).unzip();
    let node = Arc::new(Node::new(config.clone(), control.me.clone(), plan, control.handle(), mailboxes));
    for ((shard, inbox), journals) in launched.into_iter().zip(inboxes).zip(journals) {
        shard.serve((node.clone(), inbox, journals)).await?;
    }
    let fleet = Fleet(node);
    fleet.publish(&view, drives, changes, logs).await?;
    runner.accept_clients(&fleet.0)?;
    Ok((fleet, view, Past { clean_from, lost }))
}
