//! Quorums in one process, each on its own executor behind a loopback listener.

use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU8, Ordering};
use std::sync::{Arc, OnceLock, mpsc};
use std::time::{Duration, Instant};

use futures_channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded};
use futures_lite::future::{BoxedLocal, or};
use futures_util::{StreamExt, stream};
use tempfile::TempDir;

use crate::cluster::image::{Change, Record};
use crate::cluster::log::{MetadataLog, Roster, SeatChange};
use crate::cluster::{Identity, Quorum, Refusal};
use crate::config::{BrokerConfig, Endpoint};
use crate::peer::{self, Me};
use crate::platform::Platform;
use crate::platform::uring::{self, Executor, Uring, UringStream};
use crate::protocol::FrameReader;
use crate::types::NodeId;

const WAIT_MAX: Duration = Duration::from_secs(30);

type Job = Box<dyn FnOnce(Quorum) -> BoxedLocal<()> + Send>;

pub fn eventually<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + WAIT_MAX;
    loop {
        if let Some(found) = check() {
            return found;
        }
        assert!(Instant::now() < deadline, "it never happened that {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// On a loopback host of its own, so that nothing takes the port while its node is down.
pub fn free_address() -> Endpoint {
    static HOSTS: AtomicU8 = AtomicU8::new(0);
    let host = format!("127.1.{}.{}", std::process::id() % 256, HOSTS.fetch_add(1, Ordering::Relaxed));
    let port = TcpListener::bind((host.as_str(), 0)).unwrap().local_addr().unwrap().port();
    Endpoint { host, port }
}

pub struct Host {
    pub node: NodeId,
    pub address: Endpoint,
    pub voters: Vec<(NodeId, Endpoint)>,
    pub bootstrap_servers: Vec<Endpoint>,
    pub may_vote: bool,
    dir: TempDir,
    running: Option<(UnboundedSender<Job>, Executor<()>)>,
    refusal: Arc<OnceLock<String>>,
}

impl Host {
    pub fn new(node: i32) -> Self {
        Self {
            node: NodeId(node),
            address: free_address(),
            voters: Vec::new(),
            bootstrap_servers: Vec::new(),
            may_vote: true,
            dir: TempDir::new().unwrap(),
            running: None,
            refusal: Arc::default(),
        }
    }

    /// A running node that knows only the address of another.
    pub fn joining(node: i32, through: &Host) -> Self {
        let mut host = Self::new(node);
        host.bootstrap_servers = vec![through.address.clone()];
        host.start();
        host
    }

    /// A running quorum of one.
    pub fn alone(node: i32) -> Self {
        let mut host = Self::new(node);
        host.start();
        leader([&host]);
        host
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn start(&mut self) {
        let mut config = BrokerConfig::default();
        config.data_dir = self.dir.path().to_owned();
        config.cluster.voters = self.voters.clone();
        config.cluster.bootstrap_servers = self.bootstrap_servers.clone();
        config.cluster.controller_listener = self.may_vote.then(|| config.listeners[0].clone());
        let listener = uring::listen(&self.address.host, self.address.port, 128).unwrap();
        self.refusal = Arc::default();
        let (node, address, refusal, (jobs, inbox)) =
            (self.node, self.address.clone(), self.refusal.clone(), unbounded());
        let life = async move || {
            if let Err(error) = live(config, node, address, listener, inbox).await {
                refusal.set(format!("{error:#}")).unwrap();
            }
        };
        assert!(self.running.replace((jobs, uring::start("quorum", None, life).unwrap())).is_none());
    }

    /// Its connections close, and it tells nobody.
    pub fn kill(&mut self) {
        if let Some((jobs, executor)) = self.running.take() {
            drop(jobs);
            executor.join();
        }
    }

    pub fn restart(&mut self) {
        self.kill();
        self.start();
    }

    /// Kills it and gives it an empty directory. Returns the old one.
    pub fn wipe(&mut self) -> TempDir {
        self.swap_disk(TempDir::new().unwrap())
    }

    pub fn swap_disk(&mut self, dir: TempDir) -> TempDir {
        self.kill();
        std::mem::replace(&mut self.dir, dir)
    }

    /// A copy of its directory, taken while it is down.
    pub fn backup(&mut self) -> TempDir {
        self.kill();
        let copy = TempDir::new().unwrap();
        std::fs::create_dir(copy.path().join("metadata")).unwrap();
        for name in ["identity", "metadata/log", "metadata/snapshot"].map(Path::new) {
            if self.dir.path().join(name).exists() {
                std::fs::copy(self.dir.path().join(name), copy.path().join(name)).unwrap();
            }
        }
        copy
    }

    /// Starts `job` on the node's thread.
    pub fn begin<T: Send + 'static>(
        &self,
        job: impl AsyncFnOnce(Quorum) -> T + Send + 'static,
    ) -> mpsc::Receiver<T> {
        let (reply, answer) = mpsc::channel();
        let job: Job = Box::new(|quorum| Box::pin(async move { drop(reply.send(job(quorum).await)) }));
        self.running.as_ref().expect("the node runs").0.unbounded_send(job).ok();
        answer
    }

    pub fn with<T: Send + 'static>(&self, job: impl AsyncFnOnce(Quorum) -> T + Send + 'static) -> T {
        let answer = self.begin(job).recv_timeout(WAIT_MAX);
        answer.unwrap_or_else(|error| {
            panic!("node {}: {error}; it ended with {:?}", self.node, self.refusal.get())
        })
    }

    /// Stops its thread until the result is dropped.
    pub fn freeze(&self) -> mpsc::Sender<()> {
        let ((thaw, thawed), (tell, told)) = (mpsc::channel(), mpsc::channel());
        self.begin(async move |_| tell.send(()).map(|()| thawed.recv()).is_ok());
        told.recv().unwrap();
        thaw
    }

    pub fn refusal(&self) -> String {
        eventually("the node is refused", || self.refusal.get().cloned())
    }

    pub fn roster(&self) -> Roster {
        self.with(async |quorum| quorum.roster())
    }

    pub fn cluster_id(&self) -> Option<String> {
        self.with(async |quorum| quorum.0.me.cluster_id.get().cloned())
    }

    pub fn term(&self) -> u64 {
        self.with(async |quorum| quorum.0.log.vote().leader_id.term)
    }

    /// Commits an entry, and returns the image's version after it.
    pub fn write(&self) -> Option<u64> {
        self.with(write)
    }

    pub fn reaches(&self, version: u64) {
        eventually("the entry arrives", || {
            (self.with(async |it| it.image().version) >= version).then_some(())
        });
    }

    pub fn change_seat(&self, change: SeatChange) -> Result<(), Refusal> {
        self.with(async move |quorum| quorum.change_seat(change).await.unwrap())
    }

    /// Waits until this node knows just these members, and nothing more is to be done about them.
    pub fn sees(&self, voters: &[i32], learners: &[i32]) {
        eventually(&format!("node {} sees voters {voters:?} and learners {learners:?}", self.node), || {
            let (roster, is_settled) = self.with(async |quorum| {
                let membership = quorum.0.applied.membership.borrow().clone();
                (quorum.roster(), super::super::seats::next_step(membership.membership(), |_| true).is_none())
            });
            let those =
                |voter| roster.members.iter().filter(move |it| it.voter == voter).map(|it| &it.node.0);
            (is_settled && those(true).eq(voters) && those(false).eq(learners)).then_some(())
        });
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        self.kill();
    }
}

pub async fn write(quorum: Quorum) -> Option<u64> {
    let based_on = quorum.image().version;
    let change = Change { based_on, records: vec![Record::ProducerIds { next: based_on as i64 }] };
    assert!(quorum.propose(change).await.ok()?);
    Some(quorum.image().version)
}

async fn live(
    config: BrokerConfig,
    node: NodeId,
    address: Endpoint,
    listener: TcpListener,
    inbox: UnboundedReceiver<Job>,
) -> anyhow::Result<()> {
    let identity = Identity::establish::<Uring>(&config.data_dir, Some(node)).await?;
    let me = Arc::new(Me {
        security: Arc::default(),
        node,
        cluster_id: identity.cluster_id.clone().map_or_else(OnceLock::new, OnceLock::from),
    });
    let quorum = Quorum::open(Arc::new(config), identity, me.clone(), Some(address)).await?;
    let working = async {
        inbox
            .for_each(|job| async {
                Uring::spawn(crate::platform::Priority::Foreground, job(quorum.clone()))
            })
            .await;
        Ok(())
    };
    let listening = async {
        listen(listener, &me, &quorum).await;
        Ok(())
    };
    let end = or(working, or(listening, async { Err(quorum.run().await) })).await;
    quorum.close().await;
    end
}

async fn listen(listener: TcpListener, me: &Me, quorum: &Quorum) {
    listener.set_nonblocking(true).unwrap();
    let accepted = stream::unfold((), async |()| {
        loop {
            match listener.accept() {
                Ok((socket, _)) => return Some((UringStream::adopt(socket).unwrap(), ())),
                Err(_) => Uring::sleep(Duration::from_millis(3)).await,
            }
        }
    });
    let serve = async |stream: UringStream| {
        let mut frames = FrameReader::default();
        if let Ok(hello) = peer::welcome::<Uring>(
            me,
            peer::Arrival::UNPROTECTED,
            &Default::default(),
            &stream,
            &mut frames,
            |_| true,
        )
        .await
        {
            let answer = async |call| quorum.answer(&hello, call).await.map(Into::into);
            peer::serve::<Uring>(&stream, frames, hello.purpose, || (), answer).await;
        }
    };
    accepted.for_each_concurrent(None, serve).await;
}

/// Gives each the others as its `controller.quorum.voters`.
pub fn list(hosts: &mut [Host]) {
    let voters: Vec<_> = hosts.iter().map(|host| (host.node, host.address.clone())).collect();
    hosts.iter_mut().for_each(|host| host.voters = voters.clone());
}

/// Voters numbered from 0, not started.
pub fn voters(count: i32) -> Vec<Host> {
    let mut hosts: Vec<_> = (0..count).map(Host::new).collect();
    list(&mut hosts);
    hosts
}

/// Running voters, and the position of their leader.
pub fn cluster(count: i32) -> (Vec<Host>, usize) {
    let mut hosts = voters(count);
    hosts.iter_mut().for_each(Host::start);
    let first = leader(&hosts);
    (hosts, first)
}

/// The node id of the leader, once it is one of these and they all name it.
pub fn leader<'a>(hosts: impl IntoIterator<Item = &'a Host>) -> usize {
    let hosts: Vec<_> = hosts.into_iter().collect();
    eventually("they agree on a leader", || {
        let named = hosts[0].roster().leader.filter(|named| hosts.iter().any(|host| host.node == *named))?;
        hosts.iter().all(|host| host.roster().leader == Some(named)).then_some(named.0 as usize)
    })
}

pub fn except(hosts: &[Host], left_out: usize) -> impl Iterator<Item = &Host> {
    hosts.iter().filter(move |host| host.node.0 as usize != left_out)
}
