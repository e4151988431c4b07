//! The outcome of a run. Serialised, it is the JSON report, whose field names are a promise to users.

use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::conditions::Conditions;
use super::host::Host;
use super::latency::Percentiles;
use super::recorder::{Flow, Recorder};
use super::sweep::{Step, Sweep};
use super::timeline::{Moment, timeline};
use super::verify::Faults;
use super::{Settings, units};
use crate::client::Topic;

/// A run keeps its rate if it ends less than this far behind: the larger of a share of its length and a time.
const SLACK_SHARE: f64 = 0.02;
const SLACK_MIN_SECONDS: f64 = 0.1;
/// That time is most of a very short step, so a sweep also asks for this share of the rate.
const REACHED_SHARE_MIN: f64 = 0.95;
/// A thread that uses this share of its CPU may be what limits the run.
const BUSY_SHARE: f64 = 0.9;

#[derive(Serialize, Deserialize)]
pub struct Report {
    pub settings: Conditions,
    pub command: String,
    pub host: Option<Host>,
    pub measured_seconds: f64,
    pub produce: Produce,
    pub consume: Traffic,
    pub end_to_end: EndToEnd,
    pub paced: bool,
    pub saturated: bool,
    pub verified: bool,
    #[serde(flatten)]
    pub faults: Faults,
    pub damaged_batches: u64,
    pub errors: u64,
    pub causes: Vec<String>,
    /// With the warm-up or the backlog.
    pub acknowledged: Option<u64>,
    /// Of the topic, in a run without producers.
    pub reached_end: Option<bool>,
    pub catch_up: Option<CatchUp>,
    pub generator: Generator,
    pub sweep: Option<Sweep>,
    pub timeline: Vec<Moment>,
}

#[derive(Serialize, Deserialize)]
pub struct Traffic {
    pub records: u64,
    pub records_per_second: f64,
    pub bytes_per_second: u64,
    pub latency_us: Percentiles,
}

#[derive(Serialize, Deserialize)]
pub struct Produce {
    #[serde(flatten)]
    pub traffic: Traffic,
    pub latency_from_send_us: Percentiles,
    pub send_delay_us: Percentiles,
    pub unsent: u64,
    pub unanswered: u64,
}

#[derive(Serialize, Deserialize)]
pub struct EndToEnd {
    pub latency_us: Percentiles,
}

/// The rates are the consumers' until they caught up, or over the measured time if they never did.
#[derive(Serialize, Deserialize)]
pub struct CatchUp {
    pub caught_up: bool,
    pub seconds: Option<f64>,
    pub records_per_second: f64,
    pub bytes_per_second: u64,
}

/// What the generator itself cost in the measured time.
#[derive(Default, Serialize, Deserialize)]
pub struct Generator {
    pub threads: usize,
    pub cpu_seconds: Option<f64>,
    pub records_per_cpu_second: Option<u64>,
    /// The share of a CPU that it used.
    pub busiest_thread: Option<f64>,
    pub nearly_saturated: bool,
}

/// What the main thread saw of a run.
pub(super) struct Course {
    pub window: Range<Duration>,
    /// False if the run was abandoned before its consumers had finished.
    pub drained: bool,
    pub threads: usize,
    pub cpu: Option<Duration>,
}

impl Report {
    pub(super) fn new(settings: &Settings, topic: &Topic, mut recorder: Recorder, course: &Course) -> Self {
        let measured = course.window.end.saturating_sub(course.window.start);
        let (writes, record_bytes) = (settings.producers > 0, settings.record_bytes as u64);
        let traffic = |flow: &Flow, bytes: Option<u64>, timed: &Flow| Traffic {
            records: flow.due_in_window,
            records_per_second: per_second(flow.done_in_window, measured),
            bytes_per_second: per_second(bytes.unwrap_or(flow.done_in_window * record_bytes), measured)
                as u64,
            latency_us: timed.latency.clone().into(),
        };
        let produced = traffic(&recorder.produced, None, &recorder.produced);
        Self {
            settings: Conditions::new(settings, topic),
            command: String::new(),
            host: Some(Host::this()),
            measured_seconds: measured.as_micros() as f64 / 1e6,
            consume: traffic(
                &recorder.consumed,
                (!writes).then_some(recorder.scanned_bytes),
                &recorder.fetched,
            ),
            paced: settings.rate.is_some(),
            saturated: is_saturated(settings, &recorder, measured.as_secs_f64()),
            verified: course.drained && writes && settings.consumers > 0,
            faults: recorder.faults,
            damaged_batches: recorder.damaged_batches,
            errors: recorder.errors,
            acknowledged: writes.then_some(recorder.produced.total),
            reached_end: (!writes).then_some(recorder.unread == 0),
            catch_up: settings.backlog_bytes.map(|_| CatchUp::new(settings, &recorder, &course.window)),
            generator: Generator::new(
                if writes { &recorder.produced } else { &recorder.consumed },
                &recorder,
                course,
            ),
            sweep: None,
            timeline: timeline(&mut recorder, measured),
            causes: recorder.causes,
            produce: Produce {
                traffic: produced,
                latency_from_send_us: recorder.from_send.into(),
                send_delay_us: recorder.send_delay.into(),
                unsent: recorder.unsent,
                unanswered: recorder.unanswered,
            },
            end_to_end: EndToEnd { latency_us: recorder.consumed.latency.into() },
        }
    }

