//! Metadata and DescribeCluster: the brokers, and the topics asked for, which are created first if they may be.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{
    BrokerId, DescribeClusterRequest, DescribeClusterResponse, MetadataRequest, MetadataResponse, TopicName,
};

use super::Call;
use crate::broker::view::View;
use crate::cluster::{Broker, CreateTopics, NewTopic, Standing, Topic, check_topic_name, is_internal};
use crate::platform::Platform;
use crate::protocol::text;
use crate::security::{CLUSTER_NAME, Kind, Operation};
use crate::types::NodeId;

const BROKER_ENDPOINT: i8 = 1;
const CONTROLLER_ENDPOINT: i8 = 2;

pub async fn metadata<P: Platform>(call: &Call<P>, request: MetadataRequest) -> MetadataResponse {
    // Version 0 has no null list, and asks for every topic with an empty one.
    let asked = request.topics.filter(|topics| call.version > 0 || !topics.is_empty());
    let mut topics = match asked {
        None => {
            let view = call.shard.view();
            view.routes()
                .filter(|route| call.is_permitted(Kind::Topic, &route.topic.name))
                .map(|route| describe(&view, &route.topic))
                .collect()
        }
        Some(asked)
            if call.version < 12
                && asked.iter().any(|topic| topic.name.is_none() || !topic.topic_id.is_nil()) =>
        {
            let refused = |topic: MetadataRequestTopic| {
                missing(Some(topic.name.unwrap_or_default()), ResponseError::InvalidRequest)
                    .with_topic_id(topic.topic_id)
            };
            return MetadataResponse::default().with_topics(asked.into_iter().map(refused).collect());
        }
        Some(asked) if asked.iter().any(|topic| !topic.topic_id.is_nil()) => by_id(call, &asked),
        Some(asked) => by_name(call, asked, request.allow_auto_topic_creation).await,
    };
    for topic in topics.iter_mut().filter(|_| request.include_topic_authorized_operations) {
        if let Some(name) =
            topic.name.as_ref().filter(|_| topic.error_code != ResponseError::TopicAuthorizationFailed.code())
        {
            topic.topic_authorized_operations = call.operations(Kind::Topic, name);
        }
    }

    let view = call.shard.view();
    let active = view.image.brokers.values().filter(|broker| broker.standing == Standing::Active);
    let mut response = MetadataResponse::default()
        .with_brokers(active.filter_map(|broker| reachable(broker, &call.client.listener)).collect())
        .with_cluster_id(Some(text(call.shard.node.cluster_id())))
        .with_controller_id(controller(&view))
        .with_topics(topics);
    if request.include_cluster_authorized_operations {
        response.cluster_authorized_operations = call.operations(Kind::Cluster, CLUSTER_NAME);
    }
    response
}

pub async fn describe_cluster<P: Platform>(
    call: &Call<P>,
    request: DescribeClusterRequest,
) -> DescribeClusterResponse {
    let mut response = DescribeClusterResponse::default();
    if request.endpoint_type != BROKER_ENDPOINT {
        let error = match request.endpoint_type {
            CONTROLLER_ENDPOINT => ResponseError::MismatchedEndpointType,
            _ => ResponseError::UnsupportedEndpointType,
        };
        let message = format!("This is a broker's endpoint, not one of type {}.", request.endpoint_type);
        return response.with_error_code(error.code()).with_error_message(Some(message.into()));
    }
    if request.include_cluster_authorized_operations {
        response.cluster_authorized_operations = call.operations(Kind::Cluster, CLUSTER_NAME);
    }
    let view = call.shard.view();
    let brokers = view.image.brokers.values().filter_map(|broker| {
        let is_fenced = broker.standing != Standing::Active;
        let broker = reachable(broker, &call.client.listener)
            .filter(|_| !is_fenced || request.include_fenced_brokers)?;
        let described =
            DescribeClusterBroker::default().with_broker_id(broker.node_id).with_is_fenced(is_fenced);
        Some(described.with_host(broker.host).with_port(broker.port).with_rack(broker.rack))
    });
    response
        .with_cluster_id(text(call.shard.node.cluster_id()))
        .with_controller_id(controller(&view))
        .with_brokers(brokers.collect())
}

/// Where clients should send administration. Any broker passes it on, so it need not be the real one.
fn controller(view: &View) -> BrokerId {
    let mut candidates =
        view.controller.into_iter().chain([view.me]).chain(view.image.brokers.keys().copied());
    BrokerId(candidates.find(|node| view.image.is_active(*node)).map_or(-1, |node| node.0))
}

