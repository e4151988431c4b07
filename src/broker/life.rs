//! A node's life, on any platform: recover, start the shards, register, follow the metadata, and leave.
//!
//! Recovery goes by this node's own copy of the metadata, so it needs no other node. No replica has a role until
//! this process has registered, so whatever it leads, it leads in a new leader epoch.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::pin::pin;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{anyhow, bail};
use futures_lite::future::{or, try_zip};
use futures_util::FutureExt;
use uuid::Uuid;

use super::drives::Drives;
use super::first_user;
use super::fleet::Fleet;
use super::plan::Plan;
pub use super::startup::Runner;
use super::startup::{Past, start};
use super::view::View;
use crate::cluster::{Control, Image, Leave, MetadataLog, Register, Registration};
use crate::config::{Endpoint, NO_OVERRIDES};
use crate::platform::{Network, Seldom, Signal, random_uuid, timeout};
use crate::storage;

/// How long a stop waits to hand over its partitions, if there is a controller to take them.
const LEAVE_LIMIT: Duration = Duration::from_secs(10);
/// After the handover it still answers for this long, so that clients are sent on instead of being cut off.
const LINGER: Duration = Duration::from_millis(300);
const RETRY_DELAY: Duration = Duration::from_millis(50);
const WATCH_INTERVAL: Duration = Duration::from_millis(250);
/// A broker whose shard or disk stands still for this long stops its heartbeats, and so is replaced.
const STALL_LIMIT: Duration = Duration::from_secs(5);
/// A leader that hears nobody for this long beyond its session stops serving.
const CUT_OFF_MARGIN: Duration = Duration::from_secs(2);

/// Serves until `stop` completes, and then stops cleanly. The process must end when this returns.
/// `listeners` has the advertised address of each listener for clients.
pub async fn run<P: Network, L: MetadataLog>(
    control: Rc<Control<L>>,
    directory: Uuid,
    mut drives: Drives,
    plan: Plan,
    listeners: BTreeMap<String, Endpoint>,
    runner: &impl Runner<P>,
    stop: impl Future<Output = ()>,
) -> anyhow::Result<()> {
    let config = &control.config;
    let stop = stop.inspect(|()| tracing::info!("stopping"));
    let live = async {
        if !config.cluster.is_broker {
            let ready = async {
                control.log.changed().until(|| control.log.roster().leader.is_some()).await;
                runner.ready();
                std::future::pending().await
            };
            or(stop, ready).await;
            return Ok(());
        }
        let registration = Registration {
            id: control.me.node,
            directory,
            incarnation: random_uuid::<P>(),
            rack: config.rack.clone(),
            listeners,
            inter_broker_listener: config.cluster.inter_broker_listener.clone(),
            min_isr: Image::default().settings(config, control.me.node).topic_config(&NO_OVERRIDES).min_isr,
        };
        let (fleet, view, past) =
            start(&control, plan, &mut drives, registration.incarnation, runner).await?;
        let broker = Broker { control: &control, fleet, registration };
        let failure = async {
            Err(anyhow!("stopping, so that nothing unsafe is acknowledged: {}", broker.fleet.failure().await))
        };
        or(failure, broker.live(view, drives, past, runner, stop)).await
    };
    // Boxed, because unoptimised builds copy these large futures on the stack.
    or(Box::pin(async { Err(control.run::<P>().await) }), Box::pin(live)).await?;
    control.log.close().await;
    tracing::info!("stopped");
    Ok(())
}

struct Broker<'a, P: Network, L> {
    control: &'a Control<L>,
    fleet: Fleet<P>,
    registration: Registration,
}

