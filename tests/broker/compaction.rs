//! Compaction in the real broker. The storage tests cover its rules and its crashes.

use bytes::Bytes;
use kafka_protocol::records::Compression;

use crate::harness::{Broker, eventually};
use crate::wire::*;

fn keyed(entries: &[(&'static str, Option<&'static str>)]) -> Bytes {
    let mut records = records(&vec![&b""[..]; entries.len()]);
    for (record, (key, value)) in records.iter_mut().zip(entries) {
        (record.key, record.value) = (Some(Bytes::from(*key)), value.map(Bytes::from));
    }
    encode(&records, Compression::Lz4)
}

fn offsets_from(client: &mut Client, from: i64) -> Vec<i64> {
    let found = client.fetch(&fetch_request("t", &[(0, from)]));
    records_in(&found[0]).iter().map(|record| record.offset).collect()
}

#[test]
fn old_values_and_then_tombstones_go_and_no_offset_changes() {
    let mut broker = Broker::with(&["log.cleaner.backoff.ms=20"]);
    let mut client = broker.client();
    let settings =
        [("cleanup.policy", "compact"), ("max.compaction.lag.ms", "500"), ("delete.retention.ms", "1")];
    client.create("t", 1, &settings);
    client.produce("t", 0, keyed(&[("a", Some("1")), ("b", Some("1")), ("c", Some("1"))]));
    client.produce("t", 0, keyed(&[("a", Some("2"))]));
    client.produce("t", 0, keyed(&[("a", Some("3")), ("c", None)]));
    eventually("only the latest values are left", || (offsets_from(&mut client, 0) == [1, 4]).then_some(()));

    broker.kill_and_restart(1);
    let mut client = broker.client();
    assert_eq!(offsets_from(&mut client, 3), [4]);
    assert_eq!([-2, -1].map(|edge| client.offset("t", 0, edge).1), [0, 6]);
    assert_eq!(client.produce("t", 0, keyed(&[("b", Some("2"))])), (0, 6));
}

#[test]
fn compact_with_delete_also_expires_the_latest_values() {
    let broker = Broker::with(&["log.cleaner.backoff.ms=20", "log.retention.check.interval.ms=20"]);
    let mut client = broker.client();
    let settings =
        [("cleanup.policy", "compact,delete"), ("max.compaction.lag.ms", "1"), ("retention.ms", "1500")];
    client.create("t", 1, &settings);
    client.produce("t", 0, keyed(&[("a", Some("1")), ("a", Some("2"))]));
    eventually("the log is empty", || (client.offset("t", 0, -2).1 == 2).then_some(()));
}
