//! What storage does when nothing goes wrong.

use futures_util::FutureExt;
use futures_util::future::join_all;

use super::*;
use crate::platform::sim::Machine;

#[test]
fn small_appends_to_many_partitions_share_one_write_and_reach_their_segments_later() {
    let disk = Setup { partitions: 20, ..Setup::default() }.on_new_disk(async |running| {
        produce(&running.logs[0], 1, 10).await;
        Sim::sleep(SETTLE).await;
        let steps = count_steps();
        for log in &running.logs {
            log.append(batch_at(START_MS, &[b"needle".to_vec()]), LeaderEpoch(0), START_MS);
        }
        until_durable(&running.logs[19]).await;
        assert_eq!(steps.get(), 1);
        Sim::sleep(Duration::from_secs(2)).await;
    });
    let file = disk.file("/t-19/00000000000000000000.log").unwrap();
    let batch = batches(file).next().unwrap().bytes;
    assert!(batch.ends_with(b"needle\0") && file[batch.len()..].iter().all(|&byte| byte == 0x7F));
}

/// With room in the journal for appends that are large enough to write behind.
fn roomy(partitions: usize) -> Setup {
    let limits = Limits {
        journal_file_bytes: 4 << 20,
        journal_threshold_bytes: 256 << 10,
        unwritten_bytes: 16 << 20,
        ..Limits::tiny()
    };
    Setup { partitions, limits, config: TopicConfig::default(), ..Setup::default() }
}

#[test]
fn a_log_whose_writer_is_taken_does_not_keep_others_from_writing_behind() {
    roomy(2).on_new_disk(async |running| {
        let (taken, other) = (&running.logs[0], &running.logs[1]);
        produce(other, 1, 10).await;
        Sim::sleep(SETTLE).await;
        let turn = taken.write_turn.charge(1).await;
        produce(taken, 5, 40_000).await;
        Sim::sleep(Duration::from_micros(100)).await;
        assert!(taken.shared.pace.turn::<Sim>(1).now_or_never().is_some(), "it spent credit on nothing");
        produce(other, 1, 40_000).await;
        // Too short for a checkpoint.
        let a_moment = || Sim::sleep(Duration::from_millis(200));
        a_moment().await;
        assert!(taken.journaled_bytes() > 5 * 40_000 && other.journaled_bytes() == 0);

        drop(turn);
        produce(taken, 1, 10).await;
        a_moment().await;
        assert_eq!(taken.journaled_bytes(), 0);
    });
}

#[test]
fn under_a_steady_load_logs_write_behind_one_at_a_time_and_each_has_a_turn() {
    roomy(8).on_new_disk(async |running| {
        produce(&running.logs[0], 1, 10).await;
        Sim::sleep(SETTLE).await;
        let (logs, most_writing) = (running.logs.clone(), Rc::new(Cell::new(0)));
        let most = most_writing.clone();
        Sim::observe(move |_| {
            most.set(most.get().max(logs.iter().filter(|it| it.write_turn.used() > 0).count()))
        });
        // Too little and too short for a checkpoint, which writes to several logs at once.
        join_all(running.logs.iter().map(|log| produce(log, 20, 16_000))).await;
        Sim::sleep(Duration::from_millis(200)).await;
        assert_eq!(most_writing.get(), 1);
        assert!(running.logs.iter().all(|log| log.journaled_bytes() < 20 * 16_000));
    });
}

#[test]
fn copies_are_flushed_between_commits_unless_the_load_is_unpaced_or_other_shards_share_the_drive() {
    const COMMITS: usize = 50;
    thread_local!(static JOURNAL_SYNCS: Cell<usize> = const { Cell::new(0) });
    fn count_sync(path: &Path) -> bool {
        JOURNAL_SYNCS.set(JOURNAL_SYNCS.get() + usize::from(path.extension() == Some("journal".as_ref())));
        false
    }
    let paced = Duration::from_millis(2);
    for (shards, pause, flushes) in [(1, paced, 5..=COMMITS), (1, Duration::ZERO, 0..=0), (2, paced, 0..=0)] {
        Setup { shards, ..roomy(1) }.on_new_disk(async move |running| {
            produce(&running.logs[0], 1, 10).await;
            Sim::sleep(SETTLE).await;
            Sim::set_faults(Faults { skip_sync: Some(count_sync), ..Faults::default() });
            for _ in 0..COMMITS {
                produce(&running.logs[0], 1, 40_000).await;
                Sim::sleep(pause).await;
            }
            let flushed = JOURNAL_SYNCS.take() - COMMITS;
            assert!(
                flushes.contains(&flushed),
                "{flushed} flushes with pauses of {pause:?} on {shards} shards"
            );
        });
    }
}

#[test]
fn a_failed_flush_in_a_lull_ends_all_writing() {
    roomy(1).on_new_disk(async |running| {
        let log = &running.logs[0];
        // Too little for a copy, and too short for a checkpoint.
        for _ in 0..20 {
            Sim::sleep(Duration::from_millis(2)).await;
            produce(log, 1, 10).await;
        }
        Machine::current().fail_disk_after(Some(0));
        log.shared.pace.note_copied();
        Sim::sleep(Duration::from_millis(100)).await;
        assert!(log.shared.check().is_err_and(|error| error.to_string().ends_with(".journal")));
    });
}

#[test]
fn a_large_append_is_written_once() {
    let disk = Setup::default().on_new_disk(async |running| produce(&running.logs[0], 1, 5000).await);
    assert_eq!(batches(disk.file(&segment(0, "log")).unwrap()).count(), 1);
    assert!(disk.file("/journal/shard-0-0.journal").unwrap().iter().all(|&byte| byte == 0));
}

