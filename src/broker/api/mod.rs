//! The handlers of requests, one file for each family.

mod admin;
mod coordinators;
mod decisions;
mod fetch;
mod groups;
mod metadata;
mod offsets;
mod permissions;
mod produce;
mod redirects;
mod scatter;
mod security;
mod topics;
mod transactions;

use std::cell::OnceCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_lite::future::BoxedLocal;
use futures_util::FutureExt;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::api_versions_response::{FinalizedFeatureKey, SupportedFeatureKey};
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, ApiVersionsResponse};
use kafka_protocol::protocol::{Encodable, HeaderVersion, Request, StrBytes};

use super::shard::Shard;
use crate::platform::{Network, Platform};
use crate::protocol::{
    BadRequest, Gathered, RawRequest, advertised_versions, encode_response, is_for_groups, is_for_security,
    is_for_transactions,
};

/// The longest that a request waits for anything, whatever it asks for.
const WAIT_MAX: Duration = Duration::from_secs(300);
/// What a client that does not read may hold outside every budget.
pub const SMALL_ANSWER_BYTES: usize = 128 << 10;

fn wait_limit(asked_ms: i32) -> Duration {
    Duration::from_millis(asked_ms.max(0) as u64).min(WAIT_MAX)
}

type Outcome<T = ()> = Result<T, ResponseError>;

fn code<T>(outcome: &Outcome<T>) -> i16 {
    outcome.as_ref().err().map_or(0, ResponseError::code)
}

/// What handlers know of the connection.
pub struct Client {
    /// The name of the listener that it came to, which decides the addresses that it is told.
    pub listener: Arc<str>,
    /// The address that it came from.
    pub host: std::net::IpAddr,
    /// Unset until it has logged in, on a listener with SASL.
    pub principal: OnceCell<String>,
}

pub enum Reply {
    Frame(Bytes),
    /// A frame that is charged to the shard's `inventories`.
    Inventory(Bytes),
    Gathered(Gathered),
    /// As for `acks=0`.
    Nothing,
    Close,
}

/// A request's circumstances.
struct Call<P: Platform> {
    shard: Rc<Shard<P>>,
    client: Rc<Client>,
    key: ApiKey,
    version: i16,
    correlation_id: i32,
    /// A slice of the request, so it holds the request's memory.
    client_id: StrBytes,
}

/// Decodes a request, and returns the future of its reply.
///
/// A produce has been handed to its partitions when this returns. Any other request starts only when that
/// future is first polled.
pub async fn start<P: Network>(
    shard: &Rc<Shard<P>>,
    client: &Rc<Client>,
    raw: RawRequest,
) -> Result<BoxedLocal<Reply>, BadRequest> {
    let (version, correlation_id) = (raw.version(), raw.header.correlation_id);
    let client_id = raw.header.client_id.clone().unwrap_or_default();
    let call = Call {
        shard: shard.clone(),
        client: client.clone(),
        key: raw.key,
        version,
        correlation_id,
        client_id,
    };
    match raw.key {
        ApiKey::Produce => Ok(Box::pin(produce::start(call, raw.decode()?).await)),
        ApiKey::Fetch => Ok(Box::pin(fetch::fetch(call, raw.decode()?, raw.frame_bytes, raw.elements))),
        ApiKey::ListOffsets => call.answer(&raw, offsets::list_offsets),
        ApiKey::OffsetForLeaderEpoch => call.answer(&raw, offsets::offset_for_leader_epoch),
        ApiKey::Metadata => call.answer(&raw, metadata::metadata),
        ApiKey::ApiVersions => call.answer(&raw, api_versions),
        key if is_for_groups(key) => groups::start(call, &raw),
        key if is_for_transactions(key) => transactions::start(call, &raw),
        key if is_for_security(key) => security::start(call, &raw),
        _ => admin::start(call, &raw),
    }
}

