//! A group's way from one generation to the next: all join, the leader assigns, and all fetch their share.
//!
//! Eager and cooperative rebalancing differ only in what members put in their metadata.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError::{self, *};

use super::group::{Group, MEMBERS_MAX_BYTES, Phase};
use super::member::{Member, SyncReply, answer};
use super::step::quoted;
use super::{Assigned, Caller, Step, Sync};

impl Group {
    /// The members have changed. Starts a rebalance if none is open, and closes it if all are there.
    pub fn regroup(&mut self, cause: String, step: &mut Step<'_>) {
        let until = step.now + self.rebalance_timeout();
        match self.phase {
            Phase::Empty if self.members.is_empty() => {}
            Phase::Empty => {
                self.cause = cause;
                let (until, limit) = (step.now + step.config.initial_rebalance_delay, until);
                self.enter(Phase::Gathering { until, limit, grew: false }, step);
            }
            Phase::Syncing | Phase::Stable => {
                self.cause = cause;
                self.sync_until = None;
                self.answer_syncs(Err(RebalanceInProgress), step);
                self.enter(Phase::Joining { until }, step);
            }
            Phase::Gathering { .. } | Phase::Joining { .. } => {}
        }
        self.close_if_all_joined(step);
    }

    fn close_if_all_joined(&mut self, step: &mut Step<'_>) {
        if matches!(self.phase, Phase::Joining { .. })
            && self.invited.is_empty()
            && self.members.values().all(|member| member.joining.is_some())
        {
            self.close_joining(step);
        }
    }

    /// Starts the next generation with those that have joined, and with static members even if they have not.
    fn close_joining(&mut self, step: &mut Step<'_>) {
        self.remove_if(|member| member.joining.is_none() && member.profile.instance_id.is_none());
        let present = || self.members.iter().filter(|(_, member)| member.joining.is_some()).map(|(id, _)| id);
        match present().find(|id| self.leads(id)).or_else(|| present().next()) {
            None if !self.members.is_empty() => {
                // Nobody could assign. The absent will come back, or their sessions will end.
                let wait = self.rebalance_timeout().max(Duration::from_secs(1));
                self.phase = Phase::Joining { until: step.now + wait };
                return;
            }
            leader => self.leader = leader.cloned(),
        }
        self.generation = self.generation.checked_add(1).unwrap_or(1);
        self.protocol = self.elect_protocol();
        let (count, cause) = (self.members.len(), std::mem::take(&mut self.cause));
        let (name, generation, plural) =
            (quoted(&self.id), self.generation, if count == 1 { "" } else { "s" });
        tracing::info!(
            "rebalanced group {name}: generation {generation} has {count} member{plural}; {cause}"
        );
        if self.members.is_empty() {
            self.enter(Phase::Empty, step);
            return self.store(step);
        }
        self.enter(Phase::Syncing, step);
        self.sync_until = Some(step.now + self.rebalance_timeout());
        let answers: Vec<_> = self.members.keys().map(|id| self.joined(id)).collect();
        for (member, joined) in self.members.values_mut().zip(answers) {
            (member.is_new, member.owes_sync) = (false, true);
            if let Some(reply) = member.joining.take() {
                member.heard_from(step.now);
                answer(reply, joined);
            }
        }
    }

    pub fn sync(&mut self, sync: Sync, reply: SyncReply, step: &mut Step<'_>) {
        let agrees = sync.protocol_type.is_none_or(|given| given == self.protocol_type)
            && (sync.protocol.is_none() || sync.protocol == self.protocol);
        let is_preparing = self.is_preparing();
        let member = match self.current(&sync.caller, sync.generation) {
            Err(error) => return answer(reply, Err(error)),
            Ok(_) if !agrees => return answer(reply, Err(InconsistentGroupProtocol)),
            Ok(_) if is_preparing => return answer(reply, Err(RebalanceInProgress)),
            Ok(member) => member,
        };
        member.owes_sync = false;
        if let Some(earlier) = member.syncing.replace(reply) {
            answer(earlier, Err(RebalanceInProgress));
        }
        if self.phase == Phase::Syncing && self.leads(&sync.caller.member_id) {
            self.assign(sync.assignments.into_iter().collect(), step);
        }
        if self.phase == Phase::Stable {
            self.answer_syncs(Ok(()), step);
        }
    }

