//! Listens. A client's connection goes to the shard that has the fewest, and one to the controller listener
//! goes to the control thread.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::anyhow;
use futures_lite::StreamExt;

use super::connection;
use super::node::Node;
use crate::cluster::{Control, Quorum};
use crate::config::{Endpoint, Listener};
use crate::platform::uring::{self, Uring, UringStream, host};
use crate::platform::{Platform, Priority, Seldom};
use crate::protocol::FrameError;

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
    let mut advertised = listener.advertised_on(&host::host_name());
    if advertised.port == 0 {
        advertised.port = address.port();
    }
    Ok(Bound { name: listener.name.as_str().into(), address, advertised, socket })
}

/// Accepts on a thread for each listener, until the process ends.
pub fn start(listeners: Vec<Bound>, node: &Arc<Node<Uring>>) -> io::Result<()> {
    let counts: Arc<[AtomicUsize]> = node.mailboxes.iter().map(|_| AtomicUsize::new(0)).collect();
    for listener in listeners {
        let (node, name) = (node.clone(), listener.name.clone());
        let is_for_peers = *name == node.config.cluster.inter_broker_listener;
        let limit = node.plan.connections + if is_for_peers { node.plan.peer_connections } else { 0 };
        accept(listener, counts.clone(), limit, move |owner, socket, peer, seat| {
            let name = name.clone();
            node.mailboxes[owner].post(move |shard| {
                let shard = shard.clone();
                adopt(socket, peer, seat, async move |stream| {
                    connection::serve(shard, stream, name, peer).await
                });
            });
        })?;
    }
    Ok(())
}

/// Call it on the control thread.
pub fn start_for_peers(listener: Bound, control: Rc<Control<Quorum>>, limit: usize) -> io::Result<()> {
    let (sender, mut accepted) = futures_channel::mpsc::unbounded();
    Uring::spawn(Priority::Foreground, async move {
        let warning = Rc::new(Seldom::every(WARNING_INTERVAL));
        while let Some((socket, peer, seat)) = accepted.next().await {
            let (control, warning) = (control.clone(), warning.clone());
            adopt(socket, peer, seat, async move |stream| {
                match control.serve_peer::<Uring>(stream, peer.ip().to_canonical()).await {
                    Err(error) if !matches!(error, FrameError::Closed) && warning.is_due(Instant::now()) => {
                        tracing::warn!(
                            "refusing the connection from {peer} to the controller listener: {error}"
                        );
                    }
                    _ => {}
                }
            });
        }
    });
    let counts = Arc::new([AtomicUsize::new(0)]);
    accept(listener, counts, limit, move |_, socket, peer, seat| {
        drop(sender.unbounded_send((socket, peer, seat)))
    })
}

/// Counts a connection against its thread until it is dropped.
struct Seat(Arc<[AtomicUsize]>, usize);

impl Drop for Seat {
    fn drop(&mut self) {
        self.0[self.1].fetch_sub(1, Ordering::Relaxed);
    }
}

fn adopt(socket: TcpStream, peer: SocketAddr, seat: Seat, serve: impl AsyncFnOnce(UringStream) + 'static) {
    Uring::spawn(Priority::Foreground, async move {
        match UringStream::adopt(socket) {
            Ok(stream) => serve(stream).await,
            Err(error) => tracing::warn!("cannot serve the connection from {peer}: {error}"),
        }
        drop(seat);
    });
}

/// `counts` has the connections of each thread that serves them, and `hand_over` is told the one to use.
fn accept(
    listener: Bound,
    counts: Arc<[AtomicUsize]>,
    limit: usize,
    hand_over: impl Fn(usize, TcpStream, SocketAddr, Seat) + Send + 'static,
) -> io::Result<()> {
    let keep_accepting = move || {
        let (warning, address) = (Seldom::every(WARNING_INTERVAL), listener.address);
        let count = |thread: usize| counts[thread].load(Ordering::Relaxed);
        loop {
            let problem = match listener.socket.accept() {
                Ok((socket, peer)) if (0..counts.len()).map(count).sum::<usize>() < limit => {
                    let owner =
                        (0..counts.len()).min_by_key(|&thread| count(thread)).expect("there is a thread");
                    counts[owner].fetch_add(1, Ordering::Relaxed);
                    hand_over(owner, socket, peer, Seat(counts.clone(), owner));
                    continue;
                }
                Ok(_) => {
                    format!("refusing connections beyond {limit}: raise max.connections and `ulimit -n`")
                }
                Err(error) => {
                    thread::sleep(RETRY_DELAY);
                    format!("cannot accept a connection on {address}: {error}")
                }
            };
            if warning.is_due(Instant::now()) {
                tracing::warn!("{problem}");
            }
        }
    };
    thread::Builder::new().name("accept".into()).spawn(keep_accepting).map(drop)
}
