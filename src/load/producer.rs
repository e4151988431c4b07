//! One producing connection. It writes to the partitions of one leader in turn, keeps a bounded number of
//! requests in flight, and never sends a record twice.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use futures_lite::future::{or, try_zip};
use futures_util::FutureExt;
use indicatif::HumanBytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{ApiKey, ProduceRequest};

use super::Acks;
use super::answer::{Batches, drop_refused};
use super::batch_maker::LARGE_BATCH_BYTES;
use super::control::NEVER;
use super::ranges::Ranges;
use super::schedule::Schedule;
use super::worker::{STALL_LIMIT, Worker};
use super::workload::Span;
use crate::client::{Connection, Error, REQUEST_LIMIT, Receiver, Refusal, SUSPICION, Sender, Ticket};
use crate::config::Endpoint;
use crate::platform::uring::Uring;
use crate::platform::{Platform, Signal};

/// How long after the end a backlog is still sent, and how long after it answers are still awaited.
const SEND_GRACE: Duration = Duration::from_secs(3);
const ANSWER_GRACE: Duration = Duration::from_secs(6);
/// Requests that are ready together share a system call, up to this size.
const FLUSH_BYTES: usize = 64 << 10;
/// A producer that waits for a distant due time looks up this often, in case the run has ended early.
const NAP_MAX: Duration = Duration::from_millis(100);

pub struct Producer {
    worker: Rc<Worker>,
    number: usize,
    source: RefCell<Source>,
    /// Oldest first.
    in_flight: RefCell<VecDeque<Flight>>,
    /// By partition.
    acknowledged: RefCell<Vec<Ranges>>,
    /// The present connection takes no more requests.
    closing: Cell<bool>,
    /// Raised when `in_flight` or `closing` changes.
    changed: Signal,
}

/// A connection, and the partitions that its broker leads.
pub struct Route {
    connection: Connection<Uring>,
    partitions: Vec<i32>,
    /// Of the leaders that it goes by.
    version: u64,
}

/// Where the next request comes from.
struct Source {
    schedule: Option<Schedule>,
    /// What remains of the backlog or the limit. Without either it is too much ever to be sent.
    records_left: u64,
    /// By partition.
    next_sequences: Vec<u64>,
    /// Counts batches, to take the partitions in turn.
    turn: usize,
    /// Kept for its allocations.
    request: ProduceRequest,
}

/// Why a connection has stopped sending.
#[derive(PartialEq)]
enum Pause {
    ForLogin,
    ForGood,
}

/// A request that awaits its answer.
struct Flight {
    ticket: Ticket<ProduceRequest>,
    due: Duration,
    sent: Duration,
    batches: Batches,
}

impl Producer {
    pub fn new(worker: Rc<Worker>, number: usize) -> Self {
        let (settings, topic) = (&worker.plan.settings, &worker.plan.topic);
        let topic_data = TopicProduceData::default().with_name(topic.name.clone()).with_topic_id(topic.id.0);
        let source = Source {
            schedule: None,
            records_left: settings.quota(number).unwrap_or(u64::MAX),
            next_sequences: vec![0; topic.partitions.len()],
            turn: number * topic.partitions.len() / settings.producers,
            request: ProduceRequest::default()
                .with_acks(settings.acks as i16)
                .with_timeout_ms(REQUEST_LIMIT.as_millis() as i32)
                .with_topic_data(vec![topic_data]),
        };
        Self {
            number,
            source: RefCell::new(source),
            in_flight: RefCell::default(),
            acknowledged: RefCell::new(vec![Ranges::default(); topic.partitions.len()]),
            closing: Cell::new(false),
            changed: Signal::default(),
            worker,
        }
    }

    /// The broker to write to now, and its partitions.
    fn share(&self) -> Result<(Endpoint, Vec<i32>), Error> {
        let topic = self.worker.leaders.topic();
        let mut leaders = topic.by_leader();
        leaders.retain(|_, partitions| {
            partitions.retain(|&partition| self.worker.plan.workload.writes_to(partition));
            !partitions.is_empty()
        });
        let chosen = self.number.checked_rem(leaders.len()).and_then(|place| leaders.into_iter().nth(place));
        let chosen = chosen.map(|(leader, partitions)| (leader.clone(), partitions));
        chosen.ok_or_else(|| Error::NoLeader { topic: topic.name.to_string(), partition: 0 })
    }

    pub async fn connect(&self) -> Result<Route, Error> {
        let leaders = &self.worker.leaders;
        loop {
            let (version, (leader, partitions)) = (leaders.version(), self.share()?);
            let outdated = self.worker.until_outdated(version, || true).map(|()| None);
            let opening = Connection::open(&leader, &self.worker.plan.settings.access);
            if let Some(connection) = or(opening.map(Some), outdated).await {
                return Ok(Route { connection: connection?, partitions, version });
            }
        }
    }

