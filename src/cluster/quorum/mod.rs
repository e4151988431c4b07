//! The metadata log, run by openraft. Nothing outside this module knows that library.

mod answer;
mod election;
mod joining;
mod leading;
mod log_file;
mod log_store;
mod machine;
mod messages;
mod network;
mod node;
mod offline;
mod peers;
mod runtime;
mod seats;
mod stored;
mod survey;
#[cfg(test)]
mod tests;

use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use futures_lite::future::or;
use openraft::{Config, Raft, SnapshotPolicy};

pub use log_file::create_empty_log;
pub use offline::StoredMetadata;
pub use stored::{decode, encode};

use super::image::{Change, Image};
use super::log::{MetadataLog, NotLeading, QuorumReport, Roster, SeatChange};
use super::{Identity, Refusal};
use crate::config::{BrokerConfig, Endpoint};
use crate::peer::{Hello, Me};
use crate::platform::uring::Uring;
use crate::platform::{Platform, Signal};
use log_store::LogStore;
use machine::Machine;
use network::Network;
use node::{Node, State};
use peers::Peers;
use stored::{Intent, Member};

openraft::declare_raft_types!(
    Types: D = Change, R = bool, Node = Member, SnapshotData = Vec<u8>, AsyncRuntime = runtime::Runtime
);

type Membership = openraft::Membership<u64, Member>;

/// The log is held in memory, and a start adds an entry that may name every partition, so keep it short.
const ENTRIES_BETWEEN_SNAPSHOTS: u64 = 64;
/// What is kept behind a snapshot, so that a member that was away for a while needs only entries.
const ENTRIES_KEPT_FOR_PEERS: u64 = 128;

#[derive(Clone)]
pub struct Quorum(Rc<Node>);

impl Quorum {
    /// Reads the disk and applies what is known to be committed. `address` is where peers reach this node.
    pub async fn open(
        config: Arc<BrokerConfig>,
        identity: Identity,
        me: Arc<Me>,
        address: Option<Endpoint>,
    ) -> anyhow::Result<Self> {
        let id = identity.raft_id;
        let store = LogStore::<Uring>::open(&config.data_dir).await?;
        let machine = Machine::<Uring>::open(&config.data_dir, store.purged()).await?;
        let mut store = store.purging_behind(machine.coverage());
        let (log, applied) = (store.reader.clone(), machine.applied.clone());
        // openraft would go on leading in its old term. If the log has been restored from a backup, that
        // would give new entries the ids of others. A leader that is no voter may have its removal to finish.
        let in_snapshot = || applied.membership.borrow().membership().clone();
        let voters: Vec<_> = log.latest_members().map_or_else(in_snapshot, Into::into).voter_ids().collect();
        if log.vote().leader_id.node_id == id && voters.len() > 1 && voters.contains(&id) {
            store.resign();
        }
        let peers = Rc::new(Peers::new(id, address.clone(), me.clone()));
        let raft = Raft::new(id, raft_config(&config), Network(peers.clone()), store, machine).await?;
        // openraft's metrics are blank until its task has run.
        raft.with_raft_state(|_| ()).await?;
        let member = Member {
            node: identity.node_id,
            directory: identity.directory,
            address,
            may_vote: config.cluster.controller_listener.is_some(),
            intent: Intent::Stay,
        };
        let (started, state) = (Uring::now(), State::default());
        Ok(Self(Rc::new(Node {
            config,
            me,
            identity,
            id,
            member,
            raft,
            log,
            applied,
            peers,
            started,
            state,
        })))
    }
}

/// `election.rs` does the work of openraft's timers. What is left of them is that a vote is refused for
/// `election_timeout_max` after a leader's last call, and that a call may take `heartbeat_interval`.
fn raft_config(config: &BrokerConfig) -> Arc<Config> {
    Arc::new(Config {
        enable_tick: false,
        enable_elect: false,
        enable_heartbeat: false,
        heartbeat_interval: 60_000,
        election_timeout_min: 0,
        election_timeout_max: 1,
        snapshot_policy: SnapshotPolicy::LogsSinceLast(ENTRIES_BETWEEN_SNAPSHOTS),
        max_in_snapshot_log_to_keep: if config.cluster.has_peers() { ENTRIES_KEPT_FOR_PEERS } else { 0 },
        max_payload_entries: ENTRIES_BETWEEN_SNAPSHOTS,
        ..Config::default()
    })
}

impl MetadataLog for Quorum {
    fn image(&self) -> Image {
        self.0.applied.image.borrow().clone()
    }

    fn roster(&self) -> Roster {
        let seats = seats::seats(self.0.applied.membership.borrow().membership());
        let members = seats.into_iter().map(|(_, seat)| seat).collect();
        Roster { leader: self.0.leader().map(|leader| leader.node), members }
    }

    fn changed(&self) -> &Signal {
        &self.0.applied.changed
    }

    async fn run(&self) -> anyhow::Error {
        let node = &self.0;
        let taking_part = async {
            node.enter().await?;
            let duties = or(node.keep_a_leader(), or(node.keep_time(), node.keep_seats_in_order()));
            or(node.keep_seat(), async { Ok(duties.await) }).await
        };
        let stopped = async {
            let Err(error) = taking_part.await;
            error
        };
        Box::pin(or(node.watch(), stopped)).await
    }

    async fn answer(&self, caller: &Hello, call: Bytes) -> Option<Bytes> {
        Box::pin(self.0.answer(caller, &call)).await
    }

    async fn close(&self) {
        self.0.raft.shutdown().await.ok();
    }

    async fn propose(&self, change: Change) -> Result<bool, NotLeading> {
        self.0.propose(change).await
    }

    async fn change_seat(&self, change: SeatChange) -> Result<Result<(), Refusal>, NotLeading> {
        self.0.change_seat(change).await
    }

    fn report(&self) -> Result<QuorumReport, NotLeading> {
        self.0.report()
    }
}
