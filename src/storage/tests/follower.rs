//! What a replica asks of its log: copies, cuts, gaps, its high watermark, and word of a clean stop.

use fastrand::Rng;
use futures_lite::future::zip;
use futures_util::future::try_join_all;

use super::*;
use crate::storage::folder::{OFFSET_INDEX, TIME_INDEX};
use crate::storage::layout::Segment;

async fn copy(log: &Rc<Log<Sim>>, first: i64, epoch: i32, value_bytes: usize) {
    log.append_copy(leaders_batch(first, epoch, START_MS + first, vec![1; value_bytes]), START_MS);
    until_durable(log).await;
}

async fn firsts(log: &Rc<Log<Sim>>, from: i64) -> Vec<i64> {
    headers_from(log, Offset(from)).await.unwrap().iter().map(|header| header.first_offset().0).collect()
}

/// The active segment, with all of its index entries pending.
async fn active(log: &Log<Sim>) -> Segment {
    let mut segment = log.layout().active().clone();
    let path = |extension| log.folder.file(segment.base, extension);
    segment.offsets.pending = segment.offsets.entries::<Sim>(&path(OFFSET_INDEX)).await.unwrap();
    segment.times.pending = segment.times.entries::<Sim>(&path(TIME_INDEX)).await.unwrap();
    (segment.offsets.stored, segment.times.stored) = (0, 0);
    segment
}

#[test]
fn a_cut_segment_is_as_if_the_rest_had_never_come_and_only_a_bad_index_makes_it_read_everything() {
    let mut setup = Setup::default();
    setup.config.segment_bytes = 8 << 20;
    for bad_index in [None, Some(OFFSET_INDEX), Some(TIME_INDEX)] {
        setup.on_new_disk(async move |running| {
            let (log, mut random, mut history) = (&running.logs[0], Rng::with_seed(1), Vec::new());
            for n in 0..200 {
                history.push(active(log).await);
                let time = START_MS + 10 * n + random.i64(0..300);
                log.append_copy(leaders_batch(2 * n, 0, time, vec![0; random.usize(5000..20_000)]), START_MS);
                until_durable(log).await;
                if n == 180 {
                    Sim::sleep(SETTLE).await;
                }
            }
            if let Some(extension) = bad_index {
                let flip =
                    |file: &mut Vec<u8>| file.iter_mut().skip(3).step_by(4).for_each(|byte| *byte ^= 1);
                Sim::with_disk(|disk| disk.tamper(&segment(0, extension), flip));
            }
            for end in [399, 390, 361, 350, 201, 6, 2] {
                let steps = count_steps();
                running.stores[0].truncate(log, Offset(end)).await.unwrap();
                assert!(bad_index.is_some() || steps.get() < 45, "{} steps", steps.get());
                let (cut, expected) = (active(log).await, &history[end as usize / 2]);
                assert_eq!(
                    (log.end().0, cut.size, cut.max_timestamp),
                    (end / 2 * 2, expected.size, expected.max_timestamp)
                );
                assert!(cut == *expected || (bad_index.is_some() && end > 361), "at {end}");
            }
        });
    }
}

#[test]
fn a_cut_that_meets_damage_fences_the_log_and_a_reset_heals_it() {
    let disk = Setup::default().on_new_disk(async |running| {
        let (log, store) = (&running.logs[0], &running.stores[0]);
        produce(log, 3, 5000).await;
        Sim::with_disk(|disk| disk.tamper(&segment(0, "log"), |file| file[100] ^= 1));
        let refusal = store.truncate(log, Offset(2)).await.unwrap_err().to_string();
        assert!(refusal.starts_with(&format!("{} is damaged at byte 0", segment(0, "log"))), "{refusal}");
        assert!(log.is_damaged() && store.allow_gaps(log, Offset(9)).await.is_err());

        let aside = store.reset(log, Offset(7)).await.unwrap().unwrap();
        assert!(Sim::length(&aside.join("00000000000000000000.log")).await.unwrap().0 > 15_000);
        erase::<Sim>(&aside).await.unwrap();
        assert_eq!(Sim::list(Path::new("/")).await.unwrap(), ["journal", "t-0"]);
        assert_eq!((log.start(), log.last_epoch()), (Offset(7), None));
        produce(log, 2, 10).await;
    });
    Setup::default().restart(disk, async |running| assert_whole(&running.unwrap().logs[0], 9).await);
}

