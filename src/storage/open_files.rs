//! A bounded cache of open segment files, so that idle partitions hold no descriptor.

use std::cell::RefCell;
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
}

struct Open<P: Platform> {
    file: Rc<P::File>,
    used: Instant,
}

impl<P: Platform> OpenFiles<P> {
    pub fn new(limit: usize) -> Self {
        Self { limit, files: RefCell::default() }
    }

    /// A file that is evicted stays open until its users let go.
    pub async fn get(&self, id: SegmentId, path: impl FnOnce() -> PathBuf) -> io::Result<Rc<P::File>> {
        if let Some(open) = self.files.borrow_mut().get_mut(&id) {
            open.used = P::now();
            return Ok(open.file.clone());
        }
        let file = Rc::new(P::open(&path(), Writes::Plain).await?);
        let mut files = self.files.borrow_mut();
        if files.len() >= self.limit {
            // An eighth at a time, so that the search is not made for every open.
            let mut times: Vec<Instant> = files.values().map(|open| open.used).collect();
            let cutoff = *times.select_nth_unstable(files.len() / 8).1;
            files.retain(|_, open| open.used > cutoff);
        }
        files.insert(id, Open { file: file.clone(), used: P::now() });
        Ok(file)
    }

    pub fn forget(&self, id: SegmentId) {
        self.files.borrow_mut().remove(&id);
    }

    pub fn close_idle(&self, now: Instant) {
        self.files.borrow_mut().retain(|_, open| now - open.used < IDLE_LIMIT);
    }
}
