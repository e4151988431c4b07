//! Live progress on stderr: a bar on a terminal, and otherwise a plain line a second.

use std::io::{self, IsTerminal};
use std::ops::Range;
use std::time::Duration;

use indicatif::{HumanCount, ProgressBar, ProgressFinish, ProgressStyle};

use super::control::{Control, NEVER, Totals};
use super::units::megabytes;
use super::{Settings, note};

pub struct Progress<'a> {
    settings: &'a Settings,
    /// Hidden unless stderr is a terminal.
    bar: ProgressBar,
    last_time: Duration,
    last_totals: Totals,
}

impl<'a> Progress<'a> {
    pub fn new(settings: &'a Settings) -> Self {
        let bar = if io::stderr().is_terminal() { ProgressBar::no_length() } else { ProgressBar::hidden() };
        let style = ProgressStyle::with_template("{bar:16} {wide_msg}").expect("the template is well formed");
        let bar = bar.with_style(style).with_finish(ProgressFinish::AndClear);
        Self { settings, bar, last_time: Duration::ZERO, last_totals: Totals::default() }
    }

    pub fn say(&self, text: &str) {
        self.bar.suspend(|| note(text));
    }

    pub fn update(&mut self, control: &Control) {
        let now = control.now();
        if control.end() != NEVER {
            self.bar.set_length(control.end().as_millis() as u64);
        }
        self.bar.set_position(now.as_millis() as u64);
        if now.as_secs() == self.last_time.as_secs() {
            return;
        }
        let totals = control.totals();
        let line = self.describe(now, totals, &control.window());
        (self.last_time, self.last_totals) = (now, totals);
        if self.bar.is_hidden() { note(line) } else { self.bar.set_message(line) }
    }

    fn describe(&self, now: Duration, totals: Totals, window: &Range<Duration>) -> String {
        let seconds = (now - self.last_time).as_secs_f64();
        let rate = |total: u64, before: u64| ((total - before) as f64 / seconds) as u64;
        let mut line = format!("{:>3}s", now.as_secs());
        if self.settings.producers > 0 {
            let produced = rate(totals.produced, self.last_totals.produced);
            let bytes = megabytes(produced * self.settings.record_bytes as u64);
            line += &format!("  produce {}/s, {bytes}", HumanCount(produced));
        }
        if self.settings.consumers > 0 {
            line += &format!("  consume {}/s", HumanCount(rate(totals.consumed, self.last_totals.consumed)));
        }
        if totals.errors > 0 {
            line += &format!("  errors {}", HumanCount(totals.errors));
        }
        if self.last_time >= window.end {
            line += "  (draining)";
        } else if (self.last_time + now) / 2 < window.start {
            let has_backlog = self.settings.backlog_bytes.is_some();
            line += if has_backlog { "  (writing the backlog)" } else { "  (warming up)" };
        }
        line
    }
}
