//! openraft's log and vote: held in memory, and kept on disk as the edits that built them.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt::Debug;
use std::io;
use std::ops::RangeBounds;
use std::path::Path;
use std::rc::Rc;
use std::time::Instant;

use openraft::storage::{LogFlushed, RaftLogStorage};
use openraft::{LogId, LogState, RaftLogReader, StorageError, StorageIOError, Vote};
use serde::{Deserialize, Serialize};

use super::Types;
use super::log_file::{LogFile, log_path};
use super::machine::Coverage;
use super::stored::{Ballot, Entry, Id, Members, decode, encode};
use crate::platform::Platform;
use crate::storage::Damage;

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
pub struct Contents {
    vote: Option<Ballot>,
    pub committed: Option<Id>,
    pub purged: Option<Id>,
    pub entries: BTreeMap<u64, Entry>,
    writing_since: Option<Instant>,
}

impl Contents {
    /// Applies a frame of the file at `path`.
    pub fn replay(&mut self, path: &Path, frame: &[u8]) -> Result<(), Damage> {
        decode::<Vec<Edit>>(path, frame).map(|edits| edits.into_iter().for_each(|edit| self.apply(edit)))
    }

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

/// What is on disk. It answers at once, also while openraft waits for a write.
#[derive(Clone)]
pub struct Reader(Rc<RefCell<Contents>>);

impl Reader {
    pub fn vote(&self) -> Vote<u64> {
        self.0.borrow().vote.map(Into::into).unwrap_or_default()
    }

    pub fn last(&self) -> Option<Id> {
        let contents = self.0.borrow();
        contents.entries.values().next_back().map(|entry| entry.id).or(contents.purged)
    }

    /// The founders, until the first entry is purged.
    pub fn charter(&self) -> Option<Members> {
        self.0.borrow().entries.get(&0)?.members().cloned()
    }

    pub fn latest_members(&self) -> Option<Members> {
        self.0.borrow().entries.values().rev().find_map(Entry::members).cloned()
    }

    /// When the write that is under way began.
    pub fn writing_since(&self) -> Option<Instant> {
        self.0.borrow().writing_since
    }
}

pub struct LogStore<P> {
    pub reader: Reader,
    file: LogFile<P>,
    snapshot: Option<Rc<Coverage>>,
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
            contents.replay(&path, &frame)?;
        }
        // Writing it anew drops a torn tail, and makes durable what `kill -9` may have left unsynced.
        let file = Self::write_whole(&path, contents.frame()).await?;
        Ok(Self { reader: Reader(Rc::new(RefCell::new(contents))), file, snapshot: None })
    }

    /// Replaces the file with an empty log that follows a snapshot through `last`.
    pub async fn start_after(path: &Path, last: Id) -> io::Result<()> {
        let vote = Some(Vote::new(last.term, last.leader).into());
        let contents = Contents { vote, committed: Some(last), purged: Some(last), ..Contents::default() };
        Self::write_whole(path, contents.frame()).await.map(drop)
    }

    /// openraft purges the log while a snapshot from the leader is still being saved, and a crash between
    /// the two would leave neither. This makes a purge wait.
    pub fn purging_behind(self, snapshot: Rc<Coverage>) -> Self {
        Self { snapshot: Some(snapshot), ..self }
    }

    /// Keeps the vote, and forgets that it won, so that leading again takes an election.
    pub fn resign(&mut self) {
        let vote = Vote { committed: false, ..self.reader.vote() };
        self.reader.0.borrow_mut().vote = Some(vote.into());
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
        self.reader.0.borrow_mut().writing_since = Some(P::now());
        self.file.append(&encode(&edits)).await.map_err(failed)?;
        self.reader.0.borrow_mut().writing_since = None;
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
        Ok(LogState {
            last_purged_log_id: self.purged().map(Into::into),
            last_log_id: self.reader.last().map(Into::into),
        })
    }

    async fn get_log_reader(&mut self) -> Reader {
        self.reader.clone()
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
        self.reader.0.borrow_mut().writing_since = Some(P::now());
        if let Some(snapshot) = &self.snapshot
            && !snapshot.reaches(through.index).await
        {
            return Err(failed(io::Error::other("the metadata snapshot could not be saved")));
        }
        self.reader.0.borrow_mut().apply(Edit::Purge(through.into()));
        let frame = self.reader.0.borrow().frame();
        self.file = Self::write_whole(&self.file.path, frame).await.map_err(failed)?;
        self.reader.0.borrow_mut().writing_since = None;
        Ok(())
    }
}
