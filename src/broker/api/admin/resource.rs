//! Reads the type and name by which requests about settings say whose they mean.

use kafka_protocol::ResponseError::InvalidRequest;

use crate::broker::api::Call;
use crate::broker::api::permissions::denied;
use crate::cluster::{Refusal, Resource, refuse};
use crate::platform::Platform;
use crate::security::Kind;
use crate::types::NodeId;

pub const TOPIC: i8 = 2;
const BROKER: i8 = 4;

pub(super) fn permit<P: Platform>(call: &Call<P>, kind: i8, name: &str) -> Result<(), Refusal> {
    if kind == TOPIC { call.permit(Kind::Topic, name).map_err(denied) } else { call.permit_cluster() }
}

/// The broker `own` answers for itself, and for the others that `answers_for` allows.
pub fn parse(
    kind: i8,
    name: &str,
    own: NodeId,
    answers_for: impl Fn(NodeId) -> bool,
) -> Result<Resource, Refusal> {
    match kind {
        TOPIC => Ok(Resource::Topic(name.to_owned())),
        BROKER if name.is_empty() => Ok(Resource::Cluster),
        BROKER => match name.parse().map(NodeId) {
            Ok(id) if id == own || answers_for(id) => Ok(Resource::Broker(id)),
            Ok(id) => {
                refuse(InvalidRequest, format!("Unexpected broker id, expected {own}, but received {id}"))
            }
            Err(_) => refuse(InvalidRequest, "A broker's name must be its id, or empty for every broker."),
        },
        _ => refuse(
            InvalidRequest,
            format!("Only topics and brokers have settings here, not resource type {kind}."),
        ),
    }
}
