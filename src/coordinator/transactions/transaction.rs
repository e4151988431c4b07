//! One transactional id: who holds it, and how far its transaction has got.
//!
//! A decision is stored before any marker is sent, and nothing else happens to the id until every marker is committed.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError::{self, *};

use crate::coordinator::TopicPartition;
use crate::metrics::{self, Ending};
use crate::types::Author;

/// Each addition writes the whole list again.
const PARTITIONS_MAX: usize = 20_000;
/// Only markers carry this epoch, so that the last one that a producer can have may still be fenced.
const SPENT: i16 = i16::MAX;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Status {
    #[default]
    Empty,
    Ongoing,
    /// Decided, with markers on their way.
    Ending {
        commits: bool,
    },
    Ended {
        commits: bool,
    },
}

impl Status {
    /// Kafka's names, in the order of its numbers.
    pub const ALL: [(Self, &str); 6] = [
        (Self::Empty, "Empty"),
        (Self::Ongoing, "Ongoing"),
        (Self::Ending { commits: true }, "PrepareCommit"),
        (Self::Ending { commits: false }, "PrepareAbort"),
        (Self::Ended { commits: true }, "CompleteCommit"),
        (Self::Ended { commits: false }, "CompleteAbort"),
    ];

    pub(super) fn number(self) -> usize {
        Self::ALL.iter().position(|(status, _)| *status == self).expect("all are listed")
    }

    pub fn name(self) -> &'static str {
        Self::ALL[self.number()].1
    }

    pub fn is_open(self) -> bool {
        matches!(self, Self::Ongoing | Self::Ending { .. })
    }
}

/// Why a request has no answer, or none yet.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Setback {
    Refused(ResponseError),
    /// Ask again once the markers are in.
    Ending,
    /// Ask again with a producer id that has never been used.
    NeedsId,
}

impl From<ResponseError> for Setback {
    fn from(error: ResponseError) -> Self {
        Self::Refused(error)
    }
}

/// What to do about a partition that is not in the transaction.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum Enlisting {
    Add,
    Refuse,
}

#[derive(Clone, Copy, Debug)]
pub struct End {
    pub author: Author,
    pub commits: bool,
    /// The client takes a new epoch for each transaction.
    pub renews: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Transaction {
    pub author: Author,
    /// The holder as it may still know itself, if it has not heard of the last change. A rival leaves none.
    pub previous: Option<Author>,
    pub timeout_ms: i32,
    pub status: Status,
    pub partitions: BTreeSet<TopicPartition>,
    /// -1 before the holder's first transaction.
    pub started_ms: i64,
    pub updated_ms: i64,
}

impl Transaction {
    pub fn by_topic(&self) -> BTreeMap<&str, Vec<i32>> {
        let mut topics = BTreeMap::<_, Vec<_>>::new();
        self.partitions.iter().for_each(|(topic, index)| topics.entry(&**topic).or_default().push(*index));
        topics
    }

    /// Gives the id to a new instance, or a new epoch to the one that `claims` it. Whatever is open is aborted.
    pub(super) fn initialize(
        &mut self,
        claims: Option<Author>,
        timeout_ms: i32,
        spare: Option<i64>,
    ) -> Result<Author, Setback> {
        let is_retry = claims.is_some() && claims == self.previous;
        if !is_retry && claims.is_some_and(|claims| claims != self.author) {
            return Err(ProducerFenced.into());
        }
        match self.status {
            Status::Ongoing => {
                self.decide(Ending::Aborted, true);
                self.previous = claims;
                return Err(Setback::Ending);
            }
            Status::Ending { .. } => return Err(Setback::Ending),
            _ if is_retry => {}
            _ => {
                self.author = match self.author.epoch.checked_add(1).filter(|epoch| *epoch < SPENT) {
                    Some(epoch) => Author { epoch, ..self.author },
                    None => fresh(spare)?,
                };
                (self.previous, self.status, self.started_ms) = (claims, Status::Empty, -1);
            }
        }
        self.timeout_ms = timeout_ms;
        self.usable_author(spare)
    }

