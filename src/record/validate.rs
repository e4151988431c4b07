//! Decides whether a producer's batch may enter a log. Each refusal carries the code that Kafka gives.

use std::borrow::Cow;
use std::cell::Cell;

use bytes::{Buf, Bytes};
use kafka_protocol::ResponseError;

use super::batch::{DELETE_HORIZON, LOG_APPEND_TIME, MAGIC, NO_TIMESTAMP, PREFIX_BYTES};
use super::compression::EXPANDED_MAX_BYTES;
use super::records::Malformed;
use super::{Batch, BatchHeader, Codec, HEADER_BYTES, Inflater, Records};
use crate::config::TopicConfig;
use crate::platform::Platform;

/// A batch that passed validation. The header is our own copy, to be stamped; the body is never copied here.
#[derive(Clone, Debug)]
pub struct ValidBatch {
    pub header: BatchHeader,
    pub body: Bytes,
}

impl ValidBatch {
    /// For a whole batch that we built or stored ourselves.
    pub fn trusted(mut bytes: Bytes) -> Self {
        let header = *Batch::at(&bytes).expect("a trusted batch is whole").header;
        bytes.advance(HEADER_BYTES);
        Self { header, body: bytes }
    }
}

#[derive(Clone, Debug)]
pub struct Rejection {
    pub error: ResponseError,
    pub message: Option<Cow<'static, str>>,
    /// The index of the record at fault, where one is.
    pub record: Option<i32>,
}

impl Rejection {
    pub fn new(error: ResponseError, message: impl Into<Cow<'static, str>>) -> Self {
        Self { error, message: Some(message.into()), record: None }
    }

    fn invalid(message: impl Into<Cow<'static, str>>) -> Self {
        Self::new(ResponseError::InvalidRecord, message)
    }

    fn at(self, record: i32) -> Self {
        Self { record: Some(record), ..self }
    }
}

impl From<ResponseError> for Rejection {
    fn from(error: ResponseError) -> Self {
        Self { error, message: None, record: None }
    }
}

impl From<Malformed> for Rejection {
    fn from(malformed: Malformed) -> Self {
        Self::invalid(malformed.0)
    }
}

pub struct Rules<'a> {
    pub topic: &'a TopicConfig,
    pub now_ms: i64,
    pub zstd_allowed: bool,
    /// How much more the request's batches may expand to. It bounds the time that one request can take.
    pub expansion_left_bytes: &'a Cell<usize>,
}

/// Checks the records of one partition of a produce request, and corrects the header's timestamp fields.
pub async fn validate<P: Platform>(
    mut bytes: Bytes,
    rules: &Rules<'_>,
    inflater: &Inflater,
) -> Result<ValidBatch, Rejection> {
    let mut header = *check_envelope(&bytes, rules)?;
    let (attributes, max_timestamp) = (header.attributes, header.max_timestamp);
    bytes.advance(HEADER_BYTES);

    header.attributes &= !(LOG_APPEND_TIME | DELETE_HORIZON);
    let latest = if header.codec() == Some(Codec::None) {
        check_records(&header, &bytes, rules)?
    } else {
        // Boxed, so that the common uncompressed path does not carry a decoder's state in its future.
        Box::pin(check_compressed::<P>(&header, &bytes, rules, inflater)).await?
    };
    header.max_timestamp.set(latest);
    if rules.topic.log_append_time {
        header.attributes |= LOG_APPEND_TIME;
        header.max_timestamp.set(rules.now_ms);
    }
    if (attributes, max_timestamp) != (header.attributes, header.max_timestamp) {
        header.crc.set(header.checksum(&bytes));
    }
    Ok(ValidBatch { header, body: bytes })
}