    fn assign(&mut self, mut assignments: BTreeMap<String, Bytes>, step: &mut Step<'_>) {
        let bytes = self.members.keys().filter_map(|id| assignments.get(id)).map(Bytes::len).sum();
        let old_bytes = self.members.values().map(|member| member.profile.assignment.len()).sum();
        let too_large = self.members_bytes() - old_bytes + bytes > MEMBERS_MAX_BYTES;
        if too_large || !step.may_replace(old_bytes, bytes) {
            // The first is Kafka's answer when a group outgrows its record.
            self.answer_syncs(
                Err(if too_large { UnknownServerError } else { CoordinatorNotAvailable }),
                step,
            );
            return self.regroup(format!("an assignment of {bytes} bytes did not fit"), step);
        }
        for (id, member) in &mut self.members {
            member.profile.assignment = assignments.remove(id).unwrap_or_default();
        }
        self.enter(Phase::Stable, step);
        self.store(step);
    }

    fn answer_syncs(&mut self, outcome: Result<(), ResponseError>, step: &Step<'_>) {
        for member in self.members.values_mut() {
            let Some(reply) = member.syncing.take() else { continue };
            member.heard_from(step.now);
            let assigned = |()| Assigned {
                protocol_type: self.protocol_type.clone(),
                protocol: self.protocol.clone(),
                assignment: member.profile.assignment.clone(),
            };
            answer(reply, outcome.map(assigned));
        }
    }

    pub fn heartbeat(
        &mut self,
        caller: &Caller,
        generation: i32,
        step: &Step<'_>,
    ) -> Result<(), ResponseError> {
        self.current(caller, generation)?.heard_from(step.now);
        if self.is_preparing() { Err(RebalanceInProgress) } else { Ok(()) }
    }

    /// One outcome for each caller. An administrator names a static member by its instance id alone.
    pub fn leave(&mut self, callers: &[Caller], step: &mut Step<'_>) -> Vec<Result<(), ResponseError>> {
        let mut left = None;
        let leave = |caller: &Caller| {
            let id = match &caller.instance_id {
                Some(instance) if caller.member_id.is_empty() => {
                    self.instances.get(instance).ok_or(UnknownMemberId)?.clone()
                }
                _ if self.invited.remove(&caller.member_id).is_some() => return Ok(()),
                _ => self.identify(caller).map(|_| caller.member_id.clone())?,
            };
            self.remove(&id);
            left = Some(id);
            Ok(())
        };
        let outcomes = callers.iter().map(leave).collect();
        match left {
            Some(id) => self.regroup(format!("member {} left", quoted(&id)), step),
            None => self.close_if_all_joined(step),
        }
        outcomes
    }

    /// Acts on every deadline that has passed.
    pub fn lapse(&mut self, step: &mut Step<'_>) {
        let now = step.now;
        self.invited.retain(|_, until| *until > now);
        if let Some(id) = self.remove_if(|member| member.deadline().is_some_and(|until| until <= now)) {
            self.regroup(format!("the session of member {} timed out", quoted(&id)), step);
        }
        if self.sync_until.take_if(|until| *until <= now).is_some()
            && let Some(id) = self.remove_if(|member| member.owes_sync)
        {
            self.regroup(format!("member {} never asked for its assignment", quoted(&id)), step);
        }
        match self.phase {
            Phase::Gathering { until, limit, grew: true } if until <= now && now < limit => {
                let until = limit.min(now + step.config.initial_rebalance_delay);
                self.phase = Phase::Gathering { until, limit, grew: false };
            }
            Phase::Gathering { until, .. } | Phase::Joining { until } if until <= now => {
                self.close_joining(step)
            }
            _ => self.close_if_all_joined(step),
        }
    }

    /// Returns whether it was a member.
    pub fn remove(&mut self, id: &str) -> bool {
        let Some(mut member) = self.members.remove(id) else { return false };
        member.dismiss("", UnknownMemberId);
        if let Some(instance) = &member.profile.instance_id {
            self.instances.remove(instance);
        }
        if self.leads(id) {
            self.leader = self.members.keys().next().cloned();
        }
        true
    }

    /// Returns one of those removed.
    fn remove_if(&mut self, is_gone: impl Fn(&Member) -> bool) -> Option<String> {
        let gone = self.members.iter().filter(|(_, member)| is_gone(member));
        let mut ids: Vec<_> = gone.map(|(id, _)| id.clone()).collect();
        for id in &ids {
            self.remove(id);
        }
        ids.pop()
    }
}
