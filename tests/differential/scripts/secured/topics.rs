//! The requests that need an ACL on each topic.

use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic};
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::fetch_request::ReplicaState;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::*;

use super::grants::{grant, needs, needs_on_topics};
use crate::batches::{idempotent, plain};
use crate::probe::{Intent, Probe, Topic};
use crate::scripts::acls::*;
use crate::scripts::configs::settle;
use crate::scripts::offsets::epoch_request;
use crate::wire::{fetch_request, metadata_request, new_topic, offsets_request, produce_request};

pub fn each<T>(topics: &[&Topic], entry: impl Fn(&Topic) -> T) -> Vec<T> {
    topics.iter().copied().map(entry).collect()
}

fn compare_topics(p: &mut Probe) {
    settle(p);
    let all = p.client.call(12, &MetadataRequest::default().with_topics(None)).topics;
    let prefix: TopicName = p.name("");
    let own =
        all.iter().filter_map(|it| Some((it.name.as_ref()?.strip_prefix(&**prefix)?, it.partitions.len())));
    let mut own: Vec<_> = own.collect();
    own.sort();
    p.note("what exists", own);
}

pub fn metadata(p: &mut Probe) {
    let version = p.version;
    let [allowed, _, hidden] = needs_on_topics(p, DESCRIBE, &[], |topics| {
        let names: Vec<_> = topics.iter().map(|topic| topic.name.as_str()).collect();
        metadata_request(&names)
            .with_allow_auto_topic_creation(version < 4)
            .with_include_topic_authorized_operations(version >= 8)
            .with_include_cluster_authorized_operations((8..=10).contains(&version))
    });
    grant(p, &[acl(TOPIC, &allowed.name, READ), on_cluster(ALTER)]);
    let all = MetadataRequest::default().with_topics((version == 0).then(Vec::new));
    let all = all.with_include_cluster_authorized_operations((8..=10).contains(&version));
    let listed = p.accept("all", &all).topics.len();
    p.note("listed", listed);
    p.refuse("internal and bad names", &metadata_request(&["__consumer_offsets", "a/b"]));
    if version >= 12 {
        for (label, id) in [("allowed", allowed.id), ("hidden", hidden.id), ("absent", p.absent_topic().id)] {
            let topic = MetadataRequestTopic::default().with_topic_id(id).with_name(None);
            p.either(&format!("{label} by id"), &MetadataRequest::default().with_topics(Some(vec![topic])));
        }
    }
}

pub fn auto_creation(p: &mut Probe) {
    let cases = [
        ("describe", Some(DESCRIBE), None, false),
        ("create", Some(CREATE), None, false),
        ("cluster", None, Some(on_cluster(CREATE)), false),
        ("describe-and-cluster", Some(DESCRIBE), Some(on_cluster(CREATE)), true),
        ("write-and-create", Some(WRITE), Some(acl(TOPIC, "*", CREATE)), true),
    ];
    for (label, operation, other, creates) in cases {
        let name: TopicName = p.name(label);
        let acls: Vec<_> = operation.map(|it| acl(TOPIC, &name, it)).into_iter().chain(other).collect();
        grant(p, &acls);
        if creates {
            let version = p.version;
            p.user().client.call(version, &metadata_request(&[&name]));
            p.await_partitions(&name, 1);
        }
        let intent = if creates { Intent::Accept } else { Intent::Deny };
        p.ask(label, intent, p.version, &metadata_request(&[&name]));
    }
    compare_topics(p);
}

pub fn produce(p: &mut Probe) {
    let writing = |topics: &[&Topic]| {
        let data = |it: &Topic| {
            produce_request(&it.name, vec![(0, plain())]).topic_data.remove(0).with_topic_id(it.id)
        };
        produce_request("", Vec::new()).with_topic_data(each(topics, data))
    };
    let topics = needs_on_topics(p, WRITE, &[], writing);
    let [allowed, _, hidden] = &topics;
    grant(p, &[acl(TOPIC, &allowed.name, WRITE)]);
    let mut request = writing(&[allowed]);
    request.topic_data[0].partition_data[0].records = Some(idempotent(7, 0, 0));
    p.accept("idempotent", &request);
    let mut request = writing(&[hidden]);
    request.topic_data[0].partition_data[0].index = 9;
    p.refuse("an absent partition of a hidden topic", &request);
    p.refuse("acks 0", &writing(&[hidden]).with_acks(0));
    let ends = topics.each_ref().map(|topic| p.client.offset(&topic.name, 0, -1));
    p.note("what was written", ends);

    if p.version == 3 {
        for version in 0..3 {
            p.user().log_in_again();
            p.user().client.send_raw(0, version, 1, &[0, 1, 0, 0, 0, 9, 0, 0, 0, 0]);
            let client = p.user().log_out();
            p.outcome(&format!("Produce {version}"), Intent::Refuse, Some((0, version)), &client);
        }
    }
}

fn reading(topics: &[&Topic]) -> FetchRequest {
    let topic = |it: &Topic| fetch_request(&it.name, &[(0, 0)]).topics.remove(0).with_topic_id(it.id);
    FetchRequest::default().with_topics(each(topics, topic))
}

