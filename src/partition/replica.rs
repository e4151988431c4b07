//! A replica's role, its high watermark, and appends. Clients are served by the leader alone, and see only
//! what is below the high watermark.
//!
//! `queries`, `transactions`, `leader` and `follower` add the rest of its methods.

use std::cell::{Cell, RefCell};
use std::cmp::Ordering;
use std::io;
use std::rc::Rc;
use std::sync::Arc;

use kafka_protocol::ResponseError;

use super::leadership::Leadership;
use super::{Assignment, Leave, Producers, Stamp, Traffic};
use crate::config::TopicConfig;
use crate::platform::{Bug, Platform, Signal};
use crate::record::{BatchHeader, Rejection, ValidBatch};
use crate::storage::{Compactor, Log, LogSpec, RecoveredLog, Store, Tombstones};
use crate::types::{LeaderEpoch, Offset, PartitionId};

pub struct Partition<P: Platform> {
    pub(super) id: PartitionId,
    pub(super) log: Rc<Log<P>>,
    store: Rc<Store<P>>,
    pub(super) traffic: Cell<Traffic>,
    pub(super) producers: Rc<RefCell<Producers>>,
    /// None before this process has registered, and after the replica has been released.
    pub(super) assignment: RefCell<Option<Assignment>>,
    pub(super) leadership: RefCell<Option<Leadership>>,
    reign: Cell<Reign>,
    pub(super) high: Cell<Offset>,
    committed_bytes: Cell<u64>,
    /// What lies below this did not come from the leader that it follows now.
    pub(super) inherited: Cell<Offset>,
    /// The log is being cut or emptied. It takes no role meanwhile.
    pub(super) repairing: Cell<bool>,
    /// The leader epoch in which its log was found damaged.
    pub(super) damaged_in: Cell<Option<LeaderEpoch>>,
    /// Recovery met damage, so the log may end sooner than it did. Damage that a read meets leaves the rest as it was.
    pub(super) end_unknown: Cell<bool>,
    /// It has heard from nobody for so long that another may lead by now.
    pub(super) cut_off: Cell<bool>,
}

/// A time during which this replica led without a break, and so kept all that it appended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reign(u64);

/// Whose disks an acknowledgement speaks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Acks {
    Leader,
    InSync,
}

/// Where a batch went.
#[derive(Clone, Copy, Debug)]
pub struct Appended {
    pub first: Offset,
    pub end: Offset,
    pub reign: Reign,
    /// The time that the broker stamped on the batch, if the topic has it do so.
    pub append_time_ms: Option<i64>,
}

#[derive(Clone, Copy, Debug)]
pub struct Watermarks {
    pub start: Offset,
    pub high: Offset,
    /// No transaction below this is undecided.
    pub stable: Offset,
    /// Grows by about the bytes that pass the high watermark, so a long poll can tell how much is new.
    pub committed_bytes: u64,
}

impl<P: Platform> Partition<P> {
    /// It has no role until it is given an assignment.
    pub async fn open(
        store: &Rc<Store<P>>,
        spec: &LogSpec,
        recovered: Option<RecoveredLog>,
    ) -> io::Result<Self> {
        let (log, producers) = store.open(spec, recovered).await?;
        Ok(Self {
            id: spec.id,
            high: Cell::new(log.noted_committed()),
            inherited: Cell::new(log.end()),
            end_unknown: Cell::new(log.is_damaged()),
            log,
            store: store.clone(),
            traffic: Cell::default(),
            producers,
            assignment: RefCell::default(),
            leadership: RefCell::default(),
            reign: Cell::default(),
            committed_bytes: Cell::new(0),
            repairing: Cell::new(false),
            damaged_in: Cell::new(None),
            cut_off: Cell::new(false),
        })
    }

    pub fn id(&self) -> PartitionId {
        self.id
    }

    pub fn store(&self) -> &Rc<Store<P>> {
        &self.store
    }

    pub fn traffic(&self) -> Traffic {
        self.traffic.get()
    }

    pub fn is_damaged(&self) -> bool {
        self.log.is_damaged()
    }

    /// As in `cities-0`.
    pub fn name(&self) -> String {
        self.log.name()
    }

