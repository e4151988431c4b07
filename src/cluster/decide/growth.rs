//! Decides whether and how a topic gets more partitions.

use kafka_protocol::ResponseError::*;
use serde::{Deserialize, Serialize};

use super::names::{TOPIC_PARTITIONS_MAX, UNKNOWN_TOPIC, is_internal};
use super::placement::Placer;
use super::{Decision, Draft, Outcomes, Refusal, refuse, repeated, replicas};
use crate::cluster::image::{Record, Topic};
use crate::types::NodeId;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Growth {
    pub name: String,
    /// How many partitions the topic should have in all.
    pub count: i32,
    /// The replicas of each new partition, if the client places them itself.
    pub assignments: Option<Vec<Vec<NodeId>>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GrowTopics {
    pub wanted: Vec<Growth>,
    pub validate_only: bool,
}

impl Decision for GrowTopics {
    type Outcome = Outcomes<()>;

    fn decide(&self, draft: &mut Draft<'_>) -> Outcomes<()> {
        draft.rehearse_if(self.validate_only, |draft| grow_topics(draft, &self.wanted))
    }
}

fn grow_topics(draft: &mut Draft<'_>, wanted: &[Growth]) -> Outcomes<()> {
    let repeated = repeated(wanted.iter().map(|growth| &growth.name));
    let (mut placer, mut added_before) = (Placer::new(draft), 0);
    let grow = |growth: &Growth| {
        if repeated.contains(&growth.name) {
            return refuse(InvalidRequest, "Duplicate topic name.");
        }
        let Some(topic) = draft.image().topic_named(&growth.name).cloned() else {
            return refuse(UnknownTopicOrPartition, UNKNOWN_TOPIC);
        };
        let added = count_added(&topic, growth.count)?;
        replicas::check_request_size(added_before + added)?;
        let chosen = new_replicas(draft, &mut placer, &topic, added, growth)?;
        let states = replicas::first_states(draft, &topic.configs, chosen)?;
        added_before += added;
        draft.add(Record::PartitionsAdded { topic: topic.id, states });
        Ok(())
    };
    wanted.iter().map(grow).collect()
}

fn count_added(topic: &Topic, count: i32) -> Result<usize, Refusal> {
    let (name, present) = (&topic.name, topic.partitions.len());
    match i64::from(count) - present as i64 {
        _ if is_internal(name) => refuse(
            InvalidRequest,
            format!("Internal topic {name} cannot grow: its keys would hash to other partitions."),
        ),
        _ if count > TOPIC_PARTITIONS_MAX => {
            refuse(PolicyViolation, format!("A topic may have at most {TOPIC_PARTITIONS_MAX} partitions."))
        }
        0 => refuse(InvalidPartitions, format!("Topic already has {present} partition(s).")),
        ..0 => refuse(
            InvalidPartitions,
            format!(
                "The topic {name} currently has {present} partition(s); {count} would not be an increase."
            ),
        ),
        added => Ok(added as usize),
    }
}

fn new_replicas(
    draft: &Draft<'_>,
    placer: &mut Placer,
    topic: &Topic,
    added: usize,
    growth: &Growth,
) -> Result<Vec<Vec<NodeId>>, Refusal> {
    let factor = topic.partitions[0].replication_factor();
    let Some(given) = &growth.assignments else { return placer.place(&topic.partitions, added, factor) };
    if given.len() != added {
        let message = format!("Adding {added} partition(s) takes as many assignments, not {}.", given.len());
        return refuse(InvalidReplicaAssignment, message);
    }
    for (index, chosen) in (topic.partitions.len()..).zip(given) {
        replicas::check_assignment(draft, index, chosen, factor)?;
    }
    Ok(given.clone())
}
