//! The decisions alone. A node's Raft id is its node id plus 100, and plus 200 once it is wiped.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError::{self, *};

use crate::cluster::log::SeatChange::{self, AddVoter, Forget, RemoveVoter};
use crate::cluster::quorum::Membership;
use crate::cluster::quorum::election::{Prospect, prospect};
use crate::cluster::quorum::messages::{Application, Introduction, Pulse, Role};
use crate::cluster::quorum::seats::{self, MEMBERS_MAX, Step};
use crate::cluster::quorum::stored::{Id, Intent, Member};
use crate::cluster::quorum::survey::{Finding, Survey};
use crate::types::NodeId;

fn member(node: u64) -> Member {
    Member { node: NodeId(node as i32), may_vote: node != 50, ..Member::default() }
}

fn membership(voters: u64, learners: impl IntoIterator<Item = u64>) -> Membership {
    let nodes: BTreeMap<_, _> = (0..voters).chain(learners).map(|node| (100 + node, member(node))).collect();
    Membership::new(vec![(100..100 + voters).collect()], nodes)
}

fn with(membership: &Membership, voters: &[&[u64]], step: Option<Step>) -> Membership {
    let mut nodes: BTreeMap<_, _> = membership.nodes().map(|(id, member)| (*id, member.clone())).collect();
    match step {
        Some(Step::SetNodes(changed)) => nodes.extend(changed),
        Some(Step::RemoveNodes(gone)) => nodes.retain(|id, _| !gone.contains(id)),
        other => assert_eq!(other, None),
    }
    Membership::new(voters.iter().map(|set| set.iter().copied().collect()).collect(), nodes)
}

fn application(node: u64, listed: bool) -> Application {
    Application { member: member(node), listed, cluster_id: None }
}

#[test]
fn any_leader_can_finish_replacing_a_wiped_voter_from_any_step() {
    let (next, only) = (|it: &Membership| seats::next_step(it, |_| true), |id| BTreeSet::from([id]));
    let (before, kept, after) = (&[100, 101, 102][..], &[100, 101][..], &[100, 101, 202][..]);
    let start = membership(3, []);
    let seated = with(&start, &[before], seats::admit(&start, 202, &application(2, false)).unwrap());
    assert_eq!(seats::seats(&seated).iter().map(|(id, _)| *id).collect::<Vec<_>>(), after);
    assert_eq!(seats::admit(&seated, 202, &application(2, false)), Ok(None));
    assert_eq!(next(&seated), Some(Step::RemoveVoters(only(102))));
    assert_eq!(next(&with(&seated, &[before, kept], None)), Some(Step::ReplaceAllVoters([100, 101].into())));
    let demoted = with(&seated, &[kept], None);
    let waiting = with(&demoted, &[kept], next(&demoted));
    assert_eq!(seats::next_step(&waiting, |_| false), None);
    assert_eq!(next(&waiting), Some(Step::AddVoterIds(only(202))));
    let promoted = with(&waiting, &[after], None);
    let done = with(&promoted, &[after], next(&promoted));
    assert_eq!((next(&done), next(&with(&done, &[kept], None))), (None, None));

    let cancelled = seats::plan(&waiting, RemoveVoter(NodeId(2)), |_| true).unwrap().pop();
    assert_eq!(next(&with(&waiting, &[kept], cancelled)), None);
}

#[test]
fn only_a_listed_newcomer_with_a_controller_listener_is_promoted() {
    let start = membership(1, []);
    for (node, listed, intent) in
        [(1, true, Intent::Promote), (1, false, Intent::Stay), (50, true, Intent::Stay)]
    {
        let seated = with(&start, &[&[100]], seats::admit(&start, 7, &application(node, listed)).unwrap());
        assert_eq!(seated.get_node(&7).unwrap().intent, intent);
    }
    let full = membership(1, 1..MEMBERS_MAX as u64);
    assert!(seats::admit(&full, 7, &application(5000, false)).unwrap_err().contains("at most 1000"));
    assert!(seats::admit(&full, 7, &application(5, false)).is_ok());
}

