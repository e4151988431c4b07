//! The ways that storage fails.

use std::io;
use std::path::{Path, PathBuf};

use crate::types::Position;

/// A file does not hold what was made durable in it.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{} is damaged{}: {problem}", path.display(), position.map(|at| format!(" at byte {at}")).unwrap_or_default())]
pub struct Damage {
    pub path: PathBuf,
    pub position: Option<Position>,
    pub problem: String,
}

impl Damage {
    pub fn new(path: &Path, position: Position, problem: impl Into<String>) -> Self {
        Self { path: path.to_owned(), position: Some(position), problem: problem.into() }
    }

    /// For a file that ends before what is known to have been synced.
    pub fn short(path: &Path, end: Position, synced: Position) -> Self {
        Self::new(path, end, format!("it ends there, and {synced} bytes were synced"))
    }

    /// For a fault that has no one place in the file.
    pub fn whole(path: &Path, problem: impl Into<String>) -> Self {
        Self { path: path.to_owned(), position: None, problem: problem.into() }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum StorageError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Damaged(#[from] Damage),
    #[error(
        "{} has format version {found}, and this weirlog reads version {known}: run the newer weirlog that wrote it",
        path.display()
    )]
    Version { path: PathBuf, found: u32, known: u32 },
}

impl StorageError {
    /// Lets the caller go on after damage, which is added to `found`.
    pub fn noting<T>(outcome: Result<T, Self>, found: &mut Vec<Damage>) -> Result<Option<T>, Self> {
        match outcome {
            Err(Self::Damaged(damage)) => {
                found.push(damage);
                Ok(None)
            }
            other => other.map(Some),
        }
    }
}
