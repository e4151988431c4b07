//! The control batch that ends a transaction in one partition.

use bytes::{Buf, BytesMut};
use serde::{Deserialize, Serialize};

use super::batch::CONTROL;
use super::{BatchBuilder, BatchHeader, Codec, Records, ValidBatch};
use crate::types::{Author, LeaderEpoch};

/// The size of a marker's whole batch.
pub const MARKER_BYTES: usize = 78;
const VERSION: [u8; 2] = [0, 0];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Marker {
    pub commits: bool,
    /// The leader epoch of the coordinator that sent it.
    pub coordinator: LeaderEpoch,
}

impl Marker {
    /// `None` for any other batch.
    pub fn of(header: &BatchHeader, body: &[u8]) -> Option<Self> {
        let record = header.is_control().then(|| Records::new(body).next())??.ok()?;
        let kind =
            record.key?.get(VERSION.len()..)?.try_get_i16().ok().filter(|kind| (0..=1).contains(kind))?;
        let coordinator = LeaderEpoch(record.value?.get(VERSION.len()..)?.try_get_i32().ok()?);
        Some(Self { commits: kind == 1, coordinator })
    }

    pub fn batch(self, author: Author, now_ms: i64) -> ValidBatch {
        let mut bytes = BytesMut::new();
        let mut builder = BatchBuilder::new(&mut bytes);
        builder.in_transaction(author, -1);
        builder.header.attributes |= CONTROL;
        let key = [VERSION, i16::from(self.commits).to_be_bytes()];
        builder.record(
            now_ms,
            Some(key.as_flattened()),
            Some(&[&VERSION, &self.coordinator.0.to_be_bytes()]),
        );
        builder.finish(Codec::None);
        ValidBatch::trusted(bytes.freeze())
    }
}
