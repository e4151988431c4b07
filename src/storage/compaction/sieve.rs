//! Decides which of a batch's records stay.

use std::borrow::Cow;
use std::cell::Cell;

use super::RECORDS_PER_TURN;
use super::keys::Keys;
use crate::platform::Platform;
use crate::record::{Batch, Inflater, Malformed, Record, Records, Rewriter};
use crate::types::Offset;

pub struct Sieve<'a> {
    pub keys: &'a Keys,
    /// Records from here on were not noted in `keys`, and all stay.
    pub reach: Offset,
    pub now_ms: i64,
    pub tombstones: super::Tombstones,
    pub tombstone_life_ms: i64,
    /// Counts the records that went for lack of a key. They are from before the topic was a compacted one.
    pub keyless: Cell<u64>,
}

impl Sieve<'_> {
    /// What is left of a batch. One that `must_stay` is kept even without records, or whole if it is a marker.
    pub async fn sift<'b, P: Platform>(
        &self,
        batch: Batch<'b>,
        must_stay: bool,
        is_aborted: bool,
        inflater: &Inflater,
    ) -> Result<Option<Cow<'b, [u8]>>, Malformed> {
        let header = batch.header;
        if header.first_offset() >= self.reach {
            return Ok(Some(batch.bytes.into()));
        }
        // A tombstone's time starts when the values before it have gone, so it outlives them by that long.
        let old_horizon = header.delete_horizon_ms();
        let tombstones_go = self.tombstones.go(old_horizon, self.now_ms);
        let stays = |record: &Record<'_>| {
            let offset = record.offset(header);
            let is_latest = || record.key.is_some_and(|key| !self.keys.has_later(key, offset));
            offset >= self.reach || (is_latest() && (record.value.is_some() || !tombstones_go))
        };

        let expanded = inflater.expand::<P>(header, batch.body()).await?;
        let (mut verdicts, mut has_tombstones) = (Vec::new(), false);
        for record in Records::new(&expanded.body) {
            if verdicts.len() % RECORDS_PER_TURN == 0 {
                P::share_core().await;
            }
            let record = record?;
            // A marker that nothing needs any longer goes as a tombstone does.
            let (verdict, is_tombstone) = match header.is_control() {
                true => (must_stay || !tombstones_go, !must_stay),
                false => (!is_aborted && stays(&record), record.value.is_none()),
            };
            has_tombstones |= verdict && is_tombstone;
            self.keyless.update(|count| count + u64::from(!verdict && record.key.is_none()));
            verdicts.push(verdict);
        }
        let new_horizon =
            (header.next_offset() <= self.reach).then(|| self.now_ms.saturating_add(self.tombstone_life_ms));
        let horizon = old_horizon.or(new_horizon).filter(|_| has_tombstones);
        if !verdicts.contains(&true) && !must_stay {
            return Ok(None);
        }
        if !verdicts.contains(&false) && horizon == old_horizon {
            return Ok(Some(batch.bytes.into()));
        }
        let mut rewriter = Rewriter::new(header, horizon);
        let kept = Records::new(&expanded.body).flatten().zip(verdicts).filter(|(_, verdict)| *verdict);
        for (count, (record, _)) in kept.enumerate() {
            rewriter.push(&record);
            if count % RECORDS_PER_TURN == 0 {
                P::share_core().await;
            }
        }
        Ok(Some(rewriter.finish::<P>().await.into()))
    }
}
