//! Watching the leader, and replacing it. openraft's own timers are off: it has no pre-vote, and it takes a
//! leader that waits for its disk for a dead one.
//!
//! Every member probes the leader. One that has lost it probes all the voters, and stands for election only
//! when a majority has lost it too and would vote for this node. The best log goes first.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::future::pending;
use std::pin::pin;
use std::time::Duration;

use futures_lite::future::or;
use futures_util::future::join_all;
use openraft::LogId;

use super::messages::{Pulse, Question, Role};
use super::node::{Leader, Node, Stance};
use super::{Membership, seats};
use crate::platform::uring::Uring;
use crate::platform::{Platform, Signal, timeout};

/// Between probes just after the leader is lost. Learners are slower, since there may be many.
const VOTER_PROBE_DELAY: Duration = Duration::from_millis(10);
const LEARNER_PROBE_DELAY: Duration = Duration::from_millis(30);
/// How long a voter that might be the better candidate has for its first answer.
const STRAGGLER_WAIT: Duration = Duration::from_millis(30);
const RETRY_DELAY_MAX_MS: u64 = 40;

/// The other voters' last answers. `None` for one that failed or has fallen silent.
pub type Pulses = BTreeMap<u64, Option<Pulse>>;

#[derive(Debug, PartialEq, Eq)]
pub enum Prospect {
    Follow(u64),
    /// These would vote for this node, and this many voters have a better claim.
    Stand {
        supporters: Vec<u64>,
        betters: u32,
    },
    Wait,
}

pub fn prospect(id: u64, own: Pulse, membership: &Membership, pulses: &Pulses) -> Prospect {
    let answers = || pulses.iter().filter_map(|(id, pulse)| Some((*id, (*pulse)?)));
    let leading = answers().filter(|(_, pulse)| pulse.role == Role::Leading);
    if let Some((leader, _)) = leading.max_by_key(|(_, pulse)| pulse.term) {
        return Prospect::Follow(leader);
    }
    let eligible = Role::Adrift { may_stand: true };
    let log = |pulse: &Pulse| pulse.last.map(LogId::from);
    let claim = |pulse: &Pulse| (log(pulse), Reverse(pulse.node));
    let supports = |pulse: &Pulse| matches!(pulse.role, Role::Adrift { .. }) && log(pulse) <= log(&own);
    let supporters: Vec<_> = answers().filter(|(_, pulse)| supports(pulse)).map(|(id, _)| id).collect();
    if own.role != eligible
        || answers().any(|(_, pulse)| pulse.role == Role::Standing)
        || !seats::is_majority(membership, |voter| voter == id || supporters.contains(&voter))
    {
        return Prospect::Wait;
    }
    let betters = answers().filter(|(_, pulse)| pulse.role == eligible && claim(pulse) > claim(&own));
    Prospect::Stand { supporters, betters: betters.count() as u32 }
}

impl Node {
    pub async fn keep_a_leader(&self) -> Infallible {
        let mut lost = None;
        loop {
            self.state.stirred.until(|| !self.leads()).await;
            match self.search(lost).await {
                Prospect::Follow(leader) => {
                    or(self.follow(leader), self.state.stirred.until(|| self.leads())).await;
                    lost = Some(leader);
                }
                Prospect::Stand { supporters, .. } => {
                    self.take_stance(Stance::Standing);
                    if !self.stand(&supporters).await {
                        self.take_stance(Stance::Adrift);
                        Uring::sleep(Duration::from_millis(1 + Uring::random() % RETRY_DELAY_MAX_MS)).await;
                    }
                }
                Prospect::Wait => {}
            }
            self.take_stance(Stance::Adrift);
        }
    }

    async fn probe(&self, id: u64) -> Option<Pulse> {
        let question = Question::Probe { vote: self.log.vote().into(), applied: self.applied.index() };
        self.peers.ask(id, question).await.ok()
    }

