//! What readers ask of a leader: batches, and offsets by time or by epoch.

use std::time::Duration;

use kafka_protocol::ResponseError;

use super::{Acks, Partition, Reign, Traffic, Watermarks};
use crate::platform::{Platform, timeout};
use crate::record::Inflater;
use crate::storage::{AbortedEntry, Fetched, Found, ReadError, ReadLimits};
use crate::types::{LeaderEpoch, Offset};

/// How long a search for the latest timestamp waits for the record that holds it to be committed.
const COMMIT_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug)]
pub enum OffsetQuery {
    Earliest,
    Latest,
    MaxTimestamp,
    AtOrAfter(i64),
}

/// Whether a reader is shown the records of open transactions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isolation {
    Uncommitted,
    Committed,
}

impl Isolation {
    pub fn from_level(level: i8) -> Self {
        if level == 1 { Self::Committed } else { Self::Uncommitted }
    }

    /// Where the log ends for such a reader.
    pub fn end(self, marks: Watermarks) -> Offset {
        if self == Self::Committed { marks.stable } else { marks.high }
    }
}

impl<P: Platform> Partition<P> {
    /// Committed batches from `from` on, with the watermarks that bounded them, and the aborted transactions
    /// that the reader must leave out.
    pub async fn read(
        &self,
        from: Offset,
        max_bytes: usize,
        at_least_one: bool,
        isolation: Isolation,
    ) -> Result<(Watermarks, Fetched, Vec<AbortedEntry>), ResponseError> {
        let marks = self.watermarks();
        // An offset between the high watermark and the end exists, and is merely not readable yet.
        if from < marks.start || from > self.log.end() {
            return Err(ResponseError::OffsetOutOfRange);
        }
        let limits = ReadLimits { below: isolation.end(marks), max_bytes, at_least_one };
        let (fetched, aborted) = match isolation {
            Isolation::Uncommitted => (self.read_within(from, limits).await?, Vec::new()),
            Isolation::Committed => {
                self.vouch(self.reign(), self.log.read_with_aborted(from, limits).await)?
            }
        };
        self.traffic
            .update(|total| total + Traffic { fetched_bytes: fetched.bytes as u64, ..Traffic::default() });
        Ok((marks, fetched, aborted))
    }

    /// Batches below `limits.below`, which must be durable and need not be committed.
    pub async fn read_within(&self, from: Offset, limits: ReadLimits) -> Result<Fetched, ResponseError> {
        self.vouch(self.reign(), self.log.read(from, limits).await)
    }

    /// Where the log starts and ends, once all of it is durable.
    pub async fn durable_range(&self) -> Result<(Offset, Offset), ResponseError> {
        let end = self.log.end();
        self.check_leading()?;
        self.synced(end, self.reign(), Acks::Leader).await?;
        Ok((self.log.start(), end))
    }

    /// The offset asked for, with the epoch that appended it. `None` if no record is that late.
    pub async fn find(
        &self,
        query: OffsetQuery,
        isolation: Isolation,
        inflater: &Inflater,
    ) -> Result<Option<(Found, LeaderEpoch)>, ResponseError> {
        let (reign, high) = (self.reign(), self.high_watermark());
        // Until then the leader before may have shown a higher watermark than ours.
        let is_behind = self.leadership.borrow().as_ref().is_some_and(|it| high < it.epoch_start);
        let untimed = |offset| Some(Found { offset, timestamp: -1 });
        let by_time = async |time| {
            self.vouch(reign, self.log.find_by_time(time, self.high_watermark(), inflater).await)
        };
        let found = match query {
            OffsetQuery::Earliest => untimed(self.log.start()),
            OffsetQuery::AtOrAfter(time) => by_time(time).await?,
            _ if is_behind => None,
            OffsetQuery::Latest => untimed(isolation.end(self.watermarks())),
            OffsetQuery::MaxTimestamp => match self.log.max_timestamp() {
                Some(time) => {
                    let committed = self.synced(self.log.end(), reign, Acks::InSync);
                    let committed = timeout::<P, _>(COMMIT_PATIENCE, committed).await;
                    match by_time(time).await? {
                        None if committed != Some(Ok(())) => return Err(ResponseError::OffsetNotAvailable),
                        found => found,
                    }
                }
                None => None,
            },
        };
        let end = isolation.end(self.watermarks());
        let found = found.filter(|found| found.timestamp == -1 || found.offset < end);
        match found {
            None if is_behind => Err(ResponseError::OffsetNotAvailable),
            _ => Ok(found.map(|it| (it, self.log.epoch_at(it.offset).unwrap_or(self.leader_epoch())))),
        }
    }

    /// The latest epoch not above `epoch`, and the offset at which it ended.
    pub fn end_of_epoch(&self, epoch: LeaderEpoch) -> Option<(LeaderEpoch, Offset)> {
        self.log.end_of_epoch(epoch).filter(|_| epoch.0 >= 0)
    }

    /// For a reader at `next` whose last record is of `last_epoch`: the epoch and the offset at which its log
    /// parts from ours, if it does. A negative epoch is no claim.
    pub fn divergence(
        &self,
        last_epoch: LeaderEpoch,
        next: Offset,
    ) -> Result<Option<(LeaderEpoch, Offset)>, ResponseError> {
        if last_epoch.0 < 0 {
            return Ok(None);
        }
        let ours = self.end_of_epoch(last_epoch).filter(|_| next >= self.log.start());
        let (epoch, end) = ours.ok_or(ResponseError::OffsetOutOfRange)?;
        Ok((epoch < last_epoch || end < next).then_some((epoch, end)))
    }

    /// The outcome of a read counts only if the log could not be cut under it.
    fn vouch<T>(&self, reign: Reign, read: Result<T, ReadError>) -> Result<T, ResponseError> {
        self.check_reign(reign)?;
        read.map_err(|error| match error {
            ReadError::Gone => ResponseError::OffsetOutOfRange,
            ReadError::Unreadable => ResponseError::KafkaStorageError,
        })
    }
}
