//! Compaction: keeps the latest record of each key in a log's sealed segments. No offset changes.
//!
//! A pass notes the latest offset of each key in the part of the log that is new since the last pass, for as
//! many keys as fit in memory. Then it rewrites the segments up to there, oldest first, merging small ones.
//! A rewritten segment ends with the batch that ended it before, even if that is now empty, so a reader in a
//! gap always finds a next batch. A producer's last batches stay too, for a replica that copies the log.
//!
//! Aborted records go, and displace no others. A marker stays for as long as any batch of its transaction does.

mod draft;
mod keys;
mod plan;
mod sieve;
pub(super) mod swap;

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Range;
use std::rc::Rc;

use bytes::Bytes;

use super::layout::Segment;
use super::{AbortedEntry, Log, ReadError, ReadLimits, Store};
use crate::platform::Platform;
use crate::record::{BatchHeader, Inflater, Malformed, Records, batches};
use crate::types::Offset;
use draft::Draft;
use keys::Keys;
use plan::Group;
pub use plan::Tombstones;
use sieve::Sieve;

const READ_BYTES: usize = 256 << 10;
/// How many records are handled before other tasks get a turn.
const RECORDS_PER_TURN: usize = 256;

/// Why a pass ended early. The log is whole either way.
#[derive(Debug, thiserror::Error)]
enum Halt {
    /// Retention, a cut or deletion took the records, or the reader has reported damage.
    #[error("its records cannot be read")]
    Unread,
    #[error("the disk has no room for what stays of a segment")]
    NoRoom,
    #[error(transparent)]
    Malformed(#[from] Malformed),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl From<ReadError> for Halt {
    fn from(_: ReadError) -> Self {
        Self::Unread
    }
}

/// Compacts one shard's logs, one at a time.
pub struct Compactor<P: Platform> {
    store: Rc<Store<P>>,
    /// Not the producers' own, whose turn a background task must not hold.
    inflater: Inflater,
    keys_bytes: usize,
}

impl<P: Platform> Compactor<P> {
    pub fn new(store: Rc<Store<P>>, keys_bytes: usize) -> Self {
        Self { store, inflater: Inflater::default(), keys_bytes }
    }

    /// Compacts what is stable below `committed`, if the topic's settings say that it is time.
    pub async fn compact(&self, log: &Rc<Log<P>>, committed: Offset, tombstones: Tombstones) {
        let (config, now_ms) = (log.state.borrow().config.clone(), P::wall_ms());
        if !config.compact || log.is_damaged() || log.is_retired() {
            return;
        }
        if plan::must_roll(&log.layout(), &config, now_ms) {
            log.roll();
        }
        let sealed = log.state.borrow().frontier.segment;
        let limit = log.transactions().stable_below(committed).min(sealed);
        let Some(end) = plan::due(&log.layout(), &config, limit, now_ms, tombstones) else {
            return;
        };
        let (name, before) = (log.folder.0.display(), log.size_bytes());
        let source = Source { log, committed, tombstones, cuts: log.cuts.get() };
        let passes = async {
            while self.pass(&source, end).await? < end {}
            Ok(())
        };
        match passes.await {
            Ok(()) => tracing::info!(
                "compacted {name} below offset {end}, from {before} to {} bytes",
                log.size_bytes()
            ),
            Err(Halt::Unread) => {}
            Err(halt) => tracing::warn!("cannot compact {name}: {halt}"),
        }
    }

    /// Returns the offset below which the log is now clean.
    async fn pass(&self, source: &Source<'_, P>, end: Offset) -> Result<Offset, Halt> {
        let Source { log, cuts, .. } = *source;
        let mut keys = Keys::new(self.keys_bytes, [P::random(), P::random()]);
        let new = log.layout().first_unclean()..end;
        let reach = self.note_keys(source, new, &mut keys).await?;
        let config = log.state.borrow().config.clone();
        let sieve = Sieve {
            keys: &keys,
            reach,
            now_ms: P::wall_ms(),
            tombstones: source.tombstones,
            tombstone_life_ms: config.delete_retention_ms,
            keyless: Cell::new(0),
        };
        let groups = plan::groups(&log.layout(), reach, config.segment_bytes);
        // The producers of which a batch has been kept since their last marker.
        let mut unended = BTreeSet::new();
        for group in groups {
            let draft = Draft::begin(log, &group).await?;
            let swap = match self.rewrite(source, &group, &sieve, &mut unended, draft).await {
                Ok(segment) => swap::Swap {
                    segment,
                    end: group.offsets.end,
                    clean_end: reach.min(group.offsets.end),
                    cuts,
                },
                Err(halt) => {
                    swap::discard(log, group.offsets.start, group.generation).await?;
                    return Err(halt);
                }
            };
            // Going on would count what is left of this group as clean, and later expire the tombstones it needs.
            if !self.store.install(log, swap).await? {
                return Err(Halt::Unread);
            }
        }
        if let keyless @ 1.. = sieve.keyless.get() {
            tracing::warn!(
                "compaction dropped {keyless} records without a key from {}",
                log.folder.0.display()
            );
        }
        keys.release::<P>().await;
        Ok(reach)
    }

