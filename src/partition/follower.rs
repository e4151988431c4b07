//! A follower's side of replication: it asks from the end of what it has synced, and does as it is told.
//!
//! Everything here names the leader epoch that it belongs to, and does nothing once that is over.

use std::io;
use std::path::PathBuf;

use bytes::Bytes;

use super::{Ask, Delivery, News, Partition};
use crate::platform::{Bug, Platform};
use crate::record::{Batch, ValidBatch, batches};
use crate::storage::Store;
use crate::types::{LeaderEpoch, Offset};

#[derive(Debug, thiserror::Error)]
pub enum CopyError {
    #[error("the leader does not serve it")]
    Refused,
    #[error("the leader sent a batch that is damaged or out of place at offset {0}")]
    BadBatch(Offset),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl<P: Platform> Partition<P> {
    pub fn follows_in(&self, epoch: LeaderEpoch) -> bool {
        self.assignment.borrow().as_ref().is_some_and(|it| it.leader_epoch == epoch && it.source().is_some())
    }

    /// As far as this replica knows.
    pub fn is_in_sync(&self) -> bool {
        self.assignment.borrow().as_ref().is_some_and(|assignment| assignment.in_sync)
    }

    fn is_at_rest(&self) -> bool {
        !self.repairing.get() && self.log.durable() == self.log.end()
    }

    /// The next ask, once all that came before is synced. `None` if the epoch is over or the log is damaged.
    pub async fn next_ask(&self, epoch: LeaderEpoch, max_bytes: usize) -> Option<Ask> {
        let may_ask = || self.follows_in(epoch) && !self.log.is_damaged();
        self.progress().until(|| !may_ask() || self.is_at_rest()).await;
        may_ask().then(|| Ask {
            id: self.id,
            leader_epoch: epoch,
            last_epoch: self.log.last_epoch(),
            start: self.log.start(),
            high: self.high.get(),
            next: self.log.end(),
            max_bytes,
        })
    }

    /// Acts on the answer to `ask`. It must not be dropped unfinished.
    pub async fn absorb(&self, store: &Store<P>, ask: &Ask, delivery: Delivery) -> Result<(), CopyError> {
        let is_current = || self.follows_in(ask.leader_epoch) && !self.log.is_damaged();
        if !is_current() {
            return Ok(());
        }
        match delivery {
            Delivery::Refused if Bug::TruncateToWatermark.is_planted() && self.high.get() < ask.next => {
                self.cut(store, self.high.get()).await?;
            }
            Delivery::Refused => return Err(CopyError::Refused),
            Delivery::StartOver { start } => drop(self.repair(store.reset(&self.log, start)).await?),
            Delivery::Diverged { epoch, end } => {
                let cut = self.log.end_of_epoch(epoch).map_or(end, |(_, own_end)| own_end.min(end));
                self.cut(store, cut).await?;
            }
            Delivery::Batches { start, high, slices, .. } => {
                for slice in slices {
                    self.copy(store, slice, high, is_current).await?;
                }
                if is_current() {
                    // Only now: before the logs were known to agree, it could have covered records of our own.
                    self.high.update(|own| own.max(high.min(self.log.durable())));
                    self.log.note_committed(self.high.get());
                    self.log.settle(self.high.get());
                    self.log.advance_start(start.min(self.high.get()));
                }
            }
        }
        Ok(())
    }

    async fn cut(&self, store: &Store<P>, end: Offset) -> io::Result<()> {
        let (name, before, high) = (self.log.name(), self.log.end(), self.high.get());
        if end < high {
            tracing::warn!("giving up committed offsets {end} to {high} of {name}, which its leader lacks");
        } else {
            tracing::debug!("cutting {name} from offset {before} back to {end}, as its leader has it");
        }
        self.repair(store.truncate(&self.log, end)).await
    }

    async fn copy(
        &self,
        store: &Store<P>,
        mut rest: Bytes,
        leader_high: Offset,
        is_current: impl Fn() -> bool,
    ) -> Result<(), CopyError> {
        while !rest.is_empty() && is_current() {
            let (end, epoch) = (self.log.end(), self.leader_epoch());
            let is_sound = |batch: &Batch<'_>| {
                batch.checksum_holds()
                    && batch.header.first_offset() >= Offset(0)
                    && batch.header.last_offset() >= end.max(batch.header.first_offset())
                    && (self.log.last_epoch()..=Some(epoch)).contains(&Some(batch.header.epoch()))
            };
            let header = *batches(&rest).next().filter(is_sound).ok_or(CopyError::BadBatch(end))?.header;
            let first = header.first_offset();
            if first > end && self.may_miss_a_marker() {
                tracing::info!(
                    "copying {} again, since its leader has compacted past an open transaction",
                    self.name()
                );
                self.repair(store.reset(&self.log, Offset(0))).await?;
                // The rest of the delivery is for a log that is gone.
                return Err(CopyError::Refused);
            } else if self.log.may_copy_at(first) {
                self.log.append_copy(ValidBatch::trusted(rest.split_to(header.size())), P::wall_ms());
                if Bug::FollowerForgetsProducers.is_planted() {
                    self.producers.take();
                }
                P::share_core().await;
            } else if first > end {
                // Compaction has been there. It stays below the high watermark, but a leader that has restarted may
                // not know how far that had got until we are in sync.
                let last = batches(&rest).last().map_or(first, |batch| batch.header.first_offset());
                self.repair(store.allow_gaps(&self.log, leader_high.max(first).max(last))).await?;
            } else if first < end && self.log.start() == end {
                // The leader's log starts in the middle of this batch.
                self.repair(store.reset(&self.log, first)).await?;
            } else {
                return Err(CopyError::BadBatch(end));
            }
        }
        Ok(())
    }

