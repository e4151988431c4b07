//! Both sides of PLAIN (RFC 4616) and SCRAM (RFC 5802), as tokens in and tokens out. Carrying them is the
//! caller's business.

use std::collections::BTreeMap;
use std::sync::Mutex;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use subtle::ConstantTimeEq;

use super::scram::{Credential, Hash, ITERATIONS, Salted, Users, random_bytes, xor};
use crate::config::{Login, Mechanism, Secret};
use crate::platform::Platform;

/// For the broker's log. The client learns only that it failed, and at which step, which under SCRAM shows if its user exists.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    #[error("its SASL message is malformed")]
    Malformed,
    #[error("it asks to act as another user")]
    Impersonation,
    /// The name is left out, because people type passwords in its place.
    #[error("its user is unknown, or has no credential for this mechanism")]
    UnknownUser,
    #[error("the password of user {0:?} is wrong")]
    WrongPassword(String),
}

pub struct Answer {
    pub token: String,
    /// Who has logged in, once the exchange is over.
    pub user: Option<String>,
}

pub struct Server {
    mechanism: Mechanism,
    challenged: Option<Challenged>,
}

struct Challenged {
    user: String,
    credential: Credential,
    header: String,
    nonce: String,
    transcript: String,
}

impl Server {
    pub fn new(mechanism: Mechanism) -> Self {
        Self { mechanism, challenged: None }
    }

    /// `passwords` count only for PLAIN, and come before `users`.
    pub async fn answer<P: Platform>(
        &mut self,
        token: &[u8],
        passwords: &BTreeMap<String, Secret>,
        users: &Users,
    ) -> Result<Answer, Failure> {
        let token = str::from_utf8(token).map_err(|_| Failure::Malformed)?;
        match (Hash::of(self.mechanism), self.challenged.take()) {
            (None, _) => check_plain::<P>(token, passwords, users).await,
            (Some(hash), None) => self.challenge(hash, token, users),
            (Some(hash), Some(challenged)) => check_proof(hash, token, challenged),
        }
    }

    fn challenge(&mut self, hash: Hash, token: &str, users: &Users) -> Result<Answer, Failure> {
        let parts: Vec<_> = token.splitn(3, ',').collect();
        let [binding @ ("n" | "y"), acting, bare] = parts[..] else { return Err(Failure::Malformed) };
        let (name, their_nonce) = (field(bare, 0, "n=")?, field(bare, 1, "r=")?);
        if !acting.is_empty() && acting.strip_prefix("a=") != Some(name) {
            return Err(Failure::Impersonation);
        }
        let user = name.replace("=2C", ",").replace("=3D", "=");
        let credential = users.get(&user).and_then(|all| all.get(&hash)).ok_or(Failure::UnknownUser)?.clone();
        let nonce = format!("{their_nonce}{}", STANDARD.encode(random_bytes()));
        let token = format!("r={nonce},s={},i={}", STANDARD.encode(&credential.salt), credential.iterations);
        let (header, transcript) = (format!("{binding},{acting},"), format!("{bare},{token}"));
        self.challenged = Some(Challenged { user, credential, header, nonce, transcript });
        Ok(Answer { token, user: None })
    }
}

fn field<'a>(message: &'a str, index: usize, prefix: &str) -> Result<&'a str, Failure> {
    let value = message.split(',').nth(index).and_then(|field| field.strip_prefix(prefix));
    value.filter(|value| !value.is_empty()).ok_or(Failure::Malformed)
}

fn decoded(text: &str) -> Result<Vec<u8>, Failure> {
    STANDARD.decode(text).map_err(|_| Failure::Malformed)
}

async fn check_plain<P: Platform>(
    token: &str,
    passwords: &BTreeMap<String, Secret>,
    users: &Users,
) -> Result<Answer, Failure> {
    let parts: Vec<_> = token.splitn(4, '\0').collect();
    let [acting, user, password] = parts[..] else { return Err(Failure::Malformed) };
    if password.is_empty() {
        return Err(Failure::Malformed);
    }
    if !acting.is_empty() && acting != user {
        return Err(Failure::Impersonation);
    }
    let mut is_right = false;
    if let Some(known) = passwords.get(user) {
        // Digests, so that the time does not tell the length.
        let [known, given] = [&*known.0, password].map(|text| Hash::Sha256.digest(text.as_bytes()));
        is_right = known.ct_eq(&given).into();
    } else {
        for (&hash, known) in users.get(user).ok_or(Failure::UnknownUser)? {
            if !is_right {
                let given =
                    Salted::with::<P>(hash, password.as_bytes(), known.salt.clone(), known.iterations).await;
                is_right = given.credential().stored_key.ct_eq(&known.stored_key).into();
            }
        }
    }
    let user = user.to_owned();
    if is_right {
        Ok(Answer { token: String::new(), user: Some(user) })
    } else {
        Err(Failure::WrongPassword(user))
    }
}

