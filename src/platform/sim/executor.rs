//! Runs tasks in a seeded order on a clock that jumps to the next timer. A seed always replays alike.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use futures_lite::future::BoxedLocal;

#[derive(Default)]
pub struct Executor {
    pub elapsed: Cell<Duration>,
    next_id: Cell<u64>,
    tasks: RefCell<BTreeMap<u64, BoxedLocal<()>>>,
    timers: RefCell<BTreeMap<(Duration, u64), Waker>>,
    ready: Arc<Mutex<Vec<u64>>>,
}

struct TaskWaker(u64, Arc<Mutex<Vec<u64>>>);

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        self.1.lock().unwrap().push(self.0);
    }
}

impl Executor {
    fn id(&self) -> u64 {
        self.next_id.replace(self.next_id.get() + 1)
    }

    pub fn spawn(&self, task: BoxedLocal<()>) {
        let id = self.id();
        self.tasks.borrow_mut().insert(id, task);
        self.ready.lock().unwrap().push(id);
    }

    pub async fn sleep(&self, time: Duration) {
        let key = (self.elapsed.get() + time, self.id());
        poll_fn(|context| {
            if self.elapsed.get() >= key.0 {
                return Poll::Ready(());
            }
            self.timers.borrow_mut().insert(key, context.waker().clone());
            Poll::Pending
        })
        .await;
    }

    /// Polls the ready task that `choose` picks, or else moves the clock on.
    pub fn step(&self, choose: impl FnOnce(usize) -> usize) {
        let mut ready = self.ready.lock().unwrap();
        if ready.is_empty() {
            drop(ready);
            let ((due, _), waker) = self.timers.borrow_mut().pop_first().expect("deadlock: every task waits");
            self.elapsed.set(due.max(self.elapsed.get()));
            return waker.wake();
        }
        let index = choose(ready.len());
        let id = ready.swap_remove(index);
        drop(ready);
        let Some(mut task) = self.tasks.borrow_mut().remove(&id) else { return };
        let waker = Waker::from(Arc::new(TaskWaker(id, self.ready.clone())));
        if task.as_mut().poll(&mut Context::from_waker(&waker)).is_pending() {
            self.tasks.borrow_mut().insert(id, task);
        }
    }

    /// Drops every task where it stands, as the end of a process does.
    pub fn clear(&self) {
        drop(self.tasks.take());
    }
}
