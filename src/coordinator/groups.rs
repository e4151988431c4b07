//! The groups of one partition of the offsets topic: finds a request's group, and keeps count of deadlines and sizes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use futures_channel::oneshot::{Receiver, channel};
use kafka_protocol::ResponseError::{self, *};

use super::group::{Group, Phase};
use super::member::answer;
use super::records::Entry;
use super::step::Usage;
use super::{
    Assigned, Caller, Commit, Description, Join, Joined, Listed, Machine, Offsets, Step, Sync, TopicPartition,
};
use crate::cluster::OFFSETS_TOPIC;
use crate::config::GroupConfig;
use crate::types::TopicId;

const NOTE_OVERHEAD_BYTES: usize = 64;

type Outcome<T = ()> = Result<T, ResponseError>;

/// A group, and how it is entered in the totals.
struct Slot {
    group: Group,
    /// Never later than the group's deadline. A heartbeat leaves it early, so that it costs one look-up.
    alarm: Option<Instant>,
    bytes: usize,
}

#[derive(Default)]
pub struct Groups {
    slots: BTreeMap<Arc<str>, Slot>,
    alarms: BTreeSet<(Instant, Arc<str>)>,
    /// When offsets are next checked for expiry. There is no such time while there is no group.
    sweep: Option<Instant>,
    /// By producer id, the groups for which its open transaction has offsets.
    in_transaction: BTreeMap<i64, BTreeSet<Arc<str>>>,
    bytes: usize,
}

impl Groups {
    /// The answer comes when the group's next generation begins, unless there is no need to wait.
    pub fn join(&mut self, id: &str, join: Join, step: &mut Step<'_>) -> Receiver<Joined> {
        let (reply, joined) = channel();
        let found = match join.caller.member_id.is_empty() {
            true => self.found(id, step),
            false => self.get(id).map(|_| false).ok_or(UnknownMemberId),
        };
        match found {
            Ok(is_new) => {
                self.change(id, |group| group.join(join, reply, step));
                self.keep_if_used(id, is_new);
            }
            Err(error) => answer(reply, Joined::refusal(error, &join.caller.member_id)),
        }
        joined
    }

    /// The answer comes when the leader has assigned.
    pub fn sync(&mut self, id: &str, sync: Sync, step: &mut Step<'_>) -> Receiver<Outcome<Assigned>> {
        let (reply, assigned) = channel();
        match self.get(id) {
            Some(_) => self.change(id, |group| group.sync(sync, reply, step)).unwrap_or_default(),
            None => answer(reply, Err(UnknownMemberId)),
        }
        assigned
    }

    pub fn heartbeat(&mut self, id: &str, caller: &Caller, generation: i32, step: &Step<'_>) -> Outcome {
        self.slots.get_mut(id).ok_or(UnknownMemberId)?.group.heartbeat(caller, generation, step)
    }

    pub fn leave(&mut self, id: &str, callers: &[Caller], step: &mut Step<'_>) -> Vec<Outcome> {
        let outcomes = self.change(id, |group| group.leave(callers, step));
        outcomes.unwrap_or_else(|| vec![Err(UnknownMemberId); callers.len()])
    }

    pub fn commit(
        &mut self,
        id: &str,
        commit: Commit,
        batch_max_bytes: usize,
        step: &mut Step<'_>,
    ) -> Outcome {
        let is_new = commit.generation < 0 && self.found(id, step)?;
        let outcome = self.change_offsets(id, |group| group.commit(commit, batch_max_bytes, step));
        self.keep_if_used(id, is_new);
        if let Some((author, _)) = step.within.filter(|_| !step.records.is_empty()) {
            self.note_pending(author.id, id.into());
        }
        outcome.ok_or(GroupIdNotFound)?
    }

    pub fn offsets(&self, id: &str) -> &Offsets {
        static NONE: Offsets = Offsets::NONE;
        self.get(id).map_or(&NONE, |group| &group.offsets)
    }

    pub fn delete_offsets(
        &mut self,
        id: &str,
        partitions: Vec<TopicPartition>,
        step: &mut Step<'_>,
    ) -> Outcome<Vec<Outcome>> {
        self.change_offsets(id, |group| group.delete_offsets(partitions, step)).ok_or(GroupIdNotFound)?
    }

    pub fn delete(&mut self, id: &str, step: &mut Step<'_>) -> Outcome {
        if self.get(id).ok_or(GroupIdNotFound)?.phase != Phase::Empty {
            return Err(NonEmptyGroup);
        }
        self.change_offsets(id, |group| group.drop_offsets(step, |_, _| true));
        self.forget(id);
        step.records.push(Entry::Group(id.into(), None));
        Ok(())
    }

    pub fn describe(&self, id: &str) -> Option<Description> {
        self.get(id).map(Group::describe)
    }

    pub fn list(&self) -> impl Iterator<Item = Listed> {
        self.slots.values().map(|Slot { group, .. }| Listed {
            id: group.id.to_string(),
            protocol_type: group.protocol_type.clone(),
            state: group.state(),
        })
    }

    fn get(&self, id: &str) -> Option<&Group> {
        self.slots.get(id).map(|slot| &slot.group)
    }

    fn ids(&self) -> Vec<Arc<str>> {
        self.slots.keys().cloned().collect()
    }

    fn plan_sweep(&mut self, step: &Step<'_>) {
        self.sweep = step.now.checked_add(step.config.offsets_retention_check_interval);
    }

