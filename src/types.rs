//! Offsets, positions, ids and epochs as distinct types, so that one cannot stand in for another.

use std::fmt;
use std::ops::{Add, Sub};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use bytes::{Buf, BufMut, TryGetError};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// A record's number in its partition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Offset(pub i64);

impl Add<i64> for Offset {
    type Output = Offset;
    fn add(self, records: i64) -> Offset {
        // Offsets are also read from damaged files, where the sum must not panic.
        Offset(self.0.saturating_add(records))
    }
}

impl Sub for Offset {
    type Output = i64;
    fn sub(self, earlier: Offset) -> i64 {
        self.0 - earlier.0
    }
}

/// A byte's place in a file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position(pub u64);

impl Add<usize> for Position {
    type Output = Position;
    fn add(self, bytes: usize) -> Position {
        Position(self.0 + bytes as u64)
    }
}

impl Sub for Position {
    type Output = usize;
    fn sub(self, earlier: Position) -> usize {
        (self.0 - earlier.0) as usize
    }
}

/// A broker's `node.id`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct NodeId(pub i32);

/// Counts a partition's leaderships. Every batch is stamped with the one that appended it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LeaderEpoch(pub i32);

/// Identifies a topic across deletion and re-creation under the same name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TopicId(pub Uuid);

/// Identifies a partition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PartitionId {
    pub topic: TopicId,
    pub index: i32,
}

impl PartitionId {
    /// Its 20 bytes, as files and peers have them.
    pub fn put(self, out: &mut impl BufMut) {
        out.put_u128(self.topic.0.as_u128());
        out.put_i32(self.index);
    }

    pub fn take(bytes: &mut impl Buf) -> Result<Self, TryGetError> {
        Ok(Self { topic: TopicId(Uuid::from_u128(bytes.try_get_u128()?)), index: bytes.try_get_i32()? })
    }
}

/// A producer id in one of its epochs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Author {
    pub id: i64,
    pub epoch: i16,
}

/// A UUID as Kafka prints it.
pub fn uuid_text(id: Uuid) -> String {
    URL_SAFE_NO_PAD.encode(id.as_bytes())
}

impl TopicId {
    pub fn from_text(text: &str) -> Option<Self> {
        Uuid::from_slice(&URL_SAFE_NO_PAD.decode(text).ok()?).ok().map(Self)
    }
}

impl fmt::Display for TopicId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&uuid_text(self.0))
    }
}

macro_rules! display_as_number {
    ($($name:ident),*) => {$(
        impl fmt::Display for $name {
            fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(out)
            }
        }
    )*};
}
display_as_number!(Offset, Position, NodeId, LeaderEpoch);
