//! A run from start to finish, on the main thread: broker, topic, workers, supervision and cleaning up.

use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, Result, bail};
use signal_hook::consts::SIGHUP;

use super::control::Control;
use super::host::CpuMeter;
use super::own_broker::OwnBroker;
use super::plan::Plan;
use super::progress::Progress;
use super::recorder::Recorder;
use super::report::{Course, Report};
use super::scratch::scratch_directory;
use super::sweep::Sweep;
use super::verify::Faults;
use super::{RATE_MAX, Settings, note, units, worker};
use crate::client::Cluster;
use crate::config::Endpoint;
use crate::platform::uring::{self, Uring, host, signals};
use crate::platform::{Platform, timeout};
use crate::security::Access;

const SUPERVISION_PERIOD: Duration = Duration::from_millis(50);
const SWEEP_FIRST_RATE: u64 = 10_000;
const DELETE_LIMIT: Duration = Duration::from_secs(10);

/// What the main thread holds while the workers run.
struct Run {
    /// The generator's own.
    cpus: Vec<usize>,
    broker: Option<OwnBroker>,
    interrupted: signals::Pending,
    /// By the user or a full disk.
    was_cut_short: bool,
}

/// Carries out a run. Faults in the broker's answers are in the report; an error means there is no report.
pub fn run(mut settings: Settings) -> Result<Report> {
    settings.check_resources(host::memory_bytes(), host::open_file_limit())?;
    if settings.rate.is_some_and(|rate| rate < settings.least_fair_rate()) {
        note("warning: at this --rate the run sends fewer than ten requests a producer; lower --batch-size");
    }
    let interrupted = signals::Pending::watch()?;
    let mut run = Run { cpus: host::usable_cpus(), broker: None, interrupted, was_cut_short: false };
    if settings.bootstrap.is_empty() {
        settings.check_partitions(settings.partitions_to_create())?;
        settings.bootstrap = vec![run.start_broker()?];
    }
    if run.cpus.len() > 1 {
        // A refusal only costs CPU time, which the report shows.
        uring::skip_sleep_barriers().ok();
    }
    let report = match settings.sweep_p99 {
        Some(target) => run.sweep(&settings, target.as_micros() as u64),
        None => run.once(settings),
    };
    // A broker that has died explains more than the broken connections it left.
    if let Some(broker) = &mut run.broker {
        broker.check()?;
    }
    report
}

impl Run {
    fn once(&mut self, settings: Settings) -> Result<Report> {
        // A broker of our own takes its topics with it, but a sweep could fill its disk before that.
        let is_temporary =
            settings.topic.is_none() && (self.broker.is_none() || settings.sweep_p99.is_some());
        let topic =
            settings.topic.clone().unwrap_or_else(|| format!("weirlog-load-{:08x}", fastrand::u32(..)));
        let (bootstrap, access) = (settings.bootstrap.clone(), settings.access.clone());
        let (plan, created) = self.prepare(settings, topic.clone())?;
        let report = plan.and_then(|plan| self.measure(Arc::new(plan)));
        if is_temporary && created {
            delete_topic(bootstrap, access, topic);
        }
        report
    }

    /// Returns the report of the best step, or of the last if that had faults or none met the target.
    fn sweep(&mut self, settings: &Settings, target_p99_us: u64) -> Result<Report> {
        let allowed = settings.least_fair_rate().min(RATE_MAX)..=RATE_MAX;
        let mut next = Some(settings.rate.unwrap_or(SWEEP_FIRST_RATE.max(*allowed.start())));
        let (mut sweep, mut shown) = (Sweep::new(target_p99_us), None);
        while let Some(rate) = next.filter(|_| shown.is_none() || !self.interrupted.is_set()) {
            note(format!("Step {}: {} records/s", sweep.steps.len() + 1, units::whole(rate as f64)));
            let report = self.once(Settings { rate: Some(rate), ..settings.clone() })?;
            let (step, has_faults) = (report.step(rate, target_p99_us), report.faults != Faults::default());
            if self.was_cut_short && !has_faults {
                break;
            }
            note(format!(
                "  p99 {}, {}",
                step.p99_us.map_or("unknown".to_owned(), units::time),
                step.outcome()
            ));
            if step.met || has_faults || sweep.best_rate.is_none() {
                shown = Some(report);
            }
            sweep.add(step);
            next = sweep.next_rate(&allowed).filter(|_| !has_faults);
        }
        Ok(Report { sweep: Some(sweep), ..shown.context("the sweep ended before its first step did")? })
    }

