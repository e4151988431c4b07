//! Hands out producer ids, each once.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{Decision, Draft};
use crate::cluster::image::Record;

/// They are committed this many at a time. What a broker has not used when it stops is never used.
const BLOCK: i64 = 1000;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ProducerIds {}

impl Decision for ProducerIds {
    type Outcome = Range<i64>;

    fn decide(&self, draft: &mut Draft<'_>) -> Range<i64> {
        let first = draft.image().next_producer_id;
        draft.add(Record::ProducerIds { next: first + BLOCK });
        first..first + BLOCK
    }
}
