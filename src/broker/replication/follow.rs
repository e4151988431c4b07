//! The task that copies one partition from its leader, for one leader epoch.

use std::rc::Rc;
use std::time::Duration;

use futures_lite::future::or;

use super::Throttle;
use crate::broker::shard::Shard;
use crate::partition::{CopyError, Delivery, Partition};
use crate::peer::{Dialer, LinkError, Purpose};
use crate::platform::{Network, timeout};
use crate::types::{LeaderEpoch, NodeId};

const DELIVERY_MAX_BYTES: usize = 4 << 20;
const RETRY_DELAY_MIN: Duration = Duration::from_millis(5);
const RETRY_DELAY_MAX: Duration = Duration::from_millis(250);

struct Follower<P: Network> {
    shard: Rc<Shard<P>>,
    partition: Rc<Partition<P>>,
    leader: NodeId,
    epoch: LeaderEpoch,
    /// A connection stays open for as long as some follower holds its dialer.
    dialer: Option<Rc<Dialer>>,
}

pub async fn follow<P: Network>(
    shard: Rc<Shard<P>>,
    partition: Rc<Partition<P>>,
    leader: NodeId,
    epoch: LeaderEpoch,
) {
    let mut follower = Follower { shard, partition: partition.clone(), leader, epoch, dialer: None };
    let mut retry_delay = RETRY_DELAY_MIN;
    while partition.follows_in(epoch) {
        let pause = match follower.copy_some().await {
            Ok(pause) => {
                retry_delay = RETRY_DELAY_MIN;
                pause
            }
            // A cut has met damage, which the next round sees to, or else the store has failed.
            Err(CopyError::Io(_)) => RETRY_DELAY_MAX,
            Err(error) => {
                if !matches!(error, CopyError::Refused) {
                    follower.warn(&error);
                }
                retry_delay = (2 * retry_delay).min(RETRY_DELAY_MAX);
                retry_delay
            }
        };
        if !pause.is_zero() {
            timeout::<P, _>(pause, or(follower.epoch_over(), follower.throttles_changed())).await;
        }
    }
}

impl<P: Network> Follower<P> {
    async fn epoch_over(&self) {
        self.partition.progress().until(|| !self.partition.follows_in(self.epoch)).await;
    }

    async fn throttles_changed(&self) {
        let throttles = || {
            let view = self.shard.view();
            let topic = view.with_id(self.partition.id().topic.0).ok().map(|route| route.config.clone());
            let leader = view.image.settings(&self.shard.node.config, self.leader).leader_throttle();
            (topic, leader, view.follower_throttle)
        };
        let before = throttles();
        self.shard.view_changed.until(|| throttles() != before).await;
    }

    /// Asks once, and acts on the answer. Returns how long to wait before the next ask.
    async fn copy_some(&mut self) -> Result<Duration, CopyError> {
        let (shard, id) = (self.shard.clone(), self.partition.id());
        let rate = self.rate();
        let max_bytes = DELIVERY_MAX_BYTES.min(shard.replication.memory.limit() / 4);
        let max_bytes = rate.map_or(max_bytes, |rate| Throttle::step_bytes(rate).min(max_bytes));
        let Some(ask) = self.partition.next_ask(self.epoch, max_bytes).await else {
            if let Some(folder) = self.partition.start_over(self.partition.store(), self.epoch).await? {
                shard.replication.set_aside.borrow_mut().insert(id, folder);
            }
            return Ok(Duration::ZERO);
        };
        // It falls out of sync instead of filling the disk.
        self.dialer = self.dial().filter(|_| !self.partition.store().disk_is_low());
        let dialer = self.dialer.as_ref().ok_or(CopyError::Refused)?;
        let asking = async { Some(dialer.call::<P>(ask.encode()).await) };
        let over = async {
            self.epoch_over().await;
            None
        };
        let delivery = match or(asking, over).await {
            Some(Ok(answer)) => Delivery::decode(answer).ok_or(CopyError::BadBatch(ask.next))?,
            Some(Err(refusal @ LinkError::Refused(_))) => {
                self.warn(&refusal);
                Delivery::Refused
            }
            // The controller's log tells of brokers that are gone.
            Some(Err(_)) | None => Delivery::Refused,
        };
        let mut wait = Duration::ZERO;
        if let Delivery::Batches { more, pause, .. } = delivery {
            let throttle = &shard.node.follower_throttle;
            let own = rate.map(|rate| throttle.pause_after(delivery.record_bytes(), rate, P::now()));
            // One that has caught up goes on at once, or it could never join.
            wait = if more { pause.max(own.unwrap_or_default()) } else { Duration::ZERO };
        }
        self.partition.absorb(self.partition.store(), &ask, delivery).await.map(|()| wait)
    }

    /// In bytes a second, if this replica is throttled.
    fn rate(&self) -> Option<u64> {
        let (view, id) = (self.shard.view(), self.partition.id());
        let rate = view.follower_throttle.filter(|_| !self.partition.is_in_sync())?;
        let route = view.with_id(id.topic.0).ok()?;
        route.config.follower_throttled.covers(id.index, self.shard.node.me.node).then_some(rate)
    }

    fn dial(&self) -> Option<Rc<Dialer>> {
        let (view, replication) = (self.shard.view(), &self.shard.replication);
        let address = view.peer_address(self.leader)?;
        let mut dialers = replication.dialers.borrow_mut();
        let known = dialers.entry((self.leader, self.partition.is_in_sync())).or_default();
        if let Some(dialer) = known.upgrade().filter(|dialer| dialer.address == *address) {
            return Some(dialer);
        }
        let purpose = Purpose::Replication { broker_epoch: view.broker_epoch? };
        let dialer = Dialer::new(self.shard.node.me.clone(), Some(self.leader), address.clone(), purpose);
        let dialer = Rc::new(dialer.charging(replication.memory.clone()));
        *known = Rc::downgrade(&dialer);
        Some(dialer)
    }

    fn warn(&self, problem: &dyn std::error::Error) {
        if self.shard.replication.warning.is_due(P::now()) {
            tracing::warn!("cannot copy {} from broker {}: {problem}", self.partition.name(), self.leader);
        }
    }
}
