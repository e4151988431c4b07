//! A cluster that exists only as an image. Every change is checked against the rules of the sets and epochs.

mod failover;
mod limits;
mod model;
mod moves;
mod placement;

use std::collections::BTreeSet;

use kafka_protocol::ResponseError;
use uuid::Uuid;

use super::*;
use crate::cluster::image::{Change, Image, LogEnd, PartitionState, Record, Registration, Risk, StoredImage};
use crate::config::{BrokerConfig, Edit};
use crate::partition::News;
use crate::types::{LeaderEpoch, NodeId, Offset, PartitionId};

#[derive(Clone, Copy, PartialEq)]
enum Start {
    Clean,
    Crashed,
    Wiped,
}

#[derive(Default)]
struct Cluster {
    image: Image,
    config: BrokerConfig,
    /// Of the last decision.
    records: Vec<Record>,
}

fn nodes(ids: &[i32]) -> Vec<NodeId> {
    ids.iter().copied().map(NodeId).collect()
}

fn numbers(nodes: &[NodeId]) -> Vec<i32> {
    nodes.iter().map(|node| node.0).collect()
}

fn error<T>(outcome: Result<T, Refusal>) -> Option<ResponseError> {
    outcome.err().map(|refusal| refusal.error)
}

impl Cluster {
    fn new(brokers: i32) -> Self {
        let mut cluster = Self::default();
        (0..brokers).for_each(|node| cluster.start(node, Start::Wiped));
        cluster
    }

    /// With a topic `t` of one partition.
    fn with(brokers: i32, replicas: &[i32]) -> Self {
        let mut cluster = Self::new(brokers);
        let assignments = vec![(0, nodes(replicas))];
        cluster.create(NewTopic { name: "t".into(), assignments, ..NewTopic::default() }).unwrap();
        cluster
    }

    fn decide<D: Decision>(&mut self, decision: D) -> D::Outcome {
        let new_id = || Uuid::from_u128(fastrand::u128(1..));
        let mut draft = Draft::new(self.image.clone(), &self.config, NodeId(0), u64::MAX, new_id);
        let outcome = decision.decide(&mut draft);
        self.records = draft.into_records();
        if !self.records.is_empty() {
            let before = self.image.clone();
            let change = Change { based_on: before.version, records: self.records.clone() };
            assert!(self.image.apply(before.version + 1, change));
            check(&before, &self.image);
        }
        outcome
    }

    fn registration(&self, node: i32) -> Registration {
        let fresh = Uuid::from_u128((self.image.version + 1).into());
        Registration {
            min_isr: None,
            id: NodeId(node),
            directory: fresh,
            incarnation: fresh,
            rack: None,
            listeners: [].into(),
            inter_broker_listener: "PLAINTEXT".into(),
        }
    }

    fn start(&mut self, node: i32, how: Start) {
        let old = self.image.brokers.get(&NodeId(node)).map(|broker| &broker.registration);
        let old = old.filter(|_| how != Start::Wiped);
        let mut registration = self.registration(node);
        registration.directory = old.map_or(registration.directory, |old| old.directory);
        let clean_from = old.filter(|_| how == Start::Clean).map(|old| old.incarnation);
        self.decide(Register { registration, clean_from, lost: [].into() });
    }

    fn epoch(&self, node: i32) -> u64 {
        self.image.brokers[&NodeId(node)].epoch
    }

    fn with_epochs(&self, ids: &[i32]) -> Vec<(NodeId, u64)> {
        ids.iter().map(|&node| (NodeId(node), self.epoch(node))).collect()
    }

    fn fence(&mut self, ids: &[i32]) {
        self.decide(Fence { brokers: self.with_epochs(ids) });
    }

    fn unfence(&mut self, ids: &[i32]) {
        self.decide(Unfence { brokers: self.with_epochs(ids) });
    }

    fn create(&mut self, topic: NewTopic) -> Result<(), Refusal> {
        self.decide(CreateTopics { wanted: vec![topic], validate_only: false }).remove(0).map(drop)
    }

    fn place(&mut self, name: &str, partitions: i32, replication_factor: Option<i16>) -> Result<(), Refusal> {
        let partitions = Some(partitions);
        self.create(NewTopic { name: name.into(), partitions, replication_factor, ..NewTopic::default() })
    }

    fn set(&mut self, resource: Resource, key: &str, value: &str) -> Result<(), Refusal> {
        let edits = vec![(key.into(), Edit::Set(value.into()))];
        let wanted = vec![Alteration { resource, replace: false, edits }];
        self.decide(AlterConfigs { wanted, validate_only: false }).remove(0)
    }

    fn set_for_topic(&mut self, key: &str, value: &str) {
        self.set(Resource::Topic("t".into()), key, value).unwrap();
    }

    fn cordon(&mut self, node: i32) {
        self.set(Resource::Broker(NodeId(node)), "cordoned.log.dirs", "*").unwrap();
    }

    fn partitions(&self, name: &str) -> &[PartitionState] {
        &self.image.topic_named(name).unwrap().partitions
    }

    fn state(&self) -> &PartitionState {
        &self.partitions("t")[0]
    }

    /// The leader, and who is in sync, eligible and last known.
    fn sets(&self) -> String {
        let PartitionState { leader, isr, elr, last_known_elr, .. } = self.state();
        let leader = leader.map_or("-".into(), |leader| leader.to_string());
        format!("{leader} {:?} {:?} {:?}", numbers(isr), numbers(elr), numbers(last_known_elr))
    }

    fn epochs(&self) -> (i32, i32) {
        (self.state().leader_epoch.0, self.state().partition_epoch)
    }

