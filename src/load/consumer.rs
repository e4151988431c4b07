//! One consumer: a fixed share of the partitions, read without a group over a connection to each of their
//! leaders. After the producers finish it drains, until it has seen all that they were promised.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use anyhow::ensure;
use futures_lite::future::or;
use futures_util::FutureExt;
use futures_util::future::try_join_all;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;

use super::reader::Reader;
use super::worker::Worker;
use crate::client::{Connection, Edge, Error, REQUEST_LIMIT, Refusal, SUSPICION};
use crate::platform::Platform;
use crate::platform::uring::Uring;
use crate::record::{Batch, batches};
use crate::types::Offset;

pub const FETCH_MAX_BYTES: usize = 16 << 20;
const PARTITION_MAX_BYTES: i32 = 1 << 20;
const FETCH_WAIT: Duration = Duration::from_millis(200);
/// The drain gives up after this long without a new record of the run. They are finite, so it is bounded,
/// and a consumer that is merely behind does not report loss.
const DRAIN_PATIENCE: Duration = Duration::from_secs(10);

pub struct Consumer {
    worker: Rc<Worker>,
    readers: BTreeMap<i32, Reader>,
    last_progress: Cell<Duration>,
}

/// A connection, and the consumer's partitions that its broker leads.
pub struct Route {
    connection: Connection<Uring>,
    partitions: Vec<i32>,
}

/// The routes to all of the consumer's partitions that have a leader.
pub struct Routes {
    routes: Vec<Route>,
    /// Of the leaders that they go by.
    version: u64,
}

impl Consumer {
    pub fn new(worker: Rc<Worker>, number: usize) -> Self {
        let settings = &worker.plan.settings;
        let share = (0..).zip(&worker.plan.first_offsets).skip(number).step_by(settings.consumers);
        let readers = share.map(|(partition, &first)| (partition, Reader::new(first, settings.producers)));
        Self { readers: readers.collect(), last_progress: Cell::default(), worker }
    }

    pub async fn connect(&self) -> Result<Routes, Error> {
        let (version, mut by_leader) = (self.worker.leaders.version(), BTreeMap::<_, Vec<_>>::new());
        for &partition in self.readers.keys() {
            if let Ok(leader) = self.worker.leaders.topic().leader(partition) {
                by_leader.entry(leader.clone()).or_default().push(partition);
            }
        }
        let routes = by_leader.into_iter().map(async |(leader, partitions)| {
            Ok::<_, Error>(Route { connection: Connection::open(&leader).await?, partitions })
        });
        Ok(Routes { routes: try_join_all(routes).await?, version })
    }

    pub async fn run(self, routes: Routes) {
        let Worker { control, recorder, tick, .. } = &*self.worker;
        let out_of_patience = async {
            tick.until(|| control.is_abandoned() || control.producers_have_finished()).await;
            self.last_progress.set(control.now());
            tick.until(|| {
                control.is_abandoned() || control.now() > self.last_progress.get() + DRAIN_PATIENCE
            })
            .await;
        };
        or(self.consume(routes), out_of_patience).await;
        // What an abandoned run has not read is unknown, not lost.
        if !control.is_abandoned() {
            for (&partition, reader) in &self.readers {
                recorder.borrow_mut().faults += reader.faults(control.acknowledged(partition));
            }
        }
    }

    /// Follows the partitions from leader to leader until all are drained.
    async fn consume(&self, first: Routes) {
        let leaders = &self.worker.leaders;
        let (mut version, mut first) = (first.version, Some(first));
        loop {
            let attempt = async {
                let routes = match first.take() {
                    Some(first) => first,
                    None => {
                        self.watching(Duration::ZERO, self.connect()).await.map_err(|error| (0, error))?
                    }
                };
                self.drain(routes.routes).await
            };
            match or(attempt.map(Some), leaders.changed_since(version).map(|()| None)).await {
                Some(Ok(())) => return,
                Some(Err((failed_requests, error))) => {
                    self.worker.recorder.borrow_mut().fail(failed_requests, error);
                    leaders.pause_after_failure(version).await;
                }
                None => {}
            }
            version = leaders.version();
            self.readers.values().for_each(Reader::step_back);
        }
    }

    /// An error comes with the number of requests that it failed.
    async fn drain(&self, routes: Vec<Route>) -> Result<(), (u64, Error)> {
        try_join_all(routes.into_iter().map(|route| self.follow(route))).await.map_err(|error| (1, error))?;
        let topic = self.worker.leaders.topic();
        self.readers
            .keys()
            .try_for_each(|&partition| topic.leader(partition).map(drop))
            .map_err(|error| (0, error))
    }

    /// Does `work`, and has the leaders checked for as long as it is late.
    async fn watching<T>(&self, usual: Duration, work: impl Future<Output = T>) -> T {
        let Worker { control, leaders, tick, .. } = &*self.worker;
        let late = control.now() + usual + SUSPICION;
        let doubt = async {
            loop {
                tick.next().await;
                if control.now() > late {
                    leaders.note_delay();
                }
            }
        };
        or(work, doubt).await
    }

