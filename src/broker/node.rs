//! What every shard of a broker has in common.

use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use super::mailbox::Mailbox;
use super::plan::Plan;
use super::replication::Throttle;
use super::turned_away::TurnedAway;
use crate::cluster::{ControllerHandle, ProducerIds};
use crate::config::BrokerConfig;
use crate::peer::Me;
use crate::platform::Platform;

pub struct Node<P: Platform> {
    pub config: Arc<BrokerConfig>,
    pub me: Arc<Me>,
    pub plan: Plan,
    pub controller: ControllerHandle,
    pub mailboxes: Vec<Mailbox<P>>,
    /// What is left of the block that this broker was given. What it has not used when it stops is never used.
    producer_ids: Mutex<Range<i64>>,
    pub turned_away: TurnedAway,
    pub leader_throttle: Throttle,
    pub follower_throttle: Throttle,
    /// Set by any frame from a follower, and cleared by the control thread when it looks.
    pub heard_follower: AtomicBool,
    /// Neither the controller nor a follower has been heard for long enough to have been replaced.
    pub cut_off: AtomicBool,
}

impl<P: Platform> Node<P> {
    pub fn new(
        config: Arc<BrokerConfig>,
        me: Arc<Me>,
        plan: Plan,
        controller: ControllerHandle,
        mailboxes: Vec<Mailbox<P>>,
    ) -> Self {
        Self {
            config,
            me,
            plan,
            controller,
            mailboxes,
            producer_ids: Mutex::default(),
            turned_away: TurnedAway::default(),
            leader_throttle: Throttle::default(),
            follower_throttle: Throttle::default(),
            heard_follower: AtomicBool::new(false),
            cut_off: AtomicBool::new(false),
        }
    }

    /// An id that no producer has ever had. `None` if there is no controller to get more from.
    pub async fn producer_id(&self) -> Option<i64> {
        let left = || self.producer_ids.lock().expect("a panic aborts");
        if let id @ Some(_) = left().next() {
            return id;
        }
        let mut block = self.controller.decide(ProducerIds {}).await?;
        let id = block.next();
        *left() = block;
        id
    }

    /// Known before any client is served.
    pub fn cluster_id(&self) -> &str {
        self.me.cluster_id.get().map_or("", String::as_str)
    }
}