    fn report(&self, node: i32, news: News) -> Report {
        let id = PartitionId { topic: self.image.topic_named("t").unwrap().id, index: 0 };
        Report { node: NodeId(node), epoch: self.epoch(node), news: vec![(id, news)] }
    }

    fn proposal(&self, members: Vec<(NodeId, u64)>) -> Report {
        let PartitionState { leader, leader_epoch, partition_epoch, .. } = *self.state();
        self.report(leader.unwrap().0, News::Isr { leader_epoch, partition_epoch, members })
    }

    fn propose(&mut self, members: &[i32]) {
        self.decide(self.proposal(self.with_epochs(members))).unwrap();
    }

    fn tell_end(&mut self, node: i32, end: Option<LogEnd>) {
        self.decide(self.report(node, News::End { leader_epoch: self.state().leader_epoch, end })).unwrap();
    }

    fn tell_damage(&mut self, node: i32, epoch: i32) {
        self.decide(self.report(node, News::Damaged { leader_epoch: LeaderEpoch(epoch) })).unwrap();
    }

    fn reassign(&mut self, target: Option<&[i32]>) -> Result<(), Refusal> {
        let wanted = vec![("t".into(), vec![Move { index: 0, target: target.map(nodes) }])];
        self.decide(Reassign { wanted, allow_factor_change: true }).remove(0).remove(0)
    }

    fn elect(&mut self, unclean: bool) -> Result<(), Refusal> {
        self.decide(ElectLeaders { unclean, wanted: Some(vec![("t".into(), vec![0])]) })
            .remove(0)
            .1
            .remove(0)
            .1
    }

    fn risk(&self) -> Option<Risk> {
        self.records.iter().find_map(|record| match record {
            Record::Risked { risk, .. } => Some(*risk),
            _ => None,
        })
    }
}

fn check(before: &Image, after: &Image) {
    for (id, new) in after.topics.values().flat_map(|topic| topic.states()) {
        match before.partition(id) {
            Some(old) if old != new => {
                let must_rise =
                    old.leader != new.leader || old.replicas.iter().any(|node| !new.replicas.contains(node));
                assert!(
                    (i32::from(must_rise)..=1).contains(&(new.leader_epoch.0 - old.leader_epoch.0)),
                    "{old:?} {new:?}"
                );
                assert_eq!(new.partition_epoch, old.partition_epoch + 1);
            }
            _ => {}
        }
        check_sets(after, new);
    }
}

fn check_sets(image: &Image, state: &PartitionState) {
    let PartitionState { replicas, leader, isr, elr, last_known_elr, adding, removing, min_isr, .. } = state;
    let is_subset =
        |part: &[NodeId]| repeated(part).is_empty() && part.iter().all(|node| replicas.contains(node));
    assert!(is_subset(replicas) && replicas.iter().all(|node| image.brokers.contains_key(node)), "{state:?}");
    assert!(is_subset(&[&isr[..], elr, last_known_elr].concat()), "{state:?}");
    assert!(is_subset(&[&adding[..], removing].concat()), "{state:?}");
    assert!(isr.iter().all(|node| image.is_active(*node)), "{state:?}");
    assert!((1..=replicas.len() - adding.len()).contains(min_isr), "{state:?}");
    assert!(isr.len() < *min_isr || (elr.is_empty() && last_known_elr.is_empty()), "{state:?}");
    let (reporters, asked): (Vec<_>, _) =
        (state.reported.iter().map(|(node, _)| *node).collect(), state.recovers_from());
    assert!(
        is_subset(&reporters) && reporters.iter().all(|node| asked.contains(node) && image.is_active(*node))
    );
    match leader {
        Some(leader) => assert!(isr.contains(leader), "{state:?}"),
        // Only while it waits for some broker.
        None => {
            assert!(isr.is_empty() && !elr.iter().any(|node| image.is_active(*node)), "{state:?}");
            let is_awaited = |node: &NodeId| !image.is_active(*node) || state.awaits_report(*node);
            assert!(asked.is_empty() || asked.iter().any(is_awaited), "{state:?}");
        }
    }
}

#[test]
fn commands_outcomes_and_images_survive_json() {
    let mut cluster = Cluster::with(3, &[0, 1, 2]);
    (0..3).for_each(|node| cluster.start(node, Start::Crashed));
    cluster.tell_end(1, Some((None, Offset(0))));
    let stored = serde_json::to_vec(&StoredImage::from(&cluster.image)).unwrap();
    assert_eq!(Image::from(serde_json::from_slice::<StoredImage>(&stored).unwrap()), cluster.image);

    let stale = Report { epoch: 0, ..cluster.report(2, News::Damaged { leader_epoch: LeaderEpoch(0) }) };
    let command: Command =
        serde_json::from_slice(&serde_json::to_vec(&Command::from(stale)).unwrap()).unwrap();
    let mut draft = Draft::new(cluster.image.clone(), &cluster.config, NodeId(0), 0, Uuid::nil);
    let outcome: Result<(), Refusal> = serde_json::from_slice(&command.decide(&mut draft)).unwrap();
    assert_eq!(
        (error(outcome), command.is_administration()),
        (Some(ResponseError::IneligibleReplica), false)
    );
    assert!(Command::from(Unregister { node: NodeId(0) }).is_administration());
}

#[test]
fn producer_ids_are_handed_out_once() {
    let mut cluster = Cluster::new(1);
    assert_eq!([(); 2].map(|()| cluster.decide(ProducerIds {})), [0..1000, 1000..2000]);
}
