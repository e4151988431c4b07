//! Requests that create, grow and delete topics. The controller decides them.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::create_topics_response::{CreatableTopicConfigs, CreatableTopicResult};
use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::{
    CreatePartitionsRequest, CreatePartitionsResponse, CreateTopicsRequest, CreateTopicsResponse,
    DeleteTopicsRequest, DeleteTopicsResponse,
};

use super::Call;
use super::decisions::{code_and_message, decide_admitted, nodes, once_each};
use super::permissions::denied;
use crate::cluster::{
    CreateTopics, DeleteTopics, GrowTopics, Growth, NewTopic, Refusal, Topic, TopicRef, refuse,
};
use crate::config::{Described, Settings};
use crate::platform::Platform;
use crate::protocol::text;
use crate::security::{CLUSTER_NAME, Kind, Operation};
use crate::types::TopicId;

/// The request's permission on the cluster stands for that on every topic.
fn permit_topic<P: Platform>(call: &Call<P>, name: &str) -> Result<(), Refusal> {
    if call.is_permitted(Kind::Cluster, CLUSTER_NAME) {
        Ok(())
    } else {
        call.permit(Kind::Topic, name).map_err(denied)
    }
}

pub async fn create_topics<P: Platform>(
    call: &Call<P>,
    request: CreateTopicsRequest,
) -> CreateTopicsResponse {
    let node = &call.shard.node;
    let asked = request.topics.iter().map(|asked| permit_topic(call, &asked.name).map(|()| new_topic(asked)));
    let outcomes =
        decide_admitted(call, asked, |wanted| CreateTopics { wanted, validate_only: request.validate_only })
            .await;
    let view = call.shard.view();
    let mut results = Vec::new();
    for (name, outcome) in once_each(request.topics.into_iter().map(|asked| asked.name), outcomes) {
        let result = match &outcome {
            Ok(topic) if !call.may(Operation::DescribeConfigs, Kind::Topic, &name) => {
                let code = if call.version >= 5 { ResponseError::TopicAuthorizationFailed.code() } else { 0 };
                CreatableTopicResult::default().with_topic_id(topic.id.0).with_topic_config_error_code(code)
            }
            Ok(topic) => created(topic, view.image.settings(&node.config, node.me.node)),
            Err(_) => CreatableTopicResult::default(),
        };
        let (code, message) = code_and_message(outcome);
        results.push(result.with_name(name).with_error_code(code).with_error_message(message));
        P::share_core().await;
    }
    CreateTopicsResponse::default().with_topics(results)
}

fn new_topic(asked: &CreatableTopic) -> NewTopic {
    let assignments = asked.assignments.iter();
    let configs = asked.configs.iter();
    NewTopic {
        name: asked.name.to_string(),
        partitions: Some(asked.num_partitions).filter(|count| *count != -1),
        replication_factor: Some(asked.replication_factor).filter(|count| *count != -1),
        assignments: assignments.map(|given| (given.partition_index, nodes(&given.broker_ids))).collect(),
        configs: configs
            .map(|config| (config.name.to_string(), config.value.as_deref().map(str::to_owned)))
            .collect(),
    }
}

/// A topic's settings. Where nothing sets its minimum of in-sync replicas, the controller has derived one.
pub fn describe_topic(topic: &Topic, settings: Settings<'_>) -> Vec<Described> {
    let mut described = settings.describe_topic(&topic.configs);
    if let Some(min_isr) = described.iter_mut().find(|setting| setting.name == "min.insync.replicas") {
        min_isr.value.get_or_insert_with(|| topic.partitions[0].min_isr.to_string());
    }
    described
}

fn created(topic: &Topic, settings: Settings<'_>) -> CreatableTopicResult {
    let configs = describe_topic(topic, settings).into_iter().map(|setting| {
        CreatableTopicConfigs::default()
            .with_name(setting.name.into())
            .with_config_source(setting.source() as i8)
            .with_value(setting.value.map(Into::into))
    });
    CreatableTopicResult::default()
        .with_topic_id(topic.id.0)
        .with_num_partitions(topic.partitions.len() as i32)
        .with_replication_factor(topic.partitions[0].replicas.len() as i16)
        .with_configs(Some(configs.collect()))
}

