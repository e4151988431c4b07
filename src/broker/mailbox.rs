//! How other threads hand work to a shard.

use std::rc::Rc;

use futures_channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded};
use futures_channel::oneshot;
use futures_lite::StreamExt;
use futures_lite::future::pending;
use futures_util::FutureExt;

use super::shard::Shard;
use crate::platform::{Platform, Priority, reply_with};

type Job<P> = Box<dyn FnOnce(&Rc<Shard<P>>) + Send>;

/// Sends work to a shard. What one thread sends starts in the order sent.
///
/// The queue needs no limit of its own: every job stands for a request that is charged to a budget.
pub struct Mailbox<P: Platform>(UnboundedSender<Job<P>>);

pub struct Inbox<P: Platform>(UnboundedReceiver<Job<P>>);

impl<P: Platform> Clone for Mailbox<P> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<P: Platform> Mailbox<P> {
    pub fn new() -> (Self, Inbox<P>) {
        let (sender, receiver) = unbounded();
        (Self(sender), Inbox(receiver))
    }

    pub fn post(&self, job: impl FnOnce(&Rc<Shard<P>>) + Send + 'static) {
        // A shard ends only when the broker does, and then nobody waits for the job.
        self.0.unbounded_send(Box::new(job)).ok();
    }

    /// Calls `work` on the shard, and then drives the future that it returns for as long as the caller waits.
    pub fn ask<T, F, W>(&self, work: W) -> impl Future<Output = T> + use<P, T, F, W>
    where
        T: Send + 'static,
        F: Future<Output = T> + 'static,
        W: FnOnce(&Rc<Shard<P>>) -> F + Send + 'static,
    {
        let (reply, answer) = oneshot::channel();
        self.post(move |shard| P::spawn(Priority::Foreground, reply_with(reply, work(shard).map(Some))));
        async move {
            match answer.await {
                Ok(value) => value,
                Err(oneshot::Canceled) => pending().await,
            }
        }
    }
}

impl<P: Platform> Inbox<P> {
    pub async fn serve(mut self, shard: &Rc<Shard<P>>) {
        while let Some(job) = self.0.next().await {
            job(shard);
            P::share_core().await;
        }
    }
}
