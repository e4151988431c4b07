//! A node's security while it runs: whom each listener lets in, and as whom.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use anyhow::Context;
use rustls::ServerConnection;

use super::channel::{Channel, Tls, failure, is_tls_failure};
use super::keys::{Keys, Roles};
use super::sasl::Applicant;
use super::{Access, Acls, CLUSTER_NAME, Caller, Hash, Kind, Operation, Salted, Users, reload};
use crate::config::{ANONYMOUS, BrokerConfig, Login, SaslConfig, SecurityConfig};
use crate::platform::{Platform, Stream, timeout};

/// The default protects nothing.
#[derive(Default)]
pub struct Security {
    pub config: SecurityConfig,
    keys: BTreeMap<String, Arc<Keys>>,
    pub to_quorum: Access,
    pub to_brokers: Access,
    peer_listeners: Vec<String>,
    nodes: OnceLock<Users>,
}

impl Security {
    /// Nodes log in to each other with this, so that no password crosses the network.
    pub const NODE_HASH: Hash = Hash::Sha256;

    /// `host_name` is what a listener on every interface advertises.
    pub fn load(broker: &BrokerConfig, host_name: &str) -> anyhow::Result<Self> {
        let hosts: BTreeSet<_> = broker.listeners.iter().map(|it| it.advertised_on(host_name).host).collect();
        let hosts = Vec::from_iter(hosts);
        let (config, cluster) = (broker.security.clone(), &broker.cluster);
        let peer_listeners = vec![config.quorum_listener.clone(), cluster.inter_broker_listener.clone()];
        let mut keys = BTreeMap::new();
        for (name, tls) in config.listeners.iter().filter_map(|(name, it)| Some((name, it.tls.clone()?))) {
            let roles = Roles {
                serves: Some(hosts.clone()),
                calls: cluster.has_peers() && peer_listeners.contains(name),
            };
            let loaded =
                Keys::load(tls, roles).with_context(|| format!("cannot set up TLS for listener {name}"))?;
            reload::warn_of_flaws(name, &loaded);
            keys.insert(name.clone(), Arc::new(loaded));
        }
        let access = |name: &String| {
            let login = config.listeners.get(name).and_then(|it| it.login.clone());
            let login = login.map(|login| Login { mechanism: Self::NODE_HASH.mechanism(), ..login });
            Access { keys: keys.get(name).cloned(), applicant: login.map(|it| Arc::new(Applicant::new(it))) }
        };
        let (to_quorum, to_brokers) = (access(&peer_listeners[0]), access(&peer_listeners[1]));
        Ok(Self { config, keys, to_quorum, to_brokers, peer_listeners, nodes: OnceLock::new() })
    }

    pub fn keep_reloading(&self) -> io::Result<()> {
        reload::start(self.keys.clone())
    }

    pub fn expiries(&self) -> impl Iterator<Item = (&str, SystemTime)> {
        self.keys.iter().filter_map(|(name, keys)| Some((&**name, keys.current().expires?)))
    }

    pub fn sasl(&self, listener: &str) -> Option<&SaslConfig> {
        self.config.listeners.get(listener)?.sasl.as_ref()
    }

    /// Does a listener's TLS, if it has that. Returns the principal, unless a login replaces it.
    pub async fn admit<P: Platform, S: Stream>(
        &self,
        listener: &str,
        stream: S,
    ) -> io::Result<(Channel<S>, String)> {
        let Some(keys) = self.keys.get(listener) else {
            return Ok((Channel::Plain(stream), ANONYMOUS.into()));
        };
        let config = keys.current().server.clone().expect("an open listener has a certificate");
        let tls = Tls::new(stream, ServerConnection::new(config).map_err(failure)?);
        let handshake = timeout::<P, _>(self.config.login_limit, tls.shake_hands()).await;
        let principal = match handshake.unwrap_or_else(|| Err(io::ErrorKind::TimedOut.into())) {
            Ok(Some(certificate)) if self.sasl(listener).is_none() => {
                let user = keys.rules.user(&certificate);
                user.map(|user| format!("User:{user}"))
                    .map_err(|error| io::Error::new(io::ErrorKind::InvalidData, format!("{error:#}")))
            }
            other => other.map(|_| ANONYMOUS.into()),
        };
        if principal.as_ref().is_err_and(is_tls_failure) {
            // Closing on unread input resets the connection, which could take the alert with it.
            P::sleep(self.config.failure_delay).await;
        }
        Ok((Channel::Tls(tls), principal?))
    }

    /// Whom this node takes for other nodes. They come from its settings, since the metadata needs the nodes first.
    pub async fn nodes<P: Platform>(&self) -> &Users {
        if self.nodes.get().is_none() {
            let mut nodes = Users::new();
            for protection in self.peer_listeners.iter().filter_map(|name| self.config.listeners.get(name)) {
                let listed = protection.sasl.iter().flat_map(|sasl| &sasl.users);
                for (user, password) in
                    listed.chain(protection.login.iter().map(|it| (&it.user, &it.password)))
                {
                    let credential = Salted::new::<P>(Self::NODE_HASH, password).await.credential();
                    nodes.insert(user.clone(), [(Self::NODE_HASH, credential)].into());
                }
            }
            self.nodes.get_or_init(|| nodes);
        }
        self.nodes.get().expect("it has just been set")
    }

    pub fn allows(
        &self,
        acls: &Acls,
        caller: Caller<'_>,
        operation: Operation,
        kind: Kind,
        name: &str,
    ) -> bool {
        self.config.acls.as_ref().is_none_or(|policy| acls.allow(policy, caller, operation, kind, name))
    }

    pub fn allows_as_node(&self, acls: &Acls, caller: Caller<'_>) -> bool {
        self.allows(acls, caller, Operation::ClusterAction, Kind::Cluster, CLUSTER_NAME)
    }
}
