//! Builds a lone broker's image from what is left of its metadata, and from its partitions' folders.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::image::{Image, PartitionState, Record, Scope, Topic};
use super::quorum::StoredMetadata;
use super::{check_topic_name, is_internal};
use crate::config::Overrides;
use crate::platform::{Platform, random_uuid};
use crate::storage::repair::Trace;
use crate::types::{LeaderEpoch, NodeId, TopicId};

/// Counters jump by this much, past any value that the lost entries can have given them.
const LEAP: i32 = 100_000;
/// A folder with a higher number is none of ours.
const PARTITIONS_MAX: i32 = 1 << 20;
/// With these, a topic keeps every record. Its own may be stale, and retention would act on them at once.
const KEEP_ALL: [(&str, &str); 3] =
    [("cleanup.policy", "delete"), ("retention.bytes", "-1"), ("retention.ms", "-1")];

pub enum TopicFate {
    /// It now keeps every record. These are the settings that it was last known to have instead, if any are known.
    Frozen(Arc<str>, Option<Overrides>),
    /// It has no folder, and so is taken to have been deleted.
    Dropped(Arc<str>),
}

/// `floor` is a version that the metadata is known to have reached.
pub fn rebuild<P: Platform>(
    metadata: &StoredMetadata,
    traces: &[Trace],
    node: NodeId,
    floor: u64,
    tell: impl Fn(TopicFate),
) -> Image {
    let mut image = metadata.image.clone();
    for record in metadata.later.iter().flat_map(|change| &change.records) {
        if stands_alone(record, &image) {
            image.apply_record(record.clone());
        }
    }
    let mut found: BTreeMap<&str, Vec<&Trace>> = BTreeMap::new();
    for trace in traces.iter().filter(|it| it.index < PARTITIONS_MAX && check_topic_name(&it.topic).is_ok()) {
        found.entry(&trace.topic).or_default().push(trace);
    }
    let known = image.clone();
    for topic in known.topics.values() {
        image.apply_record(Record::TopicDeleted { topic: topic.id });
        if !found.contains_key(&*topic.name) {
            tell(TopicFate::Dropped(topic.name.clone()));
        }
    }
    for (name, traces) in found {
        let claims = |id: &TopicId| traces.iter().filter(|trace| trace.topic_id == Some(*id)).count();
        let listed = known.topic_named(name);
        // The last of equals wins.
        let ids = traces.iter().filter_map(|trace| trace.topic_id).chain(listed.map(|topic| topic.id));
        let id = ids.max_by_key(claims).unwrap_or_else(|| TopicId(random_uuid::<P>()));
        if image.topic_like(name).is_none() && !image.topics.contains_key(&id) {
            let listed = listed.filter(|topic| topic.id == id).map(Arc::as_ref);
            let mut configs = listed.map(|topic| topic.configs.clone()).unwrap_or_default();
            let forced = if is_internal(name) { &[("cleanup.policy", "compact")][..] } else { &KEEP_ALL };
            let replace = |(key, value): &(&str, &str)| {
                Some((key.to_string(), configs.insert(key.to_string(), value.to_string())?))
            };
            let replaced = forced.iter().filter_map(replace).collect();
            if !is_internal(name) {
                tell(TopicFate::Frozen(name.into(), listed.map(|_| replaced)));
            }
            let partitions = states(node, listed.map_or(&[], |topic| &topic.partitions), &traces);
            image.apply_record(Record::Topic(Arc::new(Topic { id, name: name.into(), configs, partitions })));
        }
    }
    let versions = metadata.later.iter().map(|change| change.based_on);
    image.version = versions.fold(image.version.max(floor), u64::max) + LEAP as u64;
    // Ids are handed out from zero, and far more slowly than a thousand a millisecond.
    image.next_producer_id = image.next_producer_id.max(P::wall_ms() * 1000);
    image
}

fn states(node: NodeId, listed: &[PartitionState], traces: &[&Trace]) -> Vec<PartitionState> {
    let count = traces.iter().map(|trace| trace.index as usize + 1).fold(listed.len(), usize::max);
    let epochs = traces.iter().map(|trace| trace.epoch).chain(listed.iter().map(|state| state.leader_epoch));
    // A folder's copy of its epochs has no checksum.
    let epoch = epochs.filter(|epoch| (0..i32::MAX / 2).contains(&epoch.0)).max().unwrap_or_default();
    let state = PartitionState {
        replicas: vec![node],
        leader: Some(node),
        leader_epoch: LeaderEpoch(epoch.0 + LEAP),
        isr: vec![node],
        min_isr: 1,
        ..PartitionState::default()
    };
    vec![state; count]
}

/// Whether a record makes sense on an image that it was not decided on.
fn stands_alone(record: &Record, image: &Image) -> bool {
    match record {
        Record::Topic(topic) => !image.topics.contains_key(&topic.id),
        Record::TopicDeleted { topic } | Record::Configs { scope: Scope::Topic(topic), .. } => {
            image.topics.contains_key(topic)
        }
        Record::Configs { .. } | Record::User { .. } | Record::AclsAdded(_) | Record::AclsRemoved(_) => true,
        _ => false,
    }
}
