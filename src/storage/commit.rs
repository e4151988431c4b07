//! Group commit. A commit starts as soon as the shard is free, and what arrives meanwhile forms the next.
//!
//! A log with little to commit shares one journal write with the others, and is copied to its segment later.
//! A log with much writes and syncs its own segment, so bulk data is written once. That is also the way
//! when the journal or its memory is full, so a commit never waits for room.

use std::io;
use std::rc::Rc;

use zerocopy::IntoBytes;

use super::Log;
use super::journal::{CommitHeader, EntryHeader, Journal, commit_bytes};
use super::shared::Shared;
use super::tail::Run;
use crate::platform::{Platform, Priority};

/// How full the journal or its memory may get before a checkpoint starts, and before that stops making way.
const CHECKPOINT_PERCENT: usize = 50;
const HURRY_PERCENT: usize = 70;

/// Commits until a write fails.
pub async fn run<P: Platform>(shared: &Shared<P>, journal: &Journal<P>) -> io::Result<()> {
    let mut small = Vec::new();
    loop {
        shared.commit_wanted.until(|| !shared.uncommitted.borrow().is_empty()).await;
        shared.check()?;
        let body_bytes = sort_waiting(shared, &mut small);
        if small.is_empty() {
            shared.pace.set_hurried(used_percent(shared, journal) > HURRY_PERCENT);
            continue;
        }
        let bytes = commit_bytes(body_bytes);
        match shared.unwritten.try_charge(bytes).filter(|_| journal.make_room(bytes)) {
            Some(charge) => {
                let write = journal.commit(fill(&small, bytes), body_bytes);
                let buffer = shared.pace.commit::<P, _>(bytes, write).await?;
                let copy = charge.attach(buffer);
                let mut at = size_of::<CommitHeader>();
                for (log, run) in small.drain(..) {
                    at += size_of::<EntryHeader>() + run.bytes;
                    log.state.borrow_mut().tail.now_journaled(&run, copy.slice(at - run.bytes..at));
                    log.committed(run.next, run.bytes);
                    write_behind(log);
                }
            }
            None => small.drain(..).for_each(|(log, _)| commit_directly(log)),
        }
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

fn used_percent<P: Platform>(shared: &Shared<P>, journal: &Journal<P>) -> usize {
    journal.used_percent().max(100 * shared.unwritten.used() / shared.unwritten.limit())
}

/// Starts the direct commits, and collects the logs for one journal commit. Returns the size of its entries.
fn sort_waiting<P: Platform>(shared: &Shared<P>, small: &mut Vec<(Rc<Log<P>>, Run)>) -> usize {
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

fn fill<P: Platform>(entries: &[(Rc<Log<P>>, Run)], bytes: usize) -> P::Buffer {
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

fn commit_directly<P: Platform>(log: Rc<Log<P>>) {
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
            log.committed(run.next, run.bytes);
        }
    });
}

/// Copies a log's journaled bytes to its segment, once they make a write of a useful size.
fn write_behind<P: Platform>(log: Rc<Log<P>>) {
    if log.journaled_bytes() >= log.shared.pace.piece_bytes() && !log.writing_behind.replace(true) {
        // In the foreground queue, because a starved task here would hold the turn that a commit needs.
        P::spawn(Priority::Foreground, async move {
            let _slot = log.shared.background_writes.charge(1).await;
            log.shared.pace.turn::<P>(log.journaled_bytes()).await;
            let written = log.with_writer(async |writer| writer.write_through(log.durable()).await).await;
            log.writing_behind.set(written.is_err());
        });
    }
}
