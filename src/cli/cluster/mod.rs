//! `weirlog cluster`: its subcommands.

mod describe;
mod local;
mod moving;
mod nodes;
mod plan;
mod progress;
mod survey;
mod throttle;

use std::process::ExitCode;

use anyhow::Result;

use self::moving::Goal;
use super::remote::{Cluster, Remote};
use super::signals::interruption;
use crate::types::NodeId;

const EXAMPLES: &str = "\
Examples:
  weirlog cluster local --nodes 3
  weirlog cluster describe --bootstrap broker1:9092
  weirlog cluster rebalance --dry-run";

const LOCAL: &str = "\
Examples:
  weirlog cluster local
  weirlog cluster local --nodes 5 --port 0 --data-dir ./five --override num.partitions=6";

const DESCRIBE: &str = "\
Examples:
  weirlog cluster describe
  weirlog cluster describe --json | jq '.under_replicated | length'";

const REBALANCE: &str = "\
Examples:
  weirlog cluster rebalance --dry-run
  weirlog cluster rebalance --throttle 200MiB";

const DRAIN: &str = "\
Examples:
  weirlog cluster drain 2 --dry-run
  weirlog cluster drain 2 --throttle none";

const UNCORDON: &str = "\
Examples:
  weirlog cluster uncordon 2";

const REMOVE: &str = "\
Examples:
  weirlog cluster remove 2";

const VOTER: &str = "\
Examples:
  weirlog cluster voter add 3
  weirlog cluster voter remove 0";

/// Run a local cluster, or describe, balance, grow and shrink any
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    /// Print JSON
    #[arg(long, global = true, display_order = 100)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Run a throwaway cluster on this machine, until Ctrl-C
    #[command(after_help = LOCAL)]
    Local(local::Args),
    /// Show the brokers, the controller, and the partitions that are in trouble or moving
    #[command(after_help = DESCRIBE)]
    Describe(Remote),
    /// Even out replicas and leaders over brokers and racks, with the fewest moves
    #[command(after_help = REBALANCE)]
    Rebalance {
        #[command(flatten)]
        args: moving::Args,
        #[command(flatten)]
        remote: Remote,
    },
    /// Cordon a broker, so that it gets no new replicas, and move all of its replicas to the others
    #[command(after_help = DRAIN)]
    Drain {
        #[command(flatten)]
        args: moving::Args,
        #[command(flatten)]
        target: Target,
    },
    /// Let a drained broker have replicas again
    #[command(after_help = UNCORDON)]
    Uncordon(Target),
    /// Forget a node that is drained and stopped, and has no vote
    #[command(after_help = REMOVE)]
    Remove(Target),
    /// Change which nodes vote on the cluster's metadata
    #[command(subcommand, after_help = VOTER)]
    Voter(Vote),
}

#[derive(clap::Subcommand)]
enum Vote {
    /// Give a vote to a running node that has a controller listener
    #[command(after_help = VOTER)]
    Add(Target),
    /// Take a node's vote. It stays in the cluster
    #[command(after_help = VOTER)]
    Remove(Target),
}

#[derive(clap::Args)]
struct Target {
    /// The node's id
    #[arg(value_parser = clap::value_parser!(i32).range(0..), allow_negative_numbers = true)]
    node: i32,
    #[command(flatten)]
    remote: Remote,
}

impl Target {
    fn run(
        self,
        work: impl AsyncFnOnce(&mut Cluster, NodeId) -> Result<()> + Send + 'static,
    ) -> Result<ExitCode> {
        let id = NodeId(self.node);
        self.remote.run(async move |mut cluster| work(&mut cluster, id).await.map(|()| ExitCode::SUCCESS))
    }
}

pub fn run(Args { command, json }: Args) -> Result<ExitCode> {
    let reach = |remote: Remote, goal, args| {
        remote
            .run(async move |mut cluster| moving::run(&mut cluster, goal, args, json, interruption()?).await)
    };
    match command {
        Command::Local(args) => local::run(args, json),
        Command::Describe(remote) => remote.run(async move |mut cluster| {
            describe::run(&mut cluster, json).await.map(|()| ExitCode::SUCCESS)
        }),
        Command::Rebalance { args, remote } => reach(remote, Goal::Rebalance, args),
        Command::Drain { args, target } => reach(target.remote, Goal::Drain(NodeId(target.node)), args),
        Command::Uncordon(target) => {
            target.run(async move |cluster, id| nodes::uncordon(cluster, id, json).await)
        }
        Command::Remove(target) => {
            target.run(async move |cluster, id| nodes::remove(cluster, id, json).await)
        }
        Command::Voter(Vote::Add(target)) => {
            target.run(async move |cluster, id| nodes::set_vote(cluster, id, true, json).await)
        }
        Command::Voter(Vote::Remove(target)) => {
            target.run(async move |cluster, id| nodes::set_vote(cluster, id, false, json).await)
        }
    }
}
