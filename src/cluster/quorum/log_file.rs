//! The metadata log's file: a header, then frames, each synced before the next is written.
//!
//! So only the last frame can be torn, and a bad one with a good one behind it is damage. Frames start with
//! a random salt from the header, which lets us look for that good one without trusting any length.

use std::io;
use std::marker::PhantomData;
use std::path::{Path, PathBuf};

use bytes::{Buf, BufMut, Bytes};

use crate::platform::{Platform, read_if_present, replace_file};
use crate::storage::{Damage, Envelope, StorageError};
use crate::types::Position;

const ENVELOPE: Envelope = Envelope { magic: b"WEIRMETA", version: 1 };
const SALT_BYTES: usize = 8;
const HEADER_BYTES: usize = Envelope::BYTES + SALT_BYTES;

pub fn metadata_dir(data_dir: &Path) -> PathBuf {
    data_dir.join("metadata")
}

pub fn log_path(data_dir: &Path) -> PathBuf {
    metadata_dir(data_dir).join("log")
}

/// Returns `false`, and changes nothing, if the directory has a log that has been written to.
pub async fn create_empty_log<P: Platform>(data_dir: &Path) -> io::Result<bool> {
    let path = log_path(data_dir);
    if read_if_present::<P>(&path).await?.is_some_and(|file| file.len() > HEADER_BYTES) {
        return Ok(false);
    }
    P::create_dir(&metadata_dir(data_dir)).await?;
    P::sync(data_dir).await?;
    LogFile::<P>::create(path, None).await.map(|_| true)
}

pub struct LogFile<P> {
    pub path: PathBuf,
    salt: [u8; SALT_BYTES],
    end: Position,
    platform: PhantomData<P>,
}

impl<P: Platform> LogFile<P> {
    /// Replaces the file atomically with one that holds just `first`.
    pub async fn create(path: PathBuf, first: Option<&[u8]>) -> io::Result<Self> {
        let salt = P::random().to_be_bytes();
        let mut file = ENVELOPE.wrap(&salt);
        first.into_iter().for_each(|payload| file.extend(frame(salt, payload)));
        let end = Position(0) + file.len();
        replace_file::<P>(&path, file).await?;
        Ok(Self { path, salt, end, platform: PhantomData })
    }

    pub async fn append(&mut self, payload: &[u8]) -> io::Result<()> {
        let frame = frame(self.salt, payload);
        let end = self.end + frame.len();
        P::write(&self.path, self.end, frame).await?;
        P::sync(&self.path).await?;
        self.end = end;
        Ok(())
    }

    /// The payloads of the file's frames.
    pub async fn read(path: &Path) -> Result<Vec<Bytes>, StorageError> {
        let file =
            read_if_present::<P>(path).await?.ok_or_else(|| Damage::whole(path, "the file is missing"))?;
        let file = Bytes::from(file);
        let salt = ENVELOPE.unwrap(path, file.slice(..HEADER_BYTES.min(file.len())))?;
        let (mut payloads, mut at) = (Vec::new(), HEADER_BYTES);
        while let Some(payload) = payload_at(&file[at..], &salt) {
            at += SALT_BYTES + 8 + payload.len();
            payloads.push(file.slice_ref(payload));
        }
        if (at..file.len()).any(|later| payload_at(&file[later..], &salt).is_some()) {
            return Err(
                Damage::new(path, Position(at as u64), "an entry that was synced cannot be read").into()
            );
        }
        if at < file.len() {
            tracing::warn!("{} ends with an unfinished write at byte {at}; it is left out", path.display());
        }
        Ok(payloads)
    }

    /// The payloads of the frames that can be read in a damaged file.
    pub async fn salvage(path: &Path) -> io::Result<Vec<Bytes>> {
        let file = Bytes::from(read_if_present::<P>(path).await?.unwrap_or_default());
        let header = ENVELOPE.unwrap(path, file.slice(..HEADER_BYTES.min(file.len()))).ok();
        let Some(salt) = header.as_deref().or(file.get(HEADER_BYTES..HEADER_BYTES + SALT_BYTES)) else {
            return Ok(Vec::new());
        };
        let payloads = (HEADER_BYTES..file.len()).filter_map(|at| payload_at(&file[at..], salt));
        Ok(payloads.map(|payload| file.slice_ref(payload)).collect())
    }
}

fn frame(salt: [u8; SALT_BYTES], payload: &[u8]) -> Vec<u8> {
    let mut frame = salt.to_vec();
    frame.put_u32(payload.len() as u32);
    frame.put_u32(crc32c::crc32c(payload));
    frame.put_slice(payload);
    frame
}

fn payload_at<'a>(bytes: &'a [u8], salt: &[u8]) -> Option<&'a [u8]> {
    let mut rest = bytes.strip_prefix(salt)?;
    let (length, crc) = (rest.try_get_u32().ok()?, rest.try_get_u32().ok()?);
    // A torn frame may be its salt and then zeroes, which is the checksum of nothing.
    rest.get(..length as usize).filter(|payload| !payload.is_empty() && crc32c::crc32c(payload) == crc)
}
