//! Creating, changing and deleting topics, and reading their settings.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::incremental_alter_configs_request::AlterConfigsResource;
use kafka_protocol::messages::{
    ApiKey, CreatePartitionsRequest, CreateTopicsRequest, DeleteTopicsRequest, DescribeConfigsRequest,
    IncrementalAlterConfigsRequest,
};

use super::change::{BROKER_LIMIT_MS, Change, Verdict};
use super::settings::{TOPIC_RESOURCE, edit};
use super::topic::topic_name;
use super::{Cluster, Connection, Error, REQUEST_LIMIT, Refusal};
use crate::platform::Network;
use crate::protocol::text;

/// What is `None` follows the broker's default.
pub struct NewTopic<'a> {
    pub name: &'a str,
    pub partitions: Option<i32>,
    pub replicas: Option<i16>,
    pub settings: &'a [(String, String)],
}

#[derive(serde::Serialize)]
pub struct TopicSetting {
    pub name: String,
    /// `None` if it is unset or secret.
    pub value: Option<String>,
    /// Where the value was set: `topic`, `broker`, `cluster`, `file` or `default`.
    pub source: &'static str,
}

impl<P: Network> Cluster<P> {
    pub async fn create_topic(&mut self, new: &NewTopic<'_>) -> Result<(), Error> {
        let settings = new.settings.iter().map(|(name, value)| {
            CreatableTopicConfig::default().with_name(text(name)).with_value(Some(text(value)))
        });
        let topic = CreatableTopic::default()
            .with_name(topic_name(new.name))
            .with_num_partitions(new.partitions.unwrap_or(-1))
            .with_replication_factor(new.replicas.unwrap_or(-1))
            .with_configs(settings.collect());
        let request =
            CreateTopicsRequest::default().with_topics(vec![topic]).with_timeout_ms(BROKER_LIMIT_MS);
        let is_new = self.partition_count(new.name).await?.is_none();
        let repeat = is_new.then_some(ResponseError::TopicAlreadyExists);
        self.change_topic(ApiKey::CreateTopics, "create", new.name, repeat, async |controller| {
            let result = controller.call(&request, REQUEST_LIMIT).await?.topics.pop();
            Ok(result.map(|result| (result.error_code, result.error_message)))
        })
        .await
    }

    pub async fn delete_topic(&mut self, name: &str) -> Result<(), Error> {
        let repeat = Some(ResponseError::UnknownTopicOrPartition);
        self.change_topic(ApiKey::DeleteTopics, "delete", name, repeat, async |controller| {
            let request = DeleteTopicsRequest::default().with_timeout_ms(BROKER_LIMIT_MS);
            let request = if controller.version::<DeleteTopicsRequest>()? >= 6 {
                request.with_topics(vec![DeleteTopicState::default().with_name(Some(topic_name(name)))])
            } else {
                request.with_topic_names(vec![topic_name(name)])
            };
            let result = controller.call(&request, REQUEST_LIMIT).await?.responses.pop();
            Ok(result.map(|result| (result.error_code, result.error_message)))
        })
        .await
    }

    /// Adds partitions until there are `count`. With `only_check` the broker says whether it would.
    pub async fn grow_topic(&mut self, name: &str, count: i32, only_check: bool) -> Result<(), Error> {
        let topic = CreatePartitionsTopic::default().with_name(topic_name(name)).with_count(count);
        let request = CreatePartitionsRequest::default()
            .with_topics(vec![topic.with_assignments(None)])
            .with_timeout_ms(BROKER_LIMIT_MS)
            .with_validate_only(only_check);
        let grows = !only_check && self.partition_count(name).await?.is_some_and(|now| now < count as usize);
        let repeat = grows.then_some(ResponseError::InvalidPartitions);
        self.change_topic(ApiKey::CreatePartitions, "add partitions to", name, repeat, async |controller| {
            let result = controller.call(&request, REQUEST_LIMIT).await?.results.pop();
            Ok(result.map(|result| (result.error_code, result.error_message)))
        })
        .await
    }

    /// Makes all of the changes or none.
    pub async fn configure_topic(
        &mut self,
        name: &str,
        set: &[(String, String)],
        delete: &[String],
    ) -> Result<(), Error> {
        let edits = set.iter().map(|(key, value)| edit(key, Some(value)));
        let resource = AlterConfigsResource::default()
            .with_resource_type(TOPIC_RESOURCE)
            .with_resource_name(text(name))
            .with_configs(edits.chain(delete.iter().map(|key| edit(key, None))).collect());
        let request = IncrementalAlterConfigsRequest::default().with_resources(vec![resource]);
        self.change_topic(ApiKey::IncrementalAlterConfigs, "configure", name, None, async |controller| {
            let result = controller.call(&request, REQUEST_LIMIT).await?.responses.pop();
            Ok(result.map(|result| (result.error_code, result.error_message)))
        })
        .await
    }

    async fn partition_count(&mut self, name: &str) -> Result<Option<usize>, Error> {
        let names = [name.to_owned()].into();
        Ok(self.retry(async |cluster| cluster.partition_counts(&names).await).await?.remove(name))
    }

    async fn change_topic(
        &mut self,
        api: ApiKey,
        action: &'static str,
        name: &str,
        repeat: Option<ResponseError>,
        ask: impl AsyncFn(&mut Connection<P>) -> Result<Verdict, Error>,
    ) -> Result<(), Error> {
        let change = Change { api, action, subject: format!("topic {name}"), repeat };
        self.change(change, ask).await.map_err(|error| match error.code() {
            Some(ResponseError::UnknownTopicOrPartition) => Error::NoTopic(name.to_owned()),
            _ => error,
        })
    }

    /// Every setting of a topic, by name.
    pub async fn topic_settings(&mut self, name: &str) -> Result<Vec<TopicSetting>, Error> {
        let resource = DescribeConfigsResource::default()
            .with_resource_type(TOPIC_RESOURCE)
            .with_resource_name(text(name))
            .with_configuration_keys(None);
        let request = DescribeConfigsRequest::default().with_resources(vec![resource]);
        let ask = async |cluster: &mut Self| {
            let address = cluster.any_broker().await?;
            let result = cluster.call(&address, &request).await?.results.pop();
            let result = result.ok_or_else(|| Error::omission(&address, ApiKey::DescribeConfigs))?;
            match Refusal::check(result.error_code, result.error_message.as_ref()) {
                Ok(()) => Ok(result.configs),
                Err(refusal) if refusal.code == ResponseError::UnknownTopicOrPartition => {
                    Err(Error::NoTopic(name.to_owned()))
                }
                Err(refusal) => Err(refusal.by(&address, "list the configs of", name)),
            }
        };
        let settings = self.retry(ask).await?.into_iter().map(|found| TopicSetting {
            name: found.name.to_string(),
            value: found.value.map(|value| value.to_string()),
            source: match found.config_source {
                1 => "topic",
                2 => "broker",
                3 => "cluster",
                4 => "file",
                _ => "default",
            },
        });
        let mut settings: Vec<_> = settings.collect();
        settings.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(settings)
    }
}
