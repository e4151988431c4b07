//! An operator's requests. Each is sent once, to any broker, and the metadata shows what came of it.

use std::rc::Rc;

use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic};
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
use kafka_protocol::messages::{
    AlterPartitionReassignmentsRequest, BrokerId, CreatePartitionsRequest, CreateTopicsRequest,
    DeleteRecordsRequest, DeleteTopicsRequest, ElectLeadersRequest, IncrementalAlterConfigsRequest,
    TopicName,
};

use super::client::LeaderClient;
use super::{Target, Workload};
use crate::protocol::text;
use crate::simulation::dice::within;
use crate::simulation::scenario::TopicPlan;
use crate::types::{NodeId, TopicId};

const TIMEOUT_MS: i32 = 1000;
const TOPIC_RESOURCE: i8 = 2;

pub struct Admin(pub Rc<Workload>);

impl Admin {
    pub async fn create(&self, plan: &TopicPlan) {
        let configs = plan.configs.iter().map(|(key, value)| {
            CreatableTopicConfig::default().with_name(text(key)).with_value(Some(text(value)))
        });
        let topic = CreatableTopic::default()
            .with_name(TopicName(text(plan.name)))
            .with_num_partitions(plan.partitions as i32)
            .with_replication_factor(plan.replicas as i16)
            .with_configs(configs.collect());
        let request = CreateTopicsRequest::default().with_topics(vec![topic]).with_timeout_ms(TIMEOUT_MS);
        let answer = self.0.ask_anyone(&request).await.and_then(|mut response| response.topics.pop());
        tracing::debug!("creating {}: {:?}", plan.name, answer.map(|it| (it.error_code, it.error_message)));
    }

    pub async fn delete(&self, topic: TopicId) {
        let topic = DeleteTopicState::default().with_topic_id(topic.0);
        self.0
            .ask_anyone(&DeleteTopicsRequest::default().with_topics(vec![topic]).with_timeout_ms(TIMEOUT_MS))
            .await;
    }

    pub async fn grow(&self, topic: &str, count: usize) {
        let topic = CreatePartitionsTopic::default().with_name(TopicName(text(topic))).with_assignments(None);
        let request = CreatePartitionsRequest::default().with_topics(vec![topic.with_count(count as i32)]);
        self.0.ask_anyone(&request.with_timeout_ms(TIMEOUT_MS)).await;
    }

    /// Without replicas it cancels a move.
    pub async fn reassign(&self, target: Target, replicas: Option<Vec<NodeId>>) {
        let replicas = replicas.map(|nodes| nodes.iter().map(|node| BrokerId(node.0)).collect());
        let partition =
            ReassignablePartition::default().with_partition_index(target.id.index).with_replicas(replicas);
        let topic = ReassignableTopic::default().with_name(target.topic).with_partitions(vec![partition]);
        self.0.ask_anyone(&AlterPartitionReassignmentsRequest::default().with_topics(vec![topic])).await;
    }

    pub async fn elect_preferred_leaders(&self) {
        self.0.ask_anyone(&ElectLeadersRequest::default().with_topic_partitions(None)).await;
    }

    pub async fn set(&self, topic: &str, key: &str, value: &str) {
        let config = AlterableConfig::default().with_name(text(key)).with_value(Some(text(value)));
        let resource = AlterConfigsResource::default()
            .with_resource_type(TOPIC_RESOURCE)
            .with_resource_name(text(topic))
            .with_configs(vec![config]);
        self.0.ask_anyone(&IncrementalAlterConfigsRequest::default().with_resources(vec![resource])).await;
    }

    /// Deletes up to some offset that is known to be committed, and often all of them.
    pub async fn delete_records(&self, target: Target) {
        let confirmed = target.log().confirmed.0;
        let before = confirmed.min(within(0..confirmed as usize * 3 / 2 + 1) as i64);
        let floor = target.log().floor;
        target.log().floor.0 = floor.0.max(before);
        let partition =
            DeleteRecordsPartition::default().with_partition_index(target.id.index).with_offset(before);
        let topic =
            DeleteRecordsTopic::default().with_name(target.topic.clone()).with_partitions(vec![partition]);
        let request = DeleteRecordsRequest::default().with_topics(vec![topic]).with_timeout_ms(TIMEOUT_MS);
        LeaderClient::new(target).call(|_| request).await;
    }
}
