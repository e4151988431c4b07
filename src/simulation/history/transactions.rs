//! Atomicity. A transaction counts as committed if its client was told so, or if it may be and anybody saw any
//! of it. Then all of it must be there, and else none, which the rules for single logs find out.

use std::collections::{BTreeMap, BTreeSet};

use super::checker::Anomaly;
use super::{History, LogHistory, Outcome, Transaction, TransactorHistory};
use crate::types::PartitionId;

/// The logs with every write of an uncommitted transaction as one that failed, and what is wrong with offsets.
pub fn resolve(history: &History) -> (BTreeMap<PartitionId, LogHistory>, Vec<(&str, Anomaly)>) {
    let (mut logs, mut found) = (history.logs.clone(), Vec::new());
    let read = history
        .logs
        .iter()
        .flat_map(|(id, log)| log.consumers.iter().flatten().filter_map(|(_, value)| Some((*id, (*value)?))));
    let read: BTreeSet<_> = read.collect();
    for (name, TransactorHistory { transactions, fetched, last }) in &history.transactors {
        let fetched: BTreeSet<_> = fetched.iter().chain(last).copied().collect();
        let mut offsets = BTreeSet::from([-1]);
        for (index, Transaction { writes, has_offset, commit }) in (0..).zip(transactions) {
            let is_seen = || fetched.contains(&index) || writes.iter().any(|write| read.contains(write));
            if *commit == Outcome::Ok(()) || (*commit == Outcome::Unknown && is_seen()) {
                offsets.extend(has_offset.then_some(index));
            } else {
                for (id, value) in writes {
                    logs.get_mut(id).expect("it was started").sends[*value].outcome = Outcome::Failed;
                }
            }
        }
        let mut wrong: Vec<_> =
            fetched.difference(&offsets).map(|offset| Anomaly::CommitInvented(*offset)).collect();
        let behind = last.zip(offsets.last().copied()).filter(|(last, committed)| last < committed);
        wrong.extend(behind.map(|(last, committed)| Anomaly::CommitWentBack(last, committed)));
        found.extend(wrong.into_iter().map(|anomaly| (name.as_str(), anomaly)));
    }
    (logs, found)
}
