//! A producer's decisions: which partition takes a record, what goes in a batch, and its sequence number.
//!
//! A partition has one batch under way at a time, and it is sent unchanged until it is settled. That keeps
//! records in order, and lets the broker recognise a retry.

use std::collections::{BTreeMap, VecDeque};

use bytes::{Bytes, BytesMut};

use crate::record::{BatchBuilder, Codec};

/// Well under the megabyte that brokers take by default. A larger record goes alone.
const BATCH_MAX_BYTES: usize = 512 << 10;
/// At most this much goes round a key and a value in a batch.
const RECORD_OVERHEAD_BYTES: usize = 32;

#[derive(Debug, PartialEq, Eq)]
pub struct Outgoing {
    /// The caller's name for the record. It rises from one to the next.
    pub number: u64,
    pub key: Option<Bytes>,
    pub value: Option<Bytes>,
}

impl Outgoing {
    fn bytes(&self) -> usize {
        let length = |field: &Option<Bytes>| field.as_ref().map_or(0, Bytes::len);
        RECORD_OVERHEAD_BYTES + length(&self.key) + length(&self.value)
    }
}

pub struct Lanes {
    producer_id: i64,
    producer_epoch: i16,
    codec: Codec,
    /// By partition.
    lanes: BTreeMap<i32, Lane>,
    /// Counts the records without a key, to take the partitions in turn.
    turn: usize,
    batch_max_bytes: usize,
    waiting_bytes: usize,
}

#[derive(Default)]
struct Lane {
    /// Not yet acknowledged, oldest first.
    waiting: VecDeque<Outgoing>,
    sequence: i32,
    sealed: Option<Sealed>,
}

/// The batch made of a lane's first records.
struct Sealed {
    batch: Bytes,
    records: usize,
    /// An attempt ended without a clear answer, so the broker may hold it.
    in_doubt: bool,
}

/// What became of a batch that a broker found too large.
#[derive(Debug, PartialEq, Eq)]
pub enum Shrunk {
    /// Its records will go in smaller ones.
    Split,
    /// It was this record alone, which is given up.
    Dropped(u64),
    /// Its sequence numbers may be taken, so nothing else can safely be sent under them.
    InDoubt,
}

/// Where Kafka's Java producer puts a key.
pub fn partition_of(key: &[u8], partitions: usize) -> usize {
    (murmur2::murmur2(key, murmur2::KAFKA_SEED) & 0x7fff_ffff) as usize % partitions
}

impl Lanes {
    pub fn new(producer_id: i64, producer_epoch: i16, codec: Codec, turn: usize) -> Self {
        let (lanes, batch_max_bytes) = (BTreeMap::new(), BATCH_MAX_BYTES);
        Self { producer_id, producer_epoch, codec, lanes, turn, batch_max_bytes, waiting_bytes: 0 }
    }

    pub fn place(&mut self, key: Option<&[u8]>, partitions: usize) -> i32 {
        let Some(key) = key else {
            self.turn += 1;
            return (self.turn % partitions) as i32;
        };
        partition_of(key, partitions) as i32
    }

    pub fn push(&mut self, partition: i32, record: Outgoing) {
        self.waiting_bytes += record.bytes();
        self.lanes.entry(partition).or_default().waiting.push_back(record);
    }

    pub fn waiting_bytes(&self) -> usize {
        self.waiting_bytes
    }

    pub fn oldest_waiting(&self) -> Option<u64> {
        self.lanes.values().filter_map(|lane| Some(lane.waiting.front()?.number)).min()
    }

    /// The batch to send for each partition that has records.
    pub fn batches(&mut self, now_ms: i64) -> Vec<(i32, Bytes)> {
        let busy = self.lanes.iter_mut().filter(|(_, lane)| !lane.waiting.is_empty());
        let batches = busy.map(|(&partition, lane)| {
            let sealed = lane.sealed.get_or_insert_with(|| {
                let (mut batch, mut records, mut bytes) = (BytesMut::new(), 0, 0);
                let mut builder = BatchBuilder::new(&mut batch);
                builder.producer(self.producer_id, self.producer_epoch, lane.sequence);
                for record in &lane.waiting {
                    bytes += record.bytes();
                    if records > 0 && bytes > self.batch_max_bytes {
                        break;
                    }
                    let value = record.value.as_deref();
                    builder.record(now_ms, record.key.as_deref(), value.as_ref().map(std::slice::from_ref));
                    records += 1;
                }
                builder.finish(self.codec);
                Sealed { batch: batch.freeze(), records, in_doubt: false }
            });
            (partition, sealed.batch.clone())
        });
        batches.collect()
    }

