//! Runs many seeds on all cores, or one with the brokers' logs.
//!
//! `WEIRLOG_SEEDS=5000` runs that many and `WEIRLOG_SEEDS=5000..9000` those. `WEIRLOG_SEED=17` replays one,
//! and `RUST_LOG` then chooses what is logged.

use std::fmt;
use std::ops::Range;
use std::panic::catch_unwind;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use tracing_subscriber::EnvFilter;
use tracing_subscriber::fmt::format::Writer;

use super::run::{Rigging, Summary, run};
use crate::platform::sim::{Machine, Sim};

/// Futures are large when they are built without optimisation.
const STACK_BYTES: usize = 16 << 20;

pub type Verdict = Result<Summary, String>;

/// The seeds that `WEIRLOG_SEEDS` asks for.
pub fn wanted() -> Option<Range<u64>> {
    let text = std::env::var("WEIRLOG_SEEDS").ok()?;
    let (first, end) = text.split_once("..").unwrap_or(("0", &text));
    let number = |text: &str| text.parse().expect("WEIRLOG_SEEDS is a count, or FIRST..END");
    Some(number(first)..number(end))
}

pub fn to_replay() -> Option<u64> {
    Some(std::env::var("WEIRLOG_SEED").ok()?.parse().expect("WEIRLOG_SEED is a number"))
}

pub fn replay_command(seed: u64) -> String {
    format!("WEIRLOG_SEED={seed} cargo test --lib simulation::tests::seeds -- --nocapture")
}

/// Each run has a thread of its own, so that none inherits anything from the one before.
pub fn judge(seed: u64, rigging: Rigging, logs: bool) -> Verdict {
    let body = move || {
        let _logging = logs.then(|| tracing::subscriber::set_default(subscriber()));
        catch_unwind(|| run(seed, rigging)).map_err(|panic| match panic.downcast::<String>() {
            Ok(message) => *message,
            Err(panic) => panic.downcast_ref::<&str>().copied().unwrap_or("a panic").to_owned(),
        })
    };
    let thread = thread::Builder::new().name(format!("seed {seed}")).stack_size(STACK_BYTES).spawn(body);
    thread.expect("there is room for a thread").join().expect("panics are caught")
}

/// Hands each seed's verdict to `go_on`, until that says no.
pub fn sweep(seeds: Range<u64>, rigging: Rigging, go_on: impl FnMut(u64, Verdict) -> bool + Send) {
    let (seeds, go_on, is_over) = (Mutex::new(seeds), Mutex::new(go_on), AtomicBool::new(false));
    let next = || seeds.lock().unwrap().next().filter(|_| !is_over.load(Relaxed));
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(|| {
                while let Some(seed) = next() {
                    let verdict = judge(seed, rigging, false);
                    is_over.fetch_or(!go_on.lock().unwrap()(seed, verdict), Relaxed);
                }
            });
        }
    });
}

/// Each line starts with the simulated time and the machine.
fn subscriber() -> impl tracing::Subscriber {
    let stamp: fn(&mut Writer<'_>) -> fmt::Result =
        |out| write!(out, "{:10.6} {:5}", Sim::elapsed().as_secs_f64(), Machine::current().name());
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new("debug"));
    let format = tracing_subscriber::fmt().with_timer(stamp).with_target(false).with_ansi(false);
    format.with_env_filter(filter).with_test_writer().finish()
}
