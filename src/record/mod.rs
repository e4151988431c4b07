//! Kafka's record batch (magic 2): viewed in place, validated, compressed and built.

mod batch;
mod build;
mod checksum;
mod compression;
mod marker;
mod records;
mod rewrite;
mod validate;

pub use batch::{Batch, BatchHeader, HEADER_BYTES, NO_TIMESTAMP, batches};
pub use build::{BatchBuilder, put_unsigned_varint};
pub use checksum::checksum;
pub use compression::{Codec, Inflater};
pub use marker::{MARKER_BYTES, Marker};
pub use records::{Malformed, Record, Records};
pub use rewrite::Rewriter;
pub use validate::{Rejection, Rules, ValidBatch, validate};
