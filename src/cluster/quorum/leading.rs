//! What the leader does: commits changes, seats nodes, finishes what the log intends, and helps laggards on.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use futures_lite::future::or;
use kafka_protocol::ResponseError;
use openraft::LogIdOptionExt;

use super::messages::Application;
use super::node::Node;
use super::seats::{self, Step};
use crate::cluster::Refusal;
use crate::cluster::image::Change;
use crate::cluster::log::{NotLeading, QuorumReport, SeatChange};
use crate::platform::uring::Uring;
use crate::platform::{Charge, Platform};

/// A member that lacks no more entries than this has caught up.
const LAG_MAX_ENTRIES: u64 = 16;
const RECHECK_DELAY: Duration = Duration::from_millis(10);
/// Between warnings about a member that calls and cannot be called.
const WARNING_TICKS: u64 = 50;

impl Node {
    /// Gives up on `work` when this node can no longer commit, since openraft would wait for ever.
    async fn while_leading<T, E>(&self, work: impl Future<Output = Result<T, E>>) -> Result<T, NotLeading> {
        if !self.is_controller() {
            return Err(NotLeading);
        }
        let deposed = async {
            self.state.stirred.until(|| !self.can_commit()).await;
            Err(NotLeading)
        };
        or(async { work.await.map_err(|_| NotLeading) }, deposed).await
    }

    pub async fn propose(&self, change: Change) -> Result<bool, NotLeading> {
        Ok(self.while_leading(self.raft.client_write(change)).await?.data)
    }

    /// The number of entries that a member is known to hold.
    fn held_by(&self, id: u64) -> u64 {
        self.metrics(|now| now.replication.as_ref().and_then(|all| *all.get(&id)?).next_index())
    }

    fn is_fit(&self, id: u64) -> bool {
        let (held, committed) = (self.held_by(id), self.applied.last.get().next_index());
        let is_reachable = id == self.id || self.peers.failure(id).is_none();
        self.is_backed_by(id) && is_reachable && held > 0 && held + LAG_MAX_ENTRIES >= committed
    }

    pub fn report(&self) -> Result<QuorumReport, NotLeading> {
        let leader = self.leader().filter(|leader| leader.id == self.id).ok_or(NotLeading)?;
        let seats = seats::seats(self.applied.membership.borrow().membership());
        Ok(QuorumReport {
            leader: leader.node,
            term: leader.term,
            committed: self.applied.last.get().next_index(),
            members: seats.into_iter().map(|(id, seat)| (seat, self.held_by(id))).collect(),
        })
    }

    /// Waits until the last change of members is committed, since whoever began it may have been dropped.
    async fn settle(&self) -> Result<(), NotLeading> {
        self.while_leading(async {
            let latest = self.raft.with_raft_state(|state| *state.membership_state.effective().log_id());
            let latest = latest.await.map_err(|_| NotLeading)?;
            let is_settled = || self.applied.last.get() >= latest && *self.membership().log_id() >= latest;
            self.state.stirred.until(is_settled).await;
            Ok::<_, NotLeading>(())
        })
        .await
    }

    async fn take_step(&self, step: Step) -> Result<(), NotLeading> {
        self.while_leading(self.raft.change_membership(step, true)).await.map(drop)
    }

    /// The turn to change the members, once all that can be finished is.
    async fn seating_turn(&self) -> Result<Charge, NotLeading> {
        let turn = self.state.seating.0.charge(1).await;
        loop {
            self.settle().await?;
            match self.due_step() {
                Some(step) => self.take_step(step).await?,
                None => return Ok(turn),
            }
        }
    }

    fn due_step(&self) -> Option<Step> {
        let membership = self.membership();
        seats::update(membership.membership(), self.id, &self.member)
            .or_else(|| seats::next_step(membership.membership(), |id| self.is_fit(id)))
    }

    pub async fn keep_seats_in_order(&self) -> Infallible {
        loop {
            self.state.stirred.until(|| self.is_controller() && self.due_step().is_some()).await;
            if self.seating_turn().await.is_err() {
                Uring::sleep(RECHECK_DELAY).await;
            }
        }
    }

