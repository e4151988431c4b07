//! Sends a change to the controller, and sees it through the controller's failure.
//!
//! After an attempt without a clear answer the change is sent again, and a refusal that only a repeat would
//! get then counts as success.

use kafka_protocol::ResponseError::{self, NotController, RequestTimedOut, ThrottlingQuotaExceeded};
use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::StrBytes;

use super::{Cluster, Connection, Error, REQUEST_LIMIT, Refusal};
use crate::platform::Network;

/// How long a broker may work on a request. Under our own limit, so that its answer arrives first.
pub(super) const BROKER_LIMIT_MS: i32 = REQUEST_LIMIT.as_millis() as i32 - 5000;

/// The error code and the message with which a broker answered, unless it left them out.
pub(super) type Verdict = Option<(i16, Option<StrBytes>)>;

pub(super) struct Change {
    pub api: ApiKey,
    /// With `subject`, completes "the broker refused to".
    pub action: &'static str,
    pub subject: String,
    /// How the change is refused once it has been made.
    pub repeat: Option<ResponseError>,
}

impl<P: Network> Cluster<P> {
    pub(super) async fn change(
        &mut self,
        change: Change,
        ask: impl AsyncFn(&mut Connection<P>) -> Result<Verdict, Error>,
    ) -> Result<(), Error> {
        let (mut patience, mut is_in_doubt) = (self.patience, false);
        loop {
            let address = self.retry(async |cluster| cluster.controller().await).await?;
            let error = match self.using(&address, &ask).await {
                Ok(verdict) => {
                    let (code, message) = verdict.ok_or_else(|| Error::omission(&address, change.api))?;
                    let Err(refusal) = Refusal::check(code, message.as_ref()) else { return Ok(()) };
                    if is_in_doubt && change.repeat == Some(refusal.code) {
                        return Ok(());
                    }
                    refusal.about(&address, change.action, change.subject.clone())
                }
                Err(error) => error,
            };
            match error.code() {
                Some(ThrottlingQuotaExceeded) => {}
                // A controller may lose its place after it has written the change.
                Some(NotController | RequestTimedOut) => is_in_doubt = true,
                Some(_) => return Err(error),
                None => is_in_doubt |= !matches!(error, Error::Unreachable { .. } | Error::NotKafka { .. }),
            }
            patience.bear::<P>(error).await?;
            self.move_home();
        }
    }
}