#[test]
fn a_clean_stop_trims_every_file_and_the_next_start_reads_no_segment() {
    let disk = Setup::default().on_new_disk(async |running| {
        produce(&running.logs[0], 100, 1000).await;
        running.stores[0].close().await.unwrap();
    });
    for base in [0, 56] {
        let file = disk.file(&segment(base, "log")).unwrap();
        assert_eq!(batches(file).map(|batch| batch.bytes.len()).sum::<usize>(), file.len());
        assert_eq!(disk.file(&segment(base, "index")).unwrap().len(), 8);
        assert_eq!(disk.file(&segment(base, "timeindex")).unwrap().len(), 24);
    }
    let mut unreadable = disk;
    unreadable.tamper(&segment(56, "log"), |file| file.fill(0));
    Setup::default()
        .restart(unreadable, async |running| assert_eq!(running.unwrap().logs[0].end(), Offset(100)));
}

#[test]
fn every_offset_and_time_is_found_in_memory_and_on_disk() {
    Setup::default().on_new_disk(async |running| {
        let log = &running.logs[0];
        let mut random = fastrand::Rng::with_seed(3);
        let mut times = Vec::new();
        for round in 0..120 {
            let (time, count) =
                (START_MS + 10 * round + random.i64(..100_000).rem_euclid(200), random.usize(1..4));
            let values: Vec<_> =
                (0..count).map(|n| vec![(times.len() + n) as u8; random.usize(1..1500)]).collect();
            times.extend((time..).take(count));
            log.append(batch_at(time, &values), LeaderEpoch(0), START_MS);
            until_durable(log).await;
        }
        for from in 0..times.len() {
            let values = values_from(log, Offset(from as i64), random.usize(..100_000)).await.unwrap();
            assert!((from..).zip(values).all(|(offset, value)| value[0] == offset as u8));
        }
        for target in (START_MS..START_MS + 1500).step_by(7) {
            let found = log.find_by_time(target, log.durable(), &Default::default()).await.unwrap();
            assert_eq!(
                found.map(|found| found.offset.0 as usize),
                times.iter().position(|time| *time >= target)
            );
        }
    });
}

#[test]
fn reads_keep_to_their_limits_and_never_pass_the_bound() {
    Setup::default().on_new_disk(async |running| {
        let log = &running.logs[0];
        produce(log, 5, 100).await;
        let size = batch_at(0, &[vec![0; 100]]).header.size();
        for _cached_then_cold in 0..2 {
            for (below, max_bytes, at_least_one, batches, more) in [
                (5, 1, true, 1, true),
                (5, 1, false, 0, true),
                (5, 3 * size - 1, false, 2, true),
                (3, 1 << 20, true, 2, false),
            ] {
                let read = log
                    .read(Offset(1), ReadLimits { below: Offset(below), max_bytes, at_least_one })
                    .await
                    .unwrap();
                assert_eq!((read.bytes, read.more), (batches * size, more));
            }
            Sim::sleep(Duration::from_secs(60)).await;
            assert_eq!(
                (log.shared.cache.used(), log.shared.cold_reads.used(), log.shared.unwritten.used()),
                (0, 0, 0)
            );
        }
    });
}

#[test]
fn memory_stays_within_its_budgets_and_a_cold_reader_leaves_the_cache_alone() {
    Setup::default().on_new_disk(async |running| {
        let log = &running.logs[0];
        for _ in 0..200 {
            produce(log, 1, 2000).await;
            assert!(log.shared.unwritten.used() <= 64 << 10);
        }
        Sim::sleep(SETTLE).await;
        produce(log, 1, 5000).await;
        Sim::sleep(SETTLE).await;
        assert!(log.shared.cache.used() <= 32 << 10);
        assert_whole(log, 201).await;
        let steps = count_steps();
        assert_eq!((values_from(log, Offset(200), 1).await.unwrap().len(), steps.get()), (1, 0));
    });
}

#[test]
fn retention_deletes_whole_segments_by_size_and_by_time() {
    let mut setup = Setup::default();
    (setup.config.retention_bytes, setup.config.retention_ms) = (Some(60_000), Some(100_000));
    let disk = setup.on_new_disk(async |running| {
        let log = &running.logs[0];
        produce(log, 30, 5000).await;
        log.expire(Offset(10), START_MS);
        assert_eq!(log.start(), Offset(0));
        log.expire(log.durable(), START_MS);
        assert_eq!(log.start(), Offset(11));
        log.expire(log.durable(), START_MS + 200_000);
        assert_eq!(log.start(), Offset(30));
        Sim::sleep(SETTLE).await;
        let names = Sim::list(Path::new("/t-0")).await.unwrap();
        assert_eq!(
            names.iter().filter(|name| name.ends_with(".log")).collect::<Vec<_>>(),
            ["00000000000000000030.log"]
        );
        produce(log, 1, 10).await;
    });
    setup.restart(disk, async |running| {
        let log = &running.unwrap().logs[0];
        assert_eq!(log.start(), Offset(30));
        assert_whole(log, 31).await;
    });
}

#[test]
fn a_nearly_full_disk_is_noticed_and_so_is_freed_space() {
    Setup::default().on_new_disk(async |running| {
        for (free, low) in [(999, true), (1000, false)] {
            Sim::set_faults(Faults { free_bytes: Some(free), ..Faults::default() });
            Sim::sleep(Duration::from_secs(1)).await;
            assert_eq!(running.stores[0].disk_is_low(), low);
        }
    });
}
