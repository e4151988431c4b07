//! Kafka's four codecs. Expansion goes in bounded steps up to a fixed cap, whatever the input claims.

use std::borrow::Cow;
use std::io::{self, Read, Write};

use super::BatchHeader;
use super::records::Malformed;
use crate::platform::{Budget, Charge, Platform};

/// The most that one batch may expand to.
pub const EXPANDED_MAX_BYTES: usize = 64 << 20;
/// How much is expanded before other tasks get a turn.
const STEP_BYTES: usize = 256 << 10;
/// Starts the framing that the Java client puts round snappy blocks. Others send one bare block.
const XERIAL_MAGIC: &[u8] = b"\x82SNAPPY\0";
const XERIAL_VERSIONS: &[u8] = &[0, 0, 0, 1, 0, 0, 0, 1];
const XERIAL_HEADER_BYTES: usize = 16;
/// Compressing is slower than expanding, so its steps are smaller.
const ENCODING_STEP_BYTES: usize = 32 << 10;
const INFALLIBLE: &str = "compressing into memory cannot fail";

const BROKEN: Malformed = Malformed("the compressed records cannot be decompressed");
const TOO_LARGE: Malformed =
    Malformed("the batch expands to more than 64 MiB, or than a quarter of a shard's memory");

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Codec {
    None = 0,
    Gzip = 1,
    Snappy = 2,
    Lz4 = 3,
    Zstd = 4,
}

impl Codec {
    pub const ALL: [Codec; 5] = [Codec::None, Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd];

    pub(super) fn from_id(id: u16) -> Option<Self> {
        Self::ALL.get(usize::from(id)).copied()
    }

    pub(super) fn compress(self, plain: &[u8]) -> Vec<u8> {
        let mut encoder = Encoder::new(self, plain.len());
        encoder.write(plain);
        encoder.finish()
    }

    /// Lets other tasks run meanwhile.
    pub(super) async fn compress_in_steps<P: Platform>(self, plain: &[u8]) -> Vec<u8> {
        let mut encoder = Encoder::new(self, plain.len());
        for step in plain.chunks(ENCODING_STEP_BYTES) {
            encoder.write(step);
            P::share_core().await;
        }
        encoder.finish()
    }
}

enum Encoder {
    None(Vec<u8>),
    Gzip(flate2::write::GzEncoder<Vec<u8>>),
    /// In the Java client's framing, a block for each write.
    Snappy(Vec<u8>),
    Lz4(lz4_flex::frame::FrameEncoder<Vec<u8>>),
    Zstd(zstd::Encoder<'static, Vec<u8>>),
}

impl Encoder {
    fn new(codec: Codec, plain_bytes: usize) -> Self {
        match codec {
            Codec::None => Self::None(Vec::with_capacity(plain_bytes)),
            Codec::Gzip => {
                Self::Gzip(flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default()))
            }
            Codec::Snappy => Self::Snappy([XERIAL_MAGIC, XERIAL_VERSIONS].concat()),
            Codec::Lz4 => {
                let frame = lz4_flex::frame::FrameInfo::new().block_size(lz4_flex::frame::BlockSize::Max64KB);
                Self::Lz4(lz4_flex::frame::FrameEncoder::with_frame_info(frame, Vec::new()))
            }
            Codec::Zstd => {
                let mut encoder =
                    zstd::Encoder::new(Vec::new(), zstd::DEFAULT_COMPRESSION_LEVEL).expect(INFALLIBLE);
                encoder.set_pledged_src_size(Some(plain_bytes as u64)).expect(INFALLIBLE);
                Self::Zstd(encoder)
            }
        }
    }

    fn write(&mut self, plain: &[u8]) {
        let written = match self {
            Self::None(out) => out.write_all(plain),
            Self::Gzip(encoder) => encoder.write_all(plain),
            Self::Snappy(out) => {
                let block = snap::raw::Encoder::new().compress_vec(plain).expect(INFALLIBLE);
                out.extend((block.len() as u32).to_be_bytes());
                out.write_all(&block)
            }
            Self::Lz4(encoder) => encoder.write_all(plain),
            Self::Zstd(encoder) => encoder.write_all(plain),
        };
        written.expect(INFALLIBLE);
    }

    fn finish(self) -> Vec<u8> {
        match self {
            Self::None(out) | Self::Snappy(out) => out,
            Self::Gzip(encoder) => encoder.finish().expect(INFALLIBLE),
            Self::Lz4(encoder) => encoder.finish().expect(INFALLIBLE),
            Self::Zstd(encoder) => encoder.finish().expect(INFALLIBLE),
        }
    }
}

/// Expands batches on one thread. Only one at a time may grow past a step, which bounds the memory.
pub struct Inflater {
    large: Budget,
    new_max_bytes: usize,
}

impl Default for Inflater {
    fn default() -> Self {
        Self::new(EXPANDED_MAX_BYTES)
    }
}

/// A batch's records, uncompressed. Drop it before expanding another.
pub struct Expanded<'a> {
    pub body: Cow<'a, [u8]>,
    _turn: Option<Charge>,
}

impl Inflater {
    /// Validation refuses a batch that expands to more than `memory_bytes`.
    pub fn new(memory_bytes: usize) -> Self {
        Self { large: Budget::new(1), new_max_bytes: memory_bytes.min(EXPANDED_MAX_BYTES) }
    }

