//! Framing, versions, and the requests that describe the broker.

use std::io::Write;

use kafka_protocol::messages::describe_log_dirs_request::DescribableLogDirTopic;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::*;

use crate::batches::plain;
use crate::probe::{Intent, Probe, UNKNOWN_ID};
use crate::wire::{metadata_request, text};

pub fn api_versions(p: &mut Probe) {
    let named = |name, version| {
        let request = ApiVersionsRequest::default().with_client_software_name(text(name));
        request.with_client_software_version(text(version))
    };
    p.accept("plain", &named("a-client", "1.0"));
    if p.version >= 3 {
        for (name, version) in [("", "1"), ("a b", "1"), ("-a", "1"), ("a", ""), ("a", "1.")] {
            p.client = p.connect();
            p.refuse(&format!("software {name:?} {version:?}"), &named(name, version));
        }
    }
}

pub fn framing(p: &mut Probe) {
    let frames: [(&str, &[u8]); 5] = [
        ("HTTP", b"GET / HTTP/1.1\r\n\r\n"),
        ("TLS", b"\x16\x03\x01\x02\x00\x01"),
        ("negative size", b"\xff\xff\xff\xff"),
        ("zero size", b"\0\0\0\0"),
        ("short header", b"\0\0\0\x02\0\x03"),
    ];
    for (label, frame) in frames {
        let mut client = p.connect();
        client.stream.write_all(frame).unwrap();
        p.outcome(label, Intent::Refuse, None, &client);
    }
    let old_produce = [0, 1, 0, 0, 0, 9, 0, 0, 0, 0];
    let requests: [(&str, Intent, [i16; 3], &[u8]); 14] = [
        ("Produce 0", Intent::Refuse, [0, 0, 1], &old_produce),
        ("Produce 1", Intent::Refuse, [0, 1, 1], &old_produce),
        ("Produce 2", Intent::Refuse, [0, 2, 1], &old_produce),
        ("unknown request", Intent::Refuse, [999, 0, 1], &[]),
        ("unknown version", Intent::Refuse, [3, 99, 2], &[0; 4]),
        ("retired version", Intent::Refuse, [1, 3, 1], &[0; 40]),
        ("array beyond the frame", Intent::Refuse, [3, 1, 1], &[0, 0, 1, 0]),
        ("string beyond the frame", Intent::Refuse, [3, 1, 1], &[0, 0, 0, 1, 0, 9, b'a']),
        ("null name", Intent::Refuse, [3, 1, 1], &[0, 0, 0, 1, 0xff, 0xff]),
        ("null list", Intent::Refuse, [2, 1, 1], &[0xff; 8]),
        ("overlong varint", Intent::Refuse, [3, 12, 2], &[0x81, 0x80, 0x80, 0x80, 0x80, 0, 0, 0, 0]),
        ("tag beyond the frame", Intent::Refuse, [3, 12, 2], &[1, 0, 0, 1, 9, 100, 0]),
        ("unknown tag", Intent::Accept, [3, 12, 2], &[1, 0, 0, 1, 9, 2, 7, 7]),
        ("surplus bytes", Intent::Accept, [3, 12, 2], &[1, 0, 0, 0, 0, 0, 0]),
    ];
    for (label, intent, [key, version, header_version], body) in requests {
        let mut client = p.connect();
        client.send_raw(key, version, header_version, body);
        p.outcome(label, intent, (key == 0).then_some((key, version)), &client);
    }
    let mut client = p.connect();
    client.send(12, &metadata_request(&[&"x".repeat(32_768)]));
    p.outcome("overlong string", Intent::Refuse, None, &client);

    let id = p.client.send_raw(18, 99, 2, b"anything");
    let answer: ApiVersionsResponse = p.client.receive(0, id);
    let keys: Vec<_> = answer.api_keys.iter().map(|api| (api.api_key, api.min_version)).collect();
    p.note("ApiVersions too new", (answer.error_code, keys));
}

pub fn metadata(p: &mut Probe) {
    let (one, three) = (p.topic("one", 1, &[]), p.topic("three", 3, &[]));
    p.accept("by name", &metadata_request(&[&one.name, &three.name]));
    p.accept("repeated", &metadata_request(&[&one.name, &one.name]));
    p.accept("empty list", &metadata_request(&[]));
    p.accept("internal", &metadata_request(&["__consumer_offsets"]));
    p.refuse("bad names", &metadata_request(&["", ".", "..", "a/b", "é", &"x".repeat(250)]));
    let fresh: TopicName = p.name("fresh");
    p.either("created on demand", &metadata_request(&[&fresh]));
    p.await_partitions(&fresh, 1);
    p.accept("once created", &metadata_request(&[&fresh]));
    if p.version >= 1 {
        p.accept("all", &MetadataRequest::default().with_topics(None));
    }
    if p.version >= 4 {
        let request = metadata_request(&[&p.absent_topic().name, "a/b", &one.name]);
        p.refuse("absent", &request.with_allow_auto_topic_creation(false));
    }
    if p.version >= 8 {
        let request = metadata_request(&[&one.name, &p.absent_topic().name])
            .with_allow_auto_topic_creation(false)
            .with_include_topic_authorized_operations(true)
            .with_include_cluster_authorized_operations(p.version <= 10);
        p.refuse("operations", &request);
    }
    if p.version >= 10 {
        let by_id = |id| MetadataRequestTopic::default().with_topic_id(id).with_name(None);
        let asking = |topics| MetadataRequest::default().with_topics(Some(topics));
        p.either("by id", &asking(vec![by_id(three.id)]));
        p.refuse("unknown id", &asking(vec![by_id(UNKNOWN_ID)]));
        p.either("id and another's name", &asking(vec![by_id(three.id).with_name(Some(one.name))]));
    }
}

pub fn describe(p: &mut Probe) {
    let request = DescribeClusterRequest::default;
    p.accept("plain", &request());
    p.accept("operations", &request().with_include_cluster_authorized_operations(true));
    if p.version >= 1 {
        p.refuse("controllers", &request().with_endpoint_type(2));
        p.refuse("unknown endpoint type", &request().with_endpoint_type(9));
    }
    if p.version >= 2 {
        p.accept("fenced too", &request().with_include_fenced_brokers(true));
    }
}

pub fn log_dirs(p: &mut Probe) {
    let topic = p.topic("t", 3, &[]);
    p.client.produce(&topic.name, 1, plain());
    let asking = |name: &TopicName, partitions: &[i32]| {
        let topic = DescribableLogDirTopic::default().with_topic(name.clone());
        DescribeLogDirsRequest::default().with_topics(Some(vec![topic.with_partitions(partitions.into())]))
    };
    p.accept("some", &asking(&topic.name, &[0, 1, 1, 7]));
    p.accept("no partitions", &asking(&topic.name, &[]));
    p.accept("absent", &asking(&p.absent_topic().name, &[0]));
    p.accept("none", &DescribeLogDirsRequest::default().with_topics(Some(Vec::new())));
    // The internal topic's size depends on what other scripts have done.
    let all = p.client.call(p.version, &DescribeLogDirsRequest::default().with_topics(None));
    let listed = all.results.iter().flat_map(|dir| &dir.topics).filter(|listed| listed.name == topic.name);
    let mut sizes: Vec<_> =
        listed.flat_map(|it| &it.partitions).map(|it| (it.partition_index, it.partition_size)).collect();
    sizes.sort();
    p.note("all", sizes);
}
