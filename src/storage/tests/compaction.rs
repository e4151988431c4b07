//! Compaction beside appends, reads and retention, with a power cut at every disk operation.

use std::collections::BTreeMap;

use fastrand::Rng;
use futures_lite::future::{or, zip};

use super::*;

/// A key and its value's length, or `None` for a tombstone.
type Entry = (u8, Option<usize>);
const TOMBSTONE_LIFE_MS: i64 = 60_000;

fn compacted() -> Setup {
    let mut setup = Setup::default();
    (setup.config.compact, setup.config.delete, setup.config.segment_bytes) = (true, false, 6000);
    (setup.config.dirty_ratio_min, setup.config.delete_retention_ms) = (0.0, TOMBSTONE_LIFE_MS);
    setup
}

async fn append(log: &Rc<Log<Sim>>, entries: &[Entry], codec: Codec) {
    let mut bytes = BytesMut::new();
    let mut builder = BatchBuilder::new(&mut bytes);
    for (key, length) in entries {
        let value = vec![*key; length.unwrap_or(0)];
        builder.record(Sim::wall_ms(), Some(&[*key]), length.and(Some(&[&value])));
    }
    builder.finish(codec);
    log.append(ValidBatch::trusted(bytes.freeze()), LeaderEpoch(0), Sim::wall_ms());
    until_durable(log).await;
}

/// What a consumer gets from `from` on. It must reach the log's end.
async fn entries_from(log: &Rc<Log<Sim>>, mut from: Offset) -> Result<BTreeMap<i64, Entry>, ReadError> {
    let (mut entries, below) = (BTreeMap::new(), log.durable());
    while from < below {
        let read = log.read(from, ReadLimits { below, max_bytes: 1500, at_least_one: true }).await?.joined();
        assert!(!read.is_empty(), "a consumer stalls at {from}");
        for batch in batches(&read) {
            let inflater = crate::record::Inflater::default();
            let expanded = inflater.expand::<Sim>(batch.header, batch.body()).await.unwrap();
            let records = Records::new(&expanded.body).map(Result::unwrap);
            for record in records.filter(|record| record.offset(batch.header) >= from) {
                entries.insert(
                    record.offset(batch.header).0,
                    (record.key.unwrap()[0], record.value.map(<[u8]>::len)),
                );
            }
            from = batch.header.next_offset();
        }
    }
    Ok(entries)
}

/// Seals the active segment, and compacts with room for so many keys.
async fn compact_all(running: &Running, keys: usize) {
    let log = &running.logs[0];
    if log.layout().active().base < log.end() {
        log.roll();
    }
    running.stores[0].checkpoint().await.unwrap();
    Compactor::new(running.stores[0].clone(), 48 * keys)
        .compact(log, log.durable(), Tombstones::Expire)
        .await;
}

fn random_entries(random: &mut Rng) -> Vec<Entry> {
    (0..random.usize(1..5))
        .map(|_| (random.u8(..12), (random.u8(..5) > 0).then(|| random.usize(..900))))
        .collect()
}

#[test]
fn only_the_latest_of_each_key_stays_however_few_keys_fit_in_memory() {
    for keys in [1, 3, 100] {
        let disk = compacted().on_new_disk(async move |running| {
            let (log, mut random, mut sent) = (&running.logs[0], Rng::with_seed(3), Vec::new());
            for codec in Codec::ALL.into_iter().cycle().take(60) {
                let entries = random_entries(&mut random);
                append(log, &entries, codec).await;
                sent.extend(entries);
            }
            compact_all(&running, keys).await;
            let latest: BTreeMap<_, _> =
                (0..).zip(sent).map(|(offset, entry)| (entry.0, (offset, entry))).collect();
            let expected: BTreeMap<i64, Entry> = latest.into_values().collect();
            for from in 0..log.end().0 {
                assert!(entries_from(log, Offset(from)).await.unwrap().iter().eq(expected.range(from..)));
            }
        });
        // Even without its marks, recovery takes the gaps for what they are.
        let (_, disk) = Sim::run(1, disk, Sim::remove(Path::new("/journal")));
        compacted().restart(disk, async |running| {
            assert_eq!(entries_from(&running.unwrap().logs[0], Offset(0)).await.unwrap().len(), 12);
        });
    }
}

