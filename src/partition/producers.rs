//! Recognises an idempotent producer's retries, from the headers of its last five batches, and keeps what its
//! last marker fences off.

use std::collections::BTreeMap;

use bytes::{Buf, BufMut, Bytes, TryGetError};
use kafka_protocol::ResponseError;
use smallvec::SmallVec;

use super::Stamp;
use crate::record::{BatchHeader, Marker, Rejection};
use crate::storage::Derived;
use crate::types::{Author, LeaderEpoch, Offset};

/// A producer keeps at most this many batches in flight, so it can retry no older one.
const BATCHES_KEPT: usize = 5;
/// For one partition. Beyond it the longest silent are forgotten, as if they had expired.
const PRODUCERS_MAX: usize = 10_000;
const STRAGGLERS_MS: i64 = 60_000;
/// In a stored count of batches, it says that a marker follows them.
const HAS_FENCES: u8 = 0x80;

#[derive(Debug, Default, PartialEq)]
pub struct Producers(BTreeMap<i64, Producer>);

#[derive(Debug, Default, PartialEq)]
struct Producer {
    epoch: i16,
    /// By our clock. Some clients send no timestamp, and others any they like.
    seen_ms: i64,
    next_sequence: i32,
    /// Oldest first. Truncation may leave none.
    batches: SmallVec<[Written; BATCHES_KEPT]>,
    /// Only if it uses transactions.
    fences: Option<Box<Fences>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Fences {
    /// Of its last marker, even if that has been cut.
    pub coordinator: LeaderEpoch,
    marker: Option<Offset>,
    /// The latest word of its coordinator that this replica has acted on as the leader. No file keeps it.
    pub stamp: Option<Stamp>,
}

impl Default for Fences {
    fn default() -> Self {
        Self { coordinator: LeaderEpoch(-1), marker: None, stamp: None }
    }
}

/// What DescribeProducers tells.
pub struct Described {
    pub author: Author,
    pub last_sequence: i32,
    pub seen_ms: i64,
    pub coordinator: LeaderEpoch,
    pub open_from: Option<Offset>,
}

impl Producer {
    /// Its transaction is open, or so lately ended that a request of it may still be on its way.
    fn is_transacting(&self, now_ms: i64) -> bool {
        self.fences.as_ref().is_some_and(|fences| {
            fences.marker < self.offsets().max() || now_ms.saturating_sub(self.seen_ms) < STRAGGLERS_MS
        })
    }

    /// The first offsets of its remembered batches and of its marker.
    fn offsets(&self) -> impl Iterator<Item = Offset> {
        self.batches.iter().map(|batch| batch.first).chain(self.fences.as_ref().and_then(|it| it.marker))
    }
}

/// A batch that is in the log.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Written {
    sequence: i32,
    pub records: i32,
    pub first: Offset,
    pub max_timestamp: i64,
}

impl Producers {
    /// Whether a batch is next in its producer's sequence (`None`), or a retry of one that is in the log.
    pub fn check(&self, header: &BatchHeader) -> Result<Option<Written>, Rejection> {
        // As in Kafka, a producer that we do not know may start anywhere: its state may have expired.
        let Some(producer) = self.0.get(&header.producer_id.get()) else { return Ok(None) };
        let (epoch, sequence) = (header.producer_epoch.get(), header.base_sequence.get());
        self.check_epoch(header.author())?;
        let known = if epoch == producer.epoch { &producer.batches[..] } else { &[] };
        let same =
            |batch: &&Written| (batch.sequence, batch.records) == (sequence, header.record_count.get());
        if let Some(original) = known.iter().find(same) {
            return Ok(Some(*original));
        }
        let expected = if epoch == producer.epoch { producer.next_sequence } else { 0 };
        if sequence != expected {
            let message = format!("the batch has sequence {sequence}, and {expected} is next");
            return Err(Rejection::new(ResponseError::OutOfOrderSequenceNumber, message));
        }
        Ok(None)
    }

