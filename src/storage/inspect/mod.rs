//! Reads and verifies stored files without a broker. It opens nothing for writing, and goes on after damage.

mod partition;
mod segment;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::checkpoint::{self, Checkpoint, Mark, journal_dir};
use super::folder::{self, Folder, partition_index};
use super::journal_count::JournalCount;
use super::journal_scan::Entry;
use super::{Damage, StorageError, journal, journal_scan};
use crate::platform::Platform;
use crate::record::{Batch, BatchHeader, Inflater, Record};
use crate::types::{Offset, PartitionId, Position, TopicId};

/// What a segment or a partition holds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Contents {
    pub first: Offset,
    /// The offset after the last.
    pub end: Offset,
    pub segments: u64,
    pub batches: u64,
    pub records: u64,
    pub bytes: u64,
    /// Records past `end` that only the journal holds.
    pub journaled: u64,
}

pub enum Finding<'a> {
    Batch(Position, Batch<'a>),
    Record(&'a BatchHeader, &'a Record<'a>),
    Segment(&'a str, Contents),
    Partition(&'a str, Contents),
    /// Something that a broker would not serve, or not start on.
    Problem(String),
    /// Something that a crash or a running broker explains.
    Note(String),
}

pub struct Inspector<'a> {
    report: &'a mut dyn FnMut(Finding<'_>),
    inflater: Inflater,
    /// By topic id and partition, as are the next two.
    marks: BTreeMap<(String, i32), Mark>,
    journaled: BTreeMap<(String, i32), Vec<Entry>>,
    /// Logs whose folders have yet to follow a cut or a removal.
    unfinished: BTreeSet<(String, i32)>,
}

fn name_of(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

/// Whether a directory with these names is a broker's.
pub fn is_data_dir(names: &[String]) -> bool {
    names.iter().any(|name| matches!(name.as_str(), "identity" | "journal" | "meta.properties"))
}

/// What is wrong with one partition's folder. `with_notes` adds what a crash would explain.
pub(super) async fn flaws<P: Platform>(
    folder: &Folder,
    id: PartitionId,
    mark: Option<Mark>,
    with_notes: bool,
) -> Vec<String> {
    let mut flaws = Vec::new();
    let mut report = |finding: Finding<'_>| match finding {
        Finding::Problem(text) => flaws.push(text),
        Finding::Note(text) if with_notes => flaws.push(text),
        _ => {}
    };
    let mut inspector = Inspector::new(&mut report);
    inspector.marks.extend(mark.map(|mark| ((id.topic.to_string(), id.index), mark)));
    inspector.check_partition::<P>(folder).await;
    flaws
}

impl<'a> Inspector<'a> {
    pub fn new(report: &'a mut dyn FnMut(Finding<'_>)) -> Self {
        Self {
            report,
            inflater: Inflater::default(),
            marks: BTreeMap::new(),
            journaled: BTreeMap::new(),
            unfinished: BTreeSet::new(),
        }
    }

    fn problem(&mut self, problem: impl ToString) {
        (self.report)(Finding::Problem(problem.to_string()));
    }

    /// One segment, by the path of its log. A file of any other name is read as batches without indexes.
    pub async fn segment<P: Platform>(&mut self, path: &Path) {
        let folder = Folder(path.parent().unwrap_or(path).to_owned());
        self.read_journal::<P>(folder.0.parent().unwrap_or(path)).await.ok();
        let mark = self.key_of::<P>(&folder).await.and_then(|key| self.marks.remove(&key));
        let base = folder::parse_name(name_of(path)).map(|(base, _)| base);
        self.check_segment::<P>(path, base, mark.as_ref().map(|mark| &mark.layout)).await;
    }

    pub async fn partition<P: Platform>(&mut self, path: &Path) {
        self.read_journal::<P>(path.parent().unwrap_or(path)).await.ok();
        self.check_partition::<P>(&Folder(path.to_owned())).await;
    }

    /// The journal and every partition. `names` are the directory's. `listed` has the folder's name for each partition
    /// that the metadata gives this node.
    pub async fn data_dir<P: Platform>(
        &mut self,
        path: &Path,
        names: &[String],
        listed: &BTreeMap<PartitionId, String>,
    ) {
        if names.iter().any(|name| name == "identity" || name == "journal")
            && let Err(error) = self.read_journal::<P>(path).await
        {
            self.problem(error);
        }
        for name in names.iter().filter(|name| partition_index(name).is_some()) {
            self.check_partition::<P>(&Folder(path.join(name))).await;
        }
        for (topic, index) in std::mem::take(&mut self.marks).into_keys() {
            match TopicId::from_text(&topic).and_then(|topic| listed.get(&PartitionId { topic, index })) {
                Some(name) if names.contains(name) => {}
                Some(name) => self.problem(Damage::whole(&path.join(name), "the folder is missing")),
                None => (self.report)(Finding::Note(format!(
                    "partition {index} of the topic with id {topic} has no folder, which is right only if it was deleted"
                ))),
            }
        }
    }

    async fn key_of<P: Platform>(&self, folder: &Folder) -> Option<(String, i32)> {
        Some((folder.identity::<P>().await.ok()??, partition_index(name_of(&folder.0))?))
    }

    /// Takes in the marks, and what the journal holds of each partition.
    async fn read_journal<P: Platform>(&mut self, data_dir: &Path) -> Result<(), StorageError> {
        let (dir, path) = (journal_dir(data_dir), checkpoint::start_path(data_dir));
        let mut start =
            Checkpoint::load::<P>(&path).await?.ok_or_else(|| Damage::whole(&path, "the file is missing"))?;
        let journals = journal::files_by_shard(&dir, &P::list(&dir).await?, start.shards);
        let covered = start.add_shards::<P>(data_dir, journals.keys().copied()).await?;
        let key = |id: PartitionId| (id.topic.to_string(), id.index);
        let settled = start.marks.into_iter().filter(|(id, _)| !start.unfinished.contains(id));
        self.marks.extend(settled.map(|(id, mark)| (key(id), mark)));
        self.unfinished.extend(start.unfinished.into_iter().map(key));
        let read = async |path: &Path, bytes| Ok(P::read(path, Position(0), bytes).await?.into());
        for (shard, files) in &journals {
            JournalCount::verified::<P>(data_dir, *shard, start.shards).await?;
            let entries = journal_scan::scan::<P>(files, start.run, &covered[shard], read).await?;
            self.journaled.extend(entries.into_iter().map(|(id, entries)| (key(id), entries)));
        }
        Ok(())
    }
}