fn check_proof(hash: Hash, token: &str, challenged: Challenged) -> Result<Answer, Failure> {
    let Challenged { user, credential, header, nonce, transcript } = challenged;
    let (unproven, proof) = token.rsplit_once(",p=").ok_or(Failure::Malformed)?;
    // librdkafka before 2.6.1 puts its own nonce in front once more, which Kafka bears too.
    if decoded(field(unproven, 0, "c=")?)? != header.as_bytes()
        || !field(unproven, 1, "r=")?.ends_with(&nonce)
    {
        return Err(Failure::Malformed);
    }
    let (transcript, mut client_key) = (format!("{transcript},{unproven}"), decoded(proof)?);
    xor(&mut client_key, &hash.sign(&credential.stored_key, transcript.as_bytes()));
    if !bool::from(hash.digest(&client_key).ct_eq(&credential.stored_key)) {
        return Err(Failure::WrongPassword(user));
    }
    let signature = STANDARD.encode(hash.sign(&credential.server_key, transcript.as_bytes()));
    Ok(Answer { token: format!("v={signature}"), user: Some(user) })
}

/// A login that any number of connections use.
pub struct Applicant {
    pub login: Login,
    /// Salting takes milliseconds, and the salt seldom changes.
    salted: Mutex<Option<Salted>>,
}

impl Applicant {
    pub fn new(login: Login) -> Self {
        Self { login, salted: Mutex::default() }
    }

    /// Logs in through `send`, which returns the server's answer to a token. `distrust` makes the error for a
    /// server that does not know the password.
    pub async fn log_in<P: Platform, E>(
        &self,
        send: impl AsyncFnMut(String) -> Result<Vec<u8>, E>,
        distrust: impl Fn(&'static str) -> E,
    ) -> Result<(), E> {
        self.log_in_with::<P, E>(&STANDARD.encode(random_bytes()), send, distrust).await
    }

    pub(super) async fn log_in_with<P: Platform, E>(
        &self,
        nonce: &str,
        mut send: impl AsyncFnMut(String) -> Result<Vec<u8>, E>,
        distrust: impl Fn(&'static str) -> E,
    ) -> Result<(), E> {
        let Login { mechanism, user, password } = &self.login;
        let Some(hash) = Hash::of(*mechanism) else {
            return send(format!("\0{user}\0{}", password.0)).await.map(drop);
        };
        let bare = format!("n={},r={nonce}", user.replace('=', "=3D").replace(',', "=2C"));
        let challenge = String::from_utf8(send(format!("n,,{bare}")).await?).unwrap_or_default();
        let read = || {
            let both_nonces = field(&challenge, 0, "r=").ok().filter(|both| both.starts_with(nonce))?;
            let iterations =
                field(&challenge, 2, "i=").ok()?.parse().ok().filter(|count| ITERATIONS.contains(count))?;
            Some((both_nonces, decoded(field(&challenge, 1, "s=").ok()?).ok()?, iterations))
        };
        let (both_nonces, salt, iterations) =
            read().ok_or_else(|| distrust("its SCRAM challenge is not acceptable"))?;
        let salted = self.salted::<P>(hash, salt, iterations).await;

        let (unproven, credential) = (format!("c=biws,r={both_nonces}"), salted.credential());
        let (transcript, mut proof) = (format!("{bare},{challenge},{unproven}"), salted.client_key());
        xor(&mut proof, &hash.sign(&credential.stored_key, transcript.as_bytes()));
        let last = send(format!("{unproven},p={}", STANDARD.encode(proof))).await?;
        let signature = field(&String::from_utf8_lossy(&last), 0, "v=").and_then(decoded).unwrap_or_default();
        match signature.ct_eq(&hash.sign(&credential.server_key, transcript.as_bytes())).into() {
            true => Ok(()),
            false => Err(distrust("it does not prove that it knows the password")),
        }
    }

    async fn salted<P: Platform>(&self, hash: Hash, salt: Vec<u8>, iterations: u32) -> Salted {
        let last = || self.salted.lock().expect("a panic aborts");
        if let Some(known) = last().clone().filter(|it| it.salt == salt && it.iterations == iterations) {
            return known;
        }
        let salted = Salted::with::<P>(hash, self.login.password.0.as_bytes(), salt, iterations).await;
        last().insert(salted).clone()
    }
}
