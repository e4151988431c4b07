//! A set of sequence numbers whose size follows its gaps, not its members.

use std::ops::Range;

use smallvec::SmallVec;

/// Sorted ranges that neither overlap nor touch.
#[derive(Clone, Debug, Default)]
pub struct Ranges(SmallVec<[Range<u64>; 1]>);

impl Ranges {
    pub fn insert(&mut self, new: Range<u64>) {
        if new.is_empty() {
            return;
        }
        let first = self.0.partition_point(|held| held.end < new.start);
        let after = self.0.partition_point(|held| held.start <= new.end);
        if first == after {
            return self.0.insert(first, new);
        }
        self.0[first] = self.0[first].start.min(new.start)..self.0[after - 1].end.max(new.end);
        self.0.drain(first + 1..after);
    }

    /// One past the highest member.
    pub fn end(&self) -> u64 {
        self.0.last().map_or(0, |last| last.end)
    }

    pub fn count(&self) -> u64 {
        self.0.iter().map(|held| held.end - held.start).sum()
    }

    /// The parts of `range` that are not in the set.
    pub fn absent(&self, range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let first = self.0.partition_point(|held| held.end <= range.start);
        let inside = self.0[first..].iter().take_while(move |held| held.start < range.end).cloned();
        let mut from = range.start;
        let gaps = inside
            .chain(std::iter::once(range.end..range.end))
            .map(move |held| std::mem::replace(&mut from, held.end)..held.start);
        gaps.filter(|gap| !gap.is_empty())
    }

    /// How many members are not in `other`.
    pub fn count_outside(&self, other: &Ranges) -> u64 {
        self.0.iter().flat_map(|held| other.absent(held.clone())).map(|gap| gap.end - gap.start).sum()
    }

    #[cfg(test)]
    pub fn pieces(&self) -> usize {
        self.0.len()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn ranges_agree_with_a_plain_set() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut ranges, mut set) = (Ranges::default(), BTreeSet::new());
            for _ in 0..30 {
                let start = random.u64(0..100);
                let new = start..start + random.u64(0..12);
                let expected: Vec<u64> = new.clone().filter(|&member| set.insert(member)).collect();
                assert_eq!(ranges.absent(new.clone()).flatten().collect::<Vec<_>>(), expected, "seed {seed}");
                ranges.insert(new);
                assert_eq!(ranges.count(), set.len() as u64, "seed {seed}");
                assert!(ranges.0.is_sorted_by(|low, high| low.end < high.start), "seed {seed}");
            }
        }
    }
}
