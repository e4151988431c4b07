//! This node's part in the quorum: the state that its tasks share, and who it takes for the leader.
//!
//! Silence is counted in this thread's own ticks, so a pause of the whole machine makes nobody look dead.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::future::pending;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::anyhow;
use openraft::error::Fatal;
use openraft::{Raft, RaftMetrics, ServerState, StoredMembership, Vote};

use super::log_store::Reader;
use super::machine::Applied;
use super::messages::{Pulse, Role};
use super::peers::Peers;
use super::stored::Member;
use super::{Types, seats};
use crate::cluster::Identity;
use crate::config::BrokerConfig;
use crate::peer::Me;
use crate::platform::uring::Uring;
use crate::platform::{Budget, Platform, Signal};
use crate::types::NodeId;

/// A voter whose write to the log takes this long leaves the leading to others.
const WRITE_LIMIT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Leader {
    pub id: u64,
    pub node: NodeId,
    pub term: u64,
}

/// What this node does while it does not lead.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Stance {
    #[default]
    Adrift,
    Standing,
    Following {
        leader: Leader,
        seated: bool,
    },
}

/// A member's last probe.
#[derive(Clone, Copy)]
pub struct Contact {
    pub at: Instant,
    tick: u64,
    pub vote: Vote<u64>,
    pub applied: Option<u64>,
}

pub struct Node {
    pub config: Arc<BrokerConfig>,
    pub me: Arc<Me>,
    pub identity: Identity,
    pub id: u64,
    /// What the log should say of this node.
    pub member: Member,
    pub raft: Raft<Types>,
    pub log: Reader,
    pub applied: Rc<Applied>,
    pub peers: Rc<Peers>,
    pub started: Instant,
    pub state: State,
}

#[derive(Default)]
pub struct State {
    /// Raised when openraft's state or this node's view of the others may have changed.
    pub stirred: Signal,
    /// It has chosen its cluster, which may not be on disk yet.
    pub entering: Cell<bool>,
    /// How often it has told a founder that it is empty.
    pub promises: Cell<u64>,
    pub seating: Turn,
    stance: Cell<Stance>,
    ticks: Cell<u64>,
    contacts: RefCell<BTreeMap<u64, Contact>>,
    /// The term that this node leads, and the end of its log when it began to.
    reign: Cell<Option<(u64, Option<u64>)>>,
    leader: Cell<Option<Leader>>,
    announced: Cell<Option<Leader>>,
}

/// Held from deciding on a change of members until it is committed.
pub struct Turn(pub Budget);

impl Default for Turn {
    fn default() -> Self {
        Self(Budget::new(1))
    }
}

impl Node {
    pub fn metrics<T>(&self, read: impl FnOnce(&RaftMetrics<u64, Member>) -> T) -> T {
        read(&self.raft.metrics().borrow())
    }

    /// The latest in the log, committed or not.
    pub fn membership(&self) -> Arc<StoredMembership<u64, Member>> {
        self.metrics(|now| now.membership_config.clone())
    }

    pub fn is_lone(&self) -> bool {
        self.membership().nodes().map(|(id, _)| *id).eq([self.id])
    }

    pub fn leader(&self) -> Option<Leader> {
        self.state.leader.get()
    }

    pub fn is_controller(&self) -> bool {
        self.leader().is_some_and(|leader| leader.id == self.id)
    }

    pub fn stance(&self) -> Stance {
        self.state.stance.get()
    }

    pub fn take_stance(&self, stance: Stance) {
        if self.state.stance.replace(stance) != stance {
            self.refresh();
        }
    }

    /// How many heartbeat intervals of silence make a peer count as gone.
    pub fn patience(&self) -> u64 {
        let cluster = &self.config.cluster;
        (cluster.session_timeout.as_millis() / cluster.heartbeat_interval.as_millis().max(1)).max(2) as u64
    }

    pub fn tick(&self) {
        self.state.ticks.update(|ticks| ticks + 1);
        let oldest = self.state.ticks.get().saturating_sub(self.patience());
        self.state.contacts.borrow_mut().retain(|_, contact| contact.tick >= oldest);
        self.refresh();
    }

