//! The consumer of a run without producers. It reads its share of a topic, whoever wrote it, up to where each
//! partition ended before the run, and checks that every batch is whole.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use anyhow::ensure;
use futures_lite::future::or;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::{FetchRequest, FetchResponse};

use super::routes::{FETCH_WAIT, Route, Routes, Share};
use super::schedule::Schedule;
use super::worker::{STALL_LIMIT, Worker};
use crate::client::{Edge, Error, Refusal, Ticket};
use crate::platform::Platform;
use crate::platform::uring::Uring;
use crate::record::{Batch, BatchHeader, Records, batches};
use crate::types::Offset;

pub struct Scanner {
    worker: Rc<Worker>,
    share: Share,
    /// By partition, the offsets that have not been checked.
    unread: RefCell<BTreeMap<i32, Range<Offset>>>,
    schedule: RefCell<Option<Schedule>>,
    /// Lies ahead while the scanner waits for its schedule.
    last_progress: Cell<Duration>,
}

/// By partition, where the next fetch starts. It runs one answer ahead of the checking.
type Wanted = BTreeMap<i32, Range<Offset>>;

impl Scanner {
    pub fn new(worker: Rc<Worker>, share: Share, number: usize) -> Self {
        let plan = &worker.plan;
        let unread = share.partitions.iter().map(|&partition| {
            (partition, plan.first_offsets[partition as usize]..plan.end_offsets[partition as usize])
        });
        let schedule = plan.settings.rate.map(|rate| Schedule::new(rate, number, plan.settings.consumers, 0));
        let (unread, schedule) = (RefCell::new(unread.collect()), RefCell::new(schedule));
        Self { worker, share, unread, schedule, last_progress: Cell::default() }
    }

    pub async fn run(self, routes: Routes) {
        let Worker { control, recorder, tick, .. } = &*self.worker;
        let is_stalled = || control.now() > self.last_progress.get() + STALL_LIMIT;
        let scan = async {
            self.share.follow(routes, async |route| self.scan(route).await, || {}).await;
            control.note_done();
        };
        or(scan, tick.until(|| control.now() >= control.end() || is_stalled())).await;
        if is_stalled() {
            self.worker.fail_as_stalled("read");
        }
        let mut recorder = recorder.borrow_mut();
        recorder.unread += self.unread.borrow().values().filter(|offsets| !offsets.is_empty()).count();
        if let Some(schedule) = &*self.schedule.borrow() {
            let behind = control.now().min(control.end()).saturating_sub(schedule.due());
            recorder.behind = recorder.behind.max(behind);
        }
    }

    async fn scan(&self, mut route: Route) -> Result<(), Error> {
        let Worker { plan, control, recorder, .. } = &*self.worker;
        let (mut wanted, mut ahead) = (self.unread.borrow().clone(), None);
        loop {
            if ahead.is_none() {
                ahead = self.send(&mut route, &wanted).await?;
            }
            let Some((ticket, sent)) = ahead.take() else { return Ok(()) };
            let response =
                self.share.watching(FETCH_WAIT, route.connection.halves().1.receive(ticket)).await?;
            if self.advance(&mut route, &response, &mut wanted).await? {
                recorder.borrow_mut().record_fetch(&control.window(), sent, control.now());
            }
            // The broker reads the next answer while this one is checked. Under a schedule that answer
            // would lie waiting, and the wait would count as the broker's.
            if plan.settings.rate.is_none() {
                ahead = self.send(&mut route, &wanted).await?;
            }
            for data in response.responses.iter().flat_map(|topic| &topic.partitions) {
                self.check(data).await;
            }
        }
    }

    /// Returns the fetch and when it left, unless the route has nothing more to give.
    async fn send(
        &self,
        route: &mut Route,
        wanted: &Wanted,
    ) -> Result<Option<(Ticket<FetchRequest>, Duration)>, Error> {
        route.partitions.retain(|partition| !wanted[partition].is_empty());
        if route.partitions.is_empty() {
            return Ok(None);
        }
        // A broker fills a response in the request's order, which would starve the last partitions.
        route.partitions.rotate_left(1);
        let starts = route.partitions.iter().map(|partition| (*partition, wanted[partition].start));
        route.connection.renew_login().await?;
        let (sender, sent) = (route.connection.halves().0, self.worker.control.now());
        let ticket = sender.queue(&self.share.request(starts))?;
        sender.flush().await?;
        Ok(Some((ticket, sent)))
    }

