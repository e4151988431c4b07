//! `weirlog consume`, alone and in groups.

use std::collections::BTreeSet;

use bytes::Bytes;
use kafka_protocol::messages::DeleteRecordsRequest;
use kafka_protocol::messages::delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic};
use kafka_protocol::records::Compression;

use super::*;
use crate::wire::{encode, fetch_request, records, records_in, text};

/// Waits until group `g` is stable with members that own so many partitions, in rising order.
fn wait_for_shares(broker: &Broker, shares: &[usize]) {
    eventually(&format!("the shares are {shares:?}"), || {
        let group: Value =
            serde_json::from_slice(&run(broker, "group describe g --json", b"").stdout).ok()?;
        let members = group["members"].as_array()?.iter();
        let mut owned: Vec<_> =
            members.map(|member| member["assignment"]["t"].as_array().map_or(0, Vec::len)).collect();
        owned.sort();
        (group["state"] == "Stable" && owned == shares).then_some(())
    });
}

#[test]
fn it_starts_and_stops_inside_batches_of_every_codec() {
    let broker = broker();
    let mut client = broker.client();
    client.create("t", 1, &[]);
    for codec in
        [Compression::None, Compression::Gzip, Compression::Snappy, Compression::Lz4, Compression::Zstd]
    {
        assert_eq!(client.produce("t", 0, encode(&records(&[b"a", b"b", b"c"]), codec)).0, 0);
    }
    assert_eq!(ok(&broker, "consume t -p 0 --offset earliest --exit-at-end"), "a\nb\nc\n".repeat(5));
    assert_eq!(ok(&broker, "consume t -p 0 --offset 4 --max-messages 3"), "b\nc\na\n");
    assert_eq!(ok(&broker, "consume t -p 0 --offset 15 --exit-at-end"), "");
    assert_eq!(ok(&broker, "consume t --exit-at-end"), "");
    fails(&broker, "consume t -p 0 --offset 16", 1, "starts at 0 and ends at 15");
    fails(&broker, "consume t -p 1", 1, "no partition 1");
    fails(&broker, "consume t --offset 0", 2, "--partition");
    fails(&broker, "consume t -p 0 --group g", 2, "cannot be used with");
}

#[test]
fn fields_are_raw_in_a_pipe_escaped_on_a_terminal_and_exact_in_json() {
    let broker = broker();
    let mut sent = records(&[b"\xff\x1b[2J", b""]);
    sent.iter_mut().for_each(|record| record.timestamp = 1_700_000_000_123);
    sent[0].key = Some(Bytes::from("k"));
    sent[0].headers.extend([(text("h"), Some(Bytes::from("1"))), (text("n"), None)]);
    sent[1].value = None;
    broker.client().create("t", 1, &[("retention.ms", "-1")]);
    broker.client().produce("t", 0, encode(&sent, Compression::None));

    assert_eq!(
        run(&broker, "consume t -p 0 -o 0 -e --print all --separator |", b"").stdout,
        b"2023-11-14T22:13:20.123Z|partition:0|offset:0|headers:h=1,n=null|k|\xff\x1b[2J\n\
          2023-11-14T22:13:20.123Z|partition:0|offset:1|headers:|null|null\n"
    );
    assert_eq!(
        ok_json(&broker, "consume t -p 0 -o 0 -n 1"),
        json!({
            "topic": "t", "partition": 0, "offset": 0, "timestamp": 1_700_000_000_123_i64, "key": "k",
            "value": { "base64": "/xtbMko=" }, "headers": [{ "key": "h", "value": "1" }, { "key": "n", "value": null }],
        })
    );
    let mut on_terminal = Command::new("script");
    on_terminal.args(["-qec", "\"$WEIRLOG\" consume t -p 0 -o 0 -n 1", "/dev/null"]);
    on_terminal.env("WEIRLOG", env!("CARGO_BIN_EXE_weirlog")).env("WEIRLOG_BOOTSTRAP", &broker.address);
    assert_eq!(utf8(&on_terminal.output().unwrap().stdout).trim_end(), r"\xff\u{1b}[2J");
}

#[test]
fn a_group_resumes_after_the_last_message_printed_even_if_that_was_deleted() {
    let broker = broker();
    feed(&broker, "produce t", numbered(0..10));
    assert_eq!(ok(&broker, "consume t -g g --from-beginning -n 3"), numbered(0..3));
    assert_eq!(ok(&broker, "consume t -g g --from-beginning -n 2"), numbered(3..5));
    let full = std::fs::File::options().write(true).open("/dev/full").unwrap();
    assert!(!command(&broker.address, "consume t -g g").stdout(full).output().unwrap().status.success());
    assert_eq!(ok(&broker, "consume t -g g -n 1"), "5\n");

    let partitions = vec![DeleteRecordsPartition::default().with_offset(8)];
    let topic = DeleteRecordsTopic::default().with_name(text("t").into()).with_partitions(partitions);
    broker.client().call(2, &DeleteRecordsRequest::default().with_topics(vec![topic]));
    let output = run(&broker, "consume t -g g -e", b"");
    assert!(utf8(&output.stderr).contains("has no offset 6"));
    assert_eq!(utf8(&output.stdout), numbered(8..10));
}