    /// Returns how many records the partition's batch held.
    pub fn acknowledge(&mut self, partition: i32) -> usize {
        let (lane, sealed) = Self::unseal(&mut self.lanes, partition);
        // Sequence numbers wrap to zero.
        lane.sequence = lane.sequence.wrapping_add(sealed.records as i32) & i32::MAX;
        self.waiting_bytes -=
            lane.waiting.drain(..sealed.records).map(|record| record.bytes()).sum::<usize>();
        sealed.records
    }

    pub fn doubt(&mut self, partition: i32) {
        let (lane, sealed) = Self::unseal(&mut self.lanes, partition);
        lane.sealed = Some(Sealed { in_doubt: true, ..sealed });
    }

    pub fn shrink(&mut self, partition: i32) -> Shrunk {
        let (lane, sealed) = Self::unseal(&mut self.lanes, partition);
        if sealed.in_doubt {
            lane.sealed = Some(sealed);
            return Shrunk::InDoubt;
        }
        let bytes: usize = lane.waiting.iter().take(sealed.records).map(Outgoing::bytes).sum();
        if sealed.records > 1 {
            self.batch_max_bytes = self.batch_max_bytes.min(bytes / 2);
            return Shrunk::Split;
        }
        self.waiting_bytes -= bytes;
        Shrunk::Dropped(lane.waiting.pop_front().expect("a batch has a record").number)
    }

    fn unseal(lanes: &mut BTreeMap<i32, Lane>, partition: i32) -> (&mut Lane, Sealed) {
        let lane = lanes.get_mut(&partition).expect("only a partition that was sent to is settled");
        let sealed = lane.sealed.take().expect("a batch is settled once");
        (lane, sealed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::BatchHeader;

    fn with_records(count: u64) -> Lanes {
        let mut lanes = Lanes::new(7, 0, Codec::None, 0);
        (1..=count).for_each(|number| lanes.push(0, Outgoing { number, key: None, value: Some("v".into()) }));
        lanes
    }

    /// The next batch's first sequence number and its count of records.
    fn next(lanes: &mut Lanes) -> (i32, i32) {
        let batches = lanes.batches(0);
        let header = BatchHeader::at(&batches[0].1).unwrap();
        (header.base_sequence.get(), header.record_count.get())
    }

    #[test]
    fn a_retry_is_the_same_batch_whatever_has_come_since() {
        let mut lanes = with_records(2);
        let first = lanes.batches(1);
        lanes.doubt(0);
        lanes.push(0, Outgoing { number: 3, key: None, value: None });
        assert_eq!(lanes.shrink(0), Shrunk::InDoubt);
        assert_eq!(lanes.batches(2), first);
        assert_eq!((lanes.acknowledge(0), lanes.oldest_waiting()), (2, Some(3)));
        assert_eq!(next(&mut lanes), (2, 1));
    }

    #[test]
    fn a_batch_that_is_too_large_is_halved_and_leaves_no_gap_in_the_sequence() {
        let mut lanes = with_records(3);
        assert_eq!((next(&mut lanes), lanes.shrink(0)), ((0, 3), Shrunk::Split));
        assert_eq!((next(&mut lanes), lanes.acknowledge(0)), ((0, 1), 1));
        assert_eq!((next(&mut lanes), lanes.shrink(0)), ((1, 1), Shrunk::Dropped(2)));
        assert_eq!((next(&mut lanes), lanes.acknowledge(0)), ((1, 1), 1));
        assert_eq!((lanes.waiting_bytes(), lanes.oldest_waiting()), (0, None));
    }

    #[test]
    fn sequence_numbers_wrap_to_zero() {
        let mut lanes = with_records(3);
        lanes.lanes.get_mut(&0).unwrap().sequence = i32::MAX - 1;
        lanes.batches(0);
        lanes.acknowledge(0);
        assert_eq!(lanes.lanes[&0].sequence, 1);
    }
}
