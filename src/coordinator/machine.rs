//! What a coordinator runs: the state of one partition of an internal topic, which decides without waiting.

use std::time::Instant;

use super::step::{Step, Usage};
use crate::types::TopicId;

pub trait Machine: Default + 'static {
    const TOPIC: &str;
    /// For the log: what it holds, the setting that limits their number, and how to get room.
    const HOLDS: &str;
    const LIMIT_KEY: &str;
    const ADVICE: &str;

    type Config;
    type Entry: Record;

    fn usage(&self) -> Usage;
    /// When `tick` is next due.
    fn deadline(&self) -> Option<Instant>;
    fn tick(&mut self, step: &mut Step<'_, Self>);
    /// Applies a record of the log, which the transaction of `producer` may hold. Compaction may have removed
    /// any that a later one overrides.
    fn replay(&mut self, entry: Self::Entry, producer: Option<i64>, now: Instant);
    /// Sets it going once all records are replayed, however long that took.
    fn resume(&mut self, step: &mut Step<'_, Self>);
    /// Applies a marker of the log.
    fn end_transaction(&mut self, _producer: i64, _commits: bool) {}
    fn drop_deleted_topics(&mut self, _exists: impl Fn(TopicId) -> bool, _step: &mut Step<'_, Self>) {}
}

pub trait Record: Sized {
    /// The key and the value.
    fn encode(&self) -> (Vec<u8>, Option<Vec<u8>>);
    /// `None` if it is malformed, or of a kind or version that we do not write.
    fn decode(key: &[u8], value: Option<&[u8]>) -> Option<Self>;

    fn may_end_batch(&self) -> bool {
        true
    }
}
