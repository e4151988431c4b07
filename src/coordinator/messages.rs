//! What groups are asked and what they answer, free of request versions. Nothing here is a slice of a request.

use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;

use super::{Committed, TopicPartition};

/// Who a request says that it comes from.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Caller {
    /// Empty if it has none yet, or is no member.
    pub member_id: String,
    /// What a static member calls itself across its restarts.
    pub instance_id: Option<String>,
}

/// A way of assigning that a member supports, with what the leader needs to know of the member for it.
#[derive(Clone, Debug, PartialEq)]
pub struct Protocol {
    pub name: String,
    pub metadata: Bytes,
}

#[derive(Clone, Debug, Default)]
pub struct Join {
    pub caller: Caller,
    /// Makes the member's id unique, if it gets a new one.
    pub nonce: uuid::Uuid,
    pub client_id: String,
    pub client_host: String,
    pub session_timeout: Duration,
    pub rebalance_timeout: Duration,
    pub protocol_type: String,
    /// In order of preference.
    pub protocols: Vec<Protocol>,
    pub reason: Option<String>,
    /// The client can be told its id and asked to come again, so that a lost answer leaves no member behind.
    pub takes_id_first: bool,
    /// The client can lead without assigning.
    pub can_skip_assignment: bool,
}

#[derive(Debug, Default, PartialEq)]
pub struct Joined {
    pub error: Option<ResponseError>,
    pub member_id: String,
    pub generation: i32,
    pub protocol_type: Option<String>,
    pub protocol: Option<String>,
    pub leader: String,
    pub skip_assignment: bool,
    /// Every member and its metadata, for the leader alone.
    pub members: Vec<(Caller, Bytes)>,
}

impl Joined {
    pub fn refusal(error: ResponseError, member_id: &str) -> Self {
        Self { error: Some(error), member_id: member_id.into(), generation: -1, ..Self::default() }
    }
}

#[derive(Debug, Default)]
pub struct Sync {
    pub caller: Caller,
    pub generation: i32,
    pub protocol_type: Option<String>,
    pub protocol: Option<String>,
    /// By member id. Only the leader's count.
    pub assignments: Vec<(String, Bytes)>,
}

#[derive(Debug, PartialEq)]
pub struct Assigned {
    pub protocol_type: String,
    pub protocol: Option<String>,
    pub assignment: Bytes,
}

#[derive(Debug)]
pub struct Commit {
    pub caller: Caller,
    /// Negative for a consumer that assigns itself, and for a tool.
    pub generation: i32,
    pub offsets: Vec<(TopicPartition, Committed)>,
}

pub struct Listed {
    pub id: String,
    pub protocol_type: String,
    pub state: &'static str,
}

#[derive(Debug)]
pub struct Description {
    pub state: &'static str,
    pub protocol_type: String,
    /// Like the members' metadata, it is empty unless the group is stable.
    pub protocol: String,
    pub members: Vec<DescribedMember>,
}

#[derive(Debug)]
pub struct DescribedMember {
    pub caller: Caller,
    pub client_id: String,
    pub client_host: String,
    pub metadata: Bytes,
    pub assignment: Bytes,
}
