//! DescribeLogDirs: the data directory, its free space, and the size of each partition in it.
//! AlterReplicaLogDirs: with one directory, a replica is where it is asked to be, or cannot go there.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use kafka_protocol::ResponseError::{LogDirNotFound, ReplicaNotAvailable, UnknownTopicOrPartition};
use kafka_protocol::messages::alter_replica_log_dirs_response::{
    AlterReplicaLogDirPartitionResult, AlterReplicaLogDirTopicResult,
};
use kafka_protocol::messages::describe_log_dirs_response::{
    DescribeLogDirsPartition, DescribeLogDirsResult, DescribeLogDirsTopic,
};
use kafka_protocol::messages::{
    AlterReplicaLogDirsRequest, AlterReplicaLogDirsResponse, DescribeLogDirsRequest, DescribeLogDirsResponse,
};

use crate::broker::api::Call;
use crate::broker::api::scatter::Scatter;
use crate::platform::Platform;
use crate::protocol::text;

pub async fn describe_log_dirs<P: Platform>(
    call: &Call<P>,
    request: DescribeLogDirsRequest,
) -> DescribeLogDirsResponse {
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
    let sizes = scatter.ask_each(&call.shard, async |_, partition, ()| Ok(partition.size_bytes())).await;
    let sizes: BTreeMap<_, _> = sizes.filter_map(|(slot, size)| Some((slot, size.ok()?))).collect();
    for ((topic, index), size) in sizes {
        let partition = DescribeLogDirsPartition::default().with_partition_index(index as i32);
        topics[topic].partitions.push(partition.with_partition_size(size as i64));
    }
    topics.retain(|topic| !topic.partitions.is_empty());

    let dir = &call.shard.node.config.data_dir;
    let mut result = DescribeLogDirsResult::default().with_log_dir(text(&absolute(dir).to_string_lossy()));
    if call.version >= 4 {
        result.total_bytes = P::total_bytes(dir).await.map_or(-1, |bytes| bytes as i64);
        result.usable_bytes = P::free_bytes(dir).await.map_or(-1, |bytes| bytes as i64);
    }
    DescribeLogDirsResponse::default().with_results(vec![result.with_topics(topics)])
}

pub async fn alter_replica_log_dirs<P: Platform>(
    call: &Call<P>,
    request: AlterReplicaLogDirsRequest,
) -> AlterReplicaLogDirsResponse {
    let (node, view) = (&call.shard.node, call.shard.view());
    let own = absolute(&node.config.data_dir);
    let mut codes = BTreeMap::<_, BTreeMap<i32, i16>>::new();
    for dir in &request.dirs {
        let is_own = Path::new(&*dir.path) == own;
        for asked in dir.topics.iter().filter(|asked| !asked.partitions.is_empty()) {
            let states = view.image.topic_named(&asked.name).map_or(&[][..], |topic| &topic.partitions);
            let code = |index: i32| match usize::try_from(index).ok().and_then(|index| states.get(index)) {
                _ if !is_own => LogDirNotFound.code(),
                Some(state) if state.replicas.contains(&node.me.node) => 0,
                Some(_) => ReplicaNotAvailable.code(),
                None => UnknownTopicOrPartition.code(),
            };
            codes
                .entry(&asked.name)
                .or_default()
                .extend(asked.partitions.iter().map(|&index| (index, code(index))));
        }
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
