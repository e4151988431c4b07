//! `weirlog manual`: a man page for each command, made from its help so that the two cannot differ.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap_mangen::Man;
use clap_mangen::roff::{Roff, roman};

const EXAMPLES: &str = "\
Examples:
  weirlog manual ~/.local/share/man/man1
  man weirlog-topic-create";

/// Write a man page for every command
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Where the pages go. It is created if need be
    dir: PathBuf,
}

pub fn run(Args { dir }: Args, program: clap::Command) -> Result<ExitCode> {
    fs::create_dir_all(&dir).with_context(|| format!("cannot create {}", dir.display()))?;
    let mut program = program.disable_help_subcommand(true);
    // Gives each subcommand its full name.
    program.build();
    write_pages(&program, &dir)?;
    Ok(ExitCode::SUCCESS)
}

fn write_pages(command: &clap::Command, dir: &Path) -> Result<()> {
    // clap_mangen would run the examples together as one paragraph, under the heading EXTRA.
    let man = Man::new(command.clone().after_help(None::<&str>))
        // An empty argument of the title is dropped, and the next takes its place.
        .date("\"\"")
        .source(concat!("weirlog ", env!("CARGO_PKG_VERSION")))
        .manual("weirlog manual");
    let mut page = Vec::new();
    man.render(&mut page)?;
    page.extend(examples(&command.get_after_help().map(ToString::to_string).unwrap_or_default()).bytes());
    let path = dir.join(man.get_filename());
    fs::write(&path, page).with_context(|| format!("cannot write {}", path.display()))?;
    command.get_subcommands().filter(|sub| !sub.is_hide_set()).try_for_each(|sub| write_pages(sub, dir))
}

/// Indented lines are commands or tables, which keep their layout. The rest is prose.
fn examples(help: &str) -> String {
    let mut roff = Roff::new();
    roff.control("SH", ["EXAMPLES"]);
    for line in help.lines().filter(|&line| line != "Examples:") {
        match line.strip_prefix("  ") {
            Some(verbatim) => roff.control("nf", []).text([roman(verbatim)]).control("fi", []),
            None if line.is_empty() => roff.control("PP", []),
            None => roff.text([roman(line)]),
        };
    }
    roff.render()
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn a_nested_command_gets_a_page_with_its_examples_on_lines_of_their_own() {
        let dir = tempfile::tempdir().unwrap();
        run(Args { dir: dir.path().join("man1") }, crate::cli::Cli::command()).unwrap();
        let page = fs::read_to_string(dir.path().join("man1/weirlog-topic-create.1")).unwrap();
        assert!(page.contains(".SH EXAMPLES\n.nf\nweirlog topic create"), "{page}");
        assert!(!page.contains("EXTRA") && !dir.path().join("man1/weirlog-help.1").exists());
    }
}
