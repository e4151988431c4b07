//! Between groups and their partition: builds batches of their records, and reads them all back.

use std::time::Duration;

use bytes::BytesMut;
use kafka_protocol::ResponseError;

use super::Groups;
use super::records::Entry;
use crate::partition::{Partition, Reign};
use crate::platform::Platform;
use crate::record::{Batch, BatchBuilder, Codec, Records, ValidBatch, batches};
use crate::storage::ReadLimits;
use crate::types::Offset;

const READ_BYTES: usize = 1 << 20;
const MEMORY_RETRY_DELAY: Duration = Duration::from_millis(10);
/// Only tombstones are split at this size. A commit is one batch, so that a crash keeps all of it or none.
const BATCH_TARGET_BYTES: usize = 512 << 10;

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("it cannot be read at offset {0} ({1})")]
    Unreadable(Offset, ResponseError),
    #[error("the batch at offset {0} holds a record that this version of weirlog does not know")]
    Unknown(Offset),
}

pub fn append<P: Platform>(
    partition: &Partition<P>,
    entries: &[Entry],
) -> Result<Option<Offset>, ResponseError> {
    let (mut entries, mut end, now_ms) = (entries.iter().peekable(), None, P::wall_ms());
    while entries.peek().is_some() {
        let (mut out, mut bytes) = (BytesMut::new(), 0);
        let mut batch = BatchBuilder::new(&mut out);
        for entry in entries.by_ref() {
            let (key, value) = entry.encode();
            batch.record(
                now_ms,
                Some(&key),
                value.as_deref().map(|value| [value]).as_ref().map(|it| &it[..]),
            );
            bytes += key.len() + value.map_or(0, |value| value.len());
            if bytes >= BATCH_TARGET_BYTES && !matches!(entry, Entry::Offset(.., Some(_))) {
                break;
            }
        }
        batch.finish(Codec::None);
        end = Some(partition.append(ValidBatch::trusted(out.freeze()), now_ms).map_err(|it| it.error)?.end);
    }
    Ok(end)
}

/// Reads to the log's end, which it returns: what the last leader committed may be above our high watermark.
/// Nothing else appends to the partition, so its end stands still meanwhile.
pub async fn load<P: Platform>(
    partition: &Partition<P>,
    reign: Reign,
) -> Result<(Groups, Offset), LoadError> {
    let mut groups = Groups::default();
    // A damaged log may look empty, and consumers that were told so would start over.
    let range = partition.durable_range().await;
    let (mut next, end) =
        range.map_err(|error| LoadError::Unreadable(partition.watermarks().start, error))?;
    while next < end {
        partition.check_reign(reign).map_err(|error| LoadError::Unreadable(next, error))?;
        let read = partition
            .read_within(next, ReadLimits { below: end, max_bytes: READ_BYTES, at_least_one: true })
            .await;
        let fetched = read.map_err(|error| LoadError::Unreadable(next, error))?;
        if fetched.slices.is_empty() {
            P::sleep(MEMORY_RETRY_DELAY).await;
        }
        for batch in batches(&fetched.joined()) {
            replay::<P>(&mut groups, batch).ok_or(LoadError::Unknown(batch.header.first_offset()))?;
            next = batch.header.next_offset();
            P::share_core().await;
        }
    }
    Ok((groups, end))
}

fn replay<P: Platform>(groups: &mut Groups, batch: Batch<'_>) -> Option<()> {
    if batch.header.codec() != Some(Codec::None) || batch.header.is_transactional() {
        return None;
    }
    let now = P::now();
    for record in Records::new(batch.body()) {
        let record = record.ok()?;
        groups.replay(Entry::decode(record.key?, record.value)?, now);
    }
    Some(())
}
