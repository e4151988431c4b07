//! The requests of consumer groups.

use futures_lite::future::BoxedLocal;
use kafka_protocol::messages::ApiKey;

use super::{Call, Reply, coordinators};
use crate::platform::Platform;
use crate::protocol::{BadRequest, RawRequest};

pub fn start<P: Platform>(call: Call<P>, raw: &RawRequest) -> Result<BoxedLocal<Reply>, BadRequest> {
    match raw.key {
        ApiKey::FindCoordinator => call.answer(raw, coordinators::find_coordinator),
        key => Err(BadRequest::Unsupported { key: key as i16, version: call.version }),
    }
}
