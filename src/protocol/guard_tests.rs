//! Holds every shape against the crate's own decoder and encoder, in every version that we serve.

use bytes::{BufMut, Bytes, BytesMut};
use kafka_protocol::messages::{ApiKey, RequestKind};

use super::*;
use crate::protocol::shapes::apis;

/// Writes a random message of a given shape.
struct Writer {
    out: BytesMut,
    random: fastrand::Rng,
    version: i16,
    flexible: bool,
}

impl Writer {
    fn length(&mut self, width: usize, most: usize) -> usize {
        let length = self.random.usize(1..=most);
        match self.flexible {
            true => self.out.put_u8(length as u8 + 1),
            false => self.out.put_uint(length as u64, width),
        }
        length
    }

    fn write(&mut self, kind: &Kind) {
        match kind {
            // Ones are a valid boolean, and no field's default, so that the encoder omits nothing.
            Kind::Fixed(bytes) => self.out.put_bytes(1, *bytes),
            Kind::Text | Kind::Bytes => {
                let length = self.length(if matches!(kind, Kind::Text) { 2 } else { 4 }, 9);
                self.out.put_bytes(b'x', length);
            }
            Kind::Array(element) => (0..self.length(4, 3)).for_each(|_| self.write(element)),
            Kind::Struct(fields) => {
                let version = self.version;
                let present = || fields.iter().filter(|field| field.versions.contains(&version));
                present().filter(|field| field.tag.is_none()).for_each(|field| self.write(&field.kind));
                if self.flexible {
                    let known = present().filter(|field| field.tag.is_some());
                    self.out.put_u8(known.clone().count() as u8 + 1);
                    for field in known {
                        self.out.put_slice(&[field.tag.unwrap() as u8, 0]);
                        let start = self.out.len();
                        self.write(&field.kind);
                        self.out[start - 1] = (self.out.len() - start) as u8;
                    }
                    self.out.put_slice(&[99, 2, 7, 7]);
                }
            }
        }
    }
}

fn each_sample(seeds: u64, mut check: impl FnMut(ApiKey, &Kind, Writer)) {
    for api in apis() {
        for (version, seed) in
            api.versions.clone().flat_map(|version| (0..seeds).map(move |seed| (version, seed)))
        {
            let flexible = api.key.request_header_version(version) >= 2;
            let mut writer =
                Writer { out: BytesMut::new(), random: fastrand::Rng::with_seed(seed), version, flexible };
            writer.write(&api.shape);
            check(api.key, &api.shape, writer);
        }
    }
}

#[test]
fn every_shape_is_the_one_that_the_crate_decodes_and_encodes() {
    each_sample(20, |key, shape, Writer { out, version, flexible, .. }| {
        let mut guard = Guard::new(&out, version, flexible);
        assert_eq!((guard.walk(shape), guard.rest.len()), (Ok(()), 0), "{key:?} v{version}");
        let decoded = RequestKind::decode(key, &mut Bytes::copy_from_slice(&out), version);
        let mut encoded = BytesMut::new();
        decoded
            .unwrap_or_else(|error| panic!("{key:?} v{version}: {error:#}"))
            .encode(&mut encoded, version)
            .unwrap();
        assert_eq!(encoded, out, "{key:?} v{version}");
    });
}

#[test]
fn the_decoder_follows_the_guards_path_through_damaged_requests() {
    let mut passed = 0;
    each_sample(400, |key, shape, Writer { mut out, mut random, version, flexible }| {
        for _ in 0..random.usize(1..4).min(out.len()) {
            let at = random.usize(..out.len());
            out[at] = *random.choice(&[0, 1, 2, 3, 0x7f, 0x80, 0xff]).unwrap();
        }
        let mut guard = Guard::new(&out, version, flexible);
        if guard.walk(shape).is_ok() {
            // A count that slipped through would abort the test here, on a failed allocation.
            let mut rest = Bytes::copy_from_slice(&out);
            if RequestKind::decode(key, &mut rest, version).is_ok() {
                assert_eq!(rest.len(), guard.rest.len(), "{key:?} v{version}: {out:?}");
                passed += 1;
            }
        }
    });
    assert!(passed > 1000);
}

#[test]
fn counts_are_checked_against_the_bytes_left_and_the_cap() {
    let numbers = Kind::Array(&Kind::Fixed(1));
    let walk = |bytes: &[u8]| Guard::new(bytes, 0, false).walk(&numbers);
    assert_eq!(walk(&i32::MAX.to_be_bytes()), Err(Violation::CutShort));
    assert_eq!(walk(&(-2_i32).to_be_bytes()), Err(Violation::BadLength));
    let full = |count: usize| [&(count as i32).to_be_bytes()[..], &vec![0; count]].concat();
    assert_eq!(walk(&full(ELEMENTS_MAX)), Ok(()));
    assert_eq!(walk(&full(ELEMENTS_MAX + 1)), Err(Violation::TooManyElements));
}

#[test]
fn only_a_name_of_a_legal_length_may_stand_over_the_most_elements() {
    const TOPIC: Kind = Kind::Struct(&[
        Field { kind: Kind::Text, versions: 0..=0, tag: None },
        Field { kind: Kind::Array(&Kind::Fixed(1)), versions: 0..=0, tag: None },
    ]);
    let walk = |name_bytes: u16, count: usize| {
        let (name, elements) = (vec![b'x'; name_bytes.into()], vec![0; count]);
        let bytes = [&name_bytes.to_be_bytes()[..], &name, &(count as u32).to_be_bytes(), &elements].concat();
        Guard::new(&bytes, 0, false).walk(&TOPIC)
    };
    assert_eq!([walk(249, ELEMENTS_MAX), walk(32_767, 4000)], [Ok(()), Ok(())]);
    assert_eq!(walk(32_767, 5000), Err(Violation::TooMuchText));
}
