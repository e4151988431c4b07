//! The search for the highest rate that keeps a p99: doubling or halving until one rate keeps it and another
//! does not, and then bisection.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

const STEPS_MAX: usize = 20;
/// The search ends when the lowest rate that missed is within this share of the highest that kept the target.
const PRECISION: f64 = 0.05;

#[derive(Serialize, Deserialize)]
pub struct Sweep {
    pub target_p99_us: u64,
    /// The highest rate that kept the target, if any did.
    pub best_rate: Option<u64>,
    /// Whether a rate just above the best missed the target. If not, a higher one may keep it.
    pub converged: bool,
    pub steps: Vec<Step>,
}

#[derive(Serialize, Deserialize)]
pub struct Step {
    pub rate: u64,
    pub records_per_second: f64,
    pub p99_us: Option<u64>,
    pub saturated: bool,
    /// Whether one of the generator's threads was nearly saturated.
    pub generator_bound: bool,
    pub errors: u64,
    pub met: bool,
}

impl Step {
    pub fn outcome(&self) -> &'static str {
        match self {
            Self { met: true, .. } => "met",
            Self { generator_bound: true, .. } => "missed: generator at its limit",
            Self { saturated: true, .. } => "missed: saturated",
            Self { errors: 1.., .. } => "missed: errors",
            _ => "missed",
        }
    }
}

impl Sweep {
    pub(super) fn new(target_p99_us: u64) -> Self {
        Self { target_p99_us, best_rate: None, converged: false, steps: Vec::new() }
    }

    pub(super) fn add(&mut self, step: Step) {
        self.best_rate = self.best_rate.max(step.met.then_some(step.rate));
        self.steps.push(step);
        self.converged = self.best_rate.zip(self.lowest_miss()).is_some_and(|(best, miss)| {
            miss.saturating_sub(best) <= ((best as f64 * PRECISION) as u64).max(1)
        });
    }

    fn lowest_miss(&self) -> Option<u64> {
        self.steps.iter().filter(|step| !step.met).map(|step| step.rate).min()
    }

    /// `None` once the search is over.
    pub(super) fn next_rate(&self, allowed: &RangeInclusive<u64>) -> Option<u64> {
        let rate = match (self.best_rate, self.lowest_miss()) {
            _ if self.converged || self.steps.len() >= STEPS_MAX => None,
            (Some(best), Some(miss)) => Some(best.midpoint(miss)),
            (Some(best), None) => Some(best * 2).filter(|rate| rate <= allowed.end()),
            (None, miss) => miss.map(|miss| miss / 2).filter(|rate| rate >= allowed.start()),
        };
        rate.filter(|&rate| rate > 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Against a broker that keeps the target up to `capacity`.
    fn search(first: u64, capacity: u64) -> Sweep {
        let (mut sweep, mut next) = (Sweep::new(5000), Some(first));
        while let Some(rate) = next {
            let (met, records_per_second) = (rate <= capacity, rate as f64);
            let (p99_us, saturated, generator_bound, errors) = (None, false, false, 0);
            sweep.add(Step { rate, records_per_second, p99_us, saturated, generator_bound, errors, met });
            next = sweep.next_rate(&(100..=u64::MAX));
        }
        sweep
    }

    #[test]
    fn the_highest_rate_is_found_to_a_twentieth_from_above_or_below() {
        for (first, capacity) in [(1000, 777_000), (1000, 1000), (500_000, 3210)] {
            let sweep = search(first, capacity);
            assert!(sweep.converged);
            assert!((capacity * 95 / 100..=capacity).contains(&sweep.best_rate.unwrap()));
        }
    }

    #[test]
    fn a_search_that_cannot_succeed_ends_and_claims_nothing() {
        let hopeless = search(1000, 0);
        assert_eq!(
            (hopeless.best_rate, hopeless.lowest_miss(), hopeless.converged),
            (None, Some(125), false)
        );
        let endless = search(1000, u64::MAX);
        assert_eq!((endless.steps.len(), endless.converged), (STEPS_MAX, false));
    }
}
