//! Record batches that are the same bytes for both brokers, ways to spoil them, and how fetched ones compare.

use std::sync::LazyLock;

use bytes::{Buf, Bytes};
use kafka_protocol::records::{Compression, Record};

use crate::wire::{encode, now_ms, records};

/// Scripts date their records before this, so any later time in an answer is from a broker's clock.
pub static STARTED_MS: LazyLock<i64> = LazyLock::new(now_ms);

pub const CODECS: [Compression; 5] =
    [Compression::None, Compression::Gzip, Compression::Snappy, Compression::Lz4, Compression::Zstd];

// Where a batch header's fields are.
const TRANSACTIONAL: i16 = 0x10;

pub const LENGTH: usize = 8;
pub const MAGIC: usize = 16;
pub const CRC: usize = 17;
pub const ATTRIBUTES: usize = 21;
pub const LAST_OFFSET_DELTA: usize = 23;
pub const MAX_TIMESTAMP: usize = 35;
pub const PRODUCER_ID: usize = 43;
pub const COUNT: usize = 57;
pub const BODY: usize = 61;

/// Recent enough that retention leaves it alone.
pub fn time(ms: i64) -> i64 {
    *STARTED_MS - 600_000 + ms
}

/// A keyed record for each of the times.
pub fn dated(times: &[i64]) -> Vec<Record> {
    let stamp =
        |(record, ms): (Record, &i64)| Record { timestamp: time(*ms), key: Some("k".into()), ..record };
    records(&vec![&b"value"[..]; times.len()]).into_iter().zip(times).map(stamp).collect()
}

/// Two records, after `change`.
pub fn changed(codec: Compression, change: impl FnOnce(&mut [Record])) -> Bytes {
    let mut records = dated(&[0, 1]);
    change(&mut records);
    encode(&records, codec)
}

pub fn plain() -> Bytes {
    changed(Compression::None, |_| ())
}

pub fn sized(value_bytes: usize) -> Bytes {
    changed(Compression::None, |records| records[0].value = Some(vec![7; value_bytes].into()))
}

pub fn idempotent(producer: i64, epoch: i16, sequence: i32) -> Bytes {
    let fields = [&producer.to_be_bytes()[..], &epoch.to_be_bytes(), &sequence.to_be_bytes()].concat();
    patched(&plain(), PRODUCER_ID, &fields)
}

/// Overwrites bytes, and leaves the checksum as it was.
pub fn overwritten(batch: &[u8], at: usize, with: &[u8]) -> Bytes {
    [&batch[..at], with, &batch[at + with.len()..]].concat().into()
}

/// Overwrites bytes, and makes the checksum right.
pub fn patched(batch: &[u8], at: usize, with: &[u8]) -> Bytes {
    let batch = overwritten(batch, at, with);
    overwritten(&batch, CRC, &crc32c::crc32c(&batch[ATTRIBUTES..]).to_be_bytes())
}

/// The batch's header over other records, with the length and the checksum right.
pub fn with_body(batch: &[u8], body: &[u8]) -> Bytes {
    let length = (BODY - 12 + body.len()) as i32;
    patched(&[&batch[..BODY], body].concat(), LENGTH, &length.to_be_bytes())
}

/// Stands for fetched records in an answer: each batch's header, and a digest of its body.
pub fn described(mut records: Bytes) -> Bytes {
    let mut words = Vec::new();
    while records.len() >= BODY && records.len() >= 12 + (&records[LENGTH..]).get_i32() as usize {
        let mut batch = records.split_to(12 + (&records[LENGTH..]).get_i32() as usize);
        let (offset, _length, epoch) = (batch.get_i64(), batch.get_i32(), batch.get_i32());
        let (magic, crc) = (batch.get_i8(), batch.get_u32());
        assert_eq!(crc, crc32c::crc32c(&batch), "a fetched batch does not match its checksum");
        let (attributes, last) = (batch.get_i16(), batch.get_i32());
        let [first_time, max_time] = [batch.get_i64(), batch.get_i64()].map(|ms| match ms {
            -1 => "none".into(),
            ms if ms >= *STARTED_MS => "now".into(),
            ms => (ms - time(0)).to_string(),
        });
        // Each broker gives out producer ids of its own.
        batch.advance(if attributes & TRANSACTIONAL == 0 { 0 } else { size_of::<i64>() });
        words.push(format!(
            "({offset}+{last} epoch {epoch} magic {magic} attributes {attributes} \
             times {first_time} {max_time} rest {:08x})",
            crc32c::crc32c(&batch)
        ));
    }
    if !records.is_empty() {
        words.push("(part)".into());
    }
    words.concat().into()
}