    pub async fn expand<'a, P: Platform>(
        &self,
        header: &BatchHeader,
        body: &'a [u8],
    ) -> Result<Expanded<'a>, Malformed> {
        self.expand_within::<P>(header, body, EXPANDED_MAX_BYTES).await
    }

    /// As `expand`, with the lower cap of a batch that is not yet in a log.
    pub(super) async fn expand_new<'a, P: Platform>(
        &self,
        header: &BatchHeader,
        body: &'a [u8],
    ) -> Result<Expanded<'a>, Malformed> {
        self.expand_within::<P>(header, body, self.new_max_bytes).await
    }

    async fn expand_within<'a, P: Platform>(
        &self,
        header: &BatchHeader,
        body: &'a [u8],
        max_bytes: usize,
    ) -> Result<Expanded<'a>, Malformed> {
        let codec = header.codec().ok_or(Malformed("the batch names an unknown compression codec"))?;
        if codec == Codec::None {
            return Ok(Expanded { body: Cow::Borrowed(body), _turn: None });
        }
        let mut turn = None;
        // A decoder holds megabytes of its own, so a task must not wait with one. It starts again instead.
        loop {
            let mut decoder = Decoder::new(codec, body)?;
            let mut plain = Vec::new();
            let limit = if turn.is_some() { max_bytes } else { 4 * STEP_BYTES };
            loop {
                match decoder.step(&mut plain, limit) {
                    Ok(Step::Done) => return Ok(Expanded { body: Cow::Owned(plain), _turn: turn }),
                    Ok(Step::More) if turn.is_some() => P::share_core().await,
                    Ok(Step::More) => {}
                    Ok(Step::OverLimit) if turn.is_some() => return Err(TOO_LARGE),
                    Ok(Step::OverLimit) => break,
                    Err(_) => return Err(BROKEN),
                }
            }
            drop((decoder, plain));
            turn = Some(self.large.charge(1).await);
        }
    }
}

enum Step {
    More,
    Done,
    OverLimit,
}

/// One frame that is not cut short, and has nothing after it. The library alone also stops quietly where its input does,
/// but consumers do not. So it is given a fence after the body, and must stop just before that.
struct WholeLz4<'a>(lz4_flex::frame::FrameDecoder<io::Chain<&'a [u8], &'static [u8]>>);

impl<'a> WholeLz4<'a> {
    const FENCE: &'static [u8] = &[0xff; 4];

    fn new(body: &'a [u8]) -> Self {
        Self(lz4_flex::frame::FrameDecoder::new(Read::chain(body, Self::FENCE)))
    }
}

impl Read for WholeLz4<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let read = self.0.read(into)?;
        let (body, fence) = self.0.get_ref().get_ref();
        let is_whole = body.is_empty() && *fence == Self::FENCE;
        if read > 0 || is_whole { Ok(read) } else { Err(io::ErrorKind::InvalidData.into()) }
    }
}

enum Decoder<'a> {
    Stream(Box<dyn Read + 'a>),
    Snappy { rest: &'a [u8], framed: bool },
}

impl<'a> Decoder<'a> {
    fn new(codec: Codec, body: &'a [u8]) -> Result<Self, Malformed> {
        Ok(match codec {
            Codec::None => Self::Stream(Box::new(body)),
            Codec::Gzip => Self::Stream(Box::new(flate2::bufread::MultiGzDecoder::new(body))),
            Codec::Lz4 => Self::Stream(Box::new(WholeLz4::new(body))),
            Codec::Zstd => Self::Stream(Box::new(zstd::Decoder::with_buffer(body).map_err(|_| BROKEN)?)),
            Codec::Snappy if body.starts_with(XERIAL_MAGIC) => {
                Self::Snappy { rest: body.get(XERIAL_HEADER_BYTES..).ok_or(BROKEN)?, framed: true }
            }
            Codec::Snappy => Self::Snappy { rest: body, framed: false },
        })
    }

    fn step(&mut self, plain: &mut Vec<u8>, limit: usize) -> io::Result<Step> {
        match self {
            Self::Stream(stream) => {
                let step = STEP_BYTES.min(limit + 1 - plain.len());
                let read = stream.take(step as u64).read_to_end(plain)?;
                Ok(if plain.len() > limit {
                    Step::OverLimit
                } else if read < step {
                    Step::Done
                } else {
                    Step::More
                })
            }
            Self::Snappy { rest, framed } => {
                let cut_short = || io::Error::from(io::ErrorKind::UnexpectedEof);
                let mut length = rest.len();
                if *framed {
                    let (prefix, after) = rest.split_first_chunk().ok_or_else(cut_short)?;
                    (length, *rest) = (u32::from_be_bytes(*prefix) as usize, after);
                }
                let block = rest.split_off(..length).ok_or_else(cut_short)?;
                let start = plain.len();
                let end = start + snap::raw::decompress_len(block)?;
                if end > limit {
                    return Ok(Step::OverLimit);
                }
                plain.resize(end, 0);
                snap::raw::Decoder::new().decompress(block, &mut plain[start..])?;
                Ok(if rest.is_empty() { Step::Done } else { Step::More })
            }
        }
    }
}
