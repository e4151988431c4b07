//! Transactions through restarts, compaction, retention and damage. The comparison with Kafka has their requests.

use kafka_protocol::messages::*;

use crate::harness::{Broker, eventually, weirlog};
use crate::transactor::{Transactor, initializing};
use crate::wire::*;

fn start(overrides: &[&str], configs: &[(&str, &str)]) -> (Broker, Client) {
    let few = ["transaction.state.log.num.partitions=2", "offsets.topic.num.partitions=2"];
    let broker = Broker::with(&[&few, overrides].concat());
    let mut client = broker.client();
    client.create("t", 2, configs);
    (broker, client)
}

/// What `weirlog consume` prints of a partition.
fn consumed(broker: &Broker, partition: i32, flags: &[&str]) -> String {
    let mut command = weirlog();
    command.args([
        "consume",
        "t",
        "-b",
        &broker.address,
        "-e",
        "-o",
        "earliest",
        "-p",
        &partition.to_string(),
    ]);
    let output = command.args(flags).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap().split_whitespace().collect::<Vec<_>>().join(" ")
}

fn committed(broker: &Broker, partition: i32) -> String {
    consumed(broker, partition, &["--read-committed"])
}

/// The error code, and the group's stable offset in partition 0.
fn stable_offset(client: &mut Client) -> (i16, i64) {
    let request = OffsetFetchRequest::default().with_group_id(text("g").into()).with_topics(None);
    let answer = client.call(7, &request.with_require_stable(true)).topics.remove(0).partitions.remove(0);
    (answer.error_code, answer.committed_offset)
}

#[test]
fn an_open_transaction_stays_hidden_through_any_restart_and_then_commits_whole() {
    let (mut broker, mut client) = start(&[], &[]);
    let [mut aborts, mut commits] = ["aborts", "commits"].map(|id| Transactor::new(&mut client, id));
    aborts.write(&mut client, "t", 0, 0, "aborted");
    client.produce("t", 0, batch(&[b"before"]));
    aborts.end(&mut client, false);
    [0, 1].into_iter().for_each(|partition| commits.write(&mut client, "t", partition, 0, "open"));
    client.produce("t", 0, batch(&[b"after"]));
    client.call(3, &FindCoordinatorRequest::default().with_key(text("g")));
    assert_eq!(client.call(5, &commits.committing("g", "t", 5)).topics[0].partitions[0].error_code, 0);
    for signal in ["KILL", "TERM", "KILL"] {
        broker.end(signal);
        broker.restart();
        assert_eq!([0, 1].map(|partition| committed(&broker, partition)), ["before", ""]);
        assert_eq!(stable_offset(&mut broker.client()), (88, -1));
    }
    assert_eq!(consumed(&broker, 0, &[]), "aborted before open after");
    assert_eq!(broker.client().call(5, &commits.ending(true)).error_code, 0);
    broker.kill_and_restart(1);
    commits.end(&mut broker.client(), true);
    assert_eq!([0, 1].map(|partition| committed(&broker, partition)), ["before open after", "open"]);
    assert_eq!(stable_offset(&mut broker.client()), (0, 5));
}

#[test]
fn a_late_request_cannot_reach_into_the_next_transaction() {
    let (broker, mut client) = start(&[], &[]);
    let mut writer = Transactor::new(&mut client, "id");
    writer.write(&mut client, "t", 0, 0, "first");
    writer.end(&mut client, true);
    writer.write(&mut client, "t", 0, 0, "second");
    let late = writer.at(writer.epoch - 1);
    assert_eq!(client.call(5, &late.ending(true)).error_code, 90);
    let added = client.call(3, &late.adding("t", &[1])).results_by_topic_v3_and_below;
    assert_eq!(added[0].results_by_partition[0].partition_error_code, 90);
    for partition in [0, 1] {
        let answer = client.call(12, &late.writing("t", partition, 0, "late"));
        assert_eq!(answer.responses[0].partition_responses[0].error_code, 47);
    }
    writer.end(&mut client, false);
    assert_eq!([0, 1].map(|partition| committed(&broker, partition)), ["first", ""]);
}

#[test]
fn a_waiting_reader_wakes_when_a_transaction_ends_however_small_its_marker() {
    let (broker, mut client) = start(&[], &[]);
    let (mut writer, mut reader) = (Transactor::new(&mut client, "id"), broker.client());
    writer.write(&mut client, "t", 0, 0, "a");
    client.produce("t", 0, batch(&[&[0; 5000]]));
    let request = fetch_request("t", &[(0, 0)]).with_isolation_level(1).with_min_bytes(5000);
    let id = reader.send(12, &request.with_max_wait_ms(300_000));
    writer.end(&mut client, true);
    assert_eq!(records_in(&reader.receive::<FetchResponse>(12, id).responses[0].partitions[0]).len(), 3);
}

#[test]
fn pipelined_batches_keep_their_order_while_the_first_waits_for_its_coordinator() {
    let (broker, mut client) = start(&[], &[]);
    let mut writer = Transactor::new(&mut client, "id");
    for _ in 0..20 {
        let sent = (0..)
            .zip(["a", "b", "c"])
            .map(|(sequence, value)| client.send(12, &writer.writing("t", 0, sequence, value)));
        for id in sent.collect::<Vec<_>>() {
            assert_eq!(
                client.receive::<ProduceResponse>(12, id).responses[0].partition_responses[0].error_code,
                0
            );
        }
        writer.epoch = client.call(5, &writer.ending(true)).producer_epoch;
    }
    writer.until_complete(&mut client);
    assert_eq!(committed(&broker, 0), ["a b c"; 20].join(" "));
}

