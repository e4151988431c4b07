//! Interleaved transactions against a model, through cuts and compaction, with power cuts at any disk operation.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::*;
use crate::types::Author;

/// What a log holds at one offset.
#[derive(Clone, Copy)]
enum Held {
    Record { producer: Option<i64>, key: u8 },
    End { producer: i64, commits: bool },
}

/// The last stable offset, and the latest committed record of each key below it.
type Seeing = (Offset, BTreeMap<u8, Offset>);

fn expected(model: &[Held]) -> Seeing {
    let fate = |at: usize, own: i64| {
        model[at..].iter().find_map(|held| match held {
            Held::End { producer, commits } if *producer == own => Some(*commits),
            _ => None,
        })
    };
    let mut latest = BTreeMap::new();
    for (at, held) in model.iter().enumerate() {
        let Held::Record { producer, key } = *held else { continue };
        match producer.map_or(Some(true), |own| fate(at, own)) {
            Some(true) => _ = latest.insert(key, Offset(at as i64)),
            Some(false) => {}
            None => return (Offset(at as i64), latest),
        }
    }
    (Offset(model.len() as i64), latest)
}

async fn seen(log: &Rc<Log<Sim>>) -> Seeing {
    let (below, mut from, mut latest) =
        (log.transactions().stable_below(log.end()), Offset(0), BTreeMap::new());
    while from < below {
        let limits = ReadLimits { below, max_bytes: 1500, at_least_one: true };
        let (fetched, aborted) = log.read_with_aborted(from, limits).await.unwrap();
        assert!(aborted.is_sorted_by_key(|entry| entry.span().start));
        from = fetched.next;
        for batch in batches(&fetched.joined()).filter(|batch| !batch.header.is_control()) {
            let (producer, offset) = (batch.header.author().id, batch.header.first_offset());
            if !aborted.iter().any(|entry| entry.producer() == producer && entry.span().contains(&offset)) {
                latest.extend(
                    Records::new(batch.body()).map(|record| (record.unwrap().key.unwrap()[0], offset)),
                );
            }
        }
    }
    (below, latest)
}

fn batch_of(held: Held, random: &mut Rng) -> ValidBatch {
    let author = |id| Author { id, epoch: 0 };
    match held {
        Held::End { producer, commits } => {
            Marker { commits, coordinator: LeaderEpoch(0) }.batch(author(producer), START_MS)
        }
        Held::Record { producer, key } => {
            let mut bytes = BytesMut::new();
            let mut builder = BatchBuilder::new(&mut bytes);
            producer.into_iter().for_each(|id| builder.in_transaction(author(id), 0));
            builder.record(START_MS, Some(&[key]), Some(&[&vec![0; random.usize(..700)]]));
            builder.finish(Codec::None);
            ValidBatch::trusted(bytes.freeze())
        }
    }
}

/// Returns how many power cuts it checked.
fn explore(seed: u64) -> Result<usize, String> {
    let (mut setup, mut random) = (Setup::default(), Rng::with_seed(seed));
    (setup.config.compact, setup.config.delete, setup.config.segment_bytes) = (true, false, 2500);
    (setup.config.dirty_ratio_min, setup.config.delete_retention_ms) = (0.0, 0);
    let (life, mut chance) = (setup.clone(), random.fork());
    let (moments, _) = Sim::run(seed, Disk::default(), async move {
        let running = life.try_start(true).await.unwrap();
        let (log, store, disks) = (&running.logs[0], &running.stores[0], Rc::new(RefCell::new(Vec::new())));
        let (compactor, observed) = (Compactor::new(store.clone(), 48 * chance.usize(2..12)), disks.clone());
        Sim::observe(move |disk| observed.borrow_mut().push(disk.clone()));
        let (mut model, mut moments, mut high, mut compacted) = (Vec::new(), Vec::new(), 0, 0);
        for _ in 0..70 {
            let (before, producer) = (model.clone(), chance.i64(1..4));
            match chance.u8(..20) {
                0 => {
                    model.truncate(chance.usize(compacted.max(model.len().saturating_sub(12))..=model.len()));
                    store.truncate(log, Offset(model.len() as i64)).await.unwrap();
                    high = high.min(model.len());
                }
                1 | 2 => {
                    compactor.compact(log, Offset(high as i64), Tombstones::Expire).await;
                    compacted = high;
                }
                3 => Sim::sleep(SETTLE).await,
                4..7 => {
                    high = chance.usize(high..=model.len());
                    log.settle(Offset(high as i64));
                }
                kind => {
                    let held = match kind {
                        7..13 => Held::End { producer, commits: chance.bool() },
                        _ => Held::Record { producer: (kind > 13).then_some(producer), key: chance.u8(..8) },
                    };
                    model.push(held);
                    log.append(batch_of(held, &mut chance), LeaderEpoch(0), Sim::wall_ms());
                    until_durable(log).await;
                }
            }
            assert_eq!(seen(log).await, expected(&model), "seed {seed}");
            moments.extend(disks.take().into_iter().map(|disk| (disk, [before.clone(), model.clone()])));
        }
        moments
    });
    let chosen: Vec<_> = moments.into_iter().skip(random.usize(..4)).step_by(4).collect();
    let count = chosen.len();
    for (disk, models) in chosen {
        setup.restart(disk.after_power_cut(&mut random), async move |running| {
            let log = &running.unwrap().logs[0];
            let model = models.iter().find(|model| Offset(model.len() as i64) == log.end());
            assert_eq!(Some(seen(log).await), model.map(|model| expected(model)), "seed {seed}");
        });
    }
    Ok(count)
}

#[test]
fn a_committed_reader_sees_what_the_model_does_whatever_is_cut_compacted_or_lost() {
    explore_seeds(0..150, explore);
}

#[test]
fn a_segment_ends_before_its_aborted_index_grows_large() {
    let setup = Setup { config: TopicConfig::default(), ..Setup::default() };
    setup.on_new_disk(async |running| {
        let (log, mut random) = (&running.logs[0], Rng::with_seed(1));
        let abort = [Held::Record { producer: Some(1), key: 0 }, Held::End { producer: 1, commits: false }];
        let abort = abort.map(|held| batch_of(held, &mut random));
        for batch in abort.iter().cycle().take(2 * aborted::ABORTED_MAX + 2) {
            log.append(batch.clone(), LeaderEpoch(0), Sim::wall_ms());
        }
        assert!(log.layout().segments.iter().map(|it| it.aborted.count()).eq([aborted::ABORTED_MAX, 1]));
    });
}