    /// Why the run counts as failed, if it does.
    pub fn failure(&self) -> Option<String> {
        let Faults { lost, duplicated, reordered } = self.faults;
        let missed = self.sweep.as_ref().filter(|sweep| sweep.best_rate.is_none());
        if self.faults != Faults::default() {
            Some(format!(
                "verification failed: {lost} records lost, {duplicated} duplicated, {reordered} reordered"
            ))
        } else if self.settings.producers == 0 && self.damaged_batches > 0 {
            Some(format!("damaged batches were read: {}", self.damaged_batches))
        } else if self.settings.producers == 0 && self.consume.records == 0 {
            Some("no record was read in the measured time".to_owned())
        } else if self.acknowledged == Some(0) {
            Some("no record was acknowledged".to_owned())
        } else if self.settings.limit_bytes.is_some() && self.produce.traffic.records == 0 {
            Some("the run ended within its warm-up, so nothing was measured".to_owned())
        } else if let Some(sweep) = missed {
            Some(format!("no rate kept a p99 of {}", units::time(sweep.target_p99_us)))
        } else if self.settings.producers > 0
            && self.produce.traffic.records == 0
            && (self.catch_up.is_none() || self.measured_seconds > 0.0)
        {
            Some("no record that fell due in the measured time was acknowledged".to_owned())
        } else {
            None
        }
    }

    /// This run as a step of a sweep. A failed request has no latency, so a step with any error misses.
    pub(super) fn step(&self, rate: u64, target_p99_us: u64) -> Step {
        let request = self.settings.requests.as_ref().map_or(0, |it| it.batch_size * it.batches_per_request);
        let reached = self.produce.traffic.records_per_second + request as f64 / self.measured_seconds;
        let (saturated, errors) = (self.saturated || reached < REACHED_SHARE_MIN * rate as f64, self.errors);
        let Traffic { records_per_second, latency_us, .. } = &self.produce.traffic;
        let p99_us =
            if self.settings.consumers > 0 { self.end_to_end.latency_us.p99 } else { latency_us.p99 };
        let is_sound = !saturated && errors == 0 && self.failure().is_none();
        Step {
            rate,
            records_per_second: *records_per_second,
            p99_us,
            saturated,
            generator_bound: self.generator.nearly_saturated,
            errors,
            met: is_sound && p99_us.is_some_and(|p99_us| p99_us <= target_p99_us),
        }
    }
}

/// To one decimal.
fn per_second(count: u64, time: Duration) -> f64 {
    if time.is_zero() { 0.0 } else { (count as f64 / time.as_secs_f64() * 10.0).round() / 10.0 }
}

fn is_saturated(settings: &Settings, recorder: &Recorder, seconds: f64) -> bool {
    let Some(rate) = settings.rate else { return false };
    let slack = (seconds * SLACK_SHARE).max(SLACK_MIN_SECONDS);
    if settings.producers == 0 {
        return recorder.behind.as_secs_f64() > slack;
    }
    // Records go in whole requests, so one more or less in the window means nothing.
    let done = recorder.produced.done_in_window + settings.request_records();
    recorder.unsent + recorder.unanswered > 0 || (done as f64) < rate as f64 * (seconds - slack)
}

impl CatchUp {
    fn new(settings: &Settings, recorder: &Recorder, window: &Range<Duration>) -> Self {
        let caught_up = recorder.caught_up.len() == settings.consumers;
        let (until, records) = if caught_up {
            let each = recorder.caught_up.iter();
            each.fold((window.start, 0), |(last, sum), &(time, records)| (last.max(time), sum + records))
        } else {
            (window.end, recorder.consumed.done_in_window)
        };
        let time = until.saturating_sub(window.start);
        Self {
            caught_up,
            seconds: caught_up.then_some(time.as_micros() as f64 / 1e6),
            records_per_second: per_second(records, time),
            bytes_per_second: per_second(records * settings.record_bytes as u64, time) as u64,
        }
    }
}

