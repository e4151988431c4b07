//! Brings groups into the states that scripts start from.

use bytes::{BufMut, Bytes, BytesMut};
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;

use crate::harness::eventually;
use crate::probe::{Pending, Probe};
use crate::wire::{Client, text};

/// Longer than any script runs.
const TIMEOUT_MS: i32 = 120_000;

#[derive(Clone)]
pub struct Member {
    pub group: GroupId,
    pub id: StrBytes,
    pub instance: Option<StrBytes>,
    pub generation: i32,
}

/// Has the offsets topic created, and waits until all of its partitions have loaded.
pub fn await_coordinators(client: &mut Client) {
    // Consecutive last letters hash to consecutive partitions.
    for group in ('A'..='z').map(|letter| text(&format!("warm-{letter}"))) {
        eventually("a group has a coordinator", || {
            let found = client.call(3, &FindCoordinatorRequest::default().with_key(group.clone()));
            let offsets = client.call(7, &OffsetFetchRequest::default().with_group_id(group.clone().into()));
            (found.error_code == 0 && offsets.error_code == 0).then_some(())
        });
    }
}

pub fn protocols(names: &[&str], topic: &str) -> Vec<JoinGroupRequestProtocol> {
    // A consumer's subscription: version 0, one topic, and no user data.
    let mut subscription = BytesMut::from(&[0, 0, 0, 0, 0, 1][..]);
    subscription.put_i16(topic.len() as i16);
    subscription.put_slice(topic.as_bytes());
    subscription.put_i32(-1);
    let protocol = JoinGroupRequestProtocol::default().with_metadata(subscription.freeze());
    names.iter().map(|name| protocol.clone().with_name(text(name))).collect()
}

pub fn describing(groups: &[&GroupId]) -> DescribeGroupsRequest {
    DescribeGroupsRequest::default().with_groups(groups.iter().copied().cloned().collect())
}

pub fn await_group(p: &mut Probe, group: &GroupId, state: &str, members: usize) {
    eventually(&format!("the group is {state} with {members} members"), || {
        let found = p.client.call(5, &describing(&[group])).groups.remove(0);
        (&*found.group_state == state && found.members.len() == members).then_some(())
    });
}

pub fn compare_group(p: &mut Probe, label: &str, group: &GroupId) {
    p.observe(label, 5, &describing(&[group]));
}

impl Member {
    /// One that has not joined yet.
    pub fn new(p: &Probe, group: &str) -> Self {
        Self { group: p.name(group), id: StrBytes::new(), instance: None, generation: -1 }
    }

    /// The only member of a group that awaits its assignment.
    pub fn joined(p: &mut Probe, group: &str, instance: Option<&str>) -> Self {
        let mut member = Self { instance: instance.map(text), ..Self::new(p, group) };
        let answer = p.client.call(if instance.is_some() { 5 } else { 3 }, &member.join());
        assert_eq!(answer.error_code, 0);
        member.adopt(p, &format!("first of {group}"), &answer);
        // Kafka may answer a join before its reads can see the new group.
        await_group(p, &member.group, "CompletingRebalance", 1);
        member
    }

    /// The only member of a stable group.
    pub fn stable(p: &mut Probe, group: &str, instance: Option<&str>) -> Self {
        let member = Self::joined(p, group, instance);
        assert_eq!(p.client.call(3, &member.sync(&[(&member, "all")])).error_code, 0);
        member
    }

    /// Starts a rebalance of this member's group, by having a second one join.
    pub fn disturb(&self, p: &mut Probe) -> Pending<JoinGroupRequest> {
        let pending = p.begin(3, &Self { instance: None, ..self.called("") }.join());
        await_group(p, &self.group, "PreparingRebalance", 2);
        pending
    }

    /// Takes the id and the generation that the broker gave.
    pub fn adopt(&mut self, p: &mut Probe, alias: &str, answer: &JoinGroupResponse) {
        (self.id, self.generation) = (answer.member_id.clone(), answer.generation_id);
        // What comes before the random part is compared.
        p.alias(&self.id[self.id.len() - 36..], alias);
    }

    pub fn called(&self, id: &str) -> Self {
        Self { id: text(id), ..self.clone() }
    }

    pub fn at(&self, generation: i32) -> Self {
        Self { generation, ..self.clone() }
    }

    /// This member, wrong in each way that a request of a version with or without instance ids can be.
    pub fn impostors(&self, p: &Probe, with_instances: bool) -> Vec<(&'static str, Self)> {
        let mut all = vec![
            ("empty group id", Self { group: GroupId::default(), ..self.clone() }),
            ("unknown group", Self { group: p.name("absent"), ..self.clone() }),
            ("unknown member", Self { instance: None, ..self.called("stranger") }),
            ("empty member id", Self { instance: None, ..self.called("") }),
            ("past generation", self.at(self.generation - 1)),
            ("future generation", self.at(self.generation + 1)),
        ];
        if with_instances {
            all.push(("unknown instance", Self { instance: Some(text("stranger")), ..self.clone() }));
            all.push(("another's instance", self.called("stranger")));
        }
        all
    }

    pub fn join(&self) -> JoinGroupRequest {
        JoinGroupRequest::default()
            .with_group_id(self.group.clone())
            .with_member_id(self.id.clone())
            .with_group_instance_id(self.instance.clone())
            .with_session_timeout_ms(TIMEOUT_MS)
            .with_rebalance_timeout_ms(TIMEOUT_MS)
            .with_protocol_type(text("consumer"))
            .with_protocols(protocols(&["range", "sticky"], "topic"))
    }

    pub fn sync(&self, shares: &[(&Self, &'static str)]) -> SyncGroupRequest {
        let shares = shares.iter().map(|(member, share)| {
            let assignment = SyncGroupRequestAssignment::default().with_member_id(member.id.clone());
            assignment.with_assignment(Bytes::from(*share))
        });
        SyncGroupRequest::default()
            .with_group_id(self.group.clone())
            .with_member_id(self.id.clone())
            .with_group_instance_id(self.instance.clone())
            .with_generation_id(self.generation)
            .with_protocol_type(Some(text("consumer")))
            .with_protocol_name(Some(text("range")))
            .with_assignments(shares.collect())
    }

    pub fn heartbeat(&self) -> HeartbeatRequest {
        HeartbeatRequest::default()
            .with_group_id(self.group.clone())
            .with_member_id(self.id.clone())
            .with_group_instance_id(self.instance.clone())
            .with_generation_id(self.generation)
    }

    pub fn leave(&self, version: i16) -> LeaveGroupRequest {
        let request = LeaveGroupRequest::default().with_group_id(self.group.clone());
        let identity = MemberIdentity::default().with_member_id(self.id.clone());
        match version {
            ..3 => request.with_member_id(self.id.clone()),
            _ => request.with_members(vec![identity.with_group_instance_id(self.instance.clone())]),
        }
    }
}
