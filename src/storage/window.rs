//! The part of a segment that a reader has asked the disk for, as the pieces that it arrives in.
//!
//! A batch may lie across pieces, so no byte is read twice and no read has to be as large as a batch.

use std::collections::VecDeque;
use std::io;

use bytes::Bytes;
use futures_channel::oneshot;
use zerocopy::{FromZeros, IntoBytes};

use crate::record::{BatchHeader, HEADER_BYTES};

pub type Piece = oneshot::Receiver<io::Result<Bytes>>;

#[derive(Default)]
pub struct Window {
    passed: Vec<Bytes>,
    arrived: VecDeque<Bytes>,
    /// How much of the first arrived piece has been passed.
    at: usize,
    /// Each with the size that was asked for.
    coming: VecDeque<(Piece, usize)>,
    /// Neither counts what has been passed.
    arrived_bytes: usize,
    asked_bytes: usize,
}

impl Window {
    pub fn asked_bytes(&self) -> usize {
        self.asked_bytes
    }

    pub fn expect(&mut self, piece: Piece, bytes: usize) {
        self.coming.push_back((piece, bytes));
        self.asked_bytes += bytes;
    }

    /// Waits for the next `bytes`. `false` if they were not asked for, or the file ends before them.
    pub async fn receive(&mut self, bytes: usize) -> io::Result<bool> {
        while self.arrived_bytes < bytes && bytes <= self.asked_bytes {
            let (piece, size) = self.coming.pop_front().expect("what was asked for is on its way");
            let piece = piece.await.unwrap_or_else(|gone| Err(io::Error::other(gone)));
            self.arrived_bytes += piece.as_ref().map_or(0, Bytes::len);
            if piece.as_ref().map_or(true, |piece| piece.len() < size) {
                self.coming.clear();
                self.asked_bytes = self.arrived_bytes;
            }
            self.arrived.push_back(piece?);
        }
        Ok(self.arrived_bytes >= bytes)
    }

    /// The header that comes after so many bytes, if it has arrived.
    pub fn header(&self, after: usize) -> Option<BatchHeader> {
        let mut header = BatchHeader::new_zeroed();
        let mut rest = header.as_mut_bytes();
        for part in self.parts(after, after + HEADER_BYTES) {
            rest.split_off_mut(..part.len())?.copy_from_slice(part);
        }
        rest.is_empty().then_some(header)
    }

    /// Whether the batch that comes next, which has arrived whole, matches its header's checksum.
    pub fn checksum_holds(&self, header: &BatchHeader) -> bool {
        header.checksum_of_parts(self.parts(HEADER_BYTES, header.size())) == header.crc.get()
    }

    fn parts(&self, start: usize, end: usize) -> impl Iterator<Item = &[u8]> {
        let (mut start, mut end) = (self.at + start, self.at + end);
        self.arrived.iter().map_while(move |piece| {
            let part = (end > 0).then(|| &piece[start.min(piece.len())..end.min(piece.len())]);
            (start, end) = (start.saturating_sub(piece.len()), end.saturating_sub(piece.len()));
            part
        })
    }

    /// Moves past bytes that have arrived.
    pub fn pass(&mut self, bytes: usize) {
        self.at += bytes;
        self.arrived_bytes -= bytes;
        self.asked_bytes -= bytes;
        while let Some(piece) = self.arrived.pop_front_if(|piece| piece.len() <= self.at) {
            self.at -= piece.len();
            self.passed.push(piece);
        }
    }

    pub fn take_passed(&mut self) -> Vec<Bytes> {
        if self.at > 0 {
            self.passed.push(self.arrived[0].split_to(std::mem::take(&mut self.at)));
        }
        std::mem::take(&mut self.passed)
    }
}

#[cfg(test)]
mod tests {
    use futures_lite::future::block_on;

    use super::*;
    use crate::storage::tests::batch_at;

    fn window_of(pieces: &[&[u8]], asked_bytes: usize) -> Window {
        let mut window = Window::default();
        for bytes in pieces {
            let (done, piece) = oneshot::channel();
            done.send(Ok(Bytes::copy_from_slice(bytes))).unwrap();
            window.expect(piece, asked_bytes.max(bytes.len()));
        }
        window
    }

    #[test]
    fn batches_are_verified_and_passed_wherever_the_pieces_end() {
        let batch = batch_at(0, &[vec![7; 100]]);
        let whole = [batch.header.as_bytes(), &batch.body].concat();
        let twice = whole.repeat(2);
        for size in 1..=twice.len() {
            let mut window = window_of(&twice.chunks(size).collect::<Vec<_>>(), 0);
            for _ in 0..2 {
                assert!(block_on(window.receive(whole.len())).unwrap());
                assert!(window.checksum_holds(&window.header(0).unwrap()));
                window.pass(whole.len());
                assert_eq!(window.take_passed().concat(), whole);
            }
            assert!(window.header(0).is_none());
        }
    }

    #[test]
    fn nothing_after_a_short_piece_is_taken_for_its_sequel() {
        let mut window = window_of(&[&[1; 5], &[2; 10]], 10);
        assert!(!block_on(window.receive(8)).unwrap());
        assert_eq!(window.asked_bytes(), 5);
    }
}
