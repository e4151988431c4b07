//! SCRAM credentials, quotas, and logins on a listener that has none.

use kafka_protocol::messages::alter_user_scram_credentials_request::{
    ScramCredentialDeletion, ScramCredentialUpsertion,
};
use kafka_protocol::messages::describe_client_quotas_request::ComponentData;
use kafka_protocol::messages::describe_user_scram_credentials_request::UserName;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;

use super::configs::settle;
use crate::login::{handshake, token};
use crate::probe::Probe;
use crate::wire::{metadata_request, text};

pub const SHA_256: i8 = 1;
const SHA_512: i8 = 2;

pub fn credential(name: &StrBytes, mechanism: i8) -> ScramCredentialUpsertion {
    ScramCredentialUpsertion::default()
        .with_name(name.clone())
        .with_mechanism(mechanism)
        .with_iterations(4096)
        .with_salt(vec![1; 16].into())
        .with_salted_password(vec![2; if mechanism == SHA_512 { 64 } else { 32 }].into())
}

pub fn setting(credentials: &[ScramCredentialUpsertion]) -> AlterUserScramCredentialsRequest {
    AlterUserScramCredentialsRequest::default().with_upsertions(credentials.into())
}

pub fn removing(credentials: &[(&StrBytes, i8)]) -> AlterUserScramCredentialsRequest {
    let deletions = credentials.iter().map(|&(name, mechanism)| {
        ScramCredentialDeletion::default().with_name(name.clone()).with_mechanism(mechanism)
    });
    AlterUserScramCredentialsRequest::default().with_deletions(deletions.collect())
}

pub fn describing(names: &[&StrBytes]) -> DescribeUserScramCredentialsRequest {
    let names = names.iter().map(|&name| UserName::default().with_name(name.clone()));
    DescribeUserScramCredentialsRequest::default().with_users(Some(names.collect()))
}

pub fn alter(p: &mut Probe) {
    let [ana, bo, cy] = ["ana", "bo", "cy"].map(|name| p.name::<StrBytes>(name));
    let rounds = |name, count| credential(name, SHA_256).with_iterations(count);
    p.accept("two users", &setting(&[credential(&ana, SHA_256), credential(&bo, SHA_512)]));
    p.accept("a second mechanism", &setting(&[credential(&ana, SHA_512)]));
    p.accept("most iterations", &setting(&[rounds(&ana, 16_384)]));
    p.accept("nothing", &setting(&[]));
    for count in [-1, 0, 4095, 16_385] {
        p.refuse(&format!("{count} iterations"), &setting(&[rounds(&cy, count)]));
    }
    for mechanism in [0, 9] {
        p.refuse(&format!("set mechanism {mechanism}"), &setting(&[credential(&cy, mechanism)]));
        p.refuse(&format!("remove mechanism {mechanism}"), &removing(&[(&ana, mechanism)]));
    }
    p.refuse("set no name", &setting(&[credential(&text(""), SHA_256)]));
    p.refuse("remove no name", &removing(&[(&text(""), SHA_256)]));
    p.refuse("set twice", &setting(&[rounds(&cy, 4096), rounds(&cy, 5000)]));
    p.either("both mechanisms at once", &setting(&[credential(&cy, SHA_256), credential(&cy, SHA_512)]));
    p.refuse("remove twice", &removing(&[(&ana, SHA_256), (&ana, SHA_256)]));
    p.refuse("set and remove", &removing(&[(&ana, SHA_256)]).with_upsertions(vec![rounds(&ana, 5000)]));
    p.refuse("remove what is not set", &removing(&[(&bo, SHA_256), (&p.name("absent"), SHA_256)]));
    p.refuse("one of two is bad", &setting(&[rounds(&bo, 5000), rounds(&ana, 1)]));
    let odd = credential(&p.name("odd"), SHA_256);
    p.either("no salt", &setting(&[odd.clone().with_salt(Default::default())]));
    p.either("a short hash", &setting(&[odd.with_salted_password(vec![2; 5].into())]));
    settle(p);
    p.observe("what is kept", 0, &describing(&[&ana, &bo, &cy]));
    p.accept("remove", &removing(&[(&ana, SHA_256), (&bo, SHA_256)]));
    p.accept("remove the last", &removing(&[(&bo, SHA_512)]));
    settle(p);
    p.observe("what is left", 0, &describing(&[&ana, &bo]));
}

pub fn describe(p: &mut Probe) {
    let [ana, bo] = ["ana", "bo"].map(|name| p.name::<StrBytes>(name));
    p.client.call(0, &setting(&[credential(&ana, SHA_256), credential(&bo, SHA_256)]));
    p.client.call(0, &setting(&[credential(&ana, SHA_512).with_iterations(8192)]));
    settle(p);
    p.accept("one", &describing(&[&ana]));
    p.accept("all", &describing(&[]).with_users(None));
    p.accept("an empty list", &describing(&[]));
    p.refuse("unknown", &describing(&[&bo, &p.name("absent")]));
    p.refuse("twice", &describing(&[&ana, &bo, &ana]));
    p.refuse("no name", &describing(&[&text("")]));
}

pub fn quotas(p: &mut Probe) {
    let asking = |entity, match_type, name: Option<&str>| {
        let component = ComponentData::default().with_entity_type(text(entity)).with_match_type(match_type);
        DescribeClientQuotasRequest::default().with_components(vec![component.with_match(name.map(text))])
    };
    p.accept("all", &DescribeClientQuotasRequest::default());
    p.accept("a user's", &asking("user", 0, Some("ana")).with_strict(true));
    p.accept("the default", &asking("client-id", 1, None));
    p.accept("any address's", &asking("ip", 2, None));
}

pub fn needless_handshake(p: &mut Probe) {
    p.refuse("without SASL", &handshake("PLAIN"));
    p.observe("the connection goes on", 12, &metadata_request(&[]));
}

pub fn needless_login(p: &mut Probe) {
    p.refuse("without SASL", &token("\0ana\0secret"));
    p.observe("the connection goes on", 12, &metadata_request(&[]));
}
