//! Limits the rate at which moves copy, through Kafka's throttle settings.

use std::collections::BTreeMap;

use anyhow::Result;

use crate::cli::remote::Cluster;
use crate::client::{Edits, Move};
use crate::config::parse_size;

const RATES: [&str; 2] = ["leader.replication.throttled.rate", "follower.replication.throttled.rate"];
const LISTS: [&str; 2] = ["leader.replication.throttled.replicas", "follower.replication.throttled.replicas"];
/// A longer list becomes `*`, which also slows any other replica of the topic that is catching up.
const LIST_MAX_BYTES: usize = 30_000;
const RATE_MIN: u64 = 1024;

/// Bytes a second for each broker. `None` is no limit.
#[derive(Clone, Copy)]
pub struct Rate(pub Option<u64>);

pub fn parse_rate(text: &str) -> Result<Rate, String> {
    if text == "none" {
        return Ok(Rate(None));
    }
    match parse_size(text.strip_suffix("/s").unwrap_or(text)) {
        Ok(rate) if (RATE_MIN..i64::MAX as u64).contains(&rate) => Ok(Rate(Some(rate))),
        _ => Err("expected bytes a second from 1KiB, such as 50MiB or 1.5GB, or `none`".into()),
    }
}

pub async fn set(cluster: &mut Cluster, moves: &[Move], rate: u64) -> Result<()> {
    cluster.configure_cluster(&RATES.map(|key| (key, Some(rate.to_string()))).into()).await?;
    Ok(cluster.configure_topics(&lists(moves)).await?)
}

/// Also clears what an interrupted run has left.
pub async fn clear(cluster: &mut Cluster) -> Result<()> {
    let topics: Vec<_> = cluster.topics().await?.iter().map(|topic| topic.name.to_string()).collect();
    let throttled = cluster.topics_that_set(&topics, &LISTS).await?;
    let deleting = |keys: [&'static str; 2]| Edits::from(keys.map(|key| (key, None)));
    cluster.configure_topics(&throttled.into_iter().map(|topic| (topic, deleting(LISTS))).collect()).await?;
    Ok(cluster.configure_cluster(&deleting(RATES)).await?)
}

/// For each topic that is copied: the replicas that may send, and those that receive.
fn lists(moves: &[Move]) -> BTreeMap<String, Edits> {
    let mut topics = BTreeMap::<_, [Vec<String>; 2]>::new();
    for found in moves.iter().filter(|found| found.added().next().is_some()) {
        let [senders, receivers] = topics.entry(&found.name.topic).or_default();
        let item = |node| format!("{}:{node}", found.name.partition);
        senders.extend(found.from.iter().copied().map(item));
        receivers.extend(found.added().map(item));
    }
    let joined = |items: Vec<String>| Some(items.join(",")).filter(|list| list.len() <= LIST_MAX_BYTES);
    let edits = |lists: [Vec<String>; 2]| {
        LISTS.into_iter().zip(lists.map(|items| joined(items).or(Some("*".into())))).collect()
    };
    topics.into_iter().map(|(topic, lists)| (topic.clone(), edits(lists))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::client::PartitionName;
    use crate::types::NodeId;

    fn moved(topic: &str, partition: i32, from: [i32; 2], to: [i32; 2]) -> Move {
        let name = PartitionName { topic: topic.into(), partition };
        Move { name, from: from.map(NodeId).into(), to: to.map(NodeId).into() }
    }

    #[test]
    fn only_replicas_that_take_part_in_a_copy_are_listed() {
        let values = |moves: &[Move]| -> Vec<_> {
            lists(moves).into_values().flatten().filter_map(|(_, value)| value).collect()
        };
        assert_eq!(
            values(&[moved("a", 0, [0, 1], [1, 0]), moved("b", 7, [0, 1], [2, 1])]),
            ["7:0,7:1", "7:2"]
        );
        assert_eq!(
            values(&(0..9000).map(|index| moved("a", index, [0, 1], [2, 1])).collect::<Vec<_>>()),
            ["*", "*"]
        );
    }

    #[test]
    fn a_rate_is_a_size_or_none() {
        let rate = |text| parse_rate(text).ok().map(|rate| rate.0);
        assert_eq!(
            [rate("2MiB/s"), rate("none"), rate("0"), rate("fast")],
            [Some(Some(2 << 20)), Some(None), None, None]
        );
    }
}
