//! ACLs and their filters as scripts write them, and the answers of a broker that has no authorizer.

use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::*;

use crate::probe::Probe;
use crate::wire::text;

/// In a filter, for a resource type, a pattern type, an operation or a permission.
pub const ANY: i8 = 1;

pub const TOPIC: i8 = 2;
pub const GROUP: i8 = 3;
pub const CLUSTER: i8 = 4;
pub const TRANSACTIONAL_ID: i8 = 5;

pub const MATCH: i8 = 2;
pub const LITERAL: i8 = 3;
pub const PREFIXED: i8 = 4;

pub const DENY: i8 = 2;
pub const ALLOW: i8 = 3;

pub const ALL: i8 = 2;
pub const READ: i8 = 3;
pub const WRITE: i8 = 4;
pub const CREATE: i8 = 5;
pub const DELETE: i8 = 6;
pub const ALTER: i8 = 7;
pub const DESCRIBE: i8 = 8;
pub const CLUSTER_ACTION: i8 = 9;
pub const DESCRIBE_CONFIGS: i8 = 10;
pub const ALTER_CONFIGS: i8 = 11;
pub const IDEMPOTENT_WRITE: i8 = 12;

/// Allows an operation from any host. It has no principal yet.
pub fn acl(kind: i8, name: &str, operation: i8) -> AclCreation {
    AclCreation::default()
        .with_resource_type(kind)
        .with_resource_name(text(name))
        .with_resource_pattern_type(LITERAL)
        .with_host(text("*"))
        .with_operation(operation)
        .with_permission_type(ALLOW)
}

pub fn on_cluster(operation: i8) -> AclCreation {
    acl(CLUSTER, "kafka-cluster", operation)
}

/// Matches every ACL of a principal.
pub fn of(principal: &str) -> DeleteAclsFilter {
    DeleteAclsFilter::default()
        .with_resource_type_filter(ANY)
        .with_resource_name_filter(None)
        .with_pattern_type_filter(ANY)
        .with_principal_filter(Some(text(principal)))
        .with_host_filter(None)
        .with_operation(ANY)
        .with_permission_type(ANY)
}

pub fn creating(acls: &[AclCreation]) -> CreateAclsRequest {
    CreateAclsRequest::default().with_creations(acls.into())
}

pub fn deleting(filters: &[DeleteAclsFilter]) -> DeleteAclsRequest {
    DeleteAclsRequest::default().with_filters(filters.into())
}

pub fn describing(filter: DeleteAclsFilter) -> DescribeAclsRequest {
    DescribeAclsRequest::default()
        .with_resource_type_filter(filter.resource_type_filter)
        .with_resource_name_filter(filter.resource_name_filter)
        .with_pattern_type_filter(filter.pattern_type_filter)
        .with_principal_filter(filter.principal_filter)
        .with_host_filter(filter.host_filter)
        .with_operation(filter.operation)
        .with_permission_type(filter.permission_type)
}

pub fn create_without_authorizer(p: &mut Probe) {
    let reads = acl(TOPIC, "t", READ).with_principal(text("User:ana"));
    p.refuse("two", &creating(&[reads.clone(), reads.with_operation(WRITE)]));
    p.either("none", &creating(&[]));
}

pub fn describe_without_authorizer(p: &mut Probe) {
    p.refuse("a principal's", &describing(of("User:ana")));
}

pub fn delete_without_authorizer(p: &mut Probe) {
    p.refuse("two principals'", &deleting(&[of("User:ana"), of("User:bo")]));
    p.either("none", &deleting(&[]));
}
