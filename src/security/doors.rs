//! A node's security while it runs: how each listener lets connections in, and how a caller gets in elsewhere.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};
use std::{fmt, io, thread};

use anyhow::Context;
use rustls::pki_types::ServerName;
use rustls::{ClientConnection, ServerConnection};

use super::channel::{Channel, Tls, failure, is_tls_failure};
use super::keys::{Keys, Roles};
use super::sasl::Applicant;
use super::{Acls, CLUSTER_NAME, Caller, Hash, Kind, Operation, Salted, Users};
use crate::config::{ANONYMOUS, BrokerConfig, ClientConfig, Login, SaslConfig, SecurityConfig};
use crate::platform::{Platform, Stream, timeout};

const RELOAD_INTERVAL: Duration = Duration::from_secs(1);

/// What a caller presents. The default is plain text and no login.
#[derive(Clone, Default)]
pub struct Access {
    keys: Option<Arc<Keys>>,
    pub applicant: Option<Arc<Applicant>>,
}

impl Access {
    pub fn new(config: ClientConfig) -> anyhow::Result<Self> {
        let keys = config.tls.map(|tls| Keys::load(tls, Roles { serves: false, calls: true })).transpose()?;
        Ok(Self { keys: keys.map(Arc::new), applicant: config.login.map(|it| Arc::new(Applicant::new(it))) })
    }

    pub fn has_tls(&self) -> bool {
        self.keys.is_some()
    }

    /// Puts TLS on a connection to `host`, if it is to have that.
    pub async fn secure<S: Stream>(&self, stream: S, host: &str) -> io::Result<Channel<S>> {
        let Some(keys) = &self.keys else { return Ok(Channel::Plain(stream)) };
        let config = keys.current().client.clone().expect("these keys were loaded for calling");
        let host = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        let tls = Tls::new(stream, ClientConnection::new(config, host).map_err(failure)?);
        tls.shake_hands().await?;
        Ok(Channel::Tls(tls))
    }
}

impl fmt::Debug for Access {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "Access(TLS: {}, login: {})", self.has_tls(), self.applicant.is_some())
    }
}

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

    pub fn load(broker: &BrokerConfig) -> anyhow::Result<Self> {
        let (config, cluster) = (broker.security.clone(), &broker.cluster);
        let peer_listeners = vec![config.quorum_listener.clone(), cluster.inter_broker_listener.clone()];
        let mut keys = BTreeMap::new();
        for (name, tls) in config.listeners.iter().filter_map(|(name, it)| Some((name, it.tls.clone()?))) {
            let roles = Roles { serves: true, calls: cluster.has_peers() && peer_listeners.contains(name) };
            let loaded =
                Keys::load(tls, roles).with_context(|| format!("cannot set up TLS for listener {name}"))?;
            if let Some(expired) = loaded.current().expires.filter(|time| *time < SystemTime::now()) {
                tracing::warn!(
                    "a certificate of listener {name} expired at {}",
                    humantime::format_rfc3339_seconds(expired)
                );
            }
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

    /// Watches the certificates' files until the process ends. New connections get what is new.
    pub fn keep_reloading(&self) -> io::Result<()> {
        let mut watched: Vec<_> =
            self.keys.clone().into_iter().map(|(name, keys)| (name, keys, 0_u64)).collect();
        if watched.is_empty() {
            return Ok(());
        }
        let watch = move || loop {
            thread::sleep(RELOAD_INTERVAL);
            for (name, keys, failures) in &mut watched {
                let outcome = keys.reload();
                *failures = if outcome.is_ok() { 0 } else { *failures + 1 };
                match outcome {
                    Ok(true) => tracing::info!("listener {name} has new certificates"),
                    // Not at the first failure, since a key and its certificate are replaced one after the other.
                    Err(error) if *failures % 600 == 2 => {
                        tracing::warn!("listener {name} keeps its certificates: {error:#}")
                    }
                    _ => {}
                }
            }
        };
        thread::Builder::new().name("certificates".into()).spawn(watch).map(drop)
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
