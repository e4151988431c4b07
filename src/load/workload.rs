//! The records that a run writes: each value is a stamp followed by random bytes.

use std::ops::Range;
use std::time::Duration;

use bytes::BytesMut;
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::Settings;
use super::keys::{self, Key};
use crate::record::{BatchBuilder, BatchHeader, Codec, HEADER_BYTES, Records};

pub const STAMP_BYTES: usize = size_of::<Stamp>();
/// The places in the pool where a batch may start. Few enough to stay in the CPU's cache, and prime, so
/// that batches of any size go through all of them.
const POOL_STARTS: usize = 262_139;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Stamp {
    run: U32,
    producer: U32,
    /// Counts the records that this producer has sent to this partition.
    sequence: U64,
    due_ns: U64,
}

/// Consecutive records of one producer and partition that fall due together.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Span {
    pub producer: usize,
    pub sequences: Range<u64>,
    pub due: Duration,
}

pub struct Workload {
    run: u32,
    producers: usize,
    filler_bytes: usize,
    compression: Codec,
    /// A batch takes one stretch of this, so nothing repeats inside it.
    pool: Vec<u8>,
    /// By partition, in a run with keys.
    keys: Option<Vec<Vec<Key>>>,
}

impl Workload {
    pub fn new(settings: &Settings, partitions: usize) -> Self {
        let filler_bytes = settings.record_bytes - STAMP_BYTES;
        let mut pool = vec![0; POOL_STARTS + settings.batch_records * filler_bytes];
        fastrand::fill(&mut pool);
        let Settings { producers, compression, .. } = *settings;
        let keys = settings.keys.map(|count| keys::place(count, partitions));
        Self { run: rand::random(), producers, filler_bytes, compression, pool, keys }
    }

    /// Not to a partition that none of the keys belongs to.
    pub fn writes_to(&self, partition: i32) -> bool {
        self.keys.as_ref().is_none_or(|keys| !keys[partition as usize].is_empty())
    }

    /// Appends one batch to `out`. `cursor` is the caller's place in the pool.
    pub fn write_batch(
        &self,
        partition: i32,
        span: &Span,
        timestamp_ms: i64,
        cursor: &mut usize,
        out: &mut BytesMut,
    ) {
        let Some(keys) = self.keys.as_ref().map(|keys| &keys[partition as usize]) else {
            return self.write_records(span, timestamp_ms, || None, cursor, out);
        };
        // Each producer goes round all of the partition's keys, from a start of its own.
        let first =
            (span.producer * keys.len() / self.producers + span.sequences.start as usize) % keys.len();
        let mut turns = keys[first..].iter().chain(keys.iter().cycle());
        self.write_records(span, timestamp_ms, || turns.next().map(Key::as_slice), cursor, out);
    }

