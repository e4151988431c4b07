//! One member of a group, and when it is given up for dead.

use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_channel::oneshot::Sender;
use kafka_protocol::ResponseError;

use super::{Assigned, Join, Joined, Protocol};

/// What a member costs in memory beyond its strings and metadata, and what each of its protocols does.
pub const MEMBER_OVERHEAD_BYTES: usize = 512;
const PROTOCOL_OVERHEAD_BYTES: usize = 64;

pub type SyncReply = Sender<Result<Assigned, ResponseError>>;

/// What is stored of a member.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Profile {
    pub instance_id: Option<String>,
    pub client_id: String,
    pub client_host: String,
    pub session_timeout: Duration,
    pub rebalance_timeout: Duration,
    pub protocols: Vec<Protocol>,
    pub assignment: Bytes,
}

impl From<Join> for Profile {
    fn from(join: Join) -> Self {
        Self {
            instance_id: join.caller.instance_id,
            client_id: join.client_id,
            client_host: join.client_host,
            session_timeout: join.session_timeout,
            rebalance_timeout: join.rebalance_timeout,
            protocols: join.protocols,
            assignment: Bytes::new(),
        }
    }
}

impl Profile {
    pub fn metadata(&self, protocol: &str) -> Option<&Bytes> {
        self.protocols.iter().find(|offered| offered.name == protocol).map(|offered| &offered.metadata)
    }

    pub fn bytes(&self) -> usize {
        joining_bytes(&self.client_id, self.instance_id.as_deref(), &self.protocols) + self.assignment.len()
    }
}

/// The size of a member without its assignment. Its names count twice, because its id is made of them.
pub fn joining_bytes(client_id: &str, instance_id: Option<&str>, protocols: &[Protocol]) -> usize {
    let each = |protocol: &Protocol| PROTOCOL_OVERHEAD_BYTES + protocol.name.len() + protocol.metadata.len();
    let names = client_id.len() + instance_id.map_or(0, str::len);
    MEMBER_OVERHEAD_BYTES + 2 * names + protocols.iter().map(each).sum::<usize>()
}

pub struct Member {
    pub profile: Profile,
    pub joining: Option<Sender<Joined>>,
    pub syncing: Option<SyncReply>,
    /// It was told of this generation, and has not yet asked for its assignment.
    pub owes_sync: bool,
    /// It has been in no generation yet.
    pub is_new: bool,
    pub expires: Instant,
}

impl Member {
    pub fn new(profile: Profile, now: Instant) -> Self {
        let expires = now + profile.session_timeout;
        Self { profile, joining: None, syncing: None, owes_sync: false, is_new: false, expires }
    }

    pub fn heard_from(&mut self, now: Instant) {
        if !self.is_new {
            self.expires = now + self.profile.session_timeout;
        }
    }

    /// A member that waits for our answer cannot send heartbeats, so its session stands still.
    pub fn deadline(&self) -> Option<Instant> {
        (self.is_new || (self.joining.is_none() && self.syncing.is_none())).then_some(self.expires)
    }

    /// Answers whatever it waits for with an error.
    pub fn dismiss(&mut self, id: &str, error: ResponseError) {
        if let Some(reply) = self.joining.take() {
            answer(reply, Joined::refusal(error, id));
        }
        if let Some(reply) = self.syncing.take() {
            answer(reply, Err(error));
        }
    }
}

/// A client that has gone is noticed by its silence, not here.
pub fn answer<T>(reply: Sender<T>, value: T) {
    reply.send(value).ok();
}
