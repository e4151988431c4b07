//! A client's SASL login, at the start of its connection and again before its session ends.
//!
//! Meanwhile the connection does nothing else, and gets only small frames and little time.

use std::rc::Rc;
use std::time::Instant;

use bytes::Bytes;
use kafka_protocol::ResponseError::{SaslAuthenticationFailed, UnsupportedSaslMechanism};
use kafka_protocol::messages::{
    ApiKey, SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest, SaslHandshakeResponse,
};
use kafka_protocol::protocol::{Encodable, HeaderVersion};

use super::api::{self, Client, Reply};
use super::shard::Shard;
use crate::config::{Mechanism, SaslConfig};
use crate::metrics;
use crate::platform::{Network, Stream};
use crate::protocol::{BadRequest, FrameError, FrameReader, Gathered, RawRequest, encode_response};
use crate::security::sasl;

#[derive(Debug, thiserror::Error)]
pub enum Failed {
    #[error(transparent)]
    Frame(#[from] FrameError),
    #[error(transparent)]
    Request(#[from] BadRequest),
    #[error(transparent)]
    Sasl(#[from] sasl::Failure),
    #[error("it sent {0:?} without having logged in")]
    Early(ApiKey),
    #[error("it asks for a SASL mechanism that this listener does not offer")]
    Mechanism,
    #[error("it logs in again as another user")]
    OtherUser,
    #[error("it did not log in within weirlog.authentication.timeout.ms")]
    Slow,
    #[error("it did not log in again within connections.max.reauth.ms")]
    Expired,
}

pub struct Login<'a, P: Network, S> {
    pub shard: &'a Rc<Shard<P>>,
    pub client: &'a Rc<Client>,
    pub config: &'a SaslConfig,
    pub stream: &'a S,
    pub frames: &'a mut FrameReader,
}

impl<P: Network, S: Stream> Login<'_, P, S> {
    /// Gives the client its principal, and returns when the session ends, if it does.
    pub async fn run(mut self) -> Result<Option<Instant>, Failed> {
        let (mechanism, is_framed) = self.agree().await?;
        let mut server = sasl::Server::new(mechanism);
        loop {
            let frame = self.frame().await?;
            let request = if is_framed { Some(RawRequest::parse(frame.clone())?) } else { None };
            let token = match &request {
                None => frame,
                Some(request) if request.key != ApiKey::SaslAuthenticate => {
                    return Err(Failed::Early(request.key));
                }
                Some(request) => request.decode::<SaslAuthenticateRequest>()?.auth_bytes,
            };
            let answer = server.answer::<P>(&token, &self.config.users, &self.shard.view().image.users).await;
            let answer = answer
                .map_err(Failed::from)
                .and_then(|answer| self.adopt(answer.user.as_deref()).map(|()| answer));
            let response = SaslAuthenticateResponse::default();
            let sasl::Answer { token, user } = match answer {
                Ok(answer) => answer,
                Err(failure) => {
                    self.penalise().await;
                    if let Some(request) = &request {
                        let response = response.with_error_code(SaslAuthenticationFailed.code());
                        self.respond(request, &response.with_error_message(Some(refusal(mechanism).into())))
                            .await?;
                    }
                    return Err(failure);
                }
            };
            let session = self.config.session.filter(|_| user.is_some());
            match &request {
                Some(request) => {
                    let told_ms =
                        session.filter(|_| request.version() >= 1).map_or(0, |time| time.as_millis() as i64);
                    self.respond(
                        request,
                        &response.with_auth_bytes(token.into()).with_session_lifetime_ms(told_ms),
                    )
                    .await?;
                }
                None => {
                    self.send([&(token.len() as u32).to_be_bytes(), token.as_bytes()].concat().into()).await?
                }
            }
            if user.is_some() {
                return Ok(session.map(|time| P::now() + time));
            }
        }
    }

    /// Answers until the handshake. After one of version 0, tokens come bare and not as requests.
    async fn agree(&mut self) -> Result<(Mechanism, bool), Failed> {
        loop {
            let reply = match RawRequest::parse(self.frame().await?) {
                Ok(request) if request.key == ApiKey::SaslHandshake => {
                    return self.shake_hands(&request).await;
                }
                Ok(request) if request.key == ApiKey::ApiVersions => {
                    api::start(self.shard, self.client, request).await?
                }
                Ok(request) => return Err(Failed::Early(request.key)),
                Err(BadRequest::ApiVersionsTooNew { correlation_id }) => {
                    api::versions_too_new(correlation_id)
                }
                Err(bad) => return Err(bad.into()),
            };
            if let Reply::Frame(frame) = reply.await {
                self.send(frame).await?;
            }
            P::share_core().await;
        }
    }

    async fn shake_hands(&self, request: &RawRequest) -> Result<(Mechanism, bool), Failed> {
        let (asked, offered) = (request.decode::<SaslHandshakeRequest>()?.mechanism, &self.config.mechanisms);
        let mut response = SaslHandshakeResponse::default()
            .with_mechanisms(offered.iter().map(|it| it.name().into()).collect());
        let chosen = offered.iter().find(|it| it.name() == asked.as_str());
        if chosen.is_none() {
            self.penalise().await;
            response.error_code = UnsupportedSaslMechanism.code();
        }
        self.respond(request, &response).await?;
        Ok((*chosen.ok_or(Failed::Mechanism)?, request.version() >= 1))
    }

    fn adopt(&self, user: Option<&str>) -> Result<(), Failed> {
        let Some(principal) = user.map(|user| format!("User:{user}")) else { return Ok(()) };
        if *self.client.principal.get_or_init(|| principal.clone()) == principal {
            Ok(())
        } else {
            Err(Failed::OtherUser)
        }
    }

    async fn penalise(&self) {
        metrics::note_failed_authentication();
        P::sleep(self.shard.node.config.security.failure_delay).await;
    }

    async fn frame(&mut self) -> Result<Bytes, FrameError> {
        self.frames.frame(self.stream, self.shard.node.config.security.login_frame_max_bytes).await
    }

    async fn respond(
        &self,
        to: &RawRequest,
        response: &(impl Encodable + HeaderVersion),
    ) -> Result<(), FrameError> {
        self.send(
            encode_response(to.header.correlation_id, to.version(), response).expect("it fits every version"),
        )
        .await
    }

    async fn send(&self, frame: Bytes) -> Result<(), FrameError> {
        Ok(Gathered::from(frame).send(self.stream).await?)
    }
}

/// Kafka's words, which clients show and people search for.
fn refusal(mechanism: Mechanism) -> String {
    match mechanism {
        Mechanism::Plain => "Authentication failed: Invalid username or password".into(),
        _ => format!(
            "Authentication failed during authentication due to invalid credentials with SASL mechanism {}",
            mechanism.name()
        ),
    }
}
