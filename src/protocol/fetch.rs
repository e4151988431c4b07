//! Encodes a fetch response around its records, which the crate's encoder would copy.

use bytes::{BufMut, Bytes, BytesMut};
use kafka_protocol::messages::FetchResponse;
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::protocol::Encodable;

use super::Gathered;
use crate::record::put_unsigned_varint;

const FIRST_FLEXIBLE: i16 = 12;

/// Appends the whole frame to `out`.
///
/// `records` holds each partition's slices, in the order that `response` lists partitions. The `records`
/// fields of `response` are not sent, nor any tagged field but the diverging epoch and the leaders.
pub fn encode_fetch_response(
    correlation_id: i32,
    version: i16,
    response: &FetchResponse,
    records: Vec<Vec<Bytes>>,
    out: &mut Gathered,
) {
    let mut head = Head { bytes: BytesMut::with_capacity(64 + 64 * records.len()), version };
    let mut record_bytes = 0;
    // Where in the head each partition's records belong.
    let mut gaps = Vec::with_capacity(records.len());

    head.bytes.put_i32(0);
    head.bytes.put_i32(correlation_id);
    head.end_struct();
    head.bytes.put_i32(response.throttle_time_ms);
    if version >= 7 {
        head.bytes.put_i16(response.error_code);
        head.bytes.put_i32(response.session_id);
    }
    head.length(Some(response.responses.len()));
    for topic in &response.responses {
        match version {
            13.. => head.bytes.put_slice(topic.topic_id.as_bytes()),
            _ => head.text(&topic.topic),
        }
        head.length(Some(topic.partitions.len()));
        for partition in &topic.partitions {
            let bytes = records[gaps.len()].iter().map(Bytes::len).sum();
            head.partition(partition);
            head.length(Some(bytes));
            record_bytes += bytes;
            gaps.push(head.bytes.len());
            head.end_partition(partition);
        }
        head.end_struct();
    }
    head.end_response(response);

    let size = (head.bytes.len() - 4 + record_bytes) as i32;
    head.bytes[..4].copy_from_slice(&size.to_be_bytes());
    let head = head.bytes.freeze();
    let mut sent = 0;
    for (gap, slices) in gaps.into_iter().zip(records).filter(|(_, slices)| !slices.is_empty()) {
        out.push(head.slice(sent..gap));
        slices.into_iter().for_each(|slice| out.push(slice));
        sent = gap;
    }
    out.push(head.slice(sent..));
}

/// Everything in the frame but the records.
struct Head {
    bytes: BytesMut,
    version: i16,
}

impl Head {
    fn partition(&mut self, partition: &PartitionData) {
        self.bytes.put_i32(partition.partition_index);
        self.bytes.put_i16(partition.error_code);
        self.bytes.put_i64(partition.high_watermark);
        self.bytes.put_i64(partition.last_stable_offset);
        if self.version >= 5 {
            self.bytes.put_i64(partition.log_start_offset);
        }
        self.length(partition.aborted_transactions.as_ref().map(Vec::len));
        for aborted in partition.aborted_transactions.iter().flatten() {
            self.encode(aborted);
        }
        if self.version >= 11 {
            self.bytes.put_i32(partition.preferred_read_replica.0);
        }
    }

    fn end_partition(&mut self, partition: &PartitionData) {
        let (diverging, leader) = (&partition.diverging_epoch, &partition.current_leader);
        if self.version < FIRST_FLEXIBLE {
            return;
        }
        self.bytes.put_u8(u8::from(diverging.epoch >= 0) + u8::from(leader.leader_id.0 >= 0));
        if diverging.epoch >= 0 {
            self.tagged(0, |field| field.encode(diverging));
        }
        if leader.leader_id.0 >= 0 {
            self.tagged(1, |field| field.encode(leader));
        }
    }

    fn end_response(&mut self, response: &FetchResponse) {
        if response.node_endpoints.is_empty() {
            return self.end_struct();
        }
        self.bytes.put_u8(1);
        self.tagged(0, |field| {
            field.length(Some(response.node_endpoints.len()));
            response.node_endpoints.iter().for_each(|endpoint| field.encode(endpoint));
        });
    }

