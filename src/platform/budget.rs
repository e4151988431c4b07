//! A ceiling on bytes, or on anything else that is counted, with a fair queue for those who wait.
//!
//! One thread charges a budget. A charge may be dropped on any thread.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::task::{Poll, Waker};

use bytes::Bytes;
use futures_util::task::AtomicWaker;

use super::Signal;

pub struct Budget {
    limit: usize,
    account: Arc<Account>,
    queue: RefCell<BTreeMap<u64, Option<Waker>>>,
    next_ticket: Cell<u64>,
    wanted: Signal,
}

#[derive(Default)]
struct Account {
    used: AtomicUsize,
    first_in_queue: AtomicWaker,
    /// Spares nearly every release the waker. A waiter sets it before it looks at `used`, so no release is missed.
    has_queue: AtomicBool,
}

impl Budget {
    pub fn new(limit: usize) -> Self {
        Self {
            limit,
            account: Arc::default(),
            queue: RefCell::default(),
            next_ticket: Cell::new(0),
            wanted: Signal::default(),
        }
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    pub fn used(&self) -> usize {
        self.account.used.load(Ordering::SeqCst)
    }

    pub fn has_waiters(&self) -> bool {
        !self.queue.borrow().is_empty()
    }

    /// Nothing is charged, and nobody waits.
    pub fn is_idle(&self) -> bool {
        self.used() == 0 && !self.has_waiters()
    }

    /// Completes once somebody waits for room.
    pub async fn until_wanted(&self) {
        if !self.has_waiters() {
            self.wanted.next().await;
        }
    }

    /// An amount above the whole limit is granted when nothing else is charged, so it cannot starve.
    fn fits(&self, amount: usize) -> bool {
        let used = self.used();
        used == 0 || used + amount <= self.limit
    }

    /// Charges even past the limit, for memory that exists already.
    pub fn force(&self, amount: usize) -> Charge {
        self.account.used.fetch_add(amount, Ordering::AcqRel);
        Charge { account: self.account.clone(), amount }
    }

    pub fn try_charge(&self, amount: usize) -> Option<Charge> {
        (!self.has_waiters() && self.fits(amount)).then(|| self.force(amount))
    }

    /// Waits for room, first come first served.
    pub async fn charge(&self, amount: usize) -> Charge {
        if let Some(charge) = self.try_charge(amount) {
            return charge;
        }
        self.wanted.raise();
        self.account.has_queue.store(true, Ordering::SeqCst);
        let ticket = Ticket { budget: self, number: self.next_ticket.replace(self.next_ticket.get() + 1) };
        poll_fn(|context| {
            let mut queue = self.queue.borrow_mut();
            queue.insert(ticket.number, Some(context.waker().clone()));
            if queue.keys().next() == Some(&ticket.number) {
                self.account.first_in_queue.register(context.waker());
                if self.fits(amount) {
                    return Poll::Ready(self.force(amount));
                }
            }
            Poll::Pending
        })
        .await
    }
}

struct Ticket<'a> {
    budget: &'a Budget,
    number: u64,
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        let mut queue = self.budget.queue.borrow_mut();
        queue.remove(&self.number);
        match queue.values_mut().next() {
            Some(first) => first.take().into_iter().for_each(Waker::wake),
            None => {
                self.budget.account.has_queue.store(false, Ordering::SeqCst);
                self.budget.account.first_in_queue.take();
            }
        }
    }
}

/// Part of a budget, given back on drop.
#[must_use]
pub struct Charge {
    account: Arc<Account>,
    amount: usize,
}

impl Charge {
    pub fn amount(&self) -> usize {
        self.amount
    }

    /// Shares `memory`, which stays charged until its last slice is dropped.
    pub fn attach(self, memory: impl AsRef<[u8]> + Send + 'static) -> Bytes {
        struct Charged<T> {
            memory: T,
            _charge: Charge,
        }
        impl<T: AsRef<[u8]>> AsRef<[u8]> for Charged<T> {
            fn as_ref(&self) -> &[u8] {
                self.memory.as_ref()
            }
        }
        Bytes::from_owner(Charged { memory, _charge: self })
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.account.used.fetch_sub(self.amount, Ordering::SeqCst);
        if self.account.has_queue.load(Ordering::SeqCst) {
            self.account.first_in_queue.wake();
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_small_charge_does_not_overtake_a_waiting_large_one() {
        let budget = Budget::new(10);
        let held = budget.force(6);
        let mut large = Box::pin(budget.charge(100));
        let mut small = Box::pin(budget.charge(1));
        assert!((&mut large).now_or_never().is_none());
        assert!((&mut small).now_or_never().is_none());
        drop(held);
        assert!((&mut small).now_or_never().is_none());
        drop(large.now_or_never().expect("an oversized charge is granted alone"));
        assert!(small.now_or_never().is_some());
    }

    #[test]
    fn memory_is_charged_until_its_last_slice_drops() {
        let budget = Budget::new(10);
        let slice = budget.force(8).attach(vec![0; 8]).slice(2..3);
        assert_eq!(budget.used(), 8);
        std::thread::spawn(move || drop(slice)).join().unwrap();
        assert_eq!(budget.used(), 0);
    }
}
