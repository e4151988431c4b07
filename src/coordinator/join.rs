//! Who may join a group, and whether their joining starts a rebalance.

use std::time::Duration;

use futures_channel::oneshot::Sender;
use kafka_protocol::ResponseError::{self, *};

use super::group::{Group, MEMBERS_MAX_BYTES, Phase};
use super::member::{Member, Profile, answer, joining_bytes};
use super::step::quoted;
use super::{Caller, Join, Joined, Step};

/// How long a newcomer may wait for its first generation. It sends no heartbeats, so it may be long gone.
const NEWCOMER_PATIENCE: Duration = Duration::from_secs(300);
const PROTOCOLS_MAX: usize = 64;
/// Every member's answer repeats it.
const PROTOCOL_TYPE_MAX_BYTES: usize = 255;
/// How much of a client's name goes into its member id, which must fit a protocol string.
const ID_PREFIX_MAX_BYTES: usize = 1024;

impl Group {
    pub fn join(&mut self, join: Join, reply: Sender<Joined>, step: &mut Step<'_>) {
        let Caller { member_id, instance_id } = join.caller.clone();
        // The member that this request comes from, or takes the place of.
        let known = match member_id.is_empty() {
            true => instance_id.as_ref().and_then(|instance| self.instances.get(instance)).cloned(),
            false => self.members.contains_key(&member_id).then(|| member_id.clone()),
        };
        if let Err(error) = self.admit(&join, known.as_deref(), step) {
            if error != GroupMaxSizeReached {
                return answer(reply, Joined::refusal(error, &member_id));
            }
            // The client takes this as final, so nobody should wait for it.
            if self.invited.remove(&member_id).is_some() | self.remove(&member_id) {
                self.regroup(format!("member {} did not fit", quoted(&member_id)), step);
            }
            return answer(reply, Joined::refusal(error, ""));
        }
        let name = instance_id.as_ref().unwrap_or(&join.client_id);
        let new_id = format!("{}-{}", &name[..name.floor_char_boundary(ID_PREFIX_MAX_BYTES)], join.nonce);
        match known {
            Some(old_id) if member_id.is_empty() => self.replace(&old_id, new_id, join, reply, step),
            Some(_) => self.rejoin(join, reply, step),
            None if !member_id.is_empty() => self.add(member_id, join, reply, step),
            None if join.takes_id_first && instance_id.is_none() => {
                answer(reply, Joined::refusal(MemberIdRequired, &new_id));
                self.invited.insert(new_id, step.now + join.session_timeout);
            }
            None => self.add(new_id, join, reply, step),
        }
    }

    fn admit(&mut self, join: &Join, known: Option<&str>, step: &mut Step<'_>) -> Result<(), ResponseError> {
        let caller = &join.caller;
        let is_invited = caller.instance_id.is_none() && self.invited.contains_key(&caller.member_id);
        let known = known.map(|id| &self.members[id]);
        let most = step.config.members_max;
        let has_place = match known {
            // A group is over its limit only if that was lowered. The last to come back are left out.
            Some(member) if member.joining.is_none() && self.is_preparing() => {
                self.members.values().filter(|member| member.joining.is_some()).count() < most
            }
            Some(_) => true,
            None => self.members.len() < most,
        };
        let old_bytes = known.map_or(0, |member| member.profile.bytes() - member.profile.assignment.len());
        let new_bytes = joining_bytes(&join.client_id, caller.instance_id.as_deref(), &join.protocols);
        if !has_place || self.members_bytes() - old_bytes + new_bytes > MEMBERS_MAX_BYTES {
            return Err(GroupMaxSizeReached);
        }
        let same_type = match self.phase {
            Phase::Empty => (1..=PROTOCOL_TYPE_MAX_BYTES).contains(&join.protocol_type.len()),
            _ => join.protocol_type == self.protocol_type,
        };
        if !same_type
            || join.protocols.len() > PROTOCOLS_MAX
            || !join.protocols.iter().any(|protocol| self.all_support(&protocol.name))
        {
            return Err(InconsistentGroupProtocol);
        }
        if !caller.member_id.is_empty() && !is_invited {
            self.identify(caller)?;
        }
        if step.may_replace(old_bytes, new_bytes) { Ok(()) } else { Err(CoordinatorNotAvailable) }
    }

