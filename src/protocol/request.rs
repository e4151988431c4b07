//! Turns a frame into a request. The only way to a decoded request leads through the guard.

use bytes::{Buf, Bytes};
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::{ApiKey, RequestHeader};
use kafka_protocol::protocol::{Decodable, Request};

use super::guard::{Guard, Violation};
use super::shapes::apis;

/// Why a frame is no request that we serve. As in Kafka, all but `ApiVersionsTooNew` end the connection.
#[derive(Debug, thiserror::Error)]
pub enum BadRequest {
    #[error("the frame is shorter than a request header")]
    NoHeader,
    #[error("version {version} of request {key} is not supported")]
    Unsupported { key: i16, version: i16 },
    #[error("the client asked for an ApiVersions version that we do not know")]
    ApiVersionsTooNew { correlation_id: i32 },
    #[error("malformed {0:?} request: {1}")]
    Shape(ApiKey, Violation),
    #[error("malformed {0:?} request: {1}")]
    Content(ApiKey, String),
}

/// A request that has passed the guard, with its body still encoded.
pub struct RawRequest {
    pub key: ApiKey,
    pub header: RequestHeader,
    /// Its array elements and tagged fields, which is what decoding and answering it cost.
    pub elements: usize,
    pub frame_bytes: usize,
    body: Bytes,
}

impl RawRequest {
    pub fn parse(mut frame: Bytes) -> Result<Self, BadRequest> {
        let mut start = frame.get(..8).ok_or(BadRequest::NoHeader)?;
        let (key, version, correlation_id) = (start.get_i16(), start.get_i16(), start.get_i32());
        let Some(api) = apis().find(|api| api.key as i16 == key && api.versions.contains(&version)) else {
            return Err(if key == ApiKey::ApiVersions as i16 {
                BadRequest::ApiVersionsTooNew { correlation_id }
            } else {
                BadRequest::Unsupported { key, version }
            });
        };
        let key = api.key;
        let header_version = key.request_header_version(version);
        let mut guard = Guard::new(&frame, version, header_version >= 2);
        let walked = guard.header().and_then(|()| guard.walk(&api.shape));
        walked.map_err(|violation| BadRequest::Shape(key, violation))?;
        let (elements, frame_bytes) = (guard.elements(), frame.len());
        let header = RequestHeader::decode(&mut frame, header_version);
        let header = header.map_err(|error| BadRequest::Content(key, error.to_string()))?;
        Ok(Self { key, header, elements, frame_bytes, body: frame })
    }

    pub fn version(&self) -> i16 {
        self.header.request_api_version
    }

    #[cfg(any(test, fuzzing))]
    pub fn body(&self) -> Bytes {
        self.body.clone()
    }

    pub fn decode<R: Request>(&self) -> Result<R, BadRequest> {
        assert_eq!(R::KEY, self.key as i16);
        let decoded = R::decode(&mut self.body.clone(), self.version());
        decoded.map_err(|error| BadRequest::Content(self.key, error.to_string()))
    }
}

/// What ApiVersions answers.
pub fn advertised_versions() -> impl Iterator<Item = ApiVersion> {
    apis().map(|api| {
        // librdkafka before 2.11.1 compresses only for a broker that lists Produce 0. Kafka 4 likewise
        // lists versions 0 to 2 and refuses them.
        let oldest = if api.key == ApiKey::Produce { 0 } else { *api.versions.start() };
        let listed = ApiVersion::default().with_api_key(api.key as i16);
        listed.with_min_version(oldest).with_max_version(*api.versions.end())
    })
}
