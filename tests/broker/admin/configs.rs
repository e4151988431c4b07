//! Describing and changing settings.

use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::DescribeConfigsResourceResult;

use super::*;
use crate::harness::{Broker, eventually};

const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

fn question(resources: &[Resource<'_>], keys: Option<&[&str]>) -> DescribeConfigsRequest {
    let resources = resources.iter().map(|&(kind, name)| {
        let resource =
            DescribeConfigsResource::default().with_resource_type(kind).with_resource_name(text(name));
        resource.with_configuration_keys(keys.map(|keys| keys.iter().copied().map(text).collect()))
    });
    DescribeConfigsRequest::default().with_resources(resources.collect())
}

fn describe(client: &mut Client, resource: Resource<'_>) -> Vec<DescribeConfigsResourceResult> {
    client.call(4, &question(&[resource], None)).results.remove(0).configs
}

/// A setting's value and source, as `VALUE from SOURCE`.
fn get(client: &mut Client, resource: Resource<'_>, key: &str) -> String {
    let entry = client.call(4, &question(&[resource], Some(&[key]))).results.remove(0).configs.remove(0);
    format!("{} from {}", entry.value.as_deref().unwrap_or("null"), entry.config_source)
}

fn alter(client: &mut Client, version: i16, resources: Vec<AlterConfigsResource>) -> Vec<i16> {
    let answer = client.call(version, &IncrementalAlterConfigsRequest::default().with_resources(resources));
    answer.responses.iter().map(|response| response.error_code).collect()
}

fn replacement((kind, name): Resource<'_>, values: &[(&str, Option<&str>)]) -> AlterConfigsRequest {
    let configs = values.iter().map(|&(key, value)| {
        alter_configs_request::AlterableConfig::default().with_name(text(key)).with_value(value.map(text))
    });
    let resource = alter_configs_request::AlterConfigsResource::default().with_configs(configs.collect());
    AlterConfigsRequest::default()
        .with_resources(vec![resource.with_resource_type(kind).with_resource_name(text(name))])
}

#[test]
fn every_version_describes_values_with_what_else_is_asked_for() {
    let broker = Broker::with(&["log.segment.bytes=3000000"]);
    let mut client = broker.client();
    client.create("t", 1, &[("segment.bytes", "2000000")]);
    for version in 1..=4 {
        let plain = question(&[T], Some(&["segment.bytes", "unknown"]));
        let entries = client.call(version, &plain).results.remove(0).configs;
        let [entry] = &entries[..] else { panic!("{entries:?}") };
        assert_eq!(
            (entry.value.as_deref(), entry.config_source, entry.synonyms.len()),
            (Some("2000000"), 1, 0)
        );

        let full = plain.with_include_synonyms(true).with_include_documentation(version >= 3);
        let entry = client.call(version, &full).results.remove(0).configs.remove(0);
        let synonyms: Vec<_> =
            entry.synonyms.iter().map(|s| (s.value.as_deref().unwrap(), s.source)).collect();
        assert_eq!(synonyms, [("2000000", 1), ("3000000", 4), ("1073741824", 5)]);
        if version >= 3 {
            assert_eq!(
                (entry.config_type, entry.documentation),
                (3, Some(text("A segment rolls at this size.")))
            );
        }
    }
    let no_keys = client.call(4, &question(&[T, T], Some(&[]))).results;
    assert_eq!((no_keys.len(), &no_keys[0].configs), (1, &describe(&mut client, T)));

    let bad = question(&[(2, "absent"), (2, "a/b"), (4, "7"), (4, "x"), (3, "x"), CLUSTER], None);
    let codes: Vec<_> = client.call(4, &bad).results.iter().map(|result| result.error_code).collect();
    assert_eq!(codes, [3, 17, 42, 42, 42, 0]);
}

#[test]
fn the_broker_describes_what_it_runs_with_and_only_writable_keys_can_be_set() {
    let broker = Broker::with(&["num.partitions=3", "ssl.key.password=hunter2"]);
    let mut client = broker.client();
    assert_eq!(get(&mut client, THIS_BROKER, "num.partitions"), "3 from 4");
    assert_eq!(get(&mut client, THIS_BROKER, "log.dirs"), format!("{} from 4", broker.dir.path().display()));
    assert_eq!(get(&mut client, THIS_BROKER, "log.retention.hours"), "168 from 5");
    let all = describe(&mut client, THIS_BROKER);
    assert!(!format!("{all:?}").contains("hunter2"));
    assert!(all.iter().filter(|entry| !entry.read_only).count() > 20);
    for entry in all {
        let edit = edits(THIS_BROKER, &[(&entry.name, SET, entry.value.as_deref().or(Some("1")))]);
        let code = match &*entry.name {
            "min.insync.replicas" | "unclean.leader.election.enable" => 40,
            _ if entry.read_only => 42,
            _ => 0,
        };
        assert_eq!(alter(&mut client, 1, vec![edit]), [code], "{entry:?}");
    }
}

#[test]
fn each_layer_takes_effect_at_once_and_outlives_kills_and_snapshots() {
    let mut broker = Broker::with(&["message.max.bytes=1000"]);
    let mut client = broker.client();
    client.create("t", 2, &[]);
    let assert_limit = |client: &mut Client, limit: usize, source: i8| {
        assert_eq!(get(client, T, "max.message.bytes"), format!("{limit} from {source}"));
        for (partition, (bytes, code)) in
            [0, 0, 1, 1].into_iter().zip([(limit - 100, 0), (limit, 10)].repeat(2))
        {
            assert_eq!(client.produce("t", partition, batch(&[&vec![0; bytes]])).0, code);
        }
    };
    let layers = [
        (CLUSTER, "message.max.bytes", 2000, 3),
        (THIS_BROKER, "message.max.bytes", 3000, 2),
        (T, "max.message.bytes", 4000, 1),
    ];
    for (resource, key, limit, source) in layers {
        set(&mut client, resource, key, Some(&limit.to_string()));
        assert_limit(&mut broker.client(), limit, source);
    }
    broker.wait_for_log("changed the settings of broker 0: message.max.bytes=3000");
    broker.kill_and_restart(2);
    let mut client = broker.client();
    assert_limit(&mut client, 4000, 1);

    for ms in 1..=70 {
        set(&mut client, T, "flush.ms", Some(&ms.to_string()));
    }
    broker.wait_for_log("flush.ms of topic t has no effect");
    eventually("there is a snapshot", || broker.path("metadata/snapshot").exists().then_some(()));
    broker.kill_and_restart(1);
    let mut client = broker.client();
    for (resource, key, limit, source) in layers.into_iter().rev() {
        assert_limit(&mut client, limit, source);
        set(&mut client, resource, key, None);
    }
    assert_limit(&mut client, 1000, 4);
    assert!(describe(&mut client, CLUSTER).is_empty());
}

#[test]
fn retention_follows_the_topic_then_the_broker_as_each_is_changed() {
    let broker = Broker::with(&["log.retention.check.interval.ms=20"]);
    let mut client = broker.client();
    for (topic, configs) in [("t", &[][..]), ("inherits", &[]), ("keeps", &[("retention.ms", "-1")])] {
        client.create(topic, 2, configs);
        (0..2).for_each(|partition| assert_eq!(client.produce(topic, partition, batch(&[b"x"])), (0, 0)));
    }
    let starts = |topic| [0, 1].map(|partition| broker.client().offset(topic, partition, -2).1);
    set(&mut client, T, "retention.ms", Some("1"));
    eventually("the topic's retention applies", || (starts("t") == [1, 1]).then_some(()));
    assert_eq!(starts("inherits"), [0, 0]);
    set(&mut client, THIS_BROKER, "log.retention.ms", Some("1"));
    eventually("the broker's retention applies", || (starts("inherits") == [1, 1]).then_some(()));
    assert_eq!(starts("keeps"), [0, 0]);
}

#[test]
fn append_and_subtract_edit_the_cleanup_policy() {
    let (_broker, mut client) = Broker::with_topic(&[]);
    for (version, (operation, value, result)) in (0..=1).cycle().zip([
        (APPEND, "compact", "delete,compact"),
        (APPEND, "compact", "delete,compact"),
        (SUBTRACT, "delete", "compact"),
        (SUBTRACT, "compact, other", ""),
        (APPEND, "compact, delete", "compact,delete"),
    ]) {
        assert_eq!(
            alter(&mut client, version, vec![edits(T, &[("cleanup.policy", operation, Some(value))])]),
            [0]
        );
        assert_eq!(get(&mut client, T, "cleanup.policy"), format!("{result} from 1"));
        let keyless = client.produce("t", 0, batch(&[b"x"])).0;
        assert_eq!(keyless, if result.contains("compact") { 87 } else { 0 });
    }
}

#[test]
fn every_version_of_alter_configs_replaces_all_overrides() {
    let (_broker, mut client) = Broker::with_topic(&[]);
    for version in 0..=2 {
        for (resource, old, new) in
            [(T, "segment.ms", "retention.ms"), (THIS_BROKER, "log.roll.ms", "log.retention.ms")]
        {
            set(&mut client, resource, old, Some("5"));
            let mut replace =
                |request: AlterConfigsRequest| client.call(version, &request).responses[0].error_code;
            assert_eq!(replace(replacement(resource, &[(new, Some("9"))])), 0);
            assert_eq!(replace(replacement(resource, &[]).with_validate_only(true)), 0);
            assert_eq!(replace(replacement(resource, &[(new, None)])), 42);
            assert_eq!(
                replace(replacement(resource, &[("unknown", Some("1"))])),
                if resource == T { 40 } else { 42 }
            );
            let own = if resource == T { 1 } else { 2 };
            let entries =
                describe(&mut client, resource).into_iter().filter(|entry| entry.config_source == own);
            let entries: Vec<_> = entries.map(|entry| (entry.name, entry.value)).collect();
            assert_eq!(entries, [(text(new), Some(text("9")))]);
        }
    }
}

#[test]
fn each_bad_edit_gets_kafkas_code_and_changes_nothing() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.create("t", 1, &[("max.compaction.lag.ms", "5")]);
    let before = [T, THIS_BROKER, CLUSTER].map(|resource| describe(&mut client, resource));
    let long = format!("{:0>5000}", 1);
    let cases = [
        (T, ("retention.ms", SET, Some("x")), 40),
        (T, ("unknown", SET, Some("1")), 40),
        (T, ("retention.ms", APPEND, Some("1")), 40),
        (T, ("cleanup.policy", APPEND, Some("other")), 40),
        (T, ("min.compaction.lag.ms", SET, Some("6")), 40),
        (T, ("retention.ms", SET, Some(&*long)), 40),
        (T, ("retention.ms", SET, None), 42),
        (T, ("retention.ms", 9, Some("1")), 42),
        (T, ("compression.type", DELETE, None), 42),
        ((2, "absent"), ("retention.ms", SET, Some("1")), 3),
        ((2, "a/b"), ("retention.ms", SET, Some("1")), 17),
        ((2, ""), ("retention.ms", SET, Some("1")), 42),
        ((3, "x"), ("retention.ms", SET, Some("1")), 42),
        ((4, "7"), ("log.retention.ms", SET, Some("1")), 42),
        (THIS_BROKER, ("log.retention.ms", SET, Some("x")), 42),
        (THIS_BROKER, ("log.retention.ms", SUBTRACT, Some("1")), 40),
        (THIS_BROKER, ("log.retention.hours", SET, Some("1")), 42),
        (CLUSTER, ("log.retention.ms", SET, Some("0")), 42),
        (CLUSTER, ("retention.ms", SET, Some("1")), 42),
    ];
    let good = ("compression.type", SET, Some("zstd"));
    for (version, (resource, edit, code)) in (0..=1).cycle().zip(cases) {
        assert_eq!(alter(&mut client, version, vec![edits(resource, &[good, edit])]), [code], "{edit:?}");
    }
    let trial = IncrementalAlterConfigsRequest::default().with_resources(vec![edits(T, &[good])]);
    assert_eq!(client.call(1, &trial.with_validate_only(true)).responses[0].error_code, 0);
    assert_eq!([T, THIS_BROKER, CLUSTER].map(|resource| describe(&mut client, resource)), before);

    let mixed = [T, (2, "absent"), T, CLUSTER].map(|resource| edits(resource, &[good]));
    assert_eq!(alter(&mut client, 1, mixed.into()), [42, 3, 42, 0]);
    assert_eq!(get(&mut client, T, "compression.type"), "zstd from 3");
}
