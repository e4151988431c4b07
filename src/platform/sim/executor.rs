//! Runs tasks in a seeded order on a clock that jumps to the next timer. A seed always replays alike.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::future::poll_fn;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use fastrand::Rng;
use futures_lite::future::BoxedLocal;
use slab::Slab;

use super::Machine;

/// Computing takes no time here, so tasks that keep waking each other would stop the clock for good.
const POLLS_PER_INSTANT_MAX: u32 = 1_000_000;
const HICCUP_MAX_MICROS: u64 = 30_000;

type TimerKey = (Duration, u64);

#[derive(Default)]
pub struct Executor {
    pub elapsed: Cell<Duration>,
    /// Whose task is running.
    pub current: Cell<Machine>,
    /// One in this many ready tasks is held up, as when its thread loses the core.
    pub hiccup_odds: Cell<Option<u32>>,
    next_id: Cell<u64>,
    polls_this_instant: Cell<u32>,
    tasks: RefCell<Slab<Task>>,
    timers: RefCell<BTreeMap<TimerKey, Waker>>,
    ready: Arc<Mutex<Vec<TaskKey>>>,
    frozen: RefCell<BTreeSet<Machine>>,
}

/// Slots are reused, and ids are not.
#[derive(Clone, Copy)]
struct TaskKey {
    slot: usize,
    id: u64,
}

struct Task {
    machine: Machine,
    alarm: Arc<Alarm>,
    /// Absent while it is being polled.
    work: Option<(BoxedLocal<()>, Waker)>,
}

struct Alarm {
    key: TaskKey,
    queued: AtomicBool,
    ready: Arc<Mutex<Vec<TaskKey>>>,
}

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if !self.queued.swap(true, Ordering::Relaxed) {
            self.ready.lock().unwrap().push(self.key);
        }
    }
}

impl Executor {
    fn id(&self) -> u64 {
        self.next_id.replace(self.next_id.get() + 1)
    }

    pub fn spawn(&self, machine: Machine, future: BoxedLocal<()>) {
        let mut tasks = self.tasks.borrow_mut();
        let key = TaskKey { slot: tasks.vacant_key(), id: self.id() };
        let alarm = Arc::new(Alarm { key, queued: AtomicBool::new(false), ready: self.ready.clone() });
        alarm.wake_by_ref();
        tasks.insert(Task { machine, work: Some((future, alarm.clone().into())), alarm });
    }

    pub fn wake_at(&self, due: Duration, waker: Waker) {
        self.timers.borrow_mut().insert((due, self.id()), waker);
    }

    pub async fn sleep(&self, time: Duration) {
        struct Timer<'a>(&'a Executor, TimerKey);
        impl Drop for Timer<'_> {
            fn drop(&mut self) {
                self.0.timers.borrow_mut().remove(&self.1);
            }
        }
        let timer = Timer(self, (self.elapsed.get().saturating_add(time), self.id()));
        let mut armed: Option<Waker> = None;
        poll_fn(|context| {
            if self.elapsed.get() >= timer.1.0 {
                return Poll::Ready(());
            }
            if !armed.as_ref().is_some_and(|armed| armed.will_wake(context.waker())) {
                self.timers.borrow_mut().insert(timer.1, armed.insert(context.waker().clone()).clone());
            }
            Poll::Pending
        })
        .await;
    }

    /// Polls one ready task, and returns its id. With none ready it moves the clock on.
    pub fn step(&self, random: &RefCell<Rng>) -> Option<u64> {
        let chosen = {
            let mut ready = self.ready.lock().unwrap();
            let count = ready.len();
            (count > 0).then(|| ready.swap_remove(random.borrow_mut().usize(..count)))
        };
        let Some(key) = chosen else {
            self.advance_clock();
            return None;
        };
        let (mut future, waker) = self.take_up(key, random)?;
        self.polls_this_instant.update(|polls| polls + 1);
        assert!(self.polls_this_instant.get() < POLLS_PER_INSTANT_MAX, "livelock: tasks run and never wait");
        let finished = future.as_mut().poll(&mut Context::from_waker(&waker)).is_ready();
        let mut tasks = self.tasks.borrow_mut();
        // A task may have ended its own process.
        if let Some(task) = tasks.get_mut(key.slot).filter(|task| task.alarm.key.id == key.id) {
            if finished {
                tasks.remove(key.slot);
            } else {
                task.work = Some((future, waker));
            }
        }
        Some(key.id)
    }

    fn take_up(&self, key: TaskKey, random: &RefCell<Rng>) -> Option<(BoxedLocal<()>, Waker)> {
        let mut tasks = self.tasks.borrow_mut();
        let task = tasks.get_mut(key.slot).filter(|task| task.alarm.key.id == key.id)?;
        task.alarm.queued.store(false, Ordering::Relaxed);
        if self.frozen.borrow().contains(&task.machine) {
            return None;
        }
        let mut random = random.borrow_mut();
        if self.hiccup_odds.get().is_some_and(|odds| random.u32(..odds) == 0) {
            let delay = Duration::from_micros(random.u64(1..HICCUP_MAX_MICROS));
            self.wake_at(self.elapsed.get() + delay, task.alarm.clone().into());
            return None;
        }
        self.current.set(task.machine);
        task.work.take()
    }

    fn advance_clock(&self) {
        let mut timers = self.timers.borrow_mut();
        let due = timers.first_key_value().expect("deadlock: every task waits").0.0;
        if due > self.elapsed.get() {
            self.elapsed.set(due);
            self.polls_this_instant.set(0);
        }
        while let Some(timer) = timers.first_entry().filter(|timer| timer.key().0 == due) {
            timer.remove().wake();
        }
    }

    pub fn freeze(&self, machine: Machine) {
        self.frozen.borrow_mut().insert(machine);
    }

    pub fn thaw(&self, machine: Machine) {
        if self.frozen.borrow_mut().remove(&machine) {
            let tasks = self.tasks.borrow();
            let own = tasks.iter().filter(|(_, task)| task.machine == machine);
            own.for_each(|(_, task)| task.alarm.wake_by_ref());
        }
    }

    /// Drops a machine's tasks where they stand, as the end of a process does, and any that they spawn then.
    pub fn end_tasks(&self, machine: Machine) {
        let caller = self.current.replace(machine);
        loop {
            let mut tasks = self.tasks.borrow_mut();
            let own = tasks.iter().filter(|(_, task)| task.machine == machine);
            let slots: Vec<_> = own.map(|(slot, _)| slot).collect();
            let ended: Vec<_> = slots.into_iter().map(|slot| tasks.remove(slot)).collect();
            drop(tasks);
            if ended.is_empty() {
                break;
            }
        }
        self.frozen.borrow_mut().remove(&machine);
        self.current.set(caller);
    }

    pub fn timer_count(&self) -> usize {
        self.timers.borrow().len()
    }
}
