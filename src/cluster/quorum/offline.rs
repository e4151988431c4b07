//! Reads the metadata's files without a quorum, for all that they still say, and starts a lone node's over.

use std::io;
use std::path::Path;

use openraft::EntryPayload;
use uuid::Uuid;

use super::log_file::{LogFile, log_path};
use super::log_store::{Contents, LogStore};
use super::machine::{self, StoredSnapshot};
use super::stored::{Id, Member, Members, decode, encode};
use super::survey::cluster_id_of;
use super::{Membership, Types};
use crate::cluster::Identity;
use crate::cluster::image::{Change, Image};
use crate::platform::{Platform, read_if_present, replace_file};
use crate::storage::{Damage, StorageError};
use crate::types::NodeId;

#[derive(Default)]
pub struct StoredMetadata {
    /// As far as the committed entries lead without a break.
    pub image: Image,
    /// The changes that can be read beyond that.
    pub later: Vec<Change>,
    pub damage: Vec<Damage>,
    members: Option<Membership>,
    last: Option<Id>,
}

impl StoredMetadata {
    pub async fn read<P: Platform>(data_dir: &Path) -> Result<Self, StorageError> {
        let (mut metadata, mut log) = (Self::default(), Contents::default());
        let (log_path, snapshot_path) = (log_path(data_dir), machine::snapshot_path(data_dir));
        let frames = match StorageError::noting(LogFile::<P>::read(&log_path).await, &mut metadata.damage)? {
            Some(frames) => frames,
            None => LogFile::<P>::salvage(&log_path).await?,
        };
        frames.iter().try_for_each(|frame| log.replay(&log_path, frame))?;

        let loaded =
            StorageError::noting(machine::ENVELOPE.load::<P>(&snapshot_path).await, &mut metadata.damage)?;
        if let Some(Some(payload)) = &loaded {
            let StoredSnapshot { last, members, image, .. } = decode(&snapshot_path, payload)?;
            (metadata.last, metadata.members, metadata.image) = (last, Some(members.into()), image.into());
        }
        let index = |id: Option<Id>| id.map(|id| id.index);
        let mut applied = index(metadata.last);
        if loaded.is_some() && applied < index(log.purged) {
            metadata.damage.push(machine::too_old(&snapshot_path));
        }
        for (at, entry) in log.entries.split_off(&applied.map_or(0, |index| index + 1)) {
            let follows = at == applied.map_or(0, |index| index + 1) && Some(at) <= index(log.committed);
            (applied, metadata.last) = (if follows { Some(at) } else { applied }, Some(entry.id));
            match openraft::Entry::<Types>::from(entry).payload {
                EntryPayload::Normal(change) if follows => drop(metadata.image.apply(at, change)),
                EntryPayload::Normal(change) => metadata.later.push(change),
                EntryPayload::Membership(members) => metadata.members = Some(members),
                EntryPayload::Blank => {}
            }
        }
        Ok(metadata)
    }

    /// Whether anything shows that the node has had others in its cluster.
    pub fn shows_peers(&self, identity: Option<&Identity>) -> bool {
        let founded_alone =
            |it: &Identity| it.cluster_id.as_ref().is_none_or(|id| *id == cluster_id_of(&alone(it)));
        self.image.brokers.len() > 1
            || match &self.members {
                Some(members) => members.nodes().count() > 1,
                None => !identity.is_none_or(founded_alone),
            }
    }

    /// A lone node's, if the metadata has it.
    pub fn identity(&self) -> Option<Identity> {
        let (raft_id, member) = self.members.as_ref()?.nodes().next()?;
        Some(Self::lone_identity(member.node, member.directory, *raft_id))
    }

    pub fn lone_identity(node_id: NodeId, directory: Uuid, raft_id: u64) -> Identity {
        let identity = Identity { cluster_id: None, node_id, directory, raft_id };
        Identity { cluster_id: Some(cluster_id_of(&alone(&identity))), ..identity }
    }

    /// Makes the files say that a quorum of this node alone has built `image`. The old ones stay beside them.
    pub async fn start_over<P: Platform>(
        &self,
        data_dir: &Path,
        identity: &Identity,
        image: &Image,
    ) -> io::Result<()> {
        let (log_path, snapshot_path) = (log_path(data_dir), machine::snapshot_path(data_dir));
        P::create_dir(log_path.parent().expect("a file has a directory")).await?;
        P::sync(data_dir).await?;
        for path in [&log_path, &snapshot_path] {
            if let Some(old) = read_if_present::<P>(path).await? {
                replace_file::<P>(&path.with_extension(format!("{}.damaged", image.version)), old).await?;
            }
        }
        let last = Id {
            term: self.last.map_or(0, |id| id.term) + 1,
            leader: identity.raft_id,
            index: image.version,
        };
        let members = self.members.as_ref().map_or_else(|| alone(identity), Into::into);
        let snapshot =
            StoredSnapshot { last: Some(last), members_since: Some(last), members, image: image.into() };
        machine::ENVELOPE.save::<P>(&snapshot_path, &encode(&snapshot)).await?;
        LogStore::<P>::start_after(&log_path, last).await
    }
}

fn alone(identity: &Identity) -> Members {
    let member = Member { node: identity.node_id, directory: identity.directory, ..Member::default() };
    let nodes = std::collections::BTreeMap::from([(identity.raft_id, member)]);
    (&Membership::new(vec![[identity.raft_id].into()], nodes)).into()
}
