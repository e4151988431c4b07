//! Crashes a random workload at every disk operation, recovery's included, and checks what comes back.
//!
//! `WEIRLOG_SEEDS=FIRST..END` runs other seeds. A failure names its seed, and that seed fails alike each time.

use fastrand::Rng;
use futures_lite::future::or;
use futures_util::future::{join_all, select_all};

use super::*;

/// Every value appended to each partition, by offset.
type Sent = Rc<RefCell<Vec<Vec<Vec<u8>>>>>;

/// Picks the files whose syncs do nothing.
type Skipped = fn(&Path) -> bool;

/// The disk during one operation, and what had been promised by then.
#[derive(Clone)]
struct Moment {
    disk: Disk,
    sent: Sent,
    /// For each partition, the offsets that must survive.
    promised: Vec<std::ops::Range<Offset>>,
}

fn random_setup(random: &mut Rng) -> Setup {
    let mut setup = Setup { partitions: random.usize(1..=3), ..Setup::default() };
    setup.config.segment_bytes = *random.choice(&[9000, 20_000, 60_000]).unwrap();
    setup.config.retention_bytes = *random.choice(&[None, None, Some(0), Some(9000)]).unwrap();
    setup.limits.journal_files = random.usize(2..=4);
    setup
}

async fn produce_randomly(log: &Rc<Log<Sim>>, partition: usize, epoch: i32, sent: &Sent, mut random: Rng) {
    for _ in 0..random.usize(2..9) {
        let size = if random.u8(..4) == 0 { 4000 } else { 400 };
        let values: Vec<_> =
            (0..random.usize(1..=2)).map(|_| vec![random.u8(..); random.usize(..size) * 2]).collect();
        log.append(batch_at(Sim::wall_ms(), &values), LeaderEpoch(epoch), Sim::wall_ms());
        sent.borrow_mut()[partition].extend(values);
        match random.u8(..10) {
            0 => Sim::sleep(Duration::from_millis(random.u64(..1500))).await,
            1 => log.expire(log.durable(), Sim::wall_ms()),
            2..5 => Sim::sleep(Duration::from_micros(random.u64(..1000))).await,
            5..9 => until_durable(log).await,
            _ => {}
        }
    }
    until_durable(log).await;
}

/// Checks a recovered store against a moment's promises.
async fn check(running: &Running, moment: &Moment) -> Result<(), String> {
    for (partition, log) in running.logs.iter().enumerate() {
        let (kept, promised) = (log.start()..log.end(), &moment.promised[partition]);
        if let Some(damage) = log.damage() {
            return Err(damage.to_string());
        }
        if kept.start > promised.start || kept.end < promised.end {
            return Err(format!("partition {partition} holds {kept:?}, and {promised:?} was promised"));
        }
        let values = values_from(log, kept.start, 5000).await.map_err(|_| format!("{:?}", log.damage()))?;
        if moment.sent.borrow()[partition].get(kept.start.0 as usize..kept.end.0 as usize) != Some(&values) {
            return Err(format!("partition {partition} holds records that were not sent"));
        }
        if !running.seen[partition].borrow().0.iter().cloned().flatten().eq(0..kept.end.0) {
            return Err(format!("the derived state of partition {partition} does not match its log"));
        }
    }
    Ok(())
}