    pub(super) fn enlist(
        &mut self,
        author: Author,
        partitions: Vec<TopicPartition>,
        enlisting: Enlisting,
        now_ms: i64,
    ) -> Result<(), Setback> {
        self.check(author)?;
        match enlisting {
            _ if matches!(self.status, Status::Ending { .. }) => return Err(Setback::Ending),
            Enlisting::Refuse if partitions.iter().all(|it| self.partitions.contains(it)) => return Ok(()),
            Enlisting::Refuse => return Err(TransactionAbortable.into()),
            Enlisting::Add => {}
        }
        let mut all = self.partitions.clone();
        all.extend(partitions);
        if all.len() > PARTITIONS_MAX {
            return Err(PolicyViolation.into());
        }
        if self.status != Status::Ongoing {
            (self.status, self.started_ms, self.previous) = (Status::Ongoing, now_ms, None);
        }
        self.partitions = all;
        Ok(())
    }

    /// Returns who the producer is from now on.
    pub(super) fn end(
        &mut self,
        End { author, commits, renews }: End,
        spare: Option<i64>,
        now_ms: i64,
    ) -> Result<Author, Setback> {
        let is_renewed = renews && self.previous == Some(author);
        if !is_renewed {
            self.check(author)?;
        }
        // Without an epoch for each transaction, a request cannot be told from a retry of the last.
        let is_retry = is_renewed || !renews;
        match self.status {
            Status::Ongoing => self.decide(if commits { Ending::Committed } else { Ending::Aborted }, renews),
            Status::Ending { commits: decided } | Status::Ended { commits: decided } if is_retry => {
                if decided != commits {
                    return Err(InvalidTxnState.into());
                }
            }
            Status::Ending { .. } => return Err(Setback::Ending),
            Status::Empty if is_renewed => return Err(ProducerFenced.into()),
            // The client cannot know whether a write that failed began a transaction, and a late one still might.
            _ if renews && !commits => {
                self.started_ms = now_ms;
                self.decide(Ending::Aborted, true);
            }
            _ => return Err(InvalidTxnState.into()),
        }
        self.usable_author(spare)
    }

    /// `fences` takes a new epoch, which the markers carry.
    pub(super) fn decide(&mut self, ending: Ending, fences: bool) {
        let commits = matches!(ending, Ending::Committed);
        if self.status == Status::Ongoing {
            metrics::note_transaction(ending);
        }
        if fences {
            self.previous = Some(self.author);
            self.author.epoch += 1;
        }
        self.status =
            if self.partitions.is_empty() { Status::Ended { commits } } else { Status::Ending { commits } };
    }

    pub(super) fn complete(&mut self) {
        if let Status::Ending { commits } = self.status {
            self.status = Status::Ended { commits };
            self.partitions.clear();
        }
    }

    fn check(&self, author: Author) -> Result<(), ResponseError> {
        match self.previous {
            _ if author == self.author && author.epoch < SPENT => Ok(()),
            Some(previous) if author.id == previous.id => Err(ProducerFenced),
            _ if author.id == self.author.id => Err(ProducerFenced),
            _ => Err(InvalidProducerIdMapping),
        }
    }

    /// When the epochs have run out it takes a new producer id, once the markers with the old one are in.
    fn usable_author(&mut self, spare: Option<i64>) -> Result<Author, Setback> {
        match self.status {
            _ if self.author.epoch < SPENT => {}
            Status::Ending { .. } => return Err(Setback::Ending),
            _ => self.author = fresh(spare)?,
        }
        Ok(self.author)
    }
}

pub(super) fn fresh(spare: Option<i64>) -> Result<Author, Setback> {
    spare.map(|id| Author { id, epoch: 0 }).ok_or(Setback::NeedsId)
}
