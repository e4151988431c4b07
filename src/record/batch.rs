//! A batch's fixed header, read where it lies.

use zerocopy::big_endian::{I16, I32, I64, U16, U32};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::Codec;
use super::checksum::{checksum, extend};
use crate::types::{Author, LeaderEpoch, Offset};

pub const HEADER_BYTES: usize = size_of::<BatchHeader>();
pub const NO_TIMESTAMP: i64 = -1;
pub(super) const MAGIC: u8 = 2;
/// The base offset and the length itself, which `length` leaves out.
pub(super) const PREFIX_BYTES: usize = 12;
/// The checksum covers the batch from here on, so the offset and epoch can be set without redoing it.
const CHECKED_FROM: usize = std::mem::offset_of!(BatchHeader, attributes);

pub(super) const CODEC_MASK: u16 = 0b111;
pub(super) const LOG_APPEND_TIME: u16 = 1 << 3;
pub(super) const TRANSACTIONAL: u16 = 1 << 4;
pub(super) const CONTROL: u16 = 1 << 5;
pub(super) const DELETE_HORIZON: u16 = 1 << 6;

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
pub struct BatchHeader {
    pub base_offset: I64,
    pub length: I32,
    pub leader_epoch: I32,
    pub magic: u8,
    pub crc: U32,
    pub attributes: U16,
    pub last_offset_delta: I32,
    pub base_timestamp: I64,
    pub max_timestamp: I64,
    pub producer_id: I64,
    pub producer_epoch: I16,
    pub base_sequence: I32,
    pub record_count: I32,
}

impl BatchHeader {
    /// The header at the start of `bytes`, unchecked.
    pub fn at(bytes: &[u8]) -> Option<&Self> {
        Self::ref_from_prefix(bytes).ok().map(|(header, _)| header)
    }

    /// Whether the magic and the length could be a batch's.
    pub fn is_plausible(&self) -> bool {
        self.magic == MAGIC && self.size() >= HEADER_BYTES
    }

    /// The size of the whole batch in bytes.
    pub fn size(&self) -> usize {
        self.length.get().max(0) as usize + PREFIX_BYTES
    }

    pub fn first_offset(&self) -> Offset {
        Offset(self.base_offset.get())
    }

    pub fn last_offset(&self) -> Offset {
        self.first_offset() + i64::from(self.last_offset_delta.get())
    }

    /// The offset after this batch.
    pub fn next_offset(&self) -> Offset {
        self.last_offset() + 1
    }

    pub fn epoch(&self) -> LeaderEpoch {
        LeaderEpoch(self.leader_epoch.get())
    }

    pub fn author(&self) -> Author {
        Author { id: self.producer_id.get(), epoch: self.producer_epoch.get() }
    }

    pub fn codec(&self) -> Option<Codec> {
        Codec::from_id(self.attributes.get() & CODEC_MASK)
    }

    pub fn has_log_append_time(&self) -> bool {
        self.attributes.get() & LOG_APPEND_TIME != 0
    }

    pub fn is_transactional(&self) -> bool {
        self.attributes.get() & TRANSACTIONAL != 0
    }

    pub fn is_control(&self) -> bool {
        self.attributes.get() & CONTROL != 0
    }

    /// When compaction may remove the batch's tombstones, once it has decided that.
    pub fn delete_horizon_ms(&self) -> Option<i64> {
        (self.attributes.get() & DELETE_HORIZON != 0).then(|| self.base_timestamp.get())
    }

    /// The checksum that this header and `body` should carry.
    pub fn checksum(&self, body: &[u8]) -> u32 {
        self.checksum_of_parts([body])
    }

    pub fn checksum_of_parts<'a>(&self, body: impl IntoIterator<Item = &'a [u8]>) -> u32 {
        body.into_iter().fold(checksum(&self.as_bytes()[CHECKED_FROM..]), extend)
    }
}

/// A whole batch with a plausible header.
#[derive(Clone, Copy, Debug)]
pub struct Batch<'a> {
    pub header: &'a BatchHeader,
    pub bytes: &'a [u8],
}

impl<'a> Batch<'a> {
    /// The batch at the start of `bytes`, if it is all there.
    pub fn at(bytes: &'a [u8]) -> Option<Self> {
        let header = BatchHeader::at(bytes).filter(|header| header.is_plausible())?;
        Some(Self { header, bytes: bytes.get(..header.size())? })
    }

    /// The records, compressed if the header says so.
    pub fn body(&self) -> &'a [u8] {
        &self.bytes[HEADER_BYTES..]
    }

    pub fn checksum_holds(&self) -> bool {
        checksum(&self.bytes[CHECKED_FROM..]) == self.header.crc.get()
    }
}

/// The whole batches at the start of `bytes`. Their checksums are not verified.
pub fn batches(mut bytes: &[u8]) -> impl Iterator<Item = Batch<'_>> {
    std::iter::from_fn(move || {
        let batch = Batch::at(bytes)?;
        bytes = &bytes[batch.bytes.len()..];
        Some(batch)
    })
}
