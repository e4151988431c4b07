//! A shard: one core's partitions, connections and budgets, and its mailbox for the other threads.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded};
use futures_channel::oneshot;
use futures_lite::future::{or, pending};
use futures_util::future::Either;
use futures_util::{StreamExt, stream};
use kafka_protocol::ResponseError;

use super::fetch_sessions::FetchSessions;
use super::plan::Plan;
use super::view::{ShardId, View};
use crate::cluster::{ControllerHandle, Identity, Topic};
use crate::config::{BrokerConfig, TopicConfig};
use crate::coordinator::{Coordinators, OFFSETS_TOPIC};
use crate::partition::Partition;
use crate::platform::{Budget, Platform, Priority, Signal};
use crate::record::Inflater;
use crate::storage::{Compactor, JournalStart, LogSpec, RecoveredLog, Store};
use crate::types::PartitionId;

/// Kafka accepts 0, which here would keep a core busy.
const CLEANER_BACKOFF_MIN: Duration = Duration::from_millis(10);

type Job<P> = Box<dyn FnOnce(&Rc<Shard<P>>) + Send>;

/// Sends work to a shard. What one thread sends starts in the order sent.
///
/// The queue needs no limit of its own: every job stands for a request that is charged to a budget.
pub struct Mailbox<P: Platform>(UnboundedSender<Job<P>>);

pub struct Inbox<P: Platform>(UnboundedReceiver<Job<P>>);

impl<P: Platform> Clone for Mailbox<P> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<P: Platform> Mailbox<P> {
    pub fn new() -> (Self, Inbox<P>) {
        let (sender, receiver) = unbounded();
        (Self(sender), Inbox(receiver))
    }

    pub fn post(&self, job: impl FnOnce(&Rc<Shard<P>>) + Send + 'static) {
        // A shard ends only when the broker does, and then nobody waits for the job.
        self.0.unbounded_send(Box::new(job)).ok();
    }

    /// Calls `work` on the shard, and then drives the future that it returns for as long as the caller waits.
    pub fn ask<T, F, W>(&self, work: W) -> impl Future<Output = T> + use<P, T, F, W>
    where
        T: Send + 'static,
        F: Future<Output = T> + 'static,
        W: FnOnce(&Rc<Shard<P>>) -> F + Send + 'static,
    {
        let (mut reply, answer) = oneshot::channel();
        self.post(move |shard| {
            let rest = work(shard);
            P::spawn(Priority::Foreground, async move {
                let abandoned = async {
                    reply.cancellation().await;
                    None
                };
                if let Some(value) = or(async { Some(rest.await) }, abandoned).await {
                    reply.send(value).ok();
                }
            });
        });
        async move {
            match answer.await {
                Ok(value) => value,
                Err(oneshot::Canceled) => pending().await,
            }
        }
    }
}

/// What every shard of a broker has in common.
pub struct Node<P: Platform> {
    pub config: Arc<BrokerConfig>,
    pub identity: Identity,
    pub plan: Plan,
    pub controller: ControllerHandle,
    pub mailboxes: Vec<Mailbox<P>>,
}

pub struct Shard<P: Platform> {
    pub id: ShardId,
    pub node: Arc<Node<P>>,
    pub store: Rc<Store<P>>,
    pub inflater: Inflater,
    pub fetch_sessions: RefCell<FetchSessions>,
    pub groups: Coordinators<P>,
    /// Requests are charged by their size, so stalled large ones cannot block small ones. Small fetches
    /// have a budget of their own, because they hold it while they wait.
    requests: [Budget; 4],
    /// Private copies of responses that slow clients have yet to read.
    pub slow_responses: Budget,
    view: RefCell<Rc<View>>,
    partitions: RefCell<BTreeMap<PartitionId, Rc<Partition<P>>>>,
    pub connections: Cell<usize>,
    pub stopping: Cell<bool>,
    /// Raised when the shard starts to stop, and from then on when a connection ends.
    pub stop: Signal,
}

impl<P: Platform> Shard<P> {
    pub async fn start(id: ShardId, node: Arc<Node<P>>, journal: JournalStart) -> io::Result<Rc<Self>> {
        let plan = &node.plan;
        let shard = Rc::new(Self {
            id,
            store: Store::start(node.config.data_dir.clone(), journal, plan.storage.clone()).await?,
            inflater: Inflater::default(),
            fetch_sessions: RefCell::new(FetchSessions::new(
                node.config.fetch_sessions.div_ceil(plan.cpus.len()),
            )),
            groups: Coordinators::new(node.config.groups.clone(), plan.cpus.len()),
            requests: [1, 2, 3, 2].map(|eighths| Budget::new(plan.request_bytes / 8 * eighths)),
            slow_responses: Budget::new(plan.slow_response_bytes),
            view: RefCell::default(),
            partitions: RefCell::default(),
            connections: Cell::new(0),
            stopping: Cell::new(false),
            stop: Signal::default(),
            node,
        });
        P::spawn(Priority::Housekeeping, shard.clone().keep_expiring());
        P::spawn(Priority::Housekeeping, shard.clone().keep_compacting());
        Ok(shard)
    }

