use bytes::{BufMut, BytesMut};
use kafka_protocol::ResponseError::*;
use proptest::prelude::*;
use zerocopy::{FromBytes, IntoBytes};

use super::*;
use crate::platform::sim::{START_MS, Sim};
use crate::record::BatchBuilder;

fn batch(codec: Codec, timestamps: &[i64], value: &[u8]) -> BytesMut {
    let mut bytes = BytesMut::new();
    let mut builder = BatchBuilder::new(&mut bytes);
    timestamps.iter().for_each(|&time| builder.record(time, None, Some(&[value])));
    builder.finish(codec);
    bytes
}

fn plain() -> BytesMut {
    batch(Codec::None, &[START_MS - 5, START_MS, START_MS - 9], b"value")
}

/// Edits a batch and then mends its length and checksum, so that the edit is its only fault.
fn edited(bytes: BytesMut, edit: impl FnOnce(&mut BatchHeader, &mut Vec<u8>)) -> BytesMut {
    let (mut header, body) = BatchHeader::read_from_prefix(&bytes).unwrap();
    let mut body = body.to_vec();
    edit(&mut header, &mut body);
    header.length.set((HEADER_BYTES - PREFIX_BYTES + body.len()) as i32);
    header.crc.set(header.checksum(&body));
    [header.as_bytes(), &body].concat()[..].into()
}

fn check_for(topic: &TopicConfig, bytes: BytesMut) -> Result<ValidBatch, Rejection> {
    let rules = Rules { topic, now_ms: START_MS, zstd_allowed: true, expansion_left_bytes: &Cell::new(1) };
    futures_lite::future::block_on(validate::<Sim>(bytes.freeze(), &rules, &Inflater::default()))
}

fn check(bytes: BytesMut) -> Result<ValidBatch, Rejection> {
    check_for(&TopicConfig::default(), bytes)
}

#[test]
fn each_fault_gets_kafkas_code() {
    let raw = |edit: fn(&mut BytesMut)| {
        let mut bytes = plain();
        edit(&mut bytes);
        bytes
    };
    let header = |edit: fn(&mut BatchHeader)| edited(plain(), |header, _| edit(header));
    let body = |edit: fn(&mut Vec<u8>)| edited(plain(), |_, body| edit(body));
    let cases = [
        ("no batch", BytesMut::new(), InvalidRecord),
        ("two batches", raw(|bytes| bytes.unsplit(plain())), InvalidRecord),
        ("cut short", raw(|bytes| bytes.truncate(70)), InvalidRecord),
        ("bad checksum", raw(|bytes| bytes[70] ^= 1), CorruptMessage),
        ("tiny length", raw(|bytes| bytes[11] = 3), CorruptMessage),
        ("unknown magic", header(|header| header.magic = 3), CorruptMessage),
        ("old magic", header(|header| header.magic = 1), InvalidRecord),
        ("base offset", header(|header| header.base_offset.set(1)), InvalidRecord),
        ("count against range", header(|header| header.record_count.set(2)), InvalidRecord),
        ("control", header(|header| header.attributes.set(1 << 5)), InvalidRecord),
        ("unknown codec", header(|header| header.attributes.set(7)), InvalidRecord),
        ("not gzip", header(|header| header.attributes.set(1)), InvalidRecord),
        ("no sequence", header(|header| header.producer_id.set(4)), InvalidRecord),
        ("bytes left over", body(|body| body.push(0)), InvalidRecord),
        ("record missing", body(|body| body.truncate(12)), InvalidRecord),
        ("record length", body(|body| body[0] += 2), InvalidRecord),
        ("offset delta", body(|body| body[3] = 2), InvalidRecord),
        ("negative header count", body(|body| body[11] = 1), InvalidRecord),
        ("too large", batch(Codec::None, &[START_MS], &[0; 1 << 20]), MessageTooLarge),
        ("from the future", batch(Codec::Lz4, &[START_MS + 3_600_001], b""), InvalidTimestamp),
    ];
    for (name, bytes, error) in cases {
        assert_eq!(check(bytes).err().map(|rejection| rejection.error), Some(error), "{name}");
    }
    let compacted = TopicConfig { compact: true, ..TopicConfig::default() };
    assert_eq!(check_for(&compacted, plain()).unwrap_err().record, Some(0));
}

