//! Keeps a shard's background writes and cold reads out of the way of its commits.
//!
//! A commit waits for whatever the drive was given before it. Partitions under an even load fall due
//! together, so unpaced they would hand it megabytes at once. Instead each commit earns a little credit, which
//! is spent straight after it, when the next is furthest away. Cold reads are not rationed, but while there
//! are commits the drive gets only a few small ones at a time.
//!
//! A commit's flush also covers what was written in the background, unless a lull has left time to flush that first.

use std::cell::Cell;
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use futures_lite::future::or;

use crate::metrics;
use crate::platform::{Budget, Charge, Platform, Signal, WRITES_EXPECTED};

/// What a sync costs the drive, as bytes written.
pub const SYNC_COST_BYTES: usize = 32 << 10;
/// A commit's bytes are written again to their segments, and a growing journal zeroes as many. The rest is slack.
const CREDIT_PER_BYTE: usize = 3;
/// Large writes cost the least CPU, which counts while commits follow each other without a gap.
const BUSY_PIECE_BYTES: usize = 128 << 10;
/// Small ones delay the next commit least, as its flush covers all that was written before it.
const LULL_PIECE_BYTES: usize = 32 << 10;
/// After so long without a commit, there is nobody to make way for.
const QUIET: Duration = Duration::from_millis(2);

/// Cold reads may have twice as much in flight as commits do, within these bounds, so a reader always gains.
const READ_DEPTH_BYTES: RangeInclusive<usize> = (64 << 10)..=(8 << 20);
const READ_PIECE_MAX_BYTES: usize = 1 << 20;

pub struct Pace {
    /// Below zero after a write that was larger than what was left.
    credit_bytes: Cell<isize>,
    in_flight_bytes: Cell<usize>,
    /// A moving average of what is in flight once a commit has started.
    commit_bytes: Cell<usize>,
    last_commit: Cell<Option<Instant>>,
    /// Moving averages of how long a commit takes, and of the time before it with none in flight.
    commit_time: Cell<Duration>,
    lull: Cell<Duration>,
    hurried: Cell<bool>,
    line: Budget,
    reads: Budget,
    changed: Signal,
    copied: Signal,
}

/// No value counts as more than `QUIET`, so one stall or pause is soon forgotten, and a slow drive gets no extra flush.
fn add_to_average(average: &Cell<Duration>, value: Duration) {
    average.update(|average| (7 * average + value.min(QUIET)) / 8);
}

impl Default for Pace {
    fn default() -> Self {
        Self {
            credit_bytes: Cell::new(0),
            commit_bytes: Cell::new(0),
            in_flight_bytes: Cell::new(0),
            last_commit: Cell::new(None),
            commit_time: Cell::new(Duration::ZERO),
            lull: Cell::new(Duration::ZERO),
            hurried: Cell::new(false),
            line: Budget::new(1),
            reads: Budget::new(*READ_DEPTH_BYTES.end()),
            changed: Signal::default(),
            copied: Signal::default(),
        }
    }
}

impl Pace {
    /// Carries out a commit of so many bytes.
    pub async fn commit<P: Platform, T>(&self, bytes: usize, write: impl Future<Output = T>) -> T {
        let began = P::now();
        add_to_average(&self.lull, self.lull_start().map_or(Duration::ZERO, |start| began - start));
        self.in_flight_bytes.update(|total| total + bytes);
        self.commit_bytes.update(|average| (7 * average + self.in_flight_bytes.get()) / 8);
        let written = write.await;
        let ended = P::now();
        metrics::note_sync(ended - began);
        add_to_average(&self.commit_time, ended - began);
        self.in_flight_bytes.update(|total| total - bytes);
        self.last_commit.set(Some(ended));
        // Credit that was not used lapses, or it would add up to a burst.
        let earned = (CREDIT_PER_BYTE * bytes + SYNC_COST_BYTES) as isize;
        self.credit_bytes.update(|credit| credit.min(0) + earned);
        self.changed.raise();
        written
    }

    /// `None` during a commit, and before the first.
    fn lull_start(&self) -> Option<Instant> {
        self.last_commit.get().filter(|_| self.in_flight_bytes.get() == 0)
    }

    /// Journaled bytes have reached a segment, and may still be in the drive's cache.
    pub fn note_copied(&self) {
        self.copied.raise();
    }

    /// Waits for a copy that leaves time for a flush before the next commit is expected.
    pub async fn until_time_to_flush<P: Platform>(&self) {
        let has_time = |start: Instant| P::now() - start + self.commit_time.get() < self.lull.get();
        loop {
            self.copied.next().await;
            if self.lull_start().is_some_and(has_time) {
                return;
            }
        }
    }

    /// While room is running out, background writes do not wait.
    pub fn set_hurried(&self, hurried: bool) {
        if self.hurried.replace(hurried) != hurried {
            self.changed.raise();
        }
    }

    /// How much is worth a background write at present.
    pub fn piece_bytes(&self) -> usize {
        if self.in_flight_bytes.get() == 0 { LULL_PIECE_BYTES } else { BUSY_PIECE_BYTES }
    }

    fn read_depth_bytes<P: Platform>(&self) -> usize {
        let (least, most) = READ_DEPTH_BYTES.into_inner();
        let expects_commits = self.last_commit.get().is_some_and(|last| P::now() - last < WRITES_EXPECTED);
        if expects_commits { (2 * self.commit_bytes.get()).clamp(least, most) } else { most }
    }

    pub fn read_piece_bytes<P: Platform>(&self) -> usize {
        self.read_depth_bytes::<P>().min(READ_PIECE_MAX_BYTES)
    }

