//! Watches the files of the listeners' certificates.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use super::keys::Keys;

const INTERVAL: Duration = Duration::from_secs(1);
const TRIES_BETWEEN_WARNINGS: u64 = 600;

/// Until the process ends. New connections get what is new.
pub(super) fn start(listeners: BTreeMap<String, Arc<Keys>>) -> io::Result<()> {
    if listeners.is_empty() {
        return Ok(());
    }
    let mut failures = vec![0_u64; listeners.len()];
    let watch = move || loop {
        thread::sleep(INTERVAL);
        for ((name, keys), failures) in listeners.iter().zip(&mut failures) {
            let outcome = keys.reload();
            *failures = if outcome.is_ok() { 0 } else { *failures + 1 };
            match outcome {
                Ok(true) => {
                    tracing::info!("listener {name} has new certificates");
                    warn_of_flaws(name, keys);
                }
                // Not at the first failure, since a key and its certificate are replaced one after the other.
                Err(error) if *failures % TRIES_BETWEEN_WARNINGS == 2 => {
                    tracing::warn!("listener {name} keeps its certificates: {error:#}")
                }
                _ => {}
            }
        }
    };
    thread::Builder::new().name("certificates".into()).spawn(watch).map(drop)
}

pub(super) fn warn_of_flaws(listener: &str, keys: &Keys) {
    for flaw in keys.current().flaws.iter() {
        tracing::warn!("callers may refuse the certificate of listener {listener}: {flaw}");
    }
}
