//! Makes a damaged data directory one that a broker starts on, and says what is gone.
//!
//! It does what a start does, except that it verifies every segment and goes on after damage. It may be
//! interrupted and repeated, and a start in between takes a half-mended log offline.

mod patient;
mod pieces;
mod remains;
mod salvage;
mod trace;

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use super::checkpoint::{self, Checkpoint, journal_dir};
use super::shared::Shared;
use super::{Damage, Derived, Limits, LogSpec, StorageError, clean_stop, held, journal, recovery};
use crate::platform::Platform;
use crate::types::Offset;
use patient::Patient;
use remains::Remains;
pub use trace::{Trace, add_folderless, traces};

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
    /// Nothing says where the partitions ended, so one that is also cut short would pass.
    EndsUnknown,
    Mended(String),
    LeftToHeal(String),
}

/// A damaged log that `has_peers` is left for them to replace, since it must not come to differ from theirs.
pub async fn repair<P: Platform, D: Derived>(
    data_dir: &Path,
    specs: &[LogSpec],
    has_peers: impl Fn(&LogSpec) -> bool,
    limits: &Limits,
    report: &dyn Fn(Finding),
) -> Result<(), StorageError> {
    let mut remains = Remains::read::<P>(data_dir, specs).await?;
    remains.damage.iter().for_each(|damage| report(Finding::Damage(damage.to_string())));
    if remains.entries_lost {
        report(Finding::JournalLost);
    } else if remains.marks_lost {
        report(Finding::EndsUnknown);
    }
    if !remains.damage.is_empty() {
        clean_stop::take::<P>(data_dir).await?;
    }
    recovery::finish_revisions::<P>(data_dir, specs, &remains.last).await?;

    let shared = Shared::<P>::new(data_dir.to_owned(), Limits { cache_bytes: 0, ..limits.clone() });
    let (mut marks, mut waiting, mut mended) = (BTreeMap::new(), Vec::new(), Vec::new());
    for spec in specs {
        let has_peers = has_peers(spec);
        // Without the checkpoints, nothing says which of a follower's entries were cut later.
        let entries = remains.entries.remove(&spec.id).filter(|_| !(has_peers && remains.marks_lost));
        let (folder, mark) = (spec.folder(data_dir), remains.last.marks.remove(&spec.id));
        remains.last.unfinished.remove(&spec.id);
        let log = Patient { shared: &shared, spec, folder, mark, entries: entries.unwrap_or_default() };
        let mark = match log.recover::<D>(&remains, has_peers, report).await? {
            Ok(mark) => mark,
            Err(problems) => {
                clean_stop::take::<P>(data_dir).await?;
                problems.into_iter().map(Finding::Damage).for_each(report);
                if has_peers {
                    held::save::<P>(&held::path(data_dir, spec.id), &log.entries).await?;
                    log.condemn().await?;
                    waiting.push(held::path(data_dir, spec.id));
                    report(Finding::LeftToHeal(spec.name()));
                    log.mark
                } else {
                    mended.push(spec);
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
    next.save::<P>(&checkpoint::start_path(data_dir)).await?;
    for spec in mended {
        spec.folder(data_dir).acquit::<P>().await?;
        report(Finding::Mended(spec.name()));
    }
    Ok(clear_journal::<P>(data_dir, &waiting, &remains.damage).await?)
}

/// Removes what the new checkpoint has made void, apart from the `held` files. A damaged file is set aside instead.
async fn clear_journal<P: Platform>(data_dir: &Path, held: &[PathBuf], damage: &[Damage]) -> io::Result<()> {
    let dir = journal_dir(data_dir);
    let mut spent = P::list(&dir).await?;
    spent.retain(|name| {
        (name.starts_with("shard-") || held::is_name(name)) && !held.contains(&dir.join(name))
    });
    // A journal file stops being counted before it goes.
    spent.sort_by_key(|name| journal::parse_name(name).is_some());
    for name in spent {
        let path = dir.join(&name);
        match damage.iter().any(|damage| damage.path == path) {
            true => P::rename(&path, &dir.join(format!("damaged.{name}.{:016x}", P::random()))).await?,
            false => P::remove(&path).await?,
        }
        P::sync(&dir).await?;
    }
    Ok(())
}
