//! Tells the operator what a committed change did, in a few lines however many partitions it touched. Names and
//! values were checked before they were stored.

use std::collections::BTreeMap;

use super::image::{Image, PartitionState, Record, Registration, Risk, Scope, Standing};
use crate::config::{Level, Overrides};
use crate::security::Acl;
use crate::types::{NodeId, PartitionId};

/// How many partitions a line names.
const EXAMPLES_MAX: usize = 3;
const ACL_LINES_MAX: usize = 20;

/// `before` is the image that the records were decided on.
pub fn announce(before: &Image, records: &[Record]) {
    records.iter().for_each(|record| announce_record(before, record));
    for (event, line) in partition_lines(before, records) {
        match event {
            Event::Leaderless | Event::BelowMinimum | Event::Risked(_) => tracing::warn!("{line}"),
            _ => tracing::info!("{line}"),
        }
    }
}

fn announce_record(before: &Image, record: &Record) {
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
        Record::Broker(registration) => announce_registration(before, registration),
        Record::Standing { node, standing: Standing::Fenced } => tracing::warn!("fenced broker {node}"),
        Record::Standing { node, standing: Standing::Active } => tracing::info!("broker {node} is back"),
        Record::Standing { node, standing: Standing::Left } => tracing::info!("broker {node} is stopping"),
        Record::BrokerRemoved { node } => tracing::info!("removed broker {node} from the cluster"),
        Record::User { name, credentials } if credentials.is_empty() => {
            tracing::info!("deleted user {name:?}")
        }
        Record::User { name, credentials } => {
            let mechanisms: Vec<_> = credentials.keys().map(|hash| hash.mechanism().name()).collect();
            tracing::info!("user {name:?} now has credentials for {}", mechanisms.join(" and "));
        }
        Record::AclsAdded(acls) => announce_acls("added", acls),
        Record::AclsRemoved(acls) => announce_acls("removed", acls),
        Record::Partitions { .. } | Record::Risked { .. } | Record::ProducerIds { .. } => {}
    }
}

fn announce_acls(verb: &str, acls: &[Acl]) {
    acls.iter().take(ACL_LINES_MAX).for_each(|acl| tracing::info!("{verb} an ACL: {acl}"));
    if acls.len() > ACL_LINES_MAX {
        tracing::info!("{verb} {} more ACLs", acls.len() - ACL_LINES_MAX);
    }
}

fn announce_registration(before: &Image, new: &Registration) {
    let node = new.id;
    match before.brokers.get(&node) {
        Some(old) if old.registration.directory != new.directory => {
            tracing::warn!("broker {node} has started with a new data directory, so its replicas are empty");
        }
        // A lone broker's own lines say as much.
        _ if before.brokers.keys().all(|other| *other == node) => {}
        Some(_) => tracing::info!("broker {node} has restarted"),
        None => tracing::info!("broker {node} has joined the cluster"),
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

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Event {
    MoveStarted,
    Elected,
    Risked(Risk),
    Leaderless,
    Shrank,
    Grew,
    BelowMinimum,
    Reassigned,
}

impl Event {
    fn heading(self) -> &'static str {
        match self {
            Self::MoveStarted => "moving replicas of",
            Self::Elected => "elected leaders of",
            Self::Risked(Risk::UncleanElection) => {
                "an unclean election may have lost acknowledged records of"
            }
            Self::Risked(Risk::NoCompleteReplica) => {
                "every complete replica lost its disk, so acknowledged records may be missing from"
            }
            Self::Leaderless => "no leader for",
            Self::Shrank => "shrank the in-sync replicas of",
            Self::Grew => "grew the in-sync replicas of",
            Self::BelowMinimum => "too few in-sync replicas to commit writes to",
            Self::Reassigned => "settled the replicas of",
        }
    }
}

/// What happened to a partition, each with the words that go before some brokers.
fn events(old: &PartitionState, new: &PartitionState) -> Vec<(Event, &'static str, Vec<NodeId>)> {
    let has_more = |one: &[NodeId], other: &[NodeId]| one.iter().any(|node| !other.contains(node));
    let moved = (&old.replicas, &old.adding, &old.removing) != (&new.replicas, &new.adding, &new.removing);
    let awaited = |state: &PartitionState| [&state.elr, state.recovers_from()].concat();
    let is_short = |state: &PartitionState| state.leader.is_some() && state.isr.len() < state.min_isr;
    let mut events = Vec::new();
    if moved {
        let event = if new.is_moving() { Event::MoveStarted } else { Event::Reassigned };
        events.push((event, "to", new.replicas[..new.replication_factor()].to_vec()));
    }
    match new.leader {
        None if old.leader.is_some() || awaited(old) != awaited(new) => {
            events.push((Event::Leaderless, "waits for", awaited(new)));
        }
        None => {}
        Some(leader) if old.leader != new.leader => events.push((Event::Elected, "on", vec![leader])),
        Some(_) => {}
    }
    if old.leader.is_some() && new.leader.is_some() {
        if has_more(&old.isr, &new.isr) && !moved {
            events.push((Event::Shrank, "to", new.isr.clone()));
        } else if has_more(&new.isr, &old.isr) {
            events.push((Event::Grew, "to", new.isr.clone()));
        }
    }
    if is_short(new) && !is_short(old) {
        events.push((Event::BelowMinimum, "has only", new.isr.clone()));
    }
    events
}

pub(super) fn partition_lines(before: &Image, records: &[Record]) -> Vec<(Event, String)> {
    let mut seen = BTreeMap::<Event, (usize, Vec<String>)>::new();
    let mut note = |event, id: PartitionId, detail: &dyn Fn() -> String| {
        let (count, examples) = seen.entry(event).or_default();
        *count += 1;
        if examples.len() < EXAMPLES_MAX {
            examples.push(format!("{}-{}{}", before.topics[&id.topic].name, id.index, detail()));
        }
    };
    for record in records {
        if let Record::Risked { risk, partitions } = record {
            partitions.iter().for_each(|id| note(Event::Risked(*risk), *id, &String::new));
        }
        let Record::Partitions { topic, states } = record else { continue };
        for (index, new) in states {
            let id = PartitionId { topic: *topic, index: *index };
            for (event, words, nodes) in before.partition(id).into_iter().flat_map(|old| events(old, new)) {
                note(event, id, &|| {
                    format!(" {words} {:?}", nodes.iter().map(|node| node.0).collect::<Vec<_>>())
                });
            }
        }
    }
    let line = |(event, (count, examples)): (Event, (usize, Vec<String>))| {
        let plural = if count == 1 { "" } else { "s" };
        let more = if count > examples.len() { ", ..." } else { "" };
        (event, format!("{} {count} partition{plural}: {}{more}", event.heading(), examples.join(", ")))
    };
    seen.into_iter().map(line).collect()
}
