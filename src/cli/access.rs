//! The flags for TLS and a login, laid over a `client.properties`. No flag takes a password, since `ps` would show it.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::output::{some_of, warn};
use super::values::name;
use crate::config::{ClientConfig, Login, Mechanism, Pem, Replaced, Secret};
use crate::security::{Access, read_password};

const PASSWORD_VARIABLE: &str = "WEIRLOG_PASSWORD";

#[derive(clap::Args)]
#[command(next_help_heading = "Security")]
pub struct AccessFlags {
    /// A client.properties for Java or librdkafka. The flags below override it
    #[arg(long, global = true, value_name = "FILE", env = "WEIRLOG_COMMAND_CONFIG")]
    command_config: Option<PathBuf>,
    /// Use TLS, and trust the system's authorities
    #[arg(long, global = true)]
    tls: bool,
    /// Use TLS, and trust the authorities in this PEM file
    #[arg(long, global = true, value_name = "FILE")]
    tls_ca: Option<PathBuf>,
    /// Use TLS, and show the certificate in this PEM file
    #[arg(long, global = true, value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// The certificate's key, if it has a file of its own
    #[arg(long, global = true, value_name = "FILE")]
    tls_key: Option<PathBuf>,
    /// Log in as this user
    #[arg(global = true, id = "login_user", long = "user", value_name = "NAME", value_parser = name)]
    user: Option<String>,
    /// A file with the password [default: WEIRLOG_PASSWORD, or else ask]
    #[arg(long, global = true, value_name = "FILE")]
    password_file: Option<PathBuf>,
    /// PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512 [default: SCRAM-SHA-512]
    #[arg(long, global = true, value_name = "NAME", value_parser = Mechanism::named)]
    mechanism: Option<Mechanism>,
}

impl AccessFlags {
    /// Leaves out `--command-config`, which may come from the environment.
    pub fn any_given(&self) -> bool {
        self.wants_tls() || self.user.is_some() || self.password_file.is_some() || self.mechanism.is_some()
    }

    fn wants_tls(&self) -> bool {
        self.tls || self.tls_ca.is_some() || self.tls_cert.is_some() || self.tls_key.is_some()
    }

    pub fn resolve(&self) -> Result<Access> {
        let replaced = Replaced {
            trust_store: self.tls_ca.is_some(),
            key_store: self.tls_cert.is_some(),
            user: self.user.is_some(),
        };
        let config = self.command_config.as_deref().map(|path| from_file(path, replaced));
        let mut config = config.transpose()?.unwrap_or_default();
        if self.wants_tls() {
            let (tls, file) =
                (config.tls.get_or_insert_default(), |path: &Option<PathBuf>| path.clone().map(Pem::File));
            tls.trust = file(&self.tls_ca).or(tls.trust.take());
            tls.key = file(&self.tls_key).or(tls.key.take().filter(|_| self.tls_cert.is_none()));
            tls.chain = file(&self.tls_cert).or(tls.chain.take());
        }
        config.login = self.login(config.login)?;
        if config.tls.is_none() && config.login.as_ref().is_some_and(|it| it.mechanism == Mechanism::Plain) {
            warn("PLAIN without TLS sends the password as it is");
        }
        Access::new(config)
    }

    fn login(&self, from_file: Option<Login>) -> Result<Option<Login>> {
        let Some(user) = self.user.clone().or_else(|| Some(from_file.as_ref()?.user.clone())) else {
            ensure!(
                self.password_file.is_none() && self.mechanism.is_none(),
                "--password-file and --mechanism need --user"
            );
            return Ok(None);
        };
        let mechanism =
            self.mechanism.or(from_file.as_ref().map(|it| it.mechanism)).unwrap_or(Mechanism::ScramSha512);
        let password = match (&self.password_file, from_file.filter(|it| it.user == user)) {
            (Some(file), _) => read_password(file)?,
            (None, Some(login)) => login.password,
            (None, None) => match std::env::var(PASSWORD_VARIABLE) {
                Ok(password) if !password.is_empty() => Secret(password),
                _ => ask_password("Password: ", "--password-file")?,
            },
        };
        Ok(Some(Login { mechanism, user, password }))
    }
}

fn from_file(path: &Path, replaced: Replaced) -> Result<ClientConfig> {
    let (config, unused) = ClientConfig::from_file(path, replaced)?;
    if !unused.is_empty() {
        warn(&format!("these keys in {} have no effect: {}", path.display(), some_of(unused)));
    }
    Ok(config)
}

/// On the terminal, without an echo. `flag` is the other way to give it.
pub fn ask_password(prompt: &str, flag: &str) -> Result<Secret> {
    let typed = rpassword::prompt_password(prompt).ok();
    match typed.with_context(|| format!("there is no terminal to ask for a password on: give {flag}"))? {
        password if password.is_empty() => bail!("the password is empty"),
        password => Ok(Secret(password)),
    }
}
