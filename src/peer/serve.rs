//! The answering end of a connection.

use std::io;

use bytes::Bytes;
use futures_lite::future::or;
use futures_util::{TryStreamExt, stream};

use super::Purpose;
use super::wire::{self, Outbox, PING};
use crate::platform::{Platform, Stream};
use crate::protocol::{FrameError, FrameReader, Gathered};

impl Purpose {
    /// The size of a call, and how many may wait for their answers. A follower has one for each partition.
    fn limits(self) -> (usize, usize) {
        match self {
            Self::Quorum => (256 << 20, 64),
            Self::Controller => (128 << 20, 1024),
            Self::Heartbeats { .. } => (1024, 64),
            Self::Watermarks => (1024, 2),
            Self::Transactions => (16 << 20, 1 << 14),
            Self::Replication { .. } => (1024, 1 << 17),
        }
    }
}

/// Answers calls until the connection ends, which drops those that are unanswered, or until `answer` gives
/// `None` for a call that it cannot read. `heard` is told of every frame.
pub async fn serve<P: Platform>(
    stream: &impl Stream,
    frames: FrameReader,
    purpose: Purpose,
    heard: impl Fn(),
    answer: impl AsyncFn(Bytes) -> Option<Gathered>,
) -> FrameError {
    let (outbox, (max_bytes, calls_max)) = (Outbox::default(), purpose.limits());
    let calls = stream::try_unfold(frames, async |mut frames| {
        P::share_core().await;
        let call = wire::receive::<P>(stream, &mut frames, max_bytes, None).await?;
        Ok(Some((call, frames)))
    });
    let answering = calls.try_for_each_concurrent(calls_max, async |(number, payload)| {
        heard();
        let answer = if number == PING { Some(Gathered::default()) } else { answer(payload).await };
        outbox.post(number, answer.ok_or_else(|| io::Error::other("it made a malformed call"))?);
        Ok(())
    });
    or(async { answering.await.err().unwrap_or(FrameError::Closed) }, outbox.keep_sending::<P>(stream)).await
}
