//! Builds a lone broker's image from what is left of its metadata, and from its partitions' folders.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::image::{Image, PartitionState, Record, Scope, Topic};
use super::quorum::Remains;
use super::{check_topic_name, is_internal};
use crate::storage::repair::Trace;
use crate::types::{LeaderEpoch, NodeId, TopicId};

/// Counters jump by this much, past any value that the lost entries can have given them.
const LEAP: i32 = 100_000;
/// A folder with a higher number is none of ours.
const PARTITIONS_MAX: i32 = 1 << 20;
/// With these, a topic whose settings are lost keeps every record.
const KEEP_ALL: [(&str, &str); 3] =
    [("cleanup.policy", "delete"), ("retention.bytes", "-1"), ("retention.ms", "-1")];

pub struct Rebuilt {
    pub image: Image,
    /// The topics that only their folders tell of.
    pub without_settings: Vec<Arc<str>>,
    /// The topics that have no folder, and so are taken to have been deleted.
    pub dropped: Vec<Arc<str>>,
}

/// `floor` is a version that the metadata is known to have reached.
pub fn rebuild(remains: &Remains, traces: &[Trace], node: NodeId, floor: u64, now_ms: i64) -> Rebuilt {
    let mut image = remains.image.clone();
    for record in remains.later.iter().flat_map(|change| &change.records) {
        if stands_alone(record, &image) {
            image.apply_record(record.clone());
        }
    }
    let mut found: BTreeMap<TopicId, Vec<&Trace>> = BTreeMap::new();
    for trace in
        traces.iter().filter(|it| it.id.index < PARTITIONS_MAX && check_topic_name(&it.topic).is_ok())
    {
        found.entry(trace.id.topic).or_default().push(trace);
    }

    let (known, mut without_settings) = (image.topics.clone(), Vec::new());
    known.keys().for_each(|&topic| image.apply_record(Record::TopicDeleted { topic }));
    let dropped = known.values().filter(|it| !found.contains_key(&it.id)).map(|it| it.name.clone()).collect();
    let mut found: Vec<_> = found.into_iter().collect();
    // Of two that claim a name, the one with more to show for it keeps it.
    found.sort_by_key(|(id, traces)| std::cmp::Reverse((known.contains_key(id), traces.len())));
    for (id, traces) in found {
        let mut topic = known.get(&id).map_or_else(|| unknown(id, &traces[0].topic), |it| Topic::clone(it));
        if image.topic_like(&topic.name).is_some() {
            continue;
        }
        without_settings
            .extend((!known.contains_key(&id) && !is_internal(&topic.name)).then(|| topic.name.clone()));
        let count = traces.iter().map(|it| it.id.index as usize + 1).fold(topic.partitions.len(), usize::max);
        let epochs =
            traces.iter().map(|it| it.epoch).chain(topic.partitions.iter().map(|it| it.leader_epoch));
        // A folder's copy of its epochs has no checksum.
        let epoch = epochs.filter(|it| it.0 < i32::MAX / 2).max().unwrap_or_default();
        let state = PartitionState {
            replicas: vec![node],
            leader: Some(node),
            leader_epoch: LeaderEpoch(epoch.0.max(0) + LEAP),
            isr: vec![node],
            min_isr: 1,
            ..PartitionState::default()
        };
        topic.partitions = vec![state; count];
        image.apply_record(Record::Topic(Arc::new(topic)));
    }
    let versions = remains.later.iter().map(|change| change.based_on);
    image.version = versions.fold(image.version.max(floor), u64::max) + LEAP as u64;
    // Ids are handed out from zero, and far more slowly than a thousand a millisecond.
    image.next_producer_id = image.next_producer_id.max(now_ms * 1000);
    Rebuilt { image, without_settings, dropped }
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

fn unknown(id: TopicId, name: &str) -> Topic {
    let configs = if is_internal(name) { &[("cleanup.policy", "compact")][..] } else { &KEEP_ALL };
    let configs = configs.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
    Topic { id, name: name.into(), configs, partitions: Vec::new() }
}
