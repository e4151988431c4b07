//! The settings that make a node part of a cluster.

use std::time::Duration;

use super::broker::DURATION_MAX;
use super::endpoint::Endpoint;
use super::layers::Layers;
use super::listeners::{Listener, PLAINTEXT};
use super::table;
use crate::types::NodeId;

pub const VOTERS_MAX: usize = 9;

/// `table.rs` explains each field.
#[derive(Clone, Debug, PartialEq)]
pub struct ClusterConfig {
    /// `false` for a node that is only a controller.
    pub is_broker: bool,
    pub controller_listener: Option<Listener>,
    /// The name of the listener that followers connect to.
    pub inter_broker_listener: String,
    /// As listed, this node included if it is one.
    pub voters: Vec<(NodeId, Endpoint)>,
    /// Without this node's own address, as far as that shows without resolving names.
    pub bootstrap_servers: Vec<Endpoint>,
    pub heartbeat_interval: Duration,
    pub session_timeout: Duration,
    pub replica_lag_max: Duration,
    /// How often leadership returns to preferred replicas, if it does.
    pub leader_balance_interval: Option<Duration>,
}

impl ClusterConfig {
    /// The timings of `layers`, for a broker with no peers.
    pub(super) fn alone(layers: &Layers<'_>) -> Self {
        let millis = |setting| Duration::from_millis(layers.get(setting)).min(DURATION_MAX);
        let balance = Duration::from_secs(layers.get(&table::LEADER_BALANCE_SECONDS)).min(DURATION_MAX);
        Self {
            is_broker: true,
            controller_listener: None,
            inter_broker_listener: PLAINTEXT.into(),
            voters: Vec::new(),
            bootstrap_servers: Vec::new(),
            heartbeat_interval: millis(&table::HEARTBEAT_INTERVAL_MS),
            session_timeout: millis(&table::BROKER_SESSION_TIMEOUT_MS),
            replica_lag_max: millis(&table::REPLICA_LAG_MAX_MS),
            leader_balance_interval: layers.get::<bool>(&table::LEADER_BALANCE).then_some(balance),
        }
    }

    /// The addresses of the other nodes that the settings name.
    pub(super) fn others(&self, me: Option<i32>) -> impl Iterator<Item = &Endpoint> {
        let voters = self.voters.iter().filter(move |(id, _)| Some(id.0) != me);
        voters.map(|(_, address)| address).chain(&self.bootstrap_servers)
    }

    /// Whether any other node may call this one.
    pub fn has_peers(&self) -> bool {
        self.controller_listener.is_some() || !self.voters.is_empty() || !self.bootstrap_servers.is_empty()
    }
}

impl Default for ClusterConfig {
    fn default() -> Self {
        Self::alone(&Layers(&[]))
    }
}
