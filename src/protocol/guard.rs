//! Walks a message's shape before it is decoded, without allocating.
//!
//! The decoder reserves room for as many elements as an array claims, so four bytes could ask it for
//! gigabytes. What passes the guard has every element it claims, and not too many in all.

use std::ops::RangeInclusive;

/// The most array elements and tagged fields in one request. Decoded, each takes about 100 bytes.
pub const ELEMENTS_MAX: usize = 250_000;

/// A handler may copy or compare a name once for each element under it, such as a topic's partitions. This is the
/// most for the longest text of each struct times its elements, summed.
const REPEATED_TEXT_MAX_BYTES: usize = 128 << 20;

pub enum Kind {
    /// Numbers, booleans and ids: so many bytes.
    Fixed(usize),
    Text,
    Bytes,
    Array(&'static Kind),
    Struct(&'static [Field]),
}

pub struct Field {
    pub kind: Kind,
    pub versions: RangeInclusive<i16>,
    /// A tagged field follows the others, and may be absent.
    pub tag: Option<u32>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Violation {
    #[error("a length or count runs past the end of the request")]
    CutShort,
    #[error("a length is malformed")]
    BadLength,
    #[error("the request has more than {ELEMENTS_MAX} elements")]
    TooManyElements,
    #[error("the request has very long names over very many elements")]
    TooMuchText,
}

pub struct Guard<'a> {
    rest: &'a [u8],
    version: i16,
    flexible: bool,
    elements: usize,
    repeated_text_bytes: usize,
}

impl<'a> Guard<'a> {
    /// `flexible` versions have varint lengths and tagged fields.
    pub fn new(bytes: &'a [u8], version: i16, flexible: bool) -> Self {
        Self { rest: bytes, version, flexible, elements: 0, repeated_text_bytes: 0 }
    }

    /// How many elements have been walked.
    pub fn elements(&self) -> usize {
        self.elements
    }

    /// Walks a request header, whose client id keeps its two-byte length in every version.
    pub fn header(&mut self) -> Result<(), Violation> {
        self.take::<8>()?;
        let client_id_bytes = i16::from_be_bytes(self.take()?);
        self.skip(client_id_bytes.max(0) as usize)?;
        self.walk(&Kind::Struct(&[]))
    }

    /// Bytes left over are no error: librdkafka sends some, and Kafka ignores them.
    pub fn walk(&mut self, kind: &Kind) -> Result<(), Violation> {
        match kind {
            Kind::Fixed(bytes) => self.skip(*bytes),
            Kind::Text => match self.length(|guard| Ok(i16::from_be_bytes(guard.take()?).into()))? {
                bytes if bytes > i16::MAX as usize => Err(Violation::BadLength),
                bytes => self.skip(bytes),
            },
            Kind::Bytes => {
                let bytes = self.length(Self::i32)?;
                self.skip(bytes)
            }
            Kind::Array(element) => {
                let count = self.length(Self::i32)?;
                self.count(count)?;
                (0..count).try_for_each(|_| self.walk(element))
            }
            Kind::Struct(fields) => self.fields(fields),
        }
    }

    fn fields(&mut self, fields: &[Field]) -> Result<(), Violation> {
        let (elements_before, mut longest_text) = (self.elements, 0);
        for field in fields {
            if field.tag.is_none() && field.versions.contains(&self.version) {
                let before = self.rest.len();
                self.walk(&field.kind)?;
                if let Kind::Text = field.kind {
                    longest_text = longest_text.max(before - self.rest.len());
                }
            }
        }
        self.repeated_text_bytes += longest_text * (self.elements - elements_before);
        if self.repeated_text_bytes > REPEATED_TEXT_MAX_BYTES {
            return Err(Violation::TooMuchText);
        }
        if self.flexible { self.tagged_fields(fields) } else { Ok(()) }
    }

    fn tagged_fields(&mut self, fields: &[Field]) -> Result<(), Violation> {
        let count = self.varint()? as usize;
        self.count(count)?;
        for _ in 0..count {
            let (tag, size) = (self.varint()?, self.varint()? as usize);
            let Some(known) = fields.iter().find(|field| field.tag == Some(tag)) else {
                self.skip(size)?;
                continue;
            };
            // The decoder ignores the size of a field it knows. A false one would part its path from ours.
            let before = self.rest.len();
            self.walk(&known.kind)?;
            if before - self.rest.len() != size {
                return Err(Violation::BadLength);
            }
        }
        Ok(())
    }

    fn count(&mut self, elements: usize) -> Result<(), Violation> {
        if elements > self.rest.len() {
            return Err(Violation::CutShort);
        }
        self.elements += elements;
        if self.elements > ELEMENTS_MAX { Err(Violation::TooManyElements) } else { Ok(()) }
    }

    /// A length or a count, where null is zero.
    fn length(&mut self, fixed: fn(&mut Self) -> Result<i32, Violation>) -> Result<usize, Violation> {
        if self.flexible {
            return Ok(self.varint()?.saturating_sub(1) as usize);
        }
        match fixed(self)? {
            ..-1 => Err(Violation::BadLength),
            length => Ok(length.max(0) as usize),
        }
    }

    fn varint(&mut self) -> Result<u32, Violation> {
        let mut value = 0_u64;
        for shift in (0..35).step_by(7) {
            let [byte] = self.take()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return u32::try_from(value).map_err(|_| Violation::BadLength);
            }
        }
        Err(Violation::BadLength)
    }

    fn i32(&mut self) -> Result<i32, Violation> {
        self.take().map(i32::from_be_bytes)
    }

    fn take<const N: usize>(&mut self) -> Result<[u8; N], Violation> {
        let (taken, rest) = self.rest.split_first_chunk().ok_or(Violation::CutShort)?;
        self.rest = rest;
        Ok(*taken)
    }

    fn skip(&mut self, bytes: usize) -> Result<(), Violation> {
        self.rest.split_off(..bytes).map(drop).ok_or(Violation::CutShort)
    }
}

#[cfg(test)]
#[path = "guard_tests.rs"]
mod tests;
