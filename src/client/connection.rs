//! One connection to one broker. Each request goes in the newest version that both sides speak, and
//! answers come back in the order of their requests.

use std::io::{self, IoSlice};
use std::marker::PhantomData;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, ProduceRequest, RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes, VersionRange};

use super::{Error, login};
use crate::config::Endpoint;
use crate::platform::{Network, Stream, timeout};
use crate::protocol::{FrameError, FrameReader, Gathered, add_last_batch};
use crate::security::sasl::Applicant;
use crate::security::{Access, Channel, is_tls_failure};

/// How long a request may go unanswered, as in Kafka's own clients.
pub const REQUEST_LIMIT: Duration = Duration::from_secs(30);
/// How long connecting may take, and then how long the first answer may.
const OPEN_LIMIT: Duration = Duration::from_secs(5);
const RESPONSE_MAX_BYTES: usize = 256 << 20;
/// Small, so that the greeting of another protocol cannot pass for a frame's size.
const VERSIONS_MAX_BYTES: usize = 64 << 10;
const CLIENT_ID: StrBytes = StrBytes::from_static_str("weirlog");

/// After any error, or a call that was dropped unfinished, open a new one.
pub struct Connection<P: Network> {
    sender: Sender<P>,
    receiver: Receiver<P>,
    applicant: Option<Arc<Applicant>>,
}

/// The half of a connection that writes requests.
pub struct Sender<P: Network> {
    link: Rc<Link<P>>,
    offered: Vec<ApiVersion>,
    last_id: i32,
    /// Queued requests through the last batch that was not copied. The rest is in `queued`.
    ahead: Gathered,
    queued: BytesMut,
    renewal: Option<Instant>,
}

/// The half of a connection that reads answers.
pub struct Receiver<P: Network> {
    link: Rc<Link<P>>,
    frames: FrameReader,
}

/// The claim to one request's answer. Tickets are redeemed in the order they were given.
pub struct Ticket<R> {
    correlation_id: i32,
    version: i16,
    request: PhantomData<R>,
}

impl<R> Clone for Ticket<R> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<R> Copy for Ticket<R> {}

struct Link<P: Network> {
    address: Endpoint,
    stream: Channel<P::Stream>,
}

impl<P: Network> Link<P> {
    fn broken(&self, cause: impl ToString) -> Error {
        Error::Broken { address: self.address.clone(), cause: cause.to_string() }
    }
}

fn unopened(address: &Endpoint, cause: &io::Error, sign: impl ToString) -> Error {
    match is_tls_failure(cause) {
        true => Error::Tls { address: address.clone(), cause: cause.to_string() },
        false => Error::NotKafka { address: address.clone(), sign: sign.to_string() },
    }
}

fn api<R: Request>() -> ApiKey {
    ApiKey::try_from(R::KEY).expect("every request type has a key")
}

impl<P: Network> Connection<P> {
    /// Connects, learns which versions the broker speaks, and logs in if `access` has a login.
    pub async fn open(address: &Endpoint, access: &Access) -> Result<Self, Error> {
        let silence = || format!("no answer within {OPEN_LIMIT:?}");
        let timed_out = || io::Error::new(io::ErrorKind::TimedOut, silence());
        let stream = timeout::<P, _>(OPEN_LIMIT, P::connect(&address.host, address.port))
            .await
            .unwrap_or_else(|| Err(timed_out()))
            .map_err(|cause| Error::Unreachable { address: address.clone(), cause })?;
        let stream = timeout::<P, _>(OPEN_LIMIT, Box::pin(access.secure(stream, &address.host)))
            .await
            .unwrap_or_else(|| Err(timed_out()))
            .map_err(|cause| unopened(address, &cause, &cause))?;
        let link = Rc::new(Link { address: address.clone(), stream });
        let mut connection = Self {
            sender: Sender {
                link: link.clone(),
                offered: Vec::new(),
                last_id: 0,
                ahead: Gathered::default(),
                queued: BytesMut::new(),
                renewal: None,
            },
            receiver: Receiver { link, frames: FrameReader::default() },
            applicant: access.applicant.clone(),
        };
        connection.sender.offered = timeout::<P, _>(OPEN_LIMIT, connection.ask_versions())
            .await
            .unwrap_or_else(|| Err(Error::NotKafka { address: address.clone(), sign: silence() }))?;
        connection.log_in().await?;
        Ok(connection)
    }

    async fn log_in(&mut self) -> Result<(), Error> {
        if let Some(applicant) = self.applicant.clone() {
            self.sender.renewal = Box::pin(login::log_in(self, &applicant)).await?;
        }
        Ok(())
    }

    /// Logs in again if that is due. No answer may be outstanding.
    pub async fn renew_login(&mut self) -> Result<(), Error> {
        if self.sender.is_login_due() { self.log_in().await } else { Ok(()) }
    }

