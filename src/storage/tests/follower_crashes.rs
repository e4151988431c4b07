//! A follower's life of copies, gaps, truncations, resets and removals, with a power cut at every disk operation.
//!
//! `WEIRLOG_SEEDS=FIRST..END` runs other seeds.

use fastrand::Rng;
use futures_lite::future::or;
use futures_util::future::join_all;
use zerocopy::IntoBytes;

use super::*;
use crate::storage::checkpoint::{self, Checkpoint};

/// A log as it should be.
#[derive(Clone, Default)]
struct Model {
    /// Since the last reset. Those that are not durable yet may be lost.
    batches: Vec<BatchHeader>,
    /// Where it began at the last reset.
    origin: Offset,
    start: Offset,
    durable: Offset,
    /// It is damaged, so it may come back damaged, or with less.
    damaged: bool,
}

impl Model {
    fn empty_at(origin: Offset) -> Self {
        Self { origin, start: origin, durable: origin, ..Self::default() }
    }

    fn end(&self) -> Offset {
        self.batches.last().map_or(self.origin, BatchHeader::next_offset)
    }

    fn below(&self, end: Offset) -> Self {
        let mut kept = self.clone();
        kept.batches.retain(|batch| batch.next_offset() <= end);
        kept.durable = kept.end();
        kept
    }

    /// The model of a recovered log that holds `found`, if this one allows it.
    fn explain(&self, log: &Log<Sim>, seen: &Seen, found: &[BatchHeader]) -> Option<Self> {
        if self.damaged && (log.is_damaged() || log.end() == Offset(0)) {
            return Some(Self { damaged: log.is_damaged(), ..Self::default() });
        }
        let kept = Self { start: log.start(), damaged: false, ..self.below(log.end()) };
        let readable =
            &kept.batches[kept.batches.partition_point(|batch| batch.next_offset() <= log.start())..];
        let offsets = kept.batches.iter().map(|batch| batch.first_offset().0..batch.next_offset().0);
        let fits = !log.is_damaged()
            && (self.origin..=self.start).contains(&log.start())
            && (self.damaged || log.end() >= self.durable)
            && log.end() == kept.end()
            && readable.as_bytes() == found.as_bytes()
            && offsets.eq(seen.0.iter().cloned())
            && found.last().is_none_or(|last| log.last_epoch() == Some(last.epoch()))
            && (log.start()..=log.end()).contains(&log.noted_committed());
        fits.then_some(kept)
    }
}

struct Follower {
    log: RefCell<Rc<Log<Sim>>>,
    shard: Cell<usize>,
    model: RefCell<Model>,
    /// What it is turning into, while a revision is under way.
    next: RefCell<Option<Model>>,
}

impl Follower {
    fn log(&self) -> Rc<Log<Sim>> {
        self.log.borrow().clone()
    }

    /// Every way that a crash now may leave it.
    fn outcomes(&self) -> Vec<Model> {
        let (mut model, next) = (self.model.borrow().clone(), self.next.borrow().clone());
        if next.is_none() {
            model.durable = self.log().durable();
        }
        [model].into_iter().chain(next).collect()
    }

    async fn turn_into(&self, next: Model, revision: impl Future<Output = ()>) {
        self.model.borrow_mut().durable = self.log().durable();
        self.next.replace(Some(next));
        revision.await;
        self.model.replace(self.next.take().unwrap());
    }

    async fn copy(&self, store: &Store<Sim>, random: &mut Rng) {
        let log = self.log();
        let first = log.end() + if random.u8(..4) == 0 { random.i64(1..5) } else { 0 };
        if !log.may_copy_at(first) {
            until_durable(&log).await;
            store.allow_gaps(&log, first + random.i64(0..12)).await.unwrap();
        }
        let epoch = log.last_epoch().unwrap_or_default().0 + i32::from(random.u8(..4) == 0);
        if random.u8(..5) == 0 {
            log.begin_epoch(LeaderEpoch(epoch + 1));
        }
        // Few sizes, so that a new batch often ends where an old one did.
        let value = vec![random.u8(..); *random.choice(&[100, 100, 100, 4000]).unwrap()];
        let batch = leaders_batch(first.0, epoch, Sim::wall_ms(), value);
        self.model.borrow_mut().batches.push(batch.header);
        log.append_copy(batch, Sim::wall_ms());
        log.note_committed(log.end());
    }

