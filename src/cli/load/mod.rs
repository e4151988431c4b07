//! `weirlog load`: turns `flags` into a run, and shows its report.
//!
//! The `summary` puts a report into words and tables once, for both the `terminal` and the `page`.

mod chart;
mod compare;
mod comparison;
mod flags;
mod hgrm;
mod html;
mod outputs;
mod page;
mod plots;
mod summary;
mod terminal;
mod workloads;

use std::process::ExitCode;

use anyhow::{Result, bail};

use super::output::quoted;
use crate::load;

const EXAMPLES: &str = "\
Examples:
  Start a broker on a scratch directory, measure it, and clean up:
    weirlog load
  Latency of any Kafka-compatible broker at a steady rate, with a page of charts:
    weirlog load --bootstrap localhost:9092 --workload light --html light.html
  Fill a topic, and then read it back:
    weirlog load --bootstrap localhost:9092 --topic big --workload bulk --limit 10GB
    weirlog load --bootstrap localhost:9092 --topic big --workload cold --json cold.json
  The highest rate that keeps a p99 of 5 ms:
    weirlog load --bootstrap localhost:9092 --sweep-p99 5ms

The exit status is 1 if a record was lost, duplicated or reordered, if none was acknowledged or read,
or if no rate of a sweep kept its p99.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
#[command(args_conflicts_with_subcommands = true, disable_help_subcommand = true)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    flags: flags::Flags,
    #[command(flatten)]
    outputs: outputs::Outputs,
}

#[derive(clap::Subcommand)]
enum Command {
    Compare(compare::Args),
}

pub fn run(Args { command, flags, outputs }: Args) -> Result<ExitCode> {
    if let Some(Command::Compare(args)) = command {
        return compare::run(&args).map(|()| ExitCode::SUCCESS);
    }
    let settings = flags.into_settings()?;
    outputs.check()?;
    let report = load::Report { command: command_line(), ..load::run(settings)? };
    outputs.write(&report)?;
    match report.failure() {
        Some(failure) => bail!(failure),
        None => Ok(ExitCode::SUCCESS),
    }
}

/// As a shell would take it.
fn command_line() -> String {
    let words = std::env::args_os().skip(1).map(|word| format!(" {}", quoted(&word.to_string_lossy())));
    format!("weirlog{}", words.collect::<String>())
}
