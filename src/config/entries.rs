//! The keys that the user set, gathered from the file and the command line, each with its origin.
//!
//! Precedence between those sources is settled here; values are not yet checked.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use super::error::{ConfigError, Origin, printable, printable_value};
use super::setting::{Effect, Setting};
use super::{properties, table};

pub(super) const QUOTES: [char; 2] = ['"', '\''];
const FILE_MAX_BYTES: u64 = 1 << 20;

#[derive(Debug)]
pub(super) struct Entry {
    pub key: String,
    pub value: String,
    pub origin: Origin,
}

impl Entry {
    pub fn error(&self, problem: impl Into<String>) -> ConfigError {
        ConfigError::Setting {
            origin: self.origin.clone(),
            key: printable(&self.key),
            value: printable_value(&self.key, &self.value),
            problem: problem.into(),
        }
    }

    /// A line of a pasted key, or of a password file, is read as a key too, and must not be repeated.
    pub fn looks_like_a_setting(&self) -> bool {
        self.key.contains('.') && !self.value.is_empty()
    }

    pub fn number(&self) -> Option<i64> {
        self.value.parse().ok()
    }

    pub fn warning(&self, problem: &str) -> String {
        self.error(problem).to_string()
    }
}

#[derive(Debug, Default)]
pub(super) struct Entries(BTreeMap<String, Entry>);

impl Entries {
    pub fn from_file(path: &Path) -> Result<Self, ConfigError> {
        let origin = |line| Origin::File { path: path.to_owned(), line };
        let bytes = read(path).map_err(|cause| ConfigError::Read { path: path.to_owned(), cause })?;
        let properties = properties::parse(&bytes).map_err(|error| ConfigError::Syntax {
            origin: origin(error.line),
            problem: error.problem.into(),
        })?;
        let mut entries = Self::default();
        for property in properties {
            entries.set(&property.key, &property.value, origin(property.line));
        }
        Ok(entries)
    }

    pub fn from_overrides(overrides: &[String]) -> Result<Self, ConfigError> {
        let origin = Origin::Flag("--override");
        let mut entries = Self::default();
        for text in overrides {
            let Some((key, value)) = text.split_once('=').filter(|(key, _)| !key.trim().is_empty()) else {
                // What follows a mistyped separator may be a secret.
                let key = text.split([' ', ':', '=']).next().unwrap_or_default();
                let problem = format!("expected KEY=VALUE at \"{}\"", printable(key));
                return Err(ConfigError::Syntax { origin, problem });
            };
            entries.set(key.trim(), value.trim(), origin.clone());
        }
        Ok(entries)
    }

    pub fn set(&mut self, key: &str, value: &str, origin: Origin) {
        self.0.insert(key.to_owned(), Entry { key: key.to_owned(), value: value.to_owned(), origin });
    }

    pub fn rename(&mut self, from: &str, to: &str) {
        if let Some(entry) = self.0.remove(from) {
            self.set(to, &entry.value, entry.origin);
        }
    }

    /// Forgets a setting under all of its names.
    pub fn unset(&mut self, setting: &Setting) {
        for alias in setting.broker_keys() {
            self.0.remove(alias.key);
        }
    }

    /// Lets `stronger` win under any name: its `log.retention.hours` displaces our `log.retention.ms`.
    pub fn overlay(&mut self, stronger: Self) {
        for setting in stronger.0.keys().filter_map(|key| table::by_broker_key(key)) {
            self.unset(setting);
        }
        self.0.extend(stronger.0);
    }

    /// The entry for `key`, unless its value is empty.
    pub fn get(&self, key: &str) -> Option<&Entry> {
        self.0.get(key).filter(|entry| !entry.value.is_empty())
    }

    /// The entry that decides `setting`.
    pub fn deciding(&self, setting: &Setting) -> Option<&Entry> {
        setting.broker_keys().find_map(|alias| self.0.get(alias.key))
    }

    pub fn check(&self, entry: &Entry, setting: &Setting) -> Result<Effect, ConfigError> {
        if entry.value.contains("${") && self.get("config.providers").is_some() {
            return Err(entry.error("weirlog does not run config providers; write the value itself"));
        }
        setting.check(&entry.value).map_err(|_| {
            let hint = match &entry.value {
                value if value.starts_with(QUOTES) => " (without quotes)",
                value if value.contains('#') => " (a comment needs a line of its own)",
                _ => "",
            };
            entry.error(format!("expected {}{hint}", setting.kind.accepts()))
        })
    }

    pub fn iter(&self) -> impl Iterator<Item = &Entry> {
        self.0.values()
    }
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(FILE_MAX_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > FILE_MAX_BYTES {
        return Err(io::Error::other("it is over 1 MiB, too large for a properties file"));
    }
    Ok(bytes)
}
