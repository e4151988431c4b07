//! `weirlog serve`: reads the settings, sets up logging and signals, and runs the broker.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::ExitCode;
use std::thread;

use futures_channel::oneshot;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use tracing_subscriber::EnvFilter;

use crate::broker;
use crate::config::{self, Endpoint, Sources};

const EXAMPLES: &str = "\
Examples:
  weirlog serve                                    127.0.0.1:9092, data in ./data
  weirlog serve config/server.properties           a file written for Kafka
  weirlog serve --data-dir /mnt/nvme/weirlog --cpus 2-7 --override num.partitions=12

WEIRLOG_LOG sets what is logged to stderr, as in WEIRLOG_LOG=warn.";

/// Runs a broker until SIGINT or SIGTERM
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A Kafka server.properties
    file: Option<PathBuf>,
    /// Sets one key, whatever the file says
    #[arg(long = "override", value_name = "KEY=VALUE")]
    overrides: Vec<String>,
    /// Where the data is kept [default: ./data]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// The address for clients [default: 127.0.0.1:9092]
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<Endpoint>,
    /// How many shards to run [default: one for each CPU]
    #[arg(long, value_name = "N")]
    shards: Option<usize>,
    /// The CPUs to pin shards to, as in 0-3,8 [default: all that affinity and the cgroup allow]
    #[arg(long, value_name = "LIST", value_parser = config::parse_cpu_list)]
    // The full path keeps clap from taking the list for a repeated flag.
    cpus: Option<std::vec::Vec<usize>>,
}

pub fn run(Args { file, overrides, data_dir, listen, shards, cpus }: Args) -> anyhow::Result<ExitCode> {
    start_logging()?;
    let loaded = config::load(&Sources { file, overrides, data_dir, listen, shards, cpus })?;
    loaded.notices.iter().for_each(|notice| tracing::info!("{notice}"));
    loaded.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    broker::serve(loaded.config, stop_signal()?)?;
    Ok(ExitCode::SUCCESS)
}

fn start_logging() -> anyhow::Result<()> {
    let wanted = std::env::var("WEIRLOG_LOG").unwrap_or_else(|_| "info".into());
    // glommio reports our way of turning polled I/O off as an error, and openraft narrates every step.
    // The failures of both reach us as values.
    let filter = EnvFilter::try_new(format!("glommio=off,openraft=off,{wanted}"));
    tracing_subscriber::fmt()
        .with_env_filter(filter.map_err(|error| anyhow::anyhow!("cannot read WEIRLOG_LOG: {error}"))?)
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal())
        .with_target(false)
        // Otherwise a closed stderr would be reported on stderr, which panics.
        .log_internal_errors(false)
        .init();
    Ok(())
}

/// Completes on the first signal. A second one ends the process at once, which loses nothing acknowledged.
fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    let mut signals = Signals::new([SIGINT, SIGTERM])?;
    let (stop, stopped) = oneshot::channel();
    thread::Builder::new().name("signals".into()).spawn(move || {
        let mut received = signals.forever();
        stop.send(received.next()).ok();
        if let Some(signal) = received.next() {
            signal_hook::low_level::exit(128 + signal);
        }
    })?;
    Ok(async {
        stopped.await.ok();
    })
}
