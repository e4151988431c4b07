//! An idempotent producer that writes all the while, and knows what its topic must hold.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::Addresses;
use crate::harness::eventually;
use crate::wire::sequenced;

/// The records in each batch of `sequenced`.
const BATCH: i32 = 2;

pub struct Ledger {
    net: Addresses,
    topic: &'static str,
    partitions: i32,
    /// How many records each partition has acknowledged.
    written: Arc<AtomicI32>,
    done: Arc<AtomicBool>,
    writer: JoinHandle<()>,
}

impl Ledger {
    pub fn start(net: &Addresses, topic: &'static str, partitions: i32) -> Self {
        let (written, done) = (Arc::new(AtomicI32::new(0)), Arc::new(AtomicBool::new(false)));
        let (producer, shared) = (net.producer_id(), (net.clone(), written.clone(), done.clone()));
        let writer = thread::spawn(move || {
            let (net, written, done) = shared;
            // It also ends with a test that has failed, and so dropped the ledger.
            while !done.load(SeqCst) && Arc::strong_count(&done) > 1 {
                let sequence = written.load(SeqCst);
                for index in 0..partitions {
                    assert_eq!(
                        net.produce(topic, index, sequenced(producer, 0, sequence)),
                        i64::from(sequence)
                    );
                }
                written.store(sequence + BATCH, SeqCst);
                thread::sleep(Duration::from_millis(10));
            }
        });
        Self { net: net.clone(), topic, partitions, written, done, writer }
    }

    /// Waits until every partition has taken a batch that was begun after this call.
    #[track_caller]
    pub fn goes_on(&self) {
        let wanted = self.written.load(SeqCst) + 2 * BATCH;
        eventually("writing goes on", || {
            assert!(!self.writer.is_finished(), "the producer has failed");
            (self.written.load(SeqCst) >= wanted).then_some(())
        });
    }

    /// Stops writing. Every partition must hold each record once, in order.
    pub fn verify(self) {
        self.goes_on();
        self.done.store(true, SeqCst);
        self.writer.join().unwrap();
        let written = self.written.load(SeqCst);
        for index in 0..self.partitions {
            let records = self.net.read(self.topic, index, written.into());
            assert!(records.iter().map(|record| record.sequence).eq(0..written), "partition {index}");
        }
    }
}
