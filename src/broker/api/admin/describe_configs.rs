//! DescribeConfigs: the settings of topics, of this broker, and those set for every broker.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError::{PolicyViolation, UnknownTopicOrPartition};
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsResult, DescribeConfigsSynonym,
};
use kafka_protocol::messages::{DescribeConfigsRequest, DescribeConfigsResponse};

use super::resource;
use crate::broker::api::Call;
use crate::broker::api::topics::describe_topic;
use crate::cluster::{Refusal, Resource, check_topic_name, refuse};
use crate::config::Described;
use crate::platform::Platform;

/// Bounds a response. It is enough for every setting of 10,000 topics.
const SETTINGS_MAX: usize = 400_000;
/// For their names, values, synonyms and documentation.
const TEXT_MAX_BYTES: usize = 32 << 20;

pub async fn describe_configs<P: Platform>(
    call: &Call<P>,
    request: DescribeConfigsRequest,
) -> DescribeConfigsResponse {
    let (mut results, mut seen, mut count) = (Vec::new(), BTreeSet::new(), 0);
    let mut text_bytes = 0;
    // Each question once, or a small request could ask for a large answer many times over.
    let is_new = |asked: &&DescribeConfigsResource| {
        seen.insert((asked.resource_type, asked.resource_name.clone(), asked.configuration_keys.clone()))
    };
    for asked in request.resources.iter().filter(is_new) {
        let found = if count < SETTINGS_MAX && text_bytes < TEXT_MAX_BYTES {
            look_up(call, asked)
        } else {
            let most = TEXT_MAX_BYTES >> 20;
            refuse(
                PolicyViolation,
                format!("One request may describe at most {SETTINGS_MAX} settings, or {most} MiB."),
            )
        };
        let mut result = DescribeConfigsResult::default()
            .with_resource_type(asked.resource_type)
            .with_resource_name(asked.resource_name.clone());
        match found {
            Ok(settings) => result.configs = settings.into_iter().map(|one| entry(one, &request)).collect(),
            Err(Refusal { error, message }) => {
                (result.error_code, result.error_message) = (error.code(), Some(message.into()));
            }
        }
        count += result.configs.len();
        text_bytes += result.configs.iter().map(text_bytes_of).sum::<usize>();
        results.push(result);
        P::share_core().await;
    }
    DescribeConfigsResponse::default().with_results(results)
}

fn text_bytes_of(entry: &DescribeConfigsResourceResult) -> usize {
    let synonyms =
        entry.synonyms.iter().flat_map(|synonym| [&synonym.name].into_iter().chain(&synonym.value));
    [&entry.name]
        .into_iter()
        .chain(&entry.value)
        .chain(&entry.documentation)
        .chain(synonyms)
        .map(|text| text.len())
        .sum()
}

fn look_up<P: Platform>(call: &Call<P>, asked: &DescribeConfigsResource) -> Result<Vec<Described>, Refusal> {
    resource::permit(call, asked.resource_type, &asked.resource_name)?;
    let (node, view) = (&call.shard.node, call.shard.view());
    let settings = view.image.settings(&node.config, node.me.node);
    let mut described =
        match resource::parse(asked.resource_type, &asked.resource_name, node.me.node, |_| false)? {
            Resource::Topic(name) => {
                check_topic_name(&name)?;
                let route = view.named(&name).or_else(|_| refuse(UnknownTopicOrPartition, ""))?;
                describe_topic(&route.topic, settings)
            }
            Resource::Broker(id) => settings.describe_broker(id.0),
            Resource::Cluster => settings.describe_cluster(),
        };
    // As in Kafka, an empty list asks for every key.
    if let Some(keys) = asked.configuration_keys.as_ref().filter(|keys| !keys.is_empty()) {
        described.retain(|setting| keys.iter().any(|key| **key == *setting.name));
    }
    Ok(described)
}

fn entry(setting: Described, request: &DescribeConfigsRequest) -> DescribeConfigsResourceResult {
    let is_sensitive = setting.is_sensitive();
    let shown = |value: String| (!is_sensitive).then(|| value.into());
    let entry = DescribeConfigsResourceResult::default()
        .with_is_sensitive(is_sensitive)
        .with_name(setting.name.into())
        .with_read_only(setting.read_only)
        .with_config_source(setting.source() as i8)
        .with_config_type(setting.value_type as i8)
        .with_documentation(request.include_documentation.then(|| setting.documentation().into()));
    let synonyms = setting.synonyms.into_iter().filter(|_| request.include_synonyms).map(|synonym| {
        DescribeConfigsSynonym::default()
            .with_name(synonym.name.into())
            .with_value(shown(synonym.value))
            .with_source(synonym.source as i8)
    });
    entry.with_value(setting.value.and_then(shown)).with_synonyms(synonyms.collect())
}
