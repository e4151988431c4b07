//! Makes a damaged data directory one that a broker starts on, and says what is gone.
//!
//! It does what a start does, except that it verifies every segment and goes on after damage. It may be
//! interrupted and repeated.

mod pieces;
mod remains;
mod salvage;

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::path::Path;
use std::rc::Rc;

use super::checkpoint::{self, Checkpoint, Mark, journal_dir};
use super::compaction::swap;
use super::folder::{self, Folder};
use super::journal_scan::Entry;
use super::log_recovery::recover_log;
use super::shared::Shared;
use super::{Damage, Derived, Limits, LogSpec, StorageError, clean_stop, held, inspect, recovery};
use crate::platform::Platform;
use crate::types::{LeaderEpoch, Offset, PartitionId, TopicId};
use remains::Remains;
use salvage::Salvage;

/// What a repair reports. A partition goes by its folder's name.
#[derive(Clone, Debug, PartialEq)]
pub enum Finding {
    Damage(String),
    /// The records at these offsets are gone.
    Lost(String, Range<Offset>),
    /// What this producer wrote within these offsets was taken out, since its transaction may have been aborted.
    Withdrawn(String, i64, Range<Offset>),
    /// The partition ends here, and unreadable bytes came after.
    Cut(String, Offset),
    /// Any partition may have lost its newest records.
    JournalLost,
    Mended(String),
    LeftToHeal(String),
}

/// A partition's folder, as it describes itself.
pub struct Trace {
    pub topic: String,
    pub id: PartitionId,
    pub epoch: LeaderEpoch,
}

pub async fn traces<P: Platform>(data_dir: &Path) -> io::Result<Vec<Trace>> {
    let mut traces = Vec::new();
    for name in P::list(data_dir).await? {
        let folder = Folder(data_dir.join(&name));
        if let Some(((topic, _), index)) = name.rsplit_once('-').zip(folder::partition_index(&name))
            && let Ok(Some(text)) = folder.identity::<P>().await
            && let Some(id) = TopicId::from_text(&text)
        {
            let epoch = folder.latest_epoch::<P>().await?.unwrap_or_default();
            traces.push(Trace { topic: topic.into(), id: PartitionId { topic: id, index }, epoch });
        }
    }
    Ok(traces)
}

/// A damaged log that `has_peers` is left for them to replace, since it must not come to differ from theirs.
pub async fn repair<P: Platform, D: Derived>(
    data_dir: &Path,
    specs: &[LogSpec],
    has_peers: impl Fn(PartitionId) -> bool,
    limits: &Limits,
    report: &dyn Fn(Finding),
) -> Result<(), StorageError> {
    let mut remains = Remains::read::<P>(data_dir, specs).await?;
    remains.damage.iter().for_each(|damage| report(Finding::Damage(damage.to_string())));
    if remains.entries_lost {
        report(Finding::JournalLost);
    }
    if !remains.damage.is_empty() {
        clean_stop::take::<P>(data_dir).await?;
    }
    recovery::finish_revisions::<P>(data_dir, specs, &remains.last).await?;

    let shared = Shared::<P>::new(data_dir.to_owned(), Limits { cache_bytes: 0, ..limits.clone() });
    let (mut marks, mut waiting) = (BTreeMap::new(), Vec::new());
    for spec in specs {
        let has_peers = has_peers(spec.id);
        // Without the checkpoints, nothing says which of a follower's entries were cut later.
        let entries = remains.entries.remove(&spec.id).filter(|_| !(has_peers && remains.marks_lost));
        let (folder, mark) = (Folder(data_dir.join(spec.name())), remains.last.marks.remove(&spec.id));
        remains.last.unfinished.remove(&spec.id);
        let log = Patient { shared: &shared, spec, folder, mark, entries: entries.unwrap_or_default() };
        let mark = match log.recover::<D>(&remains, has_peers).await? {
            Ok(mark) => mark,
            Err(problems) => {
                clean_stop::take::<P>(data_dir).await?;
                problems.into_iter().map(Finding::Damage).for_each(report);
                if has_peers {
                    held::save::<P>(&held::path(data_dir, spec.id), &log.entries).await?;
                    waiting.push(held::path(data_dir, spec.id));
                    report(Finding::LeftToHeal(spec.name()));
                    log.mark
                } else {
                    log.mend::<D>(&remains, report).await?
                }
            }
        };
        if let Some(mut mark) = mark {
            let start = remains.starts.get(&spec.id).copied().unwrap_or_default();
            mark.layout.start = start.clamp(mark.layout.start, mark.layout.end);
            marks.insert(spec.id, mark);
        }
    }

    // The other marks tell the next start which folders are left from deleted partitions.
    marks.extend(remains.last.marks);
    let next =
        Checkpoint { run: P::random(), unfinished: remains.last.unfinished, marks, ..Checkpoint::default() };
    let (dir, start) = (journal_dir(data_dir), checkpoint::start_path(data_dir));
    next.save::<P>(&start).await?;
    waiting.extend([start, clean_stop::path(data_dir)]);
    let mut spent: Vec<_> = P::list(&dir).await?.iter().map(|name| dir.join(name)).collect();
    spent.retain(|path| !waiting.contains(path));
    // A journal file stops being counted before it goes.
    spent.sort_by_key(|path| path.extension().is_some_and(|kind| kind == "journal"));
    for path in spent {
        P::remove(&path).await?;
        P::sync(&dir).await?;
    }
    Ok(())
}

