//! The requests that administer topics, settings and the cluster.

use futures_lite::future::BoxedLocal;
use kafka_protocol::messages::ApiKey;

use super::{Call, Reply, topics};
use crate::platform::Platform;
use crate::protocol::{BadRequest, RawRequest};

pub fn start<P: Platform>(call: Call<P>, raw: &RawRequest) -> Result<BoxedLocal<Reply>, BadRequest> {
    match raw.key {
        ApiKey::CreateTopics => call.answer(raw, topics::create_topics),
        key => Err(BadRequest::Unsupported { key: key as i16, version: call.version }),
    }
}