#[test]
fn entries_held_for_a_damaged_log_do_not_outlive_its_reset() {
    let setup = Setup::default();
    let mut disk = setup.on_new_disk(async |running| {
        produce(&running.logs[0], 2, 5000).await;
        produce(&running.logs[0], 2, 10).await;
    });
    disk.tamper(&segment(0, "log"), |file| file[100] ^= 1);
    let moments = Rc::new(RefCell::new(Vec::new()));
    let recorded = moments.clone();
    let disk = setup.restart(disk, async move |running| {
        let running = running.unwrap();
        Sim::observe(move |disk| recorded.borrow_mut().push(disk.clone()));
        running.stores[0].reset(&running.logs[0], Offset(2)).await.unwrap();
    });
    let mut random = Rng::with_seed(1);
    for (disk, may_be_damaged) in moments.take().into_iter().map(|disk| (disk, true)).chain([(disk, false)]) {
        setup.restart(disk.after_power_cut(&mut random), async move |running| {
            let log = &running.unwrap().logs[0];
            assert!(if log.is_damaged() { may_be_damaged } else { log.end() == Offset(2) });
        });
    }
}

#[test]
fn an_epoch_without_a_batch_gives_way_to_what_is_copied() {
    Setup::default().on_new_disk(async |running| {
        let log = &running.logs[0];
        let table =
            || log.layout().epochs.iter().map(|(epoch, start)| (epoch.0, start.0)).collect::<Vec<_>>();
        for (led, first, copied) in [(1, 0, 0), (5, 2, 0), (6, 4, 3)] {
            log.begin_epoch(LeaderEpoch(led));
            copy(log, first, copied, 10).await;
        }
        log.begin_epoch(LeaderEpoch(7));
        assert_eq!((log.last_epoch(), table()), (Some(LeaderEpoch(3)), vec![(0, 0), (3, 4), (7, 6)]));
        for (end, epochs) in [(6, &[(0, 0), (3, 4)][..]), (5, &[(0, 0)]), (0, &[])] {
            running.stores[0].truncate(log, Offset(end)).await.unwrap();
            assert_eq!(table(), epochs);
        }
    });
}

#[test]
fn gaps_are_taken_only_where_allowed_and_a_reader_in_one_moves_on() {
    let disk = Setup::default().on_new_disk(async |running| {
        let log = &running.logs[0];
        assert_eq!([0, 1].map(|first| log.may_copy_at(Offset(first))), [true, false]);
        running.stores[0].allow_gaps(log, Offset(30)).await.unwrap();
        assert_eq!([30, 31].map(|first| log.may_copy_at(Offset(first))), [true, false]);
        for (first, bytes) in [(10, 10), (20, 59_900), (30, 10)] {
            copy(log, first, 0, bytes).await;
            assert_eq!(firsts(log, first - 5).await, [first]);
        }
        for _cached_then_cold in 0..2 {
            assert_eq!(firsts(log, 0).await, [10, 20, 30]);
            let find =
                async |below| log.find_by_time(START_MS + 12, Offset(below), &Default::default()).await;
            assert_eq!((find(15).await, find(32).await.unwrap().unwrap().offset), (Ok(None), Offset(20)));
            Sim::sleep(Duration::from_secs(60)).await;
        }
        assert_eq!(problems().await, [""; 0]);
    });
    let (_, disk) = Sim::run(1, disk, Sim::remove(Path::new("/journal")));
    Setup::default()
        .restart(disk, async |running| assert_eq!(firsts(&running.unwrap().logs[0], 0).await, [10, 20, 30]));
}

#[test]
fn a_lost_batch_does_not_pass_for_a_gap() {
    // The batch at 10 is lost, or claims to be at 74. Only the journal has the next, if there is one.
    for (at, bit, journaled) in [(100, 1, true), (7, 64, false)] {
        let mut disk = Setup::default().on_new_disk(async move |running| {
            running.stores[0].allow_gaps(&running.logs[0], Offset(30)).await.unwrap();
            copy(&running.logs[0], 10, 0, 5000).await;
            if journaled {
                copy(&running.logs[0], 20, 0, 10).await;
            }
        });
        disk.tamper(&segment(0, "log"), |file| file[at] ^= bit);
        Setup::default().restart(disk, async move |running| {
            let log = &running.unwrap().logs[0];
            assert_eq!((log.is_damaged(), log.end()), (journaled, Offset(0)));
        });
    }
}

