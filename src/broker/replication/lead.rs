//! Serves a peer that has called the inter-broker listener: a follower, a party to a transaction, or the quorum if this broker has no
//! controller listener.

use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;

use super::{Throttle, watermarks};
use crate::broker::shard::Shard;
use crate::broker::transactions;
use crate::broker::view::View;
use crate::partition::{Ask, Asker, Delivery};
use crate::peer::{self, Arrival, Purpose};
use crate::platform::{Platform, Stream};
use crate::protocol::{FrameError, FrameReader};
use crate::types::PartitionId;

/// The most that one delivery holds, whatever is asked for.
const DELIVERY_MAX_BYTES: usize = 16 << 20;

/// Returns when the connection ends, with an error if its handshake failed.
pub async fn serve_peer<P: Platform>(
    shard: &Rc<Shard<P>>,
    stream: &impl Stream,
    mut frames: FrameReader,
    arrival: Arrival<'_>,
) -> Result<(), FrameError> {
    let (node, cluster, listener) = (&shard.node, &shard.node.config.cluster, arrival.listener);
    let offers = |purpose| {
        let is_offered = match purpose {
            Purpose::Replication { .. } | Purpose::Watermarks | Purpose::Transactions => true,
            Purpose::Quorum => cluster.controller_listener.is_none(),
            Purpose::Controller | Purpose::Heartbeats { .. } => false,
        };
        is_offered && cluster.has_peers() && listener == cluster.inter_broker_listener
    };
    let acls = shard.view().image.acls.clone();
    let hello = peer::welcome::<P>(&node.me, arrival, &acls, stream, &mut frames, offers).await?;
    if let Purpose::Replication { broker_epoch } = hello.purpose {
        let asker = Asker { node: hello.from, broker_epoch };
        // Most frames only read it, so the shards do not fight over its cache line.
        let heard = || {
            if !node.heard_follower.load(Relaxed) {
                node.heard_follower.store(true, Relaxed);
            }
        };
        let answer = async |call: Bytes| Some(route(shard, asker, Ask::decode(&call)?).await.encode());
        peer::serve::<P>(stream, frames, hello.purpose, heard, answer).await;
    } else if hello.purpose == Purpose::Watermarks {
        let answer = async |_| Some(watermarks::answer(shard).await.into());
        peer::serve::<P>(stream, frames, hello.purpose, || {}, answer).await;
    } else if hello.purpose == Purpose::Transactions {
        let answer = async |call: Bytes| Some(transactions::answer(shard, &call).await?.into());
        peer::serve::<P>(stream, frames, hello.purpose, || {}, answer).await;
    } else {
        let answer =
            async |call| node.controller.answer_for_quorum(hello.clone(), call).await.map(Into::into);
        peer::serve::<P>(stream, frames, hello.purpose, || {}, answer).await;
    }
    Ok(())
}

async fn route<P: Platform>(shard: &Rc<Shard<P>>, asker: Asker, ask: Ask) -> Delivery {
    let place = shard.view().place(ask.id);
    match place {
        Ok(place) => shard.on(place.shard, move |owner| deliver(owner.clone(), asker, ask)).await,
        Err(_) => Delivery::Refused,
    }
}

async fn deliver<P: Platform>(owner: Rc<Shard<P>>, asker: Asker, mut ask: Ask) -> Delivery {
    let Ok(partition) = owner.partition(ask.id) else { return Delivery::Refused };
    let rate = rate(&owner.view(), ask.id).filter(|_| !partition.counts_as_in_sync(asker.node));
    ask.max_bytes =
        ask.max_bytes.min(rate.map_or(DELIVERY_MAX_BYTES, Throttle::step_bytes)).min(DELIVERY_MAX_BYTES);
    let may_join = |node, epoch| owner.view().is_active(node, epoch);
    let mut delivery = partition.deliver(asker, ask, may_join, || owner.replication.news.raise()).await;
    let bytes = delivery.record_bytes();
    if let (Delivery::Batches { pause, .. }, Some(rate)) = (&mut delivery, rate) {
        *pause = owner.node.leader_throttle.pause_after(bytes, rate, P::now());
    }
    delivery
}

/// In bytes a second, if copying from this replica is throttled.
fn rate(view: &View, id: PartitionId) -> Option<u64> {
    let rate = view.leader_throttle?;
    view.with_id(id.topic.0).ok()?.config.leader_throttled.covers(id.index, view.me).then_some(rate)
}
