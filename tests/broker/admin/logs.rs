//! Deleting records, and describing the data directory and the cluster.

use kafka_protocol::messages::delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic};
use kafka_protocol::messages::describe_log_dirs_request::DescribableLogDirTopic;

use super::*;
use crate::harness::Broker;

/// The error code and the new start of each partition.
fn trim(client: &mut Client, version: i16, topic: &str, offsets: &[(i32, i64)]) -> Vec<(i16, i64)> {
    let partitions = offsets.iter().map(|&(index, offset)| {
        DeleteRecordsPartition::default().with_partition_index(index).with_offset(offset)
    });
    let topic =
        DeleteRecordsTopic::default().with_name(text(topic).into()).with_partitions(partitions.collect());
    let answer = client.call(version, &DeleteRecordsRequest::default().with_topics(vec![topic]));
    answer.topics[0].partitions.iter().map(|answer| (answer.error_code, answer.low_watermark)).collect()
}

#[test]
fn every_version_deletes_records_for_good() {
    let mut broker = Broker::start();
    let mut client = broker.client();
    client.create("t", 2, &[]);
    client.produce("t", 0, batch(&[b"a", b"b", b"c", b"d"]));
    for (version, start) in (0..=2).zip(1..) {
        let mut client = broker.client();
        client.produce("t", 1, batch(&[b"x"]));
        assert_eq!(trim(&mut client, version, "t", &[(0, start), (1, -1)]), [(0, start); 2]);
        broker.kill_and_restart(2);
        let mut client = broker.client();
        assert_eq!([0, 1].map(|partition| client.offset("t", partition, -2)), [(0, start); 2]);
        assert_eq!(client.fetch(&fetch_request("t", &[(0, start - 1)]))[0].error_code, 1);
    }
    assert_eq!(values(&broker.client().read("t", 0, 3)), [b"d"]);
    assert_eq!(trim(&mut broker.client(), 2, "t", &[(0, 1)]), [(0, 3)]);
}

#[test]
fn each_bad_deletion_of_records_gets_kafkas_code() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.create("t", 2, &[]);
    client.produce("t", 0, batch(&[b"kept"]));
    assert_eq!(trim(&mut client, 2, "t", &[(0, 2), (1, -2), (2, 0)]), [(1, -1), (1, -1), (3, -1)]);
    assert_eq!(trim(&mut client, 2, "t", &[(0, 1), (0, 0)]), [(0, 0)]);
    assert_eq!(trim(&mut client, 2, "absent", &[(0, 0)]), [(3, -1)]);
    for (topic, policy, answer) in [
        ("c", "compact", (44, -1)),
        ("cd", "compact,delete", (0, 0)),
        ("__consumer_offsets", "compact", (17, -1)),
    ] {
        client.create(topic, 1, &[("cleanup.policy", policy)]);
        assert_eq!(trim(&mut client, 2, topic, &[(0, 0)]), [answer]);
    }
    assert_eq!(client.read("t", 0, 0).len(), 1);
}

#[test]
fn every_version_gives_the_size_of_the_partitions_asked_for() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.create("t", 2, &[]);
    client.create("u", 1, &[]);
    let bytes = batch(&[b"weighed"]);
    client.produce("t", 1, bytes.clone());
    let asked = |(name, partitions)| {
        DescribableLogDirTopic::default().with_topic(text(name).into()).with_partitions(partitions)
    };
    let some = [("t", vec![1, 1, 9, -1]), ("u", vec![]), ("absent", vec![0])].map(asked);
    let filled = format!("t-1 {}", bytes.len());
    for version in 1..=4 {
        for (topics, expected) in [
            (None, vec!["t-0 0", &filled, "u-0 0"]),
            (Some(some.to_vec()), vec![&*filled]),
            (Some(vec![]), vec![]),
        ] {
            let dir = client
                .call(version, &DescribeLogDirsRequest::default().with_topics(topics))
                .results
                .remove(0);
            assert_eq!((dir.error_code, dir.log_dir.as_str()), (0, broker.dir.path().to_str().unwrap()));
            assert_eq!((1..dir.total_bytes).contains(&dir.usable_bytes), version >= 4);
            let sizes = dir.topics.iter().flat_map(|topic| {
                let partitions = topic.partitions.iter();
                partitions
                    .map(|one| format!("{}-{} {}", &**topic.name, one.partition_index, one.partition_size))
            });
            assert_eq!(sizes.collect::<Vec<_>>(), expected);
        }
    }
}

#[test]
fn every_version_describes_the_cluster_as_metadata_does() {
    let broker = Broker::with(&["node.id=7", "broker.rack=r1"]);
    let mut client = broker.client();
    let metadata = client.call(10, &metadata_request(&[]).with_include_cluster_authorized_operations(true));
    for version in 0..=2 {
        let request = DescribeClusterRequest::default().with_include_cluster_authorized_operations(true);
        let cluster = client.call(version, &request);
        assert_eq!((Some(cluster.cluster_id), cluster.controller_id.0), (metadata.cluster_id.clone(), 7));
        assert_eq!(cluster.cluster_authorized_operations, metadata.cluster_authorized_operations);
        let [node] = &cluster.brokers[..] else { panic!("{:?}", cluster.brokers) };
        assert_eq!(format!("{}:{}", &*node.host, node.port), broker.address);
        assert_eq!((node.broker_id.0, node.rack.as_deref()), (7, Some("r1")));
    }
    for (endpoint, code) in [(2, 114), (3, 115)] {
        assert_eq!(
            client.call(1, &DescribeClusterRequest::default().with_endpoint_type(endpoint)).error_code,
            code
        );
    }
}
