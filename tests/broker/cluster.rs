//! Several real brokers on loopback, and a client that finds its way among them.

mod damage;
mod failover;
mod ledger;
mod lifecycle;
mod membership;

use std::net::TcpListener;
use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use kafka_protocol::messages::create_topics_request::{CreatableReplicaAssignment, CreatableTopic};
use kafka_protocol::messages::metadata_response::MetadataResponsePartition;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;
use kafka_protocol::records::Record;

use crate::harness::{Broker, eventually};
use crate::wire::*;

/// A frozen broker is given up on after this.
const CALL_PATIENCE: Duration = Duration::from_secs(2);
const NODES_MAX: usize = 5;

/// Where each node listens for clients and for its peers.
#[derive(Clone)]
pub struct Addresses {
    clients: Vec<String>,
    peers: Vec<String>,
}

impl Addresses {
    /// On a loopback address of its own, so nothing takes a port while its broker is down.
    pub fn new() -> Self {
        static CLUSTERS: AtomicU32 = AtomicU32::new(0);
        let [_, _, high, low] = std::process::id().to_be_bytes();
        let host = format!("127.{}.{high}.{low}", 1 + CLUSTERS.fetch_add(1, Ordering::Relaxed));
        let sockets = [(); 2 * NODES_MAX].map(|()| TcpListener::bind((&*host, 0)).unwrap());
        let mut clients = sockets.map(|socket| socket.local_addr().unwrap().to_string()).to_vec();
        Self { peers: clients.split_off(NODES_MAX), clients }
    }

    pub fn host(&self) -> &str {
        self.clients[0].split_once(':').unwrap().0
    }

    /// A node has a controller listener only if it is among the voters.
    pub fn settings(&self, node: usize, voters: Range<usize>) -> Vec<String> {
        let for_peers = voters.contains(&node).then(|| format!(",CONTROLLER://{}", self.peers[node]));
        let voters: Vec<_> = voters.map(|voter| format!("{voter}@{}", self.peers[voter])).collect();
        vec![
            format!("node.id={node}"),
            format!("listeners=PLAINTEXT://{}{}", self.clients[node], for_peers.unwrap_or_default()),
            "controller.listener.names=CONTROLLER".into(),
            format!("controller.quorum.voters={}", voters.join(",")),
            "leader.imbalance.check.interval.seconds=1".into(),
            "offsets.topic.num.partitions=3".into(),
            "log.cleaner.backoff.ms=100".into(),
        ]
    }

    /// `None` if the node does not answer.
    fn call<R: Request>(&self, node: i32, version: i16, request: &R) -> Option<R::Response> {
        let address = self.clients.get(usize::try_from(node).ok()?)?;
        Client::try_connect(address, CALL_PATIENCE).ok()?.try_call(version, request).ok()
    }

    fn call_any<R: Request>(&self, version: i16, request: &R) -> Option<R::Response> {
        let first = fastrand::usize(..NODES_MAX);
        (first..first + NODES_MAX).find_map(|node| self.call((node % NODES_MAX) as i32, version, request))
    }

    fn partitions(&self, topic: &str) -> Vec<MetadataResponsePartition> {
        let request = metadata_request(&[topic]).with_allow_auto_topic_creation(false);
        self.call_any(12, &request)
            .map(|mut metadata| metadata.topics.remove(0).partitions)
            .unwrap_or_default()
    }

    /// Waits until every partition of the topic is as wanted.
    #[track_caller]
    pub fn until(
        &self,
        what: &str,
        topic: &str,
        wanted: impl Fn(&MetadataResponsePartition) -> bool,
    ) -> Vec<MetadataResponsePartition> {
        eventually(what, || {
            Some(self.partitions(topic)).filter(|all| !all.is_empty() && all.iter().all(&wanted))
        })
    }

    #[track_caller]
    fn until_settled(&self, topic: &str, replicas: usize) -> Vec<MetadataResponsePartition> {
        self.until("preferred leaders lead, with every replica in sync", topic, |it| {
            (it.replica_nodes.len(), it.isr_nodes.len(), it.leader_id)
                == (replicas, replicas, it.replica_nodes[0])
        })
    }

    fn call_leader<R: Request>(
        &self,
        topic: &str,
        index: i32,
        version: i16,
        request: &R,
    ) -> Option<R::Response> {
        self.call(self.partitions(topic).get(index as usize)?.leader_id.0, version, request)
    }

