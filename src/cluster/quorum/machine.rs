//! openraft's state machine: the image, rebuilt at each start from the snapshot and the log after it.

use std::cell::{Cell, RefCell};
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
use crate::platform::{Budget, Platform, Signal};
use crate::storage::{self, Damage, Envelope};

pub const ENVELOPE: Envelope = Envelope { magic: b"WEIRSNAP", version: 1 };

type Outcome<T> = Result<T, StorageError<u64>>;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StoredSnapshot {
    pub last: Option<Id>,
    pub members_since: Option<Id>,
    pub members: Members,
    pub image: StoredImage,
}

pub fn snapshot_path(data_dir: &Path) -> PathBuf {
    metadata_dir(data_dir).join("snapshot")
}

pub fn too_old(snapshot: &Path) -> Damage {
    Damage::whole(snapshot, "it is missing, or older than the log needs")
}

impl StoredSnapshot {
    pub fn meta(&self) -> SnapshotMeta<u64, Member> {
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

/// How much of the log the snapshot on disk covers.
#[derive(Default)]
pub struct Coverage {
    through: Cell<Option<u64>>,
    failed: Cell<bool>,
    changed: Signal,
}

impl Coverage {
    /// Waits for a snapshot that is being saved. `false` if it could not be.
    pub async fn reaches(&self, index: u64) -> bool {
        self.changed.until(|| self.failed.get() || self.through.get() >= Some(index)).await;
        !self.failed.get()
    }
}

/// The snapshot's file. A builder and an installation may overlap, and the newer snapshot must stay.
struct SnapshotFile<P> {
    path: PathBuf,
    turn: Budget,
    coverage: Rc<Coverage>,
    platform: PhantomData<P>,
}

impl<P: Platform> SnapshotFile<P> {
    async fn save(&self, last: Option<Id>, payload: &[u8]) -> Outcome<()> {
        let _turn = self.turn.charge(1).await;
        let index = last.map(|id| id.index);
        if index < self.coverage.through.get() {
            return Ok(());
        }
        let saved = ENVELOPE.save::<P>(&self.path, payload).await;
        match saved {
            Ok(()) => self.coverage.through.set(index),
            Err(_) => self.coverage.failed.set(true),
        }
        self.coverage.changed.raise();
        saved.map_err(failed)
    }

    async fn load(&self) -> Result<Option<(StoredSnapshot, Vec<u8>)>, storage::StorageError> {
        let Some(payload) = ENVELOPE.load::<P>(&self.path).await? else { return Ok(None) };
        Ok(Some((decode(&self.path, &payload)?, payload.into())))
    }
}

/// What the committed entries have built so far.
#[derive(Default)]
pub struct Applied {
    pub last: Cell<Option<LogId<u64>>>,
    pub image: RefCell<Image>,
    pub membership: RefCell<StoredMembership<u64, Member>>,
    pub changed: Signal,
}

impl Applied {
    pub fn index(&self) -> Option<u64> {
        self.last.get().map(|id| id.index)
    }
}

pub struct Machine<P> {
    file: Rc<SnapshotFile<P>>,
    pub applied: Rc<Applied>,
}

impl<P: Platform> Machine<P> {
    /// The snapshot must cover the log through `purged`.
    pub async fn open(data_dir: &Path, purged: Option<Id>) -> Result<Self, storage::StorageError> {
        let file = Rc::new(SnapshotFile {
            path: snapshot_path(data_dir),
            turn: Budget::new(1),
            coverage: Rc::default(),
            platform: PhantomData,
        });
        let machine = Self { file, applied: Rc::default() };
        if let Some((snapshot, _)) = machine.file.load().await? {
            machine.restore(snapshot);
        }
        machine.file.coverage.through.set(machine.applied.index());
        if machine.applied.index() < purged.map(|id| id.index) {
            return Err(too_old(&machine.file.path).into());
        }
        Ok(machine)
    }

    pub fn coverage(&self) -> Rc<Coverage> {
        self.file.coverage.clone()
    }

    fn restore(&self, snapshot: StoredSnapshot) {
        let meta = snapshot.meta();
        self.applied.last.set(meta.last_log_id);
        self.applied.membership.replace(meta.last_membership);
        self.applied.image.replace(snapshot.image.into());
        self.applied.changed.raise();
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
        Ok((self.applied.last.get(), self.applied.membership.borrow().clone()))
    }

    async fn apply<I: IntoIterator<Item = openraft::Entry<Types>>>(
        &mut self,
        entries: I,
    ) -> Outcome<Vec<bool>> {
        let apply = |entry: openraft::Entry<Types>| {
            self.applied.last.set(Some(entry.log_id));
            match entry.payload {
                EntryPayload::Blank => {}
                EntryPayload::Membership(members) => {
                    self.applied.membership.replace(StoredMembership::new(Some(entry.log_id), members));
                }
                EntryPayload::Normal(change) => {
                    return self.applied.image.borrow_mut().apply(entry.log_id.index, change);
                }
            }
            true
        };
        let outcomes = entries.into_iter().map(apply).collect();
        self.applied.changed.raise();
        Ok(outcomes)
    }

    async fn get_snapshot_builder(&mut self) -> Builder<P> {
        let membership = self.applied.membership.borrow();
        let snapshot = StoredSnapshot {
            last: self.applied.last.get().map(Into::into),
            members_since: membership.log_id().map(Into::into),
            members: membership.membership().into(),
            image: (&*self.applied.image.borrow()).into(),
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
