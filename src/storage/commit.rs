//! Group commit. A commit starts as soon as the shard is free, and what arrives meanwhile forms the next.
//!
//! A log with little to commit shares one journal write with the others, and is copied to its segment later.
//! A log with much writes and syncs its own segment, so bulk data is written once. That is also the way
//! when the journal or its memory is full, so a commit never waits for room.
//!
//! A second journal commit starts beside the first once enough more has been appended, so that its write overlaps the
//! first one's flush. They count as durable in their order.

use std::cell::Cell;
use std::io;
use std::rc::Rc;

use bytes::Bytes;
use futures_lite::future::{try_zip, zip};
use zerocopy::IntoBytes;

use super::Log;
use super::journal::{CommitHeader, EntryHeader, Journal, commit_bytes};
use super::shared::Shared;
use super::tail::Run;
use crate::platform::{Platform, Priority};

/// How full the journal or its memory may get before a checkpoint starts, and before that stops making way.
const CHECKPOINT_PERCENT: usize = 50;
const HURRY_PERCENT: usize = 70;

/// What one journal commit holds of each log.
type Entries<P> = Vec<(Rc<Log<P>>, Run)>;

struct Committer<'a, P: Platform> {
    shared: &'a Shared<P>,
    journal: &'a Journal<P>,
    /// The shard's `appended_bytes` when the waiting logs were last sorted.
    sorted_bytes: Cell<u64>,
}

/// Commits until a write fails.
pub async fn run<P: Platform>(shared: &Shared<P>, journal: &Journal<P>) -> io::Result<()> {
    let committer = Committer { shared, journal, sorted_bytes: Cell::new(0) };
    // Two are enough to keep the drive flushing.
    try_zip(committer.keep_committing(), committer.keep_committing()).await.map(drop)
}

/// Spares commits the flush of what was copied to segments. A segment's own sync would also write its metadata.
pub async fn flush_in_lulls<P: Platform>(shared: &Shared<P>, journal: &Journal<P>) -> io::Result<()> {
    loop {
        shared.pace.until_time_to_flush::<P>().await;
        shared.check()?;
        journal.flush_drive().await?;
    }
}

impl<P: Platform> Committer<'_, P> {
    fn is_due(&self) -> bool {
        let Self { shared, journal, sorted_bytes } = self;
        let is_worth_overlap =
            shared.appended_bytes.get() - sorted_bytes.get() >= shared.limits.journal_overlap_bytes;
        !shared.uncommitted.borrow().is_empty() && (journal.begun() == journal.durable() || is_worth_overlap)
    }

    /// Makes one journal commit at a time.
    async fn keep_committing(&self) -> io::Result<()> {
        let Self { shared, journal, .. } = *self;
        let (mut small, mut unannounced) = (Vec::new(), Vec::new());
        loop {
            if !self.is_due() {
                announce(&mut unannounced);
                shared.commit_wanted.until(|| self.is_due()).await;
            }
            shared.check()?;
            self.sorted_bytes.set(shared.appended_bytes.get());
            let body_bytes = sort_waiting(shared, &mut small);
            if small.is_empty() {
                shared.pace.set_hurried(used_percent(shared, journal) > HURRY_PERCENT);
                continue;
            }
            let bytes = commit_bytes(body_bytes);
            match shared.unwritten.try_charge(bytes).filter(|_| journal.make_room(bytes)) {
                Some(charge) => {
                    // The answers to the last commit go out while the drive works on this one.
                    let answers = async {
                        if !unannounced.is_empty() {
                            P::submit_writes().await;
                            announce(&mut unannounced);
                        }
                    };
                    let (written, ()) = zip(self.write(&small, body_bytes), answers).await;
                    let (number, buffer) = written?;
                    shared.commit_wanted.until(|| journal.durable() + 1 == number).await;
                    journal.note_durable();
                    shared.commit_wanted.raise();
                    hand_over(&small, charge.attach(buffer));
                    unannounced.extend(small.drain(..).map(|(log, _)| log));
                }
                None => small.drain(..).for_each(|(log, _)| commit_directly(log)),
            }
            self.see_to_room();
        }
    }

    /// Returns the commit's number, and what was written.
    async fn write(&self, entries: &Entries<P>, body_bytes: usize) -> io::Result<(u64, P::Buffer)> {
        let bytes = commit_bytes(body_bytes);
        let buffer = fill(entries, bytes);
        entries.iter().for_each(|(log, run)| log.enter_journal(run));
        self.shared.pace.commit::<P, _>(bytes, self.journal.commit(buffer, body_bytes)).await
    }

    fn see_to_room(&self) {
        let Self { shared, journal, .. } = *self;
        let used_percent = used_percent(shared, journal);
        if used_percent > CHECKPOINT_PERCENT {
            shared.request_checkpoint();
        }
        shared.pace.set_hurried(used_percent > HURRY_PERCENT);
        if journal.wants_file() {
            shared.chores.raise();
        }
    }
}

