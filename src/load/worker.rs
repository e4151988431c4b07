//! One thread of a run: its share of the connections, each in a task of its own, and their recorder.

use std::cell::{Cell, RefCell};
use std::hint::black_box;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_lite::future::or;
use futures_util::FutureExt;

use super::batch_maker::BatchMaker;
use super::consumer::Consumer;
use super::control::{Control, Totals};
use super::host::CpuMeter;
use super::leaders::Leaders;
use super::plan::Plan;
use super::producer::Producer;
use super::recorder::Recorder;
use super::routes::Share;
use super::scanner::Scanner;
use crate::client::Error;
use crate::platform::uring::Uring;
use crate::platform::{Platform, Priority, Signal};
use crate::record::Inflater;

/// More than a paced run allocates on one thread.
const WARM_MEMORY_BYTES: usize = 32 << 20;
/// A run that has no time limit to end it fails after this long without progress.
pub const STALL_LIMIT: Duration = Duration::from_secs(30);
const TICK: Duration = Duration::from_millis(50);
const START_POLL: Duration = Duration::from_micros(200);

pub struct Worker {
    pub plan: Arc<Plan>,
    pub control: Arc<Control>,
    pub leaders: Leaders,
    pub recorder: RefCell<Recorder>,
    pub inflater: Inflater,
    pub batches: RefCell<BatchMaker>,
    /// Raised at each [`TICK`]. Time limits are checked then, which spares each request a timer.
    pub tick: Signal,
    tasks: Cell<usize>,
}

/// Runs every `workers`-th producer and consumer, from the one at `index`.
pub async fn work(plan: Arc<Plan>, control: Arc<Control>, index: usize, workers: usize) -> Recorder {
    // The first touch of a page can take milliseconds, which would count against the broker.
    drop(black_box(vec![1_u8; WARM_MEMORY_BYTES]));
    let worker = Rc::new(Worker {
        leaders: Leaders::new(&plan),
        plan,
        control,
        recorder: RefCell::default(),
        inflater: Inflater::default(),
        batches: RefCell::new(BatchMaker::new(fastrand::u32(..) as usize)),
        tick: Signal::default(),
        tasks: Cell::new(0),
    });
    match worker.launch(index, workers).await {
        Ok(()) => {
            let on_error = |error| worker.recorder.borrow_mut().fail(0, error);
            or(worker.keep_time(), worker.leaders.follow(&worker.plan, on_error)).await;
        }
        Err(error) => worker.control.fail(error),
    }
    worker.control.ended.fetch_add(1, Relaxed);
    worker.recorder.take()
}

impl Worker {
    /// Connects before the clock starts, so that the first requests do not pay for it.
    async fn launch(self: &Rc<Self>, index: usize, workers: usize) -> Result<(), Error> {
        let Self { plan, control, .. } = &**self;
        let (mut producers, mut consumers) = (Vec::new(), Vec::new());
        let places = (index..plan.settings.producers + plan.settings.consumers).step_by(workers);
        for place in places.take_while(|_| !control.is_abandoned()) {
            if let Some(number) = place.checked_sub(plan.settings.producers) {
                let share = Share::new(self.clone(), number);
                let routes = share.connect().await?;
                consumers.push(match plan.settings.producers {
                    0 => Scanner::new(self.clone(), share, number).run(routes).boxed_local(),
                    _ => Consumer::new(self.clone(), share).run(routes).boxed_local(),
                });
            } else {
                let producer = Producer::new(self.clone(), place);
                producers.push((producer.connect().await?, producer));
            }
        }
        control.ready.fetch_add(1, Relaxed);
        while !control.has_started() && !control.is_abandoned() {
            Uring::sleep(START_POLL).await;
        }
        consumers.into_iter().for_each(|consumer| self.spawn(consumer));
        producers.into_iter().for_each(|(route, producer)| self.spawn(producer.run(route)));
        Ok(())
    }

    /// Completes once the leaders are no longer those of `version`. While `is_late`, they are checked often.
    pub async fn until_outdated(&self, version: u64, is_late: impl Fn() -> bool) {
        let doubt = async {
            loop {
                self.tick.next().await;
                if is_late() {
                    self.leaders.note_delay();
                }
            }
        };
        or(self.leaders.changed_since(version), doubt).await;
    }

    /// Waits until every producer has written its part of the backlog. Returns when the measured time begins.
    pub async fn after_backlog(&self) -> Duration {
        let control = &self.control;
        self.tick.until(|| !control.is_writing_backlog() || control.now() >= control.end()).await;
        control.window().start.min(control.end())
    }

    pub async fn sleep_until(&self, time: Duration) {
        if let Some(wait) = time.checked_sub(self.control.now()) {
            Uring::sleep(wait).await;
        }
    }

    pub fn fail_as_stalled(&self, verb: &str) {
        let causes: String = self.recorder.borrow().causes.iter().flat_map(|cause| ["\n  ", cause]).collect();
        self.control.fail(format!("no record was {verb} for {STALL_LIMIT:?}{causes}"));
    }

    fn spawn(self: &Rc<Self>, task: impl Future<Output = ()> + 'static) {
        self.tasks.update(|tasks| tasks + 1);
        let worker = self.clone();
        Uring::spawn(Priority::Foreground, async move {
            task.await;
            worker.tasks.update(|tasks| tasks - 1);
        });
    }

    async fn keep_time(&self) {
        let (mut published, mut cpu) = (Totals::default(), CpuMeter::of_thread());
        while self.tasks.get() > 0 {
            cpu.observe(self.control.now(), &self.control.window());
            Uring::sleep(TICK).await;
            self.tick.raise();
            let Recorder { produced, consumed, errors, .. } = &*self.recorder.borrow();
            let totals = Totals { produced: produced.total, consumed: consumed.total, errors: *errors };
            self.control.publish(std::mem::replace(&mut published, totals), totals);
        }
        cpu.stop(self.control.now(), &self.control.window());
        self.recorder.borrow_mut().busiest_thread = cpu.share();
    }
}