    fn tagged(&mut self, tag: u8, fill: impl FnOnce(&mut Self)) {
        let mut field = Self { bytes: BytesMut::new(), version: self.version };
        fill(&mut field);
        self.bytes.put_u8(tag);
        put_unsigned_varint(&mut self.bytes, field.bytes.len());
        self.bytes.put(field.bytes);
    }

    fn encode(&mut self, part: &impl Encodable) {
        part.encode(&mut self.bytes, self.version).expect("it is set only in versions that have it");
    }

    fn length(&mut self, length: Option<usize>) {
        if self.version < FIRST_FLEXIBLE {
            return self.bytes.put_i32(length.map_or(-1, |length| length as i32));
        }
        put_unsigned_varint(&mut self.bytes, length.map_or(0, |length| length + 1));
    }

    fn text(&mut self, text: &str) {
        match self.version {
            FIRST_FLEXIBLE.. => self.length(Some(text.len())),
            _ => self.bytes.put_i16(text.len() as i16),
        }
        self.bytes.put_slice(text.as_bytes());
    }

    fn end_struct(&mut self) {
        if self.version >= FIRST_FLEXIBLE {
            self.bytes.put_u8(0);
        }
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::fetch_response::{
        AbortedTransaction, FetchableTopicResponse, NodeEndpoint,
    };

    use super::*;
    use crate::protocol::{encode_response, text};

    fn random_partition(random: &mut fastrand::Rng, records: &mut Vec<Vec<Bytes>>) -> PartitionData {
        let slices: Vec<Bytes> =
            (0..random.usize(..3)).map(|_| vec![random.u8(..); random.usize(..300)].into()).collect();
        let aborted =
            vec![AbortedTransaction::default().with_first_offset(random.i64(..)); random.usize(..2)];
        let partition = PartitionData::default()
            .with_partition_index(random.i32(..))
            .with_error_code(random.i16(..))
            .with_high_watermark(random.i64(..))
            .with_last_stable_offset(random.i64(..))
            .with_log_start_offset(random.i64(..))
            .with_aborted_transactions(random.bool().then_some(aborted))
            .with_records(Some(slices.concat().into()));
        records.push(slices);
        partition
    }

    #[test]
    fn the_gathered_frame_equals_the_crates_in_every_version() {
        for (version, seed) in (4..=18).flat_map(|version| (0..50).map(move |seed| (version, seed))) {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut records = Vec::new();
            let mut response = FetchResponse::default().with_error_code(random.i16(..));
            response.session_id = if version >= 7 { random.i32(..) } else { 0 };
            for _ in 0..random.usize(..4) {
                let mut topic = FetchableTopicResponse::default()
                    .with_topic(text(&"t".repeat(random.usize(..200))).into())
                    .with_topic_id(uuid::Uuid::from_u128(random.u128(..)));
                topic
                    .partitions
                    .resize_with(random.usize(..4), || random_partition(&mut random, &mut records));
                for partition in topic.partitions.iter_mut().filter(|_| version >= 12 && seed % 2 == 0) {
                    (partition.diverging_epoch.epoch, partition.diverging_epoch.end_offset) =
                        (random.i32(0..), random.i64(..));
                }
                for partition in topic.partitions.iter_mut().filter(|_| version >= 16 && seed % 3 == 0) {
                    partition.current_leader.leader_id = random.i32(0..).into();
                    let host = text(&"h".repeat(random.usize(..200)));
                    response.node_endpoints.push(NodeEndpoint::default().with_host(host));
                }
                response.responses.push(topic);
            }
            let mut gathered = Gathered::default();
            encode_fetch_response(7, version, &response, records, &mut gathered);
            assert_eq!(
                gathered.take_copy(),
                encode_response(7, version, &response).unwrap(),
                "v{version} seed {seed}"
            );
        }
    }
}
