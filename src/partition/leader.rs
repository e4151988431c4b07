//! A leader's side of replication: it answers followers, and tells the controller who is in sync.
//!
//! Followers get only what is durable here, so none is ever ahead of a leader that has crashed and returned.
//! A damaged leader still hands out the batches that pass their checks, so that a follower can catch up and relieve it.

use std::time::{Duration, Instant};

use super::leadership::{Leadership, Moment, Standing};
use super::{Ask, Delivery, News, Partition};
use crate::platform::{Bug, Platform, timeout};
use crate::storage::ReadLimits;
use crate::types::NodeId;

/// A new high watermark waits this long for batches to travel with. Followers are in no hurry for it.
const WATERMARK_DELAY: Duration = Duration::from_millis(100);

/// Whose ask it is, by its connection's handshake.
#[derive(Clone, Copy, Debug)]
pub struct Asker {
    pub node: NodeId,
    pub broker_epoch: u64,
}

impl<P: Platform> Partition<P> {
    fn moment(&self, now: Instant) -> Moment {
        Moment { high: self.high_watermark(), durable: self.log.durable(), now }
    }

    fn with_leadership<T>(&self, act: impl FnOnce(&mut Leadership) -> T) -> Option<T> {
        self.leadership.borrow_mut().as_mut().map(act)
    }

    pub fn counts_as_in_sync(&self, follower: NodeId) -> bool {
        self.leadership.borrow().as_ref().is_some_and(|leadership| leadership.is_in_sync(follower))
    }

    /// Answers an ask once there is something to say. `may_join` knows which brokers are active under which
    /// epoch, and `proposed` is called if the controller should hear from us.
    pub async fn deliver(
        &self,
        asker: Asker,
        ask: Ask,
        may_join: impl Fn(NodeId, u64) -> bool,
        proposed: impl FnOnce(),
    ) -> Delivery {
        // The follower may have had the metadata a moment before us.
        let is_ready = || self.leader_epoch() >= ask.leader_epoch && !self.repairing.get();
        self.progress().until(|| is_ready() || self.log.is_retired()).await;
        let serves = || {
            self.leader_epoch() == ask.leader_epoch
                && self.leadership.borrow().is_some()
                && !self.end_unknown.get()
        };
        if !serves() {
            return Delivery::Refused;
        }
        if let Some(correction) = self.correct(&ask) {
            return correction;
        }
        let standing = Standing { broker_epoch: asker.broker_epoch, start: ask.start, synced: ask.next };
        let awaited = || {
            let start = self.log.start();
            (self.high_watermark(), self.with_leadership(|leadership| leadership.all_start_from(start)))
        };
        let before = awaited();
        if self.with_leadership(|leadership| leadership.heard(asker.node, standing)) != Some(true) {
            return Delivery::Refused;
        }
        if !self.counts_as_in_sync(asker.node) {
            let moment = self.moment(P::now());
            if self.with_leadership(|leadership| leadership.admit(moment, may_join)) == Some(true) {
                proposed();
            }
        }
        if awaited() != before {
            self.progress().raise();
        }

        let is_urgent =
            || !serves() || self.log.durable() > ask.next || self.log.start().min(ask.next) > ask.start;
        self.progress().until(|| is_urgent() || self.high_watermark() > ask.high).await;
        timeout::<P, _>(WATERMARK_DELAY, self.progress().until(is_urgent)).await;
        if !serves() {
            return Delivery::Refused;
        }
        let below = self.log.durable();
        self.with_leadership(|leadership| leadership.showing(asker.node, below));
        let limits = ReadLimits { below, max_bytes: ask.max_bytes, at_least_one: true };
        match self.read_within(ask.next, limits).await {
            Ok(fetched) if serves() => Delivery::Batches {
                start: self.log.start(),
                high: self.high_watermark(),
                more: fetched.more,
                pause: Duration::ZERO,
                slices: fetched.slices,
            },
            _ => Delivery::Refused,
        }
    }

    /// What a follower must do before its log can go on from ours. Its ask then shows no progress.
    fn correct(&self, ask: &Ask) -> Option<Delivery> {
        let start = self.log.start();
        match ask.last_epoch.map(|last| self.divergence(last, ask.next)) {
            Some(Ok(Some(_))) if Bug::OverlookDivergence.is_planted() && ask.next <= self.log.durable() => {
                None
            }
            Some(Ok(Some((epoch, end)))) => Some(Delivery::Diverged { epoch, end }),
            Some(Err(_)) => Some(Delivery::StartOver { start }),
            // An empty log has no epoch to compare.
            None if !(start..=self.log.end()).contains(&ask.next) => Some(Delivery::StartOver { start }),
            _ if ask.next > self.log.durable() => Some(Delivery::Refused),
            _ => None,
        }
    }

    /// Looks at the followers' progress, and returns the in-sync set to ask for, if it should change.
    /// `stood_still` says that this node has not run for a while, and `cut_off` that it hears from nobody.
    pub fn review(
        &self,
        lag_max: Duration,
        stood_still: bool,
        cut_off: bool,
        may_join: impl Fn(NodeId, u64) -> bool,
    ) -> Option<News> {
        if !self.has_followers() || self.end_unknown.get() {
            self.cut_off.set(false);
            return None;
        }
        let moment = self.moment(P::now());
        let (cut_off, followers) = self.with_leadership(|leadership| {
            if stood_still {
                leadership.excuse();
            }
            leadership.expel(moment, lag_max);
            leadership.admit(moment, may_join);
            // With no other replica in sync, or fit to lead as the last that were, nobody can replace it.
            let is_replaceable = leadership.in_sync_count() > 1 || leadership.is_short_of_replicas();
            (cut_off && is_replaceable, leadership.proposal().map(Vec::from_iter))
        })?;
        if self.cut_off.replace(cut_off) != cut_off || self.high_watermark() > moment.high {
            self.progress().raise();
        }
        let assignment = self.assignment.borrow();
        let assignment = assignment.as_ref()?;
        Some(News::Isr {
            leader_epoch: assignment.leader_epoch,
            partition_epoch: assignment.partition_epoch,
            members: [(assignment.me, 0)].into_iter().chain(followers?).collect(),
        })
    }
}
