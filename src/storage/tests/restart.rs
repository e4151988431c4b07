//! What a clean stop and a start after `kill -9` cost, and what the start leaves for later.

use super::*;

thread_local!(static SYNCED: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) });

/// What `work` syncs of the partition, and its outcome.
async fn syncs_of<T>(work: impl Future<Output = T>) -> (Vec<String>, T) {
    fn note(path: &Path) -> bool {
        if path.starts_with("/t-0") {
            SYNCED.with_borrow_mut(|synced| synced.push(path.display().to_string()));
        }
        false
    }
    Sim::set_faults(Faults { skip_sync: Some(note), ..Faults::default() });
    let outcome = work.await;
    Sim::set_faults(Faults::default());
    (SYNCED.take(), outcome)
}

/// Starts on `disk` and runs `test`. Returns what the start synced, and the disk after `test`.
fn syncs_of_a_start(disk: Disk, test: impl AsyncFnOnce(Running) + 'static) -> (Vec<String>, Disk) {
    Sim::run(2, disk, async move {
        let (synced, running) = syncs_of(Setup::default().try_start(false)).await;
        test(running.unwrap()).await;
        synced
    })
}

/// A log with a mark at offset 1, and after it `count` records of 1,000 bytes that no checkpoint covers.
fn killed_after(count: usize) -> Disk {
    Setup::default().on_new_disk(async move |running| {
        produce(&running.logs[0], 1, 1000).await;
        Sim::sleep(SETTLE).await;
        let _no_checkpoint = running.stores[0].checkpoint_turn.charge(1).await;
        produce(&running.logs[0], count, 1000).await;
    })
}

fn is_trimmed(disk: &Disk, base: i64) -> bool {
    let file = disk.file(&segment(base, "log")).unwrap();
    batches(file).map(|batch| batch.bytes.len()).sum::<usize>() == file.len()
}

#[test]
fn a_log_that_has_not_grown_since_its_mark_is_left_alone() {
    let before = killed_after(0);
    let (synced, after) =
        syncs_of_a_start(before.clone(), async |running| assert_whole(&running.logs[0], 1).await);
    assert_eq!(synced, [""; 0]);
    assert_eq!(after.file(&segment(0, "log")), before.file(&segment(0, "log")));
}

#[test]
fn a_log_that_has_grown_costs_one_sync_and_its_index_follows_later() {
    let index_bytes = |disk: &Disk| disk.file(&segment(0, "index")).unwrap().len();
    let (synced, disk) = syncs_of_a_start(killed_after(40), async |running| {
        assert_whole(&running.logs[0], 41).await;
        assert_eq!(problems().await, [""; 0]);
    });
    assert_eq!((synced, index_bytes(&disk)), (vec![segment(0, "log")], 0));

    let (synced, waited) = syncs_of_a_start(disk.clone(), async |_| Sim::sleep(SETTLE).await);
    assert_eq!((synced.len(), index_bytes(&waited)), (0, 8));
    let (_, stopped) = syncs_of_a_start(disk, async |running| running.stores[0].close().await.unwrap());
    assert_eq!(index_bytes(&stopped), 8);
}

#[test]
fn the_padding_that_a_start_leaves_goes_when_the_segment_is_sealed_or_the_broker_stops() {
    for unmarked in [0, 3] {
        let (_, started) = syncs_of_a_start(killed_after(unmarked), async |_| {});
        assert!(!is_trimmed(&started, 0));
        let (_, sealed) = syncs_of_a_start(killed_after(unmarked), async |running| {
            running.logs[0].roll();
            produce(&running.logs[0], 1, 5000).await;
        });
        assert!(is_trimmed(&sealed, 0));
        let (_, stopped) = syncs_of_a_start(killed_after(unmarked), async |running| {
            running.stores[0].close().await.unwrap()
        });
        assert!(is_trimmed(&stopped, 0));
        assert!(!stopped.file(&segment(0, "timeindex")).unwrap().is_empty());
    }
}

#[test]
fn a_stop_neither_hides_nor_fails_on_a_segment_that_was_cut_short_or_removed_after_the_start() {
    let cut: fn(&mut Disk) = |disk| disk.tamper(&segment(0, "log"), |file| file.truncate(100));
    let remove: fn(&mut Disk) = |disk| disk.delete("/t-0");
    // The third has a mark of this run by then, and the last has changed since that.
    for (unmarked, harm, rolls) in [(0, cut, false), (0, remove, false), (40, cut, false), (40, cut, true)] {
        let (_, stopped) = syncs_of_a_start(killed_after(unmarked), async move |running| {
            Sim::sleep(SETTLE).await;
            Sim::with_disk(harm);
            if rolls {
                running.logs[0].roll();
            }
            running.stores[0].close().await.unwrap();
        });
        assert!(stopped.file(&segment(0, "log")).is_none_or(|file| file.len() == 100));
        if !rolls {
            syncs_of_a_start(stopped, async |running| assert!(running.logs[0].is_damaged()));
        }
    }
}

#[test]
fn the_names_of_a_segment_that_no_mark_has_are_synced() {
    let disk = Setup::default().on_new_disk(async |running| {
        produce(&running.logs[0], 1, 1000).await;
        Sim::sleep(SETTLE).await;
        let _no_checkpoint = running.stores[0].checkpoint_turn.charge(1).await;
        running.logs[0].roll();
        produce(&running.logs[0], 1, 5000).await;
    });
    let (synced, _) = syncs_of_a_start(disk, async |running| assert_whole(&running.logs[0], 2).await);
    assert!(synced.contains(&"/t-0".to_owned()), "{synced:?}");
}

#[test]
fn a_clean_stop_syncs_each_file_once() {
    Setup::default().on_new_disk(async |running| {
        produce(&running.logs[0], 1, 1000).await;
        Sim::sleep(SETTLE).await;
        produce(&running.logs[0], 1, 1000).await;
        let (synced, closed) = syncs_of(running.stores[0].close()).await;
        closed.unwrap();
        assert_eq!(synced, ["log", "index", "timeindex"].map(|kind| segment(0, kind)));
    });
}
