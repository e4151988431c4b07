//! A blocking client on the `kafka-protocol` crate alone. It shares no code with the broker's own batches.

use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, SystemTime};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes};
use kafka_protocol::records::{
    Compression, Record, RecordBatchDecoder, RecordBatchEncoder, RecordEncodeOptions, TimestampType,
};

use crate::harness::PATIENCE;

/// Where a batch's attributes are, which is also where its checksum starts to count.
pub const ATTRIBUTES: usize = 21;

pub struct Client {
    pub stream: TcpStream,
    sent: i32,
}

impl Client {
    pub fn connect(address: &str) -> Self {
        Self::try_connect(address, PATIENCE).unwrap()
    }

    pub fn try_connect(address: &str, patience: Duration) -> io::Result<Self> {
        let stream = TcpStream::connect(address)?;
        stream.set_read_timeout(Some(patience))?;
        stream.set_nodelay(true)?;
        Ok(Self { stream, sent: 0 })
    }

    /// Sends any bytes as a request's body. Returns the correlation id.
    pub fn send_raw(&mut self, key: i16, version: i16, header_version: i16, body: &[u8]) -> i32 {
        self.try_send_raw(key, version, header_version, body).unwrap()
    }

    fn try_send_raw(&mut self, key: i16, version: i16, header_version: i16, body: &[u8]) -> io::Result<i32> {
        self.sent += 1;
        let header = RequestHeader::default().with_request_api_key(key).with_request_api_version(version);
        let mut frame = BytesMut::zeroed(4);
        header.with_correlation_id(self.sent).encode(&mut frame, header_version).unwrap();
        frame.put_slice(body);
        let size = frame.len() as i32 - 4;
        frame[..4].copy_from_slice(&size.to_be_bytes());
        self.stream.write_all(&frame).map(|()| self.sent)
    }

    pub fn send<R: Request>(&mut self, version: i16, request: &R) -> i32 {
        self.try_send(version, request).unwrap()
    }

    fn try_send<R: Request>(&mut self, version: i16, request: &R) -> io::Result<i32> {
        let mut body = BytesMut::new();
        request.encode(&mut body, version).unwrap();
        self.try_send_raw(R::KEY, version, R::header_version(version), &body)
    }

    /// Reads the next response, which must answer the request `id` and have no bytes left over.
    pub fn receive<R: Decodable + HeaderVersion>(&mut self, version: i16, id: i32) -> R {
        self.try_receive(version, id).unwrap()
    }

    fn try_receive<R: Decodable + HeaderVersion>(&mut self, version: i16, id: i32) -> io::Result<R> {
        let mut size = [0; 4];
        self.stream.read_exact(&mut size)?;
        let mut frame = vec![0; u32::from_be_bytes(size) as usize];
        self.stream.read_exact(&mut frame)?;
        let mut frame = Bytes::from(frame);
        assert_eq!(
            ResponseHeader::decode(&mut frame, R::header_version(version)).unwrap().correlation_id,
            id
        );
        let response = R::decode(&mut frame, version).unwrap();
        assert!(frame.is_empty());
        Ok(response)
    }

    pub fn call<R: Request>(&mut self, version: i16, request: &R) -> R::Response {
        self.try_call(version, request).unwrap()
    }

    pub fn try_call<R: Request>(&mut self, version: i16, request: &R) -> io::Result<R::Response> {
        let id = self.try_send(version, request)?;
        self.try_receive(version, id)
    }

    /// Waits for the broker's next move, and says whether it was to close the connection.
    pub fn is_closed(&mut self) -> bool {
        self.stream
            .read(&mut [0])
            .map_or_else(|error| error.kind() == ErrorKind::ConnectionReset, |read| read == 0)
    }

    pub fn create(&mut self, topic: &str, partitions: i32, configs: &[(&str, &str)]) -> uuid::Uuid {
        let request = CreateTopicsRequest::default().with_topics(vec![new_topic(topic, partitions, configs)]);
        let created = self.call(7, &request).topics.remove(0);
        assert_eq!(created.error_code, 0, "{:?}", created.error_message);
        created.topic_id
    }

    /// The error code and the base offset.
    pub fn produce(&mut self, topic: &str, partition: i32, records: Bytes) -> (i16, i64) {
        let answer = self.call(9, &produce_request(topic, vec![(partition, records)])).responses.remove(0);
        (answer.partition_responses[0].error_code, answer.partition_responses[0].base_offset)
    }

    pub fn fetch(&mut self, request: &FetchRequest) -> Vec<PartitionData> {
        self.call(12, request).responses.into_iter().flat_map(|topic| topic.partitions).collect()
    }

    /// Every record from `offset` to the end.
    pub fn read(&mut self, topic: &str, partition: i32, mut offset: i64) -> Vec<Record> {
        let mut all = Vec::new();
        loop {
            let data = self.fetch(&fetch_request(topic, &[(partition, offset)])).remove(0);
            assert_eq!(data.error_code, 0);
            all.extend(records_in(&data).into_iter().filter(|record| record.offset >= offset));
            let next = end_of_batches(&data).unwrap_or(offset);
            if next >= data.high_watermark {
                return all;
            }
            assert!(next > offset, "a fetch at {offset} gave nothing, below {}", data.high_watermark);
            offset = next;
        }
    }

