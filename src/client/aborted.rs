//! Tells which of a fetch's batches belong to aborted transactions.

use std::collections::BTreeSet;

use kafka_protocol::messages::fetch_response::PartitionData;

use crate::record::{Batch, Marker};
use crate::types::Offset;

#[derive(Clone)]
pub struct Aborted {
    /// The first offset and the producer of each that no batch has reached yet.
    ahead: BTreeSet<(Offset, i64)>,
    /// The producers whose abort marker is yet to come.
    within: BTreeSet<i64>,
}

impl Aborted {
    pub fn listed_in(data: &PartitionData) -> Self {
        let listed = data.aborted_transactions.iter().flatten();
        Self {
            ahead: listed.map(|it| (Offset(it.first_offset), it.producer_id.0)).collect(),
            within: BTreeSet::new(),
        }
    }

    /// Whether the batch is for the reader, and so neither aborted nor a marker. Show it every batch, in order.
    pub fn admits(&mut self, batch: Batch<'_>) -> bool {
        let (header, producer) = (batch.header, batch.header.author().id);
        let reached = self.ahead.extract_if(..=(header.last_offset(), i64::MAX), |_| true);
        self.within.extend(reached.map(|(_, producer)| producer));
        if Marker::of(header, batch.body()).is_some_and(|marker| !marker.commits) {
            self.within.remove(&producer);
        }
        !(header.is_control() || (header.is_transactional() && self.within.contains(&producer)))
    }
}
