//! The metadata log as the rest of the crate sees it. openraft runs the real one, and the simulation has its own.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::Refusal;
use super::image::{Change, Image};
use crate::config::Endpoint;
use crate::peer::Hello;
use crate::platform::Signal;
use crate::types::NodeId;

/// Every node is a member: a voter, or a learner that only keeps a copy.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Roster {
    /// The controller, as far as this node knows. It names this node only once that has applied the whole log.
    pub leader: Option<NodeId>,
    /// In order of node id, each once.
    pub members: Vec<Seat>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seat {
    pub node: NodeId,
    pub directory: Uuid,
    /// Where it takes the calls of its peers. A lone broker may have no such address.
    pub address: Option<Endpoint>,
    pub voter: bool,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SeatChange {
    AddVoter(NodeId),
    /// It stays as a learner.
    RemoveVoter(NodeId),
    /// A learner has left for good.
    Forget(NodeId),
}

/// How far the log has got, as its leader knows.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct QuorumReport {
    pub leader: NodeId,
    pub term: u64,
    /// The number of committed entries.
    pub committed: u64,
    /// Each member, with the number of entries that it holds.
    pub members: Vec<(Seat, u64)>,
}

/// A proposal whose fate is unknown, because this node does not lead or has stopped leading.
#[derive(Debug)]
pub struct NotLeading;

/// It lives on the control thread.
pub trait MetadataLog: Clone + 'static {
    /// The image of what is committed and applied here. A restart never takes it back.
    fn image(&self) -> Image;
    fn roster(&self) -> Roster;
    /// Raised when the image or the roster changes.
    fn changed(&self) -> &Signal;

    /// Founds or joins the cluster if need be, and then does this node's part in the quorum. It ends only
    /// with the reason why this node must stop.
    async fn run(&self) -> anyhow::Error;
    /// Answers a call that came on a connection for `Purpose::Quorum`. `None` if it is malformed.
    async fn answer(&self, caller: &Hello, call: Bytes) -> Option<Bytes>;
    async fn close(&self);

    /// Commits and applies a change. Returns whether it took effect, which it does not on an image that it
    /// was not based on. It may wait for as long as no majority is there, and may be dropped.
    async fn propose(&self, change: Change) -> Result<bool, NotLeading>;
    /// Only the leader can do these two.
    async fn change_seat(&self, change: SeatChange) -> Result<Result<(), Refusal>, NotLeading>;
    fn report(&self) -> Result<QuorumReport, NotLeading>;
}