    async fn revise(&self, running: &Running, spec: &LogSpec, random: &mut Rng) {
        let (log, store) = (self.log(), &running.stores[self.shard.get()]);
        until_durable(&log).await;
        let offset = Offset((log.end().0 - random.i64(0..8)).max(0));
        match random.u8(..6) {
            0 => {
                let move_on = async {
                    store.remove(&[spec.id]).await.unwrap();
                    self.shard.set(random.usize(..running.stores.len()));
                    self.log
                        .replace(running.stores[self.shard.get()].open::<Seen>(spec, None).await.unwrap().0);
                };
                self.turn_into(Model::default(), move_on).await;
            }
            choice if choice == 1 || log.is_damaged() => {
                if random.bool() {
                    log.fence(Damage::whole(&log.folder.0, "the test says so"));
                    self.model.borrow_mut().damaged = true;
                }
                let start = offset + 3;
                self.turn_into(Model::empty_at(start), async {
                    drop(store.reset(&log, start).await.unwrap())
                })
                .await;
            }
            _ => {
                let kept = self.model.borrow().below(offset);
                let end = kept.end().min(offset);
                let next = match (offset < log.start(), end < log.start()) {
                    (true, _) => Model::empty_at(offset),
                    (_, true) => Model::empty_at(end),
                    _ => kept,
                };
                self.turn_into(next, async { store.truncate(&log, offset).await.unwrap() }).await;
            }
        }
        assert_eq!((self.log().end(), self.log().is_damaged()), (self.model.borrow().end(), false));
    }

    async fn follow(&self, running: &Running, spec: LogSpec, mut random: Rng) {
        for _ in 0..random.usize(4..14) {
            let log = self.log();
            if log.is_damaged() || random.u8(..4) == 0 {
                self.revise(running, &spec, &mut random).await;
                continue;
            }
            self.copy(&running.stores[self.shard.get()], &mut random).await;
            match random.u8(..10) {
                0 => Sim::sleep(Duration::from_millis(random.u64(..1500))).await,
                1 => {
                    log.advance_start(Offset(random.i64(0..=log.durable().0)));
                    self.model.borrow_mut().start = log.start();
                }
                2..7 => until_durable(&log).await,
                _ => {}
            }
        }
        until_durable(&self.log()).await;
    }

    async fn keep_reading(&self, mut random: Rng) {
        loop {
            let log = self.log();
            if !log.is_damaged() {
                let from = Offset(random.i64(log.start().0..=log.durable().0));
                assert_ne!(headers_from(&log, from).await.err(), Some(ReadError::Unreadable));
                let found =
                    log.find_by_time(START_MS + random.i64(0..500), log.durable(), &Default::default()).await;
                assert_ne!(found, Err(ReadError::Unreadable));
            }
            Sim::sleep(Duration::from_millis(random.u64(1..100))).await;
        }
    }
}

/// The disk during one operation, and the ways that each partition may come back from it.
#[derive(Clone)]
struct Moment {
    disk: Disk,
    outcomes: Vec<Vec<Model>>,
}

async fn check(running: &Running, outcomes: &[Vec<Model>]) -> Result<Vec<Model>, String> {
    let mut models = Vec::new();
    for ((log, seen), outcomes) in running.logs.iter().zip(&running.seen).zip(outcomes) {
        let found = match log.is_damaged() {
            true => Vec::new(),
            false => headers_from(log, log.start()).await.map_err(|_| format!("{:?}", log.damage()))?,
        };
        let model = outcomes.iter().rev().find_map(|model| model.explain(log, &seen.borrow(), &found));
        models.push(model.ok_or_else(|| {
            let allowed: Vec<_> =
                outcomes.iter().map(|model| (model.start..model.durable, model.end())).collect();
            format!("{:?} holds {:?}, not {allowed:?}: {:?}", log.id, log.start()..log.end(), log.damage())
        })?);
    }
    Ok(models)
}

/// One life of a broker, from the wreck of the one before. Returns every moment of it.
fn live(setup: Setup, before: Moment, faults: Faults, mut random: Rng) -> Result<Vec<Moment>, String> {
    let moments = Rc::new(RefCell::new(Vec::new()));
    let recorded = moments.clone();
    let (outcome, _) = Sim::run(random.u64(..), before.disk, async move {
        Sim::set_faults(faults);
        let (during_recovery, outcomes) = (recorded.clone(), before.outcomes.clone());
        Sim::observe(move |disk| {
            during_recovery.borrow_mut().push(Moment { disk: disk.clone(), outcomes: outcomes.clone() })
        });
        let running = setup.try_start(setup.epoch == 0).await.map_err(|error| error.to_string())?;
        let models = check(&running, &before.outcomes).await?;
        let follower = |(index, model): (usize, Model)| Follower {
            log: running.logs[index].clone().into(),
            shard: (index % setup.shards).into(),
            model: model.into(),
            next: None.into(),
        };
        let followers: Rc<[_]> = models.into_iter().enumerate().map(follower).collect();
        let watched = followers.clone();
        let record = move |disk: &Disk| {
            let outcomes = watched.iter().map(Follower::outcomes).collect();
            recorded.borrow_mut().push(Moment { disk: disk.clone(), outcomes });
        };
        Sim::observe(record.clone());
        Sim::sleep(Duration::from_millis(random.u64(..50))).await;
        let lives = followers.iter().enumerate().map(|(index, follower)| {
            or(
                follower.follow(&running, setup.spec(index), random.fork()),
                follower.keep_reading(random.fork()),
            )
        });
        join_all(lives).await;
        Sim::with_disk(|disk| record(disk));
        Ok::<(), String>(())
    });
    outcome.map(|()| moments.take())
}

