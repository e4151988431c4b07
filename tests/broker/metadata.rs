use std::collections::BTreeSet;

use kafka_protocol::messages::create_topics_request::CreatableReplicaAssignment;
use kafka_protocol::messages::*;

use crate::harness::Broker;
use crate::wire::*;

fn topics_in(response: &MetadataResponse) -> Vec<(&str, i16, usize)> {
    let topics = response.topics.iter();
    topics
        .map(|topic| (topic.name.as_ref().unwrap().as_str(), topic.error_code, topic.partitions.len()))
        .collect()
}

#[test]
fn an_unknown_api_versions_version_gets_the_oldest_layout_and_another_try() {
    let broker = Broker::start();
    let mut client = broker.client();
    let id = client.send_raw(18, 99, 2, b"anything");
    let refusal: ApiVersionsResponse = client.receive(0, id);
    assert_eq!(
        (refusal.error_code, refusal.api_keys[0].api_key, refusal.api_keys[0].max_version),
        (35, 18, 4)
    );
    let named = ApiVersionsRequest::default()
        .with_client_software_name(text("test"))
        .with_client_software_version(text("1.0"));
    let answer = client.call(3, &named);
    assert_eq!((answer.error_code, answer.api_keys[0].api_key, answer.api_keys[0].min_version), (0, 0, 0));
    client.send_raw(0, 2, 1, &[0; 20]);
    assert!(client.is_closed());
}

#[test]
fn every_version_lists_the_broker_and_tells_all_topics_from_none() {
    let broker = Broker::with(&["node.id=7"]);
    let mut client = broker.client();
    client.create("t", 3, &[]);
    for version in 0..=13 {
        let all =
            if version == 0 { metadata_request(&[]) } else { MetadataRequest::default().with_topics(None) };
        let answer = client.call(version, &all);
        assert_eq!(topics_in(&answer), [("t", 0, 3)]);
        assert_eq!(format!("{}:{}", &*answer.brokers[0].host, answer.brokers[0].port), broker.address);
        assert_eq!((answer.brokers[0].node_id.0, answer.topics[0].partitions[2].leader_id.0), (7, 7));
        assert_eq!(client.call(version, &metadata_request(&[])).topics.is_empty(), version > 0);
    }
    // librdkafka writes the null list as four bytes even where one would do.
    let id = client.send_raw(3, 12, 2, &[0, 0, 0, 0, 0, 0, 0]);
    assert_eq!(topics_in(&client.receive(12, id)), [("t", 0, 3)]);
}

#[test]
fn topics_are_created_on_demand_only_where_both_sides_allow() {
    let broker = Broker::with(&["num.partitions=2"]);
    let mut client = broker.client();
    let request = metadata_request(&["new", "../escape", "new"]);
    let forbidden = client.call(12, &request.clone().with_allow_auto_topic_creation(false));
    assert_eq!(topics_in(&forbidden), [("new", 3, 0), ("../escape", 17, 0)]);
    assert_eq!(topics_in(&client.call(12, &request)), [("new", 0, 2), ("../escape", 17, 0)]);
    assert_eq!(broker.client().produce("new", 1, batch(&[b"at once"])), (0, 0));

    let strict = Broker::with(&["auto.create.topics.enable=false"]);
    assert_eq!(topics_in(&strict.client().call(12, &metadata_request(&["new"]))), [("new", 3, 0)]);
}

