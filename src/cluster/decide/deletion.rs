//! Decides which topics are deleted.

use std::sync::Arc;

use kafka_protocol::ResponseError::*;
use serde::{Deserialize, Serialize};

use super::names::{UNKNOWN_TOPIC, is_internal};
use super::{Decision, Draft, Outcomes, Refusal, refuse, repeated};
use crate::cluster::image::{Image, Record, Topic};
use crate::types::TopicId;

/// A topic as a request names it. Exactly one of the two is right.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TopicRef {
    pub name: Option<String>,
    pub id: Option<TopicId>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DeleteTopics {
    pub wanted: Vec<TopicRef>,
}

impl Decision for DeleteTopics {
    type Outcome = Outcomes<Arc<Topic>>;

    fn decide(&self, draft: &mut Draft<'_>) -> Self::Outcome {
        delete_topics(draft, &self.wanted)
    }
}

fn delete_topics(draft: &mut Draft<'_>, wanted: &[TopicRef]) -> Outcomes<Arc<Topic>> {
    let same_words = repeated(wanted);
    let found: Vec<_> =
        wanted.iter().map(|topic| find(draft.image(), topic, same_words.contains(topic))).collect();
    let same_topic = repeated(found.iter().flatten().map(|topic| topic.id));
    let delete = |found: Result<Arc<Topic>, Refusal>| {
        let topic = found?;
        if same_topic.contains(&topic.id) {
            return refuse(InvalidRequest, "The topic is given both by name and by id.");
        }
        if is_internal(&topic.name) {
            return refuse(InvalidRequest, format!("Internal topic {} cannot be deleted.", topic.name));
        }
        draft.add(Record::TopicDeleted { topic: topic.id });
        Ok(topic)
    };
    found.into_iter().map(delete).collect()
}

fn find(image: &Image, topic: &TopicRef, is_repeated: bool) -> Result<Arc<Topic>, Refusal> {
    let (found, error, message) = match (&topic.name, topic.id) {
        (None, None) => (None, InvalidRequest, "Neither topic name nor id were specified."),
        (Some(_), Some(_)) => (None, InvalidRequest, "You may not specify both topic name and topic id."),
        (Some(_), None) if is_repeated => (None, InvalidRequest, "Duplicate topic name."),
        (None, Some(_)) if is_repeated => (None, InvalidRequest, "Duplicate topic id."),
        (Some(name), None) => (image.topic_named(name), UnknownTopicOrPartition, UNKNOWN_TOPIC),
        (None, Some(id)) => {
            (image.topics.get(&id), UnknownTopicId, "This server does not host this topic ID.")
        }
    };
    found.map_or_else(|| refuse(error, message), |topic| Ok(topic.clone()))
}