    async fn follow(&self, mut route: Route) -> Result<(), Error> {
        let control = &self.worker.control;
        let has_seen_all = |partition: &i32| {
            self.readers[partition].verifier.borrow().has_seen(control.acknowledged(*partition))
        };
        loop {
            // Read before the fetch, so that the ends it reports lie beyond any duplicate.
            let draining = control.producers_have_finished();
            let at_end = self.fetch(&mut route).await?;
            if draining && at_end && route.partitions.iter().all(has_seen_all) {
                return Ok(());
            }
            // A broker fills a response in the request's order, which would starve the last partitions.
            route.partitions.rotate_left(1);
        }
    }

    /// Fetches once, and says whether that reached the end of every partition.
    async fn fetch(&self, Route { connection, partitions }: &mut Route) -> Result<bool, Error> {
        let Worker { plan, control, recorder, .. } = &*self.worker;
        let sent = control.now();
        let response =
            self.watching(FETCH_WAIT, connection.call(&self.request(partitions), REQUEST_LIMIT)).await?;
        let received = control.now();
        let address = connection.address().clone();
        let refused = |refusal: Refusal| refusal.by(&address, "read", &plan.topic.name);
        Refusal::check(response.error_code, None).map_err(refused)?;

        let (mut at_end, mut had_records) = (true, false);
        for data in response.responses.iter().flat_map(|topic| &topic.partitions) {
            let Some(reader) = self.readers.get(&data.partition_index) else { continue };
            match Refusal::check(data.error_code, None) {
                Ok(()) => had_records |= self.read(reader, data, received).await,
                Err(refusal) if refusal.code == ResponseError::OffsetOutOfRange => {
                    self.return_to_log(connection, data.partition_index).await?;
                    at_end = false;
                }
                Err(refusal) => return Err(refused(refusal)),
            }
            at_end &= reader.is_at(Offset(data.high_watermark));
        }
        if had_records && control.window().contains(&received) {
            recorder.borrow_mut().fetch.record(sent, received, 1);
        }
        Ok(at_end)
    }

    fn request(&self, partitions: &[i32]) -> FetchRequest {
        let wanted = partitions.iter().map(|partition| {
            FetchPartition::default()
                .with_partition(*partition)
                .with_fetch_offset(self.readers[partition].wanted().0)
                .with_partition_max_bytes(PARTITION_MAX_BYTES)
        });
        let topic = &self.worker.plan.topic;
        let topic = FetchTopic::default().with_topic(topic.name.clone()).with_topic_id(topic.id.0);
        FetchRequest::default()
            .with_max_wait_ms(FETCH_WAIT.as_millis() as i32)
            .with_min_bytes(1)
            .with_max_bytes(FETCH_MAX_BYTES as i32)
            .with_topics(vec![topic.with_partitions(wanted.collect())])
    }

    /// Says whether there was any batch. An unreadable one is passed over, so its records count as lost.
    async fn read(&self, reader: &Reader, data: &PartitionData, received: Duration) -> bool {
        let first = reader.next.get();
        reader.note_answer();
        for batch in batches(data.records.as_deref().unwrap_or_default()) {
            if let Some(offset) = reader.compare(batch.header) {
                let partition = data.partition_index;
                let cause = format!(
                    "partition {partition} no longer holds the batch that was read at offset {offset}"
                );
                self.worker.recorder.borrow_mut().fail(1, cause);
            }
            if let Err(cause) = self.read_batch(reader, batch, received).await {
                let (offset, partition) = (batch.header.first_offset(), data.partition_index);
                let cause =
                    format!("the batch at offset {offset} of partition {partition} is damaged: {cause}");
                self.worker.recorder.borrow_mut().fail(1, cause);
            }
            reader.pass(batch.header);
            Uring::share_core().await;
        }
        reader.next.get() > first
    }

    async fn read_batch(&self, reader: &Reader, batch: Batch<'_>, received: Duration) -> anyhow::Result<()> {
        let Worker { plan, control, recorder, inflater, .. } = &*self.worker;
        ensure!(batch.checksum_holds(), "its checksum does not match");
        let records = inflater.expand::<Uring>(batch.header, batch.body()).await?;
        let first_delta = reader.next.get().0.saturating_sub(batch.header.first_offset().0);
        plan.workload.read_batch(&records.body, first_delta, |span| {
            let new = reader.verifier.borrow_mut().observe(span.producer, span.sequences);
            if new > 0 {
                self.last_progress.update(|last| last.max(received));
                recorder.borrow_mut().consumed.record(&control.window(), span.due, received, new);
            }
        })
    }

    /// Moves a reader whose offset is outside its log to the nearer end.
    async fn return_to_log(&self, connection: &mut Connection<Uring>, partition: i32) -> Result<(), Error> {
        let (topic, reader) = (&self.worker.plan.topic, &self.readers[&partition]);
        let earliest = connection.offsets(topic, &[partition], Edge::Earliest).await?[0];
        let latest = connection.offsets(topic, &[partition], Edge::Latest).await?[0];
        let next = reader.next.get();
        if reader.forget_last() && (earliest..=latest).contains(&next) {
            return Ok(());
        }
        let cause = if next < earliest {
            reader.next.set(earliest);
            format!("partition {partition} deleted offsets {next} to {earliest} before they were read")
        } else if next > latest {
            reader.next.set(latest);
            reader.verifier.borrow_mut().withdraw((next - latest) as u64);
            format!("partition {partition} was read up to offset {next}, and now ends at {latest}")
        } else {
            format!("partition {partition} did not hold offset {next}, which it had reached before")
        };
        self.worker.recorder.borrow_mut().fail(1, cause);
        Ok(())
    }
}