impl Generator {
    fn new(work: &Flow, recorder: &Recorder, course: &Course) -> Self {
        let cpu = course.cpu.filter(|cpu| !cpu.is_zero());
        Self {
            threads: course.threads,
            cpu_seconds: course.cpu.map(|cpu| cpu.as_millis() as f64 / 1e3),
            records_per_cpu_second: cpu.map(|cpu| per_second(work.done_in_window, cpu) as u64),
            busiest_thread: recorder.busiest_thread.map(|share| (share * 100.0).round() / 100.0),
            nearly_saturated: recorder.busiest_thread.is_some_and(|share| share >= BUSY_SHARE),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Ten seconds at 1,000 records a second, each request answered at `answered(due)` milliseconds.
    fn report(rate: Option<u64>, answered: impl Fn(u64) -> u64, change: impl Fn(&mut Recorder)) -> Report {
        let ms = Duration::from_millis;
        let mut recorder = Recorder::default();
        for due in (0..10_000).step_by(10) {
            recorder.produced.record(&(ms(0)..ms(10_000)), ms(due), ms(answered(due)), 10);
        }
        change(&mut recorder);
        let topic = Topic {
            name: Default::default(),
            id: Default::default(),
            is_internal: false,
            partitions: Vec::new(),
        };
        let course = Course { window: ms(0)..ms(10_000), drained: true, threads: 1, cpu: Some(ms(500)) };
        Report::new(&Settings { rate, ..Settings::default() }, &topic, recorder, &course)
    }

    #[test]
    fn a_freeze_that_is_caught_up_on_shows_in_p99_and_is_not_saturation() {
        let report =
            report(Some(1000), |due| if (4000..5000).contains(&due) { 5000 } else { due + 1 }, |_| {});
        assert!(!report.saturated);
        assert!(report.produce.traffic.latency_us.p99.unwrap() > 850_000);
        let frozen = report.timeline.iter().filter(|moment| moment.produced_per_second == 0);
        assert_eq!(frozen.map(|moment| moment.seconds).reduce(f64::max), Some(5.0));
    }

    #[test]
    fn only_a_paced_run_that_falls_behind_is_saturated() {
        assert!(report(Some(1000), |due| due * 105 / 100, |_| {}).saturated);
        assert!(report(Some(1000), |due| due, |recorder| recorder.unsent = 10).saturated);
        assert!(!report(None, |due| due * 2, |recorder| recorder.unanswered = 10).saturated);
    }

    #[test]
    fn any_fault_or_no_acknowledgement_fails_the_run_and_errors_alone_do_not() {
        let fails = |change: fn(&mut Recorder)| report(None, |due| due, change).failure().is_some();
        assert!(fails(|recorder| recorder.faults.lost = 1));
        assert!(fails(|recorder| recorder.faults.duplicated = 1));
        assert!(fails(|recorder| recorder.faults.reordered = 1));
        assert!(fails(|recorder| recorder.produced = Flow::default()));
        assert!(fails(|recorder| recorder.produced.due_in_window = 0));
        assert!(!fails(|recorder| recorder.errors = 5));
    }

    #[test]
    fn a_busy_thread_marks_the_generator_as_the_limit() {
        let generator = |share| report(None, |due| due, |recorder| recorder.busiest_thread = share).generator;
        assert_eq!(
            [Some(0.95), Some(0.5), None].map(|share| generator(share).nearly_saturated),
            [true, false, false]
        );
        assert_eq!(generator(None).records_per_cpu_second, Some(20_000));
    }

    #[test]
    fn consumers_have_caught_up_when_the_last_of_them_has() {
        let (settings, s) = (Settings { consumers: 2, ..Settings::default() }, Duration::from_secs);
        let mut recorder = Recorder { caught_up: vec![(s(14), 3000)], ..Recorder::default() };
        recorder.consumed.done_in_window = 5000;
        let never = CatchUp::new(&settings, &recorder, &(s(10)..s(20)));
        assert_eq!((never.caught_up, never.seconds, never.records_per_second), (false, None, 500.0));
        recorder.caught_up.push((s(11), 1000));
        let done = CatchUp::new(&settings, &recorder, &(s(10)..s(20)));
        assert_eq!((done.caught_up, done.seconds, done.bytes_per_second), (true, Some(4.0), 100_000));
    }

    #[test]
    fn a_step_misses_by_its_p99_by_saturation_or_by_errors() {
        let met = |target_us, change: fn(&mut Recorder)| {
            let mut report = report(Some(1000), |due| due + 1, change);
            report.settings.consumers = 0;
            report.step(1000, target_us).met
        };
        assert!(met(1000, |_| {}) && !met(999, |_| {}));
        assert!(!met(1000, |recorder| recorder.unsent = 10) && !met(1000, |recorder| recorder.errors = 1));
    }

    #[test]
    fn a_step_that_did_not_reach_its_rate_misses_however_short_it_was() {
        let mut report = report(Some(1000), |due| due + 1, |_| {});
        (report.settings.consumers, report.produce.traffic.records_per_second) = (0, 640.0);
        let step = report.step(1000, 1000);
        assert!(step.saturated && !step.met);
    }

    #[test]
    fn every_json_field_is_documented() {
        fn check(value: &serde_json::Value) {
            value.get(0).inspect(|first| check(first));
            for (name, inner) in value.as_object().into_iter().flatten() {
                let docs = include_str!("../../docs/load.md");
                assert!(docs.contains(&format!("{name}`")), "docs/load.md does not mention {name}");
                check(inner);
            }
        }
        let json = serde_json::to_value(report(Some(1000), |due| due + 1, |_| {})).unwrap();
        check(&json);
        assert_eq!(json["produce"]["records"], 10_000);
        assert_eq!(json["produce"]["bytes_per_second"], 100_000);
        assert_eq!(json["produce"]["latency_us"]["p999"], 1000);
        assert!(json["end_to_end"]["latency_us"]["p50"].is_null());
        assert_eq!(json["lost"], 0);
    }
}
