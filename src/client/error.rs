//! What can go wrong between a client and a broker. Each error names the address, topic or group.

use std::time::Duration;
use std::{fmt, io};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::StrBytes;

use crate::config::Endpoint;
use crate::types::{NodeId, Offset};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot connect to {address}: {cause}")]
    Unreachable { address: Endpoint, cause: io::Error },
    #[error("no broker can be reached: {}", list(.0))]
    NoBroker(Vec<Error>),
    #[error(
        "{address} does not answer as a Kafka broker: {sign}. Check the port, and that both sides have TLS or neither"
    )]
    NotKafka { address: Endpoint, sign: String },
    #[error("cannot connect to {address}: {cause}")]
    Tls { address: Endpoint, cause: String },
    #[error("cannot log in to {address} as {user}: {cause}")]
    Login { address: Endpoint, user: String, cause: String },
    #[error("{address} wants a login, with {mechanisms}: give --user or --command-config")]
    NoLogin { address: Endpoint, mechanisms: String },
    #[error("user {0} does not exist")]
    NoUser(String),
    #[error("lost the connection to {address}: {cause}")]
    Broken { address: Endpoint, cause: String },
    #[error("{address} did not answer a {api:?} request within {limit:?}")]
    TimedOut { address: Endpoint, api: ApiKey, limit: Duration },
    #[error("{0} does not answer, and the other brokers no longer list it")]
    Departed(Endpoint),
    #[error("broker {0} is not running")]
    NotRunning(NodeId),
    #[error("{address} offers no version of {api:?} that we speak")]
    Unsupported { address: Endpoint, api: ApiKey },
    #[error("a {api:?} request cannot be put in the version that {address} speaks: {cause}")]
    Unencodable { address: Endpoint, api: ApiKey, cause: String },
    #[error("{address} sent a malformed {api:?} response: {cause}")]
    Malformed { address: Endpoint, api: ApiKey, cause: String },
    #[error("{address} refused to {action} {subject}: {refusal}")]
    Refused { address: Endpoint, action: &'static str, subject: String, refusal: Refusal },
    #[error("topic {0} does not exist")]
    NoTopic(String),
    #[error("partition {partition} of topic {topic} has no leader")]
    NoLeader { topic: String, partition: i32 },
    #[error("topic {topic} has no partition {partition}: its last is {}", count - 1)]
    NoPartition { topic: String, partition: i32, count: usize },
    #[error("topic {0} was deleted and created again")]
    Recreated(String),
    #[error(
        "partition {partition} of topic {topic} has no offset {offset}: it starts at {start} and ends at {end}"
    )]
    NoOffset { topic: String, partition: i32, offset: Offset, start: Offset, end: Offset },
    #[error("the batch at offset {offset} of partition {partition} of topic {topic} cannot be read: {cause}")]
    Damaged { topic: String, partition: i32, offset: Offset, cause: String },
    #[error("group {0} does not exist")]
    NoGroup(String),
    #[error("group {0} has active members. Stop them first")]
    ActiveGroup(String),
    #[error("the members of group {0} do not all offer the range assignor, which is the one that we have")]
    NoCommonAssignor(String),
}

impl Error {
    /// The broker's error code, if that is what this is.
    pub fn code(&self) -> Option<ResponseError> {
        if let Self::Refused { refusal, .. } = self { Some(refusal.code) } else { None }
    }

    /// Whether a broker answered, and would not have us or we it.
    pub fn is_distrust(&self) -> bool {
        matches!(self, Self::Tls { .. } | Self::Login { .. } | Self::NoLogin { .. })
    }

    /// Whether this is usual while brokers restart, and leaders and coordinators move.
    pub(super) fn is_passing(&self) -> bool {
        match self {
            Self::Refused { refusal, .. } => refusal.code.is_retriable(),
            // A broker that is stopping accepts a connection and closes it, as a foreign server might.
            Self::Unreachable { .. } | Self::NoBroker(_) | Self::NotKafka { .. } => true,
            Self::Broken { .. } | Self::TimedOut { .. } | Self::NoLeader { .. } => true,
            Self::Departed(_) => true,
            _ => false,
        }
    }

    /// A response that leaves out something that its request named.
    pub(super) fn omission(address: &Endpoint, api: ApiKey) -> Self {
        Self::Malformed { address: address.clone(), api, cause: "it leaves out what was asked for".into() }
    }
}

fn list(errors: &[Error]) -> String {
    errors.iter().map(Error::to_string).collect::<Vec<_>>().join("; ")
}

/// An error code in a response, with the broker's explanation if it gave one.
#[derive(Debug)]
pub struct Refusal {
    pub code: ResponseError,
    message: Option<String>,
}

impl Refusal {
    pub fn check(code: i16, message: Option<&StrBytes>) -> Result<(), Refusal> {
        let Some(code) = ResponseError::try_from_code(code) else { return Ok(()) };
        let message = message.filter(|text| !text.is_empty());
        Err(Self { code, message: message.map(|text| text.trim_end_matches('.').to_owned()) })
    }

    pub fn by(self, address: &Endpoint, action: &'static str, topic: &str) -> Error {
        self.about(address, action, format!("topic {topic}"))
    }

    pub(super) fn of_group(self, address: &Endpoint, action: &'static str, group: &str) -> Error {
        self.about(address, action, format!("group {group}"))
    }

    pub(super) fn about(self, address: &Endpoint, action: &'static str, subject: String) -> Error {
        Error::Refused { address: address.clone(), action, subject, refusal: self }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.message {
            Some(message) => write!(out, "{message} ({})", self.code),
            None => self.code.fmt(out),
        }?;
        use ResponseError::{ClusterAuthorizationFailed, GroupAuthorizationFailed, TopicAuthorizationFailed};
        if matches!(
            self.code,
            ClusterAuthorizationFailed | GroupAuthorizationFailed | TopicAuthorizationFailed
        ) {
            out.write_str("; no ACL allows this user that")?;
        }
        Ok(())
    }
}
