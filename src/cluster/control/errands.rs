//! Takes a call from any thread of a broker to the controller, wherever that is, and brings its outcome back.

use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use futures_channel::mpsc::{UnboundedReceiver, UnboundedSender};
use futures_channel::oneshot;
use futures_lite::StreamExt;
use futures_lite::future::{or, pending};
use serde::de::DeserializeOwned;

use super::Control;
use super::controller::Call;
use crate::cluster::decide::{Decision, Refusal, Register};
use crate::cluster::log::{MetadataLog, NotLeading, QuorumReport, SeatChange};
use crate::peer::{Dialer, Hello, LinkError, Purpose, from_json, to_json};
use crate::platform::{Network, Priority, reply_with, timeout};

/// How long an errand looks for a controller, and how long it may take in all.
const SEARCH_LIMIT: Duration = Duration::from_secs(5);
const ERRAND_LIMIT: Duration = Duration::from_secs(60);
const RETRY_DELAY: Duration = Duration::from_millis(25);

/// An answer starts with one of these. `DONE` goes on with the image's version and the outcome.
const DONE: u8 = 0;
const NOT_HERE: u8 = 1;
const UNKNOWN: u8 = 2;

enum Task {
    ToController(Call),
    /// A call for the quorum that came to a shard, on a broker without a controller listener.
    ToQuorum(Hello, Bytes),
}

pub struct Errand(Task, oneshot::Sender<Bytes>);

/// Reaches the controller from any thread. A connection has one errand at most, which bounds the queue.
///
/// An outcome comes once it is durable and this broker's shards follow it. `None` means that no controller
/// answered in time, and that the call may or may not have taken effect.
#[derive(Clone)]
pub struct ControllerHandle(UnboundedSender<Errand>);

impl ControllerHandle {
    pub(super) fn new(errands: UnboundedSender<Errand>) -> Self {
        Self(errands)
    }

    pub async fn decide<D: Decision>(&self, decision: D) -> Option<D::Outcome> {
        self.call(Call::Decide(decision.into())).await
    }

    pub async fn change_seat(&self, change: SeatChange) -> Option<Result<(), Refusal>> {
        self.call(Call::ChangeSeat(change)).await
    }

    pub async fn quorum_report(&self) -> Option<QuorumReport> {
        self.call(Call::Report).await
    }

    /// `false` if a live broker has the id. It does not wait for the shards, which follow no image until then.
    pub async fn register(&self, register: Register) -> Option<bool> {
        self.call(Call::Register(register)).await
    }

    pub async fn answer_for_quorum(&self, caller: Hello, call: Bytes) -> Option<Bytes> {
        self.send(Task::ToQuorum(caller, call)).await
    }

    async fn call<T: DeserializeOwned>(&self, call: Call) -> Option<T> {
        from_json(&self.send(Task::ToController(call)).await?)
    }

    async fn send(&self, task: Task) -> Option<Bytes> {
        let (reply, answer) = oneshot::channel();
        self.0.unbounded_send(Errand(task, reply)).ok()?;
        answer.await.ok()
    }
}

impl<L: MetadataLog> Control<L> {
    pub(super) async fn run_errands<P: Network>(
        self: &Rc<Self>,
        mut errands: UnboundedReceiver<Errand>,
    ) -> Infallible {
        while let Some(Errand(task, reply)) = errands.next().await {
            let control = self.clone();
            let work = async move {
                match task {
                    Task::ToController(call) => {
                        timeout::<P, _>(ERRAND_LIMIT, control.run_errand::<P>(call)).await?
                    }
                    Task::ToQuorum(caller, call) => control.log.answer(&caller, call).await,
                }
            };
            P::spawn(Priority::Foreground, reply_with(reply, work));
        }
        pending().await
    }

    /// A call is made again only if it has surely done nothing.
    async fn run_errand<P: Network>(&self, call: Call) -> Option<Bytes> {
        let (payload, give_up) = (to_json(&call), P::now() + SEARCH_LIMIT);
        loop {
            let mut answer = self.ask_controller::<P>(&payload).await?;
            match answer.try_get_u8().ok()? {
                DONE => {
                    let version = answer.try_get_u64().ok()?;
                    if matches!(call, Call::Decide(_)) {
                        self.followed_changed.until(|| self.followed.get() >= version).await;
                    }
                    return Some(answer);
                }
                NOT_HERE if P::now() < give_up => {
                    timeout::<P, _>(RETRY_DELAY, self.log.changed().next()).await;
                }
                _ => return None,
            }
        }
    }

    async fn ask_controller<P: Network>(&self, payload: &Bytes) -> Option<Bytes> {
        let leader = self.log.roster().leader;
        if leader == Some(self.me.node) {
            return self.answer_errand::<P>(payload).await;
        }
        let not_here = Some(Bytes::from_static(&[NOT_HERE]));
        let Some(dialer) = self.controller_dialer() else { return not_here };
        let replaced = async {
            self.log
                .changed()
                .until(|| self.log.roster().leader.is_some_and(|now| Some(now) != leader))
                .await;
            None
        };
        let asking = async {
            match dialer.call::<P>(payload.clone()).await {
                Ok(answer) => Some(answer),
                Err(LinkError::Unreachable(_) | LinkError::Refused(_)) => not_here,
                Err(LinkError::Broken(_)) => None,
            }
        };
        or(asking, replaced).await
    }

    fn controller_dialer(&self) -> Option<Rc<Dialer>> {
        let roster = self.log.roster();
        let seat = roster.members.iter().find(|seat| Some(seat.node) == roster.leader)?;
        let mut dialer = self.dialer.borrow_mut();
        if dialer.as_ref().is_none_or(|(known, _)| known != seat) {
            *dialer = Some((seat.clone(), Rc::new(self.dial(seat, Purpose::Controller)?)));
        }
        dialer.as_ref().map(|(_, dialer)| dialer.clone())
    }

    pub(super) async fn answer_errand<P: Network>(&self, payload: &[u8]) -> Option<Bytes> {
        let call = from_json(payload)?;
        if !self.leads() {
            return Some(Bytes::from_static(&[NOT_HERE]));
        }
        Some(match self.carry_out::<P>(call).await {
            Ok(outcome) => {
                let mut answer = vec![DONE];
                answer.put_u64(self.log.image().version);
                answer.put(outcome);
                answer.into()
            }
            Err(NotLeading) => Bytes::from_static(&[UNKNOWN]),
        })
    }
}
