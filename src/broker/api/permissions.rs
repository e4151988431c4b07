//! The permission that each request needs, and the checks that its handler makes with that.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::ApiKey;
use uuid::Uuid;

use super::Call;
use crate::broker::view::{Route, View};
use crate::cluster::Refusal;
use crate::metrics;
use crate::platform::Platform;
use crate::security::{CLUSTER_NAME, Caller, Kind, Operation};

/// For each kind of resource that a request touches, the operation that it is. `None` if it has no row.
fn needs(key: ApiKey) -> Option<&'static [(Kind, Operation)]> {
    use Kind::{Cluster, Group, Topic, TransactionalId};
    use Operation::{Alter, Create, Delete, Describe, IdempotentWrite, Read, Write};
    use {ApiKey as Key, Operation as Op};
    Some(match key {
        Key::ApiVersions | Key::SaslHandshake | Key::SaslAuthenticate | Key::DescribeCluster => &[],
        Key::Produce => &[(Topic, Write), (TransactionalId, Write)],
        Key::Fetch => &[(Topic, Read)],
        Key::Metadata | Key::ListOffsets => &[(Topic, Describe)],
        // Without a transactional id, the right to write to some topic does as well.
        Key::InitProducerId => &[(TransactionalId, Write), (Cluster, IdempotentWrite)],
        // The cluster's is for the versions that only brokers send, which need no other.
        Key::AddPartitionsToTxn => &[(TransactionalId, Write), (Topic, Write), (Cluster, Op::ClusterAction)],
        Key::AddOffsetsToTxn => &[(TransactionalId, Write), (Group, Read)],
        Key::TxnOffsetCommit => &[(TransactionalId, Write), (Group, Read), (Topic, Read)],
        Key::EndTxn => &[(TransactionalId, Write)],
        Key::ListTransactions => &[(TransactionalId, Describe)],
        Key::DescribeTransactions => &[(TransactionalId, Describe), (Topic, Describe)],
        Key::DescribeProducers => &[(Topic, Read)],
        // ClusterAction does as well.
        Key::WriteTxnMarkers => &[(Cluster, Alter)],

        Key::FindCoordinator => {
            &[(Group, Describe), (TransactionalId, Describe), (Cluster, Op::ClusterAction)]
        }
        Key::JoinGroup | Key::SyncGroup | Key::Heartbeat | Key::LeaveGroup => &[(Group, Read)],
        Key::OffsetCommit => &[(Group, Read), (Topic, Read)],
        Key::OffsetFetch => &[(Group, Describe), (Topic, Describe)],
        Key::OffsetDelete => &[(Group, Delete), (Topic, Read)],
        Key::DescribeGroups => &[(Group, Describe)],
        Key::DeleteGroups => &[(Group, Delete)],

        // For these four, either is enough.
        Key::OffsetForLeaderEpoch => &[(Cluster, Op::ClusterAction), (Topic, Describe)],
        Key::ListGroups => &[(Cluster, Describe), (Group, Describe)],
        Key::CreateTopics => &[(Cluster, Create), (Topic, Create)],
        Key::DeleteTopics => &[(Cluster, Delete), (Topic, Delete)],

        Key::DeleteRecords => &[(Topic, Delete)],
        Key::CreatePartitions => &[(Topic, Alter)],
        Key::DescribeConfigs => &[(Cluster, Op::DescribeConfigs), (Topic, Op::DescribeConfigs)],
        Key::AlterConfigs | Key::IncrementalAlterConfigs => {
            &[(Cluster, Op::AlterConfigs), (Topic, Op::AlterConfigs)]
        }
        Key::DescribeClientQuotas => &[(Cluster, Op::DescribeConfigs)],
        Key::DescribeLogDirs
        | Key::ListPartitionReassignments
        | Key::DescribeQuorum
        | Key::DescribeAcls
        | Key::DescribeUserScramCredentials => &[(Cluster, Describe)],
        Key::AlterReplicaLogDirs
        | Key::ElectLeaders
        | Key::AlterPartitionReassignments
        | Key::AddRaftVoter
        | Key::RemoveRaftVoter
        | Key::UnregisterBroker
        | Key::CreateAcls
        | Key::DeleteAcls
        | Key::AlterUserScramCredentials => &[(Cluster, Alter)],
        _ => return None,
    })
}