#[test]
fn a_new_topic_has_kafkas_folder_and_reports_its_real_counts_and_settings() {
    let broker = Broker::start();
    let request =
        CreateTopicsRequest::default().with_topics(vec![new_topic("cities", -1, &[("retention.ms", "5")])]);
    let mut client = broker.client();
    assert_eq!(client.call(7, &request.clone().with_validate_only(true)).topics[0].error_code, 0);
    assert!(!broker.path("cities-0").exists());
    let created = client.call(7, &request).topics.remove(0);
    assert_eq!((created.num_partitions, created.replication_factor), (1, 1));
    let configs = created.configs.unwrap();
    let setting = |name| {
        configs
            .iter()
            .find(|config| &*config.name == name)
            .map(|config| (config.value.as_deref().unwrap(), config.config_source))
    };
    assert_eq!(
        (setting("retention.ms"), setting("segment.bytes")),
        (Some(("5", 1)), Some(("1073741824", 5)))
    );

    let mut names: Vec<_> =
        broker.path("cities-0").read_dir().unwrap().map(|entry| entry.unwrap().file_name()).collect();
    names.sort();
    let segment = ["index", "log", "timeindex"].map(|kind| format!("00000000000000000000.{kind}"));
    assert_eq!(
        names,
        [&*segment[0], &segment[1], &segment[2], "leader-epoch-checkpoint", "partition.metadata"]
    );
}

#[test]
fn each_bad_topic_gets_kafkas_code() {
    let broker = Broker::with(&["weirlog.max.partitions=50"]);
    let mut client = broker.client();
    client.create("a_b", 1, &[]);
    let assigned = |index, broker| {
        let assignment = CreatableReplicaAssignment::default()
            .with_partition_index(index)
            .with_broker_ids(vec![BrokerId(broker)]);
        new_topic("placed", -1, &[]).with_assignments(vec![assignment])
    };
    let cases = [
        (new_topic("", 1, &[]), 17),
        (new_topic("..", 1, &[]), 17),
        (new_topic("a/b", 1, &[]), 17),
        (new_topic("é\0", 1, &[]), 17),
        (new_topic(&"x".repeat(250), 1, &[]), 17),
        (new_topic("a.b", 1, &[]), 17),
        (new_topic("a_b", 1, &[]), 36),
        (new_topic("t", 0, &[]), 37),
        (new_topic("t", 1, &[]).with_replication_factor(0), 38),
        (new_topic("t", 1, &[]).with_replication_factor(2), 38),
        (assigned(1, 0), 39),
        (assigned(0, 9), 39),
        (new_topic("t", 1, &[("segment.bytes", "1000")]), 40),
        (new_topic("t", 1, &[("no.such.key", "1")]), 40),
        (assigned(0, 0).with_num_partitions(1), 42),
        (new_topic("t", i32::MAX, &[]), 44),
        (new_topic("t", 50, &[]), 44),
        (assigned(0, 0), 0),
        (new_topic(&"x".repeat(249), 1, &[]), 0),
    ];
    for (version, (topic, code)) in (2..=7).cycle().zip(cases) {
        let answer = client.call(version, &CreateTopicsRequest::default().with_topics(vec![topic.clone()]));
        assert_eq!(answer.topics[0].error_code, code, "{topic:?}");
    }
    assert_eq!(client.call(12, &MetadataRequest::default().with_topics(None)).topics.len(), 3);
}

#[test]
fn the_manual_lists_exactly_the_advertised_requests_and_versions() {
    let manual = std::fs::read_to_string("docs/compatibility.md").unwrap();
    let section = manual.split("\n## ").find(|section| section.starts_with("Requests")).unwrap();
    let cells = section.lines().filter_map(|row| row.strip_suffix(" |")?.split(" | ").nth(1)).skip(1);
    let listed: BTreeSet<_> = cells.flat_map(|cell| cell.split(", ")).map(String::from).collect();
    let broker = Broker::start();
    let advertised =
        broker.client().call(0, &ApiVersionsRequest::default()).api_keys.into_iter().map(|api| {
            let name = format!("{:?}", ApiKey::try_from(api.api_key).unwrap());
            match (api.min_version, api.max_version) {
                (min, max) if min == max => format!("{name} {min}"),
                (min, max) => format!("{name} {min}-{max}"),
            }
        });
    assert_eq!(listed, advertised.collect());
}
