//! A broker's data directories, and which one holds each replica.
//!
//! The home directory has the metadata, and under `drives/` a list for each directory. A replica is on its list
//! before it takes a record, so a drive that is not mounted is noticed, and never taken for an empty one. A broker
//! that has only ever had one directory keeps no lists.

mod relist;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use bytes::{Buf, BufMut, Bytes};
use uuid::Uuid;

use crate::platform::{Platform, random_uuid};
use crate::storage::Envelope;
use crate::types::{PartitionId, uuid_text};

/// In each further directory: the id of the home directory, and its own.
const TAG: Envelope = Envelope { magic: b"WEIRDRIV", version: 1 };
const TAG_NAME: &str = "drive";
const LIST: Envelope = Envelope { magic: b"WEIRLIST", version: 1 };
const LISTS_NAME: &str = "drives";

/// An index into the configuration's directories. The home directory is 0.
pub type DriveId = usize;

pub struct Drives {
    drives: Vec<Drive>,
    placed: BTreeMap<PartitionId, DriveId>,
    /// Whose lists are out of date.
    changed: BTreeSet<DriveId>,
    keeps_lists: bool,
}

struct Drive {
    path: PathBuf,
    id: Uuid,
    is_listed: bool,
    replicas: usize,
}

impl Drives {
    pub fn single(path: PathBuf, id: Uuid) -> Self {
        let drives = vec![Drive { path, id, is_listed: false, replicas: 0 }];
        Self { drives, placed: BTreeMap::new(), changed: BTreeSet::new(), keeps_lists: false }
    }

    /// Checks that the directories are the ones that were here before, or new. It writes nothing.
    pub async fn open<P: Platform>(home: &Path, home_id: Uuid, more: &[PathBuf]) -> anyhow::Result<Self> {
        let (mut all, folder) = (Self::single(home.to_owned(), home_id), home.join(LISTS_NAME));
        for path in more {
            let id = read_tag::<P>(path, home, home_id).await?.unwrap_or_else(random_uuid::<P>);
            if let Some(same) = all.drives.iter().find(|drive| drive.id == id) {
                bail!("{} is a copy of {}; list only one in log.dirs", path.display(), same.path.display());
            }
            all.drives.push(Drive { path: path.clone(), id, is_listed: false, replicas: 0 });
        }
        let names = match P::list(&folder).await {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            listed => listed?,
        };
        for name in names.iter().filter(|name| !name.contains('.')) {
            let file = folder.join(name);
            let list = LIST.load::<P>(&file).await?.and_then(read_list);
            let (path, ids) = list.with_context(|| format!("{} ends too soon", file.display()))?;
            let Some(drive) = all.drives.iter().position(|drive| uuid_text(drive.id) == *name) else {
                bail!(
                    "{path} had {} replicas, and is now empty or not in log.dirs: mount it. If the drive is gone for \
                     good, delete {} to start its replicas empty",
                    ids.len(),
                    file.display()
                );
            };
            all.drives[drive].is_listed = true;
            ids.into_iter().for_each(|id| all.put(id, drive));
        }
        all.changed.clear();
        all.keeps_lists = !more.is_empty() || all.drives[0].is_listed;
        for (index, drive) in all.drives.iter().enumerate().filter(|(_, drive)| !drive.is_listed) {
            let (path, list) = (drive.path.display(), folder.join(uuid_text(drive.id)));
            if index == 0 {
                ensure!(
                    all.drives.iter().all(|drive| !drive.is_listed),
                    "{} is missing: restore it",
                    list.display()
                );
            } else if P::list(&drive.path).await?.iter().any(|name| name == "journal") {
                bail!(
                    "{path} has been given up, or {} is missing: empty the directory, or restore that file",
                    list.display()
                );
            }
        }
        Ok(all)
    }

    /// Brings the lists into line with the replicas that the metadata has at the start, and enrols new
    /// directories. A replica that is on no list after this has no data.
    pub async fn settle<P: Platform>(&mut self, replicas: &BTreeSet<PartitionId>) -> io::Result<()> {
        if !self.drives[0].is_listed {
            replicas.iter().for_each(|id| self.put(*id, 0));
        }
        let gone: Vec<_> = self.placed.keys().filter(|id| !replicas.contains(id)).copied().collect();
        gone.into_iter().for_each(|id| self.forget(id));
        if !self.keeps_lists {
            return Ok(());
        }
        let (home, home_id) = (self.drives[0].path.clone(), self.drives[0].id);
        P::create_dir(&home.join(LISTS_NAME)).await?;
        P::sync(&home).await?;
        for (index, drive) in self.drives.iter().enumerate().filter(|(_, drive)| !drive.is_listed) {
            if index > 0 {
                TAG.save::<P>(
                    &drive.path.join(TAG_NAME),
                    &[*home_id.as_bytes(), *drive.id.as_bytes()].concat(),
                )
                .await?;
            }
            self.changed.insert(index);
        }
        self.save::<P>().await
    }

