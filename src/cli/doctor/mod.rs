//! `weirlog doctor`: holds the host against tuning.md, and changes nothing on it.
//!
//! `machine` checks what all shards share. `directory` checks one data directory: its `mount`, each `drive`
//! under that, and its `speed`. What reads /proc and /sys is handed their root, so tests can supply their own.

mod directory;
mod drive;
mod finding;
mod machine;
mod mount;
mod speed;

use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use serde::Serialize;
use serde_json::json;

use super::output::{counted, print, print_json, printable};
use finding::{Finding, Level};
use speed::Speed;

const EXAMPLES: &str = "\
Examples:
  weirlog doctor                                   this host, and the disk that holds ./data
  sudo -u weirlog weirlog doctor --data-dir /var/lib/weirlog
  weirlog doctor --data-dir /mnt/a/weirlog --data-dir /mnt/b/weirlog --json

Run it as the broker's user. It loads each disk for about two seconds, through a file without a name.
It exits with 1 only for a problem: something that stops weirlog, or that loses acknowledged records.";

/// Check this host and measure its disks, with the fix for each finding
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A data directory, which need not exist yet. Repeat it for each drive
    #[arg(long = "data-dir", value_name = "DIR", default_value = "data")]
    data_dirs: Vec<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Directory {
    path: String,
    findings: Vec<Finding>,
    speed: Option<Speed>,
}

pub fn run(Args { data_dirs, json }: Args) -> Result<ExitCode> {
    let root = Path::new("/");
    let host = machine::check(root);
    let mut directories = Vec::new();
    for path in data_dirs {
        let path = std::path::absolute(path)?;
        let (findings, speed) = directory::check(root, &path);
        directories.push(Directory { path: path.display().to_string(), findings, speed });
    }
    let all = host.iter().chain(directories.iter().flat_map(|directory| &directory.findings));
    let count = |level| all.clone().filter(|finding| finding.level == level).count();
    let (problems, warnings) = (count(Level::Problem), count(Level::Warning));
    if json {
        print_json(
            &json!({"problems": problems, "warnings": warnings, "host": host, "directories": directories}),
        )?;
    } else {
        let mut text = section("This host", &host);
        text.extend(directories.iter().map(|directory| section(&directory.path, &directory.findings)));
        print(format!("{text}{}, {}\n", counted(problems, "problem"), counted(warnings, "warning")))?;
    }
    Ok(if problems == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn section(title: &str, findings: &[Finding]) -> String {
    let mut text = format!("{}\n", printable(title));
    for Finding { check, level, found, fix } in findings {
        writeln!(text, "  {:<9}{check:<15}{}", level.word(), printable(found)).ok();
        if let Some(fix) = fix {
            writeln!(text, "{:26}fix: {}", "", printable(fix)).ok();
        }
    }
    text + "\n"
}

/// A file of /proc or /sys. Many are absent in a container or a virtual machine, which is no fault.
fn read(path: impl AsRef<Path>) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(path).ok()?).trim().to_owned())
}

/// The choice in force, from a list such as `always [madvise] never`.
fn chosen(choices: &str) -> &str {
    choices.split_once('[').and_then(|(_, rest)| rest.split_once(']')).map_or(choices, |(choice, _)| choice)
}

/// A stand-in for the root directory, with these files in it.
#[cfg(test)]
fn tree(files: &[(&str, &str)]) -> tempfile::TempDir {
    let root = tempfile::tempdir().unwrap();
    for (name, contents) in files {
        let path = root.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{contents}\n")).unwrap();
    }
    root
}
