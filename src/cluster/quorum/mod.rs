//! The metadata log, run by openraft. Nothing outside this module knows that library.

mod log_file;
mod log_store;
mod machine;
mod runtime;
mod stored;
#[cfg(test)]
mod tests;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use anyhow::Context;
use bytes::Bytes;
use openraft::error::{Fatal, RPCError, RaftError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, VoteRequest, VoteResponse,
};
use openraft::{Config, Raft, RaftNetwork, RaftNetworkFactory, ServerState, Snapshot, SnapshotPolicy, Vote};

pub use log_file::create_empty_log;
pub use stored::{decode, encode};

use super::image::{Change, Image};
use super::log::{self, NotLeading, QuorumReport, Roster, Seat, SeatChange};
use super::{Identity, Refusal};
use crate::config::{BrokerConfig, Endpoint};
use crate::peer::{Hello, Me};
use crate::platform::uring::Uring;
use crate::platform::{Platform, Signal, random_uuid};
use crate::storage::StorageError;
use crate::types::uuid_text;
use log_store::LogStore;
use machine::Machine;
use stored::Member;

openraft::declare_raft_types!(
    Types: D = Change, R = bool, Node = Member, SnapshotData = Vec<u8>, AsyncRuntime = runtime::Runtime
);

/// The log is held in memory, and a start adds an entry that may name every partition, so keep it short.
const ENTRIES_BETWEEN_SNAPSHOTS: u64 = 64;

#[derive(Clone)]
pub struct Quorum {
    raft: Raft<Types>,
    image: Rc<RefCell<Image>>,
    seat: Seat,
    changed: Rc<Signal>,
}

impl Quorum {
    /// Opens the log, founding a quorum of one if it is new, and waits until this node leads and has applied it.
    pub async fn open(
        config: Arc<BrokerConfig>,
        mut identity: Identity,
        me: Arc<Me>,
        address: Option<Endpoint>,
    ) -> anyhow::Result<Self> {
        let data_dir = &config.data_dir;
        if identity.cluster_id.is_none() {
            let id = uuid_text(random_uuid::<Uring>());
            identity.join::<Uring>(data_dir, id.clone()).await?;
            me.cluster_id.get_or_init(|| id);
        }
        let seat = Seat { node: identity.node_id, directory: identity.directory, address, voter: true };
        let store = LogStore::<Uring>::open(data_dir).await?;
        let machine = Machine::<Uring>::open(data_dir, store.purged()).await?;
        let image = machine.image();
        let config = Config {
            heartbeat_interval: 100,
            election_timeout_min: 300,
            election_timeout_max: 600,
            snapshot_policy: SnapshotPolicy::LogsSinceLast(ENTRIES_BETWEEN_SNAPSHOTS),
            max_in_snapshot_log_to_keep: 0,
            ..Config::default()
        };
        let raft = Raft::new(identity.raft_id, Arc::new(config.validate()?), NoPeers, store, machine).await?;
        if !raft.is_initialized().await? {
            raft.initialize(BTreeMap::from([(identity.raft_id, Member { node: identity.node_id })])).await?;
        }
        raft.wait(None).state(ServerState::Leader, "leading a quorum of one").await?;
        raft.ensure_linearizable().await?;
        Ok(Self { raft, image, seat, changed: Rc::default() })
    }
}

pub async fn verify_files<P: Platform>(data_dir: &Path) -> Result<(), StorageError> {
    log_file::LogFile::<P>::read(&log_file::log_path(data_dir)).await?;
    machine::ENVELOPE.load::<P>(&log_file::metadata_dir(data_dir).join("snapshot")).await.map(drop)
}

impl log::MetadataLog for Quorum {
    fn image(&self) -> Image {
        self.image.borrow().clone()
    }

    fn roster(&self) -> Roster {
        Roster { leader: Some(self.seat.node), members: vec![self.seat.clone()] }
    }

    fn changed(&self) -> &Signal {
        &self.changed
    }

    async fn run(&self) -> anyhow::Error {
        let stopped = self.raft.wait(None).metrics(|now| now.running_state.is_err(), "a failure").await;
        anyhow::anyhow!("the metadata log has failed: {:?}", stopped.map(|now| now.running_state))
    }

    async fn answer(&self, _: &Hello, _: Bytes) -> Option<Bytes> {
        None
    }

    async fn close(&self) {
        self.raft.shutdown().await.ok();
    }

    async fn propose(&self, change: Change) -> Result<bool, NotLeading> {
        let applied = self.raft.client_write(change).await.map_err(|_| NotLeading)?.data;
        self.changed.raise();
        Ok(applied)
    }

    async fn change_seat(&self, _: SeatChange) -> Result<Result<(), Refusal>, NotLeading> {
        Err(NotLeading)
    }

    fn report(&self) -> Result<QuorumReport, NotLeading> {
        Err(NotLeading)
    }
}

/// The network of a quorum whose only member is this node. openraft has no reason to call it.
struct NoPeers;

fn no_peers() -> Unreachable {
    Unreachable::new(&io::Error::other("this broker has no peer listener"))
}

impl RaftNetworkFactory<Types> for NoPeers {
    type Network = Self;

    async fn new_client(&mut self, _: u64, _: &Member) -> Self {
        Self
    }
}

type CallError = RPCError<u64, Member, RaftError<u64>>;

impl RaftNetwork<Types> for NoPeers {
    async fn append_entries(
        &mut self,
        _: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendEntriesResponse<u64>, CallError> {
        Err(no_peers().into())
    }

    async fn vote(&mut self, _: VoteRequest<u64>, _: RPCOption) -> Result<VoteResponse<u64>, CallError> {
        Err(no_peers().into())
    }

    async fn full_snapshot(
        &mut self,
        _: Vote<u64>,
        _: Snapshot<Types>,
        _: impl Future<Output = ReplicationClosed> + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<u64>, StreamingError<Types, Fatal<u64>>> {
        Err(no_peers().into())
    }
}
