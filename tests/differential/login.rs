//! The users of the secured run, whom `tools/checks/test_differential.py` puts in both brokers' JAAS setting.

use std::sync::atomic::{AtomicUsize, Ordering};

use kafka_protocol::messages::{SaslAuthenticateRequest, SaslHandshakeRequest};

use crate::wire::{Client, text};

pub const PASSWORD: &str = "secret";

pub struct User {
    pub name: String,
    pub address: String,
    pub client: Client,
}

impl User {
    /// One whom no other script has been, so that no other script's ACLs apply.
    pub fn unused(address: &str) -> Self {
        static TAKEN: AtomicUsize = AtomicUsize::new(0);
        let name = format!("user{:04}", TAKEN.fetch_add(1, Ordering::Relaxed));
        Self { client: logged_in(address, &name), name, address: address.into() }
    }

    pub fn principal(&self) -> String {
        format!("User:{}", self.name)
    }

    pub fn log_in_again(&mut self) {
        self.client = logged_in(&self.address, &self.name);
    }

    /// Gives up its connection, and goes on with one that has not logged in.
    pub fn log_out(&mut self) -> Client {
        std::mem::replace(&mut self.client, Client::connect(&self.address))
    }
}

pub fn handshake(mechanism: &str) -> SaslHandshakeRequest {
    SaslHandshakeRequest::default().with_mechanism(text(mechanism))
}

pub fn token(token: &str) -> SaslAuthenticateRequest {
    SaslAuthenticateRequest::default().with_auth_bytes(token.to_owned().into())
}

fn logged_in(address: &str, name: &str) -> Client {
    let mut client = Client::connect(address);
    assert_eq!(client.call(1, &handshake("PLAIN")).error_code, 0);
    let answer = client.call(2, &token(&format!("\0{name}\0{PASSWORD}")));
    assert_eq!(answer.error_code, 0, "{name} cannot log in: do the scripts outnumber the users?");
    client
}