    pub fn check_epoch(&self, Author { id, epoch }: Author) -> Result<(), Rejection> {
        let Some(producer) = self.0.get(&id).filter(|producer| epoch < producer.epoch) else { return Ok(()) };
        let message = format!("producer epoch {epoch} is older than {}", producer.epoch);
        Err(Rejection::new(ResponseError::InvalidProducerEpoch, message))
    }

    pub fn fences(&self, id: i64) -> Fences {
        self.0.get(&id).and_then(|producer| producer.fences.as_deref().copied()).unwrap_or_default()
    }

    /// Call it after appending what the stamp allowed.
    pub fn note_stamp(&mut self, id: i64, stamp: Stamp) {
        if let Some(producer) = self.0.get_mut(&id) {
            let fences = producer.fences.get_or_insert_default();
            fences.stamp = fences.stamp.max(Some(stamp));
        }
    }

    pub fn describe(&self, open_from: impl Fn(i64) -> Option<Offset>) -> Vec<Described> {
        let describe = |(&id, producer): (&i64, &Producer)| Described {
            author: Author { id, epoch: producer.epoch },
            last_sequence: producer
                .batches
                .last()
                .map_or(-1, |_| producer.next_sequence.wrapping_sub(1) & i32::MAX),
            seen_ms: producer.seen_ms,
            coordinator: self.fences(id).coordinator,
            open_from: open_from(id),
        };
        self.0.iter().map(describe).collect()
    }

    pub fn knows(&self, id: i64) -> bool {
        self.0.contains_key(&id)
    }

    /// Forgets the producers that have been silent since before `cutoff_ms`, and have no transaction open.
    pub fn expire(&mut self, cutoff_ms: i64, is_open: impl Fn(i64) -> bool) {
        self.0.retain(|id, producer| producer.seen_ms >= cutoff_ms || is_open(*id));
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// Forgets the longest silent, and those in a transaction last.
    pub fn keep_at_most(&mut self, count: usize, now_ms: i64) {
        let Some(last) = self.0.len().checked_sub(count + 1) else { return };
        let rank = |producer: &Producer| (producer.is_transacting(now_ms), producer.offsets().max());
        let mut by_age: Vec<_> = self.0.iter().map(|(id, producer)| (rank(producer), *id)).collect();
        by_age.select_nth_unstable(last);
        for (_, id) in &by_age[..=last] {
            self.0.remove(id);
        }
    }

    fn take_producer(bytes: &mut &[u8]) -> Result<(i64, Producer), TryGetError> {
        let (id, epoch, seen_ms) = (bytes.try_get_i64()?, bytes.try_get_i16()?, bytes.try_get_i64()?);
        let next_sequence = bytes.try_get_i32()?;
        let count = bytes.try_get_u8()?;
        let batches = (0..count & !HAS_FENCES).map(|_| {
            Ok(Written {
                sequence: bytes.try_get_i32()?,
                records: bytes.try_get_i32()?,
                first: Offset(bytes.try_get_i64()?),
                max_timestamp: bytes.try_get_i64()?,
            })
        });
        let (batches, mut fences) = (batches.collect::<Result<_, _>>()?, None);
        if count & HAS_FENCES != 0 {
            let (coordinator, marker) = (LeaderEpoch(bytes.try_get_i32()?), bytes.try_get_i64()?);
            fences = Some(Box::new(Fences {
                coordinator,
                marker: (marker >= 0).then_some(Offset(marker)),
                stamp: None,
            }));
        }
        Ok((id, Producer { epoch, seen_ms, next_sequence, batches, fences }))
    }
}

impl Derived for Producers {
    fn observe(&mut self, header: &BatchHeader, marker: Option<Marker>, now_ms: i64) {
        if header.producer_id.get() < 0 {
            return;
        }
        let producer = self.0.entry(header.producer_id.get()).or_default();
        if producer.epoch != header.producer_epoch.get() {
            (producer.epoch, producer.next_sequence) = (header.producer_epoch.get(), 0);
            producer.batches.clear();
        }
        producer.seen_ms = now_ms;
        if header.is_transactional() {
            let fences = producer.fences.get_or_insert_default();
            if let Some(marker) = marker {
                (fences.coordinator, fences.marker) = (marker.coordinator, Some(header.first_offset()));
            }
        }
        let (sequence, records) =
            (header.base_sequence.get(), header.last_offset_delta.get().wrapping_add(1));
        // What the broker writes on a producer's behalf has no sequence.
        if sequence >= 0 {
            if producer.batches.len() == BATCHES_KEPT {
                producer.batches.remove(0);
            }
            producer.next_sequence = sequence.wrapping_add(records) & i32::MAX;
            producer.batches.push(Written {
                sequence,
                records,
                first: header.first_offset(),
                max_timestamp: header.max_timestamp.get(),
            });
        }
        if self.0.len() > PRODUCERS_MAX {
            // A tenth at a time, so that a flood of ids does not pay for a search with each.
            self.keep_at_most(PRODUCERS_MAX + 1 - PRODUCERS_MAX / 10, now_ms);
        }
    }