pub fn fetch(p: &mut Probe) {
    let [allowed, _, hidden] = needs_on_topics(p, READ, &[], reading);
    for topic in [&allowed, &hidden] {
        p.client.produce(&topic.name, 0, plain());
    }
    grant(p, &[acl(TOPIC, &allowed.name, READ)]);
    p.refuse("records of one of two", &reading(&[&hidden, &allowed]));
    let replica = match p.version {
        ..15 => reading(&[&allowed]).with_replica_id(BrokerId(5)),
        _ => reading(&[&allowed]).with_replica_state(ReplicaState::default().with_replica_id(BrokerId(5))),
    };
    p.ask("as a replica", Intent::Deny, p.version, &replica);
}

pub fn sessions(p: &mut Probe) {
    let t = p.topic("t", 1, &[]);
    let reads = [acl(TOPIC, &t.name, READ)];
    grant(p, &reads);
    let id = p.accept("open", &reading(&[&t]).with_session_epoch(0)).session_id;
    let next = |epoch| reading(&[]).with_session_id(id).with_session_epoch(epoch);
    grant(p, &[]);
    p.client.produce(&t.name, 0, plain());
    p.ask("after its ACL is gone", Intent::Deny, p.version, &next(1));
    grant(p, &reads);
    p.accept("after its ACL is back", &next(2));
}

pub fn list_offsets(p: &mut Probe) {
    needs_on_topics(p, DESCRIBE, &[], |topics| {
        let topics = each(topics, |it| offsets_request(&it.name, 0, -1).topics.remove(0));
        offsets_request("", 0, -1).with_topics(topics)
    });
}

pub fn epochs(p: &mut Probe) {
    let asking = |topics: &[&Topic]| {
        let topics = each(topics, |it| epoch_request(&it.name, 0, -1, 0).topics.remove(0));
        OffsetForLeaderEpochRequest::default().with_topics(topics)
    };
    let [_, _, hidden] = needs_on_topics(p, DESCRIBE, &[], asking);
    grant(p, &[on_cluster(CLUSTER_ACTION)]);
    p.accept("as a broker", &asking(&[&hidden]));
}

pub fn delete_records(p: &mut Probe) {
    needs_on_topics(p, DELETE, &[], |topics| {
        let topic = DeleteRecordsTopic::default().with_partitions(vec![DeleteRecordsPartition::default()]);
        let topics = each(topics, |it| topic.clone().with_name(it.name.clone()));
        DeleteRecordsRequest::default().with_timeout_ms(30_000).with_topics(topics)
    });
}

pub fn create(p: &mut Probe) {
    let [t, allowed, shown, hidden, any] =
        ["t", "allowed", "shown", "hidden", "any"].map(|name| p.name::<TopicName>(name));
    let request = |names: &[&TopicName]| {
        CreateTopicsRequest::default().with_topics(names.iter().map(|name| new_topic(name, 1, &[])).collect())
    };
    needs(p, "a topic", &request(&[&t]), &[acl(TOPIC, &t, CREATE)]);
    let creates = |name: &TopicName| acl(TOPIC, name, CREATE);
    grant(p, &[creates(&allowed), creates(&shown), acl(TOPIC, &shown, DESCRIBE_CONFIGS)]);
    p.refuse("some of its topics", &request(&[&hidden, &allowed, &t]));
    p.accept("with its settings shown", &request(&[&shown]));
    p.refuse("only validated", &request(&[&hidden]).with_validate_only(true));
    p.refuse("twice", &request(&[&hidden, &hidden]));
    needs(p, "any topic", &request(&[&any]), &[on_cluster(CREATE)]);
    compare_topics(p);
}

pub fn delete(p: &mut Probe) {
    let request = DeleteTopicsRequest::default().with_timeout_ms(30_000);
    let version = p.version;
    let [_, described, hidden] = needs_on_topics(p, DELETE, &[], |topics| match version {
        ..6 => request.clone().with_topic_names(each(topics, |it| it.name.clone())),
        _ => request
            .clone()
            .with_topics(each(topics, |it| DeleteTopicState::default().with_name(Some(it.name.clone())))),
    });
    if version >= 6 {
        let by_id = |topics: &[&Topic]| {
            request.clone().with_topics(each(topics, |it| DeleteTopicState::default().with_topic_id(it.id)))
        };
        let other = p.topic("other", 1, &[]);
        needs(p, "by id", &by_id(&[&other]), &[acl(TOPIC, &other.name, DELETE)]);
        grant(p, &[acl(TOPIC, &described.name, DESCRIBE)]);
        p.refuse("others by id", &by_id(&[&described, &hidden, &p.absent_topic()]));
    }
    grant(p, &[on_cluster(DELETE)]);
    let named = match version {
        ..6 => request.with_topic_names(vec![hidden.name]),
        _ => request.with_topics(vec![DeleteTopicState::default().with_name(Some(hidden.name))]),
    };
    p.either("by an ACL on the cluster", &named);
    compare_topics(p);
}

pub fn grow(p: &mut Probe) {
    needs_on_topics(p, ALTER, &[], |topics| {
        let topic = CreatePartitionsTopic::default().with_count(2).with_assignments(None);
        let topics = each(topics, |it| topic.clone().with_name(it.name.clone()));
        CreatePartitionsRequest::default().with_timeout_ms(30_000).with_topics(topics)
    });
    compare_topics(p);
}
