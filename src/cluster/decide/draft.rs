//! A decision in the making: the records so far, and the image as it would be after them. Each item of a
//! request is judged beside those before it.
//!
//! However often a draft revises a partition, its records change that partition once.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError::PolicyViolation;
use uuid::Uuid;

use super::revision::{Policy, Revision};
use super::{Refusal, refuse};
use crate::cluster::image::{Image, PartitionState, Record, Risk, Topic};
use crate::config::{BrokerConfig, Overrides, Settings};
use crate::types::{LeaderEpoch, NodeId, PartitionId, TopicId};

/// Of settings and ACLs. It keeps every change, and a snapshot, within the size of one call between nodes.
pub(super) const TEXT_MAX_BYTES: usize = 32 << 20;

pub struct Draft<'a> {
    pub config: &'a BrokerConfig,
    /// On the controller's disk.
    pub(super) free_bytes: u64,
    pub(super) new_id: fn() -> Uuid,
    node: NodeId,
    before: Image,
    image: Image,
    records: Vec<Record>,
    written_text_bytes: usize,
    replaced_text_bytes: usize,
    revised: BTreeMap<TopicId, BTreeSet<i32>>,
    risked: BTreeMap<Risk, Vec<PartitionId>>,
    /// How many elections each broker has won in this draft.
    wins: BTreeMap<NodeId, usize>,
    /// Resolving settings is slow, and most topics have the same overrides.
    policies: BTreeMap<Overrides, Policy>,
}

impl<'a> Draft<'a> {
    pub fn new(
        image: Image,
        config: &'a BrokerConfig,
        node: NodeId,
        free_bytes: u64,
        new_id: fn() -> Uuid,
    ) -> Self {
        Self {
            config,
            free_bytes,
            new_id,
            node,
            before: image.clone(),
            image,
            records: Vec::new(),
            written_text_bytes: 0,
            replaced_text_bytes: 0,
            revised: BTreeMap::new(),
            risked: BTreeMap::new(),
            wins: BTreeMap::new(),
            policies: BTreeMap::new(),
        }
    }

    pub fn image(&self) -> &Image {
        &self.image
    }

    pub fn into_records(mut self) -> Vec<Record> {
        for (topic, indexes) in self.revised {
            let partitions = &self.image.topics[&topic].partitions;
            let states = indexes.into_iter().map(|index| (index, partitions[index as usize].clone()));
            self.records.push(Record::Partitions { topic, states: states.collect() });
        }
        let risks = self.risked.into_iter();
        self.records.extend(risks.map(|(risk, partitions)| Record::Risked { risk, partitions }));
        self.records
    }

    pub(super) fn settings(&self) -> Settings<'_> {
        self.image.settings(self.config, self.node)
    }

    pub(super) fn is_cordoned(&self, node: NodeId) -> bool {
        self.image.settings(self.config, node).is_cordoned()
    }

    /// What holds for a topic that has these overrides.
    pub(super) fn policy(&mut self, overrides: &Overrides) -> Policy {
        if !self.policies.contains_key(overrides) {
            let mut config = self.settings().topic_config(overrides);
            let in_files = self.image.brokers.values().filter_map(|broker| broker.registration.min_isr);
            config.min_isr = config.min_isr.or(in_files.max());
            let policy = Policy::from(&config);
            self.policies.insert(overrides.clone(), policy);
        }
        self.policies[overrides]
    }

    /// Comes before `new_bytes` of settings or ACLs take the place of `old_bytes`.
    pub(super) fn admit_text(&mut self, old_bytes: usize, new_bytes: usize) -> Result<(), Refusal> {
        let (written, replaced) = (self.written_text_bytes + new_bytes, self.replaced_text_bytes + old_bytes);
        let overflows =
            new_bytes > old_bytes && self.before.text_bytes() + written > TEXT_MAX_BYTES + replaced;
        if overflows || written > TEXT_MAX_BYTES {
            let most = TEXT_MAX_BYTES >> 20;
            return refuse(PolicyViolation, format!("Settings and ACLs may have {most} MiB of text in all."));
        }
        (self.written_text_bytes, self.replaced_text_bytes) = (written, replaced);
        Ok(())
    }

    pub(super) fn add(&mut self, record: Record) {
        if let Record::Configs { .. } | Record::Broker(_) = record {
            self.policies.clear();
        }
        self.image.apply_record(record.clone());
        self.records.push(record);
    }

    /// Decides, and keeps nothing but the outcome if the client only wants to know it.
    pub(super) fn rehearse_if<T>(&mut self, validate_only: bool, decide: impl FnOnce(&mut Self) -> T) -> T {
        if !validate_only {
            return decide(self);
        }
        decide(&mut Self::new(self.image.clone(), self.config, self.node, self.free_bytes, self.new_id))
    }

    /// Edits a partition that exists, and settles what follows from that.
    pub(super) fn revise<T>(&mut self, id: PartitionId, edit: impl FnOnce(&mut Revision<'_>) -> T) -> T {
        let policy = self.policy(&self.image.topics[&id.topic].clone().configs);
        let present = self.image.partition(id).expect("the caller has found it");
        let mut revision = Revision::new(present.clone(), &self.image, policy, &mut self.wins);
        let outcome = edit(&mut revision);
        revision.settle();
        let Revision { mut state, ends_leader_epoch, ends_partition_epoch, risk, .. } = revision;

        let ends_leader_epoch = ends_leader_epoch || state.leader != present.leader;
        if ends_leader_epoch || ends_partition_epoch || state != *present {
            let before = self.before.partition(id).expect("no decision both creates and revises");
            state.partition_epoch = before.partition_epoch + 1;
            if ends_leader_epoch {
                state.leader_epoch = LeaderEpoch(before.leader_epoch.0 + 1);
            }
            self.image.apply_record(Record::Partitions { topic: id.topic, states: vec![(id.index, state)] });
            self.revised.entry(id.topic).or_default().insert(id.index);
        }
        if let Some(risk) = risk {
            self.risked.entry(risk).or_default().push(id);
        }
        outcome
    }

    pub(super) fn revise_where(
        &mut self,
        concerned: impl Fn(&PartitionState) -> bool,
        edit: impl Fn(&mut Revision<'_>),
    ) {
        for topic in self.image.topics.clone().values() {
            for (id, _) in topic.states().filter(|(_, state)| concerned(state)) {
                self.revise(id, &edit);
            }
        }
    }

    /// Brings a topic's partitions into line with the settings in force.
    pub(super) fn enforce_policy(&mut self, topic: &Topic) {
        let policy = self.policy(&topic.configs);
        for (id, state) in topic.states() {
            if state.min_isr != policy.min_isr_of(state) || (policy.unclean && state.leader.is_none()) {
                self.revise(id, |_| {});
            }
        }
    }
}
