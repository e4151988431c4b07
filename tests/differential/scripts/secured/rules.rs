//! Making, finding and deleting ACLs, and how several of them add up to a decision.

use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::protocol::StrBytes;

use super::grants::{await_acls, grant, grant_to, needs};
use crate::probe::Probe;
use crate::scripts::acls::*;
use crate::scripts::configs::settle;
use crate::wire::{metadata_request, text};

const USER: i8 = 7;

/// A principal who never connects.
fn bystander(p: &Probe) -> String {
    format!("User:{}", p.name::<StrBytes>("ana"))
}

fn assortment() -> [AclCreation; 9] {
    [
        acl(TOPIC, "orders", READ),
        acl(TOPIC, "orders", ALL),
        acl(TOPIC, "orders", WRITE).with_permission_type(DENY).with_host(text("192.0.2.1")),
        acl(TOPIC, "orders", READ).with_resource_pattern_type(PREFIXED),
        acl(TOPIC, "ord", WRITE).with_resource_pattern_type(PREFIXED),
        acl(TOPIC, "ord", WRITE),
        acl(TOPIC, "*", DESCRIBE),
        acl(GROUP, "orders", READ),
        on_cluster(ALTER),
    ]
}

fn filters(principal: &str) -> Vec<(String, DeleteAclsFilter)> {
    let all = || of(principal);
    let mut filters = vec![
        ("all".into(), all()),
        ("groups".into(), all().with_resource_type_filter(GROUP)),
        ("reads".into(), all().with_operation(READ)),
        ("the operation All".into(), all().with_operation(ALL)),
        ("denials".into(), all().with_permission_type(DENY)),
        ("a host".into(), all().with_host_filter(Some(text("192.0.2.1")))),
        ("the host *".into(), all().with_host_filter(Some(text("*")))),
        ("resource type 99".into(), all().with_resource_type_filter(99)),
        ("pattern type 0".into(), all().with_pattern_type_filter(0)),
        ("operation 99".into(), all().with_operation(99)),
        ("permission 0".into(), all().with_permission_type(0)),
    ];
    for pattern in [ANY, MATCH, LITERAL, PREFIXED] {
        for name in [None, Some("orders"), Some("order"), Some("*"), Some("")] {
            let filter = all().with_pattern_type_filter(pattern).with_resource_name_filter(name.map(text));
            filters.push((format!("pattern type {pattern} and name {name:?}"), filter));
        }
    }
    filters
}

pub fn create(p: &mut Probe) {
    let principal = bystander(p);
    let own = |acl: AclCreation| acl.with_principal(text(&principal));
    let reads = || own(acl(TOPIC, "t", READ));
    needs(p, "one", &creating(&[reads()]), &[on_cluster(ALTER)]);
    p.accept("again, and twice", &creating(&[reads(), reads()]));
    p.accept("of every kind", &creating(&assortment().map(own)));
    p.accept("none", &creating(&[]));
    let cases = [
        ("a transactional id", own(acl(TRANSACTIONAL_ID, "x", WRITE))),
        ("a user", own(acl(USER, "x", DESCRIBE))),
        ("a senseless operation", own(acl(GROUP, "g", IDEMPOTENT_WRITE))),
        ("a name that no topic has", own(acl(TOPIC, "a/b", READ))),
        ("the prefix *", own(acl(TOPIC, "*", READ)).with_resource_pattern_type(PREFIXED)),
        ("another type of principal", reads().with_principal(text(&principal.replace("User", "Team")))),
        ("no name", own(acl(TOPIC, "", READ))),
        ("another cluster", own(acl(CLUSTER, "other", ALTER))),
        ("a principal without a type", reads().with_principal(text("ana"))),
        ("no principal", reads().with_principal(text(""))),
        ("any resource", reads().with_resource_type(ANY)),
        ("any pattern", reads().with_resource_pattern_type(ANY)),
        ("a matching pattern", reads().with_resource_pattern_type(MATCH)),
        ("any operation", reads().with_operation(ANY)),
        ("any permission", reads().with_permission_type(ANY)),
        ("resource type 0", reads().with_resource_type(0)),
        ("resource type 99", reads().with_resource_type(99)),
        ("pattern type 99", reads().with_resource_pattern_type(99)),
        ("operation 99", reads().with_operation(99)),
        ("permission 99", reads().with_permission_type(99)),
    ];
    for (label, acl) in cases {
        p.either(label, &creating(&[acl]));
    }
    p.refuse("one of two is bad", &creating(&[own(acl(TOPIC, "", READ)), own(acl(TOPIC, "last", READ))]));
    settle(p);
    p.observe("what is kept", 3, &describing(of(&principal)));
}