/// One log, and what the journal's folder says of it.
struct Patient<'a, P: Platform> {
    shared: &'a Rc<Shared<P>>,
    spec: &'a LogSpec,
    folder: Folder,
    mark: Option<Mark>,
    entries: Vec<Entry>,
}

impl<P: Platform> Patient<'_, P> {
    /// Recovers it as a start would, or else says what is wrong.
    async fn recover<D: Derived>(
        &self,
        remains: &Remains,
        has_peers: bool,
    ) -> Result<Result<Option<Mark>, Vec<String>>, StorageError> {
        let Self { shared, spec, folder, mark, entries } = self;
        if let Some(names) = folder.list::<P>().await? {
            let is_named = folder.identity::<P>().await? == Some(spec.id.topic.to_string());
            if let Some(mark) = mark {
                swap::recover::<P>(folder, &mark.layout, &names).await?;
                if !is_named {
                    folder.write_identity::<P>(spec.id.topic).await?;
                    folder.settle::<P>().await?;
                }
            }
            if is_named || mark.is_some() {
                let problems = inspect::flaws::<P>(folder, spec.id, mark.clone(), !has_peers).await;
                if !problems.is_empty() {
                    return Ok(Err(problems));
                }
            }
        }
        let recovered =
            match recover_log::<P, D>(shared, spec, mark.as_ref(), entries, remains.marks_lost).await {
                Err(StorageError::Damaged(damage)) => return Ok(Err(vec![damage.to_string()])),
                outcome => outcome?.mark,
            };
        let doubt = recovered.as_ref().filter(|_| !has_peers).and_then(|Mark { layout, .. }| {
            let has_odd_gap = mark.is_none() && layout.active().skips && !spec.config.compact;
            let may_lack_marker = remains.entries_lost && layout.transactions.open().len() > 0;
            let doubts = [
                (has_odd_gap, "its last segment skips offsets"),
                (may_lack_marker, "the end of a transaction may be lost"),
            ];
            doubts.into_iter().find_map(|(holds, doubt)| holds.then_some(doubt))
        });
        Ok(doubt.map_or(Ok(recovered), |doubt| Err(vec![Damage::whole(&folder.0, doubt).to_string()])))
    }

    /// Rewrites its damaged segments, and derives all else from them anew.
    async fn mend<D: Derived>(
        &self,
        remains: &Remains,
        report: &dyn Fn(Finding),
    ) -> Result<Option<Mark>, StorageError> {
        let Self { shared, spec, folder, .. } = self;
        let known = self.mark.as_ref().map(|mark| &mark.layout);
        let start = known.map(|layout| layout.start).or((!remains.marks_lost).then_some(Offset(0)));
        let salvage = Salvage::begin::<P>(spec, folder, known, start, &self.entries).await?;
        salvage.carry_out::<P>(remains.entries_lost, report).await?;
        let mark = recover_log::<P, D>(shared, spec, None, &[], true).await?.mark;
        report(Finding::Mended(spec.name()));
        Ok(mark)
    }
}
