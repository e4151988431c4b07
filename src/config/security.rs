//! A node's security: the protection of each listener, how the node calls its peers, and who may do what.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use super::broker::BrokerConfig;
use super::entries::Entries;
use super::error::{ConfigError, printable};
use super::layers::Layers;
use super::protection::{ClientAuth, Keys, Login, Mechanism, Protocol, SaslConfig, TlsConfig};
use super::setting::Setting;
use super::{listeners, table};

/// Whoever has not authenticated.
pub const ANONYMOUS: &str = "User:ANONYMOUS";

const AUTHORIZERS: [&str; 2] =
    ["org.apache.kafka.metadata.authorizer.StandardAuthorizer", "kafka.security.authorizer.AclAuthorizer"];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Protection {
    pub tls: Option<TlsConfig>,
    pub sasl: Option<SaslConfig>,
    /// With which this node logs in to the same listener of other nodes.
    pub login: Option<Login>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct AclPolicy {
    pub super_users: BTreeSet<String>,
    /// Whether a resource that no ACL names is open to all.
    pub allows_unnamed: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct SecurityConfig {
    /// By name. A listener that is absent has no protection.
    pub listeners: BTreeMap<String, Protection>,
    /// The name under which the quorum's calls are protected, even on a node that has no such listener.
    pub quorum_listener: String,
    /// `None` lets everybody do everything.
    pub acls: Option<AclPolicy>,
    /// A name, and the file with its password.
    pub first_user: Option<(String, PathBuf)>,
    pub login_limit: Duration,
    pub login_frame_max_bytes: usize,
    pub failure_delay: Duration,
}

impl SecurityConfig {
    /// The limits of `layers`, with nothing protected.
    pub(super) fn open(layers: &Layers<'_>) -> Self {
        Self {
            listeners: BTreeMap::new(),
            quorum_listener: Protocol::default().name().into(),
            acls: None,
            first_user: None,
            login_limit: Duration::from_millis(layers.get(&table::LOGIN_LIMIT_MS)),
            login_frame_max_bytes: layers.get(&table::LOGIN_FRAME_MAX_BYTES),
            failure_delay: Duration::from_millis(layers.get(&table::FAILURE_DELAY_MS)),
        }
    }

    pub fn authenticates(&self, listener: &str) -> bool {
        self.listeners.get(listener).is_some_and(|it| {
            it.sasl.is_some() || it.tls.as_ref().is_some_and(|tls| tls.client_auth == ClientAuth::Required)
        })
    }
}

impl Default for SecurityConfig {
    fn default() -> Self {
        Self::open(&Layers(&[]))
    }
}

/// Fills in the security of `config`, whose listeners are known. Returns the keys that had an effect.
pub(super) fn resolve(
    entries: &Entries,
    config: &mut BrokerConfig,
    warnings: &mut Vec<String>,
) -> Result<BTreeSet<String>, ConfigError> {
    let (used, cluster) = (RefCell::default(), &config.cluster);
    let keys = |prefix| Keys { entries, prefix, used: &used };
    let (common, security) = (keys(String::new()), &mut config.security);
    let named = listeners::controller_names(entries).next().filter(|_| cluster.has_peers());
    security.quorum_listener = match (&cluster.controller_listener, named) {
        (Some(own), _) => own.name.clone(),
        (None, Some(name)) => printable(name).to_ascii_uppercase(),
        (None, None) => cluster.inter_broker_listener.clone(),
    };

    let opened: BTreeSet<_> =
        config.listeners.iter().chain(&cluster.controller_listener).map(|it| &it.name).collect();
    let quorum = security.quorum_listener.clone();
    for name in opened.iter().copied().chain(cluster.has_peers().then_some(&quorum)).collect::<BTreeSet<_>>()
    {
        let (protocol, cause) = listeners::protocol(entries, name)?;
        let Some(cause) = cause.filter(|_| protocol != Protocol::default()) else { continue };
        let own = keys(format!("listener.name.{}.", name.to_ascii_lowercase()));
        let mut protection = Protection {
            tls: protocol.has_tls.then(|| own.tls(protocol)).transpose()?,
            sasl: protocol.has_sasl.then(|| own.sasl(warnings)).transpose()?,
            login: None,
        };
        let lacks = |what: &str| cause.error(format!("listener {name} uses {}; {what}", protocol.name()));
        if opened.contains(name) && protection.tls.as_ref().is_some_and(|tls| tls.chain.is_none()) {
            return Err(lacks("set ssl.keystore.location to a PEM file with its key and certificates"));
        }
        if protocol.has_sasl
            && cluster.has_peers()
            && [&quorum, &cluster.inter_broker_listener].contains(&name)
        {
            let setting =
                if *name == quorum { &table::CONTROLLER_MECHANISM } else { &table::BROKER_MECHANISM };
            protection.login = own.any_login(mechanism(&common, setting)?)?;
            if protection.login.is_none() && cluster.others(config.node_id).next().is_some() {
                let key = format!("{}scram-sha-512.sasl.jaas.config", own.prefix);
                return Err(lacks(&format!("give the username and password of the nodes in {key}")));
            }
        }
        security.listeners.insert(name.clone(), protection);
    }
    security.acls = acl_policy(&common)?;
    security.first_user = match (common.entry(&table::FIRST_USER)?, common.entry(&table::FIRST_PASSWORD)?) {
        (Some(user), Some(file)) => Some((user.value.clone(), file.value.clone().into())),
        (Some(one), None) | (None, Some(one)) => {
            return Err(one.error("set both weirlog.first.user and weirlog.first.user.password.file"));
        }
        (None, None) => None,
    };
    check_peers(entries, config, warnings)?;
    Ok(used.into_inner())
}

fn mechanism(keys: &Keys<'_>, setting: &Setting) -> Result<Option<Mechanism>, ConfigError> {
    keys.entry(setting)?
        .map(|entry| Mechanism::named(&entry.value).map_err(|problem| entry.error(problem)))
        .transpose()
}

fn acl_policy(keys: &Keys<'_>) -> Result<Option<AclPolicy>, ConfigError> {
    let Some(entry) = keys.entry(&table::AUTHORIZER)? else { return Ok(None) };
    if !AUTHORIZERS.contains(&&*entry.value) {
        return Err(entry
            .error(format!("weirlog cannot run a Java class, and stands in only for {}", AUTHORIZERS[0])));
    }
    let mut super_users = BTreeSet::new();
    if let Some(entry) = keys.entry(&table::SUPER_USERS)? {
        for principal in entry.value.split(';').map(str::trim).filter(|it| !it.is_empty()) {
            if !principal.starts_with("User:") || principal.contains(",User:") {
                return Err(
                    entry.error("expected principals with semicolons between, as in User:admin;User:CN=node")
                );
            }
            super_users.insert(principal.to_owned());
        }
    }
    let allows_unnamed =
        keys.entry(&table::ALLOW_UNNAMED)?.is_some_and(|it| it.value.eq_ignore_ascii_case("true"));
    Ok(Some(AclPolicy { super_users, allows_unnamed }))
}

/// Finds what would keep the nodes from reaching each other.
fn check_peers(
    entries: &Entries,
    config: &BrokerConfig,
    warnings: &mut Vec<String>,
) -> Result<(), ConfigError> {
    let (cluster, security) = (&config.cluster, &config.security);
    if cluster.others(config.node_id).next().is_none() {
        return Ok(());
    }
    let (quorum, replication) = (&security.quorum_listener, &cluster.inter_broker_listener);
    if cluster.controller_listener.is_none() {
        let (ours, theirs) =
            (listeners::protocol(entries, replication)?, listeners::protocol(entries, quorum)?);
        if let Some(cause) = theirs.1.or(ours.1).filter(|_| ours.0 != theirs.0) {
            return Err(cause.error(format!(
                "listener {quorum} uses {}, and the controller calls a node without that listener at {replication}, \
                 which uses {}; give both one protocol, or add {quorum} to listeners and remove process.roles",
                theirs.0.name(),
                ours.0.name()
            )));
        }
    }
    let Some((policy, entry)) = security.acls.as_ref().zip(entries.deciding(&table::AUTHORIZER)) else {
        return Ok(());
    };
    for name in BTreeSet::from([quorum, if cluster.is_broker { replication } else { quorum }]) {
        let protection = security.listeners.get(name);
        let has_certificate =
            protection.and_then(|it| it.tls.as_ref()).is_some_and(|it| it.client_auth != ClientAuth::None);
        let principal = match protection.and_then(|it| it.login.as_ref()) {
            Some(login) => format!("User:{}", login.user),
            None if has_certificate => continue,
            None => ANONYMOUS.to_owned(),
        };
        if !policy.allows_unnamed && !policy.super_users.contains(&principal) {
            let principal = printable(&principal);
            warnings.push(
                entry.warning(&format!(
                    "nodes call listener {name} as {principal}, which is not in super.users"
                )),
            );
        }
    }
    Ok(())
}
