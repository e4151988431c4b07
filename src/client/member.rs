//! A member of a consumer group on the classic protocol: it joins, assigns if it leads, heartbeats, commits what
//! has been delivered, and leaves.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::time::Duration;

use kafka_protocol::ResponseError::{
    IllegalGeneration, InconsistentGroupProtocol, MemberIdRequired, RebalanceInProgress, UnknownMemberId,
};
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{
    HeartbeatRequest, JoinGroupRequest, JoinGroupResponse, LeaveGroupRequest, SyncGroupRequest,
};

use super::assignment::{
    ASSIGNOR, PROTOCOL_TYPE, Subscriber, assign_ranges, decode_assignment, decode_subscription,
    encode_assignment, encode_subscription,
};
use super::group_offsets::group_id;
use super::offsets::Positions;
use super::share::Share;
use super::{Cluster, Connection, Error, GroupOffsets, REQUEST_LIMIT, Refusal};
use crate::platform::{Network, timeout};
use crate::protocol::text;

const SESSION_MS: i32 = 15_000;
const REBALANCE_MS: i32 = 30_000;
/// Each beat also commits.
const HEARTBEAT: Duration = Duration::from_secs(1);
/// The leader looks for new partitions once in so many beats.
const BEATS_PER_COUNT: u32 = 5;
/// A join waits for the slowest member, and Java's consumers may take five minutes.
const JOIN_LIMIT: Duration = Duration::from_secs(330);
/// How long partitions are held back for output that is under way, before it is left uncommitted.
pub const DELIVERY_GRACE: Duration = Duration::from_secs(2);
const LEAVE_LIMIT: Duration = Duration::from_secs(3);

pub struct Member<'a, P: Network> {
    cluster: Cluster<P>,
    group: &'a str,
    topic: &'a str,
    share: &'a Share,
    /// Where a partition starts if the group has no offset for it. One that is not listed starts at zero.
    defaults: Positions,
    /// What the coordinator is known to hold. `None` for a member that never commits.
    committed: Option<Positions>,
    id: String,
    generation: i32,
    /// If we lead: the topics that the group reads, and the partition counts that we assigned by.
    assigned: Option<(BTreeSet<String>, BTreeMap<String, usize>)>,
}

impl<'a, P: Network> Member<'a, P> {
    pub fn new(
        cluster: Cluster<P>,
        group: &'a str,
        topic: &'a str,
        share: &'a Share,
        defaults: Positions,
        commits: bool,
    ) -> Self {
        let committed = commits.then(Positions::new);
        Self {
            cluster,
            group,
            topic,
            share,
            defaults,
            committed,
            id: String::new(),
            generation: -1,
            assigned: None,
        }
    }

    /// Takes part in one generation after another. Drop it to stop, and then [`leave`](Self::leave).
    pub async fn run(&mut self) -> Result<Infallible, Error> {
        loop {
            let outcome = self.take_part().await;
            self.share.revoke();
            let Err(error) = outcome else { continue };
            match error.code() {
                Some(MemberIdRequired | RebalanceInProgress | IllegalGeneration) => {}
                Some(UnknownMemberId) => {
                    self.id.clear();
                    if self.committed.is_some() {
                        self.share.forget();
                    }
                }
                Some(InconsistentGroupProtocol) => {
                    return Err(Error::NoCommonAssignor(self.group.to_owned()));
                }
                _ => return Err(error),
            }
        }
    }

    /// One generation, from the join to the last commit.
    async fn take_part(&mut self) -> Result<(), Error> {
        let joined = self.join().await?;
        let partitions = self.sync(&joined).await?;
        if let Some(committed) = &mut self.committed {
            *committed =
                self.cluster.stable_offsets(self.group).await?.remove(self.topic).unwrap_or_default();
        }
        let start = |partition| {
            let committed = self.committed.as_ref().and_then(|committed| committed.get(&partition));
            (partition, committed.or(self.defaults.get(&partition)).copied().unwrap_or_default())
        };
        self.share.grant(partitions.into_iter().map(start).collect());
        match self.beat_until_outdated().await {
            Err(error) if error.code() != Some(RebalanceInProgress) => return Err(error),
            _ => self.share.revoke(),
        }
        timeout::<P, _>(DELIVERY_GRACE, self.share.at_rest()).await;
        self.commit().await
    }

    async fn join(&mut self) -> Result<JoinGroupResponse, Error> {
        let protocol = JoinGroupRequestProtocol::default().with_name(text(ASSIGNOR));
        let request = JoinGroupRequest::default()
            .with_group_id(group_id(self.group))
            .with_member_id(text(&self.id))
            .with_session_timeout_ms(SESSION_MS)
            .with_rebalance_timeout_ms(REBALANCE_MS)
            .with_protocol_type(text(PROTOCOL_TYPE))
            .with_protocols(vec![protocol.with_metadata(encode_subscription(self.topic))]);
        let join = async |coordinator: &mut Connection<P>| {
            let response = coordinator.call(&request, JOIN_LIMIT).await?;
            if [0, MemberIdRequired.code()].contains(&response.error_code) {
                self.id = response.member_id.to_string();
            }
            check(coordinator, response.error_code, "admit us to", self.group).map(|()| response)
        };
        let response = self.cluster.with_coordinator(self.group, join).await?;
        self.generation = response.generation_id;
        Ok(response)
    }

