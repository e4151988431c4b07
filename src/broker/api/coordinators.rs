//! FindCoordinator and InitProducerId. There are groups and idempotent producers, and no transactions.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{
    BrokerId, FindCoordinatorRequest, FindCoordinatorResponse, InitProducerIdRequest, InitProducerIdResponse,
};

use super::Call;
use super::permissions::denied;
use crate::cluster::{CreateTopics, NewTopic};
use crate::coordinator::{OFFSETS_TOPIC, partition_for};
use crate::platform::Platform;
use crate::protocol::text;
use crate::security::{CLUSTER_NAME, Kind};

const GROUP_KEY: i8 = 0;
const TRANSACTION_KEY: i8 = 1;
const SHARE_KEY: i8 = 2;

pub async fn find_coordinator<P: Platform>(
    call: &Call<P>,
    request: FindCoordinatorRequest,
) -> FindCoordinatorResponse {
    let keys = if call.version < 4 { vec![request.key] } else { request.coordinator_keys };
    let unavailable = |message: &str| nobody(ResponseError::CoordinatorNotAvailable, message);
    let permit = |key: &str| match request.key_type {
        GROUP_KEY => call.permit(Kind::Group, key),
        TRANSACTION_KEY => call.permit(Kind::TransactionalId, key),
        SHARE_KEY if call.version >= 6 => call.permit(Kind::Cluster, CLUSTER_NAME),
        _ => Ok(()),
    };
    let denials: Vec<_> = keys.iter().map(|key| permit(key).err()).collect();
    let refusal = match request.key_type {
        GROUP_KEY if denials.iter().all(Option::is_some) => None,
        GROUP_KEY => create_offsets_topic(call).await.err().map(|message| unavailable(&message)),
        TRANSACTION_KEY => Some(unavailable("This broker has no transactions.")),
        SHARE_KEY if call.version >= 6 => Some(unavailable("This broker has no share groups.")),
        _ => Some(nobody(ResponseError::InvalidRequest, "The key type is unknown.")),
    };
    let mut found = keys.into_iter().zip(denials).map(|(key, denial)| {
        let denial = denial.map(|error| nobody(error, &denied(error).message));
        let answer = denial.or_else(|| refusal.clone()).or_else(|| group_coordinator(call, &key));
        answer.unwrap_or_else(|| unavailable("The group's partition has no leader.")).with_key(key)
    });
    if call.version >= 4 {
        return FindCoordinatorResponse::default().with_coordinators(found.collect());
    }
    let only = found.next().expect("these versions have one key");
    let response = FindCoordinatorResponse::default().with_error_code(only.error_code);
    let response = if call.version >= 1 { response.with_error_message(only.error_message) } else { response };
    response.with_node_id(only.node_id).with_host(only.host).with_port(only.port)
}

fn nobody(error: ResponseError, message: &str) -> Coordinator {
    let refusal =
        Coordinator::default().with_error_code(error.code()).with_error_message(Some(text(message)));
    refusal.with_node_id(BrokerId(-1)).with_port(-1)
}

/// The leader of the group's partition, as this client can reach it.
fn group_coordinator<P: Platform>(call: &Call<P>, group_id: &str) -> Option<Coordinator> {
    let view = call.shard.view();
    let partitions = &view.named(OFFSETS_TOPIC).ok()?.topic.partitions;
    let leader = partitions[partition_for(group_id, partitions.len()) as usize].leader?;
    let endpoint = view.image.brokers.get(&leader)?.registration.listeners.get(&*call.client.listener)?;
    let found = Coordinator::default().with_error_message(None).with_node_id(BrokerId(leader.0));
    Some(found.with_host(text(&endpoint.host)).with_port(endpoint.port.into()))
}

/// Succeeds if it exists already, and else says why it cannot be made.
async fn create_offsets_topic<P: Platform>(call: &Call<P>) -> Result<(), String> {
    let (shard, config) = (&call.shard, &call.shard.node.config.groups);
    if shard.view().named(OFFSETS_TOPIC).is_ok() {
        return Ok(());
    }

    let segment_bytes = config.topic_segment_bytes.to_string();
    let configs =
        [("cleanup.policy", "compact"), ("compression.type", "producer"), ("segment.bytes", &segment_bytes)];
    let topic = NewTopic {
        name: OFFSETS_TOPIC.into(),
        partitions: Some(config.topic_partitions),
        replication_factor: None,
        assignments: Vec::new(),
        configs: configs.map(|(key, value)| (key.into(), Some(value.into()))).into(),
    };
    let created =
        shard.node.controller.decide(CreateTopics { wanted: vec![topic], validate_only: false }).await;
    match created.ok_or("No controller answers.")?.remove(0) {
        // Another client may have asked at the same time.
        Err(refusal) if shard.view().named(OFFSETS_TOPIC).is_err() => {
            Err(format!("{OFFSETS_TOPIC} cannot be created. {}", refusal.message))
        }
        _ => Ok(()),
    }
}

pub async fn init_producer_id<P: Platform>(
    call: &Call<P>,
    request: InitProducerIdRequest,
) -> InitProducerIdResponse {
    let permitted = match &request.transactional_id {
        Some(name) => call.permit(Kind::TransactionalId, name),
        None if call.may_write_some_topic() => Ok(()),
        None => call.permit(Kind::Cluster, CLUSTER_NAME),
    };
    let id = match request.transactional_id {
        _ if permitted.is_err() => permitted.map(|()| -1),
        _ if (request.producer_id.0 == -1) != (request.producer_epoch == -1) => {
            Err(ResponseError::InvalidRequest)
        }
        Some(name) if name.is_empty() => Err(ResponseError::InvalidRequest),
        Some(_) => Err(ResponseError::NotCoordinator),
        None => call.shard.node.producer_id().await.ok_or(ResponseError::CoordinatorLoadInProgress),
    };
    match id {
        Ok(id) => InitProducerIdResponse::default().with_producer_id(id.into()),
        Err(error) => InitProducerIdResponse::default().with_error_code(error.code()).with_producer_epoch(-1),
    }
}
