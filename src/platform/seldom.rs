//! Keeps a message that may recur from flooding the log.

use std::cell::Cell;
use std::time::{Duration, Instant};

pub struct Seldom {
    interval: Duration,
    last: Cell<Option<Instant>>,
}

impl Seldom {
    pub fn every(interval: Duration) -> Self {
        Self { interval, last: Cell::new(None) }
    }

    /// `true` at most once in each interval.
    pub fn is_due(&self, now: Instant) -> bool {
        let is_due = self.last.get().is_none_or(|last| now >= last + self.interval);
        if is_due {
            self.last.set(Some(now));
        }
        is_due
    }
}
