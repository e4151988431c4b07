//! Tells the operator what a committed record changed. Names and values were checked before they were stored.

use super::image::{Image, Record, Scope};
use crate::config::{Level, Overrides};

/// `before` is the image that the record was decided on.
pub fn announce(before: &Image, record: &Record) {
    match record {
        Record::Topic(topic) => {
            let (name, count) = (&topic.name, topic.partitions.len());
            let with: String = topic.configs.iter().map(|(key, value)| format!(", {key}={value}")).collect();
            let plural = if count == 1 { "" } else { "s" };
            tracing::info!("created topic {name} with {count} partition{plural}{with}");
            note_ignored(Level::Topic, &format!("topic {name}"), topic.configs.iter());
        }
        Record::TopicDeleted { topic } => tracing::info!("deleted topic {}", before.topics[topic].name),
        Record::PartitionsAdded { topic, states } => {
            let (name, count) = (&before.topics[topic].name, before.topics[topic].partitions.len());
            tracing::info!("grew topic {name} from {count} to {} partitions", count + states.len());
        }
        Record::Configs { scope, values } => announce_configs(before, *scope, values),
        Record::Broker(_) | Record::Partitions { .. } | Record::ProducerIds { .. } => {}
    }
}

fn announce_configs(before: &Image, scope: Scope, values: &Overrides) {
    let owner = match scope {
        Scope::Topic(id) => format!("topic {}", before.topics[&id].name),
        Scope::Broker(id) => format!("broker {id}"),
        Scope::Cluster => "the cluster".to_owned(),
    };
    let old = before.overrides(scope);
    let set = values.iter().filter(|(key, value)| old.get(*key) != Some(value));
    let unset = old.keys().filter(|key| !values.contains_key(*key)).map(|key| format!("{key} unset"));
    let changes: Vec<_> = set.clone().map(|(key, value)| format!("{key}={value}")).chain(unset).collect();
    tracing::info!("changed the settings of {owner}: {}", changes.join(", "));
    note_ignored(scope.level(), &owner, set);
}

fn note_ignored<'a>(level: Level, owner: &str, values: impl Iterator<Item = (&'a String, &'a String)>) {
    for (key, value) in values {
        if let Some(why) = level.why_ignored(key, value) {
            tracing::info!("{key} of {owner} has no effect: {why}");
        }
    }
}