    /// Takes the role that the metadata gives it. Returns the assignment that it had.
    pub fn assume(&self, assignment: Option<Assignment>) -> Option<Assignment> {
        // What was committed under the old in-sync set stays so.
        self.high_watermark();
        let epoch = assignment.as_ref().filter(|new| new.leads()).map(|new| new.leader_epoch);
        let leader = assignment.as_ref().and_then(|new| new.leader);
        let before = self.assignment.replace(assignment);
        if leader != before.as_ref().and_then(|old| old.leader) {
            self.inherited.set(self.log.end());
        }
        if epoch != before.as_ref().map(|old| old.leader_epoch)
            && self.leadership.take().is_some()
            && epoch.is_none()
        {
            self.reign.update(|Reign(number)| Reign(number + 1));
        }
        self.take_up_role();
        before
    }

    pub(super) fn take_up_role(&self) {
        if let Some(assignment) =
            self.assignment.borrow().as_ref().filter(|it| it.leads() && !self.repairing.get())
        {
            match &mut *self.leadership.borrow_mut() {
                Some(leadership) => leadership.update(assignment),
                vacant => {
                    self.log.begin_epoch(assignment.leader_epoch);
                    *vacant = Some(Leadership::new(assignment, self.log.end()));
                }
            }
        }
        self.progress().raise();
    }

    /// Waits until no cut of the log is under way. Without an assignment none starts again.
    pub async fn until_whole(&self) {
        self.progress().until(|| !self.repairing.get()).await;
    }

    pub fn leader_epoch(&self) -> LeaderEpoch {
        self.assignment.borrow().as_ref().map_or(LeaderEpoch(-1), |assignment| assignment.leader_epoch)
    }

    pub fn reign(&self) -> Reign {
        self.reign.get()
    }

    pub fn has_followers(&self) -> bool {
        self.leadership.borrow().as_ref().is_some_and(Leadership::has_followers)
    }

    /// Whether a client that believes the leader epoch to be `believed` may be served. Negative is no belief.
    pub fn admit(&self, believed: LeaderEpoch) -> Result<(), ResponseError> {
        let leads = self.leadership.borrow().is_some() && !self.cut_off.get();
        match believed.cmp(&self.leader_epoch()) {
            _ if self.assignment.borrow().is_none() => Err(ResponseError::NotLeaderOrFollower),
            _ if leads && self.log.is_damaged() => Err(ResponseError::KafkaStorageError),
            Ordering::Less if believed.0 >= 0 => Err(ResponseError::FencedLeaderEpoch),
            Ordering::Greater => Err(ResponseError::UnknownLeaderEpoch),
            _ if leads => Ok(()),
            _ => Err(ResponseError::NotLeaderOrFollower),
        }
    }

    /// Whether it leads and can serve.
    pub fn check_leading(&self) -> Result<(), ResponseError> {
        self.admit(LeaderEpoch(-1))
    }

    /// Fails once `reign` is over, after which the log may no longer hold what it did.
    pub fn check_reign(&self, reign: Reign) -> Result<(), ResponseError> {
        if reign == self.reign() { Ok(()) } else { Err(ResponseError::NotLeaderOrFollower) }
    }

    /// A leader's is worked out when it is asked for. It never falls while the replica leads.
    pub(super) fn high_watermark(&self) -> Offset {
        let (high, durable) = (self.high.get(), self.log.durable());
        let leadership = self.leadership.borrow();
        let Some(leadership) = leadership.as_ref().filter(|_| high < durable) else { return high };
        let Some(new) = leadership.committed(durable).filter(|new| *new > high) else { return high };
        let waiting_bytes = self.log.durable_bytes().saturating_sub(self.committed_bytes.get());
        let passed_bytes = u128::from(waiting_bytes) * (new - high) as u128 / (durable - high) as u128;
        self.committed_bytes.update(|bytes| bytes + (passed_bytes as u64).max(1));
        self.high.set(new);
        self.log.settle(new);
        if leadership.has_followers() {
            self.log.note_committed(new);
        }
        new
    }

    pub fn watermarks(&self) -> Watermarks {
        let (start, high) = (self.log.start(), self.high_watermark());
        let stable = self.log.transactions().stable_below(high) + i64::from(Bug::StableOffByOne.is_planted());
        Watermarks {
            start,
            high,
            stable: stable.max(start).min(high),
            committed_bytes: self.committed_bytes.get(),
        }
    }

    /// Raised when the watermarks may have moved or the role has changed.
    pub fn progress(&self) -> &Signal {
        self.log.progress()
    }

    pub fn is_short_of_replicas(&self) -> bool {
        self.leadership.borrow().as_ref().is_some_and(Leadership::is_short_of_replicas)
    }

    pub fn knows_producer(&self, id: i64) -> bool {
        self.producers.borrow().knows(id)
    }

