//! The broker's log. Lines pass through a bounded queue to a thread of their own, so a stalled disk or stderr
//! costs lines and never holds up a shard, or the end of the process.

use std::io::{self, IsTerminal, Write};
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};
use std::thread;
use std::time::Duration;

use anyhow::{Context, anyhow};
use tracing_appender::non_blocking::{ErrorCounter, NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::EnvFilter;

use super::log_file::LogFile;

const QUEUED_LINES_MAX: usize = 16_384;
/// How long a failed process may take over its last words.
const LAST_WORDS_LIMIT: Duration = Duration::from_secs(5);

/// Dropping it writes out the queue, or gives up after about a second.
static QUEUE: Mutex<Option<WorkerGuard>> = Mutex::new(None);

/// Runs `work` with a log that goes to `file`, or else to stderr. The process must end when this returns.
pub fn around(file: Option<&Path>, work: impl FnOnce() -> anyhow::Result<()>) -> anyhow::Result<()> {
    start(file)?;
    let (report, to_file) = (std::panic::take_hook(), file.is_some());
    std::panic::set_hook(Box::new(move |panic| {
        last_words(to_file.then_some(panic), || std::process::abort());
        report(panic);
    }));
    let outcome = work();
    match &outcome {
        Ok(()) => flush(),
        Err(error) => last_words(to_file.then_some(error), || signal_hook::low_level::exit(1)),
    }
    outcome
}

/// The caller goes on to print the failure on stderr. Should that stall, `end` ends the process.
fn last_words(for_file: Option<impl std::fmt::Display>, end: fn()) {
    let deadline = move || {
        thread::sleep(LAST_WORDS_LIMIT);
        end();
    };
    thread::Builder::new().name("deadline".into()).spawn(deadline).ok();
    if let Some(failure) = for_file {
        tracing::error!("{failure:#}");
    }
    flush();
}

fn flush() {
    drop(QUEUE.lock().map(|mut queue| queue.take()));
}

fn start(file: Option<&Path>) -> anyhow::Result<()> {
    let wanted = std::env::var("WEIRLOG_LOG").unwrap_or_default();
    // glommio reports our way of turning polled I/O off as an error, and openraft narrates every step.
    // The failures of both reach us as values. A mistyped level reads as a module's name, so `info` comes first.
    let filter = EnvFilter::try_new(format!("info,glommio=off,openraft=off,{wanted}"));
    let filter = filter.map_err(|error| anyhow!("cannot read WEIRLOG_LOG: {error}"))?;
    let out: Box<dyn Write + Send> = match file {
        Some(path) => Box::new(
            LogFile::open(path).with_context(|| format!("cannot log to {} (--log-file)", path.display()))?,
        ),
        None => Box::new(io::stderr()),
    };
    let dropped = Arc::new(OnceLock::new());
    let (writer, queue) = NonBlockingBuilder::default()
        .buffered_lines_limit(QUEUED_LINES_MAX)
        .thread_name("log")
        .finish(Sink { out, dropped: dropped.clone(), reported: 0 });
    dropped.get_or_init(|| writer.error_counter());
    *QUEUE.lock().expect("nothing has used it yet") = Some(queue);
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(writer)
        .with_ansi(file.is_none() && io::stderr().is_terminal())
        .with_target(false)
        // Otherwise a closed stderr would be reported on stderr, which panics.
        .log_internal_errors(false)
        .init();
    Ok(())
}

/// The far end of the queue. It says when lines found the queue full.
struct Sink {
    out: Box<dyn Write + Send>,
    dropped: Arc<OnceLock<ErrorCounter>>,
    reported: usize,
}

impl Write for Sink {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        // A line that cannot be written has nowhere to be reported.
        self.out.write_all(line).ok();
        Ok(line.len())
    }

    /// Called whenever the queue has been emptied.
    fn flush(&mut self) -> io::Result<()> {
        let dropped = self.dropped.get().map_or(0, ErrorCounter::dropped_lines);
        let lost = dropped - std::mem::replace(&mut self.reported, dropped);
        if lost > 0 {
            self.write_all(
                format!("WARN {lost} lines are missing, as the log could not keep up\n").as_bytes(),
            )?;
        }
        Ok(())
    }
}
