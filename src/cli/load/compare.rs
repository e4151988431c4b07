//! `weirlog load compare`: reads reports from their files, and shows them side by side.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::comparison::{self, Run};
use super::{chart, outputs, page, terminal};
use crate::cli::output::print;
use crate::load::Report;

/// Many times the largest report.
const REPORT_MAX_BYTES: u64 = 4 << 20;

const EXAMPLES: &str = "\
Examples:
  weirlog load --bootstrap kafka:9092 --workload light --json kafka.json
  weirlog load --bootstrap weirlog:9092 --workload light --json weirlog.json
  weirlog load compare kafka.json weirlog.json --html light.html";

/// Put the reports of several runs side by side
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Two to six files that --json wrote. Ratios are to the first
    #[arg(value_name = "REPORT", required = true)]
    reports: Vec<PathBuf>,
    /// Also write the comparison as one page with charts, which needs no network
    #[arg(long, value_name = "FILE", value_parser = outputs::page_path)]
    html: Option<PathBuf>,
}

pub fn run(Args { reports, html }: &Args) -> Result<()> {
    let most = chart::COLOURS;
    ensure!(
        (2..=most).contains(&reports.len()),
        "give 2 to {most} reports to compare, not {}",
        reports.len()
    );
    html.iter().try_for_each(|path| outputs::check_writable(path, reports))?;
    let run = |path: &PathBuf| {
        let report = read(path).with_context(|| format!("cannot read {}", path.display()))?;
        Ok(Run { name: name(path, reports), report })
    };
    let runs = reports.iter().map(run).collect::<Result<Vec<_>>>()?;

    let mut text = terminal::table(&comparison::figures(&runs)).to_string();
    if let Some(differences) = comparison::differences(&runs) {
        text += &format!("\n{}", terminal::table(&differences));
    }
    print(format!("{text}\n{}", terminal::findings(&comparison::findings(&runs))))?;
    html.iter().try_for_each(|path| outputs::write(path, &page::of_comparison(&runs)))
}

/// The file's stem, or its whole path if another has that stem.
fn name(path: &Path, all: &[PathBuf]) -> String {
    let is_unique = all.iter().filter(|other| other.file_stem() == path.file_stem()).count() == 1;
    path.file_stem().filter(|_| is_unique).unwrap_or(path.as_os_str()).to_string_lossy().into_owned()
}

fn read(path: &Path) -> Result<Report> {
    let mut bytes = Vec::new();
    File::open(path)?.take(REPORT_MAX_BYTES + 1).read_to_end(&mut bytes)?;
    let limit_mib = REPORT_MAX_BYTES >> 20;
    ensure!(bytes.len() as u64 <= REPORT_MAX_BYTES, "it is larger than {limit_mib} MiB, which no report is");
    ensure!(!matches!(bytes[..], [0xff, 0xfe, ..] | [0xfe, 0xff, ..]), "it is in UTF-16: save it as UTF-8");
    let json = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    let json: serde_json::Value = serde_json::from_slice(json).context("it is not JSON")?;
    serde_json::from_value(json).context("it is not a report from `weirlog load --json`")
}
