//! Storage on the simulated disk, with limits so small that every path is taken within a few batches.

mod behaviour;
mod compaction;
mod crashes;
mod damage;
mod follower;
mod follower_crashes;
mod removal;
mod restart;
mod transactions;

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use uuid::Uuid;

use super::*;
use crate::config::TopicConfig;
use crate::platform::sim::{Disk, Faults, START_MS, Sim};
use crate::platform::{Crew, Platform, Priority};
use crate::record::{BatchBuilder, BatchHeader, Codec, Marker, Records, ValidBatch, batches};
use crate::types::{LeaderEpoch, Offset, PartitionId, TopicId};

/// Long enough for every background job to finish.
const SETTLE: Duration = Duration::from_secs(5);

/// The offsets of every batch that it has observed, and that has not been cut since.
struct Seen(Vec<Range<i64>>);

impl Derived for Seen {
    fn observe(&mut self, header: &BatchHeader, _: Option<Marker>, _: i64) {
        self.0.push(header.first_offset().0..header.next_offset().0);
    }

    fn truncate(&mut self, end: Offset) {
        self.0.retain(|batch| batch.start < end.0);
    }

    fn clear(&mut self) {
        self.0.clear();
    }

    /// As if there were one producer, with id 1.
    fn rests_on(&self, header: &BatchHeader, _: Offset) -> bool {
        header.producer_id == 1
    }

    fn encode(&self) -> Bytes {
        self.0.iter().flat_map(|batch| [batch.start, batch.end]).flat_map(i64::to_be_bytes).collect()
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let batches =
            bytes.chunks(16).map(|mut batch| Some(batch.try_get_i64().ok()?..batch.try_get_i64().ok()?));
        batches.collect::<Option<_>>().map(Self)
    }
}

#[derive(Clone)]
struct Setup {
    shards: usize,
    partitions: usize,
    epoch: i32,
    config: TopicConfig,
    limits: Limits,
}

impl Default for Setup {
    fn default() -> Self {
        Self {
            shards: 1,
            partitions: 1,
            epoch: 0,
            config: TopicConfig { segment_bytes: 60_000, ..TopicConfig::default() },
            limits: Limits::tiny(),
        }
    }
}

struct Running {
    stores: Vec<Rc<Store<Sim>>>,
    logs: Vec<Rc<Log<Sim>>>,
    seen: Vec<Rc<RefCell<Seen>>>,
    clean_from: Option<Uuid>,
}

impl Setup {
    fn spec(&self, index: usize) -> LogSpec {
        LogSpec {
            id: PartitionId { topic: TopicId(Uuid::from_u128(7)), index: index as i32 },
            topic: "t".into(),
            epoch: LeaderEpoch(self.epoch),
            config: Arc::new(self.config.clone()),
        }
    }

    /// Recovers and opens the partitions of topic `t`. With `create` they are new instead.
    async fn try_start(&self, create: bool) -> Result<Running, StorageError> {
        let specs: Vec<_> = (0..self.partitions).map(|index| self.spec(index)).collect();
        let known = if create { &[] } else { &specs[..] };
        let mut crew = Crew::default();
        (0..self.shards).for_each(|_| Sim::spawn(Priority::Foreground, crew.hire().work()));
        let mut recovered =
            recover::<Sim, Seen>(Path::new("/"), known, self.shards, &self.limits, &crew).await?;
        let mut running = Running {
            stores: Vec::new(),
            logs: Vec::new(),
            seen: Vec::new(),
            clean_from: recovered.clean_from,
        };
        for journal in recovered.journals {
            running.stores.push(Store::start("/".into(), journal, self.limits.clone()).await?);
        }
        for (spec, store) in specs.iter().zip(running.stores.iter().cycle()) {
            let (log, seen) = store.open(spec, recovered.logs.remove(&spec.id)).await?;
            running.logs.push(log);
            running.seen.push(seen);
        }
        Ok(running)
    }

    /// Runs `test` on new partitions, once the journal is ready. The disk is returned as after `kill -9`.
    fn on_new_disk(&self, test: impl AsyncFnOnce(Running) + 'static) -> Disk {
        let setup = self.clone();
        let (_, disk) = Sim::run(1, Disk::default(), async move {
            let running = setup.try_start(true).await.unwrap();
            Sim::sleep(SETTLE).await;
            test(running).await;
        });
        disk.after_kill(&mut fastrand::Rng::with_seed(1))
    }

    fn restart(&self, disk: Disk, test: impl AsyncFnOnce(Result<Running, StorageError>) + 'static) -> Disk {
        let setup = self.clone();
        Sim::run(2, disk, async move { test(setup.try_start(false).await).await }).1
    }
}

pub(super) fn batch_at(timestamp: i64, values: &[Vec<u8>]) -> ValidBatch {
    let mut bytes = BytesMut::new();
    let mut builder = BatchBuilder::new(&mut bytes);
    (timestamp..).zip(values).for_each(|(time, value)| builder.record(time, None, Some(&[value])));
    builder.finish(Codec::None);
    ValidBatch::trusted(bytes.freeze())
}

