//! openraft's log and vote: held in memory, and kept on disk as the edits that built them.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt::Debug;
use std::io;
use std::ops::RangeBounds;
use std::path::Path;
use std::rc::Rc;

use openraft::storage::{LogFlushed, RaftLogStorage};
use openraft::{LogId, LogState, RaftLogReader, StorageError, StorageIOError, Vote};
use serde::{Deserialize, Serialize};

use super::Types;
use super::log_file::{LogFile, log_path};
use super::stored::{Ballot, Entry, Id, decode, encode};
use crate::platform::Platform;

/// A frame of the file is a list of these.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "snake_case")]
enum Edit {
    Vote(Ballot),
    Append(Entry),
    Committed(Option<Id>),
    /// Removes the entries from this index on.
    Truncate(u64),
    /// Removes the entries through this one, which a snapshot covers.
    Purge(Id),
}

#[derive(Default)]
struct Contents {
    vote: Option<Ballot>,
    committed: Option<Id>,
    purged: Option<Id>,
    entries: BTreeMap<u64, Entry>,
}

impl Contents {
    fn apply(&mut self, edit: Edit) {
        match edit {
            Edit::Vote(ballot) => self.vote = Some(ballot),
            Edit::Append(entry) => drop(self.entries.insert(entry.id.index, entry)),
            Edit::Committed(id) => self.committed = id,
            Edit::Truncate(from) => drop(self.entries.split_off(&from)),
            Edit::Purge(id) => {
                (self.purged, self.entries) = (Some(id), self.entries.split_off(&(id.index + 1)))
            }
        }
    }

    /// The one frame that builds these contents, if there are any.
    fn frame(&self) -> Option<Vec<u8>> {
        let marks = [
            self.vote.map(Edit::Vote),
            self.purged.map(Edit::Purge),
            self.committed.map(|id| Edit::Committed(Some(id))),
        ];
        let edits: Vec<_> =
            marks.into_iter().flatten().chain(self.entries.values().cloned().map(Edit::Append)).collect();
        (!edits.is_empty()).then(|| encode(&edits))
    }
}

pub struct Reader(Rc<RefCell<Contents>>);

pub struct LogStore<P> {
    reader: Reader,
    file: LogFile<P>,
}

type Outcome<T> = Result<T, StorageError<u64>>;

pub fn failed(error: impl std::error::Error + 'static) -> StorageError<u64> {
    StorageIOError::write(&error).into()
}

impl<P: Platform> LogStore<P> {
    pub async fn open(data_dir: &Path) -> Result<Self, crate::storage::StorageError> {
        let path = log_path(data_dir);
        let mut contents = Contents::default();
        for frame in LogFile::<P>::read(&path).await? {
            decode::<Vec<Edit>>(&path, &frame)?.into_iter().for_each(|edit| contents.apply(edit));
        }
        // Writing it anew drops a torn tail, and makes durable what `kill -9` may have left unsynced.
        let file = Self::write_whole(&path, contents.frame()).await?;
        Ok(Self { reader: Reader(Rc::new(RefCell::new(contents))), file })
    }

    /// The last entry that only the snapshot has.
    pub fn purged(&self) -> Option<Id> {
        self.reader.0.borrow().purged
    }

    async fn write_whole(path: &Path, frame: Option<Vec<u8>>) -> io::Result<LogFile<P>> {
        let mut file = LogFile::create(path.to_owned(), frame.as_deref()).await?;
        if frame.is_some() {
            // Damage to a last frame passes for a torn write, so the whole log must not be the last.
            file.append(b"[]").await?;
        }
        Ok(file)
    }

    async fn edit(&mut self, edits: Vec<Edit>) -> Outcome<()> {
        self.file.append(&encode(&edits)).await.map_err(failed)?;
        edits.into_iter().for_each(|edit| self.reader.0.borrow_mut().apply(edit));
        Ok(())
    }
}

impl RaftLogReader<Types> for Reader {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug>(
        &mut self,
        range: R,
    ) -> Outcome<Vec<openraft::Entry<Types>>> {
        Ok(self.0.borrow().entries.range(range).map(|(_, entry)| entry.clone().into()).collect())
    }
}

impl<P: Platform> RaftLogReader<Types> for LogStore<P> {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug>(
        &mut self,
        range: R,
    ) -> Outcome<Vec<openraft::Entry<Types>>> {
        self.reader.try_get_log_entries(range).await
    }
}

impl<P: Platform> RaftLogStorage<Types> for LogStore<P> {
    type LogReader = Reader;

    async fn get_log_state(&mut self) -> Outcome<LogState<Types>> {
        let contents = self.reader.0.borrow();
        let last = contents.entries.values().next_back().map(|entry| entry.id).or(contents.purged);
        Ok(LogState {
            last_purged_log_id: contents.purged.map(Into::into),
            last_log_id: last.map(Into::into),
        })
    }

    async fn get_log_reader(&mut self) -> Reader {
        Reader(self.reader.0.clone())
    }

    async fn save_vote(&mut self, vote: &Vote<u64>) -> Outcome<()> {
        self.edit(vec![Edit::Vote((*vote).into())]).await
    }

    async fn read_vote(&mut self) -> Outcome<Option<Vote<u64>>> {
        Ok(self.reader.0.borrow().vote.map(Into::into))
    }

    async fn save_committed(&mut self, committed: Option<LogId<u64>>) -> Outcome<()> {
        self.edit(vec![Edit::Committed(committed.map(Into::into))]).await
    }

    async fn read_committed(&mut self) -> Outcome<Option<LogId<u64>>> {
        Ok(self.reader.0.borrow().committed.map(Into::into))
    }

    async fn append<I: IntoIterator<Item = openraft::Entry<Types>>>(
        &mut self,
        entries: I,
        flushed: LogFlushed<Types>,
    ) -> Outcome<()> {
        self.edit(entries.into_iter().map(|entry| Edit::Append(entry.into())).collect()).await?;
        flushed.log_io_completed(Ok(()));
        Ok(())
    }

    async fn truncate(&mut self, from: LogId<u64>) -> Outcome<()> {
        self.edit(vec![Edit::Truncate(from.index)]).await
    }

    async fn purge(&mut self, through: LogId<u64>) -> Outcome<()> {
        self.reader.0.borrow_mut().apply(Edit::Purge(through.into()));
        let frame = self.reader.0.borrow().frame();
        self.file = Self::write_whole(&self.file.path, frame).await.map_err(failed)?;
        Ok(())
    }
}
