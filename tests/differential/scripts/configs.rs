//! DescribeConfigs, AlterConfigs and IncrementalAlterConfigs, on topics and on the broker.

use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::*;

use crate::batches::sized;
use crate::harness::eventually;
use crate::probe::{NAME_MARK, Probe};
use crate::wire::{new_topic, produce_request, text};

pub const TOPIC: i8 = 2;
pub const BROKER: i8 = 4;
pub const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

pub const BAD_TOPIC_SETTINGS: [(&str, &str); 9] = [
    ("no.such.key", "1"),
    ("retention.ms", "soon"),
    ("retention.ms", ""),
    ("retention.ms", "-2"),
    ("segment.bytes", "1000"),
    ("cleanup.policy", "shred"),
    ("min.cleanable.dirty.ratio", "1.5"),
    ("message.timestamp.type", "createtime"),
    ("min.insync.replicas", "0"),
];
const TOPIC_KEYS: [&str; 4] = ["retention.ms", "cleanup.policy", "max.message.bytes", "segment.ms"];
const BROKER_KEYS: [&str; 3] = ["log.retention.ms", "message.max.bytes", "log.cleanup.policy"];

/// A kind and a name.
type Resource<'a> = (i8, &'a str);

pub fn describing((kind, name): Resource, keys: Option<&[&str]>) -> DescribeConfigsRequest {
    let resource = DescribeConfigsResource::default().with_resource_type(kind).with_resource_name(text(name));
    let keys = keys.map(|keys| keys.iter().map(|key| text(key)).collect());
    DescribeConfigsRequest::default().with_resources(vec![resource.with_configuration_keys(keys)])
}

pub fn replacing((kind, name): Resource, settings: &[(&str, &str)]) -> AlterConfigsRequest {
    use alter_configs_request::{AlterConfigsResource, AlterableConfig};
    let setting = |(key, value): &(&str, &str)| {
        AlterableConfig::default().with_name(text(key)).with_value(Some(text(value)))
    };
    let resource = AlterConfigsResource::default().with_resource_type(kind).with_resource_name(text(name));
    AlterConfigsRequest::default()
        .with_resources(vec![resource.with_configs(settings.iter().map(setting).collect())])
}

pub fn editing((kind, name): Resource, edits: &[(i8, &str, &str)]) -> IncrementalAlterConfigsRequest {
    use incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
    let edits = edits.iter().map(|&(operation, key, value)| {
        let edit = AlterableConfig::default().with_config_operation(operation).with_name(text(key));
        edit.with_value((operation != DELETE).then(|| text(value)))
    });
    let resource = AlterConfigsResource::default().with_resource_type(kind).with_resource_name(text(name));
    IncrementalAlterConfigsRequest::default().with_resources(vec![resource.with_configs(edits.collect())])
}

/// Waits until every change that has been answered is in force.
///
/// Kafka applies changes in order, a round at a time, and shows a topic's settings as a round begins. So once
/// two later changes have shown, one after the other, the round of the earlier ones is over.
pub fn settle(p: &mut Probe) {
    // Its name keeps the mark, so no comparison sees it.
    let name = p.name::<TopicName>(NAME_MARK).to_string();
    p.client.call(7, &CreateTopicsRequest::default().with_topics(vec![new_topic(&name, 1, &[])]));
    for _ in 0..2 {
        let value = fastrand::u64(1 << 40..1 << 50).to_string();
        p.client.call(1, &editing((TOPIC, &name), &[(SET, "retention.ms", &value)]));
        eventually("a change shows", || {
            let shown = p.client.call(4, &describing((TOPIC, &name), Some(&["retention.ms"])));
            (shown.results[0].configs.first()?.value.as_deref() == Some(&value)).then_some(())
        });
    }
}

fn compare(p: &mut Probe, label: &str, resources: &[Resource]) {
    settle(p);
    let keys = |kind| if kind == TOPIC { &TOPIC_KEYS[..] } else { &BROKER_KEYS[..] };
    let resources = resources.iter().flat_map(|it| describing(*it, Some(keys(it.0))).resources).collect();
    p.observe(
        label,
        4,
        &DescribeConfigsRequest::default().with_resources(resources).with_include_synonyms(true),
    );
}

