//! The outcome of a run. Serialised, it is the JSON report, whose field names are a promise to users.

use std::time::Duration;

use clap::ValueEnum;
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use super::Settings;
use super::recorder::{Flow, Latencies, Recorder};
use super::verify::Faults;
use crate::client::Topic;

/// A run keeps its rate if it ends less than this far behind: the larger of a share of its length and a time.
const SLACK_SHARE: f64 = 0.02;
const SLACK_MIN_SECONDS: f64 = 0.1;

#[derive(Serialize)]
pub struct Report {
    pub(super) settings: Conditions,
    pub(super) measured_seconds: f64,
    pub(super) produce: Produce,
    pub(super) consume: Traffic,
    pub(super) end_to_end: EndToEnd,
    pub(super) paced: bool,
    pub(super) saturated: bool,
    pub(super) verified: bool,
    #[serde(flatten)]
    pub(super) faults: Faults,
    pub(super) errors: u64,
    /// With the warm-up.
    #[serde(skip)]
    pub(super) acknowledged: u64,
    #[serde(skip)]
    pub(super) causes: Vec<String>,
}

/// The settings as they applied, under the names of their flags.
#[derive(Serialize)]
pub(super) struct Conditions {
    pub bootstrap: Vec<String>,
    pub topic: String,
    pub partitions: usize,
    pub replication_factor: usize,
    pub producers: usize,
    pub consumers: usize,
    pub record_size: usize,
    pub batch_size: usize,
    pub batches_per_request: usize,
    pub in_flight: usize,
    pub acks: String,
    pub compression: String,
    pub rate: Option<u64>,
    pub duration_seconds: f64,
    pub warmup_seconds: f64,
}

#[derive(Serialize)]
pub(super) struct Traffic {
    pub records: u64,
    pub records_per_second: f64,
    pub bytes_per_second: u64,
    pub latency_us: Latencies,
}

#[derive(Serialize)]
pub(super) struct Produce {
    #[serde(flatten)]
    pub traffic: Traffic,
    pub latency_from_send_us: Latencies,
    pub send_delay_us: Latencies,
    pub unsent: u64,
    pub unanswered: u64,
}

#[derive(Serialize)]
pub(super) struct EndToEnd {
    pub latency_us: Latencies,
}

impl Serialize for Latencies {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        for (name, quantile) in [("p50", 0.5), ("p99", 0.99), ("p999", 0.999), ("max", 1.0)] {
            map.serialize_entry(name, &self.quantile_us(quantile))?;
        }
        map.end()
    }
}

impl Report {
    /// `drained` is false if the run was abandoned before its consumers had finished.
    pub(super) fn new(
        settings: &Settings,
        topic: &Topic,
        recorder: Recorder,
        measured: Duration,
        drained: bool,
    ) -> Self {
        let seconds = measured.as_secs_f64();
        let traffic = |flow: &Flow| {
            let rate = if seconds > 0.0 { flow.done_in_window as f64 / seconds } else { 0.0 };
            Traffic {
                records: flow.due_in_window,
                records_per_second: (rate * 10.0).round() / 10.0,
                bytes_per_second: (rate * settings.record_bytes as f64).round() as u64,
                latency_us: Latencies::default(),
            }
        };
        let (produced, consumed) = (traffic(&recorder.produced), traffic(&recorder.consumed));
        Self {
            settings: Conditions::new(settings, topic),
            measured_seconds: measured.as_millis() as f64 / 1e3,
            paced: settings.rate.is_some(),
            saturated: is_saturated(settings, &recorder, seconds),
            verified: drained && settings.consumers > 0,
            faults: recorder.faults,
            errors: recorder.errors,
            acknowledged: recorder.produced.total,
            causes: recorder.causes,
            produce: Produce {
                traffic: Traffic { latency_us: recorder.produced.latency, ..produced },
                latency_from_send_us: recorder.from_send,
                send_delay_us: recorder.send_delay,
                unsent: recorder.unsent,
                unanswered: recorder.unanswered,
            },
            consume: Traffic { latency_us: recorder.fetch, ..consumed },
            end_to_end: EndToEnd { latency_us: recorder.consumed.latency },
        }
    }

    /// Why the run counts as failed, if it does.
    pub fn failure(&self) -> Option<String> {
        let Faults { lost, duplicated, reordered } = self.faults;
        if self.faults != Faults::default() {
            Some(format!(
                "verification failed: {lost} records lost, {duplicated} duplicated, {reordered} reordered"
            ))
        } else {
            (self.acknowledged == 0).then(|| "no record was acknowledged".to_owned())
        }
    }
}

fn is_saturated(settings: &Settings, recorder: &Recorder, seconds: f64) -> bool {
    let Some(rate) = settings.rate else { return false };
    let slack = (seconds * SLACK_SHARE).max(SLACK_MIN_SECONDS);
    // Records go in whole requests, so one more or less in the window means nothing.
    let done = recorder.produced.done_in_window + settings.request_records();
    recorder.unsent + recorder.unanswered > 0 || (done as f64) < rate as f64 * (seconds - slack)
}

impl Conditions {
    fn new(settings: &Settings, topic: &Topic) -> Self {
        Self {
            bootstrap: settings.bootstrap.iter().map(ToString::to_string).collect(),
            topic: topic.name.to_string(),
            partitions: topic.partitions.len(),
            replication_factor: topic.partitions.first().map_or(0, |first| first.replicas.len()),
            producers: settings.producers,
            consumers: settings.consumers,
            record_size: settings.record_bytes,
            batch_size: settings.batch_records,
            batches_per_request: settings.batches_per_request,
            in_flight: settings.in_flight,
            acks: flag_value(&settings.acks),
            compression: flag_value(&settings.compression),
            rate: settings.rate,
            duration_seconds: settings.duration.as_secs_f64(),
            warmup_seconds: settings.warmup.as_secs_f64(),
        }
    }
}

fn flag_value(value: &impl ValueEnum) -> String {
    value.to_possible_value().expect("no value is hidden").get_name().to_owned()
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
        Report::new(&Settings { rate, ..Settings::example() }, &topic, recorder, ms(10_000), true)
    }

    #[test]
    fn a_freeze_that_is_caught_up_on_shows_in_p99_and_is_not_saturation() {
        let report =
            report(Some(1000), |due| if (4000..5000).contains(&due) { 5000 } else { due + 1 }, |_| {});
        assert!(!report.saturated);
        assert!(report.produce.traffic.latency_us.quantile_us(0.99).unwrap() > 850_000);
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
        assert!(!fails(|recorder| recorder.errors = 5));
    }

    #[test]
    fn every_json_field_is_documented() {
        fn check(value: &serde_json::Value) {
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
