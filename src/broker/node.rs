//! What every shard of a broker has in common.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::mailbox::Mailbox;
use super::plan::Plan;
use super::replication::Throttle;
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

const TURNED_AWAY_MAX: usize = 1024;
/// Longer than the batches that a producer sent together take to arrive.
const TURNED_AWAY_FOR: Duration = Duration::from_secs(1);

/// The producers that were lately told to try a batch again.
///
/// A partition lets a producer that it does not know start at any sequence. If it became able to append
/// between two pipelined batches, it would take the second and then refuse the first for good. The lock is
/// taken only for a refusal and for such a start.
#[derive(Default)]
pub struct TurnedAway(Mutex<VecDeque<(i64, Instant)>>);

impl TurnedAway {
    pub fn note(&self, producer: i64, now: Instant) {
        let mut recent = self.0.lock().expect("a panic aborts");
        recent.retain(|(other, when)| *other != producer && now < *when + TURNED_AWAY_FOR);
        if recent.len() == TURNED_AWAY_MAX {
            recent.pop_front();
        }
        recent.push_back((producer, now));
    }

    pub fn has(&self, producer: i64, now: Instant) -> bool {
        let recent = self.0.lock().expect("a panic aborts");
        recent.iter().any(|(other, when)| *other == producer && now < *when + TURNED_AWAY_FOR)
    }
}
