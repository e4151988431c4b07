//! What the comparison with Kafka cannot reach: spent epochs, reloading, deadlines and limits.

use super::*;
use crate::config::BrokerConfig;
use crate::coordinator::machine::Record;

const ID: &str = "id";
const TIMEOUT_MS: i32 = 10_000;

struct Bench {
    transactions: Transactions,
    config: TransactionConfig,
    room: Usage,
    start: Instant,
    elapsed_ms: i64,
    log: Vec<(Vec<u8>, Option<Vec<u8>>)>,
}

fn author(id: i64, epoch: i16) -> Author {
    Author { id, epoch }
}

fn refused<T>(error: kafka_protocol::ResponseError) -> Result<T, Setback> {
    Err(error.into())
}

impl Bench {
    /// The id belongs to producer 7 in this epoch.
    fn at_epoch(epoch: i16) -> Self {
        let mut bench = Self {
            transactions: Transactions::default(),
            config: BrokerConfig::default().transactions,
            room: Usage { count: usize::MAX, bytes: usize::MAX },
            start: Instant::now(),
            elapsed_ms: 0,
            log: Vec::new(),
        };
        let held = Transaction { author: author(7, epoch), timeout_ms: TIMEOUT_MS, ..Transaction::default() };
        bench.step(|transactions, step| transactions.store(ID.into(), Some(held), step));
        bench
    }

    fn now(&self) -> Instant {
        self.start + Duration::from_millis(self.elapsed_ms as u64)
    }

    fn step<T>(&mut self, decide: impl FnOnce(&mut Transactions, &mut Step<'_>) -> T) -> T {
        let mut step = Step::new(&self.config, self.now(), self.elapsed_ms, self.room);
        let outcome = decide(&mut self.transactions, &mut step);
        self.log.extend(step.records.iter().map(Entry::encode));
        outcome
    }

    fn reload(&mut self) {
        let before = std::mem::take(&mut self.transactions);
        for (key, value) in &self.log {
            self.transactions.replay(Entry::decode(key, value.as_deref()).unwrap(), None, self.start);
        }
        self.step(Transactions::resume);
        assert!(self.transactions.iter().eq(before.iter()) && self.transactions.usage() == before.usage());
    }

    fn pass(&mut self, ms: i64) {
        self.elapsed_ms += ms;
        if self.transactions.deadline().is_some_and(|due| due <= self.now()) {
            self.step(Transactions::tick);
        }
    }

    fn initialize(&mut self, claims: Option<Author>, spare: Option<i64>) -> Result<Author, Setback> {
        self.step(|transactions, step| transactions.initialize(ID, claims, TIMEOUT_MS, spare, step))
    }

    fn add(&mut self, author: Author, indexes: std::ops::Range<i32>) -> Result<(), Setback> {
        let partitions = indexes.map(|index| ("t".into(), index)).collect();
        self.step(|transactions, step| transactions.enlist(ID, author, partitions, Enlisting::Add, step))
    }

    fn end(&mut self, author: Author, commits: bool, spare: Option<i64>) -> Result<Author, Setback> {
        self.step(|transactions, step| {
            transactions.end(ID, End { author, commits, renews: true }, spare, step)
        })
    }

    /// Returns whom the markers name.
    fn deliver(&mut self) -> Author {
        assert_eq!(self.transactions.take_decided(), Some(vec![ID.into()]));
        let named = self.transactions.get(ID).unwrap().author;
        self.step(|transactions, step| transactions.complete(ID, step));
        named
    }

    fn status(&self) -> &'static str {
        self.transactions.get(ID).map_or("Dead", |it| it.status.name())
    }
}

#[test]
fn a_retried_commit_succeeds_on_every_later_coordinator_until_the_next_transaction() {
    let mut bench = Bench::at_epoch(3);
    bench.add(author(7, 3), 0..2).unwrap();
    for _ in 0..2 {
        assert_eq!(bench.end(author(7, 3), true, None), Ok(author(7, 4)));
        bench.reload();
    }
    assert_eq!(bench.add(author(7, 4), 0..1), Err(Setback::Ending));
    assert_eq!(bench.deliver(), author(7, 4));
    bench.reload();
    assert_eq!(bench.end(author(7, 3), true, None), Ok(author(7, 4)));
    bench.add(author(7, 4), 0..1).unwrap();
    assert_eq!((bench.end(author(7, 3), true, None), bench.status()), (refused(ProducerFenced), "Ongoing"));
}