fn strangers(absent: &str) -> [(&'static str, Resource<'_>); 6] {
    [
        ("unknown topic", (TOPIC, absent)),
        ("bad topic name", (TOPIC, "a/b")),
        ("empty topic name", (TOPIC, "")),
        ("another broker", (BROKER, "9")),
        ("broker that is no number", (BROKER, "x")),
        ("unknown kind", (99, "x")),
    ]
}

pub fn describe(p: &mut Probe) {
    let t = p.topic("t", 1, &[("retention.ms", "5000000"), ("cleanup.policy", "compact,delete")]).name;
    p.accept("topic", &describing((TOPIC, &t), None));
    p.accept("topic with synonyms", &describing((TOPIC, &t), None).with_include_synonyms(true));
    p.accept("some keys", &describing((TOPIC, &t), Some(&["retention.ms", "no.such.key", "retention.ms"])));
    p.accept("an empty list of keys", &describing((TOPIC, &t), Some(&[])));
    let keys = ["cleanup.policy", "segment.bytes", "compression.type"];
    p.accept("internal topic", &describing((TOPIC, "__consumer_offsets"), Some(&keys)));
    p.accept("broker", &describing((BROKER, "0"), None).with_include_synonyms(true));
    p.accept("cluster default", &describing((BROKER, ""), None));
    p.accept("no resources", &DescribeConfigsRequest::default());
    for (label, resource) in strangers(&p.absent_topic().name) {
        p.refuse(label, &describing(resource, None));
    }
    for (kind, resource) in [("loggers", (8, "0")), ("client metrics", (16, "m")), ("groups", (32, "g"))] {
        p.accept(&format!("of {kind}"), &describing(resource, Some(&["no.such.key"])));
    }
    if p.version >= 3 {
        p.accept("documented", &describing((TOPIC, &t), Some(&TOPIC_KEYS)).with_include_documentation(true));
    }
}

pub fn replace(p: &mut Probe) {
    let name = p.topic("t", 1, &[("retention.ms", "5000000")]).name;
    let t = (TOPIC, name.as_str());
    p.accept("replace", &replacing(t, &[("max.message.bytes", "500"), ("cleanup.policy", "compact")]));
    p.accept("only validated", &replacing(t, &[("segment.ms", "5000000")]).with_validate_only(true));
    for (key, value) in BAD_TOPIC_SETTINGS {
        p.refuse(&format!("{key}={value}"), &replacing(t, &[("segment.ms", "5000000"), (key, value)]));
    }
    p.refuse("a key twice", &replacing(t, &[("segment.ms", "5000000"), ("segment.ms", "6000000")]));
    let mut request = replacing(t, &[("segment.ms", "5000000")]);
    request.resources[0].configs[0].value = None;
    p.refuse("null value", &request);
    for (label, resource) in strangers(&p.absent_topic().name) {
        p.refuse(label, &replacing(resource, &[]));
    }
    compare(p, "replaced", &[t]);
    p.observe("the new limit holds", 9, &produce_request(&name, vec![(0, sized(500))]));
    p.accept("clear", &replacing(t, &[]));
    compare(p, "cleared", &[t]);
}

