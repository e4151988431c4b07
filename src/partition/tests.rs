//! One replica on the simulated disk, given by hand what a cluster seldom does.

use std::path::Path;

use bytes::{Bytes, BytesMut};
use kafka_protocol::ResponseError::{self, *};

use super::*;
use crate::platform::Crew;
use crate::platform::sim::{Disk, Sim};
use crate::record::{BatchBuilder, Codec, Marker, ValidBatch};
use crate::storage::{Derived, Limits, LogSpec, Store, recover};
use crate::types::{Author, LeaderEpoch, NodeId, Offset, PartitionId};

const EPOCH: LeaderEpoch = LeaderEpoch(0);

async fn open() -> Partition<Sim> {
    let limits = Limits::tiny();
    let recovered =
        recover::<Sim, Producers>(Path::new("/"), &[], 1, &limits, &Crew::default()).await.unwrap();
    let store = Store::<Sim>::start("/".into(), recovered.journals[0], limits).await.unwrap();
    let spec =
        LogSpec { id: PartitionId::default(), topic: "t".into(), epoch: EPOCH, config: Default::default() };
    Partition::open(&store, &spec, None).await.unwrap()
}

/// Batches of one record each, as a leader of `EPOCH` holds them.
fn batches_at(offsets: &[i64]) -> Bytes {
    let mut bytes = BytesMut::new();
    for offset in offsets {
        let start = bytes.len();
        let mut builder = BatchBuilder::new(&mut bytes);
        builder.record(0, Some(b"key"), None);
        builder.finish(Codec::None);
        bytes[start..][..8].copy_from_slice(&offset.to_be_bytes());
        bytes[start + 12..][..4].copy_from_slice(&EPOCH.0.to_be_bytes());
    }
    bytes.freeze()
}

#[test]
fn a_compacted_log_is_copied_from_a_leader_that_has_forgotten_its_watermark() {
    Sim::run(1, Disk::default(), async {
        let partition = open().await;
        partition.assume(Some(Assignment { leader: Some(NodeId(1)), ..Assignment::default() }));

        let ask = partition.next_ask(EPOCH, 1000).await.unwrap();
        let (start, high, slices) = (Offset(0), Offset(0), vec![batches_at(&[3, 7])]);
        let delivery = Delivery::Batches { start, high, more: false, pause: Default::default(), slices };
        partition.absorb(partition.store(), &ask, delivery).await.unwrap();
        assert_eq!(partition.next_ask(EPOCH, 1000).await.unwrap().next, Offset(8));
    });
}

/// It keeps its epoch from one transaction to the next, as an older client does.
const AUTHOR: Author = Author { id: 7, epoch: 0 };

fn transactional(sequence: i32) -> BytesMut {
    let mut bytes = BytesMut::new();
    let mut builder = BatchBuilder::new(&mut bytes);
    builder.in_transaction(AUTHOR, sequence);
    builder.record(0, None, None);
    builder.finish(Codec::None);
    bytes
}

fn lead(partition: &Partition<Sim>, epoch: i32) {
    let (leader, leader_epoch) = (Some(NodeId(0)), LeaderEpoch(epoch));
    partition.assume(Some(Assignment { leader, leader_epoch, min_isr: 1, ..Assignment::default() }));
}

/// `leave` is the partition's leader epoch, the coordinator's, and the end of the coordinator's log.
fn write(
    partition: &Partition<Sim>,
    sequence: i32,
    leave: Option<(i32, i32, i64)>,
) -> Result<(), ResponseError> {
    let leave = leave.map(|(own, coordinator, end)| Leave {
        leader_epoch: LeaderEpoch(own),
        stamp: Stamp(LeaderEpoch(coordinator), Offset(end)),
    });
    partition
        .append(ValidBatch::trusted(transactional(sequence).freeze()), leave, 0)
        .map(drop)
        .map_err(|rejection| rejection.error)
}

fn abort(
    partition: &Partition<Sim>,
    (own, coordinator, end): (i32, i32, i64),
) -> Result<bool, ResponseError> {
    let marker = Marker { commits: false, coordinator: LeaderEpoch(coordinator) };
    partition
        .end_transaction(Verdict { author: AUTHOR, marker, decided: Some(Offset(end)) }, LeaderEpoch(own))
}

