//! Clients that speak Kafka's protocol to the cluster, and write down all that they send and are told.

mod admin;
mod client;
mod commits;
mod consumers;
mod producers;
mod transactors;

use std::cell::{Cell, RefCell, RefMut};
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use kafka_protocol::messages::TopicName;

pub use admin::Admin;

use super::dice::{millis, within};
use super::history::{History, LogHistory, Outcome, Send, Value};
use super::scenario::{RECKLESS, TRANSACTED, is_compacted};
use crate::config::Endpoint;
use crate::platform::Signal;
use crate::platform::sim::Machine;
use crate::protocol::text;
use crate::types::{Offset, PartitionId, TopicId};

const KEYS: usize = 12;

pub struct Workload {
    pub history: RefCell<History>,
    brokers: Vec<Endpoint>,
    /// The longest that a producer rests between two batches.
    rest_max_ms: usize,
    deleted: RefCell<BTreeSet<TopicId>>,
    /// The partitions that transactions write to.
    transacted: RefCell<Vec<(PartitionId, String)>>,
    stopping: Cell<bool>,
    /// The names of the clients that are running.
    busy: RefCell<Vec<String>>,
    finished: Signal,
}

/// A partition that clients work on.
#[derive(Clone)]
pub struct Target {
    workload: Rc<Workload>,
    pub id: PartitionId,
    pub topic: TopicName,
}

impl Workload {
    pub fn new(brokers: Vec<Endpoint>, rest_max_ms: usize) -> Rc<Self> {
        Rc::new(Self {
            history: RefCell::default(),
            brokers,
            rest_max_ms,
            deleted: RefCell::default(),
            transacted: RefCell::default(),
            stopping: Cell::new(false),
            busy: RefCell::default(),
            finished: Signal::default(),
        })
    }

    pub fn target(self: &Rc<Self>, id: PartitionId, topic: &str) -> Target {
        Target { workload: self.clone(), id, topic: TopicName(text(topic)) }
    }

    /// Sets clients to work on a new partition. Some partitions lack a kind of client, so that they fall idle.
    pub fn start_on(self: &Rc<Self>, id: PartitionId, topic: &str) {
        let name = format!("{topic}-{}", id.index);
        let (compacted, transacted, forfeited) =
            (is_compacted(topic), TRANSACTED.contains(&topic), topic == RECKLESS);
        let log =
            LogHistory { name: name.clone(), compacted, transacted, forfeited, ..LogHistory::default() };
        self.history.borrow_mut().logs.insert(id, log);
        let target = self.target(id, topic);
        self.start(format!("the consumer of {name}"), consumers::follow(target.clone()));
        if transacted {
            self.transacted.borrow_mut().push((id, topic.into()));
            if topic == TRANSACTED[0] {
                self.history.borrow_mut().transactors.entry(name.clone()).or_default();
                self.start(format!("transactional id {name}"), transactors::keep_transacting(target, name));
            }
            return;
        }
        self.start(format!("the idempotent producer of {name}"), producers::idempotent(target.clone()));
        match within(0..4) {
            0 => {}
            kind => self.start(format!("the plain producer of {name}"), producers::plain(target, kind == 1)),
        }
    }

    /// Commits offsets for a partition that is never deleted.
    pub fn start_group(self: &Rc<Self>, group: &str, target: Target) {
        self.history.borrow_mut().groups.entry(group.into()).or_default();
        self.start(format!("group {group}"), commits::keep_committing(target, group.into()));
    }

    fn start(self: &Rc<Self>, name: String, client: impl Future<Output = ()> + 'static) {
        self.busy.borrow_mut().push(name.clone());
        let workload = self.clone();
        Machine::default().spawn(async move {
            client.await;
            let mut busy = workload.busy.borrow_mut();
            let index = busy.iter().position(|other| *other == name).expect("it was added");
            busy.remove(index);
            workload.finished.raise();
        });
    }

    pub fn note_deletion(&self, topic: TopicId) {
        self.deleted.borrow_mut().insert(topic);
    }

    /// Starts nothing new, and waits until every retry has succeeded.
    pub async fn stop(&self) {
        self.stopping.set(true);
        self.finished.until(|| self.busy.borrow().is_empty()).await;
    }

    /// Reads these partitions whole, and then every group's offset of `committed`.
    pub async fn drain(self: &Rc<Self>, targets: Vec<Target>, committed: &Target) {
        for target in targets {
            let name = target.log().name.clone();
            self.start(format!("the last reader of {name}"), consumers::drain(target.clone()));
            if self.history.borrow().transactors.contains_key(&name) {
                self.start(format!("the last instance of {name}"), transactors::read_last(target, name));
            }
        }
        for group in self.history.borrow().groups.keys() {
            self.start(
                format!("the last reader of {group}"),
                commits::read_last(committed.clone(), group.clone()),
            );
        }
        self.stop().await;
    }

    pub fn unfinished(&self) -> String {
        self.busy.borrow().join(", ")
    }
}

impl Target {
    pub fn log(&self) -> RefMut<'_, LogHistory> {
        RefMut::map(self.workload.history.borrow_mut(), |all| {
            all.logs.get_mut(&self.id).expect("it was started")
        })
    }

    fn exists(&self) -> bool {
        !self.workload.deleted.borrow().contains(&self.id.topic)
    }

    fn wants_more(&self) -> bool {
        self.exists() && !self.workload.stopping.get()
    }

    /// Usually short, and now and then long enough for the partition to fall quiet.
    fn rest(&self) -> Duration {
        millis(0..if within(0..60) == 0 { 1500 } else { self.workload.rest_max_ms })
    }

    /// Notes a record as about to be sent.
    fn new_value(&self, producer: Option<i64>, acks_all: bool) -> (Value, u8) {
        let (mut log, key) = (self.log(), within(0..KEYS) as u8);
        let is_open = log.transacted;
        log.sends.push(Send { producer, acks_all, key, is_open, outcome: Outcome::Unknown });
        (log.sends.len() - 1, key)
    }

    /// A value's bytes name it and its partition. A few are large enough to bypass the journal.
    fn payload(&self, value: Value) -> Vec<u8> {
        let seed = self.id.topic.0.as_u64_pair().0 ^ (self.id.index as u64) << 32 ^ value as u64;
        let mut random = fastrand::Rng::with_seed(seed);
        let most = if random.u8(..25) == 0 { 4000 } else { 150 };
        let mut bytes = vec![0; random.usize(16..most)];
        random.fill(&mut bytes);
        bytes[..8].copy_from_slice(&(value as u64).to_be_bytes());
        bytes
    }

    fn value_of(&self, key: Option<&[u8]>, bytes: Option<&[u8]>) -> Option<Value> {
        let value = u64::from_be_bytes(*bytes?.first_chunk()?) as Value;
        (key? == [self.log().sends.get(value)?.key] && bytes? == self.payload(value)).then_some(value)
    }

    fn confirm(&self, end: Offset) {
        let mut log = self.log();
        log.confirmed = log.confirmed.max(end);
    }
}
