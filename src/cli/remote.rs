//! What the subcommands that talk to a broker share: their flags and their executor.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, anyhow};

use super::access::AccessFlags;
use super::output::{printable, warn};
use super::values::time;
use crate::client::{self, Error, Patience, parse_address};
use crate::config::Endpoint;
use crate::platform::uring::{self, Uring};

pub type Cluster = client::Cluster<Uring>;

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct Remote {
    /// Brokers to start from, separated by commas
    #[arg(long, short, global = true, visible_alias = "bootstrap-server", value_name = "HOST:PORT")]
    #[arg(env = "WEIRLOG_BOOTSTRAP", default_value = "127.0.0.1:9092")]
    #[arg(value_delimiter = ',', value_parser = parse_address)]
    bootstrap: Vec<Endpoint>,
    /// How long to keep retrying when a broker fails after the first contact
    #[arg(long, global = true, value_name = "TIME", default_value = "30s", value_parser = time(Duration::ZERO))]
    retry_for: Duration,
    #[command(flatten)]
    access: AccessFlags,
}

impl Remote {
    /// Connects, and runs `work` on an executor.
    pub fn run(
        self,
        work: impl AsyncFnOnce(Cluster) -> Result<ExitCode> + Send + 'static,
    ) -> Result<ExitCode> {
        let access = self.access.resolve()?;
        let connected = async move || {
            let cluster = Cluster::connect(&self.bootstrap, &access).await.map_err(|error| match error {
                Error::NotKafka { .. } => anyhow!(error),
                _ if error.is_distrust() => anyhow!(error),
                _ => anyhow!("{error}. Is a broker running there? Name another with --bootstrap"),
            })?;
            work(cluster.with_patience(Patience::new(self.retry_for, warn))).await
        };
        // Names from users and brokers may hold line breaks, which would pass for lines of our own.
        uring::start("client", None, connected)?
            .join()
            .map_err(|error| anyhow!("{}", printable(&format!("{error:#}"))))
    }
}
