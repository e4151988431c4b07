//! The requests of consumer groups. Each goes to the shard that owns its group's partition of the offsets topic.

mod commit;
mod directory;
mod fetch;
mod membership;
mod route;

use futures_lite::future::BoxedLocal;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::StrBytes;

pub use commit::txn_offset_commit;

use super::{Call, Outcome, Reply, code, coordinators};
use crate::coordinator::Caller;
use crate::platform::Platform;
use crate::protocol::{BadRequest, RawRequest};
use crate::security::Kind;

pub fn start<P: Platform>(mut call: Call<P>, raw: &RawRequest) -> Result<BoxedLocal<Reply>, BadRequest> {
    // A join or a sync may wait for minutes, and must not hold its request's memory meanwhile.
    call.client_id = call.client_id.to_string().into();
    match raw.key {
        ApiKey::FindCoordinator => call.answer(raw, coordinators::find_coordinator),
        ApiKey::JoinGroup => call.answer(raw, membership::join_group),
        ApiKey::SyncGroup => call.answer(raw, membership::sync_group),
        ApiKey::Heartbeat => call.answer(raw, membership::heartbeat),
        ApiKey::LeaveGroup => call.answer(raw, membership::leave_group),
        ApiKey::OffsetCommit => call.answer(raw, commit::offset_commit),
        ApiKey::OffsetDelete => call.answer(raw, commit::offset_delete),
        ApiKey::OffsetFetch => {
            call.answer_alone_if(raw, |request| fetch::wants_all(request, raw.version()), fetch::offset_fetch)
        }
        ApiKey::ListGroups => call.answer_alone(raw, directory::list_groups),
        ApiKey::DescribeGroups => call.answer_alone(raw, directory::describe_groups),
        ApiKey::DeleteGroups => call.answer(raw, directory::delete_groups),
        key => Err(BadRequest::Unsupported { key: key as i16, version: call.version }),
    }
}

fn caller(member_id: &str, instance_id: &Option<StrBytes>) -> Caller {
    Caller { member_id: member_id.into(), instance_id: copied(instance_id) }
}

fn copied(text: &Option<StrBytes>) -> Option<String> {
    text.as_deref().map(str::to_owned)
}

/// A group that the client may use. Only commits and fetches of offsets accept the empty id, for old clients.
fn named<'a, P: Platform>(call: &Call<P>, group_id: &'a str) -> Outcome<&'a str> {
    call.permit(Kind::Group, group_id)?;
    if group_id.is_empty() { Err(ResponseError::InvalidGroupId) } else { Ok(group_id) }
}
