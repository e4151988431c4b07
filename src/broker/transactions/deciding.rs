//! Takes a decision to a transactional id's coordinator on this broker.

use std::rc::Rc;
use std::time::Duration;

use kafka_protocol::ResponseError::{self, *};
use serde::{Deserialize, Serialize};

use crate::broker::shard::Shard;
use crate::cluster::TRANSACTIONS_TOPIC;
use crate::coordinator::{Enlisting, Setback, Step, Transactions};
use crate::partition::Stamp;
use crate::platform::{Platform, timeout};
use crate::types::{Author, PartitionId};

/// How long a request waits for the markers of the transaction before. Kafka has the client try again instead,
/// which costs each transaction a back-off.
const ENDING_PATIENCE: Duration = Duration::from_secs(1);

/// What a decision is handed beside the state.
pub struct Asked<'a, P: Platform> {
    pub owner: &'a Shard<P>,
    pub id: &'a str,
    /// A producer id that has never been used, if the decision has asked for one.
    pub spare: Option<i64>,
}

impl<P: Platform> Asked<'_, P> {
    /// For what begins something. What ends a transaction may use the disk's reserve.
    pub fn check_room(&self) -> Result<(), ResponseError> {
        if self.owner.disk_is_low_for(TRANSACTIONS_TOPIC, self.id) {
            Err(CoordinatorNotAvailable)
        } else {
            Ok(())
        }
    }
}

/// Calls `decide` until it has an answer, and returns that once it is committed.
pub async fn decide<P: Platform, T: Send + 'static>(
    shard: &Rc<Shard<P>>,
    id: &str,
    decide: impl Fn(Asked<'_, P>, &mut Transactions, &mut Step<'_, Transactions>) -> Result<T, Setback>
    + Send
    + 'static,
) -> Result<(T, Stamp), ResponseError> {
    if id.is_empty() {
        return Err(InvalidRequest);
    }
    let (place, id) = (shard.view().coordinating(TRANSACTIONS_TOPIC, id)?, id.to_owned());
    let asking = move |owner: Rc<Shard<P>>| async move {
        let coordinator = owner.transactions.get(place.id.index)?;
        let (deadline, mut spare) = (P::now() + ENDING_PATIENCE, None);
        loop {
            let asked = Asked { owner: &owner, id: &id, spare };
            match coordinator.ask_stamped(|transactions, step| decide(asked, transactions, step)).await? {
                (Ok(answer), stamp) => return Ok((answer, stamp)),
                (Err(Setback::Refused(error)), _) => return Err(error),
                (Err(Setback::NeedsId), _) => {
                    spare = Some(owner.node.producer_id().await.ok_or(CoordinatorLoadInProgress)?);
                }
                (Err(Setback::Ending), _) => {
                    let ended =
                        coordinator.until(|transactions| (!transactions.is_ending(&id)).then_some(()));
                    let ended = timeout::<P, _>(deadline.saturating_duration_since(P::now()), ended).await;
                    ended.ok_or(ConcurrentTransactions)?.ok_or(NotCoordinator)?;
                }
            }
        }
    };
    shard.on(place.shard, move |owner| asking(owner.clone())).await
}

/// Partitions that a producer's transaction must have.
#[derive(Serialize, Deserialize)]
pub struct Enlistment {
    pub id: String,
    pub author: Author,
    pub partitions: Vec<PartitionId>,
    pub enlisting: Enlisting,
}

pub async fn enlist<P: Platform>(
    shard: &Rc<Shard<P>>,
    enlistment: Enlistment,
) -> Result<Stamp, ResponseError> {
    let Enlistment { id, author, partitions, enlisting } = enlistment;
    let enlisted = decide(shard, &id, move |asked, transactions, step| {
        asked.check_room()?;
        // No marker goes to a partition that the coordinator does not know, so it must know these before it agrees.
        let view = asked.owner.view();
        let named = partitions.iter().map(|id| {
            let route = view.with_id(id.topic.0).ok().filter(|route| route.id(id.index).is_ok());
            route.map(|route| (route.topic.name.clone(), id.index)).ok_or(CoordinatorLoadInProgress)
        });
        transactions.enlist(asked.id, author, named.collect::<Result<_, _>>()?, enlisting, step)
    });
    enlisted.await.map(|((), stamp)| stamp)
}
