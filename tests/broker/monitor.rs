//! The admin listener.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::TcpStream;

use crate::cluster::Addresses;
use crate::harness::{Broker, eventually};
use crate::transactor::Transactor;
use crate::wire::batch;

const LISTEN: &str = "weirlog.admin.listen=127.0.0.1:0";

fn address(broker: &Broker) -> String {
    broker.wait_for_log("admin listener on ");
    broker.log().rsplit_once("admin listener on ").unwrap().1.lines().next().unwrap().to_owned()
}

/// The status and the body.
fn send(broker: &Broker, request: &str) -> (u16, String) {
    let (mut socket, mut answer) = (TcpStream::connect(address(broker)).unwrap(), String::new());
    socket.write_all(request.as_bytes()).unwrap();
    socket.read_to_string(&mut answer).unwrap();
    (answer[9..12].parse().unwrap(), answer.split_once("\r\n\r\n").unwrap().1.to_owned())
}

fn get(broker: &Broker, path: &str) -> (u16, String) {
    send(broker, &format!("GET {path} HTTP/1.1\r\nHost: x\r\n\r\n"))
}

/// Of the series that start with `prefix`.
fn sum(broker: &Broker, prefix: &str) -> f64 {
    let page = get(broker, "/metrics").1;
    let series = page.lines().filter(|line| line.starts_with(prefix));
    series.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
}

#[test]
fn transactions_are_counted_by_their_outcome_and_an_open_one_has_an_age() {
    let (broker, mut client) = Broker::with_topic(&[LISTEN, "transaction.state.log.num.partitions=2"]);
    let mut writer = Transactor::new(&mut client, "writer");
    for commits in [true, true, false] {
        writer.write(&mut client, "t", 0, 0, "x");
        writer.end(&mut client, commits);
    }
    let slow = Transactor::with_timeout(&mut client, "slow", 1);
    client.call(3, &slow.adding("t", &[0]));
    slow.until_complete(&mut client);
    let count = |outcome| sum(&broker, &format!("weirlog_transactions_total{{outcome=\"{outcome}\""));
    assert_eq!(["committed", "aborted", "timed_out"].map(count), [2.0, 1.0, 1.0]);
    let open =
        || ["weirlog_transactions_open", "weirlog_oldest_open"].map(|series| sum(&broker, series) > 0.0);
    assert_eq!(open(), [false; 2]);
    writer.write(&mut client, "t", 0, 0, "x");
    eventually("it is open, and has an age", || (open() == [true; 2]).then_some(()));
}

#[test]
fn metrics_count_what_happened_and_are_all_documented() {
    let broker =
        Broker::with(&[LISTEN, "group.initial.rebalance.delay.ms=0", "offsets.topic.num.partitions=1"]);
    let (mut client, records) = (broker.client(), batch(&[b"a", b"b", b"c"]));
    client.create("t", 2, &[]);
    (0..2).for_each(|partition| assert_eq!(client.produce("t", partition, records.clone()).0, 0));
    client.read("t", 0, 0);
    let bytes = records.len() as f64;
    for (series, expected) in [
        (r#"weirlog_topic_produced_records_total{topic="t"}"#, 6.0),
        (r#"weirlog_topic_produced_bytes_total{topic="t"}"#, 2.0 * bytes),
        (r#"weirlog_topic_fetched_bytes_total{topic="t"}"#, bytes),
        (r#"weirlog_topic_size_bytes{topic="t"}"#, 2.0 * bytes),
        (r#"weirlog_request_duration_seconds_count{request="Produce"}"#, 2.0),
        ("weirlog_sync_duration_seconds_count", 2.0),
        ("weirlog_cache_hits_total", 1.0),
        ("weirlog_cache_misses_total", 0.0),
        ("weirlog_partitions_led", 2.0),
    ] {
        assert_eq!(sum(&broker, series), expected, "{series}");
    }
    broker.run("consume t --group g --from-beginning --max-messages 2");
    assert_eq!(sum(&broker, r#"weirlog_group_lag_records{group="g",topic="t"}"#), 4.0);

    let (page, docs) = (get(&broker, "/metrics").1, std::fs::read_to_string("docs/metrics.md").unwrap());
    let mut served: BTreeSet<_> =
        page.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()).collect();
    served.insert("weirlog_tls_certificate_expiry_timestamp_seconds");
    let documented =
        docs.split('`').filter(|word| word.starts_with("weirlog_") || word.starts_with("process_"));
    assert_eq!(served, documented.collect());
}

#[test]
fn bad_and_silent_callers_do_not_keep_a_probe_out() {
    let broker = Broker::with(&[LISTEN]);
    let _silent = [(); 20].map(|()| TcpStream::connect(address(&broker)).unwrap());
    assert_eq!(get(&broker, "/health?x=1"), (200, "healthy\n".into()));
    assert_eq!(get(&broker, "/../identity").0, 404);
    assert_eq!(send(&broker, "HEAD /ready HTTP/1.0\r\n\r\n"), (200, String::new()));
    assert_eq!(send(&broker, "POST /metrics HTTP/1.1\r\n\r\n").0, 405);
    assert_eq!(send(&broker, "\0\0\0\x10").0, 400);
}

#[test]
fn a_cluster_shows_its_lag_its_missing_replicas_and_its_loss_of_quorum() {
    let addresses = Addresses::new();
    let launch = |id| Broker::launch([addresses.settings(id, 0..3), vec![LISTEN.into()]].concat());
    let first = launch(0);
    assert_eq!(
        [get(&first, "/health").0, get(&first, "/ready").0, get(&first, "/metrics").0],
        [200, 503, 200]
    );
    let mut nodes = [first, launch(1), launch(2)];
    nodes.iter_mut().for_each(Broker::until_ready);
    assert_eq!(get(&nodes[0], "/ready").0, 200);

    nodes[0].run("topic create t -p 3 -r 3");
    nodes[0].run("group reset g --topic t --to-earliest");
    nodes[0].run("load --topic t --producers 3 --consumers 0 --limit 30kB");
    let total = |nodes: &[Broker], prefix| nodes.iter().map(|node| sum(node, prefix)).sum::<f64>();
    eventually("the lag is whole", || (total(&nodes, "weirlog_group_lag_records") == 300.0).then_some(()));

    nodes[2].end("KILL");
    eventually("all lack a replica", || {
        (total(&nodes[..2], "weirlog_partitions_under_replicated") == 6.0).then_some(())
    });
    assert_eq!(sum(&nodes[0], "weirlog_brokers_fenced"), 1.0);
    nodes[1].end("KILL");
    eventually("it is not ready", || (get(&nodes[0], "/ready").0 == 503).then_some(()));
    assert_eq!(get(&nodes[0], "/health").0, 200);
}
