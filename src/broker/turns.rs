//! Keeps requests that are costly to answer from crowding out all others.
//!
//! Most handlers keep the core until they are done. After one has kept it for long, requests of its kind wait in
//! line for a while, so a flood of them leaves gaps, and delays little but its own kind. An answer that copies
//! stored state is also built alone, or a flood of small requests could hold a copy each.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::marker::PhantomData;
use std::pin::pin;
use std::rc::Rc;
use std::time::{Duration, Instant};

use kafka_protocol::messages::ApiKey;

use crate::platform::{Budget, Charge, Platform};

/// An answer that takes longer waits for a coordinator, and others may need only healthy ones.
const ALONE_MAX: Duration = Duration::from_millis(500);
/// How many such answers of one kind may be unfinished at once.
const BUILDERS_MAX: usize = 3;
const COSTLY: Duration = Duration::from_millis(1);
/// A gap is longer than its cause, because another client's request may need two shards to be free.
const GAP_FACTOR: u32 = 2;
/// A process that was frozen in a handler also seems to have kept the core.
const GAP_MAX: Duration = Duration::from_millis(500);

/// A shard's lines, one for each kind of request.
pub struct Turns<P>(RefCell<BTreeMap<i16, Rc<Line<P>>>>);

pub struct Line<P> {
    opens_at: Cell<Instant>,
    /// Held by the request that goes next.
    head: Budget,
    /// Held by the request whose answer is being built, if it has asked to be alone.
    builder: Budget,
    /// Also held by those that have given way.
    builders: Budget,
    platform: PhantomData<P>,
}

impl<P: Platform> Turns<P> {
    pub fn new() -> Self {
        Self(RefCell::default())
    }

    /// Produce and fetch have none, since they share the core as they go.
    pub fn line(&self, key: ApiKey) -> Option<Rc<Line<P>>> {
        let new = || {
            Rc::new(Line {
                opens_at: P::now().into(),
                head: Budget::new(1),
                builder: Budget::new(1),
                builders: Budget::new(BUILDERS_MAX),
                platform: PhantomData,
            })
        };
        (!matches!(key, ApiKey::Produce | ApiKey::Fetch))
            .then(|| self.0.borrow_mut().entry(key as i16).or_insert_with(new).clone())
    }
}

impl<P: Platform> Line<P> {
    /// Waits for the front of a `queue`, and then for the end of any gap.
    async fn front_of(&self, queue: &Budget) -> Charge {
        let front = queue.charge(1).await;
        while P::now() < self.opens_at.get() {
            P::sleep(self.opens_at.get().saturating_duration_since(P::now())).await;
        }
        front
    }

    /// Does `work` while no other that asks for this does, except a few that have been at it for too long.
    /// The next one waits until the second value is dropped.
    pub async fn alone<T>(&self, work: impl Future<Output = T>) -> (T, impl Sized) {
        let place = self.builders.charge(1).await;
        let mut builder = Some(self.front_of(&self.builder).await);
        let give_way = async {
            P::sleep(ALONE_MAX).await;
            builder = None;
            std::future::pending().await
        };
        let built = futures_lite::future::or(work, give_way).await;
        (built, (builder, place))
    }

    /// Waits for a turn, and then does `work`.
    pub async fn pass<T>(self: Rc<Self>, work: impl Future<Output = T>) -> T {
        let head = self.front_of(&self.head).await;
        // The next in line runs only after the first poll below, so it sees any gap that this one earns.
        drop(head);
        let mut work = pin!(work);
        poll_fn(|context| {
            let began = P::now();
            let outcome = work.as_mut().poll(context);
            let ended = P::now();
            if ended - began > COSTLY {
                let gap = ((ended - began) * GAP_FACTOR).min(GAP_MAX);
                self.opens_at.update(|at| at.max(ended + gap));
            }
            outcome
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use futures_util::future::join_all;

    use super::*;
    use crate::platform::sim::{Disk, Sim};
    use crate::platform::timeout;
    use crate::platform::uring::{self, Uring};

    #[test]
    fn an_answer_that_is_built_alone_holds_up_only_its_like_and_not_for_long() {
        Sim::run(1, Disk::default(), async {
            let turns = Turns::<Sim>::new();
            let [line, other] = [ApiKey::OffsetFetch, ApiKey::ListGroups].map(|key| turns.line(key).unwrap());
            let goes = |line: &Line<Sim>| line.alone(async {}).now_or_never().is_some();
            let mut stalled = pin!(line.alone(std::future::pending::<()>()));
            assert!(stalled.as_mut().now_or_never().is_none());
            assert!(!goes(&line) && goes(&other));
            assert!(line.clone().pass(async {}).now_or_never().is_some());
            Sim::sleep(ALONE_MAX).await;
            assert!(stalled.as_mut().now_or_never().is_none() && goes(&line));
        });
    }

    #[test]
    fn only_a_few_answers_are_unfinished_however_long_they_take() {
        Sim::run(1, Disk::default(), async {
            let line = Turns::<Sim>::new().line(ApiKey::ListGroups).unwrap();
            let unsent = line.alone(async {}).await;
            assert!(timeout::<Sim, _>(10 * ALONE_MAX, line.alone(async {})).await.is_none());
            drop(unsent);

            let begun = Cell::new(0);
            let stall = async || {
                begun.update(|count| count + 1);
                std::future::pending::<()>().await;
            };
            timeout::<Sim, _>(100 * ALONE_MAX, join_all((0..50).map(|_| line.alone(stall())))).await;
            assert_eq!(begun.get(), BUILDERS_MAX);
        });
    }

    #[test]
    fn costly_requests_leave_gaps_and_hold_up_no_other_kind() {
        const COST: Duration = Duration::from_millis(5);
        let test = async || {
            let turns = Turns::<Uring>::new();
            let costly = |_| {
                turns.line(ApiKey::Metadata).unwrap().pass(async {
                    let began = Instant::now();
                    std::thread::sleep(COST);
                    began
                })
            };
            let mut flood = pin!(join_all((0..4).map(costly)));
            let early = flood.as_mut().now_or_never();
            assert!(turns.line(ApiKey::Heartbeat).unwrap().pass(async {}).now_or_never().is_some());
            let starts = match early {
                Some(starts) => starts,
                None => flood.await,
            };
            assert!(starts.windows(2).all(|pair| pair[1] >= pair[0] + 3 * COST), "{starts:?}");
        };
        uring::start("turns", None, test).unwrap().join();
    }
}
