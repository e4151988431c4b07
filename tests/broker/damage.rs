//! Flips a bit in, truncates and deletes each kind of file of a lone broker, and repairs it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::harness::{Broker, scratch, stdout_of, weirlog};
use crate::transactor::Transactor;
use crate::wire::*;

const FIRST: &str = "t-0/00000000000000000000.log";
const LARGE_RECORDS: u8 = 30;
const LARGE_BYTES: usize = 100_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Harm {
    Flip,
    Truncate,
    Delete,
}

impl Harm {
    pub const ALL: [Self; 3] = [Self::Flip, Self::Truncate, Self::Delete];

    pub fn strike(self, path: &Path) {
        let size = fs::metadata(path).unwrap_or_else(|error| panic!("{}: {error}", path.display())).len();
        // A journal's first commit, or else the middle.
        let at = if path.extension().is_some_and(|it| it == "journal") { 60 } else { size / 2 };
        match self {
            Self::Flip => flip_a_bit(path, at as usize),
            Self::Truncate => fs::File::options().write(true).open(path).unwrap().set_len(at).unwrap(),
            Self::Delete => fs::remove_file(path).unwrap(),
        }
    }
}

pub fn flip_a_bit(path: &Path, at: usize) {
    let mut bytes = fs::read(path).unwrap();
    bytes[at] ^= 1;
    fs::write(path, bytes).unwrap();
}

fn copy_dir(from: &Path, to: &Path) {
    fs::remove_dir_all(to).unwrap();
    assert!(Command::new("cp").args(["-a", "--sparse=always"]).args([from, to]).status().unwrap().success());
}

/// `t-0` has three segments and then an aborted transaction. `t-1` has one small record, and `u-0` ten, which
/// came last.
fn stopped_by(signal: &str, overrides: &[&str]) -> Broker {
    let small = ["transaction.state.log.num.partitions=1", "weirlog.disk.reserve.bytes=0"];
    let mut broker = Broker::with(&[overrides, &small].concat());
    let mut client = broker.client();
    // Enough changes for a snapshot of the metadata.
    (0..70).for_each(|n| _ = client.create(&format!("empty{n}"), 1, &[]));
    client.create("t", 2, &[("segment.bytes", "1048576")]);
    client.create("u", 1, &[]);
    (0..LARGE_RECORDS).for_each(|n| _ = client.produce("t", 0, batch(&[&[n; LARGE_BYTES]])));
    client.produce("t", 1, batch(&[b"Lisbon"]));
    let mut transactor = Transactor::new(&mut client, "x");
    transactor.write(&mut client, "t", 0, 0, "aborted");
    transactor.end(&mut client, false);
    assert!(broker.end("TERM").success());
    broker.restart();
    (0..10).for_each(|n| assert_eq!(broker.client().produce("u", 0, batch(&[&[n]])), (0, n.into())));
    broker.end(signal);
    broker
}

pub fn repair_command(broker: &Broker) -> Command {
    let mut command = weirlog();
    command.arg("repair").args(broker.overrides.iter().flat_map(|pair| ["--override", pair]));
    if !broker.overrides.iter().any(|pair| pair.starts_with("log.dirs=")) {
        command.arg("--data-dir").arg(broker.dir.path());
    }
    command
}

/// What it printed to stdout.
#[track_caller]
fn repair(broker: &Broker) -> String {
    stdout_of(&mut repair_command(broker))
}

/// The offsets of the large records that can be read, and whether the partition answered to its end.
fn read_large(broker: &Broker) -> (Vec<i64>, bool) {
    let (mut client, mut offsets, mut next) = (broker.client(), Vec::new(), 0);
    loop {
        let data = client.fetch(&fetch_request("t", &[(0, next)]).with_isolation_level(1)).remove(0);
        for record in records_in(&data).into_iter().filter(|record| record.offset >= next && !record.control)
        {
            if record.transactional {
                assert_eq!(
                    data.aborted_transactions.as_ref().unwrap().len(),
                    1,
                    "an aborted record is shown"
                );
            } else {
                assert!(record.value.unwrap() == vec![record.offset as u8; LARGE_BYTES], "damage is served");
                offsets.push(record.offset);
            }
        }
        next = end_of_batches(&data).unwrap_or(next);
        if data.error_code != 0 || next >= data.high_watermark {
            assert!([0, 5, 6, 56].contains(&data.error_code), "error {}", data.error_code);
            return (offsets, data.error_code == 0);
        }
    }
}