    async fn ask_versions(&mut self) -> Result<Vec<ApiVersion>, Error> {
        let address = self.address().clone();
        let not_kafka = |sign: &str| Error::NotKafka { address: address.clone(), sign: sign.to_owned() };
        const CLOSED: &str = "it closed the connection";
        const FOREIGN: &str = "it speaks another protocol";
        // Every broker answers version 0, and later versions add nothing that we use.
        let ticket = self.sender.queue_as(&ApiVersionsRequest::default(), 0).expect("it has no fields");
        self.sender.flush().await.map_err(|_| not_kafka(CLOSED))?;
        let Receiver { link, frames } = &mut self.receiver;
        let frame = frames.frame(&link.stream, VERSIONS_MAX_BYTES).await.map_err(|error| match error {
            FrameError::Size { .. } => not_kafka(FOREIGN),
            FrameError::Closed => not_kafka(CLOSED),
            // In TLS 1.3 a client hears that its certificate is refused only when it first reads.
            FrameError::Io(cause) => unopened(&address, &cause, CLOSED),
        })?;
        // The decoder reserves room for whatever count it reads, and this peer is not yet known to be a broker.
        let count = frame.get(6..10).map(|mut count| count.get_u32() as usize);
        let plausible = count.is_some_and(|count| count < frame.len());
        let response =
            plausible.then(|| ticket.decode(frame).ok()).flatten().ok_or_else(|| not_kafka(FOREIGN))?;
        match response.error_code {
            0 => Ok(response.api_keys),
            code => Err(not_kafka(&format!("it answered ApiVersions with error {code}"))),
        }
    }

    pub fn address(&self) -> &Endpoint {
        &self.sender.link.address
    }

    /// The version in which requests of this type are sent.
    pub fn version<R: Request>(&self) -> Result<i16, Error> {
        self.sender.version::<R>()
    }

    /// Sends such requests as an older client does.
    #[cfg(test)]
    pub fn limit_version(&mut self, key: ApiKey, newest: i16) {
        let offers = self.sender.offered.iter_mut().filter(|offer| offer.api_key == key as i16);
        offers.for_each(|offer| offer.max_version = newest);
    }

    /// Sends one request and waits up to `limit` for its answer.
    pub async fn call<R: Request>(&mut self, request: &R, limit: Duration) -> Result<R::Response, Error> {
        self.renew_login().await?;
        self.exchange(request, limit).await
    }

    pub(super) async fn exchange<R: Request>(
        &mut self,
        request: &R,
        limit: Duration,
    ) -> Result<R::Response, Error> {
        let exchange = async {
            let ticket = self.sender.queue(request)?;
            self.sender.flush().await?;
            self.receiver.receive(ticket).await
        };
        let answer = timeout::<P, _>(limit, exchange).await;
        answer.ok_or_else(|| Error::TimedOut { address: self.address().clone(), api: api::<R>(), limit })?
    }

    /// For a caller that pipelines, keeps its own time limits, and renews the login.
    pub fn halves(&mut self) -> (&mut Sender<P>, &mut Receiver<P>) {
        (&mut self.sender, &mut self.receiver)
    }
}

impl<P: Network> Sender<P> {
    fn version<R: Request>(&self) -> Result<i16, Error> {
        let offer = self.offered.iter().find(|offer| offer.api_key == R::KEY);
        offer
            .map(|offer| {
                R::VERSIONS.intersect(&VersionRange { min: offer.min_version, max: offer.max_version })
            })
            .filter(|shared| !shared.is_empty())
            .map(|shared| shared.max)
            .ok_or_else(|| Error::Unsupported { address: self.link.address.clone(), api: api::<R>() })
    }

    /// Encodes a request for the next [`flush`](Self::flush). Drop the ticket of one that gets no answer.
    pub fn queue<R: Request>(&mut self, request: &R) -> Result<Ticket<R>, Error> {
        self.queue_as(request, self.version::<R>()?).map_err(|cause| Error::Unencodable {
            address: self.link.address.clone(),
            api: api::<R>(),
            cause: cause.to_string(),
        })
    }

    /// As `queue`, with `batch` in the place of the request's last records, which are empty. It is not copied.
    pub fn queue_with_batch(
        &mut self,
        request: &ProduceRequest,
        batch: Bytes,
    ) -> Result<Ticket<ProduceRequest>, Error> {
        let (start, ticket) = (self.queued.len(), self.queue(request)?);
        add_last_batch(&mut self.queued, start, ticket.version, batch, &mut self.ahead);
        Ok(ticket)
    }

    fn queue_as<R: Request>(&mut self, request: &R, version: i16) -> anyhow::Result<Ticket<R>> {
        self.last_id = self.last_id.checked_add(1).unwrap_or(1);
        let header = RequestHeader::default()
            .with_request_api_key(R::KEY)
            .with_request_api_version(version)
            .with_correlation_id(self.last_id)
            .with_client_id(Some(CLIENT_ID));
        let header_version = R::header_version(version);
        let size = header.compute_size(header_version)? + request.compute_size(version)?;
        self.queued.reserve(size_of::<i32>() + size);
        self.queued.put_i32(size.try_into()?);
        header.encode(&mut self.queued, header_version)?;
        request.encode(&mut self.queued, version)?;
        Ok(Ticket { correlation_id: self.last_id, version, request: PhantomData })
    }

