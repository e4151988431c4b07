//! FindCoordinator and InitProducerId. There are idempotent producers, and no groups or transactions.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{
    BrokerId, FindCoordinatorRequest, FindCoordinatorResponse, InitProducerIdRequest, InitProducerIdResponse,
};

use super::Call;
use crate::platform::Platform;
use crate::protocol::text;

/// librdkafka uses lz4 only with a broker that offers this request.
pub async fn find_coordinator<P: Platform>(
    call: &Call<P>,
    request: FindCoordinatorRequest,
) -> FindCoordinatorResponse {
    let code = ResponseError::CoordinatorNotAvailable.code();
    let message = Some(text("This broker has no consumer groups or transactions."));
    let response = FindCoordinatorResponse::default();
    if call.version < 4 {
        return response
            .with_error_code(code)
            .with_error_message(message)
            .with_node_id(BrokerId(-1))
            .with_port(-1);
    }
    let nobody = Coordinator::default()
        .with_error_code(code)
        .with_error_message(message)
        .with_node_id(BrokerId(-1))
        .with_port(-1);
    response.with_coordinators(
        request.coordinator_keys.into_iter().map(|key| nobody.clone().with_key(key)).collect(),
    )
}

pub async fn init_producer_id<P: Platform>(
    call: &Call<P>,
    request: InitProducerIdRequest,
) -> InitProducerIdResponse {
    let id = match request.transactional_id {
        _ if (request.producer_id.0 == -1) != (request.producer_epoch == -1) => {
            Err(ResponseError::InvalidRequest)
        }
        Some(name) if name.is_empty() => Err(ResponseError::InvalidRequest),
        Some(_) => Err(ResponseError::NotCoordinator),
        None => {
            call.shard.node.controller.producer_id().await.ok_or(ResponseError::CoordinatorLoadInProgress)
        }
    };
    match id {
        Ok(id) => InitProducerIdResponse::default().with_producer_id(id.into()),
        Err(error) => InitProducerIdResponse::default().with_error_code(error.code()).with_producer_epoch(-1),
    }
}
