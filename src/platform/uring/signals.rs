//! The signals that ask this process to stop: SIGINT, SIGTERM and, unless it runs under `nohup`, SIGHUP.

use std::sync::Arc;
use std::sync::atomic::AtomicI32;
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

/// The latest request to stop that has not been acted on, for a program that looks now and then.
#[derive(Clone, Default)]
pub struct Pending(Arc<AtomicI32>);

impl Pending {
    pub fn watch() -> io::Result<Self> {
        let pending = Self::default();
        let shared = pending.clone();
        on_request(move |signal| shared.0.store(signal, Relaxed)).map(|()| pending)
    }

    pub fn is_set(&self) -> bool {
        self.0.load(Relaxed) != 0
    }

    /// Its signal.
    pub fn take(&self) -> Option<i32> {
        Some(self.0.swap(0, Relaxed)).filter(|&signal| signal != 0)
    }
}

/// The first signal, and then those that mean haste. Hangups do not count towards that: a closing terminal sends
/// two, and systemd sends one with SIGTERM, in an order that is lost here.
fn requests(signals: impl Iterator<Item = i32>) -> impl Iterator<Item = i32> {
    let (mut is_first, mut deliberate) = (true, 0_u64);
    signals.filter(move |&signal| {
        deliberate += u64::from(signal != SIGHUP);
        std::mem::take(&mut is_first) || (signal != SIGHUP && deliberate > 1)
    })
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
    fn only_a_second_deliberate_signal_means_haste() {
        let counted = |signals: [i32; 3]| requests(signals.into_iter()).collect::<Vec<_>>();
        assert_eq!(counted([SIGHUP, SIGHUP, SIGTERM]), [SIGHUP]);
        assert_eq!(counted([SIGHUP, SIGTERM, SIGINT]), [SIGHUP, SIGINT]);
        assert_eq!(counted([SIGINT, SIGHUP, SIGINT]), [SIGINT, SIGINT]);
    }
}
