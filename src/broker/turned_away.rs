//! The producers that were lately told to try a batch again.
//!
//! A partition lets a producer that it does not know start at any sequence. If it became able to append
//! between two pipelined batches, it would take the second and then refuse the first for good. The lock is
//! taken only for a refusal and for such a start.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::time::{Duration, Instant};

const TURNED_AWAY_MAX: usize = 1024;
/// Longer than the batches that a producer sent together take to arrive.
const TURNED_AWAY_FOR: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct TurnedAway(Mutex<VecDeque<(i64, Instant)>>);

impl TurnedAway {
    pub fn note(&self, producer: i64, now: Instant) {
        let mut recent = self.0.lock().expect("a panic aborts");
        recent.retain(|(other, when)| *other != producer && now < *when + TURNED_AWAY_FOR);
        if recent.len() == TURNED_AWAY_MAX {
            recent.pop_front();
        }
        recent.push_back((producer, now));
    }

    pub fn has(&self, producer: i64, now: Instant) -> bool {
        let recent = self.0.lock().expect("a panic aborts");
        recent.iter().any(|(other, when)| *other == producer && now < *when + TURNED_AWAY_FOR)
    }
}