impl<P: Platform> Call<P> {
    fn answer<R: Request + 'static>(
        self,
        raw: &RawRequest,
        handler: impl AsyncFnOnce(&Self, R) -> R::Response + 'static,
    ) -> Result<BoxedLocal<Reply>, BadRequest> {
        let request = raw.decode()?;
        Ok(Box::pin(async move { self.reply(&handler(&self, request).await) }))
    }

    /// For an answer that may be as large as what the shards store, and that waits while it is built.
    fn answer_alone<R: Request + 'static>(
        self,
        raw: &RawRequest,
        handler: impl AsyncFnOnce(&Self, R) -> R::Response + 'static,
    ) -> Result<BoxedLocal<Reply>, BadRequest> {
        self.answer_alone_if(raw, |_| true, handler)
    }

    /// If it turns out large, it is encoded only once earlier large ones have made room.
    fn answer_alone_if<R: Request + 'static>(
        self,
        raw: &RawRequest,
        lists_state: impl FnOnce(&R) -> bool,
        handler: impl AsyncFnOnce(&Self, R) -> R::Response + 'static,
    ) -> Result<BoxedLocal<Reply>, BadRequest> {
        let request = raw.decode()?;
        let line = self.shard.turns.line(self.key).filter(|_| lists_state(&request));
        Ok(Box::pin(async move {
            let work = handler(&self, request);
            let (response, _place) = match &line {
                Some(line) => line.alone(work).map(|(response, place)| (response, Some(place))).await,
                None => (work.await, None),
            };
            let bytes = response.compute_size(self.version).unwrap_or(0);
            if bytes <= SMALL_ANSWER_BYTES {
                return self.reply(&response);
            }
            let charge = self.shard.inventories.charge(bytes).await;
            match self.reply(&response) {
                Reply::Frame(frame) => Reply::Inventory(charge.attach(frame)),
                failed => failed,
            }
        }))
    }

    fn reply(&self, response: &(impl Encodable + HeaderVersion)) -> Reply {
        reply(self.correlation_id, self.version, response)
    }
}

fn reply<R: Encodable + HeaderVersion>(correlation_id: i32, version: i16, response: &R) -> Reply {
    encode_response(correlation_id, version, response).map(Reply::Frame).unwrap_or_else(|error| {
        let problem = format!("cannot encode version {version} of {}: {error:#}", std::any::type_name::<R>());
        if cfg!(any(test, fuzzing)) {
            panic!("{problem}");
        }
        tracing::error!("{problem}");
        Reply::Close
    })
}

async fn api_versions<P: Platform>(call: &Call<P>, request: ApiVersionsRequest) -> ApiVersionsResponse {
    let is_name = |text: &str| {
        let inside = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-".contains(&byte));
        inside && !text.is_empty() && text.trim_matches(['.', '-']) == text
    };
    if call.version >= 3
        && !(is_name(&request.client_software_name) && is_name(&request.client_software_version))
    {
        return ApiVersionsResponse::default().with_error_code(ResponseError::InvalidRequest.code());
    }
    let response = ApiVersionsResponse::default().with_api_keys(advertised_versions().collect());
    if call.version < 3 {
        return response;
    }
    // Clients that see this take a new epoch for each transaction, and leave it to us to add its partitions.
    let (name, level) = (StrBytes::from("transaction.version"), 2);
    let supported = SupportedFeatureKey::default()
        .with_name(name.clone())
        .with_min_version(level)
        .with_max_version(level);
    let finalized = FinalizedFeatureKey::default()
        .with_name(name)
        .with_min_version_level(level)
        .with_max_version_level(level);
    response
        .with_supported_features(vec![supported])
        .with_finalized_features(vec![finalized])
        .with_finalized_features_epoch(1)
}

/// Tells a newer client, in the oldest layout, which versions of ApiVersions it may try.
pub fn versions_too_new(correlation_id: i32) -> BoxedLocal<Reply> {
    let own = advertised_versions().filter(|api| api.api_key == ApiKey::ApiVersions as i16).collect();
    let response = ApiVersionsResponse::default().with_error_code(ResponseError::UnsupportedVersion.code());
    Box::pin(std::future::ready(reply(correlation_id, 0, &response.with_api_keys(own))))
}
