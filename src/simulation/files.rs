//! Compares the replicas' files once every node has stopped cleanly, when all that they hold is committed.

use std::collections::BTreeMap;

use super::cluster::Cluster;
use super::scenario::{is_compacted, is_trimmed};
use crate::platform::sim::Disk;
use crate::record::{Batch, Marker, Records, batches};
use crate::types::{Offset, PartitionId, TopicId};

/// What is compared, by offset: whole batches, or for a compacted log the last committed value of each key.
type Contents = BTreeMap<Offset, Vec<u8>>;

/// `ranges` has the offsets that every replica of a partition held before the nodes began to stop.
pub fn compare(cluster: &Cluster, ranges: &BTreeMap<PartitionId, (Offset, Offset)>) {
    let disks: Vec<_> =
        cluster.hosts.iter().map(|host| (host.id, host.machine.with_disk(|disk| disk.clone()))).collect();
    for (target, state) in cluster.partitions() {
        let (name, (mut start, end)) = (format!("{}-{}", *target.topic, target.id.index), ranges[&target.id]);
        let (mut replicas, others): (Vec<_>, Vec<_>) =
            disks.iter().partition(|(node, _)| state.replicas.contains(node));
        for (node, disk) in others {
            // A crash while a folder is made can leave it without any.
            let has_segments = disk.names(&format!("/{name}")).iter().any(|file| file.ends_with(".log"));
            // Recovery leaves alone, with a warning, a deleted namesake's folder that no mark or journal vouches for.
            let is_this_topic = names_topic(disk, &format!("/{name}"), target.id.topic);
            assert!(!(has_segments && is_this_topic), "node {node} has kept {name}, which is not its own");
        }
        replicas.retain(|(node, _)| !cluster.is_tainted(*node, target.id));
        if is_trimmed(&target.topic) {
            // Retention goes on while the nodes stop.
            let first_base = |disk: &Disk| {
                disk.names(&format!("/{name}"))
                    .iter()
                    .find_map(|file| file.strip_suffix(".log")?.parse().ok())
            };
            start = replicas
                .iter()
                .filter_map(|(_, disk)| first_base(disk))
                .map(Offset)
                .fold(start, Offset::max)
                .min(end);
        }
        let contents = replicas.iter().map(|(node, disk)| {
            let held = read(disk, &name, (start, end));
            let reached = held.last().map_or(start, |batch| batch.header.next_offset());
            assert_eq!(reached, end, "the files of {name} on node {node} end early");
            (node, if is_compacted(&target.topic) { latest_values(&held) } else { whole(&held) })
        });
        for [(node, one), (peer, other)] in contents.collect::<Vec<_>>().array_windows() {
            if let Some(offset) = one.keys().chain(other.keys()).find(|at| one.get(at) != other.get(at)) {
                panic!("the files of {name} on nodes {node} and {peer} differ at offset {offset}");
            }
        }
    }
}

/// Whether the folder is of this topic, and not of a deleted one of the same name.
pub fn names_topic(disk: &Disk, folder: &str, topic: TopicId) -> bool {
    let identity = disk.file(&format!("{folder}/partition.metadata")).map(String::from_utf8_lossy);
    identity.is_some_and(|text| text.ends_with(&topic.to_string()))
}

fn read<'a>(disk: &'a Disk, name: &str, (start, end): (Offset, Offset)) -> Vec<Batch<'a>> {
    let segments = disk.names(&format!("/{name}")).into_iter().filter(|file| file.ends_with(".log"));
    let all = segments.flat_map(|file| batches(disk.file(&format!("/{name}/{file}")).expect("it is listed")));
    let is_wanted =
        |batch: &Batch<'_>| batch.header.next_offset() > start && batch.header.first_offset() < end;
    let held: Vec<_> = all.filter(|batch| start < end && is_wanted(batch)).collect();
    assert!(held.iter().all(Batch::checksum_holds), "a batch of {name} fails its checksum");
    assert!(
        held.is_sorted_by(|a, b| a.header.next_offset() <= b.header.first_offset()),
        "{name} is out of order"
    );
    held
}

fn whole(held: &[Batch<'_>]) -> Contents {
    held.iter().map(|batch| (batch.header.first_offset(), batch.bytes.to_vec())).collect()
}

fn latest_values(held: &[Batch<'_>]) -> Contents {
    let (mut counted, mut commits) = (Vec::new(), BTreeMap::new());
    for batch in held.iter().rev() {
        let producer = batch.header.author().id;
        match Marker::of(batch.header, batch.body()) {
            Some(marker) => _ = commits.insert(producer, marker.commits),
            None if batch.header.is_transactional() && commits.get(&producer) != Some(&true) => {}
            None => counted.push(batch),
        }
    }
    let mut latest = BTreeMap::new();
    for batch in counted.into_iter().rev() {
        for record in Records::new(batch.body()).map(|record| record.expect("its checksum holds")) {
            latest
                .insert(record.key, record.value.map(|value| (record.offset(batch.header), value.to_vec())));
        }
    }
    latest.into_values().flatten().collect()
}