/// The offsets of `t-0` that a repair says are lost.
fn lost(report: &str) -> Vec<i64> {
    let spans = report.lines().filter_map(|line| line.strip_prefix("lost: t-0, offset"));
    let span = |text: &str| {
        let ends: Vec<i64> = text.split(' ').filter_map(|word| word.parse().ok()).collect();
        ends[0]..=ends[ends.len() - 1]
    };
    spans.flat_map(span).collect()
}

/// Starts a repaired broker, which must have all but what the report names, and take records at new offsets.
#[track_caller]
fn assert_repaired(broker: &mut Broker, report: &str) {
    assert_eq!(repair(broker), "", "a second repair");
    broker.restart();
    let kept = (0..LARGE_RECORDS.into()).filter(|offset| !lost(report).contains(offset)).collect();
    assert_eq!(read_large(broker), (kept, true), "{report}");
    let mut client = broker.client();
    assert_eq!(values(&client.read("t", 1, 0)), [b"Lisbon"]);
    assert!(client.read("u", 0, 0).len() == 10 || report.contains("lost: any partition"), "{report}");
    assert_eq!(client.produce("t", 0, batch(&[b"new"])), (0, i64::from(LARGE_RECORDS) + 2));
    Transactor::new(&mut client, "y").write(&mut client, "t", 1, 0, "new");
    assert!(broker.end("TERM").success());
}

/// Runs `check` on the stopped broker after each harm to each file.
fn each_harm(mut broker: Broker, files: &[PathBuf], check: impl Fn(&mut Broker, &str, Harm)) {
    let sound = scratch();
    copy_dir(broker.dir.path(), sound.path());
    for (file, harm) in files.iter().flat_map(|file| Harm::ALL.map(|harm| (file.to_str().unwrap(), harm))) {
        eprintln!("==== {harm:?} {file}");
        harm.strike(&broker.path(file));
        check(&mut broker, file, harm);
        copy_dir(sound.path(), broker.dir.path());
    }
}

#[test]
fn damage_in_a_partition_takes_only_it_offline_and_a_repair_says_what_is_gone() {
    let in_segment = |base: i64, kind: &str| PathBuf::from(format!("t-0/{base:020}.{kind}"));
    let mut files = vec![in_segment(0, "log"), in_segment(10, "log"), in_segment(20, "log")];
    files.extend([in_segment(10, "index"), in_segment(10, "timeindex"), in_segment(20, "txnindex")]);
    files.extend(["t-0/partition.metadata", "t-0/leader-epoch-checkpoint"].map(PathBuf::from));
    each_harm(stopped_by("TERM", &[]), &files, |broker, file, harm| {
        let (is_needed, before) = (file.ends_with(".log") || file.ends_with(".txnindex"), broker.log().len());
        broker.restart();
        let (read, is_whole) = read_large(broker);
        assert_eq!((is_whole, is_needed || read.len() == usize::from(LARGE_RECORDS)), (!is_needed, true));
        if is_needed {
            crate::harness::eventually("it is named", || {
                broker.log()[before..].find(&format!("{file} is damaged"))
            });
        }
        assert_eq!(values(&broker.client().read("t", 1, 0)), [b"Lisbon"]);
        assert_eq!(broker.client().produce("empty0", 0, batch(&[b"a"])), (0, 0));
        broker.end("TERM");

        let report = repair(broker);
        match harm {
            _ if !file.ends_with(".log") => assert!(!report.contains("lost"), "{report}"),
            Harm::Flip => assert_eq!(lost(&report).len(), 1, "{report}"),
            _ => assert!((5..=12).contains(&lost(&report).len()), "{report}"),
        }
        assert_repaired(broker, &report);
    });
}

#[test]
fn damage_to_a_shared_file_is_named_or_harmless_and_a_repair_keeps_every_record() {
    let files =
        ["identity", "metadata.floor", "metadata/log", "metadata/snapshot", "journal/start.checkpoint"];
    let broker = stopped_by("TERM", &[]);
    // Only a shard that has changed something has one.
    let own = ["shard-0.checkpoint", "shard-1.checkpoint"]
        .into_iter()
        .find(|it| broker.path(&format!("journal/{it}")).exists());
    let more =
        ["clean-stop", own.unwrap(), "shard-0.count", "shard-0-0.journal"].map(|it| format!("journal/{it}"));
    let files: Vec<_> = files.iter().map(PathBuf::from).chain(more.map(PathBuf::from)).collect();
    each_harm(broker, &files, |broker, file, _| {
        match broker.try_restart() {
            Err(refusal) => {
                let name = file.strip_suffix("/log").unwrap_or(file);
                assert!(refusal.contains(name) && refusal.contains("`weirlog repair`"), "{refusal}");
            }
            Ok(()) => {
                assert_eq!(read_large(broker).0.len(), usize::from(LARGE_RECORDS));
                broker.end("TERM");
            }
        }
        let report = repair(broker);
        assert!(
            report.lines().all(|line| !line.starts_with("lost") || line.contains("metadata")),
            "{report}"
        );
        assert_repaired(broker, &report);
    });
}