    /// Waits until the drive may have so much more to read. A smaller depth makes each byte count for more.
    pub async fn read_slot<P: Platform>(&self, bytes: usize) -> Charge {
        self.reads.charge(bytes * (self.reads.limit() / self.read_depth_bytes::<P>())).await
    }

    /// Waits for a good moment to write so many bytes, first come first served.
    pub async fn turn<P: Platform>(&self, bytes: usize) {
        let _first = self.line.charge(1).await;
        while self.credit_bytes.get() <= 0 {
            let since_commit = self.last_commit.get().map_or(QUIET, |last| P::now() - last);
            match QUIET.saturating_sub(since_commit) {
                _ if self.hurried.get() => return,
                _ if self.in_flight_bytes.get() > 0 => self.changed.next().await,
                Duration::ZERO => return,
                until_quiet => or(self.changed.next(), P::sleep(until_quiet)).await,
            }
        }
        self.credit_bytes.update(|credit| credit - bytes as isize);
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::FutureExt;

    use super::*;
    use crate::platform::sim::{Disk, Sim};

    fn with_pace(test: impl AsyncFnOnce(&Pace) + 'static) {
        Sim::run(1, Disk::default(), async { test(&Pace::default()).await });
    }

    async fn commit(pace: &Pace, bytes: usize) {
        pace.commit::<Sim, _>(bytes, async {}).await;
    }

    /// How many writes of this size may start at once.
    fn turns_now(pace: &Pace, bytes: usize) -> usize {
        (0..1000).take_while(|_| pace.turn::<Sim>(bytes).now_or_never().is_some()).count()
    }

    #[test]
    fn small_commits_let_one_background_write_through_however_long_none_was_wanted() {
        with_pace(async |pace| {
            for _ in 0..100 {
                commit(pace, 8 << 10).await;
            }
            assert_eq!(turns_now(pace, 64 << 10), 1);
        });
    }

    #[test]
    fn background_writes_keep_up_with_commits_of_any_size() {
        for bytes in [4 << 10, 100 << 10, 4 << 20] {
            with_pace(async move |pace| {
                let mut written = 0;
                for _ in 0..100 {
                    commit(pace, bytes).await;
                    written += pace.piece_bytes() * turns_now(pace, pace.piece_bytes());
                }
                assert!(written > 2 * 100 * bytes, "{written} for commits of {bytes}");
            });
        }
    }

    #[test]
    fn a_background_write_waits_out_a_slow_commit_unless_room_is_running_out() {
        with_pace(async |pace| {
            let mut slow = pin!(pace.commit::<Sim, ()>(4096, std::future::pending()));
            assert!(slow.as_mut().now_or_never().is_none());
            Sim::sleep(10 * QUIET).await;
            assert_eq!(turns_now(pace, 1), 0);
            pace.set_hurried(true);
            assert_eq!(turns_now(pace, 1 << 20), 1000);
        });
    }

    #[test]
    fn pieces_are_small_in_a_lull_and_large_beside_a_commit() {
        with_pace(async |pace| {
            commit(pace, 50 << 10).await;
            assert_eq!(pace.piece_bytes(), 32 << 10);
            let mut next = pin!(pace.commit::<Sim, ()>(4096, std::future::pending()));
            assert!(next.as_mut().now_or_never().is_none());
            assert_eq!(pace.piece_bytes(), 128 << 10);
        });
    }

    #[test]
    fn a_copy_is_flushed_only_if_that_should_end_before_the_next_commit() {
        let micros = Duration::from_micros;
        // How long commits take, the lull between them, and how far into one the copy ends.
        for (commit, lull, copied, is_flushed) in [
            (150, 850, 100, true),
            (150, 850, 750, false),
            (250, 250, 100, false),
            (150, 0, 0, false),
            (5000, 50_000, 100, false),
        ] {
            with_pace(async move |pace| {
                for _ in 0..50 {
                    Sim::sleep(micros(lull)).await;
                    pace.commit::<Sim, _>(4096, Sim::sleep(micros(commit))).await;
                }
                let mut time = pin!(pace.until_time_to_flush::<Sim>());
                assert!(time.as_mut().now_or_never().is_none());
                Sim::sleep(micros(copied)).await;
                pace.note_copied();
                assert_eq!(time.now_or_never().is_some(), is_flushed, "{commit}, {lull}, {copied}");
            });
        }
    }

    #[test]
    fn a_quiet_shard_holds_nothing_back() {
        with_pace(async |pace| {
            commit(pace, 4096).await;
            for _ in 0..3 {
                pace.turn::<Sim>(1 << 20).await;
            }
            assert_eq!(turns_now(pace, 1 << 20), 1000);
        });
    }

    #[test]
    fn cold_reads_shrink_beside_small_commits_and_outrun_large_ones() {
        let in_flight_bytes = |pace: &Pace| {
            let bytes = pace.read_piece_bytes::<Sim>();
            let slots: Vec<_> =
                (0..1000).map_while(|_| pace.read_slot::<Sim>(bytes).now_or_never()).collect();
            slots.len() * bytes
        };
        with_pace(async move |pace| {
            commit(pace, 12 << 10).await;
            assert_eq!(in_flight_bytes(pace), 64 << 10);
            // A commit every 25 ms is a trickle, which leaves the drive to the reader in between.
            Sim::sleep(Duration::from_millis(25)).await;
            assert_eq!(in_flight_bytes(pace), 8 << 20);
            for _ in 0..100 {
                commit(pace, 2 << 20).await;
            }
            assert!(in_flight_bytes(pace) > 2 << 20);
        });
    }
}
