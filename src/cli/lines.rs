//! Cuts a stream of bytes into lines, in bounded memory however long a line is.

use bytes::{Bytes, BytesMut};

#[derive(Debug, PartialEq, Eq)]
pub enum Line {
    /// Without its LF or CRLF.
    Whole(Bytes),
    TooLong,
}

pub struct Lines {
    max_bytes: usize,
    unfinished: BytesMut,
    /// The unfinished line is already too long, and is not being kept.
    is_skipping: bool,
}

impl Lines {
    pub fn new(max_bytes: usize) -> Self {
        Self { max_bytes, unfinished: BytesMut::new(), is_skipping: false }
    }

    /// The lines that `bytes` completes.
    pub fn feed(&mut self, bytes: &[u8]) -> Vec<Line> {
        let mut lines = Vec::new();
        self.unfinished.reserve(bytes.len());
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.unfinished.extend_from_slice(piece);
            if piece.ends_with(b"\n") {
                let ending = if self.unfinished.ends_with(b"\r\n") { 2 } else { 1 };
                self.unfinished.truncate(self.unfinished.len() - ending);
                lines.push(self.take());
            } else if self.unfinished.len() > self.max_bytes + b"\r".len() {
                self.unfinished.clear();
                self.is_skipping = true;
            }
        }
        lines
    }

    /// The last line, if the stream ended without a line break.
    pub fn finish(&mut self) -> Option<Line> {
        (self.is_skipping || !self.unfinished.is_empty()).then(|| self.take())
    }

    fn take(&mut self) -> Line {
        let line = self.unfinished.split().freeze();
        let was_skipping = std::mem::take(&mut self.is_skipping);
        if was_skipping || line.len() > self.max_bytes { Line::TooLong } else { Line::Whole(line) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_are_the_same_however_the_stream_is_cut() {
        let stream = b"four\r\n\na\rb\nfives\nfar too long\r\n\xff\r";
        let whole = |bytes: &'static [u8]| Line::Whole(bytes.into());
        let expected =
            [whole(b"four"), whole(b""), whole(b"a\rb"), Line::TooLong, Line::TooLong, whole(b"\xff\r")];
        for size in 1..=stream.len() {
            let mut lines = Lines::new(4);
            let mut found: Vec<_> = stream.chunks(size).flat_map(|chunk| lines.feed(chunk)).collect();
            found.extend(lines.finish());
            assert_eq!(found, expected, "in pieces of {size}");
        }
    }
}
