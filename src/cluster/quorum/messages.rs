//! What nodes say to each other about the quorum. An answer is a `Result` whose error says why there is none.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::machine::StoredSnapshot;
use super::stored::{Ballot, Entry, Id, Member, Members};
use crate::config::Endpoint;
use crate::types::NodeId;

#[derive(Serialize, Deserialize)]
pub struct Call {
    /// The caller's Raft id, and where it can be reached now.
    pub from: u64,
    pub address: Option<Endpoint>,
    /// The Raft id that must answer, so that a wiped node never answers for its old self.
    pub to: Option<u64>,
    pub question: Question,
}

/// The first two are open to any node, and the rest only to those of the same cluster.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Question {
    /// Answered with an [`Introduction`]. `founding` says that the caller may found a cluster on the answer.
    Introduce { founding: bool },
    /// Answered by the leader, with `Ok` once the caller has its seat or with the reason why it never will.
    Join(Application),
    /// Answered with a [`Pulse`], without waiting for openraft or the disk.
    Probe { vote: Ballot, applied: Option<u64> },
    /// Answered with a [`Voted`].
    Vote { vote: Ballot, last: Option<Id> },
    /// Answered with an [`Appended`].
    Append { vote: Ballot, previous: Option<Id>, entries: Vec<Entry>, committed: Option<Id> },
    /// Answered with the node's vote.
    Snapshot { vote: Ballot, snapshot: Box<StoredSnapshot> },
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Introduction {
    pub id: u64,
    pub member: Member,
    pub cluster_id: Option<String>,
    /// It has no cluster, and is not about to store one.
    pub empty: bool,
    /// Its cluster has no other member.
    pub lone: bool,
    pub uptime: Duration,
    /// Its `controller.quorum.voters`, in order of node id.
    pub listed: Vec<NodeId>,
    pub leader: Option<(u64, Endpoint)>,
    /// The caller is a founder, or a committed entry has made it a member.
    pub knows_caller: bool,
    pub charter: Option<Members>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Application {
    pub member: Member,
    /// It is among its own `controller.quorum.voters`.
    pub listed: bool,
    /// A node stores this only after it has been given a seat.
    pub cluster_id: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// It has won an election, and hears from a majority.
    Leading,
    Following,
    /// It is asking for votes.
    Standing,
    /// It knows of no working leader.
    Adrift {
        may_stand: bool,
    },
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Pulse {
    pub node: NodeId,
    pub role: Role,
    pub term: u64,
    pub last: Option<Id>,
    pub knows_caller: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Voted {
    pub vote: Ballot,
    pub granted: bool,
    pub last: Option<Id>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Appended {
    All,
    Through(Option<Id>),
    Conflict,
    HigherVote(Ballot),
}
