//! The admin listener: `/metrics`, `/health` and `/ready`. It has threads of its own, and asks the shards only for
//! copies of their figures.

mod http;
mod lag;
mod page;
mod sample;

use std::rc::Rc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock, mpsc};
use std::time::{Duration, Instant};

use anyhow::Context;

use super::node::Node;
use super::shard::Shard;
use crate::config::Endpoint;
use crate::platform::uring::{self, Uring};
use crate::platform::{Platform, Priority};
use crate::security::Security;
use http::{Answer, OK, UNAVAILABLE};

/// A shard that takes longer than this to answer, or a commit that does, is stuck.
const STUCK_AFTER: Duration = Duration::from_secs(5);
const BACKLOG: i32 = 64;

pub struct Monitor {
    security: Arc<Security>,
    /// Set once the logs are recovered, and never on a node that is only a controller.
    pub node: OnceLock<Arc<Node<Uring>>>,
    /// From joining the cluster until the stop begins.
    pub is_serving: AtomicBool,
    /// Scrapes take turns, which bounds their memory and their load on the shards.
    turn: Mutex<()>,
}

impl Monitor {
    pub fn start(address: Option<&Endpoint>, security: Arc<Security>) -> anyhow::Result<Arc<Self>> {
        let monitor = Arc::new(Self {
            security,
            node: OnceLock::new(),
            is_serving: AtomicBool::new(false),
            turn: Mutex::default(),
        });
        if let Some(address) = address {
            let listener = uring::listen(&address.host, address.port, BACKLOG)
                .with_context(|| format!("cannot listen on {address} for --admin-listen"))?;
            tracing::info!("admin listener on {}", listener.local_addr()?);
            let monitor = monitor.clone();
            http::serve(listener, move |path| monitor.answer(path))?;
        }
        Ok(monitor)
    }

    fn answer(&self, path: &str) -> Answer {
        let verdict = |check: Result<(), &str>, fine: &str| match check {
            Ok(()) => (OK, format!("{fine}\n")),
            Err(why) => (UNAVAILABLE, format!("{why}\n")),
        };
        match path {
            "/health" => verdict(self.check_health(), "healthy"),
            "/ready" => verdict(self.check_readiness(), "ready"),
            "/metrics" => {
                self.scrape().map_or_else(|why| (UNAVAILABLE, format!("{why}\n")), |text| (OK, text))
            }
            _ => (http::NOT_FOUND, "there are /metrics, /health and /ready\n".into()),
        }
    }

    fn check_health(&self) -> Result<(), &'static str> {
        let stalls = self.ask_shards(usize::MAX, async |shard| shard.stalled_for())?;
        if stalls.iter().all(|stall| *stall < STUCK_AFTER) { Ok(()) } else { Err("a write to disk is stuck") }
    }

    fn check_readiness(&self) -> Result<(), &'static str> {
        if !self.is_serving.load(Relaxed) {
            return Err("starting or stopping");
        }
        if self.node.get().is_some_and(|node| node.cut_off.load(Relaxed)) {
            return Err("cut off from the cluster");
        }
        let is_active = self.ask_shards(1, async |shard| shard.view().image.is_active(shard.node.me.node))?;
        if is_active.contains(&false) { Err("fenced by the controller") } else { self.check_health() }
    }

    fn scrape(&self) -> Result<String, &'static str> {
        let _turn = self.turn.lock().expect("a panic aborts");
        let samples = self.ask_shards(usize::MAX, sample::take)?;
        let leaders = lag::leaders_elsewhere(&samples);
        let elsewhere =
            self.ask_shards(usize::from(!leaders.is_empty()), move |shard| lag::ask(shard, leaders.clone()))?;
        let lags = lag::by_group_and_topic(&samples, elsewhere.into_iter().flatten());
        let node = self.node.get().map(Arc::as_ref);
        Ok(page::render(self.check_readiness().is_ok(), &self.security, node, &samples, &lags))
    }

    /// The answers of the first `count` shards, in order. None while there are no shards.
    fn ask_shards<T: Send + 'static, F: Future<Output = T> + 'static>(
        &self,
        count: usize,
        ask: impl Fn(Rc<Shard<Uring>>) -> F + Clone + Send + 'static,
    ) -> Result<Vec<T>, &'static str> {
        let deadline = Instant::now() + STUCK_AFTER;
        let asked = self.node.get().into_iter().flat_map(|node| &node.mailboxes).take(count).map(|mailbox| {
            let (ask, (reply, answer)) = (ask.clone(), mpsc::channel());
            mailbox.post(move |shard| {
                let asking = ask(shard.clone());
                Uring::spawn(Priority::Foreground, async move { drop(reply.send(asking.await)) });
            });
            answer
        });
        let asked: Vec<_> = asked.collect();
        let wait = |answer: mpsc::Receiver<T>| {
            answer.recv_timeout(deadline.saturating_duration_since(Instant::now()))
        };
        asked.into_iter().map(wait).collect::<Result<_, _>>().map_err(|_| "a shard does not answer")
    }
}
