//! Listing, adding and removing access rules.

use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::{ApiKey, CreateAclsRequest, DeleteAclsRequest, DescribeAclsRequest};

use super::change::Change;
use super::{Cluster, Error, REQUEST_LIMIT, Refusal};
use crate::platform::Network;
use crate::protocol::{AclFields, FilterFields};
use crate::security::{Acl, Filter};

impl<P: Network> Cluster<P> {
    pub async fn acls(&mut self, filter: &Filter) -> Result<Vec<Acl>, Error> {
        let fields = FilterFields::from(filter);
        let request = DescribeAclsRequest::default()
            .with_resource_type_filter(fields.kind)
            .with_resource_name_filter(fields.name)
            .with_pattern_type_filter(fields.pattern)
            .with_principal_filter(fields.principal)
            .with_host_filter(fields.host)
            .with_operation(fields.operation)
            .with_permission_type(fields.permission);
        self.retry(async |cluster| {
            let address = cluster.any_broker().await?;
            let response = cluster.call(&address, &request).await?;
            let verdict = Refusal::check(response.error_code, response.error_message.as_ref());
            verdict.map_err(|refusal| refusal.about(&address, "list", "the ACLs".into()))?;
            let found = response.resources.iter().flat_map(|resource| {
                resource.acls.iter().map(|rule| AclFields {
                    kind: resource.resource_type,
                    name: resource.resource_name.clone(),
                    pattern: resource.pattern_type,
                    principal: rule.principal.clone(),
                    host: rule.host.clone(),
                    operation: rule.operation,
                    permission: rule.permission_type,
                })
            });
            let cause = "an ACL has a code that we do not know".into();
            let read: Option<_> = found.map(|fields| fields.read()).collect();
            read.ok_or(Error::Malformed { address, api: ApiKey::DescribeAcls, cause })
        })
        .await
    }

    pub async fn add_acls(&mut self, acls: &[Acl]) -> Result<(), Error> {
        let creations = acls.iter().map(AclFields::from).map(|fields| {
            AclCreation::default()
                .with_resource_type(fields.kind)
                .with_resource_name(fields.name)
                .with_resource_pattern_type(fields.pattern)
                .with_principal(fields.principal)
                .with_host(fields.host)
                .with_operation(fields.operation)
                .with_permission_type(fields.permission)
        });
        let request = CreateAclsRequest::default().with_creations(creations.collect());
        self.change(change(ApiKey::CreateAcls, "add"), async |controller| {
            let results = controller.call(&request, REQUEST_LIMIT).await?.results.into_iter();
            Ok(results.map(|it| (it.error_code, it.error_message)).max_by_key(|(code, _)| *code != 0))
        })
        .await
    }

    pub async fn remove_acls(&mut self, acls: &[Acl]) -> Result<(), Error> {
        let filters =
            acls.iter().map(|acl| FilterFields::from(&Filter::exactly(acl.clone()))).map(|fields| {
                DeleteAclsFilter::default()
                    .with_resource_type_filter(fields.kind)
                    .with_resource_name_filter(fields.name)
                    .with_pattern_type_filter(fields.pattern)
                    .with_principal_filter(fields.principal)
                    .with_host_filter(fields.host)
                    .with_operation(fields.operation)
                    .with_permission_type(fields.permission)
            });
        let request = DeleteAclsRequest::default().with_filters(filters.collect());
        self.change(change(ApiKey::DeleteAcls, "remove"), async |controller| {
            let results = controller.call(&request, REQUEST_LIMIT).await?.filter_results.into_iter();
            Ok(results.map(|it| (it.error_code, it.error_message)).max_by_key(|(code, _)| *code != 0))
        })
        .await
    }
}

fn change(api: ApiKey, action: &'static str) -> Change {
    Change { api, action, subject: "an ACL".into(), repeat: None }
}