pub fn edit(p: &mut Probe) {
    let name = p.topic("t", 1, &[("retention.ms", "5000000"), ("segment.ms", "5000000")]).name;
    let t = (TOPIC, name.as_str());
    let policy = |operation, value| editing(t, &[(operation, "cleanup.policy", value)]);
    p.accept("set and delete", &editing(t, &[(SET, "max.message.bytes", "500"), (DELETE, "segment.ms", "")]));
    p.accept("append to the default", &policy(APPEND, "compact"));
    p.accept("append what is there", &policy(APPEND, "compact,delete"));
    p.accept("delete what is not set", &editing(t, &[(DELETE, "segment.bytes", "")]));
    p.accept("no edits", &editing(t, &[]));
    p.accept("only validated", &editing(t, &[(SET, "retention.ms", "1")]).with_validate_only(true));
    p.either("delete an unknown key", &editing(t, &[(DELETE, "no.such.key", "")]));
    for (key, value) in BAD_TOPIC_SETTINGS {
        p.refuse(
            &format!("{key}={value}"),
            &editing(t, &[(SET, "segment.ms", "7000000"), (SET, key, value)]),
        );
    }
    let lags = [(SET, "min.compaction.lag.ms", "9"), (SET, "max.compaction.lag.ms", "5")];
    p.refuse("lags that cross", &editing(t, &lags));
    p.refuse("append a bad item", &policy(APPEND, "shred"));
    p.refuse("append to a number", &editing(t, &[(APPEND, "retention.ms", "1")]));
    p.refuse("subtract from a number", &editing(t, &[(SUBTRACT, "retention.ms", "1")]));
    p.refuse("append to an unknown key", &editing(t, &[(APPEND, "no.such.key", "1")]));
    p.refuse("unknown operation", &policy(9, "compact"));
    p.refuse("a key twice", &editing(t, &[(SET, "segment.ms", "7000000"), (DELETE, "segment.ms", "")]));
    let mut request = policy(SET, "delete");
    request.resources.push(request.resources[0].clone());
    p.refuse("a resource twice", &request);
    request.resources.pop();
    request.resources[0].configs[0].value = None;
    p.refuse("null value", &request);
    for (label, resource) in strangers(&p.absent_topic().name) {
        p.refuse(label, &editing(resource, &[(DELETE, "retention.ms", "")]));
    }
    compare(p, "edited", &[t]);
    p.accept("subtract", &policy(SUBTRACT, "delete,shred"));
    compare(p, "subtracted", &[t]);
    p.either("subtract the last", &policy(SUBTRACT, "compact"));
    compare(p, "emptied", &[t]);
}

pub fn replace_on_broker(p: &mut Probe) {
    let name = p.topic("t", 1, &[]).name;
    let all @ [_, broker, cluster] = [(TOPIC, name.as_str()), (BROKER, "0"), (BROKER, "")];
    p.accept("one broker", &replacing(broker, &[("message.max.bytes", "2000000")]));
    p.accept("replace it", &replacing(broker, &[("log.retention.ms", "7000000")]));
    p.refuse("read-only", &replacing(broker, &[("node.id", "3")]));
    p.refuse("bad value", &replacing(cluster, &[("log.retention.ms", "soon")]));
    compare(p, "replaced", &all);
    p.accept("clear", &replacing(broker, &[]));
    compare(p, "cleared", &all);
}

pub fn edit_on_broker(p: &mut Probe) {
    let name = p.topic("t", 1, &[]).name;
    let all @ [_, broker, cluster] = [(TOPIC, name.as_str()), (BROKER, "0"), (BROKER, "")];
    p.accept(
        "the cluster",
        &editing(cluster, &[(SET, "log.retention.ms", "7000000"), (SET, "message.max.bytes", "50000")]),
    );
    p.accept("one broker", &editing(broker, &[(SET, "log.retention.ms", "8000000")]));
    p.accept(
        "only validated",
        &editing(broker, &[(APPEND, "log.cleanup.policy", "compact")]).with_validate_only(true),
    );
    p.refuse("read-only", &editing(broker, &[(SET, "node.id", "3")]));
    p.refuse("read-only unit", &editing(cluster, &[(SET, "log.retention.hours", "3")]));
    p.refuse("bad value", &editing(broker, &[(SET, "log.retention.ms", "soon")]));
    p.refuse("out of range", &editing(cluster, &[(SET, "log.segment.bytes", "5")]));
    p.refuse("append to a number", &editing(broker, &[(APPEND, "log.retention.ms", "1")]));
    p.either("unknown key", &editing(broker, &[(SET, "no.such.key", "1")]).with_validate_only(true));
    p.either("threads", &editing(broker, &[(SET, "num.io.threads", "9")]).with_validate_only(true));
    p.refuse("one broker's minimum", &editing(broker, &[(SET, "min.insync.replicas", "2")]));
    let unclean = editing(broker, &[(SET, "unclean.leader.election.enable", "true")]);
    p.either("one broker's unclean elections", &unclean.with_validate_only(true));
    compare(p, "edited", &all);
    p.observe("the new limit holds", 9, &produce_request(&name, vec![(0, sized(50_000))]));
    for resource in [broker, cluster] {
        p.accept("delete", &editing(resource, &BROKER_KEYS.map(|key| (DELETE, key, ""))));
        compare(p, "deleted", &all);
    }
}
