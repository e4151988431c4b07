//! Where a report goes. Every file is tried before the run, so that no measurement is made in vain.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::terminal::Text;
use super::{hgrm, page};
use crate::cli::output::{print, printable_json};
use crate::load::Report;

#[derive(clap::Args)]
#[command(next_help_heading = "Reports")]
pub struct Outputs {
    /// Also write the report as JSON. With -, JSON goes to stdout and the text to stderr
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Also write the report as one page with charts, which needs no network
    #[arg(long, value_name = "FILE", value_parser = page_path)]
    html: Option<PathBuf>,
    /// Also write each latency as an HdrHistogram file in this directory, which is created if missing
    #[arg(long, value_name = "DIR")]
    hgrm: Option<PathBuf>,
}

impl Outputs {
    fn json_file(&self) -> Option<&PathBuf> {
        self.json.as_ref().filter(|path| *path != Path::new("-"))
    }

    pub fn check(&self) -> Result<()> {
        let mut files: Vec<_> = self.json_file().into_iter().chain(&self.html).cloned().collect();
        if let Some(directory) = &self.hgrm {
            fs::create_dir_all(directory)
                .with_context(|| format!("cannot create {}", directory.display()))?;
            files.extend(hgrm::paths(directory));
        }
        for (index, file) in files.iter().enumerate() {
            check_writable(file, &files[..index])?;
        }
        Ok(())
    }

    /// A failure of one output does not cost the others.
    pub fn write(&self, report: &Report) -> Result<()> {
        let (text, json) = (Text(report), printable_json(serde_json::to_string_pretty(report)?) + "\n");
        let mut outcomes = vec![if self.json.is_some() && self.json_file().is_none() {
            io::stderr().write_all(text.to_string().as_bytes()).ok();
            print(&json)
        } else {
            print(text)
        }];
        outcomes.extend(self.json_file().map(|path| write(path, &json)));
        outcomes.extend(self.html.iter().map(|path| write(path, &page::of_run(report))));
        let histograms =
            self.hgrm.iter().flat_map(|directory| hgrm::paths(directory).zip(hgrm::texts(report)));
        outcomes.extend(histograms.map(|(path, text)| match text {
            Some(text) => write(&path, &text),
            None => remove_stale(&path),
        }));
        outcomes.into_iter().collect()
    }
}

pub fn page_path(text: &str) -> Result<PathBuf, &'static str> {
    if matches!(text, "" | "-") { Err("expected the name of a file") } else { Ok(text.into()) }
}

fn unwritable(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

pub fn write(path: &Path, text: &str) -> Result<()> {
    fs::write(path, text).with_context(|| unwritable(path))
}

/// An earlier run's file would pass for this one's.
fn remove_stale(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        other => other.with_context(|| format!("cannot remove {}", path.display())),
    }
}

/// Leaves things as they are, so that a run that fails neither empties an old report nor makes an empty one.
/// `taken` are the command's other files, which `path` must not be another name for.
pub fn check_writable(path: &Path, taken: &[PathBuf]) -> Result<()> {
    let is_new = match File::create_new(path) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
            File::options().append(true).open(path).map(|_| false)
        }
        created => created.map(|_| true),
    };
    let is_new = is_new.with_context(|| unwritable(path))?;
    let real = fs::canonicalize(path).ok();
    let is_taken = real.is_some() && taken.iter().any(|other| fs::canonicalize(other).ok() == real);
    if is_new {
        fs::remove_file(path).with_context(|| unwritable(path))?;
    }
    ensure!(!is_taken, "{}: the command names that file twice", unwritable(path));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn checking_a_file_changes_nothing() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("report.json");
        check_writable(&path, &[]).unwrap();
        assert!(check_writable(&path, &[directory.path().join("./report.json")]).is_err());
        assert!(!path.exists());
        fs::write(&path, "old").unwrap();
        check_writable(&path, &[]).unwrap();
        assert_eq!(fs::read_to_string(&path).unwrap(), "old");
        assert!(check_writable(directory.path(), &[]).is_err());
    }
}
