//! Starts glommio executors, each on a thread of its own with a task queue for each priority.

use std::cell::Cell;
use std::io;
use std::sync::mpsc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use glommio::{Latency, LocalExecutorBuilder, Placement, Shares, TaskQueueHandle};

use super::{host, lent};
use crate::platform::Priority;

/// How long a busy executor may go without looking at completions and at wakes from other threads.
const TURN: Duration = Duration::from_micros(500);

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
            let made = builder.io_memory(REGISTERED_BYTES).preempt_timer(TURN).make();
            made.map_err(|error| host::explain_ring_failure(&error.to_string()))
        });
        let executor = match made {
            Ok(executor) => executor,
            Err(error) => return started.send(Err(error)).ok().and(None),
        };
        started.send(Ok(())).ok()?;
        Some(executor.run(async {
            create_queues();
            spawn(Priority::Foreground, lent::take_back());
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
