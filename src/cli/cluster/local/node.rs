//! One node of a local cluster, as a child process that ends when it is dropped, or when its parent's thread does.

use std::env;
use std::io::{self, BufRead, BufReader, Write};
use std::process::{Child, ChildStderr, Command, ExitStatus, Stdio};
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result};

use super::files::NodeFile;
use crate::cli::output::quoted;
use crate::platform::uring::process;

#[derive(serde::Serialize)]
pub struct Node {
    #[serde(flatten)]
    pub file: NodeFile,
    pub pid: u32,
    #[serde(skip)]
    child: Child,
    /// `None` once the node's end has been reported.
    #[serde(skip)]
    relay: Option<JoinHandle<()>>,
}

impl Node {
    pub fn start(file: NodeFile) -> Result<Self> {
        let mut command = Command::new(env::current_exe().context("cannot find this program")?);
        command
            .arg("serve")
            .arg(&file.config)
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::piped());
        let mut child = process::spawn_dependent(&mut command)
            .with_context(|| format!("cannot start node {}", file.id))?;
        let (log, id) = (child.stderr.take().expect("stderr is piped"), file.id);
        Ok(Self { file, pid: child.id(), child, relay: Some(thread::spawn(move || relay(id, log))) })
    }

    /// How the node ended, once, and after its last line has been shown.
    pub fn take_end(&mut self) -> Option<ExitStatus> {
        let status = self.child.try_wait().ok()??;
        self.relay.take()?.join().ok();
        Some(status)
    }

    pub fn is_running(&self) -> bool {
        self.relay.is_some()
    }

    pub fn ask_to_stop(&mut self) {
        process::terminate(&mut self.child).ok();
    }

    pub fn kill(&mut self) {
        self.child.kill().ok();
    }

    /// What to type in a shell to start the node again.
    pub fn command(&self) -> String {
        let program = env::current_exe().unwrap_or_else(|_| "weirlog".into());
        let [program, config] = [&program, &self.file.config].map(|path| quoted(&path.to_string_lossy()));
        format!("{program} serve {config}")
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.kill();
        self.child.wait().ok();
    }
}

fn relay(id: usize, log: ChildStderr) {
    for line in BufReader::new(log).split(b'\n').map_while(Result::ok) {
        io::stderr().write_all(&[format!("[node {id}] ").as_bytes(), &line, b"\n"].concat()).ok();
    }
}
