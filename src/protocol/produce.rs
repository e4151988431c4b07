//! Puts a large batch into an encoded produce request without the copy that the crate's encoder would make.

use bytes::{BufMut, Bytes, BytesMut};

use super::Gathered;
use crate::record::put_unsigned_varint;

const FIRST_FLEXIBLE: i16 = 9;
/// How a request ends if its last records are empty: a length of four bytes, or of one and three lists of no tags.
const EMPTY_END_BYTES: usize = 4;

/// `frames` ends with a request that begins at `start`, has no tagged fields, and whose last records are empty.
/// They become `batch`, and everything through that moves to `ahead`.
pub fn add_last_batch(frames: &mut BytesMut, start: usize, version: i16, batch: Bytes, ahead: &mut Gathered) {
    frames.truncate(frames.len() - EMPTY_END_BYTES);
    let tags: &[u8] = if version >= FIRST_FLEXIBLE {
        put_unsigned_varint(frames, batch.len() + 1);
        &[0; 3]
    } else {
        frames.put_u32(batch.len() as u32);
        &[]
    };
    let size = frames.len() - start - size_of::<u32>() + batch.len() + tags.len();
    (&mut frames[start..]).put_u32(size as u32);
    ahead.push(frames.split().freeze());
    ahead.push(batch);
    frames.put_slice(tags);
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::ProduceRequest;
    use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
    use kafka_protocol::protocol::{Encodable, Message};

    use super::*;

    const EARLIER: &[u8] = b"an earlier frame";

    fn frames(version: i16, last: Bytes) -> BytesMut {
        let data = ["first".into(), last].map(|it| PartitionProduceData::default().with_records(Some(it)));
        let topic = TopicProduceData::default().with_partition_data(data.into());
        let (request, mut out) =
            (ProduceRequest::default().with_topic_data(vec![topic]), BytesMut::from(EARLIER));
        out.put_u32(request.compute_size(version).unwrap() as u32);
        request.encode(&mut out, version).unwrap();
        out
    }

    #[test]
    fn the_bytes_are_those_of_the_crates_encoder() {
        for version in ProduceRequest::VERSIONS.min..=ProduceRequest::VERSIONS.max {
            for bytes in [1, 126, 127, 16_383, 500_000] {
                let batch = Bytes::from(vec![7; bytes]);
                let (mut rest, mut ahead) = (frames(version, Bytes::new()), Gathered::default());
                add_last_batch(&mut rest, EARLIER.len(), version, batch.clone(), &mut ahead);
                assert!(
                    [ahead.take_copy(), rest.to_vec()].concat() == frames(version, batch),
                    "{version}, {bytes}"
                );
            }
        }
    }
}
