//! FindCoordinator, which creates each internal topic when it is first needed.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{BrokerId, FindCoordinatorRequest, FindCoordinatorResponse};

use super::Call;
use super::permissions::denied;
use crate::broker::shard::Shard;
use crate::cluster::{CreateTopics, NewTopic, OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use crate::config::BrokerConfig;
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
    let topic = if request.key_type == GROUP_KEY { OFFSETS_TOPIC } else { TRANSACTIONS_TOPIC };
    let refusal = match request.key_type {
        GROUP_KEY | TRANSACTION_KEY if denials.iter().all(Option::is_some) => None,
        GROUP_KEY | TRANSACTION_KEY => {
            create_internal_topic(&call.shard, topic).await.err().map(|message| unavailable(&message))
        }
        SHARE_KEY if call.version >= 6 => Some(unavailable("This broker has no share groups.")),
        _ => Some(nobody(ResponseError::InvalidRequest, "The key type is unknown.")),
    };
    let mut found = keys.into_iter().zip(denials).map(|(key, denial)| {
        let denial = denial.map(|error| nobody(error, &denied(error).message));
        let answer = denial.or_else(|| refusal.clone()).or_else(|| coordinator(call, topic, &key));
        answer.unwrap_or_else(|| unavailable("The key's partition has no leader.")).with_key(key)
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

/// The leader of the key's partition, as this client can reach it.
fn coordinator<P: Platform>(call: &Call<P>, topic: &str, key: &str) -> Option<Coordinator> {
    let view = call.shard.view();
    let leader = view.image.partition(view.holding(topic, key)?)?.leader?;
    let endpoint = view.image.brokers.get(&leader)?.registration.listeners.get(&*call.client.listener)?;
    let found = Coordinator::default().with_error_message(None).with_node_id(BrokerId(leader.0));
    Some(found.with_host(text(&endpoint.host)).with_port(endpoint.port.into()))
}

/// Succeeds if it exists already, and else says why it cannot be made.
pub async fn create_internal_topic<P: Platform>(shard: &Shard<P>, name: &str) -> Result<(), String> {
    if shard.view().named(name).is_ok() {
        return Ok(());
    }
    let BrokerConfig { groups, transactions, .. } = &*shard.node.config;
    let (partitions, segment_bytes, own) = match name {
        OFFSETS_TOPIC => (
            groups.topic_partitions,
            groups.topic_segment_bytes,
            vec![("compression.type", "producer".into())],
        ),
        _ => {
            let min_isr = transactions.topic_min_isr.map(|count| ("min.insync.replicas", count.to_string()));
            let own = min_isr.into_iter().chain([("unclean.leader.election.enable", false.to_string())]);
            (transactions.topic_partitions, transactions.topic_segment_bytes, own.collect())
        }
    };
    let configs = [("cleanup.policy", "compact".into()), ("segment.bytes", segment_bytes.to_string())];
    let topic = NewTopic {
        name: name.into(),
        partitions: Some(partitions),
        replication_factor: None,
        assignments: Vec::new(),
        configs: configs.into_iter().chain(own).map(|(key, value)| (key.into(), Some(value))).collect(),
    };
    let created =
        shard.node.controller.decide(CreateTopics { wanted: vec![topic], validate_only: false }).await;
    match created.ok_or("No controller answers.")?.remove(0) {
        // Another client may have asked at the same time.
        Err(refusal) if shard.view().named(name).is_err() => {
            Err(format!("{name} cannot be created. {}", refusal.message))
        }
        _ => Ok(()),
    }
}
