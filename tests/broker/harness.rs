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

/// Killed with the test, so that a test that is itself killed leaves nothing behind. `wrapper` is a program that runs it.
pub fn mortal_weirlog(wrapper: &[&str]) -> Command {
    let mut command = Command::new("setpriv");
    command.args(["--pdeathsig", "KILL"]).args(wrapper).arg(weirlog().get_program());
    command
}

/// It must succeed.
#[track_caller]
pub fn stdout_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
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
    /// Where the lines of the latest process begin.
    log_start: usize,
}

impl Broker {
    /// With two shards, so that requests cross between them.
    pub fn start() -> Self {
        Self::with(&[])
    }

    pub fn with(overrides: &[&str]) -> Self {
        let mut broker = Self::launch(overrides.iter().map(|pair| pair.to_string()).collect());
        broker.until_ready();
        broker
    }

    /// With a topic `t` of one partition, and the client that created it.
    pub fn with_topic(overrides: &[&str]) -> (Self, Client) {
        let broker = Self::with(overrides);
        let mut client = broker.client();
        client.create("t", 1, &[]);
        (broker, client)
    }

    /// Does not wait for it, since it may need others to start.
    pub fn launch(overrides: Vec<String>) -> Self {
        let (dir, address, log) = (scratch(), "127.0.0.1:0".to_owned(), Arc::default());
        let process = Self::spawn(&dir, &address, 2, &overrides, &log);
        Self { dir, address, shards: 2, overrides, process, log, log_start: 0 }
    }

    fn spawn(
        dir: &TempDir,
        listen: &str,
        shards: usize,
        overrides: &[String],
        log: &Arc<Mutex<String>>,
    ) -> Child {
        let mut command = mortal_weirlog(&[]);
        command.args(["serve", "--shards", &shards.to_string()]);
        if !overrides.iter().any(|pair| pair.starts_with("log.dirs=")) {
            command.arg("--data-dir").arg(dir.path());
        }
        if !overrides.iter().any(|pair| pair.starts_with("listeners=")) {
            command.args(["--listen", listen]);
        }
        command.args(overrides.iter().flat_map(|pair| ["--override", pair]));
        let mut process = command.stderr(Stdio::piped()).spawn().unwrap();
        let (lines, log, pid) =
            (BufReader::new(process.stderr.take().unwrap()).lines(), log.clone(), process.id());
        thread::spawn(move || {
            for line in lines.map_while(Result::ok) {
                eprintln!("[{pid}] {line}");
                *log.lock().unwrap() += &format!("{line}\n");
            }
        });
        process
    }

    pub fn until_ready(&mut self) {
        self.until_ready_or_refusal().unwrap();
    }

    fn until_ready_or_refusal(&mut self) -> Result<(), String> {
        self.address = eventually("the broker is ready, or has refused to start", || {
            // The reader drops its share of the log when the process has ended and all is read.
            let (is_all_read, log) = (Arc::strong_count(&self.log) == 1, self.log.lock().unwrap());
            let log = &log[self.log_start..];
            if let Some(status) = self.process.try_wait().unwrap().filter(|_| is_all_read) {
                assert_eq!(status.code(), Some(1));
                return Some(Err(log.split_once("error: ").unwrap().1.trim().to_owned()));
            }
            Some(Ok(log.split_once("ready on ")?.1.split([',', ' ']).next()?.to_owned()))
        })?;
        Ok(())
    }

    /// As `restart`, or else the reason that it gives for not starting.
    pub fn try_restart(&mut self) -> Result<(), String> {
        self.relaunch();
        self.until_ready_or_refusal()
    }

    pub fn client(&self) -> Client {
        Client::connect(&self.address)
    }

    /// Runs a `weirlog` command against it, which must succeed.
    #[track_caller]
    pub fn run(&self, line: &str) -> String {
        stdout_of(weirlog().args(line.split(' ')).args(["--bootstrap", &self.address]))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// Of every process that it has been.
    pub fn log(&self) -> String {
        self.log.lock().unwrap().clone()
    }

    pub fn wait_for_log(&self, text: &str) {
        eventually(&format!("the log says {text}"), || self.log.lock().unwrap().contains(text).then_some(()));
    }

    /// Sends a signal, and waits for the process to end.
    pub fn end(&mut self, name: &str) -> ExitStatus {
        signal(&self.process, name);
        self.until_ended()
    }

    pub fn until_ended(&mut self) -> ExitStatus {
        eventually("the broker has ended", || self.process.try_wait().unwrap())
    }

    /// Starts it again on the same directory and port.
    pub fn restart(&mut self) {
        self.relaunch();
        self.until_ready();
    }

    pub fn relaunch(&mut self) {
        self.log_start = self.log.lock().unwrap().len();
        self.process = Self::spawn(&self.dir, &self.address, self.shards, &self.overrides, &self.log);
    }

    pub fn kill_and_restart(&mut self, shards: usize) {
        self.end("KILL");
        self.shards = shards;
        self.restart();
    }

    pub fn peak_resident_bytes(&self) -> usize {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.process.id())).unwrap();
        let kib = status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap();
        kib.parse::<usize>().unwrap() << 10
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        self.process.kill().ok();
        self.process.wait().ok();
    }
}