    /// Sends a batch until it is acknowledged. Returns its offset.
    fn produce(&self, topic: &str, index: i32, batch: bytes::Bytes) -> i64 {
        let request = produce_request(topic, vec![(index, batch)]);
        eventually("a batch is acknowledged", || {
            let answer = self
                .call_leader(topic, index, 9, &request)?
                .responses
                .remove(0)
                .partition_responses
                .remove(0);
            // A leader that thaws may answer 45 before it learns of its successor. A real gap would last.
            assert!([0, 3, 6, 7, 19, 20, 45, 56].contains(&answer.error_code), "{answer:?}");
            (answer.error_code == 0).then_some(answer.base_offset)
        })
    }

    /// The partition's records, from its first to at least `end`.
    fn read(&self, topic: &str, index: i32, end: i64) -> Vec<Record> {
        let mut all: Vec<Record> = Vec::new();
        eventually("the partition has been read", || {
            let request = fetch_request(topic, &[(index, all.last().map_or(0, |last| last.offset + 1))]);
            let data = self.call_leader(topic, index, 12, &request)?.responses.remove(0).partitions.remove(0);
            all.extend(records_in(&data));
            (data.error_code == 0 && all.len() as i64 >= end.max(data.high_watermark)).then_some(())
        });
        all
    }

    fn create(&self, topic: CreatableTopic) {
        let request = CreateTopicsRequest::default().with_topics(vec![topic]);
        eventually("the topic exists", || {
            [0, 36].contains(&self.call_any(7, &request)?.topics[0].error_code).then_some(())
        });
    }

    fn producer_id(&self) -> i64 {
        let request = InitProducerIdRequest::default().with_transactional_id(None);
        eventually("a producer id is given", || self.call_any(4, &request).filter(|it| it.error_code == 0))
            .producer_id
            .0
    }

    /// The node that leads the quorum, and the voters.
    fn quorum(&self) -> Option<(usize, Vec<i32>)> {
        let log =
            describe_quorum_request::TopicData::default().with_topic_name(text("__cluster_metadata").into());
        let request =
            DescribeQuorumRequest::default().with_topics(vec![log.with_partitions(vec![Default::default()])]);
        let log =
            self.call_any(0, &request)?.topics.pop()?.partitions.pop().filter(|log| log.error_code == 0)?;
        Some((log.leader_id.0 as usize, log.current_voters.iter().map(|voter| voter.replica_id.0).collect()))
    }
}

/// A topic of one partition on these brokers.
fn topic_on(name: &str, brokers: &[i32], configs: &[(&str, &str)]) -> CreatableTopic {
    let replicas = CreatableReplicaAssignment::default()
        .with_broker_ids(brokers.iter().map(|id| BrokerId(*id)).collect());
    new_topic(name, -1, configs).with_assignments(vec![replicas])
}

/// Starts the nodes, the last first.
fn start(nodes: usize, voters: usize) -> (Addresses, Vec<Broker>) {
    let net = Addresses::new();
    let mut brokers: Vec<_> =
        (0..nodes).rev().map(|node| Broker::launch(net.settings(node, 0..voters))).collect();
    brokers.reverse();
    brokers.iter_mut().for_each(Broker::until_ready);
    (net, brokers)
}

/// Stops the brokers, and compares what the replicas of a partition hold, segment boundaries aside.
fn assert_same_bytes(brokers: &mut [Broker], folders: impl IntoIterator<Item = String>) {
    brokers.iter().for_each(|broker| crate::harness::signal(&broker.process, "TERM"));
    brokers.iter_mut().for_each(|broker| assert!(broker.until_ended().success()));
    for folder in folders {
        let bytes = |broker: &Broker| {
            let mut files: Vec<_> =
                broker.path(&folder).read_dir().unwrap().map(|file| file.unwrap().path()).collect();
            files.retain(|file| file.extension().is_some_and(|extension| extension == "log"));
            files.sort();
            files.iter().flat_map(|file| std::fs::read(file).unwrap()).collect::<Vec<u8>>()
        };
        let first = bytes(&brokers[0]);
        assert!(!first.is_empty() && brokers.iter().all(|broker| bytes(broker) == first), "{folder} differs");
    }
}
