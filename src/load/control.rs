//! The state that a run's threads share: its clock, when it ends, live totals, and what was acknowledged.

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

use super::Settings;
use super::ranges::Ranges;
use crate::platform::Platform;
use crate::platform::uring::Uring;

/// Stands for an edge of the measured time that is not known yet.
pub const NEVER: Duration = Duration::from_nanos(u64::MAX);
/// From the backlog's last acknowledgement to the measured time. Every task has looked at the clock by then.
const BACKLOG_PAUSE: Duration = Duration::from_millis(150);

#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub produced: u64,
    pub consumed: u64,
    pub errors: u64,
}

pub struct Control {
    /// Workers that have opened their connections, and those that have ended.
    pub ready: AtomicUsize,
    pub ended: AtomicUsize,
    /// The start on the monotonic clock, and in milliseconds since 1970.
    start: OnceLock<(Instant, i64)>,
    duration: Option<Duration>,
    measured_from_ns: AtomicU64,
    end_ns: AtomicU64,
    /// Producers with some of their quota left, or scanners with some of their share.
    unfinished: AtomicUsize,
    abandoned: AtomicBool,
    failure: OnceLock<String>,
    totals: [AtomicU64; 3],
    /// By producer, then partition. Each producer hands its own in when it finishes.
    acknowledged: Vec<OnceLock<Vec<Ranges>>>,
}

impl Control {
    pub fn new(settings: &Settings) -> Self {
        let Settings { producers, consumers, duration, warmup, .. } = *settings;
        let control = Self {
            ready: AtomicUsize::new(0),
            ended: AtomicUsize::new(0),
            start: OnceLock::new(),
            duration,
            measured_from_ns: AtomicU64::new(u64::MAX),
            end_ns: AtomicU64::new(u64::MAX),
            unfinished: AtomicUsize::new(if producers > 0 { producers } else { consumers }),
            abandoned: AtomicBool::new(false),
            failure: OnceLock::new(),
            totals: Default::default(),
            acknowledged: vec![OnceLock::new(); producers],
        };
        if settings.backlog_bytes.is_none() {
            control.measure_from(warmup);
        }
        control
    }

    fn measure_from(&self, start: Duration) {
        if let Some(duration) = self.duration {
            self.end_ns.fetch_min((start + duration).as_nanos() as u64, Relaxed);
        }
        self.measured_from_ns.store(start.as_nanos() as u64, Relaxed);
    }

    pub fn is_writing_backlog(&self) -> bool {
        self.window().start == NEVER
    }

    /// A producer has sent its quota, or a scanner has read its share. After the last, the measured time
    /// begins if that was the backlog, and otherwise it ends.
    pub fn note_done(&self) {
        match self.unfinished.fetch_sub(1, Relaxed) {
            1 if self.is_writing_backlog() => self.measure_from(self.now() + BACKLOG_PAUSE),
            1 => self.end_now(),
            _ => {}
        }
    }

    pub fn start(&self) {
        self.start.get_or_init(|| (Instant::now(), Uring::wall_ms()));
    }

    pub fn has_started(&self) -> bool {
        self.start.get().is_some()
    }

    /// The time since the start, which is how a run counts all its times.
    pub fn now(&self) -> Duration {
        self.start.get().map_or(Duration::ZERO, |(start, _)| start.elapsed())
    }

    pub fn timestamp_ms(&self, time: Duration) -> i64 {
        self.start.get().map_or(0, |(_, start_ms)| start_ms + time.as_millis() as i64)
    }

    /// No record falls due from this time on.
    pub fn end(&self) -> Duration {
        Duration::from_nanos(self.end_ns.load(Relaxed))
    }

    /// The measured part of the run.
    pub fn window(&self) -> Range<Duration> {
        Duration::from_nanos(self.measured_from_ns.load(Relaxed))..self.end()
    }

    /// Ends the run early but in good order.
    pub fn end_now(&self) {
        self.end_ns.fetch_min(self.now().as_nanos() as u64, Relaxed);
    }

    /// Ends the run without waiting for answers or for the consumers.
    pub fn abandon(&self) {
        self.end_now();
        self.abandoned.store(true, Relaxed);
    }

    pub fn is_abandoned(&self) -> bool {
        self.abandoned.load(Relaxed)
    }

    /// Abandons a run that cannot measure anything. The first cause is the one reported.
    pub fn fail(&self, cause: impl ToString) {
        self.failure.get_or_init(|| cause.to_string());
        self.abandon();
    }

    pub fn failure(&self) -> Option<&String> {
        self.failure.get()
    }

    /// Adds what a worker has done between two readings of its own totals.
    pub fn publish(&self, before: Totals, now: Totals) {
        let [produced, consumed, errors] = &self.totals;
        produced.fetch_add(now.produced - before.produced, Relaxed);
        consumed.fetch_add(now.consumed - before.consumed, Relaxed);
        errors.fetch_add(now.errors - before.errors, Relaxed);
    }

    pub fn totals(&self) -> Totals {
        let [produced, consumed, errors] = self.totals.each_ref().map(|total| total.load(Relaxed));
        Totals { produced, consumed, errors }
    }

    pub fn hand_in(&self, producer: usize, acknowledged: Vec<Ranges>) {
        self.acknowledged[producer].set(acknowledged).expect("a producer finishes once");
    }

    pub fn producers_have_finished(&self) -> bool {
        self.acknowledged.iter().all(|slot| slot.get().is_some())
    }

    /// What was acknowledged in one partition, by producer. Whole only once all producers have finished.
    pub fn acknowledged(&self, partition: i32) -> impl Iterator<Item = &Ranges> {
        self.acknowledged.iter().map_while(move |slot| Some(&slot.get()?[partition as usize]))
    }
}
