//! Elections and moves of replicas, as far as one broker can show them.

use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use kafka_protocol::messages::alter_replica_log_dirs_request::{AlterReplicaLogDir, AlterReplicaLogDirTopic};
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::list_partition_reassignments_request::ListPartitionReassignmentsTopics;
use kafka_protocol::messages::*;

use crate::probe::Probe;
use crate::wire::{metadata_request, text};

pub fn elect(p: &mut Probe) {
    let topic = p.topic("t", 2, &[]);
    let asking = |name: &TopicName, partitions: &[i32]| {
        let topic = TopicPartitions::default().with_topic(name.clone()).with_partitions(partitions.into());
        ElectLeadersRequest::default().with_topic_partitions(Some(vec![topic]))
    };
    p.refuse("not needed", &asking(&topic.name, &[0, 1]));
    p.refuse("twice", &asking(&topic.name, &[0, 0]));
    p.refuse("absent partitions", &asking(&topic.name, &[2, -1]));
    p.refuse("absent topic", &asking(&p.absent_topic().name, &[0]));
    p.accept("no partitions", &asking(&topic.name, &[]));
    p.accept("none", &ElectLeadersRequest::default());
    p.accept("all", &ElectLeadersRequest::default().with_topic_partitions(None));
    if p.version >= 1 {
        p.refuse("unclean", &asking(&topic.name, &[0]).with_election_type(1));
        p.refuse("unknown type", &asking(&topic.name, &[0]).with_election_type(9));
    }
}

pub fn reassign(p: &mut Probe) {
    let topic = p.topic("t", 2, &[]);
    let moving = |name: &TopicName, index, target: Option<&[i32]>| {
        let target = target.map(|ids| ids.iter().copied().map(BrokerId).collect());
        let partition = ReassignablePartition::default().with_partition_index(index).with_replicas(target);
        let topic = ReassignableTopic::default().with_name(name.clone()).with_partitions(vec![partition]);
        AlterPartitionReassignmentsRequest::default().with_topics(vec![topic])
    };
    p.accept("in place", &moving(&topic.name, 0, Some(&[0])));
    p.accept("none", &AlterPartitionReassignmentsRequest::default());
    p.refuse("nothing to cancel", &moving(&topic.name, 0, None));
    p.refuse("absent partition", &moving(&topic.name, 2, Some(&[0])));
    p.refuse("absent topic", &moving(&p.absent_topic().name, 0, Some(&[0])));
    for target in [&[][..], &[0, 0], &[7], &[0, 7], &[-1]] {
        p.refuse(&format!("to {target:?}"), &moving(&topic.name, 1, Some(target)));
    }
    if p.version >= 1 {
        let fixed = |target| moving(&topic.name, 0, Some(target)).with_allow_replication_factor_change(false);
        p.accept("the same factor", &fixed(&[0]));
        p.refuse("another factor", &fixed(&[0, 7]));
    }
    p.observe("afterwards", 12, &metadata_request(&[&topic.name]));
}

pub fn list(p: &mut Probe) {
    let topic = p.topic("t", 1, &[]);
    let asking = |name: &TopicName| {
        let topic = ListPartitionReassignmentsTopics::default().with_name(name.clone());
        ListPartitionReassignmentsRequest::default()
            .with_topics(Some(vec![topic.with_partition_indexes(vec![0, 9])]))
    };
    p.accept("some", &asking(&topic.name));
    p.accept("absent", &asking(&p.absent_topic().name));
    p.accept("all", &ListPartitionReassignmentsRequest::default().with_topics(None));
}

pub fn alter_log_dirs(p: &mut Probe) {
    let topic = p.topic("t", 2, &[]);
    let dirs = p.client.call(2, &DescribeLogDirsRequest::default());
    let own = &*dirs.results[0].log_dir;
    let moving = |path: &str, name: &TopicName, partitions: &[i32]| {
        let topic =
            AlterReplicaLogDirTopic::default().with_name(name.clone()).with_partitions(partitions.into());
        let dir = AlterReplicaLogDir::default().with_path(text(path)).with_topics(vec![topic]);
        AlterReplicaLogDirsRequest::default().with_dirs(vec![dir])
    };
    p.accept("in place", &moving(own, &topic.name, &[0, 1, 1]));
    p.accept("no partitions", &moving(own, &topic.name, &[]));
    p.refuse("another directory", &moving(&format!("{own}-other"), &topic.name, &[0, 2]));
    p.refuse("absent partition", &moving(own, &topic.name, &[2]));
    p.refuse("absent topic", &moving(own, &p.absent_topic().name, &[0]));
}
