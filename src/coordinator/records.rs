//! The records of the offsets topic, in Kafka's formats: OffsetCommitValue 4 and GroupMetadataValue 3.

use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, BufMut};
use uuid::Uuid;

use super::fields::{Reader, put_compact_text, put_tagged, put_text};
use super::machine::Record;
use super::member::Profile;
use super::{Committed, Protocol, TopicPartition};
use crate::types::TopicId;

const OFFSET_KEY: i16 = 1;
const GROUP_KEY: i16 = 2;
const OFFSET_VERSION: i16 = 4;
const GROUP_VERSION: i16 = 3;
const TOPIC_ID_TAG: usize = 0;
/// Our own tag, which Kafka's readers skip. Its only version with an expiry time has no topic id.
const EXPIRY_TAG: usize = 10_000;

/// A generation of a group.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Membership {
    pub protocol_type: String,
    pub generation: i32,
    pub protocol: Option<String>,
    pub leader: Option<String>,
    pub since_ms: Option<i64>,
    /// Of each member's protocols, only the chosen one is stored.
    pub members: Vec<(String, Profile)>,
}

/// A record, which starts with its group's id. `None` is a tombstone.
#[derive(Clone, Debug, PartialEq)]
pub enum Entry {
    Group(Arc<str>, Option<Membership>),
    Offset(Arc<str>, TopicPartition, Option<Committed>),
}

impl Record for Entry {
    /// A commit is one batch, so that a crash keeps all of it or none.
    fn may_end_batch(&self) -> bool {
        !matches!(self, Self::Offset(.., Some(_)))
    }

    fn encode(&self) -> (Vec<u8>, Option<Vec<u8>>) {
        let mut key = Vec::new();
        match self {
            Self::Group(group, membership) => {
                key.put_i16(GROUP_KEY);
                put_text(&mut key, Some(group));
                (key, membership.as_ref().map(encode_membership))
            }
            Self::Offset(group, (topic, index), committed) => {
                key.put_i16(OFFSET_KEY);
                put_text(&mut key, Some(group));
                put_text(&mut key, Some(topic));
                key.put_i32(*index);
                (key, committed.as_ref().map(encode_offset))
            }
        }
    }

    fn decode(key: &[u8], value: Option<&[u8]>) -> Option<Self> {
        let mut key = Reader(key);
        let (kind, group) = (key.0.try_get_i16().ok()?, key.text()?.into());
        match (kind, value.map(Reader)) {
            (GROUP_KEY, None) => Some(Self::Group(group, None)),
            (GROUP_KEY, Some(value)) => Some(Self::Group(group, Some(value.membership()?))),
            (OFFSET_KEY, None) => Some(Self::Offset(group, key.partition()?, None)),
            (OFFSET_KEY, Some(value)) => Some(Self::Offset(group, key.partition()?, Some(value.offset()?))),
            _ => None,
        }
    }
}

/// The topics in a consumer's metadata. Every version of it starts with them.
pub fn subscribed_topics(metadata: &[u8]) -> Option<impl Iterator<Item = Option<String>>> {
    let mut reader = Reader(metadata.get(2..)?);
    Some((0..reader.count()?).map(move |_| reader.text()))
}

fn encode_membership(group: &Membership) -> Vec<u8> {
    let mut out = Vec::new();
    out.put_i16(GROUP_VERSION);
    put_text(&mut out, Some(&group.protocol_type));
    out.put_i32(group.generation);
    put_text(&mut out, group.protocol.as_deref());
    put_text(&mut out, group.leader.as_deref());
    out.put_i64(group.since_ms.unwrap_or(-1));
    out.put_i32(group.members.len() as i32);
    for (id, member) in &group.members {
        put_text(&mut out, Some(id));
        put_text(&mut out, member.instance_id.as_deref());
        put_text(&mut out, Some(&member.client_id));
        put_text(&mut out, Some(&member.client_host));
        out.put_i32(member.rebalance_timeout.as_millis() as i32);
        out.put_i32(member.session_timeout.as_millis() as i32);
        let metadata = group.protocol.as_ref().and_then(|name| member.metadata(name));
        for bytes in [metadata.expect("every member supports the chosen protocol"), &member.assignment] {
            out.put_i32(bytes.len() as i32);
            out.put_slice(bytes);
        }
    }
    out
}

fn encode_offset(committed: &Committed) -> Vec<u8> {
    let mut out = Vec::new();
    out.put_i16(OFFSET_VERSION);
    out.put_i64(committed.offset);
    out.put_i32(committed.leader_epoch);
    put_compact_text(&mut out, &committed.metadata);
    out.put_i64(committed.committed_ms);
    let expiry = committed.expires_ms.map(i64::to_be_bytes);
    put_tagged(
        &mut out,
        &[
            (TOPIC_ID_TAG, Some(committed.topic.0.as_bytes())),
            (EXPIRY_TAG, expiry.as_ref().map(|it| &it[..])),
        ],
    );
    out
}

impl Reader<'_> {
    fn partition(&mut self) -> Option<TopicPartition> {
        Some((self.text()?.into(), self.0.try_get_i32().ok()?))
    }

    fn membership(mut self) -> Option<Membership> {
        self.0.try_get_i16().ok().filter(|version| *version == GROUP_VERSION)?;
        let mut group = Membership {
            protocol_type: self.text()?,
            generation: self.0.try_get_i32().ok()?,
            protocol: self.optional_text()?,
            leader: self.optional_text()?,
            since_ms: Some(self.0.try_get_i64().ok()?).filter(|time| *time != -1),
            members: Vec::new(),
        };
        for _ in 0..self.count()? {
            let id = self.text()?;
            let profile = Profile {
                instance_id: self.optional_text()?,
                client_id: self.text()?,
                client_host: self.text()?,
                rebalance_timeout: Duration::from_millis(self.count()? as u64),
                session_timeout: Duration::from_millis(self.count()? as u64),
                protocols: vec![Protocol { name: group.protocol.clone()?, metadata: self.bytes()? }],
                assignment: self.bytes()?,
            };
            group.members.push((id, profile));
        }
        Some(group)
    }

    fn offset(mut self) -> Option<Committed> {
        self.0.try_get_i16().ok().filter(|version| *version == OFFSET_VERSION)?;
        let mut committed = Committed {
            offset: self.0.try_get_i64().ok()?,
            leader_epoch: self.0.try_get_i32().ok()?,
            metadata: self.compact_text()?.into(),
            committed_ms: self.0.try_get_i64().ok()?,
            ..Committed::default()
        };
        self.tagged(|tag, field| {
            match tag {
                TOPIC_ID_TAG => committed.topic = TopicId(Uuid::from_slice(field).ok()?),
                EXPIRY_TAG => committed.expires_ms = Some(i64::from_be_bytes(field.try_into().ok()?)),
                _ => {}
            }
            Some(())
        })?;
        Some(committed)
    }
}