/// What a run leaves out, to show that the test would notice.
#[derive(Clone, Copy, Default)]
struct Omission {
    sync: Option<fn(&Path) -> bool>,
    /// Takes something out of every shard's checkpoint before recovery reads it.
    fence: Option<fn(&mut Checkpoint)>,
}

async fn recover_and_check(
    setup: Setup,
    outcomes: Vec<Vec<Model>>,
    omission: Omission,
) -> Result<(), String> {
    if let Some(omit) = omission.fence {
        for path in [0, 1].map(|shard| checkpoint::shard_path(Path::new("/"), shard)) {
            if let Some(mut checkpoint) = Checkpoint::load::<Sim>(&path).await.unwrap() {
                omit(&mut checkpoint);
                checkpoint.save::<Sim>(&path).await.unwrap();
            }
        }
    }
    let running = setup.try_start(false).await.map_err(|error| error.to_string())?;
    let models = check(&running, &outcomes).await?;
    match problems().await.pop() {
        Some(problem) if !models.iter().any(|model| model.damaged) => Err(problem),
        _ => Ok(()),
    }
}

/// Runs three lives, and cuts the power at every moment of each. Returns how many cuts it checked.
fn explore(seed: u64, omission: Omission) -> Result<usize, String> {
    let mut random = Rng::with_seed(seed);
    let mut setup = Setup { partitions: random.usize(1..=2), ..Setup::default() };
    setup.config.segment_bytes = *random.choice(&[500, 9000, 60_000]).unwrap();
    setup.limits.cache_bytes = *random.choice(&[0, 32 << 10]).unwrap();
    let mut wreck =
        Moment { disk: Disk::default(), outcomes: vec![vec![Model::default()]; setup.partitions] };
    let mut cuts = 0;
    for life in 0..3 {
        (setup.epoch, setup.shards) = (life, random.usize(1..=2));
        let faults = Faults { skip_sync: omission.sync, ..Faults::default() };
        let moments = live(setup.clone(), wreck, faults, random.fork())?;
        for (step, Moment { disk, outcomes }) in moments.iter().enumerate() {
            let recovery =
                recover_and_check(Setup { shards: 1, ..setup.clone() }, outcomes.clone(), omission);
            let (verdict, _) = Sim::run(seed, disk.after_power_cut(&mut random), recovery);
            verdict.map_err(|problem| format!("life {life}, step {step}: {problem}"))?;
        }
        cuts += moments.len();
        wreck = moments[random.usize(moments.len() / 2..moments.len())].clone();
        let crash = if random.bool() { Disk::after_kill } else { Disk::after_power_cut };
        wreck.disk = crash(&wreck.disk, &mut random);
    }
    Ok(cuts)
}

/// The same for both tests, so that the first shows an omission to be the cause of a failure in the second.
const SEEDS: std::ops::Range<u64> = 0..100;

#[test]
fn a_crash_at_any_step_leaves_a_log_as_before_or_after_its_revision() {
    explore_seeds(SEEDS, |seed| explore(seed, Omission::default()));
}

#[test]
fn leaving_out_any_fence_is_caught() {
    let fence = |fence| Omission { fence: Some(fence), sync: None };
    let sync = |sync| Omission { sync: Some(sync), fence: None };
    let omissions = [
        ("voiding journal entries", fence(|checkpoint| checkpoint.covered.void.clear())),
        ("withdrawing the start's mark", fence(|checkpoint| checkpoint.removed.clear())),
        ("calling a folder unfinished", fence(|checkpoint| checkpoint.unfinished.clear())),
        (
            "storing leave for gaps",
            fence(|checkpoint| {
                checkpoint.marks.values_mut().for_each(|mark| mark.layout.gaps_below = Offset(0))
            }),
        ),
        ("syncing a cut index", sync(|path| path.extension().is_some_and(|kind| kind == "timeindex"))),
    ];
    for (kind, omission) in omissions {
        assert!(SEEDS.into_iter().any(|seed| explore(seed, omission).is_err()), "nothing missed {kind}");
    }
}
