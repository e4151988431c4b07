//! One group's state, and what can be read from it. `join`, `rebalance` and `offsets` add what changes it.
//!
//! The members always have a protocol in common, and a group with members has a leader among them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError::{self, FencedInstanceId, IllegalGeneration, UnknownMemberId};

use super::member::{MEMBER_OVERHEAD_BYTES, Member};
use super::messages::DescribedMember;
use super::offsets::Offsets;
use super::records::{self, Membership};
use super::{Caller, Description, Step};

const GROUP_OVERHEAD_BYTES: usize = 1024;
/// A group that names more topics than this is taken to read them all.
const SUBSCRIPTIONS_MAX: usize = 100_000;
/// The most that one group's members may take, with their metadata and assignments. They are one record.
pub const MEMBERS_MAX_BYTES: usize = 16 << 20;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Phase {
    #[default]
    Empty,
    /// An empty group has been joined, and waits a little for others. Each arrival prolongs that, up to `limit`.
    Gathering {
        until: Instant,
        limit: Instant,
        grew: bool,
    },
    /// Every member must join again.
    Joining {
        until: Instant,
    },
    /// The leader is assigning.
    Syncing,
    Stable,
}

#[derive(Default)]
pub struct Group {
    pub id: Arc<str>,
    pub phase: Phase,
    /// When the phase began, if it is known.
    pub since_ms: Option<i64>,
    pub generation: i32,
    /// Empty for a group that has only ever held offsets.
    pub protocol_type: String,
    pub protocol: Option<String>,
    pub leader: Option<String>,
    pub members: BTreeMap<String, Member>,
    /// The member id of each static member, by its instance id.
    pub instances: BTreeMap<String, String>,
    /// Ids that were handed out and have not joined yet, and when each lapses.
    pub invited: BTreeMap<String, Instant>,
    /// When those that still owe a sync are removed.
    pub sync_until: Option<Instant>,
    /// Why the current rebalance began, for the log.
    pub cause: String,
    pub offsets: Offsets,
}

impl Group {
    pub fn new(id: Arc<str>) -> Self {
        Self { id, ..Self::default() }
    }

    /// Takes on a stored generation. Each member gets a whole session in which to be heard from.
    pub fn restore(&mut self, stored: Membership, now: Instant) {
        let statics =
            stored.members.iter().filter_map(|(id, it)| Some((it.instance_id.clone()?, id.clone())));
        self.instances = statics.collect();
        self.members = stored.members.into_iter().map(|(id, it)| (id, Member::new(it, now))).collect();
        self.phase = if self.members.is_empty() { Phase::Empty } else { Phase::Stable };
        self.since_ms = stored.since_ms;
        self.generation = stored.generation;
        self.protocol_type = stored.protocol_type;
        self.protocol = stored.protocol;
        self.leader = stored.leader;
    }

    pub fn store(&self, step: &mut Step<'_>) {
        let members = self.members.iter().map(|(id, member)| (id.clone(), member.profile.clone()));
        let membership = Membership {
            protocol_type: self.protocol_type.clone(),
            generation: self.generation,
            protocol: self.protocol.clone(),
            leader: self.leader.clone(),
            since_ms: self.since_ms,
            members: members.collect(),
        };
        step.records.push(records::Entry::Group(self.id.clone(), Some(membership)));
    }

    pub fn enter(&mut self, phase: Phase, step: &Step<'_>) {
        self.phase = phase;
        self.since_ms = Some(step.wall_ms);
    }

    pub fn is_preparing(&self) -> bool {
        matches!(self.phase, Phase::Gathering { .. } | Phase::Joining { .. })
    }

    pub fn leads(&self, member_id: &str) -> bool {
        self.leader.as_deref() == Some(member_id)
    }

    /// Nobody is in it or on the way in, and it has no offsets.
    pub fn is_vacant(&self) -> bool {
        self.phase == Phase::Empty && self.invited.is_empty() && self.offsets.is_empty()
    }

