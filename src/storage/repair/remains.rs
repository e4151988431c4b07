//! Reads a journal's folder for all that it still says.

use std::collections::BTreeMap;
use std::path::Path;

use crate::platform::Platform;
use crate::storage::checkpoint::{self, Checkpoint, Covered, journal_dir};
use crate::storage::journal_count::{self, JournalCount};
use crate::storage::journal_scan::{self, Entries};
use crate::storage::{Damage, LogSpec, StorageError, clean_stop, held, journal};
use crate::types::{Offset, PartitionId, Position};

#[derive(Default)]
pub struct Remains {
    /// Only the marks that are known to be the newest.
    pub last: Checkpoint,
    /// Where each log started, by any mark.
    pub starts: BTreeMap<PartitionId, Offset>,
    pub entries: Entries,
    pub marks_lost: bool,
    /// Acknowledged entries may be missing, of any log.
    pub entries_lost: bool,
    pub damage: Vec<Damage>,
}

impl Remains {
    pub async fn read<P: Platform>(data_dir: &Path, specs: &[LogSpec]) -> Result<Self, StorageError> {
        let (mut remains, dir) = (Self::default(), journal_dir(data_dir));
        P::create_dir(&dir).await?;
        P::sync(data_dir).await?;
        let names = P::list(&dir).await?;
        let (run, covered) = remains.read_checkpoints::<P>(data_dir, &names).await?;
        let shards = remains.last.shards;
        let journals = journal::files_by_shard(&dir, &names, shards);
        for spec in specs.iter().filter(|spec| !remains.last.unfinished.contains(&spec.id)) {
            let held = StorageError::noting(
                held::load::<P>(&held::path(data_dir, spec.id)).await,
                &mut remains.damage,
            )?;
            remains.entries_lost |= held.is_none();
            remains.entries.insert(spec.id, held.unwrap_or_default());
        }

        let read = async |path: &Path, bytes| Ok(P::read(path, Position(0), bytes).await?.into());
        let mut damage = Vec::new();
        for (shard, files) in &journals {
            let count = JournalCount::verified::<P>(data_dir, *shard, shards).await;
            // A count that has rotted says nothing against the files beside it. One that is gone may not have gone alone.
            let has_count = names.iter().any(|name| journal_count::shard_of(name) == Some(*shard));
            let has_rotted = has_count
                && matches!(&count, Err(StorageError::Damaged(it)) if it.path == journal_count::path(data_dir, *shard));
            let is_harmless = *shard >= shards || (has_rotted && !files.is_empty());
            StorageError::noting(count, if is_harmless { &mut remains.damage } else { &mut damage })?;
            let covered = covered.get(shard);
            let mut found = None;
            if let Some((run, covered)) = run.zip(covered) {
                found = StorageError::noting(
                    journal_scan::scan::<P>(files, run, covered, read).await,
                    &mut damage,
                )?;
            }
            let found = match found {
                Some(found) => found,
                None => journal_scan::salvage::<P>(files, run, &covered.cloned().unwrap_or_default()).await?,
            };
            found
                .into_iter()
                .for_each(|(id, entries)| remains.entries.entry(id).or_default().extend(entries));
        }
        remains.entries.values_mut().for_each(|entries| entries.sort_by_key(|entry| entry.after));
        remains.entries_lost |= !damage.is_empty() && !clean_stop::is_marked::<P>(data_dir).await;
        remains.entries_lost |=
            remains.marks_lost && journals.values().all(Vec::is_empty) && !specs.is_empty();
        remains.damage.extend(damage);
        Ok(remains)
    }

    /// The partitions that any checkpoint still marks.
    pub async fn marked<P: Platform>(data_dir: &Path) -> Result<Vec<PartitionId>, StorageError> {
        let (mut remains, dir) = (Self::default(), journal_dir(data_dir));
        P::create_dir(&dir).await?;
        remains.read_checkpoints::<P>(data_dir, &P::list(&dir).await?).await?;
        Ok(remains.starts.into_keys().collect())
    }

    /// Returns the last run, and what each shard's checkpoint covers, where those are known.
    async fn read_checkpoints<P: Platform>(
        &mut self,
        data_dir: &Path,
        names: &[String],
    ) -> Result<(Option<u64>, BTreeMap<usize, Covered>), StorageError> {
        let path = checkpoint::start_path(data_dir);
        let missing = || Damage::whole(&path, "the file is missing").into();
        let start = Checkpoint::load::<P>(&path).await.and_then(|start| start.ok_or_else(missing));
        let start = StorageError::noting(start, &mut self.damage)?;
        let mut own = BTreeMap::new();
        let shards = start.as_ref().map_or(0, |start| start.shards);
        let left = journal::files_by_shard(&journal_dir(data_dir), names, 0);
        for shard in journal::files_by_shard(&journal_dir(data_dir), names, shards).into_keys() {
            let path = checkpoint::shard_path(data_dir, shard);
            if !left.contains_key(&shard) {
                self.damage.push(Damage::whole(&path, "all files of its shard are missing"));
            }
            let loaded = Checkpoint::load::<P>(&path).await;
            own.extend(StorageError::noting(loaded, &mut self.damage)?.map(|it| (shard, it)));
        }
        let run = start.iter().chain(own.values().flatten()).map(|it| it.run).next();
        self.last = start.unwrap_or_default();
        self.note_starts();
        self.marks_lost = !self.damage.is_empty();
        if self.marks_lost {
            self.last.marks.clear();
        }
        self.last.run = run.unwrap_or_default();
        let covered = self.last.add(own);
        self.note_starts();
        Ok((run, covered))
    }

    fn note_starts(&mut self) {
        self.starts.extend(self.last.marks.iter().map(|(id, mark)| (*id, mark.layout.start)));
    }
}
