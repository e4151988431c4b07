//! DescribeLogDirs: the data directory, its free space, and the size of each partition in it.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::messages::describe_log_dirs_response::{
    DescribeLogDirsPartition, DescribeLogDirsResult, DescribeLogDirsTopic,
};
use kafka_protocol::messages::{DescribeLogDirsRequest, DescribeLogDirsResponse};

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
    let absolute = std::path::absolute(dir).unwrap_or_else(|_| dir.clone());
    let mut result = DescribeLogDirsResult::default().with_log_dir(text(&absolute.to_string_lossy()));
    if call.version >= 4 {
        result.total_bytes = P::total_bytes(dir).await.map_or(-1, |bytes| bytes as i64);
        result.usable_bytes = P::free_bytes(dir).await.map_or(-1, |bytes| bytes as i64);
    }
    DescribeLogDirsResponse::default().with_results(vec![result.with_topics(topics)])
}
