//! Recovers one log: checks its folder against its mark, reads what its segments hold past the mark, cuts
//! a torn tail, and adds what only the journal has. Each step may be repeated after another crash.
//!
//! The broker serves nobody meanwhile, so the files are left as a running broker has them. A log whose last segment
//! has grown since its mark then usually costs one sync, and an unchanged one no write.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::io;
use std::path::Path;
use std::rc::Rc;

use super::checkpoint::Mark;
use super::compaction::swap;
use super::folder::{self, Folder, LOG};
use super::journal_scan::Entry;
use super::layout::Layout;
use super::removal::set_aside;
use super::shared::Shared;
use super::walk::Walk;
use super::writer::{Entries, PADDING};
use super::{Damage, Derived, Log, LogSpec, StorageError};
use crate::platform::{DirectFile, Platform, Writes};
use crate::record::{BatchHeader, ValidBatch, batches};
use crate::types::{Offset, Position};

pub const READ_BYTES: usize = 2 << 20;

/// What recovery made of a log that is not damaged.
pub struct Outcome {
    /// `None` if it has never held a record.
    pub mark: Option<Mark>,
    /// An unfinished write was cut off.
    pub torn: bool,
    /// The last segment's file is left to be trimmed.
    pub padded: bool,
}

/// What has become of the marks. It says what to make of a log that has none.
#[derive(Clone, Copy, PartialEq)]
pub enum Marks {
    Kept,
    /// The log may have had one.
    Lost,
    /// A repair has just rewritten the log, which stays condemned until its new mark is saved.
    Outdated,
}

impl Marks {
    pub fn lost_if(are_lost: bool) -> Self {
        if are_lost { Self::Lost } else { Self::Kept }
    }
}

/// On damage no file has been cut.
pub async fn recover_log<P: Platform, D: Derived>(
    shared: &Rc<Shared<P>>,
    spec: &LogSpec,
    mark: Option<&Mark>,
    journaled: &[Entry],
    marks: Marks,
) -> Result<Outcome, StorageError> {
    let (folder, marks_lost) = (spec.folder(&shared.data_dir), marks != Marks::Kept);
    let (layout, derived) = match mark {
        Some(mark) => (mark.layout.clone(), D::decode(&mark.derived)),
        None => (Layout::new(prepare_unmarked::<P>(&folder, spec).await?), D::decode(&[])),
    };
    // A log's start moves only with a mark.
    if mark.is_none() && !marks_lost && layout.start > Offset(0) {
        return Err(Damage::whole(&folder.file(Offset(0), LOG), "the file is missing").into());
    }
    let derived = derived.ok_or_else(|| Damage::whole(&folder.0, "its producer state cannot be read"))?;
    let mut names =
        folder.list::<P>().await?.ok_or_else(|| Damage::whole(&folder.0, "the folder is missing"))?;
    if marks != Marks::Outdated {
        folder.refuse_if_condemned(&names)?;
    }
    if swap::recover::<P>(&folder, &layout, &names).await? {
        names = P::list(&folder.0).await?;
    }
    let mut scan =
        Scan { folder: &folder, layout, derived, now_ms: P::wall_ms(), unmarked: mark.is_none(), marks_lost };
    let (rest, mut last_file) = scan.segments::<P>(&names).await?;
    let Scan { layout, derived, now_ms, .. } = scan;
    let missing = missing_batches(&folder, &layout, journaled)?;

    if let Rest::Torn { file_end } = rest {
        let path = folder.file(layout.active().base, LOG);
        let file = match last_file.take() {
            Some(file) => file,
            None => P::open(&path, Writes::Plain).await?,
        };
        cut_torn::<P>(&file, &path, layout.active().size, file_end).await?;
    }
    let torn = matches!(rest, Rest::Torn { .. });
    // These are segments whose deletion or merging was cut short, and indexes of one that never came to be.
    folder.remove_unlisted::<P>(&layout, &names).await?;
    create_missing_indexes::<P>(&folder, &layout, &names).await?;
    let unchanged = mark.map_or(layout.end == Offset(0), |mark| mark.layout == layout);
    if unchanged && missing.is_empty() {
        return Ok(Outcome { mark: mark.cloned(), torn, padded: rest == Rest::Padding });
    }

    // After `kill -9` the names that we have just read may not be durable, unless the mark has them.
    let has_new_names = mark.is_none_or(|mark| mark.layout.active().base != layout.active().base);
    if let Some(file) = last_file {
        shared.files.keep((spec.id, layout.active().base), Rc::new(file));
    }
    let log = Log::new(shared, spec, layout, Rc::new(RefCell::new(derived)));
    {
        let frontier = &mut log.state.borrow_mut().frontier;
        frontier.settled &= !has_new_names;
        frontier.padded = rest == Rest::Padding;
    }
    let mut unindexed = log.layout().segments.clone();
    unindexed.pop();
    unindexed.retain(|segment| segment.pending_entries() > 0);
    for segment in &mut unindexed {
        log.with_writer(async |writer| writer.store_index(segment).await).await?;
    }
    missing.into_iter().for_each(|batch| log.enqueue(batch, now_ms));
    if marks_lost {
        // Nothing vouches for the index files, so they are written now.
        log.close_files().await?;
        return Ok(Outcome { mark: Some(log.mark()), torn, padded: false });
    }
    let mut mark = log.mark();
    log.with_writer(async |writer| writer.catch_up(&mut mark.layout, Entries::IfMany).await).await?;
    Ok(Outcome { mark: Some(mark), torn, padded: true })
}

