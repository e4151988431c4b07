//! The command line: one file for each subcommand.

mod access;
mod acl;
mod cluster;
mod completions;
mod consume;
mod doctor;
mod group;
mod inspect;
mod lines;
mod load;
mod manual;
mod output;
mod printer;
mod produce;
mod remote;
mod repair;
mod serve;
mod settings;
mod signals;
mod topic;
mod user;
mod values;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

const EXAMPLES: &str = "\
Examples:
  weirlog serve
  weirlog topic create cities --partitions 3
  echo Lisbon | weirlog produce cities
  weirlog consume cities --from-beginning";

/// A Kafka-compatible log broker that is durable by default.
#[derive(Parser)]
#[command(name = "weirlog", version, max_term_width = 100, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Serve(serve::Args),
    Topic(topic::Args),
    Produce(produce::Args),
    Consume(consume::Args),
    Group(group::Args),
    Cluster(cluster::Args),
    User(user::Args),
    Acl(acl::Args),
    Inspect(inspect::Args),
    Repair(repair::Args),
    Doctor(doctor::Args),
    /// Measure a broker under load, and verify what it gives back
    Load(Box<load::Args>),
    Completions(completions::Args),
    Manual(manual::Args),
}

pub fn main() -> ExitCode {
    // A panic would end one executor and leave the others serving around the hole.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
    let outcome = match Cli::parse().command {
        Command::Serve(args) => serve::run(args),
        Command::Topic(args) => topic::run(args),
        Command::Produce(args) => produce::run(args),
        Command::Consume(args) => consume::run(args),
        Command::Group(args) => group::run(args),
        Command::Cluster(args) => cluster::run(args),
        Command::User(args) => user::run(args),
        Command::Acl(args) => acl::run(args),
        Command::Inspect(args) => inspect::run(args),
        Command::Repair(args) => repair::run(args),
        Command::Doctor(args) => doctor::run(args),
        Command::Load(args) => load::run(*args),
        Command::Completions(args) => completions::run(args, Cli::command()),
        Command::Manual(args) => manual::run(args, Cli::command()),
    };
    outcome.unwrap_or_else(|error| {
        format!("error: {error:#}").split('\n').for_each(output::note);
        ExitCode::FAILURE
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_is_well_formed_and_shows_examples() {
        Cli::command().debug_assert();
        let mut commands = vec![Cli::command()];
        while let Some(command) = commands.pop() {
            let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
            assert!(help.contains("Examples:"), "{} has no examples", command.get_name());
            commands.extend(command.get_subcommands().cloned());
        }
    }
}
