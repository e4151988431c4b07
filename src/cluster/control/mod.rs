//! The control thread's part in the cluster. Every node has one: it takes its broker's errands to the
//! controller, sends its heartbeats, and is itself the controller while it leads the quorum.

mod controller;
mod errands;
mod heartbeats;
mod roll;

use std::cell::{Cell, RefCell};
use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use futures_channel::mpsc::{UnboundedReceiver, unbounded};
use futures_lite::future::or;

pub use errands::ControllerHandle;
use errands::Errand;
use roll::Roll;

use super::log::{MetadataLog, Seat};
use crate::config::BrokerConfig;
use crate::peer::{self, Arrival, Dialer, Me, Purpose};
use crate::platform::{Budget, Network, Signal, Stream};
use crate::protocol::{FrameError, FrameReader, Gathered};
use crate::types::NodeId;

pub struct Control<L> {
    pub log: L,
    pub config: Arc<BrokerConfig>,
    pub me: Arc<Me>,
    handle: ControllerHandle,
    errands: Cell<Option<UnboundedReceiver<Errand>>>,
    /// To the node that was last known as the controller.
    dialer: RefCell<Option<(Seat, Rc<Dialer>)>>,
    /// The controller makes one decision at a time.
    turn: Budget,
    roll: RefCell<Roll>,
    roll_changed: Signal,
    /// The version of the image that this broker's shards follow.
    followed: Cell<u64>,
    followed_changed: Signal,
    /// Whether this broker's shards and disk make progress. It sends no heartbeats otherwise.
    pub healthy: Cell<bool>,
    /// When the controller last answered a heartbeat.
    pub answered: Cell<Option<Instant>>,
}

impl<L: MetadataLog> Control<L> {
    pub fn new(log: L, config: Arc<BrokerConfig>, me: Arc<Me>) -> Rc<Self> {
        let (sender, errands) = unbounded();
        Rc::new(Self {
            roll: RefCell::new(Roll::new(config.cluster.session_timeout)),
            log,
            config,
            me,
            handle: ControllerHandle::new(sender),
            errands: Cell::new(Some(errands)),
            dialer: RefCell::default(),
            turn: Budget::new(1),
            roll_changed: Signal::default(),
            followed: Cell::new(0),
            followed_changed: Signal::default(),
            healthy: Cell::new(true),
            answered: Cell::new(None),
        })
    }

    pub fn handle(&self) -> ControllerHandle {
        self.handle.clone()
    }

    /// Ends only with the reason why the node must stop.
    pub async fn run<P: Network>(self: &Rc<Self>) -> anyhow::Error {
        let duties = async {
            let errands = self.run_errands::<P>(self.errands.take().expect("it runs once"));
            or(errands, or(self.keep_fencing::<P>(), self.keep_balancing::<P>())).await
        };
        or(self.log.run(), async { match duties.await {} }).await
    }

    /// The shards have caught up with the image of this version.
    pub fn now_following(&self, version: u64) {
        self.followed.set(version);
        self.followed_changed.raise();
    }

    fn leads(&self) -> bool {
        self.log.roster().leader == Some(self.me.node)
    }

    fn dial(&self, seat: &Seat, purpose: Purpose) -> Option<Dialer> {
        Some(Dialer::new(self.me.clone(), Some(seat.node), seat.address.clone()?, purpose))
    }

    /// Serves a connection to the controller listener until it ends. A failed handshake is returned.
    pub async fn serve_peer<P: Network>(&self, stream: impl Stream, host: IpAddr) -> Result<(), FrameError> {
        let (mut frames, listener) = (FrameReader::default(), &self.me.security.config.quorum_listener);
        let (stream, principal) = self.me.security.admit::<P, _>(listener, stream).await?;
        let (arrival, acls) = (Arrival { listener, principal: &principal, host }, self.log.image().acls);
        let offers = |purpose: Purpose| !purpose.is_for_brokers();
        let hello = peer::welcome::<P>(&self.me, arrival, &acls, &stream, &mut frames, offers).await;
        let hello = hello.inspect_err(|_| stream.close())?;
        let answer = async |call: Bytes| {
            let answer = match hello.purpose {
                Purpose::Controller => self.answer_errand::<P>(&call).await,
                Purpose::Heartbeats { broker_epoch } => {
                    self.answer_beat::<P>(hello.from, broker_epoch, &call)
                }
                _ => self.log.answer(&hello, call).await,
            };
            answer.map(Gathered::from)
        };
        let beats = |change: fn(&mut Roll, NodeId, u64, Instant)| {
            if let Purpose::Heartbeats { broker_epoch } = hello.purpose {
                change(&mut self.roll.borrow_mut(), hello.from, broker_epoch, P::now());
                self.roll_changed.raise();
            }
        };
        beats(Roll::connected);
        peer::serve::<P>(&stream, frames, hello.purpose, || {}, answer).await;
        beats(Roll::hung_up);
        stream.close();
        Ok(())
    }
}