pub fn describe(p: &mut Probe) {
    let principal = bystander(p);
    grant_to(p, &principal, &assortment());
    needs(p, "a principal's", &describing(of(&principal)), &[on_cluster(DESCRIBE)]);
    for (label, filter) in filters(&principal) {
        p.either(&label, &describing(filter));
    }
    let name: StrBytes = p.name("t");
    grant_to(p, &principal, &[acl(TOPIC, &name, READ)]);
    let anyone = of("").with_principal_filter(None).with_resource_name_filter(Some(name));
    p.accept("anyone's", &describing(anyone.clone()));
    p.accept("the wildcard's", &describing(anyone.with_principal_filter(Some(text("User:*")))));
}

pub fn delete(p: &mut Probe) {
    let principal = bystander(p);
    grant_to(p, &principal, &assortment());
    needs(p, "a principal's", &deleting(&[of(&principal)]), &[on_cluster(ALTER)]);
    await_acls(p, &principal, 0);
    p.accept("again", &deleting(&[of(&principal)]));
    p.accept("no filters", &deleting(&[]));
    for (label, filter) in filters(&principal) {
        grant_to(p, &principal, &assortment());
        p.either(&label, &deleting(&[filter]));
    }
    grant_to(p, &principal, &assortment());
    let overlapping = [of(&principal).with_operation(READ), of(&principal).with_resource_type_filter(GROUP)];
    p.accept("filters that overlap", &deleting(&overlapping));
    settle(p);
    p.observe("what is left", 3, &describing(of(&principal)));
}

/// Metadata shows every operation that the user may do on a topic.
pub fn decisions(p: &mut Probe) {
    let [t, other] = ["orders", "other"].map(|name| p.topic(name, 1, &[]).name);
    let request = metadata_request(&[&t, &other]).with_include_topic_authorized_operations(true);
    let on = |operation| acl(TOPIC, &t, operation);
    let prefix = |name: &str| acl(TOPIC, name, ALL).with_resource_pattern_type(PREFIXED);
    let deny = |acl: AclCreation| acl.with_permission_type(DENY);
    let (start, everything) = (&t[..t.len() - 3], || acl(TOPIC, "*", ALL));
    for operation in ALL..=IDEMPOTENT_WRITE {
        grant(p, &[on(operation)]);
        p.either(&format!("operation {operation} allowed"), &request);
        grant(p, &[everything(), deny(on(operation))]);
        p.either(&format!("operation {operation} denied"), &request);
    }
    let cases = [
        ("allowed and denied", vec![on(READ), deny(on(READ))]),
        ("only a denial", vec![deny(on(WRITE))]),
        ("a prefix", vec![prefix(start)]),
        ("the whole name as a prefix", vec![prefix(&t)]),
        ("a longer prefix", vec![prefix(&format!("{}s", *t))]),
        ("a prefix as a name", vec![acl(TOPIC, start, ALL)]),
        ("a star in a name", vec![acl(TOPIC, &format!("{start}*"), ALL)]),
        ("the prefix *", vec![prefix("*")]),
        ("a denied prefix over a name", vec![on(ALL), deny(prefix(start))]),
        ("a denied wildcard over a name", vec![on(ALL), deny(acl(TOPIC, "*", WRITE))]),
        ("a group of that name", vec![acl(GROUP, &t, ALL), on_cluster(ALL)]),
        ("from this host", vec![on(ALL).with_host(text("127.0.0.1"))]),
        ("from another host", vec![on(ALL).with_host(text("192.0.2.1"))]),
        ("denied from this host", vec![on(ALL), deny(on(READ)).with_host(text("127.0.0.1"))]),
        ("denied from another host", vec![on(ALL), deny(on(READ)).with_host(text("192.0.2.1"))]),
    ];
    for (label, acls) in cases {
        grant(p, &acls);
        p.either(label, &request);
    }
    grant(p, &[on(ALL)]);
    grant_to(p, "User:*", &[deny(on(DELETE)), acl(TOPIC, &other, READ)]);
    p.accept("every user", &request);
    grant_to(p, "User:*", &[deny(on(ALL))]);
    p.observe("a super user is never denied", 12, &request);
    grant_to(p, "User:*", &[]);
}
