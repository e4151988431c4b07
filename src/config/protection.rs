//! How a connection is protected, as Kafka's `ssl.*` and `sasl.*` keys say it for a listener or a client.
//! No file is opened here.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use super::entries::{Entries, Entry};
use super::error::ConfigError;
use super::setting::Setting;
use super::value::items;
use super::{jaas, table};

/// Text that no message may show.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Secret(pub String);

impl fmt::Debug for Secret {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("[hidden]")
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Protocol {
    pub has_tls: bool,
    pub has_sasl: bool,
}

impl Protocol {
    const NAMES: [&str; 4] = ["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"];

    pub fn named(name: &str) -> Option<Self> {
        let index = Self::NAMES.iter().position(|known| known.eq_ignore_ascii_case(name))?;
        Some(Self { has_tls: index % 2 == 1, has_sasl: index >= 2 })
    }

    pub fn name(self) -> &'static str {
        Self::NAMES[usize::from(self.has_tls) + 2 * usize::from(self.has_sasl)]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mechanism {
    Plain,
    ScramSha256,
    ScramSha512,
}

impl Mechanism {
    const ALL: [Self; 3] = [Self::Plain, Self::ScramSha256, Self::ScramSha512];

    pub fn name(self) -> &'static str {
        ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"][self as usize]
    }

    pub fn named(name: &str) -> Result<Self, &'static str> {
        let found = Self::ALL.into_iter().find(|known| known.name().eq_ignore_ascii_case(name));
        found.ok_or("expected PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512")
    }
}