/// A broker as a client of this listener can reach it.
pub fn reachable(broker: &Broker, listener: &str) -> Option<MetadataResponseBroker> {
    let broker = &broker.registration;
    let endpoint = broker.listeners.get(listener)?;
    let described = MetadataResponseBroker::default().with_node_id(BrokerId(broker.id.0));
    let described = described.with_host(text(&endpoint.host)).with_port(endpoint.port.into());
    Some(described.with_rack(broker.rack.as_deref().map(text)))
}

fn by_id<P: Platform>(call: &Call<P>, asked: &[MetadataRequestTopic]) -> Vec<MetadataResponseTopic> {
    let view = &call.shard.view();
    let ids: BTreeSet<_> = asked.iter().map(|topic| topic.topic_id).filter(|id| !id.is_nil()).collect();
    let answer = |id| {
        call.topic_with_id(view, id)
            .map_or_else(|error| missing(None, error).with_topic_id(id), |route| describe(view, &route.topic))
    };
    ids.into_iter().map(answer).collect()
}

async fn by_name<P: Platform>(
    call: &Call<P>,
    asked: Vec<MetadataRequestTopic>,
    may_create: bool,
) -> Vec<MetadataResponseTopic> {
    // Each name once, or a small request could ask for a large topic's description many times over.
    let mut seen = BTreeSet::new();
    let names = asked.into_iter().map(|topic| topic.name.unwrap_or_default());
    let names: Vec<_> = names.filter(|name| seen.insert(name.clone())).collect();
    let node = &call.shard.node;

    let mut refusals: BTreeMap<&TopicName, _> =
        names.iter().filter_map(|name| Some((name, call.permit(Kind::Topic, name).err()?))).collect();
    if may_create && node.config.auto_create_topics {
        let view = call.shard.view();
        let may_create_any = call.may(Operation::Create, Kind::Cluster, CLUSTER_NAME);
        let (absent, forbidden): (Vec<_>, Vec<_>) = names
            .iter()
            .filter(|name| view.named(name).is_err() && !is_internal(name) && !refusals.contains_key(name))
            .partition(|name| may_create_any || call.may(Operation::Create, Kind::Topic, name));
        refusals.extend(forbidden.into_iter().map(|name| (name, ResponseError::TopicAuthorizationFailed)));
        if !absent.is_empty() {
            let wanted = absent.iter().map(|name| NewTopic { name: name.to_string(), ..NewTopic::default() });
            let create = CreateTopics { wanted: wanted.collect(), validate_only: false };
            let outcomes = node.controller.decide(create).await.unwrap_or_default();
            refusals.extend(
                absent
                    .into_iter()
                    .zip(outcomes)
                    .filter_map(|(name, outcome)| Some((name, outcome.err()?.error))),
            );
        }
    }
    let view = call.shard.view();
    let answer = |name: &TopicName| match view.named(name) {
        _ if refusals.get(name) == Some(&ResponseError::TopicAuthorizationFailed) => {
            missing(Some(name.clone()), ResponseError::TopicAuthorizationFailed)
        }
        Ok(route) => describe(&view, &route.topic),
        Err(unknown) => {
            let invalid = check_topic_name(name).err().map(|refusal| refusal.error);
            let error = invalid.or(refusals.get(name).copied()).unwrap_or(unknown);
            missing(Some(name.clone()), error).with_is_internal(is_internal(name))
        }
    };
    names.iter().map(answer).collect()
}

fn missing(name: Option<TopicName>, error: ResponseError) -> MetadataResponseTopic {
    MetadataResponseTopic::default().with_name(name).with_error_code(error.code())
}

fn describe(view: &View, topic: &Topic) -> MetadataResponseTopic {
    let ids = |nodes: &[NodeId]| nodes.iter().map(|node| BrokerId(node.0)).collect();
    let partitions = (0..).zip(&topic.partitions).map(|(index, state)| {
        MetadataResponsePartition::default()
            .with_partition_index(index)
            .with_error_code(if state.leader.is_some() {
                0
            } else {
                ResponseError::LeaderNotAvailable.code()
            })
            .with_leader_id(BrokerId(state.leader.map_or(-1, |leader| leader.0)))
            .with_leader_epoch(state.leader_epoch.0)
            .with_replica_nodes(ids(&state.replicas))
            .with_isr_nodes(ids(&state.isr))
            .with_offline_replicas(
                state
                    .replicas
                    .iter()
                    .filter(|node| !view.image.is_active(**node))
                    .map(|node| BrokerId(node.0))
                    .collect(),
            )
    });
    MetadataResponseTopic::default()
        .with_name(Some(text(&topic.name).into()))
        .with_topic_id(topic.id.0)
        .with_is_internal(is_internal(&topic.name))
        .with_partitions(partitions.collect())
}
