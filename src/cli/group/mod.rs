//! `weirlog group`: its subcommands, and `delete`.

mod describe;
mod reset;

use std::process::ExitCode;

use anyhow::Result;
use serde_json::json;

use super::output::{print, print_json, printable};
use super::remote::{Cluster, Remote};
use super::values::name;

const EXAMPLES: &str = "\
Examples:
  weirlog group list
  weirlog group describe billing
  weirlog group reset billing --topic cities --to-earliest";

const LIST: &str = "\
Examples:
  weirlog group list
  weirlog group list --json | jq -r '.[] | select(.lag > 1000) | .group'";

const DESCRIBE: &str = "\
Examples:
  weirlog group describe billing";

const RESET: &str = "\
Examples:
  weirlog group reset billing --topic cities --to-earliest --dry-run
  weirlog group reset billing --topic cities:0,2 --shift-by -10
  weirlog group reset billing --all-topics --to-time 2026-01-31T08:00:00Z
  weirlog group reset billing --all-topics --to-time '2h ago'

The group must have no members. An offset outside a log becomes that log's nearer end.";

const DELETE: &str = "\
Examples:
  weirlog group delete billing";

/// List, describe, reset and delete consumer groups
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
    /// List all groups, with their total lag
    #[command(after_help = LIST)]
    List,
    /// Show a group's members, and its offset and lag in each partition
    #[command(after_help = DESCRIBE)]
    Describe {
        /// The group's id
        #[arg(value_parser = name)]
        group: String,
    },
    /// Move a group's offsets
    #[command(after_help = RESET, allow_negative_numbers = true)]
    Reset(reset::Args),
    /// Delete a group that has no members, with its offsets
    #[command(after_help = DELETE)]
    Delete {
        /// The group's id
        #[arg(value_parser = name)]
        group: String,
    },
}

pub fn run(Args { command, json, remote }: Args) -> Result<ExitCode> {
    remote.run(async move |mut cluster| {
        match command {
            Command::List => describe::list(&mut cluster, json).await,
            Command::Describe { group } => describe::run(&mut cluster, &group, json).await,
            Command::Reset(args) => reset::run(&mut cluster, args, json).await,
            Command::Delete { group } => delete(&mut cluster, &group, json).await,
        }?;
        Ok(ExitCode::SUCCESS)
    })
}

async fn delete(cluster: &mut Cluster, group: &str, json: bool) -> Result<()> {
    cluster.delete_group(group).await?;
    if json {
        return print_json(&json!({ "group": group, "deleted": true }));
    }
    print(format!("Deleted group {}.\n", printable(group)))
}