    /// Returns the first offset whose key was not noted.
    async fn note_keys(
        &self,
        source: &Source<'_, P>,
        mut left: Range<Offset>,
        keys: &mut Keys,
    ) -> Result<Offset, Halt> {
        let from = left.start;
        while !left.is_empty() {
            let piece = source.read(&mut left).await?;
            for batch in batches(&piece.batches)
                .filter(|it| !it.header.is_control() && piece.aborting(it.header).is_none())
            {
                let expanded = self.inflater.expand::<P>(batch.header, batch.body()).await?;
                for (count, record) in Records::new(&expanded.body).enumerate() {
                    let record = record?;
                    let offset = record.offset(batch.header);
                    if offset >= from && record.key.is_some_and(|key| !keys.note(key, offset)) {
                        return Ok(offset);
                    }
                    if count % RECORDS_PER_TURN == 0 {
                        P::share_core().await;
                    }
                }
            }
        }
        Ok(left.end)
    }

    async fn rewrite(
        &self,
        source: &Source<'_, P>,
        group: &Group,
        sieve: &Sieve<'_>,
        unended: &mut BTreeSet<i64>,
        mut draft: Draft<'_, P>,
    ) -> Result<Segment, Halt> {
        let mut left = group.offsets.start.max(source.log.start())..group.offsets.end;
        if left.is_empty() {
            return Err(Halt::Unread);
        }
        while !left.is_empty() {
            let piece = source.read(&mut left).await?;
            for batch in batches(&piece.batches) {
                let (header, aborted) = (batch.header, piece.aborting(batch.header));
                // A busy producer's latest batches are all beyond the watermark that the compaction began with.
                let committed = source.committed.max(source.log.settled.get());
                let must_stay = (header.is_control() && unended.remove(&header.author().id))
                    || header.next_offset() == group.offsets.end
                    || source.log.derived.borrow().rests_on(header, committed);
                if let Some(kept) =
                    sieve.sift::<P>(batch, must_stay, aborted.is_some(), &self.inflater).await?
                {
                    unended.extend(
                        (header.is_transactional() && !header.is_control()).then(|| header.author().id),
                    );
                    draft.push(&kept, aborted.filter(|_| header.is_control())).await?;
                }
            }
        }
        draft.finish().await
    }
}

/// A log as it was when its compaction began.
struct Source<'a, P: Platform> {
    log: &'a Rc<Log<P>>,
    committed: Offset,
    tombstones: Tombstones,
    cuts: u64,
}

impl<P: Platform> Source<'_, P> {
    /// The next batches of `left`, which then starts after them. Empty if memory is short just now.
    async fn read(&self, left: &mut Range<Offset>) -> Result<Piece, ReadError> {
        let limits = ReadLimits { below: left.end, max_bytes: READ_BYTES, at_least_one: true };
        let (fetched, aborted) = self.log.read_with_aborted(left.start, limits).await?;
        if self.log.cuts.get() != self.cuts {
            return Err(ReadError::Gone);
        }
        if fetched.bytes > 0 {
            left.start = fetched.next;
        }
        let aborted = aborted.into_iter().map(|entry| ((entry.producer(), entry.span().start), entry));
        Ok(Piece { batches: fetched.joined(), aborted: aborted.collect() })
    }
}

struct Piece {
    batches: Bytes,
    /// By producer id and first offset.
    aborted: BTreeMap<(i64, Offset), AbortedEntry>,
}

impl Piece {
    /// The aborted transaction that one of the batches is part of.
    fn aborting(&self, header: &BatchHeader) -> Option<AbortedEntry> {
        let (producer, offset) = (header.author().id, header.first_offset());
        let (_, latest) = self.aborted.range(..=(producer, offset)).next_back()?;
        (header.is_transactional() && latest.producer() == producer && latest.span().contains(&offset))
            .then_some(*latest)
    }
}
