//! DescribeLogDirs: the data directories, their free space, and the size of each partition in them.
//! AlterReplicaLogDirs: a replica is where it is asked to be, or cannot go there.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use kafka_protocol::ResponseError::{LogDirNotFound, PolicyViolation, ReplicaNotAvailable};
use kafka_protocol::messages::alter_replica_log_dirs_response::{
    AlterReplicaLogDirPartitionResult, AlterReplicaLogDirTopicResult,
};
use kafka_protocol::messages::describe_log_dirs_response::{
    DescribeLogDirsPartition, DescribeLogDirsResult, DescribeLogDirsTopic,
};
use kafka_protocol::messages::{
    AlterReplicaLogDirsRequest, AlterReplicaLogDirsResponse, DescribeLogDirsRequest, DescribeLogDirsResponse,
};

use crate::broker::api::scatter::Scatter;
use crate::broker::api::{Call, code};
use crate::platform::Platform;
use crate::protocol::text;

pub async fn describe_log_dirs<P: Platform>(
    call: &Call<P>,
    request: DescribeLogDirsRequest,
) -> DescribeLogDirsResponse {
    if let Err(denial) = call.permit_cluster() {
        return DescribeLogDirsResponse::default().with_error_code(if call.version >= 3 {
            denial.error.code()
        } else {
            0
        });
    }
    let view = call.shard.view();
    let mut asked = BTreeMap::<&str, BTreeSet<i32>>::new();
    match &request.topics {
        Some(topics) => {
            topics.iter().for_each(|topic| asked.entry(&topic.topic).or_default().extend(&topic.partitions));
        }
        None => asked.extend(
            view.routes()
                .map(|route| (&*route.topic.name, (0..route.topic.partitions.len() as i32).collect())),
        ),
    }

    // A partition that does not exist is left out, with no error.
    let mut scatter = Scatter::default();
    let mut topics = Vec::new();
    for (name, indexes) in asked {
        let Ok(route) = view.named(name) else { continue };
        for place in indexes.into_iter().filter_map(|index| route.place(index).ok()) {
            scatter.add(place, (topics.len(), place.id.index as usize), ());
        }
        topics.push(DescribeLogDirsTopic::default().with_name(text(name).into()));
    }
    let found =
        scatter.ask_each(&call.shard, async |owner, it, ()| Ok((owner.drive_of(it), it.size_bytes()))).await;
    let found: BTreeMap<_, _> = found.filter_map(|(slot, found)| Some((slot, found.ok()?))).collect();

    let mut results = Vec::new();
    for (drive, dir) in call.shard.node.config.data_dirs().enumerate() {
        let mut topics = topics.clone();
        for (&(topic, index), &(_, size)) in found.iter().filter(|(_, (on, _))| *on == drive) {
            let partition = DescribeLogDirsPartition::default().with_partition_index(index as i32);
            topics[topic].partitions.push(partition.with_partition_size(size as i64));
        }
        topics.retain(|topic| !topic.partitions.is_empty());
        let mut result =
            DescribeLogDirsResult::default().with_log_dir(text(&absolute(dir).to_string_lossy()));
        if call.version >= 4 {
            result.total_bytes = P::total_bytes(dir).await.map_or(-1, |bytes| bytes as i64);
            result.usable_bytes = P::free_bytes(dir).await.map_or(-1, |bytes| bytes as i64);
        }
        results.push(result.with_topics(topics));
    }
    DescribeLogDirsResponse::default().with_results(results)
}

pub async fn alter_replica_log_dirs<P: Platform>(
    call: &Call<P>,
    request: AlterReplicaLogDirsRequest,
) -> AlterReplicaLogDirsResponse {
    let (node, view) = (&call.shard.node, call.shard.view());
    let permitted = call.permit_cluster().map_err(|denial| denial.error);
    let (mut wanted, mut scatter) = (Vec::new(), Scatter::default());
    for dir in &request.dirs {
        let drive = node.config.data_dirs().position(|own| Path::new(&*dir.path) == absolute(own));
        for (name, &index) in
            dir.topics.iter().flat_map(|it| it.partitions.iter().map(move |index| (&it.name, index)))
        {
            let routed = permitted.and(drive.ok_or(LogDirNotFound)).and_then(|drive| {
                let route = view.named(name)?;
                let place =
                    route.id(index).and_then(|_| route.place(index).map_err(|_| ReplicaNotAvailable))?;
                scatter.add(place, (wanted.len(), 0), drive);
                Ok(())
            });
            wanted.push((name, index, routed));
        }
    }
    let stays = scatter.ask_each(&call.shard, async |owner, partition, drive| {
        if owner.drive_of(partition) == drive { Ok(()) } else { Err(PolicyViolation) }
    });
    stays.await.for_each(|((slot, _), outcome)| wanted[slot].2 = outcome);
    let mut codes = BTreeMap::<_, BTreeMap<i32, i16>>::new();
    for (name, index, outcome) in wanted {
        codes.entry(name).or_default().insert(index, code(&outcome));
    }
    let results = codes.into_iter().map(|(name, codes)| {
        let partitions = codes.into_iter().map(|(index, code)| {
            AlterReplicaLogDirPartitionResult::default().with_partition_index(index).with_error_code(code)
        });
        AlterReplicaLogDirTopicResult::default()
            .with_topic_name(name.clone())
            .with_partitions(partitions.collect())
    });
    AlterReplicaLogDirsResponse::default().with_results(results.collect())
}

fn absolute(dir: &Path) -> PathBuf {
    std::path::absolute(dir).unwrap_or_else(|_| dir.to_owned())
}
