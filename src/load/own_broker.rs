//! A broker started for one run, as a child process on a scratch directory. Both go when it is dropped.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, ChildStderr, Command, Stdio};
use std::sync::mpsc::{self, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tempfile::TempDir;

use crate::config::Endpoint;
use crate::platform::uring::host;
use crate::platform::uring::process;

const START_LIMIT: Duration = Duration::from_secs(30);
const LOG_LINES_KEPT: usize = 30;
/// A run ends before it leaves the disk with less than this.
const RESERVE_BYTES: u64 = 1 << 30;

pub struct OwnBroker {
    child: Child,
    /// Ends with the broker's stderr, and returns the last lines.
    log: Option<JoinHandle<Vec<String>>>,
    scratch: TempDir,
}

impl OwnBroker {
    /// Runs `weirlog serve` through `program`, and returns once it says where it listens.
    pub fn start(mut program: Command, scratch: TempDir, cpus: &[usize]) -> Result<(Self, Endpoint)> {
        let cpus = cpus.iter().map(usize::to_string).collect::<Vec<_>>().join(",");
        program.args(["serve", "--listen", "127.0.0.1:0", "--data-dir"]).arg(scratch.path());
        // A filter meant for this process could hide the line that we wait for.
        program.args(["--cpus", &cpus]).env_remove("WEIRLOG_LOG");
        program.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped());
        let mut child = process::spawn_dependent(&mut program).context("cannot start a broker")?;
        let stderr = child.stderr.take().expect("stderr is piped");
        let (announce, announced) = mpsc::channel();
        let log = Some(thread::spawn(move || read_log(stderr, &announce)));
        let mut broker = Self { child, log, scratch };
        match announced.recv_timeout(START_LIMIT) {
            Ok(address) => Ok((broker, address)),
            Err(_) => Err(broker.failure("the broker did not start")),
        }
    }

    pub fn directory(&self) -> &Path {
        self.scratch.path()
    }

    /// Fails, with the end of its log, if the broker has stopped.
    pub fn check(&mut self) -> Result<()> {
        match self.child.try_wait() {
            Ok(Some(status)) => Err(self.failure(&format!("the broker stopped during the run ({status})"))),
            _ => Ok(()),
        }
    }

    pub fn disk_is_nearly_full(&self) -> bool {
        host::file_system(self.directory()).is_ok_and(|found| found.free_bytes < RESERVE_BYTES)
    }

    fn failure(&mut self, what: &str) -> anyhow::Error {
        self.stop();
        let lines = self.log.take().and_then(|log| log.join().ok()).unwrap_or_default();
        if lines.is_empty() {
            anyhow!("{what}")
        } else {
            anyhow!("{what}. It logged:\n  {}", lines.join("\n  "))
        }
    }

    /// The data is about to be deleted, so a clean stop would only take longer.
    fn stop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

impl Drop for OwnBroker {
    fn drop(&mut self) {
        self.stop();
    }
}

fn read_log(stderr: ChildStderr, announce: &Sender<Endpoint>) -> Vec<String> {
    let mut kept = VecDeque::new();
    for line in BufReader::new(stderr).split(b'\n').map_while(Result::ok) {
        let line = String::from_utf8_lossy(&line).into_owned();
        let address = line.split_once("ready on ").and_then(|(_, rest)| rest.split([' ', ',']).next());
        if let Some(address) = address.and_then(|address| address.parse().ok()) {
            announce.send(address).ok();
        }
        if kept.len() == LOG_LINES_KEPT {
            kept.pop_front();
        }
        kept.push_back(line);
    }
    kept.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn start(script: &str) -> Result<(OwnBroker, Endpoint)> {
        let mut shell = Command::new("sh");
        shell.args(["-c", script]);
        OwnBroker::start(shell, tempfile::tempdir().unwrap(), &[0, 1])
    }

    #[test]
    fn the_address_is_read_from_the_log_and_nothing_outlives_the_broker() {
        let (mut broker, address) =
            start("echo 'INFO ready on 127.0.0.1:4321, 2 shards' >&2; exec sleep 600").unwrap();
        assert_eq!(address.to_string(), "127.0.0.1:4321");
        broker.check().unwrap();
        let traces = [broker.directory().to_owned(), format!("/proc/{}", broker.child.id()).into()];
        drop(broker);
        assert!(!traces.iter().any(|trace| trace.exists()));
    }

    #[test]
    fn a_broker_that_fails_to_start_has_its_log_shown() {
        let error = start("echo \"cannot use $5 $6\" >&2; exit 1").err().unwrap().to_string();
        assert!(error.contains("did not start") && error.contains("cannot use --cpus 0,1"), "{error}");
    }
}
