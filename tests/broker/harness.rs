//! Runs `weirlog serve` on a free port and a scratch directory, and ends it afterwards.

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use tempfile::TempDir;

use crate::wire::Client;

/// Only a hang takes this long, however busy the machine.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub fn weirlog() -> Command {
    Command::new(env!("CARGO_BIN_EXE_weirlog"))
}

/// On the build's disk, because the temporary directory may be in memory.
pub fn scratch() -> TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

#[track_caller]
pub fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

pub fn signal(child: &Child, name: &str) {
    assert!(
        Command::new("kill").args([&format!("-{name}"), &child.id().to_string()]).status().unwrap().success()
    );
}

pub struct Broker {
    pub dir: TempDir,
    pub address: String,
    pub shards: usize,
    pub overrides: Vec<String>,
    pub process: Child,
    log: Arc<Mutex<String>>,
}

impl Broker {
    /// With two shards, so that requests cross between them.
    pub fn start() -> Self {
        Self::with(&[])
    }

    pub fn with(overrides: &[&str]) -> Self {
        let (dir, log) = (scratch(), Arc::default());
        let overrides: Vec<_> = overrides.iter().map(|pair| pair.to_string()).collect();
        let (process, address) = Self::spawn(&dir, "127.0.0.1:0", 2, &overrides, &log);
        Self { dir, address, shards: 2, overrides, process, log }
    }

    fn spawn(
        dir: &TempDir,
        listen: &str,
        shards: usize,
        overrides: &[String],
        log: &Arc<Mutex<String>>,
    ) -> (Child, String) {
        // Killed with the test, so that a test that is itself killed leaves no broker behind.
        let mut command = Command::new("setpriv");
        command.args(["--pdeathsig", "KILL", env!("CARGO_BIN_EXE_weirlog")]);
        command
            .args(["serve", "--listen", listen, "--shards", &shards.to_string(), "--data-dir"])
            .arg(dir.path());
        command.args(overrides.iter().flat_map(|pair| ["--override", pair]));
        let mut process = command.stderr(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(process.stderr.take().unwrap()).lines().map_while(Result::ok);
        let log = log.clone();
        let note = move |line: &String| {
            eprintln!("{line}");
            *log.lock().unwrap() += &format!("{line}\n");
        };
        let ready = lines
            .by_ref()
            .inspect(&note)
            .find_map(|line| Some(line.split_once("ready on ")?.1.split(',').next()?.to_owned()));
        thread::spawn(move || lines.for_each(|line| note(&line)));
        match ready {
            Some(address) => (process, address),
            None => panic!("the broker ended with {}", process.wait().unwrap()),
        }
    }

    pub fn client(&self) -> Client {
        Client::connect(&self.address)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn wait_for_log(&self, text: &str) {
        eventually(&format!("the log says {text}"), || self.log.lock().unwrap().contains(text).then_some(()));
    }

    /// Sends a signal, and waits for the process to end.
    pub fn end(&mut self, name: &str) -> ExitStatus {
        signal(&self.process, name);
        eventually("the broker has ended", || self.process.try_wait().unwrap())
    }

    /// Starts it again on the same directory and port.
    pub fn restart(&mut self) {
        self.process = Self::spawn(&self.dir, &self.address, self.shards, &self.overrides, &self.log).0;
    }

    pub fn kill_and_restart(&mut self, shards: usize) {
        self.end("KILL");
        self.shards = shards;
        self.restart();
    }

    pub fn resident_bytes(&self) -> usize {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.process.id())).unwrap();
        let kib = status.split_once("VmRSS:").unwrap().1.split_whitespace().next().unwrap();
        kib.parse::<usize>().unwrap() << 10
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        self.process.kill().ok();
        self.process.wait().ok();
    }
}
