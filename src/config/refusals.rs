//! Kafka keys that must not be ignored: starting anyway would leave data open that the user meant to
//! protect, or make a lone broker of a node meant for a cluster.

use super::endpoint::Endpoint;
use super::entries::{Entries, Entry};
use super::error::ConfigError;
use super::value::items;

const ONE_BROKER: &str = "this version of weirlog runs one broker, with no separate controller";

pub(super) fn check_security(entries: &Entries) -> Result<(), ConfigError> {
    for entry in entries.iter().filter(|entry| !entry.value.is_empty()) {
        let is_zero = |count: &str| count.trim().parse() == Ok(0);
        let lacking = match entry.key.as_str() {
            "authorizer.class.name" => "has no authorizer, so every client could do everything",
            "create.topic.policy.class.name" | "alter.config.policy.class.name" => {
                "cannot run a Java policy, so it would allow what the policy forbids"
            }
            "security.inter.broker.protocol" if !entry.value.eq_ignore_ascii_case("PLAINTEXT") => {
                "has no TLS or SASL and speaks only PLAINTEXT"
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

pub(super) fn check_alone(
    entries: &Entries,
    node_id: Option<i32>,
    controller: &[Endpoint],
) -> Result<(), ConfigError> {
    if let Some(entry) = entries.get("process.roles") {
        if !items(&entry.value).all(|role| role == "broker" || role == "controller") {
            return Err(entry.error("expected broker or broker,controller"));
        }
        if !items(&entry.value).any(|role| role == "broker") {
            return Err(entry.error(format!("{ONE_BROKER}; use broker,controller")));
        }
    }
    let others = |entry: &Entry| {
        entry.error(format!("this names another node, but {ONE_BROKER}; remove the key to run alone"))
    };
    if let Some(entry) = entries.get("controller.quorum.voters") {
        let voters: Option<Vec<(i32, Endpoint)>> = items(&entry.value)
            .map(|voter| {
                voter.split_once('@').and_then(|(id, address)| id.parse().ok().zip(address.parse().ok()))
            })
            .collect();
        match voters.ok_or_else(|| entry.error("expected a list of ID@HOST:PORT"))?.as_slice() {
            [] => {}
            [(id, address)] if node_id.map_or_else(|| is_own(address, controller), |own| own == *id) => {}
            _ => return Err(others(entry)),
        }
    }
    if let Some(entry) = entries.get("controller.quorum.bootstrap.servers") {
        let servers: Result<Vec<Endpoint>, String> = items(&entry.value).map(str::parse).collect();
        match servers.map_err(|problem| entry.error(problem))?.as_slice() {
            [] => {}
            [address] if is_own(address, controller) => {}
            _ => return Err(others(entry)),
        }
    }
    Ok(())
}

/// Whether `address` can be one of this node's `controller` endpoints. Names are not
/// resolved, so a controller known only as "every interface" is taken to answer to any name.
fn is_own(address: &Endpoint, controller: &[Endpoint]) -> bool {
    let on_port = || controller.iter().filter(|own| own.port == address.port);
    on_port().any(|own| address.is_loopback() || own.host.eq_ignore_ascii_case(&address.host))
        || (on_port().next().is_some() && on_port().all(Endpoint::is_wildcard))
}
