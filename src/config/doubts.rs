//! Warnings about values that are valid and unlikely to do what was meant.

use super::broker::{BrokerConfig, PARTITIONS_PER_REQUEST_MAX};
use super::entries::{Entries, Entry, QUOTES};
use super::error::printable;
use super::listeners::Listener;
use super::protection::{ClientAuth, Mechanism};
use super::table;

pub(super) fn about(entries: &Entries, config: &BrokerConfig) -> Vec<String> {
    let mut warnings = Vec::new();
    let mut warn = |setting, applies: &dyn Fn(&Entry) -> bool, problem| {
        warnings.extend(
            entries.deciding(setting).filter(|entry| applies(entry)).map(|entry| entry.warning(problem)),
        );
    };
    let decorated = |entry: &Entry| entry.value.starts_with(QUOTES) || entry.value.contains(" #");
    for setting in [&table::DATA_DIRS, &table::RACK] {
        warn(setting, &decorated, "quotes and a trailing comment are part of the value");
    }
    warn(
        &table::DATA_DIRS,
        &|entry| entry.value.starts_with('~'),
        "`~` is a name here, not a home directory",
    );
    warn(
        &table::NUM_PARTITIONS,
        &|entry| entry.number() > Some(PARTITIONS_PER_REQUEST_MAX as i64),
        "one request may create 10000 partitions, so topics that rely on this cannot be created",
    );

    warn(
        &table::REPLICATION_FACTOR,
        &|entry| entry.number() > Some(1) && !config.cluster.has_peers(),
        "there is one broker, so topics that rely on this cannot be created",
    );
    let has_others = config.cluster.others(config.node_id).next().is_some();
    warn(
        &table::OFFSETS_REPLICATION_FACTOR,
        &|entry| entry.number() == Some(1) && has_others,
        "a group stops whenever the broker with its offsets does; remove the key to replicate them",
    );
    warn(
        &table::TRANSACTIONS_REPLICATION_FACTOR,
        &|entry| entry.number() == Some(1) && has_others,
        "a transaction stops whenever the broker with its state does; remove the key to replicate it",
    );

    // Kafka's default is every interface, so a file written for it may have no `listeners`.
    let unreachable = entries.deciding(&table::LISTENERS).is_none()
        && config.listeners.iter().any(|listener| {
            listener.bind.is_loopback()
                && listener.advertised.as_ref().is_some_and(|address| !address.is_loopback())
        });
    warn(
        &table::ADVERTISED_LISTENERS,
        &|_| unreachable,
        "the broker listens only on loopback; set listeners to accept clients from other machines",
    );
    let (acls, listeners) = (config.security.acls.as_ref(), config.security.listeners.values());
    warn(
        &table::SUPER_USERS,
        &|entry| acls.is_none() && !entry.value.is_empty(),
        "ACLs are off, so everybody may do everything; set authorizer.class.name",
    );
    warn(
        &table::AUTHORIZER,
        &|_| acls.is_some_and(|it| it.super_users.is_empty() && !it.allows_unnamed),
        "there are no super.users, so only the ACLs that the cluster already has let anybody add one",
    );
    let mut with_tls = listeners.filter_map(|it| it.tls.as_ref()).peekable();
    let asks_nobody = with_tls.peek().is_some() && with_tls.all(|it| it.client_auth == ClientAuth::None);
    warn(
        &table::CLIENT_AUTH,
        &|entry| asks_nobody && entry.value.to_ascii_lowercase().starts_with("req"),
        "no listener asks for certificates; one with SASL needs listener.name.NAME.ssl.client.auth, as in Kafka",
    );
    warnings.extend(zookeeper(entries, config).into_iter().chain(out_of_reach(entries, config)));
    warnings.extend(unprotected(config));
    warnings
}

fn unprotected(config: &BrokerConfig) -> impl Iterator<Item = String> {
    let exposed = config
        .listeners
        .iter()
        .chain(&config.cluster.controller_listener)
        .filter(|it| !it.bind.is_loopback());
    exposed.filter_map(|Listener { name, bind, .. }| {
        let protection = config.security.listeners.get(name).filter(|it| it.tls.is_none());
        let sasl = protection.and_then(|it| it.sasl.as_ref());
        let problem = if !config.security.authenticates(name) {
            "has no authentication, so whoever can reach it is let in"
        } else if sasl.is_some_and(|sasl| sasl.mechanisms.contains(&Mechanism::Plain)) {
            "offers PLAIN without TLS, so passwords cross the network as they are"
        } else {
            return None;
        };
        Some(format!("listener {name} on {bind} {problem}; see docs/security.md"))
    })
}

/// Brokers that found each other through ZooKeeper would each start a cluster of their own.
fn zookeeper(entries: &Entries, config: &BrokerConfig) -> Option<String> {
    let entry = entries.get("zookeeper.connect").filter(|_| !config.cluster.has_peers())?;
    let id = config.node_id.unwrap_or(0);
    let listeners = entries.get("listeners").map_or("PLAINTEXT://:9092", |entry| &entry.value);
    Some(entry.warning(&format!(
        "weirlog does not use ZooKeeper, so this starts a lone broker. To make a cluster, give every broker \
         these lines, with its own node.id and the same voters:\n  \
         node.id={id}\n  \
         listeners={},CONTROLLER://:9093\n  \
         controller.listener.names=CONTROLLER\n  \
         controller.quorum.voters={id}@THIS_HOST:9093,ID@SECOND_HOST:9093,ID@THIRD_HOST:9093",
        printable(listeners)
    )))
}

/// Nodes on other machines cannot call one that gives them a loopback address.
fn out_of_reach(entries: &Entries, config: &BrokerConfig) -> Option<String> {
    let cluster = &config.cluster;
    let remote = cluster.others(config.node_id).find(|address| !address.is_loopback())?;
    let replicating = config.listeners.iter().find(|listener| listener.name == cluster.inter_broker_listener);
    let local = replicating
        .into_iter()
        .chain(&cluster.controller_listener)
        .find(|listener| listener.advertised.as_ref().unwrap_or(&listener.bind).is_loopback())?;
    let entry = entries.get("controller.quorum.voters").or(entries.deciding(&table::BOOTSTRAP_SERVERS))?;
    Some(entry.warning(&format!(
        "if {remote} is another machine, it cannot reach listener {}, whose address is on loopback; set \
         listeners and advertised.listeners",
        local.name
    )))
}
