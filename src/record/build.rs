//! Builds a batch at the end of a buffer.

use std::ops::Range;

use bytes::{BufMut, BytesMut};
use zerocopy::{FromZeros, IntoBytes};

use super::batch::{MAGIC, PREFIX_BYTES, TRANSACTIONAL};
use super::{BatchHeader, Codec, HEADER_BYTES, NO_TIMESTAMP};
use crate::types::{Author, LeaderEpoch, Offset};

pub struct BatchBuilder<'a> {
    out: &'a mut BytesMut,
    start: usize,
    pub(super) header: BatchHeader,
}

impl<'a> BatchBuilder<'a> {
    pub fn new(out: &'a mut BytesMut) -> Self {
        let mut header = BatchHeader::new_zeroed();
        header.magic = MAGIC;
        header.leader_epoch.set(-1);
        header.producer_id.set(-1);
        header.producer_epoch.set(-1);
        header.base_sequence.set(-1);
        let start = out.len();
        out.put_bytes(0, HEADER_BYTES);
        Self { out, start, header }
    }

    /// Adds batches that hold no record and take up `offsets`, as those that compaction has emptied do.
    pub fn blank(out: &mut BytesMut, offsets: Range<Offset>, epoch: LeaderEpoch) {
        for first in (offsets.start.0..offsets.end.0).step_by(i32::MAX as usize) {
            let mut batch = BatchBuilder::new(out);
            batch.header.base_offset.set(first);
            batch.header.leader_epoch.set(epoch.0);
            batch.header.last_offset_delta.set((offsets.end.0 - first).min(i32::MAX.into()) as i32 - 1);
            batch.header.base_timestamp.set(NO_TIMESTAMP);
            batch.header.max_timestamp.set(NO_TIMESTAMP);
            batch.finish(Codec::None);
        }
    }

    /// Marks the batch as an idempotent producer's.
    pub fn producer(&mut self, id: i64, epoch: i16, sequence: i32) {
        self.header.producer_id.set(id);
        self.header.producer_epoch.set(epoch);
        self.header.base_sequence.set(sequence);
    }

    pub fn in_transaction(&mut self, author: Author, sequence: i32) {
        self.producer(author.id, author.epoch, sequence);
        self.header.attributes |= TRANSACTIONAL;
    }

    /// Adds a record without headers. Its value is the given parts end to end.
    #[inline]
    pub fn record(&mut self, timestamp: i64, key: Option<&[u8]>, value: Option<&[&[u8]]>) {
        let index = self.header.record_count.get();
        if index == 0 {
            self.header.base_timestamp.set(timestamp);
        }
        if index == 0 || timestamp > self.header.max_timestamp.get() {
            self.header.max_timestamp.set(timestamp);
        }
        self.header.last_offset_delta.set(index);
        self.header.record_count.set(index + 1);

        let key_length = key.map_or(-1, |key| key.len() as i64);
        let value_length = value.map_or(-1, |parts| parts.iter().map(|part| part.len() as i64).sum());
        let numbers = [timestamp - self.header.base_timestamp.get(), index.into(), key_length, value_length];
        // One byte of attributes and one of header count.
        let length =
            2 + numbers.map(varint_bytes).iter().sum::<i64>() + key_length.max(0) + value_length.max(0);

        put_varint(self.out, length);
        self.out.extend_from_slice(&[0]);
        numbers[..3].iter().for_each(|&number| put_varint(self.out, number));
        self.out.extend_from_slice(key.unwrap_or_default());
        put_varint(self.out, value_length);
        value.unwrap_or_default().iter().for_each(|part| self.out.extend_from_slice(part));
        self.out.extend_from_slice(&[0]);
    }

    pub fn finish(mut self, codec: Codec) {
        let body_start = self.start + HEADER_BYTES;
        if codec != Codec::None {
            let compressed = codec.compress(&self.out[body_start..]);
            self.out.truncate(body_start);
            self.out.extend_from_slice(&compressed);
        }
        self.header.attributes |= codec as u16;
        self.header.length.set((self.out.len() - self.start - PREFIX_BYTES) as i32);
        self.header.crc.set(self.header.checksum(&self.out[body_start..]));
        self.out[self.start..body_start].copy_from_slice(self.header.as_bytes());
    }
}

fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)) as u64
}

pub(super) fn varint_bytes(value: i64) -> i64 {
    i64::from((zigzag(value) | 1).ilog2() / 7 + 1)
}

#[inline]
pub(super) fn put_varint(out: &mut BytesMut, value: i64) {
    put_unsigned_varint(out, zigzag(value) as usize);
}

#[inline]
pub fn put_unsigned_varint(out: &mut BytesMut, mut rest: usize) {
    while rest >= 0x80 {
        out.extend_from_slice(&[rest as u8 | 0x80]);
        rest >>= 7;
    }
    out.extend_from_slice(&[rest as u8]);
}
