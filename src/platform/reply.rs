//! Work that another task or thread has asked for.

use futures_channel::oneshot;
use futures_lite::future::or;
use futures_util::FutureExt;

/// Drives `work` for as long as the asker waits, and sends what it gives. With `None` the asker finds `reply` dropped.
pub async fn reply_with<T>(mut reply: oneshot::Sender<T>, work: impl Future<Output = Option<T>>) {
    if let Some(answer) = or(work, reply.cancellation().map(|()| None)).await {
        reply.send(answer).ok();
    }
}
