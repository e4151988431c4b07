//! Logging in, failing to, and what a connection may do before it has.

use std::io::{Read, Write};

use kafka_protocol::messages::*;

use crate::batches::plain;
use crate::login::{PASSWORD, handshake, token};
use crate::probe::{Intent, Probe};
use crate::wire::{metadata_request, produce_request};

/// Compares whether the user's connection is served.
fn compare_connection(p: &mut Probe, label: &str) {
    let served = p.user().client.try_call(12, &metadata_request(&[])).is_ok();
    p.note(&format!("served after {label}"), served);
}

fn begin(p: &mut Probe, mechanism: &str) {
    p.user().log_out();
    assert_eq!(p.user().client.call(1, &handshake(mechanism)).error_code, 0);
}

pub fn api_versions(p: &mut Probe) {
    let request = ApiVersionsRequest::default()
        .with_client_software_name("a-client".into())
        .with_client_software_version("1.0".into());
    let (version, offered) = (p.version, p.client.call(p.version, &request).api_keys.len());
    p.accept("without ACLs", &request);
    p.user().log_out();
    let early = p.user().client.call(version, &request);
    p.note("before login", (early.error_code, early.api_keys.len() == offered));
    compare_connection(p, "only that");
}

pub fn handshakes(p: &mut Probe) {
    for mechanism in ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] {
        p.user().log_out();
        p.accept(mechanism, &handshake(mechanism));
    }
    for mechanism in ["GSSAPI", "plain", ""] {
        p.user().log_out();
        p.refuse(&format!("mechanism {mechanism:?}"), &handshake(mechanism));
        compare_connection(p, &format!("mechanism {mechanism:?}"));
    }
    if p.version == 0 {
        for password in [PASSWORD, "wrong"] {
            log_in_with_a_bare_token(p, password);
        }
    } else {
        begin(p, "PLAIN");
        p.refuse("twice", &handshake("PLAIN"));
    }
}

/// After version 0 of the handshake, tokens are framed by their size alone.
fn log_in_with_a_bare_token(p: &mut Probe, password: &str) {
    let user = p.user();
    user.log_out();
    user.client.call(0, &handshake("PLAIN"));
    let token = format!("\0{}\0{password}", user.name);
    user.client.stream.write_all(&[&(token.len() as u32).to_be_bytes(), token.as_bytes()].concat()).unwrap();
    let mut size = [0xff; 4];
    let reply = user.client.stream.read_exact(&mut size).ok().map(|()| size);
    p.note(&format!("a bare token with {password}"), reply);
    compare_connection(p, &format!("a bare token with {password}"));
}

pub fn tokens(p: &mut Probe) {
    let name = p.user().name.clone();
    let cases = [
        ("the password", Intent::Accept, "PLAIN", format!("\0{name}\0{PASSWORD}")),
        ("acting as itself", Intent::Accept, "PLAIN", format!("{name}\0{name}\0{PASSWORD}")),
        ("acting as another", Intent::Refuse, "PLAIN", format!("ANONYMOUS\0{name}\0{PASSWORD}")),
        ("a wrong password", Intent::Refuse, "PLAIN", format!("\0{name}\0wrong")),
        ("no password", Intent::Refuse, "PLAIN", format!("\0{name}\0")),
        ("an unknown user", Intent::Refuse, "PLAIN", format!("\0stranger\0{PASSWORD}")),
        ("no user", Intent::Refuse, "PLAIN", format!("\0\0{PASSWORD}")),
        ("too few parts", Intent::Refuse, "PLAIN", name.clone()),
        ("too many parts", Intent::Refuse, "PLAIN", format!("\0{name}\0{PASSWORD}\0more")),
        ("malformed SCRAM", Intent::Refuse, "SCRAM-SHA-256", "hello".into()),
    ];
    for (label, intent, mechanism, text) in cases {
        begin(p, mechanism);
        p.ask(label, intent, p.version, &token(&text));
        compare_connection(p, label);
    }
    p.user().log_in_again();
    p.refuse("once logged in", &token(&format!("\0{name}\0{PASSWORD}")));
    compare_connection(p, "a needless token");
    p.user().log_out();
    p.refuse("before the handshake", &token(&format!("\0{name}\0{PASSWORD}")));
}

pub fn too_early(p: &mut Probe) {
    let t = p.topic("t", 1, &[]).name;
    p.user().log_out();
    p.ask("Metadata", Intent::Refuse, 12, &metadata_request(&[&t]));
    p.user().log_out();
    p.ask("Produce", Intent::Refuse, 9, &produce_request(&t, vec![(0, plain())]));
    begin(p, "PLAIN");
    let answer = p.user().client.try_call(12, &metadata_request(&[&t]));
    p.note("Metadata after the handshake is served", answer.is_ok_and(|it| !it.brokers.is_empty()));
    let mut client = {
        p.user().log_out();
        p.user().log_out()
    };
    client.stream.write_all(&(1_u32 << 20).to_be_bytes()).unwrap();
    p.outcome("a large frame", Intent::Refuse, None, &client);
}
