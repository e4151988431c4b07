//! A partition's committed log, as leader epochs: an epoch and an offset name one record for ever.

use crate::types::{LeaderEpoch, Offset};

#[derive(Debug, Default)]
pub struct Ledger {
    /// Each epoch that has records, with the first of them.
    runs: Vec<(Offset, LeaderEpoch)>,
    /// The highest watermark that any leader has had.
    pub end: Offset,
}

impl Ledger {
    /// Takes the offsets up to `end` from a leader's log.
    pub fn extend(&mut self, end: Offset, epoch_at: impl Fn(Offset) -> Option<LeaderEpoch>) {
        for offset in (self.end.0..end.0).map(Offset) {
            let epoch =
                epoch_at(offset).filter(|epoch| self.runs.last().is_none_or(|(_, last)| last != epoch));
            self.runs.extend(epoch.map(|epoch| (offset, epoch)));
        }
        self.end = self.end.max(end);
    }

    /// An offset from `start` to `end` at which a log has another record than the committed one. Epochs only
    /// rise, so the two ends of each run tell. A log `with_gaps` counts a gap to the epoch after it.
    pub fn disagreement(
        &self,
        (start, end): (Offset, Offset),
        with_gaps: bool,
        epoch_at: impl Fn(Offset) -> Option<LeaderEpoch>,
    ) -> Option<Offset> {
        let ends = self.runs.iter().skip(1).map(|(first, _)| *first).chain([self.end]);
        self.runs.iter().zip(ends).find_map(|(&(first, epoch), next)| {
            let (first, next) = (first.max(start), next.min(end));
            let differs = |offset: &Offset| match epoch_at(*offset) {
                found if with_gaps => found < Some(epoch),
                found => found != Some(epoch),
            };
            [first, next + -1].into_iter().filter(|_| first < next).find(differs)
        })
    }
}

#[test]
fn a_log_disagrees_only_within_what_it_and_the_ledger_hold() {
    let log = |epochs: &'static [i32]| {
        move |offset: Offset| epochs.get(offset.0 as usize).copied().map(LeaderEpoch)
    };
    let mut ledger = Ledger::default();
    ledger.extend(Offset(2), log(&[0, 0, 1]));
    ledger.extend(Offset(4), log(&[0, 0, 2, 2, 3]));
    let compare = |start, end, with_gaps, epochs| {
        ledger.disagreement((Offset(start), Offset(end)), with_gaps, log(epochs)).map(|offset| offset.0)
    };
    assert_eq!(compare(0, 5, false, &[0, 0, 2, 2, 9]), None);
    assert_eq!(compare(0, 3, false, &[0, 0, 1]), Some(2));
    assert_eq!(compare(0, 2, false, &[0, 0, 1]), None);
    assert_eq!(compare(3, 4, false, &[0, 0, 0, 2]), None);
    assert_eq!(compare(0, 4, true, &[0, 2, 2, 2]), None);
    assert_eq!(compare(0, 4, true, &[0, 0, 0, 2]), Some(2));
}
