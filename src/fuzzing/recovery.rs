//! Damages the files of a killed broker in arbitrary ways. A start must serve only what was written. A repair must
//! then leave a sound directory, show no aborted record, and name what is gone, even if it is interrupted and repeated.
//! A start after the interruption is held to the same rule as the first.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use uuid::Uuid;

use super::input::Input;
use crate::config::TopicConfig;
use crate::partition::Producers;
use crate::platform::sim::{Disk, START_MS, Sim};
use crate::platform::{Crew, Platform};
use crate::record::{BatchBuilder, BatchHeader, Codec, Marker, ValidBatch, batches};
use crate::storage::repair::{self, Finding};
use crate::storage::{Compactor, Limits, Log, LogSpec, ReadLimits, StorageError, Store, Tombstones, recover};
use crate::types::{Author, LeaderEpoch, Offset, PartitionId, TopicId};

/// The other two have plain records, and transactions.
const COMPACTED: usize = 2;
const ROUNDS: u8 = 44;
const EDITS_MAX: usize = 4;

/// Each batch by its first offset, and whether it has committed records.
type Contents = BTreeMap<Offset, (BatchHeader, bool)>;

/// The undamaged disk.
struct Sound {
    disk: Disk,
    logs: Vec<Contents>,
    /// Where each log ended at the last checkpoint. Beyond it, damage can pass for a write that a crash cut short.
    marked: Vec<Offset>,
}

thread_local! {
    static SOUND: Rc<Sound> = Rc::new(write());
}

fn specs() -> Vec<LogSpec> {
    let spec = |index| LogSpec {
        id: PartitionId { topic: TopicId(Uuid::from_u128(7)), index: index as i32 },
        topic: "t".into(),
        epoch: LeaderEpoch(3),
        config: Arc::new(TopicConfig {
            segment_bytes: if index == 0 { 40_000 } else { 2000 },
            compact: index == COMPACTED,
            ..TopicConfig::default()
        }),
    };
    (0..3).map(spec).collect()
}

async fn start(known: &[LogSpec]) -> Result<(Rc<Store<Sim>>, Vec<Rc<Log<Sim>>>), StorageError> {
    let mut recovered =
        recover::<Sim, Producers>(Path::new("/"), known, 1, &Limits::tiny(), &Crew::default()).await?;
    let (store, mut logs) =
        (Store::start("/".into(), recovered.journals[0], Limits::tiny()).await?, Vec::new());
    for spec in specs() {
        logs.push(store.open::<Producers>(&spec, recovered.logs.remove(&spec.id)).await?.0);
    }
    Ok((store, logs))
}

fn batch(log: usize, round: u8) -> ValidBatch {
    let author = Author { id: (round % 2).into(), epoch: 0 };
    if log == 1 && round % 5 == 4 {
        return Marker { commits: round.is_multiple_of(3), coordinator: LeaderEpoch(0) }
            .batch(author, START_MS);
    }
    let mut out = BytesMut::new();
    let mut batch = BatchBuilder::new(&mut out);
    if log == 1 {
        batch.in_transaction(author, round.into());
    }
    let value = vec![round; if log == 0 && round.is_multiple_of(2) { 3000 } else { 50 }];
    for _ in 0..=round % 3 {
        batch.record(
            START_MS + i64::from(round),
            Some(&[if round.is_multiple_of(3) { round } else { 0 }]),
            Some(&[&value]),
        );
    }
    batch.finish(Codec::None);
    ValidBatch::trusted(out.freeze())
}