#[test]
fn a_batch_that_a_flipped_bit_moves_past_the_next_is_not_served() {
    let sound = compacted().on_new_disk(async |running| {
        for offset in 0..60 {
            let key = if offset % 5 == 0 { offset } else { 99 };
            append(&running.logs[0], &[(key, Some(1))], Codec::None).await;
        }
        compact_all(&running, 100).await;
        Sim::sleep(SETTLE).await;
    });
    let path = segment(0, "log");
    let before = batches(sound.file(&path).unwrap()).take_while(|it| it.header.first_offset() < Offset(5));
    let at: usize = before.map(|batch| batch.bytes.len()).sum();
    for (mask, max_bytes) in [(8, 1), (16, 150), (32, 1 << 20)] {
        let mut disk = sound.clone();
        disk.flip(&path, at + 7, mask);
        compacted().restart(disk, async move |running| {
            let (log, mut from) = (running.unwrap().logs.remove(0), Offset(0));
            let limits = ReadLimits { below: log.durable(), max_bytes, at_least_one: true };
            while let Ok(read) = log.read(from, limits).await {
                from = read.next;
                assert!(from <= Offset(5), "the reader is sent on to {from}");
            }
            assert_eq!(log.damage().unwrap().position.unwrap().0, at as u64);
        });
    }
}

#[test]
fn a_tombstone_stays_for_its_time_and_then_goes_with_no_further_append() {
    compacted().on_new_disk(async |running| {
        let log = &running.logs[0];
        append(log, &[(1, Some(5)), (2, Some(5))], Codec::None).await;
        append(log, &[(1, None)], Codec::None).await;
        Sim::sleep(Duration::from_millis(2 * TOMBSTONE_LIFE_MS as u64)).await;
        for expected in [&[1, 2][..], &[1, 2], &[1]] {
            compact_all(&running, 100).await;
            assert!(entries_from(log, Offset(0)).await.unwrap().keys().eq(expected));
            Sim::sleep(Duration::from_millis(TOMBSTONE_LIFE_MS as u64 * 2 / 3)).await;
        }
        assert_eq!((log.start(), log.end()), (Offset(0), Offset(3)));
    });
}

#[test]
fn the_maximum_lag_reaches_into_the_active_segment() {
    let mut setup = compacted();
    setup.config.compaction_lag_max_ms = 20_000;
    setup.on_new_disk(async |running| {
        let (log, compactor) = (&running.logs[0], Compactor::new(running.stores[0].clone(), 1000));
        append(log, &[(1, Some(5)), (1, Some(6))], Codec::None).await;
        for expected in [2, 2, 2, 1] {
            compactor.compact(log, log.durable(), Tombstones::Expire).await;
            assert_eq!(entries_from(log, Offset(0)).await.unwrap().len(), expected);
            Sim::sleep(Duration::from_secs(11)).await;
        }
    });
}

#[test]
fn a_deleted_key_stays_deleted_whenever_retention_overtakes_a_pass() {
    for delay_us in (0..20_000).step_by(500) {
        let mut setup = compacted();
        (setup.config.segment_bytes, setup.config.delete_retention_ms) = (1000, 0);
        setup.clone().on_new_disk(async move |running| {
            let log = &running.logs[0];
            for entry in [(1, Some(900)), (9, Some(900)), (2, Some(900)), (9, None), (3, Some(900))] {
                append(log, &[entry], Codec::None).await;
            }
            // The first three segments merge, and the tombstone is in the next group.
            log.set_config(Arc::new(TopicConfig { segment_bytes: 2950, ..setup.config }));
            let overtake = async {
                while !Sim::with_disk(|disk| disk.names("/t-0").concat().contains("swap")) {
                    Sim::sleep(Duration::from_micros(50)).await;
                }
                Sim::sleep(Duration::from_micros(delay_us)).await;
                log.advance_start(Offset(1));
                running.stores[0].checkpoint().await.unwrap();
            };
            zip(compact_all(&running, 100), overtake).await;
            for _ in 0..2 {
                compact_all(&running, 100).await;
            }
            assert!(
                entries_from(log, log.start()).await.unwrap().into_keys().eq([2, 4]),
                "after {delay_us} us"
            );
        });
    }
}

