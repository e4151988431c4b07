//! One consumer of the run's own records. After the producers finish it drains, until it has seen all that
//! they were promised.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use anyhow::ensure;
use futures_lite::future::or;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_response::PartitionData;

use super::reader::Reader;
use super::routes::{FETCH_WAIT, Route, Routes, Share};
use super::worker::Worker;
use crate::client::{Connection, Edge, Error, REQUEST_LIMIT, Refusal};
use crate::platform::Platform;
use crate::platform::uring::Uring;
use crate::record::{Batch, batches};
use crate::types::Offset;

/// The drain gives up after this long without a new record of the run. They are finite, so it is bounded,
/// and a consumer that is merely behind does not report loss.
const DRAIN_PATIENCE: Duration = Duration::from_secs(10);

pub struct Consumer {
    worker: Rc<Worker>,
    share: Share,
    readers: BTreeMap<i32, Reader>,
    last_progress: Cell<Duration>,
    records: Cell<u64>,
    /// In a run with a backlog, the partitions whose end no fetch has reached yet.
    lagging: RefCell<BTreeSet<i32>>,
}

impl Consumer {
    pub fn new(worker: Rc<Worker>, share: Share) -> Self {
        let (plan, partitions) = (&worker.plan, share.partitions.iter().copied());
        let reader = |partition| Reader::new(plan.first_offsets[partition as usize], plan.settings.producers);
        let readers = partitions.clone().map(|partition| (partition, reader(partition))).collect();
        let lagging = RefCell::new(partitions.filter(|_| plan.settings.backlog_bytes.is_some()).collect());
        Self { worker, share, readers, last_progress: Cell::default(), records: Cell::default(), lagging }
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

    async fn consume(&self, routes: Routes) {
        if self.worker.plan.settings.backlog_bytes.is_some() {
            self.worker.sleep_until(self.worker.after_backlog().await).await;
        }
        let step_back = || self.readers.values().for_each(Reader::step_back);
        self.share.follow(routes, async |route| self.follow(route).await, step_back).await;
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
        let request =
            self.share.request(partitions.iter().map(|index| (*index, self.readers[index].wanted())));
        let response = self.share.watching(FETCH_WAIT, connection.call(&request, REQUEST_LIMIT)).await?;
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
                    continue;
                }
                Err(refusal) => return Err(refused(refusal)),
            }
            if reader.is_at(Offset(data.high_watermark)) {
                self.note_end(data.partition_index, received);
            } else {
                at_end = false;
            }
        }
        if had_records {
            recorder.borrow_mut().record_fetch(&control.window(), sent, received);
        }
        Ok(at_end)
    }

    /// Reaching the end counts as catching up only while the producers still move it.
    fn note_end(&self, partition: i32, now: Duration) {
        let mut lagging = self.lagging.borrow_mut();
        if lagging.remove(&partition) && lagging.is_empty() && now < self.worker.control.end() {
            self.worker.recorder.borrow_mut().caught_up.push((now, self.records.get()));
        }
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
                self.worker.recorder.borrow_mut().note_damage(partition, offset, cause);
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
                self.records.update(|records| records + new);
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