    /// Returns our partitions.
    async fn sync(&mut self, joined: &JoinGroupResponse) -> Result<Vec<i32>, Error> {
        self.assigned = None;
        let assignments =
            if joined.leader == joined.member_id { self.assign(joined).await? } else { Vec::new() };
        let request = SyncGroupRequest::default()
            .with_group_id(group_id(self.group))
            .with_member_id(text(&self.id))
            .with_generation_id(self.generation)
            .with_protocol_type(Some(text(PROTOCOL_TYPE)))
            .with_protocol_name(Some(text(ASSIGNOR)))
            .with_assignments(assignments);
        let sync = async |coordinator: &mut Connection<P>| {
            let response = coordinator.call(&request, JOIN_LIMIT).await?;
            check(coordinator, response.error_code, "give us a share of", self.group)
                .map(|()| response.assignment)
        };
        let assignment = self.cluster.with_coordinator(self.group, sync).await?;
        Ok(decode_assignment(&assignment)
            .and_then(|mut topics| topics.remove(self.topic))
            .unwrap_or_default())
    }

    async fn assign(&mut self, joined: &JoinGroupResponse) -> Result<Vec<SyncGroupRequestAssignment>, Error> {
        let subscribers = joined.members.iter().map(|member| Subscriber {
            member_id: member.member_id.to_string(),
            instance_id: member.group_instance_id.as_ref().map(ToString::to_string),
            topics: decode_subscription(&member.metadata).unwrap_or_default(),
        });
        let subscribers: Vec<_> = subscribers.collect();
        let topics = subscribers.iter().flat_map(|member| member.topics.iter().cloned()).collect();
        let counts = self.cluster.retry(async |cluster| cluster.partition_counts(&topics).await).await?;
        let shares = assign_ranges(&subscribers, &counts);
        self.assigned = Some((topics, counts));
        let assignments = joined.members.iter().zip(shares).map(|(member, share)| {
            let assignment = SyncGroupRequestAssignment::default().with_member_id(member.member_id.clone());
            assignment.with_assignment(encode_assignment(share))
        });
        Ok(assignments.collect())
    }

    /// Succeeds when the partitions that we assigned are no longer the ones that exist.
    async fn beat_until_outdated(&mut self) -> Result<(), Error> {
        let request = HeartbeatRequest::default()
            .with_group_id(group_id(self.group))
            .with_member_id(text(&self.id))
            .with_generation_id(self.generation);
        loop {
            for _ in 0..BEATS_PER_COUNT {
                self.commit().await?;
                P::sleep(HEARTBEAT).await;
                let beat = async |coordinator: &mut Connection<P>| {
                    let response = coordinator.call(&request, REQUEST_LIMIT).await?;
                    check(coordinator, response.error_code, "keep us in", self.group)
                };
                self.cluster.with_coordinator(self.group, beat).await?;
            }
            if let Some((topics, counts)) = &self.assigned
                && let Some(Ok(now)) = timeout::<P, _>(HEARTBEAT, self.cluster.partition_counts(topics)).await
                && now != *counts
            {
                return Ok(());
            }
        }
    }

    /// Commits what has been delivered since the last time.
    pub async fn commit(&mut self) -> Result<(), Error> {
        let Some(committed) = &mut self.committed else { return Ok(()) };
        let mut moved = self.share.delivered();
        moved.retain(|partition, offset| committed.get(partition) != Some(offset));
        if !moved.is_empty() {
            let offsets = GroupOffsets::from([(self.topic.to_owned(), moved.clone())]);
            self.cluster.commit(self.group, &self.id, self.generation, &offsets).await?;
            committed.extend(moved);
        }
        Ok(())
    }

    /// A failure only makes the others wait out our session, so it is not reported.
    pub async fn leave(mut self) {
        if self.id.is_empty() {
            return;
        }
        let leave = async |coordinator: &mut Connection<P>| {
            let request = LeaveGroupRequest::default().with_group_id(group_id(self.group));
            let request = if coordinator.version::<LeaveGroupRequest>()? >= 3 {
                request.with_members(vec![MemberIdentity::default().with_member_id(text(&self.id))])
            } else {
                request.with_member_id(text(&self.id))
            };
            let response = coordinator.call(&request, LEAVE_LIMIT).await?;
            check(coordinator, response.error_code, "let us leave", self.group)
        };
        timeout::<P, _>(LEAVE_LIMIT, self.cluster.with_coordinator(self.group, leave)).await;
    }
}

fn check<P: Network>(
    from: &Connection<P>,
    code: i16,
    action: &'static str,
    group: &str,
) -> Result<(), Error> {
    Refusal::check(code, None).map_err(|refusal| refusal.of_group(from.address(), action, group))
}
