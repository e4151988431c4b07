//! A leader's side of transactions: which writes belong to one, and which markers may end it.
//!
//! Leave to write and the order to end both come from the producer's coordinator, and either may arrive late. So
//! each carries a [`Stamp`], and the leader refuses one that is older than the last it acted on. That memory
//! starts empty with each leader, so each also names the leader epoch that it was meant for.

use kafka_protocol::ResponseError;
use serde::{Deserialize, Serialize};

use super::producers::Described;
use super::{Appended, Partition};
use crate::platform::Platform;
use crate::record::{BatchHeader, Marker, Rejection, ValidBatch};
use crate::types::{Author, LeaderEpoch, Offset};

/// When a coordinator spoke: its leader epoch, and the end of its log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Stamp(pub LeaderEpoch, pub Offset);

/// A coordinator's word that a partition is in a producer's transaction.
#[derive(Clone, Copy, Debug)]
pub struct Leave {
    /// The partition's, from before the coordinator was asked.
    pub leader_epoch: LeaderEpoch,
    pub stamp: Stamp,
}

/// The order to end a producer's transaction.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Verdict {
    pub author: Author,
    pub marker: Marker,
    /// The end of the coordinator's log. An operator's verdict has none.
    pub decided: Option<Offset>,
}

impl<P: Platform> Partition<P> {
    /// If the producer needs leave before it may write, the leader epoch to get it for.
    pub fn wants_leave(&self, author: Author) -> Result<Option<LeaderEpoch>, Rejection> {
        self.check_leading()?;
        self.producers.borrow().check_epoch(author)?;
        let is_open = self.log.transactions().open_by(author.id).is_some_and(|open| open.author == author);
        Ok((!is_open).then(|| self.leader_epoch()))
    }

    /// Whether the producer may write in a transaction just now.
    pub fn check_leave(&self, author: Author, leave: Option<Leave>) -> Result<(), Rejection> {
        let Some(leader_epoch) = self.wants_leave(author)? else { return Ok(()) };
        let fences = self.producers.borrow().fences(author.id);
        match leave {
            Some(leave) if leave.leader_epoch != leader_epoch => {
                Err(ResponseError::NotLeaderOrFollower.into())
            }
            // A coordinator that has been replaced may have answered, and the next one may answer otherwise.
            Some(Leave { stamp, .. }) if stamp.0 < fences.coordinator || Some(stamp) < fences.stamp => {
                Err(Rejection::new(ResponseError::NotEnoughReplicas, "the coordinator must be asked again"))
            }
            Some(_) if self.log.transactions().open_by(author.id).is_none() => Ok(()),
            Some(_) => Err(Rejection::new(
                ResponseError::InvalidTxnState,
                "an earlier transaction of this producer is still open here",
            )),
            None => Err(Rejection::new(ResponseError::InvalidTxnState, "the transaction has ended")),
        }
    }

    /// A producer's batch must be transactional exactly if it is in a transaction.
    pub(super) fn check_membership(
        &self,
        header: &BatchHeader,
        leave: Option<Leave>,
    ) -> Result<(), Rejection> {
        if header.is_transactional() {
            self.check_leave(header.author(), leave)
        } else if self.log.transactions().open_by(header.author().id).is_some() {
            Err(Rejection::new(
                ResponseError::InvalidTxnState,
                "the batch is outside its producer's transaction",
            ))
        } else {
            Ok(())
        }
    }

    /// Appends what the broker has built itself, and has checked. `stamp` is the one that allowed it.
    pub fn append_own(&self, batch: ValidBatch, stamp: Option<Stamp>) -> Result<Appended, ResponseError> {
        self.check_leading()?;
        Ok(self.append_new(batch, stamp, P::wall_ms()))
    }

    /// Appends the marker, unless it or a later one is here already. Returns whether it did.
    /// The verdict holds once the log's end is committed.
    pub fn end_transaction(
        &self,
        verdict: Verdict,
        leader_epoch: LeaderEpoch,
    ) -> Result<bool, ResponseError> {
        let Verdict { author, mut marker, decided } = verdict;
        self.admit(leader_epoch)?;
        let fences = self.producers.borrow().fences(author.id);
        let stamp = decided.map(|end| Stamp(marker.coordinator, end));
        if marker.coordinator < fences.coordinator {
            return Err(ResponseError::TransactionCoordinatorFenced);
        }
        if stamp.is_none() {
            // An operator may name any epoch, and one that is too high would fence the real coordinator.
            marker.coordinator = fences.coordinator.max(LeaderEpoch(0));
        }
        if stamp.is_some() && stamp <= fences.stamp {
            return Ok(false);
        }
        self.producers.borrow().check_epoch(author).map_err(|rejection| rejection.error)?;
        if self.is_short_of_replicas() {
            return Err(ResponseError::NotEnoughReplicas);
        }
        self.append_own(marker.batch(author, P::wall_ms()), stamp).map(|_| true)
    }

    pub fn describe_producers(&self) -> Result<Vec<Described>, ResponseError> {
        self.check_leading()?;
        let (producers, transactions) = (self.producers.borrow(), self.log.transactions());
        let mut described = producers.describe(|id| transactions.open_by(id).map(|open| open.first));
        // A flood of ids may have displaced these.
        described.extend(transactions.open().filter(|open| !producers.knows(open.author.id)).map(|open| {
            Described {
                author: open.author,
                last_sequence: -1,
                seen_ms: open.began_ms,
                coordinator: LeaderEpoch(-1),
                open_from: Some(open.first),
            }
        }));
        Ok(described)
    }

    /// When the oldest open transaction first wrote here.
    pub fn open_since_ms(&self) -> Option<i64> {
        self.log.transactions().open().map(|open| open.began_ms).min()
    }
}
