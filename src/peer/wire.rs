//! Frames after the handshake: a size, a call's number, and a payload. Number 0 is a ping, which is echoed.

use std::cell::RefCell;
use std::io;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::platform::{Budget, Platform, Signal, Stream, timeout};
use crate::protocol::{FrameError, FrameReader, Gathered};

pub const PING: u64 = 0;
pub const PING_INTERVAL: Duration = Duration::from_millis(500);
/// A connection that moves no byte for this long is dead.
const SILENCE_LIMIT: Duration = Duration::from_secs(3);
/// The other side may hold back its reading until it has memory, so writing gets longer.
const WRITE_STALL_LIMIT: Duration = Duration::from_secs(30);
const NUMBER_BYTES: usize = size_of::<u64>();

pub fn to_json(value: &impl Serialize) -> Bytes {
    serde_json::to_vec(value).expect("our messages have only keys that JSON allows").into()
}

pub fn from_json<T: DeserializeOwned>(payload: &[u8]) -> Option<T> {
    serde_json::from_slice(payload).ok()
}

pub fn silence() -> FrameError {
    io::Error::new(io::ErrorKind::TimedOut, "the other side has fallen silent").into()
}

/// Frames on their way out. Those that gather while a write waits leave together.
#[derive(Default)]
pub struct Outbox {
    queued: RefCell<Gathered>,
    filled: Signal,
}

impl Outbox {
    pub fn post(&self, number: u64, payload: Gathered) {
        let mut head = BytesMut::with_capacity(size_of::<u32>() + NUMBER_BYTES);
        head.put_u32((NUMBER_BYTES + payload.len()) as u32);
        head.put_u64(number);
        let mut queued = self.queued.borrow_mut();
        queued.push(head.freeze());
        queued.append(payload);
        self.filled.raise();
    }

    pub async fn keep_sending<P: Platform>(&self, stream: &impl Stream) -> FrameError {
        loop {
            self.filled.until(|| !self.queued.borrow().is_empty()).await;
            let mut frames = self.queued.take();
            match timeout::<P, _>(WRITE_STALL_LIMIT, frames.send(stream)).await {
                Some(Ok(())) => {}
                Some(Err(error)) => return error.into(),
                None => return silence(),
            }
        }
    }
}

/// The next frame's number and payload, which is charged to `memory` for as long as any of it is held.
pub async fn receive<P: Platform>(
    stream: &impl Stream,
    frames: &mut FrameReader,
    max_bytes: usize,
    memory: Option<&Budget>,
) -> Result<(u64, Bytes), FrameError> {
    let size = timeout::<P, _>(SILENCE_LIMIT, frames.size(stream, max_bytes)).await.ok_or_else(silence)??;
    let charge = match memory {
        Some(memory) => Some(memory.charge(size).await),
        None => None,
    };
    let mut frame = loop {
        let before = frames.buffered();
        match timeout::<P, _>(SILENCE_LIMIT, frames.body(stream, size)).await {
            Some(frame) => break frame?,
            None if frames.buffered() == before => return Err(silence()),
            None => {}
        }
    };
    if let Some(charge) = charge {
        frame = charge.attach(frame);
    }
    let number = frame.try_get_u64().map_err(io::Error::other)?;
    Ok((number, frame))
}

/// Another node's words, fit for our log.
pub fn printable(words: &str) -> String {
    words.replace(char::is_control, " ")
}
