//! The measured time interval by interval, as a report keeps it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::recorder::{Flow, Recorder};

/// What completed in one interval.
#[derive(Default, Serialize, Deserialize)]
pub struct Moment {
    /// From the start of the measured time to the end of the interval.
    pub seconds: f64,
    pub produced_per_second: u64,
    pub consumed_per_second: u64,
    pub produce_us: Option<Spread>,
    pub fetch_us: Option<Spread>,
    pub end_to_end_us: Option<Spread>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Spread {
    pub p50: u64,
    pub p99: u64,
    pub max: u64,
}

pub fn timeline(recorder: &mut Recorder, measured: Duration) -> Vec<Moment> {
    let Recorder { produced, consumed, fetched, .. } = recorder;
    let level = produced.series.level.max(consumed.series.level).max(fetched.series.level);
    for flow in [&mut *produced, consumed, fetched] {
        flow.series.coarsen_to(level);
    }
    let length = produced.series.interval_length();
    // A last sliver would show a rate that is mostly chance.
    let count = (measured.div_duration_f64(length).round() as usize).max(usize::from(!measured.is_zero()));
    let moment = |index: usize| {
        let start = length * index as u32;
        let end = (start + length).min(measured);
        let rate = |flow: &Flow| {
            let count = flow.series.intervals.get(index).map_or(0, |interval| interval.count);
            (count as f64 / (end - start).as_secs_f64()).round() as u64
        };
        let spread = |flow: &Flow| {
            let at = |quantile| flow.series.intervals.get(index)?.latency.quantile_us(quantile);
            Some(Spread { p50: at(0.5)?, p99: at(0.99)?, max: at(1.0)? })
        };
        Moment {
            seconds: end.as_micros() as f64 / 1e6,
            produced_per_second: rate(produced),
            consumed_per_second: rate(consumed),
            produce_us: spread(produced),
            fetch_us: spread(fetched),
            end_to_end_us: spread(consumed),
        }
    };
    (0..count).map(moment).collect()
}
