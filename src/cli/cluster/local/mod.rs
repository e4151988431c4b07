//! `weirlog cluster local`: a cluster of child processes on loopback, for as long as this one runs.

mod files;
mod node;

use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;
use std::{fs, slice};

use anyhow::{Context, Result, bail, ensure};
use clap::value_parser;
use serde_json::json;

use self::node::Node;
use crate::cli::output::{Table, counted, listed, note, print, print_json, printable, warn};
use crate::cli::remote::Cluster;
use crate::cli::values::key_value;
use crate::config::Endpoint;
use crate::load::scratch_directory;
use crate::platform::uring::{self, Uring, signals};
use crate::platform::{Platform, timeout};

const POLL: Duration = Duration::from_millis(25);
const START_LIMIT: Duration = Duration::from_secs(60);
const STOP_LIMIT: Duration = Duration::from_secs(20);
/// A node takes connections before it answers them, and signals must not wait for that.
const PROBE_LIMIT: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub struct Args {
    /// How many brokers to run. The first five are the voters
    #[arg(long, short, value_name = "N", default_value_t = 3, value_parser = value_parser!(u8).range(1..=16))]
    nodes: u8,
    /// The first broker's port; the others follow it. With 0, each takes a free one
    #[arg(long, short, default_value_t = 9092)]
    port: u16,
    /// Keep the cluster here, and go on from what is there [default: a throwaway directory]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Set a broker key on every node. May be repeated
    #[arg(long = "override", value_name = "KEY=VALUE", value_parser = setting)]
    overrides: Vec<(String, String)>,
}

fn setting(text: &str) -> Result<(String, String), String> {
    let (key, value) = key_value(text.trim())?;
    if files::is_reserved(key.trim()) {
        return Err(format!("a local cluster sets {key} itself"));
    }
    Ok((key, value))
}

struct Local {
    nodes: Vec<Node>,
    interrupted: signals::Pending,
}

pub fn run(args: Args, json: bool) -> Result<ExitCode> {
    let interrupted = signals::Pending::watch()?;
    let (dir, mut scratch) = match &args.data_dir {
        Some(dir) => {
            let made = fs::create_dir_all(dir).and_then(|()| fs::canonicalize(dir));
            (made.with_context(|| format!("cannot use {} (--data-dir)", dir.display()))?, None)
        }
        None => {
            scratch_directory("weirlog-cluster-", "--data-dir").map(|it| (it.path().to_owned(), Some(it)))?
        }
    };
    let files = files::write(&dir, &args)?;
    let addresses: Vec<_> = files.iter().map(|file| file.address.clone()).collect();
    let (is_kept, shown) = (scratch.is_none(), dir.clone());
    let work = async move || {
        let mut local =
            Local { nodes: files.into_iter().map(Node::start).collect::<Result<_>>()?, interrupted };
        if local.wait_until_ready().await? {
            local.announce(&dir, json)?;
            local.watch().await;
        }
        local.stop(is_kept).await;
        anyhow::Ok(())
    };
    uring::start("local", None, work)?.join()?;
    let is_running = |address: &&Endpoint| TcpStream::connect((address.host.as_str(), address.port)).is_ok();
    if let Some(address) = addresses.iter().find(is_running) {
        scratch.take().map(tempfile::TempDir::keep);
        warn(&format!(
            "the node on {address} was started by hand, and still runs. Its data stays in {}",
            shown.display()
        ));
    }
    scratch
        .map_or(Ok(()), |scratch| scratch.close())
        .with_context(|| format!("cannot delete {}", shown.display()))?;
    Ok(ExitCode::SUCCESS)
}

impl Local {
    fn is_interrupted(&self) -> bool {
        self.interrupted.take().is_some()
    }

    /// Returns `false` if a signal came first.
    async fn wait_until_ready(&mut self) -> Result<bool> {
        let (deadline, mut ready) = (Uring::now() + START_LIMIT, 0);
        while let Some(address) = self.nodes.get(ready).map(|node| node.file.address.clone()) {
            if self.is_interrupted() {
                return Ok(false);
            }
            for node in &mut self.nodes {
                if let Some(status) = node.take_end() {
                    bail!("node {} did not start ({status}); its last lines above say why", node.file.id);
                }
            }
            ensure!(Uring::now() < deadline, "node {ready} does not list every broker after {START_LIMIT:?}");
            let count = async {
                Some(
                    Cluster::connect(slice::from_ref(&address), &Default::default())
                        .await
                        .ok()?
                        .list_brokers()
                        .await
                        .ok()?
                        .len(),
                )
            };
            if timeout::<Uring, _>(PROBE_LIMIT, count).await.flatten() >= Some(self.nodes.len()) {
                ready += 1;
            } else {
                Uring::sleep(POLL).await;
            }
        }
        Ok(true)
    }

    fn announce(&self, dir: &Path, json: bool) -> Result<()> {
        let bootstrap = listed(self.nodes.iter().map(|node| &node.file.address));
        if json {
            return print_json(&json!({ "bootstrap": bootstrap, "data_dir": dir, "nodes": self.nodes }));
        }
        let mut table = Table::new(&["NODE", "ADDRESS", "PID"]);
        self.nodes.iter().for_each(|node| table.row(&[&node.file.id, &node.file.address, &node.pid]));
        print(format!(
            "\nA cluster of {} is ready, with its data in {}\n\n{table}\n  export WEIRLOG_BOOTSTRAP={bootstrap}\n\n\
             Kill a node to see the others take over. Ctrl-C stops them all.\n\n",
            counted(self.nodes.len(), "broker"),
            printable(&dir.to_string_lossy())
        ))
    }

    async fn watch(&mut self) {
        while !self.is_interrupted() {
            for node in &mut self.nodes {
                if let Some(status) = node.take_end() {
                    note(&format!(
                        "Node {} has ended ({status}). To start it again: {}",
                        node.file.id,
                        node.command()
                    ));
                }
            }
            Uring::sleep(POLL).await;
        }
    }

    /// Only data that is kept gains from a clean stop. Another signal cuts that short.
    async fn stop(mut self, is_kept: bool) {
        if is_kept {
            self.nodes.iter_mut().for_each(Node::ask_to_stop);
            let deadline = Uring::now() + STOP_LIMIT;
            while self.nodes.iter().any(Node::is_running) && Uring::now() < deadline && !self.is_interrupted()
            {
                Uring::sleep(POLL).await;
                self.nodes.iter_mut().for_each(|node| _ = node.take_end());
            }
        }
        self.nodes.iter_mut().for_each(Node::kill);
    }
}
