//! One direction of a connection: a bounded queue of packets, each with the time at which it arrives.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::task::{Context, Poll, Wake};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures_util::task::AtomicWaker;

use super::{Sim, world};

/// The arrival of a packet on a cut route.
const NEVER: Duration = Duration::MAX;

pub enum Packet {
    Data(Bytes),
    End,
    Reset,
}

pub struct Pipe {
    /// In order of arrival.
    packets: RefCell<VecDeque<(Duration, Packet)>>,
    room_bytes: Cell<usize>,
    waiting: Arc<Waiting>,
}

/// As a waker, it wakes the reader.
#[derive(Default)]
struct Waiting {
    reader: AtomicWaker,
    writer: AtomicWaker,
}

impl Wake for Waiting {
    fn wake(self: Arc<Self>) {
        self.reader.wake();
    }
}

impl Pipe {
    /// Some buffers are small enough to split most frames.
    pub fn new() -> Self {
        let room_bytes = if world().random.borrow_mut().u8(..16) == 0 { 1500 } else { 64 << 10 };
        Self { packets: RefCell::default(), room_bytes: Cell::new(room_bytes), waiting: Arc::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.packets.borrow().is_empty()
    }

    pub fn is_reset(&self) -> bool {
        let packets = self.packets.borrow();
        let resets = packets.iter().rev().take_while(|(_, packet)| matches!(packet, Packet::Reset));
        resets.last().is_some_and(|(arrival, _)| *arrival <= Sim::elapsed())
    }

    /// Without a latency the packet is held.
    pub fn push(&self, packet: Packet, latency: Option<Duration>) {
        if let Packet::Data(bytes) = &packet {
            self.room_bytes.update(|room| room - bytes.len());
        }
        let mut packets = self.packets.borrow_mut();
        let ahead = packets.back().map_or(Duration::ZERO, |(arrival, _)| *arrival);
        let arrival = latency.map_or(NEVER, |latency| Sim::elapsed() + latency).max(ahead);
        packets.push_back((arrival, packet));
        if arrival != NEVER && arrival != ahead {
            world().executor.wake_at(arrival, self.waiting.clone().into());
        }
    }

    pub fn hold(&self) {
        let (now, mut packets) = (Sim::elapsed(), self.packets.borrow_mut());
        packets.iter_mut().filter(|(arrival, _)| *arrival > now).for_each(|(arrival, _)| *arrival = NEVER);
    }

    pub fn release(&self, delay: Duration) {
        let (due, mut packets) = (Sim::elapsed() + delay, self.packets.borrow_mut());
        packets.iter_mut().filter(|(arrival, _)| *arrival == NEVER).for_each(|(arrival, _)| *arrival = due);
        world().executor.wake_at(due, self.waiting.clone().into());
    }

    pub fn lose_what_travels(&self) {
        let now = Sim::elapsed();
        self.packets.borrow_mut().retain(|(arrival, _)| *arrival <= now);
    }

    pub fn clear(&self) {
        for (_, packet) in self.packets.take() {
            if let Packet::Data(bytes) = packet {
                self.room_bytes.update(|room| room + bytes.len());
            }
        }
        self.waiting.writer.wake();
    }

    pub fn wake_both(&self) {
        self.waiting.reader.wake();
        self.waiting.writer.wake();
    }

    pub fn poll_room(&self, context: &Context<'_>) -> Poll<usize> {
        if self.room_bytes.get() > 0 {
            return Poll::Ready(self.room_bytes.get());
        }
        self.waiting.writer.register(context.waker());
        Poll::Pending
    }

    pub fn poll_read(&self, context: &Context<'_>, buffer: &mut BytesMut) -> Poll<io::Result<usize>> {
        let (now, mut packets, mut read) = (Sim::elapsed(), self.packets.borrow_mut(), 0);
        while let Some((_, packet)) = packets.front_mut().filter(|(arrival, _)| *arrival <= now) {
            match packet {
                Packet::Data(bytes) => {
                    let taken = bytes.split_to(bytes.len().min(buffer.capacity() - buffer.len()));
                    buffer.extend_from_slice(&taken);
                    read += taken.len();
                    if !bytes.is_empty() {
                        break;
                    }
                    packets.pop_front();
                }
                _ if read > 0 => break,
                Packet::End => return Poll::Ready(Ok(0)),
                Packet::Reset => return Poll::Ready(Err(ErrorKind::ConnectionReset.into())),
            }
        }
        if read == 0 {
            self.waiting.reader.register(context.waker());
            return Poll::Pending;
        }
        self.room_bytes.update(|room| room + read);
        self.waiting.writer.wake();
        Poll::Ready(Ok(read))
    }
}
