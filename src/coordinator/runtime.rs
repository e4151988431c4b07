//! Runs the machine of each partition of an internal topic on the shard that owns it.
//!
//! State changes when a decision is made, before its records are committed. So every answer waits for all that
//! was appended before it, and no client hears of something that a crash could undo.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use futures_channel::oneshot::Receiver;
use imbl::ordmap::DiffItem;
use kafka_protocol::ResponseError::{self, *};

use super::step::Usage;
use super::{Machine, Step, log};
use crate::cluster::Image;
use crate::partition::{Acks, Partition, Reign, Stamp};
use crate::platform::{Platform, Priority, Seldom, Signal, timeout};

/// How long a request waits for its partition to load before it is told to try again.
const LOAD_PATIENCE: Duration = Duration::from_secs(2);
/// How long an answer waits for the other replicas, as in Kafka.
const COMMIT_LIMIT: Duration = Duration::from_secs(5);
const RELOAD_DELAY: Duration = Duration::from_secs(1);
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

/// One shard's coordinators.
pub struct Coordinators<P: Platform, M: Machine> {
    shared: Rc<Shared<M>>,
    by_index: RefCell<BTreeMap<i32, Rc<Coordinator<P, M>>>>,
}

struct Shared<M: Machine> {
    config: M::Config,
    limit: Usage,
    used: Cell<Usage>,
    warning: Seldom,
    image: RefCell<Image>,
}

impl<P: Platform, M: Machine> Coordinators<P, M> {
    pub fn new(config: M::Config, count_max: usize, bytes_max: usize) -> Self {
        let shared = Shared {
            limit: Usage { count: count_max, bytes: bytes_max },
            config,
            used: Cell::default(),
            warning: Seldom::every(WARNING_INTERVAL),
            image: RefCell::default(),
        };
        Self { shared: Rc::new(shared), by_index: RefCell::default() }
    }

    /// The shard has come to lead this partition. Requests may follow at once.
    pub fn open(&self, index: i32, partition: Rc<Partition<P>>) -> Rc<Coordinator<P, M>> {
        let coordinator = Rc::new(Coordinator {
            index,
            reign: partition.reign(),
            partition,
            shared: self.shared.clone(),
            machine: RefCell::new(Err(CoordinatorLoadInProgress)),
            owes_sweep: Cell::new(false),
            alarm: Cell::default(),
            changed: Signal::default(),
            stepped: Signal::default(),
        });
        self.by_index.borrow_mut().insert(index, coordinator.clone());
        P::spawn(Priority::ColdRead, coordinator.clone().load());
        coordinator
    }

    /// The shard has new metadata. Offsets in topics that it lacks are gone when this returns.
    pub fn observe(&self, image: &Image) {
        let before = self.shared.image.replace(image.clone());
        if before.topics.diff(&image.topics).any(|change| matches!(change, DiffItem::Remove(..))) {
            self.all().iter().for_each(Coordinator::drop_deleted_topics);
        }
    }

    /// The shard no longer leads this partition.
    pub fn close(&self, index: i32) {
        self.by_index.borrow_mut().remove(&index).into_iter().for_each(|coordinator| coordinator.unload());
    }

    pub fn stop(&self) {
        self.all().iter().for_each(|coordinator| coordinator.unload());
    }

    pub fn get(&self, index: i32) -> Result<Rc<Coordinator<P, M>>, ResponseError> {
        self.by_index.borrow().get(&index).cloned().ok_or(NotCoordinator)
    }

    /// What `add` takes from each machine. A damaged partition does not hide the others.
    pub async fn gather<T>(&self, add: impl Fn(&M, &mut Vec<T>)) -> Result<Vec<T>, ResponseError> {
        let mut all = Vec::new();
        for coordinator in self.all() {
            if coordinator.ask(|machine, _| add(machine, &mut all)).await == Err(CoordinatorLoadInProgress) {
                return Err(CoordinatorLoadInProgress);
            }
            P::share_core().await;
        }
        Ok(all)
    }

    pub fn all(&self) -> Vec<Rc<Coordinator<P, M>>> {
        self.by_index.borrow().values().cloned().collect()
    }
}

