//! What a leader knows of its followers in one leader epoch, and what follows from it: how far the high
//! watermark may go, and which in-sync set to ask the controller for. It does no I/O.
//!
//! The leader waits for every replica that the controller could elect. So a follower counts from the moment
//! it is proposed, and until the metadata shows that it was dropped. A proposal is never taken back: the
//! controller answers each with a new partition epoch, whatever it makes of it.

use std::time::{Duration, Instant};

use super::Assignment;
use crate::platform::Bug;
use crate::types::{NodeId, Offset};

/// Under steady load a follower is always one delivery behind, so the leader waits this long for one that is
/// about to join.
const JOIN_WAIT: Duration = Duration::from_millis(250);
/// A follower that was too slow, or did not use that wait, gets its next chance after this.
const REJOIN_DELAY: Duration = Duration::from_secs(2);

/// Where a follower said that it stands, with a log that agrees with ours.
#[derive(Clone, Copy, Debug)]
pub struct Standing {
    pub broker_epoch: u64,
    pub start: Offset,
    pub synced: Offset,
}

/// The leader's own log, and the time.
#[derive(Clone, Copy)]
pub struct Moment {
    pub high: Offset,
    pub durable: Offset,
    pub now: Instant,
}

#[derive(Default)]
struct Follower {
    node: NodeId,
    in_sync: bool,
    /// Whether the proposal under way, if there is one, has it.
    proposed: bool,
    /// The broker epoch with which it caught up.
    proposed_epoch: u64,
    standing: Option<Standing>,
    /// Where our log ended when we last read for it.
    shown: Option<Offset>,
    /// It had all that it was shown when it last asked.
    keeps_up: bool,
    /// An end of our log that it has yet to reach, and since when.
    owes: Option<(Offset, Instant)>,
    awaited_until: Option<Instant>,
    barred_until: Option<Instant>,
}

pub struct Leadership {
    /// The log's end when the epoch began.
    pub epoch_start: Offset,
    partition_epoch: i32,
    min_isr: usize,
    followers: Vec<Follower>,
    proposing: bool,
}

impl Leadership {
    pub fn new(assignment: &Assignment, epoch_start: Offset) -> Self {
        let mut leadership =
            Self { epoch_start, partition_epoch: -1, min_isr: 1, followers: Vec::new(), proposing: false };
        leadership.update(assignment);
        leadership
    }

    /// Takes a later state of the same leader epoch.
    pub fn update(&mut self, assignment: &Assignment) {
        if assignment.partition_epoch <= self.partition_epoch {
            return;
        }
        (self.partition_epoch, self.min_isr) = (assignment.partition_epoch, assignment.min_isr);
        self.proposing = false;
        let mut known = std::mem::take(&mut self.followers);
        for &(node, in_sync) in &assignment.others {
            let old = known.extract_if(.., |old| old.node == node).next().unwrap_or_default();
            self.followers.push(Follower { node, in_sync, proposed: false, ..old });
        }
    }

    pub fn has_followers(&self) -> bool {
        !self.followers.is_empty()
    }

    pub fn in_sync_count(&self) -> usize {
        1 + self.followers.iter().filter(|follower| follower.in_sync).count()
    }

    pub fn is_short_of_replicas(&self) -> bool {
        self.in_sync_count() < self.min_isr
    }

    pub fn is_in_sync(&self, node: NodeId) -> bool {
        self.followers.iter().any(|follower| follower.node == node && follower.in_sync)
    }

    /// The followers without which nothing is committed.
    fn awaited(&self) -> impl Iterator<Item = &Follower> {
        let is_proposed = |it: &Follower| it.proposed && !Bug::IgnoreProposed.is_planted();
        self.followers.iter().filter(move |it| it.in_sync || is_proposed(it) || it.awaited_until.is_some())
    }

    #[cfg(test)]
    pub fn awaited_nodes(&self) -> impl Iterator<Item = NodeId> {
        self.awaited().map(|follower| follower.node)
    }

