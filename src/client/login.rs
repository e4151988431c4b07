//! A connection's SASL login.

use std::time::{Duration, Instant};

use kafka_protocol::ResponseError::{IllegalSaslState, UnsupportedSaslMechanism};
use kafka_protocol::messages::{SaslAuthenticateRequest, SaslHandshakeRequest, SaslHandshakeResponse};

use super::{Connection, Error, REQUEST_LIMIT, Refusal};
use crate::config::Endpoint;
use crate::platform::Network;
use crate::security::Access;
use crate::security::sasl::Applicant;

/// The share of a session after which it is renewed.
const RENEWAL_SHARE: f64 = 0.75;
const SESSION_MAX: Duration = Duration::from_secs(365 * 86_400);

/// Returns when to log in again, if ever.
pub(super) async fn log_in<P: Network>(
    connection: &mut Connection<P>,
    applicant: &Applicant,
) -> Result<Option<Instant>, Error> {
    let (address, user) = (connection.address().clone(), &applicant.login.user);
    let failed = |cause: String| Error::Login { address: address.clone(), user: user.clone(), cause };
    let request = SaslHandshakeRequest::default().with_mechanism(applicant.login.mechanism.name().into());
    let response = connection.exchange(&request, REQUEST_LIMIT).await?;
    Refusal::check(response.error_code, None).map_err(|refusal| {
        failed(match refusal.code {
            UnsupportedSaslMechanism => format!("it offers only {}", mechanisms(&response)),
            IllegalSaslState => "that listener takes no logins".into(),
            _ => refusal.to_string(),
        })
    })?;

    let (started, mut session_ms) = (P::now(), 0);
    let send = async |token: String| {
        let request = SaslAuthenticateRequest::default().with_auth_bytes(token.into());
        let response = connection.exchange(&request, REQUEST_LIMIT).await?;
        let verdict = Refusal::check(response.error_code, response.error_message.as_ref());
        verdict.map_err(|refusal| failed(refusal.to_string()))?;
        session_ms = response.session_lifetime_ms;
        Ok(response.auth_bytes.to_vec())
    };
    applicant.log_in::<P, _>(send, |why| failed(why.into())).await?;
    let session = (session_ms > 0).then(|| Duration::from_millis(session_ms as u64).min(SESSION_MAX));
    Ok(session.map(|session| started + session.mul_f64(RENEWAL_SHARE)))
}

/// A broker that wants a login only closes the connection, so it is asked whether that was why.
pub(super) async fn explain_closing<P: Network>(address: &Endpoint, access: &Access) -> Option<Error> {
    let mut connection = Connection::<P>::open(address, access).await.ok()?;
    let response =
        connection.exchange(&SaslHandshakeRequest::default(), Duration::from_secs(2)).await.ok()?;
    (response.error_code == UnsupportedSaslMechanism.code())
        .then(|| Error::NoLogin { address: address.clone(), mechanisms: mechanisms(&response) })
}

fn mechanisms(response: &SaslHandshakeResponse) -> String {
    response.mechanisms.iter().map(|name| name.as_str()).collect::<Vec<_>>().join(", ")
}