#[test]
fn a_wrong_max_timestamp_and_a_clients_append_time_flag_are_corrected() {
    for codec in Codec::ALL {
        let sent = edited(batch(codec, &[START_MS - 5, START_MS, START_MS - 9], b"v"), |header, _| {
            header.max_timestamp.set(-1);
            header.attributes |= LOG_APPEND_TIME;
        });
        let ValidBatch { header, body } = check(sent).unwrap();
        assert_eq!((header.max_timestamp.get(), header.has_log_append_time()), (START_MS, false));
        assert_eq!((header.crc.get(), header.codec()), (header.checksum(&body), Some(codec)));
    }
}

#[test]
fn log_append_time_replaces_any_client_time() {
    let topic = TopicConfig { log_append_time: true, ..TopicConfig::default() };
    let ValidBatch { header, body } = check_for(&topic, batch(Codec::None, &[i64::MAX], b"v")).unwrap();
    assert_eq!(Records::new(&body).next().unwrap().unwrap().timestamp(&header), START_MS);
    assert_eq!(header.crc.get(), header.checksum(&body));
}

#[test]
fn a_large_batch_expands_but_a_bomb_is_refused() {
    let topic = TopicConfig { max_message_bytes: usize::MAX, ..TopicConfig::default() };
    for codec in [Codec::Snappy, Codec::Lz4, Codec::Zstd] {
        assert!(check_for(&topic, batch(codec, &[START_MS], &vec![0; 3 << 20])).is_ok());
        let refused = check_for(&topic, batch(codec, &[START_MS], &vec![0; EXPANDED_MAX_BYTES])).unwrap_err();
        assert!(refused.message.unwrap().contains("64 MiB"), "{codec:?}");
    }
}

#[test]
fn snappy_is_read_bare_or_in_the_java_clients_framing_and_its_lengths_are_checked() {
    let squeeze = |bytes: &[u8]| snap::raw::Encoder::new().compress_vec(bytes).unwrap();
    let bare = edited(plain(), |header, body| {
        header.attributes.set(Codec::Snappy as u16);
        *body = squeeze(body);
    });
    assert!(check(bare).is_ok());
    let framed = |overstated: u32| {
        edited(plain(), |header, body| {
            header.attributes.set(Codec::Snappy as u16);
            let mut stream = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01".to_vec();
            for block in body.chunks(20).map(squeeze) {
                stream.put_u32(block.len() as u32 + overstated);
                stream.put_slice(&block);
            }
            *body = stream;
        })
    };
    assert!(check(framed(0)).is_ok());
    assert_eq!(check(framed(1 << 31)).unwrap_err().error, InvalidRecord);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn built_records_read_back(records: Vec<(u32, Option<Vec<u8>>, Option<Vec<u8>>)>) {
        let mut bytes = BytesMut::new();
        let mut builder = BatchBuilder::new(&mut bytes);
        for (time, key, value) in &records {
            let parts = value.as_deref().map(|value| [value]);
            builder.record((*time).into(), key.as_deref(), parts.as_ref().map(|parts| &parts[..]));
        }
        builder.finish(Codec::None);
        let batch = Batch::at(&bytes).unwrap();
        let read = Records::new(batch.body()).map(Result::unwrap).map(|record| {
            (record.timestamp(batch.header) as u32, record.key.map(Vec::from), record.value.map(Vec::from))
        });
        prop_assert_eq!(read.collect::<Vec<_>>(), records);
    }

    #[test]
    fn what_passes_after_random_damage_is_still_three_records(codec in 0..5_usize, damage: [(u8, u8); 2]) {
        let sent = edited(batch(Codec::ALL[codec], &[1, 2, 3], b"value"), |_, body| {
            let length = body.len();
            damage.iter().for_each(|&(at, byte)| body[usize::from(at) % length] = byte);
        });
        if let Ok(ValidBatch { header, body }) = check(sent) {
            let expanded = futures_lite::future::block_on(Inflater::default().expand::<Sim>(&header, &body));
            prop_assert_eq!(Records::new(&expanded.unwrap().body).flatten().count(), 3);
        }
    }
}

#[test]
fn a_compressed_body_must_end_where_its_stream_does() {
    for codec in [Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd] {
        let edits: [fn(&mut Vec<u8>); 2] =
            [|body| body.truncate(body.len() - 4), |body| body.extend(b"junk")];
        for edit in edits {
            let bytes = edited(batch(codec, &[START_MS], b"value"), |_, body| edit(body));
            assert_eq!(check(bytes).err().map(|it| it.error), Some(InvalidRecord), "{codec:?}");
        }
    }
}