fn write() -> Sound {
    let ((logs, marked), disk) = Sim::run(1, Disk::default(), async {
        let (store, logs) = start(&[]).await.expect("a new disk");
        Sim::sleep(Duration::from_secs(1)).await;
        let mut marked = Vec::new();
        for round in 0..ROUNDS {
            if round == ROUNDS - 4 {
                store.checkpoint().await.expect("a sound disk");
                let log = &logs[COMPACTED];
                Compactor::new(store.clone(), 1 << 16).compact(log, log.end(), Tombstones::Expire).await;
                marked = logs.iter().map(|log| log.end()).collect();
            }
            for (index, log) in logs.iter().enumerate() {
                log.append(batch(index, round), LeaderEpoch(i32::from(round) / 15), START_MS);
            }
            for log in &logs {
                log.until_durable(log.end()).await.expect("a sound disk");
            }
        }
        (read_all(&logs).await, marked)
    });
    assert!(logs[COMPACTED].len() < logs[0].len() && logs[1].values().any(|(_, is_shown)| !is_shown));
    Sound { disk: disk.after_kill(&mut fastrand::Rng::with_seed(1)), logs, marked }
}

/// As far as each can be read.
async fn read_all(logs: &[Rc<Log<Sim>>]) -> Vec<Contents> {
    let mut all = Vec::new();
    for log in logs {
        let (mut contents, mut next, below) = (Contents::new(), log.start(), log.durable());
        while next < below && !log.is_damaged() {
            let limits = ReadLimits { below, max_bytes: 20_000, at_least_one: true };
            let Ok((fetched, aborted)) = log.read_with_aborted(next, limits).await else { break };
            for batch in batches(&fetched.joined()) {
                let (header, first) = (*batch.header, batch.header.first_offset());
                assert!(batch.checksum_holds() && header.next_offset() > next);
                let is_aborted = aborted
                    .iter()
                    .any(|it| it.producer() == header.author().id && it.span().contains(&first));
                let is_open =
                    log.transactions().open_by(header.author().id).is_some_and(|it| it.first <= first);
                contents.insert(first, (header, !is_open && !is_aborted && !header.is_control()));
                next = header.next_offset();
            }
        }
        all.push(contents);
    }
    all
}

/// Returns the paths that it has changed.
fn damage(disk: &mut Disk, input: &mut Input<'_>) -> Vec<String> {
    let mut edited = Vec::new();
    while !input.0.is_empty() && edited.len() < EDITS_MAX {
        let folder = input.pick(&["/journal", "/t-0", "/t-1", "/t-2"]);
        let mut names = disk.names(folder);
        // Segments have the most to go wrong.
        names.extend(names.clone().into_iter().filter(|name| name.ends_with(".log")));
        let path = format!("{folder}/{}", input.pick(&names));
        let length = disk.file(&path).map_or(0, <[u8]>::len);
        match (input.below(8), input.below(length), input.byte()) {
            (0, ..) => disk.delete(&path),
            (1, at, _) => disk.tamper(&path, |file| file.truncate(at)),
            (2, at, count) => {
                disk.tamper(&path, |file| file[at..length.min(at + 4 * usize::from(count))].fill(0))
            }
            (_, at, bit) => disk.flip(&path, at, 1 << (bit % 8)),
        }
        edited.push(path);
    }
    edited
}

fn assert_all_were_written(sound: &Sound, found: &[Contents]) {
    for (index, (written, found)) in sound.logs.iter().zip(found).enumerate() {
        for (first, (header, is_shown)) in found.iter().filter(|(_, (header, _))| header.record_count > 0) {
            if index == COMPACTED {
                // No checksum covers an offset, so a batch can move within a gap that compaction left. And one that
                // compaction removed may come back from the journal, in the place of a loss.
                assert!(
                    (0..ROUNDS).any(|round| batch(index, round).header.crc == header.crc)
                        || written.values().any(|(it, _)| it.crc == header.crc)
                );
                continue;
            }
            let original = written.get(first).filter(|(it, _)| it.crc == header.crc);
            let (_, was_shown) =
                original.unwrap_or_else(|| panic!("t-{index} serves a false batch at {first}"));
            assert!(*was_shown || !is_shown, "t-{index} shows the hidden batch at {first}");
        }
    }
}

