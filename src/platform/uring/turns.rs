//! Keeps a busy executor looking at completions and at wakes from other threads.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::thread;
use std::time::{Duration, Instant};

use futures_lite::future;

use crate::platform::WRITES_EXPECTED;

/// How long tasks may run between two looks.
const TURN: Duration = Duration::from_micros(500);
/// The same for bulk work on a shard that writes. A produce needs several looks, and waits a turn for each.
const SHORT_TURN: Duration = Duration::from_micros(50);
/// For how much of a turn it looks for new requests. Completions, timers and other threads wait meanwhile.
const TAKING_TURN: Duration = Duration::from_micros(200);
/// More than the tasks that pass a request on from its socket to a write, or a finished write back to a socket.
const HANDOVERS: usize = 8;

thread_local! {
    static HAS_UNSUBMITTED_WRITE: Cell<bool> = const { Cell::new(false) };
    static TURN_START: Cell<Instant> = Cell::new(Instant::now());
    static LAST_WRITE: Cell<Option<Instant>> = const { Cell::new(None) };
}

pub fn note_write() {
    let now = Instant::now();
    LAST_WRITE.set(Some(now));
    notice_poll(now);
    HAS_UNSUBMITTED_WRITE.set(true);
}

/// Whether the executor may take on more requests before it next polls, which costs several system calls.
pub fn may_take_more() -> bool {
    let now = Instant::now();
    notice_poll(now);
    !HAS_UNSUBMITTED_WRITE.get() && now < TURN_START.get() + TAKING_TURN
}

pub fn expects_writes() -> bool {
    LAST_WRITE.get().is_some_and(|last| last.elapsed() < WRITES_EXPECTED)
}

pub async fn share_core() {
    if is_turn_over(TURN) {
        end_turn().await;
    }
}

pub async fn make_way() {
    if !expects_writes() {
        return share_core().await;
    }
    if is_turn_over(SHORT_TURN) {
        let_others_finish().await;
        // Or a busy shard would use up the whole of each turn, and leave this task one step for each poll.
        TURN_START.set(Instant::now());
    }
}

/// Ends the turn, and lets the tasks of this queue see to the requests and completions that had arrived.
async fn let_others_finish() {
    // A kernel thread on this CPU completes each synced write, and could wait milliseconds for our time slice to end.
    // It goes first, so that the poll finds what it did.
    thread::yield_now();
    end_turn().await;
    // The poll wakes this task ahead of those that it found work for.
    for _ in 0..HANDOVERS {
        future::yield_now().await;
    }
    if HAS_UNSUBMITTED_WRITE.get() {
        end_turn().await;
    }
}

/// Returns once the executor has run out of tasks, submitted its I/O and collected completions.
pub async fn after_poll() {
    let mut delay = Duration::from_micros(1);
    // A timer that is due when it is first polled does not wait, and one interrupt is enough for that.
    while !has_waited_for(glommio::timer::sleep(delay)).await {
        delay *= 2;
    }
}

async fn has_waited_for(future: impl Future<Output = ()>) -> bool {
    let (mut future, mut polls) = (pin!(future), 0);
    poll_fn(|context| {
        polls += 1;
        future.as_mut().poll(context).map(|()| polls > 1)
    })
    .await
}

fn is_turn_over(turn: Duration) -> bool {
    let now = Instant::now();
    now > TURN_START.get() + turn && !notice_poll(now)
}

/// Every task that comes here waits for a timer. With no task ready the executor submits its I/O and collects
/// completions, and then the timers start the next turn.
async fn end_turn() {
    let turn_start = TURN_START.get();
    after_poll().await;
    if TURN_START.get() == turn_start {
        has_polled();
        start_turn(Instant::now());
    }
}

fn start_turn(now: Instant) {
    TURN_START.set(now);
    HAS_UNSUBMITTED_WRITE.set(false);
}

/// Starts a new turn if the executor has polled, and returns whether it had.
fn notice_poll(now: Instant) -> bool {
    has_polled().then(|| start_turn(now)).is_some()
}

/// Whether the executor has run out of tasks and collected completions since the last call. Doing so costs
/// several system calls, so a turn in which it happened anyway needs no pause at its end.
fn has_polled() -> bool {
    // Reading the statistics resets them, and the run time is added only between rounds of tasks.
    !glommio::executor().executor_stats().total_runtime().is_zero()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::platform::uring::start;

    #[test]
    fn a_timer_that_is_already_due_does_not_count_as_a_wait() {
        let test = async || {
            let due = glommio::timer::Timer::new(Duration::ZERO);
            assert!(!has_waited_for(async { _ = due.await }).await);
            assert!(has_waited_for(future::yield_now()).await);
        };
        start("test", None, test).unwrap().join();
    }

    #[test]
    fn bulk_work_goes_on_only_after_the_tasks_that_a_poll_wakes_have_submitted_their_write() {
        let test = async || {
            let request = glommio::spawn_local(async {
                glommio::timer::sleep(TURN).await;
                for _ in 0..4 {
                    future::yield_now().await;
                }
                note_write();
            });
            future::yield_now().await;
            // The request arrives during a step of the bulk work.
            thread::sleep(4 * TURN);
            let_others_finish().await;
            assert!(LAST_WRITE.get().is_some() && !HAS_UNSUBMITTED_WRITE.get());
            request.await;
        };
        start("test", None, test).unwrap().join();
    }

    #[test]
    fn new_requests_never_hold_back_a_write_and_are_taken_for_part_of_a_turn() {
        let test = async || {
            after_poll().await;
            assert!(may_take_more());
            note_write();
            assert!(!may_take_more());
            after_poll().await;
            assert!(may_take_more());
            thread::sleep(TAKING_TURN);
            assert!(!may_take_more());
        };
        start("test", None, test).unwrap().join();
    }
}
