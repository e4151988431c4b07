//! One client connection: reads requests, and answers them in the order that they came.
//!
//! A produce request starts at once, even while earlier ones wait for the disk, so one sync comes to cover
//! many. Any other request waits for those before it and holds back those behind it, as in Kafka.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_lite::future::{BoxedLocal, or, poll_once};
use kafka_protocol::messages::ApiKey;

use super::api::{self, Client, Reply, SMALL_ANSWER_BYTES};
use super::login::{self, Login};
use super::replication;
use super::request_memory::ELEMENT_OVERHEAD_BYTES;
use super::shard::Shard;
use crate::config::SaslConfig;
use crate::metrics;
use crate::peer::{self, Arrival};
use crate::platform::{Budget, Charge, Network, Signal, Stream, timeout};
use crate::protocol::{BadRequest, FrameError, FrameReader, Gathered, RawRequest};
use crate::security::is_tls_failure;

/// Produce requests of one connection that may wait for the disk at once.
const IN_FLIGHT_MAX: usize = 64;
/// What a request costs beyond its frame.
const REQUEST_OVERHEAD_BYTES: usize = 1024;
/// A peer that stalls for longer than this gives up memory that others could use.
const PATIENCE: Duration = Duration::from_secs(1);
/// Or if it reads none of a large response for this long, while such memory is short.
const CROWDED_PATIENCE: Duration = Duration::from_millis(50);
/// A client that reads none of an inventory for this long is closed, if another waits for its memory.
const INVENTORY_PATIENCE: Duration = Duration::from_millis(200);
/// A frame must arrive, and a response be read, within this.
const TRANSFER_LIMIT: Duration = Duration::from_secs(60);
/// While others wait for memory, a frame must arrive at least this fast.
const CONTENDED_MIN_BYTES_PER_S: usize = 32 << 10;
/// Replies that are ready go out in one write, until they come to this.
const COALESCE_BYTES: usize = 64 << 10;