    pub fn identify(&mut self, caller: &Caller) -> Result<&mut Member, ResponseError> {
        if let Some(instance_id) = &caller.instance_id
            && *self.instances.get(instance_id).ok_or(UnknownMemberId)? != caller.member_id
        {
            return Err(FencedInstanceId);
        }
        self.members.get_mut(&caller.member_id).ok_or(UnknownMemberId)
    }

    /// The caller, if it is a member of the current generation.
    pub fn current(&mut self, caller: &Caller, generation: i32) -> Result<&mut Member, ResponseError> {
        let is_current = generation == self.generation;
        self.identify(caller).and_then(|member| if is_current { Ok(member) } else { Err(IllegalGeneration) })
    }

    pub fn all_support(&self, protocol: &str) -> bool {
        self.members.values().all(|member| member.profile.metadata(protocol).is_some())
    }

    /// Each member votes for its favourite among the protocols that all support.
    pub fn elect_protocol(&self) -> Option<String> {
        let names = self.members.get(self.leader.as_ref()?)?.profile.protocols.iter().map(|it| &*it.name);
        let mut votes: Vec<_> = names.filter(|name| self.all_support(name)).map(|name| (name, 0)).collect();
        for member in self.members.values() {
            let mut offered = member.profile.protocols.iter();
            let favourite = offered.find_map(|it| votes.iter().position(|(name, _)| *name == it.name))?;
            votes[favourite].1 += 1;
        }
        // The last of equals wins, so a tie goes the leader's way.
        votes.into_iter().rev().max_by_key(|(_, count)| *count).map(|(name, _)| name.to_owned())
    }

    pub fn rebalance_timeout(&self) -> Duration {
        self.members.values().map(|member| member.profile.rebalance_timeout).max().unwrap_or_default()
    }

    /// The topics that the members read, if they are consumers and every subscription can be understood.
    pub fn subscriptions(&self) -> Option<BTreeSet<String>> {
        if self.protocol_type != "consumer" {
            return None;
        }
        let mut topics = BTreeSet::new();
        for member in self.members.values() {
            let metadata = member.profile.metadata(self.protocol.as_ref()?)?;
            for topic in records::subscribed_topics(metadata)? {
                if topics.insert(topic?) && topics.len() > SUBSCRIPTIONS_MAX {
                    return None;
                }
            }
        }
        Some(topics)
    }

    /// The earliest time at which something lapses.
    pub fn deadline(&self) -> Option<Instant> {
        let phase = match self.phase {
            Phase::Gathering { until, .. } | Phase::Joining { until } => Some(until),
            _ => self.sync_until,
        };
        let sessions = self.members.values().filter_map(Member::deadline);
        sessions.chain(self.invited.values().copied()).chain(phase).min()
    }

    pub fn members_bytes(&self) -> usize {
        let invited = self.invited.keys().map(|id| MEMBER_OVERHEAD_BYTES + id.len());
        self.members.values().map(|member| member.profile.bytes()).chain(invited).sum()
    }

    /// About how much memory it takes, apart from its offsets.
    pub fn bytes(&self) -> usize {
        GROUP_OVERHEAD_BYTES + self.id.len() + self.protocol_type.len() + self.members_bytes()
    }

    /// Kafka's name for the phase.
    pub fn state(&self) -> &'static str {
        match self.phase {
            Phase::Empty => "Empty",
            Phase::Gathering { .. } | Phase::Joining { .. } => "PreparingRebalance",
            Phase::Syncing => "CompletingRebalance",
            Phase::Stable => "Stable",
        }
    }

    pub fn describe(&self) -> Description {
        let protocol = self.protocol.as_ref().filter(|_| self.phase == Phase::Stable);
        let members = self.members.iter().map(|(id, Member { profile, .. })| DescribedMember {
            caller: Caller { member_id: id.clone(), instance_id: profile.instance_id.clone() },
            client_id: profile.client_id.clone(),
            client_host: profile.client_host.clone(),
            metadata: protocol.and_then(|name| profile.metadata(name)).cloned().unwrap_or_default(),
            assignment: profile.assignment.clone(),
        });
        Description {
            state: self.state(),
            protocol_type: self.protocol_type.clone(),
            protocol: protocol.cloned().unwrap_or_default(),
            members: members.collect(),
        }
    }
}