    /// Replicas compact by themselves. This leader may have dropped a whole transaction, of which another leader
    /// gave us the beginning. A replica that the controller relies on has all that was ever dropped.
    fn may_miss_a_marker(&self) -> bool {
        self.log.transactions().open().any(|open| open.first < self.inherited.get())
            && self.assignment.borrow().as_ref().is_some_and(|it| !it.relied_on)
    }

    async fn repair<T>(&self, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
        self.repairing.set(true);
        let outcome = async {
            if !self.log.is_damaged() {
                self.log.until_durable(self.log.end()).await?;
            }
            work.await
        };
        let outcome = outcome.await;
        self.high.update(|high| high.clamp(self.log.start(), self.log.end()));
        self.inherited.update(|below| below.min(self.log.end()));
        self.repairing.set(false);
        self.take_up_role();
        outcome
    }

    /// Whether a damaged log may be emptied. A later epoch has voided whatever the leader still believed of it.
    fn may_start_over(&self) -> bool {
        let (assignment, damaged_in) = (self.assignment.borrow(), self.damaged_in.get());
        assignment
            .as_ref()
            .zip(damaged_in)
            .is_some_and(|(it, found)| it.leader_epoch > found && !it.relied_on)
    }

    /// Empties a damaged log once nobody counts on it, unless the epoch ends first. Returns where the old files
    /// are. It must not be dropped unfinished.
    pub async fn start_over(&self, store: &Store<P>, epoch: LeaderEpoch) -> io::Result<Option<PathBuf>> {
        let is_due = || self.follows_in(epoch) && self.log.is_damaged();
        self.progress().until(|| !is_due() || (self.may_start_over() && !self.repairing.get())).await;
        if !is_due() {
            return Ok(None);
        }
        tracing::warn!("{} is damaged here, and is being copied again from its leader", self.log.name());
        self.damaged_in.set(None);
        self.repair(store.reset(&self.log, Offset(0))).await.inspect(|_| self.end_unknown.set(false))
    }

    /// What the controller should hear of this replica's own log.
    pub fn confess(&self) -> Option<News> {
        let assignment = self.assignment.borrow();
        let assignment = assignment.as_ref().filter(|it| !it.others.is_empty() || it.awaits_report)?;
        let (leader_epoch, is_damaged) = (assignment.leader_epoch, self.log.is_damaged());
        if self.repairing.get() {
            return None;
        }
        if assignment.awaits_report && (is_damaged || self.is_at_rest()) {
            let end = (!is_damaged).then(|| (self.log.last_epoch(), self.log.end()));
            return Some(News::End { leader_epoch, end });
        }
        let found = self.damaged_in.get().unwrap_or(leader_epoch);
        self.damaged_in.set(is_damaged.then_some(found));
        (is_damaged && !self.may_start_over()).then_some(News::Damaged { leader_epoch: found })
    }
}