#[derive(Debug, thiserror::Error)]
enum End {
    #[error(transparent)]
    Frame(#[from] FrameError),
    #[error(transparent)]
    Request(#[from] BadRequest),
    #[error(transparent)]
    Peer(FrameError),
    #[error(transparent)]
    Login(#[from] login::Failed),
    #[error("it sends a request too slowly")]
    SlowSender,
    #[error("it does not read its responses")]
    SlowReader,
    /// Nothing that an operator needs to hear of.
    #[error("it is over")]
    Quiet,
}

struct Connection<P: Network, S> {
    shard: Rc<Shard<P>>,
    client: Rc<Client>,
    stream: S,
    replies: RefCell<VecDeque<(BoxedLocal<Reply>, Owed)>>,
    /// Requests that have been read and whose replies have not been sent.
    unanswered: Cell<usize>,
    answered: Signal,
    between_requests: Cell<bool>,
    /// When its last reply went out, or it began.
    answered_at: Cell<Instant>,
}

/// A request whose reply has not been sent.
struct Owed {
    key: ApiKey,
    read_at: Instant,
    charge: Charge,
}

/// Replies that are ready and not yet sent.
#[derive(Default)]
struct Outgoing {
    bytes: Gathered,
    charges: Vec<Charge>,
    /// The key of each request answered, and when it was read.
    requests: Vec<(ApiKey, Instant)>,
    /// About how much of `bytes` is not in the logs' buffers, which have budgets of their own.
    private_bytes: usize,
    has_inventory: bool,
}

/// `None` if the client is too slow.
type Sent = Option<std::io::Result<()>>;

/// Serves a connection that came from `peer` to the listener with this name, until it ends.
pub async fn serve<P: Network>(
    shard: Rc<Shard<P>>,
    stream: impl Stream,
    listener: Arc<str>,
    peer: SocketAddr,
) {
    let login_deadline = P::now() + shard.node.config.security.login_limit;
    let (stream, principal) = match Box::pin(shard.node.me.security.admit::<P, _>(&listener, stream)).await {
        Ok(admitted) => admitted,
        Err(error) if is_tls_failure(&error) => {
            metrics::note_failed_authentication();
            if shard.login_warning.is_due(P::now()) {
                tracing::warn!("closing the connection from {peer}: {error}");
            }
            return;
        }
        Err(_) => return,
    };
    let connection = Connection {
        shard: shard.clone(),
        client: Rc::new(Client { listener, host: peer.ip().to_canonical(), principal: OnceCell::new() }),
        stream,
        replies: RefCell::default(),
        unanswered: Cell::new(0),
        answered: Signal::default(),
        between_requests: Cell::new(false),
        answered_at: Cell::new(P::now()),
    };
    shard.connections.set(shard.connections.get() + 1);
    let stopped = async {
        shard.stop.until(|| shard.stopping.get()).await;
        Err(End::Quiet)
    };
    let read_then_finish = async {
        let end =
            or(or(stopped, connection.until_idle()), connection.read_requests(principal, login_deadline))
                .await;
        timeout::<P, _>(PATIENCE, connection.until_unanswered(0)).await;
        end
    };
    match or(read_then_finish, connection.send_replies()).await {
        Ok(()) | Err(End::Quiet | End::Frame(FrameError::Closed | FrameError::Io(_))) => {}
        Err(End::Login(login::Failed::Frame(FrameError::Closed))) => {}
        Err(End::Login(_)) if !shard.login_warning.is_due(P::now()) => {}
        // A peer that is refused tries again many times a second.
        Err(End::Peer(_)) if !shard.replication.warning.is_due(P::now()) => {}
        Err(reason) => tracing::warn!("closing the connection from {peer}: {reason}"),
    }
    connection.stream.close();
    shard.connections.set(shard.connections.get() - 1);
    if shard.stopping.get() {
        shard.stop.raise();
    }
}

impl<P: Network, S: Stream> Connection<P, S> {
    async fn until_unanswered(&self, most: usize) {
        self.answered.until(|| self.unanswered.get() <= most).await;
    }

    /// One timer for the connection's life, since one for each request is costly.
    async fn until_idle(&self) -> Result<(), End> {
        let limit = self.shard.node.config.connection_idle;
        let mut silence = Duration::ZERO;
        while silence < limit {
            P::sleep(limit - silence).await;
            let is_idle = self.between_requests.get() && self.unanswered.get() == 0;
            silence = if is_idle { P::now() - self.answered_at.get() } else { Duration::ZERO };
        }
        Err(End::Quiet)
    }

    /// `principal` is the one that TLS gave, which a login replaces.
    async fn read_requests(&self, principal: String, login_deadline: Instant) -> Result<(), End> {
        let (mut frames, Client { listener, host, .. }) = (FrameReader::default(), &*self.client);
        let sasl = self.shard.node.me.security.sasl(listener);
        if sasl.is_some() {
            let size = frames.size(&self.stream, self.shard.node.config.security.login_frame_max_bytes);
            let left = login_deadline.saturating_duration_since(P::now());
            timeout::<P, _>(left, size).await.ok_or(End::Quiet)?.map_err(login::Failed::from)?;
        } else {
            self.next_size(&mut frames).await?;
        }
        if peer::is_hello(frames.peek()) {
            let arrival = Arrival { listener, principal: &principal, host: *host };
            return replication::serve_peer(&self.shard, &self.stream, frames, arrival)
                .await
                .map_err(End::Peer);
        }
        // Until it has registered, what this broker knows of the cluster may be of any age.
        let registered = self.shard.view_changed.until(|| self.shard.view().broker_epoch.is_some());
        timeout::<P, _>(PATIENCE, registered).await.ok_or(End::Quiet)?;
        let mut session = None;
        match sasl {
            Some(config) => session = self.log_in(config, &mut frames, login_deadline).await?.zip(sasl),
            None => drop(self.client.principal.set(principal)),
        }
        let mut overlap = true;
        loop {
            // Reading ahead of a waiting request is how we notice that its client has gone.
            let size = self.next_size(&mut frames).await?;
            let is = |key: ApiKey| frames.peek().starts_with(&(key as i16).to_be_bytes());
            let is_fetch = is(ApiKey::Fetch);
            if let Some((end, config)) = session {
                if is(ApiKey::SaslHandshake) {
                    self.until_unanswered(0).await;
                    let deadline = P::now() + self.shard.node.config.security.login_limit;
                    session = self.log_in(config, &mut frames, deadline).await?.zip(sasl);
                    continue;
                } else if P::now() > end {
                    return Err(login::Failed::Expired.into());
                }
            }
            self.until_unanswered(if overlap { IN_FLIGHT_MAX - 1 } else { 0 }).await;
            let budget = self.shard.requests.for_frame(is_fetch, size);
            let charge = budget.charge(size + REQUEST_OVERHEAD_BYTES).await;
            // An appended batch is a slice of its frame, so the charge lasts until the batch is durable.
            let frame = charge.attach(self.body(&mut frames, size, budget).await?);
            let read_at = P::now();
            let (reply, key, charge) = match RawRequest::parse(frame) {
                Ok(request) => {
                    overlap = request.key == ApiKey::Produce;
                    let (key, decoded_bytes) = (request.key, request.elements * ELEMENT_OVERHEAD_BYTES);
                    let charge = match self.shard.requests.for_elements(is_fetch, request.elements) {
                        Some(wide) => wide.charge(decoded_bytes).await,
                        None => budget.force(decoded_bytes),
                    };
                    (self.start(request).await?, key, charge)
                }
                Err(BadRequest::ApiVersionsTooNew { correlation_id }) => {
                    (api::versions_too_new(correlation_id), ApiKey::ApiVersions, budget.force(0))
                }
                Err(bad) => return Err(bad.into()),
            };
            self.replies.borrow_mut().push_back((reply, Owed { key, read_at, charge }));
            self.unanswered.set(self.unanswered.get() + 1);
            P::share_core().await;
        }
    }

    async fn start(&self, request: RawRequest) -> Result<BoxedLocal<Reply>, BadRequest> {
        let line = self.shard.turns.line(request.key);
        let reply = api::start(&self.shard, &self.client, request).await?;
        Ok(match line {
            Some(line) => Box::pin(line.pass(reply)),
            None => reply,
        })
    }

    async fn log_in(
        &self,
        config: &SaslConfig,
        frames: &mut FrameReader,
        deadline: Instant,
    ) -> Result<Option<Instant>, End> {
        let login = Login { shard: &self.shard, client: &self.client, config, stream: &self.stream, frames };
        let outcome =
            timeout::<P, _>(deadline.saturating_duration_since(P::now()), Box::pin(login.run())).await;
        Ok(outcome.ok_or(login::Failed::Slow)??)
    }

    async fn next_size(&self, frames: &mut FrameReader) -> Result<usize, End> {
        self.between_requests.set(true);
        let size = frames.size(&self.stream, self.shard.node.config.request_max_bytes).await;
        self.between_requests.set(false);
        Ok(size?)
    }

    async fn body(&self, frames: &mut FrameReader, size: usize, budget: &Budget) -> Result<Bytes, End> {
        for _ in 0..TRANSFER_LIMIT.div_duration_f32(PATIENCE) as u32 {
            let before = frames.buffered();
            if let Some(frame) = timeout::<P, _>(PATIENCE, frames.body(&self.stream, size)).await {
                return Ok(frame?);
            }
            if frames.buffered() - before < CONTENDED_MIN_BYTES_PER_S && budget.has_waiters() {
                break;
            }
        }
        Err(End::SlowSender)
    }

    async fn send_replies(&self) -> Result<(), End> {
        let mut out = Outgoing::default();
        loop {
            let next = self.replies.borrow_mut().pop_front();
            let Some((mut pending, Owed { key, read_at, charge })) = next else {
                self.flush(&mut out).await?;
                // It needs no waker: the reader is in the same task, and is always polled just before.
                poll_fn(|_| if self.replies.borrow().is_empty() { Poll::Pending } else { Poll::Ready(()) })
                    .await;
                continue;
            };
            // Any other would start when polled, and keep its place in a line while a slow client holds up the flush.
            let may_join =
                key == ApiKey::Produce && !out.charges.is_empty() && out.bytes.len() < COALESCE_BYTES;
            let ready = if may_join { poll_once(&mut pending).await } else { None };
            let reply = match ready {
                Some(reply) => reply,
                None => {
                    self.flush(&mut out).await?;
                    pending.await
                }
            };
            out.has_inventory |= matches!(reply, Reply::Inventory(_));
            match reply {
                Reply::Frame(frame) | Reply::Inventory(frame) => {
                    out.private_bytes += frame.len();
                    out.bytes.push(frame);
                }
                Reply::Gathered(frame) => {
                    out.private_bytes += charge.amount();
                    out.bytes.append(frame);
                }
                Reply::Nothing => {}
                Reply::Close => return self.flush(&mut out).await,
            }
            out.charges.push(charge);
            out.requests.push((key, read_at));
        }
    }

    /// Completes once a request that was read ahead holds memory that others wait for.
    async fn until_in_the_way<T>(&self) -> Option<T> {
        while self.replies.borrow().is_empty() || !self.shard.requests.budgets().any(Budget::has_waiters) {
            P::sleep(PATIENCE).await;
        }
        None
    }

    /// It stays within its own budget, so it needs no copy however long it takes.
    async fn send_inventory(&self, bytes: &mut Gathered) -> Sent {
        let is_wanted = || self.shard.inventories.has_waiters();
        let sending = bytes.send_unless_stalled::<P>(&self.stream, INVENTORY_PATIENCE, is_wanted);
        let in_the_way = async {
            P::sleep(PATIENCE).await;
            self.until_in_the_way().await
        };
        or(timeout::<P, _>(TRANSFER_LIMIT, sending), in_the_way).await?
    }

    async fn send_large(&self, bytes: &mut Gathered, private_bytes: usize) -> Sent {
        let large = &self.shard.large_responses;
        let _charge = large.force(private_bytes);
        let is_crowded = || large.used() - private_bytes > large.limit();
        let sending = bytes.send_unless_stalled::<P>(&self.stream, CROWDED_PATIENCE, is_crowded);
        timeout::<P, _>(PATIENCE, sending).await?
    }

    /// The slices pin buffers that appends and other readers need, so a slow client gets its own copy.
    async fn send_slowly(&self, bytes: &mut Gathered, private_bytes: usize) -> Sent {
        if let Some(charge) = self.shard.slow_responses.try_charge(bytes.len()) {
            let copy = charge.attach(bytes.take_copy());
            bytes.push(copy);
        } else if private_bytes > SMALL_ANSWER_BYTES {
            return None;
        }
        or(timeout::<P, _>(TRANSFER_LIMIT, bytes.send(&self.stream)), self.until_in_the_way()).await
    }

    async fn flush(&self, out: &mut Outgoing) -> Result<(), End> {
        let (answered, private_bytes) = (out.charges.len(), std::mem::take(&mut out.private_bytes));
        if answered == 0 {
            return Ok(());
        }

        let sent = if std::mem::take(&mut out.has_inventory) {
            out.charges.clear();
            Box::pin(self.send_inventory(&mut out.bytes)).await
        } else {
            let sent = if private_bytes > SMALL_ANSWER_BYTES {
                Box::pin(self.send_large(&mut out.bytes, private_bytes)).await
            } else {
                timeout::<P, _>(PATIENCE, out.bytes.send(&self.stream)).await
            };
            out.charges.clear();
            match sent {
                Some(_) => sent,
                None => Box::pin(self.send_slowly(&mut out.bytes, private_bytes)).await,
            }
        };
        sent.ok_or(End::SlowReader)?.map_err(FrameError::Io)?;
        self.unanswered.set(self.unanswered.get() - answered);
        let now = P::now();
        out.requests.drain(..).for_each(|(key, read_at)| metrics::note_request(key as i16, now - read_at));
        self.answered_at.set(now);
        self.answered.raise();
        Ok(())
    }
}
