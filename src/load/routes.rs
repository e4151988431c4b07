//! A consumer's fixed share of the partitions, read without a group over a connection to each of their leaders.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use futures_lite::future::or;
use futures_util::FutureExt;
use futures_util::future::try_join_all;
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};

use super::worker::Worker;
use crate::client::{Connection, Error, SUSPICION};
use crate::platform::uring::Uring;
use crate::types::Offset;

pub const FETCH_WAIT: Duration = Duration::from_millis(200);

pub struct Share {
    worker: Rc<Worker>,
    pub partitions: Vec<i32>,
}

/// A connection, and the share's partitions that its broker leads.
pub struct Route {
    pub connection: Connection<Uring>,
    pub partitions: Vec<i32>,
}

/// The routes to all of a share's partitions that have a leader.
pub struct Routes {
    routes: Vec<Route>,
    /// Of the leaders that they go by.
    version: u64,
}

impl Share {
    pub fn new(worker: Rc<Worker>, consumer: usize) -> Self {
        let all = worker.plan.topic.indexes().into_iter();
        Self { partitions: all.skip(consumer).step_by(worker.plan.settings.consumers).collect(), worker }
    }

    pub async fn connect(&self) -> Result<Routes, Error> {
        let (version, mut by_leader) = (self.worker.leaders.version(), BTreeMap::<_, Vec<_>>::new());
        for &partition in &self.partitions {
            if let Ok(leader) = self.worker.leaders.topic().leader(partition) {
                by_leader.entry(leader.clone()).or_default().push(partition);
            }
        }
        let routes = by_leader.into_iter().map(async |(leader, partitions)| {
            Ok::<_, Error>(Route {
                connection: Connection::open(&leader, &self.worker.plan.settings.access).await?,
                partitions,
            })
        });
        Ok(Routes { routes: try_join_all(routes).await?, version })
    }

    /// Follows the partitions from leader to leader until `read` has completed on every route.
    /// A failure or a change of leaders drops the reads, and `on_restart` is called before the next ones.
    pub async fn follow(
        &self,
        first: Routes,
        read: impl AsyncFn(Route) -> Result<(), Error>,
        on_restart: impl Fn(),
    ) {
        let leaders = &self.worker.leaders;
        let (mut version, mut first) = (first.version, Some(first));
        loop {
            // An error comes with the number of requests that it failed.
            let attempt = async {
                let Routes { routes, .. } = match first.take() {
                    Some(first) => first,
                    None => {
                        self.watching(Duration::ZERO, self.connect()).await.map_err(|error| (0, error))?
                    }
                };
                try_join_all(routes.into_iter().map(|route| read(route)))
                    .await
                    .map_err(|error| (1, error))?;
                self.check_leaders().map_err(|error| (0, error))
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
            on_restart();
        }
    }

    /// A partition without a leader is on no route, so it has not been read.
    fn check_leaders(&self) -> Result<(), Error> {
        let topic = self.worker.leaders.topic();
        self.partitions.iter().try_for_each(|&partition| topic.leader(partition).map(drop))
    }

    /// Does `work`, and has the leaders checked for as long as it is late.
    pub async fn watching<T>(&self, usual: Duration, work: impl Future<Output = T>) -> T {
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

    pub fn request(&self, wanted: impl Iterator<Item = (i32, Offset)>) -> FetchRequest {
        let (settings, topic) = (&self.worker.plan.settings, &self.worker.plan.topic);
        let wanted = wanted.map(|(partition, offset)| {
            FetchPartition::default()
                .with_partition(partition)
                .with_fetch_offset(offset.0)
                .with_partition_max_bytes(settings.fetch_bytes as i32)
        });
        let topic = FetchTopic::default().with_topic(topic.name.clone()).with_topic_id(topic.id.0);
        FetchRequest::default()
            .with_max_wait_ms(FETCH_WAIT.as_millis() as i32)
            .with_min_bytes(1)
            .with_max_bytes(settings.answer_max_bytes() as i32)
            .with_topics(vec![topic.with_partitions(wanted.collect())])
    }
}