impl<P: Network, L: MetadataLog> Broker<'_, P, L> {
    async fn live(
        &self,
        view: View,
        drives: Drives,
        past: Past,
        runner: &impl Runner<P>,
        stop: impl Future<Output = ()>,
    ) -> anyhow::Result<()> {
        let (mut stop, mut clean_from) = (pin!(stop), past.clean_from);
        if let Some(epoch) =
            or(stop.as_mut().map(|()| Ok(None)), self.register(&past).map(|it| it.map(Some))).await?
        {
            let has_left = Cell::new(false);
            let leaving = async {
                stop.await;
                self.leave(epoch).await;
                has_left.set(true);
                self.control.log.changed().raise();
                Ok(())
            };
            let is_following = Signal::default();
            let following = self.keep_following(view, drives, &has_left, &is_following);
            let opening = async {
                is_following.next().await;
                first_user::create(&self.fleet.0, &self.control.log.image()).await?;
                runner.ready();
                std::future::pending().await
            };
            let serving = or(opening, try_zip(following, leaving).map(|it| it.map(drop)));
            let beating = self.control.keep_beating::<P>(epoch).map(|()| Err(self.superseded()));
            or(serving, or(beating, async { match self.keep_watching().await {} })).await?;
            clean_from = Some(self.registration.incarnation);
        }
        self.fleet.drain().await;
        self.fleet.close().await?;
        if let Some(incarnation) = clean_from {
            for dir in self.control.config.data_dirs() {
                storage::mark_clean_stop::<P>(dir, incarnation).await?;
            }
        }
        Ok(())
    }

    /// This process's broker epoch, if `image` has its registration.
    fn epoch_in(&self, image: &Image) -> Option<u64> {
        image.epoch_of(self.registration.id, self.registration.incarnation)
    }

    async fn register(&self, past: &Past) -> anyhow::Result<u64> {
        let (log, node) = (&self.control.log, self.registration.id);
        let session = self.control.config.cluster.session_timeout;
        let (mut taken_since, reminder) = (None, Seldom::every(Duration::from_secs(30)));
        loop {
            let register = Register {
                registration: self.registration.clone(),
                clean_from: past.clean_from,
                lost: past.lost.clone(),
            };
            match self.fleet.0.controller.register(register).await {
                Some(true) => {
                    let shown = log.changed().until(|| self.epoch_in(&log.image()).is_some());
                    timeout::<P, _>(LEAVE_LIMIT, shown).await;
                }
                // Our own last life counts as alive until its session has run out.
                Some(false)
                    if P::now() - *taken_since.get_or_insert_with(P::now) > 2 * session + CUT_OFF_MARGIN =>
                {
                    bail!(
                        "node.id={node} belongs to a broker that is running: stop that one, or choose another id"
                    );
                }
                Some(false) => P::sleep(RETRY_DELAY).await,
                None => {
                    if reminder.is_due(P::now()) {
                        tracing::warn!("waiting for a controller, which takes a majority of the voters");
                    }
                    P::sleep(RETRY_DELAY).await;
                }
            }
            if let Some(epoch) = self.epoch_in(&log.image()) {
                return Ok(epoch);
            }
        }
    }

    fn superseded(&self) -> anyhow::Error {
        let node = self.registration.id;
        anyhow!(
            "the cluster has replaced or removed this broker, node {node}: is another process using its node.id?"
        )
    }

    /// It is never dropped in the middle of a change, which may be opening or deleting files.
    async fn keep_following(
        &self,
        mut view: View,
        mut drives: Drives,
        has_left: &Cell<bool>,
        followed: &Signal,
    ) -> anyhow::Result<()> {
        let log = &self.control.log;
        while !has_left.get() {
            let image = log.image();
            if self.epoch_in(&image).is_none() {
                return Err(self.superseded());
            }
            view.controller = log.roster().leader;
            self.fleet.follow(&mut view, &mut drives, image).await?;
            self.control.now_following(view.image.version);
            followed.raise();
            let is_stale =
                || (log.image().version, log.roster().leader) != (view.image.version, view.controller);
            log.changed().until(|| has_left.get() || is_stale()).await;
        }
        Ok(())
    }

    /// Has the controller move this broker's leaderships, and waits until every broker knows.
    async fn leave(&self, epoch: u64) {
        let (log, node) = (&self.control.log, self.registration.id);
        let is_needless = || {
            let image = log.image();
            !image.brokers.keys().any(|&other| other != node && image.is_active(other))
        };
        let handing_over = async {
            while !is_needless() && self.fleet.0.controller.decide(Leave { node, epoch }).await.is_none() {
                P::sleep(RETRY_DELAY).await;
            }
            true
        };
        // When a whole cluster is stopped at once, the last brokers have nobody to ask.
        let hopeless = async {
            let patience = 2 * self.control.config.cluster.session_timeout;
            loop {
                let answered = self.control.answered.get();
                P::sleep(patience).await;
                if self.control.answered.get() == answered {
                    return false;
                }
            }
        };
        match timeout::<P, _>(LEAVE_LIMIT, or(handing_over, hopeless)).await {
            Some(true) if is_needless() => {}
            Some(true) => P::sleep(LINGER).await,
            _ => tracing::warn!(
                "no controller answers, so this broker stops without handing over its partitions"
            ),
        }
    }

    /// Notices when this broker cannot do its work, and when it hears from nobody.
    async fn keep_watching(&self) -> Infallible {
        let (control, node) = (self.control, &self.fleet.0);
        let silence_max = control.config.cluster.session_timeout + CUT_OFF_MARGIN;
        let keep_listening = async {
            let mut heard = P::now();
            loop {
                P::sleep(WATCH_INTERVAL).await;
                if node.heard_follower.swap(false, Relaxed) {
                    heard = P::now();
                }
                heard = heard.max(control.answered.get().unwrap_or(heard));
                let cut_off = P::now() - heard > silence_max;
                match (node.cut_off.swap(cut_off, Relaxed), cut_off) {
                    (false, true) => tracing::warn!(
                        "neither a controller nor a follower can be heard; replicated partitions are not served until one is"
                    ),
                    (true, false) => tracing::info!("the cluster can be heard again"),
                    _ => {}
                }
            }
        };
        let keep_probing = async {
            loop {
                P::sleep(4 * WATCH_INTERVAL).await;
                let stall = timeout::<P, _>(STALL_LIMIT, self.fleet.longest_stall()).await;
                let healthy = stall.is_some_and(|stall| stall < STALL_LIMIT);
                if control.healthy.replace(healthy) && !healthy {
                    tracing::warn!(
                        "a shard or its disk has stood still for {STALL_LIMIT:?}; others will take over"
                    );
                }
            }
        };
        // Nobody could take over from a lone broker.
        control.log.changed().until(|| control.log.image().brokers.len() > 1).await;
        let stock_up = async {
            // So that idempotent producers can still start while there is no controller.
            while node.producer_id().await.is_none() {
                P::sleep(RETRY_DELAY).await;
            }
            std::future::pending().await
        };
        or(or(keep_listening, keep_probing), stock_up).await
    }
}