/// One life of a broker, from the wreck of the one before. Returns every moment of it.
fn live(setup: Setup, before: Moment, faults: Faults, mut random: Rng) -> Result<Vec<Moment>, String> {
    let moments = Rc::new(RefCell::new(Vec::new()));
    let recorded = moments.clone();
    let (outcome, _) = Sim::run(random.u64(..), before.disk.clone(), async move {
        Sim::set_faults(faults);
        let (during_recovery, wreck) = (recorded.clone(), before.clone());
        Sim::observe(move |disk| {
            during_recovery.borrow_mut().push(Moment { disk: disk.clone(), ..wreck.clone() })
        });
        let running = match setup.try_start(setup.epoch == 0).await {
            Err(error) if error.to_string().contains("injected") => return Ok(()),
            started => started.map_err(|error| error.to_string())?,
        };
        if faults.fail_step.is_none() {
            check(&running, &before).await?;
        }

        // Whatever recovery kept may now be read, so it too must survive.
        let sent: Sent = Rc::new(RefCell::clone(&before.sent));
        sent.borrow_mut()
            .iter_mut()
            .zip(&running.logs)
            .for_each(|(sent, log)| sent.truncate(log.end().0 as usize));
        let (logs, shared_sent) = (running.logs.clone(), sent.clone());
        let record = move |disk: &Disk| {
            let promised = logs.iter().map(|log| log.start()..log.durable()).collect();
            recorded.borrow_mut().push(Moment { disk: disk.clone(), sent: shared_sent.clone(), promised });
        };
        Sim::observe(record.clone());

        let work = async {
            Sim::sleep(Duration::from_millis(random.u64(..20))).await;
            let logs = running.logs.iter().enumerate();
            join_all(
                logs.map(|(index, log)| produce_randomly(log, index, setup.epoch, &sent, random.fork())),
            )
            .await;
            if random.u8(..4) == 0 {
                join_all(running.stores.iter().map(|store| store.close())).await;
            }
        };
        let failure = async {
            select_all(running.stores.iter().map(|store| Box::pin(store.failure()))).await;
            // The other tasks run on, and must acknowledge nothing that the failure has put in doubt.
            Sim::sleep(Duration::from_secs(2)).await;
        };
        or(work, failure).await;
        Sim::with_disk(|disk| record(disk));
        Ok::<(), String>(())
    });
    outcome.map(|()| moments.take())
}

/// Runs three lives, and cuts the power at every moment of each. Returns how many cuts it checked.
fn explore(seed: u64, skip_sync: Option<Skipped>) -> Result<usize, String> {
    let mut random = Rng::with_seed(seed);
    let mut setup = random_setup(&mut random);
    let (sent, promised) = (vec![Vec::new(); setup.partitions], vec![Offset(0)..Offset(0); setup.partitions]);
    let mut wreck = Moment { disk: Disk::default(), sent: Rc::new(RefCell::new(sent)), promised };
    let mut cuts = 0;
    for life in 0..3 {
        (setup.epoch, setup.shards) = (life, random.usize(1..=2));
        let fail_step = (random.u8(..5) == 0).then(|| random.u64(..150));
        let moments =
            live(setup.clone(), wreck, Faults { skip_sync, fail_step, free_bytes: None }, random.fork())?;
        for (step, moment) in moments.iter().enumerate() {
            let (setup, moment) = (Setup { epoch: life + 1, shards: 1, ..setup.clone() }, moment.clone());
            let (verdict, _) = Sim::run(seed, moment.disk.after_power_cut(&mut random), async move {
                check(&setup.try_start(false).await.map_err(|error| error.to_string())?, &moment).await
            });
            verdict.map_err(|problem| format!("life {life}, step {step}: {problem}"))?;
        }
        cuts += moments.len();
        wreck = moments[random.usize(moments.len() / 2..moments.len())].clone();
        wreck.disk = if random.bool() {
            wreck.disk.after_kill(&mut random)
        } else {
            wreck.disk.after_power_cut(&mut random)
        };
    }
    Ok(cuts)
}

#[test]
fn a_crash_at_any_step_loses_nothing_acknowledged() {
    explore_seeds(0..2000, |seed| explore(seed, None));
}

#[test]
fn leaving_out_any_kind_of_sync_is_caught() {
    fn named(path: &Path, end: &str) -> bool {
        path.to_str().unwrap().ends_with(end)
    }
    let kinds: [(&str, Skipped); 6] = [
        ("journal commits", |path| named(path, ".journal")),
        ("segments", |path| named(path, ".log")),
        ("checkpoints", |path| named(path, ".checkpoint.new")),
        ("a partition's folder", |path| named(path, "/t-0")),
        ("the journal's folder", |path| named(path, "/journal")),
        ("the data directory", |path| path == Path::new("/")),
    ];
    for (kind, skipped) in kinds {
        assert!(
            (0..100).any(|seed| explore(seed, Some(skipped)).is_err()),
            "nothing missed the syncs of {kind}"
        );
    }
}

#[test]
fn a_seed_replays_alike() {
    assert_eq!([5, 6, 7].map(|seed| explore(seed, None)), [5, 6, 7].map(|seed| explore(seed, None)));
}