/// A power cut may have taken the names of a new segment's indexes. Storing entries would make the files again
/// without making their names durable.
async fn create_missing_indexes<P: Platform>(
    folder: &Folder,
    layout: &Layout,
    names: &[String],
) -> io::Result<()> {
    let present: BTreeSet<_> = names.iter().filter_map(|name| folder::parse_name(name)).collect();
    let unwritten = layout.segments.iter().flat_map(|it| {
        [(folder::OFFSET_INDEX, it.offsets.stored), (folder::TIME_INDEX, it.times.stored)]
            .into_iter()
            .filter_map(|(extension, stored)| (stored == 0).then_some((it.base, extension)))
    });
    let missing: Vec<_> = unwritten.filter(|file| !present.contains(file)).collect();
    for &(base, extension) in &missing {
        P::write(&folder.file(base, extension), Position(0), Vec::new()).await?;
    }
    if missing.is_empty() { Ok(()) } else { P::sync(&folder.0).await }
}

/// A log without a mark may be new, with any part of its folder lost to the crash. Returns its first offset.
async fn prepare_unmarked<P: Platform>(folder: &Folder, spec: &LogSpec) -> io::Result<Offset> {
    let named = folder.identity::<P>().await?;
    if named.as_ref().is_some_and(|named| *named != spec.id.topic.to_string()) {
        set_aside::<P>(folder).await?;
    }
    let names = folder.list::<P>().await?.unwrap_or_default();
    let Some(first) = folder::segment_bases(&names).next() else {
        return folder.create::<P>(spec.id.topic, spec.epoch).await.map(|()| Offset(0));
    };
    if named.is_none() {
        folder.write_identity::<P>(spec.id.topic).await?;
    }
    Ok(first)
}

/// What a segment's file holds after its last valid batch.
#[derive(Clone, Copy, PartialEq)]
enum Rest {
    Nothing,
    Padding,
    Torn { file_end: Position },
}

struct Scan<'a, D> {
    folder: &'a Folder,
    layout: Layout,
    derived: D,
    now_ms: i64,
    /// Nothing says which sealed segments have been compacted, so any may have been.
    unmarked: bool,
    /// Nor does anything say whether the last segment was copied from a compacted log.
    marks_lost: bool,
}

