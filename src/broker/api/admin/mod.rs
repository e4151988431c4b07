//! The requests that administer topics, settings and the cluster.

mod alter_configs;
mod describe_configs;
mod elections;
mod log_dirs;
mod quorum;
mod reassignments;
mod records;
mod resource;

use futures_lite::future::BoxedLocal;
use kafka_protocol::messages::ApiKey;

use super::{Call, Reply, metadata, topics};
use crate::platform::Platform;
use crate::protocol::{BadRequest, RawRequest};

pub fn start<P: Platform>(call: Call<P>, raw: &RawRequest) -> Result<BoxedLocal<Reply>, BadRequest> {
    match raw.key {
        ApiKey::CreateTopics => call.answer(raw, topics::create_topics),
        ApiKey::DeleteTopics => call.answer(raw, topics::delete_topics),
        ApiKey::CreatePartitions => call.answer(raw, topics::create_partitions),
        ApiKey::DeleteRecords => call.answer(raw, records::delete_records),
        ApiKey::DescribeConfigs => call.answer_alone(raw, describe_configs::describe_configs),
        ApiKey::AlterConfigs => call.answer(raw, alter_configs::alter_configs),
        ApiKey::IncrementalAlterConfigs => call.answer(raw, alter_configs::incremental_alter_configs),
        ApiKey::DescribeLogDirs => call.answer_alone(raw, log_dirs::describe_log_dirs),
        ApiKey::DescribeCluster => call.answer(raw, metadata::describe_cluster),
        ApiKey::AlterReplicaLogDirs => call.answer(raw, log_dirs::alter_replica_log_dirs),
        ApiKey::ElectLeaders => call.answer(raw, elections::elect_leaders),
        ApiKey::AlterPartitionReassignments => call.answer(raw, reassignments::alter),
        ApiKey::ListPartitionReassignments => call.answer(raw, reassignments::list),
        ApiKey::DescribeQuorum => call.answer(raw, quorum::describe_quorum),
        ApiKey::AddRaftVoter => call.answer(raw, quorum::add_voter),
        ApiKey::RemoveRaftVoter => call.answer(raw, quorum::remove_voter),
        ApiKey::UnregisterBroker => call.answer(raw, quorum::unregister_broker),
        key => Err(BadRequest::Unsupported { key: key as i16, version: call.version }),
    }
}
