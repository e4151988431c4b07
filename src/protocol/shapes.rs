//! The requests that we serve: each one's versions, and its shape for the guard.
//!
//! A field's name is only for the reader. `[a..=b]` limits it to versions, and `#n` gives its tag.

use std::ops::RangeInclusive;

use kafka_protocol::messages::ApiKey;

use super::guard::Kind::{Array, Bytes, Fixed, Text};
use super::guard::{Field, Kind};

pub struct Api {
    pub key: ApiKey,
    pub versions: RangeInclusive<i16>,
    pub shape: Kind,
}

const BOOL: Kind = Fixed(1);
const I8: Kind = Fixed(1);
const I16: Kind = Fixed(2);
const I32: Kind = Fixed(4);
const I64: Kind = Fixed(8);
const UUID: Kind = Fixed(16);

macro_rules! fields {
    ($($name:ident $([$($versions:tt)*])? $(#$tag:literal)? : $kind:expr),* $(,)?) => {
        Kind::Struct(&[$(Field {
            kind: $kind,
            versions: fields!(@versions $($($versions)*)?),
            tag: fields!(@tag $($tag)?),
        }),*])
    };
    (@versions) => { 0..=i16::MAX };
    (@versions $first:literal ..) => { $first..=i16::MAX };
    (@versions $($range:tt)*) => { $($range)* };
    (@tag) => { None };
    (@tag $tag:literal) => { Some($tag) };
}

macro_rules! array {
    ($($fields:tt)*) => { Array(&fields!($($fields)*)) };
}

macro_rules! apis {
    ($($key:ident $versions:expr => $fields:tt)*) => {
        pub static APIS: &[Api] = &[$(Api { key: ApiKey::$key, versions: $versions, shape: fields! $fields }),*];
    };
}

apis! {
    Produce 3..=13 => {
        transactional_id: Text, acks: I16, timeout_ms: I32,
        topics: array!(name[0..=12]: Text, id[13..]: UUID, partitions: array!(index: I32, records: Bytes)),
    }
    Fetch 4..=18 => {
        replica_id[0..=14]: I32, max_wait_ms: I32, min_bytes: I32, max_bytes: I32, isolation: I8,
        session_id[7..]: I32, session_epoch[7..]: I32,
        topics: array!(
            name[0..=12]: Text, id[13..]: UUID,
            partitions: array!(
                index: I32, leader_epoch[9..]: I32, offset: I64, last_fetched_epoch[12..]: I32,
                log_start_offset[5..]: I64, max_bytes: I32,
                directory_id[17..] #0: UUID, high_watermark[18..] #1: I64,
            ),
        ),
        forgotten[7..]: array!(name[0..=12]: Text, id[13..]: UUID, partitions: Array(&I32)),
        rack[11..]: Text,
        cluster_id[12..] #0: Text, replica[15..] #1: fields!(id: I32, epoch: I64),
    }
    ListOffsets 1..=10 => {
        replica_id: I32, isolation[2..]: I8,
        topics: array!(name: Text, partitions: array!(index: I32, leader_epoch[4..]: I32, timestamp: I64)),
        timeout_ms[10..]: I32,
    }
    Metadata 0..=13 => {
        topics: array!(id[10..]: UUID, name: Text),
        auto_create[4..]: BOOL, cluster_operations[8..=10]: BOOL, topic_operations[8..]: BOOL,
    }
    FindCoordinator 0..=6 => { key[0..=3]: Text, key_type[1..]: I8, keys[4..]: Array(&Text) }
    ApiVersions 0..=4 => { software[3..]: Text, software_version[3..]: Text }
    CreateTopics 2..=7 => {
        topics: array!(
            name: Text, partitions: I32, replication_factor: I16,
            assignments: array!(index: I32, brokers: Array(&I32)),
            configs: array!(name: Text, value: Text),
        ),
        timeout_ms: I32, validate_only: BOOL,
    }
    InitProducerId 0..=5 => { transactional_id: Text, timeout_ms: I32, id[3..]: I64, epoch[3..]: I16 }
    OffsetForLeaderEpoch 2..=4 => {
        replica_id[3..]: I32,
        topics: array!(name: Text, partitions: array!(index: I32, current_epoch: I32, epoch: I32)),
    }
}
