//! The groups' decisions, on a manual clock.

mod offsets;
mod rebalancing;
mod records;
mod runtime;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_channel::oneshot::Receiver;
use kafka_protocol::ResponseError::{self, *};

use super::machine::Record;
use super::records::Entry;
use super::step::Usage;
use super::*;
use crate::config::{BrokerConfig, GroupConfig};

const GROUP: &str = "g";
const SESSION_S: u64 = 10;
const REBALANCE_S: u64 = 60;
/// A consumer's metadata, subscribing to `t`.
const SUBSCRIPTION: Bytes = Bytes::from_static(b"\0\0\0\0\0\x01\0\x01t\xff\xff\xff\xff");

struct Bench {
    groups: Groups,
    config: GroupConfig,
    room: Usage,
    start: Instant,
    elapsed: Duration,
    log: Vec<(Vec<u8>, Option<Vec<u8>>)>,
    joins: u128,
}

fn joining(member_id: &str, protocols: &[&str]) -> Join {
    Join {
        caller: caller(member_id),
        client_id: "client".into(),
        session_timeout: Duration::from_secs(SESSION_S),
        rebalance_timeout: Duration::from_secs(REBALANCE_S),
        protocol_type: "consumer".into(),
        protocols: protocols
            .iter()
            .map(|name| Protocol { name: name.to_string(), metadata: SUBSCRIPTION })
            .collect(),
        ..Join::default()
    }
}

fn dynamic(member_id: &str) -> Join {
    joining(member_id, &["range"])
}

fn fixed(instance_id: &str) -> Join {
    Join { caller: Caller { member_id: String::new(), instance_id: Some(instance_id.into()) }, ..dynamic("") }
}

fn caller(member_id: &str) -> Caller {
    Caller { member_id: member_id.into(), instance_id: None }
}

#[track_caller]
fn answered<T>(mut reply: Receiver<T>) -> T {
    reply.try_recv().unwrap().expect("it is still waiting")
}

fn waits<T>(reply: &mut Receiver<T>) -> bool {
    reply.try_recv().unwrap().is_none()
}

impl Bench {
    fn new() -> Self {
        Self {
            groups: Groups::default(),
            config: BrokerConfig::default().groups,
            room: Usage { count: usize::MAX, bytes: usize::MAX },
            start: Instant::now(),
            elapsed: Duration::ZERO,
            log: Vec::new(),
            joins: 0,
        }
    }

    /// A stable group. The first is its leader, and each member is assigned its own id.
    fn stable<const N: usize>(joins: [Join; N]) -> (Self, [Joined; N]) {
        let mut bench = Self::new();
        let replies = joins.map(|join| bench.join(join));
        bench.pass(if N == 1 { 3 } else { 6 });
        let members = replies.map(answered);
        members.iter().for_each(|member| assert!(answered(bench.sync(member)).is_ok()));
        (bench, members)
    }

    fn wall_ms(&self) -> i64 {
        self.elapsed.as_millis() as i64
    }

    fn step<T>(&mut self, decide: impl FnOnce(&mut Groups, &mut Step<'_>) -> T) -> T {
        let mut step = Step::new(&self.config, self.start + self.elapsed, self.wall_ms(), self.room);
        let outcome = decide(&mut self.groups, &mut step);
        self.log.extend(step.records.iter().map(Entry::encode));
        outcome
    }

    /// Ticks only when the groups ask for it, as the runtime does.
    fn pass(&mut self, seconds: u64) {
        let end = self.elapsed + Duration::from_secs(seconds);
        while let Some(due) = self.groups.deadline().filter(|due| *due <= self.start + end) {
            self.elapsed = self.elapsed.max(due - self.start);
            self.step(Groups::tick);
        }
        self.elapsed = end;
    }

    fn pass_beating(&mut self, seconds: u64, member: &Joined) {
        for _ in 0..seconds {
            self.heartbeat(member).ok();
            self.pass(1);
        }
    }

    /// Loads the groups anew, from the last record of each key if `compacted`.
    fn restart(&mut self, compacted: bool) {
        let last: BTreeMap<_, _> = self.log.iter().enumerate().map(|(at, (key, _))| (key, at)).collect();
        self.groups = Groups::default();
        for (at, (key, value)) in self.log.iter().enumerate() {
            if !compacted || last[key] == at {
                self.groups.replay(Entry::decode(key, value.as_deref()).unwrap(), None, self.start);
            }
        }
        self.step(Groups::resume);
    }

    fn join(&mut self, join: Join) -> Receiver<Joined> {
        self.joins += 1;
        let join = Join { nonce: uuid::Uuid::from_u128(self.joins), ..join };
        self.step(|groups, step| groups.join(GROUP, join, step))
    }

    fn sync(&mut self, member: &Joined) -> Receiver<Result<Assigned, ResponseError>> {
        let shares = member.members.iter().map(|(it, _)| (it.member_id.clone(), it.member_id.clone().into()));
        let (caller, generation) = (caller(&member.member_id), member.generation);
        let sync = Sync { caller, generation, assignments: shares.collect(), ..Sync::default() };
        self.step(|groups, step| groups.sync(GROUP, sync, step))
    }

    fn heartbeat(&mut self, member: &Joined) -> Result<(), ResponseError> {
        self.step(|groups, step| groups.heartbeat(GROUP, &caller(&member.member_id), member.generation, step))
    }

    fn leave(&mut self, caller: Caller) -> Result<(), ResponseError> {
        self.step(|groups, step| groups.leave(GROUP, &[caller], step))[0]
    }

    /// The group's state, and how many members it has.
    fn state(&self) -> (&'static str, usize) {
        self.groups.describe(GROUP).map_or(("Dead", 0), |group| (group.state, group.members.len()))
    }
}