#[test]
fn members_share_the_partitions_and_take_over_those_left_or_added() {
    let broker = broker();
    broker.client().create("t", 4, &[]);
    let [mut first, mut second] =
        [(); 2].map(|()| Running::start(&broker, "consume t -g g --from-beginning"));
    wait_for_shares(&broker, &[2, 2]);
    feed(&broker, "produce t", numbered(0..40));
    let mut seen = [first.wait_for_lines(20), second.wait_for_lines(20)].concat();

    assert_eq!(first.interrupt(), Some(0));
    assert_eq!(ok_json(&broker, "group describe g")["members"].as_array().unwrap().len(), 1);
    wait_for_shares(&broker, &[4]);
    ok(&broker, "topic alter t --partitions 5");
    feed(&broker, "produce t", numbered(40..50));
    seen.extend_from_slice(&second.wait_for_lines(30)[20..]);
    seen.sort_by_key(|line| line.parse::<usize>().unwrap());
    assert_eq!(seen.join("\n") + "\n", numbered(0..50));
    assert_eq!(second.interrupt(), Some(0));
    assert_eq!(ok_json(&broker, "group describe g")["lag"], 0);
}

#[test]
fn a_member_whose_output_is_blocked_still_rebalances_and_commits_nothing_unprinted() {
    let broker = broker();
    broker.client().create("t", 2, &[]);
    let input: String = (0..4000).map(|number| format!("{number:0200}\n")).collect();
    feed(&broker, "produce t", &input);
    let mut blocked = Running::unheard(&broker.address, "consume t -g g --from-beginning");
    wait_for_shares(&broker, &[2]);
    let ids = || column(&ok_json(&broker, "group describe g")["members"], "id").as_array().unwrap().clone();
    let before = ids();
    let other = Running::start(&broker, "consume t -g g --from-beginning");
    wait_for_shares(&broker, &[1, 1]);
    assert!(ids().contains(&before[0]));

    assert_eq!(blocked.interrupt(), Some(0));
    blocked.listen().join().unwrap();
    eventually("every line has been printed by one of them", || {
        let printed = BTreeSet::from_iter([blocked.lines(), other.lines()].concat());
        input.lines().all(|line| printed.contains(line)).then_some(())
    });
}

#[test]
fn a_member_outlives_a_restart_of_the_broker_but_not_its_topic() {
    let mut broker = broker();
    feed(&broker, "produce t", "a\n");
    let mut consumer = Running::start(&broker, "consume t -g g --from-beginning");
    consumer.wait_for_lines(1);
    broker.kill_and_restart(2);
    feed(&broker, "produce t", "b\n");
    assert_eq!(consumer.wait_for_lines(2), ["a", "b"]);
    eventually("both are committed", || (ok_json(&broker, "group describe g")["lag"] == 0).then_some(()));
    ok(&broker, "topic delete t");
    assert_eq!(consumer.status(), Some(1));
}

#[test]
fn a_signal_before_the_count_is_reached_shows_in_the_exit_status() {
    let broker = broker();
    feed(&broker, "produce t", "a\n");
    let mut consumer = Running::start(&broker, "consume t -p 0 -o 0 -n 2");
    consumer.wait_for_lines(1);
    assert_eq!(consumer.interrupt(), Some(130));
}

#[test]
fn it_crosses_the_gaps_of_a_compacted_log_and_reaches_an_end_that_holds_no_record() {
    let broker = Broker::with(&["log.cleaner.backoff.ms=20", "group.initial.rebalance.delay.ms=0"]);
    let settings =
        [("cleanup.policy", "compact"), ("max.compaction.lag.ms", "200"), ("delete.retention.ms", "1")];
    broker.client().create("t", 1, &settings);
    for lines in ["a:1\nb:1\nc:1\n", "a:2\n", "a:3\n", "c:NULL\n"] {
        feed(&broker, "produce t -k : --null-marker NULL --compression lz4", lines);
    }
    let from = |offset| ok(&broker, &format!("consume t -p 0 -o {offset} -e --print offset,key"));
    eventually("only the latest values are left", || {
        (from(0) == "offset:1\tb\t1\noffset:4\ta\t3\n").then_some(())
    });
    assert_eq!([from(2), from(5)], ["offset:4\ta\t3\n", ""]);
    assert_eq!(ok(&broker, "consume t -g g --from-beginning -e"), "1\n3\n");
    assert_eq!(ok_json(&broker, "group describe g")["lag"], 0);
}

#[test]
fn an_idle_member_leaves_its_group_when_its_reader_has_gone() {
    let broker = broker();
    broker.client().create("t", 1, &[]);
    let mut consumer = Running::unheard(&broker.address, "consume t -g g");
    wait_for_shares(&broker, &[1]);
    drop(consumer.child.stdout.take());
    assert_eq!(consumer.status(), Some(0));
    assert_eq!(ok_json(&broker, "group describe g")["state"], "Empty");
}

#[test]
fn it_reads_past_segments_that_compaction_left_without_a_record() {
    let broker = Broker::with(&["log.cleaner.backoff.ms=20"]);
    let mut client = broker.client();
    client.create("t", 1, &[("segment.bytes", "1048576")]);
    let mut large = records(&[&vec![b'x'; 700_000]]);
    large[0].key = Some(Bytes::from("k"));
    for offset in 0..4 {
        assert_eq!(client.produce("t", 0, encode(&large, Compression::None)), (0, offset));
    }
    // Only now, so that one pass finds the segments too large to merge.
    ok(&broker, "topic alter t -c cleanup.policy=compact");
    eventually("the sealed segments hold one record", || {
        client.read("t", 0, 0).iter().map(|record| record.offset).eq([2, 3]).then_some(())
    });
    assert_eq!(records_in(&client.fetch(&fetch_request("t", &[(0, 0)]))[0]).len(), 0);
    let printed = ok(&broker, "consume t --from-beginning -e --print offset");
    let offsets: Vec<_> = printed.lines().filter_map(|line| line.split('\t').next()).collect();
    assert_eq!(offsets, ["offset:2", "offset:3"]);
}
