//! One connection at a time, to any broker or to a partition's leader. Nothing here sends anything twice.

use std::time::Duration;

use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{FindCoordinatorRequest, MetadataRequest, MetadataResponse};
use kafka_protocol::protocol::Request;

use super::{Target, Workload};
use crate::client::Connection;
use crate::config::Endpoint;
use crate::platform::sim::Sim;
use crate::platform::timeout;
use crate::protocol::text;
use crate::simulation::dice::{millis, pause, pick};

pub const GROUP_KEY: i8 = 0;
pub const TRANSACTION_KEY: i8 = 1;

/// Clients here give up soon, since it is their retries that test the cluster.
pub fn patience() -> Duration {
    millis(600..2000)
}

pub async fn connect(address: &Endpoint) -> Option<Connection<Sim>> {
    timeout::<Sim, _>(millis(200..500), Connection::open(address, &Default::default())).await?.ok()
}

impl Workload {
    /// Asks some broker, over a connection of its own.
    pub(super) async fn ask_anyone<R: Request>(&self, request: &R) -> Option<R::Response> {
        connect(&pick(&self.brokers)).await?.call(request, patience()).await.ok()
    }

    pub(super) async fn find_coordinator(&self, key_type: i8, key: &str) -> Option<Connection<Sim>> {
        let request =
            FindCoordinatorRequest::default().with_key_type(key_type).with_coordinator_keys(vec![text(key)]);
        let found =
            self.ask_anyone(&request).await?.coordinators.pop().filter(|found| found.error_code == 0)?;
        connect(&Endpoint { host: found.host.to_string(), port: found.port as u16 }).await
    }
}

/// Follows a partition's leadership. As Kafka's clients do, it never goes back to an earlier leader epoch.
pub struct LeaderClient {
    pub target: Target,
    pub epoch: i32,
    connection: Option<Connection<Sim>>,
    failures: usize,
}

impl LeaderClient {
    pub fn new(target: Target) -> Self {
        Self { target, epoch: 0, connection: None, failures: 0 }
    }

    /// `None` after an attempt that failed.
    pub async fn connection(&mut self) -> Option<&mut Connection<Sim>> {
        if self.connection.is_none() {
            pause(0..(10 << self.failures.min(5))).await;
            self.failures += 1;
            let wanted = MetadataRequestTopic::default().with_name(Some(self.target.topic.clone()));
            let request = MetadataRequest::default().with_topics(Some(vec![wanted]));
            let metadata =
                self.target.workload.ask_anyone(&request.with_allow_auto_topic_creation(false)).await?;
            self.connection = connect(&self.leader_in(&metadata)?).await;
        }
        self.connection.as_mut()
    }

    fn leader_in(&mut self, metadata: &MetadataResponse) -> Option<Endpoint> {
        let id = self.target.id;
        let topic = metadata.topics.iter().find(|topic| topic.topic_id == id.topic.0)?;
        let partition = topic.partitions.iter().find(|partition| partition.partition_index == id.index)?;
        let leader = metadata.brokers.iter().find(|broker| broker.node_id == partition.leader_id)?;
        self.epoch = self.epoch.max(partition.leader_epoch);
        let address = Endpoint { host: leader.host.to_string(), port: leader.port as u16 };
        (self.epoch == partition.leader_epoch).then_some(address)
    }

    /// Sends the request that `build` makes for the leader epoch. After `None` the outcome is unknown.
    pub async fn call<R: Request>(&mut self, build: impl FnOnce(i32) -> R) -> Option<R::Response> {
        self.connection().await?;
        let answer = self.connection.as_mut()?.call(&build(self.epoch), patience()).await;
        answer.inspect_err(|_| self.hang_up()).ok()
    }

    fn hang_up(&mut self) {
        self.connection = None;
    }

    /// Looks for the leader again unless `code` is success, and returns whether it is.
    pub fn accepts(&mut self, code: i16) -> bool {
        match code {
            0 => self.failures = 0,
            _ => self.hang_up(),
        }
        code == 0
    }
}