pub async fn create_partitions<P: Platform>(
    call: &Call<P>,
    request: CreatePartitionsRequest,
) -> CreatePartitionsResponse {
    let asked = request.topics.iter().map(|asked| {
        call.permit(Kind::Topic, &asked.name).map_err(denied)?;
        let assignments =
            asked.assignments.as_ref().map(|all| all.iter().map(|one| nodes(&one.broker_ids)).collect());
        Ok(Growth { name: asked.name.to_string(), count: asked.count, assignments })
    });
    let outcomes =
        decide_admitted(call, asked, |wanted| GrowTopics { wanted, validate_only: request.validate_only })
            .await;
    let results =
        once_each(request.topics.into_iter().map(|asked| asked.name), outcomes).map(|(name, outcome)| {
            let (code, message) = code_and_message(outcome);
            CreatePartitionsTopicResult::default()
                .with_name(name)
                .with_error_code(code)
                .with_error_message(message)
        });
    CreatePartitionsResponse::default().with_results(results.collect())
}

fn permit_deletion<P: Platform>(call: &Call<P>, asked: &TopicRef) -> Result<(), Refusal> {
    let view = call.shard.view();
    let name = match (&asked.name, asked.id) {
        (Some(name), _) => name.as_str(),
        (None, Some(id)) => match view.image.topics.get(&id) {
            Some(topic) => &*topic.name,
            // The controller may know it, and would delete it unchecked.
            None if call.shard.node.config.security.acls.is_none() => return Ok(()),
            None => return refuse(ResponseError::UnknownTopicId, "This server does not host this topic ID."),
        },
        (None, None) => return Ok(()),
    };
    permit_topic(call, name).or_else(|denial| match view.named(name) {
        Err(unknown) if call.may(Operation::Describe, Kind::Topic, name) => {
            refuse(unknown, "This server does not host this topic-partition.")
        }
        _ => Err(denial),
    })
}

pub async fn delete_topics<P: Platform>(
    call: &Call<P>,
    request: DeleteTopicsRequest,
) -> DeleteTopicsResponse {
    let named = request.topic_names.iter().map(|name| TopicRef { name: Some(name.to_string()), id: None });
    let either = request.topics.iter().map(|asked| TopicRef {
        name: asked.name.as_ref().map(|name| name.to_string()),
        id: (!asked.topic_id.is_nil()).then_some(TopicId(asked.topic_id)),
    });
    let wanted: Vec<_> = named.chain(either).collect();
    let node = &call.shard.node;
    let outcomes = if node.config.delete_topics {
        let asked = wanted.iter().map(|asked| permit_deletion(call, asked).map(|()| asked.clone()));
        decide_admitted(call, asked, |wanted| DeleteTopics { wanted }).await
    } else {
        // The code for this came with version 3.
        let error = if call.version < 3 {
            ResponseError::InvalidRequest
        } else {
            ResponseError::TopicDeletionDisabled
        };
        vec![refuse(error, "Topic deletion is disabled (delete.topic.enable)."); wanted.len()]
    };
    let view = call.shard.view();
    let visible_name = |id| {
        let name = &*view.image.topics.get(&id)?.name;
        call.may(Operation::Describe, Kind::Topic, name).then_some(name)
    };
    let results = once_each(wanted, outcomes).map(|(asked, outcome)| {
        let (name, id) = match &outcome {
            Ok(topic) => (Some(&*topic.name), topic.id),
            Err(refusal) if refusal.error == ResponseError::TopicAuthorizationFailed => {
                (asked.name.as_deref().or_else(|| visible_name(asked.id?)), asked.id.unwrap_or_default())
            }
            Err(_) => (asked.name.as_deref(), asked.id.unwrap_or_default()),
        };
        let result = DeletableTopicResult::default().with_name(name.map(|name| text(name).into()));
        let (code, message) = code_and_message(outcome);
        result.with_topic_id(id.0).with_error_code(code).with_error_message(message)
    });
    DeleteTopicsResponse::default().with_responses(results.collect())
}
