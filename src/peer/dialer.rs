//! A connection to one node that is opened when it is needed, and shared by the tasks of one thread.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::{Link, LinkError, Me, Purpose};
use crate::config::Endpoint;
use crate::platform::{Budget, Network};
use crate::types::NodeId;

/// After a failure to connect, callers get the same error for this long.
const REDIAL_DELAY: Duration = Duration::from_millis(40);

type Opened = Result<Rc<Link>, LinkError>;

pub struct Dialer {
    pub address: Endpoint,
    me: Arc<Me>,
    to: Option<NodeId>,
    purpose: Purpose,
    memory: Option<Rc<Budget>>,
    turn: Budget,
    last: RefCell<Option<(Instant, Opened)>>,
}

impl Dialer {
    /// `to` is the node that must answer at `address`, if that is known.
    pub fn new(me: Arc<Me>, to: Option<NodeId>, address: Endpoint, purpose: Purpose) -> Self {
        Self { address, me, to, purpose, memory: None, turn: Budget::new(1), last: RefCell::default() }
    }

    /// Answers are charged to `memory` until they are dropped, and are not read while it is full.
    pub fn charging(self, memory: Rc<Budget>) -> Self {
        Self { memory: Some(memory), ..self }
    }

    pub fn is_open(&self) -> bool {
        matches!(&*self.last.borrow(), Some((_, Ok(link))) if !link.is_closed())
    }

    pub async fn link<P: Network>(&self) -> Result<Rc<Link>, LinkError> {
        let current = || match &*self.last.borrow() {
            Some((_, Ok(link))) if !link.is_closed() => Some(Ok(link.clone())),
            Some((failed, Err(error))) if P::now() < *failed + REDIAL_DELAY => Some(Err(error.clone())),
            _ => None,
        };
        if let Some(known) = current() {
            return known;
        }
        let _turn = self.turn.charge(1).await;
        if let Some(known) = current() {
            return known;
        }
        let hello = self.me.hello(self.to, self.purpose);
        // Boxed, because it is large and would be part of every caller's future.
        let opened = Box::pin(Link::open::<P>(
            &self.address,
            &hello,
            self.me.access(self.purpose),
            self.memory.clone(),
        ))
        .await
        .map(Rc::new);
        self.last.replace(Some((P::now(), opened.clone())));
        opened
    }

    pub async fn call<P: Network>(&self, payload: Bytes) -> Result<Bytes, LinkError> {
        self.link::<P>().await?.call(payload).await
    }
}
