//! Partition logs on disk. `docs/format.md` describes every file.
//!
//! A batch is *appended* in memory, becomes *durable* in a commit, is *written* to its segment then or
//! later, and is finally covered by a checkpoint's *mark*, below which recovery never has to look.

mod aborted;
mod checkpoint;
mod clean_stop;
mod commit;
mod compaction;
mod cut;
mod envelope;
mod error;
mod folder;
mod held;
mod index;
pub mod inspect;
mod journal;
mod journal_count;
mod journal_scan;
mod layout;
mod log;
mod log_recovery;
mod open_files;
mod pace;
mod read_ahead;
mod reader;
mod recovery;
mod removal;
pub mod repair;
mod replay;
mod retention;
mod revision;
mod shared;
mod store;
mod tail;
mod time_lookup;
mod transactions;
mod walk;
mod window;
mod writer;

#[cfg(test)]
mod tests;

pub use aborted::AbortedEntry;
pub use checkpoint::start_path as start_checkpoint_path;
pub use clean_stop::mark_clean_stop;
pub use compaction::{Compactor, Tombstones};
pub use envelope::Envelope;
pub use error::{Damage, StorageError};
pub use folder::folder_name;
pub use log::{Derived, Log, LogSpec};
pub use reader::{ReadError, ReadLimits};
pub use recovery::{JournalStart, recover};
pub use removal::erase;
pub use replay::{RECOVERY_READ_BYTES, RecoveredLog};
pub use shared::Limits;
pub use store::Store;
pub use tail::Fetched;
pub use time_lookup::Found;
pub use transactions::{Transaction, Transactions};