    fn truncate(&mut self, end: Offset) {
        for producer in self.0.values_mut() {
            if let Some(kept) = producer.batches.iter().position(|batch| batch.first >= end) {
                producer.next_sequence = producer.batches[kept].sequence;
                producer.batches.truncate(kept);
            }
            if let Some(fences) = &mut producer.fences {
                fences.marker.take_if(|marker| *marker >= end);
                fences.stamp = None;
            }
        }
    }

    fn clear(&mut self) {
        self.0.clear();
    }

    /// A known producer's batch counts until a later one of it is committed.
    fn rests_on(&self, header: &BatchHeader, committed: Offset) -> bool {
        let later = header.next_offset()..committed;
        let producer = self.0.get(&header.producer_id.get());
        producer.is_some_and(|producer| {
            // Any that is remembered may be retried, and the last committed one says what comes after a cut.
            producer.offsets().any(|first| first == header.first_offset())
                || !producer.offsets().any(|first| later.contains(&first))
        })
    }

    fn encode(&self) -> Bytes {
        let mut out = Vec::new();
        for (id, producer) in &self.0 {
            out.put_i64(*id);
            out.put_i16(producer.epoch);
            out.put_i64(producer.seen_ms);
            out.put_i32(producer.next_sequence);
            out.put_u8(producer.batches.len() as u8 | producer.fences.as_ref().map_or(0, |_| HAS_FENCES));
            for batch in &producer.batches {
                out.put_i32(batch.sequence);
                out.put_i32(batch.records);
                out.put_i64(batch.first.0);
                out.put_i64(batch.max_timestamp);
            }
            if let Some(fences) = &producer.fences {
                out.put_i32(fences.coordinator.0);
                out.put_i64(fences.marker.map_or(-1, |marker| marker.0));
            }
        }
        out.into()
    }

