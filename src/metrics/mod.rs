//! What each thread counts as it works. Counting touches only that thread's memory; a scrape asks for a copy.

mod exposition;

use std::cell::RefCell;
use std::time::Duration;

pub use exposition::Exposition;

/// The upper bounds of a histogram's buckets.
const BOUNDS_US: [u64; 18] = [
    50, 100, 250, 500, 1000, 2500, 5000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000, 1_000_000,
    2_500_000, 5_000_000, 10_000_000, 30_000_000,
];

#[derive(Clone, Default)]
pub struct Histogram {
    /// The last is for what lies beyond every bound.
    counts: [u64; BOUNDS_US.len() + 1],
    sum: Duration,
}

impl Histogram {
    fn record(&mut self, time: Duration) {
        self.counts[BOUNDS_US.partition_point(|bound| Duration::from_micros(*bound) < time)] += 1;
        self.sum += time;
    }

    pub fn add(&mut self, other: &Self) {
        self.counts.iter_mut().zip(other.counts).for_each(|(own, more)| *own += more);
        self.sum += other.sum;
    }

    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }
}

#[derive(Clone, Default)]
pub struct Counts {
    /// By the request's key.
    pub requests: Vec<Histogram>,
    pub syncs: Histogram,
    pub cache_hits: u64,
    pub cache_misses: u64,
    pub failed_authentications: u64,
    pub denials: u64,
    /// By `Ending`.
    pub transactions: [u64; 3],
}

#[derive(Clone, Copy)]
pub enum Ending {
    Committed,
    Aborted,
    TimedOut,
}

thread_local! {
    static COUNTS: RefCell<Counts> = RefCell::default();
}

pub fn of_this_thread() -> Counts {
    COUNTS.with_borrow(Clone::clone)
}

pub fn note_request(key: i16, time: Duration) {
    COUNTS.with_borrow_mut(|counts| {
        if counts.requests.len() <= key as usize {
            counts.requests.resize_with(key as usize + 1, Histogram::default);
        }
        counts.requests[key as usize].record(time);
    });
}

pub fn note_sync(time: Duration) {
    COUNTS.with_borrow_mut(|counts| counts.syncs.record(time));
}

pub fn note_read(is_from_memory: bool) {
    COUNTS.with_borrow_mut(|counts| {
        *if is_from_memory { &mut counts.cache_hits } else { &mut counts.cache_misses } += 1
    });
}

pub fn note_failed_authentication() {
    COUNTS.with_borrow_mut(|counts| counts.failed_authentications += 1);
}

pub fn note_transaction(ending: Ending) {
    COUNTS.with_borrow_mut(|counts| counts.transactions[ending as usize] += 1);
}

pub fn note_denial() {
    COUNTS.with_borrow_mut(|counts| counts.denials += 1);
}
