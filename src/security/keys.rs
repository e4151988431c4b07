//! A listener's or a client's certificates, turned into rustls's settings, and read again when their files change.

use std::fs::File;
use std::io::Read;
use std::sync::{Arc, RwLock};
use std::time::SystemTime;

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{Resumption, WebPkiServerVerifier};
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use rustls::version::{TLS12, TLS13};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, ServerConfig,
    SignatureScheme,
};

use super::flaws::{Flaws, lifetime};
use super::names::NameRules;
use crate::config::{ClientAuth, Pem, TlsConfig};

const FILE_MAX_BYTES: u64 = 4 << 20;

/// The ends of connections that the keys are for.
pub(super) struct Roles {
    /// The hosts that the node goes by, if they are for a listener.
    pub serves: Option<Vec<String>>,
    pub calls: bool,
}

pub(super) struct Keys {
    config: TlsConfig,
    roles: Roles,
    pub rules: NameRules,
    loaded: RwLock<Arc<Loaded>>,
}

pub(super) struct Loaded {
    texts: Texts,
    pub server: Option<Arc<ServerConfig>>,
    pub client: Option<Arc<ClientConfig>>,
    /// When the first certificate of the chain to expire does.
    pub expires: Option<SystemTime>,
    pub flaws: Flaws,
}

/// What the sources held.
#[derive(PartialEq)]
struct Texts {
    chain: Option<Text>,
    key: Option<Text>,
    trust: Option<Text>,
}

#[derive(PartialEq)]
struct Text {
    origin: String,
    pem: String,
}

impl Keys {
    pub fn load(config: TlsConfig, roles: Roles) -> Result<Self> {
        let rules = NameRules::parse(&config.name_rules).context("ssl.principal.mapping.rules")?;
        let loaded = RwLock::new(Arc::new(build(&config, &roles, Texts::read(&config)?)?));
        Ok(Self { config, roles, rules, loaded })
    }

    pub fn current(&self) -> Arc<Loaded> {
        self.loaded.read().expect("a panic aborts").clone()
    }

    /// Returns whether anything had changed. After an error the old certificates stay.
    pub fn reload(&self) -> Result<bool> {
        let texts = Texts::read(&self.config)?;
        if texts == self.current().texts {
            return Ok(false);
        }
        let loaded = Arc::new(build(&self.config, &self.roles, texts)?);
        let old = self.current();
        // Nothing is worse than a certificate that has expired.
        let has_expired = old.expires.is_some_and(|time| time < SystemTime::now());
        if let Some(flaw) = loaded.flaws.beyond(&old.flaws).filter(|_| !has_expired) {
            bail!("callers would refuse the new one, as {flaw}; a restart would take it anyway");
        }
        *self.loaded.write().expect("a panic aborts") = loaded;
        Ok(true)
    }
}

impl Texts {
    fn read(config: &TlsConfig) -> Result<Self> {
        let read = |source: &Option<Pem>| source.as_ref().map(Text::read).transpose();
        Ok(Self { chain: read(&config.chain)?, key: read(&config.key)?, trust: read(&config.trust)? })
    }
}

impl Text {
    fn read(source: &Pem) -> Result<Self> {
        let (origin, text) = match source {
            Pem::Text(text) => ("the PEM text in the settings".to_owned(), text.0.clone()),
            Pem::File(path) => {
                let mut bytes = Vec::new();
                let read =
                    File::open(path).and_then(|file| file.take(FILE_MAX_BYTES + 1).read_to_end(&mut bytes));
                let count = read.with_context(|| format!("cannot read {}", path.display()))?;
                ensure!(count as u64 <= FILE_MAX_BYTES, "{} is over 4 MiB", path.display());
                (path.display().to_string(), String::from_utf8_lossy(&bytes).into_owned())
            }
        };
        // A properties file joins the lines, so they are made anew.
        let lines =
            text.split("-----").map(|part| match part.starts_with("BEGIN ") || part.starts_with("END ") {
                true => format!("-----{part}-----\n"),
                false => part.split_whitespace().chain(["\n"]).collect(),
            });
        Ok(Self { origin, pem: lines.collect() })
    }

    /// The parser's own errors may quote the file, which may hold a key.
    fn certificates(&self) -> Result<Vec<CertificateDer<'static>>> {
        let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(self.pem.as_bytes()).collect();
        found.ok().filter(|found| !found.is_empty()).with_context(|| {
            format!(
                "{} holds no whole PEM certificate; docs/security.md shows how to convert other formats",
                self.origin
            )
        })
    }

    fn key(&self) -> Result<PrivateKeyDer<'static>> {
        let origin = &self.origin;
        if self.pem.contains("BEGIN ENCRYPTED") || self.pem.contains(",ENCRYPTED") {
            bail!("the key in {origin} is encrypted; decrypt it with `openssl pkey`, and protect the file");
        }
        PrivateKeyDer::from_pem_slice(self.pem.as_bytes())
            .ok()
            .with_context(|| format!("{origin} holds no PEM private key"))
    }
}

