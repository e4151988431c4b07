//! How a client or a node gets in at another's listener.

use std::sync::Arc;
use std::{fmt, io};

use rustls::ClientConnection;
use rustls::pki_types::ServerName;

use super::channel::{Channel, Tls, failure};
use super::keys::{Keys, Roles};
use super::sasl::Applicant;
use crate::config::ClientConfig;
use crate::platform::Stream;

/// What a caller presents. The default is plain text and no login.
#[derive(Clone, Default)]
pub struct Access {
    pub(super) keys: Option<Arc<Keys>>,
    pub applicant: Option<Arc<Applicant>>,
}

impl Access {
    pub fn new(config: ClientConfig) -> anyhow::Result<Self> {
        let keys = config.tls.map(|tls| Keys::load(tls, Roles { serves: None, calls: true })).transpose()?;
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