    /// How far everything is committed, if that is known. With too few replicas in sync nothing more is, so
    /// those that were dropped last stay fit to lead.
    pub fn committed(&self, durable: Offset) -> Option<Offset> {
        if self.is_short_of_replicas() {
            return None;
        }
        self.awaited().try_fold(durable, |least, follower| Some(least.min(follower.standing?.synced)))
    }

    /// Whether every replica in sync has given up what lies below `start`.
    pub fn all_start_from(&self, start: Offset) -> bool {
        let mut in_sync = self.followers.iter().filter(|follower| follower.in_sync);
        in_sync.all(|follower| follower.standing.is_some_and(|standing| standing.start >= start))
    }

    /// Notes an ask. Returns `false` if it is not from a replica, or is from an earlier life of one.
    pub fn heard(&mut self, node: NodeId, standing: Standing) -> bool {
        let follower = self.followers.iter_mut().find(|follower| follower.node == node);
        let is_current =
            |it: &&mut Follower| it.standing.is_none_or(|old| old.broker_epoch <= standing.broker_epoch);
        let Some(follower) = follower.filter(is_current) else { return false };
        follower.standing = Some(standing);
        follower.keeps_up = follower.shown.is_some_and(|shown| standing.synced >= shown);
        follower.owes.take_if(|(end, _)| standing.synced >= *end);
        true
    }

    pub fn showing(&mut self, node: NodeId, durable: Offset) {
        if let Some(follower) = self.followers.iter_mut().find(|follower| follower.node == node) {
            follower.shown = Some(durable);
        }
    }

    /// Proposes the followers that have caught up and may join. Returns whether that began a proposal.
    pub fn admit(&mut self, at: Moment, may_join: impl Fn(NodeId, u64) -> bool) -> bool {
        let (needed, mut joining) = (at.high.max(self.epoch_start), Vec::new());
        for follower in &mut self.followers {
            if follower.awaited_until.take_if(|until| at.now >= *until).is_some() {
                follower.barred_until = Some(at.now + REJOIN_DELAY);
            }
            let is_candidate = |standing: &Standing| {
                !(self.proposing || follower.in_sync)
                    && follower.barred_until.is_none_or(|until| at.now >= until)
                    && (follower.keeps_up || standing.synced >= at.durable)
                    && may_join(follower.node, standing.broker_epoch)
            };
            match follower.standing.filter(is_candidate) {
                Some(standing) if standing.synced >= needed => {
                    (follower.awaited_until, follower.owes) = (None, None);
                    joining.push(follower.node);
                }
                Some(_) => {
                    follower.keeps_up = false;
                    follower.awaited_until.get_or_insert(at.now + JOIN_WAIT);
                }
                None => {}
            }
        }
        self.propose(|follower| follower.in_sync || joining.contains(&follower.node))
    }

    /// Proposes to drop the followers that have been behind for `lag_max`. Call it several times within that.
    pub fn expel(&mut self, at: Moment, lag_max: Duration) {
        let mut leaving = Vec::new();
        for follower in self.followers.iter_mut().filter(|follower| follower.in_sync) {
            if follower.standing.is_some_and(|standing| standing.synced >= at.durable) {
                continue;
            }
            let (_, since) = *follower.owes.get_or_insert((at.durable, at.now));
            if at.now - since >= lag_max && !self.proposing {
                // What it said before is no reason to take it back.
                (follower.standing, follower.barred_until) = (None, Some(at.now + REJOIN_DELAY));
                leaving.push(follower.node);
            }
        }
        self.propose(|follower| follower.in_sync && !leaving.contains(&follower.node));
    }

    /// This node stood still for a while, which is no fault of its followers.
    pub fn excuse(&mut self) {
        self.followers.iter_mut().for_each(|follower| follower.owes = None);
    }

    fn propose(&mut self, wanted: impl Fn(&Follower) -> bool) -> bool {
        if self.proposing || self.followers.iter().all(|follower| follower.in_sync == wanted(follower)) {
            return false;
        }
        self.proposing = true;
        for follower in &mut self.followers {
            follower.proposed = wanted(follower);
            if follower.proposed && !follower.in_sync {
                follower.proposed_epoch = follower.standing.map_or(0, |standing| standing.broker_epoch);
            }
        }
        true
    }

