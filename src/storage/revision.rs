//! Changes to a log other than at its end: truncation, reset, removal, and leave to skip offsets.
//!
//! What is cut has valid checksums wherever it lies, so each change counts from one atomic checkpoint. That
//! replaces the log's mark, voids its journal entries, and calls its folder unfinished, which tells recovery
//! to believe the mark over the files. Then the files follow, and a second checkpoint opens the log for appends.
//!
//! All the revisions that wait share a round, and a round syncs no other log.
//!
//! A log has one revision at a time, and takes no append from the call until its end.

use std::cell::RefCell;
use std::io;
use std::path::PathBuf;
use std::rc::Rc;

use futures_channel::oneshot;
use futures_lite::future::or;
use futures_util::future::try_join_all;
use futures_util::{StreamExt, stream};

use super::checkpoint::{Checkpoint, Mark};
use super::{Log, Store, cut, held, removal};
use crate::platform::{Platform, Priority, Signal};
use crate::types::{Offset, PartitionId};

/// A round is mostly syncs, which the disk does best together.
const CONCURRENT_LOGS: usize = 32;

#[derive(Clone, Copy)]
enum Change {
    AllowGaps(Offset),
    Truncate(Offset),
    Reset(Offset),
    Remove,
}

struct Revision<P: Platform> {
    log: Rc<Log<P>>,
    change: Change,
    done: oneshot::Sender<io::Result<Option<PathBuf>>>,
}

/// The revisions that wait for the next round, at most one for each log.
pub struct Revisions<P: Platform> {
    waiting: RefCell<Vec<Revision<P>>>,
    arrived: Signal,
}

impl<P: Platform> Revisions<P> {
    pub fn new() -> Self {
        Self { waiting: RefCell::default(), arrived: Signal::default() }
    }
}

/// What a revision has done to its log in memory.
enum Step {
    /// Nothing, because the log is damaged.
    Refused,
    Marked(Mark),
    /// With the folder that was set aside, if any.
    Cut(Mark, Option<PathBuf>),
    Retired,
}

impl<P: Platform> Store<P> {
    /// Lets copied batches skip offsets below `below`, until the log is next cut. It fails on a damaged log.
    pub async fn allow_gaps(&self, log: &Rc<Log<P>>, below: Offset) -> io::Result<()> {
        if below <= log.layout().gaps_below {
            return Ok(());
        }
        self.revise(log.clone(), Change::AllowGaps(below)).await.map(drop)
    }

    /// Keeps only the batches that lie wholly below `end`, durably. The log then ends with the last of them,
    /// or starts over there if that is below its start. It fails if the log is, or turns out to be, damaged.
    pub async fn truncate(&self, log: &Rc<Log<P>>, end: Offset) -> io::Result<()> {
        if end >= log.end() && !log.is_damaged() {
            // If a crash brings such an epoch back, it ends where the one before it does, and misleads nobody.
            log.state.borrow_mut().layout.forget_epochs_without_batches();
            return Ok(());
        }
        self.revise(log.clone(), Change::Truncate(end)).await.map(drop)
    }

    /// Leaves the log empty and whole at `start`, durably. Returns the old folder of a damaged log, to `erase`.
    pub async fn reset(&self, log: &Rc<Log<P>>, start: Offset) -> io::Result<Option<PathBuf>> {
        self.revise(log.clone(), Change::Reset(start)).await
    }

    /// Deletes logs. When this returns, their names and ids may be used again, on any shard.
    pub async fn remove(&self, ids: &[PartitionId]) -> io::Result<()> {
        let logs: Vec<_> = ids.iter().filter_map(|id| self.logs.borrow().get(id).cloned()).collect();
        let doomed = try_join_all(logs.into_iter().map(|log| self.revise(log, Change::Remove))).await?;
        P::spawn(Priority::Housekeeping, async move {
            for folder in doomed.into_iter().flatten() {
                removal::erase::<P>(&folder).await.unwrap_or_else(|error| tracing::warn!("{error}"));
            }
        });
        Ok(())
    }

    async fn revise(&self, log: Rc<Log<P>>, change: Change) -> io::Result<Option<PathBuf>> {
        self.shared.check()?;
        let (done, outcome) = oneshot::channel();
        self.revisions.waiting.borrow_mut().push(Revision { log, change, done });
        self.revisions.arrived.raise();
        or(async { Err(self.failure().await) }, async { outcome.await.map_err(io::Error::other)? }).await
    }

