//! A partition's leader. Clients see only what is below the high watermark.

use std::cell::RefCell;
use std::cmp::Ordering;
use std::io;
use std::rc::Rc;
use std::sync::Arc;

use kafka_protocol::ResponseError;

use super::Producers;
use crate::config::TopicConfig;
use crate::platform::{Platform, Signal};
use crate::record::{Inflater, Rejection, ValidBatch};
use crate::storage::{Compactor, Fetched, Found, Log, LogSpec, ReadError, ReadLimits, RecoveredLog, Store};
use crate::types::{LeaderEpoch, Offset};

pub struct Partition<P: Platform> {
    log: Rc<Log<P>>,
    producers: Rc<RefCell<Producers>>,
    epoch: LeaderEpoch,
}

/// Where a batch went. It may be acknowledged once the high watermark reaches `end`.
#[derive(Clone, Copy, Debug)]
pub struct Appended {
    pub first: Offset,
    pub end: Offset,
    /// The time that the broker stamped on the batch, if the topic has it do so.
    pub append_time_ms: Option<i64>,
}

#[derive(Clone, Copy, Debug)]
pub struct Watermarks {
    pub start: Offset,
    pub high: Offset,
    /// Grows with the bytes that pass the high watermark, so a long poll can tell how much is new.
    pub committed_bytes: u64,
}

#[derive(Clone, Copy, Debug)]
pub enum OffsetQuery {
    Earliest,
    Latest,
    MaxTimestamp,
    AtOrAfter(i64),
}

impl<P: Platform> Partition<P> {
    pub async fn open(store: &Store<P>, spec: &LogSpec, recovered: Option<RecoveredLog>) -> io::Result<Self> {
        let (log, producers) = store.open(spec, recovered).await?;
        log.begin_epoch(spec.epoch);
        Ok(Self { log, producers, epoch: spec.epoch })
    }

    /// Whether a client that believes the leader epoch to be `believed` may be served. Negative is no belief.
    pub fn admit(&self, believed: LeaderEpoch) -> Result<(), ResponseError> {
        match believed.cmp(&self.epoch) {
            _ if self.log.is_retired() => Err(ResponseError::UnknownTopicOrPartition),
            _ if self.log.is_damaged() => Err(ResponseError::KafkaStorageError),
            Ordering::Less if believed.0 >= 0 => Err(ResponseError::FencedLeaderEpoch),
            Ordering::Greater => Err(ResponseError::UnknownLeaderEpoch),
            _ => Ok(()),
        }
    }

    /// The only replica is this one, so whatever is durable is committed.
    fn high_watermark(&self) -> Offset {
        self.log.durable()
    }

    pub fn watermarks(&self) -> Watermarks {
        Watermarks {
            start: self.log.start(),
            high: self.high_watermark(),
            committed_bytes: self.log.durable_bytes(),
        }
    }

    /// Raised when the watermarks move or the partition stops serving.
    pub fn progress(&self) -> &Signal {
        self.log.progress()
    }

    /// Appends a batch, unless it is a retry, which gets its original place.
    pub fn append(&self, batch: ValidBatch, now_ms: i64) -> Result<Appended, Rejection> {
        self.admit(self.epoch)?;
        let header = batch.header;
        let retried = self.producers.borrow().check(&header)?;
        let (first, records, time_ms) = match retried {
            Some(original) => (original.first, original.records, original.max_timestamp),
            None => (
                self.log.append(batch, self.epoch, now_ms),
                header.record_count.get(),
                header.max_timestamp.get(),
            ),
        };
        let append_time_ms = header.has_log_append_time().then_some(time_ms);
        Ok(Appended { first, end: first + records.into(), append_time_ms })
    }

    pub async fn committed(&self, end: Offset) {
        self.progress().until(|| self.high_watermark() >= end).await;
    }

    /// Committed batches from `from` on, with the watermarks that bounded them.
    pub async fn read(
        &self,
        from: Offset,
        max_bytes: usize,
        at_least_one: bool,
    ) -> Result<(Watermarks, Fetched), ResponseError> {
        let marks = self.watermarks();
        // An offset between the high watermark and the end exists, and is merely not readable yet.
        if from < marks.start || from > self.log.end() {
            return Err(ResponseError::OffsetOutOfRange);
        }
        let limits = ReadLimits { below: marks.high, max_bytes, at_least_one };
        Ok((marks, self.log.read(from, limits).await.map_err(|error| self.read_error(error))?))
    }

    /// The offset asked for, with the epoch that appended it. `None` if no record is that late.
    pub async fn find(
        &self,
        query: OffsetQuery,
        inflater: &Inflater,
    ) -> Result<Option<(Found, LeaderEpoch)>, ResponseError> {
        let untimed = |offset| Some(Found { offset, timestamp: -1 });
        let by_time = async |time| {
            self.log
                .find_by_time(time, self.high_watermark(), inflater)
                .await
                .map_err(|error| self.read_error(error))
        };
        let found = match query {
            OffsetQuery::Earliest => untimed(self.log.start()),
            OffsetQuery::Latest => untimed(self.high_watermark()),
            OffsetQuery::AtOrAfter(time) => by_time(time).await?,
            OffsetQuery::MaxTimestamp => match self.log.max_timestamp() {
                Some(time) => {
                    // The record that holds it may still be on its way to the disk.
                    self.committed(self.log.end()).await;
                    by_time(time).await?
                }
                None => None,
            },
        };
        Ok(found.map(|found| (found, self.log.epoch_at(found.offset).unwrap_or(self.epoch))))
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

    /// Applies retention, and forgets producers that have been silent for `producer_expiry_ms`.
    pub fn expire(&self, now_ms: i64, producer_expiry_ms: i64) {
        if !self.log.is_damaged() {
            self.log.expire(self.high_watermark(), now_ms);
            self.producers.borrow_mut().expire(now_ms.saturating_sub(producer_expiry_ms));
        }
    }

    pub async fn compact(&self, compactor: &Compactor<P>) {
        compactor.compact(&self.log, self.high_watermark()).await;
    }

    pub fn size_bytes(&self) -> u64 {
        self.log.size_bytes()
    }

    pub fn set_config(&self, config: Arc<TopicConfig>) {
        self.log.set_config(config);
    }

    /// Moves the start up to `before`, or to the high watermark, and returns it. The next checkpoint makes it durable.
    pub fn delete_records(&self, before: Option<Offset>) -> Result<Offset, ResponseError> {
        self.admit(self.epoch)?;
        let before = before.unwrap_or(self.high_watermark());
        if before < Offset(0) || before > self.high_watermark() {
            return Err(ResponseError::OffsetOutOfRange);
        }
        self.log.advance_start(before);
        Ok(self.log.start())
    }

    fn read_error(&self, error: ReadError) -> ResponseError {
        match error {
            // A consumer that is told "out of range" jumps to another offset.
            _ if self.log.is_retired() => ResponseError::UnknownTopicOrPartition,
            ReadError::Gone => ResponseError::OffsetOutOfRange,
            ReadError::Unreadable => ResponseError::KafkaStorageError,
        }
    }
}
