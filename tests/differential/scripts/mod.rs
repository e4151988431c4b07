//! The scripts. Each is about one request, and runs once for each version of it that is advertised.

mod acls;
mod cluster;
mod configs;
mod fetch;
mod group_admin;
mod group_offsets;
mod groups;
mod members;
mod offsets;
mod produce;
mod quorum;
mod replicas;
pub mod secured;
mod topics;
mod transaction_tools;
mod transactions;
mod users;

use std::ops::RangeInclusive;

use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;

use crate::probe::Probe;
pub use members::await_coordinators;
pub use transactions::await_transaction_coordinators;

pub struct Script {
    pub name: &'static str,
    pub key: i16,
    pub versions: RangeInclusive<i16>,
    /// It changes the whole broker, so no other script may run beside it.
    pub alone: bool,
    pub run: fn(&mut Probe),
}

fn script<R: Request>(name: &'static str, run: fn(&mut Probe)) -> Script {
    Script { name, key: R::KEY, versions: R::VERSIONS.min..=R::VERSIONS.max, alone: false, run }
}

impl Script {
    fn since(self, version: i16) -> Self {
        Self { versions: version..=*self.versions.end(), ..self }
    }

    fn alone(self) -> Self {
        Self { alone: true, ..self }
    }
}

pub fn all() -> Vec<Script> {
    vec![
        script::<ApiVersionsRequest>("api versions", cluster::api_versions),
        script::<ApiVersionsRequest>("framing", cluster::framing).since(4),
        script::<MetadataRequest>("metadata", cluster::metadata),
        script::<DescribeClusterRequest>("describe cluster", cluster::describe),
        script::<DescribeLogDirsRequest>("log dirs", cluster::log_dirs),
        script::<ProduceRequest>("produce", produce::produce),
        script::<ProduceRequest>("bad batches", produce::bad_batches),
        script::<ProduceRequest>("topic rules", produce::topic_rules),
        script::<ProduceRequest>("idempotence", produce::idempotence),
        script::<InitProducerIdRequest>("producer ids", produce::producer_ids),
        script::<FetchRequest>("fetch", fetch::fetch),
        script::<FetchRequest>("sessions", fetch::sessions).since(7),
        script::<ListOffsetsRequest>("list offsets", offsets::list),
        script::<OffsetForLeaderEpochRequest>("epochs", offsets::epochs),
        script::<DeleteRecordsRequest>("delete records", offsets::delete_records),
        script::<CreateTopicsRequest>("create topics", topics::create),
        script::<DeleteTopicsRequest>("delete topics", topics::delete),
        script::<CreatePartitionsRequest>("create partitions", topics::grow),
        script::<ElectLeadersRequest>("elect leaders", replicas::elect),
        script::<AlterPartitionReassignmentsRequest>("reassign", replicas::reassign),
        script::<ListPartitionReassignmentsRequest>("list reassignments", replicas::list),
        script::<AlterReplicaLogDirsRequest>("alter log dirs", replicas::alter_log_dirs),
        script::<DescribeQuorumRequest>("describe quorum", quorum::describe),
        script::<AddRaftVoterRequest>("add voter", quorum::add_voter),
        script::<RemoveRaftVoterRequest>("remove voter", quorum::remove_voter),
        script::<UnregisterBrokerRequest>("unregister", quorum::unregister),
        script::<DescribeConfigsRequest>("describe configs", configs::describe),
        script::<AlterConfigsRequest>("alter configs", configs::replace),
        script::<AlterConfigsRequest>("alter broker", configs::replace_on_broker).alone(),
        script::<IncrementalAlterConfigsRequest>("edit configs", configs::edit),
        script::<IncrementalAlterConfigsRequest>("edit broker", configs::edit_on_broker).alone(),
        script::<FindCoordinatorRequest>("find coordinator", groups::find_coordinator),
        script::<JoinGroupRequest>("join", groups::join),
        script::<JoinGroupRequest>("rebalance", groups::rebalance),
        script::<JoinGroupRequest>("static members", groups::static_members).since(5),
        script::<JoinGroupRequest>("timeouts", groups::timeouts).since(9),
        script::<SyncGroupRequest>("sync", groups::sync),
        script::<HeartbeatRequest>("heartbeat", groups::heartbeat),
        script::<LeaveGroupRequest>("leave", groups::leave),
        script::<OffsetCommitRequest>("commit", group_offsets::commit),
        script::<OffsetFetchRequest>("fetch offsets", group_offsets::fetch),
        script::<OffsetDeleteRequest>("delete offsets", group_offsets::delete),
        script::<DescribeGroupsRequest>("describe groups", group_admin::describe),
        script::<ListGroupsRequest>("list groups", group_admin::list),
        script::<DeleteGroupsRequest>("delete groups", group_admin::delete),
        script::<InitProducerIdRequest>("transactional ids", transactions::initialize),
        script::<AddPartitionsToTxnRequest>("add partitions", transactions::add_partitions),
        script::<AddOffsetsToTxnRequest>("add offsets", transactions::add_offsets),
        script::<ProduceRequest>("transactional produce", transactions::produce),
        script::<TxnOffsetCommitRequest>("transactional offsets", transactions::commit_offsets),
        script::<EndTxnRequest>("end transaction", transactions::end),
        script::<EndTxnRequest>("transaction timeout", transactions::time_out).since(4),
        script::<FetchRequest>("committed fetch", transactions::fetch),
        script::<ListOffsetsRequest>("committed offsets", transactions::list_offsets).since(2),
        script::<DescribeProducersRequest>("describe producers", transaction_tools::describe_producers),
        script::<DescribeTransactionsRequest>("describe transactions", transaction_tools::describe),
        script::<ListTransactionsRequest>("list transactions", transaction_tools::list),
        script::<WriteTxnMarkersRequest>("write markers", transaction_tools::write_markers),
        script::<SaslHandshakeRequest>("handshake", users::needless_handshake),
        script::<SaslAuthenticateRequest>("authenticate", users::needless_login),
        script::<AlterUserScramCredentialsRequest>("alter users", users::alter),
        script::<DescribeUserScramCredentialsRequest>("describe users", users::describe),
        script::<DescribeClientQuotasRequest>("quotas", users::quotas),
        script::<CreateAclsRequest>("create acls", acls::create_without_authorizer),
        script::<DescribeAclsRequest>("describe acls", acls::describe_without_authorizer),
        script::<DeleteAclsRequest>("delete acls", acls::delete_without_authorizer),
    ]
}
