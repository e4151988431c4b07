//! The settings that make a node part of a cluster.

use std::time::Duration;

use super::endpoint::Endpoint;
use super::listeners::Listener;
use crate::types::NodeId;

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
    /// Without this node's own address.
    pub bootstrap_servers: Vec<Endpoint>,
    pub heartbeat_interval: Duration,
    pub session_timeout: Duration,
    pub replica_lag_max: Duration,
    /// How often leadership returns to preferred replicas, if it does.
    pub leader_balance_interval: Option<Duration>,
}

impl ClusterConfig {
    /// Whether any other node may call this one.
    pub fn has_peers(&self) -> bool {
        self.controller_listener.is_some() || !self.voters.is_empty() || !self.bootstrap_servers.is_empty()
    }
}

impl Default for ClusterConfig {
    fn default() -> Self {
        Self {
            is_broker: true,
            controller_listener: None,
            inter_broker_listener: "PLAINTEXT".into(),
            voters: Vec::new(),
            bootstrap_servers: Vec::new(),
            heartbeat_interval: Duration::from_millis(100),
            session_timeout: Duration::from_millis(600),
            replica_lag_max: Duration::from_secs(3),
            leader_balance_interval: Some(Duration::from_secs(5)),
        }
    }
}