#[test]
fn a_record_outlives_its_successor_whenever_a_truncation_overtakes_a_pass() {
    let outcomes = (0..250_000).step_by(1000).map(|delay_us| {
        let mut setup = compacted();
        setup.config.segment_bytes = 1000;
        let overtaken = Rc::new(Cell::new(false));
        let noted = overtaken.clone();
        setup.on_new_disk(async move |running| {
            let (log, store) = (&running.logs[0], &running.stores[0]);
            for key in [1, 2, 1, 3] {
                append(log, &[(key, Some(900))], Codec::None).await;
            }
            store.checkpoint().await.unwrap();
            let overtake = async {
                Sim::sleep(Duration::from_micros(delay_us)).await;
                store.truncate(log, Offset(2)).await.unwrap();
                let left = entries_from(log, Offset(0)).await.unwrap();
                append(log, &[(4, Some(900)), (4, Some(1))], Codec::None).await;
                left
            };
            let (_, mut left) = zip(
                Compactor::new(store.clone(), 1000).compact(log, log.durable(), Tombstones::Expire),
                overtake,
            )
            .await;
            noted.set(left.contains_key(&0));
            left.extend([(2, (4, Some(900))), (3, (4, Some(1)))]);
            assert_eq!(entries_from(log, Offset(0)).await, Ok(left), "after {delay_us} us");
            assert!(!Sim::list(Path::new("/t-0")).await.unwrap().concat().contains("swap"));
        });
        overtaken.get()
    });
    let outcomes: Vec<_> = outcomes.collect();
    assert!(outcomes.contains(&true) && outcomes.contains(&false));
}

#[test]
fn a_compacted_segment_can_be_cut_and_filled_again() {
    let disk = compacted().on_new_disk(async |running| {
        let log = &running.logs[0];
        for key in [1, 2, 2, 3, 3] {
            append(log, &[(key, Some(900))], Codec::None).await;
        }
        compact_all(&running, 100).await;
        running.stores[0].truncate(log, Offset(4)).await.unwrap();
        for key in [4, 5] {
            append(log, &[(key, Some(4000))], Codec::None).await;
        }
    });
    compacted().restart(disk, async |running| {
        let entries = entries_from(&running.unwrap().logs[0], Offset(0)).await.unwrap();
        assert!(entries.into_iter().map(|(offset, (key, _))| (offset, key)).eq([
            (0, 1),
            (2, 2),
            (3, 4),
            (4, 5)
        ]));
    });
}

#[test]
fn a_batch_that_derived_state_rests_on_stays_without_its_records() {
    compacted().on_new_disk(async |running| {
        let log = &running.logs[0];
        for producer in [0, 1, 0] {
            let mut batch = batch_at(START_MS, &[vec![0; 10]]);
            batch.header.producer_id.set(producer);
            batch.header.crc.set(batch.header.checksum(&batch.body));
            log.append(batch, LeaderEpoch(0), START_MS);
        }
        until_durable(log).await;
        compact_all(&running, 100).await;
        let left = headers_from(log, Offset(0)).await.unwrap();
        assert!(
            left.iter()
                .map(|header| (header.first_offset().0, header.record_count.get()))
                .eq([(1, 0), (2, 0)])
        );
    });
}

#[test]
fn a_nearly_full_disk_needs_room_only_for_what_stays() {
    let mut setup = compacted();
    (setup.config.segment_bytes, setup.limits.disk_reserve_bytes) = (1 << 20, 20_000);
    setup.on_new_disk(async |running| {
        let log = &running.logs[0];
        for _ in 0..50 {
            append(log, &[(1, Some(1000))], Codec::None).await;
        }
        for (free_bytes, left) in [(11_000, 50), (19_000, 1)] {
            Sim::set_faults(Faults { free_bytes: Some(free_bytes), ..Faults::default() });
            Sim::sleep(SETTLE).await;
            compact_all(&running, 100).await;
            assert_eq!(entries_from(log, Offset(0)).await.unwrap().len(), left);
            assert!(!Sim::list(Path::new("/t-0")).await.unwrap().concat().contains("swap"));
        }
    });
}

