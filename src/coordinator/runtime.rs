//! Runs the groups of each offsets partition on the shard that owns it.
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
use super::{Groups, OFFSETS_TOPIC, Step, log};
use crate::cluster::Image;
use crate::config::GroupConfig;
use crate::partition::{Acks, Partition, Reign};
use crate::platform::{Platform, Priority, Seldom, Signal, timeout};
use crate::types::Offset;

/// The most memory that one shard's groups and offsets may take.
const STATE_MAX_BYTES: usize = 256 << 20;
/// How long a request waits for its partition to load before it is told to try again.
const LOAD_PATIENCE: Duration = Duration::from_secs(2);
/// How long an answer waits for the other replicas, as in Kafka.
const COMMIT_LIMIT: Duration = Duration::from_secs(5);
const RELOAD_DELAY: Duration = Duration::from_secs(1);
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

/// One shard's coordinators.
pub struct Coordinators<P: Platform> {
    shared: Rc<Shared>,
    by_index: RefCell<BTreeMap<i32, Rc<Coordinator<P>>>>,
}

struct Shared {
    config: GroupConfig,
    limit: Usage,
    used: Cell<Usage>,
    warning: Seldom,
    image: RefCell<Image>,
}

impl<P: Platform> Coordinators<P> {
    pub fn new(config: GroupConfig, shards: usize) -> Self {
        let shared = Shared {
            limit: Usage { groups: config.groups_max.div_ceil(shards), bytes: STATE_MAX_BYTES },
            config,
            used: Cell::default(),
            warning: Seldom::every(WARNING_INTERVAL),
            image: RefCell::default(),
        };
        Self { shared: Rc::new(shared), by_index: RefCell::default() }
    }

