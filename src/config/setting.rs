//! One row of the settings table: its names, type and default, and how far weirlog honours it.

use super::value::{Kind, Value};

/// What a valid value does here.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Effect {
    Applied,
    /// It is accepted and changes nothing, for this reason.
    None(&'static str),
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Support {
    Full,
    /// No value has an effect.
    Ignored {
        why: &'static str,
    },
    /// Values other than the default have no effect.
    OthersIgnored {
        why: &'static str,
    },
    /// Values other than the default are invalid.
    OthersRefused {
        why: &'static str,
    },
}

/// Where a broker key can be set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Scope {
    /// At the start.
    Fixed,
    /// At the start, and by clients for one broker or for all.
    Dynamic,
    /// Only by clients, for one broker. The controller acts on it, and cannot see another node's file.
    RunningBroker,
}

/// A broker key that stands in when the ones before it are unset.
/// One of its units is `scale` of the setting's.
#[derive(Clone, Copy, Debug)]
pub(super) struct Alias {
    pub key: &'static str,
    pub scale: i64,
}

#[derive(Debug)]
pub(super) struct Setting {
    pub broker_key: Option<&'static str>,
    pub aliases: &'static [Alias],
    pub topic_key: Option<&'static str>,
    pub kind: Kind,
    pub default: Option<&'static str>,
    pub support: Support,
    pub scope: Scope,
    /// It has an effect only if a listener or the authorizer reads it.
    pub is_for_security: bool,
    pub help: &'static str,
}

impl Setting {
    const fn new(kind: Kind) -> Self {
        Self {
            broker_key: None,
            aliases: &[],
            topic_key: None,
            kind,
            default: None,
            support: Support::Full,
            scope: Scope::Fixed,
            is_for_security: false,
            help: "",
        }
    }

    pub const fn broker(key: &'static str, kind: Kind) -> Self {
        Self { broker_key: Some(key), ..Self::new(kind) }
    }

    pub const fn security(key: &'static str, kind: Kind) -> Self {
        Self { is_for_security: true, ..Self::broker(key, kind) }
    }

    pub const fn topic(key: &'static str, kind: Kind) -> Self {
        Self { topic_key: Some(key), ..Self::new(kind) }
    }

    /// Names the broker key that topics inherit this setting from.
    pub const fn inherits(self, key: &'static str) -> Self {
        Self { broker_key: Some(key), ..self.dynamic() }
    }

    pub const fn dynamic(self) -> Self {
        Self { scope: Scope::Dynamic, ..self }
    }

    pub const fn only_on_a_running_broker(self) -> Self {
        Self { scope: Scope::RunningBroker, ..self }
    }

    pub const fn or(self, aliases: &'static [Alias]) -> Self {
        Self { aliases, ..self }
    }

    pub const fn default(self, text: &'static str) -> Self {
        Self { default: Some(text), ..self }
    }

    pub const fn help(self, help: &'static str) -> Self {
        Self { help, ..self }
    }

    pub const fn ignored(self, why: &'static str) -> Self {
        Self { support: Support::Ignored { why }, ..self }
    }

    pub const fn others_ignored(self, why: &'static str) -> Self {
        Self { support: Support::OthersIgnored { why }, ..self }
    }

    pub const fn others_refused(self, why: &'static str) -> Self {
        Self { support: Support::OthersRefused { why }, ..self }
    }

    /// Every broker key, strongest first.
    pub fn broker_keys(&self) -> impl Iterator<Item = Alias> {
        self.broker_key.map(|key| Alias { key, scale: 1 }).into_iter().chain(self.aliases.iter().copied())
    }

    /// The broker key that clients may set while the broker runs.
    pub fn dynamic_key(&self) -> Option<&'static str> {
        self.broker_key.filter(|_| self.scope != Scope::Fixed)
    }

    pub fn check(&self, text: &str) -> Result<Effect, String> {
        let value = self.kind.parse(text)?;
        let is_default = self.default_value() == Some(value);
        match self.support {
            Support::Ignored { why } => Ok(Effect::None(why)),
            Support::OthersIgnored { why } if !is_default => Ok(Effect::None(why)),
            Support::OthersRefused { why } if !is_default => Err(why.to_owned()),
            _ => Ok(Effect::Applied),
        }
    }

    pub fn default_value(&self) -> Option<Value> {
        self.kind.parse(self.default?).ok()
    }

    /// The help, followed by the limits of our support.
    pub fn documentation(&self) -> String {
        let limit = match self.support {
            Support::Full => String::new(),
            Support::Ignored { why } => format!("No effect: {why}."),
            Support::OthersIgnored { why } => format!("Only the default has an effect: {why}."),
            Support::OthersRefused { why } => format!("Only the default is accepted: {why}."),
        };
        format!("{} {limit}", self.help).trim().to_owned()
    }
}
