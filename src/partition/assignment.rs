//! What passes between a replica and the controller.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::types::{LeaderEpoch, NodeId, Offset};

/// What the metadata asks of this node's replica.
#[derive(Clone, Debug, Default)]
pub struct Assignment {
    pub me: NodeId,
    pub leader: Option<NodeId>,
    pub leader_epoch: LeaderEpoch,
    pub partition_epoch: i32,
    pub min_isr: usize,
    /// The other replicas, and whether each is in sync.
    pub others: SmallVec<[(NodeId, bool); 2]>,
    pub in_sync: bool,
    /// The controller may count on this replica to hold all that is committed.
    pub relied_on: bool,
    /// The controller wants to know how far this log goes before it chooses a leader.
    pub awaits_report: bool,
}

impl Assignment {
    pub fn leads(&self) -> bool {
        self.leader == Some(self.me)
    }

    /// The node to copy from.
    pub fn source(&self) -> Option<NodeId> {
        self.leader.filter(|leader| *leader != self.me)
    }
}

/// What a replica tells the controller. It says so again until the metadata shows that it was heard.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum News {
    /// The whole in-sync set that the leader wants, with the broker epoch that it saw of each member.
    Isr { leader_epoch: LeaderEpoch, partition_epoch: i32, members: Vec<(NodeId, u64)> },
    /// With the last epoch in which it may have fetched or led.
    Damaged { leader_epoch: LeaderEpoch },
    /// The epoch of its last batch and its log's end, or `None` if it is damaged.
    End { leader_epoch: LeaderEpoch, end: Option<(Option<LeaderEpoch>, Offset)> },
}
