//! Deleting a topic's logs, with a power cut at every disk operation.

use super::*;

fn id(index: i32) -> PartitionId {
    PartitionId { topic: TopicId(Uuid::from_u128(7)), index }
}

async fn folders() -> Vec<String> {
    Sim::list(Path::new("/")).await.unwrap()
}

#[test]
fn a_deleted_log_is_gone_after_a_crash_at_any_step_and_its_neighbour_is_whole() {
    let moments = Rc::new(RefCell::new(Vec::new()));
    let recorded = moments.clone();
    Setup { partitions: 2, ..Setup::default() }.on_new_disk(async move |running| {
        let [kept, doomed] = &running.logs[..] else { unreachable!() };
        produce(doomed, 30, 5000).await;
        Sim::sleep(SETTLE).await;
        produce(kept, 3, 10).await;
        produce(doomed, 3, 10).await;
        doomed.append(batch_at(START_MS, &[vec![0; 5000]]), LeaderEpoch(0), START_MS);
        Sim::observe(move |disk| recorded.borrow_mut().push(disk.clone()));
        let (read, removed) =
            futures_lite::future::zip(values_from(doomed, Offset(0), 1), running.stores[0].remove(&[id(1)]))
                .await;
        assert_eq!((read, removed.is_ok(), doomed.durable()), (Err(ReadError::Gone), true, Offset(34)));
        let found = doomed.find_by_time(START_MS, Offset(34), &Default::default()).await;
        assert_eq!(found, Err(ReadError::Gone));
        Sim::sleep(SETTLE).await;
        assert_eq!(folders().await, ["journal", "t-0"]);
    });
    let (moments, mut random) = (moments.take(), fastrand::Rng::with_seed(1));
    assert!(moments.len() > 10);
    for disk in moments {
        Setup::default().restart(disk.after_power_cut(&mut random), async |running| {
            assert_whole(&running.unwrap().logs[0], 3).await;
            assert_eq!(folders().await, ["journal", "t-0"]);
        });
    }
}

#[test]
fn a_partition_that_moved_away_does_not_take_its_unknown_sibling_along() {
    let disk = Setup { partitions: 3, ..Setup::default() }.on_new_disk(async |running| {
        produce(&running.logs[1], 1, 10).await;
        produce(&running.logs[2], 1, 5000).await;
    });
    Setup::default().restart(disk, async |_| assert_eq!(folders().await, ["journal", "t-0", "t-2"]));
}

#[test]
fn an_unknown_folder_with_records_is_left_alone() {
    let disk = Setup { partitions: 2, ..Setup::default() }.on_new_disk(async |running| {
        produce(&running.logs[1], 1, 5000).await;
    });
    let (_, disk) = Sim::run(1, disk, Sim::remove(Path::new("/journal")));
    Setup::default().restart(disk, async |_| assert_eq!(folders().await, ["journal", "t-0", "t-1"]));
}

#[test]
fn no_power_cut_leaves_records_without_their_topic_id_for_a_namesake_to_adopt() {
    let moments = Rc::new(RefCell::new(Vec::new()));
    let recorded = moments.clone();
    Setup::default().on_new_disk(async move |running| {
        Sim::observe(move |disk| recorded.borrow_mut().push(disk.clone()));
        produce(&running.logs[0], 1, 10).await;
        produce(&running.logs[0], 1, 5000).await;
    });
    let (mut random, mut with_records) = (fastrand::Rng::with_seed(1), 0);
    for disk in moments.take().iter().flat_map(|disk| [disk; 20]) {
        let (found, _) = Sim::run(1, disk.after_power_cut(&mut random), async {
            let length = Sim::length(Path::new(&segment(0, "log"))).await.map_or(0, |length| length.0);
            (length > 0, crate::storage::folder::Folder("/t-0".into()).identity::<Sim>().await.unwrap())
        });
        if let (true, topic) = found {
            assert_eq!(topic, Some(id(0).topic.to_string()));
            with_records += 1;
        }
    }
    assert!(with_records > 10);
}
