//! What a node does while it leads the quorum: it decides on the current image and commits the outcome.
//!
//! It keeps nothing of its own. A change applies only to the image that it was decided on, so a node that
//! wrongly believes that it leads can do no harm.

use std::convert::Infallible;
use std::time::Duration;

use bytes::Bytes;
use futures_lite::future::or;
use serde::{Deserialize, Serialize};

use super::Control;
use crate::cluster::announce::announce;
use crate::cluster::decide::{Balance, Command, Draft, Fence, Register, Unfence};
use crate::cluster::image::Change;
use crate::cluster::log::{MetadataLog, NotLeading, SeatChange};
use crate::peer::to_json;
use crate::platform::{Network, random_uuid, timeout};

/// How long an answer waits for the other brokers, so that a client finds the change wherever it turns next.
const SPREAD_PATIENCE: Duration = Duration::from_secs(2);
/// Waking later than this means that the process or its machine stood still.
const LATENESS_MAX: Duration = Duration::from_millis(100);
const BALANCE_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Call {
    Decide(Command),
    /// Its outcome is `false` if a live broker has that id.
    Register(Register),
    ChangeSeat(SeatChange),
    Report,
}

impl<L: MetadataLog> Control<L> {
    /// The outcome as JSON. After an error it is unknown.
    pub(super) async fn carry_out<P: Network>(&self, call: Call) -> Result<Bytes, NotLeading> {
        match call {
            Call::Decide(command) => {
                let outcome = self.decide::<P>(&command).await?;
                if command.is_administration() || matches!(command, Command::Leave(_)) {
                    self.until_spread::<P>().await;
                }
                Ok(outcome)
            }
            Call::Register(register) => {
                let (new, image) = (&register.registration, self.log.image());
                let is_taken = image.brokers.get(&new.id).is_some_and(|old| {
                    old.registration.incarnation != new.incarnation
                        && self.roll.borrow().is_beating(new.id, old.epoch, P::now())
                });
                if !is_taken {
                    self.decide::<P>(&register.into()).await?;
                }
                Ok(to_json(&!is_taken))
            }
            Call::ChangeSeat(change) => Ok(to_json(&self.log.change_seat(change).await?)),
            Call::Report => Ok(to_json(&self.log.report()?)),
        }
    }

    /// Decides, and decides again if the image moved before the decision was committed.
    async fn decide<P: Network>(&self, command: &Command) -> Result<Bytes, NotLeading> {
        let free_bytes = match command.is_administration() {
            true => P::free_bytes(&self.config.data_dir).await.unwrap_or(0),
            false => u64::MAX,
        };
        let deciding = async {
            let _turn = self.turn.charge(1).await;
            loop {
                let image = self.log.image();
                let mut draft =
                    Draft::new(image.clone(), &self.config, self.me.node, free_bytes, random_uuid::<P>);
                let outcome = command.decide(&mut draft);
                let records = draft.into_records();
                if records.is_empty()
                    || self.log.propose(Change { based_on: image.version, records: records.clone() }).await?
                {
                    announce(&image, &records);
                    return Ok(outcome);
                }
            }
        };
        let deposed = async {
            self.log.changed().until(|| !self.leads()).await;
            Err(NotLeading)
        };
        or(deposed, deciding).await
    }

    async fn until_spread<P: Network>(&self) {
        let image = self.log.image();
        let has_spread = || self.roll.borrow().all_follow(&image, image.version, P::now());
        timeout::<P, _>(SPREAD_PATIENCE, self.roll_changed.until(has_spread)).await;
    }

    /// Every voter judges, so that it has done so for a while if it comes to lead.
    pub(super) async fn keep_fencing<P: Network>(&self) -> Infallible {
        loop {
            let verdicts = self.roll.borrow_mut().judge(&self.log.image(), P::now());
            let command = match (verdicts.dead, verdicts.returned) {
                _ if !self.leads() => None,
                (brokers, _) if !brokers.is_empty() => Some(Fence { brokers }.into()),
                (_, brokers) => (!brokers.is_empty()).then(|| Unfence { brokers }.into()),
            };
            let mut wake = P::now() + self.config.cluster.heartbeat_interval;
            wake = wake.min(verdicts.next_due.unwrap_or(wake));
            match command {
                Some(command) if self.decide::<P>(&command).await.is_ok() => {}
                Some(_) => P::sleep(self.config.cluster.heartbeat_interval).await,
                None => {
                    let news = or(self.roll_changed.next(), self.log.changed().next());
                    timeout::<P, _>(wake.saturating_duration_since(P::now()), news).await;
                }
            }
            let late = P::now().saturating_duration_since(wake);
            if late > LATENESS_MAX {
                self.roll.borrow_mut().excuse(late, P::now());
            }
        }
    }

    pub(super) async fn keep_balancing<P: Network>(&self) -> Infallible {
        let every = self.config.cluster.leader_balance_interval;
        let mut balanced = P::now();
        loop {
            P::sleep(every.unwrap_or(BALANCE_INTERVAL).min(BALANCE_INTERVAL)).await;
            let leaders = every.is_some_and(|every| P::now() - balanced >= every);
            if leaders {
                balanced = P::now();
            }
            if self.leads() && self.log.image().brokers.len() > 1 {
                self.decide::<P>(&Balance { leaders }.into()).await.ok();
            }
        }
    }
}