    /// The followers in the proposal under way. One that joins has the broker epoch with which it caught up.
    pub fn proposal(&self) -> Option<impl Iterator<Item = (NodeId, u64)>> {
        let members = self.followers.iter().filter(|follower| follower.proposed);
        self.proposing.then(|| members.map(|follower| (follower.node, follower.proposed_epoch)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LAG_MAX: Duration = Duration::from_secs(3);
    const B: NodeId = NodeId(1);
    const C: NodeId = NodeId(2);

    fn state(partition_epoch: i32, min_isr: usize, b: bool, c: bool) -> Assignment {
        Assignment { partition_epoch, min_isr, others: [(B, b), (C, c)].into(), ..Assignment::default() }
    }

    fn synced(offset: i64) -> Standing {
        Standing { broker_epoch: 7, start: Offset(0), synced: Offset(offset) }
    }

    fn moment(high: i64, durable: i64, now: Instant) -> Moment {
        Moment { high: Offset(high), durable: Offset(durable), now }
    }

    fn proposed(leadership: &Leadership) -> Option<Vec<NodeId>> {
        leadership.proposal().map(|members| members.map(|(node, _)| node).collect())
    }

    #[test]
    fn a_slow_follower_is_waited_for_until_the_metadata_has_dropped_it() {
        let (mut leadership, now) = (Leadership::new(&state(0, 2, true, true), Offset(0)), Instant::now());
        leadership.heard(B, synced(10));
        assert_eq!(leadership.committed(Offset(10)), None);
        leadership.heard(C, synced(4));
        leadership.expel(moment(4, 10, now), LAG_MAX);
        assert_eq!((proposed(&leadership), leadership.committed(Offset(10))), (None, Some(Offset(4))));
        leadership.expel(moment(4, 10, now + LAG_MAX), LAG_MAX);
        assert_eq!((proposed(&leadership), leadership.committed(Offset(10))), (Some(vec![B]), None));
        leadership.update(&state(1, 2, true, false));
        assert_eq!((proposed(&leadership), leadership.committed(Offset(10))), (None, Some(Offset(10))));
        leadership.update(&state(2, 2, false, false));
        assert_eq!(leadership.committed(Offset(10)), None);
    }

    #[test]
    fn a_follower_joins_only_with_all_of_earlier_epochs_and_counts_at_once() {
        let (mut leadership, now) = (Leadership::new(&state(0, 1, false, false), Offset(8)), Instant::now());
        leadership.showing(B, Offset(6));
        leadership.heard(B, synced(6));
        assert!(!leadership.admit(moment(5, 8, now), |_, _| true));
        leadership.heard(B, synced(8));
        assert!(!leadership.admit(moment(5, 8, now), |_, _| false));
        assert!(leadership.admit(moment(5, 8, now), |_, _| true));
        assert_eq!(leadership.committed(Offset(20)), Some(Offset(8)));
    }

    #[test]
    fn a_proposal_keeps_the_broker_epoch_that_earned_it() {
        let (mut leadership, now) = (Leadership::new(&state(0, 1, false, false), Offset(0)), Instant::now());
        leadership.heard(B, synced(8));
        assert!(leadership.admit(moment(8, 8, now), |_, _| true));
        assert!(leadership.heard(B, Standing { broker_epoch: 9, ..synced(0) }));
        assert!(!leadership.heard(B, synced(8)));
        assert_eq!(leadership.proposal().unwrap().collect::<Vec<_>>(), [(B, 7)]);
    }

    #[test]
    fn a_follower_that_is_one_delivery_behind_is_waited_for_briefly() {
        let (mut leadership, now) = (Leadership::new(&state(0, 1, false, false), Offset(0)), Instant::now());
        leadership.showing(B, Offset(10));
        leadership.heard(B, synced(10));
        assert!(!leadership.admit(moment(15, 15, now), |_, _| true));
        assert_eq!(leadership.committed(Offset(20)), Some(Offset(10)));
        leadership.admit(moment(15, 20, now + JOIN_WAIT), |_, _| true);
        assert_eq!(leadership.committed(Offset(20)), Some(Offset(20)));
    }
}
