//! A shard: one core's partitions, connections and budgets. `replicas` adds the rest of its methods.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{Either, join_all};
use kafka_protocol::ResponseError;

use super::drives::DriveId;
use super::fetch_sessions::FetchSessions;
use super::node::Node;
use super::replication::{self, Replication};
use super::request_memory::RequestMemory;
use super::transactions::Couriers;
use super::turns::Turns;
use super::view::{ShardId, View};
use crate::coordinator::{Coordinators, Groups, Transactions};
use crate::partition::{Partition, Traffic};
use crate::platform::{Budget, Platform, Priority, Seldom, Signal};
use crate::record::Inflater;
use crate::storage::{Compactor, JournalStart, Store};
use crate::types::{PartitionId, TopicId};

/// Kafka accepts 0, which here would keep a core busy.
const CLEANER_BACKOFF_MIN: Duration = Duration::from_millis(10);
/// Anybody can cause a denial or a failed login, so those must not fill the log.
const NOTICE_INTERVAL: Duration = Duration::from_millis(100);
/// What a partition's knowledge of one producer costs, with its copies in checkpoints.
const PRODUCER_BYTES: usize = 384;
const PRODUCERS_CHECK_INTERVAL: Duration = Duration::from_millis(250);

pub struct Shard<P: Platform> {
    pub id: ShardId,
    pub node: Arc<Node<P>>,
    /// One for each data directory.
    pub stores: Vec<Rc<Store<P>>>,
    pub inflater: Inflater,
    pub fetch_sessions: RefCell<FetchSessions>,
    pub groups: Coordinators<P, Groups>,
    pub transactions: Coordinators<P, Transactions>,
    pub couriers: Couriers,
    pub replication: Replication,
    pub requests: RequestMemory,
    pub turns: Turns<P>,
    /// Large responses that are being sent. It never holds one back: while it is overdrawn, they get less time.
    pub large_responses: Budget,
    /// Large answers that list what is stored, from their encoding until they are sent.
    pub inventories: Budget,
    /// Private copies of responses that slow clients have yet to read.
    pub slow_responses: Budget,
    view: RefCell<Rc<View>>,
    pub view_changed: Signal,
    pub(super) partitions: RefCell<BTreeMap<PartitionId, Rc<Partition<P>>>>,
    /// Of replicas that have left, so that a topic's counters never fall.
    pub past_traffic: RefCell<BTreeMap<TopicId, Traffic>>,
    pub denial_notice: Seldom,
    pub login_warning: Seldom,
    pub connections: Cell<usize>,
    pub stopping: Cell<bool>,
    /// Raised when the shard starts to stop, and from then on when a connection ends.
    pub stop: Signal,
}

impl<P: Platform> Shard<P> {
    pub async fn start(id: ShardId, node: Arc<Node<P>>, journals: Vec<JournalStart>) -> io::Result<Rc<Self>> {
        let (plan, config) = (&node.plan, &node.config);
        let share = |total: usize| total.div_ceil(plan.cpus.len());
        let mut stores = Vec::new();
        for (dir, journal) in config.data_dirs().zip(journals) {
            stores.push(Store::start(dir.clone(), journal, plan.storage.clone()).await?);
        }
        let shard = Rc::new(Self {
            id,
            stores,
            past_traffic: RefCell::default(),
            denial_notice: Seldom::every(NOTICE_INTERVAL),
            login_warning: Seldom::every(NOTICE_INTERVAL),
            inflater: Inflater::new(plan.state_bytes),
            fetch_sessions: RefCell::new(FetchSessions::new(share(config.fetch_sessions))),
            groups: Coordinators::new(
                config.groups.clone(),
                share(config.groups.groups_max),
                plan.state_bytes,
            ),
            transactions: Coordinators::new(
                config.transactions.clone(),
                share(config.transactions.ids_max),
                plan.state_bytes,
            ),
            couriers: Couriers::default(),
            replication: Replication::new(plan.replication_bytes),
            requests: RequestMemory::new(plan.request_bytes),
            turns: Turns::new(),
            large_responses: Budget::new(plan.slow_response_bytes),
            inventories: Budget::new(plan.slow_response_bytes),
            slow_responses: Budget::new(plan.slow_response_bytes),
            view: RefCell::default(),
            view_changed: Signal::default(),
            partitions: RefCell::default(),
            connections: Cell::new(0),
            stopping: Cell::new(false),
            stop: Signal::default(),
            node,
        });
        P::spawn(Priority::Housekeeping, shard.clone().keep_expiring());
        P::spawn(Priority::Housekeeping, shard.clone().keep_compacting());
        P::spawn(Priority::Foreground, shard.clone().keep_producers_few());
        P::spawn(Priority::Foreground, replication::keep_reporting(shard.clone()));
        Ok(shard)
    }