    pub fn of(&self, id: PartitionId) -> Option<DriveId> {
        self.placed.get(&id).copied()
    }

    /// Finds drives for the replicas that have none. As with shards, a topic is spread before the totals are.
    pub fn place(&mut self, ids: impl Iterator<Item = PartitionId>) {
        let mut by_topic = BTreeMap::new();
        for id in ids {
            if self.placed.contains_key(&id) {
                continue;
            }
            let own = by_topic.entry(id.topic).or_insert_with(|| {
                let mut counts = vec![0_usize; self.drives.len()];
                let siblings =
                    self.placed.range(PartitionId { index: 0, ..id }..=PartitionId { index: i32::MAX, ..id });
                siblings.for_each(|(_, drive)| counts[*drive] += 1);
                counts
            });
            let drive = (0..own.len())
                .min_by_key(|&drive| (own[drive], self.drives[drive].replicas))
                .expect("there is a drive");
            own[drive] += 1;
            self.put(id, drive);
        }
    }

    fn put(&mut self, id: PartitionId, drive: DriveId) {
        self.forget(id);
        self.placed.insert(id, drive);
        self.drives[drive].replicas += 1;
        self.changed.insert(drive);
    }

    pub fn forget(&mut self, id: PartitionId) {
        if let Some(drive) = self.placed.remove(&id) {
            self.drives[drive].replicas -= 1;
            self.changed.insert(drive);
        }
    }

    /// Makes the changed lists durable, the home directory's first.
    pub async fn save<P: Platform>(&mut self) -> io::Result<()> {
        for index in std::mem::take(&mut self.changed).into_iter().filter(|_| self.keeps_lists) {
            let Drive { path, id, .. } = &self.drives[index];
            let (path, mut list) = (path.to_string_lossy(), Vec::new());
            list.put_u32(path.len() as u32);
            list.put_slice(path.as_bytes());
            for (id, _) in self.placed.iter().filter(|(_, drive)| **drive == index) {
                id.put(&mut list);
            }
            LIST.save::<P>(&self.drives[0].path.join(LISTS_NAME).join(uuid_text(*id)), &list).await?;
        }
        Ok(())
    }
}

async fn read_tag<P: Platform>(path: &Path, home: &Path, home_id: Uuid) -> anyhow::Result<Option<Uuid>> {
    let Some(mut tag) = TAG.load::<P>(&path.join(TAG_NAME)).await? else { return Ok(None) };
    let (owner, id) = (Uuid::from_u128(tag.try_get_u128()?), Uuid::from_u128(tag.try_get_u128()?));
    ensure!(
        owner == home_id,
        "{} belongs with metadata that is not in {}: mount the drive that has it, or empty every directory to replace this node",
        path.display(),
        home.display()
    );
    Ok(Some(id))
}

fn read_list(mut list: Bytes) -> Option<(String, Vec<PartitionId>)> {
    let path_bytes = list.try_get_u32().ok()? as usize;
    let (path, mut rest) = list.split_at_checked(path_bytes)?;
    let mut ids = Vec::new();
    while !rest.is_empty() {
        ids.push(PartitionId::take(&mut rest).ok()?);
    }
    Some((String::from_utf8_lossy(path).into_owned(), ids))
}

/// Moves the directory that has the node's identity to the front, so that the order of `log.dirs` is free.
pub fn put_home_first(
    home: &mut PathBuf,
    more: &mut [PathBuf],
    is_home: fn(&Path) -> bool,
) -> anyhow::Result<()> {
    for other in more.iter_mut().filter(|path| is_home(path)) {
        ensure!(
            !is_home(home),
            "{} and {} each belong to a node of their own; list only one in log.dirs",
            home.display(),
            other.display()
        );
        std::mem::swap(home, other);
    }
    // Found before anything is written, or an empty mount point would get an identity of its own.
    let mut all = std::iter::once(&*home).chain(&*more);
    if let Some(orphan) = all.find(|path| !is_home(home) && path.join(TAG_NAME).exists()) {
        bail!(
            "{} belongs with metadata that is in none of log.dirs: mount the drive that has it, or empty every directory to replace this node",
            orphan.display()
        );
    }
    Ok(())
}