    pub async fn serve(self: &Rc<Self>, mut inbox: Inbox<P>) {
        while let Some(job) = inbox.0.next().await {
            job(self);
            P::share_core().await;
        }
    }

    /// As [`Mailbox::ask`], without the hop if `owner` is this shard. Either way `work` keeps its place in line.
    pub fn on<T, F, W>(self: &Rc<Self>, owner: ShardId, work: W) -> impl Future<Output = T> + use<P, T, F, W>
    where
        T: Send + 'static,
        F: Future<Output = T> + 'static,
        W: FnOnce(&Rc<Self>) -> F + Send + 'static,
    {
        if owner == self.id {
            Either::Left(work(self))
        } else {
            Either::Right(self.node.mailboxes[owner].ask(work))
        }
    }

    pub fn view(&self) -> Rc<View> {
        self.view.borrow().clone()
    }

    pub fn set_view(&self, view: View) {
        self.groups.observe(&view.image);
        self.view.replace(Rc::new(view));
    }

    pub fn partition(&self, id: PartitionId) -> Result<Rc<Partition<P>>, ResponseError> {
        self.partitions.borrow().get(&id).cloned().ok_or(ResponseError::UnknownTopicOrPartition)
    }

    pub fn request_budget(&self, is_fetch: bool, frame_bytes: usize) -> &Budget {
        let by_size = usize::from(frame_bytes > 64 << 10) + usize::from(frame_bytes > 2 << 20);
        &self.requests[if is_fetch && by_size == 0 { 0 } else { 1 + by_size }]
    }

    /// A partition that cannot be opened has failed the store, which stops the broker.
    pub async fn open(self: Rc<Self>, logs: Vec<(LogSpec, Option<RecoveredLog>)>) {
        let open = async |(spec, recovered): (LogSpec, _)| {
            if let Ok(partition) = Partition::open(&self.store, &spec, recovered).await {
                let partition = Rc::new(partition);
                if *spec.topic == *OFFSETS_TOPIC {
                    self.groups.open(spec.id.index, partition.clone());
                }
                self.partitions.borrow_mut().insert(spec.id, partition);
            }
            P::share_core().await;
        };
        stream::iter(logs).for_each_concurrent(4, open).await;
    }

    pub fn reconfigure(&self, id: PartitionId, config: Arc<TopicConfig>) {
        if let Ok(partition) = self.partition(id) {
            partition.set_config(config);
        }
    }

    /// Deletes this shard's partitions of a topic that the view no longer has.
    pub async fn remove(self: Rc<Self>, topic: Arc<Topic>) -> io::Result<()> {
        let ids = (0..topic.partitions.len() as i32).map(|index| PartitionId { topic: topic.id, index });
        let owned: Vec<_> = ids.filter(|id| self.partitions.borrow_mut().remove(id).is_some()).collect();
        self.store.remove(&owned).await
    }

    /// Stops reading requests, and waits for the connections to end.
    pub async fn drain(self: Rc<Self>) {
        self.stopping.set(true);
        self.groups.stop();
        self.stop.raise();
        self.stop.until(|| self.connections.get() == 0).await;
    }

    async fn keep_compacting(self: Rc<Self>) {
        let compactor = Compactor::new(self.store.clone(), self.node.plan.compaction_bytes);
        loop {
            P::sleep(self.node.config.cleaner_backoff.max(CLEANER_BACKOFF_MIN)).await;
            let partitions: Vec<_> = self.partitions.borrow().values().cloned().collect();
            for partition in partitions.iter().take_while(|_| !self.stopping.get()) {
                partition.compact(&compactor).await;
                P::share_core().await;
            }
        }
    }

    async fn keep_expiring(self: Rc<Self>) {
        let config = &self.node.config;
        loop {
            P::sleep(config.retention_check_interval).await;
            let partitions: Vec<_> = self.partitions.borrow().values().cloned().collect();
            for partition in partitions.iter().take_while(|_| !self.stopping.get()) {
                partition.expire(P::wall_ms(), config.producer_id_expiration.as_millis() as i64);
                P::share_core().await;
            }
        }
    }
}
