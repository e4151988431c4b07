//! Requests that change the set of topics. The controller decides them.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::create_topics_response::{CreatableTopicConfigs, CreatableTopicResult};
use kafka_protocol::messages::{CreateTopicsRequest, CreateTopicsResponse};

use super::Call;
use crate::cluster::{NewTopic, Refusal, Topic};
use crate::config::BrokerConfig;
use crate::platform::Platform;
use crate::protocol::text;
use crate::types::NodeId;

pub async fn create_topics<P: Platform>(
    call: &Call<P>,
    request: CreateTopicsRequest,
) -> CreateTopicsResponse {
    let node = &call.shard.node;
    let wanted = request.topics.iter().map(new_topic).collect();
    let outcomes = node.controller.create_topics(wanted, request.validate_only).await.unwrap_or_else(|| {
        let stopping =
            Refusal { error: ResponseError::NotController, message: "The broker is stopping.".into() };
        vec![Err(stopping); request.topics.len()]
    });
    let mut answered = std::collections::BTreeSet::new();
    let once =
        request.topics.into_iter().zip(outcomes).filter(|(asked, _)| answered.insert(asked.name.clone()));
    let results = once.map(|(asked, outcome)| {
        let result = match outcome {
            Ok(topic) => created(&topic, &node.config),
            Err(Refusal { error, message }) => CreatableTopicResult::default()
                .with_error_code(error.code())
                .with_error_message(Some(text(&message))),
        };
        result.with_name(asked.name)
    });
    CreateTopicsResponse::default().with_topics(results.collect())
}

fn new_topic(asked: &CreatableTopic) -> NewTopic {
    let assignments = asked.assignments.iter();
    let configs = asked.configs.iter();
    NewTopic {
        name: asked.name.to_string(),
        partitions: Some(asked.num_partitions).filter(|count| *count != -1),
        replication_factor: Some(asked.replication_factor).filter(|count| *count != -1),
        assignments: assignments
            .map(|given| (given.partition_index, given.broker_ids.iter().map(|id| NodeId(id.0)).collect()))
            .collect(),
        configs: configs
            .map(|config| (config.name.to_string(), config.value.as_deref().map(str::to_owned)))
            .collect(),
    }
}

fn created(topic: &Topic, config: &BrokerConfig) -> CreatableTopicResult {
    let configs = config.describe_topic(&topic.configs).into_iter().map(|setting| {
        CreatableTopicConfigs::default()
            .with_name(setting.name.into())
            .with_value(setting.value.map(Into::into))
            .with_config_source(setting.source as i8)
    });
    CreatableTopicResult::default()
        .with_topic_id(topic.id.0)
        .with_error_message(None)
        .with_num_partitions(topic.partitions.len() as i32)
        .with_replication_factor(topic.partitions[0].replicas.len() as i16)
        .with_configs(Some(configs.collect()))
}