/// The coordinator of one partition. It has a task only while its machine has a deadline.
pub struct Coordinator<P: Platform, M: Machine> {
    index: i32,
    partition: Rc<Partition<P>>,
    reign: Reign,
    shared: Rc<Shared<M>>,
    /// Or what requests are told while there is none to be had.
    machine: RefCell<Result<M, ResponseError>>,
    /// A topic was deleted while it could decide nothing, as when it was cut off.
    owes_sweep: Cell<bool>,
    /// When the timer task wakes, if there is one.
    alarm: Cell<Option<Instant>>,
    /// Raised when loading ends, and when the alarm is brought forward.
    changed: Signal,
    /// Raised by each decision, and when the machine comes or goes.
    stepped: Signal,
}

impl<P: Platform, M: Machine> Coordinator<P, M> {
    /// Makes a decision, and returns its outcome once the state that it used is committed.
    pub async fn ask<T>(
        self: &Rc<Self>,
        decide: impl FnOnce(&mut M, &mut Step<'_, M>) -> T,
    ) -> Result<T, ResponseError> {
        self.ask_stamped(decide).await.map(|(outcome, _)| outcome)
    }

    /// As `ask`, and says when the decision was made.
    pub async fn ask_stamped<T>(
        self: &Rc<Self>,
        decide: impl FnOnce(&mut M, &mut Step<'_, M>) -> T,
    ) -> Result<(T, Stamp), ResponseError> {
        self.loaded().await;
        let outcome = self.step(decide)?;
        let stamp = Stamp(self.partition.leader_epoch(), self.partition.end());
        self.settled().await?;
        Ok((outcome, stamp))
    }

    /// Waits until `look` finds something, which need not be committed. `None` once the machine is gone.
    pub async fn until<T>(&self, mut look: impl FnMut(&mut M) -> Option<T>) -> Option<T> {
        loop {
            let found = self.machine.borrow_mut().as_mut().map(&mut look).map_err(|error| *error);
            match found {
                Ok(None) | Err(CoordinatorLoadInProgress) => self.stepped.next().await,
                found => return found.ok()?,
            }
        }
    }

    /// Whether its machine is loaded, and has not gone since.
    pub fn is_running(&self) -> bool {
        self.machine.borrow().is_ok()
    }

    /// As `ask`, for an answer that may come from a later decision.
    pub async fn wait<T>(
        self: &Rc<Self>,
        decide: impl FnOnce(&mut M, &mut Step<'_, M>) -> Receiver<T>,
    ) -> Result<T, ResponseError> {
        self.loaded().await;
        let outcome = self.step(decide)?.await.map_err(|_| NotCoordinator)?;
        self.settled().await?;
        Ok(outcome)
    }

    async fn loaded(self: &Rc<Self>) {
        if self.is_loading() {
            timeout::<P, _>(LOAD_PATIENCE, self.changed.until(|| !self.is_loading())).await;
        }
        if self.owes_sweep.get() {
            self.drop_deleted_topics();
        }
    }

    fn is_loading(&self) -> bool {
        matches!(*self.machine.borrow(), Err(CoordinatorLoadInProgress))
    }

    async fn settled(&self) -> Result<(), ResponseError> {
        self.machine.borrow().as_ref().map_err(|error| *error)?;
        let committed = self.partition.synced(self.partition.end(), self.reign, Acks::InSync);
        match timeout::<P, _>(COMMIT_LIMIT, committed).await {
            Some(Ok(())) => Ok(()),
            Some(Err(NotLeaderOrFollower)) => Err(NotCoordinator),
            _ => Err(CoordinatorNotAvailable),
        }
    }

    /// Sends every waiting member away, and appends nothing more.
    fn unload(&self) {
        if let Ok(machine) = self.machine.replace(Err(NotCoordinator)) {
            self.shared.account(machine.usage(), Usage::default());
        }
        self.changed.raise();
        self.stepped.raise();
    }

    fn step<T>(
        self: &Rc<Self>,
        decide: impl FnOnce(&mut M, &mut Step<'_, M>) -> T,
    ) -> Result<T, ResponseError> {
        let shared = &self.shared;
        let mut state = self.machine.borrow_mut();
        let machine = state.as_mut().map_err(|error| *error)?;
        if self.partition.check_leading() == Err(NotLeaderOrFollower) {
            return Err(NotCoordinator);
        }
        let before = machine.usage();
        let mut step = Step::new(&shared.config, P::now(), P::wall_ms(), shared.room());
        let outcome = decide(machine, &mut step);
        if step.crowded {
            shared.warn_of_crowding(step.now);
        }
        self.stepped.raise();
        match log::append(&self.partition, &step) {
            Ok(()) => {
                shared.account(before, machine.usage());
                self.wake_by(machine.deadline());
                Ok(outcome)
            }
            Err(error) => {
                // The state is now ahead of the log, so none of it may be served.
                shared.account(before, Usage::default());
                *state = Err(self.give_up(format_args!("it cannot be written ({error})")));
                Err(CoordinatorNotAvailable)
            }
        }
    }

    fn give_up(&self, problem: impl std::fmt::Display) -> ResponseError {
        tracing::error!("the {} of {}-{} are unavailable: {problem}", M::HOLDS, M::TOPIC, self.index);
        CoordinatorNotAvailable
    }

    async fn load(self: Rc<Self>) {
        let may_go_on = || self.partition.check_leading() != Err(NotLeaderOrFollower) || !self.is_loading();
        let loaded = loop {
            self.partition.progress().until(may_go_on).await;
            let loaded = log::load(&self.partition, self.reign).await;
            // While it is cut off it cannot resume the machine, which would then keep no time.
            self.partition.progress().until(may_go_on).await;
            match loaded {
                _ if !self.is_loading() => return,
                Err(log::LoadError::Unreadable(_, NotLeaderOrFollower)) => {}
                // A failed read fences nothing, so no other replica would take over.
                Err(log::LoadError::Unreadable(_, KafkaStorageError))
                    if self.partition.check_leading().is_ok() =>
                {
                    P::sleep(RELOAD_DELAY).await;
                }
                loaded => break loaded.map_err(|error| self.give_up(error)),
            }
        };
        self.shared.account(Usage::default(), loaded.as_ref().map(M::usage).unwrap_or_default());
        *self.machine.borrow_mut() = loaded;
        // A crash may have come between a topic's deletion and the tombstones of its offsets.
        self.drop_deleted_topics();
        self.step(M::resume).ok();
        self.changed.raise();
        self.stepped.raise();
    }

    fn drop_deleted_topics(self: &Rc<Self>) {
        let image = self.shared.image.borrow();
        let swept =
            self.step(|machine, step| machine.drop_deleted_topics(|id| image.topics.contains_key(&id), step));
        self.owes_sweep.set(swept.is_err());
    }

    fn wake_by(self: &Rc<Self>, deadline: Option<Instant>) {
        let Some(deadline) = deadline else { return };
        match self.alarm.get() {
            Some(alarm) if alarm <= deadline => return,
            Some(_) => self.changed.raise(),
            None => P::spawn(Priority::Foreground, self.clone().keep_time()),
        }
        self.alarm.set(Some(deadline));
    }

    async fn keep_time(self: Rc<Self>) {
        while let Some(alarm) = self.alarm.get() {
            timeout::<P, _>(alarm.saturating_duration_since(P::now()), self.changed.next()).await;
            if self.step(M::tick).is_err() {
                // Cut off from the cluster, it can decide nothing for now.
                timeout::<P, _>(LOAD_PATIENCE, self.changed.next()).await;
            }
            self.alarm.set(self.machine.borrow().as_ref().ok().and_then(M::deadline));
        }
    }
}

impl<M: Machine> Shared<M> {
    fn room(&self) -> Usage {
        let (limit, used) = (self.limit, self.used.get());
        Usage { count: limit.count.saturating_sub(used.count), bytes: limit.bytes.saturating_sub(used.bytes) }
    }

    fn account(&self, before: Usage, after: Usage) {
        self.used.update(|used| Usage {
            count: used.count + after.count - before.count,
            bytes: used.bytes + after.bytes - before.bytes,
        });
    }

    fn warn_of_crowding(&self, now: Instant) {
        if self.warning.is_due(now) {
            let (limit, used) = (self.limit, self.used.get());
            tracing::warn!(
                "refusing more state: this shard has {} of its {} {} ({}), in {} of {} MiB; {}",
                used.count,
                limit.count,
                M::HOLDS,
                M::LIMIT_KEY,
                used.bytes >> 20,
                limit.bytes >> 20,
                M::ADVICE
            );
        }
    }
}
