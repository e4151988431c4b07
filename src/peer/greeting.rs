//! The handshake on the wire: the caller's hello, a SCRAM login if the listener has SASL, and the verdict.

use std::collections::BTreeMap;
use std::io;
use std::net::IpAddr;
use std::time::Duration;

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::hello::{HELLO_MAX_BYTES, MAGIC};
use super::{Hello, Me, Purpose, from_json, to_json};
use crate::platform::{Platform, Stream, timeout};
use crate::protocol::{FrameError, FrameReader, Gathered};
use crate::security::{Access, Acls, Caller, Security, sasl};

const HELLO_LIMIT: Duration = Duration::from_secs(5);

/// What is known of a connection before its hello.
pub struct Arrival<'a> {
    pub listener: &'a str,
    /// By its certificate, if it showed one.
    pub principal: &'a str,
    pub host: IpAddr,
}

#[cfg(test)]
impl Arrival<'static> {
    pub const UNPROTECTED: Self = Self {
        listener: "",
        principal: crate::config::ANONYMOUS,
        host: IpAddr::V4(std::net::Ipv4Addr::LOCALHOST),
    };
}

async fn send(stream: &impl Stream, message: &impl Serialize) -> io::Result<()> {
    let body = [MAGIC, &to_json(message)].concat();
    let mut frame = Gathered::from(Bytes::copy_from_slice(&(body.len() as u32).to_be_bytes()));
    frame.push(body.into());
    frame.send(stream).await
}

async fn receive<T: DeserializeOwned>(
    stream: &impl Stream,
    frames: &mut FrameReader,
) -> Result<T, FrameError> {
    let frame = frames.frame(stream, HELLO_MAX_BYTES).await?;
    let message = frame.strip_prefix(MAGIC).and_then(from_json);
    Ok(message.ok_or_else(|| io::Error::other("it does not speak weirlog's peer protocol"))?)
}

/// An objection is returned as an error of kind `PermissionDenied`.
pub(super) async fn introduce<P: Platform>(
    hello: &Hello,
    access: &Access,
    stream: &impl Stream,
    frames: &mut FrameReader,
) -> Result<(), FrameError> {
    let refused = |why: String| FrameError::Io(io::Error::new(io::ErrorKind::PermissionDenied, why));
    send(stream, &Hello { logs_in: access.applicant.is_some(), ..hello.clone() }).await?;
    if let Some(applicant) = &access.applicant {
        receive::<Option<String>>(stream, frames).await?.map(refused).map_or(Ok(()), Err)?;
        let exchange = async |token: String| {
            send(stream, &token).await?;
            receive::<Result<String, String>>(stream, frames).await?.map(String::into_bytes).map_err(refused)
        };
        applicant.log_in::<P, _>(exchange, |why| refused(why.into())).await?;
    }
    receive::<Option<String>>(stream, frames).await?.map(refused).map_or(Ok(()), Err)
}

/// Reads a connection's handshake, and accepts it or tells the caller why not.
pub async fn welcome<P: Platform>(
    me: &Me,
    arrival: Arrival<'_>,
    acls: &Acls,
    stream: &impl Stream,
    frames: &mut FrameReader,
    offers: impl FnOnce(Purpose) -> bool,
) -> Result<Hello, FrameError> {
    let handshake = async {
        let hello: Hello = receive(stream, frames).await?;
        let (node, caller, listener) = (me.node, hello.from, arrival.listener);
        let has_sasl = me.security.sasl(listener).is_some();
        let mut principal = arrival.principal.to_owned();
        let misdirected = (!offers(hello.purpose)).then(|| {
            format!("node {caller} has called a listener of node {node} that is not for that: check controller.quorum.* and inter.broker.listener.name")
        });
        // A listener for clients must not let anybody try out the nodes' password.
        if has_sasl && hello.logs_in && misdirected.is_none() {
            send(stream, &None::<String>).await?;
            principal = Box::pin(check_login::<P>(&me.security, stream, frames)).await?;
        }
        // Whoever is not let in as a node learns nothing of the cluster.
        let objection = if has_sasl != hello.logs_in {
            Some(format!(
                "node {caller} and listener {listener} of node {node} disagree on whether it has SASL"
            ))
        } else if has_sasl && misdirected.is_some() {
            misdirected
        } else if !me.security.allows_as_node(acls, Caller { principal: &principal, host: arrival.host }) {
            Some(format!("node {caller} is {principal:?}, which is not in the super.users of node {node}"))
        } else {
            me.objection(&hello).or(misdirected)
        };
        send(stream, &objection).await?;
        objection.map_or(Ok(hello), |objection| Err(io::Error::other(objection).into()))
    };
    timeout::<P, _>(HELLO_LIMIT, handshake).await.ok_or_else(super::wire::silence)?
}

/// Returns the caller's principal.
async fn check_login<P: Platform>(
    security: &Security,
    stream: &impl Stream,
    frames: &mut FrameReader,
) -> Result<String, FrameError> {
    let (mut server, nodes) =
        (sasl::Server::new(Security::NODE_HASH.mechanism()), security.nodes::<P>().await);
    loop {
        let token: String = receive(stream, frames).await?;
        match server.answer::<P>(token.as_bytes(), &BTreeMap::new(), nodes).await {
            Ok(answer) => {
                send(stream, &Ok::<_, ()>(answer.token)).await?;
                if let Some(user) = answer.user {
                    return Ok(format!("User:{user}"));
                }
            }
            Err(failure) => {
                crate::metrics::note_failed_authentication();
                P::sleep(security.config.failure_delay).await;
                send(
                    stream,
                    &Err::<(), _>("its JAAS settings do not have this node's username and password"),
                )
                .await?;
                return Err(io::Error::other(format!("a node's login failed: {failure}")).into());
            }
        }
    }
}