    /// Returns when the leader refuses a connection, says that it does not lead, or falls silent.
    async fn follow(&self, id: u64) {
        let interval = self.config.cluster.heartbeat_interval;
        loop {
            let silence = async {
                for _ in 1..self.patience() {
                    Uring::sleep(interval).await;
                }
                None
            };
            let Some(pulse @ Pulse { role: Role::Leading, .. }) = or(self.probe(id), silence).await else {
                return;
            };
            let leader = Leader { id, node: pulse.node, term: pulse.term };
            self.take_stance(Stance::Following { leader, seated: pulse.knows_caller });
            let disturbed = async {
                let Some(dialer) = self.peers.dialer(id) else { return };
                let Ok(link) = dialer.link::<Uring>().await else { return };
                let superseded = || self.log.vote().leader_id.term > pulse.term;
                if superseded() {
                    return link.closed().await;
                }
                or(link.closed(), self.state.stirred.until(superseded)).await;
            };
            timeout::<Uring, _>(interval, disturbed).await;
        }
    }

    /// Probes the voters until there is something to do. `Wait` if this node leads after all, or if the
    /// members or its vote have changed. Answers from before an election would make a log that the winner has
    /// just filled look like the best, and this node would depose the winner.
    async fn search(&self, lost: Option<u64>) -> Prospect {
        let (membership, vote, began) = (self.membership(), self.log.vote(), Uring::now());
        let others: Vec<_> = membership.voter_ids().filter(|id| *id != self.id).collect();
        let (pulses, answered) = (RefCell::new(Pulses::new()), Signal::default());
        let probing = async {
            let note = |id, pulse| {
                pulses.borrow_mut().insert(id, pulse);
                answered.raise();
            };
            join_all(others.iter().map(|id| self.keep_probing(*id, &note))).await;
            pending().await
        };
        let deciding = async {
            let mut able_since = None;
            while !self.leads()
                && self.membership().log_id() == membership.log_id()
                && self.log.vote() == vote
            {
                let (now, turn) = (Uring::now(), self.config.cluster.session_timeout);
                let all_answered =
                    others.iter().all(|id| lost == Some(*id) || pulses.borrow().contains_key(id));
                let prospect = prospect(self.id, self.pulse(), membership.membership(), &pulses.borrow());
                match prospect {
                    Prospect::Follow(_) => return prospect,
                    // A better candidate may be unable to reach a majority, so each has only its turn.
                    Prospect::Stand { betters, .. } => {
                        let is_due = now >= *able_since.get_or_insert(now) + turn * betters;
                        if is_due && (all_answered || now >= began + STRAGGLER_WAIT) {
                            return prospect;
                        }
                    }
                    Prospect::Wait => able_since = None,
                }
                or(answered.next(), self.state.stirred.next()).await;
            }
            Prospect::Wait
        };
        or(deciding, probing).await
    }

    async fn keep_probing(&self, id: u64, note: &impl Fn(u64, Option<Pulse>)) {
        let (cluster, began) = (&self.config.cluster, Uring::now());
        let votes = self.membership().voter_ids().any(|id| id == self.id);
        let eager = if votes { VOTER_PROBE_DELAY } else { LEARNER_PROBE_DELAY };
        loop {
            let mut probe = pin!(self.probe(id));
            let pulse = loop {
                match timeout::<Uring, _>(cluster.session_timeout, probe.as_mut()).await {
                    Some(pulse) => break pulse,
                    None => note(id, None),
                }
            };
            note(id, pulse);
            let is_recent = Uring::now() < began + cluster.session_timeout;
            let is_decisive = pulse.is_some_and(|pulse| pulse.role == Role::Standing);
            Uring::sleep(if is_recent || is_decisive { eager } else { cluster.heartbeat_interval }).await;
        }
    }

    /// Returns whether this node has won. It takes as long as the disks do, and the others wait meanwhile.
    async fn stand(&self, supporters: &[u64]) -> bool {
        let vote = async || self.raft.with_raft_state(|state| *state.vote_ref()).await.ok();
        self.raft.trigger().elect().await.ok();
        let Some(asked) = vote().await else { return false };
        let (term, stirred) = (asked.leader_id.term, &self.state.stirred);
        let all_answered = || supporters.iter().all(|id| self.peers.is_canvassed(*id, term));
        or(self.peers.canvassed.until(all_answered), stirred.until(|| self.log.vote() > asked)).await;
        // The last answer may still be in openraft's queue behind the first of these.
        vote().await;
        let Some(won) = vote().await.filter(|vote| vote.committed && vote.leader_id.node_id == self.id)
        else {
            return false;
        };
        stirred.until(|| self.is_in_office() || self.log.vote() > won).await;
        true
    }
}
