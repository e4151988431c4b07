//! Shares work out among executors that have nothing else to do yet.

use futures_channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded};
use futures_channel::oneshot;
use futures_util::future::{LocalBoxFuture, join_all};
use futures_util::{FutureExt, StreamExt};

use super::reply_with;

type Job = Box<dyn FnOnce() -> LocalBoxFuture<'static, ()> + Send>;

/// With fewer than two hands, the caller does the work. A hand has at most one job for each `share_out` under way.
#[derive(Default)]
pub struct Crew(Vec<UnboundedSender<Job>>);

pub struct Hand(UnboundedReceiver<Job>);

impl Crew {
    pub fn hire(&mut self) -> Hand {
        let (sender, receiver) = unbounded();
        self.0.push(sender);
        Hand(receiver)
    }

    /// Among how many `share_out` divides so many items.
    pub fn shares(&self, items: usize) -> usize {
        self.0.len().min(items).max(1)
    }

    /// Deals the items out like cards, and returns once `work` has done every share. Dropping this drops the work.
    pub async fn share_out<I: Send + 'static, T: Send + 'static>(
        &self,
        items: Vec<I>,
        work: impl AsyncFnOnce(Vec<I>) -> T + Clone + Send + 'static,
    ) -> Vec<T> {
        let count = self.shares(items.len());
        if count == 1 {
            return vec![work(items).await];
        }
        let mut shares: Vec<_> = (0..count).map(|_| Vec::new()).collect();
        items.into_iter().enumerate().for_each(|(index, item)| shares[index % count].push(item));
        let answers = self.0.iter().zip(shares).map(|(hand, share)| {
            let (work, (reply, answer)) = (work.clone(), oneshot::channel());
            hand.unbounded_send(Box::new(|| reply_with(reply, work(share).map(Some)).boxed_local())).ok();
            answer.map(|done| done.expect("a hand works for as long as its crew lasts"))
        });
        join_all(answers).await
    }
}

impl Hand {
    /// Does its jobs on this executor, until the crew is dropped.
    pub async fn work(self) {
        self.0.for_each_concurrent(None, |job| job()).await;
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, Barrier};
    use std::thread;

    use futures_lite::future::{block_on, pending, poll_once};

    use super::*;

    fn with_hands(count: usize, test: impl AsyncFnOnce(&Crew)) {
        thread::scope(|scope| {
            let mut crew = Crew::default();
            for _ in 0..count {
                let hand = crew.hire();
                scope.spawn(|| block_on(hand.work()));
            }
            block_on(test(&crew));
        });
    }

    #[test]
    fn each_item_goes_to_one_hand_and_the_hands_work_at_once() {
        with_hands(3, async |crew| {
            let all_at_work = Arc::new(Barrier::new(3));
            let work = async move |share| {
                all_at_work.wait();
                share
            };
            assert_eq!(crew.share_out((0..7).collect(), work).await, [&[0, 3, 6][..], &[1, 4], &[2, 5]]);
        });
    }

    #[test]
    fn the_caller_does_a_single_share() {
        for (hands, items) in [(0, 5), (1, 5), (3, 1), (3, 0)] {
            with_hands(hands, async |crew| {
                let work = async |share: Vec<()>| (share.len(), thread::current().id());
                assert_eq!(crew.share_out(vec![(); items], work).await, [(items, thread::current().id())]);
            });
        }
    }

    /// The hands would otherwise never end.
    #[test]
    fn work_that_nobody_waits_for_is_dropped() {
        with_hands(2, async |crew| {
            assert!(poll_once(crew.share_out(vec![(); 2], async |_| pending::<()>().await)).await.is_none());
        });
    }
}
