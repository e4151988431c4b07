//! The requests about the cluster's members: DescribeQuorum, AddRaftVoter, RemoveRaftVoter and UnregisterBroker.
//!
//! Every node is a member of the quorum from its first start, so its id is enough to name it.

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::describe_quorum_response::{
    Listener, Node, PartitionData, ReplicaState, TopicData,
};
use kafka_protocol::messages::{
    AddRaftVoterRequest, AddRaftVoterResponse, BrokerId, DescribeQuorumRequest, DescribeQuorumResponse,
    RemoveRaftVoterRequest, RemoveRaftVoterResponse, UnregisterBrokerRequest, UnregisterBrokerResponse,
};
use uuid::Uuid;

use crate::broker::api::Call;
use crate::broker::api::decisions::{code_and_message, no_controller};
use crate::cluster::log::{QuorumReport, Seat, SeatChange};
use crate::cluster::{Refusal, Unregister, refuse};
use crate::platform::Platform;
use crate::protocol::{METADATA_TOPIC, text};
use crate::types::{NodeId, uuid_text};

pub async fn describe_quorum<P: Platform>(
    call: &Call<P>,
    request: DescribeQuorumRequest,
) -> DescribeQuorumResponse {
    let response = DescribeQuorumResponse::default();
    if let (code @ 1.., message) = code_and_message(call.permit_cluster()) {
        return response.with_error_code(code).with_error_message(message);
    }
    let is_the_log = matches!(&request.topics[..], [topic] if **topic.topic_name == *METADATA_TOPIC
        && matches!(&topic.partitions[..], [partition] if partition.partition_index == 0));
    if !is_the_log {
        return response.with_topics(unknown_partitions(request));
    }
    let Some(report) = call.shard.node.controller.quorum_report().await else {
        let message = Some("No controller answered in time.".into());
        return response.with_error_code(RequestTimedOut.code()).with_error_message(message);
    };
    let listener = call.shard.node.config.cluster.controller_listener.as_ref();
    let listener = listener.map_or("CONTROLLER", |listener| &listener.name);
    let voters = report.members.iter().filter(|(seat, _)| seat.voter && call.version >= 2);
    let log = log_state(&report, call.version, P::wall_ms());
    let topic = TopicData::default().with_topic_name(text(METADATA_TOPIC).into()).with_partitions(vec![log]);
    response.with_topics(vec![topic]).with_nodes(voters.map(|(seat, _)| endpoints(seat, listener)).collect())
}

fn unknown_partitions(request: DescribeQuorumRequest) -> Vec<TopicData> {
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|asked| {
            PartitionData::default()
                .with_partition_index(asked.partition_index)
                .with_error_code(UnknownTopicOrPartition.code())
                .with_error_message(Some("Ask for partition 0 of __cluster_metadata alone.".into()))
        });
        TopicData::default().with_topic_name(topic.topic_name).with_partitions(partitions.collect())
    });
    topics.collect()
}

/// Members do not fetch, so the only time known of one is that it has caught up as of now.
fn log_state(report: &QuorumReport, version: i16, now_ms: i64) -> PartitionData {
    let members = |voter: bool| {
        let chosen = report.members.iter().filter(|(seat, _)| seat.voter == voter);
        let states = chosen.map(|(seat, held)| {
            let now_if = |known: bool| if known { now_ms } else { -1 };
            ReplicaState::default()
                .with_replica_id(BrokerId(seat.node.0))
                .with_replica_directory_id(if version >= 2 { seat.directory } else { Uuid::nil() })
                .with_log_end_offset(*held as i64)
                .with_last_fetch_timestamp(now_if(seat.node == report.leader))
                .with_last_caught_up_timestamp(now_if(*held >= report.committed))
        });
        states.collect()
    };
    PartitionData::default()
        .with_leader_id(BrokerId(report.leader.0))
        .with_leader_epoch(report.term.try_into().unwrap_or(i32::MAX))
        .with_high_watermark(report.committed as i64)
        .with_current_voters(members(true))
        .with_observers(members(false))
}

