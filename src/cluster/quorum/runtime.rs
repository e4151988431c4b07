//! Lets openraft run on our executor.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_channel::oneshot;
use futures_lite::future::BoxedLocal;
use openraft::async_runtime::AsyncOneshotSendExt;
use openraft::{AsyncRuntime, TokioInstant};

use crate::platform::uring::Uring;
use crate::platform::{Platform, Priority};

/// openraft times only its calls to peers, and gives a vote less time than a leader's lease, which we keep
/// near zero. A call must outlast a slow disk, and one to a dead peer ends with its connection.
const CALL_LIMIT_MIN: Duration = Duration::from_secs(60);

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Runtime;

#[derive(Debug, thiserror::Error)]
#[error("timed out")]
pub struct TimedOut;

pub struct Sender<T>(oneshot::Sender<T>);

impl<T> AsyncOneshotSendExt<T> for Sender<T> {
    fn send(self, value: T) -> Result<(), T> {
        self.0.send(value)
    }
}

impl<T> fmt::Debug for Sender<T> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("Sender")
    }
}

/// openraft wants a type that it can name, for work that may borrow.
pub struct Timeout<F> {
    work: Pin<Box<F>>,
    expiry: BoxedLocal<()>,
}

impl<F: Future> Future for Timeout<F> {
    type Output = Result<F::Output, TimedOut>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        match self.work.as_mut().poll(context) {
            Poll::Pending => self.expiry.as_mut().poll(context).map(|()| Err(TimedOut)),
            done => done.map(Ok),
        }
    }
}

impl AsyncRuntime for Runtime {
    type JoinError = oneshot::Canceled;
    type JoinHandle<T: 'static> = oneshot::Receiver<T>;
    type Sleep = BoxedLocal<()>;
    /// Only a wrapper of the standard clock. No tokio runtime is involved.
    type Instant = TokioInstant;
    type TimeoutError = TimedOut;
    type Timeout<R, T: Future<Output = R>> = Timeout<T>;
    type ThreadLocalRng = rand::rngs::ThreadRng;
    type OneshotSender<T> = Sender<T>;
    type OneshotReceiverError = oneshot::Canceled;
    type OneshotReceiver<T> = oneshot::Receiver<T>;

    fn spawn<T: Future<Output: 'static> + 'static>(task: T) -> Self::JoinHandle<T::Output> {
        let (done, handle) = oneshot::channel();
        Uring::spawn(Priority::Foreground, async { drop(done.send(task.await)) });
        handle
    }

    fn sleep(time: Duration) -> Self::Sleep {
        Box::pin(Uring::sleep(time))
    }

    fn sleep_until(deadline: TokioInstant) -> Self::Sleep {
        Self::sleep(deadline.saturating_duration_since(TokioInstant::now()))
    }

    fn timeout<R, F: Future<Output = R>>(limit: Duration, work: F) -> Timeout<F> {
        Timeout { work: Box::pin(work), expiry: Self::sleep(limit.max(CALL_LIMIT_MIN)) }
    }

    fn timeout_at<R, F: Future<Output = R>>(deadline: TokioInstant, work: F) -> Timeout<F> {
        Timeout { work: Box::pin(work), expiry: Self::sleep_until(deadline) }
    }

    /// A panic aborts the process.
    fn is_panic(_: &oneshot::Canceled) -> bool {
        false
    }

    fn thread_rng() -> Self::ThreadLocalRng {
        rand::thread_rng()
    }

    fn oneshot<T>() -> (Sender<T>, oneshot::Receiver<T>) {
        let (sender, receiver) = oneshot::channel();
        (Sender(sender), receiver)
    }
}
