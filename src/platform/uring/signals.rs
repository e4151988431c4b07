//! The signals that ask this process to stop: SIGINT, SIGTERM and, unless it runs under `nohup`, SIGHUP.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::{io, ptr, thread};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::host::checked;

/// Calls `act` with the signal of each request to stop, on a thread of its own.
pub fn on_request(act: impl FnMut(i32) + Send + 'static) -> io::Result<()> {
    let mut signals = Signals::new([SIGINT, SIGTERM])?;
    if !is_ignored(SIGHUP)? {
        signals.add_signal(SIGHUP)?;
    }
    let watch = move || requests(signals.forever()).for_each(act);
    thread::Builder::new().name("signals".into()).spawn(watch).map(drop)
}

/// Each request to stop sets it.
pub fn request_flag() -> io::Result<Arc<AtomicBool>> {
    let flag = Arc::<AtomicBool>::default();
    let shared = flag.clone();
    on_request(move |_| shared.store(true, Relaxed)).map(|()| flag)
}

/// A second request means haste, which a closing terminal does not, though both it and its shell send SIGHUP.
fn requests(signals: impl Iterator<Item = i32>) -> impl Iterator<Item = i32> {
    signals.enumerate().filter(|&(index, signal)| index == 0 || signal != SIGHUP).map(|(_, signal)| signal)
}

fn is_ignored(signal: i32) -> io::Result<bool> {
    // SAFETY: zeroes are a valid `sigaction`.
    let mut current: libc::sigaction = unsafe { std::mem::zeroed() };
    // SAFETY: with no new action, the call only fills in `current`.
    checked(unsafe { libc::sigaction(signal, ptr::null(), &raw mut current) })?;
    Ok(current.sa_sigaction == libc::SIG_IGN)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hangup_counts_only_as_the_first_request() {
        let counted = |signals: [i32; 3]| requests(signals.into_iter()).collect::<Vec<_>>();
        assert_eq!(counted([SIGHUP, SIGHUP, SIGTERM]), [SIGHUP, SIGTERM]);
        assert_eq!(counted([SIGINT, SIGHUP, SIGINT]), [SIGINT, SIGINT]);
    }
}
