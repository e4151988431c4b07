//! AlterConfigs, which replaces all of a resource's overrides, and IncrementalAlterConfigs, which edits some.
//! Each resource changes wholly or not at all.

use kafka_protocol::ResponseError::InvalidRequest;
use kafka_protocol::messages::{
    AlterConfigsRequest, AlterConfigsResponse, IncrementalAlterConfigsRequest,
    IncrementalAlterConfigsResponse, alter_configs_response, incremental_alter_configs_response,
};

use super::resource;
use crate::broker::api::Call;
use crate::broker::api::decisions::{code_and_message, decide_admitted};
use crate::cluster::{AlterConfigs, Alteration, Outcomes, Refusal, refuse, repeated};
use crate::config::Edit;
use crate::platform::Platform;

const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

/// One resource of either request.
struct Asked<'a> {
    kind: i8,
    name: &'a str,
    /// Each a key, an operation and a value.
    edits: Vec<(&'a str, i8, Option<&'a str>)>,
}

pub async fn alter_configs<P: Platform>(
    call: &Call<P>,
    request: AlterConfigsRequest,
) -> AlterConfigsResponse {
    let asked = request.resources.iter().map(|resource| Asked {
        kind: resource.resource_type,
        name: &resource.resource_name,
        edits: resource.configs.iter().map(|config| (&*config.name, SET, config.value.as_deref())).collect(),
    });
    let outcomes = alter(call, asked.collect(), true, request.validate_only).await;
    let responses = request.resources.into_iter().zip(outcomes).map(|(resource, outcome)| {
        let (code, message) = code_and_message(outcome);
        alter_configs_response::AlterConfigsResourceResponse::default()
            .with_resource_type(resource.resource_type)
            .with_resource_name(resource.resource_name)
            .with_error_code(code)
            .with_error_message(message)
    });
    AlterConfigsResponse::default().with_responses(responses.collect())
}

pub async fn incremental_alter_configs<P: Platform>(
    call: &Call<P>,
    request: IncrementalAlterConfigsRequest,
) -> IncrementalAlterConfigsResponse {
    let asked = request.resources.iter().map(|resource| {
        let configs = resource.configs.iter();
        let edits = configs.map(|config| (&*config.name, config.config_operation, config.value.as_deref()));
        Asked { kind: resource.resource_type, name: &resource.resource_name, edits: edits.collect() }
    });
    let outcomes = alter(call, asked.collect(), false, request.validate_only).await;
    let responses = request.resources.into_iter().zip(outcomes).map(|(resource, outcome)| {
        let (code, message) = code_and_message(outcome);
        incremental_alter_configs_response::AlterConfigsResourceResponse::default()
            .with_resource_type(resource.resource_type)
            .with_resource_name(resource.resource_name)
            .with_error_code(code)
            .with_error_message(message)
    });
    IncrementalAlterConfigsResponse::default().with_responses(responses.collect())
}

/// Refuses what is malformed, and has the controller decide the rest.
async fn alter<P: Platform>(
    call: &Call<P>,
    asked: Vec<Asked<'_>>,
    replace: bool,
    validate_only: bool,
) -> Outcomes<()> {
    let node = &call.shard.node;
    let twice = repeated(asked.iter().map(|asked| (asked.kind, asked.name)));
    let read = |asked: &Asked<'_>| {
        if twice.contains(&(asked.kind, asked.name)) {
            return refuse(InvalidRequest, "Each resource must appear at most once.");
        }
        if asked.kind == resource::TOPIC && asked.name.is_empty() {
            return refuse(InvalidRequest, "Default topic resources are not allowed.");
        }
        resource::permit(call, asked.kind, asked.name)?;
        // For any broker, so that one which has failed can be cordoned.
        let is_registered = |id| call.shard.view().image.brokers.contains_key(&id);
        let resource = resource::parse(asked.kind, asked.name, node.me.node, is_registered)?;
        Ok(Alteration { resource, replace, edits: edits(asked)? })
    };
    decide_admitted(call, asked.iter().map(read), |wanted| AlterConfigs { wanted, validate_only }).await
}

fn edits(asked: &Asked<'_>) -> Result<Vec<(String, Edit)>, Refusal> {
    if !repeated(asked.edits.iter().map(|(key, ..)| key)).is_empty() {
        return refuse(InvalidRequest, "Error due to duplicate config keys");
    }
    let read = |&(key, operation, value): &(&str, i8, Option<&str>)| {
        let edit = match (operation, value.map(str::to_owned)) {
            (DELETE, _) => Edit::Delete,
            (SET, Some(value)) => Edit::Set(value),
            (APPEND, Some(value)) => Edit::Append(value),
            (SUBTRACT, Some(value)) => Edit::Subtract(value),
            (_, None) => return refuse(InvalidRequest, format!("Null value not supported for : {key:.200}")),
            _ => return refuse(InvalidRequest, format!("Unknown config operation {operation}.")),
        };
        Ok((key.to_owned(), edit))
    };
    asked.edits.iter().map(read).collect()
}
