//! The scripts of the secured run. In each, a user who starts without ACLs sends what is compared, and the
//! super user prepares and observes. The run fails for an advertised request that no user sends.

mod cluster;
mod grants;
mod groups;
mod logins;
mod rules;
mod topics;
mod transactions;

use kafka_protocol::messages::*;

use super::{Script, script};

pub fn all() -> Vec<Script> {
    vec![
        script::<ApiVersionsRequest>("secured api versions", logins::api_versions),
        script::<SaslHandshakeRequest>("secured handshake", logins::handshakes),
        script::<SaslAuthenticateRequest>("secured login", logins::tokens),
        script::<SaslHandshakeRequest>("secured before login", logins::too_early).since(1),
        script::<MetadataRequest>("secured metadata", topics::metadata),
        script::<MetadataRequest>("secured auto-creation", topics::auto_creation),
        script::<ProduceRequest>("secured produce", topics::produce),
        script::<FetchRequest>("secured fetch", topics::fetch),
        script::<FetchRequest>("secured sessions", topics::sessions).since(12),
        script::<ListOffsetsRequest>("secured list offsets", topics::list_offsets),
        script::<OffsetForLeaderEpochRequest>("secured epochs", topics::epochs),
        script::<DeleteRecordsRequest>("secured delete records", topics::delete_records),
        script::<CreateTopicsRequest>("secured create topics", topics::create),
        script::<DeleteTopicsRequest>("secured delete topics", topics::delete),
        script::<CreatePartitionsRequest>("secured create partitions", topics::grow),
        script::<DescribeConfigsRequest>("secured describe configs", cluster::describe_configs),
        script::<AlterConfigsRequest>("secured alter configs", cluster::replace_configs),
        script::<IncrementalAlterConfigsRequest>("secured edit configs", cluster::edit_configs),
        script::<InitProducerIdRequest>("secured producer ids", cluster::producer_ids),
        script::<DescribeClusterRequest>("secured describe cluster", cluster::describe),
        script::<DescribeLogDirsRequest>("secured log dirs", cluster::log_dirs),
        script::<AlterReplicaLogDirsRequest>("secured alter log dirs", cluster::alter_log_dirs),
        script::<ElectLeadersRequest>("secured elect leaders", cluster::elect),
        script::<AlterPartitionReassignmentsRequest>("secured reassign", cluster::reassign),
        script::<ListPartitionReassignmentsRequest>("secured list reassignments", cluster::reassignments),
        script::<DescribeQuorumRequest>("secured describe quorum", cluster::quorum),
        script::<AddRaftVoterRequest>("secured add voter", cluster::add_voter),
        script::<RemoveRaftVoterRequest>("secured remove voter", cluster::remove_voter),
        script::<UnregisterBrokerRequest>("secured unregister", cluster::unregister),
        script::<DescribeClientQuotasRequest>("secured quotas", cluster::quotas),
        script::<DescribeUserScramCredentialsRequest>("secured describe users", cluster::describe_users),
        script::<AlterUserScramCredentialsRequest>("secured alter users", cluster::alter_users),
        script::<FindCoordinatorRequest>("secured find coordinator", groups::find_coordinator),
        script::<JoinGroupRequest>("secured join", groups::join),
        script::<SyncGroupRequest>("secured sync", groups::sync),
        script::<HeartbeatRequest>("secured heartbeat", groups::heartbeat),
        script::<LeaveGroupRequest>("secured leave", groups::leave),
        script::<OffsetCommitRequest>("secured commit", groups::commit),
        script::<OffsetFetchRequest>("secured fetch offsets", groups::fetch_offsets),
        script::<OffsetDeleteRequest>("secured delete offsets", groups::delete_offsets),
        script::<DescribeGroupsRequest>("secured describe groups", groups::describe),
        script::<ListGroupsRequest>("secured list groups", groups::list),
        script::<DeleteGroupsRequest>("secured delete groups", groups::delete),
        script::<InitProducerIdRequest>("secured transactional ids", transactions::initialize).since(5),
        script::<ProduceRequest>("secured transactional produce", transactions::produce).since(12),
        script::<AddPartitionsToTxnRequest>("secured add partitions", transactions::add_partitions),
        script::<AddOffsetsToTxnRequest>("secured add offsets", transactions::add_offsets),
        script::<TxnOffsetCommitRequest>("secured transactional offsets", transactions::commit_offsets),
        script::<EndTxnRequest>("secured end transaction", transactions::end),
        script::<WriteTxnMarkersRequest>("secured write markers", transactions::write_markers),
        script::<DescribeProducersRequest>("secured describe producers", transactions::describe_producers),
        script::<DescribeTransactionsRequest>("secured describe transactions", transactions::describe),
        script::<ListTransactionsRequest>("secured list transactions", transactions::list),
        script::<CreateAclsRequest>("secured create acls", rules::create),
        script::<DescribeAclsRequest>("secured describe acls", rules::describe),
        script::<DeleteAclsRequest>("secured delete acls", rules::delete),
        script::<MetadataRequest>("secured decisions", rules::decisions).since(13).alone(),
    ]
}
