//! Decides whether and how a topic is created.

use std::sync::Arc;

use kafka_protocol::ResponseError::*;
use serde::{Deserialize, Serialize};

use super::names::{check_topic_name, internal_width, is_internal, keep_compacted};
use super::placement::Placer;
use super::{Decision, Draft, Outcomes, Refusal, refuse, repeated, replicas};
use crate::cluster::image::{Image, Record, Topic, text_bytes_of};
use crate::config::{Edit, Level, Overrides};
use crate::protocol::METADATA_TOPIC;
use crate::types::{NodeId, TopicId};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct NewTopic {
    pub name: String,
    /// `None` takes the broker's default.
    pub partitions: Option<i32>,
    /// `None` takes the default too, which for an internal topic is as many as the cluster allows.
    pub replication_factor: Option<i16>,
    /// Each partition's index and replicas, if the client places them itself.
    pub assignments: Vec<(i32, Vec<NodeId>)>,
    pub configs: Vec<(String, Option<String>)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CreateTopics {
    pub wanted: Vec<NewTopic>,
    pub validate_only: bool,
}

impl Decision for CreateTopics {
    type Outcome = Outcomes<Arc<Topic>>;

    fn decide(&self, draft: &mut Draft<'_>) -> Self::Outcome {
        draft.rehearse_if(self.validate_only, |draft| create_topics(draft, &self.wanted))
    }
}

fn create_topics(draft: &mut Draft<'_>, wanted: &[NewTopic]) -> Outcomes<Arc<Topic>> {
    let count = |topic: &NewTopic| match topic.assignments.len() {
        0 => topic.partitions.unwrap_or(draft.config.num_partitions).max(0) as usize,
        assigned => assigned,
    };
    if let Err(refusal) = replicas::check_request_size(wanted.iter().map(count).sum()) {
        return vec![Err(refusal); wanted.len()];
    }
    let repeated = repeated(wanted.iter().map(|topic| &topic.name));
    let mut placer = Placer::new(draft);
    let create = |topic: &NewTopic| {
        if repeated.contains(&topic.name) {
            return refuse(InvalidRequest, "Duplicate topic name.");
        }
        check_name_is_free(draft.image(), &topic.name)?;
        let mut configs = checked_configs(draft, &topic.configs)?;
        keep_compacted(&topic.name, &mut configs)?;
        let chosen = match topic.assignments.is_empty() {
            true => place(draft, &mut placer, topic)?,
            false => checked_assignments(draft, topic)?,
        };
        if !is_internal(&topic.name) {
            draft.admit_text(0, text_bytes_of(&configs))?;
        }
        let partitions = replicas::first_states(draft, &configs, chosen)?;
        let id = TopicId((draft.new_id)());
        let created = Arc::new(Topic { id, name: topic.name.as_str().into(), configs, partitions });
        draft.add(Record::Topic(created.clone()));
        Ok(created)
    };
    wanted.iter().map(create).collect()
}

fn check_name_is_free(image: &Image, name: &str) -> Result<(), Refusal> {
    check_topic_name(name)?;
    match image.topic_like(name) {
        _ if name == METADATA_TOPIC => {
            refuse(InvalidRequest, format!("Creation of internal topic {name} is prohibited."))
        }
        Some(topic) if *topic.name == *name => {
            refuse(TopicAlreadyExists, format!("Topic '{name}' already exists."))
        }
        Some(topic) => refuse(
            InvalidTopicException,
            format!("Topic '{name}' collides with existing topic: {}", topic.name),
        ),
        None => Ok(()),
    }
}

fn checked_configs(draft: &Draft<'_>, configs: &[(String, Option<String>)]) -> Result<Overrides, Refusal> {
    let edits = configs.iter().map(|(name, value)| Some((name.clone(), Edit::Set(value.clone()?))));
    let Some(edits) = edits.collect::<Option<Vec<_>>>() else {
        return refuse(InvalidConfig, "Null value not supported for topic configs.");
    };
    Ok(draft.settings().edit(Level::Topic, Overrides::new(), &edits)?)
}

fn place(draft: &Draft<'_>, placer: &mut Placer, topic: &NewTopic) -> Result<Vec<Vec<NodeId>>, Refusal> {
    let factor = topic.replication_factor.unwrap_or_else(|| match is_internal(&topic.name) {
        true => internal_width(draft, &topic.name).max(1) as i16,
        false => draft.config.default_replication_factor,
    });
    let partitions = topic.partitions.unwrap_or(draft.config.num_partitions);
    if factor < 1 {
        return refuse(
            InvalidReplicationFactor,
            "Replication factor must be larger than 0, or -1 to use the default value.",
        );
    }
    if partitions < 1 {
        return refuse(InvalidPartitions, "Number of partitions was set to an invalid non-positive value.");
    }
    placer.place(&[], partitions as usize, factor as usize)
}

fn checked_assignments(draft: &Draft<'_>, topic: &NewTopic) -> Result<Vec<Vec<NodeId>>, Refusal> {
    if topic.partitions.is_some() || topic.replication_factor.is_some() {
        return refuse(
            InvalidRequest,
            "With a replica assignment, partitions and replication factor must be -1.",
        );
    }
    let mut assignments = topic.assignments.clone();
    assignments.sort();
    for (expected, (index, chosen)) in assignments.iter().enumerate() {
        if usize::try_from(*index) != Ok(expected) {
            return refuse(InvalidReplicaAssignment, "Partitions must be numbered from 0, each once.");
        }
        replicas::check_assignment(draft, expected, chosen, assignments[0].1.len())?;
    }
    Ok(assignments.into_iter().map(|(_, replicas)| replicas).collect())
}
