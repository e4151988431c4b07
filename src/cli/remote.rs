//! What the subcommands that talk to a broker share: their flags, their executor and their signals.

use std::process::ExitCode;
use std::thread;
use std::time::Duration;

use anyhow::{Result, anyhow};
use futures_channel::oneshot;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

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
}

impl Remote {
    /// Connects, and runs `work` on an executor.
    pub fn run(
        self,
        work: impl AsyncFnOnce(Cluster) -> Result<ExitCode> + Send + 'static,
    ) -> Result<ExitCode> {
        let connected = async move || {
            let cluster = Cluster::connect(&self.bootstrap).await.map_err(|error| match error {
                Error::NotKafka { .. } => anyhow!(error),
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

/// Completes on SIGINT or SIGTERM, with the exit status that shells give for it. A second one ends the process.
pub fn interruption() -> Result<impl Future<Output = ExitCode>> {
    let mut signals = Signals::new([SIGINT, SIGTERM])?;
    let (tell, told) = oneshot::channel();
    thread::Builder::new().name("signals".into()).spawn(move || {
        let mut statuses = signals.forever().map(|signal| 128 + signal);
        tell.send(statuses.next()).ok();
        if let Some(status) = statuses.next() {
            signal_hook::low_level::exit(status);
        }
    })?;
    Ok(async { told.await.ok().flatten().map_or(ExitCode::FAILURE, |status| ExitCode::from(status as u8)) })
}