async fn until_durable(log: &Log<Sim>) {
    let end = log.end();
    log.progress().until(|| log.durable() >= end).await;
}

/// Appends `count` batches of one record each, and waits for each in turn. Record `n` is filled with `n`.
async fn produce(log: &Rc<Log<Sim>>, count: usize, value_bytes: usize) {
    for _ in 0..count {
        let value = vec![log.end().0 as u8; value_bytes];
        log.append(batch_at(START_MS + 10 * log.end().0, &[value]), LeaderEpoch(0), Sim::wall_ms());
        until_durable(log).await;
    }
}

/// The value of every durable record from `from` on, checking that offsets have no gap.
async fn values_from(log: &Rc<Log<Sim>>, from: Offset, max_bytes: usize) -> Result<Vec<Vec<u8>>, ReadError> {
    let mut values = Vec::new();
    let (below, mut next) = (log.durable(), from);
    while next < below {
        for batch in
            batches(&log.read(next, ReadLimits { below, max_bytes, at_least_one: true }).await?.joined())
        {
            assert!(batch.checksum_holds() && batch.header.first_offset() <= next);
            let records = Records::new(batch.body()).map(Result::unwrap);
            let wanted = records.filter(|record| record.offset(batch.header) >= next);
            values.extend(wanted.map(|record| record.value.unwrap().to_vec()));
            next = batch.header.next_offset();
        }
    }
    Ok(values)
}

/// Asserts that the log holds what `produce` wrote, up to `end`.
async fn assert_whole(log: &Rc<Log<Sim>>, end: i64) {
    assert_eq!((log.damage().map(|damage| damage.to_string()), log.durable()), (None, Offset(end)));
    let values = values_from(log, log.start(), 10_000).await.unwrap();
    assert!(
        (log.start().0..).zip(values).all(|(offset, value)| value.iter().all(|&byte| byte == offset as u8))
    );
}

/// A leader's batch of two records.
fn leaders_batch(first: i64, epoch: i32, timestamp: i64, value: Vec<u8>) -> ValidBatch {
    let mut batch = batch_at(timestamp, &[value, Vec::new()]);
    batch.header.base_offset.set(first);
    batch.header.leader_epoch.set(epoch);
    batch
}

/// The header of every durable batch from `from` on. Its checksum stands for the records.
async fn headers_from(log: &Rc<Log<Sim>>, mut from: Offset) -> Result<Vec<BatchHeader>, ReadError> {
    let mut headers = Vec::new();
    while from < log.durable() {
        let limits = ReadLimits { below: log.durable(), max_bytes: 5000, at_least_one: true };
        for batch in batches(&log.read(from, limits).await?.joined()) {
            assert!(batch.checksum_holds() && batch.header.next_offset() > from);
            headers.push(*batch.header);
            from = batch.header.next_offset();
        }
    }
    Ok(headers)
}

/// What `weirlog inspect` finds wrong with the data directory.
async fn problems() -> Vec<String> {
    let (root, mut problems) = (Path::new("/"), Vec::new());
    let mut report = |finding: inspect::Finding<'_>| {
        if let inspect::Finding::Problem(problem) = finding {
            problems.push(problem);
        }
    };
    let names = Sim::list(root).await.unwrap();
    inspect::Inspector::new(&mut report).data_dir::<Sim>(root, &names, &Default::default()).await;
    problems
}

fn count_steps() -> Rc<Cell<usize>> {
    let steps = Rc::new(Cell::new(0));
    let counted = steps.clone();
    Sim::observe(move |_| counted.set(counted.get() + 1));
    steps
}

/// Runs the `usual` seeds on every core, or those in `WEIRLOG_SEEDS`. Each returns how many cuts it checked.
fn explore_seeds(usual: Range<u64>, explore: fn(u64) -> Result<usize, String>) {
    let seeds = std::env::var("WEIRLOG_SEEDS").map_or(usual, |seeds| {
        let (first, end) = seeds.split_once("..").expect("WEIRLOG_SEEDS is FIRST..END");
        first.parse().unwrap()..end.parse().unwrap()
    });
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let run = |lane: usize| {
        let seeds = seeds.clone().skip(lane).step_by(threads);
        seeds
            .map(|seed| explore(seed).unwrap_or_else(|problem| panic!("seed {seed}, {problem}")))
            .sum::<usize>()
    };
    let cuts: usize = std::thread::scope(|scope| {
        let lanes: Vec<_> = (0..threads).map(|lane| scope.spawn(move || run(lane))).collect();
        lanes.into_iter().map(|lane| lane.join().unwrap()).sum()
    });
    println!("{cuts} power cuts over seeds {seeds:?}");
    assert!(cuts as u64 > 50 * (seeds.end - seeds.start));
}

fn segment(base: i64, extension: &str) -> String {
    format!("/t-0/{base:020}.{extension}")
}
