//! A log in hourly files, `PATH.YYYY-MM-DD-HH` in UTC, with `PATH` as a link to the newest.
//! It replaces and deletes only what it made itself.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, ensure};
use tracing_appender::rolling::{RollingFileAppender, Rotation};

/// A week's worth.
const FILES_KEPT: usize = 168;

pub struct LogFile {
    files: RollingFileAppender,
    dir: PathBuf,
    name: String,
    /// The hour in which old files were last deleted.
    pruned_in: Option<u64>,
}

impl LogFile {
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let path = std::path::absolute(path)?;
        let name = path.file_name().and_then(|name| name.to_str());
        let name = name.filter(|_| !path.as_os_str().as_encoded_bytes().ends_with(b"/"));
        let (dir, name) = path.parent().zip(name).context("the path must end in a file's name, in UTF-8")?;
        let is_our_link = fs::read_link(&path)
            .is_ok_and(|target| target.file_name().is_some_and(|file| is_hourly(name, file)));
        ensure!(
            is_our_link || path.symlink_metadata().is_err(),
            "it exists, and is not a link to an earlier log; move it away, or choose another name"
        );
        let builder = RollingFileAppender::builder().rotation(Rotation::HOURLY);
        let files = builder.filename_prefix(name).latest_symlink(name).build(dir);
        // The library's message already holds its cause.
        let files = files.map_err(|error| anyhow::anyhow!("{error}"))?;
        Ok(Self { files, dir: dir.to_owned(), name: name.to_owned(), pruned_in: None })
    }

    /// The library's own pruning would take any file whose name starts like ours, such as another broker's.
    fn prune(&self) -> io::Result<()> {
        let names = self.dir.read_dir()?.flatten().map(|entry| entry.file_name());
        let mut names: Vec<_> = names.filter(|file| is_hourly(&self.name, file)).collect();
        names.sort();
        names.iter().rev().skip(FILES_KEPT).try_for_each(|name| fs::remove_file(self.dir.join(name)))
    }
}

fn is_hourly(name: &str, file: &std::ffi::OsStr) -> bool {
    let stamp = file.to_str().and_then(|file| file.strip_prefix(name));
    stamp.is_some_and(|stamp| {
        stamp.chars().map(|c| if c.is_ascii_digit() { '0' } else { c }).eq(".0000-00-00-00".chars())
    })
}

impl Write for LogFile {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let hour = SystemTime::UNIX_EPOCH.elapsed().ok().map(|time| time.as_secs() / 3600);
        let written = self.files.write(line);
        if std::mem::replace(&mut self.pruned_in, hour) != hour
            && let Err(error) = self.prune()
        {
            tracing::warn!("cannot delete old logs in {}: {error}", self.dir.display());
        }
        written
    }

    fn flush(&mut self) -> io::Result<()> {
        self.files.flush()
    }
}