async fn repair_all(findings: &RefCell<Vec<Finding>>) {
    let report = |finding| findings.borrow_mut().push(finding);
    let repaired =
        repair::repair::<Sim, Producers>(Path::new("/"), &specs(), |_| false, &Limits::tiny(), &report).await;
    repaired.expect("any damage can be repaired");
}

/// What a kill or a power cut leaves at some point of a repair, and what it has reported by then.
fn interrupt_repair(disk: Disk, seed: u64) -> (Disk, Vec<Finding>) {
    let (findings, left) = (Rc::new(RefCell::new(Vec::new())), Rc::new(RefCell::new(None)));
    let (reported, chosen, mut random, mut steps) =
        (findings.clone(), left.clone(), fastrand::Rng::with_seed(seed), 0);
    Sim::run(3, disk, async move {
        Sim::observe(move |disk| {
            // Each step is as likely as any other to be the last one chosen.
            steps += 1;
            if random.u32(..steps) == 0 {
                let cut = if random.bool() { Disk::after_kill } else { Disk::after_power_cut };
                chosen.replace(Some((cut(disk, &mut random), reported.borrow().clone())));
            }
        });
        repair_all(&findings).await;
    });
    left.take().expect("a repair uses the disk")
}

pub fn run(input: &[u8]) {
    let sound = SOUND.with(Rc::clone);
    let mut disk = sound.disk.clone();
    let edited = damage(&mut disk, &mut Input(input));
    check_start(sound.clone(), disk.clone());
    check_repair(sound.clone(), disk.clone(), edited.clone(), Vec::new());
    let (disk, findings) = interrupt_repair(disk, crc32c::crc32c(input).into());
    check_start(sound.clone(), disk.clone());
    check_repair(sound, disk, edited, findings);
}

fn check_start(sound: Rc<Sound>, disk: Disk) {
    Sim::run(2, disk, async move {
        if let Ok((_, logs)) = start(&specs()).await {
            assert_all_were_written(&sound, &read_all(&logs).await);
        }
    });
}

fn check_repair(sound: Rc<Sound>, disk: Disk, edited: Vec<String>, reported: Vec<Finding>) {
    Sim::run(3, disk, async move {
        let (findings, more) = (RefCell::new(reported), RefCell::default());
        repair_all(&findings).await;
        repair_all(&more).await;
        let findings = findings.take();
        assert_eq!(more.take(), [], "after {findings:?} in {edited:?}");
        let (_, logs) = start(&specs()).await.expect("a repaired directory starts");
        let found = read_all(&logs).await;
        assert!(logs.iter().all(|log| !log.is_damaged()), "after {findings:?} in {edited:?}");
        assert_all_were_written(&sound, &found);
        // Without the marks, nothing tells what a second fault took.
        if edited.len() > 1 && edited.iter().any(|path| path.ends_with(".checkpoint")) {
            return;
        }
        for (index, (written, found)) in sound.logs.iter().zip(found).enumerate() {
            let name = format!("t-{index}");
            for (first, (header, _)) in written.iter().filter(|(_, (header, _))| header.record_count > 0) {
                let is_named = |finding: &Finding| match finding {
                    Finding::Lost(log, offsets) | Finding::Withdrawn(log, _, offsets) => {
                        // A batch that has moved within a gap blurs where the loss before it ends.
                        *log == name && (offsets.contains(first) || (index == COMPACTED && edited.len() > 1))
                    }
                    _ => false,
                };
                let is_torn_off = *first >= sound.marked[index].max(logs[index].end())
                    && edited.iter().all(|it| !it.ends_with(".checkpoint"));
                let is_kept = found.values().any(|(it, _)| it.crc == header.crc);
                assert!(
                    is_kept || is_torn_off || findings.iter().any(is_named),
                    "{name} lost {first}: {findings:?} in {edited:?}"
                );
            }
        }
    });
}
