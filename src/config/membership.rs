//! Reads a node's roles, listeners and quorum together, since each limits the others.

use super::broker::BrokerConfig;
use super::cluster::{ClusterConfig, VOTERS_MAX};
use super::endpoint::Endpoint;
use super::entries::{Entries, Entry};
use super::error::ConfigError;
use super::listeners::{self, Listener, PLAINTEXT};
use super::table;
use super::value::items;
use crate::types::NodeId;

const HOW_TO_LISTEN: &str =
    "add one such as CONTROLLER://:9093 to listeners, and name it in controller.listener.names";

/// `process.roles`, where it leaves one of the two out.
#[derive(Clone, Copy)]
enum Roles<'a> {
    Both,
    OnlyBroker(&'a Entry),
    OnlyController(&'a Entry),
}

/// Fills in the listeners and the quorum of `config`, and returns what the operator should hear. `written` is
/// the controller listener that the file has before any override.
pub(super) fn resolve(
    entries: &Entries,
    listen: Option<&Endpoint>,
    written: Option<Listener>,
    config: &mut BrokerConfig,
) -> Result<Vec<String>, ConfigError> {
    let roles = roles(entries);
    let is_only_broker = matches!(roles, Roles::OnlyBroker(_));
    let controller = listeners::for_controller(entries)?.filter(|_| !is_only_broker || listen.is_none());
    let own = controller.clone().or(written).filter(|_| !is_only_broker);
    let is_own = |address: &Endpoint| own.as_ref().is_some_and(|own| reaches(address, own));

    let cluster = &mut config.cluster;
    cluster.is_broker = !matches!(roles, Roles::OnlyController(_));
    cluster.controller_listener = controller;
    cluster.voters = voters(entries, config.node_id, is_own)?;
    cluster.bootstrap_servers = bootstrap_servers(entries, config.node_id, is_own)?;
    let mut notices = Vec::new();
    if listen.is_some() && cluster.is_broker && cluster.others(config.node_id).next().is_none() {
        cluster.voters.clear();
        notices.extend(cluster.controller_listener.take().map(|listener| {
            format!("with --listen, listener {} is not opened, so no other node can join", listener.name)
        }));
    }
    take_seat(entries, roles, config.node_id, cluster)?;
    notices.extend(check_controller_listener(entries, listen, cluster)?);
    check_timings(entries, cluster)?;

    config.listeners = listeners::for_clients(entries, listen)?;
    check_roles(entries, roles, config)?;
    if config.cluster.is_broker {
        // `--listen` has replaced the listener that the key names.
        let given = |setting| entries.deciding(setting).filter(|it| listen.is_none() && !it.value.is_empty());
        let named = match (given(&table::INTER_BROKER_LISTENER), given(&table::INTER_BROKER_PROTOCOL)) {
            (Some(name), Some(entry))
                if !listeners::protocol(entries, &name.value)
                    .is_ok_and(|it| it.0.name().eq_ignore_ascii_case(&entry.value)) =>
            {
                return Err(entry.error("inter.broker.listener.name says otherwise; keep one of the two"));
            }
            (name, protocol) => name.or(protocol),
        };
        config.cluster.inter_broker_listener = inter_broker_listener(named, &config.listeners)?;
    }
    Ok(notices)
}

fn roles(entries: &Entries) -> Roles<'_> {
    let Some(entry) = entries.deciding(&table::ROLES) else { return Roles::Both };
    match ["broker", "controller"].map(|role| items(&entry.value).any(|item| item == role)) {
        [true, false] => Roles::OnlyBroker(entry),
        [false, true] => Roles::OnlyController(entry),
        _ => Roles::Both,
    }
}

/// Whether `address` surely leads to `listener`. A doubt counts as no: a node that took another's address for
/// its own would found a second cluster.
fn reaches(address: &Endpoint, listener: &Listener) -> bool {
    let is_localhost = |it: &Endpoint| {
        ["localhost", "127.0.0.1", "::1"].iter().any(|host| it.host.eq_ignore_ascii_case(host))
    };
    let equals = |own: &Endpoint| {
        own.port == address.port
            && (own.host.eq_ignore_ascii_case(&address.host) || (is_localhost(own) && is_localhost(address)))
    };
    let Listener { bind, advertised, .. } = listener;
    equals(bind)
        || advertised.as_ref().is_some_and(equals)
        || (bind.is_wildcard() && bind.port == address.port && address.is_loopback())
}

fn callable(entry: &Entry, text: &str) -> Result<Endpoint, ConfigError> {
    let address: Endpoint = text.parse().map_err(|problem: String| entry.error(problem))?;
    if address.is_wildcard() || address.port == 0 {
        return Err(entry.error(format!("nodes cannot connect to {address}; give a host and a port")));
    }
    Ok(address)
}

fn required_id(entry: &Entry, node_id: Option<i32>) -> Result<NodeId, ConfigError> {
    node_id.map(NodeId).ok_or_else(|| entry.error("each node of a cluster needs its own node.id; set one"))
}

fn voters(
    entries: &Entries,
    node_id: Option<i32>,
    is_own: impl Fn(&Endpoint) -> bool,
) -> Result<Vec<(NodeId, Endpoint)>, ConfigError> {
    let mut voters: Vec<(NodeId, Endpoint)> = Vec::new();
    let Some(entry) = entries.deciding(&table::VOTERS) else { return Ok(voters) };
    for item in items(&entry.value) {
        let (id, address) = item
            .split_once('@')
            .and_then(|(id, address)| Some((NodeId(id.parse().ok().filter(|id| *id >= 0)?), address)))
            .ok_or_else(|| entry.error("expected a list of ID@HOST:PORT"))?;
        let (address, me) = (callable(entry, address)?, required_id(entry, node_id)?);
        let problem = if voters.len() == VOTERS_MAX {
            format!("a quorum has at most {VOTERS_MAX} voters; nodes that are not listed join all the same")
        } else if voters.iter().any(|voter| voter.0 == id) {
            format!("voter {id} is listed twice")
        } else if voters.iter().any(|voter| voter.1 == address) {
            format!("{address} is listed twice")
        } else if id != me && is_own(&address) {
            format!("voter {id} has this node's address, but node.id is {me}")
        } else {
            voters.push((id, address));
            continue;
        };
        return Err(entry.error(problem));
    }
    Ok(voters)
}

