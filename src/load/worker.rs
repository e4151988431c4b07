//! One thread of a run: its share of the connections, each in a task of its own, and their recorder.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_lite::future::or;

use super::consumer::Consumer;
use super::control::{Control, Totals};
use super::leaders::Leaders;
use super::plan::Plan;
use super::producer::Producer;
use super::recorder::Recorder;
use crate::client::Error;
use crate::platform::uring::Uring;
use crate::platform::{Platform, Priority, Signal};
use crate::record::Inflater;

const TICK: Duration = Duration::from_millis(50);
const START_POLL: Duration = Duration::from_micros(200);

pub struct Worker {
    pub plan: Arc<Plan>,
    pub control: Arc<Control>,
    pub leaders: Leaders,
    pub recorder: RefCell<Recorder>,
    pub inflater: Inflater,
    /// Raised at each [`TICK`]. Time limits are checked then, which spares each request a timer.
    pub tick: Signal,
    tasks: Cell<usize>,
}

/// Runs every `workers`-th producer and consumer, from the one at `index`.
pub async fn work(plan: Arc<Plan>, control: Arc<Control>, index: usize, workers: usize) -> Recorder {
    let worker = Rc::new(Worker {
        leaders: Leaders::new(&plan),
        plan,
        control,
        recorder: RefCell::default(),
        inflater: Inflater::default(),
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
                let consumer = Consumer::new(self.clone(), number);
                consumers.push((consumer.connect().await?, consumer));
            } else {
                let producer = Producer::new(self.clone(), place);
                producers.push((producer.connect().await?, producer));
            }
        }
        control.ready.fetch_add(1, Relaxed);
        while !control.has_started() && !control.is_abandoned() {
            Uring::sleep(START_POLL).await;
        }
        consumers.into_iter().for_each(|(routes, consumer)| self.spawn(consumer.run(routes)));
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

    fn spawn(self: &Rc<Self>, task: impl Future<Output = ()> + 'static) {
        self.tasks.update(|tasks| tasks + 1);
        let worker = self.clone();
        Uring::spawn(Priority::Foreground, async move {
            task.await;
            worker.tasks.update(|tasks| tasks - 1);
        });
    }

    async fn keep_time(&self) {
        let mut published = Totals::default();
        while self.tasks.get() > 0 {
            Uring::sleep(TICK).await;
            self.tick.raise();
            let Recorder { produced, consumed, errors, .. } = &*self.recorder.borrow();
            let totals = Totals { produced: produced.total, consumed: consumed.total, errors: *errors };
            self.control.publish(std::mem::replace(&mut published, totals), totals);
        }
    }
}
