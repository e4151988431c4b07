//! DescribeAcls, CreateAcls and DeleteAcls.

use kafka_protocol::ResponseError::{InvalidRequest, SecurityDisabled};
use kafka_protocol::messages::create_acls_response::AclCreationResult;
use kafka_protocol::messages::delete_acls_response::{DeleteAclsFilterResult, DeleteAclsMatchingAcl};
use kafka_protocol::messages::describe_acls_response::{AclDescription, DescribeAclsResource};
use kafka_protocol::messages::{
    CreateAclsRequest, CreateAclsResponse, DeleteAclsRequest, DeleteAclsResponse, DescribeAclsRequest,
    DescribeAclsResponse,
};

use crate::broker::api::Call;
use crate::broker::api::decisions::{code_and_message, decide_admitted};
use crate::cluster::{CreateAcls, DeleteAcls, Refusal, refuse};
use crate::platform::Platform;
use crate::protocol::{AclFields, FilterFields};
use crate::security::Acl;

fn admit<P: Platform>(call: &Call<P>) -> Result<(), Refusal> {
    match call.shard.node.me.security.config.acls {
        Some(_) => call.permit_cluster(),
        None => refuse(SecurityDisabled, "No Authorizer is configured on the broker"),
    }
}

fn understood<T>(read: Option<T>) -> Result<T, Refusal> {
    read.map_or_else(
        || {
            refuse(
                InvalidRequest,
                "A resource type, pattern type, operation or permission type is not valid here",
            )
        },
        Ok,
    )
}

pub async fn describe<P: Platform>(call: &Call<P>, request: DescribeAclsRequest) -> DescribeAclsResponse {
    let fields = FilterFields {
        kind: request.resource_type_filter,
        name: request.resource_name_filter,
        pattern: request.pattern_type_filter,
        principal: request.principal_filter,
        host: request.host_filter,
        operation: request.operation,
        permission: request.permission_type,
    };
    let filter = admit(call).and_then(|()| understood(fields.read()));
    let found =
        filter.as_ref().map(|filter| call.shard.view().image.acls.matching(filter)).unwrap_or_default();
    let mut resources = Vec::new();
    for acls in found.chunk_by(|a, b| (a.kind, a.pattern, &a.name) == (b.kind, b.pattern, &b.name)) {
        let rules = acls.iter().map(AclFields::from).map(|it| {
            let rule = AclDescription::default().with_principal(it.principal).with_host(it.host);
            rule.with_operation(it.operation).with_permission_type(it.permission)
        });
        let AclFields { kind, name, pattern, .. } = AclFields::from(&acls[0]);
        let resource = DescribeAclsResource::default().with_resource_type(kind).with_resource_name(name);
        resources.push(resource.with_pattern_type(pattern).with_acls(rules.collect()));
        P::share_core().await;
    }
    let (code, message) = code_and_message(filter);
    DescribeAclsResponse::default()
        .with_error_code(code)
        .with_error_message(message)
        .with_resources(resources)
}

pub async fn create<P: Platform>(call: &Call<P>, request: CreateAclsRequest) -> CreateAclsResponse {
    let admitted = admit(call);
    let asked = request.creations.into_iter().map(|asked| {
        let fields = AclFields {
            kind: asked.resource_type,
            name: asked.resource_name,
            pattern: asked.resource_pattern_type,
            principal: asked.principal,
            host: asked.host,
            operation: asked.operation,
            permission: asked.permission_type,
        };
        admitted.clone().and_then(|()| understood(fields.read()))
    });
    let outcomes = decide_admitted(call, asked, |wanted| CreateAcls { wanted }).await;
    let results = outcomes.into_iter().map(code_and_message);
    let results = results.map(|(code, message)| {
        AclCreationResult::default().with_error_code(code).with_error_message(message)
    });
    CreateAclsResponse::default().with_results(results.collect())
}

pub async fn delete<P: Platform>(call: &Call<P>, request: DeleteAclsRequest) -> DeleteAclsResponse {
    let admitted = admit(call);
    let asked = request.filters.into_iter().map(|asked| {
        let fields = FilterFields {
            kind: asked.resource_type_filter,
            name: asked.resource_name_filter,
            pattern: asked.pattern_type_filter,
            principal: asked.principal_filter,
            host: asked.host_filter,
            operation: asked.operation,
            permission: asked.permission_type,
        };
        admitted.clone().and_then(|()| understood(fields.read()))
    });
    let outcomes = decide_admitted(call, asked, |filters| DeleteAcls { filters }).await;
    let results = outcomes.into_iter().map(|outcome| {
        let result = DeleteAclsFilterResult::default()
            .with_matching_acls(outcome.iter().flatten().map(deleted).collect());
        let (code, message) = code_and_message(outcome);
        result.with_error_code(code).with_error_message(message)
    });
    DeleteAclsResponse::default().with_filter_results(results.collect())
}

fn deleted(acl: &Acl) -> DeleteAclsMatchingAcl {
    let fields = AclFields::from(acl);
    DeleteAclsMatchingAcl::default()
        .with_error_message(None)
        .with_resource_type(fields.kind)
        .with_resource_name(fields.name)
        .with_pattern_type(fields.pattern)
        .with_principal(fields.principal)
        .with_host(fields.host)
        .with_operation(fields.operation)
        .with_permission_type(fields.permission)
}
