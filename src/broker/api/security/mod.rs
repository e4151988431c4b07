//! The requests that manage users and access rules. Logging in is the connection's business.

mod acls;
mod users;

use futures_lite::future::BoxedLocal;
use kafka_protocol::ResponseError::IllegalSaslState;
use kafka_protocol::messages::{
    ApiKey, DescribeClientQuotasRequest, DescribeClientQuotasResponse, SaslAuthenticateRequest,
    SaslAuthenticateResponse, SaslHandshakeRequest, SaslHandshakeResponse,
};

use super::decisions::code_and_message;
use super::{Call, Reply};
use crate::platform::Platform;
use crate::protocol::{BadRequest, RawRequest};

pub fn start<P: Platform>(call: Call<P>, raw: &RawRequest) -> Result<BoxedLocal<Reply>, BadRequest> {
    match raw.key {
        ApiKey::DescribeAcls => call.answer_alone(raw, acls::describe),
        ApiKey::CreateAcls => call.answer(raw, acls::create),
        ApiKey::DeleteAcls => call.answer(raw, acls::delete),
        ApiKey::DescribeUserScramCredentials => call.answer(raw, users::describe),
        ApiKey::AlterUserScramCredentials => call.answer(raw, users::alter),
        ApiKey::DescribeClientQuotas => call.answer(raw, describe_quotas),
        ApiKey::SaslHandshake => call.answer(raw, async |_, _: SaslHandshakeRequest| {
            SaslHandshakeResponse::default().with_error_code(IllegalSaslState.code())
        }),
        ApiKey::SaslAuthenticate => call.answer(raw, async |_, _: SaslAuthenticateRequest| {
            let message = Some("No login is under way on this connection.".into());
            SaslAuthenticateResponse::default()
                .with_error_code(IllegalSaslState.code())
                .with_error_message(message)
        }),
        key => Err(BadRequest::Unsupported { key: key as i16, version: call.version }),
    }
}

/// There are no quotas. kafka-configs asks for them whenever it is asked about users.
async fn describe_quotas<P: Platform>(
    call: &Call<P>,
    _: DescribeClientQuotasRequest,
) -> DescribeClientQuotasResponse {
    let (code, message) = code_and_message(call.permit_cluster());
    DescribeClientQuotasResponse::default()
        .with_error_code(code)
        .with_error_message(message)
        .with_entries((code == 0).then(Vec::new))
}
