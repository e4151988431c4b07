//! Kafka's record batch (magic 2): viewed in place, validated, compressed and built.

mod batch;
mod build;
mod compression;
mod records;
mod validate;

pub use batch::{Batch, BatchHeader, HEADER_BYTES, batches};
pub use build::BatchBuilder;
pub use compression::{Codec, Inflater};
pub use records::{Record, Records};
pub use validate::{Rejection, Rules, ValidBatch, validate};
