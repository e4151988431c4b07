//! Each rule of the checker, on the smallest history that breaks it and on its nearest innocent twin.

use super::checker::Anomaly::{self, *};
use super::*;

/// One producer's four records at offsets 0 to 3, with keys 0, 1, 0 and 1, and a drain that read them.
fn sound() -> LogHistory {
    let send = |n: u8| Send {
        producer: Some(7),
        acks_all: true,
        key: n % 2,
        is_open: false,
        outcome: Outcome::Ok(Offset(n.into())),
    };
    let consumers = vec![reads(&[(0, 0), (1, 1), (2, 2), (3, 3)])];
    LogHistory { sends: (0..4).map(send).collect(), consumers, drain: Some(0), ..LogHistory::default() }
}

fn reads(records: &[(i64, Value)]) -> Vec<(Offset, Option<Value>)> {
    records.iter().map(|&(offset, value)| (Offset(offset), Some(value))).collect()
}

fn anomalies(history: &History) -> Vec<Anomaly> {
    check(history).into_iter().map(|(_, anomaly)| anomaly).collect()
}

fn judge(edit: impl FnOnce(&mut LogHistory)) -> Vec<Anomaly> {
    let mut log = sound();
    edit(&mut log);
    anomalies(&History { logs: [(PartitionId::default(), log)].into(), ..History::default() })
}

#[test]
fn a_sound_history_passes() {
    assert_eq!(judge(|_| {}), []);
}

#[test]
fn an_offset_has_one_value_unless_only_the_leader_promised_it() {
    let rival =
        |acks_all| Send { producer: None, acks_all, key: 0, is_open: false, outcome: Outcome::Ok(Offset(3)) };
    assert_eq!(judge(|log| log.sends.push(rival(true))), [Conflict(Offset(3), 3, 4)]);
    assert_eq!(judge(|log| log.sends.push(rival(false))), []);
}

#[test]
fn a_value_has_one_offset_unless_the_first_was_deleted() {
    let repeat = |log: &mut LogHistory| log.consumers[0].push((Offset(4), Some(3)));
    assert_eq!(judge(repeat), [Duplicate(3, Offset(3), Offset(4))]);
    let after_deletion = |log: &mut LogHistory| {
        repeat(log);
        log.floor = Offset(4);
    };
    assert_eq!(judge(after_deletion), []);
}

#[test]
fn a_missing_record_is_lost_unseen_or_vanished() {
    let hole = reads(&[(0, 0), (2, 2), (3, 3)]);
    assert_eq!(judge(|log| log.consumers = vec![hole]), [Lost(Offset(1)), PollSkipped(Offset(1))]);
    assert_eq!(judge(|log| log.consumers[0].truncate(3)), [Unseen(Offset(3))]);
    assert_eq!(judge(|log| log.consumers.insert(0, reads(&[(0, 0), (1, 1), (2, 2)]))), [Vanished(Offset(3))]);
    assert_eq!(judge(|log| (log.consumers, log.forfeited) = (vec![Vec::new()], true)), []);
}

#[test]
fn only_what_is_deleted_or_superseded_may_be_gone() {
    let tail = || vec![reads(&[(2, 2), (3, 3)])];
    assert_eq!(judge(|log| (log.consumers, log.floor) = (tail(), Offset(2))), []);
    assert_eq!(judge(|log| (log.consumers, log.floor) = (tail(), Offset(1)))[0], Lost(Offset(1)));
    assert_eq!(judge(|log| (log.consumers, log.compacted) = (tail(), true)), []);
    let without_a_key =
        |log: &mut LogHistory| (log.consumers, log.compacted) = (vec![reads(&[(3, 3)])], true);
    assert_eq!(judge(without_a_key), [Lost(Offset(2)), PollSkipped(Offset(2))]);
}

#[test]
fn what_is_read_was_sent_and_may_have_succeeded() {
    assert_eq!(judge(|log| log.sends[1].outcome = Outcome::Failed), [AbortedRead(Offset(1))]);
    assert_eq!(judge(|log| log.sends[1].outcome = Outcome::Unknown), []);
    assert_eq!(judge(|log| log.consumers[0][1].1 = None), [Garbled(Offset(1))]);
    assert_eq!(judge(|log| log.consumers[0][1].1 = Some(9)), [Garbled(Offset(1))]);
}