    pub async fn run(self, route: Route) {
        let Worker { plan, control, recorder, tick, .. } = &*self.worker;
        let out_of_time =
            tick.until(|| control.is_abandoned() || control.now() >= control.end() + ANSWER_GRACE);
        or(self.produce_all(route), out_of_time).await;

        let mut recorder = recorder.borrow_mut();
        let batches: usize = self.in_flight.borrow().iter().map(|flight| flight.batches.len()).sum();
        recorder.unanswered += (batches * plan.settings.batch_records) as u64;
        if let Source { schedule: Some(schedule), records_left, .. } = &*self.source.borrow() {
            recorder.unsent +=
                schedule.backlog(control.end(), plan.settings.request_records()).min(*records_left);
        }
        control.hand_in(self.number, self.acknowledged.take());
    }

    async fn produce_all(&self, route: Route) {
        let (settings, control) = (&self.worker.plan.settings, &self.worker.control);
        let (mut route, mut origin) = (Ok(route), Duration::ZERO);
        if settings.backlog_bytes.is_some() {
            self.produce(route).await;
            route = self.connect().await;
            control.note_done();
            origin = self.worker.after_backlog().await;
            self.source.borrow_mut().records_left = u64::MAX;
        }
        self.source.borrow_mut().schedule = settings.rate.map(|rate| {
            Schedule::new(rate, self.number, settings.producers, settings.request_records())
                .starting_at(origin)
        });
        self.produce(route).await;
        if self.source.borrow().records_left == 0 {
            control.note_done();
        }
    }

    /// Uses one connection after another until there is nothing left to send.
    async fn produce(&self, mut route: Result<Route, Error>) {
        let Worker { control, leaders, recorder, .. } = &*self.worker;
        let mut version = route.as_ref().map_or(leaders.version(), |route| route.version);
        let (mut acknowledged, mut last_progress) = (0, control.now());
        loop {
            if let Err(error) = async { self.use_route(route?).await }.await {
                let failed = self.in_flight.take().len();
                recorder.borrow_mut().fail(failed as u64, error);
            }
            let (now, total) = (control.now(), recorder.borrow().produced.total);
            if self.next_due(now).is_none() {
                return;
            }
            if total > acknowledged {
                (acknowledged, last_progress) = (total, now);
            } else if control.end() == NEVER && now > last_progress + STALL_LIMIT {
                return self.worker.fail_as_stalled("acknowledged");
            }
            leaders.pause_after_failure(version).await;
            version = leaders.version();
            route = self.connect().await;
        }
    }

    async fn use_route(&self, mut route: Route) -> Result<(), Error> {
        while self.use_session(&mut route).await? == Pause::ForLogin {
            route.connection.renew_login().await?;
        }
        Ok(())
    }

    async fn use_session(
        &self,
        Route { connection, partitions, version }: &mut Route,
    ) -> Result<Pause, Error> {
        self.closing.set(false);
        let address = connection.address().clone();
        let (sender, receiver) = connection.halves();
        let exchange = async {
            try_zip(self.receive(receiver, &address), self.send(sender, partitions))
                .await
                .map(|(_, pause)| pause)
        };
        let overdue = async {
            self.worker.tick.until(|| self.has_waited(REQUEST_LIMIT)).await;
            Err(Error::TimedOut { address: address.clone(), api: ApiKey::Produce, limit: REQUEST_LIMIT })
        };
        or(exchange, or(overdue, self.track_leaders(&address, partitions, *version).map(Err))).await
    }

    fn has_waited(&self, time: Duration) -> bool {
        self.in_flight.borrow().front().is_some_and(|flight| self.worker.control.now() > flight.sent + time)
    }

    /// Winds the connection up once this producer's share is another. Returns if its broker has left the cluster,
    /// and stays silent.
    async fn track_leaders(&self, address: &Endpoint, partitions: &[i32], mut version: u64) -> Error {
        let Worker { leaders, tick, .. } = &*self.worker;
        loop {
            self.worker.until_outdated(version, || self.has_waited(SUSPICION)).await;
            version = leaders.version();
            if !self.share().is_ok_and(|share| share.0 == *address && share.1 == partitions) {
                self.closing.set(true);
                self.changed.raise();
            }
            if !leaders.lists(address) {
                tick.until(|| self.has_waited(SUSPICION)).await;
                return Error::Departed(address.clone());
            }
        }
    }

    /// `None` once this producer has nothing more to send.
    fn next_due(&self, now: Duration) -> Option<Duration> {
        let (end, source) = (self.worker.control.end(), self.source.borrow());
        let due = source.schedule.as_ref().map_or(now, Schedule::due);
        (source.records_left > 0 && due < end && now < end + SEND_GRACE).then_some(due)
    }

    async fn send(&self, sender: &mut Sender<Uring>, partitions: &[i32]) -> Result<Pause, Error> {
        let mut pause = Pause::ForGood;
        let has_room = || self.in_flight.borrow().len() < self.worker.plan.settings.in_flight;
        while !self.closing.get() {
            let now = self.worker.control.now();
            let Some(due) = self.next_due(now) else { break };
            if sender.is_login_due() {
                pause = Pause::ForLogin;
                break;
            }
            if due <= now && has_room() && sender.queued_bytes() < FLUSH_BYTES {
                self.queue_request(sender, partitions, due)?;
            } else if sender.queued_bytes() > 0 {
                self.flush(sender).await?;
                Uring::share_core().await;
            } else if has_room() {
                Uring::sleep((due - now).min(NAP_MAX)).await;
            } else {
                self.changed.next().await;
            }
        }
        self.flush(sender).await?;
        self.closing.set(true);
        self.changed.raise();
        Ok(pause)
    }

