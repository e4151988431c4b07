//! A worker's view of who leads each partition. One connection keeps it current for all of the worker's tasks, so
//! they leave a frozen broker as soon as the cluster does, and return to one that leads again.

use std::cell::{Cell, Ref, RefCell};
use std::collections::BTreeMap;
use std::time::Duration;

use futures_lite::future::or;

use super::plan::Plan;
use crate::client::{Cluster, Error, Topic};
use crate::config::Endpoint;
use crate::platform::uring::Uring;
use crate::platform::{Platform, Signal};
use crate::types::NodeId;

const POLL: Duration = Duration::from_millis(50);
/// Finds a broker that leads again, which no request would meet.
const ROUTINE_PERIOD: Duration = Duration::from_secs(2);
/// The wait after a connection ends in trouble, unless leaders change sooner.
const RECONNECT_PAUSE: Duration = Duration::from_millis(100);

/// How much reason there is to look before the routine period is over.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Doubt {
    #[default]
    None,
    /// An answer is late. That is usual under saturation, so only the list of brokers is read.
    Delay,
    Failure,
}

pub struct Leaders {
    topic: RefCell<Topic>,
    brokers: RefCell<BTreeMap<NodeId, Endpoint>>,
    /// Counts changes of the leaders or the brokers.
    version: Cell<u64>,
    changed: Signal,
    doubt: Cell<Doubt>,
}

impl Leaders {
    pub fn new(plan: &Plan) -> Self {
        Self {
            topic: RefCell::new(plan.topic.clone()),
            brokers: RefCell::new(plan.brokers.clone()),
            version: Cell::new(0),
            changed: Signal::default(),
            doubt: Cell::default(),
        }
    }

    pub fn topic(&self) -> Ref<'_, Topic> {
        self.topic.borrow()
    }

    pub fn version(&self) -> u64 {
        self.version.get()
    }

    pub fn lists(&self, address: &Endpoint) -> bool {
        self.brokers.borrow().values().any(|broker| broker == address)
    }

    pub async fn changed_since(&self, version: u64) {
        self.changed.until(|| self.version() != version).await;
    }

    pub fn note_delay(&self) {
        if self.brokers.borrow().len() > 1 {
            self.doubt.update(|doubt| doubt.max(Doubt::Delay));
        }
    }

    /// Waits before another attempt by a task that failed while going by `version`.
    pub async fn pause_after_failure(&self, version: u64) {
        self.doubt.set(Doubt::Failure);
        or(self.changed_since(version), Uring::sleep(RECONNECT_PAUSE)).await;
    }

    /// Keeps the view current, and never returns.
    pub async fn follow(&self, plan: &Plan, on_error: impl Fn(Error)) {
        let (mut cluster, mut due) = (None, Uring::now());
        loop {
            let doubt = if Uring::now() >= due { Doubt::Failure } else { self.doubt.get() };
            self.doubt.set(Doubt::None);
            if doubt == Doubt::Failure {
                due = Uring::now() + ROUTINE_PERIOD;
            }
            if doubt != Doubt::None {
                self.look(plan, &mut cluster, doubt).await.unwrap_or_else(&on_error);
            }
            Uring::sleep(POLL).await;
        }
    }

    async fn look(
        &self,
        plan: &Plan,
        cluster: &mut Option<Cluster<Uring>>,
        doubt: Doubt,
    ) -> Result<(), Error> {
        let cluster = match cluster {
            Some(cluster) => cluster,
            None => cluster.insert(plan.connect().await?),
        };
        cluster.move_home();
        if doubt == Doubt::Delay && *cluster.list_brokers().await? == *self.brokers.borrow() {
            return Ok(());
        }
        let mut topic = cluster.topic(&plan.topic.name).await?;
        // Partitions added during the run are left out.
        topic.partitions.truncate(plan.topic.partitions.len());
        if topic.by_leader() != self.topic().by_leader() || *cluster.brokers() != *self.brokers.borrow() {
            self.topic.replace(topic);
            self.brokers.replace(cluster.brokers().clone());
            self.version.update(|version| version + 1);
            self.changed.raise();
        }
        Ok(())
    }
}
