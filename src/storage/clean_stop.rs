//! The mark of a clean stop, which says that the logs hold all that their broker ever reported as durable.
//!
//! It lies in the journal's folder, so that whoever moves that away takes the claim with it.

use std::io;
use std::path::{Path, PathBuf};

use uuid::Uuid;

use super::checkpoint::journal_dir;
use super::{Envelope, StorageError};
use crate::platform::Platform;

const ENVELOPE: Envelope = Envelope { magic: b"WEIRSTOP", version: 1 };

fn path(data_dir: &Path) -> PathBuf {
    journal_dir(data_dir).join("clean-stop")
}

/// Comes after every store of the directory has been closed.
pub async fn mark_clean_stop<P: Platform>(data_dir: &Path, incarnation: Uuid) -> io::Result<()> {
    ENVELOPE.save::<P>(&path(data_dir), incarnation.as_bytes()).await
}

pub async fn is_marked<P: Platform>(data_dir: &Path) -> bool {
    ENVELOPE.load::<P>(&path(data_dir)).await.is_ok_and(|mark| mark.is_some())
}

/// Removes the mark, durably, and returns the incarnation that left it.
pub async fn take<P: Platform>(data_dir: &Path) -> Result<Option<Uuid>, StorageError> {
    let path = path(data_dir);
    let incarnation = match ENVELOPE.load::<P>(&path).await {
        Ok(None) => return Ok(None),
        Ok(Some(payload)) => Uuid::from_slice(&payload).ok(),
        Err(StorageError::Damaged(damage)) => {
            tracing::warn!("{damage}. The last stop counts as unclean");
            None
        }
        Err(error) => return Err(error),
    };
    P::remove(&path).await?;
    P::sync(&journal_dir(data_dir)).await?;
    Ok(incarnation)
}