    pub async fn change_seat(&self, change: SeatChange) -> Result<Result<(), Refusal>, NotLeading> {
        let _turn = self.seating_turn().await?;
        // A voter that died a moment ago must not count, so only probes from now on do.
        let asked = Uring::now();
        let is_fit =
            |id| self.is_fit(id) && (id == self.id || self.contact(id).is_some_and(|it| it.at > asked));
        let steps = loop {
            let may_wait = Uring::now() < asked + self.config.cluster.session_timeout;
            match seats::plan(self.membership().membership(), change, is_fit) {
                Ok(steps) => break steps,
                Err(_) if !self.is_controller() => return Err(NotLeading),
                Err(refusal) if refusal.error == ResponseError::RequestTimedOut && may_wait => {}
                Err(refusal) => return Ok(Err(refusal)),
            }
            Uring::sleep(RECHECK_DELAY).await;
        };
        for step in steps {
            self.take_step(step).await?;
        }
        Ok(Ok(()))
    }

    /// Seats a node, or says why it must stop.
    pub async fn admit(&self, id: u64, applicant: &Application) -> Result<Result<(), String>, NotLeading> {
        let _turn = self.seating_turn().await?;
        let admission = match self.objection_to_twin(id, applicant).await {
            Some(objection) => Err(objection),
            None => seats::admit(self.membership().membership(), id, applicant),
        };
        match admission {
            Ok(None) => {}
            Ok(Some(step)) => {
                self.take_step(step).await?;
                let (node, address) = (applicant.member.node, applicant.member.address.as_ref());
                address.inspect(|address| {
                    tracing::info!("node {node} is a member of the cluster, at {address}")
                });
            }
            Err(objection) => {
                // A deposed leader may not know the latest members, and a refusal is final.
                self.while_leading(self.raft.ensure_linearizable()).await?;
                tracing::warn!("refused a node: {objection}");
                return Ok(Err(objection));
            }
        }
        Ok(Ok(()))
    }

    /// Whether the member with the applicant's node id is another process, and still runs.
    async fn objection_to_twin(&self, id: u64, applicant: &Application) -> Option<String> {
        let (membership, node) = (self.membership(), applicant.member.node);
        let (holder, member) = seats::holder(membership.membership(), node)?;
        // A member that has not moved is itself, and one that was replaced is told that instead.
        if if holder == id {
            member.address == applicant.member.address
        } else {
            applicant.cluster_id.is_some()
        } {
            return None;
        }
        let address = member.address.clone()?;
        let dialer = self.peers.dial_as_stranger(Some(node), address.clone());
        let runs = holder == self.id
            || self.ask_introduction(&dialer, false).await.is_ok_and(|found| {
                found.id == holder && (holder != id || found.member.address != applicant.member.address)
            });
        runs.then(|| format!("node {node} is running already, at {address}; give this node another node.id"))
    }

    /// Counts silence. openraft sends no heartbeats, so this asks for one when a member's probes show that it
    /// is behind: it has restarted, its log has gone back, or it has voted for another.
    pub async fn keep_time(&self) -> Infallible {
        let mut unreachable_ticks = BTreeMap::new();
        loop {
            self.state.stirred.until(|| !self.is_lone()).await;
            Uring::sleep(self.config.cluster.heartbeat_interval).await;
            self.tick();
            if !self.is_in_office() || self.log.writing_since().is_some() {
                continue;
            }
            let (membership, in_step) = (self.membership(), (self.log.vote(), self.applied.index()));
            let is_behind = |id: u64| self.contact(id).is_some_and(|it| (it.vote, it.applied) != in_step);
            let behind: Vec<_> = membership.nodes().filter(|(id, _)| is_behind(**id)).collect();
            if !behind.is_empty() {
                self.raft.trigger().heartbeat().await.ok();
            }
            let before = std::mem::take(&mut unreachable_ticks);
            for (&id, member) in behind {
                let (Some(why), Some(address)) = (self.peers.failure(id), &member.address) else { continue };
                let ticks = before.get(&id).unwrap_or(&0) + 1;
                unreachable_ticks.insert(id, ticks);
                if ticks % WARNING_TICKS == 0 {
                    tracing::warn!(
                        "node {} is running, and cannot be reached at {address}: {why}",
                        member.node
                    );
                }
            }
        }
    }
}
