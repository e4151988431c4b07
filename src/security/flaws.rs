//! What would make callers turn down a listener's certificate, so that the node can say so before they do.

use std::time::SystemTime;

use rustls::RootCertStore;
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use x509_cert::Certificate;
use x509_cert::der::Decode;

use super::channel::failure;

/// Each kind has a place of its own: the dates, the hosts and the authority.
#[derive(Default)]
pub(super) struct Flaws([Option<String>; 3]);

impl Flaws {
    /// `hosts` are those that the node goes by, and `roots` its own trust store.
    pub fn of(
        chain: &[CertificateDer<'_>],
        hosts: &[String],
        roots: Option<&RootCertStore>,
        provider: &CryptoProvider,
    ) -> Self {
        let Some(Ok(own)) = chain.first().map(ParsedCertificate::try_from) else { return Self::default() };
        let untimely = untimely(chain);
        let is_named = |host: &String| {
            ServerName::try_from(&**host).is_ok_and(|host| verify_server_name(&own, &host).is_ok())
        };
        let misnamed = (!hosts.is_empty() && !hosts.iter().any(is_named))
            .then(|| format!("its subjectAltName does not have {}", hosts.join(" or ")));
        // This check fails on the dates too.
        let untrusted = roots.filter(|_| untimely.is_none()).and_then(|roots| {
            let (now, algorithms) = (UnixTime::now(), provider.signature_verification_algorithms.all);
            let error =
                verify_server_cert_signed_by_trust_anchor(&own, roots, &chain[1..], now, algorithms).err()?;
            Some(format!("this node's own trust store does not accept it: {}", failure(error)))
        });
        Self([untimely, misnamed, untrusted])
    }

    pub fn iter(&self) -> impl Iterator<Item = &String> {
        self.0.iter().flatten()
    }

    /// A flaw of a kind that `old` does not have. One that both have is how this site works.
    pub fn beyond(&self, old: &Self) -> Option<&String> {
        self.0.iter().zip(&old.0).find_map(|(new, old)| new.as_ref().filter(|_| old.is_none()))
    }
}

/// When all of the chain is valid.
pub(super) fn lifetime(chain: &[CertificateDer<'_>]) -> Option<(SystemTime, SystemTime)> {
    let parsed = chain.iter().filter_map(|der| Certificate::from_der(der).ok());
    let each = parsed.map(|it| {
        let validity = it.tbs_certificate().validity();
        (validity.not_before.to_system_time(), validity.not_after.to_system_time())
    });
    each.reduce(|(from, until), (other_from, other_until)| (from.max(other_from), until.min(other_until)))
}

fn untimely(chain: &[CertificateDer<'_>]) -> Option<String> {
    let ((from, until), now) = (lifetime(chain)?, SystemTime::now());
    let shown = humantime::format_rfc3339_seconds;
    if now < from {
        Some(format!("it is not valid before {}", shown(from)))
    } else {
        (until < now).then(|| format!("it expired at {}", shown(until)))
    }
}