#[test]
fn many_truncations_share_their_checkpoints_and_leave_other_logs_alone() {
    Setup { partitions: 41, ..Setup::default() }.on_new_disk(async |running| {
        for log in &running.logs {
            produce(log, 2, 10).await;
        }
        Sim::sleep(SETTLE).await;
        produce(&running.logs[40], 1, 10).await;
        let saved = Rc::new(RefCell::new(Vec::new()));
        let seen = saved.clone();
        Sim::observe(move |disk| {
            seen.borrow_mut().push(disk.file("/journal/shard-0.checkpoint").unwrap().to_vec())
        });
        try_join_all(running.logs[..40].iter().map(|log| running.stores[0].truncate(log, Offset(1))))
            .await
            .unwrap();
        saved.borrow_mut().dedup();
        assert_eq!((saved.borrow().len(), running.logs[40].dirty.get()), (3, true));
    });
}

#[test]
fn an_idle_logs_watermark_is_stored_without_touching_its_files_and_stays_within_the_log() {
    let disk = Setup::default().on_new_disk(async |running| {
        produce(&running.logs[0], 5, 10).await;
        Sim::sleep(SETTLE).await;
    });
    let disk = Setup::default().restart(disk, async |running| {
        let running = running.unwrap();
        Sim::sleep(SETTLE).await;
        running.logs[0].note_committed(Offset(3));
        running.logs[0].note_committed(Offset(2));
        Sim::set_faults(Faults {
            skip_sync: Some(|path| !path.starts_with("/journal") && panic!("{} was synced", path.display())),
            ..Faults::default()
        });
        Sim::sleep(SETTLE).await;
    });
    Setup::default().restart(disk.after_power_cut(&mut Rng::with_seed(1)), async |running| {
        let running = running.unwrap();
        let log = &running.logs[0];
        assert_eq!(log.noted_committed(), Offset(3));
        log.advance_start(Offset(4));
        assert_eq!(log.noted_committed(), Offset(4));
        log.note_committed(Offset(99));
        assert_eq!(log.noted_committed(), Offset(5));
        running.stores[0].truncate(log, Offset(4)).await.unwrap();
        assert_eq!(log.noted_committed(), Offset(4));
    });
}

#[test]
fn a_clean_stop_is_reported_once_and_only_if_nothing_is_lost() {
    const INCARNATION: Uuid = Uuid::from_u128(9);
    let stopped = Setup::default().on_new_disk(async |running| {
        produce(&running.logs[0], 3, 10).await;
        running.stores[0].close().await.unwrap();
        mark_clean_stop::<Sim>(Path::new("/"), INCARNATION).await.unwrap();
    });
    let expect = |disk: Disk, clean_from| {
        let disk = disk.after_power_cut(&mut Rng::with_seed(1));
        Setup::default()
            .restart(disk, async move |running| assert_eq!(running.unwrap().clean_from, clean_from))
    };
    expect(expect(stopped.clone(), Some(INCARNATION)), None);
    for (path, length) in [(&*segment(0, "log"), 5), (&segment(0, "log"), 5000), ("/journal/clean-stop", 20)]
    {
        let mut disk = stopped.clone();
        disk.tamper(path, |file| file.resize(length, 0));
        expect(disk, None);
    }
}

#[test]
fn a_commit_that_waits_shows_as_a_stall() {
    Setup::default().on_new_disk(async |running| {
        let (log, store) = (&running.logs[0], &running.stores[0]);
        let turn = log.write_turn.charge(1).await;
        let stall = async {
            Sim::sleep(SETTLE).await;
            assert_eq!(store.stalled_for(), SETTLE);
            drop(turn);
        };
        zip(produce(log, 1, 5000), stall).await;
        assert_eq!(store.stalled_for(), Duration::ZERO);
    });
}
