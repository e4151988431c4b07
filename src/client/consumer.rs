//! Reads a topic into a [`Sink`], alone or as a member of a group. An offset is committed only after the sink
//! has taken every record before it, so a record may be delivered twice but is never passed over.

use std::pin::pin;

use futures_lite::future::or;
use futures_util::{FutureExt, TryFutureExt};

use super::fetcher::{Fetcher, Stretch};
use super::member::{DELIVERY_GRACE, Member};
use super::offsets::Positions;
use super::share::Share;
use super::{Cluster, Edge, Error, Topic};
use crate::platform::{Network, timeout};
use crate::record::{Inflater, Record, Records, batches};
use crate::types::Offset;

pub struct Reading<'a> {
    pub topic: &'a str,
    pub source: Source<'a>,
    /// Where to start without a given or a committed offset.
    pub start: Edge,
    pub messages_max: Option<u64>,
    /// Stop where the partitions ended when the reading began.
    pub until_end: bool,
    /// Leave out aborted transactions, and wait for open ones.
    pub reads_committed: bool,
}

pub enum Source<'a> {
    Partition { index: i32, offset: Option<Offset> },
    Group { id: &'a str, commits: bool },
}

pub struct Message<'a> {
    pub partition: i32,
    pub offset: Offset,
    /// Milliseconds since 1970, or -1.
    pub timestamp: i64,
    pub record: Record<'a>,
}

pub trait Sink {
    fn push(&mut self, message: &Message<'_>);
    fn is_full(&self) -> bool;
    /// Delivers all that was pushed. False if it could not, which ends the reading.
    fn flush(&mut self) -> impl Future<Output = bool>;
}

#[derive(Debug, PartialEq, Eq)]
pub enum Ending {
    /// It reached the count or the end that it was given.
    Complete,
    Stopped,
    SinkFailed,
}

/// Reads until the reading is complete, the sink fails or `stop` completes. Then it commits and leaves its group.
pub async fn consume<P: Network>(
    mut cluster: Cluster<P>,
    reading: Reading<'_>,
    sink: &mut impl Sink,
    stop: impl Future<Output = ()>,
) -> Result<Ending, Error> {
    let mut stop = pin!(stop);
    let bounds = async { Some(find_bounds(&mut cluster, &reading).await) };
    let Some(bounds) = or(stop.as_mut().map(|()| None), bounds).await else { return Ok(Ending::Stopped) };
    let (topic, starts, ends) = bounds?;

    let share = Share::default();
    let mut member = match reading.source {
        Source::Group { id, commits } => {
            Some(Member::new(cluster.fork(), id, reading.topic, &share, starts, commits))
        }
        Source::Partition { .. } => {
            share.grant(starts);
            None
        }
    };
    let fetcher = Fetcher::new(cluster, topic, reading.reads_committed);
    let left = reading.messages_max.unwrap_or(u64::MAX);
    let mut reader = Reader {
        topic: reading.topic,
        fetcher,
        inflater: Inflater::default(),
        share: &share,
        sink,
        ends,
        left,
    };
    let mut has_member_failed = false;
    let steer = async {
        let membership = async {
            let Some(member) = &mut member else { return std::future::pending().await };
            let Err(error) = member.run().await;
            has_member_failed = true;
            Err(error)
        };
        let outcome = or(stop.map(|()| Ok(Ending::Stopped)), membership).await;
        share.revoke();
        timeout::<P, _>(DELIVERY_GRACE, share.at_rest()).await;
        outcome
    };
    let outcome = or(steer, reader.run()).await;

    let Some(mut member) = member else { return outcome };
    let is_cut_off = has_member_failed || outcome.as_ref().is_err_and(Error::is_passing);
    let committed = if is_cut_off { Ok(()) } else { member.commit().await };
    member.leave().await;
    outcome.and_then(|ending| committed.map(|()| ending))
}

/// The topic, where its partitions start, and where they end if that matters.
///
/// These are fixed before joining a group, so that what is produced during the join is not missed.
async fn find_bounds<P: Network>(
    cluster: &mut Cluster<P>,
    reading: &Reading<'_>,
) -> Result<(Topic, Positions, Option<Positions>), Error> {
    let mut topic = cluster.find_topic(reading.topic).await?;
    let partitions = match reading.source {
        Source::Partition { index, .. } => topic.check_partition(index).map(|()| vec![index])?,
        Source::Group { .. } => topic.indexes(),
    };
    let mut edge = async |edge| cluster.offsets(&mut topic, Some(&partitions), edge).await;
    let latest = if reading.reads_committed { Edge::Stable } else { Edge::Latest };
    let starts = match reading.source {
        Source::Partition { index, offset: Some(offset) } => {
            let (start, end) = (edge(Edge::Earliest).await?[&index], edge(Edge::Latest).await?[&index]);
            if !(start..=end).contains(&offset) {
                return Err(Error::NoOffset {
                    topic: reading.topic.into(),
                    partition: index,
                    offset,
                    start,
                    end,
                });
            }
            Positions::from([(index, offset)])
        }
        _ if matches!(reading.start, Edge::Latest) => edge(latest).await?,
        _ => edge(reading.start).await?,
    };
    let ends = if reading.until_end { Some(edge(latest).await?) } else { None };
    Ok((topic, starts, ends))
}

struct Reader<'a, P: Network, S> {
    topic: &'a str,
    fetcher: Fetcher<P>,
    inflater: Inflater,
    share: &'a Share,
    sink: &'a mut S,
    ends: Option<Positions>,
    /// How many more messages may be delivered.
    left: u64,
}

