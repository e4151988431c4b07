//! `weirlog topic list` and `weirlog topic describe`.

use std::fmt;

use anyhow::Result;
use serde::Serialize;

use crate::cli::output::{Table, listed, print, print_json};
use crate::cli::remote::Cluster;
use crate::cli::values::topic_name;
use crate::client::{Edge, Topic, TopicSetting};
use crate::types::NodeId;

#[derive(clap::Args)]
pub struct Args {
    /// The topics to show [default: all]
    #[arg(value_name = "TOPIC", value_parser = topic_name)]
    topics: Vec<String>,
    /// Also show the configs that are at their defaults
    #[arg(long)]
    all_configs: bool,
}

#[derive(Serialize)]
struct Summary {
    name: String,
    partitions: usize,
    replication_factor: usize,
    internal: bool,
}

#[derive(Serialize)]
struct Description {
    name: String,
    id: String,
    internal: bool,
    replication_factor: usize,
    configs: Vec<TopicSetting>,
    partitions: Vec<PartitionRow>,
}

/// Without a leader there are no offsets.
#[derive(Serialize)]
struct PartitionRow {
    partition: i32,
    leader: Option<NodeId>,
    replicas: Vec<NodeId>,
    in_sync: Vec<NodeId>,
    start_offset: Option<i64>,
    end_offset: Option<i64>,
}

pub async fn list(cluster: &mut Cluster, json: bool) -> Result<()> {
    let summary = |topic: Topic| Summary {
        name: topic.name.to_string(),
        partitions: topic.partitions.len(),
        replication_factor: topic.replication_factor(),
        internal: topic.is_internal,
    };
    let topics: Vec<_> = cluster.topics().await?.into_iter().map(summary).collect();
    if json {
        return print_json(&topics);
    }
    let mut table = Table::new(&["TOPIC", "PARTITIONS", "REPLICATION-FACTOR"]);
    topics.iter().for_each(|topic| table.row(&[&topic.name, &topic.partitions, &topic.replication_factor]));
    print(table)
}

pub async fn run(cluster: &mut Cluster, args: Args, json: bool) -> Result<()> {
    let mut topics = if args.topics.is_empty() { cluster.topics().await? } else { Vec::new() };
    for name in &args.topics {
        topics.push(cluster.find_topic(name).await?);
    }
    let mut descriptions = Vec::new();
    for topic in topics {
        descriptions.push(describe(cluster, topic, args.all_configs).await?);
    }
    if json {
        return print_json(&descriptions);
    }
    print(descriptions.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n"))
}

async fn describe(cluster: &mut Cluster, mut topic: Topic, all_configs: bool) -> Result<Description> {
    let mut configs = cluster.topic_settings(&topic.name).await?;
    configs.retain(|config| all_configs || config.source != "default");
    let starts = cluster.offsets(&mut topic, None, Edge::Earliest).await?;
    let ends = cluster.offsets(&mut topic, None, Edge::Latest).await?;
    let partitions = (0..).zip(&topic.partitions).map(|(index, partition)| PartitionRow {
        partition: index,
        leader: partition.leader_id,
        replicas: partition.replicas.clone(),
        in_sync: partition.in_sync.clone(),
        start_offset: starts.get(&index).map(|offset| offset.0),
        end_offset: ends.get(&index).map(|offset| offset.0),
    });
    Ok(Description {
        name: topic.name.to_string(),
        id: topic.id.to_string(),
        internal: topic.is_internal,
        replication_factor: topic.replication_factor(),
        configs,
        partitions: partitions.collect(),
    })
}

impl fmt::Display for Description {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut summary = Table::new(&["TOPIC", "ID", "PARTITIONS", "REPLICATION-FACTOR"]);
        summary.row(&[&self.name, &self.id, &self.partitions.len(), &self.replication_factor]);
        writeln!(out, "{summary}")?;
        if !self.configs.is_empty() {
            let mut configs = Table::new(&["CONFIG", "VALUE", "SOURCE"]);
            self.configs
                .iter()
                .for_each(|config| configs.row(&[&config.name, &listed(&config.value), &config.source]));
            writeln!(out, "{configs}")?;
        }
        let mut partitions =
            Table::new(&["PARTITION", "LEADER", "REPLICAS", "IN-SYNC", "START-OFFSET", "END-OFFSET"]);
        for row in &self.partitions {
            let (replicas, in_sync) = (listed(&row.replicas), listed(&row.in_sync));
            let (start, end) = (listed(row.start_offset), listed(row.end_offset));
            partitions.row(&[&row.partition, &listed(row.leader), &replicas, &in_sync, &start, &end]);
        }
        partitions.fmt(out)
    }
}
