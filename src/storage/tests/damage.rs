//! A torn tail is cut and kept aside. Any other damage is named, and never cut or served.

use zerocopy::FromBytes;

use super::*;

const JOURNAL: &str = "/journal/shard-0-0.journal";
/// Each batch is this large, and goes straight to its segment.
const VALUE_BYTES: usize = 5000;

fn two_partitions() -> Setup {
    Setup { partitions: 2, ..Setup::default() }
}

/// Thirty batches in three segments, all marked.
fn settled_disk() -> Disk {
    two_partitions().on_new_disk(async |running| {
        produce(&running.logs[0], 30, VALUE_BYTES).await;
        produce(&running.logs[1], 3, 10).await;
        Sim::sleep(SETTLE).await;
    })
}

#[test]
fn a_flipped_bit_in_any_part_of_a_batch_fences_only_its_partition() {
    let disk = settled_disk();
    let size = batch_at(0, &[vec![0; VALUE_BYTES]]).header.size();
    // The offset, length, epoch and magic, which the checksum leaves out, then the checksum and a record.
    for field in [7, 9, 11, 15, 16, 18, 1000] {
        let mut disk = disk.clone();
        disk.tamper(&segment(0, "log"), |file| file[2 * size + field] ^= 1);
        two_partitions().restart(disk, async move |running| {
            let logs = running.unwrap().logs;
            assert_eq!(values_from(&logs[0], Offset(0), 1 << 20).await, Err(ReadError::Unreadable));
            let damage = logs[0].damage().unwrap();
            assert_eq!(
                (damage.path.to_str().unwrap(), damage.position.unwrap().0),
                (&*segment(0, "log"), 2 * size as u64)
            );
            assert_whole(&logs[1], 3).await;
        });
    }
}

#[test]
fn a_shortened_or_missing_segment_is_named_at_the_start_and_restoring_it_heals() {
    let whole = settled_disk();
    let last = segment(22, "log");
    let mut short = whole.clone();
    short.tamper(&last, |file| file.truncate(6000));
    let (_, missing) =
        Sim::run(1, whole.clone(), async { Sim::remove(Path::new(&segment(11, "log"))).await });
    for (disk, named) in [(missing, segment(11, "log")), (short.clone(), last.clone())] {
        let after = two_partitions().restart(disk.clone(), async move |running| {
            let logs = running.unwrap().logs;
            assert_eq!(logs[0].damage().unwrap().path, Path::new(&named));
            assert_whole(&logs[1], 3).await;
        });
        assert_eq!(after.file(&last), disk.file(&last));
        short = after;
    }
    short.tamper(&last, |file| *file = whole.file(&last).unwrap().to_vec());
    two_partitions().restart(short, async |running| assert_whole(&running.unwrap().logs[0], 30).await);
}

#[test]
fn a_missing_first_segment_is_damage_even_before_the_first_mark() {
    let disk = Setup::default().on_new_disk(async |running| produce(&running.logs[0], 15, VALUE_BYTES).await);
    let (_, disk) = Sim::run(1, disk, async { Sim::remove(Path::new(&segment(0, "log"))).await });
    Setup::default().restart(disk, async |running| {
        assert_eq!(running.unwrap().logs[0].damage().unwrap().path, Path::new(&segment(0, "log")));
    });
}

#[test]
fn journal_entries_that_a_damaged_log_cannot_take_wait_for_it() {
    let setup = Setup::default();
    let whole = setup.on_new_disk(async |running| {
        produce(&running.logs[0], 2, VALUE_BYTES).await;
        produce(&running.logs[0], 2, 10).await;
    });
    let mut disk = whole.clone();
    disk.tamper(&segment(0, "log"), |file| file[100] ^= 1);
    for _ in 0..2 {
        disk = setup.restart(disk, async |running| {
            assert!(
                running.unwrap().logs[0].damage().unwrap().problem.contains("from 0 to 2 were acknowledged")
            );
        });
    }
    disk.tamper(&segment(0, "log"), |file| file[100] ^= 1);
    setup.restart(disk, async |running| assert_whole(&running.unwrap().logs[0], 4).await);
}

#[test]
fn a_torn_tail_is_cut_and_kept_aside() {
    let mut disk = settled_disk();
    let mut valid_bytes = 0;
    disk.tamper(&segment(22, "log"), |file| {
        valid_bytes = batches(file).map(|batch| batch.bytes.len()).sum();
        file.truncate(valid_bytes);
        file.extend(b"half a batch");
    });
    let disk =
        two_partitions().restart(disk, async |running| assert_whole(&running.unwrap().logs[0], 30).await);
    assert_eq!(disk.file(&segment(22, "log")).unwrap().len(), valid_bytes);
    assert_eq!(disk.file(&segment(22, "torn")).unwrap(), b"half a batch");
}

#[test]
fn damage_to_an_acknowledged_commit_or_a_checkpoint_stops_the_start() {
    let disk = Setup::default().on_new_disk(async |running| produce(&running.logs[0], 3, 10).await);
    for (path, at) in [(JOURNAL, 3), (JOURNAL, 100), (JOURNAL, 4096 + 20), ("/journal/start.checkpoint", 14)]
    {
        let mut disk = disk.clone();
        disk.tamper(path, |file| file[at] ^= 1);
        Setup::default().restart(disk, async move |running| {
            let refusal = running.err().unwrap().to_string();
            assert!(refusal.starts_with(&format!("{path} is damaged")), "{refusal}");
        });
    }
}

