//! ElectLeaders: back to the preferred replica, or any replica for a partition that has no leader.

use kafka_protocol::ResponseError::InvalidRequest;
use kafka_protocol::messages::elect_leaders_response::{PartitionResult, ReplicaElectionResult};
use kafka_protocol::messages::{ElectLeadersRequest, ElectLeadersResponse};

use crate::broker::api::Call;
use crate::broker::api::decisions::{code_and_message, no_controller};
use crate::cluster::{ElectLeaders, refuse};
use crate::platform::Platform;
use crate::protocol::text;

const PREFERRED: i8 = 0;
const UNCLEAN: i8 = 1;

pub async fn elect_leaders<P: Platform>(
    call: &Call<P>,
    request: ElectLeadersRequest,
) -> ElectLeadersResponse {
    let wanted: Option<Vec<_>> = request
        .topic_partitions
        .map(|topics| topics.into_iter().map(|asked| (asked.topic.to_string(), asked.partitions)).collect());
    let decided = match (call.permit_cluster(), request.election_type) {
        (Err(denial), _) => Err(denial),
        (_, kind @ (PREFERRED | UNCLEAN)) => {
            let decision = ElectLeaders { unclean: kind == UNCLEAN, wanted: wanted.clone() };
            call.shard.node.controller.decide(decision).await.ok_or_else(no_controller)
        }
        (_, kind) => refuse(InvalidRequest, format!("Unknown election type {kind}")),
    };
    let mut response = ElectLeadersResponse::default();
    let outcomes = decided.unwrap_or_else(|refusal| {
        if call.version >= 1 {
            response.error_code = refusal.error.code();
        }
        let refused =
            |indexes: Vec<i32>| indexes.into_iter().map(|index| (index, Err(refusal.clone()))).collect();
        wanted.into_iter().flatten().map(|(name, indexes)| (name, refused(indexes))).collect()
    });
    let results = outcomes.into_iter().map(|(name, outcomes)| {
        let partitions = outcomes.into_iter().map(|(index, outcome)| {
            let (code, message) = code_and_message(outcome);
            PartitionResult::default()
                .with_partition_id(index)
                .with_error_code(code)
                .with_error_message(message)
        });
        ReplicaElectionResult::default()
            .with_topic(text(&name).into())
            .with_partition_result(partitions.collect())
    });
    response.with_replica_election_results(results.collect())
}