#[test]
fn leave_that_a_marker_has_overtaken_opens_no_transaction() {
    Sim::run(1, Disk::default(), async {
        let partition = open().await;
        lead(&partition, 0);
        assert_eq!(write(&partition, 0, None), Err(InvalidTxnState));
        assert_eq!(abort(&partition, (0, 1, 11)), Ok(true));
        assert_eq!(write(&partition, 0, Some((0, 1, 10))), Err(NotEnoughReplicas));
        // A new leader remembers only the coordinator's epoch.
        partition.producers.borrow_mut().truncate(partition.end());
        lead(&partition, 1);
        assert_eq!(write(&partition, 0, Some((0, 1, 10))), Err(NotLeaderOrFollower));
        assert_eq!(write(&partition, 0, Some((1, 0, 50))), Err(NotEnoughReplicas));
        assert_eq!(partition.open_since_ms(), None);
        assert_eq!([write(&partition, 0, Some((1, 1, 13))), write(&partition, 1, None)], [Ok(()); 2]);
    });
}

#[test]
fn a_marker_that_comes_again_does_not_end_the_next_transaction() {
    Sim::run(1, Disk::default(), async {
        let partition = open().await;
        lead(&partition, 0);
        write(&partition, 0, Some((0, 1, 10))).unwrap();
        assert_eq!([(); 2].map(|()| abort(&partition, (0, 1, 11))), [Ok(true), Ok(false)]);
        write(&partition, 1, Some((0, 1, 13))).unwrap();
        assert_eq!(abort(&partition, (0, 1, 11)), Ok(false));
        assert_eq!(abort(&partition, (0, 0, 99)), Err(TransactionCoordinatorFenced));
        lead(&partition, 1);
        assert_eq!(abort(&partition, (0, 1, 11)), Err(FencedLeaderEpoch));
        assert_eq!((partition.end(), partition.open_since_ms()), (Offset(3), Some(0)));
    });
}

#[test]
fn a_copy_with_an_open_transaction_starts_over_at_a_gap_in_another_leaders_log() {
    for (next_leader, expected) in [(1, (Offset(31), true)), (2, (Offset(0), false))] {
        Sim::run(1, Disk::default(), async move {
            let (partition, mut begun) = (open().await, transactional(0));
            begun[12..][..4].copy_from_slice(&EPOCH.0.to_be_bytes());
            for (epoch, leader, batches) in [(0, 1, begun.freeze()), (1, next_leader, batches_at(&[30]))] {
                let (leader, leader_epoch) = (Some(NodeId(leader)), LeaderEpoch(epoch));
                partition.assume(Some(Assignment { leader, leader_epoch, ..Assignment::default() }));
                let (ask, slices) = (partition.next_ask(leader_epoch, 1000).await.unwrap(), vec![batches]);
                let (start, high, pause) = (Offset(0), Offset(31), Default::default());
                partition
                    .absorb(
                        partition.store(),
                        &ask,
                        Delivery::Batches { start, high, more: false, pause, slices },
                    )
                    .await
                    .ok();
            }
            assert_eq!((partition.end(), partition.open_since_ms().is_some()), expected);
        });
    }
}

#[test]
fn an_operator_cannot_fence_the_coordinator() {
    Sim::run(1, Disk::default(), async {
        let partition = open().await;
        lead(&partition, 0);
        let marker = Marker { commits: false, coordinator: LeaderEpoch(1000) };
        partition
            .end_transaction(Verdict { author: AUTHOR, marker, decided: None }, LeaderEpoch(-1))
            .unwrap();
        assert_eq!(abort(&partition, (0, 0, 11)), Ok(true));
    });
}

#[test]
fn a_flood_of_producers_does_not_displace_one_with_an_open_transaction() {
    let (mut producers, batch) = (Producers::default(), ValidBatch::trusted(transactional(0).freeze()));
    producers.observe(&batch.header, None, 0);
    let mut other = ValidBatch::trusted(batches_at(&[0])).header;
    for n in 100..30_000 {
        (other.producer_id, other.base_offset, other.base_sequence) = (n.into(), n.into(), 0.into());
        producers.observe(&other, None, 1000 * n);
    }
    assert!(producers.check(&batch.header).unwrap().is_some() && !producers.knows(100));
}
