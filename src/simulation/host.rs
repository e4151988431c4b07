//! One node on one machine: it starts the real broker there, and does for it what threads and sockets do.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeMap;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::rc::Rc;
use std::sync::Arc;

use uuid::Uuid;

use super::dice::pick;
use super::metadata::{Quorum, SimLog};
use super::scenario::{self, CLIENT_PORT, CONTROLLER_PORT};
use crate::broker::drives::Drives;
use crate::broker::life::{self, Runner};
use crate::broker::{Node, Shard, serve_connection};
use crate::cluster::{Control, Identity};
use crate::config::BrokerConfig;
use crate::peer::Me;
use crate::platform::sim::{Listener, Machine, Sim};
use crate::platform::{Platform, Priority, Signal};
use crate::types::NodeId;

pub struct Host {
    pub id: NodeId,
    pub machine: Machine,
    /// Nil while the disk has no identity.
    pub directory: Cell<Uuid>,
    config: Arc<BrokerConfig>,
    quorum: Rc<Quorum>,
    process: RefCell<Option<Rc<Process>>>,
}

#[derive(Default)]
pub struct Process {
    /// Set once they have all recovered.
    pub shards: OnceCell<Vec<Rc<Shard<Sim>>>>,
    pub terminated: Cell<bool>,
    signalled: Signal,
    clients: Cell<Option<Listener>>,
}

type Shards = BTreeMap<(Machine, usize), Rc<Shard<Sim>>>;

thread_local! {
    /// A shard passes only what may cross threads, so this is how it hands itself over.
    static HANDED_OVER: RefCell<Shards> = const { RefCell::new(BTreeMap::new()) };
}

impl Host {
    pub fn new(id: NodeId, machine: Machine, config: BrokerConfig, quorum: Rc<Quorum>) -> Rc<Self> {
        let config = Arc::new(config);
        Rc::new(Self { id, machine, directory: Cell::default(), config, quorum, process: RefCell::default() })
    }

    pub fn process(&self) -> Option<Rc<Process>> {
        self.process.borrow().clone()
    }

    /// Starts the node unless it is running. It may end by itself only as it was told to, or with its disk.
    pub fn start(self: &Rc<Self>) {
        if self.process().is_some() {
            return;
        }
        let (host, process) = (self.clone(), Rc::new(Process::default()));
        self.process.replace(Some(process.clone()));
        self.machine.fail_disk_after(None);
        self.machine.spawn(async move {
            tracing::info!("starting");
            match host.run(&process).await {
                Ok(()) => assert!(process.terminated.get(), "node {} stopped unasked", host.id),
                Err(error) if host.machine.disk_has_failed() => tracing::error!("{error:#}"),
                Err(error) => panic!("node {} has failed: {error:#}", host.id),
            }
            host.kill();
        });
    }

    async fn run(&self, process: &Rc<Process>) -> anyhow::Result<()> {
        let config = &self.config;
        let peers = config.cluster.controller_listener.as_ref().map(|_| Sim::listen(CONTROLLER_PORT));
        process.clients.set(config.cluster.is_broker.then(|| Sim::listen(CLIENT_PORT)));
        let identity = Identity::establish::<Sim>(&config.data_dir, Some(self.id)).await?;
        let me = Me {
            node: self.id,
            cluster_id: identity.cluster_id.clone().map(Into::into).unwrap_or_default(),
            security: Arc::default(),
        };
        let (me, directory) = (Arc::new(me), identity.directory);
        self.directory.set(directory);
        let log = SimLog::open(self.quorum.clone(), identity, config.clone(), me.clone());
        let control = Control::new(log, config.clone(), me);
        if let Some(peers) = peers {
            Sim::spawn(Priority::Foreground, accept_peers(peers, control.clone()));
        }
        let listeners = config.listeners.iter().map(|it| (it.name.clone(), it.bind.clone())).collect();
        let stop = process.signalled.until(|| process.terminated.get());
        let drives = Drives::single(config.data_dir.clone(), directory);
        life::run::<Sim, _>(control, directory, drives, scenario::plan(config), listeners, process, stop)
            .await
    }

    pub fn terminate(&self) {
        if let Some(process) = self.process() {
            process.terminated.set(true);
            process.signalled.raise();
        }
    }

    pub fn kill(&self) {
        if self.process().is_some() {
            self.machine.kill();
            self.forget_process();
        }
    }

    pub fn cut_power(&self) {
        self.machine.cut_power();
        self.forget_process();
    }

    fn forget_process(&self) {
        self.process.take();
        drop(take_shards(self.machine));
    }

    pub fn wipe(&self) {
        self.kill();
        self.machine.with_disk(std::mem::take);
        self.directory.take();
        self.quorum.wipe(self.id);
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        self.forget_process();
    }
}

fn take_shards(machine: Machine) -> Vec<Rc<Shard<Sim>>> {
    let own = (machine, 0)..(machine, usize::MAX);
    HANDED_OVER
        .with_borrow_mut(|shards| shards.extract_if(own, |_, _| true).map(|(_, shard)| shard).collect())
}

async fn accept_peers(mut listener: Listener, control: Rc<Control<SimLog>>) {
    loop {
        let (stream, control) = (listener.accept().await, control.clone());
        Sim::spawn(Priority::Foreground, async move {
            drop(control.serve_peer::<Sim>(stream, Ipv4Addr::LOCALHOST.into()).await)
        });
    }
}

impl Runner<Sim> for Rc<Process> {
    fn start_shard(&self, _: usize, main: impl AsyncFnOnce() + Send + 'static) -> io::Result<()> {
        Sim::spawn(Priority::Foreground, async { main().await });
        Ok(())
    }

    fn accept_clients(&self, node: &Arc<Node<Sim>>) -> io::Result<()> {
        let hand_over = |shard: &Rc<Shard<Sim>>| {
            HANDED_OVER
                .with_borrow_mut(|shards| shards.insert((Machine::current(), shard.id), shard.clone()));
            async {}
        };
        let handed: Vec<_> = node.mailboxes.iter().map(|mailbox| mailbox.ask(hand_over)).collect();
        let (process, mut listener) = (self.clone(), self.clients.take().expect("a broker listens"));
        Sim::spawn(Priority::Foreground, async move {
            futures_util::future::join_all(handed).await;
            let shards = process.shards.get_or_init(|| take_shards(Machine::current()));
            loop {
                let (stream, peer) = (listener.accept().await, SocketAddr::from((Ipv4Addr::LOCALHOST, 0)));
                Sim::spawn(
                    Priority::Foreground,
                    serve_connection(pick(shards), stream, "PLAINTEXT".into(), peer),
                );
            }
        });
        Ok(())
    }

    fn ready(&self) {}
}