    /// Appends a batch, unless it is a retry, which gets its original place.
    pub fn append(
        &self,
        batch: ValidBatch,
        leave: Option<Leave>,
        now_ms: i64,
    ) -> Result<Appended, Rejection> {
        self.check_leading()?;
        let retried = self.producers.borrow().check(&batch.header)?;
        if let Some(original) = retried {
            return Ok(self.placed(&batch.header, original.first, original.max_timestamp));
        }
        self.check_membership(&batch.header, leave)?;
        Ok(self.append_new(batch, leave.map(|leave| leave.stamp), now_ms))
    }

    pub(super) fn append_new(&self, batch: ValidBatch, stamp: Option<Stamp>, now_ms: i64) -> Appended {
        let header = batch.header;
        let (produced_bytes, produced_records) = (header.size() as u64, header.record_count.get() as u64);
        self.traffic.update(|total| total + Traffic { produced_bytes, produced_records, fetched_bytes: 0 });
        let first = self.log.append(batch, self.leader_epoch(), now_ms);
        if let Some(stamp) = stamp {
            self.producers.borrow_mut().note_stamp(header.author().id, stamp);
        }
        self.placed(&header, first, header.max_timestamp.get())
    }

    fn placed(&self, header: &BatchHeader, first: Offset, time_ms: i64) -> Appended {
        let append_time_ms = header.has_log_append_time().then_some(time_ms);
        Appended { first, end: first + header.record_count.get().into(), reign: self.reign(), append_time_ms }
    }

    pub fn end(&self) -> Offset {
        self.log.end()
    }

    /// Waits until what lies below `end` in this reign is synced as `acks` asks. After an error it may or may
    /// not be.
    pub async fn synced(&self, end: Offset, reign: Reign, acks: Acks) -> Result<(), ResponseError> {
        let acks = if Bug::AcknowledgeEarly.is_planted() { Acks::Leader } else { acks };
        loop {
            self.check_reign(reign)?;
            match acks {
                Acks::Leader if self.log.durable() >= end => return Ok(()),
                Acks::InSync if self.high_watermark() >= end => return Ok(()),
                Acks::InSync if self.is_short_of_replicas() => {
                    return Err(ResponseError::NotEnoughReplicasAfterAppend);
                }
                Acks::InSync if self.cut_off.get() => return Err(ResponseError::NotLeaderOrFollower),
                _ => self.progress().next().await,
            }
        }
    }

    /// Applies retention, and forgets producers that have been silent for `producer_expiry_ms`.
    pub fn expire(&self, now_ms: i64, producer_expiry_ms: i64) {
        if !self.log.is_damaged() && !self.repairing.get() {
            self.log.expire(self.high_watermark(), now_ms);
            let is_open = |id| self.log.transactions().open_by(id).is_some();
            self.producers.borrow_mut().expire(now_ms.saturating_sub(producer_expiry_ms), is_open);
        }
    }

    pub fn producer_count(&self) -> usize {
        self.producers.borrow().count()
    }

    pub fn keep_producers(&self, count: usize, now_ms: i64) {
        self.producers.borrow_mut().keep_at_most(count, now_ms);
    }

    pub async fn compact(&self, compactor: &Compactor<P>) {
        let all_in_sync = |it: &Assignment| it.in_sync && it.others.iter().all(|(_, in_sync)| *in_sync);
        let tombstones = if self.assignment.borrow().as_ref().is_some_and(all_in_sync) {
            Tombstones::Expire
        } else {
            Tombstones::Stay
        };
        if !self.repairing.get() {
            compactor.compact(&self.log, self.high_watermark(), tombstones).await;
        }
    }

    pub fn size_bytes(&self) -> u64 {
        self.log.size_bytes()
    }

    pub fn set_config(&self, config: Arc<TopicConfig>) {
        self.log.set_config(config);
    }

    /// Moves the start up to `before`, or to the high watermark, and returns it. The next checkpoint makes it durable.
    pub fn delete_records(&self, before: Option<Offset>) -> Result<Offset, ResponseError> {
        self.check_leading()?;
        let before = before.unwrap_or(self.high_watermark());
        if before < Offset(0) || before > self.high_watermark() {
            return Err(ResponseError::OffsetOutOfRange);
        }
        self.log.advance_start(before);
        self.progress().raise();
        Ok(self.log.start())
    }

    /// Waits until no replica that may lead still has records below `start`.
    pub async fn deleted_everywhere(&self, start: Offset) -> Result<(), ResponseError> {
        while !self
            .leadership
            .borrow()
            .as_ref()
            .ok_or(ResponseError::NotLeaderOrFollower)?
            .all_start_from(start)
        {
            self.progress().next().await;
        }
        Ok(())
    }
}
