//! Starts glommio executors, each on a thread of its own with a task queue for each priority.

use std::cell::Cell;
use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::mpsc;
use std::task::{Poll, Waker};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use glommio::timer::Timer;
use glommio::{Latency, LocalExecutorBuilder, Placement, Shares, TaskQueueHandle};

use super::{host, lent, readiness};
use crate::platform::Priority;

/// glommio's own preemption timer, set so that it never fires. If it fires before the first task of a round
/// has run, as it does when the thread loses its CPU just then, glommio goes to sleep with tasks ready.
/// `share_core` does its job instead.
const NEVER: Duration = Duration::from_secs(3600);

/// Any other late timer could have the same effect, so no executor sleeps for longer than this.
const SLEEP_MAX: Duration = Duration::from_secs(1);

/// glommio's smallest registered pool. Our buffers cross threads, so they cannot come from it.
const REGISTERED_BYTES: usize = 64 << 10;

thread_local! {
    static QUEUES: Cell<Option<[TaskQueueHandle; 3]>> = const { Cell::new(None) };

}

/// A running executor.
pub struct Executor<T>(JoinHandle<Option<T>>);

impl<T> Executor<T> {
    /// Waits for the executor's main task, and returns its result.
    pub fn join(self) -> T {
        let result = self.0.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        result.expect("an executor that started has a result")
    }
}

/// Runs `main` on a new thread, pinned to `cpu` if one is given. The executor ends when `main` does.
pub fn start<T: Send + 'static>(
    name: &str,
    cpu: Option<usize>,
    main: impl AsyncFnOnce() -> T + Send + 'static,
) -> io::Result<Executor<T>> {
    host::check_io_uring()?;
    let (started, outcome) = mpsc::channel();
    let thread = thread::Builder::new().name(name.to_owned()).spawn(move || {
        // Pinned by hand: glommio's placement reads a CPU topology that containers may hide.
        let pinned = cpu.map_or(Ok(()), host::pin_thread);
        let made = pinned.and_then(|()| {
            let builder = LocalExecutorBuilder::new(Placement::Unbound);
            let made = builder.io_memory(REGISTERED_BYTES).preempt_timer(NEVER).make();
            Ok((made.map_err(|error| host::explain_ring_failure(&error.to_string()))?, readiness::start()?))
        });
        let (executor, watch_sockets) = match made {
            Ok(made) => made,
            Err(error) => return started.send(Err(error)).ok().and(None),
        };
        started.send(Ok(())).ok()?;
        Some(executor.run(async {
            create_queues();
            spawn(Priority::Foreground, watch_sockets);
            spawn(Priority::Foreground, lent::take_back());
            spawn(Priority::Foreground, async {
                loop {
                    glommio::timer::sleep(SLEEP_MAX).await;
                }
            });
            main().await
        }))
    })?;
    outcome.recv().map_err(|_| io::Error::other("an executor thread died while starting"))??;
    Ok(Executor(thread))
}

fn create_queues() {
    let executor = glommio::executor();
    let queue =
        |shares, name| executor.create_task_queue(Shares::Static(shares), Latency::NotImportant, name);
    QUEUES.set(Some([executor.current_task_queue(), queue(250, "cold reads"), queue(50, "housekeeping")]));
}

pub(super) fn spawn(priority: Priority, task: impl Future<Output = ()> + 'static) {
    let queue = QUEUES.get().expect("tasks are spawned from an executor")[priority as usize];
    glommio::spawn_local_into(task, queue).expect("task queues are never removed").detach();
}

/// glommio files a timer anew whenever it is polled, and a task polls its time limits on every wake.
pub(super) async fn sleep(time: Duration) {
    // `Instant` overflows on the longest durations that settings allow.
    const TEN_YEARS: Duration = Duration::from_secs(10 * 365 * 86_400);
    let time = time.min(TEN_YEARS);
    // Taken first, so that it has passed when the timer fires.
    let due = Instant::now() + time;
    let (mut timer, mut filed) = (Timer::new(time), None::<Waker>);
    poll_fn(|context| {
        if filed.as_ref().is_some_and(|waker| waker.will_wake(context.waker())) && Instant::now() < due {
            return Poll::Pending;
        }
        filed = Some(context.waker().clone());
        Pin::new(&mut timer).poll(context).map(drop)
    })
    .await;
}

#[cfg(test)]
mod tests {
    use super::*;

    /// With glommio's preemption timer on, some of these executors go to sleep for good.
    #[test]
    fn executors_that_keep_losing_their_cpu_still_run_every_task() {
        let cpu = host::allowed_cpus()[0];
        let (done, finished) = mpsc::channel();
        for done in std::iter::repeat_n(done, 8) {
            let work = async move || {
                for _ in 0..2000 {
                    glommio::timer::sleep(Duration::from_micros(20)).await;
                    let began = Instant::now();
                    while began.elapsed() < Duration::from_micros(20) {}
                }
                done.send(()).unwrap();
            };
            start("crowded", Some(cpu), work).unwrap();
        }
        for _ in 0..8 {
            finished.recv_timeout(Duration::from_secs(120)).expect("an executor is asleep with a task ready");
        }
    }
}