/// Gives each log its part of a durable commit.
fn hand_over<P: Platform>(entries: &Entries<P>, commit: Bytes) {
    let mut at = size_of::<CommitHeader>();
    for (log, run) in entries {
        at += size_of::<EntryHeader>() + run.bytes;
        log.state.borrow_mut().tail.now_journaled(run, commit.slice(at - run.bytes..at));
        log.committed(run.next, run.bytes);
    }
}

/// Wakes those who wait for these logs, which a journal commit has advanced.
fn announce<P: Platform>(logs: &mut Vec<Rc<Log<P>>>) {
    for log in logs.drain(..) {
        log.progress().raise();
        write_behind(log);
    }
}

fn used_percent<P: Platform>(shared: &Shared<P>, journal: &Journal<P>) -> usize {
    journal.used_percent().max(100 * shared.unwritten.used() / shared.unwritten.limit())
}

/// Starts the direct commits, and collects the logs for one journal commit. Returns the size of its entries.
fn sort_waiting<P: Platform>(shared: &Shared<P>, small: &mut Entries<P>) -> usize {
    let mut body_bytes = 0;
    while body_bytes < shared.limits.journal_file_bytes / 4 {
        let Some(waiting) = shared.uncommitted.borrow_mut().pop_front() else { break };
        let Some(log) = waiting.upgrade() else { continue };
        let run = log.state.borrow().tail.queued().expect("a waiting log has queued batches");
        let spans_segments = run.first < log.layout().active().base;
        if run.bytes >= shared.limits.journal_threshold_bytes || spans_segments {
            commit_directly(log);
        } else {
            body_bytes += size_of::<EntryHeader>() + run.bytes;
            small.push((log, run));
        }
    }
    body_bytes
}

fn fill<P: Platform>(entries: &Entries<P>, bytes: usize) -> P::Buffer {
    let mut buffer = P::buffer(bytes);
    let mut rest = &mut buffer.as_mut()[size_of::<CommitHeader>()..];
    for (log, run) in entries {
        let header = EntryHeader {
            topic: log.id.topic.0.into_bytes(),
            partition: log.id.index.into(),
            after: run.first.0.into(),
            bytes: (run.bytes as u32).into(),
        };
        let entry =
            rest.split_off_mut(..size_of::<EntryHeader>() + run.bytes).expect("sized for its entries");
        let (head, batches) = entry.split_at_mut(size_of::<EntryHeader>());
        head.copy_from_slice(header.as_bytes());
        log.state.borrow().tail.copy::<P>(run, batches);
    }
    buffer
}

/// Or later, if the log is in a journal commit.
fn commit_directly<P: Platform>(log: Rc<Log<P>>) {
    if log.state.borrow().tail.is_entering_journal() {
        // The end of that commit puts it in line again.
        return log.in_line.set(false);
    }
    P::spawn(Priority::Foreground, async move {
        let _slot = log.shared.direct_commits.charge(1).await;
        let written = log.with_writer(async |writer| {
            let run = log.state.borrow().tail.queued().expect("a waiting log has queued batches");
            let write = async {
                writer.write_through(run.next).await?;
                writer.sync().await
            };
            log.shared.pace.commit::<P, _>(run.bytes, write).await.map(|()| run)
        });
        if let Ok(run) = written.await {
            log.in_line.set(false);
            log.committed(run.next, run.bytes);
            log.progress().raise();
        }
    });
}

/// Copies a log's journaled bytes to its segment, once they make a write of a useful size.
///
/// Logs take turns, so the drive gets an even stream and each flush has about as much to do as the last. A log
/// writes all that it has by its turn, so the writes grow when the drive falls behind.
fn write_behind<P: Platform>(log: Rc<Log<P>>) {
    if log.journaled_bytes() >= log.shared.pace.piece_bytes() && !log.writing_behind.replace(true) {
        // In the foreground queue, because a starved task here would hold the turn that a commit needs.
        P::spawn(Priority::Foreground, async move {
            let _turn = log.shared.write_behind_turn.charge(1).await;
            if log.write_turn.is_idle() {
                log.shared.pace.turn::<P>(log.journaled_bytes()).await;
            }
            if !log.write_turn.is_idle() {
                // Waiting would hold up every other log. Its next commit asks again, or a checkpoint copies them.
                return log.writing_behind.set(false);
            }
            let written = log.with_writer(async |writer| writer.write_through(log.durable()).await).await;
            log.writing_behind.set(written.is_err());
            log.shared.pace.note_copied();
        });
    }
}
