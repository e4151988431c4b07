//! Listens, and places each new connection on the shard that has the fewest.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::anyhow;

use super::connection;
use super::shard::Node;
use crate::config::{Endpoint, Listener};
use crate::platform::uring::{self, Uring, UringStream, host};
use crate::platform::{Platform, Priority};

const RETRY_DELAY: Duration = Duration::from_millis(100);
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

pub struct Bound {
    pub name: Arc<str>,
    pub address: SocketAddr,
    pub advertised: Endpoint,
    socket: TcpListener,
}

pub fn bind(listener: &Listener, backlog: i32) -> anyhow::Result<Bound> {
    let wanted = &listener.bind;
    let socket = uring::listen(&wanted.host, wanted.port, backlog).map_err(|error| {
        let fix = match error.kind() {
            ErrorKind::AddrInUse => {
                "stop the program that has the port, or choose another with --listen HOST:PORT"
            }
            ErrorKind::PermissionDenied => "choose a port from 1024 up with --listen HOST:PORT",
            _ => "give an address of this machine with --listen HOST:PORT or in listeners",
        };
        anyhow!("cannot listen on {wanted}: {error}; {fix}")
    })?;
    let address = socket.local_addr()?;
    let mut advertised = listener.advertised.clone().unwrap_or_else(|| wanted.clone());
    if advertised.is_wildcard() {
        advertised.host = host::host_name();
    }
    if advertised.port == 0 {
        advertised.port = address.port();
    }
    Ok(Bound { name: listener.name.as_str().into(), address, advertised, socket })
}

/// Accepts on a thread for each listener, until the process ends.
pub fn start(listeners: Vec<Bound>, node: &Arc<Node<Uring>>) -> io::Result<()> {
    let counts: Arc<[AtomicUsize]> = node.mailboxes.iter().map(|_| AtomicUsize::new(0)).collect();
    for listener in listeners {
        let (node, counts) = (node.clone(), counts.clone());
        thread::Builder::new().name("accept".into()).spawn(move || accept(&listener, &node, &counts))?;
    }
    Ok(())
}

fn accept(listener: &Bound, node: &Node<Uring>, counts: &Arc<[AtomicUsize]>) {
    let mut warned: Option<Instant> = None;
    let mut warn = |problem: String| {
        if warned.is_none_or(|last| last.elapsed() > WARNING_INTERVAL) {
            warned = Some(Instant::now());
            tracing::warn!("{problem}");
        }
    };
    let count = |shard: usize| counts[shard].load(Ordering::Relaxed);
    loop {
        let (socket, peer) = match listener.socket.accept() {
            Ok(accepted) => accepted,
            Err(error) => {
                warn(format!("cannot accept a connection on {}: {error}", listener.address));
                thread::sleep(RETRY_DELAY);
                continue;
            }
        };
        let limit = node.plan.connections;
        if (0..counts.len()).map(count).sum::<usize>() >= limit {
            warn(format!("refusing connections beyond {limit}: raise max.connections and `ulimit -n`"));
            continue;
        }
        let owner = (0..counts.len()).min_by_key(|&shard| count(shard)).expect("there is a shard");
        counts[owner].fetch_add(1, Ordering::Relaxed);
        let (name, counts) = (listener.name.clone(), counts.clone());
        node.mailboxes[owner].post(move |shard| {
            let shard = shard.clone();
            Uring::spawn(Priority::Foreground, async move {
                match UringStream::adopt(socket) {
                    Ok(stream) => connection::serve(shard, stream, name, peer).await,
                    Err(error) => tracing::warn!("cannot serve the connection from {peer}: {error}"),
                }
                counts[owner].fetch_sub(1, Ordering::Relaxed);
            });
        });
    }
}
