//! What can go wrong between a client and a broker. Each error names the address or the topic.

use std::time::Duration;
use std::{fmt, io};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::StrBytes;

use crate::config::Endpoint;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot connect to {address}: {cause}")]
    Unreachable { address: Endpoint, cause: io::Error },
    #[error("no broker can be reached: {}", list(.0))]
    NoBroker(Vec<Error>),
    #[error(
        "{address} does not answer as a Kafka broker: {sign}. Check that the port is a PLAINTEXT listener"
    )]
    NotKafka { address: Endpoint, sign: String },
    #[error("lost the connection to {address}: {cause}")]
    Broken { address: Endpoint, cause: String },
    #[error("{address} did not answer a {api:?} request within {limit:?}")]
    TimedOut { address: Endpoint, api: ApiKey, limit: Duration },
    #[error("{address} offers no version of {api:?} that we speak")]
    Unsupported { address: Endpoint, api: ApiKey },
    #[error("a {api:?} request cannot be put in the version that {address} speaks: {cause}")]
    Unencodable { address: Endpoint, api: ApiKey, cause: String },
    #[error("{address} sent a malformed {api:?} response: {cause}")]
    Malformed { address: Endpoint, api: ApiKey, cause: String },
    #[error("{address} refused to {action} topic {topic}: {refusal}")]
    Refused { address: Endpoint, action: &'static str, topic: String, refusal: Refusal },
    #[error("topic {0} does not exist")]
    NoTopic(String),
    #[error("partition {partition} of topic {topic} has no leader")]
    NoLeader { topic: String, partition: i32 },
}

impl Error {
    /// The broker's error code, if that is what this is.
    pub fn code(&self) -> Option<ResponseError> {
        if let Self::Refused { refusal, .. } = self { Some(refusal.code) } else { None }
    }

    /// Whether this is usual while a topic is being created or its leaders are moving.
    pub(super) fn is_passing(&self) -> bool {
        matches!(self, Self::NoTopic(_) | Self::NoLeader { .. })
            || self.code().is_some_and(|code| code.is_retriable())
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
        Error::Refused { address: address.clone(), action, topic: topic.to_owned(), refusal: self }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.message {
            Some(message) => write!(out, "{message} ({})", self.code),
            None => self.code.fmt(out),
        }
    }
}