#[test]
fn compaction_drops_aborted_records_and_spent_markers_and_stops_at_an_open_transaction() {
    let configs =
        [("cleanup.policy", "compact"), ("max.compaction.lag.ms", "1"), ("delete.retention.ms", "0")];
    let (broker, mut client) = start(&["log.cleaner.backoff.ms=20"], &configs);
    let [mut writer, mut open] = ["writer", "open"].map(|id| Transactor::new(&mut client, id));
    for (value, commits) in [("k1", true), ("k2", true), ("k3", false), ("other", true)] {
        writer.write(&mut client, "t", 0, 0, value);
        writer.end(&mut client, commits);
    }
    eventually("only the latest committed stay", || (consumed(&broker, 0, &[]) == "k2 other").then_some(()));
    open.write(&mut client, "t", 0, 0, "k4");
    let offsets = |client: &mut Client| client.read("t", 0, 0).iter().map(|it| it.offset).collect::<Vec<_>>();
    eventually("the markers go", || (offsets(&mut client) == [2, 3, 6, 7, 8]).then_some(()));
    assert_eq!(committed(&broker, 0), "k2 other");
    open.end(&mut client, true);
    eventually("the commit counts", || (committed(&broker, 0) == "other k4").then_some(()));
}

#[test]
fn a_transaction_whose_first_records_are_deleted_stays_hidden() {
    let (broker, mut client) = start(&[], &[]);
    let mut writer = Transactor::new(&mut client, "id");
    (0..3).for_each(|sequence| writer.write(&mut client, "t", 0, sequence, "x"));
    let partition = delete_records_request::DeleteRecordsPartition::default().with_offset(2);
    let topic = delete_records_request::DeleteRecordsTopic::default().with_name(text("t").into());
    client
        .call(2, &DeleteRecordsRequest::default().with_topics(vec![topic.with_partitions(vec![partition])]));
    client.produce("t", 0, batch(&[b"after"]));
    assert_eq!((consumed(&broker, 0, &[]), committed(&broker, 0)), ("x after".into(), String::new()));
    writer.end(&mut client, false);
    assert_eq!(committed(&broker, 0), "after");
}

#[test]
fn a_transaction_ends_although_one_of_its_topics_is_deleted() {
    let (broker, mut client) = start(&[], &[]);
    let mut writer = Transactor::new(&mut client, "id");
    client.create("gone", 1, &[]);
    ["gone", "t"].into_iter().for_each(|topic| writer.write(&mut client, topic, 0, 0, "a"));
    client.call(4, &DeleteTopicsRequest::default().with_topic_names(vec![text("gone").into()]));
    writer.end(&mut client, true);
    assert_eq!(committed(&broker, 0), "a");
}

#[test]
fn a_transaction_times_out_after_a_restart_and_an_operator_can_abort_one_sooner() {
    let (mut broker, mut client) = start(&[], &[]);
    let (slow, stuck) =
        (Transactor::with_timeout(&mut client, "slow", 2000), Transactor::new(&mut client, "stuck"));
    for (partition, writer) in (0..).zip([&slow, &stuck]) {
        writer.write(&mut client, "t", partition, 0, "x");
        client.produce("t", partition, batch(&[b"after"]));
    }
    broker.kill_and_restart(2);
    slow.until_complete(&mut broker.client());
    assert_eq!([0, 1].map(|partition| committed(&broker, partition)), ["after", ""]);
    broker.client().call(1, &stuck.aborting("t", 1, 0));
    assert_eq!(committed(&broker, 1), "after");
}

#[test]
fn a_damaged_aborted_index_lets_no_record_through_and_can_be_rebuilt() {
    let (mut broker, mut client) = start(&[], &[]);
    let mut writer = Transactor::new(&mut client, "id");
    writer.write(&mut client, "t", 0, 0, "x");
    writer.end(&mut client, false);
    broker.end("TERM");
    assert!(!broker.path("t-1/00000000000000000000.txnindex").exists());
    let path = broker.path("t-0/00000000000000000000.txnindex");
    let listed = String::from_utf8(weirlog().arg("inspect").arg(&path).output().unwrap().stdout).unwrap();
    assert!(listed.lines().map(|line| line.rsplit(' ').next().unwrap()).eq([
        "TRANSACTION",
        "write",
        "abort"
    ]));
    let mut index = std::fs::read(&path).unwrap();
    index[9] ^= 1;
    std::fs::write(&path, index).unwrap();
    let inspected = weirlog().arg("inspect").arg(broker.dir.path()).output().unwrap();
    assert!(!inspected.status.success() && format!("{inspected:?}").contains(".txnindex is damaged"));
    broker.restart();
    let answer = broker.client().fetch(&fetch_request("t", &[(0, 0)]).with_isolation_level(1)).remove(0);
    assert_eq!((answer.error_code, records_in(&answer).len()), (56, 0));
    broker.wait_for_log(".txnindex is damaged");

    broker.end("TERM");
    std::fs::remove_file(&path).unwrap();
    broker.restart();
    broker.wait_for_log(".txnindex is damaged: the file is missing");
    broker.end("TERM");
    std::fs::remove_dir_all(broker.path("journal")).unwrap();
    broker.restart();
    assert_eq!((consumed(&broker, 0, &[]), committed(&broker, 0)), ("x".into(), String::new()));
}

#[test]
fn ids_beyond_the_limit_are_refused_and_the_log_names_it() {
    let (broker, mut client) = start(&["weirlog.max.transactional.ids=2"], &[]);
    Transactor::new(&mut client, "a");
    assert_eq!(client.call(4, &initializing("c", 1000)).error_code, 15);
    broker.wait_for_log("weirlog.max.transactional.ids");
    assert_eq!(client.call(4, &initializing("a", 1000)).error_code, 0);
}
