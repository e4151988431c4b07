//! Which brokers are alive, by their heartbeats. Every voter keeps this, so a new controller can fence at
//! once. It does no I/O.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::cluster::image::{Image, Standing};
use crate::types::NodeId;

/// A live broker whose connection has closed opens another within this.
const REDIAL_GRACE: Duration = Duration::from_millis(30);
/// The least time that a broker has for its first heartbeat. It must first learn of its own registration.
const FIRST_BEAT_GRACE: Duration = Duration::from_secs(2);
/// A fenced broker must beat for this long, so one that comes and goes is not handed partitions each time.
const PROBATION: Duration = Duration::from_millis(300);

/// One life of a broker, by its broker epoch.
struct Life {
    epoch: u64,
    connections: usize,
    /// It is dead from then on, unless it beats again.
    due: Instant,
    /// The first of its unbroken run of heartbeats.
    beating_since: Option<Instant>,
    followed: u64,
}

pub struct Roll {
    session: Duration,
    lives: BTreeMap<NodeId, Life>,
}

/// Brokers with their epochs.
#[derive(Debug, Default, PartialEq)]
pub struct Verdicts {
    pub dead: Vec<(NodeId, u64)>,
    pub returned: Vec<(NodeId, u64)>,
    /// When the next active broker would be dead.
    pub next_due: Option<Instant>,
}

impl Roll {
    pub fn new(session: Duration) -> Self {
        Self { session, lives: BTreeMap::new() }
    }

    /// `None` if a later life is known.
    fn life(&mut self, node: NodeId, epoch: u64, now: Instant) -> Option<&mut Life> {
        let due = now + self.session.max(FIRST_BEAT_GRACE);
        let new = || Life { epoch, connections: 0, due, beating_since: None, followed: 0 };
        let life = self.lives.entry(node).or_insert_with(new);
        if life.epoch < epoch {
            *life = new();
        }
        (life.epoch == epoch).then_some(life)
    }

    pub fn connected(&mut self, node: NodeId, epoch: u64, now: Instant) {
        if let Some(life) = self.life(node, epoch, now) {
            life.connections += 1;
        }
    }

    /// The kernel closes a dead process's connections, which is much sooner than any timeout.
    pub fn hung_up(&mut self, node: NodeId, epoch: u64, now: Instant) {
        if let Some(life) = self.life(node, epoch, now) {
            life.connections = life.connections.saturating_sub(1);
            if life.connections == 0 {
                life.due = life.due.min(now + REDIAL_GRACE);
            }
        }
    }

    pub fn heard(&mut self, node: NodeId, epoch: u64, followed: u64, now: Instant) {
        let session = self.session;
        if let Some(life) = self.life(node, epoch, now) {
            life.beating_since = life.beating_since.filter(|_| now < life.due).or(Some(now));
            (life.due, life.followed) = (now + session, followed);
        }
    }

    /// This node stood still for so long, and heartbeats may be waiting to be read.
    pub fn excuse(&mut self, stall: Duration, now: Instant) {
        for life in self.lives.values_mut().filter(|life| life.due + stall > now) {
            life.due = life.due.max((life.due + stall).min(now + self.session));
        }
    }

    fn beating(&self, node: NodeId, epoch: u64, now: Instant) -> Option<(&Life, Instant)> {
        let life = self.lives.get(&node).filter(|life| life.epoch == epoch && now < life.due)?;
        Some((life, life.beating_since?))
    }

    pub fn is_beating(&self, node: NodeId, epoch: u64, now: Instant) -> bool {
        self.beating(node, epoch, now).is_some()
    }

    /// Whether every active broker that we hear from follows this version.
    pub fn all_follow(&self, image: &Image, version: u64, now: Instant) -> bool {
        let mut active = image.brokers.iter().filter(|(_, broker)| broker.standing == Standing::Active);
        active.all(|(&node, broker)| {
            self.beating(node, broker.epoch, now).is_none_or(|(life, _)| life.followed >= version)
        })
    }

    pub fn judge(&mut self, image: &Image, now: Instant) -> Verdicts {
        self.lives.retain(|node, life| image.brokers.contains_key(node) || life.connections > 0);
        let mut verdicts = Verdicts::default();
        for (&node, broker) in &image.brokers {
            let Some(due) = self.life(node, broker.epoch, now).map(|life| life.due) else { continue };
            let since = self.beating(node, broker.epoch, now).map(|(_, since)| since);
            match broker.standing {
                Standing::Active if now >= due => verdicts.dead.push((node, broker.epoch)),
                Standing::Active => verdicts.next_due = Some(verdicts.next_due.unwrap_or(due).min(due)),
                Standing::Fenced if since.is_some_and(|since| due - since >= self.session + PROBATION) => {
                    verdicts.returned.push((node, broker.epoch));
                }
                Standing::Fenced | Standing::Left => {}
            }
        }
        verdicts
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::image::{Broker, Registration};

    const NODE: NodeId = NodeId(1);
    const SESSION: Duration = Duration::from_millis(600);

    fn image(standing: Standing) -> Image {
        let mut image = Image::default();
        image.brokers.insert(NODE, Broker { epoch: 5, standing, registration: Registration::default() });
        image
    }

    fn clock() -> impl Fn(u64) -> Instant {
        let start = Instant::now();
        move |ms| start + Duration::from_millis(ms)
    }

    #[test]
    fn silence_takes_a_session_and_a_closed_connection_a_moment() {
        let (mut roll, at, image) = (Roll::new(SESSION), clock(), image(Standing::Active));
        roll.connected(NODE, 5, at(0));
        roll.heard(NODE, 5, 0, at(0));
        roll.heard(NODE, 4, 0, at(500));
        assert_eq!(roll.judge(&image, at(599)).dead, []);
        assert_eq!(roll.judge(&image, at(600)).dead, [(NODE, 5)]);
        roll.heard(NODE, 5, 0, at(700));
        roll.hung_up(NODE, 5, at(710));
        assert_eq!(roll.judge(&image, at(720)).next_due, Some(at(740)));
        assert_eq!(roll.judge(&image, at(740)).dead, [(NODE, 5)]);
    }

    #[test]
    fn our_own_stall_fences_nobody() {
        let (mut roll, at, image) = (Roll::new(SESSION), clock(), image(Standing::Active));
        roll.heard(NODE, 5, 0, at(0));
        roll.excuse(Duration::from_millis(4900), at(5000));
        assert_eq!(roll.judge(&image, at(5000)).dead, []);
        assert_eq!(roll.judge(&image, at(5500)).dead, [(NODE, 5)]);
    }

    #[test]
    fn a_fenced_broker_returns_after_beating_for_a_while_and_one_that_left_never() {
        let (mut roll, at, fenced) = (Roll::new(SESSION), clock(), image(Standing::Fenced));
        roll.heard(NODE, 5, 0, at(0));
        assert_eq!(roll.judge(&fenced, at(400)).returned, []);
        roll.heard(NODE, 5, 0, at(400));
        assert_eq!(roll.judge(&fenced, at(400)).returned, [(NODE, 5)]);
        assert_eq!(roll.judge(&image(Standing::Left), at(400)), Verdicts::default());
    }
}
