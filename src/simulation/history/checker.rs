//! Finds what no correct cluster could have told its clients. `acks=1` promises nothing that outlives a leader.

use std::collections::{BTreeMap, BTreeSet};

use super::{GroupHistory, History, LogHistory, Outcome, Value, transactions};
use crate::types::Offset;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Anomaly {
    /// One offset, two values.
    Conflict(Offset, Value, Value),
    /// One value, two offsets.
    Duplicate(Value, Offset, Offset),
    /// Acknowledged and never read, though a later offset was.
    Lost(Offset),
    /// Acknowledged, and beyond all that was ever read.
    Unseen(Offset),
    /// Read once, and gone after healing.
    Vanished(Offset),
    /// A write that surely failed, or was aborted, was read.
    AbortedRead(Offset),
    /// A record of an open transaction was read as committed.
    OpenRead(Offset),
    /// Bytes that nobody sent.
    Garbled(Offset),
    /// A consumer passed over this offset.
    PollSkipped(Offset),
    PollWentBack(Offset),
    /// A producer's record lies before one that it sent earlier.
    SendWentBack(Offset),
    OutOfRange(Offset),
    OutOfSequence(Value),
    EndWentBack(Offset, Offset),
    /// OffsetFetch gave an offset that was never committed.
    CommitInvented(i64),
    /// After healing, with the last that was acknowledged.
    CommitWentBack(i64, i64),
}

/// Every anomaly, with the name of its partition, group or transactional id.
pub fn check(history: &History) -> Vec<(&str, Anomaly)> {
    let (resolved, of_transactors) = transactions::resolve(history);
    let logs = history.logs.iter().map(|(id, log)| (log.name.as_str(), check_log(&resolved[id])));
    let groups = history.groups.iter().map(|(name, group)| (name.as_str(), check_group(group)));
    logs.chain(groups)
        .flat_map(|(name, found)| found.into_iter().map(move |one| (name, one)))
        .chain(of_transactors)
        .collect()
}

/// Where each record is, by every promise and every read.
struct Places<'a> {
    log: &'a LogHistory,
    values: BTreeMap<Offset, Value>,
    offsets: BTreeMap<Value, Offset>,
    latest_of_key: BTreeMap<u8, Offset>,
}

fn check_log(log: &LogHistory) -> Vec<Anomaly> {
    let mut found: Vec<_> = log.read_early.iter().map(|&at| Anomaly::OpenRead(at)).collect();
    for &(offset, value) in log.consumers.iter().flatten() {
        match value.and_then(|value| log.sends.get(value)) {
            None => found.push(Anomaly::Garbled(offset)),
            Some(send) if send.outcome == Outcome::Failed => found.push(Anomaly::AbortedRead(offset)),
            Some(_) => {}
        }
    }
    if log.forfeited {
        return found;
    }
    let places = Places::gather(log, &mut found);
    places.check_losses(&mut found);
    places.check_send_order(&mut found);
    log.consumers.iter().for_each(|records| places.check_polls(records, &mut found));
    found.extend(log.out_of_range.iter().filter(|&&at| at >= log.floor).map(|&at| Anomaly::OutOfRange(at)));
    found.extend(log.out_of_sequence.iter().map(|&value| Anomaly::OutOfSequence(value)));
    let falls = log.ends.windows(2).filter(|pair| pair[1] < pair[0]);
    found.extend(falls.map(|pair| Anomaly::EndWentBack(pair[0], pair[1])));
    found
}

impl<'a> Places<'a> {
    fn gather(log: &'a LogHistory, found: &mut Vec<Anomaly>) -> Self {
        let promised = log.sends.iter().enumerate().filter_map(|(value, send)| match send.outcome {
            Outcome::Ok(offset) if send.acks_all => Some((offset, value)),
            _ => None,
        });
        let read = log.consumers.iter().flatten().filter_map(|&(offset, value)| Some((offset, value?)));
        let sightings: BTreeSet<_> = promised.chain(read).filter(|(_, it)| *it < log.sends.len()).collect();
        let mut places =
            Self { log, values: BTreeMap::new(), offsets: BTreeMap::new(), latest_of_key: BTreeMap::new() };
        for (offset, value) in sightings {
            if let Some(other) = places.values.insert(offset, value) {
                found.push(Anomaly::Conflict(offset, other, value));
            }
            // A replica that began above a deleted batch cannot know it for a retry, in Kafka as here.
            if let Some(first) = places.offsets.insert(value, offset).filter(|first| *first >= log.floor) {
                found.push(Anomaly::Duplicate(value, first, offset));
            }
            places.latest_of_key.insert(log.sends[value].key, offset);
        }
        places
    }

    fn may_be_gone(&self, offset: Offset) -> bool {
        let is_superseded = |value: &Value| self.latest_of_key[&self.log.sends[*value].key] > offset;
        let LogHistory { floor, compacted, transacted, .. } = *self.log;
        offset < floor
            || self
                .values
                .get(&offset)
                .map_or(compacted || transacted, |value| compacted && is_superseded(value))
    }

    fn check_losses(&self, found: &mut Vec<Anomaly>) {
        let Some(drain) = self.log.drain else { return };
        let drained: BTreeSet<_> = self.log.consumers[drain].iter().map(|(offset, _)| *offset).collect();
        let read: BTreeSet<_> = self.log.consumers.iter().flatten().map(|(offset, _)| *offset).collect();
        let missing = self.values.keys().filter(|&&at| !drained.contains(&at) && !self.may_be_gone(at));
        found.extend(missing.map(|&offset| match read.range(offset..).next() {
            Some(&next) if next == offset => Anomaly::Vanished(offset),
            Some(_) => Anomaly::Lost(offset),
            None => Anomaly::Unseen(offset),
        }));
    }

    fn check_send_order(&self, found: &mut Vec<Anomaly>) {
        let mut reached = BTreeMap::new();
        for (&value, &offset) in &self.offsets {
            if let Some(producer) = self.log.sends[value].producer
                && reached.insert(producer, offset).is_some_and(|earlier| earlier > offset)
                && offset >= self.log.floor
            {
                found.push(Anomaly::SendWentBack(offset));
            }
        }
    }

    fn check_polls(&self, records: &[(Offset, Option<Value>)], found: &mut Vec<Anomaly>) {
        let mut next = Offset(0);
        for &(offset, _) in records {
            if offset < next {
                found.push(Anomaly::PollWentBack(offset));
            }
            // The bound keeps a wild offset from taking for ever.
            let mut passed =
                (next.max(self.log.floor).0..offset.0).map(Offset).take(self.log.sends.len() + 1);
            found.extend(passed.find(|&at| !self.may_be_gone(at)).map(Anomaly::PollSkipped));
            next = offset + 1;
        }
    }
}

fn check_group(group: &GroupHistory) -> Vec<Anomaly> {
    let outcome = |offset: i64| group.commits.get(usize::try_from(offset).ok()?).copied();
    let is_invented =
        |offset: &&i64| **offset != -1 && outcome(**offset).is_none_or(|it| it == Outcome::Failed);
    let invented = group.fetched.iter().chain(&group.last).filter(is_invented);
    let mut found: Vec<_> = invented.map(|&offset| Anomaly::CommitInvented(offset)).collect();
    let promised = group.commits.iter().rposition(|outcome| *outcome == Outcome::Ok(()));
    // A commit that was given up on may still arrive, after later ones.
    if let Some((last, promised)) = group.last.zip(promised)
        && last < promised as i64
        && outcome(last) != Some(Outcome::Unknown)
    {
        found.push(Anomaly::CommitWentBack(last, promised as i64));
    }
    found
}
