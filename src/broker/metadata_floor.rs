//! The oldest metadata that explains the data directory. A metadata log that has lost its end is valid
//! in itself, and starting from it would drop the newest topics with what the journal holds of them, or bring
//! back an old retention or a removed ACL.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::ensure;
use bytes::Buf;

use crate::cluster::Image;
use crate::platform::Platform;
use crate::storage::{Damage, Envelope, StorageError};

const ENVELOPE: Envelope = Envelope { magic: b"WEIRFLOR", version: 1 };

/// Outside the `metadata` folder, so that restoring an old copy of that does not replace it.
pub fn path(data_dir: &Path) -> PathBuf {
    data_dir.join("metadata.floor")
}

/// Comes before any partition that is new in `image` takes a record.
pub async fn raise<P: Platform>(data_dir: &Path, image: &Image) -> io::Result<()> {
    ENVELOPE.save::<P>(&path(data_dir), &image.version.to_be_bytes()).await
}

pub async fn load<P: Platform>(data_dir: &Path) -> Result<u64, StorageError> {
    let path = path(data_dir);
    let floor = ENVELOPE.load::<P>(&path).await?.map_or(Ok(0), |mut payload| payload.try_get_u64());
    Ok(floor.map_err(|_| Damage::whole(&path, "it ends too soon"))?)
}

pub async fn check<P: Platform>(data_dir: &Path, image: &Image) -> anyhow::Result<()> {
    let (floor, path) = (load::<P>(data_dir).await?, path(data_dir));
    ensure!(
        image.version >= floor,
        "{} ends at entry {}, and this broker has acted on entry {floor}: restore the newer metadata, run \
         `weirlog repair`, or delete {} to give up the topics and settings that it lacks",
        data_dir.join("metadata").display(),
        image.version,
        path.display()
    );
    Ok(())
}
