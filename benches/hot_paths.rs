//! The work that the broker does for every request, without the network.

use std::cell::Cell;
use std::hint::black_box;

use bytes::{Bytes, BytesMut};
use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use futures_lite::future::block_on;
use kafka_protocol::messages::fetch_response::{FetchableTopicResponse, PartitionData};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{FetchResponse, ProduceRequest, RequestHeader};
use kafka_protocol::protocol::Encodable;
use weirlog::internals::*;

/// Half of each value is random, so it compresses as text does.
fn batch(records: usize, value_bytes: usize, codec: Codec) -> Bytes {
    let mut random = fastrand::Rng::with_seed(1);
    let (mut bytes, mut value) = (BytesMut::new(), vec![0; value_bytes]);
    let mut builder = BatchBuilder::new(&mut bytes);
    for _ in 0..records {
        random.fill(&mut value[..value_bytes / 2]);
        builder.record(0, None, Some(&[&value]));
    }
    builder.finish(codec);
    bytes.freeze()
}

fn validation(criterion: &mut Criterion) {
    let (topic, inflater) = (TopicConfig::default(), Inflater::default());
    let left = Cell::new(usize::MAX);
    let rules = Rules { topic: &topic, now_ms: 0, zstd_allowed: true, expansion_left_bytes: &left };
    let plain = [(1, 1024), (10, 100), (500, 1024)].map(|(records, size)| (records, size, Codec::None));
    let mut group = criterion.benchmark_group("validate");
    for (records, size, codec) in plain.into_iter().chain(Codec::ALL.map(|codec| (160, 100, codec))) {
        let batch = batch(records, size, codec);
        group.throughput(Throughput::Bytes((records * size) as u64));
        group.bench_function(format!("{records}x{size}B/{codec:?}"), |bencher| {
            bencher.iter(|| block_on(validate::<Uring>(batch.clone(), &rules, &inflater)).unwrap());
        });
    }
}

fn request_decoding(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("guard and decode a produce");
    for partitions in [1, 100] {
        let data = PartitionProduceData::default().with_records(Some(batch(10, 100, Codec::None)));
        let topic = TopicProduceData::default().with_partition_data(vec![data; partitions]);
        let mut frame = BytesMut::new();
        RequestHeader::default().with_request_api_version(13).encode(&mut frame, 2).unwrap();
        ProduceRequest::default().with_topic_data(vec![topic]).encode(&mut frame, 13).unwrap();
        let frame = frame.freeze();
        group.bench_function(format!("{partitions} partitions"), |bencher| {
            bencher.iter(|| RawRequest::parse(frame.clone()).unwrap().decode::<ProduceRequest>().unwrap());
        });
    }
}

fn fetch_encoding(criterion: &mut Criterion) {
    let records = batch(1000, 1024, Codec::None);
    let partitions = vec![PartitionData::default().with_records(Some(records.clone())); 8];
    let topic = FetchableTopicResponse::default().with_partitions(partitions);
    let response = FetchResponse::default().with_responses(vec![topic]);
    let mut group = criterion.benchmark_group("encode an 8 MB fetch response");
    group.bench_function("gathered", |bencher| {
        bencher.iter(|| {
            let mut out = Gathered::default();
            encode_fetch_response(1, 16, black_box(&response), vec![vec![records.clone()]; 8], &mut out);
            out
        });
    });
    group.bench_function("copied", |bencher| bencher.iter(|| encode_response(1, 16, &response).unwrap()));
}

/// Appends to each log and waits until all are durable, on the build's disk.
fn commits(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("durable commit");
    group.sample_size(10);
    for (partitions, records, size) in [(1, 1, 1024), (100, 10, 100), (8, 500, 1024)] {
        let batch = batch(records, size, Codec::None);
        group.throughput(Throughput::Bytes((partitions * batch.len()) as u64));
        group.bench_function(format!("{partitions} partitions of {records}x{size}B"), |bencher| {
            bencher.iter_custom(|rounds| {
                let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
                let (path, batch) = (dir.path().to_owned(), batch.clone());
                start("bench", None, async move || time_commits(path, partitions, batch, rounds).await)
                    .unwrap()
                    .join()
            });
        });
    }
}

async fn time_commits(
    dir: std::path::PathBuf,
    partitions: usize,
    batch: Bytes,
    rounds: u64,
) -> std::time::Duration {
    let limits = Plan::new(&BrokerConfig::default(), &Host::measure()).unwrap().storage;
    let journal =
        recover::<Uring, Producers>(&dir, &[], 1, &limits, &Crew::default()).await.unwrap().journals[0];
    let store = Store::<Uring>::start(dir, journal, limits).await.unwrap();
    let mut open = Vec::new();
    for index in 0..partitions as i32 {
        let id = PartitionId { index, ..PartitionId::default() };
        let spec = LogSpec { id, topic: "t".into(), epoch: Default::default(), config: Default::default() };
        let partition = Partition::open(&store, &spec, None).await.unwrap();
        partition.assume(Some(Assignment { leader: Some(Default::default()), ..Default::default() }));
        open.push(partition);
    }
    // The first journal file is made in the background.
    Uring::sleep(std::time::Duration::from_millis(100)).await;
    let started = Uring::now();
    for _ in 0..rounds {
        let append = |partition: &Partition<Uring>| {
            partition.append(ValidBatch::trusted(batch.clone()), None, 0).unwrap().end
        };
        for (partition, end) in open.iter().zip(open.iter().map(append).collect::<Vec<_>>()) {
            partition.synced(end, partition.reign(), Acks::InSync).await.unwrap();
        }
    }
    let elapsed = started.elapsed();
    store.close().await.unwrap();
    elapsed
}

criterion_group!(benches, validation, request_decoding, fetch_encoding, commits);
criterion_main!(benches);
