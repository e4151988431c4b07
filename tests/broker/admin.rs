//! The requests of administrators, and the log that tells of them.

mod configs;
mod logging;
mod logs;
mod quorum;
mod topics;

use kafka_protocol::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
use kafka_protocol::messages::*;

use crate::wire::*;

/// The type and name of something that has settings.
type Resource<'a> = (i8, &'a str);

const THIS_BROKER: Resource<'_> = (4, "0");
const CLUSTER: Resource<'_> = (4, "");
const T: Resource<'_> = (2, "t");

const SET: i8 = 0;
const DELETE: i8 = 1;

fn edits((kind, name): Resource<'_>, edits: &[(&str, i8, Option<&str>)]) -> AlterConfigsResource {
    let configs = edits.iter().map(|&(key, operation, value)| {
        AlterableConfig::default()
            .with_name(text(key))
            .with_config_operation(operation)
            .with_value(value.map(text))
    });
    let resource = AlterConfigsResource::default().with_resource_type(kind).with_resource_name(text(name));
    resource.with_configs(configs.collect())
}

/// Sets a key, or unsets it.
#[track_caller]
fn set(client: &mut Client, resource: Resource<'_>, key: &str, value: Option<&str>) {
    let resource = edits(resource, &[(key, if value.is_some() { SET } else { DELETE }, value)]);
    let answer = client.call(1, &IncrementalAlterConfigsRequest::default().with_resources(vec![resource]));
    assert_eq!((answer.responses[0].error_code, &answer.responses[0].error_message), (0, &None));
}
