//! The leader's rules for who is a member and who votes. Each gives changes for openraft, and waits for nothing.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError;

use super::Membership;
use super::messages::Application;
use super::stored::{Intent, Member};
use crate::cluster::log::{Seat, SeatChange};
use crate::cluster::{Refusal, refuse};
use crate::config::VOTERS_MAX;
use crate::types::NodeId;

const START_AFRESH: &str = "to join again, start it with an empty data directory. Keep this one if it may have the \
    only copy of some records: `weirlog inspect --records` reads them";

pub const MEMBERS_MAX: usize = 1000;

pub type Step = openraft::ChangeMembers<u64, Member>;

/// While the voters change, it takes a majority of the old and of the new.
pub fn is_majority(membership: &Membership, counts: impl Fn(u64) -> bool) -> bool {
    let sets = membership.get_joint_config();
    !sets.is_empty() && sets.iter().all(|voters| is_most_of(voters, &counts))
}

fn is_most_of(voters: &BTreeSet<u64>, counts: impl Fn(u64) -> bool) -> bool {
    voters.iter().filter(|id| counts(**id)).count() * 2 > voters.len()
}

fn current(membership: &Membership) -> impl Iterator<Item = (u64, &Member)> {
    membership.nodes().filter(|(_, member)| member.intent != Intent::Retire).map(|(id, member)| (*id, member))
}

pub fn holder(membership: &Membership, node: NodeId) -> Option<(u64, &Member)> {
    current(membership).find(|(_, member)| member.node == node)
}

/// With their Raft ids, in order of node id.
pub fn seats(membership: &Membership) -> Vec<(u64, Seat)> {
    let voters: BTreeSet<_> = membership.voter_ids().collect();
    let seat = |(id, member): (u64, &Member)| {
        let Member { node, directory, address, .. } = member.clone();
        (id, Seat { node, directory, address, voter: voters.contains(&id) })
    };
    let mut seats: Vec<_> = current(membership).map(seat).collect();
    seats.sort_by_key(|(_, seat)| seat.node);
    seats
}

fn set(id: u64, member: Member) -> Step {
    Step::SetNodes(BTreeMap::from([(id, member)]))
}

/// What it takes to bring a member's address and listener up to date, if anything.
pub fn update(membership: &Membership, id: u64, wanted: &Member) -> Option<Step> {
    let recorded = membership.get_node(&id)?;
    let wanted = wanted.intending(recorded.intent);
    (*recorded != wanted).then(|| set(id, wanted))
}

/// Seats a node, which the caller has found to be no duplicate of a running one.
pub fn admit(membership: &Membership, id: u64, applicant: &Application) -> Result<Option<Step>, String> {
    let node = applicant.member.node;
    let before = holder(membership, node);
    if before.is_some_and(|(holder, _)| holder == id) {
        return Ok(update(membership, id, &applicant.member));
    }
    if let Some(cluster) = &applicant.cluster_id {
        let fate = match before {
            Some(_) => {
                format!("another data directory has replaced this one as node {node} of cluster {cluster}")
            }
            None => format!("node {node} has been removed from cluster {cluster}"),
        };
        return Err(format!("{fate}; {START_AFRESH}"));
    }
    if membership.get_node(&id).is_some() {
        return Err(format!("another data directory has replaced this one as node {node}; {START_AFRESH}"));
    }
    if before.is_none() && current(membership).count() >= MEMBERS_MAX {
        return Err(format!("node {node} cannot join: a cluster has at most {MEMBERS_MAX} nodes"));
    }
    let inherits = before.is_some_and(|(old, member)| {
        member.intent == Intent::Promote || membership.voter_ids().any(|voter| voter == old)
    });
    let votes = applicant.member.may_vote && (applicant.listed || inherits);
    let seated = (id, applicant.member.intending(if votes { Intent::Promote } else { Intent::Stay }));
    let retired = before.map(|(old, member)| (old, member.intending(Intent::Retire)));
    Ok(Some(Step::SetNodes(retired.into_iter().chain([seated]).collect())))
}