#[test]
fn consumers_and_idempotent_producers_only_go_forward() {
    assert_eq!(judge(|log| log.consumers.push(reads(&[(0, 0), (0, 0)]))), [PollWentBack(Offset(0))]);
    assert_eq!(judge(|log| log.consumers.push(reads(&[(0, 0), (3, 3)]))), [PollSkipped(Offset(1))]);
    let swap = |log: &mut LogHistory, producer| {
        log.sends.swap(2, 3);
        log.sends[3].producer = producer;
        log.consumers = vec![reads(&[(0, 0), (1, 1), (2, 3), (3, 2)])];
    };
    assert_eq!(judge(|log| swap(log, Some(7))), [SendWentBack(Offset(2))]);
    assert_eq!(judge(|log| swap(log, Some(8))), []);
}

#[test]
fn a_client_is_never_told_that_its_position_is_wrong() {
    assert_eq!(judge(|log| log.out_of_range = vec![Offset(2)]), [OutOfRange(Offset(2))]);
    assert_eq!(judge(|log| (log.out_of_range, log.floor) = (vec![Offset(2)], Offset(3))), []);
    assert_eq!(judge(|log| log.out_of_sequence = vec![2]), [OutOfSequence(2)]);
    assert_eq!(judge(|log| log.ends = [1, 1, 4, 3].map(Offset).into()), [EndWentBack(Offset(4), Offset(3))]);
}

#[test]
fn a_committed_offset_is_the_last_acknowledged_or_one_in_doubt() {
    let judge = |last| {
        let commits = vec![Outcome::Ok(()), Outcome::Unknown, Outcome::Ok(()), Outcome::Failed];
        let group = GroupHistory { commits, fetched: vec![-1, 0], last: Some(last) };
        anomalies(&History { groups: [("g".into(), group)].into(), ..History::default() })
    };
    assert_eq!([judge(1), judge(2)], [[], []]);
    assert_eq!([judge(-1), judge(0)], [[CommitWentBack(-1, 2)], [CommitWentBack(0, 2)]]);
    assert_eq!([judge(3), judge(4)], [[CommitInvented(3)], [CommitInvented(4)]]);
}

/// The sound log as one transaction with an offset, of which the drain reads so many records.
fn judge_transaction(commit: Outcome<()>, read: usize, last: i64) -> Vec<Anomaly> {
    let (id, mut log) = (PartitionId::default(), LogHistory { transacted: true, ..sound() });
    log.consumers[0].truncate(read);
    let transaction =
        Transaction { writes: (0..4).map(|value| (id, value)).collect(), has_offset: true, commit };
    let transactor =
        TransactorHistory { transactions: vec![transaction], fetched: Vec::new(), last: Some(last) };
    anomalies(&History {
        logs: [(id, log)].into(),
        transactors: [("t".into(), transactor)].into(),
        ..History::default()
    })
}

#[test]
fn a_transaction_shows_whole_or_not_at_all() {
    assert_eq!(judge_transaction(Outcome::Unknown, 4, 0), []);
    assert_eq!(judge_transaction(Outcome::Unknown, 0, -1), []);
    assert_eq!(judge_transaction(Outcome::Unknown, 3, 0), [Unseen(Offset(3))]);
    assert_eq!(judge_transaction(Outcome::Unknown, 4, -1), [CommitWentBack(-1, 0)]);
    assert_eq!(judge_transaction(Outcome::Unknown, 0, 0).len(), 4);
    assert_eq!(judge_transaction(Outcome::Ok(()), 0, -1).len(), 5);
}

#[test]
fn nothing_of_an_open_or_aborted_transaction_is_read() {
    assert_eq!(judge_transaction(Outcome::Failed, 0, -1), []);
    assert_eq!(judge_transaction(Outcome::Failed, 1, 0), [AbortedRead(Offset(0)), CommitInvented(0)]);
    assert_eq!(judge(|log| log.read_early.push(Offset(2))), [OpenRead(Offset(2))]);
}
