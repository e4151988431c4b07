//! Keeps a busy executor looking at completions and at wakes from other threads.

use std::cell::Cell;
use std::thread;
use std::time::{Duration, Instant};

use crate::platform::WRITES_EXPECTED;

/// How long tasks may run between two looks.
const TURN: Duration = Duration::from_micros(500);
/// The same for bulk work on a shard that writes. A produce needs several looks, and waits a turn for each.
const SHORT_TURN: Duration = Duration::from_micros(50);

thread_local! {
    static TURN_START: Cell<Instant> = Cell::new(Instant::now());
    static LAST_WRITE: Cell<Option<Instant>> = const { Cell::new(None) };
}

pub fn note_write() {
    LAST_WRITE.set(Some(Instant::now()));
}

pub fn expects_writes() -> bool {
    LAST_WRITE.get().is_some_and(|last| last.elapsed() < WRITES_EXPECTED)
}

pub async fn share_core() {
    end_turn_after(TURN).await;
}

pub async fn make_way() {
    if !expects_writes() {
        return share_core().await;
    }
    // A kernel thread on this CPU completes each synced write, and could wait milliseconds for our time slice to end.
    if end_turn_after(SHORT_TURN).await {
        thread::yield_now();
    }
}

/// Returns once the executor has run out of tasks, submitted its I/O and collected completions.
pub async fn after_poll() {
    glommio::timer::sleep(Duration::from_micros(1)).await;
}

/// Once the turn is over, every task that comes here waits for a timer. With no task ready the executor
/// submits its I/O and collects completions, and then the timers start the next turn. Returns whether it waited.
async fn end_turn_after(turn: Duration) -> bool {
    let (now, turn_start) = (Instant::now(), TURN_START.get());
    if now <= turn_start + turn {
        return false;
    }
    if has_polled() {
        TURN_START.set(now);
        return false;
    }
    after_poll().await;
    if TURN_START.get() == turn_start {
        has_polled();
        TURN_START.set(Instant::now());
    }
    true
}

/// Whether the executor has run out of tasks and collected completions since the last call. Doing so costs
/// several system calls, so a turn in which it happened anyway needs no pause at its end.
fn has_polled() -> bool {
    // Reading the statistics resets them, and the run time is added only between rounds of tasks.
    !glommio::executor().executor_stats().total_runtime().is_zero()
}
