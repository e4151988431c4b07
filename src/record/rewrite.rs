//! Builds a batch from some of another's records. They keep their offsets, and the batch its offset range.

use bytes::BytesMut;
use zerocopy::IntoBytes;

use super::batch::{CODEC_MASK, DELETE_HORIZON, LOG_APPEND_TIME, NO_TIMESTAMP, PREFIX_BYTES};
use super::build::{put_varint, varint_bytes};
use super::{BatchHeader, Codec, HEADER_BYTES, Record};
use crate::platform::Platform;

pub struct Rewriter {
    original: BatchHeader,
    header: BatchHeader,
    body: BytesMut,
}

impl Rewriter {
    /// As in Kafka, the time from which tombstones may go takes the place of the base timestamp.
    pub fn new(original: &BatchHeader, delete_horizon_ms: Option<i64>) -> Self {
        let mut header = *original;
        header.record_count.set(0);
        if let Some(horizon) = delete_horizon_ms {
            header.attributes |= DELETE_HORIZON;
            header.base_timestamp.set(horizon);
        } else {
            header.attributes &= !DELETE_HORIZON;
        }
        if !header.has_log_append_time() {
            header.max_timestamp.set(NO_TIMESTAMP);
        }
        Self { original: *original, header, body: BytesMut::new() }
    }

    pub fn push(&mut self, record: &Record<'_>) {
        let timestamp = record.timestamp(&self.original);
        if self.header.record_count == 0 && self.header.delete_horizon_ms().is_none() {
            self.header.base_timestamp.set(timestamp);
        }
        self.header.record_count += 1;
        self.header.max_timestamp.set(timestamp.max(self.header.max_timestamp.get()));

        let deltas = [timestamp.wrapping_sub(self.header.base_timestamp.get()), record.offset_delta.into()];
        let fields = [record.key, record.value];
        let length_of = |field: Option<&[u8]>| field.map_or(-1, |field| field.len() as i64);
        let field_bytes = fields.map(|field| varint_bytes(length_of(field)) + length_of(field).max(0));
        let bytes = deltas.map(varint_bytes).iter().chain(&field_bytes).sum::<i64>();
        put_varint(&mut self.body, 1 + bytes + record.headers.len() as i64);
        self.body.extend_from_slice(&[0]);
        deltas.into_iter().for_each(|delta| put_varint(&mut self.body, delta));
        for field in fields {
            put_varint(&mut self.body, length_of(field));
            self.body.extend_from_slice(field.unwrap_or_default());
        }
        self.body.extend_from_slice(record.headers);
    }

    /// The whole batch, in the original's codec. One without records is a bare header.
    pub async fn finish<P: Platform>(self) -> Vec<u8> {
        let Self { mut header, body, .. } = self;
        if body.is_empty() {
            header.attributes &= !(CODEC_MASK | LOG_APPEND_TIME | DELETE_HORIZON);
            header.base_timestamp.set(NO_TIMESTAMP);
            header.max_timestamp.set(NO_TIMESTAMP);
        }
        let body = header.codec().unwrap_or(Codec::None).compress_in_steps::<P>(&body).await;
        header.length.set((HEADER_BYTES + body.len() - PREFIX_BYTES) as i32);
        header.crc.set(header.checksum(&body));
        [header.as_bytes(), &body].concat()
    }
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;
    use kafka_protocol::records::{
        Compression, Record as Decoded, RecordBatchDecoder, RecordBatchEncoder, RecordEncodeOptions,
    };

    use super::*;
    use crate::platform::sim::{Disk, Sim};
    use crate::record::{Batch, BatchBuilder, Inflater, Records};

    fn decode(bytes: &[u8]) -> Vec<Decoded> {
        RecordBatchDecoder::decode(&mut Bytes::copy_from_slice(bytes)).unwrap().records
    }

    #[test]
    fn another_decoder_finds_the_kept_records_unchanged_in_every_codec() {
        let mut plain = BytesMut::new();
        let mut builder = BatchBuilder::new(&mut plain);
        for n in 0..6 {
            builder.record(1000 - n * n, Some(&[n as u8]), (n != 3).then_some(&[b"value"]));
        }
        builder.finish(Codec::None);
        let mut records = decode(&plain);
        records[1].headers.insert("trace".into(), Some("abc".into()));

        use Compression::*;
        for (compression, horizon) in
            [None, Gzip, Snappy, Lz4, Zstd].into_iter().zip([Some(1 << 41), Option::None].into_iter().cycle())
        {
            let mut sent = BytesMut::new();
            RecordBatchEncoder::encode(&mut sent, &records, &RecordEncodeOptions { version: 2, compression })
                .unwrap();
            let (rewritten, _) = Sim::run(1, Disk::default(), async move {
                let batch = Batch::at(&sent).unwrap();
                let expanded = Inflater::default().expand::<Sim>(batch.header, batch.body()).await.unwrap();
                let mut rewriter = Rewriter::new(batch.header, horizon);
                let odd = Records::new(&expanded.body).skip(1).step_by(2).take(2);
                odd.for_each(|record| rewriter.push(&record.unwrap()));
                rewriter.finish::<Sim>().await
            });
            let essence =
                |r: &Decoded| (r.offset, r.timestamp, r.key.clone(), r.value.clone(), r.headers.clone());
            assert!(decode(&rewritten).iter().map(essence).eq([&records[1], &records[3]].map(essence)));
            let header = BatchHeader::at(&rewritten).unwrap();
            assert_eq!((header.last_offset().0, header.max_timestamp.get()), (5, 999));
            assert_eq!(
                (header.codec().unwrap() as i8, header.delete_horizon_ms()),
                (compression as i8, horizon)
            );
        }
    }
}
