//! How many journal files a shard has. Without it, a deleted file would look like a journal with no commit.
//!
//! A file is counted before its first commit, and stops being counted before it is removed. A shard has a
//! count before `start.checkpoint` says that it runs, so a deleted count is noticed too.

use std::io;
use std::path::{Path, PathBuf};

use bytes::Buf;

use super::checkpoint::journal_dir;
use super::journal::file_path;
use super::{Damage, Envelope, StorageError};
use crate::platform::Platform;

const ENVELOPE: Envelope = Envelope { magic: b"WEIRJCNT", version: 1 };

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct JournalCount {
    pub files: usize,
    pub file_bytes: usize,
}

pub fn path(data_dir: &Path, shard: usize) -> PathBuf {
    journal_dir(data_dir).join(format!("shard-{shard}.count"))
}

/// The shard whose count has this name.
pub fn shard_of(name: &str) -> Option<usize> {
    name.strip_prefix("shard-")?.strip_suffix(".count")?.parse().ok()
}

impl JournalCount {
    pub async fn save<P: Platform>(self, data_dir: &Path, shard: usize) -> io::Result<()> {
        let payload = [self.files, self.file_bytes].map(|number| (number as u32).to_be_bytes()).concat();
        ENVELOPE.save::<P>(&path(data_dir, shard), &payload).await
    }

    /// Reads a shard's count, and checks that every counted file is there and whole. The last run had so many `shards`.
    pub async fn verified<P: Platform>(
        data_dir: &Path,
        shard: usize,
        shards: usize,
    ) -> Result<Option<Self>, StorageError> {
        let own = path(data_dir, shard);
        let Some(mut payload) = ENVELOPE.load::<P>(&own).await? else {
            return if shard < shards {
                Err(Damage::whole(&own, "the file is missing").into())
            } else {
                Ok(None)
            };
        };
        let mut number = || payload.try_get_u32().map_err(|_| Damage::whole(&own, "it ends too soon"));
        let count = Self { files: number()? as usize, file_bytes: number()? as usize };
        for file in (0..count.files).map(|file| file_path(data_dir, shard, file)) {
            let problem = match P::length(&file).await {
                Ok(length) if length.0 == count.file_bytes as u64 => continue,
                Ok(length) => format!("it has {length} of its {} bytes", count.file_bytes),
                Err(error) if error.kind() == io::ErrorKind::NotFound => "the file is missing".to_owned(),
                Err(error) => return Err(error.into()),
            };
            return Err(Damage::whole(&file, problem).into());
        }
        Ok(Some(count))
    }
}
