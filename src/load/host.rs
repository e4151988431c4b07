//! The machine that the generator runs on, and the CPU time that it uses there, as /proc tells them.

use std::fs;
use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::platform::uring::host::memory_bytes;

/// /proc counts CPU time in these, whatever the kernel's own tick.
const CLOCK_TICK: Duration = Duration::from_millis(10);
/// Over less time than this, whole ticks are too coarse to give a share.
const SHARE_SPAN_MIN: Duration = Duration::from_millis(500);

#[derive(Default, PartialEq, Serialize, Deserialize)]
pub struct Host {
    /// Always `generator`: the protocol tells nothing of a broker's machine.
    pub role: String,
    pub cpu_model: String,
    pub cpus: usize,
    pub memory_bytes: u64,
    pub kernel: String,
}

impl Host {
    pub(super) fn this() -> Self {
        let read = |path| fs::read_to_string(path).unwrap_or_default();
        let cpus = read("/proc/cpuinfo");
        let model = cpus.lines().find_map(|line| line.strip_prefix("model name")?.split_once(':'));
        Self {
            role: "generator".to_owned(),
            cpu_model: model.map_or(std::env::consts::ARCH, |(_, model)| model.trim()).to_owned(),
            cpus: cpus.lines().filter(|line| line.starts_with("processor")).count(),
            memory_bytes: memory_bytes(),
            kernel: format!("Linux {}", read("/proc/sys/kernel/osrelease").trim()),
        }
    }
}

/// Reads the CPU time twice: when the measured time is first seen to have begun, and to have ended.
pub struct CpuMeter {
    path: &'static str,
    /// The run's time, and the CPU time by then.
    readings: Vec<(Duration, Option<Duration>)>,
}

impl CpuMeter {
    pub fn of_process() -> Self {
        Self { path: "/proc/self/stat", readings: Vec::new() }
    }

    pub fn of_thread() -> Self {
        Self { path: "/proc/thread-self/stat", readings: Vec::new() }
    }

    pub fn observe(&mut self, now: Duration, window: &Range<Duration>) {
        if [window.start, window.end].get(self.readings.len()).is_some_and(|&edge| now >= edge) {
            self.readings.push((now, fs::read_to_string(self.path).ok().as_deref().and_then(cpu_time)));
        }
    }

    /// For when the work ends, which may be before the measured time does.
    pub fn stop(&mut self, now: Duration, window: &Range<Duration>) {
        self.observe(now, &(window.start..now));
    }

    pub fn used(&self) -> Option<Duration> {
        let [(_, first), (_, last)] = self.readings[..] else { return None };
        Some(last?.saturating_sub(first?))
    }

    /// Of one CPU.
    pub fn share(&self) -> Option<f64> {
        let (used, span) = (self.used()?, self.readings.last()?.0 - self.readings[0].0);
        (span >= SHARE_SPAN_MIN).then(|| used.div_duration_f64(span).min(1.0))
    }
}

/// User and system time, the 14th and 15th fields. The second is a name, which may hold anything.
fn cpu_time(stat: &str) -> Option<Duration> {
    let mut ticks = stat.rsplit_once(") ")?.1.split(' ').skip(11).map(|field| field.parse::<u64>().ok());
    Some(Duration::from_millis((ticks.next()?? + ticks.next()??) * CLOCK_TICK.as_millis() as u64))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cpu_time_is_found_after_any_program_name() {
        let stat = "7 (a) 1 (b) S 1 7 7 0 -1 4194304 90 0 0 0 120 35 9 9 20 0";
        assert_eq!(cpu_time(stat), Some(Duration::from_millis(1550)));
        assert_eq!(cpu_time("7 (a) S"), None);
    }
}