#[test]
fn the_last_epoch_ends_with_a_new_producer_id_once_its_markers_are_in() {
    let (last, mut bench) = (author(7, i16::MAX - 1), Bench::at_epoch(i16::MAX - 1));
    bench.add(last, 0..1).unwrap();
    assert_eq!(bench.end(last, true, Some(8)), Err(Setback::Ending));
    assert_eq!(bench.deliver(), author(7, i16::MAX));
    assert_eq!(bench.add(author(7, i16::MAX), 0..1), refused(ProducerFenced));
    assert_eq!(bench.end(last, true, None), Err(Setback::NeedsId));
    assert_eq!(bench.end(last, true, Some(8)), Ok(author(8, 0)));
    bench.reload();
    assert_eq!(bench.end(last, true, Some(9)), Ok(author(8, 0)));
    assert_eq!([last, author(8, 0)].map(|it| bench.add(it, 0..1)), [refused(ProducerFenced), Ok(())]);
}

#[test]
fn an_instance_gets_a_new_producer_id_when_the_epochs_are_spent_in_any_way() {
    let last = author(7, i16::MAX - 1);
    for (claims, has_timed_out) in [(None, false), (None, true), (Some(last), false), (Some(last), true)] {
        let mut bench = Bench::at_epoch(last.epoch);
        if has_timed_out {
            bench.add(last, 0..1).unwrap();
            bench.pass(TIMEOUT_MS.into());
            bench.deliver();
        }
        assert_eq!(bench.initialize(claims, None), Err(Setback::NeedsId));
        assert_eq!(bench.initialize(claims, Some(8)), Ok(author(8, 0)));
    }
}

#[test]
fn an_instance_that_a_rival_has_fenced_has_no_way_back() {
    let (old, mut bench) = (author(7, 0), Bench::at_epoch(0));
    bench.add(old, 0..1).unwrap();
    assert_eq!(bench.initialize(None, None), Err(Setback::Ending));
    bench.deliver();
    assert_eq!(bench.end(old, false, None), refused(ProducerFenced));
    assert_eq!(bench.initialize(Some(old), None), refused(ProducerFenced));
    let new = bench.initialize(None, None).unwrap();
    bench.add(new, 0..1).unwrap();
    assert_eq!((bench.initialize(Some(old), None), bench.status()), (refused(ProducerFenced), "Ongoing"));
}

#[test]
fn a_timeout_runs_from_the_first_write_through_additions_and_a_new_coordinator() {
    let mut bench = Bench::at_epoch(0);
    bench.pass(50_000);
    bench.add(author(7, 0), 0..1).unwrap();
    bench.pass(4000);
    bench.add(author(7, 0), 1..2).unwrap();
    bench.reload();
    bench.pass(5999);
    assert_eq!(bench.status(), "Ongoing");
    bench.pass(1);
    assert_eq!((bench.status(), bench.deliver()), ("PrepareAbort", author(7, 1)));
    assert_eq!(bench.initialize(Some(author(7, 0)), None), Ok(author(7, 1)));
}

#[test]
fn an_unused_id_expires_and_one_with_markers_to_deliver_does_not() {
    let mut bench = Bench::at_epoch(0);
    bench.add(author(7, 0), 0..1).unwrap();
    bench.end(author(7, 0), true, None).unwrap();
    bench.pass(bench.config.id_expiration_ms);
    bench.deliver();
    bench.pass(bench.config.id_expiration_ms);
    assert_eq!((bench.status(), bench.transactions.deadline()), ("Dead", None));
    bench.reload();
    assert_eq!(bench.transactions.usage(), Usage::default());
}

#[test]
fn without_room_nothing_grows_and_a_transaction_still_ends() {
    let mut bench = Bench::at_epoch(0);
    assert_eq!((bench.add(author(7, 0), 0..20_001), bench.status()), (refused(PolicyViolation), "Empty"));
    bench.add(author(7, 0), 0..1).unwrap();
    bench.room = Usage::default();
    assert_eq!(bench.add(author(7, 0), 1..2), refused(CoordinatorNotAvailable));
    let other = bench.step(|transactions, step| transactions.initialize("other", None, 1, Some(8), step));
    assert_eq!(other, refused(CoordinatorNotAvailable));
    assert_eq!(bench.end(author(7, 0), true, None), Ok(author(7, 1)));
}