    /// As `Mailbox::ask`, without the hop if `owner` is this shard. Either way `work` keeps its place in line.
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

    /// As `on`, for every shard at once.
    pub async fn on_each<T: Send + 'static, F: Future<Output = T> + 'static>(
        self: &Rc<Self>,
        work: impl FnOnce(&Rc<Self>) -> F + Copy + Send + 'static,
    ) -> Vec<T> {
        join_all((0..self.node.mailboxes.len()).map(|owner| self.on(owner, work))).await
    }

    pub fn view(&self) -> Rc<View> {
        self.view.borrow().clone()
    }

    pub fn set_view(&self, view: View) {
        self.groups.observe(&view.image);
        self.view.replace(Rc::new(view));
        self.view_changed.raise();
        self.replication.news.raise();
    }

    pub fn partition(&self, id: PartitionId) -> Result<Rc<Partition<P>>, ResponseError> {
        self.partitions.borrow().get(&id).cloned().ok_or(ResponseError::UnknownTopicOrPartition)
    }

    /// For the drive that holds this group or transactional id. Call it on their owner.
    pub fn disk_is_low_for(&self, topic: &str, key: &str) -> bool {
        let partition = self.view().holding(topic, key).and_then(|id| self.partition(id).ok());
        partition.is_some_and(|it| it.store().disk_is_low())
    }

    pub fn partitions(&self) -> Vec<Rc<Partition<P>>> {
        self.partitions.borrow().values().cloned().collect()
    }

    #[cfg(test)]
    pub fn visit_partitions(&self, visit: impl FnMut(&Rc<Partition<P>>)) {
        self.partitions.borrow().values().for_each(visit);
    }

    pub fn drive_of(&self, partition: &Partition<P>) -> DriveId {
        self.stores.iter().position(|store| Rc::ptr_eq(store, partition.store())).expect("it is this shard's")
    }

    /// Several may have one name.
    pub fn budgets(&self) -> impl Iterator<Item = (&'static str, &Budget)> {
        let own = [("slow_responses", &self.slow_responses), ("replication", &*self.replication.memory)];
        let requests = self.requests.budgets().map(|budget| ("requests", budget));
        requests.chain(own).chain(self.stores.iter().flat_map(|store| store.budgets()))
    }

    /// How long the oldest unfinished commit has waited.
    pub fn stalled_for(&self) -> Duration {
        self.stores.iter().map(|store| store.stalled_for()).max().unwrap_or_default()
    }

    /// Stops reading requests, and waits for the connections to end.
    pub async fn drain(self: Rc<Self>) {
        self.stopping.set(true);
        self.groups.stop();
        self.transactions.stop();
        self.stop.raise();
        self.stop.until(|| self.connections.get() == 0).await;
    }

    async fn keep_compacting(self: Rc<Self>) {
        let compactors: Vec<_> = self
            .stores
            .iter()
            .map(|store| Compactor::new(store.clone(), self.node.plan.compaction_bytes))
            .collect();
        loop {
            P::sleep(self.node.config.cleaner_backoff.max(CLEANER_BACKOFF_MIN)).await;
            for partition in self.partitions().iter().take_while(|_| !self.stopping.get()) {
                partition.compact(&compactors[self.drive_of(partition)]).await;
                P::share_core().await;
            }
        }
    }

    /// When the partitions know too many producers between them, those that know the most forget some.
    async fn keep_producers_few(self: Rc<Self>) {
        let (most, warning) =
            (self.node.plan.state_bytes / PRODUCER_BYTES, Seldom::every(Duration::from_secs(60)));
        loop {
            P::sleep(PRODUCERS_CHECK_INTERVAL).await;
            let total = |each: usize| -> usize {
                self.partitions.borrow().values().map(|it| it.producer_count().min(each)).sum()
            };
            if total(usize::MAX) <= most {
                continue;
            }
            let halves = std::iter::successors(Some(most), |each| Some(each / 2));
            let each = halves.take_while(|each| *each > 1).find(|each| total(*each) <= most).unwrap_or(1);
            if warning.is_due(P::now()) {
                tracing::warn!(
                    "this shard knows more than {most} producers, so each partition forgets all but its latest {each}; \
                     have producers live longer, or raise weirlog.memory.bytes"
                );
            }
            for partition in self.partitions() {
                partition.keep_producers(each, P::wall_ms());
                P::share_core().await;
            }
        }
    }

    async fn keep_expiring(self: Rc<Self>) {
        let config = &self.node.config;
        loop {
            P::sleep(config.retention_check_interval).await;
            for partition in self.partitions().iter().take_while(|_| !self.stopping.get()) {
                partition.expire(P::wall_ms(), config.producer_id_expiration.as_millis() as i64);
                P::share_core().await;
            }
        }
    }
}
