//! Verifies a partition's folder: its segments, their order, and that none is missing.

use super::{Contents, Finding, Inspector, name_of};
use crate::platform::Platform;
use crate::record::batches;
use crate::storage::Damage;
use crate::storage::folder::{self, Folder, LOG};

impl Inspector<'_> {
    pub(super) async fn check_partition<P: Platform>(&mut self, folder: &Folder) {
        let names = match P::list(&folder.0).await {
            Ok(names) => names,
            Err(error) => return self.problem(error),
        };
        let key = self.key_of::<P>(folder).await.unwrap_or_default();
        if self.unfinished.contains(&key) {
            let folder = folder.0.display();
            return (self.report)(Finding::Note(format!(
                "{folder} is being truncated or removed, which a start finishes, so it is not read"
            )));
        }
        if let Err(damage) = folder.refuse_if_condemned(&names) {
            self.problem(damage);
        }
        let mark = self.marks.remove(&key);
        let mut layout = mark.as_ref().map(|mark| &mark.layout);
        let mut bases: Vec<_> = folder::segment_bases(&names).collect();
        if let Some(layout) = layout {
            bases.retain(|base| layout.holds_file(*base));
            for segment in
                layout.segments.iter().filter(|segment| bases.binary_search(&segment.base).is_err())
            {
                self.problem(Damage::whole(&folder.file(segment.base, LOG), "the file is missing"));
            }
        } else if bases.is_empty() {
            self.problem(Damage::whole(&folder.0, "it holds no segment"));
        }
        if names.iter().any(|name| name.ends_with(".swap")) {
            let folder = folder.0.display();
            (self.report)(Finding::Note(format!(
                "{folder} is being compacted, so it is not held against its checkpoint"
            )));
            layout = None;
        }

        let first = bases.first().copied().unwrap_or_default();
        let mut all = Contents {
            first: layout.map_or(first, |layout| layout.start),
            end: first,
            ..Contents::default()
        };
        for base in bases {
            let path = folder.file(base, LOG);
            if base < all.end {
                self.problem(Damage::whole(
                    &path,
                    format!("the segment before it runs to offset {}", all.end),
                ));
            }
            let one = self.check_segment::<P>(&path, Some(base), layout).await;
            (all.end, all.segments, all.bytes) = (one.end, all.segments + 1, all.bytes + one.bytes);
            (all.batches, all.records) = (all.batches + one.batches, all.records + one.records);
        }
        let entries = self.journaled.remove(&key).unwrap_or_default();
        let journaled = entries.iter().flat_map(|entry| batches(&entry.batches));
        let unwritten = journaled.filter(|batch| batch.header.first_offset() >= all.end);
        all.journaled = unwritten.map(|batch| batch.header.record_count.get() as u64).sum();
        (self.report)(Finding::Partition(name_of(&folder.0), all));
    }
}
