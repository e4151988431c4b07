//! InitProducerId and EndTxn: the two requests that tell a producer who it is.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::{
    EndTxnRequest, EndTxnResponse, InitProducerIdRequest, InitProducerIdResponse,
};

use super::{Call, Outcome};
use crate::broker::transactions::decide;
use crate::coordinator::End;
use crate::platform::Platform;
use crate::security::{CLUSTER_NAME, Kind};
use crate::types::Author;

const NOBODY: Author = Author { id: -1, epoch: -1 };

impl<P: Platform> Call<P> {
    fn told(&self, outcome: Outcome<Author>) -> (i16, Author) {
        outcome.map_or_else(|error| (self.translate(error).code(), NOBODY), |author| (0, author))
    }
}

pub async fn init_producer_id<P: Platform>(
    call: &Call<P>,
    request: InitProducerIdRequest,
) -> InitProducerIdResponse {
    let (code, author) = call.told(initialize(call, request).await);
    InitProducerIdResponse::default()
        .with_error_code(code)
        .with_producer_id(author.id.into())
        .with_producer_epoch(author.epoch)
}

async fn initialize<P: Platform>(call: &Call<P>, request: InitProducerIdRequest) -> Outcome<Author> {
    match &request.transactional_id {
        Some(id) => call.permit(Kind::TransactionalId, id)?,
        None if call.may_write_some_topic() => {}
        None => call.permit(Kind::Cluster, CLUSTER_NAME)?,
    }
    let claims = match (request.producer_id.0, request.producer_epoch) {
        (-1, -1) => None,
        (-1, _) | (_, -1) => return Err(InvalidRequest),
        (id, epoch) => Some(Author { id, epoch }),
    };
    let (node, timeout_ms) = (&call.shard.node, request.transaction_timeout_ms);
    let Some(id) = request.transactional_id else {
        return Ok(Author { id: node.producer_id().await.ok_or(CoordinatorLoadInProgress)?, epoch: 0 });
    };
    if !id.is_empty() && !(1..=node.config.transactions.timeout_max_ms).contains(&timeout_ms) {
        return Err(InvalidTransactionTimeout);
    }
    let decided = decide(&call.shard, &id, move |asked, transactions, step| {
        asked.check_room()?;
        transactions.initialize(asked.id, claims, timeout_ms, asked.spare, step)
    });
    decided.await.map(|(author, _)| author)
}

/// As in Kafka, the answer comes once the decision is durable, and the markers follow.
pub async fn end_txn<P: Platform>(call: &Call<P>, request: EndTxnRequest) -> EndTxnResponse {
    let author = Author { id: request.producer_id.0, epoch: request.producer_epoch };
    let end = End { author, commits: request.committed, renews: call.renews_epochs() };
    let ended = async {
        call.permit(Kind::TransactionalId, &request.transactional_id)?;
        let decided = decide(&call.shard, &request.transactional_id, move |asked, transactions, step| {
            transactions.end(asked.id, end, asked.spare, step)
        });
        decided.await.map(|(author, _)| if end.renews { author } else { NOBODY })
    };
    let (code, author) = call.told(ended.await);
    EndTxnResponse::default()
        .with_error_code(code)
        .with_producer_id(author.id.into())
        .with_producer_epoch(author.epoch)
}
