//! The two calls that brokers make of each other for transactions. One that is for this broker skips the network.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError::{self, CoordinatorNotAvailable, NetworkException};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Enlistment, enlist, mark};
use crate::broker::shard::Shard;
use crate::cluster::TRANSACTIONS_TOPIC;
use crate::partition::{Stamp, Verdict};
use crate::peer::{Dialer, Purpose, from_json, to_json};
use crate::platform::{Network, Platform, timeout};
use crate::types::{LeaderEpoch, NodeId, PartitionId};

/// Longer than the other side takes to give up by itself.
const CALL_LIMIT: Duration = Duration::from_secs(10);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Call {
    Enlist(Enlistment),
    Mark(Verdict, Vec<(PartitionId, LeaderEpoch)>),
}

/// One shard's connections for these calls. There is none until a transaction needs it.
#[derive(Default)]
pub struct Couriers(RefCell<BTreeMap<NodeId, Rc<Dialer>>>);

async fn call<P: Network, T: DeserializeOwned>(shard: &Shard<P>, node: NodeId, call: Call) -> Option<T> {
    let dialer = {
        let (view, mut dialers) = (shard.view(), shard.couriers.0.borrow_mut());
        dialers.retain(|node, dialer| view.peer_address(*node) == Some(&dialer.address));
        let address = view.peer_address(node)?;
        let dial = || Dialer::new(shard.node.me.clone(), Some(node), address.clone(), Purpose::Transactions);
        dialers.entry(node).or_insert_with(|| Rc::new(dial())).clone()
    };
    from_json(&timeout::<P, _>(CALL_LIMIT, dialer.call::<P>(to_json(&call))).await?.ok()?)
}

/// Answers another broker. `None` if its call is malformed.
pub async fn answer<P: Platform>(shard: &Rc<Shard<P>>, call: &[u8]) -> Option<Bytes> {
    Some(match from_json(call)? {
        Call::Enlist(enlistment) => to_json(&to_code(enlist(shard, enlistment).await)),
        Call::Mark(verdict, targets) => {
            to_json(&mark(shard, verdict, targets).await.into_iter().map(to_code).collect::<Vec<_>>())
        }
    })
}

fn to_code<T>(outcome: Result<T, ResponseError>) -> Result<T, i16> {
    outcome.map_err(|error| error.code())
}

fn from_code<T>(outcome: Result<T, i16>) -> Result<T, ResponseError> {
    outcome.map_err(|code| ResponseError::try_from_code(code).unwrap_or(NetworkException))
}

/// Asks the producer's coordinator, wherever it is. It stops waiting for one that has been replaced.
pub async fn ask_leave<P: Network>(
    shard: &Rc<Shard<P>>,
    enlistment: Enlistment,
) -> Result<Stamp, ResponseError> {
    let id = shard.view().holding(TRANSACTIONS_TOPIC, &enlistment.id).ok_or(CoordinatorNotAvailable)?;
    let leader = || shard.view().image.partition(id)?.leader;
    let node = leader().ok_or(CoordinatorNotAvailable)?;
    if node == shard.node.me.node {
        return enlist(shard, enlistment).await;
    }
    let replaced = async {
        shard.view_changed.until(|| leader() != Some(node)).await;
        None
    };
    let answer = futures_lite::future::or(call(shard, node, Call::Enlist(enlistment)), replaced).await;
    answer.map_or(Err(CoordinatorNotAvailable), from_code)
}

/// One outcome for each target, or none at all.
pub(super) async fn send_markers<P: Network>(
    shard: &Rc<Shard<P>>,
    node: NodeId,
    verdict: Verdict,
    targets: Vec<(PartitionId, LeaderEpoch)>,
) -> Vec<Result<(), ResponseError>> {
    if node == shard.node.me.node {
        return mark(shard, verdict, targets).await;
    }
    let codes: Vec<_> = call(shard, node, Call::Mark(verdict, targets)).await.unwrap_or_default();
    codes.into_iter().map(from_code).collect()
}
