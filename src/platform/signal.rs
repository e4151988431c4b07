//! Wakes the tasks of one thread that wait for something to change.

use std::cell::{Cell, RefCell};
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use slab::Slab;

#[derive(Default)]
pub struct Signal {
    raised: Cell<u64>,
    wakers: RefCell<Slab<Option<Waker>>>,
}

impl Signal {
    pub fn raise(&self) {
        self.raised.set(self.raised.get() + 1);
        let mut wakers = self.wakers.borrow_mut();
        if !wakers.is_empty() {
            wakers.iter_mut().filter_map(|(_, waker)| waker.take()).for_each(Waker::wake);
        }
    }

    /// Completes once the signal is raised after this call. Dropping it leaves nothing behind.
    pub fn next(&self) -> Next<'_> {
        Next { signal: self, seen: self.raised.get(), slot: None }
    }

    /// Waits for `condition`, whose every change must raise the signal.
    pub async fn until(&self, mut condition: impl FnMut() -> bool) {
        while !condition() {
            self.next().await;
        }
    }
}

pub struct Next<'a> {
    signal: &'a Signal,
    seen: u64,
    slot: Option<usize>,
}

impl Future for Next<'_> {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        if self.signal.raised.get() != self.seen {
            return Poll::Ready(());
        }
        let mut wakers = self.signal.wakers.borrow_mut();
        let slot = *self.slot.get_or_insert_with(|| wakers.insert(None));
        if !wakers[slot].as_ref().is_some_and(|waker| waker.will_wake(context.waker())) {
            wakers[slot] = Some(context.waker().clone());
        }
        Poll::Pending
    }
}

impl Drop for Next<'_> {
    fn drop(&mut self) {
        if let Some(slot) = self.slot {
            self.signal.wakers.borrow_mut().remove(slot);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn only_a_later_raise_completes_a_wait_and_a_dropped_wait_leaves_nothing() {
        let signal = Signal::default();
        signal.raise();
        let mut wait = signal.next();
        assert_eq!((&mut wait).now_or_never(), None);
        signal.raise();
        assert_eq!(wait.now_or_never(), Some(()));
        assert_eq!(signal.next().now_or_never(), None);
        assert!(signal.wakers.borrow().is_empty());
    }
}
