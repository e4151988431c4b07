//! Kafka keys that must not be ignored: starting anyway would leave data open that the user meant to
//! protect.

use super::entries::Entries;
use super::error::ConfigError;
use super::value::items;

pub(super) fn check_security(entries: &Entries) -> Result<(), ConfigError> {
    for entry in entries.iter().filter(|entry| !entry.value.is_empty()) {
        let is_zero = |count: &str| count.trim().parse() == Ok(0);
        let lacking = match entry.key.as_str() {
            key if key.ends_with("principal.builder.class")
                && !entry.value.ends_with(".DefaultKafkaPrincipalBuilder") =>
            {
                "cannot run a Java class, so ACLs would be held against other names"
            }
            key if key.ends_with("sasl.server.callback.handler.class")
                || key.ends_with("ssl.engine.factory.class") =>
            {
                "cannot run a Java class, so it would not authenticate as that does"
            }
            "create.topic.policy.class.name" | "alter.config.policy.class.name" => {
                "cannot run a Java policy, so it would allow what the policy forbids"
            }

            // A limit of zero connections is how Kafka is told to shut an address out.
            "max.connections.per.ip" | "max.connections.per.ip.overrides"
                if items(&entry.value).filter_map(|item| item.rsplit(':').next()).any(is_zero) =>
            {
                "has no limits by address, so it would admit the clients that this shuts out"
            }
            key if key.starts_with("listener.name.")
                && key.ends_with(".max.connections")
                && is_zero(&entry.value) =>
            {
                "has no limits by listener, so it would admit the clients that this shuts out"
            }
            _ => continue,
        };
        return Err(entry.error(format!("weirlog {lacking}; remove the key to run without it")));
    }
    Ok(())
}