    pub(super) async fn keep_revising(&self) -> io::Result<()> {
        let Revisions { waiting, arrived } = &self.revisions;
        loop {
            arrived.until(|| !waiting.borrow().is_empty()).await;
            let _turn = self.checkpoint_turn.charge(1).await;
            self.shared.check()?;
            let mut round = waiting.take();
            round.retain(|revision| !revision.log.is_retired());
            // While the turn is held, so that no other checkpoint follows a round that is half done.
            let outcomes = self.carry_out(&round).await.inspect_err(|error| self.shared.fail(error))?;
            for (revision, outcome) in round.into_iter().zip(outcomes) {
                revision.done.send(outcome).ok();
            }
        }
    }

    async fn carry_out(&self, round: &[Revision<P>]) -> io::Result<Vec<io::Result<Option<PathBuf>>>> {
        let begun = together(round, async |Revision { log, change, .. }| {
            // Only a log that is damaged can have journal entries held for it.
            let may_hold = log.is_damaged();
            Ok((log, may_hold, begin(log, *change).await?))
        });
        let steps = begun.await?;
        self.amend_checkpoint(|checkpoint| {
            steps.iter().for_each(|(log, _, step)| self.record(checkpoint, log, step));
        })
        .await?;

        let outcomes =
            together(&steps, async |(log, may_hold, step)| finish(log, *may_hold, step).await).await?;
        if steps.iter().any(|(_, _, step)| matches!(step, Step::Retired)) {
            P::sync(&self.shared.data_dir).await?;
        }
        if steps.iter().any(|(_, _, step)| matches!(step, Step::Cut(..) | Step::Retired)) {
            self.amend_checkpoint(|checkpoint| checkpoint.unfinished.clear()).await?;
        }
        Ok(outcomes)
    }

    fn record(&self, checkpoint: &mut Checkpoint, log: &Log<P>, step: &Step) {
        match step {
            Step::Refused => {}
            Step::Marked(mark) | Step::Cut(mark, _) => drop(checkpoint.marks.insert(log.id, mark.clone())),
            Step::Retired => {
                self.logs.borrow_mut().remove(&log.id);
                checkpoint.marks.remove(&log.id);
                checkpoint.removed.extend(log.marked_at_start.get().then_some(log.id));
            }
        }
        if matches!(step, Step::Cut(..) | Step::Retired) {
            checkpoint.unfinished.insert(log.id);
            if log.durable_bytes() > 0 {
                checkpoint.covered.void.insert(log.id, self.journal.begun());
            }
        }
    }
}

async fn begin<P: Platform>(log: &Rc<Log<P>>, change: Change) -> io::Result<Step> {
    log.until_durable(log.end()).await?;
    Ok(match change {
        Change::AllowGaps(_) if log.is_damaged() => Step::Refused,
        Change::AllowGaps(below) => {
            log.state.borrow_mut().layout.gaps_below = below;
            let mark = log.sync_and_mark(false).await?;
            // Only an ordinary checkpoint removes the segments that retention has passed.
            log.dirty.set(true);
            Step::Marked(mark)
        }
        Change::Truncate(end) => log.cut_at(end).await?.map_or(Step::Refused, |mark| Step::Cut(mark, None)),
        Change::Reset(start) => log.empty_at(start).await.map(|(mark, aside)| Step::Cut(mark, aside))?,
        Change::Remove => {
            log.retire().await;
            Step::Retired
        }
    })
}

/// Makes the files follow. The inner result is the revision's own, and the outer one the disk's.
async fn finish<P: Platform>(
    log: &Log<P>,
    may_hold: bool,
    step: &Step,
) -> io::Result<io::Result<Option<PathBuf>>> {
    let folder = match step {
        Step::Refused => return Ok(Err(io::Error::other(log.damage().expect("only damage refuses")))),
        Step::Marked(_) => None,
        Step::Cut(mark, aside) => {
            cut::cut_files::<P>(&log.folder, log.id.topic, &mark.layout).await?;
            aside.clone()
        }
        Step::Retired => removal::doom::<P>(&log.folder).await?,
    };
    if may_hold {
        held::discard::<P>(&held::path(&log.shared.data_dir, log.id)).await?;
    }
    Ok(Ok(folder))
}

/// Keeps the order, and lets all the work finish even if some fails.
async fn together<'a, I, T>(
    items: &'a [I],
    work: impl AsyncFn(&'a I) -> io::Result<T>,
) -> io::Result<Vec<T>> {
    let outcomes: Vec<_> =
        stream::iter(items).map(|item| work(item)).buffered(CONCURRENT_LOGS).collect().await;
    outcomes.into_iter().collect()
}
