//! `weirlog completions`: a script that teaches a shell our subcommands and flags.

use std::process::ExitCode;

use clap_complete::Shell;

use super::output::print;

const EXAMPLES: &str = "\
Examples:
  source <(weirlog completions bash)
  weirlog completions zsh > ~/.zfunc/_weirlog
  weirlog completions fish > ~/.config/fish/completions/weirlog.fish";

/// Print the completion script for a shell
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The shell to complete in
    shell: Shell,
}

pub fn run(args: Args, mut program: clap::Command) -> anyhow::Result<ExitCode> {
    // The generator panics if it cannot write, as on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut program, "weirlog", &mut script);
    print(String::from_utf8(script)?)?;
    Ok(ExitCode::SUCCESS)
}
