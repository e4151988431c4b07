//! `weirlog serve`: reads the settings, sets up logging and signals, and runs the broker.

mod log_file;
mod logging;

use std::path::PathBuf;
use std::process::ExitCode;

use futures_util::FutureExt;

use super::settings::SettingsArgs;
use super::signals::interruption;
use crate::broker;
use crate::config::{self, Endpoint, Sources};

const EXAMPLES: &str = "\
Examples:
  weirlog serve                                    127.0.0.1:9092, data in ./data
  weirlog serve config/server.properties           a file written for Kafka
  weirlog serve --data-dir /mnt/nvme/weirlog --cpus 2-7 --override num.partitions=12

WEIRLOG_LOG sets what is logged, as in WEIRLOG_LOG=warn.";

/// Runs a broker until SIGINT, SIGTERM or SIGHUP
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    settings: SettingsArgs,
    /// The address for clients [default: 127.0.0.1:9092]
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<Endpoint>,
    /// Serves /metrics, /health and /ready over HTTP
    #[arg(long, value_name = "HOST:PORT")]
    admin_listen: Option<Endpoint>,
    /// How many shards to run [default: one for each CPU]
    #[arg(long, value_name = "N")]
    shards: Option<usize>,
    /// The CPUs to pin shards to, as in 0-3,8 [default: all that affinity and the cgroup allow]
    #[arg(long, value_name = "LIST", value_parser = config::parse_cpu_list)]
    // The full path keeps clap from taking the list for a repeated flag.
    cpus: Option<std::vec::Vec<usize>>,
    /// Logs to a new file every hour instead of stderr, keeps the last 168, and links PATH to the newest
    #[arg(long, value_name = "PATH")]
    log_file: Option<PathBuf>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let Args { settings, listen, admin_listen, shards, cpus, log_file } = args;
    logging::around(log_file.as_deref(), || {
        let loaded = config::load(&Sources { listen, admin_listen, shards, cpus, ..settings.into() })?;
        loaded.notices.iter().for_each(|notice| tracing::info!("{notice}"));
        loaded.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        broker::serve(loaded.config, interruption()?.map(drop))
    })?;
    Ok(ExitCode::SUCCESS)
}
