//! A broker's heartbeats. They go to every voter, each on a connection of its own whose end tells of a crash.

use std::time::Duration;

use bytes::Bytes;
use futures_lite::future::{or, pending};
use futures_util::future::select_all;
use serde::{Deserialize, Serialize};

use super::Control;
use crate::cluster::log::{MetadataLog, Seat};
use crate::peer::{Purpose, from_json, to_json};
use crate::platform::{Network, timeout};
use crate::types::NodeId;

#[derive(Serialize, Deserialize)]
struct Beat {
    /// The version of the image that the broker's shards follow.
    followed: u64,
}

#[derive(Serialize, Deserialize)]
struct Echo {
    is_controller: bool,
    /// The broker epoch that the voter has for this node id.
    epoch: u64,
    /// The voter's own heartbeat interval, which suits the session that it judges by.
    interval: Duration,
}

impl<L: MetadataLog> Control<L> {
    /// Beats for the broker that registered with `epoch`. It ends if another process has taken over the id.
    pub async fn keep_beating<P: Network>(&self, epoch: u64) {
        let voters = || self.log.roster().members.into_iter().filter(|seat| seat.voter).collect::<Vec<_>>();
        // Each keeps its connection for as long as it is a voter, since closing one says that we have died.
        let mut beating = Vec::new();
        loop {
            let seats = voters();
            beating.retain(|(seat, _)| seats.contains(seat));
            for seat in &seats {
                if beating.iter().all(|(known, _)| known != seat) {
                    beating.push((seat.clone(), Box::pin(self.beat_to::<P>(seat.clone(), epoch))));
                }
            }
            let replaced = async {
                if beating.is_empty() {
                    pending::<()>().await;
                }
                select_all(beating.iter_mut().map(|(_, beats)| beats)).await;
                true
            };
            let voters_changed = async {
                self.log.changed().until(|| voters() != seats).await;
                false
            };
            if or(replaced, voters_changed).await {
                return;
            }
        }
    }

    async fn beat_to<P: Network>(&self, seat: Seat, epoch: u64) {
        let (own_interval, me) = (self.config.cluster.heartbeat_interval, self.me.node);
        let mut interval = own_interval;
        let dialer =
            self.dial(&seat, Purpose::Heartbeats { broker_epoch: epoch }).filter(|_| seat.node != me);
        loop {
            let link = match &dialer {
                Some(dialer) => dialer.link::<P>().await.ok(),
                None => None,
            };
            let (followed, sent) = (self.followed.get(), P::now());
            let beat = to_json(&Beat { followed });
            let echo = match &link {
                _ if !self.healthy.get() => None,
                Some(link) => timeout::<P, _>(2 * interval, link.call(beat)).await.and_then(Result::ok),
                None if seat.node == me => self.answer_beat::<P>(me, epoch, &beat),
                None => None,
            };
            if let Some(echo) = echo.and_then(|echo| from_json::<Echo>(&echo)) {
                if echo.epoch > epoch {
                    return;
                }
                if echo.is_controller {
                    self.answered.set(Some(P::now()));
                }
                interval = own_interval.min(echo.interval).max(Duration::from_millis(1));
            }
            let lost = async {
                match &link {
                    Some(link) => link.closed().await,
                    None => pending().await,
                }
            };
            let moved = self.followed_changed.until(|| self.followed.get() != followed);
            timeout::<P, _>((sent + interval).saturating_duration_since(P::now()), or(lost, moved)).await;
        }
    }

    pub(super) fn answer_beat<P: Network>(&self, node: NodeId, epoch: u64, beat: &[u8]) -> Option<Bytes> {
        let Beat { followed } = from_json(beat)?;
        self.roll.borrow_mut().heard(node, epoch, followed, P::now());
        self.roll_changed.raise();
        let epoch = self.log.image().brokers.get(&node).map_or(0, |broker| broker.epoch);
        Some(to_json(&Echo {
            is_controller: self.leads(),
            epoch,
            interval: self.config.cluster.heartbeat_interval,
        }))
    }
}