#[test]
fn a_damaged_journal_stops_the_start_after_a_crash_and_a_repair_takes_its_later_commits() {
    // No checkpoint may come between the records and the kill. The more logs have changed, the longer it waits.
    let attempt = |_| {
        let mut broker = stopped_by("TERM", &[]);
        broker.shards = 1;
        broker.restart();
        let mut client = broker.client();
        (0..70).for_each(|n| assert_eq!(client.produce(&format!("empty{n}"), 0, batch(&[b"a"])), (0, 0)));
        broker.end("KILL");
        Harm::Flip.strike(&broker.path("journal/shard-0-0.journal"));
        broker.try_restart().err().map(|refusal| (broker, refusal))
    };
    let (mut broker, refusal) = (0..8).find_map(attempt).expect("it started every time");
    assert!(refusal.contains("shard-0-0.journal is damaged at byte 0"), "{refusal}");
    let report = repair(&broker);
    assert!(report.contains("lost: any partition"), "{report}");
    assert_repaired(&mut broker, &report);
    broker.restart();
    let counts = (0..70).map(|n| broker.client().read(&format!("empty{n}"), 0, 0).len());
    assert!(counts.eq([0].into_iter().chain([1; 69])));
}

#[test]
fn a_shard_that_has_lost_all_its_files_stops_the_start_and_a_repair_owns_up() {
    for (signal, admission) in [("KILL", "lost: any partition"), ("TERM", "unsure:")] {
        let mut broker = stopped_by(signal, &[]);
        for file in broker.path("journal").read_dir().unwrap().map(Result::unwrap) {
            if file.file_name().to_str().unwrap().starts_with("shard-1") {
                fs::remove_file(file.path()).unwrap();
            }
        }
        let refusal = broker.try_restart().unwrap_err();
        assert!(refusal.contains("shard-1.count is damaged"), "{refusal}");
        let report = repair(&broker);
        assert!(report.contains(admission), "{report}");
        assert_repaired(&mut broker, &report);
    }
}

#[test]
fn a_flipped_bit_in_a_count_costs_no_record_after_a_crash() {
    let mut broker = stopped_by("KILL", &[]);
    (0..2).for_each(|shard| Harm::Flip.strike(&broker.path(&format!("journal/shard-{shard}.count"))));
    let report = repair(&broker);
    assert!(report.contains(".count is damaged") && !report.contains("lost:"), "{report}");
    assert_repaired(&mut broker, &report);
}

#[test]
fn without_any_metadata_topics_come_back_from_their_folders_and_keep_every_record() {
    let listeners = [
        "listeners=PLAINTEXT://127.0.0.1:0,CONTROLLER://127.0.0.1:0",
        "controller.listener.names=CONTROLLER",
    ];
    let mut broker = stopped_by(
        "KILL",
        &[&listeners[..], &["node.id=4", "controller.quorum.voters=4@127.0.0.1:1"]].concat(),
    );
    fs::remove_dir_all(broker.path("metadata")).unwrap();
    for folder in ["t-1", "empty0-0"] {
        fs::remove_file(broker.path(folder).join("partition.metadata")).unwrap();
    }
    let report = repair(&broker);
    assert!(
        ["t", "empty0"].iter().all(|it| report.contains(&format!("unsure: topic {it} keeps"))),
        "{report}"
    );
    assert_repaired(&mut broker, &report);
}

#[test]
fn a_repair_does_not_guess_which_node_it_has_been_given() {
    let mut broker = stopped_by("TERM", &[]);
    fs::remove_dir_all(broker.path("metadata")).unwrap();
    fs::remove_file(broker.path("identity")).unwrap();
    let inspected = weirlog().arg("inspect").arg(broker.dir.path()).output().unwrap();
    assert!(!inspected.status.success() && String::from_utf8_lossy(&inspected.stderr).contains("identity"));
    let refusal = repair_command(&broker).output().unwrap();
    assert!(String::from_utf8_lossy(&refusal.stderr).contains("nothing says which node this is"));
    assert!(!refusal.status.success() && !broker.path("identity").exists());
    broker.overrides.push("node.id=0".into());
    let report = repair(&broker);
    assert_repaired(&mut broker, &report);
}

