//! Size-prefixed frames: reading them into buffers of their own size, and writing them from shared slices.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use kafka_protocol::messages::ResponseHeader;
use kafka_protocol::protocol::{Encodable, HeaderVersion};
use smallvec::SmallVec;

use crate::platform::{Platform, Stream, timeout};

/// All that a connection holds between frames. Smaller frames are cut from it, several to a read.
const IDLE_BUFFER_BYTES: usize = 4096;
const PREFIX_BYTES: usize = 4;
/// Linux takes no more slices in one system call.
const SLICES_MAX: usize = 1024;

#[derive(Debug, thiserror::Error)]
pub enum FrameError {
    #[error("the connection was closed")]
    Closed,
    #[error(
        "a frame claims {claimed} bytes, and the limit is {limit}; the peer may be speaking TLS, or another protocol than Kafka's"
    )]
    Size { claimed: i32, limit: usize },
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Reads frames in two steps, so that memory can be reserved between them. Both may be dropped and retried.
#[derive(Default)]
pub struct FrameReader {
    buffer: BytesMut,
}

impl FrameReader {
    /// Bytes received that belong to no finished frame.
    pub fn buffered(&self) -> usize {
        self.buffer.len()
    }

    /// The start of the frame whose size was just returned, as far as it has come.
    pub fn peek(&self) -> &[u8] {
        &self.buffer[PREFIX_BYTES..]
    }

    /// Waits for the next frame's size, and for enough of it to show that the peer does more than announce.
    pub async fn size(&mut self, stream: &impl Stream, limit: usize) -> Result<usize, FrameError> {
        loop {
            if let Some(prefix) = self.buffer.first_chunk() {
                let claimed = i32::from_be_bytes(*prefix);
                let size = usize::try_from(claimed).ok().filter(|&size| size > 0 && size <= limit);
                let size = size.ok_or(FrameError::Size { claimed, limit })?;
                if self.buffer.len() >= (PREFIX_BYTES + size).min(IDLE_BUFFER_BYTES / 2) {
                    return Ok(size);
                }
            }
            if self.buffer.capacity() < IDLE_BUFFER_BYTES / 2 {
                self.make_room(IDLE_BUFFER_BYTES);
            }
            self.receive(stream).await?;
        }
    }

    /// The frame whose size was just returned, without its prefix.
    pub async fn body(&mut self, stream: &impl Stream, size: usize) -> Result<Bytes, FrameError> {
        let end = PREFIX_BYTES + size;
        if self.buffer.capacity() < end {
            // The extra room takes the start of the next frame in the same system call.
            self.make_room(end + IDLE_BUFFER_BYTES / 2);
        }
        while self.buffer.len() < end {
            self.receive(stream).await?;
        }
        let mut frame = self.buffer.split_to(end).freeze();
        if end > IDLE_BUFFER_BYTES / 2 {
            // Let go of the large allocation, so that it is freed with the frame.
            self.buffer = BytesMut::from(&self.buffer[..]);
        }
        frame.advance(PREFIX_BYTES);
        Ok(frame)
    }

    /// Reads one whole frame.
    pub async fn frame(&mut self, stream: &impl Stream, limit: usize) -> Result<Bytes, FrameError> {
        let size = self.size(stream, limit).await?;
        self.body(stream, size).await
    }

    fn make_room(&mut self, capacity: usize) {
        if !self.buffer.try_reclaim(capacity - self.buffer.len()) {
            let mut larger = BytesMut::with_capacity(capacity);
            larger.extend_from_slice(&self.buffer);
            self.buffer = larger;
        }
    }

    async fn receive(&mut self, stream: &impl Stream) -> Result<(), FrameError> {
        if stream.read(&mut self.buffer).await? == 0 { Err(FrameError::Closed) } else { Ok(()) }
    }
}

/// Bytes to send, as the slices they already lie in.
#[derive(Default)]
pub struct Gathered {
    slices: VecDeque<Bytes>,
    bytes: usize,
}

impl From<Bytes> for Gathered {
    fn from(slice: Bytes) -> Self {
        let mut gathered = Self::default();
        gathered.push(slice);
        gathered
    }
}

impl Gathered {
    pub fn push(&mut self, slice: Bytes) {
        if !slice.is_empty() {
            self.bytes += slice.len();
            self.slices.push_back(slice);
        }
    }

    pub fn append(&mut self, mut more: Gathered) {
        self.bytes += more.bytes;
        self.slices.append(&mut more.slices);
    }

    pub fn len(&self) -> usize {
        self.bytes
    }

    pub fn is_empty(&self) -> bool {
        self.bytes == 0
    }

