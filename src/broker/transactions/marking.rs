//! Writes a transaction's markers to partitions that this broker leads.

use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join_all;
use kafka_protocol::ResponseError::{self, NotLeaderOrFollower, RequestTimedOut};

use crate::broker::shard::Shard;
use crate::cluster::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use crate::coordinator::Machine;
use crate::partition::{Acks, Verdict};
use crate::platform::{Platform, timeout};
use crate::types::{LeaderEpoch, PartitionId};

const COMMIT_LIMIT: Duration = Duration::from_secs(5);

/// One outcome for each target, which is a partition and the leader epoch that the sender believes in.
/// Success means that the marker is committed.
pub async fn mark<P: Platform>(
    shard: &Rc<Shard<P>>,
    verdict: Verdict,
    targets: Vec<(PartitionId, LeaderEpoch)>,
) -> Vec<Result<(), ResponseError>> {
    let view = shard.view();
    let marking = targets.into_iter().map(async |(id, epoch)| {
        shard.on(view.place(id)?.shard, move |owner| mark_owned(owner.clone(), verdict, id, epoch)).await
    });
    join_all(marking).await
}

async fn mark_owned<P: Platform>(
    owner: Rc<Shard<P>>,
    verdict: Verdict,
    id: PartitionId,
    epoch: LeaderEpoch,
) -> Result<(), ResponseError> {
    let (partition, view) = (owner.partition(id)?, owner.view());
    match &*view.with_id(id.topic.0)?.topic.name {
        TRANSACTIONS_TOPIC => Err(ResponseError::InvalidTopicException),
        OFFSETS_TOPIC => {
            let coordinator = owner.groups.get(id.index).map_err(|_| NotLeaderOrFollower)?;
            let marking = coordinator.ask(|groups, _| {
                if partition.end_transaction(verdict, epoch)? {
                    groups.end_transaction(verdict.author.id, verdict.marker.commits);
                }
                Ok(())
            });
            marking.await.map_err(|_| NotLeaderOrFollower)?
        }
        _ => {
            partition.end_transaction(verdict, epoch)?;
            let committed = partition.synced(partition.end(), partition.reign(), Acks::InSync);
            timeout::<P, _>(COMMIT_LIMIT, committed).await.ok_or(RequestTimedOut)?
        }
    }
}