    /// Generic, so that records without keys pay nothing for them.
    fn write_records<'a>(
        &self,
        span: &Span,
        timestamp_ms: i64,
        mut next_key: impl FnMut() -> Option<&'a [u8]>,
        cursor: &mut usize,
        out: &mut BytesMut,
    ) {
        let mut at = *cursor % POOL_STARTS;
        let mut batch = BatchBuilder::new(out);
        for stamp in self.stamps(span) {
            batch.record(
                timestamp_ms,
                next_key(),
                Some(&[stamp.as_bytes(), &self.pool[at..at + self.filler_bytes]]),
            );
            at += self.filler_bytes;
        }
        batch.finish(self.compression);
        *cursor = at;
    }

    fn stamps(&self, span: &Span) -> impl Iterator<Item = Stamp> {
        let (run, producer) = (self.run.into(), (span.producer as u32).into());
        let due_ns = (span.due.as_nanos() as u64).into();
        span.sequences.clone().map(move |sequence| Stamp { run, producer, sequence: sequence.into(), due_ns })
    }

    /// Whether two batches need differ only in their stamps and time.
    pub fn can_restamp(&self) -> bool {
        self.keys.is_none() && self.compression == Codec::None
    }

    /// Where each stamp lies in the body of an uncompressed batch.
    pub fn stamp_places(batch: &[u8]) -> Vec<usize> {
        let body = &batch[HEADER_BYTES..];
        let values = Records::new(body).map_while(|record| record.ok()?.value);
        values.map(|value| value.as_ptr().addr() - body.as_ptr().addr()).collect()
    }

    /// Makes an earlier batch into that of `span`, which has as many records. The filler stays.
    pub fn restamp(&self, batch: &mut [u8], places: &[usize], span: &Span, timestamp_ms: i64) {
        assert_eq!(places.len() as u64, span.sequences.end - span.sequences.start);
        let (header, body) = BatchHeader::mut_from_prefix(batch).expect("a whole batch");
        for (&at, stamp) in places.iter().zip(self.stamps(span)) {
            body[at..at + STAMP_BYTES].copy_from_slice(stamp.as_bytes());
        }
        header.base_timestamp.set(timestamp_ms);
        header.max_timestamp.set(timestamp_ms);
        header.crc.set(header.checksum(body));
    }

    /// Finds this run's records in an uncompressed batch body, from the one at `first_delta` on.
    pub fn read_batch(
        &self,
        body: &[u8],
        first_delta: i64,
        mut found: impl FnMut(Span),
    ) -> anyhow::Result<()> {
        let mut open: Option<(Stamp, u64)> = None;
        let mut close = |(first, count): (Stamp, u64)| {
            let start = first.sequence.get();
            found(Span {
                producer: first.producer.get() as usize,
                sequences: start..start.saturating_add(count),
                due: Duration::from_nanos(first.due_ns.get()),
            });
        };
        for record in Records::new(body) {
            let record = record?;
            let value = record.value.filter(|_| i64::from(record.offset_delta) >= first_delta);
            let Some(stamp) = value.and_then(|value| self.own_stamp(value)) else { continue };
            match &mut open {
                Some((first, count))
                    if (first.producer, first.due_ns) == (stamp.producer, stamp.due_ns)
                        && first.sequence.get().wrapping_add(*count) == stamp.sequence.get() =>
                {
                    *count += 1;
                }
                _ => open.replace((stamp, 1)).into_iter().for_each(&mut close),
            }
        }
        open.into_iter().for_each(close);
        Ok(())
    }

    fn own_stamp(&self, value: &[u8]) -> Option<Stamp> {
        let (stamp, filler) = Stamp::read_from_prefix(value).ok()?;
        let ours = stamp.run == self.run && (stamp.producer.get() as usize) < self.producers;
        (ours && filler.len() == self.filler_bytes).then_some(stamp)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::Batch;

    fn span(sequences: Range<u64>) -> Span {
        Span { producer: 3, sequences, due: Duration::from_micros(77) }
    }

    fn body(workload: &Workload, sequences: Range<u64>) -> Vec<u8> {
        let mut out = BytesMut::new();
        workload.write_batch(0, &span(sequences), 0, &mut (POOL_STARTS - 1), &mut out);
        Batch::at(&out).unwrap().body().to_vec()
    }

    fn read(workload: &Workload, body: &[u8], first_delta: i64) -> Vec<Span> {
        let mut spans = Vec::new();
        workload.read_batch(body, first_delta, |span| spans.push(span)).unwrap();
        spans
    }

    #[test]
    fn a_batch_reads_back_as_one_span_from_the_wanted_offset() {
        for record_bytes in [STAMP_BYTES, 100] {
            let workload = Workload::new(&Settings { record_bytes, ..Settings::default() }, 1);
            assert_eq!(read(&workload, &body(&workload, 20..30), 0), [span(20..30)]);
            assert_eq!(read(&workload, &body(&workload, 20..30), 4), [span(24..30)]);
        }
    }

    #[test]
    fn a_gap_or_a_repeat_inside_a_batch_splits_the_span() {
        let workload = Workload::new(&Settings::default(), 1);
        let parts = [0..2, 3..5, 4..5];
        let joined = parts.clone().map(|part| body(&workload, part)).concat();
        assert_eq!(read(&workload, &joined, 0), parts.map(span));
    }

    #[test]
    fn records_of_another_run_are_ignored() {
        let [ours, theirs] = [1, 2].map(|run| Workload { run, ..Workload::new(&Settings::default(), 1) });
        assert_eq!(read(&ours, &body(&theirs, 0..10), 0), []);
    }

    #[test]
    fn a_batch_larger_than_the_pool_has_starts_does_not_compress() {
        let settings = Settings { record_bytes: 1024, batch_records: 900, ..Settings::default() };
        let workload = Workload::new(&Settings { compression: Codec::Zstd, ..settings }, 1);
        assert!(body(&workload, 0..900).len() > 900 * (1024 - STAMP_BYTES));
    }
}