fn check_envelope<'a>(bytes: &'a [u8], rules: &Rules<'_>) -> Result<&'a BatchHeader, Rejection> {
    let batch = only_batch(bytes)?;
    let header = batch.header;
    if header.codec() == Some(Codec::Zstd) && !rules.zstd_allowed {
        return Err(Rejection::new(
            ResponseError::UnsupportedCompressionType,
            "zstd needs Produce version 7",
        ));
    }
    if header.base_offset != 0 {
        return Err(Rejection::invalid("a produced batch must have base offset 0"));
    }
    let (size, limit) = (header.size(), rules.topic.max_message_bytes);
    if size > limit {
        let message = format!("the batch has {size} bytes, and max.message.bytes allows {limit}");
        return Err(Rejection::new(ResponseError::MessageTooLarge, message));
    }
    if !batch.checksum_holds() {
        return Err(Rejection::new(ResponseError::CorruptMessage, "the batch does not match its CRC"));
    }
    let count = header.record_count.get();
    if count <= 0 || header.last_offset_delta.get() != count - 1 {
        return Err(Rejection::invalid(
            "the record count is not positive or does not match the offset range",
        ));
    }
    if header.is_control() {
        return Err(Rejection::invalid("clients may not write control batches"));
    }
    if header.producer_id.get() >= 0 && header.base_sequence.get() < 0 {
        return Err(Rejection::invalid("a batch with a producer id has a negative sequence"));
    }
    if header.is_transactional() && (header.producer_id.get() < 0 || header.producer_epoch.get() < 0) {
        return Err(Rejection::invalid("a transactional batch needs a producer id and epoch"));
    }
    if size as u64 > rules.topic.segment_bytes {
        return Err(Rejection::new(
            ResponseError::RecordListTooLarge,
            "the batch is larger than segment.bytes",
        ));
    }
    Ok(header)
}

fn only_batch(bytes: &[u8]) -> Result<Batch<'_>, Rejection> {
    /// The length of the smallest message in Kafka's oldest format.
    const LENGTH_MIN: i32 = 14;
    let corrupt = |message| Rejection::new(ResponseError::CorruptMessage, message);
    let not_one = || Rejection::invalid("a partition's records must be exactly one batch");

    // The length and the magic sit in the same place in every format that Kafka has had.
    let length = bytes.get(8..PREFIX_BYTES).ok_or_else(not_one)?.get_i32();
    if length < LENGTH_MIN {
        return Err(corrupt("the batch is shorter than a batch header"));
    }
    match bytes.get(std::mem::offset_of!(BatchHeader, magic)) {
        Some(&magic) if magic > MAGIC => return Err(corrupt("the batch has an unknown magic byte")),
        _ if bytes.len() < PREFIX_BYTES + length as usize => return Err(not_one()),
        Some(&MAGIC) => {}
        _ => return Err(Rejection::invalid("only record batches of magic 2 are accepted")),
    }
    let batch = Batch::at(bytes).ok_or_else(|| corrupt("the batch is shorter than a batch header"))?;
    if batch.bytes.len() == bytes.len() { Ok(batch) } else { Err(not_one()) }
}

async fn check_compressed<P: Platform>(
    header: &BatchHeader,
    body: &[u8],
    rules: &Rules<'_>,
    inflater: &Inflater,
) -> Result<i64, Rejection> {
    let left = rules.expansion_left_bytes.get();
    if left == 0 {
        return Err(Rejection::invalid("the request's batches expand to too much in all"));
    }
    let expanded = inflater.expand_new::<P>(header, body).await;
    let spent = expanded.as_ref().map_or(EXPANDED_MAX_BYTES, |expanded| expanded.body.len());
    rules.expansion_left_bytes.set(left.saturating_sub(spent));
    check_records(header, &expanded?.body, rules)
}

/// Returns the latest timestamp.
fn check_records(header: &BatchHeader, body: &[u8], rules: &Rules<'_>) -> Result<i64, Rejection> {
    let topic = rules.topic;
    let earliest = rules.now_ms.saturating_sub(topic.timestamp_before_max_ms);
    let allowed = earliest..=rules.now_ms.saturating_add(topic.timestamp_after_max_ms);
    let (mut count, mut latest) = (0, NO_TIMESTAMP);
    for record in Records::new(body) {
        let record = record?;
        if record.offset_delta != count {
            return Err(Rejection::invalid("record offsets in a batch must count up from 0").at(count));
        }
        if topic.compact && record.key.is_none() {
            return Err(
                Rejection::invalid("a compacted topic cannot accept a record without a key").at(count)
            );
        }
        let timestamp = record.timestamp(header);
        if !allowed.contains(&timestamp) && timestamp != NO_TIMESTAMP && !topic.log_append_time {
            let message = format!("timestamp {timestamp} is outside the accepted range {allowed:?}");
            return Err(Rejection::new(ResponseError::InvalidTimestamp, message).at(count));
        }
        latest = latest.max(timestamp);
        count += 1;
    }
    if count != header.record_count.get() {
        return Err(Rejection::invalid("the batch does not hold as many records as it says"));
    }
    Ok(latest)
}

#[cfg(test)]
#[path = "validate_tests.rs"]
mod tests;
