//! Gives arbitrary batches to validation. What it accepts must read back as its header says.

use std::cell::Cell;

use bytes::BytesMut;
use futures_lite::future::block_on;
use zerocopy::FromBytes;

use super::input::Input;
use crate::config::TopicConfig;
use crate::platform::sim::{START_MS, Sim};
use crate::record::{BatchBuilder, BatchHeader, Codec, Inflater, Records, Rules, validate};
use crate::types::Author;

pub fn well_formed(input: &mut Input<'_>) -> Vec<u8> {
    let mut out = BytesMut::new();
    let mut batch = BatchBuilder::new(&mut out);
    let author = Author { id: input.pick(&[0, 1, i64::MAX]), epoch: input.pick(&[0, 1, i16::MAX]) };
    let sequence = input.pick(&[0, 1, 2, i32::MAX]);
    match input.below(3) {
        1 => batch.producer(author.id, author.epoch, sequence),
        2 => batch.in_transaction(author, sequence),
        _ => {}
    }
    for _ in 0..=input.below(3) {
        let value: [&[u8]; 1] = [&[7; 40]];
        let (key, value) = (input.pick(&[Some(&b"k"[..]), None]), input.pick(&[Some(&value[..]), None]));
        batch.record(input.pick(&[START_MS, -1, 0, i64::MIN / 4]), key, value);
    }
    batch.finish(input.pick(&Codec::ALL));
    out.into()
}

pub fn samples() -> Vec<Vec<u8>> {
    super::input::noise(40, 20).iter().map(|noise| well_formed(&mut Input(noise))).collect()
}

pub fn run(bytes: &[u8]) {
    Sim::install_instant_disk();
    let mut bytes = bytes.to_vec();
    // The leader epoch is the broker's to set, so its bits are free to choose the case.
    let choice = bytes.get(15).copied().unwrap_or_default();
    if let Ok((header, body)) = BatchHeader::mut_from_prefix(&mut bytes)
        && choice & 1 == 1
    {
        header.length.set((size_of::<BatchHeader>() - 12 + body.len()) as i32);
        header.crc.set(header.checksum(body));
    }
    let topic =
        TopicConfig { compact: choice & 2 == 0, log_append_time: choice & 4 == 0, ..TopicConfig::default() };
    let (left, inflater) = (Cell::new(1), Inflater::default());
    let rules = Rules { topic: &topic, now_ms: START_MS, zstd_allowed: true, expansion_left_bytes: &left };
    let Ok(batch) = block_on(validate::<Sim>(bytes.into(), &rules, &inflater)) else { return };

    assert_eq!(batch.header.crc.get(), batch.header.checksum(&batch.body));
    let expanded = block_on(inflater.expand::<Sim>(&batch.header, &batch.body)).expect("it expanded before");
    let deltas = Records::new(&expanded.body).map(|record| record.expect("it was checked").offset_delta);
    assert!(deltas.eq(0..batch.header.record_count.get()));
}