    /// Sends until nothing is left. If dropped, what is unsent stays.
    pub async fn send(&mut self, stream: &impl Stream) -> io::Result<()> {
        while !self.is_empty() {
            let slices = self.slices.iter().take(SLICES_MAX).map(|slice| IoSlice::new(slice));
            let mut sent = stream.write(&slices.collect::<SmallVec<[_; 8]>>()).await?;
            self.bytes -= sent;
            while sent > 0 {
                let first = &mut self.slices[0];
                let taken = sent.min(first.len());
                first.advance(taken);
                sent -= taken;
                if first.is_empty() {
                    self.slices.pop_front();
                }
            }
        }
        Ok(())
    }

    /// Gives up with `None` once the peer has taken nothing for `patience` and `matters` says so.
    pub async fn send_unless_stalled<P: Platform>(
        &mut self,
        stream: &impl Stream,
        patience: Duration,
        matters: impl Fn() -> bool,
    ) -> Option<io::Result<()>> {
        loop {
            let before = self.len();
            let sent = timeout::<P, _>(patience, self.send(stream)).await;
            if sent.is_some() || self.len() == before && matters() {
                return sent;
            }
        }
    }

    /// Copies out everything, which lets go of the buffers that the slices shared.
    pub fn take_copy(&mut self) -> Vec<u8> {
        let mut copy = Vec::with_capacity(std::mem::take(&mut self.bytes));
        self.slices.drain(..).for_each(|slice| copy.extend_from_slice(&slice));
        copy
    }
}

/// A whole response frame. It fails if a field is set that the version lacks, or is too long for it.
pub fn encode_response<R: Encodable + HeaderVersion>(
    correlation_id: i32,
    version: i16,
    response: &R,
) -> anyhow::Result<Bytes> {
    let header = ResponseHeader::default().with_correlation_id(correlation_id);
    let header_version = R::header_version(version);
    let size = header.compute_size(header_version)? + response.compute_size(version)?;
    let mut frame = BytesMut::with_capacity(PREFIX_BYTES + size);
    frame.put_i32(size.try_into()?);
    header.encode(&mut frame, header_version)?;
    response.encode(&mut frame, version)?;
    Ok(frame.freeze())
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use futures_lite::future::block_on;

    use super::*;
    use crate::platform::sim::{Disk, Sim};

    /// Moves a random few bytes at a time.
    struct Dribble(RefCell<(fastrand::Rng, VecDeque<u8>)>);

    impl Stream for Dribble {
        async fn read(&self, buffer: &mut BytesMut) -> io::Result<usize> {
            let (random, wire) = &mut *self.0.borrow_mut();
            let count = random.usize(1..6000).min(wire.len()).min(buffer.capacity() - buffer.len());
            buffer.extend(wire.drain(..count));
            Ok(count)
        }

        async fn write(&self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
            let (random, wire) = &mut *self.0.borrow_mut();
            let before = wire.len();
            wire.extend(slices.iter().flat_map(|slice| slice.iter()).take(random.usize(1..6000)));
            Ok(wire.len() - before)
        }

        fn close(&self) {}
    }

    /// Takes one byte after each pause of this length.
    struct Paced(Duration);

    impl Stream for Paced {
        async fn read(&self, _: &mut BytesMut) -> io::Result<usize> {
            Ok(0)
        }

        async fn write(&self, _: &[IoSlice<'_>]) -> io::Result<usize> {
            Sim::sleep(self.0).await;
            Ok(1)
        }

        fn close(&self) {}
    }

    #[test]
    fn a_long_send_is_given_up_only_for_a_stall_that_matters() {
        const PATIENCE: Duration = Duration::from_millis(50);
        Sim::run(1, Disk::default(), async {
            let outcome = async |pause, matters| {
                let (mut out, peer) = (Gathered::from(Bytes::from(vec![0; 100])), Paced(pause));
                let sending = out.send_unless_stalled::<Sim>(&peer, PATIENCE, || matters);
                timeout::<Sim, _>(100 * PATIENCE, sending).await.map(|sent| sent.is_some())
            };
            assert_eq!(outcome(PATIENCE / 4, true).await, Some(true));
            assert_eq!(outcome(2 * PATIENCE, true).await, Some(false));
            assert_eq!(outcome(2 * PATIENCE, false).await, None);
        });
    }

    #[test]
    fn frames_survive_any_split_of_the_stream() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let stream = Dribble(RefCell::new((random.fork(), VecDeque::new())));
            let frames: Vec<Vec<u8>> = (0..30)
                .map(|fill| vec![fill; random.usize(1..[20, 2500, 20_000][usize::from(fill) % 3])])
                .collect();
            let mut out = Gathered::default();
            for frame in &frames {
                out.push(Bytes::copy_from_slice(&(frame.len() as i32).to_be_bytes()));
                out.push(Bytes::copy_from_slice(frame));
            }
            block_on(out.send(&stream)).unwrap();
            let mut reader = FrameReader::default();
            for frame in &frames {
                assert_eq!(&block_on(reader.frame(&stream, 20_000)).unwrap(), frame, "seed {seed}");
            }
            assert!(matches!(block_on(reader.frame(&stream, 20_000)), Err(FrameError::Closed)));
        }
    }
}
