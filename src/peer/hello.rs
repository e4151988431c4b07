//! The handshake: who calls, from which cluster, whom, and what for.

use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};

use crate::security::{Access, Security};
use crate::types::NodeId;

/// Starts the first frame each way. Read as a Kafka request, it has key -1, which none has.
pub(super) const MAGIC: &[u8] = b"\xFF\xFFWEIRPEER";
pub(super) const VERSION: u32 = 1;
pub(super) const HELLO_MAX_BYTES: usize = 4096;
const CLUSTER_ID_MAX_BYTES: usize = 64;

/// Whether a connection's first frame starts as a peer's does.
pub fn is_hello(frame: &[u8]) -> bool {
    frame.starts_with(MAGIC)
}

pub fn is_cluster_id(text: &str) -> bool {
    text.len() <= CLUSTER_ID_MAX_BYTES
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
}

/// This node, as every one of its threads presents it.
pub struct Me {
    pub node: NodeId,
    /// Empty until the node has founded or found its cluster.
    pub cluster_id: OnceLock<String>,
    pub security: Arc<Security>,
}

/// What all the calls on a connection are for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    /// The only one that is open to a node without a cluster.
    Quorum,
    Controller,
    Heartbeats {
        broker_epoch: u64,
    },
    Replication {
        broker_epoch: u64,
    },
    Watermarks,
    Transactions,
}

impl Purpose {
    /// Whether it belongs on the inter-broker listener.
    pub fn is_for_brokers(self) -> bool {
        matches!(self, Self::Replication { .. } | Self::Watermarks | Self::Transactions)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hello {
    pub(super) version: u32,
    pub cluster_id: Option<String>,
    pub from: NodeId,
    /// Whom the caller expects, if it knows.
    pub(super) to: Option<NodeId>,
    pub purpose: Purpose,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) logs_in: bool,
}

impl Me {
    pub(super) fn hello(&self, to: Option<NodeId>, purpose: Purpose) -> Hello {
        Hello {
            version: VERSION,
            cluster_id: self.cluster_id.get().cloned(),
            from: self.node,
            to,
            purpose,
            logs_in: false,
        }
    }

    pub(super) fn access(&self, purpose: Purpose) -> &Access {
        if purpose.is_for_brokers() { &self.security.to_brokers } else { &self.security.to_quorum }
    }

    /// The reason to refuse a caller, in words for the logs of both nodes.
    pub(super) fn objection(&self, hello: &Hello) -> Option<String> {
        let (me, caller) = (self.node, hello.from);
        Some(match (self.cluster_id.get(), &hello.cluster_id, hello.to) {
            _ if hello.version != VERSION => {
                format!(
                    "node {me} speaks peer protocol {VERSION}, and node {caller} speaks {}",
                    hello.version
                )
            }
            (_, Some(theirs), _) if !is_cluster_id(theirs) => {
                format!("node {caller} gave a malformed cluster id")
            }
            (Some(ours), Some(theirs), _) if ours != theirs => {
                format!("node {me} belongs to cluster {ours}, and node {caller} to cluster {theirs}")
            }
            (.., Some(wanted)) if wanted != me => {
                format!("node {caller} expects node {wanted} at this address, which is node {me}'s")
            }
            (Some(_), Some(_), _) => return None,
            _ if hello.purpose == Purpose::Quorum => return None,
            (None, ..) => format!("node {me} has not joined a cluster yet"),
            (_, None, _) => format!("node {caller} has not joined a cluster yet"),
        })
    }
}