    /// Moves `wanted` past an answer by its headers alone, and says whether it held any batch.
    async fn advance(
        &self,
        route: &mut Route,
        response: &FetchResponse,
        wanted: &mut Wanted,
    ) -> Result<bool, Error> {
        let address = route.connection.address().clone();
        let refused = |refusal: Refusal| refusal.by(&address, "read", &self.worker.plan.topic.name);
        Refusal::check(response.error_code, None).map_err(refused)?;
        let mut had_records = false;
        for data in response.responses.iter().flat_map(|topic| &topic.partitions) {
            let Some(offsets) = wanted.get_mut(&data.partition_index) else { continue };
            match Refusal::check(data.error_code, None) {
                Ok(()) => {
                    let bytes = data.records.as_deref().unwrap_or_default();
                    if BatchHeader::at(bytes).is_some_and(|header| !header.is_plausible()) {
                        self.worker.control.fail(format!(
                            "cannot read partition {} from offset {}: it is damaged, or in a format from before \
                             Kafka 0.11",
                            data.partition_index, offsets.start
                        ));
                    }
                    for batch in batches(bytes) {
                        offsets.start = offsets.start.max(batch.header.next_offset());
                        had_records = true;
                    }
                }
                Err(refusal) if refusal.code == ResponseError::OffsetOutOfRange => {
                    self.skip_missing(route, data.partition_index, offsets).await?;
                }
                Err(refusal) => return Err(refused(refusal)),
            }
        }
        Ok(had_records)
    }

    /// Passes over what retention has deleted, or over all the rest if the log was cut.
    async fn skip_missing(
        &self,
        route: &mut Route,
        partition: i32,
        offsets: &mut Range<Offset>,
    ) -> Result<(), Error> {
        let (topic, from) = (&self.worker.plan.topic, offsets.start);
        let earliest = route.connection.offsets(topic, &[partition], Edge::Earliest).await?[0];
        offsets.start = if earliest > from { earliest.min(offsets.end) } else { offsets.end };
        self.unread.borrow_mut().insert(partition, offsets.clone());
        let cause =
            format!("partition {partition} lost offsets {from} to {} before they were read", offsets.start);
        self.worker.recorder.borrow_mut().fail(1, cause);
        Ok(())
    }

    async fn check(&self, data: &PartitionData) {
        let (Worker { control, recorder, .. }, partition) = (&*self.worker, data.partition_index);
        let Some(mut offsets) = self.unread.borrow().get(&partition).cloned() else { return };
        for batch in batches(data.records.as_deref().unwrap_or_default()) {
            if offsets.is_empty() {
                return;
            }
            self.wait_for_schedule().await;
            let (counted, now) = (self.count(batch, &offsets).await, control.now());
            if now >= control.end() {
                // What is not measured stays unread. The next tick ends the scan.
                return std::future::pending().await;
            }
            match counted {
                Ok((records, bytes)) => {
                    recorder.borrow_mut().record_scan(&control.window(), now, records, bytes);
                    self.schedule.borrow_mut().iter_mut().for_each(|schedule| schedule.advance(records));
                }
                Err(cause) => {
                    recorder.borrow_mut().note_damage(partition, batch.header.first_offset(), cause)
                }
            }
            if batch.header.next_offset() > offsets.start {
                offsets.start = batch.header.next_offset();
                self.unread.borrow_mut().insert(partition, offsets.clone());
                self.last_progress.update(|last| last.max(now));
            }
            Uring::share_core().await;
        }
    }

    async fn wait_for_schedule(&self) {
        let Some(due) = self.schedule.borrow().as_ref().map(Schedule::due) else { return };
        self.last_progress.update(|last| last.max(due));
        self.worker.sleep_until(due).await;
    }

    /// The batch's records among `offsets`, and the bytes of their values.
    async fn count(&self, batch: Batch<'_>, offsets: &Range<Offset>) -> anyhow::Result<(u64, u64)> {
        ensure!(batch.checksum_holds(), "its checksum does not match");
        if batch.header.is_control() {
            return Ok((0, 0));
        }
        let expanded = self.worker.inflater.expand::<Uring>(batch.header, batch.body()).await?;
        let (mut records, mut bytes) = (0, 0);
        for record in Records::new(&expanded.body) {
            let record = record?;
            if offsets.contains(&record.offset(batch.header)) {
                records += 1;
                bytes += record.value.map_or(0, <[u8]>::len) as u64;
            }
        }
        Ok((records, bytes))
    }
}
