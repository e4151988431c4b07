//! `weirlog produce`, checked with a client that shares no code with it.

use std::io::Read;
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use kafka_protocol::messages::ApiKey;

use super::*;
use crate::wire::values;

fn wait_for_end(broker: &Broker, end: i64) {
    eventually("the lines have arrived", || (broker.client().offset("t", 0, -1) == (0, end)).then_some(()));
}

#[test]
fn lines_are_bytes_under_every_codec() {
    let broker = broker();
    for codec in ["none", "gzip", "snappy", "lz4", "zstd"] {
        feed(&broker, &format!("produce {codec} --compression {codec}"), b"dos\r\n\n\xff\0\nlast");
        assert_eq!(values(&broker.client().read(codec, 0, 0)), [&b"dos"[..], b"", b"\xff\0", b"last"]);
    }
}

#[test]
fn a_key_ends_at_the_first_separator_and_a_marker_is_null() {
    let broker = broker();
    feed(&broker, "produce t --key-separator :: --null-marker NULL", "a::b::c\n::d\nbare\ne::NULL\nf::\n");
    let records = broker.client().read("t", 0, 0);
    let pairs =
        records.iter().map(|record| [&record.key, &record.value].map(|field| field.as_deref().map(utf8)));
    assert_eq!(
        json!(Vec::from_iter(pairs)),
        json!([["a", "b::c"], ["", "d"], [null, "bare"], ["e", null], ["f", ""]])
    );
}

#[test]
fn keys_go_where_kafka_puts_them_and_other_lines_spread() {
    // As kafka-console-producer 4.4.0 placed them in a topic of seven partitions.
    let placed = [
        ("", 2),
        ("a", 5),
        ("ab", 0),
        ("abc", 4),
        ("abcd", 5),
        ("abcde", 4),
        ("Lisbon", 3),
        ("Zürich", 2),
        ("東京", 2),
        ("user-1234567", 1),
    ];
    let broker = broker();
    broker.client().create("t", 7, &[]);
    feed(
        &broker,
        "produce t -k :",
        String::from_iter(placed.map(|(key, partition)| format!("{key}:{partition}\n")))
            + &"bare\n".repeat(14),
    );
    for partition in 0..7 {
        let keyed = placed.iter().filter(|(_, home)| *home == partition).map(|_| partition.to_string());
        let found: Vec<_> = values(&broker.client().read("t", partition, 0)).into_iter().map(utf8).collect();
        assert_eq!(found, Vec::from_iter(keyed.chain(["bare".into(), "bare".into()])));
    }
}

#[test]
fn a_line_that_is_too_long_is_named_and_the_others_arrive() {
    let broker = broker();
    broker.client().create("t", 1, &[("max.message.bytes", "1000")]);
    let input =
        [numbered(0..500), "x".repeat(2000), "\n".into(), "y".repeat(33 << 20), "\nlast".into()].concat();
    let output = run(&broker, "produce t --json", input.as_bytes());
    let stderr = utf8(&output.stderr);
    assert!(stderr.contains("line 501 was left out") && stderr.contains("line 502 was left out"), "{stderr}");
    assert_eq!(output.status.code(), Some(1));
    let tally: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(tally, json!({ "topic": "t", "lines": 503, "acknowledged": 501 }));
    assert_eq!(utf8(&values(&broker.client().read("t", 0, 0)).join(&b'\n')), numbered(0..500) + "last");
}

#[test]
fn what_cannot_be_written_is_a_failure() {
    let mut broker = Broker::with(&["auto.create.topics.enable=false"]);
    broker.client().create("t", 1, &[("cleanup.policy", "compact")]);
    fails(&broker, "produce missing", 1, "topic missing does not exist");
    fails(&broker, "produce t --partition 1", 1, "no partition 1");
    let output = run(&broker, "produce t", b"no key\n");
    assert!(output.status.code() == Some(1) && utf8(&output.stderr).contains("Stopped at line 1"));

    let mut producer = Running::start(&broker, "produce t -k : --retry-for 100ms");
    producer.write("a:1\n");
    wait_for_end(&broker, 1);
    broker.end("KILL");
    producer.write("b:2\n");
    assert_eq!(producer.status(), Some(1));
}

#[test]
fn a_line_leaves_at_once_and_a_restart_of_the_broker_loses_none() {
    let mut broker = broker();
    let mut producer = Running::start(&broker, "produce t");
    producer.write("before\n");
    wait_for_end(&broker, 1);
    broker.end("KILL");
    producer.write("during\n");
    broker.restart();
    wait_for_end(&broker, 2);
    assert_eq!(producer.interrupt(), Some(130));
    assert_eq!(values(&broker.client().read("t", 0, 0)), [b"before", b"during"]);
}

fn read_frame(from: &mut TcpStream) -> Option<Vec<u8>> {
    let mut frame = vec![0; 4];
    from.read_exact(&mut frame).ok()?;
    frame.resize(4 + u32::from_be_bytes(frame[..].try_into().unwrap()) as usize, 0);
    from.read_exact(&mut frame[4..]).ok().map(|()| frame)
}

#[test]
fn a_batch_whose_answer_was_lost_is_stored_once() {
    let relay = TcpListener::bind("127.0.0.1:0").unwrap();
    let broker =
        Broker::with(&[&format!("advertised.listeners=PLAINTEXT://{}", relay.local_addr().unwrap())]);
    let (address, produces) = (broker.address.clone(), Arc::new(AtomicUsize::new(0)));
    let seen = produces.clone();
    thread::spawn(move || {
        for mut client in relay.incoming().map(Result::unwrap) {
            let mut upstream = TcpStream::connect(&address).unwrap();
            while let Some(request) = read_frame(&mut client) {
                upstream.write_all(&request).unwrap();
                let response = read_frame(&mut upstream).unwrap();
                if request[4..6] == (ApiKey::Produce as i16).to_be_bytes() && seen.fetch_add(1, Relaxed) == 0
                {
                    client.shutdown(Shutdown::Both).unwrap();
                } else {
                    client.write_all(&response).unwrap();
                }
            }
        }
    });
    feed(&broker, "produce t", "a\nb\n");
    assert_eq!(produces.load(Relaxed), 2);
    assert_eq!(values(&broker.client().read("t", 0, 0)), [b"a", b"b"]);
}
