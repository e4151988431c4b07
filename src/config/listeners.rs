//! Turns Kafka's listener keys into the sockets to open. Every listener it returns is plaintext by the
//! user's own configuration; the controller's listeners are left out.

use super::endpoint::Endpoint;
use super::entries::{Entries, Entry};
use super::error::ConfigError;
use super::table;
use super::value::items;

const PLAINTEXT: &str = "PLAINTEXT";
const PROTOCOLS: [&str; 4] = [PLAINTEXT, "SSL", "SASL_PLAINTEXT", "SASL_SSL"];

/// A socket for clients.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listener {
    /// In upper case.
    pub name: String,
    pub bind: Endpoint,
    /// As in Kafka, an empty host stands for this machine's name and port 0 for the port that was bound.
    pub advertised: Option<Endpoint>,
}

pub(super) fn defaults() -> Vec<Listener> {
    parse(table::LISTENERS.default.unwrap_or_default()).expect("the default listener is well formed")
}

/// The listeners to open. `listen` takes the place of the `listeners` key.
pub(super) fn for_clients(
    entries: &Entries,
    listen: Option<&Endpoint>,
) -> Result<Vec<Listener>, ConfigError> {
    let mut listeners = match (listen, entries.deciding(&table::LISTENERS)) {
        (Some(bind), _) => vec![Listener { name: PLAINTEXT.into(), bind: bind.clone(), advertised: None }],
        (None, Some(entry)) => configured(entries, entry)?,
        (None, None) => defaults(),
    };
    for listener in &listeners {
        check_protocol(entries, &listener.name)?;
    }
    if let Some(entry) = entries.deciding(&table::ADVERTISED_LISTENERS) {
        advertise(entries, entry, &mut listeners)?;
    }
    Ok(listeners)
}

/// Every address, bound or advertised, that the configuration gives this node's controller.
pub(super) fn controller_endpoints(entries: &Entries) -> Vec<Endpoint> {
    [&table::LISTENERS, &table::ADVERTISED_LISTENERS]
        .into_iter()
        .filter_map(|setting| parse(&entries.deciding(setting)?.value).ok())
        .flatten()
        .filter(|listener| is_controller(entries, &listener.name))
        .map(|listener| listener.bind)
        .collect()
}

fn is_controller(entries: &Entries, name: &str) -> bool {
    let names = entries.get("controller.listener.names");
    names.is_some_and(|entry| items(&entry.value).any(|item| item.eq_ignore_ascii_case(name)))
}

fn parse(list: &str) -> Result<Vec<Listener>, String> {
    let is_name = |name: &str| {
        !name.is_empty() && name.bytes().all(|b| b.is_ascii_alphanumeric() || b"_-.".contains(&b))
    };
    let mut listeners: Vec<Listener> = Vec::new();
    for item in items(list) {
        let (name, address) = item
            .split_once("://")
            .filter(|(name, _)| is_name(name))
            .ok_or("expected a list of NAME://HOST:PORT, such as PLAINTEXT://localhost:9092")?;
        let name = name.to_ascii_uppercase();
        if listeners.iter().any(|listener| listener.name == name) {
            return Err(format!("two listeners are named {name}; each needs its own name"));
        }
        let bind = address.parse().map_err(|problem| format!("listener {name}: {problem}"))?;
        listeners.push(Listener { name, bind, advertised: None });
    }
    Ok(listeners)
}

fn configured(entries: &Entries, entry: &Entry) -> Result<Vec<Listener>, ConfigError> {
    let mut listeners = parse(&entry.value).map_err(|problem| entry.error(problem))?;
    for (index, listener) in listeners.iter().enumerate() {
        if listeners[..index].iter().any(|earlier| ports_clash(&earlier.bind, &listener.bind)) {
            return Err(
                entry.error(format!("two listeners use port {}; each needs its own", listener.bind.port))
            );
        }
    }
    listeners.retain(|listener| !is_controller(entries, &listener.name));
    if listeners.is_empty() {
        return Err(entry.error("no listener is for clients; add one such as PLAINTEXT://localhost:9092"));
    }
    Ok(listeners)
}

/// As in Kafka, an IPv4 and an IPv6 address may share a port.
fn ports_clash(a: &Endpoint, b: &Endpoint) -> bool {
    let families_differ = a.ip().zip(b.ip()).is_some_and(|(a, b)| a.is_ipv4() != b.is_ipv4());
    a.port == b.port && a.port != 0 && !families_differ
}

fn check_protocol(entries: &Entries, name: &str) -> Result<(), ConfigError> {
    let map = entries.deciding(&table::PROTOCOL_MAP);
    let mut mapped = None;
    if let Some(map) = map {
        for item in items(&map.value) {
            let (listener, protocol) =
                item.split_once(':').ok_or_else(|| map.error("expected a list of NAME:PROTOCOL"))?;
            if listener.trim().eq_ignore_ascii_case(name) && mapped.replace(protocol.trim()).is_some() {
                return Err(map.error(format!("listener {name} is mapped twice")));
            }
        }
    }
    let protocol = PROTOCOLS.into_iter().find(|known| known.eq_ignore_ascii_case(mapped.unwrap_or(name)));
    let problem = match protocol {
        Some(PLAINTEXT) => return Ok(()),
        Some(protocol) => format!(
            "listener {name} uses {protocol}, but weirlog has no TLS or SASL and will not serve it \
             unprotected; remove it from listeners or make it PLAINTEXT"
        ),
        None => format!(
            "listener {name} has no known security protocol; give it {name}:PLAINTEXT in \
             listener.security.protocol.map"
        ),
    };
    let cause = if mapped.is_some() { map } else { entries.deciding(&table::LISTENERS) };
    Err(cause.expect("a listener that is neither configured nor mapped is PLAINTEXT").error(problem))
}

fn advertise(entries: &Entries, entry: &Entry, listeners: &mut [Listener]) -> Result<(), ConfigError> {
    for Listener { name, bind: address, .. } in parse(&entry.value).map_err(|problem| entry.error(problem))? {
        if is_controller(entries, &name) {
            continue;
        }
        if address.is_wildcard() && !address.host.is_empty() {
            let problem = format!(
                "clients cannot connect to {}; advertise a name or address they can reach",
                address.host
            );
            return Err(entry.error(problem));
        }
        let Some(listener) = listeners.iter_mut().find(|listener| listener.name == name) else {
            let names: Vec<_> = listeners.iter().map(|listener| listener.name.as_str()).collect();
            return Err(
                entry.error(format!("no listener is named {name}; the listeners are {}", names.join(", ")))
            );
        };
        listener.advertised = Some(address);
    }
    Ok(())
}
