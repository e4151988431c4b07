//! The ports and the properties file of each node of a local cluster.

use std::fs;
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::Args;
use crate::cli::output::listed;
use crate::config::{self, Endpoint, Sources};
use crate::platform::uring::host;

const HOST: Ipv4Addr = Ipv4Addr::LOCALHOST;
const VOTERS: usize = 5;
const SHARDS_MAX: usize = 4;
const SHARD_MEMORY_BYTES: u64 = 256 << 20;
const MEMORY_MIN_BYTES: u64 = 16 << 20;
/// Below the ports that Linux gives to outgoing connections, one of which could take a stopped node's port.
const FREE_PORTS: std::ops::Range<u16> = 20_000..32_000;
const FREE_PORT_TRIES: usize = 1000;

#[derive(serde::Serialize)]
pub struct NodeFile {
    pub id: usize,
    #[serde(serialize_with = "as_text")]
    pub address: Endpoint,
    pub config: PathBuf,
}

fn as_text<S: serde::Serializer>(address: &Endpoint, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(address)
}

/// Checks each node's settings, and writes its file into `dir`.
pub fn write(dir: &Path, args: &Args) -> Result<Vec<NodeFile>> {
    let (count, path) = (usize::from(args.nodes), |id| dir.join(format!("node-{id}.properties")));
    ensure!(
        !dir.join(format!("node-{count}")).exists(),
        "{} holds a cluster of more than {count} nodes; raise --nodes, or choose another --data-dir",
        dir.display()
    );
    let mut ports = Ports::default();
    let clients = (0..count).map(|id| ports.for_clients(args.port, id)).collect::<Result<Vec<_>>>()?;
    let controllers = (0..count).map(|id| ports.for_controller(&path(id))).collect::<Result<Vec<_>>>()?;
    let voters = controllers.iter().take(VOTERS).enumerate().map(|(id, port)| format!("{id}@{HOST}:{port}"));
    let voters = listed(voters);

    let write = |id: usize| {
        let data_dir = dir.join(format!("node-{id}"));
        let data_dir = data_dir.to_str().filter(|text| !text.contains(','));
        let data_dir = data_dir.context("the data directory's path must be UTF-8, without commas")?;
        let own = [
            ("node.id", id.to_string()),
            (
                "listeners",
                format!("PLAINTEXT://{HOST}:{},CONTROLLER://{HOST}:{}", clients[id], controllers[id]),
            ),
            ("controller.listener.names", "CONTROLLER".into()),
            ("controller.quorum.voters", voters.clone()),
            ("log.dirs", data_dir.into()),
            ("default.replication.factor", count.min(3).to_string()),
        ];
        let pairs = own.into_iter().chain(resources(id, count));
        let pairs = pairs.chain(args.overrides.iter().map(|(key, value)| (key.as_str(), value.clone())));
        let pairs: Vec<_> = pairs.collect();
        // First, since a file that does not load would forget its controller's port.
        let overrides = pairs.iter().map(|(key, value)| format!("{key}={value}")).collect();
        config::load(&Sources { overrides, ..Sources::default() })?;
        let text: String =
            pairs.iter().map(|(key, value)| format!("{}={}\n", escaped(key), escaped(value))).collect();
        let config = path(id);
        fs::write(&config, text).with_context(|| format!("cannot write {}", config.display()))?;
        Ok(NodeFile { id, address: Endpoint { host: HOST.to_string(), port: clients[id] }, config })
    };
    (0..count).map(write).collect()
}

/// The keys that `write` must decide, or the nodes would not find each other or be found.
pub fn is_reserved(key: &str) -> bool {
    ["node.id", "broker.id", "log.dirs", "log.dir", "process.roles"].contains(&key)
        || key.ends_with("listeners")
        || key.starts_with("controller.")
}

/// One node's share of this machine.
fn resources(id: usize, count: usize) -> [(&'static str, String); 3] {
    let cpus = host::usable_cpus();
    let shards = (cpus.len() / count).clamp(1, SHARDS_MAX);
    let memory =
        (host::memory_bytes() / 4 / count as u64).clamp(MEMORY_MIN_BYTES, shards as u64 * SHARD_MEMORY_BYTES);
    [
        ("weirlog.cpus", listed(cpus.iter().cycle().skip(id * shards).take(shards))),
        ("weirlog.memory.bytes", memory.to_string()),
        ("weirlog.journal.bytes", "64MiB".into()),
    ]
}

fn escaped(text: &str) -> String {
    text.replace('\\', r"\\").replace('\n', r"\n").replace('\r', r"\r")
}

/// Holds each port that it has given out, so that none is given twice.
#[derive(Default)]
struct Ports(Vec<TcpListener>);

impl Ports {
    fn for_clients(&mut self, first: u16, id: usize) -> Result<u16> {
        if first == 0 {
            return self.any();
        }
        let port =
            u16::try_from(usize::from(first) + id).context("--port leaves too few ports below 65536")?;
        self.claim(port).map_err(|error| anyhow!("cannot listen on {HOST}:{port}: {error}. Choose other ports with --port, or free ones with --port 0"))
    }

    /// The port of an earlier run if possible, since the other nodes remember it.
    fn for_controller(&mut self, file: &Path) -> Result<u16> {
        let earlier = config::load(&Sources { file: Some(file.to_owned()), ..Sources::default() }).ok();
        let earlier = earlier.and_then(|loaded| loaded.config.cluster.controller_listener);
        match earlier.map(|listener| listener.bind.port) {
            None => self.any(),
            Some(port) => self.claim(port).map_err(|error| {
                anyhow!(
                    "cannot listen on {HOST}:{port}, as {} says: {error}. Is that node running?",
                    file.display()
                )
            }),
        }
    }

    fn any(&mut self) -> Result<u16> {
        match (0..FREE_PORT_TRIES).find_map(|_| self.claim(fastrand::u16(FREE_PORTS)).ok()) {
            Some(port) => Ok(port),
            None => bail!("found no free port from {} to {}", FREE_PORTS.start, FREE_PORTS.end),
        }
    }

    fn claim(&mut self, port: u16) -> std::io::Result<u16> {
        self.0.push(TcpListener::bind((HOST, port))?);
        Ok(port)
    }
}