/// With Kafka's words for it.
pub fn denied(error: ResponseError) -> Refusal {
    let message = match error {
        ResponseError::ClusterAuthorizationFailed => "Cluster authorization failed.",
        ResponseError::GroupAuthorizationFailed => "Group authorization failed.",
        ResponseError::TransactionalIdAuthorizationFailed => "Transactional Id authorization failed.",
        _ => "Topic authorization failed.",
    };
    Refusal { error, message: message.into() }
}

impl<P: Platform> Call<P> {
    fn caller(&self) -> Caller<'_> {
        Caller { principal: self.client.principal.get().map_or("", String::as_str), host: self.client.host }
    }

    /// For what only shapes an answer. It is not counted as a denial.
    pub(super) fn may(&self, operation: Operation, kind: Kind, name: &str) -> bool {
        let security = &self.shard.node.me.security;
        // Most brokers have no ACLs, and their requests need not fetch the view.
        security.config.acls.is_none()
            || security.allows(&self.shard.view().image.acls, self.caller(), operation, kind, name)
    }

    pub(super) fn may_write_some_topic(&self) -> bool {
        let Some(policy) = &self.shard.node.me.security.config.acls else { return true };
        self.shard.view().image.acls.allow_some(policy, self.caller(), Operation::Write, Kind::Topic)
    }

    /// A handler that asks about what its row lacks has a bug. Then only those who may do everything pass.
    fn operation(&self, kind: Kind) -> Operation {
        let row = needs(self.key).unwrap_or_default().iter().find(|(of, _)| *of == kind);
        debug_assert!(row.is_some(), "{:?} has no permission for a {}", self.key, kind.name());
        row.map_or(Operation::All, |(_, operation)| *operation)
    }

    /// As `permit`, where a denial only leaves something out.
    pub(super) fn is_permitted(&self, kind: Kind, name: &str) -> bool {
        self.may(self.operation(kind), kind, name)
    }

    /// Whether the client may do to this resource what the table says that the request does.
    pub(super) fn permit(&self, kind: Kind, name: &str) -> Result<(), ResponseError> {
        if self.is_permitted(kind, name) {
            return Ok(());
        }
        metrics::note_denial();
        if self.shard.denial_notice.is_due(P::now()) {
            let (Caller { principal, host }, key) = (self.caller(), self.key);
            let (operation, kind, name) =
                (self.operation(kind).name(), kind.name(), &name[..name.floor_char_boundary(255)]);
            tracing::info!("denied {key:?}: {principal:?} from {host} may not {operation} {kind} {name:?}");
        }
        Err(match kind {
            Kind::Topic => ResponseError::TopicAuthorizationFailed,
            Kind::Group => ResponseError::GroupAuthorizationFailed,
            Kind::TransactionalId => ResponseError::TransactionalIdAuthorizationFailed,
            _ => ResponseError::ClusterAuthorizationFailed,
        })
    }

    pub(super) fn permit_cluster(&self) -> Result<(), Refusal> {
        self.permit(Kind::Cluster, CLUSTER_NAME).map_err(denied)
    }

    /// The permission comes first, so that a denial does not tell whether the topic exists.
    pub(super) fn topic<'a>(&self, view: &'a View, name: &str) -> Result<&'a Route, ResponseError> {
        self.permit(Kind::Topic, name).and_then(|()| view.named(name))
    }

    pub(super) fn topic_with_id<'a>(&self, view: &'a View, id: Uuid) -> Result<&'a Route, ResponseError> {
        view.with_id(id).and_then(|route| self.permit(Kind::Topic, &route.topic.name).map(|()| route))
    }

    /// Kafka's bit set of what the client may do.
    pub(super) fn operations(&self, kind: Kind, name: &str) -> i32 {
        if kind == Kind::Cluster && !self.may(Operation::Describe, kind, name) {
            return 0;
        }
        kind.operations().iter().filter(|it| self.may(**it, kind, name)).map(|it| 1 << *it as i32).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::advertised_versions;

    #[test]
    fn every_request_has_a_row() {
        for key in advertised_versions().map(|api| ApiKey::try_from(api.api_key).unwrap()) {
            assert!(needs(key).is_some(), "{key:?} has no permission");
        }
        assert!(needs(ApiKey::CreateDelegationToken).is_none());
    }
}
