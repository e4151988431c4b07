//! openraft's state machine: the image, rebuilt at each start from the snapshot and the log after it.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use openraft::storage::RaftStateMachine;
use openraft::{
    EntryPayload, LogId, RaftSnapshotBuilder, Snapshot, SnapshotMeta, StorageError, StoredMembership,
};
use serde::{Deserialize, Serialize};

use super::Types;
use super::log_file::metadata_dir;
use super::log_store::failed;
use super::stored::{Id, Member, Members, decode, encode};
use crate::cluster::image::{Image, StoredImage};
use crate::platform::{Budget, Platform};
use crate::storage::{self, Damage, Envelope};

pub const ENVELOPE: Envelope = Envelope { magic: b"WEIRSNAP", version: 1 };

type Outcome<T> = Result<T, StorageError<u64>>;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct StoredSnapshot {
    last: Option<Id>,
    members_since: Option<Id>,
    members: Members,
    image: StoredImage,
}

impl StoredSnapshot {
    fn meta(&self) -> SnapshotMeta<u64, Member> {
        SnapshotMeta {
            last_log_id: self.last.map(Into::into),
            last_membership: StoredMembership::new(
                self.members_since.map(Into::into),
                self.members.clone().into(),
            ),
            snapshot_id: self.last.map_or_else(String::new, |id| format!("{}-{}", id.term, id.index)),
        }
    }
}

/// The snapshot's file. A builder and an installation may overlap, and the newer snapshot must stay.
struct SnapshotFile<P> {
    path: PathBuf,
    turn: Budget,
    saved: RefCell<Option<u64>>,
    platform: PhantomData<P>,
}

impl<P: Platform> SnapshotFile<P> {
    async fn save(&self, last: Option<Id>, payload: &[u8]) -> Outcome<()> {
        let _turn = self.turn.charge(1).await;
        let index = last.map(|id| id.index);
        if index >= *self.saved.borrow() {
            ENVELOPE.save::<P>(&self.path, payload).await.map_err(failed)?;
            self.saved.replace(index);
        }
        Ok(())
    }

    async fn load(&self) -> Result<Option<(StoredSnapshot, Vec<u8>)>, storage::StorageError> {
        let Some(payload) = ENVELOPE.load::<P>(&self.path).await? else { return Ok(None) };
        Ok(Some((decode(&self.path, &payload)?, payload.into())))
    }
}

pub struct Machine<P> {
    file: Rc<SnapshotFile<P>>,
    image: Rc<RefCell<Image>>,
    applied: Option<LogId<u64>>,
    membership: StoredMembership<u64, Member>,
}

impl<P: Platform> Machine<P> {
    /// The snapshot must cover the log through `purged`.
    pub async fn open(data_dir: &Path, purged: Option<Id>) -> Result<Self, storage::StorageError> {
        let path = metadata_dir(data_dir).join("snapshot");
        let file = Rc::new(SnapshotFile {
            path,
            turn: Budget::new(1),
            saved: RefCell::new(None),
            platform: PhantomData,
        });
        let mut machine =
            Self { file, image: Rc::default(), applied: None, membership: StoredMembership::default() };
        if let Some((snapshot, _)) = machine.file.load().await? {
            machine.restore(snapshot);
        }
        if machine.applied.map(|id| id.index) < purged.map(|id| id.index) {
            return Err(
                Damage::whole(&machine.file.path, "it is missing, or older than the log needs").into()
            );
        }
        Ok(machine)
    }

    pub fn image(&self) -> Rc<RefCell<Image>> {
        self.image.clone()
    }

    fn restore(&mut self, snapshot: StoredSnapshot) {
        SnapshotMeta { last_log_id: self.applied, last_membership: self.membership, .. } = snapshot.meta();
        self.image.replace(snapshot.image.into());
    }
}

pub struct Builder<P> {
    file: Rc<SnapshotFile<P>>,
    snapshot: StoredSnapshot,
}

impl<P: Platform> RaftSnapshotBuilder<Types> for Builder<P> {
    async fn build_snapshot(&mut self) -> Outcome<Snapshot<Types>> {
        let payload = encode(&self.snapshot);
        self.file.save(self.snapshot.last, &payload).await?;
        Ok(Snapshot { meta: self.snapshot.meta(), snapshot: Box::new(payload) })
    }
}

impl<P: Platform> RaftStateMachine<Types> for Machine<P> {
    type SnapshotBuilder = Builder<P>;

    async fn applied_state(&mut self) -> Outcome<(Option<LogId<u64>>, StoredMembership<u64, Member>)> {
        Ok((self.applied, self.membership.clone()))
    }

    async fn apply<I: IntoIterator<Item = openraft::Entry<Types>>>(
        &mut self,
        entries: I,
    ) -> Outcome<Vec<bool>> {
        let apply = |entry: openraft::Entry<Types>| {
            self.applied = Some(entry.log_id);
            match entry.payload {
                EntryPayload::Blank => {}
                EntryPayload::Membership(members) => {
                    self.membership = StoredMembership::new(self.applied, members)
                }
                EntryPayload::Normal(change) => {
                    return self.image.borrow_mut().apply(entry.log_id.index, change);
                }
            }
            true
        };
        Ok(entries.into_iter().map(apply).collect())
    }

    async fn get_snapshot_builder(&mut self) -> Builder<P> {
        let snapshot = StoredSnapshot {
            last: self.applied.map(Into::into),
            members_since: self.membership.log_id().map(Into::into),
            members: self.membership.membership().into(),
            image: (&*self.image.borrow()).into(),
        };
        Builder { file: self.file.clone(), snapshot }
    }

    async fn begin_receiving_snapshot(&mut self) -> Outcome<Box<Vec<u8>>> {
        Ok(Box::default())
    }

    async fn install_snapshot(
        &mut self,
        _: &SnapshotMeta<u64, Member>,
        payload: Box<Vec<u8>>,
    ) -> Outcome<()> {
        let snapshot: StoredSnapshot = decode(&self.file.path, &payload).map_err(failed)?;
        self.file.save(snapshot.last, &payload).await?;
        self.restore(snapshot);
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> Outcome<Option<Snapshot<Types>>> {
        let loaded = self.file.load().await.map_err(failed)?;
        Ok(loaded.map(|(snapshot, payload)| Snapshot { meta: snapshot.meta(), snapshot: Box::new(payload) }))
    }
}