/// Why a stretch was not delivered to its end.
enum Cut {
    Revoked,
    Ended(Ending),
    Failed(Error),
}

impl<P: Network, S: Sink> Reader<'_, P, S> {
    async fn run(&mut self) -> Result<Ending, Error> {
        loop {
            let (term, mut positions) = self.share.granted().await;
            positions.retain(|&partition, position| *position < self.end(partition));
            self.fetcher.assign(positions);
            match self.read_term(term).await {
                Cut::Revoked => {}
                Cut::Ended(ending) => return Ok(ending),
                Cut::Failed(error) => return Err(error),
            }
        }
    }

    async fn read_term(&mut self, term: u64) -> Cut {
        while self.ends.is_none() || !self.fetcher.is_finished() {
            let revoked = self.share.ended(term).map(|()| Err(Cut::Revoked));
            let stretch = or(revoked, self.fetcher.next().map_err(Cut::Failed)).await;
            if let Err(cut) = async { self.deliver(term, stretch?).await }.await {
                return cut;
            }
        }
        Cut::Ended(Ending::Complete)
    }

    /// Nothing from this offset on is delivered. A partition that is newer than the ends had nothing then.
    fn end(&self, partition: i32) -> Offset {
        self.ends.as_ref().map_or(Offset(i64::MAX), |ends| ends.get(&partition).copied().unwrap_or_default())
    }

    async fn deliver(&mut self, term: u64, stretch: Stretch) -> Result<(), Cut> {
        let (partition, end, mut next) = (stretch.partition, self.end(stretch.partition), stretch.from);
        let outcome = self.push_records(term, &stretch, &mut next).await;
        match outcome {
            // Retention may have passed the end, but a record that was there and not delivered must stay unread.
            Ok(()) if stretch.batches.is_empty() => next = stretch.next,
            Ok(()) => next = stretch.next.min(end),
            Err(Cut::Revoked | Cut::Ended(Ending::SinkFailed)) => return outcome,
            Err(_) => {}
        }
        flush(self.sink, self.share, term, partition, next).await?;
        if next >= end {
            self.fetcher.finish(partition);
        }
        outcome
    }

    /// Keeps `next` just past the last record that the sink was given.
    async fn push_records(&mut self, term: u64, stretch: &Stretch, next: &mut Offset) -> Result<(), Cut> {
        let (partition, end) = (stretch.partition, self.end(stretch.partition));
        let mut aborted = stretch.aborted.clone();
        for batch in batches(&stretch.batches) {
            let header = batch.header;
            let damaged = |cause: &str| {
                let (topic, offset) = (self.topic.to_owned(), header.first_offset());
                Cut::Failed(Error::Damaged { topic, partition, offset, cause: cause.to_owned() })
            };
            if !batch.checksum_holds() {
                return Err(damaged("its checksum does not match"));
            }
            // An emptied batch may still name a codec, with no stream to expand.
            if !aborted.admits(batch) || header.record_count.get() == 0 {
                continue;
            }
            let expanded =
                self.inflater.expand::<P>(header, batch.body()).await.map_err(|cause| damaged(cause.0))?;
            for record in Records::new(&expanded.body) {
                let record = record.map_err(|cause| damaged(cause.0))?;
                let offset = record.offset(header);
                if !(*next..end).contains(&offset) {
                    continue;
                }
                self.sink.push(&Message { partition, offset, timestamp: record.timestamp(header), record });
                (*next, self.left) = (offset + 1, self.left - 1);
                if self.left == 0 {
                    return Err(Cut::Ended(Ending::Complete));
                }
                if self.sink.is_full() {
                    flush(self.sink, self.share, term, partition, *next).await?;
                    if !self.share.is_current(term) {
                        return Err(Cut::Revoked);
                    }
                }
            }
        }
        Ok(())
    }
}

async fn flush(
    sink: &mut impl Sink,
    share: &Share,
    term: u64,
    partition: i32,
    next: Offset,
) -> Result<(), Cut> {
    share.begin_delivery();
    if !sink.flush().await {
        return Err(Cut::Ended(Ending::SinkFailed));
    }
    share.end_delivery(term, partition, next);
    Ok(())
}