    /// Gives the broker half of the CPUs. If there is only one, they share it.
    fn start_broker(&mut self) -> Result<Endpoint> {
        let theirs = self.cpus[..(self.cpus.len() / 2).max(1)].to_vec();
        let program = Command::new(env::current_exe().context("cannot find this program to start a broker")?);
        let (broker, address) =
            OwnBroker::start(program, scratch_directory("weirlog-load-", "--bootstrap")?, &theirs)?;
        self.cpus.drain(..self.cpus.len() / 2);
        host::confine_thread(&self.cpus)?;
        note(format!("Started a broker on {address}, with its data in {}", broker.directory().display()));
        self.broker = Some(broker);
        Ok(address)
    }

    /// Also says whether the topic was created.
    fn prepare(&self, settings: Settings, topic: String) -> Result<(Result<Plan>, bool)> {
        let interrupted = self.interrupted.clone();
        let executor = uring::start("load-prepare", None, async move || {
            let mut created = false;
            let interruption = async {
                while !interrupted.is_set() {
                    Uring::sleep(SUPERVISION_PERIOD).await;
                }
                bail!("interrupted before the run began")
            };
            let plan =
                futures_lite::future::or(Plan::prepare(settings, &topic, &mut created), interruption).await;
            (plan, created)
        });
        Ok(executor?.join())
    }

    fn measure(&mut self, plan: Arc<Plan>) -> Result<Report> {
        let control = Arc::new(Control::new(&plan.settings));
        let count = self.cpus.len().min(plan.settings.producers + plan.settings.consumers);
        let mut workers = Vec::new();
        for (index, &cpu) in self.cpus[..count].iter().enumerate() {
            let (plan, shared) = (plan.clone(), control.clone());
            let work = async move || worker::work(plan, shared, index, count).await;
            match uring::start(&format!("load-{index}"), Some(cpu), work) {
                Ok(worker) => workers.push(worker),
                Err(error) => control.fail(error),
            }
        }
        let cpu = self.supervise(&plan.settings, &control, workers.len());
        let recorder =
            workers.into_iter().map(uring::Executor::join).fold(Recorder::default(), Recorder::merge);
        if let Some(failure) = control.failure() {
            bail!("{failure}");
        }
        let course =
            Course { window: control.window(), drained: !control.is_abandoned(), threads: count, cpu };
        Ok(Report::new(&plan.settings, &plan.topic, recorder, &course))
    }

    /// Starts the clock once all workers are ready. When all have ended, returns the CPU time that the process
    /// used in the measured time.
    fn supervise(&mut self, settings: &Settings, control: &Control, workers: usize) -> Option<Duration> {
        let (mut progress, mut cpu) = (Progress::new(settings), CpuMeter::of_process());
        while control.ended.load(Relaxed) < workers {
            if control.ready.load(Relaxed) == workers {
                control.start();
                cpu.observe(control.now(), &control.window());
            }
            self.end_if_needed(control, &progress);
            progress.update(control);
            // Waking at the edges of the measured time keeps other work out of the CPU time.
            let (now, window) = (control.now(), control.window());
            let edge = [window.start, window.end].into_iter().find(|&edge| edge > now);
            thread::sleep(edge.map_or(SUPERVISION_PERIOD, |edge| (edge - now).min(SUPERVISION_PERIOD)));
        }
        cpu.stop(control.now(), &control.window());
        cpu.used()
    }

    fn end_if_needed(&mut self, control: &Control, progress: &Progress) {
        let is_sending = control.now() < control.end();
        if let Some(signal) = self.interrupted.take() {
            self.was_cut_short = true;
            if is_sending {
                progress.say("Finishing early. Interrupt again to skip the verification.");
                control.end_now();
            } else if signal != SIGHUP {
                control.abandon();
            }
        }
        if let Some(broker) = self.broker.as_mut().filter(|_| !control.is_abandoned()) {
            if let Err(error) = broker.check() {
                control.fail(error);
                self.broker = None;
            } else if is_sending && broker.disk_is_nearly_full() {
                progress.say("Finishing early: the broker's disk is nearly full.");
                self.was_cut_short = true;
                control.end_now();
            }
        }
    }
}

/// A topic that cannot be deleted does not spoil the run, but the user must hear of it.
fn delete_topic(bootstrap: Vec<Endpoint>, access: Access, topic: String) {
    let name = topic.clone();
    let delete = async move || {
        let deletion =
            async { Cluster::<Uring>::connect(&bootstrap, &access).await?.delete_topic(&name).await };
        anyhow::Ok(timeout::<Uring, _>(DELETE_LIMIT, deletion).await.context("the broker did not answer")??)
    };
    let outcome =
        uring::start("load-clean", None, delete).map_err(Into::into).and_then(uring::Executor::join);
    if let Err(error) = outcome {
        note(format!("Topic {topic} stays on the broker, because it cannot be deleted: {error}"));
    }
}