/// Every record that is there was sent at that offset, and each key's latest value is there.
fn check(
    found: &BTreeMap<i64, Entry>,
    sent: &[Entry],
    offsets: std::ops::Range<Offset>,
) -> Result<(), String> {
    if let Some((offset, _)) = found.iter().find(|(offset, entry)| sent[**offset as usize] != **entry) {
        return Err(format!("offset {offset} has changed"));
    }
    let in_range = (0..offsets.end.0).zip(sent).skip(offsets.start.0 as usize);
    let state = |entries: &mut dyn Iterator<Item = (i64, &Entry)>| {
        let latest: BTreeMap<_, _> =
            entries.map(|(offset, (key, value))| (*key, value.map(|_| offset))).collect();
        latest.into_iter().filter(|(_, value)| value.is_some()).collect::<Vec<_>>()
    };
    let (expected, actual) =
        (state(&mut { in_range }), state(&mut found.iter().map(|(offset, entry)| (*offset, entry))));
    if expected == actual {
        Ok(())
    } else {
        Err(format!("the keys are {actual:?}, and should be {expected:?}"))
    }
}

/// Returns how many swaps it saw.
fn explore(seed: u64, skip_sync: Option<fn(&Path) -> bool>) -> Result<u32, String> {
    let (mut setup, mut random) = (compacted(), Rng::with_seed(seed));
    setup.config.delete_retention_ms = 0;
    let (sent, moments) = (Rc::new(RefCell::new(Vec::new())), Rc::new(RefCell::new(Vec::new())));
    let (life, written, recorded, mut chance) = (setup.clone(), sent.clone(), moments.clone(), random.fork());
    let (swaps, _) = Sim::run(seed, Disk::default(), async move {
        Sim::set_faults(Faults { skip_sync, ..Faults::default() });
        let running = life.try_start(true).await.unwrap();
        let (log, seen) = (&running.logs[0], running.logs[0].clone());
        Sim::observe(move |disk| recorded.borrow_mut().push((disk.clone(), seen.start()..seen.durable())));
        let compactor = Compactor::new(running.stores[0].clone(), 48 * chance.usize(4..16));
        let swaps = std::cell::Cell::new(0);
        let produce = async {
            for _ in 0..25 {
                let entries = random_entries(&mut chance);
                written.borrow_mut().extend(&entries);
                append(log, &entries, Codec::None).await;
                if chance.u8(..20) == 0 {
                    log.advance_start(Offset(chance.i64(0..=log.durable().0)));
                }
                Sim::sleep(Duration::from_millis(chance.u64(..30))).await;
            }
        };
        let compact = async {
            loop {
                compactor.compact(log, log.durable(), Tombstones::Expire).await;
                swaps.set(swaps.get().max(log.layout().segments[0].generation));
                Sim::sleep(Duration::from_millis(20)).await;
            }
        };
        let consume = async {
            loop {
                assert_ne!(entries_from(log, log.start()).await, Err(ReadError::Unreadable));
                Sim::sleep(Duration::from_millis(5)).await;
            }
        };
        or(produce, async { zip(compact, consume).await.0 }).await;
        swaps.get()
    });
    for (step, (disk, promised)) in moments.take().into_iter().enumerate() {
        let (setup, sent) = (setup.clone(), sent.clone());
        let wreck = if random.u8(..4) == 0 {
            disk.after_kill(&mut random)
        } else {
            disk.after_power_cut(&mut random)
        };
        let (verdict, _) = Sim::run(seed, wreck, async move {
            let log = &setup.try_start(false).await.map_err(|error| error.to_string())?.logs[0];
            if log.damage().is_some() || log.start() > promised.start || log.end() < promised.end {
                return Err(format!(
                    "it holds {:?} of {promised:?}: {:?}",
                    log.start()..log.end(),
                    log.damage()
                ));
            }
            let found = entries_from(log, log.start()).await.map_err(|_| format!("{:?}", log.damage()))?;
            check(&found, &sent.borrow(), log.start()..log.end())
        });
        verdict.map_err(|problem| format!("seed {seed}, step {step}: {problem}"))?;
    }
    Ok(swaps)
}

#[test]
fn a_crash_at_any_step_of_compaction_keeps_every_keys_latest_value() {
    let swaps: u32 = (0..100).map(|seed| explore(seed, None).unwrap()).sum();
    assert!(swaps > 100, "{swaps}");
}

#[test]
fn leaving_out_the_sync_of_a_draft_is_caught() {
    assert!(
        (0..20).any(|seed| explore(seed, Some(|path| path.to_str().unwrap().ends_with(".swap"))).is_err())
    );
}