fn bootstrap_servers(
    entries: &Entries,
    node_id: Option<i32>,
    is_own: impl Fn(&Endpoint) -> bool,
) -> Result<Vec<Endpoint>, ConfigError> {
    const SERVERS_MAX: usize = 100;
    let mut servers = Vec::new();
    let Some(entry) = entries.deciding(&table::BOOTSTRAP_SERVERS) else { return Ok(servers) };
    if items(&entry.value).count() > SERVERS_MAX {
        return Err(entry.error(format!("expected at most {SERVERS_MAX} addresses")));
    }
    for item in items(&entry.value) {
        let address = callable(entry, item)?;
        if !is_own(&address) && !servers.contains(&address) {
            required_id(entry, node_id)?;
            servers.push(address);
        }
    }
    Ok(servers)
}

/// Checks that this node can vote, if it is listed, and lets the list say where it is reached.
fn take_seat(
    entries: &Entries,
    roles: Roles<'_>,
    node_id: Option<i32>,
    cluster: &mut ClusterConfig,
) -> Result<(), ConfigError> {
    let seat = cluster.voters.iter().find(|(id, _)| Some(id.0) == node_id);
    let Some(((id, address), list)) = seat.zip(entries.deciding(&table::VOTERS)) else { return Ok(()) };
    if let Roles::OnlyBroker(entry) = roles {
        let problem =
            format!("node {id} is in {}; use broker,controller, or take it off that list", list.key);
        return Err(entry.error(problem));
    }
    let Some(listener) = &mut cluster.controller_listener else {
        return Err(
            list.error(format!("node {id} is listed, and has no controller listener; {HOW_TO_LISTEN}"))
        );
    };
    listener.advertised.get_or_insert_with(|| address.clone());
    Ok(())
}

/// Returns a notice if there are further controller listeners, which stay closed.
fn check_controller_listener(
    entries: &Entries,
    listen: Option<&Endpoint>,
    cluster: &ClusterConfig,
) -> Result<Option<String>, ConfigError> {
    let Some(listener) = &cluster.controller_listener else {
        return Ok(None);
    };
    if let Some((listen, entry)) = listen.zip(entries.deciding(&table::LISTENERS))
        && listeners::ports_clash(listen, &listener.bind)
    {
        return Err(entry.error(format!("listener {} has the port of --listen", listener.name)));
    }
    let has_more = listeners::controller_names(entries).count() > 1;
    Ok(has_more.then(|| format!("of controller.listener.names, only {} is opened", listener.name)))
}

/// A session shorter than two heartbeats would fence a healthy broker.
fn check_timings(entries: &Entries, cluster: &ClusterConfig) -> Result<(), ConfigError> {
    let [heartbeat_ms, session_ms] =
        [cluster.heartbeat_interval, cluster.session_timeout].map(|it| it.as_millis());
    let entry = entries.deciding(&table::BROKER_SESSION_TIMEOUT_MS);
    match entry.or(entries.deciding(&table::HEARTBEAT_INTERVAL_MS)) {
        Some(entry) if session_ms < 2 * heartbeat_ms => Err(entry.error(format!(
            "broker.session.timeout.ms is {session_ms}, and must be at least twice \
             broker.heartbeat.interval.ms, which is {heartbeat_ms}"
        ))),
        _ => Ok(()),
    }
}

fn check_roles(entries: &Entries, roles: Roles<'_>, config: &BrokerConfig) -> Result<(), ConfigError> {
    match (roles, &config.cluster.controller_listener, config.listeners.first()) {
        (Roles::OnlyController(entry), None, _) => {
            Err(entry.error(format!("this node has no controller listener; {HOW_TO_LISTEN}")))
        }
        (Roles::OnlyController(entry), _, Some(client)) => Err(entry.error(format!(
            "such a node serves no clients; use broker,controller, or remove listener {}",
            client.name
        ))),
        (Roles::OnlyController(_), ..) => Ok(()),
        (Roles::OnlyBroker(entry), Some(listener), _) => Err(entry.error(format!(
            "listeners has the controller listener {}; use broker,controller, or remove that listener",
            listener.name
        ))),
        (_, _, None) => {
            let entry =
                entries.deciding(&table::LISTENERS).or(entries.deciding(&table::CONTROLLER_LISTENER_NAMES));
            let entry = entry.expect("the default listener is for clients");
            Err(entry.error("no listener is for clients; add one such as PLAINTEXT://localhost:9092"))
        }
        _ => Ok(()),
    }
}

/// `listeners` is not empty.
fn inter_broker_listener(named: Option<&Entry>, listeners: &[Listener]) -> Result<String, ConfigError> {
    let find = |name: &str| listeners.iter().find(|listener| listener.name.eq_ignore_ascii_case(name));
    let listener = match named {
        None => find(PLAINTEXT).unwrap_or(&listeners[0]),
        Some(entry) => find(&entry.value).ok_or_else(|| {
            let names: Vec<_> = listeners.iter().map(|listener| listener.name.as_str()).collect();
            entry.error(format!("expected a listener for clients: {}", names.join(", ")))
        })?,
    };
    Ok(listener.name.clone())
}
