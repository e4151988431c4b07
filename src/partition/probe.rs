//! What the simulation sees of a replica. Looking changes nothing, not even a watermark that is due to move.

use smallvec::SmallVec;

use super::Partition;
use crate::platform::Platform;
use crate::types::{LeaderEpoch, NodeId, Offset};

#[derive(Clone, Debug, PartialEq)]
pub struct Probe {
    pub start: Offset,
    pub high: Offset,
    pub durable: Offset,
    pub end: Offset,
    pub damaged: bool,
    pub repairing: bool,
    pub leads_in: Option<LeaderEpoch>,
    /// The followers that a leader waits for, unless its watermark cannot move.
    pub awaited: Option<SmallVec<[NodeId; 4]>>,
    /// A follower that it has proposed, and that is not in sync yet.
    pub joining: Option<NodeId>,
}

impl<P: Platform> Partition<P> {
    pub fn probe(&self) -> Probe {
        let leadership = self.leadership.borrow();
        let leadership = leadership.as_ref();
        let joining = leadership.and_then(|it| it.proposal()?.find(|(node, _)| !it.is_in_sync(*node)));
        Probe {
            start: self.log.start(),
            high: self.high.get(),
            durable: self.log.durable(),
            end: self.log.end(),
            damaged: self.log.is_damaged(),
            repairing: self.repairing.get(),
            leads_in: leadership.map(|_| self.leader_epoch()),
            awaited: leadership
                .filter(|it| !it.is_short_of_replicas())
                .map(|it| it.awaited_nodes().collect()),
            joining: joining.map(|(node, _)| node),
        }
    }

    pub fn epoch_at(&self, offset: Offset) -> Option<LeaderEpoch> {
        self.log.epoch_at(offset)
    }
}
