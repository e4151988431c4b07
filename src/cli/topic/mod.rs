//! `weirlog topic`: its subcommands, and those of them that change something.

mod describe;

use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{ArgGroup, value_parser};
use serde_json::json;

use super::output::{counted, print, print_json, printable};
use super::remote::{Cluster, Remote};
use super::values::{key_value, name, topic_name};
use crate::client::NewTopic;

const EXAMPLES: &str = "\
Examples:
  weirlog topic create cities --partitions 3
  weirlog topic list --bootstrap broker1:9092
  weirlog topic describe cities --json";

const CREATE: &str = "\
Examples:
  weirlog topic create cities
  weirlog topic create capitals --partitions 3 --config cleanup.policy=compact";

const LIST: &str = "\
Examples:
  weirlog topic list
  weirlog topic list --json | jq -r '.[].name'";

const DESCRIBE: &str = "\
Examples:
  weirlog topic describe cities
  weirlog topic describe cities --all-configs";

const ALTER: &str = "\
Examples:
  weirlog topic alter cities --partitions 6
  weirlog topic alter cities --config retention.ms=3600000 --delete-config retention.bytes";

const DELETE: &str = "\
Examples:
  weirlog topic delete cities";

/// Create, list, describe, alter and delete topics
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    /// Print JSON
    #[arg(long, global = true, display_order = 100)]
    json: bool,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Create a topic, and wait until it takes messages
    #[command(after_help = CREATE, allow_negative_numbers = true)]
    Create(Create),
    /// List all topics
    #[command(after_help = LIST)]
    List,
    /// Show a topic's configs, and each partition's replicas and offsets
    #[command(after_help = DESCRIBE)]
    Describe(describe::Args),
    /// Add partitions, or change configs
    #[command(after_help = ALTER, allow_negative_numbers = true)]
    Alter(Alter),
    /// Delete a topic with all its messages
    #[command(after_help = DELETE)]
    Delete {
        /// The topic's name
        #[arg(value_parser = topic_name)]
        topic: String,
    },
}

#[derive(clap::Args)]
struct Create {
    /// The topic's name
    #[arg(value_parser = topic_name)]
    topic: String,
    /// How many partitions [default: the broker's num.partitions]
    #[arg(long, short, value_name = "N", value_parser = value_parser!(i32).range(1..))]
    partitions: Option<i32>,
    /// Copies of each partition [default: the broker's default.replication.factor]
    #[arg(long, short, value_name = "N", value_parser = value_parser!(i16).range(1..))]
    replication_factor: Option<i16>,
    /// Set a config. May be repeated
    #[arg(long, short, value_name = "KEY=VALUE", value_parser = key_value)]
    config: Vec<(String, String)>,
    /// Succeed, and change nothing, if the topic exists
    #[arg(long)]
    if_not_exists: bool,
}

#[derive(clap::Args)]
#[command(group = ArgGroup::new("change").required(true).multiple(true))]
struct Alter {
    /// The topic's name
    #[arg(value_parser = topic_name)]
    topic: String,
    /// The new number of partitions. It can only grow, and keys then hash to other partitions
    #[arg(long, short, group = "change", value_name = "N", value_parser = value_parser!(i32).range(1..))]
    partitions: Option<i32>,
    /// Set a config. May be repeated
    #[arg(long, short, group = "change", value_name = "KEY=VALUE", value_parser = key_value)]
    config: Vec<(String, String)>,
    /// Return a config to the broker's default. May be repeated
    #[arg(long, group = "change", value_name = "KEY", value_parser = name)]
    delete_config: Vec<String>,
}

pub fn run(Args { command, json, remote }: Args) -> Result<ExitCode> {
    remote.run(async move |mut cluster| {
        match command {
            Command::Create(args) => create(&mut cluster, args, json).await,
            Command::List => describe::list(&mut cluster, json).await,
            Command::Describe(args) => describe::run(&mut cluster, args, json).await,
            Command::Alter(args) => alter(&mut cluster, args, json).await,
            Command::Delete { topic } => delete(&mut cluster, &topic, json).await,
        }?;
        Ok(ExitCode::SUCCESS)
    })
}

async fn create(cluster: &mut Cluster, args: Create, json: bool) -> Result<()> {
    let name = &args.topic;
    let new = NewTopic {
        name,
        partitions: args.partitions,
        replicas: args.replication_factor,
        settings: &args.config,
    };
    let created = match cluster.create_topic(&new).await {
        Err(error)
            if args.if_not_exists
                && error.code() == Some(kafka_protocol::ResponseError::TopicAlreadyExists) =>
        {
            false
        }
        outcome => outcome.map(|()| true)?,
    };
    let (topic, _) = cluster
        .wait_for_leaders(name)
        .await
        .with_context(|| format!("topic {name} exists, but is not ready"))?;
    let (partitions, replicas) = (topic.partitions.len(), topic.replication_factor());
    if json {
        return print_json(
            &json!({ "name": name, "created": created, "partitions": partitions, "replication_factor": replicas }),
        );
    }
    let partitions = counted(partitions, "partition");
    print(match created {
        true => format!("Created topic {name} with {partitions}.\n"),
        false => format!("Topic {name} exists already, with {partitions}.\n"),
    })
}

async fn alter(cluster: &mut Cluster, args: Alter, json: bool) -> Result<()> {
    let Alter { topic, partitions, config, delete_config } = args;
    if !delete_config.is_empty() {
        // Brokers accept the deletion of any name, so a misspelt one would seem to have worked.
        let known = cluster.topic_settings(&topic).await?;
        if let Some(key) = delete_config.iter().find(|key| !known.iter().any(|setting| setting.name == **key))
        {
            anyhow::bail!(
                "topic {topic} has no config named {key}; `weirlog topic describe {topic} --all-configs` lists them"
            );
        }
    }
    let configures = !config.is_empty() || !delete_config.is_empty();
    if configures {
        // Checked first and done last, so that a refusal of either change leaves the topic as it was.
        if let Some(count) = partitions {
            cluster.grow_topic(&topic, count, true).await?;
        }
        cluster.configure_topic(&topic, &config, &delete_config).await?;
    }
    if let Some(count) = partitions {
        let grown = cluster.grow_topic(&topic, count, false).await;
        if configures { grown.context("the configs were changed, but not the partitions")? } else { grown? }
    }
    if json {
        let set: serde_json::Map<_, _> = config.into_iter().map(|(key, value)| (key, value.into())).collect();
        return print_json(
            &json!({ "name": topic, "partitions": partitions, "set": set, "deleted": delete_config }),
        );
    }
    let set = config.iter().map(|(key, value)| format!("Set {key}={value} on topic {topic}."));
    let deleted = delete_config.iter().map(|key| format!("Returned {key} to its default on topic {topic}."));
    let grown = partitions.map(|count| format!("Topic {topic} now has {count} partitions."));
    set.chain(deleted).chain(grown).try_for_each(|line| print(printable(&line) + "\n"))
}

async fn delete(cluster: &mut Cluster, topic: &str, json: bool) -> Result<()> {
    cluster.delete_topic(topic).await?;
    if json {
        print_json(&json!({ "name": topic, "deleted": true }))
    } else {
        print(format!("Deleted topic {topic}.\n"))
    }
}
