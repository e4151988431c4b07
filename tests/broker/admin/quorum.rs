//! The requests about the quorum's members.

use kafka_protocol::messages::describe_quorum_request::{PartitionData, TopicData};
use uuid::Uuid;

use super::*;
use crate::harness::Broker;

#[test]
fn a_lone_broker_is_the_only_voter_and_stays_that() {
    let broker = Broker::start();
    let mut client = broker.client();
    let log = TopicData::default().with_topic_name(text("__cluster_metadata").into());
    let request = DescribeQuorumRequest::default()
        .with_topics(vec![log.with_partitions(vec![PartitionData::default()])]);
    let [.., log] =
        [0, 1, 2].map(|version| client.call(version, &request).topics.remove(0).partitions.remove(0));
    let [voter] = &log.current_voters[..] else { panic!("{log:?}") };
    assert_eq!((log.leader_id.0, voter.replica_id.0, voter.log_end_offset), (0, 0, log.high_watermark));

    for (directory, added, removed) in
        [(Uuid::nil(), 126, 42), (voter.replica_directory_id, 126, 42), (Uuid::max(), 42, 127)]
    {
        let add = AddRaftVoterRequest::default().with_cluster_id(None).with_voter_directory_id(directory);
        let remove =
            RemoveRaftVoterRequest::default().with_cluster_id(None).with_voter_directory_id(directory);
        assert_eq!((client.call(0, &add).error_code, client.call(0, &remove).error_code), (added, removed));
    }
    let unregister =
        |id| client.call(0, &UnregisterBrokerRequest::default().with_broker_id(BrokerId(id))).error_code;
    assert_eq!([0, 1].map(unregister), [42, 102]);
}
