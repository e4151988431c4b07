//! JoinGroup, SyncGroup, Heartbeat and LeaveGroup.

use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::leave_group_response::MemberResponse;
use kafka_protocol::messages::{
    HeartbeatRequest, HeartbeatResponse, JoinGroupRequest, JoinGroupResponse, LeaveGroupRequest,
    LeaveGroupResponse, SyncGroupRequest, SyncGroupResponse,
};

use super::{Call, Outcome, caller, code, copied, named, route};
use crate::coordinator::{Caller, Join, Joined, Protocol, Sync};
use crate::platform::{Platform, random_uuid};

pub async fn join_group<P: Platform>(call: &Call<P>, request: JoinGroupRequest) -> JoinGroupResponse {
    let (group_id, member_id) = (request.group_id.to_string(), request.member_id.to_string());
    let join = read_join(call, request);
    let joined = async {
        let (group_id, join) = (named(call, &group_id)?, join?);
        route::wait(&call.shard, group_id, |groups, id, step| groups.join(id, join, step)).await
    };
    let joined = joined.await.unwrap_or_else(|error| Joined::refusal(error, &member_id));
    let members = joined.members.into_iter().map(|(member, metadata)| {
        JoinGroupResponseMember::default()
            .with_member_id(member.member_id.into())
            .with_group_instance_id(member.instance_id.filter(|_| call.version >= 5).map(Into::into))
            .with_metadata(metadata)
    });
    JoinGroupResponse::default()
        .with_error_code(joined.error.map_or(0, |error| error.code()))
        .with_generation_id(joined.generation)
        .with_protocol_type(joined.protocol_type.filter(|_| call.version >= 7).map(Into::into))
        .with_protocol_name(joined.protocol.or((call.version < 7).then(String::new)).map(Into::into))
        .with_leader(joined.leader.into())
        .with_skip_assignment(joined.skip_assignment)
        .with_member_id(joined.member_id.into())
        .with_members(members.collect())
}

/// Takes the request, so that its memory is free before the wait.
fn read_join<P: Platform>(call: &Call<P>, request: JoinGroupRequest) -> Outcome<Join> {
    let config = &call.shard.node.config.groups;
    let duration = |ms: i32| ms.try_into().ok().map(Duration::from_millis);
    let session_timeout = duration(request.session_timeout_ms)
        .filter(|timeout| (config.session_timeout_min..=config.session_timeout_max).contains(timeout))
        .ok_or(InvalidSessionTimeout)?;
    let protocols = request.protocols.iter().map(|protocol| Protocol {
        name: protocol.name.to_string(),
        metadata: Bytes::copy_from_slice(&protocol.metadata),
    });
    Ok(Join {
        caller: caller(&request.member_id, &request.group_instance_id),
        nonce: random_uuid::<P>(),
        client_id: call.client_id.to_string(),
        // As Java prints an address.
        client_host: format!("/{}", call.client.host),
        session_timeout,
        rebalance_timeout: duration(request.rebalance_timeout_ms).unwrap_or(session_timeout),
        protocol_type: request.protocol_type.to_string(),
        protocols: protocols.collect(),
        reason: copied(&request.reason),
        takes_id_first: call.version >= 4,
        can_skip_assignment: call.version >= 9,
    })
}

pub async fn sync_group<P: Platform>(call: &Call<P>, request: SyncGroupRequest) -> SyncGroupResponse {
    let (group_id, assignments) = (request.group_id.to_string(), request.assignments.iter());
    let sync = Sync {
        caller: caller(&request.member_id, &request.group_instance_id),
        generation: request.generation_id,
        protocol_type: copied(&request.protocol_type),
        protocol: copied(&request.protocol_name),
        assignments: assignments
            .map(|given| (given.member_id.to_string(), Bytes::copy_from_slice(&given.assignment)))
            .collect(),
    };
    drop(request);
    let assigned = async {
        let group_id = named(call, &group_id)?;
        if call.version >= 5 && (sync.protocol_type.is_none() || sync.protocol.is_none()) {
            return Err(InconsistentGroupProtocol);
        }
        route::wait(&call.shard, group_id, |groups, id, step| groups.sync(id, sync, step)).await?
    };
    let response = SyncGroupResponse::default();
    match assigned.await {
        Ok(assigned) if call.version < 5 => response.with_assignment(assigned.assignment),
        Ok(assigned) => response
            .with_protocol_type(Some(assigned.protocol_type.into()))
            .with_protocol_name(assigned.protocol.map(Into::into))
            .with_assignment(assigned.assignment),
        // Clients do not expect that error here. This one makes them join again.
        Err(CoordinatorLoadInProgress) => response.with_error_code(RebalanceInProgress.code()),
        Err(error) => response.with_error_code(error.code()),
    }
}

pub async fn heartbeat<P: Platform>(call: &Call<P>, request: HeartbeatRequest) -> HeartbeatResponse {
    let (caller, generation) =
        (caller(&request.member_id, &request.group_instance_id), request.generation_id);
    let outcome = async {
        let id = named(call, &request.group_id)?;
        route::ask(&call.shard, id, move |_, groups, id, step| {
            groups.heartbeat(id, &caller, generation, step)
        })
        .await
    };
    match outcome.await {
        // Sessions start afresh when loading ends, so the member has nothing to do.
        Err(CoordinatorLoadInProgress) => HeartbeatResponse::default(),
        outcome => HeartbeatResponse::default().with_error_code(code(&outcome)),
    }
}

pub async fn leave_group<P: Platform>(call: &Call<P>, request: LeaveGroupRequest) -> LeaveGroupResponse {
    let callers: Vec<Caller> = match call.version {
        ..3 => vec![caller(&request.member_id, &None)],
        _ => request
            .members
            .iter()
            .map(|member| caller(&member.member_id, &member.group_instance_id))
            .collect(),
    };
    let outcomes = async {
        let id = named(call, &request.group_id)?;
        route::ask(&call.shard, id, move |_, groups, id, step| Ok(groups.leave(id, &callers, step))).await
    };
    let response = LeaveGroupResponse::default();
    match outcomes.await {
        Err(error) => response.with_error_code(error.code()),
        Ok(outcomes) if call.version < 3 => response.with_error_code(code(&outcomes[0])),
        Ok(outcomes) => {
            let members = request.members.into_iter().zip(outcomes).map(|(member, outcome)| {
                MemberResponse::default()
                    .with_member_id(member.member_id)
                    .with_group_instance_id(member.group_instance_id)
                    .with_error_code(code(&outcome))
            });
            response.with_members(members.collect())
        }
    }
}
