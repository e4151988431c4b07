//! Puts a rewritten segment in the place of those it was made from.
//!
//! Its files are named after its generation until a durable checkpoint lists that generation. From then on the
//! swap counts, and renaming them is a step that recovery repeats. Before then they are rubbish.

use std::io;
use std::path::PathBuf;
use std::rc::Rc;

use crate::platform::Platform;
use crate::storage::Log;
use crate::storage::folder::{self, ABORTED_INDEX, Folder, POSSIBLE_FILES};
use crate::storage::layout::{Layout, Segment};
use crate::types::Offset;

pub struct Swap {
    pub segment: Segment,
    /// It replaces the segments from its own base to here.
    pub end: Offset,
    pub clean_end: Offset,
    /// How often the log had been cut when its keys were noted.
    pub cuts: u64,
}

/// As in `00000000000000000000.log.3.swap`.
pub fn path(folder: &Folder, base: Offset, generation: u32, extension: &str) -> PathBuf {
    folder.file(base, &format!("{extension}.{generation}.swap"))
}

pub async fn discard<P: Platform>(log: &Log<P>, base: Offset, generation: u32) -> io::Result<()> {
    let Some(_files) = log.hold_files().await else { return Ok(()) };
    for extension in POSSIBLE_FILES {
        P::remove(&path(&log.folder, base, generation, extension)).await?;
    }
    Ok(())
}

impl Swap {
    /// Whether its sources are all in place, and so are the records that it left others out for.
    pub fn fits<P: Platform>(&self, log: &Log<P>) -> bool {
        log.cuts.get() == self.cuts && log.layout().segments[0].base <= self.segment.base
    }

    /// Returns the bases of the segments that it replaced.
    pub fn apply(&self, layout: &mut Layout) -> Vec<Offset> {
        let sources = layout.index_of(self.segment.base)..layout.index_of(self.end);
        layout.clean_end = layout.clean_end.max(self.clean_end);
        layout.segments.splice(sources, [self.segment.clone()]).map(|source| source.base).collect()
    }

    /// Comes after the checkpoint that lists it, and before any other.
    pub async fn carry_out<P: Platform>(&self, log: &Rc<Log<P>>) -> io::Result<()> {
        let (folder, base) = (&log.folder, self.segment.base);
        let reads = log.exclude_reads().await;
        for extension in POSSIBLE_FILES {
            let file = folder.file(base, extension);
            if extension == ABORTED_INDEX && self.segment.aborted.count() == 0 {
                P::remove(&file).await?;
            } else {
                P::rename(&path(folder, base, self.segment.generation, extension), &file).await?;
            }
        }
        log.swaps.update(|swaps| swaps + 1);
        let sources = {
            let state = &mut *log.state.borrow_mut();
            state.tail.evict_below(self.end);
            self.apply(&mut state.layout)
        };
        sources.iter().for_each(|source| log.shared.files.forget((log.id, *source)));
        drop(reads);
        for &merged in &sources[1..] {
            folder.remove_segment::<P>(merged).await?;
        }
        P::sync(&folder.0).await
    }
}

/// Finishes the swaps that `layout` lists, and removes every other draft. Returns whether there were any.
pub async fn recover<P: Platform>(folder: &Folder, layout: &Layout, names: &[String]) -> io::Result<bool> {
    let drafts =
        names.iter().filter_map(|name| Some((name, folder::parse_name(name.strip_suffix(".swap")?)?)));
    let mut found = false;
    for (name, (base, rest)) in drafts {
        let (segment, draft) = (layout.segment_at(base), folder.0.join(name));
        match rest.split_once('.') {
            Some((extension, generation))
                if (segment.base, Ok(segment.generation)) == (base, generation.parse()) =>
            {
                P::rename(&draft, &folder.file(base, extension)).await?;
            }
            _ => P::remove(&draft).await?,
        }
        found = true;
    }
    if found {
        P::sync(&folder.0).await?;
    }
    Ok(found)
}
