//! Journal entries that a damaged log could not take. They wait in a file until the log is restored, reset
//! or removed.

use std::io;
use std::path::{Path, PathBuf};

use bytes::{Buf, BufMut, Bytes};

use super::checkpoint::journal_dir;
use super::journal_scan::Entry;
use super::{Damage, Envelope, StorageError};
use crate::platform::Platform;
use crate::types::{Offset, PartitionId};

const ENVELOPE: Envelope = Envelope { magic: b"WEIRHELD", version: 1 };

pub fn path(data_dir: &Path, id: PartitionId) -> PathBuf {
    journal_dir(data_dir).join(format!("{}-{}.held", id.topic.0, id.index))
}

pub fn is_name(name: &str) -> bool {
    name.ends_with(".held")
}

pub async fn save<P: Platform>(path: &Path, entries: &[Entry]) -> io::Result<()> {
    let mut out = Vec::new();
    for entry in entries {
        out.put_i64(entry.after.0);
        out.put_u32(entry.batches.len() as u32);
        out.put_slice(&entry.batches);
    }
    ENVELOPE.save::<P>(path, &out).await
}

pub async fn load<P: Platform>(path: &Path) -> Result<Vec<Entry>, StorageError> {
    let mut rest = ENVELOPE.load::<P>(path).await?.unwrap_or_default();
    let entries = std::iter::from_fn(|| (!rest.is_empty()).then(|| take_entry(&mut rest)));
    Ok(entries.collect::<Option<_>>().ok_or_else(|| Damage::whole(path, "it ends too soon"))?)
}

fn take_entry(rest: &mut Bytes) -> Option<Entry> {
    let (after, bytes) = (Offset(rest.try_get_i64().ok()?), rest.try_get_u32().ok()? as usize);
    (bytes <= rest.len()).then(|| Entry { after, batches: rest.split_to(bytes) })
}

/// Removes the file, if there is one, durably.
pub async fn discard<P: Platform>(path: &Path) -> io::Result<()> {
    P::remove(path).await?;
    P::sync(path.parent().expect("a file has a directory")).await
}