    /// `None` for a member that has fallen silent.
    pub fn contact(&self, id: u64) -> Option<Contact> {
        self.state.contacts.borrow().get(&id).copied()
    }

    /// Whether a member is there, and has voted for no later leader.
    pub fn is_backed_by(&self, id: u64) -> bool {
        id == self.id || self.contact(id).is_some_and(|contact| contact.vote <= self.log.vote())
    }

    /// openraft leads until it hears of a later term, with a majority or without, and even as a learner.
    pub fn is_in_office(&self) -> bool {
        self.metrics(|now| now.state == ServerState::Leader && now.vote == self.log.vote())
    }

    pub fn can_commit(&self) -> bool {
        self.is_in_office()
            && seats::is_majority(self.membership().membership(), |id| self.is_backed_by(id))
            && !self.is_wedged()
    }

    pub fn leads(&self) -> bool {
        let votes_in = |members: &StoredMembership<u64, Member>| members.voter_ids().any(|id| id == self.id);
        self.can_commit() && (votes_in(&self.membership()) || votes_in(&self.applied.membership.borrow()))
    }

    fn is_wedged(&self) -> bool {
        self.log.writing_since().is_some_and(|since| Uring::now() > since + WRITE_LIMIT)
            && self.membership().voter_ids().any(|id| id != self.id)
    }

    pub fn pulse(&self) -> Pulse {
        let role = match self.stance() {
            _ if self.leads() => Role::Leading,
            Stance::Following { .. } => Role::Following,
            Stance::Standing if !self.is_wedged() => Role::Standing,
            _ => {
                let votes = self.membership().voter_ids().any(|id| id == self.id);
                Role::Adrift { may_stand: votes && !self.is_in_office() && !self.is_wedged() }
            }
        };
        let term = self.log.vote().leader_id.term;
        Pulse { node: self.member.node, role, term, last: self.log.last(), knows_caller: true }
    }

    pub fn answer_probe(&self, from: u64, vote: Vote<u64>, applied: Option<u64>) -> Pulse {
        let knows_caller = self.membership().membership().get_node(&from).is_some();
        if knows_caller {
            let contact = Contact { at: Uring::now(), tick: self.state.ticks.get(), vote, applied };
            let before = self.state.contacts.borrow_mut().insert(from, contact);
            if before.is_none_or(|before| before.vote != vote) {
                self.refresh();
            }
        }
        Pulse { knows_caller, ..self.pulse() }
    }

    /// This node as the leader, once it has applied all that it found in the log.
    fn as_ready_leader(&self) -> Option<Leader> {
        let (term, end) = self.metrics(|now| (now.vote.leader_id.term, now.last_log_index));
        let (_, end) = self.state.reign.get().filter(|reign| reign.0 == term).unwrap_or((term, end));
        self.state.reign.set(Some((term, end)));
        let is_ready = self.applied.index() >= end && self.me.cluster_id.get().is_some();
        is_ready.then_some(Leader { id: self.id, node: self.member.node, term })
    }

    pub fn refresh(&self) {
        let leader = match self.stance() {
            _ if self.leads() => self.as_ready_leader(),
            Stance::Following { leader, .. } => Some(leader),
            _ => None,
        };
        if self.state.leader.replace(leader) != leader {
            self.applied.changed.raise();
        }
        if let Some(Leader { node, term, .. }) = leader
            && self.state.announced.replace(leader) != leader
            && self.config.cluster.has_peers()
        {
            tracing::info!("node {node} is the controller, in term {term}");
        }
        self.state.stirred.raise();
    }

    /// Follows openraft's state, until it fails.
    pub async fn watch(&self) -> anyhow::Error {
        let (mut metrics, mut recorded) = (self.raft.metrics(), None);
        loop {
            let membership = self.membership();
            if recorded.replace(*membership.log_id()) != Some(*membership.log_id()) {
                self.peers.record_all(membership.membership());
            }
            self.refresh();
            match self.metrics(|now| now.running_state.clone().err()) {
                None => {}
                Some(Fatal::Stopped) => return pending().await,
                Some(error) => return anyhow!("the metadata log has failed: {error}"),
            }
            if metrics.changed().await.is_err() && self.metrics(|now| now.running_state.is_ok()) {
                return anyhow!("the metadata log has stopped");
            }
        }
    }
}