    /// The error code and the offset for a timestamp, or for -1 (the end) or -2 (the start).
    pub fn offset(&mut self, topic: &str, partition: i32, timestamp: i64) -> (i16, i64) {
        let answer = self
            .call(10, &offsets_request(topic, partition, timestamp))
            .topics
            .remove(0)
            .partitions
            .remove(0);
        (answer.error_code, answer.offset)
    }
}

pub fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}

pub fn now_ms() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64
}

pub fn new_topic(name: &str, partitions: i32, configs: &[(&str, &str)]) -> CreatableTopic {
    let configs = configs.iter().map(|(key, value)| {
        CreatableTopicConfig::default().with_name(text(key)).with_value(Some(text(value)))
    });
    let topic = CreatableTopic::default().with_name(text(name).into()).with_num_partitions(partitions);
    topic.with_replication_factor(-1).with_configs(configs.collect())
}

pub fn metadata_request(topics: &[&str]) -> MetadataRequest {
    let topics = topics.iter().map(|name| MetadataRequestTopic::default().with_name(Some(text(name).into())));
    MetadataRequest::default().with_topics(Some(topics.collect()))
}

pub fn produce_request(topic: &str, batches: Vec<(i32, Bytes)>) -> ProduceRequest {
    let partitions = batches.into_iter().map(|(index, records)| {
        PartitionProduceData::default().with_index(index).with_records(Some(records))
    });
    let topic =
        TopicProduceData::default().with_name(text(topic).into()).with_partition_data(partitions.collect());
    ProduceRequest::default().with_acks(-1).with_timeout_ms(30_000).with_topic_data(vec![topic])
}

/// It does not wait, and takes 1 MiB from each partition.
pub fn fetch_request(topic: &str, from: &[(i32, i64)]) -> FetchRequest {
    let partitions = from.iter().map(|&(index, offset)| {
        FetchPartition::default()
            .with_partition(index)
            .with_fetch_offset(offset)
            .with_partition_max_bytes(1 << 20)
    });
    let topic = FetchTopic::default().with_topic(text(topic).into()).with_partitions(partitions.collect());
    FetchRequest::default().with_min_bytes(1).with_topics(vec![topic])
}

pub fn offsets_request(topic: &str, partition: i32, timestamp: i64) -> ListOffsetsRequest {
    let asked = ListOffsetsPartition::default().with_partition_index(partition).with_timestamp(timestamp);
    let topic = ListOffsetsTopic::default().with_name(text(topic).into()).with_partitions(vec![asked]);
    ListOffsetsRequest::default().with_replica_id(BrokerId(-1)).with_topics(vec![topic])
}

/// Records as a plain producer would number them for one batch.
pub fn records(values: &[&[u8]]) -> Vec<Record> {
    let record = |(index, value): (i32, &&[u8])| Record {
        transactional: false,
        control: false,
        delete_horizon: false,
        partition_leader_epoch: -1,
        producer_id: -1,
        producer_epoch: -1,
        timestamp_type: TimestampType::Creation,
        offset: index.into(),
        sequence: index - 1,
        timestamp: now_ms(),
        key: None,
        value: Some(Bytes::copy_from_slice(value)),
        headers: Default::default(),
    };
    (0..).zip(values).map(record).collect()
}

pub fn encode(records: &[Record], compression: Compression) -> Bytes {
    let mut bytes = BytesMut::new();
    RecordBatchEncoder::encode(&mut bytes, records, &RecordEncodeOptions { version: 2, compression })
        .unwrap();
    bytes.freeze()
}

pub fn batch(values: &[&[u8]]) -> Bytes {
    encode(&records(values), Compression::None)
}

/// Edits a batch, and then mends its length and checksum.
pub fn edited(batch: &[u8], edit: impl FnOnce(&mut Vec<u8>)) -> Bytes {
    let mut batch = batch.to_vec();
    edit(&mut batch);
    let (length, crc) = (batch.len() as u32 - 12, crc32c::crc32c(&batch[ATTRIBUTES..]));
    batch[8..12].copy_from_slice(&length.to_be_bytes());
    batch[17..ATTRIBUTES].copy_from_slice(&crc.to_be_bytes());
    batch.into()
}

/// A batch of two records from an idempotent producer.
pub fn sequenced(producer_id: i64, producer_epoch: i16, sequence: i32) -> Bytes {
    let stamp = |record: Record| Record {
        producer_id,
        producer_epoch,
        sequence: sequence + record.offset as i32,
        ..record
    };
    encode(&records(&[b"a", b"b"]).into_iter().map(stamp).collect::<Vec<_>>(), Compression::None)
}

pub fn records_in(data: &PartitionData) -> Vec<Record> {
    let mut bytes = data.records.clone().expect("records are never null");
    RecordBatchDecoder::decode_all(&mut bytes).unwrap().into_iter().flat_map(|set| set.records).collect()
}

/// The offset after the last batch. Its records do not tell: compaction may have taken them all.
pub fn end_of_batches(data: &PartitionData) -> Option<i64> {
    let mut rest = data.records.clone()?;
    let mut end = None;
    while !rest.is_empty() {
        let (first, length) = (rest.get_i64(), rest.get_i32());
        let mut batch = rest.split_to(length as usize);
        let (_epoch, _magic, _crc, _attributes) =
            (batch.get_i32(), batch.get_i8(), batch.get_u32(), batch.get_i16());
        end = Some(first + i64::from(batch.get_i32()) + 1);
    }
    end
}

pub fn values(records: &[Record]) -> Vec<&[u8]> {
    records.iter().map(|record| record.value.as_deref().unwrap()).collect()
}