fn endpoints(seat: &Seat, name: &str) -> Node {
    let listeners = seat.address.iter().map(|address| {
        Listener::default().with_name(text(name)).with_host(text(&address.host)).with_port(address.port)
    });
    Node::default().with_node_id(BrokerId(seat.node.0)).with_listeners(listeners.collect())
}

/// The member is reached at the address that it gave itself, whatever the request lists.
pub async fn add_voter<P: Platform>(call: &Call<P>, request: AddRaftVoterRequest) -> AddRaftVoterResponse {
    let outcome = async {
        call.permit_cluster()?;
        let node = NodeId(request.voter_id);
        check_cluster(call, request.cluster_id.as_deref())?;
        check_directory(call, node, request.voter_directory_id, InvalidRequest).await?;
        change_seat(call, SeatChange::AddVoter(node)).await
    };
    let (code, message) = code_and_message(outcome.await);
    AddRaftVoterResponse::default().with_error_code(code).with_error_message(message)
}

pub async fn remove_voter<P: Platform>(
    call: &Call<P>,
    request: RemoveRaftVoterRequest,
) -> RemoveRaftVoterResponse {
    let outcome = async {
        call.permit_cluster()?;
        let node = NodeId(request.voter_id);
        check_cluster(call, request.cluster_id.as_deref())?;
        check_directory(call, node, request.voter_directory_id, VoterNotFound).await?;
        change_seat(call, SeatChange::RemoveVoter(node)).await
    };
    let (code, message) = code_and_message(outcome.await);
    RemoveRaftVoterResponse::default().with_error_code(code).with_error_message(message)
}

pub async fn unregister_broker<P: Platform>(
    call: &Call<P>,
    request: UnregisterBrokerRequest,
) -> UnregisterBrokerResponse {
    let (code, message) = code_and_message(unregister(call, NodeId(request.broker_id.0)).await);
    UnregisterBrokerResponse::default().with_error_code(code).with_error_message(message)
}

/// A member that is no broker is forgotten too. So asking again finishes what a failure left half done.
async fn unregister<P: Platform>(call: &Call<P>, node: NodeId) -> Result<(), Refusal> {
    call.permit_cluster()?;
    let seat = seat_of(call, node).await?;
    if seat.as_ref().is_some_and(|seat| seat.voter) {
        return refuse(InvalidRequest, format!("Node {node} is a voter. Remove it from the voters first."));
    }
    match call.shard.node.controller.decide(Unregister { node }).await.ok_or_else(no_controller)? {
        Err(refusal) if refusal.error != BrokerIdNotRegistered || seat.is_none() => Err(refusal),
        _ if seat.is_some() => change_seat(call, SeatChange::Forget(node)).await,
        _ => Ok(()),
    }
}

fn check_cluster<P: Platform>(call: &Call<P>, given: Option<&str>) -> Result<(), Refusal> {
    let own = call.shard.node.cluster_id();
    match given {
        Some(given) if given != own => refuse(InconsistentClusterId, format!("This cluster's id is {own}.")),
        _ => Ok(()),
    }
}

/// A nil id stands for whichever directory the member has.
async fn check_directory<P: Platform>(
    call: &Call<P>,
    node: NodeId,
    given: Uuid,
    error: ResponseError,
) -> Result<(), Refusal> {
    match seat_of(call, node).await? {
        Some(seat) if !given.is_nil() && given != seat.directory => {
            let (own, given) = (uuid_text(seat.directory), uuid_text(given));
            refuse(error, format!("Node {node} has the directory id {own}, not {given}."))
        }
        _ => Ok(()),
    }
}

async fn seat_of<P: Platform>(call: &Call<P>, node: NodeId) -> Result<Option<Seat>, Refusal> {
    let report = call.shard.node.controller.quorum_report().await.ok_or_else(no_controller)?;
    Ok(report.members.into_iter().map(|(seat, _)| seat).find(|seat| seat.node == node))
}

async fn change_seat<P: Platform>(call: &Call<P>, change: SeatChange) -> Result<(), Refusal> {
    call.shard.node.controller.change_seat(change).await.ok_or_else(no_controller)?
}
