//! A bounded cache of open segment files, so that idle partitions hold no descriptor.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::{Duration, Instant};

use crate::platform::{Platform, Writes};
use crate::types::{Offset, PartitionId};

const IDLE_LIMIT: Duration = Duration::from_secs(10);

pub type SegmentId = (PartitionId, Offset);

pub struct OpenFiles<P: Platform> {
    limit: usize,
    files: RefCell<BTreeMap<SegmentId, Open<P>>>,
    /// How often a file has been forgotten.
    forgettings: Cell<u64>,
}

struct Open<P: Platform> {
    file: Rc<P::File>,
    used: Instant,
}

impl<P: Platform> OpenFiles<P> {
    pub fn new(limit: usize) -> Self {
        Self { limit, files: RefCell::default(), forgettings: Cell::new(0) }
    }

    /// A file that is evicted stays open until its users let go.
    pub async fn get(&self, id: SegmentId, path: impl FnOnce() -> PathBuf) -> io::Result<Rc<P::File>> {
        if let Some(open) = self.files.borrow_mut().get_mut(&id) {
            open.used = P::now();
            return Ok(open.file.clone());
        }
        let before = self.forgettings.get();
        let file = Rc::new(P::open(&path(), Writes::Plain).await?);
        // It may have been deleted meanwhile, and another may come to have its name.
        if self.forgettings.get() == before {
            self.keep(id, file.clone());
        }
        Ok(file)
    }

    /// `file` must have been opened as `get` does, and still be the segment's.
    pub fn keep(&self, id: SegmentId, file: Rc<P::File>) {
        let mut files = self.files.borrow_mut();
        if files.len() >= self.limit {
            // An eighth at a time, so that the search is not made for every open.
            let mut times: Vec<Instant> = files.values().map(|open| open.used).collect();
            let cutoff = *times.select_nth_unstable(files.len() / 8).1;
            files.retain(|_, open| open.used > cutoff);
        }
        files.insert(id, Open { file, used: P::now() });
    }

    pub fn forget(&self, id: SegmentId) {
        self.files.borrow_mut().remove(&id);
        self.forgettings.update(|count| count + 1);
    }

    pub fn close_idle(&self, now: Instant) {
        self.files.borrow_mut().retain(|_, open| now - open.used < IDLE_LIMIT);
    }
}

#[cfg(test)]
mod tests {
    use futures_lite::future::zip;

    use super::*;
    use crate::platform::sim::{Disk, Sim};
    use crate::types::Position;

    #[test]
    fn a_file_that_is_forgotten_while_it_opens_is_not_kept() {
        Sim::run(1, Disk::default(), async {
            let (files, id, path) =
                (OpenFiles::<Sim>::new(4), SegmentId::default(), || PathBuf::from("/log"));
            Sim::write(&path(), Position(0), Vec::new()).await.unwrap();
            let (old, ()) = zip(files.get(id, path), async { files.forget(id) }).await;
            let new = files.get(id, path).await.unwrap();
            assert!(
                !Rc::ptr_eq(&old.unwrap(), &new) && Rc::ptr_eq(&new, &files.get(id, path).await.unwrap())
            );
        });
    }
}
