//! Draws from the run's seed.

use std::ops::Range;
use std::time::Duration;

use crate::platform::Platform;
use crate::platform::sim::Sim;

pub fn within(range: Range<usize>) -> usize {
    range.start + Sim::random() as usize % range.len()
}

pub fn one_in(odds: usize) -> bool {
    within(0..odds) == 0
}

pub fn pick<T: Clone>(choices: &[T]) -> T {
    choices[within(0..choices.len())].clone()
}

pub fn shuffled<T>(mut items: Vec<T>) -> Vec<T> {
    fastrand::Rng::with_seed(Sim::random()).shuffle(&mut items);
    items
}

pub fn millis(range: Range<usize>) -> Duration {
    Duration::from_millis(within(range) as u64)
}

/// Up to `most_ms`, with each order of magnitude about as likely, since races hide at every scale.
pub fn any_time(most_ms: usize) -> Duration {
    let most_micros = (most_ms * 1000) >> within(0..most_ms.ilog2() as usize + 1);
    Duration::from_micros(within(most_micros / 2..most_micros + 1) as u64)
}

pub async fn pause(range_ms: Range<usize>) {
    Sim::sleep(millis(range_ms)).await;
}
