//! The fields that the records of both internal topics are made of, and the partition that a key belongs in.

use bytes::{Buf, BufMut, Bytes};

/// The partition that holds a group or a transactional id.
/// It follows Java's `String.hashCode`, so that tools look in the right place.
pub fn partition_for(key: &str, partitions: usize) -> i32 {
    let hash = key.encode_utf16().fold(0_i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
    hash.checked_abs().unwrap_or(0) % partitions as i32
}

pub fn put_text(out: &mut Vec<u8>, text: Option<&str>) {
    out.put_i16(text.map_or(-1, |text| text.len().try_into().expect("the request guard limits strings")));
    out.put_slice(text.unwrap_or_default().as_bytes());
}

pub fn put_varint(out: &mut Vec<u8>, mut value: usize) {
    while value >= 0x80 {
        out.put_u8(value as u8 | 0x80);
        value >>= 7;
    }
    out.put_u8(value as u8);
}

pub fn put_compact_text(out: &mut Vec<u8>, text: &str) {
    put_varint(out, text.len() + 1);
    out.put_slice(text.as_bytes());
}

/// Those that have a value. Their tags must ascend.
pub fn put_tagged(out: &mut Vec<u8>, fields: &[(usize, Option<&[u8]>)]) {
    let present = || fields.iter().filter_map(|(tag, field)| Some((*tag, (*field)?)));
    put_varint(out, present().count());
    for (tag, field) in present() {
        put_varint(out, tag);
        put_varint(out, field.len());
        out.put_slice(field);
    }
}

/// Trusts no length, and copies what it returns.
pub struct Reader<'a>(pub &'a [u8]);

impl Reader<'_> {
    /// Hands each tagged field to `take`, which fails if it is malformed.
    pub fn tagged(&mut self, mut take: impl FnMut(usize, &[u8]) -> Option<()>) -> Option<()> {
        for _ in 0..self.varint()? {
            let (tag, length) = (self.varint()?, self.varint()?);
            take(tag, self.0.split_off(..length)?)?;
        }
        Some(())
    }

    pub fn compact_count(&mut self) -> Option<usize> {
        Some(self.varint()?.saturating_sub(1))
    }

    pub fn compact_text(&mut self) -> Option<String> {
        self.varint()?.checked_sub(1).and_then(|length| self.utf8(length))
    }

    pub fn count(&mut self) -> Option<usize> {
        self.0.try_get_i32().ok()?.try_into().ok()
    }

    pub fn bytes(&mut self) -> Option<Bytes> {
        let length = self.count()?;
        self.0.split_off(..length).map(Bytes::copy_from_slice)
    }

    pub fn text(&mut self) -> Option<String> {
        self.optional_text()?
    }

    pub fn optional_text(&mut self) -> Option<Option<String>> {
        match usize::try_from(self.0.try_get_i16().ok()?) {
            Ok(length) => self.utf8(length).map(Some),
            Err(_) => Some(None),
        }
    }

    fn utf8(&mut self, length: usize) -> Option<String> {
        String::from_utf8(self.0.split_off(..length)?.to_vec()).ok()
    }

    fn varint(&mut self) -> Option<usize> {
        let mut value = 0;
        for shift in (0..35).step_by(7) {
            let byte = self.0.try_get_u8().ok()?;
            value |= usize::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(value);
            }
        }
        None
    }
}
