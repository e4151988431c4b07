//! Between a machine and its partition: builds batches of its records, and reads them all back.

use std::time::Duration;

use bytes::BytesMut;
use kafka_protocol::ResponseError;

use super::machine::{Machine, Record};
use super::step::Step;
use crate::partition::{Partition, Reign};
use crate::platform::Platform;
use crate::record::{Batch, BatchBuilder, Codec, Marker, Records, ValidBatch, batches};
use crate::storage::ReadLimits;
use crate::types::Offset;

const READ_BYTES: usize = 1 << 20;
const MEMORY_RETRY_DELAY: Duration = Duration::from_millis(10);
const BATCH_TARGET_BYTES: usize = 512 << 10;

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("it cannot be read at offset {0} ({1})")]
    Unreadable(Offset, ResponseError),
    #[error("the batch at offset {0} holds a record that this version of weirlog does not know")]
    Unknown(Offset),
}

pub fn append<P: Platform, M: Machine>(
    partition: &Partition<P>,
    step: &Step<'_, M>,
) -> Result<(), ResponseError> {
    let (mut entries, now_ms) = (step.records.iter().peekable(), step.wall_ms);
    while entries.peek().is_some() {
        let (mut out, mut bytes) = (BytesMut::new(), 0);
        let mut batch = BatchBuilder::new(&mut out);
        step.within.into_iter().for_each(|(author, _)| batch.in_transaction(author, -1));
        for entry in entries.by_ref() {
            let (key, value) = entry.encode();
            batch.record(
                now_ms,
                Some(&key),
                value.as_deref().map(|value| [value]).as_ref().map(|it| &it[..]),
            );
            bytes += key.len() + value.map_or(0, |value| value.len());
            if bytes >= BATCH_TARGET_BYTES && entry.may_end_batch() {
                break;
            }
        }
        batch.finish(Codec::None);
        partition.append_own(ValidBatch::trusted(out.freeze()), step.within.and_then(|(_, stamp)| stamp))?;
    }
    Ok(())
}

/// Reads to the log's end: what the last leader committed may be above our high watermark.
/// Nothing else appends to the partition, so its end stands still meanwhile.
pub async fn load<P: Platform, M: Machine>(partition: &Partition<P>, reign: Reign) -> Result<M, LoadError> {
    let mut machine = M::default();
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
            replay::<P>(&mut machine, batch).ok_or(LoadError::Unknown(batch.header.first_offset()))?;
            next = batch.header.next_offset();
            P::share_core().await;
        }
    }
    Ok(machine)
}

fn replay<P: Platform>(machine: &mut impl Machine, batch: Batch<'_>) -> Option<()> {
    let header = Some(batch.header).filter(|header| header.codec() == Some(Codec::None))?;
    let producer = header.is_transactional().then(|| header.author().id);
    if header.is_control() {
        machine.end_transaction(producer?, Marker::of(header, batch.body())?.commits);
        return Some(());
    }
    let now = P::now();
    for record in Records::new(batch.body()) {
        let record = record.ok()?;
        machine.replay(Record::decode(record.key?, record.value)?, producer, now);
    }
    Some(())
}
