use std::cell::{Cell, RefCell};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use openraft::storage::{RaftLogStorage, RaftStateMachine};
use openraft::testing::{StoreBuilder, Suite};
use openraft::{CommittedLeaderId, EntryPayload, LogId, RaftSnapshotBuilder, Vote};

use crate::cluster::quorum::{LogStore, Machine, Types, create_empty_log};
use crate::platform::Platform;
use crate::platform::sim::{Disk, Sim};

struct OnSimulatedDisk;

impl StoreBuilder<Types, LogStore<Sim>, Machine<Sim>> for OnSimulatedDisk {
    async fn build(&self) -> Result<((), LogStore<Sim>, Machine<Sim>), openraft::StorageError<u64>> {
        let dir = PathBuf::from(format!("/{}", Sim::random()));
        Sim::create_dir(&dir).await.unwrap();
        assert!(create_empty_log::<Sim>(&dir).await.unwrap());
        Ok(((), LogStore::open(&dir).await.unwrap(), Machine::open(&dir, None).await.unwrap()))
    }
}

#[test]
fn the_stores_pass_openrafts_own_suite() {
    Sim::install_instant_disk();
    Suite::test_all(OnSimulatedDisk).unwrap();
}

async fn saved_term() -> Result<u64, crate::storage::StorageError> {
    let mut store = LogStore::<Sim>::open(Path::new("/")).await?;
    Ok(store.read_vote().await.unwrap().map_or(0, |vote| vote.leader_id.term))
}

/// Saves votes for terms 1 to 40, reopening the log now and then. Returns the disk at each step with the
/// last term that had been acknowledged.
fn vote_history(seed: u64) -> Vec<(Disk, u64)> {
    let history = Rc::new(RefCell::new(Vec::new()));
    let (steps, acknowledged) = (history.clone(), Rc::new(Cell::new(0)));
    let (_, last) = Sim::run(seed, Disk::default(), async move {
        create_empty_log::<Sim>(Path::new("/")).await.unwrap();
        let seen = acknowledged.clone();
        Sim::observe(move |disk| steps.borrow_mut().push((disk.clone(), seen.get())));
        for terms in [1..=25, 26..=40] {
            let mut store = LogStore::<Sim>::open(Path::new("/")).await.unwrap();
            for term in terms {
                store.save_vote(&Vote::new(term, 1)).await.unwrap();
                acknowledged.set(term);
            }
        }
    });
    history.borrow_mut().push((last, 40));
    history.take()
}

#[test]
fn a_power_cut_at_any_step_keeps_the_acknowledged_vote() {
    for seed in 0..50 {
        let mut random = fastrand::Rng::with_seed(seed);
        for (disk, acknowledged) in vote_history(seed) {
            let term = Sim::run(seed, disk.after_power_cut(&mut random), saved_term()).0.unwrap();
            assert!(
                term == acknowledged || term == acknowledged + 1,
                "seed {seed}: {term} after {acknowledged}"
            );
        }
    }
}

#[test]
fn a_flipped_bit_before_the_last_frame_is_refused() {
    let (disk, _) = vote_history(1).pop().unwrap();
    for at in 0..disk.file("/metadata/log").unwrap().len() - 100 {
        let mut damaged = disk.clone();
        damaged.tamper("/metadata/log", |file| file[at] ^= 1);
        let refusal = Sim::run(1, damaged, saved_term()).0.unwrap_err().to_string();
        assert!(refusal.starts_with("/metadata/log is damaged"), "byte {at}: {refusal}");
    }
}

#[test]
fn a_power_cut_while_a_snapshot_is_installed_leaves_a_log_that_opens() {
    async fn open() -> Result<(LogStore<Sim>, Machine<Sim>), crate::storage::StorageError> {
        let store = LogStore::<Sim>::open(Path::new("/")).await?;
        let machine = Machine::open(Path::new("/"), store.purged()).await?;
        Ok((store.purging_behind(machine.coverage()), machine))
    }
    for seed in 0..20 {
        let history = Rc::new(RefCell::new(Vec::new()));
        let steps = history.clone();
        Sim::run(seed, Disk::default(), async move {
            create_empty_log::<Sim>(Path::new("/")).await.unwrap();
            let (mut store, mut machine) = open().await.unwrap();
            let log_id = LogId::new(CommittedLeaderId::new(1, 1), 9);
            machine.apply([openraft::Entry { log_id, payload: EntryPayload::Blank }]).await.unwrap();
            let mut builder = machine.get_snapshot_builder().await;
            Sim::observe(move |disk| steps.borrow_mut().push(disk.clone()));
            let (purged, saved) =
                futures_lite::future::zip(store.purge(log_id), builder.build_snapshot()).await;
            assert!(purged.is_ok() && saved.is_ok());
        });
        let mut random = fastrand::Rng::with_seed(seed);
        for disk in history.take() {
            Sim::run(seed, disk.after_power_cut(&mut random), async { open().await.map(drop) }).0.unwrap();
        }
    }
}