    /// The shard has come to lead this partition of the offsets topic. Requests may follow at once.
    pub fn open(&self, index: i32, partition: Rc<Partition<P>>) {
        let coordinator = Rc::new(Coordinator {
            index,
            reign: partition.reign(),
            partition,
            shared: self.shared.clone(),
            groups: RefCell::new(Err(CoordinatorLoadInProgress)),
            written: Cell::default(),
            alarm: Cell::default(),
            changed: Signal::default(),
        });
        self.by_index.borrow_mut().insert(index, coordinator.clone());
        P::spawn(Priority::ColdRead, coordinator.load());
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

    pub fn get(&self, index: i32) -> Result<Rc<Coordinator<P>>, ResponseError> {
        self.by_index.borrow().get(&index).cloned().ok_or(NotCoordinator)
    }

    pub fn all(&self) -> Vec<Rc<Coordinator<P>>> {
        self.by_index.borrow().values().cloned().collect()
    }
}

/// The coordinator of one partition's groups. It has a task only while it has groups.
pub struct Coordinator<P: Platform> {
    index: i32,
    partition: Rc<Partition<P>>,
    reign: Reign,
    shared: Rc<Shared>,
    /// Or what requests are told while there are none to be had.
    groups: RefCell<Result<Groups, ResponseError>>,
    /// The end of what has been appended.
    written: Cell<Offset>,
    /// When the timer task wakes, if there is one.
    alarm: Cell<Option<Instant>>,
    /// Raised when loading ends, and when the alarm is brought forward.
    changed: Signal,
}

impl<P: Platform> Coordinator<P> {
    /// Makes a decision, and returns its outcome once the state that it used is committed.
    pub async fn ask<T>(
        self: &Rc<Self>,
        decide: impl FnOnce(&mut Groups, &mut Step<'_>) -> T,
    ) -> Result<T, ResponseError> {
        self.loaded().await;
        let outcome = self.step(decide)?;
        self.settled().await?;
        Ok(outcome)
    }

    /// As `ask`, for an answer that may come from a later decision.
    pub async fn wait<T>(
        self: &Rc<Self>,
        decide: impl FnOnce(&mut Groups, &mut Step<'_>) -> Receiver<T>,
    ) -> Result<T, ResponseError> {
        self.loaded().await;
        let outcome = self.step(decide)?.await.map_err(|_| NotCoordinator)?;
        self.settled().await?;
        Ok(outcome)
    }

    async fn loaded(&self) {
        if self.is_loading() {
            timeout::<P, _>(LOAD_PATIENCE, self.changed.until(|| !self.is_loading())).await;
        }
    }

    fn is_loading(&self) -> bool {
        matches!(*self.groups.borrow(), Err(CoordinatorLoadInProgress))
    }

    async fn settled(&self) -> Result<(), ResponseError> {
        self.groups.borrow().as_ref().map_err(|error| *error)?;
        let committed = self.partition.synced(self.written.get(), self.reign, Acks::InSync);
        match timeout::<P, _>(COMMIT_LIMIT, committed).await {
            Some(Ok(())) => Ok(()),
            Some(Err(NotLeaderOrFollower)) => Err(NotCoordinator),
            _ => Err(CoordinatorNotAvailable),
        }
    }

    /// Sends every waiting member away, and appends nothing more.
    fn unload(&self) {
        if let Ok(groups) = self.groups.replace(Err(NotCoordinator)) {
            self.shared.account(groups.usage(), Usage::default());
        }
        self.changed.raise();
    }

    fn step<T>(
        self: &Rc<Self>,
        decide: impl FnOnce(&mut Groups, &mut Step<'_>) -> T,
    ) -> Result<T, ResponseError> {
        let shared = &self.shared;
        let mut state = self.groups.borrow_mut();
        let groups = state.as_mut().map_err(|error| *error)?;
        if self.partition.check_leading() == Err(NotLeaderOrFollower) {
            return Err(NotCoordinator);
        }
        let before = groups.usage();
        let mut step = Step::new(&shared.config, P::now(), P::wall_ms(), shared.room());
        let outcome = decide(groups, &mut step);
        if step.crowded {
            shared.warn_of_crowding(step.now);
        }
        match log::append(&self.partition, &step.records) {
            Ok(end) => {
                self.written.set(end.unwrap_or(self.written.get()));
                shared.account(before, groups.usage());
                self.wake_by(groups.deadline());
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
        tracing::error!("the groups of {OFFSETS_TOPIC}-{} are unavailable: {problem}", self.index);
        CoordinatorNotAvailable
    }

    async fn load(self: Rc<Self>) {
        let loaded = loop {
            let progress = self.partition.progress();
            progress
                .until(|| self.partition.check_leading() != Err(NotLeaderOrFollower) || !self.is_loading())
                .await;
            let loaded = log::load(&self.partition, self.reign).await;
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
        // It has read records that are not committed yet, and no answer may rest on those until they are.
        let loaded = loaded.map(|(groups, end)| {
            self.written.set(end);
            groups
        });
        self.shared.account(Usage::default(), loaded.as_ref().map(Groups::usage).unwrap_or_default());
        *self.groups.borrow_mut() = loaded;
        // A crash may have come between a topic's deletion and the tombstones of its offsets.
        self.drop_deleted_topics();
        self.step(Groups::resume).ok();
        self.changed.raise();
    }

    fn drop_deleted_topics(self: &Rc<Self>) {
        let image = self.shared.image.borrow();
        self.step(|groups, step| groups.drop_deleted_topics(|id| image.topics.contains_key(&id), step)).ok();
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
            if self.step(Groups::tick).is_err() {
                // Cut off from the cluster, it can decide nothing for now.
                timeout::<P, _>(LOAD_PATIENCE, self.changed.next()).await;
            }
            self.alarm.set(self.groups.borrow().as_ref().ok().and_then(Groups::deadline));
        }
    }
}

impl Shared {
    fn room(&self) -> Usage {
        let (limit, used) = (self.limit, self.used.get());
        Usage {
            groups: limit.groups.saturating_sub(used.groups),
            bytes: limit.bytes.saturating_sub(used.bytes),
        }
    }

    fn account(&self, before: Usage, after: Usage) {
        self.used.update(|used| Usage {
            groups: used.groups + after.groups - before.groups,
            bytes: used.bytes + after.bytes - before.bytes,
        });
    }

    fn warn_of_crowding(&self, now: Instant) {
        if self.warning.is_due(now) {
            let (limit, used) = (self.limit, self.used.get());
            tracing::warn!(
                "refusing more group state: this shard has {} of its {} groups (weirlog.max.groups), in {} of {} MiB; \
                 delete unused groups, or lower offsets.retention.minutes",
                used.groups,
                limit.groups,
                used.bytes >> 20,
                limit.bytes >> 20
            );
        }
    }
}
