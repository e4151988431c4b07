//! DescribeGroups, ListGroups and DeleteGroups, over a group in every state.

use kafka_protocol::messages::*;

use super::group_offsets::{commit_request, committed};
use super::members::{Member, compare_group, describing};
use crate::probe::{Pending, Probe};
use crate::wire::text;

const GROUPS: [&str; 5] = ["stable", "completing", "preparing", "emptied", "lone"];

/// The result keeps one of them rebalancing.
fn make_groups(p: &mut Probe) -> Pending<JoinGroupRequest> {
    let topic = p.topic("t", 1, &[]).name;
    Member::stable(p, "stable", Some("instance"));
    Member::joined(p, "completing", None);
    let gone = Member::stable(p, "emptied", None);
    p.client.call(0, &gone.leave(0));
    let request = commit_request(&p.name("lone"), &topic, &[(0, 1)]);
    p.client.call(8, &request);
    Member::stable(p, "preparing", None).disturb(p)
}

pub fn describe(p: &mut Probe) {
    let _joining = make_groups(p);
    for group in GROUPS {
        p.accept(group, &describing(&[&p.name(group)]));
    }
    let (stable, absent) = (p.name("stable"), p.name("absent"));
    p.either("unknown", &describing(&[&absent]));
    p.either("odd name", &describing(&[&p.name("é \n")]));
    p.accept("twice", &describing(&[&stable, &stable]));
    p.accept("none", &describing(&[]));
    if p.version >= 3 {
        p.either("operations", &describing(&[&stable, &absent]).with_include_authorized_operations(true));
    }
}

pub fn list(p: &mut Probe) {
    let _joining = make_groups(p);
    let words = |words: &[&str]| words.iter().map(|word| text(word)).collect();
    p.accept("all", &ListGroupsRequest::default());
    if p.version >= 4 {
        for states in [&["Stable"][..], &["empty", "PREPARINGREBALANCE"], &[" Stable "], &["Dead", "odd"]] {
            p.accept(
                &format!("states {states:?}"),
                &ListGroupsRequest::default().with_states_filter(words(states)),
            );
        }
    }
    if p.version >= 5 {
        for types in [&["classic"][..], &["Classic", "share"], &["consumer"], &["odd"]] {
            p.accept(
                &format!("types {types:?}"),
                &ListGroupsRequest::default().with_types_filter(words(types)),
            );
        }
    }
}

pub fn delete(p: &mut Probe) {
    let _joining = make_groups(p);
    let deleting = |p: &Probe, groups: &[&str]| {
        DeleteGroupsRequest::default().with_groups_names(groups.iter().map(|group| p.name(group)).collect())
    };
    p.accept("twice", &deleting(p, &["emptied", "emptied"]));
    p.refuse("one in each state", &deleting(p, &GROUPS));
    p.refuse("unknown", &deleting(p, &["absent"]));
    p.accept("none", &deleting(p, &[]));
    p.observe("what is left", 4, &ListGroupsRequest::default());
    p.observe("its offsets are gone", 7, &committed(&p.name("lone")));
    compare_group(p, "a deleted group", &p.name("emptied"));
    p.observe("its successor starts afresh", 3, &Member::new(p, "emptied").join());
}
