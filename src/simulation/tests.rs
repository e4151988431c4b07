//! The cluster survives its seeds, a seed replays alike, and a cluster with a bug does not survive.

use std::collections::BTreeMap;
use std::ops::Range;

use super::run::Rigging;
use super::scenario::Trouble;
use super::seeds::{self, Verdict, judge, sweep};
use crate::platform::Bug;

const SEEDS: Range<u64> = 0..300;
const FAILURES_SHOWN: usize = 10;
/// Any change to the broker changes what a seed does, so a planted bug's known seed may need replacing.
const SEARCH: Range<u64> = 0..2000;

#[test]
fn seeds_keep_every_promise() {
    if let Some(seed) = seeds::to_replay() {
        return println!("{:?}", judge(seed, Rigging::default(), true).unwrap());
    }
    let range = seeds::wanted().unwrap_or(SEEDS);
    let (mut failures, mut acknowledged, mut struck) = (Vec::new(), 0, BTreeMap::<_, usize>::new());
    let mut transactions = 0;
    sweep(range.clone(), Rigging::default(), |seed, verdict| {
        match verdict {
            Ok(summary) => {
                acknowledged += summary.acknowledged;
                transactions += summary.transactions;
                summary.struck.into_iter().for_each(|trouble| *struck.entry(trouble).or_default() += 1);
            }
            Err(why) => failures.push(format!("seed {seed}: {why}\nreplay: {}", seeds::replay_command(seed))),
        }
        failures.len() < FAILURES_SHOWN
    });
    assert!(failures.is_empty(), "\n{}", failures.join("\n\n"));
    println!(
        "seeds {range:?}: {acknowledged} records acknowledged and {transactions} transactions committed, through {struck:?}"
    );
    let count = range.count();
    if count >= SEEDS.count() {
        assert!(acknowledged > 100 * count, "too few writes succeeded");
        assert!(transactions > 2 * count, "too few transactions were committed");
        assert_eq!(
            Trouble::ALL.iter().find(|trouble| !struck.contains_key(trouble)),
            None,
            "it never struck"
        );
    }
}

#[test]
fn one_seed_gives_one_trace() {
    let twice = |seed| [false, true].map(|logs| judge(seed, Rigging::default(), logs).unwrap());
    let runs = [1, 2, 3, 4].map(twice);
    assert!(runs.iter().all(|[first, second]| first == second));
    assert!(runs.windows(2).all(|pair| pair[0][0].trace != pair[1][0].trace));
}

/// Asserts that some seed fails with a message that starts with `sign`, and passes without the bug.
fn assert_caught(bug: Bug, sign: &str, known_seed: u64) {
    let rigging = Rigging { bug: Some(bug), unmonitored: sign.starts_with("history") };
    let shows = |seed, verdict: Verdict| {
        verdict.is_err_and(|why| why.starts_with(sign))
            && judge(seed, Rigging { bug: None, ..rigging }, false).is_ok()
    };
    let mut found = Some(known_seed).filter(|&seed| shows(seed, judge(seed, rigging, false)));
    if found.is_none() {
        sweep(SEARCH, rigging, |seed, verdict| {
            found = found.or(shows(seed, verdict).then_some(seed));
            found.is_none()
        });
    }
    println!("{bug:?} shows as {sign:?} with seed {}", found.expect("no seed shows the bug"));
}

#[test]
fn a_skipped_sync_is_caught() {
    assert_caught(Bug::SkipSync, "history", 421);
}

#[test]
fn acknowledging_before_the_watermark_is_caught() {
    assert_caught(Bug::AcknowledgeEarly, "history", 4);
    assert_caught(Bug::AcknowledgeEarly, "P4: a client", 0);
}

#[test]
fn truncating_to_the_watermark_is_caught() {
    assert_caught(Bug::TruncateToWatermark, "P1", 3);
}

#[test]
fn a_follower_without_producer_state_is_caught() {
    assert_caught(Bug::FollowerForgetsProducers, "history", 4);
}

#[test]
fn admitting_a_stale_broker_epoch_is_caught() {
    assert_caught(Bug::AdmitStaleBroker, "P1", 4);
}

#[test]
fn not_waiting_for_a_proposed_follower_is_caught() {
    assert_caught(Bug::IgnoreProposed, "P2", 0);
}

#[test]
fn overlooking_divergence_is_caught() {
    assert_caught(Bug::OverlookDivergence, "P3", 13);
}

#[test]
fn a_stable_offset_that_is_one_too_high_is_caught() {
    assert_caught(Bug::StableOffByOne, "history", 0);
}

#[test]
fn electing_a_replica_that_is_behind_is_caught() {
    assert_caught(Bug::ElectAnyone, "P4: a leader", 3);
}
