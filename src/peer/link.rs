//! The calling end of a connection.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use futures_channel::oneshot;
use futures_lite::future::or;

use super::Hello;
use super::greeting::introduce;
use super::wire::{self, Outbox, PING, PING_INTERVAL};
use crate::config::Endpoint;
use crate::platform::{Budget, Network, Priority, Signal, Stream, timeout};
use crate::protocol::{FrameError, FrameReader, Gathered};
use crate::security::{Access, is_tls_failure};

/// For connecting and the handshake together. It is short so that a healed network is noticed soon.
const OPEN_LIMIT: Duration = Duration::from_secs(1);
const ANSWER_MAX_BYTES: usize = i32::MAX as usize;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LinkError {
    /// Nothing was sent.
    #[error("{0}")]
    Unreachable(String),
    /// Nothing was sent, and the other node said why.
    #[error("{0}")]
    Refused(String),
    /// The call may have arrived.
    #[error("{0}")]
    Broken(String),
}

/// Dropping it closes the connection.
pub struct Link(Rc<Shared>);

#[derive(Default)]
struct Shared {
    outbox: Outbox,
    last_number: Cell<u64>,
    waiting: RefCell<BTreeMap<u64, oneshot::Sender<Bytes>>>,
    /// Why the connection is over.
    end: OnceCell<String>,
    ended: Signal,
}

impl Shared {
    fn close(&self, why: String) {
        self.end.get_or_init(|| why);
        self.waiting.take();
        self.ended.raise();
    }
}

impl Link {
    pub(super) async fn open<P: Network>(
        address: &Endpoint,
        hello: &Hello,
        access: &Access,
        memory: Option<Rc<Budget>>,
    ) -> Result<Self, LinkError> {
        let mut frames = FrameReader::default();
        let opening = async {
            let stream = P::connect(&address.host, address.port).await?;
            let stream = access.secure(stream, &address.host).await?;
            introduce::<P>(hello, access, &stream, &mut frames).await.map(|()| stream)
        };
        let opened = timeout::<P, _>(OPEN_LIMIT, opening).await.unwrap_or_else(|| Err(wire::silence()));
        let stream = opened.map_err(|error| match error {
            FrameError::Io(why) if why.kind() == ErrorKind::PermissionDenied || is_tls_failure(&why) => {
                LinkError::Refused(wire::printable(&why.to_string()))
            }
            error => LinkError::Unreachable(error.to_string()),
        })?;
        let shared = Rc::new(Shared::default());
        P::spawn(Priority::Foreground, run::<P>(shared.clone(), stream, frames, memory));
        Ok(Self(shared))
    }

    /// Waits for as long as the connection lives. If this is dropped, the answer is thrown away.
    pub async fn call(&self, payload: Bytes) -> Result<Bytes, LinkError> {
        struct Forget<'a>(&'a Shared, u64);
        impl Drop for Forget<'_> {
            fn drop(&mut self) {
                self.0.waiting.borrow_mut().remove(&self.1);
            }
        }
        let shared = &*self.0;
        if let Some(why) = shared.end.get() {
            return Err(LinkError::Unreachable(why.clone()));
        }
        shared.last_number.update(|number| number + 1);
        let (number, (reply, answer)) = (shared.last_number.get(), oneshot::channel());
        shared.waiting.borrow_mut().insert(number, reply);
        let _forget = Forget(shared, number);
        shared.outbox.post(number, payload.into());
        answer.await.map_err(|_| LinkError::Broken(shared.end.get().cloned().unwrap_or_default()))
    }

    pub fn is_closed(&self) -> bool {
        self.0.end.get().is_some()
    }

    pub async fn closed(&self) {
        self.0.ended.until(|| self.is_closed()).await;
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.0.close(String::new());
    }
}

async fn run<P: Network>(
    shared: Rc<Shared>,
    stream: impl Stream,
    mut frames: FrameReader,
    memory: Option<Rc<Budget>>,
) {
    let hand_out_answers = async {
        loop {
            match wire::receive::<P>(&stream, &mut frames, ANSWER_MAX_BYTES, memory.as_deref()).await {
                Ok((number, answer)) => {
                    let caller = shared.waiting.borrow_mut().remove(&number);
                    caller.map(|caller| caller.send(answer));
                }
                Err(error) => return error,
            }
            P::share_core().await;
        }
    };
    let keep_pinging = async {
        while timeout::<P, _>(PING_INTERVAL, shared.ended.until(|| shared.end.get().is_some()))
            .await
            .is_none()
        {
            shared.outbox.post(PING, Gathered::default());
        }
        FrameError::Closed
    };
    let why = or(or(hand_out_answers, keep_pinging), shared.outbox.keep_sending::<P>(&stream)).await;
    shared.close(why.to_string());
    stream.close();
}