    fn decode(mut bytes: &[u8]) -> Option<Self> {
        let producers = std::iter::from_fn(|| (!bytes.is_empty()).then(|| Self::take_producer(&mut bytes)));
        producers.collect::<Result<_, _>>().ok().map(Self)
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::ResponseError::{InvalidProducerEpoch, OutOfOrderSequenceNumber};
    use zerocopy::FromZeros;

    use super::*;

    /// A batch of two records.
    fn batch(id: i64, epoch: i16, sequence: i32, offset: i64) -> BatchHeader {
        let mut header = BatchHeader::new_zeroed();
        header.producer_id.set(id);
        header.producer_epoch.set(epoch);
        header.base_sequence.set(sequence);
        header.base_offset.set(offset);
        header.record_count.set(2);
        header.last_offset_delta.set(1);
        header.max_timestamp.set(-1);
        header
    }

    fn verdict(
        producers: &Producers,
        id: i64,
        epoch: i16,
        sequence: i32,
    ) -> Result<Option<i64>, ResponseError> {
        let checked = producers.check(&batch(id, epoch, sequence, 0));
        checked.map(|retry| retry.map(|original| original.first.0)).map_err(|rejection| rejection.error)
    }

    #[test]
    fn retried_batch_keeps_its_first_offset_also_through_a_checkpoint() {
        let mut written = Producers::default();
        (0..6).for_each(|n| written.observe(&batch(7, 1, 2 * n, 100 + 2 * i64::from(n)), None, 0));
        let producers = Producers::decode(&written.encode()).unwrap();
        assert_eq!(producers, written);
        assert_eq!(verdict(&producers, 7, 1, 2), Ok(Some(102)));
        assert_eq!(verdict(&producers, 7, 1, 10), Ok(Some(110)));
        assert_eq!(verdict(&producers, 7, 1, 12), Ok(None));
        assert_eq!(verdict(&producers, 7, 1, 0), Err(OutOfOrderSequenceNumber));
        assert_eq!(verdict(&producers, 7, 1, 13), Err(OutOfOrderSequenceNumber));
    }

    #[test]
    fn a_new_epoch_starts_at_zero_and_an_old_one_is_refused() {
        let mut producers = Producers::default();
        producers.observe(&batch(7, 1, 0, 0), None, 0);
        assert_eq!(verdict(&producers, 7, 0, 2), Err(InvalidProducerEpoch));
        assert_eq!(verdict(&producers, 7, 2, 2), Err(OutOfOrderSequenceNumber));
        assert_eq!(verdict(&producers, 7, 2, 0), Ok(None));
    }

    #[test]
    fn a_batch_that_was_cut_is_expected_again_also_through_a_checkpoint() {
        let mut written = Producers::default();
        for (id, sequence, offset) in [(7, 0, 100), (7, 2, 102), (8, 40, 104), (8, 42, 106)] {
            written.observe(&batch(id, 0, sequence, offset), None, 0);
        }
        written.truncate(Offset(102));
        let producers = Producers::decode(&written.encode()).unwrap();
        assert_eq!(
            [0, 2, 4].map(|sequence| verdict(&producers, 7, 0, sequence)),
            [Ok(Some(100)), Ok(None), Err(OutOfOrderSequenceNumber)]
        );
        assert_eq!(
            [40, 42].map(|sequence| verdict(&producers, 8, 0, sequence)),
            [Ok(None), Err(OutOfOrderSequenceNumber)]
        );
        assert_eq!([8, 9].map(|id| producers.knows(id)), [true, false]);
    }

    #[test]
    fn the_state_rests_on_the_batches_that_may_be_retried_and_on_the_last_committed() {
        let mut producers = Producers::default();
        let batches = [0, 2, 4, 6, 8, 10].map(|at| batch(7, 0, at, at.into()));
        batches.iter().for_each(|header| producers.observe(header, None, 0));
        let needed = |committed| batches.map(|header| producers.rests_on(&header, Offset(committed)));
        assert_eq!((needed(12), needed(2)), ([false, true, true, true, true, true], [true; 6]));
        assert!(!producers.rests_on(&batch(-1, 0, 0, 6), Offset(8)));
    }

    #[test]
    fn sequences_wrap() {
        let mut producers = Producers::default();
        producers.observe(&batch(7, 0, i32::MAX, 0), None, 0);
        assert_eq!(verdict(&producers, 7, 0, 1), Ok(None));
    }

    #[test]
    fn expiry_goes_by_our_clock_and_lets_the_producer_go_on() {
        let mut producers = Producers::default();
        producers.observe(&batch(7, 0, 0, 0), None, 5000);
        producers.expire(5000, |_| false);
        assert_eq!(verdict(&producers, 7, 0, 0), Ok(Some(0)));
        producers.expire(5001, |_| false);
        assert_eq!(verdict(&producers, 7, 0, 40), Ok(None));
    }

    #[test]
    fn a_flood_of_ids_does_not_displace_an_active_producer() {
        let mut producers = Producers::default();
        for n in 1..3 * PRODUCERS_MAX as i64 {
            producers.observe(&batch(if n % 100 == 0 { 0 } else { n }, 0, n as i32, n), None, 0);
            assert!(producers.0.len() <= PRODUCERS_MAX);
            assert!(n < 100 || producers.0.contains_key(&0));
        }
    }
}
