//! The kinds of run: a fixed amount, consume-only, catching up, keys and sweeps.

use std::collections::BTreeSet;
use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;

use kafka_protocol::records::Compression;
use serde_json::json;

use super::*;
use crate::wire::{batch, encode, records};

#[track_caller]
fn refused(broker: &Broker, flags: &str, complaint: &str) {
    let (status, _, text) = measure(broker, flags);
    assert!(status == Some(1) && text.contains(complaint), "{flags}: {text}");
}

#[test]
fn what_a_limited_run_wrote_is_what_a_cold_one_reads() {
    let broker = Broker::start();
    let (written, _) = succeed(&broker, "--workload tiny --limit 800KB");
    assert_eq!(
        [&written["settings"]["workload"], &written["produce"]["records"]],
        [&json!("tiny"), &json!(8000)]
    );
    assert!(written["generator"]["cpu_seconds"].is_number());

    let (read, text) = succeed(&broker, "--workload cold --consumers 3 --fetch-bytes 20KB");
    assert_eq!(read["consume"]["records"], 8000);
    assert_eq!([&read["reached_end"], &read["verified"]], [true, false]);
    assert!(
        read["consume"]["latency_us"]["p50"].is_number() && text.contains("Not verified: loss"),
        "{text}"
    );
    refused(&broker, "--limit 1MB --warmup 30s", "within its warm-up");
}

#[test]
fn a_topic_that_others_wrote_is_read_and_its_values_are_weighed() {
    let broker = Broker::start();
    refused(&broker, "--producers 0", "does not exist");
    let mut client = broker.client();
    client.create("t", 3, &[]);
    refused(&broker, "--producers 0", "is empty");
    client.produce("t", 0, batch(&[b"abc", b""]));
    client.produce("t", 2, encode(&records(&[&[7; 99_997]]), Compression::Gzip));

    let (read, _) = succeed(&broker, "--producers 0");
    let [bytes, records] =
        ["bytes_per_second", "records_per_second"].map(|rate| read["consume"][rate].as_f64().unwrap());
    assert_eq!(read["consume"]["records"], 3);
    assert!((bytes / records * 3.0 / 100_000.0 - 1.0).abs() < 0.1, "{read}");
}

/// Relays connections to the broker, and spoils any long run of `x` in its answers.
fn spoil_answers(listener: TcpListener, broker: String) {
    for client in listener.incoming().map(Result::unwrap) {
        let server = TcpStream::connect(&broker).unwrap();
        let ends = || (client.try_clone().unwrap(), server.try_clone().unwrap());
        let ((mut requests, mut to_broker), (mut to_client, mut answers)) = (ends(), ends());
        thread::spawn(move || io::copy(&mut requests, &mut to_broker));
        thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(count @ 1..) = answers.read(&mut buffer) {
                let run = buffer[..count].windows(16).position(|bytes| bytes == [b'x'; 16]);
                run.inspect(|&start| buffer[start + 8] = b'y');
                to_client.write_all(&buffer[..count]).ok();
            }
        });
    }
}

#[test]
fn a_batch_that_arrives_damaged_fails_the_reading_and_the_rest_is_read() {
    let relay = TcpListener::bind("127.0.0.1:0").unwrap();
    let broker =
        Broker::with(&[&format!("advertised.listeners=PLAINTEXT://{}", relay.local_addr().unwrap())]);
    let (mut client, address) = (broker.client(), broker.address.clone());
    thread::spawn(move || spoil_answers(relay, address));
    client.create("t", 1, &[]);
    for value in [b'a', b'x', b'c'] {
        client.produce("t", 0, batch(&[&[value; 100]]));
    }
    let (status, read, text) = measure(&broker, "--producers 0");
    assert!(status == Some(1) && text.contains("offset 1 of partition 0 is damaged"), "{text}");
    assert_eq!([&read["damaged_batches"], &read["consume"]["records"]], [1, 2]);
}

#[test]
fn a_paced_reader_takes_no_more_than_its_rate_and_stops_on_time() {
    let broker = Broker::start();
    succeed(&broker, "--consumers 0 --limit 100KB");
    let (_, read, text) = measure(&broker, "--producers 0 --rate 100 --duration 500ms");
    assert!(read["consume"]["records"].as_u64().unwrap() <= 50, "{text}");
    assert!(read["reached_end"] == false && text.contains("ended before the topic"), "{text}");
}

#[test]
fn a_backlog_is_verified_and_stays_out_of_the_measured_records() {
    let broker = Broker::start();
    let (report, text) =
        succeed(&broker, "--backlog 500KB --batch-size 50 --rate 1000 --duration 1s --consumers 2");
    assert_eq!(
        [&report["acknowledged"], &report["produce"]["records"], &report["consume"]["records"]],
        [6000, 1000, 1000]
    );
    assert_eq!(report["verified"], true);
    // Which of the two it is depends on the machine.
    let caught_up = report["catch_up"]["caught_up"].as_bool().unwrap();
    assert!(text.contains(if caught_up { "Caught up with" } else { "NEVER CAUGHT UP" }), "{text}");
}

#[test]
fn every_key_is_used_and_lies_where_kafka_puts_it() {
    let broker = Broker::start();
    let (report, _) = succeed(&broker, "--keys 12 --partitions 16 --limit 100KB");
    assert_eq!([&report["verified"], &report["acknowledged"]], [&json!(true), &json!(1000)]);
    let (mut client, mut keys) = (broker.client(), BTreeSet::new());
    for partition in 0..16 {
        for key in client.read("t", partition, 0).into_iter().map(|record| record.key.unwrap()) {
            assert_eq!((murmur2::murmur2(&key, murmur2::KAFKA_SEED) & 0x7fff_ffff) % 16, partition as u32);
            keys.insert(key);
        }
    }
    assert_eq!(keys.len(), 12);
}

#[test]
fn a_compacted_topic_takes_keys_only_without_verification() {
    let broker = Broker::start();
    broker.client().create("t", 2, &[("cleanup.policy", "compact")]);
    refused(&broker, "--keys 10 --limit 10KB", "is compacted");
    assert_eq!(succeed(&broker, "--keys 10 --limit 10KB --consumers 0").0["acknowledged"], 100);
}

#[test]
fn a_sweep_that_no_rate_satisfies_lists_its_steps_and_says_so() {
    let flags = "--sweep-p99 1us --rate 200 --producers 1 --batch-size 1 --duration 100ms --warmup 0";
    let (status, report, text) = measure(&Broker::start(), flags);
    let rates: Vec<_> =
        report["sweep"]["steps"].as_array().unwrap().iter().map(|step| &step["rate"]).collect();
    assert_eq!(rates, [200, 100]);
    assert!(
        status == Some(1) && report["sweep"]["best_rate"].is_null() && text.contains("NO RATE"),
        "{text}"
    );
}
