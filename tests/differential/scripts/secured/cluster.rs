//! Settings, and the requests that need an ACL on the cluster. None changes more than its own topics and users.

use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use kafka_protocol::messages::alter_replica_log_dirs_request::{AlterReplicaLogDir, AlterReplicaLogDirTopic};
use kafka_protocol::messages::describe_log_dirs_request::DescribableLogDirTopic;
use kafka_protocol::messages::describe_quorum_request::{PartitionData, TopicData};
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::*;

use super::grants::{grant, needs, needs_on_topics};
use super::topics::each;
use crate::harness::eventually;
use crate::probe::{Intent, Probe};
use crate::scripts::acls::*;
use crate::scripts::configs::{self, BROKER, SET, editing, replacing, settle};
use crate::scripts::users::{self, SHA_256, credential};
use crate::wire::text;

const RETENTION: [(&str, &str); 1] = [("retention.ms", "5000000")];

pub fn describe_configs(p: &mut Probe) {
    needs_on_topics(p, DESCRIBE_CONFIGS, &[], |topics| {
        let one = |name: &str| configs::describing((configs::TOPIC, name), Some(&["retention.ms"]));
        DescribeConfigsRequest::default().with_resources(each(topics, |it| one(&it.name).resources.remove(0)))
    });
    let request = configs::describing((BROKER, "0"), Some(&["num.partitions"]));
    needs(p, "the broker", &request, &[on_cluster(DESCRIBE_CONFIGS)]);
    let version = p.version;
    let all =
        p.user().client.call(version, &configs::describing((BROKER, "0"), None).with_include_synonyms(true));
    p.note("a password shows", format!("{all:?}").contains("user_user0"));
}

pub fn replace_configs(p: &mut Probe) {
    needs_on_topics(p, ALTER_CONFIGS, &[], |topics| {
        let resources =
            each(topics, |it| replacing((configs::TOPIC, &it.name), &RETENTION).resources.remove(0));
        AlterConfigsRequest::default().with_resources(resources)
    });
    for (label, name) in [("the broker", "0"), ("every broker", "")] {
        let request = replacing((BROKER, name), &[("log.retention.ms", "7000000")]).with_validate_only(true);
        needs(p, label, &request, &[on_cluster(ALTER_CONFIGS)]);
    }
}

pub fn edit_configs(p: &mut Probe) {
    needs_on_topics(p, ALTER_CONFIGS, &[], |topics| {
        let edits = RETENTION.map(|(key, value)| (SET, key, value));
        let resources = each(topics, |it| editing((configs::TOPIC, &it.name), &edits).resources.remove(0));
        IncrementalAlterConfigsRequest::default().with_resources(resources)
    });
    for (label, name) in [("the broker", "0"), ("every broker", "")] {
        let request =
            editing((BROKER, name), &[(SET, "log.retention.ms", "7000000")]).with_validate_only(true);
        needs(p, label, &request, &[on_cluster(ALTER_CONFIGS)]);
    }
}

pub fn producer_ids(p: &mut Probe) {
    let request = InitProducerIdRequest::default().with_transactional_id(None);
    eventually("ids are given out", || (p.client.call(0, &request).error_code == 0).then_some(()));
    needs(p, "an id", &request, &[on_cluster(IDEMPOTENT_WRITE)]);
    let writes = acl(TOPIC, "ab", WRITE);
    needs(p, "a writer's id", &request, std::slice::from_ref(&writes));
    let prefixed = |name| acl(TOPIC, name, WRITE).with_resource_pattern_type(PREFIXED);
    let cases = [
        ("a prefix", prefixed("a"), acl(TOPIC, "ab", WRITE), Intent::Accept),
        ("every topic", acl(TOPIC, "*", ALL), prefixed("a"), Intent::Accept),
        ("a denied topic", writes.clone(), writes.clone(), Intent::Deny),
        ("a denied prefix", writes.clone(), prefixed("a"), Intent::Deny),
        ("a prefix within a denied one", prefixed("ab"), prefixed("a"), Intent::Deny),
        ("a topic where all are denied", writes, acl(TOPIC, "*", ALL), Intent::Deny),
    ];
    for (label, allowed, denied, intent) in cases {
        grant(p, &[allowed, denied.with_permission_type(DENY)]);
        p.ask(&format!("a writer of {label}"), intent, p.version, &request);
    }
    grant(p, &[on_cluster(IDEMPOTENT_WRITE)]);
    p.ask("a transactional id", Intent::Deny, p.version, &request.with_transactional_id(Some(p.name("x"))));
}

