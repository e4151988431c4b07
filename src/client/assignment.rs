//! What consumers tell each other through their coordinator: subscriptions and assignments, and the range assignor.
//!
//! These bytes come from other clients, so they are read without trusting a count. Later versions only add
//! fields at the end, so any version is read as the first.

use std::collections::{BTreeMap, BTreeSet};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use kafka_protocol::messages::consumer_protocol_assignment::TopicPartition;
use kafka_protocol::messages::{ConsumerProtocolAssignment, ConsumerProtocolSubscription};
use kafka_protocol::protocol::Encodable;

use super::topic::topic_name;
use crate::protocol::text;

pub const PROTOCOL_TYPE: &str = "consumer";
pub const ASSIGNOR: &str = "range";

/// Partitions by topic.
pub type Assignment = BTreeMap<String, Vec<i32>>;

pub struct Subscriber {
    pub member_id: String,
    pub instance_id: Option<String>,
    pub topics: BTreeSet<String>,
}

/// Gives each subscriber of a topic a run of its partitions. The result is in the order of `subscribers`.
pub fn assign_ranges(
    subscribers: &[Subscriber],
    partition_counts: &BTreeMap<String, usize>,
) -> Vec<Assignment> {
    let mut order: Vec<_> = subscribers.iter().enumerate().collect();
    // Static members come first, by the name that they keep, so that a restart does not move their partitions.
    order.sort_by_key(|(_, member)| (member.instance_id.is_none(), &member.instance_id, &member.member_id));
    let mut assignments = vec![Assignment::new(); subscribers.len()];
    for (topic, &count) in partition_counts {
        let takers: Vec<_> = order.iter().filter(|(_, member)| member.topics.contains(topic)).collect();
        let mut partitions = 0..count as i32;
        for (rank, (place, _)) in takers.iter().enumerate().take(count) {
            let length = count / takers.len() + usize::from(rank < count % takers.len());
            assignments[*place].insert(topic.clone(), partitions.by_ref().take(length).collect());
        }
    }
    assignments
}

pub fn encode_subscription(topic: &str) -> Bytes {
    encode(&ConsumerProtocolSubscription::default().with_topics(vec![text(topic)]))
}

pub fn encode_assignment(assignment: Assignment) -> Bytes {
    let topics = assignment.into_iter().map(|(topic, partitions)| {
        TopicPartition::default().with_topic(topic_name(&topic)).with_partitions(partitions)
    });
    encode(&ConsumerProtocolAssignment::default().with_assigned_partitions(topics.collect()))
}

fn encode(message: &impl Encodable) -> Bytes {
    let mut bytes = BytesMut::new();
    bytes.put_i16(0);
    message.encode(&mut bytes, 0).expect("the names of topics that exist are short");
    bytes.freeze()
}

pub fn decode_subscription(bytes: &[u8]) -> Option<BTreeSet<String>> {
    take_array(&mut bytes.get(2..)?, take_string)
}

pub fn decode_assignment(bytes: &[u8]) -> Option<Assignment> {
    take_array(&mut bytes.get(2..)?, |bytes| {
        Some((take_string(bytes)?, take_array(bytes, |bytes| bytes.try_get_i32().ok())?))
    })
}

fn take_array<T, C: FromIterator<T>>(bytes: &mut &[u8], take: impl Fn(&mut &[u8]) -> Option<T>) -> Option<C> {
    let count = usize::try_from(bytes.try_get_i32().ok()?).ok().filter(|&count| count <= bytes.len())?;
    (0..count).map(|_| take(bytes)).collect()
}

fn take_string(bytes: &mut &[u8]) -> Option<String> {
    let length = usize::try_from(bytes.try_get_i16().ok()?).ok()?;
    String::from_utf8(bytes.split_off(..length)?.to_vec()).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_go_to_subscribers_in_order_with_static_members_first() {
        let subscriber = |id: &str, instance: Option<&str>, topics: &[&str]| Subscriber {
            member_id: id.into(),
            instance_id: instance.map(Into::into),
            topics: topics.iter().map(|topic| topic.to_string()).collect(),
        };
        let subscribers = [
            subscriber("b", None, &["t", "u"]),
            subscriber("a", None, &["t", "u", "missing"]),
            subscriber("z", Some("fixed"), &["t"]),
        ];
        let counts = BTreeMap::from([("t".into(), 5), ("u".into(), 1), ("unread".into(), 2)]);
        assert_eq!(
            format!("{:?}", assign_ranges(&subscribers, &counts)),
            r#"[{"t": [4]}, {"t": [2, 3], "u": [0]}, {"t": [0, 1]}]"#
        );
    }

    #[test]
    fn later_versions_are_read_and_false_counts_are_not() {
        let mut newer = BytesMut::from(&[0, 3][..]);
        let subscription = ConsumerProtocolSubscription::default().with_topics(vec![text("t")]);
        subscription.with_rack_id(Some(text("r"))).encode(&mut newer, 3).unwrap();
        assert_eq!(decode_subscription(&newer), Some(BTreeSet::from(["t".into()])));
        let assignment = Assignment::from([("t".into(), vec![1, 2])]);
        assert_eq!(decode_assignment(&encode_assignment(assignment.clone())), Some(assignment));
        for bad in [&b""[..], b"\0\0\x7f\xff\xff\xff", b"\0\0\0\0\0\x01\0\x01t\x7f\xff\xff\xff"] {
            assert_eq!(decode_assignment(bad), None);
        }
    }
}
