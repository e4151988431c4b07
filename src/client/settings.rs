//! Reads and edits the settings of brokers, and of many topics at once.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError::UnknownTopicOrPartition;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
use kafka_protocol::messages::{DescribeConfigsRequest, IncrementalAlterConfigsRequest};
use kafka_protocol::protocol::StrBytes;

use super::{Cluster, Error, Refusal};
use crate::config::Endpoint;
use crate::platform::Network;
use crate::protocol::text;
use crate::types::NodeId;

pub(super) const TOPIC_RESOURCE: i8 = 2;
const BROKER_RESOURCE: i8 = 4;
const SET: i8 = 0;
const DELETE: i8 = 1;
const RESOURCES_PER_REQUEST_MAX: usize = 500;
const CORDON: &str = "cordoned.log.dirs";

/// Keys with their new values. `None` deletes one.
pub type Edits = Vec<(&'static str, Option<String>)>;

pub(super) fn edit(key: &str, value: Option<&str>) -> AlterableConfig {
    let operation = if value.is_some() { SET } else { DELETE };
    AlterableConfig::default()
        .with_config_operation(operation)
        .with_name(text(key))
        .with_value(value.map(text))
}

fn resource(kind: i8, name: &str, edits: &Edits) -> AlterConfigsResource {
    let edits = edits.iter().map(|(key, value)| edit(key, value.as_deref()));
    AlterConfigsResource::default()
        .with_resource_type(kind)
        .with_resource_name(text(name))
        .with_configs(edits.collect())
}

fn subject(kind: i8, name: &str) -> String {
    match (kind, name) {
        (TOPIC_RESOURCE, _) => format!("topic {name}"),
        (_, "") => "the cluster".into(),
        _ => format!("broker {name}"),
    }
}

impl<P: Network> Cluster<P> {
    /// Asks the broker itself, in one attempt.
    pub(super) async fn is_cordoned(&mut self, id: NodeId, address: &Endpoint) -> Result<bool, Error> {
        let set = self.with_any_of(address, BROKER_RESOURCE, &[id.to_string()], &[CORDON]).await?;
        Ok(!set.is_empty())
    }

    /// Kafka takes a broker's settings only at that broker, so there it must be running.
    pub async fn set_cordon(&mut self, id: NodeId, is_on: bool) -> Result<(), Error> {
        let edits = vec![(CORDON, is_on.then(|| "*".to_owned()))];
        self.retry(async |cluster| {
            let address = match cluster.list_brokers().await?.get(&id) {
                Some(address) => address.clone(),
                None => cluster.any_broker().await?,
            };
            cluster.alter(&address, vec![resource(BROKER_RESOURCE, &id.to_string(), &edits)]).await
        })
        .await
    }

    /// Edits what holds for every broker that does not set a key itself.
    pub async fn configure_cluster(&mut self, edits: &Edits) -> Result<(), Error> {
        self.alter_anywhere(&[resource(BROKER_RESOURCE, "", edits)]).await
    }

    /// A topic that has been deleted is passed over.
    pub async fn configure_topics(&mut self, edits: &BTreeMap<String, Edits>) -> Result<(), Error> {
        let resources: Vec<_> =
            edits.iter().map(|(name, edits)| resource(TOPIC_RESOURCE, name, edits)).collect();
        self.alter_anywhere(&resources).await
    }

    /// Those of `topics` that give any of `keys` a value.
    pub async fn topics_that_set(&mut self, topics: &[String], keys: &[&str]) -> Result<Vec<String>, Error> {
        let mut found = Vec::new();
        for topics in topics.chunks(RESOURCES_PER_REQUEST_MAX) {
            let ask = async |cluster: &mut Self| {
                let address = cluster.any_broker().await?;
                cluster.with_any_of(&address, TOPIC_RESOURCE, topics, keys).await
            };
            found.extend(self.retry(ask).await?);
        }
        Ok(found)
    }

    /// Those of `names` for which one of `keys` is not empty.
    async fn with_any_of(
        &mut self,
        address: &Endpoint,
        kind: i8,
        names: &[String],
        keys: &[&str],
    ) -> Result<Vec<String>, Error> {
        let resources = names.iter().map(|name| {
            DescribeConfigsResource::default()
                .with_resource_type(kind)
                .with_resource_name(text(name))
                .with_configuration_keys(Some(keys.iter().map(|key| text(key)).collect()))
        });
        let request = DescribeConfigsRequest::default().with_resources(resources.collect());
        let mut found = Vec::new();
        for result in self.call(address, &request).await?.results {
            let name = result.resource_name.as_str();
            check(
                address,
                "list the configs of",
                (kind, name),
                result.error_code,
                result.error_message.as_ref(),
            )?;
            if result
                .configs
                .iter()
                .any(|config| config.value.as_ref().is_some_and(|value| !value.is_empty()))
            {
                found.push(name.to_owned());
            }
        }
        Ok(found)
    }

    /// Setting and deleting do the same when repeated, so any trouble is retried.
    async fn alter_anywhere(&mut self, resources: &[AlterConfigsResource]) -> Result<(), Error> {
        for resources in resources.chunks(RESOURCES_PER_REQUEST_MAX) {
            self.retry(async |cluster| {
                let address = cluster.controller().await?;
                cluster.alter(&address, resources.to_vec()).await
            })
            .await?;
        }
        Ok(())
    }

    async fn alter(&mut self, address: &Endpoint, resources: Vec<AlterConfigsResource>) -> Result<(), Error> {
        let request = IncrementalAlterConfigsRequest::default().with_resources(resources);
        self.call(address, &request).await?.responses.iter().try_for_each(|result| {
            let resource = (result.resource_type, result.resource_name.as_str());
            check(address, "configure", resource, result.error_code, result.error_message.as_ref())
        })
    }
}

fn check(
    address: &Endpoint,
    action: &'static str,
    (kind, name): (i8, &str),
    code: i16,
    message: Option<&StrBytes>,
) -> Result<(), Error> {
    match Refusal::check(code, message) {
        Err(refusal) if refusal.code != UnknownTopicOrPartition => {
            Err(refusal.about(address, action, subject(kind, name)))
        }
        _ => Ok(()),
    }
}
