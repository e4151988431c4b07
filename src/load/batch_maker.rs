//! Makes the batches of one thread's producers, in memory that stays in the CPU's cache.

use bytes::{Bytes, BytesMut};

use super::workload::{Span, Workload};

/// A batch of this size is sent without a copy, and stamping one anew costs less than building one.
pub const LARGE_BATCH_BYTES: usize = 64 << 10;

pub struct BatchMaker {
    buffer: BytesMut,
    /// Large batches, no more than have ever been unsent at once.
    kept: Vec<Bytes>,
    /// The same in all of `kept`.
    stamp_places: Vec<usize>,
    pool_cursor: usize,
}

impl BatchMaker {
    /// Takes its filler from `pool_cursor` on.
    pub fn new(pool_cursor: usize) -> Self {
        Self { buffer: BytesMut::new(), kept: Vec::new(), stamp_places: Vec::new(), pool_cursor }
    }

    /// Makes room for all the batches of a request, so that they share one allocation.
    pub fn reserve(&mut self, bytes: usize) {
        if self.kept.is_empty() {
            self.buffer.reserve(bytes);
        }
    }

    pub fn make(&mut self, workload: &Workload, partition: i32, span: &Span, timestamp_ms: i64) -> Bytes {
        if let Some(sent) = self.kept.iter_mut().find(|batch| batch.is_unique()) {
            let mut batch = BytesMut::from(std::mem::take(sent));
            workload.restamp(&mut batch, &self.stamp_places, span, timestamp_ms);
            *sent = batch.freeze();
            return sent.clone();
        }
        workload.write_batch(partition, span, timestamp_ms, &mut self.pool_cursor, &mut self.buffer);
        let batch = self.buffer.split().freeze();
        if batch.len() < LARGE_BATCH_BYTES || !workload.can_restamp() {
            return batch;
        }
        self.stamp_places = Workload::stamp_places(&batch);
        let own = Bytes::copy_from_slice(&batch);
        self.kept.push(own.clone());
        self.buffer = BytesMut::new();
        own
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::load::Settings;
    use crate::record::{Batch, Codec};

    const RECORDS: u64 = 200;

    fn large() -> Settings {
        Settings { record_bytes: 1024, batch_records: RECORDS as usize, ..Settings::default() }
    }

    fn span(number: u64) -> Span {
        let sequences = number * RECORDS..(number + 1) * RECORDS;
        Span { producer: number as usize % 3, sequences, due: Duration::from_micros(number) }
    }

    #[test]
    fn a_batch_that_is_used_again_equals_one_built_from_the_same_filler() {
        let (workload, mut maker) = (Workload::new(&large(), 1), BatchMaker::new(0));
        let place = maker.make(&workload, 0, &span(0), 1000).as_ptr();
        let again = maker.make(&workload, 0, &span(1), 2000);
        assert_eq!(again.as_ptr(), place);
        assert!(again == BatchMaker::new(0).make(&workload, 0, &span(1), 2000));
    }

    #[test]
    fn an_unsent_batch_is_left_alone() {
        let (workload, mut maker) = (Workload::new(&large(), 1), BatchMaker::new(0));
        let unsent = [0, 1].map(|number| maker.make(&workload, 0, &span(number), 0));
        (2..10).for_each(|number| drop(maker.make(&workload, 0, &span(number), 0)));
        assert_eq!(maker.kept.len(), 3);
        for (number, batch) in (0..).zip(unsent) {
            let mut spans = Vec::new();
            workload.read_batch(Batch::at(&batch).unwrap().body(), 0, |it| spans.push(it)).unwrap();
            assert_eq!(spans, [span(number)]);
        }
    }

    #[test]
    fn batches_with_keys_or_compression_are_built_each_time() {
        for settings in
            [Settings { keys: Some(7), ..large() }, Settings { compression: Codec::Lz4, ..large() }]
        {
            let mut maker = BatchMaker::new(0);
            assert!(maker.make(&Workload::new(&settings, 1), 0, &span(0), 0).len() > LARGE_BATCH_BYTES);
            assert!(maker.kept.is_empty());
        }
    }
}