    /// Makes sure that the group exists. Returns whether it is new.
    fn found(&mut self, id: &str, step: &mut Step<'_>) -> Outcome<bool> {
        if self.get(id).is_some() {
            return Ok(false);
        }
        let group = Group::new(id.into());
        if !step.has_room(Usage { count: 1, bytes: group.bytes() }) {
            return Err(CoordinatorNotAvailable);
        }
        if self.slots.is_empty() {
            self.plan_sweep(step);
        }
        self.insert(group);
        Ok(true)
    }

    /// A refused request leaves no group behind.
    fn keep_if_used(&mut self, id: &str, is_new: bool) {
        if is_new && self.slots[id].group.is_vacant() {
            self.forget(id);
        }
    }

    /// A group that has only ever held offsets has no record of its own, and goes with the last of them.
    fn forget_if_nothing(&mut self, id: &str) {
        if self.get(id).is_some_and(|group| group.is_vacant() && group.protocol_type.is_empty()) {
            self.forget(id);
        }
    }

    /// The note outlives a group that is deleted meanwhile, so it counts by itself.
    fn note_pending(&mut self, producer: i64, id: Arc<str>) {
        let bytes = NOTE_OVERHEAD_BYTES + id.len();
        if self.in_transaction.entry(producer).or_default().insert(id) {
            self.bytes += bytes;
        }
    }

    fn insert(&mut self, group: Group) {
        let bytes = group.bytes();
        self.bytes += bytes;
        self.slots.insert(group.id.clone(), Slot { group, alarm: None, bytes });
    }

    fn forget(&mut self, id: &str) {
        let Slot { group, alarm, bytes } = self.slots.remove(id).expect("the group was just looked at");
        self.bytes -= bytes + group.offsets.bytes();
        if let Some(at) = alarm {
            self.alarms.remove(&(at, group.id));
        }
        self.sweep.take_if(|_| self.slots.is_empty());
    }

    /// For what may change a group's members or deadlines.
    fn change<T>(&mut self, id: &str, change: impl FnOnce(&mut Group) -> T) -> Option<T> {
        let Slot { group, alarm, bytes } = self.slots.get_mut(id)?;
        let outcome = change(group);
        if let Some(at) = std::mem::replace(alarm, group.deadline()) {
            self.alarms.remove(&(at, group.id.clone()));
        }
        self.alarms.extend(alarm.map(|at| (at, group.id.clone())));
        self.bytes -= std::mem::replace(bytes, group.bytes());
        self.bytes += *bytes;
        Some(outcome)
    }

    /// For what changes only a group's offsets. It takes no time for each member.
    fn change_offsets<T>(&mut self, id: &str, change: impl FnOnce(&mut Group) -> T) -> Option<T> {
        let group = &mut self.slots.get_mut(id)?.group;
        self.bytes -= group.offsets.bytes();
        let outcome = change(group);
        self.bytes += group.offsets.bytes();
        Some(outcome)
    }
}

impl Machine for Groups {
    const TOPIC: &str = OFFSETS_TOPIC;
    const HOLDS: &str = "groups";
    const LIMIT_KEY: &str = "weirlog.max.groups";
    const ADVICE: &str = "delete unused groups, or lower offsets.retention.minutes";

    type Config = GroupConfig;
    type Entry = Entry;

    fn usage(&self) -> Usage {
        Usage { count: self.slots.len(), bytes: self.bytes }
    }

    fn deadline(&self) -> Option<Instant> {
        self.alarms.first().map(|(at, _)| *at).into_iter().chain(self.sweep).min()
    }

    fn tick(&mut self, step: &mut Step<'_>) {
        let due = self.alarms.iter().take_while(|(at, _)| *at <= step.now);
        for id in due.map(|(_, id)| id.clone()).collect::<Vec<_>>() {
            self.change(&id, |group| group.lapse(step));
        }
        if self.sweep.is_some_and(|at| at <= step.now) {
            self.plan_sweep(step);
            for id in self.ids() {
                self.change_offsets(&id, |group| group.expire_offsets(step));
                if self.slots[&id].group.is_vacant() {
                    self.forget(&id);
                    step.records.push(Entry::Group(id, None));
                }
            }
        }
    }

    fn drop_deleted_topics(&mut self, exists: impl Fn(TopicId) -> bool, step: &mut Step<'_>) {
        for id in self.ids() {
            self.change_offsets(&id, |group| group.drop_offsets(step, |_, offset| !exists(offset.topic)));
        }
    }

    fn replay(&mut self, entry: Entry, producer: Option<i64>, now: Instant) {
        let (Entry::Group(id, _) | Entry::Offset(id, ..)) = &entry;
        let id = id.clone();
        if self.get(&id).is_none() {
            self.insert(Group::new(id.clone()));
        }
        match entry {
            Entry::Group(_, stored) => {
                self.change(&id, |group| group.restore(stored.unwrap_or_default(), now))
            }
            Entry::Offset(_, at, offset) => {
                self.change_offsets(&id, |group| group.apply_offset(at, offset, producer))
            }
        };
        self.forget_if_nothing(&id);
        if let Some(producer) = producer {
            self.note_pending(producer, id);
        }
    }

    fn resume(&mut self, step: &mut Step<'_>) {
        for id in self.ids() {
            self.plan_sweep(step);
            self.change(&id, |group| {
                group.members.values_mut().for_each(|member| member.heard_from(step.now));
                if group.members.len() > step.config.members_max {
                    group.regroup("group.max.size was lowered".into(), step);
                }
            });
        }
    }

    fn end_transaction(&mut self, producer: i64, commits: bool) {
        for id in self.in_transaction.remove(&producer).unwrap_or_default() {
            self.bytes -= NOTE_OVERHEAD_BYTES + id.len();
            self.change_offsets(&id, |group| group.end_transaction(producer, commits));
            self.forget_if_nothing(&id);
        }
    }
}
