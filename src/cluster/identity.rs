//! A data directory's identity: which cluster, node and Raft member it belongs to. It is given once.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::bail;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::quorum::{self, decode, encode};
use crate::platform::{Platform, random_uuid};
use crate::storage::{Damage, Envelope, StorageError};
use crate::types::NodeId;

const ENVELOPE: Envelope = Envelope { magic: b"WEIRIDEN", version: 1 };

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Identity {
    /// Empty until the node has founded or found its cluster.
    pub cluster_id: Option<String>,
    pub node_id: NodeId,
    pub directory: Uuid,
    /// Never reused: a node that loses its disk has lost its votes too, and must return as a stranger.
    pub raft_id: u64,
}

impl Identity {
    pub fn path(data_dir: &Path) -> PathBuf {
        data_dir.join("identity")
    }

    /// For a directory that has been used.
    pub async fn load<P: Platform>(data_dir: &Path) -> Result<Self, StorageError> {
        Ok(Self::read::<P>(data_dir)
            .await?
            .ok_or_else(|| Damage::whole(&Self::path(data_dir), "the file is missing"))?)
    }

    async fn read<P: Platform>(data_dir: &Path) -> Result<Option<Self>, StorageError> {
        let path = Self::path(data_dir);
        Ok(ENVELOPE.load::<P>(&path).await?.map(|payload| decode(&path, &payload)).transpose()?)
    }

    pub async fn save<P: Platform>(&self, data_dir: &Path) -> io::Result<()> {
        ENVELOPE.save::<P>(&Self::path(data_dir), &encode(self)).await
    }

    /// Reads the directory's identity, or gives an unused directory one.
    pub async fn establish<P: Platform>(data_dir: &Path, node_id: Option<NodeId>) -> anyhow::Result<Self> {
        if let Some(identity) = Self::read::<P>(data_dir).await? {
            if let Some(configured) = node_id.filter(|id| *id != identity.node_id) {
                let (dir, stored) = (data_dir.display(), identity.node_id);
                bail!(
                    "{dir} belongs to node {stored}, and node.id is {configured}: set node.id={stored}, or use another directory"
                );
            }
            return Ok(identity);
        }
        // The metadata log comes first, so an identity without one is always a loss.
        if !quorum::create_empty_log::<P>(data_dir).await? {
            bail!(
                "{} is missing from a directory that has been used: restore it, run `weirlog repair`, or in a cluster empty the directory",
                Self::path(data_dir).display()
            );
        }
        let identity = Self {
            cluster_id: None,
            node_id: node_id.unwrap_or_default(),
            directory: random_uuid::<P>(),
            raft_id: P::random(),
        };
        identity.save::<P>(data_dir).await?;
        Ok(identity)
    }

    /// Makes the directory a cluster's, durably and for good.
    pub async fn join<P: Platform>(&mut self, data_dir: &Path, cluster_id: String) -> io::Result<()> {
        assert!(self.cluster_id.as_ref().is_none_or(|id| *id == cluster_id), "a node has one cluster");
        let joined = Self { cluster_id: Some(cluster_id), ..self.clone() };
        joined.save::<P>(data_dir).await?;
        *self = joined;
        Ok(())
    }
}
