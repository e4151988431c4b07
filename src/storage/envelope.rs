//! Wraps a file of our own in a magic, a format version and a checksum.

use std::path::Path;

use bytes::{Buf, BufMut, Bytes};

use super::{Damage, StorageError};
use crate::platform::{Platform, read_if_present, replace_file};

/// One kind of file.
pub struct Envelope {
    pub magic: &'static [u8; 8],
    pub version: u32,
}

impl Envelope {
    /// What wrapping adds: the magic, the version and the checksum.
    pub const BYTES: usize = 16;

    pub fn wrap(&self, payload: &[u8]) -> Vec<u8> {
        let mut file = Vec::with_capacity(Self::BYTES + payload.len());
        file.put_slice(self.magic);
        file.put_u32(self.version);
        file.put_slice(payload);
        file.put_u32(crc32c::crc32c(&file));
        file
    }

    pub fn unwrap(&self, path: &Path, mut file: Bytes) -> Result<Bytes, StorageError> {
        if file.len() < Self::BYTES || !file.starts_with(self.magic) {
            return Err(Damage::whole(path, "it does not start as this kind of file does").into());
        }
        let mut checked = file.split_to(file.len() - 4);
        if crc32c::crc32c(&checked) != file.get_u32() {
            return Err(Damage::whole(path, "it does not match its checksum").into());
        }
        checked.advance(self.magic.len());
        match checked.get_u32() {
            found if found == self.version => Ok(checked),
            found => Err(StorageError::Version { path: path.to_owned(), found, known: self.version }),
        }
    }

    /// Replaces the file atomically and durably.
    pub async fn save<P: Platform>(&self, path: &Path, payload: &[u8]) -> std::io::Result<()> {
        replace_file::<P>(path, self.wrap(payload)).await
    }

    pub async fn load<P: Platform>(&self, path: &Path) -> Result<Option<Bytes>, StorageError> {
        read_if_present::<P>(path).await?.map(|file| self.unwrap(path, file.into())).transpose()
    }
}