impl<D: Derived> Scan<'_, D> {
    /// Adds the valid batches past the mark to the layout. Returns what follows them in the last segment, and its
    /// file if that has been opened.
    async fn segments<P: Platform>(
        &mut self,
        names: &[String],
    ) -> Result<(Rest, Option<P::File>), StorageError> {
        let bases: Vec<_> =
            folder::segment_bases(names).filter(|base| self.layout.holds_file(*base)).collect();
        let mut bases = bases.into_iter();
        for segment in &self.layout.segments {
            let Some(base) = bases.next().filter(|base| *base <= segment.base) else {
                return Err(Damage::whole(&self.folder.file(segment.base, LOG), "the file is missing").into());
            };
            if base < segment.base {
                return Err(
                    Damage::whole(&self.folder.file(base, LOG), "the file is no part of this log").into()
                );
            }
        }
        let aborting = self.layout.live().iter().filter(|segment| segment.aborted.index.stored > 0);
        let present: BTreeSet<_> = names.iter().filter_map(|name| folder::parse_name(name)).collect();
        if let Some((base, kind)) =
            aborting.map(|it| (it.base, folder::ABORTED_INDEX)).find(|it| !present.contains(it))
        {
            return Err(Damage::whole(&self.folder.file(base, kind), "the file is missing").into());
        }
        loop {
            let path = self.folder.file(self.layout.active().base, LOG);
            let (file_end, synced) = (P::length(&path).await?, self.layout.active().size);
            if file_end < synced {
                return Err(Damage::short(&path, file_end, synced).into());
            }
            let any_gap = self.marks_lost || (self.unmarked && bases.len() > 0);
            let mut walk = Walk::<P>::new(&path, synced..file_end, READ_BYTES);
            let rest = self.batches(&mut walk, file_end, any_gap).await?;
            let Some(next) = bases.next() else { return Ok((rest, walk.into_file())) };
            let valid_end = self.layout.active().size;
            if rest != Rest::Nothing || self.layout.end != next {
                let problem =
                    format!("its batches end at offset {}, and the next segment is {next}", self.layout.end);
                return Err(Damage::new(&path, valid_end, problem).into());
            }
            self.layout.roll();
        }
    }

    /// With `any_gap` it takes gaps that no mark allows.
    async fn batches<P: Platform>(
        &mut self,
        walk: &mut Walk<'_, P>,
        file_end: Position,
        any_gap: bool,
    ) -> io::Result<Rest> {
        while let Some((header, marker)) = walk.next(|header| self.follows(header, any_gap)).await? {
            self.layout.push(&header, marker, self.now_ms);
            self.derived.observe(&header, marker, self.now_ms);
        }
        Ok(if walk.position() == file_end {
            Rest::Nothing
        } else if walk.has_only(PADDING).await? {
            Rest::Padding
        } else {
            Rest::Torn { file_end }
        })
    }

    fn follows(&self, header: &BatchHeader, any_gap: bool) -> bool {
        let (end, first) = (self.layout.end, header.first_offset());
        (self.layout.may_follow(end, first) || (any_gap && first > end))
            && Some(header.epoch()) >= self.layout.last_epoch()
    }
}

/// The journal's batches that the segments lack. They must go on from where the segments end.
fn missing_batches(folder: &Folder, layout: &Layout, journaled: &[Entry]) -> Result<Vec<ValidBatch>, Damage> {
    let mut missing = Vec::new();
    let mut end = layout.end;
    for entry in journaled {
        for batch in batches(&entry.batches) {
            let first = batch.header.first_offset();
            if entry.after <= end && layout.may_follow(end, first) {
                end = batch.header.next_offset();
                missing.push(ValidBatch::trusted(entry.batches.slice_ref(batch.bytes)));
            } else if batch.header.next_offset() > end {
                let problem = format!("offsets from {end} to {first} were acknowledged and cannot be read");
                return Err(Damage::new(
                    &folder.file(layout.active().base, LOG),
                    layout.active().size,
                    problem,
                ));
            }
        }
    }
    Ok(missing)
}

/// Cuts the file at `from`, durably, once the rest has been copied to a `.torn` file.
async fn cut_torn<P: Platform>(
    file: &P::File,
    path: &Path,
    from: Position,
    file_end: Position,
) -> io::Result<()> {
    let copy = path.with_extension("torn");
    for at in (0..file_end - from).step_by(READ_BYTES) {
        P::write(&copy, Position(at as u64), file.read(from + at, READ_BYTES).await?.into()).await?;
    }
    P::sync(&copy).await?;
    let (log, copy, bytes) = (path.display(), copy.display(), file_end - from);
    tracing::warn!(
        "{log} ends with an unfinished write: cut at byte {from}, and {bytes} bytes kept in {copy}"
    );
    file.truncate(from).await?;
    file.sync().await
}