    pub fn is_login_due(&self) -> bool {
        self.renewal.is_some_and(|due| P::now() >= due)
    }

    pub fn queued_bytes(&self) -> usize {
        self.ahead.len() + self.queued.len()
    }

    /// Writes all that is queued, in one system call if the socket has room.
    pub async fn flush(&mut self) -> Result<(), Error> {
        if !self.ahead.is_empty() {
            self.ahead.push(self.queued.split().freeze());
            self.ahead.send(&self.link.stream).await.map_err(|cause| self.link.broken(cause))?;
        }
        while !self.queued.is_empty() {
            let written = self.link.stream.write(&[IoSlice::new(&self.queued)]).await;
            self.queued.advance(written.map_err(|cause| self.link.broken(cause))?);
        }
        Ok(())
    }
}

impl<P: Network> Receiver<P> {
    /// Waits for the answer to the oldest unanswered request. It may be dropped and tried again.
    pub async fn receive<R: Request>(&mut self, ticket: Ticket<R>) -> Result<R::Response, Error> {
        let frame = self.frames.frame(&self.link.stream, RESPONSE_MAX_BYTES).await;
        ticket.decode(frame.map_err(|cause| self.link.broken(cause))?).map_err(|cause| Error::Malformed {
            address: self.link.address.clone(),
            api: api::<R>(),
            cause: cause.to_string(),
        })
    }
}

impl<R: Request> Ticket<R> {
    fn decode(self, mut frame: Bytes) -> anyhow::Result<R::Response> {
        let header = ResponseHeader::decode(&mut frame, R::Response::header_version(self.version))?;
        let (found, expected) = (header.correlation_id, self.correlation_id);
        anyhow::ensure!(found == expected, "it answers request {found}, and {expected} is next");
        R::Response::decode(&mut frame, self.version)
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::net::TcpListener;

    use kafka_protocol::messages::{ApiVersionsResponse, FetchRequest, MetadataRequest, MetadataResponse};

    use super::*;
    use crate::platform::uring::{Uring, start};
    use crate::protocol::encode_response;

    /// Opens a connection to a peer that sends `script` whatever it is asked.
    fn against<T: Send + 'static>(
        script: Vec<u8>,
        test: impl AsyncFnOnce(Result<Connection<Uring>, Error>) -> T + Send + 'static,
    ) -> T {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string().parse().unwrap();
        std::thread::spawn(move || {
            let mut socket = listener.accept().unwrap().0;
            socket.write_all(&script).unwrap();
            socket.read_to_end(&mut Vec::new()).ok();
        });
        start("test", None, async move || test(Connection::open(&address, &Access::default()).await).await)
            .unwrap()
            .join()
    }

    /// A broker with Metadata up to version 9, which then answers the given requests.
    fn broker(correlation_ids: &[i32]) -> Vec<u8> {
        let offer = ApiVersion::default().with_api_key(MetadataRequest::KEY).with_max_version(9);
        let mut script = encode_response(1, 0, &ApiVersionsResponse::default().with_api_keys(vec![offer]))
            .unwrap()
            .to_vec();
        for &id in correlation_ids {
            script.extend(
                encode_response(id, 9, &MetadataResponse::default().with_controller_id(id.into())).unwrap(),
            );
        }
        script
    }

    #[test]
    fn pipelined_requests_use_the_newest_shared_version_and_are_answered_in_order() {
        against(broker(&[2, 3]), async |connection| {
            let mut connection = connection.unwrap();
            assert_eq!(connection.version::<MetadataRequest>().unwrap(), 9);
            assert!(matches!(connection.version::<FetchRequest>(), Err(Error::Unsupported { .. })));
            let (sender, receiver) = connection.halves();
            let tickets = [2, 3].map(|id| (id, sender.queue(&MetadataRequest::default()).unwrap()));
            sender.flush().await.unwrap();
            for (id, ticket) in tickets {
                assert_eq!(receiver.receive(ticket).await.unwrap().controller_id.0, id);
            }
        });
    }

    #[test]
    fn an_answer_out_of_turn_or_none_at_all_is_an_error() {
        let call = |script, limit| {
            against(script, async move |connection| {
                connection.unwrap().call(&MetadataRequest::default(), limit).await.unwrap_err()
            })
        };
        assert!(matches!(call(broker(&[3]), REQUEST_LIMIT), Error::Malformed { .. }));
        assert!(matches!(call(broker(&[]), Duration::ZERO), Error::TimedOut { .. }));
    }

    #[test]
    fn a_peer_that_is_not_a_broker_is_named() {
        let huge_count = b"\0\0\0\x0a\0\0\0\x01\0\0\x7f\xff\xff\xff";
        for greeting in [&b"HTTP/1.1 400 Bad Request\r\n\r\n"[..], b"\x15\x03\x03\0\x02\x02\x50", huge_count]
        {
            let error = against(greeting.to_vec(), async |connection| connection.err().unwrap().to_string());
            assert!(error.starts_with("127.0.0.1:") && error.contains("another protocol"), "{error}");
        }
    }
}