#[test]
fn damage_to_any_shards_journal_stops_the_start_and_what_the_others_replayed_loses_nothing() {
    let setup = Setup { shards: 3, partitions: 6, ..Setup::default() };
    let whole = setup.on_new_disk(async |running| {
        for log in &running.logs {
            produce(log, 3, 10).await;
        }
    });
    for shard in 0..3 {
        let (path, mut disk) = (format!("/journal/shard-{shard}-0.journal"), whole.clone());
        disk.tamper(&path, |file| file[100] ^= 1);
        let named = format!("{path} is damaged");
        let mut disk = setup.restart(disk, async move |running| {
            assert!(running.err().unwrap().to_string().starts_with(&named));
        });
        disk.tamper(&path, |file| file[100] ^= 1);
        Setup { shards: 2, ..setup.clone() }.restart(disk, async |running| {
            for log in &running.unwrap().logs {
                assert_whole(log, 3).await;
            }
        });
    }
}

async fn commit_overlapped_pair(log: &Rc<Log<Sim>>) {
    let second = async {
        while !log.state.borrow().tail.is_entering_journal() {
            Sim::share_core().await;
        }
        produce(log, 1, 300).await;
    };
    futures_lite::future::zip(produce(log, 1, 300), second).await;
}

#[test]
fn damage_to_a_files_last_commit_is_laid_to_that_file_although_the_next_overlapped_it() {
    let mut disk = Setup::default().on_new_disk(async |running| {
        produce(&running.logs[0], 1, 300).await;
        // For a second file to be made. The checkpoint meanwhile releases only this commit.
        Sim::sleep(SETTLE).await;
        produce(&running.logs[0], 2, 300).await;
        commit_overlapped_pair(&running.logs[0]).await;
        produce(&running.logs[0], 1, 300).await;
    });
    let opening = disk.file("/journal/shard-0-1.journal").unwrap();
    assert_eq!(journal::CommitHeader::read_from_prefix(opening).unwrap().0.first_in_flight(), 4);
    disk.tamper(JOURNAL, |file| file[3 * 4096 + 100] ^= 1);
    Setup::default().restart(disk, async |running| {
        let refusal = running.err().unwrap().to_string();
        assert!(refusal.starts_with(&format!("{JOURNAL} is damaged at byte 12288")), "{refusal}");
    });
}

#[test]
fn a_torn_commit_takes_the_one_that_overlapped_it_along_and_is_damage_once_another_follows() {
    for later in [0, 1] {
        let whole = Setup::default().on_new_disk(async move |running| {
            commit_overlapped_pair(&running.logs[0]).await;
            produce(&running.logs[0], later, 300).await;
        });
        let mut torn = whole.clone();
        torn.tamper(JOURNAL, |file| file[100] ^= 1);
        let end = 2 + later as i64;
        Setup::default()
            .restart(whole, async move |running| assert_whole(&running.unwrap().logs[0], end).await);
        Setup::default().restart(torn, async move |running| match later {
            0 => assert_whole(&running.unwrap().logs[0], 0).await,
            _ => assert!(running.err().unwrap().to_string().contains("commit 1 was acknowledged")),
        });
    }
}

#[test]
fn a_missing_or_shortened_journal_file_stops_the_start_even_if_its_count_is_gone_too() {
    const COUNT: &str = "/journal/shard-0.count";
    let whole = Setup::default().on_new_disk(async |running| produce(&running.logs[0], 3, 10).await);
    let (mut missing, mut short) = (whole.clone(), whole);
    missing.delete(JOURNAL);
    short.tamper(JOURNAL, |file| file.truncate(4096));
    for mut disk in [missing, short] {
        for path in [JOURNAL, COUNT] {
            Setup::default().restart(disk.clone(), async move |running| {
                assert!(running.err().unwrap().to_string().starts_with(&format!("{path} is damaged")));
            });
            disk.delete(COUNT);
        }
    }
}

#[test]
fn producer_state_that_cannot_be_read_fences_only_its_partition() {
    let marked = two_partitions().restart(settled_disk(), async |_| {});
    let (_, disk) = Sim::run(1, marked, async {
        let path = checkpoint::start_path(Path::new("/"));
        let mut start = checkpoint::Checkpoint::load::<Sim>(&path).await.unwrap().unwrap();
        start.marks.first_entry().unwrap().get_mut().derived.truncate(3);
        start.save::<Sim>(&path).await.unwrap();
    });
    two_partitions().restart(disk, async |running| {
        let logs = running.unwrap().logs;
        assert!(logs[0].damage().unwrap().problem.contains("producer state"));
        assert_whole(&logs[1], 3).await;
    });
}

#[test]
fn a_newer_format_is_refused_by_name() {
    let mut disk = settled_disk();
    disk.tamper("/journal/start.checkpoint", |file| {
        *file = Envelope { magic: b"WEIRCKPT", version: 2 }.wrap(b"")
    });
    two_partitions().restart(disk, async |running| {
        assert!(running.err().unwrap().to_string().contains("start.checkpoint has format version 2"));
    });
}

#[test]
fn a_damaged_index_costs_time_but_gives_no_wrong_answer() {
    let mut disk = settled_disk();
    disk.tamper(&segment(0, "index"), |file| file[3] = 1);
    disk.tamper(&segment(0, "timeindex"), |file| file[..8].fill(0));
    two_partitions().restart(disk, async |running| {
        let log = &running.unwrap().logs[0];
        assert_eq!(values_from(log, Offset(2), 1).await.unwrap()[0][0], 2);
        let found = log.find_by_time(START_MS + 20, log.durable(), &Default::default()).await;
        assert_eq!(found.unwrap().unwrap().offset, Offset(2));
    });
}
