//! Turns SIGINT and SIGTERM into a request to stop.

use std::process::ExitCode;
use std::thread;

use anyhow::Result;
use futures_channel::oneshot;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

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
