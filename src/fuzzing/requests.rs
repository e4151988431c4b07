//! Writes well-formed requests with arbitrary values, and gives arbitrary frames to the guard and the decoder.

use bytes::{BufMut, Bytes};
use kafka_protocol::messages::{ApiKey, RequestKind};
use uuid::Uuid;

use super::batches;
use super::input::{Input, noise};
use crate::protocol::{Api, Kind, RawRequest, apis};

const TEXTS: [&str; 24] = [
    "t",
    "g",
    "x",
    "c",
    "consumer",
    "range",
    "",
    "0",
    "1",
    "-1",
    "*",
    "User:a",
    "__consumer_offsets",
    "__transaction_state",
    "__cluster_metadata",
    "retention.ms",
    "cleanup.policy",
    "compact",
    "segment.ms",
    "min.insync.replicas",
    "log.retention.bytes",
    "9223372036854775807",
    "/",
    "é\0",
];
/// A consumer's metadata, subscribing to `t`.
pub const SUBSCRIPTION: &[u8] = b"\0\0\0\0\0\x01\0\x01t\xff\xff\xff\xff";

/// What a broker has handed out, without which few requests would get far.
#[derive(Default)]
pub struct Names {
    pub member: String,
    pub topic: Uuid,
}

struct Writer<'a, 'b> {
    input: &'a mut Input<'b>,
    names: &'a Names,
    out: Vec<u8>,
    version: i16,
    flexible: bool,
}

/// A frame without its size.
pub fn request(api: &Api, version: i16, input: &mut Input<'_>, names: &Names) -> Vec<u8> {
    let out = [api.key as i16, version, 0, 0, 0].map(i16::to_be_bytes).concat();
    let mut writer =
        Writer { input, names, out, version, flexible: api.key.request_header_version(version) >= 2 };
    writer.write(&Kind::Struct(&[]));
    writer.write(&api.shape);
    writer.out
}

impl Writer<'_, '_> {
    fn write(&mut self, kind: &Kind) {
        let is_null = !matches!(kind, Kind::Fixed(_) | Kind::Struct(_)) && self.input.below(32) == 31;
        match kind {
            _ if is_null => self.length(if matches!(kind, Kind::Text) { 2 } else { 4 }, -1),
            Kind::Fixed(16) => self.out.put_u128(self.input.pick(&[self.names.topic.as_u128(), 0, 1])),
            Kind::Fixed(bytes) => {
                let (most, any) = (i64::MAX >> (64 - 8 * bytes), i64::from(self.input.byte()));
                let number = self.input.pick(&[
                    0,
                    0,
                    0,
                    1,
                    1,
                    -1,
                    -1,
                    2,
                    -2,
                    4,
                    any,
                    100 * any,
                    most,
                    most - 1,
                    -most - 1,
                ]);
                self.out.put_slice(&number.to_be_bytes()[8 - bytes..]);
            }
            Kind::Text => {
                let (usual, any) = (self.input.pick(&TEXTS[..4]), self.input.pick(&TEXTS));
                let text = self.input.pick(&[usual, usual, any, &self.names.member]);
                self.length(2, text.len() as i64);
                self.out.put_slice(text.as_bytes());
            }
            Kind::Bytes => {
                let bytes = match self.input.below(4) {
                    0 | 1 => batches::well_formed(self.input),
                    2 => SUBSCRIPTION.to_vec(),
                    _ => self.input.bytes(12).to_vec(),
                };
                self.length(4, bytes.len() as i64);
                self.out.put_slice(&bytes);
            }
            Kind::Array(element) => {
                let count = self.input.pick(&[1, 1, 1, 2, 0, 3]);
                self.length(4, count);
                (0..count).for_each(|_| self.write(element));
            }
            Kind::Struct(fields) => {
                let version = self.version;
                let present =
                    fields.iter().filter(|field| field.tag.is_none() && field.versions.contains(&version));
                present.for_each(|field| self.write(&field.kind));
                self.out.extend(self.flexible.then_some(0));
            }
        }
    }

    fn length(&mut self, width: usize, length: i64) {
        match (self.flexible, length + 1) {
            (false, _) => self.out.put_int(length, width),
            (true, small @ ..128) => self.out.put_u8(small as u8),
            (true, large) => self.out.put_slice(&[large as u8 | 0x80, (large >> 7) as u8]),
        }
    }
}

pub fn samples() -> Vec<Vec<u8>> {
    let all = apis().flat_map(|api| api.versions.clone().map(move |version| (api, version)));
    let sample =
        |((api, version), noise): (_, Vec<u8>)| request(api, version, &mut Input(&noise), &Names::default());
    all.zip(noise(1000, 100)).map(sample).collect()
}

pub fn run(frame: &[u8]) {
    let Ok(raw) = RawRequest::parse(Bytes::copy_from_slice(frame)) else { return };
    assert!(raw.elements <= frame.len() && ApiKey::try_from(raw.header.request_api_key) == Ok(raw.key));
    RequestKind::decode(raw.key, &mut raw.body(), raw.version()).ok();
}