/// Where certificates or a key come from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Pem {
    File(PathBuf),
    Text(Secret),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ClientAuth {
    #[default]
    None,
    Requested,
    Required,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TlsConfig {
    pub chain: Option<Pem>,
    /// `None` if it is with the chain.
    pub key: Option<Pem>,
    /// `None` for the system's authorities.
    pub trust: Option<Pem>,
    pub client_auth: ClientAuth,
    /// Each of these two is empty for all that there are.
    pub versions: Vec<String>,
    pub ciphers: Vec<String>,
    pub accepts_any_host: bool,
    pub name_rules: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Login {
    pub mechanism: Mechanism,
    pub user: String,
    pub password: Secret,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SaslConfig {
    pub mechanisms: Vec<Mechanism>,
    /// The `user_NAME` options of the listener's JAAS settings.
    pub users: BTreeMap<String, Secret>,
    /// How long a login lasts.
    pub session: Option<Duration>,
}

/// The keys as one listener sees them: its own forms first.
pub(super) struct Keys<'a> {
    pub entries: &'a Entries,
    /// `listener.name.NAME.`, or empty for a client.
    pub prefix: String,
    /// Collects the keys that had an effect.
    pub used: &'a RefCell<BTreeSet<String>>,
}

impl<'a> Keys<'a> {
    fn under(&self, prefix: &str, setting: &Setting) -> Result<Option<&'a Entry>, ConfigError> {
        let key = format!("{prefix}{}", setting.broker_key.expect("a broker's key"));
        let Some(entry) = self.entries.iter().find(|entry| entry.key == key) else { return Ok(None) };
        self.entries.check(entry, setting)?;
        self.used.borrow_mut().insert(key);
        Ok(Some(entry))
    }

    /// Its value may be empty.
    fn written(&self, setting: &Setting) -> Result<Option<&'a Entry>, ConfigError> {
        self.under(&self.prefix, setting)?.map_or_else(|| self.under("", setting), |own| Ok(Some(own)))
    }

    pub fn entry(&self, setting: &Setting) -> Result<Option<&'a Entry>, ConfigError> {
        Ok(self.written(setting)?.filter(|entry| !entry.value.is_empty()))
    }

    fn text(&self, setting: &Setting) -> Result<&'a str, ConfigError> {
        Ok(self.written(setting)?.map_or(setting.default.unwrap_or_default(), |entry| &entry.value))
    }

    fn pem(&self, file: &Setting, inline: &Setting) -> Result<Option<Pem>, ConfigError> {
        match (self.entry(file)?, self.entry(inline)?) {
            (Some(file), Some(inline))
                if file.key.starts_with(&self.prefix) == inline.key.starts_with(&self.prefix) =>
            {
                Err(file.error(format!("{} is set too; keep one of the two", inline.key)))
            }
            (Some(file), inline) if inline.is_none() || file.key.starts_with(&self.prefix) => {
                Ok(Some(Pem::File(file.value.clone().into())))
            }
            (_, inline) => Ok(inline.map(|entry| Pem::Text(Secret(entry.value.clone())))),
        }
    }

    pub fn tls(&self, protocol: Protocol) -> Result<TlsConfig, ConfigError> {
        let chain = self.pem(&table::KEYSTORE, &table::KEYSTORE_CHAIN)?;
        let trust = self.pem(&table::TRUSTSTORE, &table::TRUSTSTORE_CERTIFICATES)?;
        for (store, kind) in [(&chain, &table::KEYSTORE_TYPE), (&trust, &table::TRUSTSTORE_TYPE)] {
            if let Some(entry) =
                self.entry(kind)?.filter(|it| store.is_some() && !it.value.eq_ignore_ascii_case("PEM"))
            {
                return Err(
                    entry.error("weirlog reads only PEM; docs/security.md shows how to convert a store")
                );
            }
        }
        // As in Kafka, a listener with SASL asks for certificates only if its own form of the key says so.
        let client_auth = match protocol.has_sasl {
            true => self.under(&self.prefix, &table::CLIENT_AUTH)?,
            false => self.entry(&table::CLIENT_AUTH)?,
        };
        let list = |setting| Ok(items(self.text(setting)?).map(str::to_owned).collect());
        Ok(TlsConfig {
            key: self.pem(&table::KEY_FILE, &table::KEYSTORE_KEY)?,
            client_auth: match client_auth.map(|entry| (entry, entry.value.to_ascii_lowercase())) {
                None => ClientAuth::None,
                Some((_, value)) if value == "none" => ClientAuth::None,
                Some((entry, value)) if value != "required" && value != "requested" => {
                    return Err(entry.error("expected none, requested or required"));
                }
                Some((entry, _)) if trust.is_none() => {
                    return Err(entry.error(
                        "set ssl.truststore.location to the authority that signs clients' certificates",
                    ));
                }
                Some((_, value)) if value == "required" => ClientAuth::Required,
                Some(_) => ClientAuth::Requested,
            },
            versions: list(&table::TLS_VERSIONS)?,
            ciphers: list(&table::TLS_CIPHERS)?,
            accepts_any_host: matches!(self.text(&table::HOST_CHECK)?, "" | "none"),
            name_rules: self.text(&table::NAME_RULES)?.to_owned(),
            chain,
            trust,
        })
    }

    fn jaas(&self, mechanism: Mechanism) -> Result<Option<(&'a Entry, jaas::Options)>, ConfigError> {
        let prefix = match self.prefix.as_str() {
            "" => String::new(),
            listener => format!("{listener}{}.", mechanism.name().to_ascii_lowercase()),
        };
        let Some(entry) = self.under(&prefix, &table::JAAS)? else { return Ok(None) };
        Ok(Some((entry, jaas::parse(&entry.value).map_err(|problem| entry.error(problem))?)))
    }

    /// The name and password in the JAAS setting of `mechanism`.
    pub fn login(&self, mechanism: Mechanism) -> Result<Option<Login>, ConfigError> {
        let Some((entry, mut options)) = self.jaas(mechanism)? else { return Ok(None) };
        match (options.remove("username"), options.remove("password")) {
            (Some(user), Some(password)) => Ok(Some(Login { mechanism, user: user.0, password })),
            (None, None) => Ok(None),
            _ => Err(entry.error("expected both username and password")),
        }
    }

    /// As `login`, for whichever mechanism has one.
    pub fn any_login(&self, preferred: Option<Mechanism>) -> Result<Option<Login>, ConfigError> {
        preferred.into_iter().chain(Mechanism::ALL).find_map(|it| self.login(it).transpose()).transpose()
    }

    /// Mechanisms that we lack are left out, and named in `warnings`.
    pub fn sasl(&self, warnings: &mut Vec<String>) -> Result<SaslConfig, ConfigError> {
        let names = self.text(&table::MECHANISMS)?;
        let mechanisms: Vec<_> = items(names).filter_map(|name| Mechanism::named(name).ok()).collect();
        if let Some(entry) = self.written(&table::MECHANISMS)? {
            let problem = "weirlog offers only PLAIN, SCRAM-SHA-256 and SCRAM-SHA-512";
            if mechanisms.is_empty() {
                return Err(entry.error(problem));
            }
            warnings.extend((mechanisms.len() < items(names).count()).then(|| entry.warning(problem)));
        }
        let mut users = BTreeMap::new();
        for mechanism in Mechanism::ALL {
            let options = self.jaas(mechanism)?.into_iter().flat_map(|(_, options)| options);
            users.extend(
                options.filter_map(|(key, value)| Some((key.strip_prefix("user_")?.to_owned(), value))),
            );
        }
        let session_ms = self.entry(&table::SESSION_MS)?.and_then(Entry::number).filter(|ms| *ms > 0);
        let session = session_ms.map(|ms| Duration::from_millis(ms as u64).min(super::broker::DURATION_MAX));
        Ok(SaslConfig { mechanisms, users, session })
    }
}