    fn add(&mut self, id: String, join: Join, reply: Sender<Joined>, step: &mut Step<'_>) {
        let cause = cause(&id, "joined", &join);
        self.invited.remove(&id);
        self.protocol_type.clone_from(&join.protocol_type);
        self.leader.get_or_insert_with(|| id.clone());
        self.instances.extend(join.caller.instance_id.clone().map(|instance| (instance, id.clone())));
        if let Phase::Gathering { grew, .. } = &mut self.phase {
            *grew = true;
        }
        let expires = step.now + NEWCOMER_PATIENCE;
        let member =
            Member { joining: Some(reply), is_new: true, expires, ..Member::new(join.into(), step.now) };
        self.members.insert(id, member);
        self.regroup(cause, step);
    }

    fn rejoin(&mut self, join: Join, reply: Sender<Joined>, step: &mut Step<'_>) {
        let id = join.caller.member_id.clone();
        let unchanged = self.members[&id].profile.protocols == join.protocols;
        // Such a member only missed our answer. A stable group's leader, though, joins in order to assign anew.
        if unchanged && (self.phase == Phase::Syncing || (self.phase == Phase::Stable && !self.leads(&id))) {
            return answer(reply, self.joined(&id));
        }
        let cause = cause(&id, "rejoined", &join);
        let member = self.members.get_mut(&id).expect("it was admitted");
        member.dismiss(&id, RebalanceInProgress);
        let (instance_id, assignment) =
            (member.profile.instance_id.take(), member.profile.assignment.clone());
        member.profile = Profile { instance_id, assignment, ..join.into() };
        member.joining = Some(reply);
        self.regroup(cause, step);
    }

    /// A static member has restarted. It keeps its assignment under a new id, which fences the old process.
    fn replace(&mut self, old_id: &str, id: String, join: Join, reply: Sender<Joined>, step: &mut Step<'_>) {
        let (cause, can_skip_assignment) = (cause(&id, "restarted", &join), join.can_skip_assignment);
        let mut old = self.members.remove(old_id).expect("an instance is a member");
        old.dismiss(old_id, FencedInstanceId);
        let profile = Profile { assignment: old.profile.assignment, ..join.into() };
        self.instances.extend(profile.instance_id.clone().map(|instance| (instance, id.clone())));
        self.members.insert(id.clone(), Member::new(profile, step.now));
        if self.leads(old_id) {
            self.leader = Some(id.clone());
        }
        // While the leader assigns, it does so to the old id, and the new one would get nothing.
        if self.phase != Phase::Stable || self.elect_protocol() != self.protocol {
            self.members.get_mut(&id).expect("it was just added").joining = Some(reply);
            return self.regroup(cause, step);
        }
        self.store(step);
        let joined = match self.joined(&id) {
            joined if !self.leads(&id) => joined,
            joined if can_skip_assignment => Joined { skip_assignment: true, ..joined },
            // An older client that knew itself to be the leader would assign, and nobody would hear of it.
            joined => Joined { leader: old_id.into(), members: Vec::new(), ..joined },
        };
        answer(reply, joined);
    }

    /// What a member is told of the current generation.
    pub fn joined(&self, id: &str) -> Joined {
        let protocol = self.protocol.as_deref().unwrap_or_default();
        let described = |(id, Member { profile, .. }): (&String, &Member)| {
            let caller = Caller { member_id: id.clone(), instance_id: profile.instance_id.clone() };
            (caller, profile.metadata(protocol).cloned().unwrap_or_default())
        };
        Joined {
            error: None,
            member_id: id.into(),
            generation: self.generation,
            protocol_type: Some(self.protocol_type.clone()),
            protocol: self.protocol.clone(),
            leader: self.leader.clone().unwrap_or_default(),
            skip_assignment: false,
            members: if self.leads(id) { self.members.iter().map(described).collect() } else { Vec::new() },
        }
    }
}

fn cause(id: &str, deed: &str, join: &Join) -> String {
    match join.reason.as_deref().filter(|reason| !reason.is_empty()) {
        Some(reason) => format!("member {} {deed}, saying {}", quoted(id), quoted(reason)),
        None => format!("member {} {deed}", quoted(id)),
    }
}
