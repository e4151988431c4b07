//! `weirlog group`.

use kafka_protocol::records::Compression;

use super::*;
use crate::wire::{encode, records};

fn committed(broker: &Broker) -> Value {
    column(&ok_json(broker, "group describe g")["partitions"], "committed_offset")
}

#[test]
fn reset_moves_offsets_every_way_and_keeps_them_inside_the_log() {
    let broker = broker();
    let mut client = broker.client();
    client.create("t", 2, &[("retention.ms", "-1")]);
    for (partition, count) in [(0, 10), (1, 4)] {
        let mut sent = records(&vec![&b"x"[..]; count]);
        sent.iter_mut().for_each(|record| record.timestamp = record.offset * 1000);
        client.produce("t", partition, encode(&sent, Compression::None));
    }
    fails(&broker, "group reset g --topic t --shift-by 1", 1, "no offset to shift");
    for (flags, offsets) in [
        ("--topic t --to-latest", [10, 4]),
        ("--all-topics --shift-by -5", [5, 0]),
        ("--topic t:1 --to-offset 3", [5, 3]),
        ("--topic t --to-earliest --dry-run", [5, 3]),
        ("--topic t --to-earliest", [0, 0]),
        ("--all-topics --to-time 1970-01-01T00:00:05.500Z", [6, 4]),
        ("--topic t:0 --topic t:1 --to-offset 7", [7, 4]),
    ] {
        ok(&broker, &format!("group reset g {flags}"));
        assert_eq!(committed(&broker), json!(offsets), "{flags}");
    }
    assert_eq!(
        ok_json(&broker, "group reset g --topic t:0 --to-earliest --dry-run")["partitions"],
        json!([{ "topic": "t", "partition": 0, "old_offset": 7, "new_offset": 0 }])
    );
    fails(&broker, "group reset g --topic t:0,2 --to-earliest", 1, "no partition 2");
    fails(&broker, "group reset g --topic t --topic u --to-earliest", 1, "topic u does not exist");
    fails(&broker, "group reset g --topic t --to-earliest --to-latest", 2, "cannot be used with");
    fails(&broker, "group reset g --to-earliest", 2, "--all-topics");
    assert_eq!(column(&ok_json(&broker, "group describe g")["partitions"], "lag"), json!([3, 0]));
    assert_eq!(ok(&broker, "group list"), "GROUP  STATE  MEMBERS  LAG\ng      Empty  0        3\n");
}

#[test]
fn an_active_group_is_neither_reset_nor_deleted() {
    let broker = broker();
    feed(&broker, "produce t", "a\n");
    let mut member = Running::start(&broker, "consume t -g g --from-beginning");
    member.wait_for_lines(1);
    let group = ok_json(&broker, "group describe g");
    assert_eq!(column(&group["partitions"], "member"), column(&group["members"], "id"));
    fails(&broker, "group reset g --topic t --to-earliest", 1, "active members");
    fails(&broker, "group delete g", 1, "active members");

    member.interrupt();
    assert_eq!(committed(&broker), json!([1]));
    ok(&broker, "group delete g");
    for line in ["group delete g", "group describe g", "group reset g --all-topics --to-latest"] {
        fails(&broker, line, 1, "group g does not exist");
    }
}

#[test]
fn a_group_id_stays_text_in_tables_and_is_exact_in_json() {
    let (broker, id) = (broker(), "a\n\x1b[2J\u{9b}");
    feed(&broker, "produce t", "a\n");
    ok(&broker, &format!("group reset {id} --topic t --to-latest"));
    assert_eq!(column(&ok_json(&broker, "group list"), "group"), json!([id]));
    for line in ["group list".into(), format!("group describe {id}"), format!("group delete {id}")] {
        assert!(ok(&broker, &line).contains(r"a\n\u{1b}[2J\u{9b}"), "{line}");
    }
}
