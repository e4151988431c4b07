//! `weirlog topic`.

use super::*;

fn overrides(broker: &Broker) -> Value {
    let described = ok_json(broker, "topic describe t");
    let configs =
        described[0]["configs"].as_array().unwrap().iter().filter(|config| config["source"] == "topic");
    configs.map(|config| (config["name"].as_str().unwrap(), config["value"].clone())).collect()
}

#[test]
fn describe_shows_configs_replicas_and_offsets_until_the_topic_is_deleted() {
    let broker = broker();
    let created = ok(&broker, "topic create t --partitions 2 --config cleanup.policy=compact,delete");
    assert_eq!(created, "Created topic t with 2 partitions.\n");
    feed(&broker, "produce t -p 1 -k :", "a:1\nb:2\n");
    assert_eq!(ok(&broker, "topic list"), "TOPIC  PARTITIONS  REPLICATION-FACTOR\nt      2           1\n");
    assert_eq!(overrides(&broker), json!({ "cleanup.policy": "compact,delete" }));

    let partitions = &ok_json(&broker, "topic describe")[0]["partitions"];
    let node = &partitions[1]["leader"];
    assert_eq!(
        partitions[1],
        json!({ "partition": 1, "leader": node, "replicas": [node], "in_sync": [node], "start_offset": 0, "end_offset": 2 })
    );
    let table = ok(&broker, "topic describe t");
    assert_eq!(
        table.lines().last().unwrap().split_whitespace().collect::<Vec<_>>().join(" "),
        format!("1 {node} {node} {node} 0 2")
    );
    assert!(
        !table.contains("retention.ms")
            && ok(&broker, "topic describe t --all-configs").contains("retention.ms")
    );

    ok(&broker, "topic delete t");
    for line in [
        "topic delete t",
        "topic describe t",
        "topic alter t -p 3",
        "topic alter t -c retention.ms=1",
        "consume t",
    ] {
        fails(&broker, line, 1, "topic t does not exist");
    }
}

#[test]
fn a_misspelt_config_cannot_be_deleted() {
    let broker = broker();
    ok(&broker, "topic create t");
    fails(&broker, "topic alter t --delete-config retention.msx", 1, "has no config named retention.msx");
}

#[test]
fn the_offsets_topic_is_compacted_whoever_creates_or_alters_it() {
    let broker = broker();
    fails(&broker, "topic create __consumer_offsets -c cleanup.policy=delete", 1, "must be compact");
    ok(&broker, "topic create __consumer_offsets");
    fails(&broker, "topic alter __consumer_offsets -c cleanup.policy=compact,delete", 1, "must be compact");
    ok(&broker, "topic alter __consumer_offsets --delete-config cleanup.policy");
    assert!(ok(&broker, "topic describe __consumer_offsets").contains("compact"));
}

#[test]
fn alter_makes_all_of_its_changes_or_none() {
    let broker = broker();
    ok(&broker, "topic create t -c retention.bytes=5000000");
    ok(&broker, "topic alter t --partitions 3 --config retention.ms=60000 --delete-config retention.bytes");
    fails(
        &broker,
        "topic alter t --partitions 2 --config retention.ms=1",
        1,
        "refused to add partitions to topic t",
    );
    fails(
        &broker,
        "topic alter t --partitions 4 --config retention.ms=soon",
        1,
        "refused to configure topic t",
    );
    fails(&broker, "topic alter t", 2, "--partitions");
    assert_eq!(overrides(&broker), json!({ "retention.ms": "60000" }));
    assert_eq!(column(&ok_json(&broker, "topic list"), "partitions"), json!([3]));
}

#[test]
fn create_says_why_it_was_refused() {
    let broker = broker();
    assert_eq!(ok_json(&broker, "topic create t --if-not-exists")["created"], true);
    assert_eq!(ok_json(&broker, "topic create t --if-not-exists")["created"], false);
    fails(&broker, "topic create t", 1, "already exists");
    fails(&broker, "topic create u --replication-factor 2", 1, "refused to create topic u");
    fails(&broker, "topic create u --config no\n\x1bsuch=1", 1, r"no\n\u{1b}such");
    fails(&broker, "topic create u --config retention.ms", 2, "KEY=VALUE");
    fails(&broker, "topic create u --partitions -1", 2, "--partitions");
    fails(&broker, "topic create a/b", 2, "a topic's name");
}