fn build(config: &TlsConfig, roles: &Roles, texts: Texts) -> Result<Loaded> {
    let provider = Arc::new(provider(&config.ciphers)?);
    let is_wanted = |name: &str| config.versions.is_empty() || config.versions.iter().any(|it| it == name);
    let versions: Vec<_> = [("TLSv1.2", &TLS12), ("TLSv1.3", &TLS13)]
        .into_iter()
        .filter(|it| is_wanted(it.0))
        .map(|it| it.1)
        .collect();
    let no_version = "ssl.enabled.protocols and ssl.cipher.suites leave neither TLSv1.2 nor TLSv1.3";
    let own = match (&texts.chain, &texts.key) {
        (Some(chain), key) => Some((chain.certificates()?, key.as_ref().unwrap_or(chain).key()?)),
        (None, Some(key)) => bail!("{} has no certificate to go with it", key.origin),
        (None, None) => None,
    };
    let unusable = |error| {
        let origin = texts.chain.as_ref().map_or("", |chain| &chain.origin);
        match error {
            Error::InconsistentKeys(_) => {
                anyhow!("the key does not belong to the first certificate in {origin}")
            }
            _ => anyhow!("cannot use {origin}: {}", super::channel::failure(error)),
        }
    };

    let (mut server, mut flaws) = (None, Flaws::default());
    if let Some(((chain, key), hosts)) = own.as_ref().zip(roles.serves.as_ref()) {
        let trusted = texts.trust.as_ref().and_then(|_| roots(&texts).ok());
        flaws = Flaws::of(chain, hosts, trusted.as_deref(), &provider);
        let verifier = || {
            Ok::<_, anyhow::Error>(WebPkiClientVerifier::builder_with_provider(
                roots(&texts)?,
                provider.clone(),
            ))
        };
        let verifier = match config.client_auth {
            ClientAuth::None => WebPkiClientVerifier::no_client_auth(),
            ClientAuth::Requested => verifier()?.allow_unauthenticated().build()?,
            ClientAuth::Required => verifier()?.build()?,
        };
        let builder = ServerConfig::builder_with_provider(provider.clone()).with_protocol_versions(&versions);
        let builder = builder.ok().context(no_version)?.with_client_cert_verifier(verifier);
        let mut built = builder.with_single_cert(chain.clone(), key.clone_key()).map_err(unusable)?;
        // A resumed session would skip the check against authorities that may have changed.
        (built.session_storage, built.send_tls13_tickets) = (Arc::new(NoServerSessionStorage {}), 0);
        server = Some(Arc::new(built));
    }
    let mut client = None;
    if roles.calls {
        let strict = WebPkiServerVerifier::builder_with_provider(roots(&texts)?, provider.clone()).build()?;
        let builder = ClientConfig::builder_with_provider(provider).with_protocol_versions(&versions);
        let builder = builder.ok().context(no_version)?;
        let builder = match config.accepts_any_host {
            true => builder.dangerous().with_custom_certificate_verifier(Arc::new(AnyHost(strict))),
            false => builder.with_webpki_verifier(strict),
        };
        let mut built = match &own {
            Some((chain, key)) => {
                builder.with_client_auth_cert(chain.clone(), key.clone_key()).map_err(unusable)?
            }
            None => builder.with_no_client_auth(),
        };
        built.resumption = Resumption::disabled();
        client = Some(Arc::new(built));
    }
    let expires = own.and_then(|(chain, _)| lifetime(&chain)).map(|(_, until)| until);
    Ok(Loaded { texts, server, client, expires, flaws })
}

fn provider(ciphers: &[String]) -> Result<CryptoProvider> {
    #[expect(deprecated, reason = "it lacks only post-quantum key exchange, and PBKDF2 needs ring anyway")]
    let mut provider = ring::default_provider();
    if !ciphers.is_empty() {
        let name =
            |suite: &rustls::SupportedCipherSuite| format!("{:?}", suite.suite()).replace("TLS13_", "TLS_");
        let offered: Vec<_> = provider.cipher_suites.iter().map(name).collect();
        provider.cipher_suites.retain(|suite| ciphers.contains(&name(suite)));
        ensure!(!provider.cipher_suites.is_empty(), "ssl.cipher.suites names none of {}", offered.join(", "));
    }
    Ok(provider)
}

fn roots(texts: &Texts) -> Result<Arc<RootCertStore>> {
    let mut roots = RootCertStore::empty();
    match &texts.trust {
        Some(trust) => {
            for certificate in trust.certificates()? {
                roots
                    .add(certificate)
                    .with_context(|| format!("cannot trust a certificate in {}", trust.origin))?;
            }
        }
        None => _ = roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs),
    }
    ensure!(
        !roots.is_empty(),
        "the system trusts no authority; name a file with the one that signs the brokers' certificates"
    );
    Ok(Arc::new(roots))
}

/// Checks all but the host's name, which the inner verifier looks at last.
#[derive(Debug)]
struct AnyHost(Arc<WebPkiServerVerifier>);

impl ServerCertVerifier for AnyHost {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        use CertificateError::{NotValidForName, NotValidForNameContext};
        match self.0.verify_server_cert(own, chain, host, ocsp, now) {
            Err(Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. })) => {
                Ok(ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.0.verify_tls12_signature(message, own, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.0.verify_tls13_signature(message, own, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_verify_schemes()
    }
}