pub fn describe(p: &mut Probe) {
    let request = DescribeClusterRequest::default().with_include_cluster_authorized_operations(true);
    p.accept("without ACLs", &request);
    for operation in ALL..=IDEMPOTENT_WRITE {
        grant(p, &[on_cluster(operation)]);
        p.accept(&format!("with operation {operation}"), &request);
    }
}

pub fn log_dirs(p: &mut Probe) {
    let topic =
        DescribableLogDirTopic::default().with_topic(p.topic("t", 1, &[]).name).with_partitions(vec![0]);
    let request = DescribeLogDirsRequest::default().with_topics(Some(vec![topic]));
    // Older versions have no place for an error.
    if p.version >= 3 {
        needs(p, "a partition", &request, &[on_cluster(DESCRIBE)]);
    } else {
        p.accept("without ACLs", &request);
        grant(p, &[on_cluster(DESCRIBE)]);
        p.accept("with its ACL", &request);
    }
}

pub fn alter_log_dirs(p: &mut Probe) {
    let topic =
        AlterReplicaLogDirTopic::default().with_name(p.topic("t", 1, &[]).name).with_partitions(vec![0]);
    let own = p.client.call(2, &DescribeLogDirsRequest::default()).results.remove(0).log_dir;
    let dir = AlterReplicaLogDir::default().with_path(own).with_topics(vec![topic]);
    needs(p, "in place", &AlterReplicaLogDirsRequest::default().with_dirs(vec![dir]), &[on_cluster(ALTER)]);
}

pub fn elect(p: &mut Probe) {
    let topic = TopicPartitions::default().with_topic(p.topic("t", 1, &[]).name).with_partitions(vec![0]);
    let request = ElectLeadersRequest::default().with_topic_partitions(Some(vec![topic]));
    needs(p, "a partition", &request, &[on_cluster(ALTER)]);
    grant(p, &[]);
    p.either("all", &request.with_topic_partitions(None));
}

pub fn reassign(p: &mut Probe) {
    let partition = ReassignablePartition::default().with_replicas(Some(vec![BrokerId(0)]));
    let topic =
        ReassignableTopic::default().with_name(p.topic("t", 1, &[]).name).with_partitions(vec![partition]);
    let request = AlterPartitionReassignmentsRequest::default().with_topics(vec![topic]);
    needs(p, "in place", &request, &[on_cluster(ALTER)]);
}

pub fn reassignments(p: &mut Probe) {
    needs(p, "all", &ListPartitionReassignmentsRequest::default().with_topics(None), &[on_cluster(DESCRIBE)]);
}

pub fn quorum(p: &mut Probe) {
    // The two logs hold different records, so this asks about a partition that neither has.
    let topic = TopicData::default()
        .with_topic_name(text("t").into())
        .with_partitions(vec![PartitionData::default()]);
    needs(
        p,
        "another topic",
        &DescribeQuorumRequest::default().with_topics(vec![topic]),
        &[on_cluster(DESCRIBE)],
    );
}

pub fn add_voter(p: &mut Probe) {
    let request = AddRaftVoterRequest::default().with_cluster_id(Some(text("another"))).with_timeout_ms(1000);
    needs(p, "of another cluster", &request, &[on_cluster(ALTER)]);
}

pub fn remove_voter(p: &mut Probe) {
    let request = RemoveRaftVoterRequest::default().with_cluster_id(Some(text("another")));
    needs(p, "of another cluster", &request, &[on_cluster(ALTER)]);
}

pub fn unregister(p: &mut Probe) {
    needs(
        p,
        "absent",
        &UnregisterBrokerRequest::default().with_broker_id(BrokerId(77)),
        &[on_cluster(ALTER)],
    );
}

pub fn quotas(p: &mut Probe) {
    needs(p, "all", &DescribeClientQuotasRequest::default(), &[on_cluster(DESCRIBE_CONFIGS)]);
}

pub fn describe_users(p: &mut Probe) {
    let name = p.name("ana");
    p.client.call(0, &users::setting(&[credential(&name, SHA_256)]));
    settle(p);
    needs(p, "a user", &users::describing(&[&name]), &[on_cluster(DESCRIBE)]);
}

pub fn alter_users(p: &mut Probe) {
    let name = p.name("ana");
    needs(p, "set", &users::setting(&[credential(&name, SHA_256)]), &[on_cluster(ALTER)]);
    needs(p, "remove", &users::removing(&[(&name, SHA_256)]), &[on_cluster(ALTER)]);
}
