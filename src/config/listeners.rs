//! Turns Kafka's listener keys into the sockets to open, and finds each one's protocol.

use super::endpoint::Endpoint;
use super::entries::{Entries, Entry};
use super::error::ConfigError;
use super::protection::Protocol;
use super::table;
use super::value::items;

pub(super) const PLAINTEXT: &str = "PLAINTEXT";

/// A socket for clients, or for the quorum.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listener {
    /// In upper case.
    pub name: String,
    pub bind: Endpoint,
    /// As in Kafka, an empty host stands for this machine's name and port 0 for the port that was bound.
    pub advertised: Option<Endpoint>,
}

impl Listener {
    /// What callers are told on a machine named `host_name`. Its port may still be 0.
    pub fn advertised_on(&self, host_name: &str) -> Endpoint {
        let address = self.advertised.as_ref().unwrap_or(&self.bind);
        let host = if address.is_wildcard() { host_name } else { &address.host };
        Endpoint { host: host.to_owned(), port: address.port }
    }
}

pub(super) fn defaults() -> Vec<Listener> {
    parse(table::LISTENERS.default.unwrap_or_default()).expect("the default listener is well formed")
}

/// The listeners for clients, of which there may be none. `listen` takes the place of the `listeners` key.
pub(super) fn for_clients(
    entries: &Entries,
    listen: Option<&Endpoint>,
) -> Result<Vec<Listener>, ConfigError> {
    let mut listeners = match (listen, entries.deciding(&table::LISTENERS)) {
        (Some(bind), _) => vec![Listener { name: PLAINTEXT.into(), bind: bind.clone(), advertised: None }],
        (None, Some(entry)) => configured(entry)?,
        (None, None) => defaults(),
    };
    listeners.retain(|listener| listen.is_some() || !is_controller(entries, &listener.name));
    for listener in &listeners {
        protocol(entries, &listener.name)?;
    }
    advertise(entries, &mut listeners, |name| !is_controller(entries, name))?;
    Ok(listeners)
}

/// The first of `controller.listener.names` that `listeners` has. Its protocol is not checked yet.
pub(super) fn for_controller(entries: &Entries) -> Result<Option<Listener>, ConfigError> {
    let Some(entry) = entries.deciding(&table::LISTENERS) else { return Ok(None) };
    let listeners = configured(entry)?;
    let named = |name: &str| listeners.iter().find(|listener| listener.name.eq_ignore_ascii_case(name));
    let Some(first) = controller_names(entries).find_map(named) else { return Ok(None) };
    let mut listener = first.clone();
    advertise(entries, std::slice::from_mut(&mut listener), |name| name == first.name)?;
    Ok(Some(listener))
}

/// Forgets the addresses that are advertised to clients, and keeps the controller's.
pub(super) fn unadvertise_clients(entries: &mut Entries) {
    let Some(entry) = entries.deciding(&table::ADVERTISED_LISTENERS) else { return };
    let stays = |item: &&str| item.split_once("://").is_some_and(|(name, _)| is_controller(entries, name));
    let kept = items(&entry.value).filter(stays).collect::<Vec<_>>().join(",");
    let (key, origin) = (entry.key.clone(), entry.origin.clone());
    entries.unset(&table::ADVERTISED_LISTENERS);
    if !kept.is_empty() {
        entries.set(&key, &kept, origin);
    }
}

pub(super) fn controller_names(entries: &Entries) -> impl Iterator<Item = &str> {
    entries.deciding(&table::CONTROLLER_LISTENER_NAMES).into_iter().flat_map(|entry| items(&entry.value))
}

fn is_controller(entries: &Entries, name: &str) -> bool {
    controller_names(entries).any(|item| item.eq_ignore_ascii_case(name))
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

fn configured(entry: &Entry) -> Result<Vec<Listener>, ConfigError> {
    let listeners = parse(&entry.value).map_err(|problem| entry.error(problem))?;
    for (index, listener) in listeners.iter().enumerate() {
        if listeners[..index].iter().any(|earlier| ports_clash(&earlier.bind, &listener.bind)) {
            return Err(
                entry.error(format!("two listeners use port {}; each needs its own", listener.bind.port))
            );
        }
    }
    Ok(listeners)
}

/// As in Kafka, an IPv4 and an IPv6 address may share a port.
pub(super) fn ports_clash(a: &Endpoint, b: &Endpoint) -> bool {
    let families_differ = a.ip().zip(b.ip()).is_some_and(|(a, b)| a.is_ipv4() != b.is_ipv4());
    a.port == b.port && a.port != 0 && !families_differ
}

/// `--listen` must not open without protection what the settings protect.
pub(super) fn check_replaceable(entries: &Entries) -> Result<(), ConfigError> {
    let Some(entry) = entries.deciding(&table::LISTENERS) else { return Ok(()) };
    let is_protected = |name: &str| protocol(entries, name).is_ok_and(|(it, _)| it != Protocol::default());
    let listeners = parse(&entry.value).unwrap_or_default();
    match listeners.iter().find(|it| !is_controller(entries, &it.name) && is_protected(&it.name)) {
        Some(Listener { name, .. }) => Err(entry.error(format!(
            "--listen would replace listener {name} with one that has no protection; use --override listeners=... alone"
        ))),
        None => Ok(()),
    }
}

/// A listener's protocol, and the entry that decides it.
pub(super) fn protocol<'a>(
    entries: &'a Entries,
    name: &str,
) -> Result<(Protocol, Option<&'a Entry>), ConfigError> {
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
    let cause = match mapped {
        Some(_) => map,
        None if is_controller(entries, name) => entries.deciding(&table::CONTROLLER_LISTENER_NAMES),
        None => [&table::LISTENERS, &table::INTER_BROKER_LISTENER, &table::CONTROLLER_LISTENER_NAMES]
            .into_iter()
            .find_map(|setting| entries.deciding(setting)),
    };
    match Protocol::named(mapped.unwrap_or(name)) {
        Some(protocol) => Ok((protocol, cause)),
        // As in Kafka, a controller listener needs no entry in the map.
        None if mapped.is_none() && is_controller(entries, name) => Ok((Protocol::default(), cause)),
        None => {
            Err(cause.expect("a listener that is neither configured nor mapped is PLAINTEXT").error(format!(
                "listener {name} has no known security protocol; give it one, such as {name}:PLAINTEXT, in \
             listener.security.protocol.map, or name it in controller.listener.names"
            )))
        }
    }
}

/// Gives `listeners` the advertised addresses whose names `concerns` picks.
fn advertise(
    entries: &Entries,
    listeners: &mut [Listener],
    concerns: impl Fn(&str) -> bool,
) -> Result<(), ConfigError> {
    let Some(entry) = entries.deciding(&table::ADVERTISED_LISTENERS) else { return Ok(()) };
    for Listener { name, bind: address, .. } in parse(&entry.value).map_err(|problem| entry.error(problem))? {
        if !concerns(&name) {
            continue;
        }
        if address.is_wildcard() && !address.host.is_empty() {
            let problem = format!(
                "others cannot connect to {}; advertise a name or address they can reach",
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
