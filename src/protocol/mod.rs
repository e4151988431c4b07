//! Kafka's wire protocol around the `kafka-protocol` crate's messages: frames, the request guard, the
//! supported versions, and the gathered fetch response and produce request.

mod acls;
mod fetch;
mod frame;
mod guard;
mod produce;
mod request;
mod shapes;

pub use acls::{AclFields, FilterFields};
pub use fetch::encode_fetch_response;
pub use frame::{FrameError, FrameReader, Gathered, encode_response};
pub use produce::add_last_batch;
pub use request::{BadRequest, RawRequest, advertised_versions};
pub use shapes::{is_for_groups, is_for_security, is_for_transactions};
#[cfg(any(test, fuzzing))]
pub use {guard::Kind, shapes::Api, shapes::apis};

/// The name under which Kafka's tools ask about the metadata log.
pub const METADATA_TOPIC: &str = "__cluster_metadata";

use std::sync::Arc;

use bytes::Bytes;
use kafka_protocol::protocol::StrBytes;

/// A protocol string holding a copy of `text`.
pub fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}

/// As [`text`], without a copy.
pub fn shared_text(text: Arc<str>) -> StrBytes {
    StrBytes::from_utf8(Bytes::from_owner(Arc::<[u8]>::from(text))).expect("it was text")
}