#[test]
fn the_lists_and_tags_of_drives_are_made_again_unless_a_drive_is_missing() {
    let [a, b] = [(); 2].map(|()| scratch());
    let mut broker =
        stopped_by("TERM", &[&format!("log.dirs={},{}", a.path().display(), b.path().display())]);
    for harm in Harm::ALL {
        let list = || a.path().join("drives").read_dir().unwrap().next().unwrap().unwrap().path();
        for file in [&list as &dyn Fn() -> PathBuf, &|| b.path().join("drive")] {
            harm.strike(&file());
            broker.try_restart().unwrap_err();
            assert!(repair(&broker).ends_with("mended: the lists of drives\n"));
        }
    }
    let output = weirlog().args(["repair", "--data-dir"]).arg(a.path()).output().unwrap();
    assert!(!output.status.success() && String::from_utf8_lossy(&output.stderr).contains("mount it"));
    assert_repaired(&mut broker, "");
}

#[test]
fn a_repair_keeps_the_bytes_that_it_takes_out_and_refuses_a_directory_in_use_or_not_ours() {
    let mut broker = stopped_by("TERM", &[]);
    Harm::Flip.strike(&broker.path(FIRST));
    let damaged = fs::read(broker.path(FIRST)).unwrap();
    assert_eq!(lost(&repair(&broker)), [5]);
    let kept = fs::read(broker.path(FIRST).with_extension("lost")).unwrap();
    assert!(kept == damaged[damaged.len() / 2..][..damaged.len() / 10]);

    broker.restart();
    let foreign = scratch();
    fs::create_dir_all(foreign.path().join("journal/of another program")).unwrap();
    for (dir, why) in [(&broker.dir, "is using it"), (&foreign, "is not a broker's data directory")] {
        let output = weirlog().args(["repair", "--data-dir"]).arg(dir.path()).output().unwrap();
        assert!(output.status.code() == Some(1) && String::from_utf8_lossy(&output.stderr).contains(why));
    }
    assert!(foreign.path().join("journal/of another program").exists());
}

#[test]
fn a_lost_change_of_retention_is_noticed_and_deletes_nothing() {
    let mut broker = Broker::with(&["log.retention.check.interval.ms=10"]);
    broker.client().create("t", 1, &[("retention.ms", "1")]);
    let before = fs::read(broker.path("metadata/log")).unwrap();
    let alter = ["topic", "alter", "t", "--config", "retention.ms=-1", "--bootstrap", &broker.address];
    assert!(weirlog().args(alter).status().unwrap().success());
    broker.client().produce("t", 0, batch(&[b"kept"]));
    broker.end("KILL");
    fs::write(broker.path("metadata/log"), before).unwrap();
    broker.try_restart().unwrap_err();
    assert!(repair(&broker).contains("it had retention.ms=1\n"));
    broker.restart();
    let described =
        weirlog().args(["topic", "describe", "t", "--bootstrap", &broker.address]).output().unwrap();
    let described = String::from_utf8(described.stdout).unwrap();
    assert!(
        described.lines().any(|line| line.contains("retention.ms") && line.contains("-1")),
        "{described}"
    );
    assert_eq!(values(&broker.client().read("t", 0, 0)), [b"kept"]);
}

#[test]
fn a_missing_journal_or_a_loss_that_no_checkpoint_can_measure_is_owned_up_to() {
    let broker = stopped_by("KILL", &[]);
    ["journal", "t-1"].into_iter().for_each(|folder| fs::remove_dir_all(broker.path(folder)).unwrap());
    let report = repair(&broker);
    assert!(
        report.contains("lost: any partition") && report.contains("lost: t-1, any records from offset 0"),
        "{report}"
    );
}

#[test]
fn a_missing_folder_is_named_by_inspect_and_by_a_repair_that_has_no_metadata() {
    let mut broker = stopped_by("KILL", &[]);
    fs::remove_dir_all(broker.path("t-1")).unwrap();
    let inspected = weirlog().arg("inspect").arg(broker.dir.path()).output().unwrap();
    let remarks = String::from_utf8_lossy(&inspected.stderr);
    assert!(inspected.status.code() == Some(1) && remarks.contains("t-1 is damaged"), "{remarks}");

    fs::remove_dir_all(broker.path("metadata")).unwrap();
    let report = repair(&broker);
    assert!(report.contains("lost: t-1, offset 0"), "{report}");
    broker.restart();
    assert_eq!(broker.client().produce("t", 1, batch(&[b"new"])), (0, 1));
}
