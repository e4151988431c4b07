//! The records inside an uncompressed batch body, read in place. Nothing here allocates or trusts a length.

use super::BatchHeader;
use crate::types::Offset;

/// Why records cannot be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Malformed(pub &'static str);

const CUT_SHORT: Malformed = Malformed("a record ends before its fields do");

#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    pub timestamp_delta: i64,
    pub offset_delta: i32,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    /// The count and the headers, as encoded.
    pub(super) headers: &'a [u8],
}

impl<'a> Record<'a> {
    /// Each header's key and value.
    pub fn headers(&self) -> impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)> + use<'a> {
        let mut rest = self.headers;
        take_i32(&mut rest).ok();
        std::iter::from_fn(move || Some((take_field(&mut rest).ok()??, take_field(&mut rest).ok()?)))
    }

    pub fn offset(&self, batch: &BatchHeader) -> Offset {
        batch.first_offset() + i64::from(self.offset_delta)
    }

    pub fn timestamp(&self, batch: &BatchHeader) -> i64 {
        if batch.has_log_append_time() {
            batch.max_timestamp.get()
        } else {
            batch.base_timestamp.get().wrapping_add(self.timestamp_delta)
        }
    }
}

/// Yields each record, and ends after the first error.
pub struct Records<'a>(&'a [u8]);

impl<'a> Records<'a> {
    pub fn new(body: &'a [u8]) -> Self {
        Self(body)
    }
}

impl<'a> Iterator for Records<'a> {
    type Item = Result<Record<'a>, Malformed>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        if self.0.is_empty() {
            return None;
        }
        let record = take_record(&mut self.0);
        if record.is_err() {
            self.0 = &[];
        }
        Some(record)
    }
}

#[inline(always)]
fn take_record<'a>(body: &mut &'a [u8]) -> Result<Record<'a>, Malformed> {
    let mut fields = take_field(body)?.ok_or(Malformed("a record has a negative length"))?;
    let _attributes = fields.split_off_first().ok_or(CUT_SHORT)?;
    let timestamp_delta = take_varint(&mut fields)?;
    let offset_delta = take_i32(&mut fields)?;
    let key = take_field(&mut fields)?;
    let value = take_field(&mut fields)?;
    let headers = fields;
    let header_count = take_i32(&mut fields)?;
    if header_count < 0 {
        return Err(Malformed("a record has a negative header count"));
    }
    for _ in 0..header_count {
        take_field(&mut fields)?.ok_or(Malformed("a record header has a negative key length"))?;
        take_field(&mut fields)?;
    }
    if !fields.is_empty() {
        return Err(Malformed("a record is longer than its fields"));
    }
    Ok(Record { timestamp_delta, offset_delta, key, value, headers })
}

/// A length and that many bytes. As in Kafka, any negative length means null.
#[inline(always)]
fn take_field<'a>(bytes: &mut &'a [u8]) -> Result<Option<&'a [u8]>, Malformed> {
    match usize::try_from(take_i32(bytes)?) {
        Ok(length) => bytes.split_off(..length).map(Some).ok_or(CUT_SHORT),
        Err(_) => Ok(None),
    }
}

#[inline(always)]
fn take_i32(bytes: &mut &[u8]) -> Result<i32, Malformed> {
    const TOO_LONG: Malformed = Malformed("a record has an overlong varint");
    let before = bytes.len();
    let value = take_varint(bytes)?;
    // Consumers refuse a sixth byte even if the value would fit, so such a record must not be stored.
    if before - bytes.len() > 5 { Err(TOO_LONG) } else { i32::try_from(value).map_err(|_| TOO_LONG) }
}

#[inline(always)]
fn take_varint(bytes: &mut &[u8]) -> Result<i64, Malformed> {
    let mut zigzag = 0_u64;
    for shift in (0..64).step_by(7) {
        let byte = *bytes.split_off_first().ok_or(CUT_SHORT)?;
        zigzag |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
        }
    }
    Err(Malformed("a record has an overlong varint"))
}