    fn queue_request(
        &self,
        sender: &mut Sender<Uring>,
        partitions: &[i32],
        due: Duration,
    ) -> Result<(), Error> {
        let Worker { plan, control, .. } = &*self.worker;
        let source = &mut *self.source.borrow_mut();
        let (count, records) =
            (plan.settings.batches_per_request.min(partitions.len()), plan.settings.batch_records);
        let maker = &mut *self.worker.batches.borrow_mut();
        maker.reserve(count * plan.settings.batch_bytes());
        let mut batches = Batches::with_capacity(count);
        for turn in source.turn..source.turn + count {
            let partition = partitions[turn % partitions.len()];
            let next = &mut source.next_sequences[partition as usize];
            let span = Span { producer: self.number, sequences: *next..*next + records as u64, due };
            *next = span.sequences.end;
            let batch = maker.make(&plan.workload, partition, &span, control.timestamp_ms(due));
            let data = PartitionProduceData::default().with_records(Some(batch));
            source.request.topic_data[0].partition_data.push(data.with_index(partition));
            batches.push((partition, span.sequences));
        }
        source.turn += count;
        source.records_left = source.records_left.saturating_sub((count * records) as u64);
        if let Some(schedule) = &mut source.schedule {
            schedule.advance((count * records) as u64);
        }
        let last = source.request.topic_data[0].partition_data.last_mut().and_then(|it| it.records.as_mut());
        let ticket = match last.filter(|batch| batch.len() >= LARGE_BATCH_BYTES).map(std::mem::take) {
            Some(batch) => sender.queue_with_batch(&source.request, batch),
            None => sender.queue(&source.request),
        };
        source.request.topic_data[0].partition_data.clear();
        batches.sort_unstable_by_key(|(partition, _)| *partition);
        self.in_flight.borrow_mut().push_back(Flight { ticket: ticket?, due, sent: control.now(), batches });
        self.changed.raise();
        Ok(())
    }

    async fn flush(&self, sender: &mut Sender<Uring>) -> Result<(), Error> {
        sender.flush().await?;
        // No answer will come, so as in Kafka's producer, a record counts once the socket has taken it.
        if self.worker.plan.settings.acks == Acks::None {
            for flight in self.in_flight.borrow_mut().drain(..) {
                self.acknowledge(&flight);
            }
        }
        Ok(())
    }

    async fn receive(&self, receiver: &mut Receiver<Uring>, address: &Endpoint) -> Result<(), Error> {
        if self.worker.plan.settings.acks == Acks::None {
            return Ok(());
        }
        loop {
            self.changed.until(|| self.closing.get() || !self.in_flight.borrow().is_empty()).await;
            let Some(ticket) = self.in_flight.borrow().front().map(|flight| flight.ticket) else {
                return Ok(());
            };
            let response = receiver.receive(ticket).await?;
            let mut flight = self.in_flight.borrow_mut().pop_front().expect("it stays until it is answered");
            let refusal = drop_refused(&mut flight.batches, &response);
            self.acknowledge(&flight);
            if let Some(refusal) = refusal {
                self.refused(refusal, address);
            }
            self.changed.raise();
        }
    }

    fn acknowledge(&self, flight: &Flight) {
        let Worker { plan, control, recorder, .. } = &*self.worker;
        let mut acknowledged = self.acknowledged.borrow_mut();
        for (partition, sequences) in &flight.batches {
            acknowledged[*partition as usize].insert(sequences.clone());
        }
        let records = (flight.batches.len() * plan.settings.batch_records) as u64;
        if records > 0 {
            let times = [flight.due, flight.sent, control.now()];
            recorder.borrow_mut().record_answer(&control.window(), times, records);
        }
    }

    /// The leader may have moved, so the connection is wound up. A lasting refusal of the very first
    /// requests means that the settings do not suit the broker, and ends the run.
    fn refused(&self, refusal: Refusal, address: &Endpoint) {
        let Worker { plan, control, recorder, .. } = &*self.worker;
        let code = refusal.code;
        let error = refusal.by(address, "write to", &plan.topic.name);
        let mut recorder = recorder.borrow_mut();
        if matches!(code, ResponseError::MessageTooLarge | ResponseError::RecordListTooLarge) {
            control.fail(format!(
                "{error}. A batch of about {} is above the broker's limit: lower --batch-size or --record-size, \
                 or raise the topic's max.message.bytes",
                HumanBytes(plan.settings.batch_bytes() as u64)
            ));
        } else if !code.is_retriable() && recorder.produced.total == 0 {
            control.fail(&error);
        }
        recorder.fail(1, error);
        self.closing.set(true);
    }
}
