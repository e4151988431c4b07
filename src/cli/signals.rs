//! Lets a command await a request to stop.

use std::process::ExitCode;

use anyhow::Result;
use futures_channel::oneshot;

use crate::platform::uring::signals;

/// Completes on the first request, with the exit status that shells give for its signal. A second ends the process.
pub fn interruption() -> Result<impl Future<Output = ExitCode>> {
    let (tell, told) = oneshot::channel();
    let mut first = Some(tell);
    signals::on_request(move |signal| match (first.take(), 128 + signal) {
        (Some(tell), status) => tell.send(status).unwrap_or_default(),
        (None, status) => signal_hook::low_level::exit(status),
    })?;
    Ok(async { told.await.map_or(ExitCode::FAILURE, |status| ExitCode::from(status as u8)) })
}
