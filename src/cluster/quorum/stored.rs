//! Our own stored forms of openraft's types, so that the files do not change when the library does.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use openraft::{CommittedLeaderId, EntryPayload, LogId, Membership, Vote};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::Types;
use crate::cluster::image::Change;
use crate::config::Endpoint;
use crate::storage::Damage;
use crate::types::NodeId;

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("metadata has only keys that JSON allows")
}

/// For bytes whose checksum holds, so a failure means that a newer version wrote them.
pub fn decode<T: DeserializeOwned>(path: &Path, bytes: &[u8]) -> Result<T, Damage> {
    let unknown =
        |error| Damage::whole(path, format!("it holds something that this weirlog does not know ({error})"));
    serde_json::from_slice(bytes).map_err(unknown)
}

/// What the quorum knows of a member besides its Raft id.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Member {
    pub node: NodeId,
    pub directory: Uuid,
    pub address: Option<Endpoint>,
    /// Whether it has a controller listener, which a new voter needs.
    pub may_vote: bool,
    pub intent: Intent,
}

/// What is still to be done about a member. It is in the log, so any leader can finish it, and only once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Intent {
    #[default]
    Stay,
    /// It becomes a voter when it has caught up.
    Promote,
    /// Its node has come back with another directory.
    Retire,
}

impl Member {
    pub fn intending(&self, intent: Intent) -> Self {
        Self { intent, ..self.clone() }
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Id {
    pub term: u64,
    pub leader: u64,
    pub index: u64,
}

impl From<LogId<u64>> for Id {
    fn from(id: LogId<u64>) -> Self {
        Self { term: id.leader_id.term, leader: id.leader_id.node_id, index: id.index }
    }
}

impl From<Id> for LogId<u64> {
    fn from(id: Id) -> Self {
        Self::new(CommittedLeaderId::new(id.term, id.leader), id.index)
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Ballot {
    term: u64,
    candidate: u64,
    won: bool,
}

impl From<Vote<u64>> for Ballot {
    fn from(vote: Vote<u64>) -> Self {
        Self { term: vote.leader_id.term, candidate: vote.leader_id.node_id, won: vote.committed }
    }
}

impl From<Ballot> for Vote<u64> {
    fn from(ballot: Ballot) -> Self {
        Self { committed: ballot.won, ..Self::new(ballot.term, ballot.candidate) }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Members {
    /// One set of Raft ids, or two while the voters change.
    voters: Vec<BTreeSet<u64>>,
    members: Vec<(u64, Member)>,
}

impl From<&Membership<u64, Member>> for Members {
    fn from(membership: &Membership<u64, Member>) -> Self {
        let members = membership.nodes().map(|(id, member)| (*id, member.clone())).collect();
        Self { voters: membership.get_joint_config().clone(), members }
    }
}

impl From<Members> for Membership<u64, Member> {
    fn from(stored: Members) -> Self {
        Self::new(stored.voters, stored.members.into_iter().collect::<BTreeMap<_, _>>())
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Entry {
    pub id: Id,
    payload: Payload,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "snake_case")]
enum Payload {
    Blank,
    Change(Change),
    Members(Members),
}

impl Entry {
    /// The first entry of a cluster's log, the same on every founder.
    pub fn charter(founders: Members) -> Self {
        Self { id: LogId::default().into(), payload: Payload::Members(founders) }
    }

    pub fn members(&self) -> Option<&Members> {
        match &self.payload {
            Payload::Members(members) => Some(members),
            _ => None,
        }
    }
}

impl From<openraft::Entry<Types>> for Entry {
    fn from(entry: openraft::Entry<Types>) -> Self {
        let payload = match entry.payload {
            EntryPayload::Blank => Payload::Blank,
            EntryPayload::Normal(change) => Payload::Change(change),
            EntryPayload::Membership(membership) => Payload::Members((&membership).into()),
        };
        Self { id: entry.log_id.into(), payload }
    }
}

impl From<Entry> for openraft::Entry<Types> {
    fn from(entry: Entry) -> Self {
        let payload = match entry.payload {
            Payload::Blank => EntryPayload::Blank,
            Payload::Change(change) => EntryPayload::Normal(change),
            Payload::Members(members) => EntryPayload::Membership(members.into()),
        };
        Self { log_id: entry.id.into(), payload }
    }
}
