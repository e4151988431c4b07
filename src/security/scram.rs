//! Salted credentials (RFC 5802). What is stored lets a broker check a password, and cannot stand in for one.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::ops::RangeInclusive;
use std::path::Path;

use imbl::OrdMap;
use ring::rand::{SecureRandom, SystemRandom};
use ring::{digest, hmac};
use serde::{Deserialize, Serialize};

use crate::config::{Mechanism, Secret};
use crate::platform::Platform;

/// Kafka's bounds. The first is its default.
pub const ITERATIONS: RangeInclusive<u32> = 4096..=16384;
const PASSWORD_MAX_BYTES: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Hash {
    Sha256 = 1,
    Sha512 = 2,
}

impl Hash {
    pub const ALL: [Self; 2] = [Self::Sha256, Self::Sha512];

    pub fn from_code(code: i8) -> Option<Self> {
        Self::ALL.into_iter().find(|hash| *hash as i8 == code)
    }

    pub fn of(mechanism: Mechanism) -> Option<Self> {
        Self::ALL.into_iter().find(|hash| hash.mechanism() == mechanism)
    }

    pub fn mechanism(self) -> Mechanism {
        if self == Self::Sha256 { Mechanism::ScramSha256 } else { Mechanism::ScramSha512 }
    }

    fn algorithm(self) -> hmac::Algorithm {
        if self == Self::Sha256 { hmac::HMAC_SHA256 } else { hmac::HMAC_SHA512 }
    }

    pub(super) fn sign(self, key: &[u8], message: &[u8]) -> Vec<u8> {
        hmac::sign(&hmac::Key::new(self.algorithm(), key), message).as_ref().to_vec()
    }

    pub(super) fn digest(self, bytes: &[u8]) -> Vec<u8> {
        digest::digest(self.algorithm().digest_algorithm(), bytes).as_ref().to_vec()
    }
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Credential {
    pub iterations: u32,
    pub(super) salt: Vec<u8>,
    pub(super) stored_key: Vec<u8>,
    pub(super) server_key: Vec<u8>,
}

impl fmt::Debug for Credential {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("[hidden]")
    }
}

pub type Credentials = BTreeMap<Hash, Credential>;
pub type Users = OrdMap<String, Credentials>;

/// A password after salting, which is as good as the password wherever this salt is used.
#[derive(Clone)]
pub struct Salted {
    pub hash: Hash,
    pub iterations: u32,
    pub salt: Vec<u8>,
    pub password: Vec<u8>,
}

impl Salted {
    /// With a new salt.
    pub async fn new<P: Platform>(hash: Hash, password: &Secret) -> Self {
        Self::with::<P>(hash, password.0.as_bytes(), random_bytes().to_vec(), *ITERATIONS.start()).await
    }

    /// PBKDF2 for one block. A library's would hold the core for milliseconds, and this one makes way.
    pub(super) async fn with<P: Platform>(
        hash: Hash,
        password: &[u8],
        salt: Vec<u8>,
        iterations: u32,
    ) -> Self {
        let key = hmac::Key::new(hash.algorithm(), password);
        let mut round = hmac::sign(&key, &[&salt[..], &1_u32.to_be_bytes()].concat());
        let mut password = round.as_ref().to_vec();
        for done in 1..iterations {
            round = hmac::sign(&key, round.as_ref());
            xor(&mut password, round.as_ref());
            if done % 64 == 0 {
                P::make_way().await;
            }
        }
        Self { hash, iterations, salt, password }
    }

    pub(super) fn client_key(&self) -> Vec<u8> {
        self.hash.sign(&self.password, b"Client Key")
    }

    pub fn credential(&self) -> Credential {
        Credential {
            iterations: self.iterations,
            salt: self.salt.clone(),
            stored_key: self.hash.digest(&self.client_key()),
            server_key: self.hash.sign(&self.password, b"Server Key"),
        }
    }
}

pub(super) fn xor(bytes: &mut [u8], with: &[u8]) {
    bytes.iter_mut().zip(with).for_each(|(byte, other)| *byte ^= other);
}

pub(super) fn random_bytes() -> [u8; 24] {
    let mut bytes = [0; 24];
    SystemRandom::new().fill(&mut bytes).expect("the kernel has random numbers");
    bytes
}

/// The one line in a file, without what editors put before and after it.
pub fn read_password(path: &Path) -> io::Result<Secret> {
    let mut text = String::new();
    let read =
        File::open(path).and_then(|file| file.take(2 * PASSWORD_MAX_BYTES as u64).read_to_string(&mut text));
    let line = text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
    let problem = match read {
        Err(error) => error.to_string(),
        Ok(_) if (1..=PASSWORD_MAX_BYTES).contains(&line.len()) && !line.contains(['\n', '\0']) => {
            return Ok(Secret(line.to_owned()));
        }
        Ok(_) => format!("expected one line of 1 to {PASSWORD_MAX_BYTES} bytes"),
    };
    Err(io::Error::other(format!("cannot read a password from {}: {problem}", path.display())))
}
