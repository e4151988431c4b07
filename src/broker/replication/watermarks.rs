//! Asks a broker for the high watermarks of all that it leads, from which a group's coordinator works out lag.

use std::rc::Rc;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};

use crate::broker::shard::Shard;
use crate::peer::{Dialer, Purpose};
use crate::platform::{Network, Platform, timeout};
use crate::types::{NodeId, Offset, PartitionId};

const ANSWER_LIMIT: Duration = Duration::from_secs(2);

pub(super) async fn answer<P: Platform>(shard: &Rc<Shard<P>>) -> Bytes {
    let of_one = async |owner: Rc<Shard<P>>| {
        let mut marks = Vec::new();
        for partition in owner.partitions().iter().filter(|it| it.check_leading().is_ok()) {
            partition.id().put(&mut marks);
            marks.put_i64(partition.watermarks().high.0);
            P::make_way().await;
        }
        marks
    };
    shard.on_each(move |owner| of_one(owner.clone())).await.concat().into()
}

/// Empty if the broker does not answer soon.
pub async fn watermarks_of<P: Network>(shard: &Shard<P>, node: NodeId) -> Vec<(PartitionId, Offset)> {
    let ask = async {
        let address = shard.view().peer_address(node)?.clone();
        Dialer::new(shard.node.me.clone(), Some(node), address, Purpose::Watermarks)
            .call::<P>(Bytes::new())
            .await
            .ok()
    };
    let mut marks = timeout::<P, _>(ANSWER_LIMIT, ask).await.flatten().unwrap_or_default();
    let next = || Some((PartitionId::take(&mut marks).ok()?, Offset(marks.try_get_i64().ok()?)));
    std::iter::from_fn(next).collect()
}
