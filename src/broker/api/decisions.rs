//! What the handlers share that pass a request on to the controller.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::BrokerId;
use kafka_protocol::protocol::StrBytes;

use super::Call;
use crate::cluster::{Decision, Outcomes, Refusal};
use crate::platform::Platform;
use crate::types::NodeId;

/// Clients try again on this error.
pub fn no_controller() -> Refusal {
    let message = "No controller answered in time, so the change may or may not have been made.".into();
    Refusal { error: ResponseError::NotController, message }
}

/// Has the controller decide the items that were admitted. Returns an outcome for each item, in order.
pub(super) async fn decide_admitted<P: Platform, W, T, D: Decision<Outcome = Outcomes<T>>>(
    call: &Call<P>,
    items: impl Iterator<Item = Result<W, Refusal>>,
    decision: impl FnOnce(Vec<W>) -> D,
) -> Outcomes<T> {
    let mut wanted = Vec::new();
    let admitted: Vec<_> = items.map(|item| item.map(|item| wanted.push(item))).collect();
    let decided =
        if wanted.is_empty() { None } else { call.shard.node.controller.decide(decision(wanted)).await };
    let mut decided = decided.into_iter().flatten();
    admitted
        .into_iter()
        .map(|item| item.and_then(|()| decided.next().unwrap_or_else(|| Err(no_controller()))))
        .collect()
}

pub fn code_and_message<T>(outcome: Result<T, Refusal>) -> (i16, Option<StrBytes>) {
    outcome.map_or_else(|refusal| (refusal.error.code(), Some(refusal.message.into())), |_| (0, None))
}

/// Pairs what a request named with its outcome. What it named twice is answered once.
pub fn once_each<K: Ord + Clone, T>(
    named: impl IntoIterator<Item = K>,
    outcomes: Vec<T>,
) -> impl Iterator<Item = (K, T)> {
    let mut answered = BTreeSet::new();
    named.into_iter().zip(outcomes).filter(move |(key, _)| answered.insert(key.clone()))
}

pub fn nodes(ids: &[BrokerId]) -> Vec<NodeId> {
    ids.iter().map(|id| NodeId(id.0)).collect()
}