/// The next step towards what the log intends. `is_fit` says that a member is there and has caught up.
pub fn next_step(membership: &Membership, is_fit: impl Fn(u64) -> bool) -> Option<Step> {
    let voters = match &membership.get_joint_config()[..] {
        [voters] => voters,
        sets => return sets.last().cloned().map(Step::ReplaceAllVoters),
    };
    let intending = |intent| membership.nodes().filter(move |(_, member)| member.intent == intent);
    if let Some((&id, _)) = intending(Intent::Retire).next() {
        let step = if voters.contains(&id) { Step::RemoveVoters } else { Step::RemoveNodes };
        return Some(step(BTreeSet::from([id])));
    }
    intending(Intent::Promote).find_map(|(&id, member)| {
        if voters.contains(&id) || voters.len() >= VOTERS_MAX || !member.may_vote {
            return Some(set(id, member.intending(Intent::Stay)));
        }
        is_fit(id).then(|| Step::AddVoterIds(BTreeSet::from([id])))
    })
}

/// The steps of an operator's change. A refusal with `RequestTimedOut` may pass if members answer soon.
pub fn plan(
    membership: &Membership,
    change: SeatChange,
    is_fit: impl Fn(u64) -> bool,
) -> Result<Vec<Step>, Refusal> {
    use ResponseError::{
        BrokerIdNotRegistered, DuplicateVoter, InvalidRequest, RequestTimedOut, VoterNotFound,
    };
    let (SeatChange::AddVoter(node) | SeatChange::RemoveVoter(node) | SeatChange::Forget(node)) = change;
    let Some((id, member)) = holder(membership, node) else {
        let error =
            if matches!(change, SeatChange::Forget(_)) { BrokerIdNotRegistered } else { VoterNotFound };
        return refuse(error, format!("node {node} is not a member of this cluster"));
    };
    let mut voters: BTreeSet<_> = membership.voter_ids().collect();
    let only = BTreeSet::from([id]);
    // This comes first, or a later leader would promote the node again.
    let settle = (member.intent == Intent::Promote).then(|| set(id, member.intending(Intent::Stay)));
    let step = match (change, voters.contains(&id)) {
        (SeatChange::Forget(_), false) => return Ok(vec![Step::RemoveNodes(only)]),
        (SeatChange::Forget(_), true) => {
            return refuse(
                InvalidRequest,
                format!("node {node} is a voter; remove it from the voters first"),
            );
        }
        (SeatChange::AddVoter(_), true) => {
            return refuse(DuplicateVoter, format!("node {node} is a voter already"));
        }
        (SeatChange::AddVoter(_), false) if !member.may_vote => {
            let fix = "give it one with listeners and controller.listener.names, and restart it";
            return refuse(InvalidRequest, format!("node {node} has no controller listener; {fix}"));
        }
        (SeatChange::AddVoter(_), false) if voters.len() >= VOTERS_MAX => {
            return refuse(InvalidRequest, format!("a quorum has at most {VOTERS_MAX} voters"));
        }
        (SeatChange::AddVoter(_), false) if !is_fit(id) => {
            return refuse(RequestTimedOut, format!("node {node} is not running, or has not caught up"));
        }
        (SeatChange::AddVoter(_), false) => {
            voters.insert(id);
            Step::AddVoterIds(only)
        }
        (SeatChange::RemoveVoter(_), false) if settle.is_some() => return Ok(Vec::from_iter(settle)),
        (SeatChange::RemoveVoter(_), false) => {
            return refuse(VoterNotFound, format!("node {node} is not a voter"));
        }
        (SeatChange::RemoveVoter(_), true) if voters.len() == 1 => {
            return refuse(InvalidRequest, format!("node {node} is the last voter; add another first"));
        }
        (SeatChange::RemoveVoter(_), true) => {
            voters.remove(&id);
            Step::RemoveVoters(only)
        }
    };
    if !is_most_of(&voters, &is_fit) {
        let absent = voters.iter().filter(|id| !is_fit(**id)).filter_map(|id| membership.get_node(id));
        let absent = absent.map(|member| format!("node {}", member.node)).collect::<Vec<_>>().join(" and ");
        return refuse(
            RequestTimedOut,
            format!("that would leave no majority of the voters running, without {absent}"),
        );
    }
    Ok(settle.into_iter().chain([step]).collect())
}