#[test]
fn changes_of_seats_are_refused_with_their_reasons() {
    type Kind = fn(NodeId) -> SeatChange;
    let cases: [(u64, Kind, i32, ResponseError, &str); 10] = [
        (3, AddVoter, 77, VoterNotFound, "not a member"),
        (3, Forget, 77, BrokerIdNotRegistered, "not a member"),
        (3, AddVoter, 1, DuplicateVoter, "a voter already"),
        (3, AddVoter, 50, InvalidRequest, "no controller listener"),
        (9, AddVoter, 20, InvalidRequest, "at most 9"),
        (3, AddVoter, 21, RequestTimedOut, "not running"),
        (3, RemoveVoter, 20, VoterNotFound, "not a voter"),
        (1, RemoveVoter, 0, InvalidRequest, "last voter"),
        (3, RemoveVoter, 1, RequestTimedOut, "without node 2"),
        (3, Forget, 1, InvalidRequest, "is a voter"),
    ];
    for (voters, change, node, error, words) in cases {
        let is_fit = |id| id != 102 && id != 121;
        let refusal =
            seats::plan(&membership(voters, [20, 21, 50]), change(NodeId(node)), is_fit).unwrap_err();
        assert!(refusal.error == error && refusal.message.contains(words), "{refusal:?}");
    }
}

#[test]
fn a_voter_stands_only_with_a_majority_adrift_and_after_better_ones() {
    const ADRIFT: Role = Role::Adrift { may_stand: true };
    let pulse = |node, role, index| Pulse {
        node: NodeId(node),
        role,
        term: 1,
        last: Some(Id { term: 1, leader: 1, index }),
        knows_caller: true,
    };
    let judge = |others: &[(i32, Role, u64)]| {
        let pulses =
            others.iter().map(|&(node, role, index)| (100 + node as u64, Some(pulse(node, role, index))));
        prospect(101, pulse(1, ADRIFT, 5), &membership(3, []), &pulses.collect())
    };
    let stand = |supporter, betters| Prospect::Stand { supporters: vec![supporter], betters };
    assert_eq!(judge(&[]), Prospect::Wait);
    assert_eq!(judge(&[(2, Role::Following, 5)]), Prospect::Wait);
    assert_eq!(judge(&[(2, ADRIFT, 6)]), Prospect::Wait);
    assert_eq!(judge(&[(2, ADRIFT, 5), (0, Role::Standing, 5)]), Prospect::Wait);
    assert_eq!(judge(&[(2, ADRIFT, 5), (0, Role::Leading, 5)]), Prospect::Follow(100));
    assert_eq!(judge(&[(2, ADRIFT, 5)]), stand(102, 0));
    assert_eq!(judge(&[(0, ADRIFT, 4)]), stand(100, 0));
    assert_eq!(judge(&[(0, ADRIFT, 5)]), stand(100, 1));
    assert_eq!(judge(&[(0, ADRIFT, 4), (2, ADRIFT, 6)]), stand(100, 1));
}

/// Voters 0 to 2 as `own` finds them: each is down (`-`), empty (`.`), or in the cluster of that letter.
fn survey(own: usize, states: &str) -> Survey {
    let introduction = |node: usize| {
        let state = &states[node..=node];
        let answer = Introduction {
            id: 100 + node as u64,
            member: member(node as u64),
            cluster_id: (state != ".").then(|| state.to_owned()),
            empty: state == ".",
            listed: [0, 1, 2].map(NodeId).into(),
            ..Introduction::default()
        };
        if state == "-" { Err("refused".to_owned()) } else { Ok(answer) }
    };
    let finding = |node: usize| Finding {
        node: Some(NodeId(node as i32)),
        address: format!("host{node}:1").parse().unwrap(),
        counts: true,
        answer: introduction(node),
    };
    Survey {
        own: introduction(own).unwrap(),
        findings: (0..3).filter(|it| *it != own).map(finding).collect(),
    }
}

#[test]
fn only_the_first_voter_founds_and_only_when_all_are_empty_and_agree() {
    assert_eq!(Membership::from(survey(0, "...").charter().unwrap()), membership(3, []));
    for (own, states) in [(1, "..."), (0, "..-"), (0, "..A")] {
        assert!(survey(own, states).charter().is_none(), "{own} {states}");
    }
    let mut disagreeing = survey(0, ".-.");
    disagreeing.findings[1].answer.as_mut().unwrap().listed.remove(0);
    assert_eq!(
        disagreeing.obstacles(),
        "node 1 at host1:1 does not answer (refused); \
         node 2 at host2:1 is empty, and has other controller.quorum.voters"
    );
    disagreeing.findings.remove(0);
    assert!(disagreeing.charter().is_none());
}

#[test]
fn one_foreign_voter_is_a_warning_and_most_are_a_refusal() {
    assert_eq!(survey(0, "AAB").strangers().unwrap().len(), 1);
    assert_eq!(survey(0, "A-B").strangers().unwrap().len(), 1);
    assert!(survey(0, "ABB").strangers().is_err());
    assert_eq!(survey(0, ".-B").cluster_to_join(), Some("B"));
    assert_eq!(survey(0, ".AB").cluster_to_join(), None);
}
