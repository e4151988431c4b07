//! Gives a script's user ACLs, and finds out which of them a request needs.

use kafka_protocol::messages::create_acls_request::AclCreation;

use crate::harness::eventually;
use crate::probe::{Asked, Intent, Probe, Topic};
use crate::scripts::acls::*;
use crate::wire::text;

/// Waits until a principal has this many ACLs. Kafka answers a change before it is in force.
pub fn await_acls(p: &mut Probe, principal: &str, count: usize) {
    eventually("the ACLs are in force", || {
        let found = p.client.call(3, &describing(of(principal))).resources;
        (found.iter().map(|resource| resource.acls.len()).sum::<usize>() == count).then_some(())
    });
}

/// Leaves a principal with these ACLs and no others.
pub fn grant_to(p: &mut Probe, principal: &str, acls: &[AclCreation]) {
    p.client.call(3, &deleting(&[of(principal)]));
    await_acls(p, principal, 0);
    let acls: Vec<_> = acls.iter().map(|acl| acl.clone().with_principal(text(principal))).collect();
    assert!(p.client.call(3, &creating(&acls)).results.iter().all(|result| result.error_code == 0));
    await_acls(p, principal, acls.len());
}

/// Leaves the user with these ACLs and no others.
pub fn grant(p: &mut Probe, acls: &[AclCreation]) {
    let principal = p.user().principal();
    grant_to(p, &principal, acls);
}

/// Sends a request without ACLs, then with every other operation in place of each that it needs, and then
/// with exactly those. The user keeps them.
pub fn needs<R: Asked>(p: &mut Probe, what: &str, request: &R, needed: &[AclCreation]) -> R::Response {
    grant(p, &[]);
    p.ask(&format!("{what} without ACLs"), Intent::Deny, p.version, request);
    for (index, lacking) in needed.iter().enumerate() {
        let others = (READ..=IDEMPOTENT_WRITE).filter(|operation| *operation != lacking.operation);
        let mut acls: Vec<_> = others.map(|operation| lacking.clone().with_operation(operation)).collect();
        acls.extend(needed.iter().filter(|acl| *acl != lacking).cloned());
        grant(p, &acls);
        // Some operations imply that one may describe.
        let implied = [DESCRIBE, DESCRIBE_CONFIGS].contains(&lacking.operation);
        let intent = if implied { Intent::Permit } else { Intent::Either };
        p.ask(&format!("{what} with other operations than ACL {index}"), intent, p.version, request);
    }
    grant(p, needed);
    p.ask(&format!("{what} with its ACLs"), Intent::Permit, p.version, request)
}

/// For a request that needs an operation on each of its topics, and the ACLs `besides`.
pub fn needs_on_topics<R: Asked>(
    p: &mut Probe,
    operation: i8,
    besides: &[AclCreation],
    request: impl Fn(&[&Topic]) -> R,
) -> [Topic; 3] {
    let with = |acls: &[AclCreation]| [acls, besides].concat();
    let t = p.topic("t", 1, &[]);
    needs(p, "a topic", &request(&[&t]), &with(&[acl(TOPIC, &t.name, operation)]));

    let topics = ["allowed", "described", "hidden"].map(|name| p.topic(name, 1, &[]));
    let ([allowed, described, hidden], absent) = (&topics, p.absent_topic());
    grant(p, &with(&[acl(TOPIC, &allowed.name, operation), acl(TOPIC, &described.name, DESCRIBE)]));
    p.ask("some of its topics", Intent::Deny, p.version, &request(&[hidden, allowed, described]));
    p.either("an absent topic", &request(&[&absent]));
    for (label, operation) in [("described", DESCRIBE), ("allowed", operation)] {
        grant(p, &with(&[acl(TOPIC, &absent.name, operation)]));
        p.either(&format!("an absent topic that is {label}"), &request(&[&absent]));
    }
    topics
}
