//! How a client protects its connections, from a `client.properties` written for Java or for librdkafka.

use std::cell::RefCell;
use std::path::Path;

use super::entries::{Entries, Entry};
use super::error::{ConfigError, printable};
use super::protection::{Keys, Login, Mechanism, Protocol, Secret, TlsConfig};
use super::table;

/// librdkafka's keys, and ours for the same thing.
const OTHER_NAMES: [(&str, &str); 4] = [
    ("ssl.ca.location", "ssl.truststore.location"),
    ("ssl.certificate.location", "ssl.keystore.location"),
    ("ssl.key.location", "weirlog.ssl.key.location"),
    ("sasl.mechanisms", "sasl.mechanism"),
];

#[derive(Clone, Debug, Default)]
pub struct ClientConfig {
    pub tls: Option<TlsConfig>,
    pub login: Option<Login>,
}

/// What the command line gives in place of the file's.
#[derive(Clone, Copy, Default)]
pub struct Replaced {
    pub trust_store: bool,
    pub key_store: bool,
    /// The file may then give a mechanism alone, which comes back in a login without a user.
    pub user: bool,
}

impl ClientConfig {
    /// Also returns the keys that have no effect. A store that is `replaced` need not be PEM.
    pub fn from_file(path: &Path, replaced: Replaced) -> Result<(Self, Vec<String>), ConfigError> {
        let mut entries = Entries::from_file(path)?;
        if replaced.trust_store {
            entries.unset(&table::TRUSTSTORE_TYPE);
        }
        if replaced.key_store {
            entries.unset(&table::KEYSTORE_TYPE);
        }
        OTHER_NAMES.iter().for_each(|(theirs, ours)| entries.rename(theirs, ours));
        let used = RefCell::default();
        let keys = Keys { entries: &entries, prefix: String::new(), used: &used };
        let get = |key: &str| entries.get(key).inspect(|_| _ = used.borrow_mut().insert(key.to_owned()));

        let mut config = Self::default();
        if let Some(entry) = get("security.protocol") {
            let protocol = Protocol::named(&entry.value);
            let protocol =
                protocol.ok_or_else(|| entry.error("expected PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL"))?;
            config.tls = protocol.has_tls.then(|| keys.tls(protocol)).transpose()?;
            if protocol.has_sasl {
                let named = get("sasl.mechanism").ok_or_else(|| entry.error("set sasl.mechanism too"))?;
                let mechanism = Mechanism::named(&named.value).map_err(|problem| named.error(problem))?;
                let plain = get("sasl.username").zip(get("sasl.password")).map(|(user, password)| Login {
                    mechanism,
                    user: user.value.clone(),
                    password: Secret(password.value.clone()),
                });
                let missing =
                    || entry.error(format!("give a username and a password in {}", table::JAAS_KEY));
                let blank = Login { mechanism, user: String::new(), password: Secret(String::new()) };
                let login = keys.login(mechanism)?.or(plain).or(replaced.user.then_some(blank));
                config.login = Some(login.ok_or_else(missing)?);
            }
        }
        let unused = entries.iter().filter(|entry| !used.borrow().contains(&entry.key));
        let shown = |entry: &Entry| match entry.looks_like_a_setting() {
            true => printable(&entry.key),
            false => format!("the line at {}", entry.origin),
        };
        Ok((config, unused.map(shown).collect()))
    }
}
